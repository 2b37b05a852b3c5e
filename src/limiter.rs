//! One limit, shared between threads.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use crate::error::{ConfigError, Denied};
use crate::limit::{Limit, LimitId, Member, Status, Times, Visitor};
use crate::policy::{Algorithm, Policy, Rate};
use crate::queue::Queue;
use crate::state::{
    Access, Decide, Engine, Log, OwnedWord, Sliding, Snapshot, State64, State128, Stored,
    UnlessSealed,
};
use crate::time::Clock;
use crate::wait::{self, Request};

/// A rate limiter. Share it by reference, `Arc` or `LazyLock`.
///
/// Taking permits that are at hand, and querying, never locks, allocates or panics. Asking for 0
/// permits succeeds at once and changes nothing.
///
/// | If the permits aren't there | Returns the wait | Sleeps |
/// |---|---|---|
/// | refuse | [`try_acquire`](Self::try_acquire) | |
/// | wait up to a limit | [`reserve_within`](Self::reserve_within) | [`acquire_within`](Self::acquire_within) |
/// | wait as long as it takes | [`reserve`](Self::reserve) | [`acquire`](Self::acquire) |
/// | queue, with a priority or a deadline | | [`request`](Self::request) |
///
/// ```
/// use nextfree::{Bucket, Limiter, Rate};
/// use std::sync::LazyLock;
///
/// static LOGINS: LazyLock<Limiter> =
///     LazyLock::new(|| Limiter::new(Bucket::new(Rate::per_hour(5), 2)).unwrap());
///
/// let granted = (0..10).filter(|_| LOGINS.try_acquire(1).is_ok()).count();
/// assert_eq!(granted, 2);
/// ```
#[doc(alias = "RateLimiter")]
pub struct Limiter {
    engine: Engine,
    /// Padded, so that writing it doesn't take the engine out of other cores' caches.
    words: CachePadded<Words>,
    /// A sliding window's state, in place of the words.
    log: Option<Box<CachePadded<Log>>>,
    queue: Arc<Queue>,
}

/// The engine's algorithm says which one is in use. They share the padding, so the other is free.
struct Words {
    state64: State64,
    state128: State128,
}

impl Limiter {
    /// A limiter on [`Clock::system`].
    ///
    /// # Errors
    /// If a setting is out of range.
    #[doc(alias = "create")]
    pub fn new(policy: impl Into<Policy>) -> Result<Self, ConfigError> {
        Self::with_clock(policy, Clock::system())
    }

    /// A limiter on `clock`.
    ///
    /// # Errors
    /// If a setting is out of range.
    #[doc(alias = "NewBucketWithClock", alias = "NewBucketWithRateAndClock")]
    #[doc(alias = "NewBucketWithQuantumAndClock")]
    pub fn with_clock(
        policy: impl Into<Policy>,
        clock: impl Into<Clock>,
    ) -> Result<Self, ConfigError> {
        let (engine, state) = Engine::new(policy.into(), clock.into())?;
        let words = Words { state64: State64::new(state), state128: State128::new(state) };
        // With room for any limit that it may be changed to.
        let log = (engine.algorithm == Algorithm::SlidingWindow)
            .then(|| Box::new(Log::new(u64::MAX).into()));
        Ok(Self { log, queue: Queue::new(engine.stopwatch.clone()), engine, words: words.into() })
    }

    /// Takes `permits` if that needs no wait.
    ///
    /// # Errors
    /// [`Denied`], which says when to try again. Contention alone never causes it.
    #[doc(alias = "tryAcquire", alias = "check", alias = "check_n", alias = "Allow")]
    #[inline(always)]
    pub fn try_acquire(&self, permits: u64) -> Result<(), Denied> {
        let Words { state64, state128 } = &*self.words;
        self.engine.try_acquire(state64, state128, permits, || self.try_again(permits))
    }

    /// Takes what `permits` single tries would, in one step, and returns how many that is.
    #[doc(alias = "TakeAvailable")]
    #[must_use = "it may have taken fewer permits than asked for"]
    pub fn try_acquire_up_to(&self, permits: u64) -> u64 {
        self.take_up_to(permits)
    }

    /// Books `permits`, and returns how long to wait before using them.
    ///
    /// They may exceed the burst. The booking stands, whatever happens during the wait.
    #[doc(alias = "Take")]
    #[must_use = "the permits are only yours after this wait"]
    pub fn reserve(&self, permits: u64) -> Duration {
        self.book(permits)
    }

    /// Books `permits` if the wait is at most `max_wait`, and returns it.
    ///
    /// # Errors
    /// [`Denied`] if the wait would be longer. Nothing is booked.
    #[doc(alias = "TakeMaxDuration")]
    pub fn reserve_within(&self, permits: u64, max_wait: Duration) -> Result<Duration, Denied> {
        self.book_within(permits, max_wait)
    }

