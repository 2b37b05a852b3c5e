//! Dividing the capacity between the shards and the central bucket, at the start and on a change.

use std::num::NonZero;
use std::sync::LazyLock;

use super::Sharded;
use super::shard::Shard;
use crate::error::ConfigError;
use crate::limit::Limit;
use crate::limiter::Limiter;
use crate::policy::{Bucket, Rate, check, check_change};
use crate::sync::{AtomicU64, Mutex, Ordering::Relaxed, lock};
use crate::time::Clock;

/// The shards hold at most one part in this many of the capacity. After idling they may be empty,
/// and then all in flight, which costs a burst two such parts.
const PARTS: u64 = 32;
/// A smaller batch would cost more to move than it saves.
const SMALLEST_BATCH: u64 = 8;
/// A smaller bucket isn't worth two shards.
const SMALLEST_CAPACITY: u64 = 2 * SMALLEST_BATCH * PARTS;

/// Twice the cores, so that a thread soon finds a shard to itself. The floor is for a program that
/// pins the asking thread first.
static MOST_SHARDS: LazyLock<u64> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    (2 * cores as u64).clamp(8, 256).next_power_of_two()
});

/// The size of each of `count` shards, and the central bucket that holds the rest of `bucket`.
fn divide(bucket: Bucket, count: u64) -> (u64, Bucket) {
    if count == 0 || bucket.capacity() < SMALLEST_CAPACITY {
        return (0, bucket);
    }
    let batch = bucket.capacity() / PARTS / count;
    let capacity = bucket.capacity() - count * batch;
    let start = bucket.starting_permits().min(capacity);
    (batch, Bucket::new(bucket.rate(), capacity).starting_with(start))
}

impl Sharded {
    /// A sharded bucket on [`Clock::system`].
    ///
    /// # Errors
    /// If a setting is out of range.
    pub fn new(bucket: Bucket) -> Result<Self, ConfigError> {
        Self::with_clock(bucket, Clock::system())
    }

    /// A sharded bucket on `clock`.
    ///
    /// # Errors
    /// If a setting is out of range.
    pub fn with_clock(bucket: Bucket, clock: impl Into<Clock>) -> Result<Self, ConfigError> {
        check(bucket.into())?;
        let count = match bucket.capacity() / PARTS / SMALLEST_BATCH {
            _ if bucket.is_stepped() => 0,
            // Unused until the capacity is raised.
            0 | 1 => *MOST_SHARDS,
            count => (1 << count.ilog2()).min(*MOST_SHARDS),
        };
        let (batch, central) = divide(bucket, count);
        let in_shards = bucket.starting_permits() - central.starting_permits();
        let shard = |index| Shard::new(in_shards.saturating_sub(index * batch).min(batch)).into();
        let sharded = Self {
            batches_in_overload: AtomicU64::new(0),
            central: Limiter::with_clock(central, clock)?,
            shards: (0..count).map(shard).collect(),
            batch: AtomicU64::new(batch),
            capacity: AtomicU64::new(bucket.capacity()),
            bucket: Mutex::new(bucket),
        };
        sharded.plan_for_overload();
        Ok(sharded)
    }

    /// The current rate.
    pub fn rate(&self) -> Rate {
        self.policy().rate()
    }

    /// The current settings.
    pub fn policy(&self) -> Bucket {
        *lock(&self.bucket)
    }

    /// Changes the rate while in use, as [`Limiter::set_rate`] does.
    ///
    /// # Errors
    /// If the rate is out of range, or has another period than a stepped bucket's. Nothing changes.
    pub fn set_rate(&self, rate: Rate) -> Result<(), ConfigError> {
        self.change(|bucket| bucket.with_rate(rate))
    }

    /// Changes the rate and the capacity together, as [`Limiter::reconfigure`] does.
    ///
    /// # Errors
    /// If a setting is out of range, or is one that can't change. Nothing changes.
    pub fn reconfigure(&self, bucket: Bucket) -> Result<(), ConfigError> {
        self.change(|_| bucket)
    }

    /// The central bucket gains or loses its part of a new capacity by itself. The shards' part is
    /// added or removed here, permit by permit, so takers that race with it gain and lose nothing.
    fn change(&self, to: impl FnOnce(Bucket) -> Bucket) -> Result<(), ConfigError> {
        let mut bucket = lock(&self.bucket);
        let (old, new, count) = (*bucket, to(*bucket), self.shards.len() as u64);
        check_change(old.into(), new.into())?;
        let ((old_batch, old_central), (batch, central)) = (divide(old, count), divide(new, count));
        let balance = self.central.available();
        self.batch.store(batch.min(old_batch), Relaxed);
        if batch < old_batch {
            self.shards.iter().for_each(|shard| shard.note_cut());
        }
        self.central.reconfigure(central)?;
        *bucket = new;
        self.capacity.store(new.capacity(), Relaxed);

        let change = |new: u64, old: u64| i128::from(new) - i128::from(old);
        let of_central =
            change(central.capacity(), old_central.capacity()).max(-i128::from(balance.max(0)));
        match change(new.capacity(), old.capacity()) - of_central {
            // It is full after having had no limit.
            _ if old.rate() == Rate::UNLIMITED => self.shards.iter().for_each(|shard| {
                shard.remove(u64::MAX, batch);
                shard.put_back(batch, || batch);
            }),
            gain @ 0.. => self.add_to_shards(gain as u64, || batch),
            loss => self.remove_permits(loss.unsigned_abs() as u64, batch),
        }
        self.move_excess_to_central(batch);
        self.batch.store(batch, Relaxed);
        self.plan_for_overload();
        self.wake();
        Ok(())
    }

    pub(super) fn add_to_shards(&self, permits: u64, batch: impl Fn() -> u64 + Copy) {
        // A debt is paid off first.
        let for_debt = permits.min(self.central.available().min(0).unsigned_abs());
        let rest = self.shards.iter().fold(permits - for_debt, |rest, it| it.put_back(rest, batch));
        self.central.refund(for_debt + rest);
    }

    /// Removes up to `permits` of those that are available, first where shards are too full.
    fn remove_permits(&self, permits: u64, batch: u64) {
        let remove =
            |most, keep| self.shards.iter().fold(most, |rest, it| rest - it.remove(rest, keep));
        let _ = self.central.try_acquire_up_to(remove(remove(permits, batch), 0));
    }

    fn move_excess_to_central(&self, batch: u64) {
        self.central.refund(self.shards.iter().map(|shard| shard.remove(u64::MAX, batch)).sum());
    }
}
