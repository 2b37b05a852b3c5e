//! The limits that a request is charged to.

use std::sync::Arc;

use super::ClientKey;
use super::response::{Quota, Verdict};
use crate::all::All;
use crate::error::{ConfigError, Denied};
use crate::keyed::Keyed;
use crate::limiter::Limiter;
use crate::policy::Policy;
#[cfg(feature = "redis")]
use crate::redis;

/// The limit of each client in one tier. Clones share it.
///
/// It is made from a `Keyed<ClientKey>`, an `Arc` of one, or a `redis::Keyed`.
#[derive(Clone, Debug)]
pub struct Tier(pub(super) Table);

#[derive(Clone, Debug)]
pub(super) enum Table {
    Local(Arc<Keyed<ClientKey>>),
    #[cfg(feature = "redis")]
    Shared(redis::Keyed),
}

/// A limit on all clients together. Clones share it.
///
/// It is made from a `Limiter`, an `Arc` of one, or a `redis::Limiter`.
#[derive(Clone, Debug)]
pub struct GlobalCap(pub(super) Cap);

#[derive(Clone, Debug)]
pub(super) enum Cap {
    Local(Arc<Limiter>),
    #[cfg(feature = "redis")]
    Shared(redis::Limiter),
}

impl Tier {
    /// Changes the tier's rate and burst, as [`Keyed::reconfigure`] does.
    ///
    /// # Errors
    /// If a setting is out of range, or is one that can't change. Nothing changes.
    pub fn reconfigure(&self, policy: impl Into<Policy>) -> Result<(), ConfigError> {
        match &self.0 {
            Table::Local(keyed) => keyed.reconfigure(policy),
            #[cfg(feature = "redis")]
            Table::Shared(keyed) => keyed.reconfigure(policy),
        }
    }
}

impl GlobalCap {
    /// Changes the cap's rate and burst, as [`Limiter::reconfigure`] does.
    ///
    /// # Errors
    /// If a setting is out of range, or is one that can't change. Nothing changes.
    pub fn reconfigure(&self, policy: impl Into<Policy>) -> Result<(), ConfigError> {
        match &self.0 {
            Cap::Local(limiter) => limiter.reconfigure(policy),
            #[cfg(feature = "redis")]
            Cap::Shared(limiter) => limiter.reconfigure(policy),
        }
    }
}

macro_rules! conversions {
    ($($from:ty => $to:ident($variant:path)),*) => {$(
        impl From<$from> for $to {
            fn from(limit: $from) -> Self {
                Self($variant(limit.into()))
            }
        }
    )*};
}

conversions!(Keyed<ClientKey> => Tier(Table::Local), Arc<Keyed<ClientKey>> => Tier(Table::Local));
conversions!(Limiter => GlobalCap(Cap::Local), Arc<Limiter> => GlobalCap(Cap::Local));
#[cfg(feature = "redis")]
conversions!(redis::Keyed => Tier(Table::Shared), redis::Limiter => GlobalCap(Cap::Shared));

/// What one request is charged.
#[derive(Clone, Copy)]
pub(super) struct RequestCost {
    pub(super) client: ClientKey,
    pub(super) weight: u64,
    pub(super) with_quota: bool,
}

/// Known at once, unless a limit is on a server.
pub(super) enum Decision {
    Made(Verdict),
    #[cfg_attr(not(feature = "redis"), expect(dead_code, reason = "local limits never wait"))]
    Awaited(PendingVerdict),
}

pub(super) type PendingVerdict = std::pin::Pin<Box<dyn Future<Output = Verdict> + Send>>;

impl RequestCost {
    pub(super) fn charge(self, tier: &Tier, global: Option<&GlobalCap>) -> Decision {
        match (&tier.0, global.map(|cap| &cap.0)) {
            (Table::Local(keyed), None) => Decision::Made(self.charge_locally(keyed, None)),
            (Table::Local(keyed), Some(Cap::Local(cap))) => {
                Decision::Made(self.charge_locally(keyed, Some(cap)))
            }
            #[cfg(feature = "redis")]
            (table, cap) => {
                Decision::Awaited(Box::pin(self.charge_in_turn(table.clone(), cap.cloned())))
            }
        }
    }

    fn charge_locally(self, keyed: &Keyed<ClientKey>, cap: Option<&Limiter>) -> Verdict {
        let own = keyed.key(&self.client);
        let outcome = match cap {
            _ if self.exceeds_burst(|| own.status().capacity()) => Err(Denied::NEVER),
            Some(cap) if self.exceeds_burst(|| cap.status().capacity()) => Err(Denied::NEVER),
            Some(cap) => All::new((own, cap)).try_acquire(self.weight),
            None => own.try_acquire(self.weight),
        };
        Verdict { outcome, quota: self.with_quota.then(|| Quota::of(own.status())).flatten() }
    }

    pub(super) fn exceeds_burst(self, burst: impl FnOnce() -> u64) -> bool {
        self.weight > 1 && self.weight > burst()
    }
}
