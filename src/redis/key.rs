//! The verbs of a shared limit.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use super::failure::Unconfirmed;
use super::fallback::TRY_AGAIN;
use super::limit::RemoteKey;
use super::request::{Grant, Request};
use super::script::{self, Receipt, Reply, Take};
use crate::account::{Command, Status};
use crate::digest::{digest, named_client};
use crate::error::{ConfigError, Denied};
use crate::keyed::own_policy;
use crate::policy::Policy;

/// One state that replicas share, with the verbs of a local [`Limiter`](crate::Limiter).
///
/// Needs the feature `redis`.
///
/// That is one key of a [`Keyed`](super::Keyed) table, or all of a [`Limiter`](super::Limiter).
///
/// A decision is at most one round trip. If it is dropped midway, what it took is given back, unless an
/// outage keeps its answer from arriving. Takes under an unlimited policy write nothing, and ask the server
/// only about once a second, so they notice another replica's pause within that time. Clones share one lease.
#[derive(Clone)]
pub struct Key {
    pub(super) remote: RemoteKey,
    /// It was given as plain bytes, before the table was known to count a layer's clients.
    pub(super) is_plain: bool,
}

impl Key {
    /// Has calls on the result use `policy`, as a local [`Key::with_policy`](crate::Key::with_policy) does.
    ///
    /// # Errors
    /// If a setting is out of range.
    pub fn with_policy(&self, policy: impl Into<Policy>) -> Result<Self, ConfigError> {
        Ok(Self {
            remote: self.remote.clone().with_policy(Some(own_policy(policy.into())?)),
            ..*self
        })
    }

    /// Takes `permits` if that needs no wait.
    ///
    /// # Errors
    /// [`Denied`], which says when to try again.
    pub async fn try_acquire(&self, permits: u64) -> Result<(), Denied> {
        self.take(Take::now(permits)).await.map(drop)
    }

    /// Takes up to `permits` of those at hand, and returns how many that is.
    ///
    /// While this replica holds leased permits, it takes only from those.
    #[must_use = "it may have taken fewer permits than asked for"]
    pub async fn try_acquire_up_to(&self, permits: u64) -> u64 {
        self.take(Take { least: permits.min(1), ..Take::now(permits) })
            .await
            .map_or(0, |it| it.0.permits)
    }