    /// Books `permits`, blocks the thread until they are due, and returns that wait.
    ///
    /// It keeps the time that it was given. But during a pause it queues instead of booking, so
    /// that it goes on after [`resume`](Self::resume).
    #[doc(alias = "Wait")]
    pub fn acquire(&self, permits: u64) -> Duration {
        wait::acquire(self, permits)
    }

    /// Like [`acquire`](Self::acquire), if the wait is at most `max_wait`.
    ///
    /// # Errors
    /// [`Denied`], at once, if the wait would be longer. Nothing is booked.
    #[doc(alias = "WaitMaxDuration", alias = "tryAcquire")]
    pub fn acquire_within(&self, permits: u64, max_wait: Duration) -> Result<Duration, Denied> {
        wait::acquire_within(self, permits, max_wait)
    }

    /// Waits for `permits` without blocking the thread, and returns how long that took.
    ///
    /// Needs the feature `async`.
    ///
    /// Waiters are served in the order of their first poll, whatever their sizes, on any executor.
    /// Changes of settings, refunds and pauses reach those who are already waiting.
    ///
    /// Dropping the future is free, unless a caller that doesn't queue has overtaken it. Then it
    /// has booked its permits so as not to starve, and loses at most those.
    ///
    /// ```
    /// use nextfree::{Bucket, Clock, Limiter, Rate};
    /// use std::time::Duration;
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), nextfree::ConfigError> {
    /// let limiter = Limiter::with_clock(Bucket::new(Rate::per_second(10), 5), Clock::tokio())?;
    /// assert_eq!(limiter.acquire_async(20).await, Duration::from_millis(1_500));
    /// # Ok(())
    /// # }
    /// ```
    #[cfg(feature = "async")]
    #[doc(alias = "until_ready", alias = "until_n_ready")]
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

    /// The capacity, what is available and the time until it is full, from one reading.
    #[must_use]
    pub fn status(&self) -> Status {
        Limit::status(self)
    }

    /// How many single permits can be had now. Zero or less in debt or during a pause.
    ///
    /// Without a limit it is `i64::MAX`, or 0 while an earlier debt or a pause holds.
    #[doc(alias = "Available")]
    #[must_use]
    pub fn available(&self) -> i64 {
        self.status().available()
    }

    /// What [`reserve`](Self::reserve) would return now. Books nothing.
    #[must_use]
    pub fn wait_time(&self, permits: u64) -> Duration {
        self.wait_behind(0, permits)
    }

    /// Gives back `permits` that were taken and not used, never beyond full or into a pause.
    ///
    /// [`WarmingUp`](crate::WarmingUp) takes their stable cost off the next caller's wait, and
    /// stays as warm as it is.
    pub fn refund(&self, permits: u64) {
        Limit::refund(self, permits);
    }

    /// Lowers what is available to at most `permits`, as an upstream's header says. Never raises it.
    ///
    /// ```
    /// use nextfree::{Bucket, Limiter, Rate};
    ///
    /// let limiter = Limiter::new(Bucket::new(Rate::per_day(100), 100))?;
    /// limiter.cap_available(7);
    /// limiter.cap_available(50);
    /// assert_eq!(limiter.available(), 7);
    /// # Ok::<(), nextfree::ConfigError>(())
    /// ```
    pub fn cap_available(&self, permits: u64) {
        self.cap(permits);
    }

    /// Grants nothing new for `duration`, as after an upstream's `Retry-After`.
    ///
    /// A stepped bucket or a window keeps its balance. The others give up their saved burst: at the end one
    /// permit is ready and the rest follow at the rate, with `WarmingUp` as warm as it was. Existing
    /// bookings stand. A shorter pause doesn't cut a longer one, and `Duration::MAX` is a stop that
    /// lasts until [`resume`](Self::resume).
    ///
    /// ```
    /// use nextfree::{Bucket, Limiter, ManualClock, Rate};
    /// use std::time::Duration;
    ///
    /// let limiter = Limiter::with_clock(Bucket::new(Rate::per_second(10), 10), ManualClock::new())?;
    /// limiter.pause_for(Duration::from_secs(5));
    /// assert_eq!([(); 3].map(|()| limiter.reserve(1).as_millis()), [5_000, 5_100, 5_200]);
    /// # Ok::<(), nextfree::ConfigError>(())
    /// ```
    pub fn pause_for(&self, duration: Duration) {
        self.engine.settings().pause_for(duration, self);
        self.wake();
    }

    /// Ends a pause now, as if it had been that short. No debt is forgiven.
    pub fn resume(&self) {
        self.engine.settings().resume(self);
        self.wake();
    }

    /// Goes back to the current policy's starting state, forgetting any debt or pause.
    ///
    /// A stepped bucket's steps stay where they were.
    pub fn reset(&self) {
        self.engine.settings().reset(self);
        self.wake();
    }

    /// What it has used, to [`restore`](Self::restore) after a restart.
    ///
    /// ```
    /// use nextfree::{Limiter, Rate, Window};
    ///
    /// let daily = Window::sliding(Rate::per_day(1_000));
    /// let (before, after) = (Limiter::new(daily)?, Limiter::new(daily)?);
    /// before.try_acquire(900)?;
    /// after.restore(&before.snapshot())?;
    /// assert_eq!(after.available(), 100);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub fn snapshot(&self) -> Snapshot {
        self.engine.settings().snapshot(self)
    }

    /// Takes over the use, the pause and the steps in `snapshot`, in place of its own.
    ///
    /// The time since then counts, by the wall clock, and a clock that went back earns nothing. If
    /// the settings differ, that is treated as a [`reconfigure`](Self::reconfigure) to this limiter's.
    ///
    /// # Errors
    /// If the snapshot is damaged, or has settings that can't change to these. Nothing changes.
    pub fn restore(&self, snapshot: &Snapshot) -> Result<(), ConfigError> {
        self.engine.settings().restore(snapshot, self)?;
        self.wake();
        Ok(())
    }

    /// The current rate.
    #[doc(alias = "getRate", alias = "Rate")]
    pub fn rate(&self) -> Rate {
        self.policy().rate()
    }

    /// The current settings.
    #[doc(alias = "Capacity")]
    pub fn policy(&self) -> Policy {
        self.engine.settings().policy()
    }

    /// Changes the rate while in use.
    ///
    /// A [`Bucket`](crate::Bucket) keeps its balance in permits, be that a saving or a debt.
    /// `Bursty` and `WarmingUp` keep it as time, as Guava does, so theirs scales with the rate.
    /// Callers who are asleep on a booking keep the time that they were given.
    ///
    /// ```
    /// use nextfree::{Bucket, Limiter, ManualClock, Rate};
    ///
    /// let policy = Bucket::new(Rate::per_second(10), 100).starting_with(10);
    /// let limiter = Limiter::with_clock(policy, ManualClock::new())?;
    /// limiter.set_rate(Rate::per_second(30))?;
    /// assert_eq!(limiter.available(), 10);
    /// # Ok::<(), nextfree::ConfigError>(())
    /// ```
    ///
    /// # Errors
    /// If the rate is out of range, or has a period that can't change. Nothing changes.
    #[doc(alias = "setRate", alias = "SetLimit")]
    pub fn set_rate(&self, rate: Rate) -> Result<(), ConfigError> {
        self.change(|policy| policy.with_rate(rate))
    }

    /// Changes the rate and the burst together, in the way of [`set_rate`](Self::set_rate).
    ///
    /// A bucket keeps what it has used: a larger capacity adds the difference, and a smaller one
    /// takes it away, though never into debt. Only [`reset`](Self::reset) uses the new starting state.
    ///
    /// # Errors
    /// If a setting is out of range, or is one that can't change: the kind of policy, a stepped
    /// bucket's or a window's period, the offset, the warm-up period or the cold factor. Nothing changes.
    #[doc(alias = "SetBurst")]
    pub fn reconfigure(&self, policy: impl Into<Policy>) -> Result<(), ConfigError> {
        let policy = policy.into();
        self.change(|_| policy)
    }

    fn change(&self, to: impl FnOnce(Policy) -> Policy) -> Result<(), ConfigError> {
        self.engine.settings().change(to, || self.visit_state())?;
        self.wake();
        Ok(())
    }
}

