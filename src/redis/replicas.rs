//! How many replicas share a limit, and this one's share of it while it is cut off.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::job::Job;
use super::limit::{RemoteKey, RemoteLimit};
use super::wire::{Reply, Request};
use crate::sync::{Mutex, lock};

/// The server forgets a replica after 5 s.
const ATTEND_EVERY: Duration = Duration::from_millis(500);
/// While shares are being handed over, and during an outage.
const SOON: Duration = Duration::from_millis(100);
/// For a replica that has no share yet, divided by the number of replicas if it knows that.
const UNKNOWN_SHARE: f64 = 0.5;
/// After this an outage has cut the handover short, and waiting on would lock its users out.
const HANDED_OVER_WITHIN: Duration = Duration::from_secs(5);

pub(super) struct Replicas {
    pub(super) id: u64,
    joined: Instant,
    known: Mutex<Known>,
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
    pub(super) fn new(random: u64) -> Self {
        // The script's numbers have 53 bits, and a stamp packs one more with it.
        Self { id: random >> 12, joined: Instant::now(), known: Mutex::default() }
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

    pub(super) fn note(&self, reply: Reply) {
        let ((count, share), mut known) = (reply.attendance(), lock(&self.known));
        *known = Known {
            count,
            share,
            is_established: known.is_established || share * count as f64 > 0.99,
        };
    }
}

impl RemoteLimit {
    /// The first call is queued at once, so that it is answered before the first decision is.
    pub(super) fn start_attending(self: &Arc<Self>) {
        drop(self.attend());
        self.store.router.runtime.spawn(Self::keep_attending(Arc::downgrade(self)));
    }

    fn attend(self: &Arc<Self>) -> impl Future + use<> {
        let (Known { share, is_established, .. }, id) =
            (*lock(&self.replicas.known), self.replicas.id);
        let key =
            RemoteKey { limit: Arc::clone(self), key: None, lease: Arc::default(), own: None };
        Job::submit([(key, Request::Attend { id, share, is_established })])
    }

    async fn keep_attending(limit: Weak<Self>) {
        let mut pause = SOON;
        loop {
            sleep(pause).await;
            let Some(limit) = limit.upgrade() else { return };
            limit.pay_what_is_owed();
            let before = *lock(&limit.replicas.known);
            limit.attend().await;
            let after = *lock(&limit.replicas.known);
            pause = match after {
                // What it has given up is free for others once the server has heard that.
                _ if after.share < before.share => Duration::ZERO,
                _ if after != before || !after.is_established || !lock(&limit.owing).is_empty() => {
                    SOON
                }
                _ => (2 * pause).clamp(SOON, ATTEND_EVERY),
            };
        }
    }
}