    /// Books `permits`, and returns how long to wait before using them. During a stop it books
    /// nothing, and returns `Duration::MAX`.
    ///
    /// Under [`Fallback::Refuse`](super::Fallback::Refuse), it waits for an outage to end.
    #[must_use = "the permits are only yours after this wait"]
    pub async fn reserve(&self, permits: u64) -> Duration {
        loop {
            match self.take(Take { patience: Duration::MAX, ..Take::now(permits) }).await {
                Ok((_, wait)) => return wait,
                Err(denied) if denied.retry_after().is_none() => return Duration::MAX,
                Err(_) => self.remote.limit.router.stopwatch.clock.timer(TRY_AGAIN).await,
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
        // A window spreads a request above its limit only for a caller that can't be refused.
        let patience = max_wait.min(Duration::MAX - Duration::from_nanos(1));
        self.take(Take { patience, ..Take::now(permits) }).await.map(|(_, wait)| wait)
    }

    /// Waits for `permits`, and returns how long that took. Dropping it leaves no debt behind.
    ///
    /// A replica's waiters for one key book in order of priority and arrival, each two round trips before
    /// the last is due. So a priority can't pass what each replica has booked by then, and a booking stands
    /// through a later pause.
    pub async fn acquire(&self, permits: u64) -> Duration {
        self.request(permits).wait().await.map_or(Duration::MAX, |(_, waited)| waited)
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
        self.request(permits).within(max_wait).wait().await.map(|(_, waited)| waited)
    }

    /// Starts a [`Request`] for `permits`, whose [`Grant`] can be settled.
    ///
    /// ```no_run
    /// # async fn example(tokens: nextfree::redis::Limiter) -> Result<(), nextfree::Denied> {
    /// let grant = tokens.request(2_000).await?;
    /// grant.settle(&tokens, 1_340).await;
    /// # Ok(())
    /// # }
    /// ```
    pub fn request(&self, permits: u64) -> Request {
        Request::new(self.remote.clone(), permits)
    }

    /// How many of this replica's callers are waiting for their turn to book.
    pub fn waiting(&self) -> usize {
        self.remote.lease.line.len()
    }

    /// The capacity, what is available, the time until it is full, and any pause.
    ///
    /// What is available is on the server and in this replica's lease.
    pub async fn status(&self) -> Status {
        let key = self.resolved().await;
        status_of(&key, key.burst(), key.send(script::Request::Look(1)).await.0, Duration::ZERO)
    }

    /// How many single permits are on the server and in this replica's lease. Zero or less in debt.
    pub async fn available(&self) -> i64 {
        self.status().await.available()
    }

    /// What [`reserve`](Self::reserve) would return now. Books nothing.
    pub async fn wait_time(&self, permits: u64) -> Duration {
        match self.resolved().await {
            key if permits <= key.leased() => Duration::ZERO,
            key => key.send(script::Request::Look(permits)).await.0.wait,
        }
    }

    /// Gives back the newest `permits`, as if they hadn't been taken, but never beyond full.
    pub async fn refund(&self, permits: u64) {
        if permits > 0 {
            self.resolved().await.send(script::Request::Refund(permits)).await;
        }
    }

    /// Lowers what is available on the server to at most `permits`. Never raises it.
    ///
    /// # Errors
    /// During an outage. [`Unconfirmed`] says what becomes of each control then.
    pub async fn cap_available(&self, permits: u64) -> Result<(), Unconfirmed> {
        self.control(script::Request::Cap(permits)).await
    }

    /// Holds up all replicas for `duration`, and changes no balance: see [`Limit::pause_for`](crate::Limit::pause_for).
    ///
    /// # Errors
    /// During an outage.
    pub async fn pause_for(&self, duration: Duration) -> Result<(), Unconfirmed> {
        self.control(script::Request::Command(Command::Pause(duration))).await
    }

    /// Pauses for an upstream's `Retry-After`: see [`Limit::back_off`](crate::Limit::back_off).
    ///
    /// # Errors
    /// During an outage.
    pub async fn back_off(&self, duration: Duration) -> Result<(), Unconfirmed> {
        self.control(script::Request::Command(Command::BackOff(duration))).await
    }

    /// Ends a pause now. No debt is forgiven, and a back-off goes on.
    ///
    /// # Errors
    /// During an outage.
    pub async fn resume(&self) -> Result<(), Unconfirmed> {
        self.control(script::Request::Command(Command::Resume)).await
    }

    /// Makes it full again, or cold, and ends a pause or a back-off.
    ///
    /// # Errors
    /// During an outage.
    pub async fn reset(&self) -> Result<(), Unconfirmed> {
        self.control(script::Request::Command(Command::Reset)).await
    }

    /// Whether its calls go to the fallback, or have just done so: its server can't be reached or is
    /// too slow, or its Redis key holds something else or is forbidden.
    pub fn is_degraded(&self) -> bool {
        let node = self.remote.limit.router.node_of(&self.remote.redis_key());
        self.remote.is_foreign() || node.ok().is_none_or(|it| it.is_slow())
    }

    async fn control(&self, request: script::Request) -> Result<(), Unconfirmed> {
        self.resolved().await.send(request).await.1.map_or(Ok(()), |it| Err(Unconfirmed(it)))
    }

    /// The key that an admin means: a layer's client of that name, if any replica has a layer on it.
    async fn resolved(&self) -> Cow<'_, RemoteKey> {
        let (remote, replicas) = (&self.remote, &self.remote.limit.replicas);
        if self.is_plain && remote.limit.router.node_of(&remote.redis_key()).is_ok() {
            replicas.has_reported.wait().await;
        }
        match remote.key.filter(|_| self.is_plain && replicas.counts_clients()) {
            Some(name) => Cow::Owned(
                remote
                    .limit
                    .key(Some(digest(&named_client(name))))
                    .with_policy(remote.own_policy()),
            ),
            None => Cow::Borrowed(remote),
        }
    }

    /// What it took, and the wait for that.
    async fn take(&self, take: Take) -> Result<(Receipt, Duration), Denied> {
        self.take_or(take, |reply| reply.denied(take.patience)).await
    }

    async fn take_or(
        &self,
        take: Take,
        refuse: impl FnOnce(Reply) -> Denied,
    ) -> Result<(Receipt, Duration), Denied> {
        if let Some(receipt) = self.remote.spend(take.least, take.most) {
            return Ok((receipt, Duration::ZERO));
        } else if let Some(denied) = self.remote.known_refusal(take.least, take.patience) {
            return Err(denied);
        }
        match self.remote.send(script::Request::Take(take)).await.0 {
            reply if reply.taken.permits == 0 => Err(refuse(reply)),
            reply => Ok((reply.taken, reply.wait)),
        }
    }

    pub(super) fn is_same(&self, other: &RemoteKey) -> bool {
        std::sync::Arc::ptr_eq(&self.remote.limit, &other.limit) && self.remote.key == other.key
    }
}

/// From a `reply` that came so long `ago`.
fn status_of(key: &RemoteKey, burst: u64, reply: Reply, ago: Duration) -> Status {
    let available = match key.leased() {
        0 => reply.available,
        leased => reply.available.max(0).saturating_add_unsigned(leased),
    };
    let left = |span: Duration| if span == Duration::MAX { span } else { span.saturating_sub(ago) };
    Status::new(burst, available, left(reply.until_full)).with_pause(left(reply.pause_left))
}

impl Grant {
    /// Leaves just `used` permits charged to `limit`, as [`crate::Grant::settle`] does.
    ///
    /// Returns false if it wasn't charged to `limit`, or the rest can't be charged.
    pub async fn settle(&self, limit: &Key, used: u64) -> bool {
        limit.is_same(&self.key) && self.settle_at(used).await
    }
}

/// For the middleware.
#[cfg(feature = "tower")]
impl Key {
    pub(crate) fn id(&self) -> crate::account::AccountId {
        let key = self.remote.key.map_or(0, |it| u128::from_le_bytes(it) as u64);
        crate::account::AccountId {
            owner: (std::sync::Arc::as_ptr(&self.remote.limit).addr() as u64) << 1,
            key,
        }
    }

