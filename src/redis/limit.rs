//! One named limit as one replica sees it: from the lease, else the server, else the fallback.

use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use super::Store;
use super::control::Unconfirmed;
use super::fallback::TRY_AGAIN;
use super::job::{Answer, Job, Sent};
use super::lease::Lease;
use super::replicas::Replicas;
use super::wire::{Reply, Request, Terms, limit_key, user_key};
use crate::digest::Digest;
use crate::error::{ConfigError, Denied};
use crate::keyed::Keyed;
use crate::policy::{Policy, Rate, check_change};
use crate::sync::{AtomicU64, Mutex, Ordering::Relaxed, lock};

pub(super) struct RemoteLimit {
    pub(super) store: Store,
    redis_key: String,
    policy: Mutex<Policy>,
    /// The policy's [`tag`](Self::tag_of), for calls that stay local.
    tag: AtomicU64,
    hasher: RandomState,
    pub(super) replicas: Replicas,
    pub(super) fallback: Keyed<Option<Digest>>,
    /// The keys that have granted permits alone, with the policy that they did it under.
    pub(super) owing: Mutex<Owing>,
    pub(super) unconfirmed: Unconfirmed,
}

type Owing = HashMap<Option<Digest>, (Arc<Lease>, Option<OwnPolicy>)>;

/// A call's own policy, and its tag.
pub(super) type OwnPolicy = (Policy, u16);

/// One state on the server: a whole limit's, or one key's.
#[derive(Clone)]
pub(super) struct RemoteKey {
    pub(super) limit: Arc<RemoteLimit>,
    pub(super) key: Option<Digest>,
    pub(super) lease: Arc<Lease>,
    pub(super) own: Option<OwnPolicy>,
}

const UNLIMITED: u16 = 0;

impl RemoteLimit {
    pub(super) fn new(store: &Store, name: &str, policy: Policy) -> Result<Arc<Self>, ConfigError> {
        let hasher = RandomState::new();
        let limit = Arc::new(Self {
            store: store.clone(),
            redis_key: limit_key(&store.router.dialer.prefix, name)?,
            policy: Mutex::new(policy),
            tag: AtomicU64::new(0),
            replicas: Replicas::new(hasher.hash_one(())),
            hasher,
            fallback: Keyed::new(policy)?.with_steps_on_wall(),
            owing: Mutex::default(),
            unconfirmed: Unconfirmed::default(),
        });
        limit.tag.store(limit.tag_of(policy).into(), Relaxed);
        limit.start_attending();
        Ok(limit)
    }

    /// Leases and remembered refusals hold only under the settings whose tag they have.
    pub(super) fn tag_of(&self, policy: Policy) -> u16 {
        match policy.rate() == Rate::UNLIMITED {
            true => UNLIMITED,
            false => (self.hasher.hash_one(policy) as u16).max(1),
        }
    }

    pub(super) fn policy(&self) -> Policy {
        *lock(&self.policy)
    }

    pub(super) fn change(&self, to: impl FnOnce(Policy) -> Policy) -> Result<(), ConfigError> {
        let mut policy = lock(&self.policy);
        let new = to(*policy);
        check_change(*policy, new)?;
        *policy = new;
        self.tag.store(self.tag_of(new).into(), Relaxed);
        Ok(())
    }

    pub(super) fn describe(&self, name: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(name)
            .field("name", &self.redis_key)
            .field("policy", &self.policy())
            .field("store", &self.store)
            .finish()
    }
}

impl RemoteKey {
    pub(super) fn policy(&self) -> Policy {
        self.own.map_or_else(|| self.limit.policy(), |(policy, _)| policy)
    }

    pub(super) fn terms(&self) -> Terms {
        Terms::new(self.policy())
    }

    #[inline]
    fn tag(&self) -> u16 {
        self.own.map_or_else(|| self.limit.tag.load(Relaxed) as u16, |(_, tag)| tag)
    }

    pub(super) fn is_unlimited(&self) -> bool {
        self.tag() == UNLIMITED
    }

    pub(super) fn now(&self) -> Duration {
        self.limit.store.router.stopwatch.age()
    }

    #[inline]
    fn now_in_nanos(&self) -> u64 {
        self.limit.store.router.stopwatch.age().as_nanos() as u64
    }

    pub(super) fn redis_key(&self, request: Request) -> String {
        match (request, self.key) {
            (Request::Attend { .. }, _) => format!("{}:replicas", self.limit.redis_key),
            (_, Some(key)) => user_key(&self.limit.redis_key, key),
            (_, None) => self.limit.redis_key.clone(),
        }
    }

    pub(super) fn is_same(&self, other: &Self) -> bool {
        let same_store = Arc::ptr_eq(&self.limit.store.router, &other.limit.store.router);
        same_store && (&self.limit.redis_key, self.key) == (&other.limit.redis_key, other.key)
    }

    pub(super) fn slot(&self) -> usize {
        let router = &self.limit.store.router;
        if router.dialer.is_cluster() {
            router.slot_of(&self.redis_key(Request::Look(1)))
        } else {
            0
        }
    }

    pub(super) fn leased(&self) -> u64 {
        self.lease.permits(self.tag())
    }

    pub(super) fn is_foreign(&self) -> bool {
        self.lease.is_foreign(|| self.now_in_nanos())
    }

    pub(super) fn is_degraded(&self) -> bool {
        self.is_foreign()
            || self.limit.store.router.node_of(self.slot()).is_none_or(|it| it.failure().is_some())
    }

    /// Takes from `least` to `most` permits without a trip, if there is no limit or they are leased.
    #[inline]
    pub(super) fn spend(&self, least: u64, most: u64) -> Option<u64> {
        match self.tag() {
            tag if tag == UNLIMITED || least == 0 => Some(most),
            tag => self.lease.spend(tag, least, most),
        }
    }

