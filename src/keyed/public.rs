//! The public table, and the handles that it gives out for its keys.

use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use super::call::Common;
use super::handle::Handle;
use super::queues::Queues;
use super::shared::{Shared, Tables, on_table};
use crate::account::{Account, Command, Status};
use crate::error::{ConfigError, Denied};
use crate::flavors::Settings;
use crate::limit::{Limit, one_account, single_verbs, verbs};
use crate::packed::{Masked, OwnedWord, Params, State, State128};
use crate::policy::{Policy, Rate};
use crate::sync::Ordering::Relaxed;
use crate::time::Clock;

const DEFAULT_MAX_KEYS: usize = 1_000_000;

/// One limit for each key.
///
/// Needs the feature `keyed`.
///
/// A key that isn't in the table has been idle for ever: it is full, or cold, whatever the policy's
/// starting state. So keys that have refilled are forgotten as room is needed, and there is no
/// thread and no upkeep call. A known key's decision takes no lock and allocates nothing.
///
/// When the table is full, a newcomer takes the place of a key that has used at most half of its
/// burst. So new users are served during a flood, and a throttled key stays throttled.
///
/// Only a 64-bit hash of each key is stored, with a random seed. Keys are told apart by what their
/// [`Hash`] feeds the hasher, so unequal keys must feed it different data, as derived ones do.
///
/// ```
/// use nextfree::{Bucket, Keyed, Rate};
///
/// let users = Keyed::<String>::new(Bucket::new(Rate::per_minute(1), 2))?;
/// assert!(users.key("ada").try_acquire(2).is_ok());
/// assert!(users.key("ada").try_acquire(1).is_err());
/// assert!(users.key("grace").try_acquire(1).is_ok());
/// # Ok::<(), nextfree::ConfigError>(())
/// ```
#[doc(alias = "DefaultKeyedRateLimiter")]
pub struct Keyed<K> {
    shared: Shared,
    max_keys: usize,
    key_type: PhantomData<fn() -> K>,
}

impl<K> Keyed<K> {
    /// A table on [`Clock::system`].
    ///
    /// # Errors
    /// If a setting is out of range.
    pub fn new(policy: impl Into<Policy>) -> Result<Self, ConfigError> {
        Self::with_clock(policy, Clock::system())
    }

    /// A table on `clock`. A stepped bucket's steps count from now, for all keys.
    ///
    /// # Errors
    /// If a setting is out of range.
    pub fn with_clock(
        policy: impl Into<Policy>,
        clock: impl Into<Clock>,
    ) -> Result<Self, ConfigError> {
        Self::of(policy.into(), clock.into(), false)
    }

    /// With `steps_on_wall`, its steps count from the Unix epoch, as those of a shared limit do.
    pub(crate) fn of(
        policy: Policy,
        clock: Clock,
        steps_on_wall: bool,
    ) -> Result<Self, ConfigError> {
        let settings = Settings::new(policy, clock, steps_on_wall)?;
        let stranger = State128::new(Masked::new(State::at(0), settings.latest().mask));
        let shared = Shared {
            common: Common { settings, stranger },
            tables: Tables::new(policy.algorithm(), DEFAULT_MAX_KEYS),
            hasher: random_hasher(),
            queues: Queues::default(),
            first_policy: policy,
        };
        Ok(Self { shared, max_keys: DEFAULT_MAX_KEYS, key_type: PhantomData })
    }

    /// Sets how many keys in use always fit: one million by default.
    ///
    /// Memory is taken as keys arrive, up to a bound that doesn't depend on their length. Keys that
    /// the table has already are kept, even if they are more.
    #[must_use]
    pub fn max_keys(mut self, max_keys: usize) -> Self {
        let fitting = max_keys.max(self.len());
        match &mut self.shared.tables {
            Tables::State64(table) => table.resize(fitting),
            Tables::State128(table) => table.resize(fitting),
            Tables::Sliding(table) => table.max_keys = max_keys,
        }
        Self { max_keys, ..self }
    }

