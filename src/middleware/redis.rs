//! The Redis limits, as the layers know them.

use std::sync::Arc;
use std::time::Duration;

use super::async_limit::{AsyncLimit, BoxError, Caller, Reconfigure};
use super::client::ClientKey;
use super::limits::{GlobalCap, Source, Tier};
use crate::account::Status;
use crate::error::Denied;
use crate::policy::Policy;
use crate::redis::{Grant, Key, KeyName, Keyed, Limiter};

impl KeyName for ClientKey {
    fn bytes(&self) -> (&[u8], bool) {
        (&self.0, true)
    }
}

impl KeyName for &ClientKey {
    fn bytes(&self) -> (&[u8], bool) {
        (&self.0, true)
    }
}

/// `$key` makes a `Key` of the limit and a client. `$status` is for a caller that names no policy.
macro_rules! async_limit {
    ($type:ty, $status:ident, |$this:ident, $client:pat_param| $key:expr) => {
        impl $type {
            /// The layer has checked the policy.
            fn key_of(&self, caller: Caller) -> Key {
                let ($this, $client) = (self, caller.key);
                let key = $key;
                caller.policy.and_then(|policy| key.with_policy(policy).ok()).unwrap_or(key)
            }
        }

        impl AsyncLimit for $type {
            type Receipt = Grant;

            async fn try_acquire(&self, caller: Caller, permits: u64) -> Result<Grant, Denied> {
                self.key_of(caller).try_within_burst(permits).await
            }

            fn known_refusal(&self, caller: Caller, permits: u64) -> Option<Denied> {
                self.key_of(caller).known_refusal(permits)
            }

            async fn settle(&self, _: Caller, grant: Grant, used: u64) {
                grant.settle_at(used).await;
            }

            async fn status(&self, caller: Caller) -> Status {
                let key = self.key_of(caller);
                if caller.policy.is_some() { key.status().await } else { key.$status().await }
            }

            async fn recent_status(&self, caller: Caller) -> Option<Status> {
                self.key_of(caller).known_status()
            }

            async fn acquire(
                &self,
                caller: Caller,
                permits: u64,
                max_wait: Option<Duration>,
            ) -> Result<Grant, Denied> {
                let request = self.key_of(caller).request(permits);
                if let Some(max_wait) = max_wait { request.within(max_wait) } else { request }.await
            }

            async fn pause_for(&self, caller: Caller, duration: Duration) -> Result<(), BoxError> {
                Ok(self.key_of(caller).pause_for(duration).await?)
            }

            async fn resume(&self, caller: Caller) -> Result<(), BoxError> {
                Ok(self.key_of(caller).resume().await?)
            }

            async fn refund_all(&self, caller: Caller) -> Result<(), BoxError> {
                self.key_of(caller).refund(u64::MAX).await;
                Ok(())
            }

            async fn reset(&self, caller: Caller) -> Result<(), BoxError> {
                Ok(self.key_of(caller).reset().await?)
            }

            fn policy(&self) -> Option<Policy> {
                Some(self.key_of(Caller::EVERYONE).own_or_limits_policy())
            }
        }
    };
}

async_limit!(Keyed, status_as_last_used, |table, client| table.key(client));
async_limit!(Key, status, |key, _| key.clone());

impl From<Keyed> for Tier {
    fn from(table: Keyed) -> Self {
        let (table, other) = (table.clone().for_clients(), table);
        let (id, reconfigure) = (
            table.key(ClientKey::ANONYMOUS).id(),
            Arc::new(move |policy| other.reconfigure(policy)),
        );
        Self(Source::shared(table, Some(id), Some(reconfigure as Reconfigure)))
    }
}

impl From<Limiter> for GlobalCap {
    fn from(limiter: Limiter) -> Self {
        let (key, reconfigure) =
            (Key::clone(&limiter), Arc::new(move |policy| limiter.reconfigure(policy)));
        Self(Source::shared(key.clone(), Some(key.id()), Some(reconfigure as Reconfigure)))
    }
}

impl From<Key> for GlobalCap {
    fn from(key: Key) -> Self {
        Self(Source::shared(key.clone(), Some(key.id()), None))
    }
}
