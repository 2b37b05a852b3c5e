//! Sources of time.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Instant, SystemTime};

use super::counter::Counter;
use super::fixed::saturate;
#[cfg(feature = "async")]
use super::timer::{AsyncSleep, Timer};
use crate::sync::{AtomicU64, Ordering::Relaxed};

/// Where a limiter reads the time, and how it sleeps.
///
/// A clock that steps back may delay permits, but no time is ever earned twice.
#[derive(Clone)]
pub struct Clock {
    pub(super) source: Source,
    #[cfg(feature = "async")]
    pub(super) async_sleep: Option<AsyncSleep>,
}

#[derive(Clone, Debug)]
pub(super) enum Source {
    Counter(&'static Counter),
    Monotonic,
    #[cfg(feature = "tokio")]
    Tokio(tokio::time::Instant),
    Manual(ManualClock),
    Custom(Arc<Custom>),
}

pub(super) struct Custom {
    now: Box<dyn Fn() -> Duration + Send + Sync>,
    sleep: Box<dyn Fn(Duration) + Send + Sync>,
}

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// What a blocking sleep on a clock does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sleeping {
    /// It takes real time, so a condition variable's timeout will do as well.
    RealTime,
    /// It moves the clock to the deadline at once.
    Jumps,
    /// It calls the user's function, which can't be interrupted.
    Custom,
}

impl Clock {
    /// The OS's monotonic time, read as fast as the machine allows. This is the default.
    ///
    /// Where the CPU has a steady counter, each thread reads the OS clock once in 100 µs and the
    /// counter in between. So a counter that restarts, jumps or differs between cores does no harm.
    /// The first call in a process measures the counter's frequency, which takes up to 200 ms.
    pub fn system() -> Self {
        Self::of(Counter::if_steady().map_or(Source::Monotonic, Source::Counter))
    }

    /// Always the OS clock, [`Instant`]. It is slower to read, and needs no calibration.
    pub fn monotonic() -> Self {
        Self::of(Source::Monotonic)
    }

    /// tokio's clock, which follows `tokio::time::pause` and `advance` on the runtime's threads.
    ///
    /// Needs the feature `tokio`.
    #[cfg(feature = "tokio")]
    pub fn tokio() -> Self {
        Self::of(Source::Tokio(tokio::time::Instant::now()))
    }

    /// Your own clock: `now` gives the time since any fixed origin, and `sleep` blocks for a while.
    ///
    /// A limiter is only as lock-free as its `now`. Async waits don't call `sleep`. They use the
    /// one given to `with_async_sleep`, or else tokio's timer in its runtime, or else real time.
    ///
    /// ```
    /// use nextfree::{Bursty, Clock, Limiter, Rate};
    /// use std::time::UNIX_EPOCH;
    ///
    /// let wall = Clock::custom(|| UNIX_EPOCH.elapsed().unwrap_or_default(), std::thread::sleep);
    /// let limiter = Limiter::with_clock(Bursty::new(Rate::per_second(10)), wall)?;
    /// assert!(limiter.try_acquire(1).is_ok());
    /// # Ok::<(), nextfree::ConfigError>(())
    /// ```
    #[doc(alias = "SleepingStopwatch")]
    pub fn custom(
        now: impl Fn() -> Duration + Send + Sync + 'static,
        sleep: impl Fn(Duration) + Send + Sync + 'static,
    ) -> Self {
        let (now, sleep) = (Box::new(now), Box::new(sleep));
        Self::of(Source::Custom(Arc::new(Custom { now, sleep })))
    }

