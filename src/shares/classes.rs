//! The bucket, and its classes as limits.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::turns::Turns;
use crate::account::Status;
use crate::error::{ConfigError, Denied};
use crate::limit::{Limit, verbs};
use crate::limiter::Limiter;
use crate::policy::{Bucket, Rate};
use crate::sync::{AtomicU64, Mutex, Ordering::Relaxed, lock};
use crate::time::Clock;

/// A call that has to take turns looks at each class.
const MOST_CLASSES: usize = 1_024;

/// One bucket, divided among classes by weight. What a class doesn't use goes to the others, by
/// their weights.
///
/// Until a class is refused, a try is one on the bucket, without a lock. From then on the classes take
/// turns under a lock, until the bucket is three quarters full again. Meanwhile up to half of the
/// capacity is kept for those that have had less than their share, so one that wakes is served at once.
///
/// Permits that don't fit in the bucket while a waiter sleeps are lost, so give it 10 ms of the rate.
///
/// ```
/// use nextfree::{Bucket, ManualClock, Rate, Shares};
/// use std::time::Duration;
///
/// let clock = ManualClock::new();
/// let disk = Shares::with_clock(Bucket::new(Rate::per_second(1_000), 20), [3, 1], &clock)?;
/// let mut taken = [0, 0];
/// for _ in 0..10_000 {
///     clock.advance(Duration::from_millis(1));
///     for class in 0..2 {
///         taken[class] += u32::from(disk.class(class).try_acquire(1).is_ok());
///     }
/// }
/// assert_eq!(taken.map(|it| (it + 50) / 100), [75, 25]);
/// # Ok::<(), nextfree::ConfigError>(())
/// ```
pub struct Shares {
    shared: Arc<Shared>,
    classes: Vec<Class>,
}

struct Shared {
    bucket: Limiter,
    clock: Clock,
    turns: Mutex<Turns>,
    /// Not zero while the classes take turns. Relaxed: a try that misses a change is still within
    /// the bucket.
    is_contended: AtomicU64,
}

/// One class of [`Shares`], as a [`Limit`] without controls. Clones are the same limit.
#[derive(Clone)]
pub struct Class(Arc<Member>);

/// A class at an address of its own, which its waiters know it by.
struct Member {
    shared: Arc<Shared>,
    index: usize,
}

fn check_weight(weight: u32) -> Result<(), ConfigError> {
    if weight == 0 { Err(ConfigError::new("weight", 0, "at least 1")) } else { Ok(()) }
}

impl Shares {
    /// One class for each of the `weights`, on [`Clock::system`].
    ///
    /// # Errors
    /// If a setting of the bucket is out of range, a weight is zero, or there aren't 1 to 1,024.
    pub fn new(
        bucket: Bucket,
        weights: impl IntoIterator<Item = u32>,
    ) -> Result<Self, ConfigError> {
        Self::with_clock(bucket, weights, Clock::system())
    }

    /// The same on `clock`.
    ///
    /// # Errors
    /// As [`new`](Self::new).
    pub fn with_clock(
        bucket: Bucket,
        weights: impl IntoIterator<Item = u32>,
        clock: impl Into<Clock>,
    ) -> Result<Self, ConfigError> {
        let (weights, clock) =
            (Vec::from_iter(weights.into_iter().take(MOST_CLASSES + 1)), clock.into());
        if !(1..=MOST_CLASSES).contains(&weights.len()) {
            let count = if weights.is_empty() { "0" } else { "over 1,024" };
            return Err(ConfigError::new("number of classes", count, "from 1 to 1,024"));
        }
        weights.iter().copied().try_for_each(check_weight)?;
        let shared = Arc::new(Shared {
            bucket: Limiter::with_clock(bucket, clock.clone())?,
            clock,
            turns: Mutex::new(Turns::new(&weights)),
            is_contended: AtomicU64::new(0),
        });
        let class = |index| Class(Arc::new(Member { shared: Arc::clone(&shared), index }));
        Ok(Self { classes: (0..weights.len()).map(class).collect(), shared })
    }

    /// The class with the weight at `index`. Clone it to own it.
    ///
    /// # Panics
    /// If there is none, as a slice does.
    #[inline]
    #[track_caller]
    pub fn class(&self, index: usize) -> &Class {
        match self.try_class(index) {
            Ok(class) => class,
            Err(error) => panic!("{error}"),
        }
    }

    /// The same, for an `index` that comes from outside.
    ///
    /// # Errors
    /// If there is no such class.
    #[inline]
    pub fn try_class(&self, index: usize) -> Result<&Class, ConfigError> {
        let count = self.classes.len();
        self.classes
            .get(index)
            .ok_or_else(|| ConfigError::new("class", index, format!("below {count}")))
    }

    /// Changes a class's weight while in use. Waiters notice that within 100 ms, as they do the other changes.
    ///
    /// # Errors
    /// If there is no such class, or the weight is zero. Nothing changes.
    pub fn set_weight(&self, index: usize, weight: u32) -> Result<(), ConfigError> {
        self.try_class(index).and(check_weight(weight))?;
        lock(&self.shared.turns).set_weight(index, weight);
        Ok(())
    }

    /// Changes the rate of all together.
    ///
    /// # Errors
    /// As [`Limiter::set_rate`].
    pub fn set_rate(&self, rate: Rate) -> Result<(), ConfigError> {
        self.shared.bucket.set_rate(rate)
    }

