//! The verbs of a shared limit.

use std::fmt;
use std::time::Duration;

use super::fallback::TRY_AGAIN;
use super::limit::RemoteKey;
use super::wire::Request;
use crate::error::Denied;
use crate::limit::Status;

/// One state that replicas share, with the verbs of a local [`Limiter`](crate::Limiter).
///
/// That is one key of a [`Keyed`](super::Keyed) table, or all of a [`Limiter`](super::Limiter).
///
/// A call makes at most one round trip, and ends within the store's deadline, plus any wait for the
/// permits. If it is dropped midway, it may still be charged. Clones share one lease.
#[derive(Clone)]
pub struct Key(pub(super) RemoteKey);

impl Key {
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
        match self.0.leased() {
            0 => on_server,
            leased => on_server.max(0).saturating_add_unsigned(leased),
        }
    }

    /// What [`reserve`](Self::reserve) would return now. Books nothing.
    pub async fn wait_time(&self, permits: u64) -> Duration {
        if permits <= self.0.leased() {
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
}

/// For the middleware, none of which makes a trip.
impl Key {
    pub(crate) fn burst(&self) -> u64 {
        self.0.limit.prices.burst()
    }

    pub(crate) fn known_refusal(&self, permits: u64) -> Option<Denied> {
        self.0.known_refusal(permits)
    }

    /// The status as of the server's last reply, if there was one.
    pub(crate) fn known_status(&self) -> Option<Status> {
        let (available, full_at) = self.0.lease.last_status()?;
        let available = available.max(0).saturating_add_unsigned(self.0.leased());
        Some(Status::new(
            self.burst(),
            available,
            full_at.saturating_sub(self.0.limit.prices.age()),
        ))
    }
}

async fn sleep(wait: Duration) -> Duration {
    if !wait.is_zero() {
        tokio::time::sleep(wait).await;
    }
    wait
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.limit.describe("Key", f)
    }
}
