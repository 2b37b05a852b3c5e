//! Sources of time.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use crate::fixed::saturate;
use crate::sync::AtomicU64;

/// Where a limiter reads the time, and how it sleeps.
///
/// A clock that steps back may delay permits, but no time is ever earned twice.
#[derive(Clone, Debug)]
pub struct Clock(Source);

#[derive(Clone, Debug)]
enum Source {
    /// The CPU's counter, for limiters that can use it directly.
    Counter(&'static quanta::Clock, Instant),
    Monotonic(Instant),
    #[cfg(feature = "tokio")]
    Tokio(tokio::time::Instant),
    Manual(ManualClock),
    Custom(Arc<Custom>),
}

struct Custom {
    now: Box<dyn Fn() -> Duration + Send + Sync>,
    sleep: Box<dyn Fn(Duration) + Send + Sync>,
}

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// The CPU's counter, if the OS keeps its own time by it. Elsewhere it can differ between cores.
static COUNTER: LazyLock<Option<quanta::Clock>> = LazyLock::new(|| {
    const CLOCKSOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
    let source = std::fs::read_to_string(CLOCKSOURCE).ok()?;
    matches!(source.trim(), "tsc" | "arch_sys_counter").then(quanta::Clock::new)
});

impl Clock {
    /// The fastest clock that can be trusted, and the default.
    ///
    /// That is the CPU's counter where Linux keeps its own time by it, and the OS clock elsewhere.
    /// The first call in a process calibrates the counter, which takes up to 200 ms and is
    /// typically right to a few parts per million.
    pub fn system() -> Self {
        match &*COUNTER {
            Some(counter) => Self(Source::Counter(counter, Instant::now())),
            None => Self::monotonic(),
        }
    }

    /// Always the OS clock, [`Instant`]. It is slower to read, and needs no calibration.
    pub fn monotonic() -> Self {
        Self(Source::Monotonic(Instant::now()))
    }

    /// tokio's clock, which follows `tokio::time::pause` and `advance` on the runtime's threads.
    #[cfg(feature = "tokio")]
    pub fn tokio() -> Self {
        Self(Source::Tokio(tokio::time::Instant::now()))
    }

    /// Your own clock: `now` gives the time since any fixed origin, and `sleep` blocks for a while.
    ///
    /// A limiter is only as lock-free as its `now`. Async waits use tokio's timer, not `sleep`.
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
        Self(Source::Custom(Arc::new(Custom { now, sleep })))
    }

    pub(crate) fn counter(&self) -> Option<&'static quanta::Clock> {
        match self.0 {
            Source::Counter(counter, _) => Some(counter),
            _ => None,
        }
    }

    pub(crate) fn now(&self) -> Duration {
        match &self.0 {
            Source::Counter(_, origin) | Source::Monotonic(origin) => origin.elapsed(),
            #[cfg(feature = "tokio")]
            Source::Tokio(origin) => origin.elapsed(),
            Source::Manual(manual) => manual.now(),
            Source::Custom(custom) => (custom.now)(),
        }
    }

    /// Sleeps for `wait`, which was worked out when the clock read `since`.
    pub(crate) fn sleep(&self, since: Duration, wait: Duration) {
        match &self.0 {
            Source::Manual(manual) => manual.update(|now| now.max(since.saturating_add(wait))),
            Source::Custom(custom) => (custom.sleep)(wait),
            _ => std::thread::sleep(wait),
        }
    }

    /// Whether sleeping moves it to the deadline at once.
    #[cfg(feature = "tokio")]
    pub(crate) fn is_manual(&self) -> bool {
        matches!(self.0, Source::Manual(_))
    }
}

impl Default for Clock {
    fn default() -> Self {
        Self::system()
    }
}

impl From<ManualClock> for Clock {
    fn from(clock: ManualClock) -> Self {
        Self(Source::Manual(clock))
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