impl Stored for Limiter {
    type Source<'a> = &'a Engine;

    #[inline(always)]
    fn on_log<T>(
        &self,
        _: Access,
        verb: impl Fn(Sliding<'_, &Engine>) -> UnlessSealed<T>,
    ) -> Option<T> {
        verb(Sliding { log: self.log.as_deref()?, source: &self.engine })
    }

    #[inline(always)]
    fn engine(&self) -> &Engine {
        &self.engine
    }

    fn identity(&self) -> LimitId {
        LimitId { owner: self.engine.address(), key: 0 }
    }

    #[inline(always)]
    fn update<T>(&self, decide: impl Decide<T>) -> T {
        let answer = match self.engine.algorithm {
            Algorithm::WarmingUp => self.engine.update(&self.words.state128, decide),
            _ => self.engine.update(&self.words.state64, decide),
        };
        answer.expect("only a table seals its words")
    }

    #[inline]
    fn with_queue(&self, look: &mut dyn FnMut(&Queue)) {
        look(&self.queue);
    }

    fn shared_queue(&self) -> Arc<Queue> {
        Arc::clone(&self.queue)
    }
}

impl Member for Limiter {
    #[inline]
    fn visit<'a>(&'a self, visitor: Visitor<'_, 'a>) {
        visitor.show(self);
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limiter")
            .field("policy", &self.policy())
            .field("available", &self.available())
            .finish()
    }
}
