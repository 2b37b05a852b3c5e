//! The tables and caps that rules are made of, be they local or on a server.

use std::sync::Arc;

use super::client::ClientKey;
use crate::error::ConfigError;
use crate::keyed::Keyed;
use crate::limiter::Limiter;
use crate::policy::Policy;
#[cfg(feature = "redis")]
use crate::redis;

/// The limit of each client in one tier. Clones share it.
///
/// Needs the feature `tower`.
///
/// It is made from a `Keyed<ClientKey>`, an `Arc` of one, or a `redis::Keyed`.
#[derive(Clone, Debug)]
pub struct Tier(pub(super) TierTable);

#[derive(Clone, Debug)]
pub(super) enum TierTable {
    Local(Arc<Keyed<ClientKey>>),
    #[cfg(feature = "redis")]
    Shared(redis::Keyed),
}

/// A limit on all clients together. Clones share it.
///
/// Needs the feature `tower`.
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
    /// The table's own policy.
    pub fn policy(&self) -> Policy {
        match &self.0 {
            TierTable::Local(keyed) => keyed.policy(),
            #[cfg(feature = "redis")]
            TierTable::Shared(keyed) => keyed.policy(),
        }
    }

    /// Changes the tier's rate and burst, as [`Keyed::reconfigure`] does.
    ///
    /// # Errors
    /// If a setting is out of range, or is one that can't change. Nothing changes.
    pub fn reconfigure(&self, policy: impl Into<Policy>) -> Result<(), ConfigError> {
        match &self.0 {
            TierTable::Local(keyed) => keyed.reconfigure(policy),
            #[cfg(feature = "redis")]
            TierTable::Shared(keyed) => keyed.reconfigure(policy),
        }
    }
}

impl GlobalCap {
    /// The cap's policy.
    pub fn policy(&self) -> Policy {
        match &self.0 {
            Cap::Local(limiter) => limiter.policy(),
            #[cfg(feature = "redis")]
            Cap::Shared(limiter) => limiter.policy(),
        }
    }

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

conversions!(Keyed<ClientKey> => Tier(TierTable::Local), Arc<Keyed<ClientKey>> => Tier(TierTable::Local));
conversions!(Limiter => GlobalCap(Cap::Local), Arc<Limiter> => GlobalCap(Cap::Local));
#[cfg(feature = "redis")]
impl From<redis::Keyed> for Tier {
    fn from(table: redis::Keyed) -> Self {
        Self(TierTable::Shared(table.for_clients()))
    }
}
#[cfg(feature = "redis")]
conversions!(redis::Limiter => GlobalCap(Cap::Shared));
