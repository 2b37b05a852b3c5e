//! One key's limit.

use std::borrow::Borrow;
use std::fmt;
use std::hash::{BuildHasher, Hash};
#[cfg(feature = "tokio")]
use std::sync::Arc;
use std::time::Duration;

use super::table::Access;
use super::{Keyed, Tables};
use crate::Denied;
use crate::account::Account;
use crate::engine::{Decide, Engine};
use crate::member::{Change, Handle, Ledger, Member};
#[cfg(feature = "tokio")]
use crate::queue::{self, Queue};

/// The limit of one key in a [`Keyed`] table, with the verbs of a [`Limiter`](crate::Limiter).
///
/// It only borrows the table and the key, so it costs nothing to make or copy.
pub struct Key<'a, K, Q: ?Sized = K> {
    keyed: &'a Keyed<K>,
    key: &'a Q,
    may_overflow: bool,
}

impl<'a, K, Q> Key<'a, K, Q>
where
    K: Hash + Eq + Borrow<Q>,
    Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
{
    #[inline]
    pub(super) fn new(keyed: &'a Keyed<K>, key: &'a Q) -> Self {
        Self { keyed, key, may_overflow: true }
    }

    /// Takes `permits` if that needs no wait.
    ///
    /// # Errors
    /// [`Denied`], which says when to try again.
    #[doc(alias = "check_key")]
    #[inline]
    pub fn try_acquire(self, permits: u64) -> Result<(), Denied> {
        let Keyed { engine, tables, .. } = self.keyed;
        let answer = match tables {
            Tables::Narrow(table) => table.try_listed(engine, self.key, permits),
            Tables::Wide(_) => None,
        };
        // Taken apart for speed, as in `try_listed`.
        match answer {
            Some(Ok(())) => Ok(()),
            Some(Err(denied)) => Err(denied),
            None => Account::try_acquire(&self, permits),
        }
    }

    /// Takes what `permits` single tries would, and returns how many that is.
    #[must_use = "it may have taken fewer permits than asked for"]
    pub fn try_acquire_up_to(self, permits: u64) -> u64 {
        Account::try_acquire_up_to(&self, permits)
    }

    /// Books `permits`, and returns how long to wait before using them.
    #[must_use = "the permits are only yours after this wait"]
    pub fn reserve(self, permits: u64) -> Duration {
        Account::reserve(&self, permits)
    }

    /// Books `permits` if the wait is at most `max_wait`, and returns it.
    ///
    /// # Errors
    /// [`Denied`] if the wait would be longer. Nothing is booked.
    pub fn reserve_within(self, permits: u64, max_wait: Duration) -> Result<Duration, Denied> {
        Account::reserve_within(&self, permits, max_wait)
    }

    /// Books `permits`, blocks the thread until they are due, and returns that wait.
    pub fn acquire(self, permits: u64) -> Duration {
        Account::acquire(&self, permits)
    }

    /// Like [`acquire`](Self::acquire), if the wait is at most `max_wait`.
    ///
    /// # Errors
    /// [`Denied`], at once, if the wait would be longer. Nothing is booked.
    pub fn acquire_within(self, permits: u64, max_wait: Duration) -> Result<Duration, Denied> {
        Account::acquire_within(&self, permits, max_wait)
    }

    /// [`Limiter::acquire_async`](crate::Limiter::acquire_async). Each key has its own queue.
    #[cfg(feature = "tokio")]
    #[doc(alias = "until_key_ready")]
    pub async fn acquire_async(self, permits: u64) -> Duration
    where
        K: Send + Sync,
        Q: Sync,
    {
        if permits == 0 || !self.has_waiters() && self.try_acquire(permits).is_ok() {
            return Duration::ZERO;
        }
        queue::wait_for(vec![&self], permits).await
    }

    /// How many single permits can be had now. Zero or less in debt.
    #[must_use]
    pub fn available(self) -> i64 {
        Account::available(&self)
    }

    /// What [`reserve`](Self::reserve) would return now. Books nothing.
    #[must_use]
    pub fn wait_time(self, permits: u64) -> Duration {
        Account::wait_time(&self, permits)
    }

    /// Gives back `permits` that were taken and not used, never beyond full.
    ///
    /// A key on an overflow limit gets nothing back, because that could go to another key.
    pub fn refund(self, permits: u64) {
        Account::refund(&Self { may_overflow: false, ..self }, permits);
        self.wake_waiters();
    }

    fn hash(self) -> u64 {
        self.keyed.tagger.hash_one(self.key)
    }

    fn wake_waiters(self) {
        #[cfg(feature = "tokio")]
        self.keyed.queues.wake(self.hash());
    }
}

impl<K, Q> Account for Key<'_, K, Q>
where
    K: Hash + Eq + Borrow<Q>,
    Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
{
    #[inline(always)]
    fn engine(&self) -> &Engine {
        &self.keyed.engine
    }

    #[inline(always)]
    fn update<T>(&self, decide: impl Decide<T>) -> T {
        let Keyed { engine, max_keys, tables, .. } = self.keyed;
        let access = Access { engine, max_keys: *max_keys, may_overflow: self.may_overflow };
        match tables {
            Tables::Narrow(table) => table.update(access, self.key, decide),
            Tables::Wide(table) => table.update(access, self.key, decide),
        }
    }
}

impl<K, Q> Member for Key<'_, K, Q>
where
    K: Hash + Eq + Borrow<Q> + Send + Sync,
    Q: Hash + Eq + ToOwned<Owned: Into<K>> + Sync + ?Sized,
{
    fn handle(&self) -> Handle<'_> {
        Handle(self)
    }
}

impl<K, Q> Ledger for Key<'_, K, Q>
where
    K: Hash + Eq + Borrow<Q> + Send + Sync,
    Q: Hash + Eq + ToOwned<Owned: Into<K>> + Sync + ?Sized,
{
    fn shared_engine(&self) -> &Engine {
        &self.keyed.engine
    }

    fn tag(&self) -> u64 {
        self.hash()
    }

    fn apply(&self, change: Change<'_>) {
        self.write(change);
    }

    fn wake(&self) {
        self.wake_waiters();
    }

    #[cfg(feature = "tokio")]
    fn has_waiters(&self) -> bool {
        self.keyed.queues.has(self.hash())
    }

    #[cfg(feature = "tokio")]
    fn queue(&self) -> Arc<Queue> {
        self.keyed.queues.join(self.hash())
    }
}

impl<K, Q: ?Sized> Clone for Key<'_, K, Q> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K, Q: ?Sized> Copy for Key<'_, K, Q> {}

/// Doesn't show the key, which is often a secret.
impl<K, Q: ?Sized> fmt::Debug for Key<'_, K, Q> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key").finish_non_exhaustive()
    }
}
