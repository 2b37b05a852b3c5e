//! The limits that a request is charged to.

use std::sync::Arc;

use super::ClientKey;
use super::response::{Quota, Verdict};
use crate::account::Account;
use crate::engine::Engine;
use crate::{All, ConfigError, Denied, Keyed, Limiter, Policy};

/// The limit of each client in one tier: a `Keyed<ClientKey>`, or an `Arc` of one. Clones share it.
#[derive(Clone, Debug)]
pub struct Tier(Arc<Keyed<ClientKey>>);

/// A limit on all clients together: a `Limiter`, or an `Arc` of one. Clones share it.
#[derive(Clone, Debug)]
pub struct GlobalCap(Arc<Limiter>);

impl Tier {
    /// Changes the tier's rate and burst, as [`Keyed::reconfigure`] does.
    ///
    /// # Errors
    /// If a setting is out of range, or is one that can't change. Nothing changes.
    pub fn reconfigure(&self, policy: impl Into<Policy>) -> Result<(), ConfigError> {
        self.0.reconfigure(policy)
    }
}

impl GlobalCap {
    /// Changes the cap's rate and burst, as [`Limiter::reconfigure`] does.
    ///
    /// # Errors
    /// If a setting is out of range, or is one that can't change. Nothing changes.
    pub fn reconfigure(&self, policy: impl Into<Policy>) -> Result<(), ConfigError> {
        self.0.reconfigure(policy)
    }
}

impl From<Arc<Keyed<ClientKey>>> for Tier {
    fn from(keyed: Arc<Keyed<ClientKey>>) -> Self {
        Self(keyed)
    }
}

impl From<Keyed<ClientKey>> for Tier {
    fn from(keyed: Keyed<ClientKey>) -> Self {
        Arc::new(keyed).into()
    }
}

impl From<Arc<Limiter>> for GlobalCap {
    fn from(limiter: Arc<Limiter>) -> Self {
        Self(limiter)
    }
}

impl From<Limiter> for GlobalCap {
    fn from(limiter: Limiter) -> Self {
        Arc::new(limiter).into()
    }
}

/// One request's charge.
pub(super) struct Bill<'a> {
    pub(super) tier: &'a Tier,
    pub(super) global: Option<&'a GlobalCap>,
    pub(super) client: ClientKey,
    pub(super) weight: u64,
    pub(super) with_quota: bool,
}

impl Bill<'_> {
    pub(super) fn charge(&self) -> Verdict {
        let own = self.tier.0.key(&self.client);
        let too_heavy = |engine: &Engine| self.weight > 1 && self.weight > engine.rules().burst();
        let outcome = match self.global {
            _ if too_heavy(own.engine()) => Err(Denied::NEVER),
            Some(GlobalCap(cap)) if too_heavy(cap.engine()) => Err(Denied::NEVER),
            Some(GlobalCap(cap)) => All::new((own, cap)).try_acquire(self.weight),
            None => own.try_acquire(self.weight),
        };
        let quota =
            || own.read(|rules, state| Quota::of(rules, state, own.engine().timeline.scale));
        Verdict { outcome, quota: self.with_quota.then(quota).flatten() }
    }
}
