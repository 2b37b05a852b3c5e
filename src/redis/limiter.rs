//! The verbs of a shared limit.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::fallback::TRY_AGAIN;
use super::lease::Lease;
use super::limit::{Limit, Slot};
use super::wire::Request;
use crate::digest::{Digest, digest};
use crate::keyed::Roster;
use crate::{ConfigError, Denied, Policy, Rate};

/// The most keys of one table for which a replica keeps a lease. Others go to the server each time.
const MOST_LEASES: usize = 100_000;

/// One limit that replicas share, with the verbs of a local [`Limiter`](crate::Limiter).
///
/// A call makes at most one round trip, and ends within the store's deadline, plus any wait for the
/// permits. If it is dropped midway, it may still have been charged. Clones share one lease.
#[derive(Clone)]
pub struct Limiter(pub(super) Slot);

impl Limiter {
    /// Takes `permits` if that needs no wait.
    ///
    /// # Errors
    /// [`Denied`], which says when to try again.
    pub async fn try_acquire(&self, permits: u64) -> Result<(), Denied> {
        self.reserve_within(permits, Duration::ZERO).await.map(drop)
    }

    /// Takes up to `permits` of those at hand, and returns how many that is.
    ///
    /// While this replica holds leased permits, it takes only from those.
    #[must_use = "it may have taken fewer permits than asked for"]
    pub async fn try_acquire_up_to(&self, permits: u64) -> u64 {
        self.0.take(permits.min(1), permits, Duration::ZERO).await.map_or(0, |(taken, _)| taken)
    }

    /// Books `permits`, and returns how long to wait before using them.
    ///
    /// Under [`Fallback::Refuse`](super::Fallback::Refuse), it waits for an outage to end.
    #[must_use = "the permits are only yours after this wait"]
    pub async fn reserve(&self, permits: u64) -> Duration {
        loop {
            match self.reserve_within(permits, Duration::MAX).await {
                Ok(wait) => return wait,
                Err(_) => tokio::time::sleep(TRY_AGAIN).await,
            }
        }
    }

    /// Books `permits` if the wait is at most `max_wait`, and returns it.
    ///
    /// # Errors
    /// [`Denied`] if the wait would be longer. Nothing is booked.
    pub async fn reserve_within(
        &self,
        permits: u64,
        max_wait: Duration,
    ) -> Result<Duration, Denied> {
        self.0.take(permits, permits, max_wait).await.map(|(_, wait)| wait)
    }

    /// Books `permits`, waits until they are due, and returns that wait.
    ///
    /// The booking stands if the future is dropped, so for a deadline use
    /// [`acquire_within`](Self::acquire_within).
    pub async fn acquire(&self, permits: u64) -> Duration {
        sleep(self.reserve(permits).await).await
    }

    /// Like [`acquire`](Self::acquire), if the wait is at most `max_wait`.
    ///
    /// # Errors
    /// [`Denied`], at once, if the wait would be longer. Nothing is booked.
    pub async fn acquire_within(
        &self,
        permits: u64,
        max_wait: Duration,
    ) -> Result<Duration, Denied> {
        Ok(sleep(self.reserve_within(permits, max_wait).await?).await)
    }

    /// How many single permits are on the server and in this replica's lease. Zero or less in debt.
    pub async fn available(&self) -> i64 {
        let on_server = self.0.tell(Request::Look(1)).await.available;
        match self.0.lease.permits() {
            0 => on_server,
            leased => on_server.max(0).saturating_add_unsigned(leased),
        }
    }

    /// What [`reserve`](Self::reserve) would return now. Books nothing.
    pub async fn wait_time(&self, permits: u64) -> Duration {
        if permits <= self.0.lease.permits() {
            return Duration::ZERO;
        }
        self.0.tell(Request::Look(permits)).await.wait
    }

    /// Gives back `permits` that were taken and not used, never beyond full.
    ///
    /// Other replicas go on refusing for as long as they were told to.
    pub async fn refund(&self, permits: u64) {
        if permits > 0 {
            self.0.tell(Request::Refund(permits)).await;
            self.0.lease.forget_refusal();
        }
    }

    /// Whether calls go to the fallback: the server can't be reached, or this limit's Redis key was
    /// just found to hold something else.
    pub fn is_degraded(&self) -> bool {
        self.0.is_degraded()
    }

