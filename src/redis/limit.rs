//! What a replica keeps of one shared limit, and what it can answer without a trip.

use std::sync::Arc;
use std::time::Duration;

use super::bounded_map::BoundedMap;
use super::fallback::{Fallback, LocalCall, StandIn};
use super::lease::Lease;
use super::replicas::Replicas;
use super::router::Router;
use super::script::{Receipt, Reply, Request, Take, Terms, limit_key, user_key};
use crate::digest::Digest;
use crate::error::{ConfigError, Denied};
use crate::policy::{Policy, Rate, check_change};
use crate::sync::{AtomicU64, Mutex, Ordering::Relaxed, lock};

/// The most keys of one table for which a replica keeps a lease. Others go to the server each time.
const MOST_LEASES: usize = 100_000;

/// The tags of the policies that keep no count on the server.
const UNLIMITED: u16 = 0;
const CLOSED: u16 = 1;

pub(super) struct RemoteLimit {
    pub(super) router: Arc<Router>,
    pub(super) redis_key: String,
    policy: Mutex<Policy>,
    /// The policy's [`tag_of`], for calls that stay local. Relaxed: it stands alone.
    tag: AtomicU64,
    pub(super) replicas: Replicas,
    pub(super) stand_in: StandIn,
    leases: BoundedMap<Option<Digest>, Arc<Lease>>,
    /// Itself while it owes anything, so that dropping its handles forgives nothing.
    kept: Mutex<Option<Arc<Self>>>,
}

impl Drop for RemoteLimit {
    fn drop(&mut self) {
        self.router.limits.fetch_sub(1, Relaxed);
        // So that its upkeep ends.
        self.replicas.has_come_into_use.notify_waiters();
    }
}

/// One state on the server: a whole limit's, or one key's.
#[derive(Clone)]
pub(super) struct RemoteKey {
    pub(super) limit: Arc<RemoteLimit>,
    pub(super) key: Option<Digest>,
    pub(super) lease: Arc<Lease>,
    /// A call's own policy, and its tag.
    own: Option<(Policy, u16)>,
}

/// Leases and remembered refusals hold only under the settings whose tag they have.
fn tag_of(policy: Policy) -> u16 {
    let mix = |hash: u64, it: u64| (hash.rotate_left(29) ^ it).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    match policy {
        Policy::Closed => CLOSED,
        _ if policy.rate() == Rate::UNLIMITED => UNLIMITED,
        _ => ((policy.numbers().into_iter().fold(0, mix) >> 48) as u16).max(CLOSED + 1),
    }
}

impl RemoteLimit {
    pub(super) fn new(
        router: &Arc<Router>,
        name: &str,
        policy: Policy,
        fallback: Fallback,
        max_keys: usize,
    ) -> Result<Self, ConfigError> {
        let redis_key = limit_key(&router.dialer.prefix, name)?;
        let stand_in = StandIn::new(fallback, policy, max_keys)?;
        router.limits.fetch_add(1, Relaxed);
        Ok(Self {
            router: Arc::clone(router),
            redis_key,
            policy: Mutex::new(policy),
            tag: AtomicU64::new(tag_of(policy).into()),
            replicas: Replicas::new(router.id),
            stand_in,
            kept: Mutex::new(None),
            leases: BoundedMap::new(max_keys.min(MOST_LEASES)),
        })
    }

    /// Returns whether it owes anything.
    pub(super) fn keep_if_owing(self: &Arc<Self>) -> bool {
        let mut kept = lock(&self.kept);
        *kept = self.stand_in.is_owing().then(|| Arc::clone(self));
        kept.is_some()
    }

    pub(super) fn policy(&self) -> Policy {
        *lock(&self.policy)
    }

    pub(super) fn change(&self, to: impl FnOnce(Policy) -> Policy) -> Result<(), ConfigError> {
        let mut policy = lock(&self.policy);
        let new = to(*policy);
        check_change(*policy, new)?;
        *policy = new;
        self.tag.store(tag_of(new).into(), Relaxed);
        Ok(())
    }

    /// One of its keys, or for `None` the whole of it.
    pub(super) fn key(self: &Arc<Self>, key: Option<Digest>) -> RemoteKey {
        let is_stale = |lease: &Arc<Lease>, is_room_short| {
            Arc::strong_count(lease) == 1
                && lease.is_stale(self.router.stopwatch.age(), is_room_short)
        };
        RemoteKey {
            limit: Arc::clone(self),
            key,
            lease: self.leases.get_or_add(key, is_stale),
            own: None,
        }
    }

    pub(super) fn redis_key(&self, key: Option<Digest>) -> String {
        key.map_or_else(|| self.redis_key.clone(), |key| user_key(&self.redis_key, key))
    }
}

impl RemoteKey {
    pub(super) fn with_policy(self, policy: Option<Policy>) -> Self {
        Self { own: policy.map(|it| (it, tag_of(it))), ..self }
    }

    pub(super) fn own_policy(&self) -> Option<Policy> {
        self.own.map(|it| it.0)
    }

