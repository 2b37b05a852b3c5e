//! One limit, shared between threads.

use std::fmt;
#[cfg(feature = "tokio")]
use std::sync::Arc;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use crate::account::Account;
use crate::atomic::{Narrow, Wide, Word};
#[cfg(feature = "tokio")]
use crate::charge::Chargeable;
use crate::engine::{Decide, Engine};
use crate::lateness::Lateness;
use crate::member::{Change, Handle, Ledger, Member};
#[cfg(feature = "tokio")]
use crate::queue::{self, Queue};
use crate::rules::{Rules, Shape, State};
use crate::{Clock, ConfigError, Denied, Policy, Rate};

/// A rate limiter. Share it by reference, `Arc` or `LazyLock`.
///
/// Taking and querying permits never locks, allocates or panics. Asking for 0 permits succeeds at
/// once and changes nothing.
///
/// | If the permits aren't there | Returns the wait | Sleeps |
/// |---|---|---|
/// | refuse | [`try_acquire`](Self::try_acquire) | |
/// | wait up to a limit | [`reserve_within`](Self::reserve_within) | [`acquire_within`](Self::acquire_within) |
/// | wait as long as it takes | [`reserve`](Self::reserve) | [`acquire`](Self::acquire) |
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
    lateness: Lateness,
    #[cfg(feature = "tokio")]
    queue: Arc<Queue>,
}

/// The engine's shape says which one is in use. They share the padding, so the other is free.
struct Words {
    narrow: Narrow,
    wide: Wide,
}

impl Account for Limiter {
    #[inline(always)]
    fn engine(&self) -> &Engine {
        &self.engine
    }

