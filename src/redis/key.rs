//! The verbs of a shared limit.

use std::fmt;
use std::time::Duration;

use super::Member;
use super::acquire::acquire;
use super::control::Control;
use super::fallback::TRY_AGAIN;
use super::limit::{RemoteKey, refusal};
use super::wire::Request;
use crate::account::Status;
use crate::error::{ConfigError, Denied};
use crate::policy::{Policy, check_change};

/// One state that replicas share, with the verbs of a local [`Limiter`](crate::Limiter).
///
/// Needs the feature `redis`.
///
/// That is one key of a [`Keyed`](super::Keyed) table, or all of a [`Limiter`](super::Limiter).
///
/// A call makes at most one round trip. If it is dropped midway, what it took is given back.
/// Clones share one lease.
#[derive(Clone)]
pub struct Key(pub(super) RemoteKey);

impl Key {
    /// Has calls on the result use `policy`, as a local [`Key::with_policy`](crate::Key::with_policy) does.
    ///
    /// # Errors
    /// If a setting is out of range, or is one that the limit couldn't be changed to.
    pub fn with_policy(&self, policy: impl Into<Policy>) -> Result<Self, ConfigError> {
        let (policy, limit) = (policy.into(), &self.0.limit);
        check_change(limit.policy(), policy)?;
        Ok(Self(RemoteKey { own: Some((policy, limit.tag_of(policy))), ..self.0.clone() }))
    }

    /// This limit as a member of an [`All`](super::All) that is charged `cost` for each permit.
    pub fn times(&self, cost: u64) -> Member {
        Member(self.clone(), cost)
    }

    /// Takes `permits` if that needs no wait.
    ///
    /// # Errors
    /// [`Denied`], which says when to try again.
    pub async fn try_acquire(&self, permits: u64) -> Result<(), Denied> {
        self.take(permits, permits, Duration::ZERO).await.map(drop)
    }

    /// Takes up to `permits` of those at hand, and returns how many that is.
    ///
    /// While this replica holds leased permits, it takes only from those.
    #[must_use = "it may have taken fewer permits than asked for"]
    pub async fn try_acquire_up_to(&self, permits: u64) -> u64 {
        self.take(permits.min(1), permits, Duration::ZERO).await.map_or(0, |(taken, _)| taken)
    }