    pub(crate) fn own_or_limits_policy(&self) -> Policy {
        self.remote.policy()
    }

    pub(crate) fn known_refusal(&self, permits: u64) -> Option<Denied> {
        let key = &self.remote;
        let is_within_burst = permits == 1 || permits <= key.burst();
        (is_within_burst && permits > key.leased())
            .then(|| key.known_refusal(permits, Duration::ZERO))?
    }

    /// A try that refuses more than the burst under every policy.
    pub(crate) async fn try_within_burst(&self, permits: u64) -> Result<Grant, Denied> {
        if permits > 1 && permits > self.remote.burst() {
            return Err(Denied::NEVER);
        }
        // A share refuses as a pause does, since the client may be inside its limit, and mustn't be locked out.
        let refuse = |reply: Reply| {
            let denied = reply.denied(Duration::ZERO);
            denied.during_pause(denied.is_paused() || reply.is_of_a_share)
        };
        let (receipt, _) = self.take_or(Take::now(permits), refuse).await?;
        Ok(Grant::new(self.remote.clone(), receipt, Duration::ZERO))
    }

    /// The status under the policy of its last take, or under its own if the server has no use of it.
    pub(crate) async fn status_as_last_used(&self) -> Status {
        let (reply, _) = self.remote.send(script::Request::Peek).await;
        match reply.stored_burst() {
            Some(burst) => status_of(&self.remote, burst, reply, Duration::ZERO),
            None => self.status().await,
        }
    }

    /// The status as of the server's last reply, if there was one.
    pub(crate) fn known_status(&self) -> Option<Status> {
        let (at, reply) = self.remote.lease.knowledge().shown?;
        Some(status_of(
            &self.remote,
            self.remote.burst(),
            reply,
            self.remote.now().saturating_sub(at),
        ))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key")
            .field("name", &self.remote.limit.redis_key)
            .field("policy", &self.remote.policy())
            .finish_non_exhaustive()
    }
}
