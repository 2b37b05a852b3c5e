//! A bucket that many cores can take from without sharing a cache line.

mod large;
mod limit;
mod overload;
mod settings;
mod shard;

use std::cell::Cell;
use std::fmt;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use self::shard::Shard;
use crate::error::Denied;
use crate::limit::{Limit, Order, Status, Times};
use crate::limiter::Limiter;
use crate::policy::Bucket;
use crate::sync::{AtomicU64, Mutex, Ordering::Relaxed};
use crate::wait::{self, Request};

crate::sync::thread_local! {
    /// Which shard this thread uses. It moves on whenever it meets another thread there.
    static SHARD_INDEX: Cell<usize> = const { Cell::new(0) };
}

/// A [`Bucket`] for limits of millions per second that many cores hit at once.
///
/// Each thread spends from its own shard of permits, with no clock read and no shared write, and
/// refills that in batches from a central bucket. There is nothing to tune.
///
/// The shards are set aside from the capacity, so the bucket's envelope holds exactly, and
/// any thread can reach any shard. The price is at most 1/16 of the capacity:
///
/// - After idling, a burst gets between 15/16 of the capacity and all of it.
/// - A try for more than that can be refused twice before the permits are all there.
/// - A nearly empty bucket can refuse a call while another thread is moving the last permits.
/// - From 3.2 million a second, a thread that was refused is refused for 10 µs, and then draws
///   what was earned meanwhile.
///
/// A stepped bucket, or a capacity under 512, behaves exactly like [`Limiter`].
///
/// ```
/// use nextfree::{Bucket, Rate, Sharded};
///
/// let packets = Sharded::new(Bucket::new(Rate::per_second(50_000_000), 1_000_000))?;
/// std::thread::scope(|scope| {
///     for _ in 0..4 {
///         scope.spawn(|| assert!((0..1_000).all(|_| packets.try_acquire(1).is_ok())));
///     }
/// });
/// # Ok::<(), nextfree::ConfigError>(())
/// ```
pub struct Sharded {
    central: Limiter,
    /// A power of two of them, or none for a stepped bucket.
    shards: Box<[CachePadded<Shard>]>,
    /// The most permits in one shard, or zero if they aren't in use. Relaxed: it is only a bound.
    batch: AtomicU64,
    /// Of the whole bucket. Relaxed: it is only a bound.
    capacity: AtomicU64,
    /// Nonzero if the rate is high enough to draw in batches during overload.
    batches_in_overload: AtomicU64,
    /// As the user gave it. Its lock orders changes, and takers never touch it.
    bucket: Mutex<Bucket>,
}

impl Sharded {
    /// Takes `permits` if that needs no wait.
    ///
    /// # Errors
    /// [`Denied`], which says when to try again.
    #[inline]
    pub fn try_acquire(&self, permits: u64) -> Result<(), Denied> {
        match self.spend_from_own_shard(permits) {
            true => Ok(()),
            false if permits == 1 && self.batches_in_overload.load(Relaxed) != 0 => {
                self.try_in_batches()
            }
            false => self.try_elsewhere(permits),
        }
    }

    #[inline(always)]
    fn spend_from_own_shard(&self, permits: u64) -> bool {
        let Some(shard) = self.own_shard() else { return false };
        shard.spend(permits).unwrap_or_else(|| {
            SHARD_INDEX.with(|index| index.set(index.get().wrapping_add(1)));
            false
        })
    }

    /// Books `permits`, and returns how long to wait before using them.
    #[must_use = "the permits are only yours after this wait"]
    pub fn reserve(&self, permits: u64) -> Duration {
        self.book(permits)
    }

    /// Books `permits` if the wait is at most `max_wait`, and returns it.
    ///
    /// # Errors
    /// [`Denied`] if the wait would be longer. Nothing is booked.
    pub fn reserve_within(&self, permits: u64, max_wait: Duration) -> Result<Duration, Denied> {
        self.book_within(permits, max_wait)
    }

    /// Books `permits`, blocks the thread until they are due, and returns that wait.
    pub fn acquire(&self, permits: u64) -> Duration {
        wait::acquire(self, permits)
    }

    /// Like [`acquire`](Self::acquire), if the wait is at most `max_wait`.
    ///
    /// # Errors
    /// [`Denied`], at once, if the wait would be longer. Nothing is booked.
    pub fn acquire_within(&self, permits: u64, max_wait: Duration) -> Result<Duration, Denied> {
        wait::acquire_within(self, permits, max_wait)
    }

    /// [`Limiter::acquire_async`].
    ///
    /// Needs the feature `async`.
    #[cfg(feature = "async")]
    pub async fn acquire_async(&self, permits: u64) -> Duration {
        wait::acquire_async(self, permits).await
    }

    /// Starts a [`Request`] for `permits`, which queues with a priority or a deadline.
    pub fn request(&self, permits: u64) -> Request<&Self> {
        Request::new(self, permits)
    }