    /// This replica's rate.
    pub fn rate(&self) -> Rate {
        self.policy().rate()
    }

    /// This replica's settings.
    pub fn policy(&self) -> Policy {
        self.0.limit.policy()
    }

    /// Changes this replica's rate. For a key, that is the rate of its whole table.
    ///
    /// # Errors
    /// As [`Limiter::set_rate`](crate::Limiter::set_rate).
    pub fn set_rate(&self, rate: Rate) -> Result<(), ConfigError> {
        self.0.limit.change(|policy| policy.with_rate(rate))
    }

    /// Changes this replica's rate and burst. For a key, those are its whole table's.
    ///
    /// # Errors
    /// As [`Limiter::reconfigure`](crate::Limiter::reconfigure).
    pub fn reconfigure(&self, policy: impl Into<Policy>) -> Result<(), ConfigError> {
        let policy = policy.into();
        self.0.limit.change(|_| policy)
    }
}

/// For the middleware, none of which makes a trip.
#[cfg(feature = "tower")]
impl Limiter {
    pub(crate) fn engine(&self) -> &crate::engine::Engine {
        &self.0.limit.engine
    }

    pub(crate) fn known_refusal(&self, permits: u64) -> Option<Denied> {
        self.0.known_refusal(permits)
    }

    pub(crate) fn standing(&self) -> (i64, crate::unit::Ticks) {
        self.0.lease.standing()
    }
}

async fn sleep(wait: Duration) -> Duration {
    if !wait.is_zero() {
        tokio::time::sleep(wait).await;
    }
    wait
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe("Limiter", &self.0.limit, f)
    }
}

/// One shared limit for each key. Clones share their leases.
#[derive(Clone)]
pub struct Keyed {
    limit: Arc<Limit>,
    leases: Arc<Roster<Digest, Arc<Lease>>>,
}

impl Keyed {
    pub(super) fn new(limit: Arc<Limit>) -> Self {
        Self { limit, leases: Arc::new(Roster::new()) }
    }

    /// The limit of `key`, which may be any bytes. Only a digest of them leaves the process.
    pub fn key(&self, key: impl AsRef<[u8]>) -> Limiter {
        let key = digest(key.as_ref());
        let known = || self.leases.entries.pin().get(&key).cloned();
        let lease = known().unwrap_or_else(|| {
            let mut desk = self.leases.desk();
            known().unwrap_or_else(|| {
                let (now, scale) =
                    (self.limit.engine.timeline.now(), self.limit.engine.timeline.scale);
                let unused = |lease: &Arc<Lease>, (): &mut ()| {
                    Arc::strong_count(lease) == 1 && lease.is_stale(now, scale)
                };
                desk.sweep(&self.leases.entries, MOST_LEASES, unused);
                let lease = Arc::<Lease>::default();
                if desk.len() < MOST_LEASES {
                    desk.insert(&self.leases.entries, || key, Arc::clone(&lease));
                }
                lease
            })
        });
        Limiter(Slot { limit: Arc::clone(&self.limit), key: Some(key), lease })
    }

    /// This replica's rate for each key.
    pub fn rate(&self) -> Rate {
        self.policy().rate()
    }

    /// This replica's settings.
    pub fn policy(&self) -> Policy {
        self.limit.policy()
    }

    /// Changes this replica's rate for all keys.
    ///
    /// # Errors
    /// As [`Limiter::set_rate`](crate::Limiter::set_rate).
    pub fn set_rate(&self, rate: Rate) -> Result<(), ConfigError> {
        self.limit.change(|policy| policy.with_rate(rate))
    }

    /// Changes this replica's rate and burst for all keys.
    ///
    /// # Errors
    /// As [`Limiter::reconfigure`](crate::Limiter::reconfigure).
    pub fn reconfigure(&self, policy: impl Into<Policy>) -> Result<(), ConfigError> {
        let policy = policy.into();
        self.limit.change(|_| policy)
    }
}

impl fmt::Debug for Keyed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe("Keyed", &self.limit, f)
    }
}

fn describe(name: &str, limit: &Limit, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    f.debug_struct(name)
        .field("name", &limit.redis_key)
        .field("policy", &limit.policy())
        .field("store", &limit.store)
        .finish()
}
