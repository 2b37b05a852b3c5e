//! Shared limits and their settings.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use super::Key;
use super::bounded_map::BoundedMap;
use super::lease::Lease;
use super::limit::{RemoteKey, RemoteLimit};
use crate::digest::{Digest, digest};
use crate::error::ConfigError;
use crate::policy::{Policy, Rate};

/// The most keys of one table for which a replica keeps a lease. Others go to the server each time.
const MOST_LEASES: usize = 100_000;

/// One limit that replicas share: a [`Key`], which has the verbs, with settings of its own.
///
/// Needs the feature `redis`.
#[derive(Clone)]
pub struct Limiter(pub(super) Key);

impl Deref for Limiter {
    type Target = Key;

    fn deref(&self) -> &Key {
        &self.0
    }
}

impl Limiter {
    /// How many replicas share this limit, as far as this one has heard.
    pub fn replicas(&self) -> u64 {
        self.limit().replicas.count()
    }

    /// This replica's rate.
    pub fn rate(&self) -> Rate {
        self.policy().rate()
    }

    /// This replica's settings.
    pub fn policy(&self) -> Policy {
        self.limit().policy()
    }

    /// Changes this replica's rate.
    ///
    /// # Errors
    /// As [`Limiter::set_rate`](crate::Limiter::set_rate).
    pub fn set_rate(&self, rate: Rate) -> Result<(), ConfigError> {
        self.limit().change(|policy| policy.with_rate(rate))
    }

    /// Changes this replica's rate and burst.
    ///
    /// # Errors
    /// As [`Limiter::reconfigure`](crate::Limiter::reconfigure).
    pub fn reconfigure(&self, policy: impl Into<Policy>) -> Result<(), ConfigError> {
        let policy = policy.into();
        self.limit().change(|_| policy)
    }

    fn limit(&self) -> &RemoteLimit {
        &self.0.0.limit
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.limit().describe("Limiter", f)
    }
}

/// One shared limit for each key. Clones share their leases.
///
/// Needs the feature `redis`.
#[derive(Clone)]
pub struct Keyed {
    limit: Arc<RemoteLimit>,
    leases: Arc<BoundedMap<Digest, Arc<Lease>>>,
}

impl Keyed {
    pub(super) fn new(limit: Arc<RemoteLimit>) -> Self {
        Self { limit, leases: Arc::new(BoundedMap::new()) }
    }

    /// The limit of `key`, which may be any bytes. Only a digest of them leaves the process.
    pub fn key(&self, key: impl AsRef<[u8]>) -> Key {
        let key = digest(key.as_ref());
        let known = || self.leases.entries.pin().get(&key).cloned();
        let lease = known().unwrap_or_else(|| {
            let mut writer = self.leases.writer();
            known().unwrap_or_else(|| {
                let now = self.limit.store.router.stopwatch.age();
                let is_room_short = writer.len() >= MOST_LEASES;
                let unused = |lease: &Arc<Lease>, (): &mut ()| {
                    Arc::strong_count(lease) == 1 && lease.is_stale(now, is_room_short)
                };
                writer.sweep(&self.leases.entries, MOST_LEASES, unused);
                let lease = Arc::<Lease>::default();
                if writer.len() < MOST_LEASES {
                    writer.insert(&self.leases.entries, key, Arc::clone(&lease));
                }
                lease
            })
        });
        Key(RemoteKey { limit: Arc::clone(&self.limit), key: Some(key), lease, own: None })
    }

    /// How many replicas share this limit, as far as this one has heard.
    pub fn replicas(&self) -> u64 {
        self.limit.replicas.count()
    }

    /// This replica's rate for each key.
    pub fn rate(&self) -> Rate {
        self.policy().rate()
    }

    /// This replica's settings.
    pub fn policy(&self) -> Policy {
        self.limit.policy()
    }

    /// Changes this replica's rate for all keys.
    ///
    /// # Errors
    /// As [`Limiter::set_rate`](crate::Limiter::set_rate).
    pub fn set_rate(&self, rate: Rate) -> Result<(), ConfigError> {
        self.limit.change(|policy| policy.with_rate(rate))
    }

    /// Changes this replica's rate and burst for all keys.
    ///
    /// # Errors
    /// As [`Limiter::reconfigure`](crate::Limiter::reconfigure).
    pub fn reconfigure(&self, policy: impl Into<Policy>) -> Result<(), ConfigError> {
        let policy = policy.into();
        self.limit.change(|_| policy)
    }
}

impl fmt::Debug for Keyed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.limit.describe("Keyed", f)
    }
}
