//! One named limit as one replica sees it: from the lease, else the server, else the fallback.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::OwnedMutexGuard;
use tokio::time::{Instant, timeout_at};

use super::Store;
use super::fallback::TRY_AGAIN;
use super::finish::whatever_happens;
use super::lease::{Demand, Lease};
use super::link::{Failure, Probe};
use super::wire::{Reply, Request, limit_key, user_key};
use crate::digest::Digest;
use crate::engine::Engine;
use crate::error::check_change;
use crate::{Clock, ConfigError, Denied, Keyed, Policy, Rate};

pub(super) struct Limit {
    pub(super) store: Store,
    pub(super) redis_key: String,
    /// The settings and a local clock. The state is the server's.
    pub(super) engine: Engine,
    /// Counts changes of settings, which void leases and what is remembered of refusals.
    revision: AtomicU16,
    stand_in: Keyed<Digest>,
}

/// One state on the server: a whole limit's, or one key's.
#[derive(Clone)]
pub(super) struct Slot {
    pub(super) limit: Arc<Limit>,
    pub(super) key: Option<Digest>,
    pub(super) lease: Arc<Lease>,
}

/// The permits that were taken, and their wait.
pub(super) type Taken = Result<(u64, Duration), Denied>;

impl Limit {
    pub(super) fn new(store: &Store, name: &str, policy: Policy) -> Result<Arc<Self>, ConfigError> {
        Ok(Arc::new(Self {
            store: store.clone(),
            redis_key: limit_key(name)?,
            engine: Engine::new(policy, Clock::system())?.0,
            revision: AtomicU16::new(0),
            stand_in: Keyed::new(store.fallback.scale(policy))?,
        }))
    }

    pub(super) fn policy(&self) -> Policy {
        self.engine.settings().policy()
    }

    pub(super) fn change(&self, to: impl FnOnce(Policy) -> Policy) -> Result<(), ConfigError> {
        let mut settings = self.engine.settings();
        let (old, policy) = (settings.policy(), to(settings.policy()));
        check_change(old, policy)?;
        self.stand_in.reconfigure(self.store.fallback.scale(policy))?;
        settings.change(policy, || {})?;
        self.revision.fetch_add((policy != old).into(), Relaxed);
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

impl Slot {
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
        let (engine, scale) = (&self.limit.engine, self.limit.engine.timeline.scale);
        let rules = engine.rules();
        if least == 0 || rules.terms.is_unlimited() {
            return Some(Ok((most, Duration::ZERO)));
        }
        if !rules.could_grant(least, scale.ticks(patience)) {
            return Some(Err(Denied::NEVER));
        }
        if let Some(taken) = self.lease.spend(self.revision(), least, most) {
            return Some(Ok((taken, Duration::ZERO)));
        }
        self.lease.refusal(&rules, scale, self.revision(), least, patience).map(Err)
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
            whatever_happens(async move { slot.draw(least, most, patience, turn, deadline).await })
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
        let (engine, revision) = (&self.limit.engine, self.revision());
        let (rules, scale) = (engine.rules(), engine.timeline.scale);
        let batch = turn.as_mut().map_or(1, |demand| demand.next_batch(&rules, scale));
        let extra = batch.saturating_sub(most.saturating_add(self.leased()));
        let turn = turn.filter(|demand| extra > 0 || demand.scarce);

        let request = |most| Request::Take { least, most, patience };
        let Some(reply) = self.ask(request(most + extra), deadline).await else {
            return self.noted(self.fall_back(request(most)));
        };
        if revision == self.revision() {
            self.lease.add(revision, reply.taken.saturating_sub(most).min(extra));
            self.lease.learn(&rules, scale, revision, least, batch, &reply);
        }
        if let Some(mut demand) = turn.or_else(|| self.lease.drawing.clone().try_lock_owned().ok())
        {
            demand.scarce = reply.available <= 0 || reply.taken == 0;
        }
        self.noted(reply)
    }

    /// The refusal that a try would get, if that is known without a trip.
    #[cfg(feature = "tower")]
    pub(super) fn known_refusal(&self, permits: u64) -> Option<Denied> {
        let (engine, revision) = (&self.limit.engine, self.revision());
        let refusal = self.lease.refusal(
            &engine.rules(),
            engine.timeline.scale,
            revision,
            permits,
            Duration::ZERO,
        );
        refusal.filter(|_| permits > self.leased())
    }

    /// Looks or refunds.
    pub(super) async fn tell(&self, request: Request) -> Reply {
        let (slot, deadline) = (self.clone(), self.deadline());
        let reply = whatever_happens(async move { slot.ask(request, deadline).await }).await;
        self.noted(reply.unwrap_or_else(|| self.fall_back(request)))
    }

    fn noted(&self, reply: Reply) -> Reply {
        let timeline = &self.limit.engine.timeline;
        self.lease.note_standing(timeline.now(), timeline.scale, &reply);
        reply
    }

    pub(super) fn leased(&self) -> u64 {
        self.lease.permits(self.revision())
    }

    fn revision(&self) -> u16 {
        self.limit.revision.load(Relaxed)
    }

    pub(super) fn is_degraded(&self) -> bool {
        self.limit.store.is_degraded() || self.lease.is_foreign(self.limit.engine.timeline.now())
    }

    fn deadline(&self) -> Instant {
        Instant::now() + self.limit.store.deadline
    }

    /// The server's reply, or `None` if the fallback has to give one.
    async fn ask(&self, request: Request, deadline: Instant) -> Option<Reply> {
        let (Limit { store, redis_key, engine, .. }, policy) = (&*self.limit, self.limit.policy());
        if policy.rate() == Rate::UNLIMITED {
            return Some(Reply::unlimited(request));
        }
        let now = engine.timeline.now();
        self.lease.note_trip(now);
        if self.is_degraded() {
            return None;
        }
        let key = self.key.map_or_else(|| redis_key.clone(), |key| user_key(redis_key, key));
        let probe = || Probe { key: key.clone(), arguments: Request::NOTHING.arguments(policy) };
        let reply = store.link.call(&key, request.arguments(policy), deadline, probe).await;
        if let Err(Failure::ForeignValue) = reply {
            self.lease.note_foreign(now, engine.timeline.scale);
        }
        reply.ok()
    }

    fn fall_back(&self, request: Request) -> Reply {
        let Limit { store, engine, stand_in, .. } = &*self.limit;
        let key = self.key.unwrap_or_default();
        store.fallback.answer(stand_in.key(&key), engine.terms().capacity, request)
    }
}