    /// Has async waits use `sleep`, such as a simulator's or your executor's own.
    ///
    /// Needs the feature `async`.
    ///
    /// Its futures may be polled from within the call that wakes them.
    ///
    /// ```
    /// use nextfree::Clock;
    ///
    /// let clock = Clock::system().with_async_sleep(smol::Timer::after);
    /// ```
    #[cfg(feature = "async")]
    #[must_use]
    pub fn with_async_sleep<F>(self, sleep: impl Fn(Duration) -> F + Send + Sync + 'static) -> Self
    where
        F: Future + Send + 'static,
    {
        Self { async_sleep: Some(Arc::new(move |wait| Timer::new(sleep(wait)))), ..self }
    }

    fn of(source: Source) -> Self {
        Self {
            source,
            #[cfg(feature = "async")]
            async_sleep: None,
        }
    }

    /// The time since `start` on the OS clock, and since its own origin on any other.
    #[inline]
    pub(super) fn now(&self, start: Instant) -> Duration {
        match &self.source {
            Source::Counter(_) | Source::Monotonic => start.elapsed(),
            #[cfg(feature = "tokio")]
            Source::Tokio(origin) => origin.elapsed(),
            Source::Manual(manual) => manual.now(),
            Source::Custom(custom) => (custom.now)(),
        }
    }

    /// The time since the Unix epoch, which on any but the OS clock is the clock's own zero.
    pub(super) fn wall_time(&self, start: Instant) -> Duration {
        match self.source {
            Source::Counter(_) | Source::Monotonic => wall_time(),
            _ => self.now(start),
        }
    }

    pub(super) fn sleeping(&self) -> Sleeping {
        match self.source {
            Source::Manual(_) => Sleeping::Jumps,
            Source::Custom(_) => Sleeping::Custom,
            _ => Sleeping::RealTime,
        }
    }

    /// Sleeps for `wait`, which was worked out when the clock read `since`.
    pub(super) fn sleep(&self, since: Duration, wait: Duration) {
        match &self.source {
            Source::Manual(manual) => manual.update(|now| now.max(since.saturating_add(wait))),
            Source::Custom(custom) => (custom.sleep)(wait),
            _ => std::thread::sleep(wait),
        }
    }
}

pub(super) fn wall_time() -> Duration {
    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}

impl fmt::Debug for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Clock").field(&self.source).finish()
    }
}

impl Default for Clock {
    fn default() -> Self {
        Self::system()
    }
}

impl From<ManualClock> for Clock {
    fn from(clock: ManualClock) -> Self {
        Self::of(Source::Manual(clock))
    }
}

impl From<&ManualClock> for Clock {
    fn from(clock: &ManualClock) -> Self {
        clock.clone().into()
    }
}

/// A clock for tests, which moves only when told to. Clones share one time.
///
/// Sleeping on it moves it to the deadline, so tests never wait. It stops at 584 years.
///
/// ```
/// use nextfree::{Bucket, Limiter, ManualClock, Rate};
/// use std::time::Duration;
///
/// let clock = ManualClock::new();
/// let limiter = Limiter::with_clock(Bucket::new(Rate::per_hour(1), 1), clock.clone())?;
/// limiter.acquire(2);
/// assert_eq!(clock.now(), Duration::from_secs(3_600));
/// # Ok::<(), nextfree::ConfigError>(())
/// ```
#[doc(alias = "FakeRelativeClock", alias = "FakeStopwatch")]
#[derive(Clone, Default)]
pub struct ManualClock {
    /// Relaxed throughout: it publishes nothing but itself.
    nanos: Arc<AtomicU64>,
}

impl ManualClock {
    /// A clock that reads zero.
    pub fn new() -> Self {
        Self::default()
    }

    /// The current time.
    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.nanos.load(Relaxed))
    }

    /// Moves the time forward.
    pub fn advance(&self, by: Duration) {
        self.update(|now| now.saturating_add(by));
    }

    /// Moves the time to `now`, which may be earlier.
    pub fn set(&self, now: Duration) {
        self.update(|_| now);
    }

    fn update(&self, to: impl Fn(Duration) -> Duration) {
        let step = |nanos| Some(saturate(to(Duration::from_nanos(nanos)).as_nanos()));
        // `step` never declines.
        let _ = self.nanos.fetch_update(Relaxed, Relaxed, step);
    }
}

impl fmt::Debug for ManualClock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ManualClock").field(&self.now()).finish()
    }
}
