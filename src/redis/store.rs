//! The limits that are kept on one server or cluster.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Weak};

use super::fallback::Fallback;
use super::limit::RemoteLimit;
use super::router::Router;
use super::tables::{Keyed, Limiter, Name};
use super::upkeep;
use crate::error::ConfigError;
use crate::policy::Policy;
use crate::sync::{Mutex, Ordering::Relaxed, lock};

/// A connection to the server that keeps the limits. Clones share it.
///
/// Needs the feature `redis`.
#[derive(Clone)]
pub struct Store {
    router: Arc<Router>,
    fallback: Fallback,
    max_keys: usize,
    names: Arc<Mutex<Names>>,
}

/// A limiter and a table of one name have different Redis keys, so the flag says which it is.
type Names = HashMap<(String, bool), Weak<Name>>;

impl Store {
    pub(super) fn new(router: Arc<Router>, fallback: Fallback, max_keys: usize) -> Self {
        Self { router, fallback, max_keys, names: Arc::default() }
    }

    /// The limit that all replicas know by `name`. Keep it: it holds a lease, and counts as a replica.
    ///
    /// A limit that the server doesn't know is full, or cold, whatever the policy's starting state.
    /// Steps and fixed windows count from the Unix epoch. A state moves to a caller's policy at its next
    /// take, so a deploy can change the rate, period or kind, and what was used stays used. Replicas of 0.2.0
    /// can't follow a new period or kind.
    ///
    /// # Errors
    /// If a setting is out of range, or the name is empty, over 128 bytes, or that of another limit
    /// in use on this store. The same name and policy give the same limit again.
    pub fn limiter(&self, name: &str, policy: impl Into<Policy>) -> Result<Limiter, ConfigError> {
        self.name(name, policy.into(), false).map(Limiter::new)
    }

    /// Like [`limiter`](Self::limiter), with a limit for each key. A table has no pause of its own.
    ///
    /// # Errors
    /// As [`limiter`](Self::limiter).
    pub fn keyed(&self, name: &str, policy: impl Into<Policy>) -> Result<Keyed, ConfigError> {
        self.name(name, policy.into(), true).map(Keyed)
    }

    fn name(&self, name: &str, policy: Policy, has_keys: bool) -> Result<Arc<Name>, ConfigError> {
        let mut names = lock(&self.names);
        match names.get(&(name.to_owned(), has_keys)).and_then(Weak::upgrade) {
            Some(it) if it.limit.policy() == policy => return Ok(it),
            Some(_) => {
                let allowed =
                    "free: this store has another limit of that name, which can be reconfigured";
                return Err(ConfigError::new("name", format!("{name:?}"), allowed));
            }
            // Just before the map would grow.
            None if names.len() == names.capacity() => names.retain(|_, it| it.strong_count() > 0),
            None => {}
        }
        let limit =
            Arc::new(RemoteLimit::new(&self.router, name, policy, self.fallback, self.max_keys)?);
        upkeep::start(&limit);
        let it = Arc::new(Name { limit });
        names.insert((name.to_owned(), has_keys), Arc::downgrade(&it));
        Ok(it)
    }

    /// Whether calls go to the fallback or did so in the last 2 s: all, one node's, those that missed the
    /// deadline, or those on keys that the user may not use. It recovers by itself.
    pub fn is_degraded(&self) -> bool {
        self.outage().is_some()
    }

    /// Why it is degraded, in words that hold no password.
    pub fn outage(&self) -> Option<String> {
        self.router.troubles().first().map(ToString::to_string)
    }

    /// Whether a server has evicted keys in the last minute, for want of memory. A limit whose key
    /// is evicted comes back full. This is false for a user who may not run `INFO`.
    ///
    /// Alert on it: every key has an expiry, so any eviction policy may take it. A key that is being refused
    /// is read each second, so LRU and LFU policies evict it last.
    pub fn is_evicting(&self) -> bool {
        self.router.all_nodes().iter().any(|node| node.is_evicting())
    }

    /// How many scripts it has sent for callers.
    pub fn round_trips(&self) -> u64 {
        self.router.round_trips.load(Relaxed)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store")
            .field("outage", &self.outage())
            .field("is_evicting", &self.is_evicting())
            .finish_non_exhaustive()
    }
}
