//! The limit that one rule charges one request to, be it local or on a server.

use std::time::Duration;

use super::client::ClientKey;
use super::limits::{Cap, Tier, TierTable};
use super::rule::Scope;
use crate::account::{Account, AnyLimit, Status, Visitor, with_parts};
use crate::error::{ConfigError, Denied};
use crate::keyed::Key;
use crate::limiter::Limiter;
use crate::policy::Policy;
#[cfg(feature = "redis")]
use crate::redis;

pub(super) enum Target<'a> {
    Key(Key<'a, ClientKey>),
    Cap(&'a Limiter),
    #[cfg(feature = "redis")]
    Shared(redis::Key),
}

impl<'a> Target<'a> {
    /// `tier` and `policy` are what the rule has picked for this request, if anything.
    #[inline]
    pub(super) fn new(
        scope: &'a Scope,
        client: &ClientKey,
        tier: Option<&'a Tier>,
        policy: Option<Policy>,
    ) -> Result<Self, ConfigError> {
        Ok(match scope {
            Scope::EachClient(own, _) => match (&tier.unwrap_or(own).0, policy) {
                (TierTable::Local(table), None) => Self::Key(table.key(client)),
                (TierTable::Local(table), Some(it)) => {
                    Self::Key(table.key(client).with_policy(it)?)
                }
                #[cfg(feature = "redis")]
                (TierTable::Shared(table), None) => Self::Shared(table.key(client)),
                #[cfg(feature = "redis")]
                (TierTable::Shared(table), Some(it)) => {
                    Self::Shared(table.key(client).with_policy(it)?)
                }
            },
            Scope::Everyone(_) if policy.is_some() => {
                return Err(ConfigError::new("policy", "of a global rule", "set by `reconfigure`"));
            }
            Scope::Everyone(cap) => match &cap.0 {
                Cap::Local(limiter) => Self::Cap(limiter),
                #[cfg(feature = "redis")]
                Cap::Shared(limiter) => Self::Shared(redis::Key::clone(limiter)),
            },
        })
    }

    #[cfg(feature = "redis")]
    pub(super) fn is_local(&self) -> bool {
        matches!(self, Self::Key(_) | Self::Cap(_))
    }

    /// What `look` says of a local limit.
    fn local<T>(&self, look: impl Fn(&dyn Account) -> T) -> Option<T> {
        with_parts(self, |parts| parts.first().map(|part| look(&**part)))
    }

    /// Refuses a cost above the burst under every policy, so that no request closes a limit for years.
    #[inline]
    pub(super) fn check_size(&self, cost: u64) -> Result<(), Denied> {
        let burst = || match self {
            #[cfg(feature = "redis")]
            Self::Shared(key) => key.burst(),
            _ => self.status().map_or(u64::MAX, |status| status.capacity()),
        };
        if cost > 1 && cost > burst() { Err(Denied::NEVER) } else { Ok(()) }
    }

    /// The refusal that a try would get, as far as that is known without a trip. Charges nothing.
    pub(super) fn check(&self, cost: u64) -> Result<(), Denied> {
        self.check_size(cost)?;
        match self {
            #[cfg(feature = "redis")]
            Self::Shared(key) => key.known_refusal(cost).map_or(Ok(()), Err),
            _ if cost == 0 => Ok(()),
            _ => self.local(|limit| limit.check(cost, &mut Default::default())).unwrap_or(Ok(())),
        }
    }

    /// For a limit on a server, as of its last reply.
    pub(super) fn status(&self) -> Option<Status> {
        match self {
            #[cfg(feature = "redis")]
            Self::Shared(key) => key.known_status(),
            _ => self.local(|limit| limit.status()),
        }
    }

    /// Known only of a local limit.
    pub(super) fn wait_time(&self, permits: u64) -> Option<Duration> {
        self.local(|limit| limit.wait_behind(0, permits))
    }

    /// `taken_at` is when the charge was made, so that a window takes it back only while it counts.
    pub(super) fn refund(&self, cost: u64, taken_at: Duration) {
        self.local(|limit| limit.refund_from(cost, taken_at));
    }
}

/// A limit on a server is left out.
impl AnyLimit for Target<'_> {
    #[inline]
    fn mention<'a>(&'a self, visitor: Visitor<'_, 'a>) {
        match self {
            Self::Key(key) => key.mention(visitor),
            Self::Cap(limiter) => limiter.mention(visitor),
            #[cfg(feature = "redis")]
            Self::Shared(_) => {}
        }
    }
}