    pub(super) fn policy(&self) -> Policy {
        self.own_policy().unwrap_or_else(|| self.limit.policy())
    }

    /// Those of a policy that needs no server do for its controls, which act under the key's own.
    pub(super) fn terms(&self) -> Terms {
        Some(self.policy())
            .filter(|it| it.rate() != Rate::UNLIMITED)
            .map(Terms::new)
            .unwrap_or_default()
    }

    #[inline]
    pub(super) fn tag(&self) -> u16 {
        self.own.map_or_else(|| self.limit.tag.load(Relaxed) as u16, |(_, tag)| tag)
    }

    pub(super) fn is_unlimited(&self) -> bool {
        self.tag() == UNLIMITED
    }

    pub(super) fn burst(&self) -> u64 {
        if self.is_unlimited() { u64::MAX } else { self.terms().burst() }
    }

    pub(super) fn now(&self) -> Duration {
        self.limit.router.stopwatch.age()
    }

    #[inline]
    fn now_in_nanos(&self) -> u64 {
        self.now().as_nanos() as u64
    }

    pub(super) fn redis_key(&self) -> String {
        self.limit.redis_key(self.key)
    }

    pub(super) fn leased(&self) -> u64 {
        self.lease.permits(self.tag())
    }

    pub(super) fn is_foreign(&self) -> bool {
        self.lease.is_foreign(|| self.now_in_nanos())
    }

    /// What is left of its pause, if the server has told lately.
    #[inline]
    pub(super) fn known_pause(&self) -> Option<Duration> {
        self.lease.known_pause(self.now_in_nanos())
    }

    /// Takes from `least` to `most` permits without a trip, if they are leased, or there is no limit and no pause.
    #[inline]
    pub(super) fn spend(&self, least: u64, most: u64) -> Option<Receipt> {
        match self.tag() {
            _ if least == 0 => Some(Receipt::free(most)),
            UNLIMITED => self.known_pause()?.is_zero().then(|| Receipt::free(most)),
            tag => self.lease.spend(tag, least, most).map(Receipt::leased),
        }
    }

    /// Puts permits back in the lease if they came from there, and says if they did.
    pub(super) fn unspend(&self, receipt: Receipt) -> bool {
        let is_leased = receipt == Receipt::leased(receipt.permits);
        is_leased.then(|| self.lease.add(self.tag(), receipt.permits)).is_some()
    }

    /// The refusal of `permits` that aren't leased, if that is known without a trip.
    #[inline]
    pub(super) fn known_refusal(&self, permits: u64, patience: Duration) -> Option<Denied> {
        match self.tag() {
            UNLIMITED => None,
            CLOSED => Some(Denied::paused(Duration::MAX)),
            _ if permits > 1 && !self.terms().could_grant(permits, patience) => Some(Denied::NEVER),
            _ => self.remembered(permits, patience).map(|reply| reply.denied(patience)),
        }
    }

    #[inline]
    fn remembered(&self, permits: u64, patience: Duration) -> Option<Reply> {
        let wait =
            self.lease.known_wait(self.tag(), permits, || self.now_in_nanos(), || self.terms())?;
        (wait > patience).then(|| Reply {
            pause_left: self.lease.pause_left(|| self.now_in_nanos()),
            ..Reply::refusal(wait)
        })
    }

    /// The reply to a call that this policy leaves the server out of.
    pub(super) fn reply_without_server(&self, request: Request) -> Option<Reply> {
        match (self.tag(), request) {
            (_, Request::Command(_) | Request::Peek) => None,
            (_, Request::Refund(0)) => Some(Reply::default()),
            (UNLIMITED, _) => Some(Reply::unlimited(request)),
            (CLOSED, Request::Refund(_) | Request::GiveBack(_)) => None,
            (CLOSED, _) => {
                Some(Reply { pause_left: Duration::MAX, ..Reply::refusal(Duration::MAX) })
            }
            _ => None,
        }
    }

    /// The reply to a `take` that is leased, or known to be refused.
    pub(super) fn take_locally(&self, take: Take) -> Option<Reply> {
        let spent =
            self.spend(take.least, take.most).map(|taken| Reply { taken, ..Reply::default() });
        spent.or_else(|| self.remembered(take.least, take.patience))
    }

    pub(super) fn answer_alone(&self, request: Request) -> Reply {
        let (policy, share) = (self.policy(), self.limit.replicas.share());
        let policy = if self.tag() <= CLOSED { self.limit.policy() } else { policy };
        let call = LocalCall { key: self.key, lease: &self.lease, policy, share, now: self.now() };
        let reply = self.limit.stand_in.answer(call, request);
        self.limit.keep_if_owing();
        reply
    }

    /// Takes back what a call has collected and couldn't pay.
    pub(super) fn owe(&self, permits: u64, policy: Policy) {
        let terms = Terms::new(policy);
        let earned_by = self.now() + terms.time_to_earn(permits.saturating_add(terms.capacity));
        self.limit.stand_in.owe(self.key, policy, permits, earned_by);
        self.limit.keep_if_owing();
    }
}