    /// Changes the rate and the capacity.
    ///
    /// # Errors
    /// As [`Limiter::reconfigure`].
    pub fn reconfigure(&self, bucket: Bucket) -> Result<(), ConfigError> {
        self.shared.bucket.reconfigure(bucket)
    }
}

impl Member {
    #[inline]
    fn is_contended(&self) -> bool {
        self.shared.is_contended.load(Relaxed) != 0
    }

    /// The least that it has to wait for `permits`, and to leave `more`. Zero if it is its turn.
    fn wait_in_turn(
        &self,
        turns: &Turns,
        permits: u64,
        more: u64,
        status: Status,
        now: Duration,
    ) -> Duration {
        let (capacity, available) = (status.capacity(), status.available().max(0).unsigned_abs());
        let (lag, wanted) = turns.kept_from(self.index, capacity, now);
        let own = permits.saturating_add(lag).min(capacity).max(permits);
        // The others may give up, so it looks again before much is earned.
        let soon = own.max(available.saturating_add(capacity / 8 + 1));
        self.shared.bucket.wait_time(own.saturating_add(wanted).saturating_add(more).min(soon))
    }

    #[inline]
    fn take(&self, permits: u64, is_in_turn: bool) -> Result<(), Denied> {
        if !self.is_contended() && self.shared.bucket.try_acquire(permits).is_ok() {
            return Ok(());
        }
        self.take_contended(permits, is_in_turn)
    }

    #[inline(never)]
    fn take_contended(&self, permits: u64, is_in_turn: bool) -> Result<(), Denied> {
        let Shared { bucket, clock, turns, is_contended } = &*self.shared;
        let mut turns = lock(turns);
        let (status, now) = (bucket.status(), clock.now());
        let capacity = status.capacity();
        if permits == 0 || permits > capacity {
            return bucket.try_acquire(permits);
        } else if status.available().max(0).unsigned_abs()
            >= (capacity - capacity / 4).min(i64::MAX as u64)
            && !turns.is_any_wanted(now)
        {
            turns.start_over();
            is_contended.store(0, Relaxed);
        }
        // A waiter for more than the capacity collects that by tries.
        let is_in_turn = is_in_turn || permits == capacity;
        let more = if is_in_turn { 0 } else { turns.kept_for_waiter(self.index, now) };
        let taken = match self.wait_in_turn(&turns, permits, more, status, now) {
            Duration::ZERO => bucket.try_acquire(permits),
            wait => Err(Denied::after(wait)),
        };
        match taken.map_err(|it| it.retry_after()) {
            Ok(()) => turns.note_served(self.index, permits, capacity, is_in_turn),
            Err(wait) => {
                turns.note_refused(self.index, permits, now, wait.unwrap_or_default());
                is_contended.store(1, Relaxed);
            }
        }
        taken
    }
}

impl Limit for Member {
    #[inline]
    fn try_acquire(&self, permits: u64) -> Result<(), Denied> {
        self.take(permits, false)
    }

    fn try_acquire_in_turn(&self, permits: u64) -> Result<(), Denied> {
        self.take(permits, true)
    }

    fn note_first_waiter(&self, permits: u64) {
        let mut turns = lock(&self.shared.turns);
        let (status, now) = (self.shared.bucket.status(), self.shared.clock.now());
        let permits = permits.min(status.capacity());
        let wait = self.wait_in_turn(&turns, permits, 0, status, now);
        turns.note_waiter(self.index, permits, now, wait);
        self.shared.is_contended.store(1, Relaxed);
    }

    fn refund(&self, permits: u64) {
        let bucket = &self.shared.bucket;
        bucket.refund(permits);
        if self.is_contended() {
            lock(&self.shared.turns).note_refund(self.index, permits, bucket.status().capacity());
        }
    }

    fn status(&self) -> Status {
        let status = self.shared.bucket.status();
        if !self.is_contended() {
            return status;
        }
        let (capacity, now) = (status.capacity(), self.shared.clock.now());
        let (lag, wanted) = lock(&self.shared.turns).kept_from(self.index, capacity, now);
        let kept =
            if status.full_in().is_zero() && wanted == 0 { 0 } else { lag.saturating_add(wanted) };
        let available = status.available().saturating_sub_unsigned(kept).max(0);
        Status::new(capacity, available, status.full_in())
    }

    fn wait_time(&self, permits: u64) -> Duration {
        if permits == 0 || !self.is_contended() {
            return self.shared.bucket.wait_time(permits);
        }
        let turns = lock(&self.shared.turns);
        self.wait_in_turn(&turns, permits, 0, self.shared.bucket.status(), self.shared.clock.now())
    }

    fn clock(&self) -> Clock {
        self.shared.clock.clone()
    }
}

impl Class {
    verbs!(&);
}

impl Limit for Class {
    #[inline]
    fn try_acquire(&self, permits: u64) -> Result<(), Denied> {
        self.0.try_acquire(permits)
    }

    fn refund(&self, permits: u64) {
        self.0.refund(permits);
    }

    fn status(&self) -> Status {
        self.0.status()
    }

    #[inline]
    fn stands_for(&self) -> Option<&dyn Limit> {
        Some(&*self.0)
    }
}

impl fmt::Debug for Shares {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shares")
            .field("bucket", &self.shared.bucket)
            .field("classes", &self.classes.len())
            .finish()
    }
}

impl fmt::Debug for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Class").field("index", &self.0.index).finish_non_exhaustive()
    }
}
