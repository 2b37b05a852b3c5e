//! The tables and caps that rules are made of, be they local or in a database.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use super::async_limit::{AnyAsyncLimit, AsyncLimit, Caller, Obeying, Reconfigure};
use super::client::ClientKey;
use super::control::Control;
use crate::account::{AccountId, with_parts};
use crate::error::{ConfigError, Unsupported};
use crate::keyed::Keyed;
use crate::limit::Limit;
use crate::limiter::Limiter;
use crate::policy::{Policy, Rate};
use crate::sharded::Sharded;

/// The limit of each client in one tier. Clones share it.
///
/// Needs the feature `tower`.
///
/// It is made from a `Keyed<ClientKey>`, an `Arc` of one, a `redis::Keyed`, or by [`shared`](Self::shared).
/// With an `Arc`, you keep a handle on the table.
#[derive(Clone, Debug)]
pub struct Tier(pub(super) Source);

/// A limit on all clients together. Clones share it.
///
/// Needs the feature `tower`.
///
/// It is made from any [`Limit`], a `redis::Limiter` or `redis::Key`, or by [`shared`](Self::shared).
#[derive(Clone, Debug)]
pub struct GlobalCap(pub(super) Source);

/// Where a rule's permits come from.
#[derive(Clone)]
pub(super) struct Source {
    pub(super) kind: Kind,
    /// The same for two that are one limit.
    pub(super) id: AccountId,
    /// What that limit is charged for each permit.
    pub(super) times: u64,
    reconfigure: Option<Reconfigure>,
}

#[derive(Clone)]
pub(super) enum Kind {
    Table(Arc<Keyed<ClientKey>>),
    /// With what tells its policy, if anything does.
    Cap(Arc<dyn Limit + Send>, Option<Arc<dyn Fn() -> Policy + Send + Sync>>),
    Shared(Arc<dyn AnyAsyncLimit>),
}

/// No account has an even owner and this key.
fn id_at(address: usize) -> AccountId {
    AccountId { owner: (address as u64) << 1, key: 0 }
}

impl Source {
    pub(super) fn shared(
        limit: impl AsyncLimit,
        id: Option<AccountId>,
        reconfigure: Option<Reconfigure>,
    ) -> Self {
        let limit = Arc::new(limit);
        Self {
            id: id.unwrap_or(id_at(Arc::as_ptr(&limit).addr())),
            times: 1,
            kind: Kind::Shared(limit),
            reconfigure,
        }
    }

    pub(super) fn policy(&self) -> Option<Policy> {
        match &self.kind {
            Kind::Table(table) => Some(table.policy()),
            Kind::Cap(_, policy) => policy.as_ref().map(|it| it()),
            Kind::Shared(limit) => limit.known_policy(),
        }
    }

    /// A local limit obeys at once. One in a database does so when the result is awaited.
    pub(super) fn obey(
        &self,
        caller: Caller,
        control: Control,
    ) -> Result<Option<Obeying>, Unsupported> {
        match &self.kind {
            Kind::Table(table) => {
                let key = table.key(&caller.key);
                control
                    .on(&caller.policy.and_then(|it| key.with_policy(it).ok()).unwrap_or(key))?;
            }
            Kind::Cap(limit, _) => control.on(limit)?,
            Kind::Shared(limit) => return Ok(Some(Arc::clone(limit).obey(caller, control))),
        }
        Ok(None)
    }

    /// The accounts that it charges.
    pub(super) fn ids(&self) -> Vec<AccountId> {
        let Kind::Cap(limit, _) = &self.kind else { return vec![self.id] };
        with_parts(limit, |parts| parts.iter().map(|it| it.id()).collect())
    }

    fn reconfigure(&self, policy: Policy) -> Result<(), ConfigError> {
        let error =
            || ConfigError::new("policy", "of a limit of your own", "changed on that limit itself");
        self.reconfigure.as_ref().ok_or_else(error)?(policy)
    }
}

macro_rules! common_methods {
    ($($type:ident),*) => {$(
        impl $type {
            /// One that is kept in a database of your own.
            pub fn shared(limit: impl AsyncLimit) -> Self {
                Self(Source::shared(limit, None, None))
            }

            /// Its policy. A limit of your own that doesn't say reads as unlimited.
            pub fn policy(&self) -> Policy {
                self.0.policy().unwrap_or(Rate::UNLIMITED.into())
            }

            /// Changes its rate and burst, as [`Limiter::reconfigure`] does.
            ///
            /// # Errors
            /// If a setting is out of range or can't change, or the limit is your own. Nothing changes.
            pub fn reconfigure(&self, policy: impl Into<Policy>) -> Result<(), ConfigError> {
                self.0.reconfigure(policy.into())
            }
        }
    )*};
}

common_methods!(Tier, GlobalCap);

impl From<Keyed<ClientKey>> for Tier {
    fn from(table: Keyed<ClientKey>) -> Self {
        Arc::new(table).into()
    }
}

impl From<Arc<Keyed<ClientKey>>> for Tier {
    fn from(table: Arc<Keyed<ClientKey>>) -> Self {
        let (id, kind) = (id_at(Arc::as_ptr(&table).addr()), Kind::Table(Arc::clone(&table)));
        Self(Source {
            id,
            times: 1,
            kind,
            reconfigure: Some(Arc::new(move |policy| table.reconfigure(policy))),
        })
    }
}

impl<L: Limit + Send + 'static> From<L> for GlobalCap {
    fn from(limit: L) -> Self {
        let limit = Arc::new(limit);
        let (mut policy, mut reconfigure) = (None, None);
        macro_rules! if_it_is {
            ($($type:ty => $change:expr),*) => {$(
                if let Ok(it) = (Arc::clone(&limit) as Arc<dyn Any + Send + Sync>).downcast::<$type>() {
                    let other = Arc::clone(&it);
                    policy = Some(Arc::new(move || it.policy().into()) as Arc<dyn Fn() -> Policy + Send + Sync>);
                    reconfigure = Some(Arc::new(move |policy: Policy| $change(&other, policy)) as Reconfigure);
                }
            )*};
        }
        if_it_is!(Limiter => Limiter::reconfigure, Arc<Limiter> => Limiter::reconfigure);
        if_it_is!(Sharded => change_sharded, Arc<Sharded> => change_sharded);
        let id = limit.sole_account().unwrap_or(id_at(Arc::as_ptr(&limit).addr()));
        let times = with_parts(&*limit, |parts| if let [part] = parts { part.times } else { 1 });
        Self(Source { id, times, kind: Kind::Cap(limit, policy), reconfigure })
    }
}

fn change_sharded(limit: &Sharded, policy: Policy) -> Result<(), ConfigError> {
    match policy {
        Policy::Bucket(bucket) => limit.reconfigure(bucket),
        _ => Err(ConfigError::new("policy", format!("{policy:?}"), "a bucket for a `Sharded`")),
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            Kind::Table(table) => table.fmt(f),
            _ => f.debug_struct("Limit").field("policy", &self.policy()).finish_non_exhaustive(),
        }
    }
}
