//! The handles that a table gives out for its keys.

use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use super::handle::{Handle, Own};
use super::public::Keyed;
use super::table::Table;
use crate::account::{Account, Status};
use crate::error::{ConfigError, Denied};
use crate::flavors::Snapshot;
use crate::limit::{Limit, one_account, single_verbs, verbs};
use crate::policy::Policy;

/// The limit of one key in a [`Keyed`] table, with the verbs of a [`Limiter`](crate::Limiter).
///
/// Needs the feature `keyed`.
///
/// It only borrows the table, so it costs one hash to make and nothing to copy.
pub struct Key<'a, K, Q: ?Sized = K> {
    handle: Handle<&'a Table>,
    key_type: PhantomData<fn(&Q) -> K>,
}

/// A [`Key`] that keeps its table alive. [`Keyed::owned_key`] makes one.
///
/// Needs the feature `keyed`.
pub struct OwnedKey<K> {
    handle: Handle<Owner<K>>,
}

struct Owner<K>(Arc<Keyed<K>>);

impl<K> Deref for Owner<K> {
    type Target = Table;

    #[inline]
    fn deref(&self) -> &Table {
        &self.0.table
    }
}

impl<K> Keyed<K> {
    /// The limit of `key`, in any borrowed form.
    #[inline(always)]
    pub fn key<Q: Hash + ?Sized>(&self, key: &Q) -> Key<'_, K, Q>
    where
        K: Borrow<Q>,
    {
        Key::new(&self.table, self.hash(key))
    }

    /// The limit of `key`, in a form that can move into a task or a thread.
    ///
    /// ```
    /// use nextfree::{Bucket, Keyed, Rate};
    /// use std::sync::Arc;
    ///
    /// let users = Arc::new(Keyed::<String>::new(Bucket::new(Rate::per_day(5), 5))?);
    /// let ada = users.owned_key("ada");
    /// std::thread::spawn(move || ada.acquire(2)).join().unwrap();
    /// assert_eq!(users.key("ada").available(), 3);
    /// # Ok::<(), nextfree::ConfigError>(())
    /// ```
    pub fn owned_key<Q: Hash + ?Sized>(self: &Arc<Self>, key: &Q) -> OwnedKey<K>
    where
        K: Borrow<Q>,
    {
        OwnedKey::new(Arc::clone(self), self.hash(key))
    }
}

