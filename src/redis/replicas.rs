//! How many replicas share a limit, and this one's share of it while it is cut off.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, SetOnce};

use super::script::{Reply, Request};
use crate::sync::{AtomicU64, Mutex, Ordering::Relaxed, lock};

/// For a replica that has no share yet, divided by the number of replicas if it knows that.
const UNKNOWN_SHARE: f64 = 0.5;
/// After this an outage has cut the handover short, and waiting on would lock its users out.
const HANDED_OVER_WITHIN: Duration = Duration::from_secs(5);

/// Relaxed throughout: each word stands alone.
pub(super) struct Replicas {
    id: i64,
    joined: Instant,
    known: Mutex<Known>,
    /// Not zero if it has been used since the last report.
    is_in_use: AtomicU64,
    pub(super) has_come_into_use: Arc<Notify>,
    /// Not zero if its keys are a layer's clients, here or on another replica.
    counts_clients: AtomicU64,
    pub(super) has_reported: SetOnce<()>,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Known {
    /// Zero until the server has answered.
    count: u64,
    share: f64,
    /// It has had its whole share. From then on that rises only slowly.
    is_established: bool,
}

impl Replicas {
    pub(super) fn new(id: i64) -> Self {
        Self {
            id,
            joined: Instant::now(),
            known: Mutex::default(),
            is_in_use: AtomicU64::new(0),
            has_come_into_use: Arc::default(),
            counts_clients: AtomicU64::new(0),
            has_reported: SetOnce::new(),
        }
    }

    pub(super) fn note_use(&self) {
        if self.is_in_use.load(Relaxed) == 0 {
            self.is_in_use.store(1, Relaxed);
            self.has_come_into_use.notify_waiters();
        }
    }

    pub(super) fn is_in_use(&self) -> bool {
        self.is_in_use.load(Relaxed) != 0
    }

    /// Whether it has been used since this was last asked.
    pub(super) fn take_use(&self) -> bool {
        self.is_in_use.swap(0, Relaxed) != 0
    }

    pub(super) fn counts_clients(&self) -> bool {
        self.counts_clients.load(Relaxed) != 0
    }

    #[cfg(feature = "tower")]
    pub(super) fn note_clients(&self) {
        self.counts_clients.store(1, Relaxed);
        self.note_use();
    }

    pub(super) fn count(&self) -> u64 {
        lock(&self.known).count.max(1)
    }

    /// `None` while it is waiting for the others to hand one over.
    pub(super) fn share(&self) -> Option<f64> {
        match *lock(&self.known) {
            Known { count: 0, .. } => Some(UNKNOWN_SHARE),
            Known { share: 0.0, count, .. } => {
                (self.joined.elapsed() > HANDED_OVER_WITHIN).then_some(UNKNOWN_SHARE / count as f64)
            }
            Known { share, .. } => Some(share),
        }
    }

    pub(super) fn report(&self, away_for: Duration) -> Request {
        let Known { share, is_established, .. } = *lock(&self.known);
        let id = if self.counts_clients() { -self.id } else { self.id };
        Request::Report { id, share, is_established, away_for }
    }

    /// Takes the reply to a report, and says whether shares are being handed over.
    pub(super) fn learn(&self, reply: Reply) -> bool {
        let ((count, share, counts_clients), mut known) = (reply.census(), lock(&self.known));
        self.counts_clients.fetch_or(counts_clients.into(), Relaxed);
        let is_whole = share * count as f64 > 0.99;
        let before =
            std::mem::replace(&mut *known, Known { count, share, is_established: is_whole });
        known.is_established |= before.is_established;
        !is_whole || before.count > 0 && before != *known
    }
}
