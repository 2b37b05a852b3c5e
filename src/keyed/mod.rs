//! One limit for each key, in bounded memory.

mod key;
#[cfg(feature = "tokio")]
mod queues;
mod roster;
mod table;

use std::borrow::Borrow;
use std::fmt;
use std::hash::{Hash, RandomState};

pub use self::key::Key;
#[cfg(feature = "tokio")]
pub(crate) use self::queues::Listing;
#[cfg(feature = "redis")]
pub(crate) use self::roster::Roster;
use self::table::Table;
use crate::atomic::{Narrow, Wide};
use crate::engine::Engine;
use crate::rules::Shape;
use crate::{Clock, ConfigError, Policy, Rate};

/// One limit for each key, all under the same settings. For several tiers, keep several tables.
///
/// A key that isn't in the table has been idle for ever: it is full, or cold, whatever the policy's
/// starting state. So keys that have refilled are forgotten, a few with each newcomer, and there is
/// no thread and no upkeep call. A known key's decision takes no lock and allocates nothing.
///
/// When the table is full of active keys, none is pushed out, so a flood can't reset a throttled
/// key. Newcomers share overflow limits instead, and may be refused for one another's use.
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
    pub(crate) engine: Engine,
    tables: Tables<K>,
    max_keys: usize,
    /// Makes the tags that tell keys apart in an `All` and name their queues.
    tagger: RandomState,
    #[cfg(feature = "tokio")]
    queues: queues::Queues,
}

enum Tables<K> {
    Narrow(Table<K, Narrow>),
    Wide(Table<K, Wide>),
}

impl<K: Hash + Eq> Keyed<K> {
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
        let (engine, _) = Engine::new(policy.into(), clock.into())?;
        Ok(Self {
            tables: match engine.shape {
                Shape::WarmingUp(_) => Tables::Wide(Table::new()),
                _ => Tables::Narrow(Table::new()),
            },
            engine,
            max_keys: 1_000_000,
            tagger: RandomState::new(),
            #[cfg(feature = "tokio")]
            queues: queues::Queues::default(),
        })
    }

    /// Sets the most keys that have a state of their own: one million by default.
    ///
    /// Memory is taken as keys arrive. This counts keys, not bytes, so bound the length of a
    /// `String` that a stranger chooses.
    #[must_use]
    pub fn max_keys(self, max_keys: usize) -> Self {
        Self { max_keys, ..self }
    }

    /// The limit of `key`, in any borrowed form. The key is copied only when it is first charged.
    #[inline]
    pub fn key<'a, Q>(&'a self, key: &'a Q) -> Key<'a, K, Q>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        Key::new(self, key)
    }

    /// How many keys are in the table, counting those that have refilled but aren't forgotten yet.
    pub fn len(&self) -> usize {
        match &self.tables {
            Tables::Narrow(table) => table.len(),
            Tables::Wide(table) => table.len(),
        }
    }

    /// Whether no key is in the table.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many times a key found the table full, and was sent to an overflow limit. Queries count
    /// too, so one request to the middleware can count more than once.
    ///
    /// If this grows, there is a flood, or [`max_keys`](Self::max_keys) is too low.
    pub fn overflowed(&self) -> u64 {
        match &self.tables {
            Tables::Narrow(table) => table.overflowed(),
            Tables::Wide(table) => table.overflowed(),
        }
    }

    /// The current rate of each key.
    pub fn rate(&self) -> Rate {
        self.policy().rate()
    }

    /// The current settings.
    pub fn policy(&self) -> Policy {
        self.engine.settings().policy()
    }

    /// [`Limiter::set_rate`](crate::Limiter::set_rate) for all keys at once, without visiting any.
    ///
    /// # Errors
    /// If the rate is out of range, or has another period than a stepped bucket's. Nothing changes.
    pub fn set_rate(&self, rate: Rate) -> Result<(), ConfigError> {
        self.change(|policy| policy.with_rate(rate))
    }

    /// [`Limiter::reconfigure`](crate::Limiter::reconfigure) for all keys at once, without visiting any.
    ///
    /// # Errors
    /// If a setting is out of range, or is one that can't change. Nothing changes.
    pub fn reconfigure(&self, policy: impl Into<Policy>) -> Result<(), ConfigError> {
        let policy = policy.into();
        self.change(|_| policy)
    }

    fn change(&self, to: impl FnOnce(Policy) -> Policy) -> Result<(), ConfigError> {
        let mut settings = self.engine.settings();
        settings.change(to(settings.policy()), || {})?;
        #[cfg(feature = "tokio")]
        self.queues.wake_all();
        Ok(())
    }
}

/// Shows no keys, which are often secrets.
impl<K: Hash + Eq> fmt::Debug for Keyed<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyed")
            .field("policy", &self.policy())
            .field("len", &self.len())
            .field("max_keys", &self.max_keys)
            .finish()
    }
}
