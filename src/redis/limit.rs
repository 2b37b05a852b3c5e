//! One named limit as one replica sees it: from the lease, else the server, else the fallback.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OwnedMutexGuard;
use tokio::time::{Instant, timeout_at};

use super::Store;
use super::connection::{Failure, Probe};
use super::fallback::TRY_AGAIN;
use super::lease::{Demand, Lease};
use super::spawn::spawn_if_dropped;
use super::wire::{Reply, Request, limit_key, user_key};
use crate::digest::Digest;
use crate::error::{ConfigError, Denied};
use crate::keyed::Keyed;
use crate::policy::{Policy, Rate};
use crate::state::Prices;
use crate::sync::{AtomicU64, Ordering::Relaxed};
use crate::time::Clock;

pub(super) struct RemoteLimit {
    pub(super) store: Store,
    pub(super) redis_key: String,
    /// The settings and a local clock. The state is the server's.
    pub(super) prices: Prices,
    /// Counts changes of settings, which void leases and what is remembered of refusals.
    revision: AtomicU64,
    fallback: Keyed<Digest>,
}

/// One state on the server: a whole limit's, or one key's.
#[derive(Clone)]
pub(super) struct RemoteKey {
    pub(super) limit: Arc<RemoteLimit>,
    pub(super) key: Option<Digest>,
    pub(super) lease: Arc<Lease>,
}

/// The permits that were taken, and their wait.
pub(super) type Taken = Result<(u64, Duration), Denied>;

impl RemoteLimit {
    pub(super) fn new(store: &Store, name: &str, policy: Policy) -> Result<Arc<Self>, ConfigError> {
        Ok(Arc::new(Self {
            store: store.clone(),
            redis_key: limit_key(name)?,
            prices: Prices::new(policy, Clock::system())?,
            revision: AtomicU64::new(0),
            fallback: Keyed::new(store.fallback.scale(policy))?,
        }))
    }

    pub(super) fn policy(&self) -> Policy {
        self.prices.policy()
    }