    /// Books `permits`, and returns how long to wait before using them.
    ///
    /// Under [`Fallback::Refuse`](super::Fallback::Refuse), it waits for an outage to end.
    #[must_use = "the permits are only yours after this wait"]
    pub async fn reserve(&self, permits: u64) -> Duration {
        loop {
            match self.take(permits, permits, Duration::MAX).await {
                Ok((_, wait)) => return wait,
                Err(_) => self.0.limit.store.router.stopwatch.clock.timer(TRY_AGAIN).await,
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
        self.take(permits, permits, refusable(max_wait)).await.map(|(_, wait)| wait)
    }

    /// Waits for `permits`, and returns how long that took. Dropping it leaves no debt behind.
    ///
    /// A replica's callers for one key are served in order.
    pub async fn acquire(&self, permits: u64) -> Duration {
        if self.0.spend(permits, permits).is_some() {
            return Duration::ZERO;
        }
        acquire(self.0.clone(), permits, None).await.unwrap_or(Duration::MAX)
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
        match self.take_locally(permits, permits, refusable(max_wait)) {
            Some(taken) => taken.map(|_| Duration::ZERO),
            None => acquire(self.0.clone(), permits, Some(refusable(max_wait))).await,
        }
    }

    /// The capacity, what is available and the time until it is full, from one reading.
    ///
    /// What is available is on the server and in this replica's lease.
    pub async fn status(&self) -> Status {
        let reply = self.0.send(Request::Look(1)).await;
        self.status_of(reply.available, reply.until_full).with_pause(reply.pause_left)
    }

    /// How many single permits are on the server and in this replica's lease. Zero or less in debt.
    pub async fn available(&self) -> i64 {
        self.status().await.available()
    }

    /// What [`reserve`](Self::reserve) would return now. Books nothing.
    pub async fn wait_time(&self, permits: u64) -> Duration {
        if permits <= self.0.leased() {
            return Duration::ZERO;
        }
        self.0.send(Request::Look(permits)).await.wait
    }

    /// Gives back `permits` that were taken and not used, never beyond full.
    pub async fn refund(&self, permits: u64) {
        if permits > 0 {
            self.0.send(Request::Refund(permits, Duration::ZERO)).await;
        }
    }

    /// Lowers what is available on the server to at most `permits`. Never raises it.
    pub async fn cap_available(&self, permits: u64) {
        self.0.control(Control::Cap { at: self.0.now(), permits }).await;
    }

    /// Holds up all replicas for `duration`, much as [`Limiter::back_off`](crate::Limiter::back_off) does.
    pub async fn pause_for(&self, duration: Duration) {
        self.0.control(Control::Pause { end: self.0.now().saturating_add(duration) }).await;
    }

    /// Ends a pause now. No debt is forgiven.
    pub async fn resume(&self) {
        self.0.control(Control::Resume).await;
    }

    /// Makes it full again, or cold, and ends a pause.
    pub async fn reset(&self) {
        self.0.control(Control::Reset).await;
    }

    /// Whether its calls go to the fallback: its server can't be reached, or its Redis key was just
    /// found to hold something else or to be forbidden.
    pub fn is_degraded(&self) -> bool {
        self.0.is_degraded()
    }

    /// Takes `least` permits if they are due within `patience`, or up to `most` if they are at hand.
    async fn take(
        &self,
        least: u64,
        most: u64,
        patience: Duration,
    ) -> Result<(u64, Duration), Denied> {
        if let Some(taken) = self.take_locally(least, most, patience) {
            return taken.map(|taken| (taken, Duration::ZERO));
        }
        match self.0.send(Request::Take { least, most, patience, during_pause: true }).await {
            reply if reply.taken == 0 => Err(refusal(&reply, patience)),
            reply => Ok((reply.taken, reply.wait)),
        }
    }

    /// The answer, if it needs no trip.
    #[inline]
    fn take_locally(
        &self,
        least: u64,
        most: u64,
        patience: Duration,
    ) -> Option<Result<u64, Denied>> {
        self.0.spend(least, most).map(Ok).or_else(|| self.0.known_refusal(least, patience).map(Err))
    }

    fn status_of(&self, on_server: i64, full_in: Duration) -> Status {
        let available = match self.0.leased() {
            0 => on_server,
            leased => on_server.max(0).saturating_add_unsigned(leased),
        };
        Status::new(self.burst(), available, full_in)
    }

    pub(crate) fn burst(&self) -> u64 {
        if self.0.is_unlimited() { u64::MAX } else { self.0.terms().burst() }
    }
}

/// For the middleware, none of which makes a trip.
#[cfg(feature = "tower")]
impl Key {
    pub(crate) fn known_refusal(&self, permits: u64) -> Option<Denied> {
        (permits > self.0.leased()).then(|| self.0.known_refusal(permits, Duration::ZERO)).flatten()
    }

    pub(crate) fn give_back(&self, permits: u64, due: Duration) {
        if let Some((_, shown)) = &mut self.0.lease.knowledge().shown {
            // The response's headers are written before the server has answered.
            let burst = self.burst().try_into().unwrap_or(i64::MAX);
            shown.available = shown.available.saturating_add_unsigned(permits).min(burst);
            if shown.available == burst {
                shown.until_full = Duration::ZERO;
            }
        }
        self.0.give_back(permits, due);
    }

    /// The status as of the server's last reply, if there was one.
    pub(crate) fn known_status(&self) -> Option<Status> {
        let (at, reply) = self.0.lease.knowledge().shown?;
        let left = |span| at.saturating_add(span).saturating_sub(self.0.now());
        Some(
            self.status_of(reply.available, left(reply.until_full))
                .with_pause(left(reply.pause_left)),
        )
    }
}

/// A window spreads a request above its limit only for a caller that can't be refused.
fn refusable(max_wait: Duration) -> Duration {
    max_wait.min(Duration::MAX - Duration::from_nanos(1))
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.limit.describe("Key", f)
    }
}
