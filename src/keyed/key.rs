//! One key's limit, with the verbs of a `Limiter`.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use super::handle::Handle;
use super::{Keyed, Shared};
use crate::error::{ConfigError, Denied};
use crate::limit::{Limit, Member, Status, Times, Visitor};
use crate::policy::Policy;
use crate::state::Stored;
use crate::wait::{self, Request};

/// The limit of one key in a [`Keyed`] table, with the verbs of a [`Limiter`](crate::Limiter).
///
/// Needs the feature `keyed`.
///
/// It only borrows the table, so it costs one hash to make and nothing to copy.
pub struct Key<'a, K, Q: ?Sized = K> {
    handle: Handle<&'a Shared>,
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
    type Target = Shared;

    #[inline]
    fn deref(&self) -> &Shared {
        &self.0.shared
    }
}

/// The verbs of `Key`, which is passed by value, and of `OwnedKey`, which is borrowed.
macro_rules! verbs {
    ($($by:tt)?) => {
        /// Has calls on the result use `policy` instead of the table's.
        ///
        /// A key that moves between policies keeps what it has used, so switching earns nothing.
        /// Between calls it refills by the policy of its last try or wait.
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
        /// If a setting is out of range, or is one that [`Keyed::reconfigure`] couldn't change to.
        pub fn with_policy(mut self, policy: impl Into<Policy>) -> Result<Self, ConfigError> {
            self.handle = self.handle.with_policy(policy.into())?;
            Ok(self)
        }

        /// Takes `permits` if that needs no wait.
        ///
        /// # Errors
        /// [`Denied`], which says when to try again.
        #[doc(alias = "check_key")]
        #[inline(always)]
        pub fn try_acquire($($by)? self, permits: u64) -> Result<(), Denied> {
            self.handle.try_acquire(permits)
        }

        /// Takes what `permits` single tries would, and returns how many that is.
        #[must_use = "it may have taken fewer permits than asked for"]
        pub fn try_acquire_up_to($($by)? self, permits: u64) -> u64 {
            self.handle.take_up_to(permits)
        }

        /// Books `permits`, and returns how long to wait before using them.
        #[must_use = "the permits are only yours after this wait"]
        pub fn reserve($($by)? self, permits: u64) -> Duration {
            self.handle.book(permits)
        }

        /// Books `permits` if the wait is at most `max_wait`, and returns it.
        ///
        /// # Errors
        /// [`Denied`] if the wait would be longer. Nothing is booked.
        pub fn reserve_within(
            $($by)? self,
            permits: u64,
            max_wait: Duration,
        ) -> Result<Duration, Denied> {
            self.handle.book_within(permits, max_wait)
        }

        /// [`Limiter::acquire`](crate::Limiter::acquire).
        pub fn acquire($($by)? self, permits: u64) -> Duration {
            wait::acquire(&self.handle, permits)
        }

        /// Like [`acquire`](Self::acquire), if the wait is at most `max_wait`.
        ///
        /// # Errors
        /// [`Denied`], at once, if the wait would be longer. Nothing is booked.
        pub fn acquire_within(
            $($by)? self,
            permits: u64,
            max_wait: Duration,
        ) -> Result<Duration, Denied> {
            wait::acquire_within(&self.handle, permits, max_wait)
        }

        /// [`Limiter::acquire_async`](crate::Limiter::acquire_async). Each key has its own queue.
        ///
        /// Needs the feature `async`.
        #[cfg(feature = "async")]
        #[doc(alias = "until_key_ready")]
        pub async fn acquire_async($($by)? self, permits: u64) -> Duration {
            wait::acquire_async(self, permits).await
        }

        /// Starts a [`Request`] for `permits`, which queues with a priority or a deadline.
        pub fn request($($by)? self, permits: u64) -> Request<$($by)? Self> {
            Request::new(self, permits)
        }

        /// How many threads and tasks are in this key's queue.
        pub fn waiting($($by)? self) -> usize {
            self.handle.waiting()
        }

        /// This key as a member of an [`All`](crate::All) that is charged `cost` for each permit.
        pub fn times($($by)? self, cost: u64) -> Times<$($by)? Self> {
            Times::new(self, cost)
        }

        /// The capacity, what is available and the time until it is full, from one reading.
        #[must_use]
        pub fn status($($by)? self) -> Status {
            self.handle.status()
        }

        /// How many single permits can be had now. Zero or less in debt or during a pause.
        #[must_use]
        pub fn available($($by)? self) -> i64 {
            self.status().available()
        }

        /// What [`reserve`](Self::reserve) would return now. Books nothing.
        #[must_use]
        pub fn wait_time($($by)? self, permits: u64) -> Duration {
            self.handle.wait_behind(0, permits)
        }

        /// Gives back `permits` that were taken and not used, never beyond full.
        ///
        /// A key on an overflow limit gets nothing back, because that could go to another key.
        pub fn refund($($by)? self, permits: u64) {
            self.handle.refund(permits);
        }

        /// Lowers what is available to at most `permits`, under any policy. Never raises it.
        pub fn cap_available($($by)? self, permits: u64) {
            self.handle.cap(permits);
        }

        /// [`Limiter::pause_for`](crate::Limiter::pause_for) for this key alone, under any policy.
        pub fn pause_for($($by)? self, duration: Duration) {
            self.handle.pause_for(duration);
        }

        /// Ends this key's own pause now. No debt is forgiven.
        pub fn resume($($by)? self) {
            self.handle.resume();
        }

        /// Makes the key full again, or cold, and ends its own pause.
        pub fn reset($($by)? self) {
            self.handle.reset();
        }
    };
}

impl<'a, K, Q: ?Sized> Key<'a, K, Q> {
    #[inline(always)]
    pub(super) fn new(handle: Handle<&'a Shared>) -> Self {
        Self { handle, key_type: PhantomData }
    }

    verbs!();
}

impl<K> OwnedKey<K> {
    pub(super) fn new(keyed: Arc<Keyed<K>>, key: u64) -> Self {
        Self { handle: Handle { keyed: Owner(keyed), key, own: None } }
    }

    verbs!(&);
}

impl<K, Q: ?Sized> Member for Key<'_, K, Q> {
    #[inline]
    fn visit<'a>(&'a self, visitor: Visitor<'_, 'a>) {
        visitor.show(&self.handle);
    }
}

impl<K> Member for OwnedKey<K> {
    #[inline]
    fn visit<'a>(&'a self, visitor: Visitor<'_, 'a>) {
        visitor.show(&self.handle);
    }
}

impl<K, Q: ?Sized> Clone for Key<'_, K, Q> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K, Q: ?Sized> Copy for Key<'_, K, Q> {}

impl<K> Clone for OwnedKey<K> {
    fn clone(&self) -> Self {
        let Handle { keyed: Owner(keyed), key, own } = &self.handle;
        Self { handle: Handle { keyed: Owner(Arc::clone(keyed)), key: *key, own: *own } }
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