    /// The limit of `key`, in any borrowed form.
    #[inline]
    pub fn key<Q: Hash + ?Sized>(&self, key: &Q) -> Key<'_, K, Q>
    where
        K: Borrow<Q>,
    {
        Key::new(Handle { keyed: &self.shared, key: self.hash(key), own: None })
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

    #[inline]
    fn hash(&self, key: impl Hash) -> u64 {
        self.shared.hasher.hash_one(key).max(1)
    }

    /// How many keys are in the table, counting those that have refilled but aren't forgotten yet.
    pub fn len(&self) -> usize {
        on_table!(self.shared, table => table.len())
    }

    /// Whether no key is in the table.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many keys were pushed out before they had refilled, to make room for newcomers.
    ///
    /// If this grows, there is a flood, or [`max_keys`](Self::max_keys) is too low.
    pub fn evicted(&self) -> u64 {
        on_table!(self.shared, table => table.counts.evicted.load(Relaxed))
    }

    /// How many times a key found no room even so, and shared an overflow limit with others.
    /// Queries count too, so one request to the middleware can count more than once.
    pub fn overflowed(&self) -> u64 {
        on_table!(self.shared, table => table.counts.overflowed.load(Relaxed))
    }

    /// The current rate of each key.
    pub fn rate(&self) -> Rate {
        self.policy().rate()
    }

    /// The current settings.
    pub fn policy(&self) -> Policy {
        self.shared.common.settings.writer().policy()
    }

    /// [`Limiter::set_rate`](crate::Limiter::set_rate) for all keys but those on their own policy.
    ///
    /// It visits every key, and known keys don't wait for it.
    ///
    /// # Errors
    /// If the rate is out of range, or has a period that can't change. Nothing changes.
    pub fn set_rate(&self, rate: Rate) -> Result<(), ConfigError> {
        self.change(|policy| policy.with_rate(rate))
    }

    /// [`Limiter::reconfigure`](crate::Limiter::reconfigure), in the way of [`set_rate`](Self::set_rate).
    ///
    /// # Errors
    /// If a setting is out of range, or is one that can't change. Nothing changes.
    pub fn reconfigure(&self, policy: impl Into<Policy>) -> Result<(), ConfigError> {
        let policy = policy.into();
        self.change(|_| policy)
    }

    /// [`Limiter::pause_for`](crate::Limiter::pause_for) for all keys, unknown ones too.
    pub fn pause_for(&self, duration: Duration) {
        self.obey(Command::Pause(duration));
    }

    /// [`Limiter::back_off`](crate::Limiter::back_off) for all keys, unknown ones too.
    pub fn back_off(&self, duration: Duration) {
        self.obey(Command::BackOff(duration));
    }

    /// Ends the table's pause now. A key's own pause goes on, and no debt is forgiven.
    pub fn resume(&self) {
        self.obey(Command::Resume);
    }

    fn obey(&self, command: Command) {
        let writer = self.shared.common.settings.writer();
        let params = writer.with_gate(|gate, age| command.applied_to(gate, age));
        self.publish(params, matches!(command, Command::BackOff(_)));
        drop(writer);
        self.shared.queues.wake_all();
    }

    fn change(&self, to: impl FnOnce(Policy) -> Policy) -> Result<(), ConfigError> {
        let mut writer = self.shared.common.settings.writer();
        let policy = to(writer.policy());
        // A file that is read again with the same settings needn't visit every key.
        if policy != writer.policy() {
            self.publish(writer.change_to(policy)?, false);
        }
        drop(writer);
        self.shared.queues.wake_all();
        Ok(())
    }

    /// The caller holds the settings' lock.
    fn publish(&self, params: Params, backs_off: bool) {
        self.shared.common.settings.engine.live.publish(params);
        on_table!(self.shared, table => table.visit(&self.shared.common, backs_off), _ => ());
    }
}

/// loom replays each run, so there the keys must land in the same slots every time.
fn random_hasher() -> ahash::RandomState {
    match cfg!(nextfree_loom) {
        true => ahash::RandomState::with_seeds(1, 2, 3, 4),
        false => ahash::RandomState::new(),
    }
}

/// Shows no keys, which are often secrets.
impl<K> fmt::Debug for Keyed<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyed")
            .field("policy", &self.policy())
            .field("len", &self.len())
            .field("max_keys", &self.max_keys)
            .finish()
    }
}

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
macro_rules! key_verbs {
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

        verbs!($($by)?);
        single_verbs!(handle $($by)?);
    };
}

impl<'a, K, Q: ?Sized> Key<'a, K, Q> {
    #[inline(always)]
    fn new(handle: Handle<&'a Shared>) -> Self {
        Self { handle, key_type: PhantomData }
    }

    key_verbs!();
}

impl<K> OwnedKey<K> {
    fn new(keyed: Arc<Keyed<K>>, key: u64) -> Self {
        Self { handle: Handle { keyed: Owner(keyed), key, own: None } }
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