    #[inline(always)]
    fn update<T>(&self, decide: impl Decide<T>) -> T {
        match self.engine.shape {
            Shape::WarmingUp(_) => self.engine.update(&self.words.wide, decide),
            _ => self.engine.update(&self.words.narrow, decide),
        }
    }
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
        let (narrow, wide) = (Narrow::new(state), Wide::new(state));
        let words = CachePadded::new(Words { narrow, wide });
        Ok(Self {
            #[cfg(feature = "tokio")]
            queue: Arc::new(Queue::of_limiter(&engine)),
            engine,
            words,
            lateness: Lateness::default(),
        })
    }

    /// Takes `permits` if that needs no wait.
    ///
    /// # Errors
    /// [`Denied`], which says when to try again. Contention alone never causes it.
    #[doc(alias = "tryAcquire", alias = "check", alias = "check_n", alias = "Allow")]
    #[inline(always)]
    pub fn try_acquire(&self, permits: u64) -> Result<(), Denied> {
        self.engine.try_acquire(&self.words.narrow, &self.words.wide, permits)
    }

    /// Takes what `permits` single tries would, in one step, and returns how many that is.
    #[doc(alias = "TakeAvailable")]
    #[must_use = "it may have taken fewer permits than asked for"]
    pub fn try_acquire_up_to(&self, permits: u64) -> u64 {
        Account::try_acquire_up_to(self, permits)
    }

    /// Books `permits`, and returns how long to wait before using them.
    ///
    /// They may exceed the burst. This is the way to wait on any async runtime's own timer.
    #[doc(alias = "Take")]
    #[must_use = "the permits are only yours after this wait"]
    pub fn reserve(&self, permits: u64) -> Duration {
        Account::reserve(self, permits)
    }

    /// Books `permits` if the wait is at most `max_wait`, and returns it.
    ///
    /// # Errors
    /// [`Denied`] if the wait would be longer. Nothing is booked.
    #[doc(alias = "TakeMaxDuration")]
    pub fn reserve_within(&self, permits: u64, max_wait: Duration) -> Result<Duration, Denied> {
        Account::reserve_within(self, permits, max_wait)
    }

    /// Books `permits`, blocks the thread until they are due, and returns that wait.
    #[doc(alias = "Wait")]
    pub fn acquire(&self, permits: u64) -> Duration {
        Account::acquire(self, permits)
    }

    /// Like [`acquire`](Self::acquire), if the wait is at most `max_wait`.
    ///
    /// # Errors
    /// [`Denied`], at once, if the wait would be longer. Nothing is booked.
    #[doc(alias = "WaitMaxDuration", alias = "tryAcquire")]
    pub fn acquire_within(&self, permits: u64, max_wait: Duration) -> Result<Duration, Denied> {
        Account::acquire_within(self, permits, max_wait)
    }

    /// Waits for `permits` without blocking the thread, and returns how long that took.
    ///
    /// Async waiters are served in the order of their first poll, whatever their sizes. Synchronous
    /// calls don't queue behind them. Changes of settings, refunds and pauses reach those who are
    /// already waiting.
    ///
    /// Dropping the future is free, so wrap it in `tokio::time::timeout` for a deadline. The one
    /// exception is a request above a bucket's capacity: it is booked once the bucket is full, and
    /// dropping it then returns only the part of its wait that is left.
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
    ///
    /// # Panics
    /// If it has to wait outside a tokio runtime that has timers enabled.
    #[cfg(feature = "tokio")]
    #[doc(alias = "until_ready", alias = "until_n_ready")]
    pub async fn acquire_async(&self, permits: u64) -> Duration {
        if permits == 0 || !self.has_waiters() && self.charge_now(permits, self.lateness()).is_ok()
        {
            return Duration::ZERO;
        }
        queue::wait_for(vec![self], permits).await
    }

    /// How many single permits can be had now. Zero or less in debt or during a pause.
    ///
    /// Without a limit it is `i64::MAX`, or 0 while an earlier debt or a pause holds.
    #[doc(alias = "Available")]
    #[must_use]
    pub fn available(&self) -> i64 {
        Account::available(self)
    }

    /// What [`reserve`](Self::reserve) would return now. Books nothing.
    #[must_use]
    pub fn wait_time(&self, permits: u64) -> Duration {
        Account::wait_time(self, permits)
    }

    /// Gives back `permits` that were taken and not used, never beyond full or into a pause.
    ///
    /// [`WarmingUp`](crate::WarmingUp) takes their stable cost off the next caller's wait, and
    /// stays as warm as it is.
    pub fn refund(&self, permits: u64) {
        Account::refund(self, permits);
        self.wake();
    }

    /// Grants nothing new for `duration`, as after an upstream's `Retry-After`.
    ///
    /// The saved burst is given up: at the end one permit is ready and the rest follow at the rate.
    /// A stepped bucket resumes at its next step, and `WarmingUp` as warm as it was. Existing
    /// bookings stand. Only [`reset`](Self::reset) shortens a pause.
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
        let mut settings = self.engine.settings();
        let now = settings.pause_for(duration);
        self.write(move |rules, state| Rules { now, ..*rules }.paused(state));
        self.wake();
    }

    /// Goes back to the current policy's starting state, forgetting any debt or pause.
    ///
    /// A stepped bucket's steps stay where they were.
    pub fn reset(&self) {
        let mut settings = self.engine.settings();
        let policy = settings.policy();
        // The word takes over a pause, so that lifting it doesn't uncover the burst from before.
        let paused = self.update(|rules, state| {
            let held = State { ticket: state.ticket.max(rules.terms.earliest), ..state };
            (held, (held != state).then_some(state))
        });
        settings.forget_pauses();
        self.write(move |rules, _| match rules.starting_state(policy) {
            // A stalled caller may be about to book the end of the pause on that very word.
            start if Some(start) == paused => {
                State { ticket: start.ticket.saturating_sub(1), ..start }
            }
            start => start,
        });
        self.wake();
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
    /// What is saved or owed is time: booked waits stand, and idle time carries over, up to the new
    /// burst. So the balance scales with the rate.
    ///
    /// ```
    /// use nextfree::{Bucket, Limiter, ManualClock, Rate};
    ///
    /// let policy = Bucket::new(Rate::per_second(10), 100).starting_with(10);
    /// let limiter = Limiter::with_clock(policy, ManualClock::new())?;
    /// limiter.set_rate(Rate::per_second(30))?;
    /// assert_eq!(limiter.available(), 30);
    /// # Ok::<(), nextfree::ConfigError>(())
    /// ```
    ///
    /// # Errors
    /// If the rate is out of range, or has another period than a stepped bucket's. Nothing changes.
    #[doc(alias = "setRate", alias = "SetLimit")]
    pub fn set_rate(&self, rate: Rate) -> Result<(), ConfigError> {
        self.change(|policy| policy.with_rate(rate))
    }

    /// Changes the rate and the burst together, in the way of [`set_rate`](Self::set_rate).
    ///
    /// The new policy's starting state is used only by [`reset`](Self::reset).
    ///
    /// # Errors
    /// If a setting is out of range, or is one that can't change: the kind of policy, a stepped
    /// bucket's period, the warm-up period or the cold factor. Nothing changes.
    #[doc(alias = "SetBurst")]
    pub fn reconfigure(&self, policy: impl Into<Policy>) -> Result<(), ConfigError> {
        let policy = policy.into();
        self.change(|_| policy)
    }

    fn change(&self, to: impl FnOnce(Policy) -> Policy) -> Result<(), ConfigError> {
        let mut settings = self.engine.settings();
        let prepare = || self.write(|rules, state| rules.before_change(state));
        settings.change(to(settings.policy()), prepare).inspect(|()| self.wake())
    }
}

impl Member for Limiter {
    fn handle(&self) -> Handle<'_> {
        Handle(self)
    }
}

impl Ledger for Limiter {
    fn shared_engine(&self) -> &Engine {
        &self.engine
    }

    fn apply(&self, change: Change<'_>) {
        self.write(change);
    }

    #[inline]
    fn lateness(&self) -> Option<&Lateness> {
        Some(&self.lateness)
    }

    #[inline]
    fn wake(&self) {
        #[cfg(feature = "tokio")]
        self.queue.wake();
    }

    #[cfg(feature = "tokio")]
    #[inline]
    fn has_waiters(&self) -> bool {
        Arc::strong_count(&self.queue) > 1
    }

    #[cfg(feature = "tokio")]
    fn queue(&self) -> Arc<Queue> {
        Arc::clone(&self.queue)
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
