//! The public table.

use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;
use std::time::Duration;

use super::batch::Each;
use super::common::Common;
use super::directory::Directory;
use super::eviction::Room;
use super::queues::Queues;
use super::snapshot::{KeyedSnapshot, key_type};
use super::table::Table;
use crate::account::Command;
use crate::error::{ConfigError, Denied};
use crate::packed::Params;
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
/// thread and no upkeep call. Queries and refunds make no place.
///
/// Only a 60-bit hash of each key is stored, with a random seed. Keys are told apart by what their [`Hash`]
/// feeds the hasher, so unequal keys must feed it different data, as derived ones do. Among a million keys, a
/// newcomer shares the limit of one of them once in a trillion times.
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
///
/// # When it is full
///
/// It holds [`max_keys`](Self::max_keys), and up to 2% more. **Beyond that, a newcomer still gets a place of its
/// own.** It takes that of the key on its page that has used the smallest share of its burst. Paused keys go last.
///
/// A key's page depends on the seed, so a flood can't aim at it. **To get one throttled key forgiven, a flood has to
/// fill the table with keys that have used as much: about `max_keys` whole bursts, before they refill.** Smaller
/// floods, and floods of lighter keys, only push out each other and light users.
///
/// # Locks
///
/// A known key's try takes none, whatever its policy, and also while it is paused. A short lock, on one page
/// of some 300 keys, is taken by a newcomer, by a key that moves to another policy or is being paused, and by one
/// that is just being moved or converted.
#[doc(alias = "DefaultKeyedRateLimiter")]
pub struct Keyed<K> {
    pub(super) table: Table,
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
        let policy = policy.into();
        let table = Table {
            common: Common::new(policy, clock.into())?,
            pages: Directory::new(),
            room: Room::new(DEFAULT_MAX_KEYS),
            queues: Queues::default(),
            policy: Default::default(),
        };
        table.policy.store(Some(policy.into()));
        Ok(Self { table, key_type: PhantomData })
    }

    /// Has its steps count from the Unix epoch, as those of a shared limit do.
    #[cfg(feature = "redis")]
    pub(crate) fn with_steps_on_wall(mut self) -> Self {
        self.table.common.put_steps_on_wall();
        self
    }

    /// Sets how many keys it holds: one million by default, and at least one.
    ///
    /// Keys that the table has already are kept, even if they are more. Memory is taken as keys arrive, whatever their
    /// length, up to 13 KB + 1.02 × `max_keys` × the sum of the bytes that apply:
    ///
    /// | Bytes | For |
    /// |--:|---|
    /// | 45 | every key |
    /// | 100 | a record: for a sliding window, a warm-up, a pause, or an own policy beyond the table's first 4 to 15 |
    /// | 200 | a sliding window's second take |
    /// | 16 | each further take that it has to log, in two steps, up to 1,050 bytes |
    /// | 200 | a key's own pause, or use that its policy has no room for |
    /// | 300 | an own policy that no other key shares |
    /// | 2,500 | bookings in a pause or in later fixed windows, at most |
    #[must_use]
    pub fn max_keys(mut self, max_keys: usize) -> Self {
        self.table.room.max_keys = max_keys.max(1);
        self
    }

    /// What all keys have used, with their pauses and own policies, for [`restoring`](Self::restoring).
    ///
    /// Takers go on meanwhile. It has every charge that was made before the call.
    ///
    /// ```
    /// use nextfree::{Keyed, Rate};
    ///
    /// let before = Keyed::<String>::new(Rate::per_day(1_000))?;
    /// before.key("ada").try_acquire(900)?;
    /// let after = Keyed::<String>::new(Rate::per_day(1_000))?.restoring(&before.snapshot())?;
    /// assert_eq!(after.key("ada").available(), 100);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub fn snapshot(&self) -> KeyedSnapshot {
        self.table.snapshot(key_type::<K>())
    }

    /// This table with the keys and the pause of `snapshot`, in place of its own.
    ///
    /// The time since then counts, by the wall clock. If the table's policy is another by now, of
    /// whatever kind, keys move to it with what they have used. All are kept, even above `max_keys`.
    ///
    /// # Errors
    /// If the snapshot is damaged, or its keys had a type of another name.
    pub fn restoring(mut self, snapshot: &KeyedSnapshot) -> Result<Self, ConfigError> {
        self.table.restore(snapshot, key_type::<K>(), std::any::type_name::<K>())?;
        Ok(self)
    }

    /// A try for each key and its permits, with the results in the same order.
    ///
    /// On a table that is larger than the cache, that is several times as fast as one try after
    /// another. It reads up to 32 pairs ahead, but takes permits only for the results that it gives.
    ///
    /// ```
    /// use nextfree::{Keyed, Rate};
    ///
    /// let users = Keyed::<String>::new(Rate::per_day(5))?;
    /// let results = users.try_acquire_each([("ada", 4), ("grace", 1), ("ada", 2)]);
    /// assert_eq!(Vec::from_iter(results.map(|it| it.is_ok())), [true, true, false]);
    /// # Ok::<(), nextfree::ConfigError>(())
    /// ```
    #[must_use = "no permit is taken until its result is asked for"]
    #[inline]
    pub fn try_acquire_each<'k, Q: Hash + ?Sized + 'k>(
        &self,
        pairs: impl IntoIterator<Item = (&'k Q, u64)>,
    ) -> impl Iterator<Item = Result<(), Denied>>
    where
        K: Borrow<Q>,
    {
        Each::new(&self.table, pairs.into_iter().map(|(key, permits)| (self.hash(key), permits)))
    }

    #[inline(always)]
    pub(super) fn hash(&self, key: impl Hash) -> u64 {
        self.table.common.hasher.hash(key)
    }

    /// How many keys are in the table, counting those that have refilled but aren't forgotten yet.
    pub fn len(&self) -> usize {
        self.table.len()
    }

    /// Whether no key is in the table.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many keys were pushed out before they had refilled, to make room for newcomers.
    ///
    /// If this grows, there is a flood, or [`max_keys`](Self::max_keys) is too low.
    pub fn evicted(&self) -> u64 {
        self.table.room.counts.evicted.load(Relaxed)
    }

    /// How many of the [`evicted`](Self::evicted) keys had used over half of their burst, or were paused.
    ///
    /// If this grows, throttled keys are being forgiven.
    pub fn overflowed(&self) -> u64 {
        self.table.room.counts.overflowed.load(Relaxed)
    }

    /// The current rate of each key.
    pub fn rate(&self) -> Rate {
        self.policy().rate()
    }

    /// The current settings.
    pub fn policy(&self) -> Policy {
        self.table.policy()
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
    ///
    /// A key's pause and its table's are two gates: the later one counts, and each has its own `resume`.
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
        let writer = self.table.common.settings.writer();
        let params = writer.with_gate(|gate, age| command.applied_to(gate, age));
        self.publish(params, matches!(command, Command::BackOff(_)));
        drop(writer);
        self.table.queues.wake_all();
    }

    fn change(&self, to: impl FnOnce(Policy) -> Policy) -> Result<(), ConfigError> {
        let mut writer = self.table.common.settings.writer();
        let policy = to(writer.policy());
        // A file that is read again with the same settings needn't visit every key.
        if policy != writer.policy() {
            self.publish(writer.change_to(policy)?, false);
            self.table.policy.store(Some(policy.into()));
        }
        drop(writer);
        self.table.queues.wake_all();
        Ok(())
    }

    /// The caller holds the settings' lock.
    fn publish(&self, params: Params, backs_off: bool) {
        self.table.common.settings.engine.live.publish(params);
        self.table.visit(backs_off);
    }
}

/// Shows no keys, which are often secrets.
impl<K> fmt::Debug for Keyed<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyed")
            .field("policy", &self.policy())
            .field("len", &self.len())
            .field("max_keys", &self.table.room.max_keys)
            .finish()
    }
}
