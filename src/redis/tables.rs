//! Shared limits and their settings.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use super::key::Key;
use super::limit::RemoteLimit;
use super::script::{Request, Take};
use crate::digest::{digest, named_client};
use crate::error::ConfigError;
use crate::policy::{Policy, Rate};

/// A limit's name on its store, which is free again once the last clone of this is dropped.
pub(super) struct Name {
    pub(super) limit: Arc<RemoteLimit>,
}

/// One limit that replicas share: a [`Key`], which has the verbs, with settings of its own.
///
/// Needs the feature `redis`.
#[derive(Clone)]
pub struct Limiter(Key, Arc<Name>);

impl Deref for Limiter {
    type Target = Key;

    fn deref(&self) -> &Key {
        &self.0
    }
}

impl Limiter {
    pub(super) fn new(name: Arc<Name>) -> Self {
        Self(Key { remote: name.limit.key(None), is_plain: false }, name)
    }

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
        self.change(|policy| policy.with_rate(rate))
    }

    /// Changes this replica's rate and burst.
    ///
    /// # Errors
    /// As [`Limiter::reconfigure`](crate::Limiter::reconfigure).
    pub fn reconfigure(&self, policy: impl Into<Policy>) -> Result<(), ConfigError> {
        let policy = policy.into();
        self.change(|_| policy)
    }

    fn change(&self, to: impl FnOnce(Policy) -> Policy) -> Result<(), ConfigError> {
        // Or the state would go on refilling under the old settings until the next take.
        self.limit().change(to).map(|()| self.0.remote.post(Request::Take(Take::now(0))))
    }

    fn limit(&self) -> &RemoteLimit {
        &self.1.limit
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe("Limiter", self.limit(), f)
    }
}

/// One shared limit for each key. Clones share their leases.
///
/// Needs the feature `redis`.
#[derive(Clone)]
pub struct Keyed(pub(super) Arc<Name>);

/// What names a key of a [`Keyed`] table: any bytes or text, or a layer's `ClientKey`.
///
/// Needs the feature `redis`.
pub trait KeyName {
    /// Its bytes, and whether they are those of a `ClientKey`.
    #[doc(hidden)]
    fn bytes(&self) -> (&[u8], bool);
}

impl<T: AsRef<[u8]>> KeyName for T {
    fn bytes(&self) -> (&[u8], bool) {
        (self.as_ref(), false)
    }
}

impl Keyed {
    /// The limit of `key`. Only a digest of it leaves the process.
    ///
    /// On a table that a layer uses, plain bytes stand for `ClientKey::named` of them.
    pub fn key(&self, key: impl KeyName) -> Key {
        let ((bytes, is_client), limit) = (key.bytes(), &self.0.limit);
        let is_name = !is_client && limit.replicas.counts_clients();
        let key = if is_name { digest(&named_client(digest(bytes))) } else { digest(bytes) };
        Key { remote: limit.key(Some(key)), is_plain: !is_client && !is_name }
    }

    /// Tells all replicas that its keys are a layer's clients.
    #[cfg(feature = "tower")]
    pub(crate) fn for_clients(self) -> Self {
        self.0.limit.replicas.note_clients();
        self
    }

    /// How many replicas share this limit, as far as this one has heard.
    pub fn replicas(&self) -> u64 {
        self.0.limit.replicas.count()
    }

    /// This replica's rate for each key.
    pub fn rate(&self) -> Rate {
        self.policy().rate()
    }

    /// This replica's settings.
    pub fn policy(&self) -> Policy {
        self.0.limit.policy()
    }

    /// Changes this replica's rate for all keys.
    ///
    /// # Errors
    /// As [`Limiter::set_rate`](crate::Limiter::set_rate).
    pub fn set_rate(&self, rate: Rate) -> Result<(), ConfigError> {
        self.0.limit.change(|policy| policy.with_rate(rate))
    }

    /// Changes this replica's rate and burst for all keys.
    ///
    /// # Errors
    /// As [`Limiter::reconfigure`](crate::Limiter::reconfigure).
    pub fn reconfigure(&self, policy: impl Into<Policy>) -> Result<(), ConfigError> {
        let policy = policy.into();
        self.0.limit.change(|_| policy)
    }
}

impl fmt::Debug for Keyed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe("Keyed", &self.0.limit, f)
    }
}

fn describe(name: &str, limit: &RemoteLimit, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    f.debug_struct(name)
        .field("name", &limit.redis_key)
        .field("policy", &limit.policy())
        .finish_non_exhaustive()
}