    pub(super) fn change(&self, to: impl FnOnce(Policy) -> Policy) -> Result<(), ConfigError> {
        let changed = self
            .prices
            .change(to, |it| self.fallback.reconfigure(self.store.fallback.scale(it)))?;
        self.revision.fetch_add(changed.into(), Relaxed);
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
    /// Takes `least` permits if they are due within `patience`, or up to `most` if they are at hand.
    pub(super) async fn take(&self, least: u64, most: u64, patience: Duration) -> Taken {
        match self.take_locally(least, most, patience) {
            Some(taken) => taken,
            // Boxed, so that the future stays small on the path that doesn't wait.
            None => Box::pin(self.wait_and_draw(least, most, patience)).await,
        }
    }

    /// The answer, if it needs no trip. This is lock-free.
    fn take_locally(&self, least: u64, most: u64, patience: Duration) -> Option<Taken> {
        let prices = &self.limit.prices;
        if least == 0 || prices.is_unlimited() {
            return Some(Ok((most, Duration::ZERO)));
        }
        if least > 1 && !prices.could_grant(least, patience) {
            return Some(Err(Denied::NEVER));
        }
        if let Some(taken) = self.lease.spend(self.revision(), least, most) {
            return Some(Ok((taken, Duration::ZERO)));
        }
        self.lease.refusal(prices, self.revision(), least, patience).map(Err)
    }

    async fn wait_and_draw(&self, least: u64, most: u64, patience: Duration) -> Taken {
        let (deadline, turn) = (self.deadline(), Arc::clone(&self.lease.drawing).lock_owned());
        // Half the time at most, so that a queue here isn't mistaken for an outage there.
        let turn = timeout_at(deadline - self.limit.store.deadline / 2, turn).await.ok();
        if let Some(taken) = self.take_locally(least, most, patience) {
            return taken;
        }
        let slot = self.clone();
        let reply =
            spawn_if_dropped(async move { slot.draw(least, most, patience, turn, deadline).await })
                .await;
        let beyond_patience = reply.wait.checked_sub(patience).filter(|wait| !wait.is_zero());
        match reply.taken {
            0 => Err(Denied::after(beyond_patience.unwrap_or(TRY_AGAIN))),
            taken => Ok((taken.clamp(least, most), reply.wait)),
        }
    }

    /// Asks for the caller's permits, and for a batch on top if it has the `turn`.
    async fn draw(
        &self,
        least: u64,
        most: u64,
        patience: Duration,
        mut turn: Option<OwnedMutexGuard<Demand>>,
        deadline: Instant,
    ) -> Reply {
        let (prices, revision, asked_at) =
            (&self.limit.prices, self.revision(), self.limit.prices.age());
        let batch = turn.as_mut().map_or(1, |demand| demand.next_batch(prices));
        let extra = batch.saturating_sub(most.saturating_add(self.leased()));
        let turn = turn.filter(|demand| extra > 0 || demand.scarce);

        let request = |most| Request::Take { least, most, patience };
        let Some(reply) = self.ask(request(most + extra), deadline).await else {
            return self.noted(self.fall_back(request(most)));
        };
        if revision == self.revision() {
            self.lease.add(revision, reply.taken.saturating_sub(most).min(extra));
            self.lease.learn(prices, asked_at, revision, least, batch, &reply);
        }
        if let Some(mut demand) = turn.or_else(|| self.lease.drawing.clone().try_lock_owned().ok())
        {
            demand.scarce = reply.available <= 0 || reply.taken == 0;
        }
        self.noted(reply)
    }

    /// The refusal that a try would get, if that is known without a trip.
    pub(super) fn known_refusal(&self, permits: u64) -> Option<Denied> {
        let refusal =
            self.lease.refusal(&self.limit.prices, self.revision(), permits, Duration::ZERO);
        refusal.filter(|_| permits > self.leased())
    }

    /// Sends a query or a refund to the server, or to the fallback during an outage.
    pub(super) async fn tell(&self, request: Request) -> Reply {
        let (slot, deadline) = (self.clone(), self.deadline());
        let reply = spawn_if_dropped(async move { slot.ask(request, deadline).await }).await;
        self.noted(reply.unwrap_or_else(|| self.fall_back(request)))
    }

    fn noted(&self, reply: Reply) -> Reply {
        self.lease.note_status(self.limit.prices.age(), &reply);
        reply
    }

    pub(super) fn leased(&self) -> u64 {
        self.lease.permits(self.revision())
    }

    fn revision(&self) -> u16 {
        self.limit.revision.load(Relaxed) as u16
    }

    pub(super) fn is_degraded(&self) -> bool {
        self.limit.store.is_degraded() || self.lease.is_foreign(self.limit.prices.age())
    }

    fn deadline(&self) -> Instant {
        Instant::now() + self.limit.store.deadline
    }

    /// The server's reply, or `None` if the fallback has to give one.
    async fn ask(&self, request: Request, deadline: Instant) -> Option<Reply> {
        let (RemoteLimit { store, redis_key, prices, .. }, policy) =
            (&*self.limit, self.limit.policy());
        if policy.rate() == Rate::UNLIMITED {
            return Some(Reply::unlimited(request));
        }
        let now = prices.age();
        self.lease.note_trip(now);
        if self.is_degraded() {
            return None;
        }
        let key = self.key.map_or_else(|| redis_key.clone(), |key| user_key(redis_key, key));
        let probe = || Probe { key: key.clone(), arguments: Request::NOTHING.arguments(policy) };
        let reply = store.link.call(&key, request.arguments(policy), deadline, probe).await;
        if let Err(Failure::ForeignValue) = reply {
            self.lease.note_foreign(now);
        }
        reply.ok()
    }

    fn fall_back(&self, request: Request) -> Reply {
        let RemoteLimit { store, fallback, .. } = &*self.limit;
        let capacity =
            if let Policy::Bucket(it) = self.limit.policy() { Some(it.capacity()) } else { None };
        store.fallback.answer(fallback.key(&self.key.unwrap_or_default()), capacity, request)
    }
}
