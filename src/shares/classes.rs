//! The bucket, and its classes as limits.

use std::fmt;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use super::overflow::Overflow;
use super::turns::{ASKS_WITHIN, Turns};
use crate::account::{Order, Part, Status, with_parts};
use crate::error::{ConfigError, Denied};
use crate::limit::{Limit, verbs};
use crate::limiter::Limiter;
use crate::policy::{Bucket, Rate};
use crate::sync::{AtomicU64, Mutex, MutexGuard, Ordering::Relaxed, lock};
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
/// A class's share doesn't depend on how many callers it has, or on their sizes. One that wakes has its
/// share within one burst, and earns nothing for having been idle.
///
/// Permits that fall due while a waiter is late are granted together, to any class, so the rate holds even
/// for a capacity of one. That makes up for 3 to 6 ms, or for up to 250 ms if waiters are often that late.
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
    members: OnceLock<Vec<Weak<Member>>>,
    state: Mutex<State>,
    /// Not zero while the classes take turns. Relaxed: a try that misses a change is still within
    /// the bucket.
    is_contended: AtomicU64,
}

struct State {
    turns: Turns,
    overflow: Overflow,
}

/// How things stand, under the lock. Times are the bucket's ages.
struct View<'a> {
    state: MutexGuard<'a, State>,
    status: Status,
    now: Duration,
    as_of: Option<Duration>,
}

/// One class of [`Shares`], as a [`Limit`] without controls. Clones are the same limit.
///
/// It works for tries, waiting, [`All`](crate::All), streams and layers.
///
/// - Its waiters go before its tries.
/// - While other classes are busy, a try for over half of the capacity is refused at first. If the class
///   has had less than its share, the permits are then kept for it until 20 ms after the retry time.
/// - It can't book or go into debt. An `acquire` above the capacity collects the permits as they come,
///   and a `request` for that many is refused.
/// - Two classes of one bucket are two limits, so in an `All` each pays.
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
            members: OnceLock::new(),
            state: Mutex::new(State {
                turns: Turns::new(&weights),
                overflow: Overflow::new(weights.len()),
            }),
            is_contended: AtomicU64::new(0),
        });
        let class = |index| Class(Arc::new(Member { shared: Arc::clone(&shared), index }));
        let classes = Vec::from_iter((0..weights.len()).map(class));
        shared.members.get_or_init(|| classes.iter().map(|it| Arc::downgrade(&it.0)).collect());
        Ok(Self { classes, shared })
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
        lock(&self.shared.state).turns.set_weight(index, weight);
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

impl Shared {
    fn on_bucket<T>(&self, work: impl FnOnce(&Part<'_>) -> T) -> T {
        with_parts(&self.bucket, |parts| work(&parts[0]))
    }

    fn has_waiter(&self, class: usize) -> bool {
        let member = self.members.get().and_then(|all| all[class].upgrade());
        member.is_some_and(|it| with_parts(&*it, |parts| parts[0].waiting() > 0))
    }

    fn view(&self) -> View<'_> {
        let mut state = lock(&self.state);
        let (status, now) = (self.bucket.status(), self.on_bucket(|it| it.age()));
        if status.available().max(0).unsigned_abs() >= status.capacity() {
            state.overflow.note_full(now, |class| self.has_waiter(class));
        }
        View { as_of: state.overflow.as_of(now), state, status, now }
    }
}

impl View<'_> {
    fn order(&self, permits: u64) -> Order {
        Order { as_of: self.as_of, ..Order::now(permits) }
    }
}

impl Member {
    #[inline]
    fn is_contended(&self) -> bool {
        self.shared.is_contended.load(Relaxed) != 0
    }

    /// The least that it has to wait for `permits`, and to leave `more`. Zero if it is its turn.
    fn wait_in_turn(&self, view: &View<'_>, permits: u64, more: u64) -> Duration {
        let (bucket, capacity) = (&self.shared.bucket, view.status.capacity());
        let (lag, wanted) = view.state.turns.kept_from(self.index, capacity, view.now);
        let own = permits.saturating_add(lag).min(capacity).max(permits);
        let wait = |permits| match view.as_of {
            None => bucket.wait_time(permits),
            Some(_) => self.shared.on_bucket(|it| it.outlook(view.order(permits), 0).total_wait),
        };
        let all = own.saturating_add(wanted).saturating_add(more);
        // The others may give up, so it looks again before much is earned.
        let soon = view.status.available().max(0).unsigned_abs().saturating_add(capacity / 8 + 1);
        match wait(all) {
            longest if longest.is_zero() || all == own => longest,
            longest => longest.min(wait(own).max(bucket.wait_time(soon))),
        }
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
        let Shared { bucket, is_contended, .. } = &*self.shared;
        let mut view = self.shared.view();
        let (status, now, capacity) = (view.status, view.now, view.status.capacity());
        if permits == 0 || permits > capacity {
            return bucket.try_acquire(permits);
        } else if status.available().max(0).unsigned_abs()
            >= (capacity - capacity / 4).min(i64::MAX as u64)
            && view.as_of.is_none()
            && !view.state.turns.is_any_wanted(now)
        {
            view.state.turns.start_over();
            is_contended.store(0, Relaxed);
        }
        // A waiter for more than the capacity collects that by tries.
        let is_in_turn = is_in_turn || permits == capacity;
        let more = if is_in_turn { 0 } else { view.state.turns.kept_for_waiter(self.index, now) };
        let taken = match self.wait_in_turn(&view, permits, more) {
            Duration::ZERO if view.as_of.is_none() => bucket.try_acquire(permits),
            Duration::ZERO => self.shared.on_bucket(|it| it.take(view.order(permits)).map(drop)),
            wait => Err(Denied::after(wait)),
        };
        let turns = &mut view.state.turns;
        match taken.map_err(|it| it.retry_after()) {
            Ok(()) => turns.note_served(self.index, permits, capacity, is_in_turn, now),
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
        let mut view = self.shared.view();
        let (permits, now) = (permits.min(view.status.capacity()), view.now);
        let wait = self.wait_in_turn(&view, permits, 0).min(ASKS_WITHIN);
        view.state.turns.note_waiter(self.index, permits, now, wait);
        view.state.overflow.note_sleep(self.index, now, wait);
        self.shared.is_contended.store(1, Relaxed);
    }

    fn refund(&self, permits: u64) {
        let bucket = &self.shared.bucket;
        bucket.refund(permits);
        if self.is_contended() {
            lock(&self.shared.state).turns.note_refund(
                self.index,
                permits,
                bucket.status().capacity(),
            );
        }
    }

    fn status(&self) -> Status {
        if !self.is_contended() {
            return self.shared.bucket.status();
        }
        let view = self.shared.view();
        let (status, capacity) = (view.status, view.status.capacity());
        let (lag, wanted) = view.state.turns.kept_from(self.index, capacity, view.now);
        let has_all = status.full_in().is_zero() && self.wait_in_turn(&view, capacity, 0).is_zero();
        let kept = if has_all { 0 } else { lag.saturating_add(wanted) };
        let available = status.available().saturating_sub_unsigned(kept).max(0);
        Status::new(capacity, available, status.full_in())
    }

    fn wait_time(&self, permits: u64) -> Duration {
        if permits == 0 || !self.is_contended() {
            return self.shared.bucket.wait_time(permits);
        }
        let mut view = self.shared.view();
        // A waiter that runs asks this first.
        view.state.overflow.note_look(self.index, view.now);
        self.wait_in_turn(&view, permits, 0)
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
