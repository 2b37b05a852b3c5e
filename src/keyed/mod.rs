//! One limit for each key, in bounded memory.

mod annex;
mod bounded_map;
mod directory;
mod eviction;
mod handle;
mod key;
mod own_policy;
mod page;
mod queues;
mod record;
mod table;
mod windows;

use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::bounded_map::BoundedMap;
use self::handle::Handle;
pub use self::key::{Key, OwnedKey};
use self::queues::Queues;
use self::table::Table;
use self::windows::WindowTable;
use crate::error::ConfigError;
use crate::policy::{Algorithm, Policy, Rate};
use crate::state::{Engine, State64, State128};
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

/// All of a table that doesn't depend on the type of its keys.
struct Shared {
    engine: Engine,
    tables: Tables,
    hasher: ahash::RandomState,
    queues: Queues,
    /// What can't change in it is what a key's own policy must have too.
    first_policy: Policy,
}

enum Tables {
    State64(Table<State64>),
    State128(Table<State128>),
    Sliding(WindowTable),
}

/// Runs the same code on whichever of the [`Tables`] there is, or other code for a sliding window.
macro_rules! on_table {
    ($shared:expr, $table:ident => $work:expr) => {
        on_table!($shared, $table => $work, $table => $work)
    };
    ($shared:expr, $table:ident => $work:expr, $windows:pat => $otherwise:expr) => {
        match &$shared.tables {
            Tables::State64($table) => $work,
            Tables::State128($table) => $work,
            Tables::Sliding($windows) => $otherwise,
        }
    };
}
use on_table;

impl Tables {
    fn new(algorithm: Algorithm, max_keys: usize) -> Self {
        match algorithm {
            Algorithm::WarmingUp => Self::State128(Table::new(max_keys)),
            Algorithm::SlidingWindow => Self::Sliding(WindowTable::new(max_keys)),
            _ => Self::State64(Table::new(max_keys)),
        }
    }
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
        let first_policy = policy.into();
        Ok(Self::of(Engine::new(first_policy, clock.into())?.0, first_policy))
    }

    /// A table whose steps count from the Unix epoch, as those of a shared limit do.
    pub(crate) fn on_wall_clock(policy: Policy) -> Result<Self, ConfigError> {
        Ok(Self::of(Engine::with_steps_on_wall(policy, Clock::system(), true)?.0, policy))
    }

    fn of(engine: Engine, first_policy: Policy) -> Self {
        let tables = Tables::new(engine.algorithm, DEFAULT_MAX_KEYS);
        let (hasher, queues) = (random_hasher(), Queues::default());
        let shared = Shared { engine, tables, hasher, queues, first_policy };
        Self { shared, max_keys: DEFAULT_MAX_KEYS, key_type: PhantomData }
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
        self.shared.engine.settings().policy()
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
        self.shared.engine.settings().pause_all(duration, || self.visit());
        self.shared.queues.wake_all();
    }

    /// Ends the table's pause now. A key's own pause goes on, and no debt is forgiven.
    pub fn resume(&self) {
        self.shared.engine.settings().resume_all(|| self.visit());
        self.shared.queues.wake_all();
    }

    fn change(&self, to: impl FnOnce(Policy) -> Policy) -> Result<(), ConfigError> {
        self.shared.engine.settings().change(to, || self.visit())?;
        self.shared.queues.wake_all();
        Ok(())
    }

    fn visit(&self) {
        on_table!(self.shared, table => table.visit(&self.shared.engine), _ => ());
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