/// The verbs of `Key`, which is passed by value, and of `OwnedKey`, which is borrowed.
macro_rules! key_verbs {
    ($($by:tt)?) => {
        /// Has calls on the result use `policy` instead of the table's. It may be of any kind and
        /// period, [unlimited](crate::Rate::UNLIMITED) or [closed](Policy::CLOSED).
        ///
        /// A key refills, and is forgotten, by the policy of its last try or wait, granted or not. Queries, refunds
        /// and pauses don't move it to another, nor does `cap_available` without this call. A query answers as if it had
        /// moved. `reset` puts it back on the table's policy. Waiters on each policy have their own queue.
        ///
        /// **A move by itself earns nothing**, but from then on the key refills at its new rate: a minute on 1,000
        /// a minute earns back 1,000 of a daily quota. A move that [`reconfigure`](crate::Limiter::reconfigure) could make
        /// follows its rule. Otherwise:
        ///
        /// - The new policy counts the permits that were used, as far as its burst goes, and all that are booked or lent.
        ///   A window counts those that fall within it. A bucket's and a fixed window's count as just taken.
        /// - The rest is no debt. It counts again after a further move, until the policy that granted it would have earned
        ///   it back. So time on an unlimited policy forgives nothing, and what is taken there isn't counted.
        ///
        /// ```
        /// use nextfree::{Bucket, Keyed, Rate};
        ///
        /// let users = Keyed::<String>::new(Bucket::new(Rate::per_day(10), 10))?;
        /// users.key("ada").try_acquire(10)?;
        /// let paid = Bucket::new(Rate::per_day(100), 100);
        /// assert_eq!(users.key("ada").with_policy(paid)?.available(), 90);
        /// # Ok::<(), Box<dyn std::error::Error>>(())
        /// ```
        ///
        /// # Errors
        /// If a setting is out of range.
        #[inline(always)]
        pub fn with_policy(mut self, policy: impl Into<Policy>) -> Result<Self, ConfigError> {
            self.handle.set_policy(policy.into())?;
            Ok(self)
        }

        /// The policy of its last take, or else the table's. A key that has refilled may be forgotten.
        ///
        /// ```
        /// use nextfree::{Keyed, Rate};
        ///
        /// let users = Keyed::<String>::new(Rate::per_day(10))?;
        /// users.key("ada").with_policy(Rate::per_day(100))?.try_acquire(30)?;
        /// let ada = users.key("ada");
        /// assert_eq!(ada.with_policy(ada.policy())?.available(), 70);
        /// # Ok::<(), Box<dyn std::error::Error>>(())
        /// ```
        pub fn policy($($by)? self) -> Policy {
            self.handle.policy()
        }

        /// What it has used under its [`policy`](Self::policy), and its own pause.
        ///
        /// ```
        /// use nextfree::{Keyed, Rate};
        ///
        /// let [before, after] = [(); 2].map(|()| Keyed::<u64>::new(Rate::per_day(10)).unwrap());
        /// before.key(&7).try_acquire(4)?;
        /// after.key(&7).restore(&before.key(&7).snapshot())?;
        /// assert_eq!(after.key(&7).available(), 6);
        /// # Ok::<(), Box<dyn std::error::Error>>(())
        /// ```
        #[must_use]
        pub fn snapshot($($by)? self) -> Snapshot {
            self.handle.snapshot()
        }

        /// Takes over the use and the pause in `snapshot`, which may be a limiter's, in place of its own.
        ///
        /// The time since then counts, by the wall clock. The key is on the snapshot's policy until
        /// its next take, or moves now to one that [`with_policy`](Self::with_policy) has named.
        /// A stepped bucket goes by the nearest of this table's steps.
        ///
        /// # Errors
        /// If the snapshot is damaged. Nothing changes.
        pub fn restore($($by)? self, snapshot: &Snapshot) -> Result<(), ConfigError> {
            self.handle.restore(snapshot).map(|()| self.handle.wake())
        }

        verbs!($($by)?);
        single_verbs!(handle $($by)?);
    };
}

impl<'a, K, Q: ?Sized> Key<'a, K, Q> {
    #[inline(always)]
    fn new(table: &'a Table, key: u64) -> Self {
        Self { handle: Handle { table, key, own: Own::NONE }, key_type: PhantomData }
    }

    key_verbs!();
}

impl<K> OwnedKey<K> {
    fn new(keyed: Arc<Keyed<K>>, key: u64) -> Self {
        Self { handle: Handle { table: Owner(keyed), key, own: Own::NONE } }
    }

    key_verbs!(&);
}

impl<K, Q: ?Sized> Limit for Key<'_, K, Q> {
    one_account!(handle);
}

impl<K> Limit for OwnedKey<K> {
    one_account!(handle);
}

impl<K, Q: ?Sized> Clone for Key<'_, K, Q> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K, Q: ?Sized> Copy for Key<'_, K, Q> {}

impl<K> Clone for OwnedKey<K> {
    fn clone(&self) -> Self {
        let Handle { table: Owner(keyed), key, own } = &self.handle;
        Self { handle: Handle { table: Owner(Arc::clone(keyed)), key: *key, own: *own } }
    }
}

/// Doesn't show the key, which is often a secret.
impl<K, Q: ?Sized> fmt::Debug for Key<'_, K, Q> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key").finish_non_exhaustive()
    }
}

impl<K> fmt::Debug for OwnedKey<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OwnedKey").finish_non_exhaustive()
    }
}