    /// Undoes a [`spend`](Self::spend).
    pub(super) fn unspend(&self, permits: u64) {
        self.lease.add(self.tag(), permits);
    }

    /// The refusal of `permits` that aren't leased, if that is known without a trip.
    #[inline]
    pub(super) fn known_refusal(&self, permits: u64, patience: Duration) -> Option<Denied> {
        if permits > 1 && !self.is_unlimited() && !self.terms().could_grant(permits, patience) {
            return Some(Denied::NEVER);
        }
        let wait =
            self.lease.known_wait(self.tag(), permits, || self.now_in_nanos(), || self.terms())?;
        (wait > patience)
            .then(|| Denied::after(wait - patience).during_pause(!self.pause_left().is_zero()))
    }

    #[inline]
    fn pause_left(&self) -> Duration {
        self.lease.pause_left(|| self.now_in_nanos())
    }

    /// The replies to takes that are all leased, or of which one is known to be refused.
    pub(super) fn take_locally<'a>(
        calls: impl Iterator<Item = (&'a Self, Request)> + Clone,
    ) -> Option<Vec<Reply>> {
        let takes = calls.filter_map(|(key, request)| match request {
            Request::Take { least, most, patience, .. } => Some((key, least, most, patience)),
            _ => None,
        });
        let spent =
            Vec::from_iter(takes.clone().map(|(key, least, most, _)| key.spend(least, most)));
        if spent.iter().all(Option::is_some) {
            return Some(
                spent
                    .into_iter()
                    .flatten()
                    .map(|taken| Reply { taken, ..Reply::default() })
                    .collect(),
            );
        }
        let refusal =
            |((key, least, _, patience), spent): ((&Self, _, _, Duration), Option<u64>)| {
                let known = spent
                    .inspect(|&permits| key.unspend(permits))
                    .is_none()
                    .then(|| key.known_refusal(least, patience));
                let wait =
                    known.flatten().and_then(|denied| denied.retry_after()).map(|it| it + patience);
                Reply {
                    wait: wait.unwrap_or_default(),
                    pause_left: key.pause_left(),
                    ..Reply::default()
                }
            };
        Some(Vec::from_iter(takes.zip(spent).map(refusal)))
            .filter(|it| it.iter().any(|it| !it.wait.is_zero()))
    }

    /// Sends `request` to the server, or to the fallback during an outage.
    pub(super) async fn send(&self, request: Request) -> Reply {
        if self.is_unlimited() {
            return Reply::unlimited(request);
        }
        let answer = Job::submit([(self.clone(), request)]).await;
        answer.map(Answer::read).ok().and_then(|mut replies| replies.pop()).unwrap_or_default()
    }

    /// Refunds `permits` in the background. `due` is from the reply that granted them.
    pub(super) fn give_back(&self, permits: u64, due: Duration) {
        if permits > 0 && !self.is_unlimited() {
            drop(Job::submit([(self.clone(), Request::Refund(permits, due))]));
            // The next take is queued behind it, and mustn't be refused for want of these.
            self.lease.forget_refusal();
        }
    }

    /// Notes that `request` is going out, and adds a batch and what is owed.
    pub(super) fn begin(&self, request: Request, at: Duration) -> Sent {
        let (terms, tag) = (self.terms(), self.tag());
        let (batch, extra) = match request {
            // If another call is on its way, that one draws the batch.
            Request::Take { most, .. } if !self.lease.is_worth_awaiting() => {
                let batch = self.lease.next_batch(&terms, self.limit.replicas.count(), at);
                (batch, batch.saturating_sub(most.saturating_add(self.leased())))
            }
            _ => (1, 0),
        };
        // What is owed by now was granted after the reset was called, so it must outlast that.
        let owed = if matches!(request, Request::Reset(_)) { 0 } else { self.collect_owed() };
        Sent { terms, tag, at, batch, extra, owed }
    }

    /// Learns from the server's `reply`, and returns the caller's part of it.
    pub(super) fn finish(
        &self,
        request: Request,
        sent: &Sent,
        reply: Option<Reply>,
    ) -> Option<Reply> {
        let Some(reply) = reply else {
            self.abandon(sent);
            self.lease.note_foreign(self.now());
            return None;
        };
        let mut asked = None;
        match request {
            Request::Attend { .. } => {
                self.limit.replicas.note(reply);
                return Some(reply);
            }
            Request::Take { least, most, .. } => {
                asked = Some((least, most));
                self.lease.add(sent.tag, reply.taken.saturating_sub(most).min(sent.extra));
            }
            Request::Cap(_) | Request::Pause(..) | Request::Reset(_) => {
                self.lease.forget_permits_and_refusal()
            }
            Request::Look(_) | Request::Refund(..) | Request::Resume(_) => {}
        }
        self.lease.learn(sent, asked.map(|(least, _)| least), reply);
        let taken = asked
            .filter(|_| reply.taken > 0)
            .map_or(0, |(least, most)| reply.taken.clamp(least, most));
        Some(Reply { taken, ..reply })
    }

    /// A call that went out has no answer. What it owed may have been charged, but may not.
    pub(super) fn abandon(&self, sent: &Sent) {
        self.lease.stop_awaiting();
        self.owe(sent.owed);
    }
}

/// The refusal in `reply`, for a caller that would have waited for `patience`.
pub(super) fn refusal(reply: &Reply, patience: Duration) -> Denied {
    Denied::after(reply.wait.checked_sub(patience).filter(|it| !it.is_zero()).unwrap_or(TRY_AGAIN))
        .during_pause(!reply.pause_left.is_zero())
}