    /// How many threads and tasks are in its queue.
    pub fn waiting(&self) -> usize {
        Limit::waiting(self)
    }

    /// This limit as a member of an [`All`](crate::All) that is charged `cost` for each permit.
    pub fn times(&self, cost: u64) -> Times<&Self> {
        Times::new(self, cost)
    }

    /// The capacity, what is available and the time that it takes to earn what has been used.
    #[must_use]
    pub fn status(&self) -> Status {
        // Only the central bucket earns, so the time wouldn't run down for what a shard lacks.
        let batch = self.batch();
        self.shards.iter().filter(|it| it.permits() < batch).for_each(|it| self.refill(it));
        Limit::status(self)
    }

    /// How many single permits can be had now, in all the shards and the central bucket.
    #[must_use]
    pub fn available(&self) -> i64 {
        Limit::status(self).available()
    }

    /// What [`reserve`](Self::reserve) would return now. Books nothing.
    #[must_use]
    pub fn wait_time(&self, permits: u64) -> Duration {
        self.wait_behind(0, permits)
    }

    /// Gives back `permits` that were taken and not used, never beyond full.
    pub fn refund(&self, permits: u64) {
        match self.own_shard().map_or(permits, |shard| shard.put_back(permits, || self.batch())) {
            0 => self.wake(),
            rest => {
                self.add_to_shards(rest, || self.batch());
                self.end_overload();
            }
        }
    }

    #[inline(always)]
    fn own_shard(&self) -> Option<&Shard> {
        let index = SHARD_INDEX.with(Cell::get) & self.shards.len().wrapping_sub(1);
        self.shards.get(index).map(|shard| &**shard)
    }

    #[inline]
    fn batch(&self) -> u64 {
        self.batch.load(Relaxed)
    }

    fn in_shards(&self) -> u64 {
        self.shards.iter().map(|shard| shard.permits()).sum()
    }

    #[inline]
    fn try_elsewhere(&self, permits: u64) -> Result<(), Denied> {
        match self.central.try_acquire(permits) {
            Err(denied) if permits > 1 && denied.retry_after().is_none() => {
                self.take_large(Order::now(permits)).map(drop)
            }
            Err(denied) if self.shards.iter().all(|it| it.permits() == 0) => Err(denied),
            answer => self.after_central(permits, answer),
        }
    }

    #[inline(never)]
    fn after_central(&self, permits: u64, answer: Result<(), Denied>) -> Result<(), Denied> {
        match (self.own_shard().filter(|_| permits > 0), answer) {
            (Some(shard), Ok(())) if self.batch() > 0 => self.refill(shard),
            (Some(shard), Err(_)) => return self.try_gathering(shard, permits),
            _ => {}
        }
        answer
    }

    #[inline(always)]
    fn try_central(&self, shard: &Shard, permits: u64) -> Result<(), Denied> {
        self.central.try_acquire(permits).inspect(|()| self.refill(shard))
    }

    /// After the central bucket has refused the permits, makes them up from the shards.
    #[inline(never)]
    fn try_gathering(&self, shard: &Shard, permits: u64) -> Result<(), Denied> {
        loop {
            let wait = self.wait_behind(0, permits);
            if !wait.is_zero() {
                return Err(Denied::after(wait));
            }
            // Each further round needs another thread to have taken or moved what was gathered.
            let (gathered, answer) = (self.gather(), self.try_central(shard, permits));
            if answer.is_ok() || gathered == 0 {
                return answer;
            }
        }
    }

    /// Only while a whole batch is at hand, so that scarce permits aren't hoarded.
    #[inline(never)]
    fn refill(&self, shard: &Shard) {
        if self.central.check(self.batch()).is_ok() {
            self.fill(shard);
        }
    }

    /// Fills `shard` from the central bucket, and returns how many permits that gave.
    fn fill(&self, shard: &Shard) -> u64 {
        let mut drawn = 0;
        let draw = |room| {
            drawn = self.central.try_acquire_up_to(room);
            drawn
        };
        match shard.fill(|| self.batch(), draw) {
            0 => {}
            unwanted => self.central.refund(unwanted),
        }
        drawn
    }

    /// Moves as many permits as fit from the shards to the central bucket, and returns how many.
    fn gather(&self) -> u64 {
        let central = self.central.status();
        let room = central.capacity().saturating_add_signed(central.available().saturating_neg());
        let deposit =
            |permits| (permits > 0).then_some(permits).inspect(|&it| self.central.refund(it));
        let drain = |moved, shard: &CachePadded<Shard>| {
            moved + shard.lend(room - moved, deposit).unwrap_or(0)
        };
        self.shards.iter().fold(0, drain)
    }
}

impl fmt::Debug for Sharded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bucket = self.policy();
        f.debug_struct("Sharded")
            .field("rate", &bucket.rate())
            .field("capacity", &bucket.capacity())
            .field("available", &self.available())
            .finish()
    }
}
