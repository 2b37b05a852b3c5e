//! Sources of time.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::counter::Counter;
use super::manual::ManualClock;
use super::os::{steady_time, wall_time};
#[cfg(feature = "async")]
use super::timer::{Alarm, Timer};

/// Where a limiter reads the time, and how it sleeps.
///
/// A clock that steps back may delay permits, but no time is ever earned twice.
#[derive(Clone)]
pub struct Clock {
    /// Reads the OS clock faster.
    pub(super) counter: Option<&'static Counter>,
    parts: Option<Arc<Parts>>,
}

/// Boxed, so that the OS clock takes no room in a limiter.
#[derive(Clone)]
struct Parts {
    source: Source,
    #[cfg(feature = "async")]
    async_sleep: Option<Arc<dyn Fn(Duration) -> Timer + Send + Sync>>,
}

#[derive(Clone, Debug)]
enum Source {
    Os,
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

/// What a sleep on a clock does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sleeping {
    /// It takes real time, so a condition variable's timeout will do as well.
    RealTime,
    /// It moves the clock to the deadline at once.
    Jumps,
    /// It lasts until somebody else moves the clock.
    Still,
    /// It calls the user's function, which can't be interrupted.
    Custom,
}

impl Clock {
    /// The OS's monotonic time, read as fast as the machine allows. This is the default.
    ///
    /// Time that the machine spends asleep counts, and setting the wall clock changes nothing.
    ///
    /// Where the CPU has a steady counter, each thread reads the OS clock once in 100 µs and the
    /// counter in between. So a counter that restarts, jumps or differs between cores does no harm.
    /// The first call in a process measures the counter's frequency, which takes up to 200 ms.
    pub fn system() -> Self {
        Self { counter: Counter::if_steady(), parts: None }
    }

    /// Always the OS clock. It is slower to read, and needs no calibration.
    pub fn monotonic() -> Self {
        Self { counter: None, parts: None }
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
    /// one given to `with_async_sleep`, or else tokio's timer while its time is paused, or else real time.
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
    /// let clock = Clock::system().with_async_sleep(futures_timer::Delay::new);
    /// ```
    #[cfg(feature = "async")]
    #[must_use]
    pub fn with_async_sleep<F>(self, sleep: impl Fn(Duration) -> F + Send + Sync + 'static) -> Self
    where
        F: Future + Send + 'static,
    {
        let async_sleep = Arc::new(move |wait| Timer::new(sleep(wait)));
        let parts = Parts { source: self.source().clone(), async_sleep: Some(async_sleep) };
        Self { parts: Some(Arc::new(parts)), ..self }
    }

    fn of(source: Source) -> Self {
        let parts = Parts {
            source,
            #[cfg(feature = "async")]
            async_sleep: None,
        };
        Self { counter: None, parts: Some(Arc::new(parts)) }
    }

    #[inline]
    fn source(&self) -> &Source {
        self.parts.as_ref().map_or(&Source::Os, |parts| &parts.source)
    }

    /// The time since the clock's own zero, for a [`Limit`](crate::Limit) of your own.
    #[inline]
    pub fn now(&self) -> Duration {
        match self.source() {
            Source::Os => steady_time(),
            #[cfg(feature = "tokio")]
            Source::Tokio(origin) => origin.elapsed(),
            Source::Manual(manual) => manual.now(),
            Source::Custom(custom) => (custom.now)(),
        }
    }

    /// The time since the Unix epoch, which on any but the OS clock is the clock's own zero.
    pub(crate) fn wall_time(&self) -> Duration {
        match self.source() {
            Source::Os => wall_time(),
            _ => self.now(),
        }
    }

    pub(crate) fn sleeping(&self, _is_async: bool) -> Sleeping {
        #[cfg(feature = "async")]
        if _is_async && self.async_sleep().is_some() {
            return Sleeping::Custom;
        }
        match self.source() {
            Source::Manual(manual) if manual.is_still => Sleeping::Still,
            Source::Manual(_) => Sleeping::Jumps,
            Source::Custom(_) => Sleeping::Custom,
            _ => Sleeping::RealTime,
        }
    }

    /// How much of `wait` to sleep at once. The OS's timers stand still in a suspend, and this clock doesn't.
    pub(crate) fn slice(&self, wait: Duration) -> Duration {
        let is_os = matches!(self.source(), Source::Os);
        if is_os { wait.min((wait / 8).max(Duration::from_secs(1))) } else { wait }
    }

    /// Sleeps for `wait`, which was worked out when the clock read `since`.
    pub(super) fn sleep(&self, since: Duration, wait: Duration) {
        match self.source() {
            Source::Manual(manual) => manual.update(|now| now.max(since.saturating_add(wait))),
            Source::Custom(custom) => (custom.sleep)(wait),
            _ => std::thread::sleep(wait),
        }
    }
}

#[cfg(feature = "async")]
impl Clock {
    fn async_sleep(&self) -> Option<&(dyn Fn(Duration) -> Timer + Send + Sync)> {
        self.parts.as_ref()?.async_sleep.as_deref()
    }

    /// Starts an async sleep, which may end early.
    pub(crate) fn timer(&self, wait: Duration) -> Timer {
        let wait = self.slice(wait.min(super::ticks::FOREVER));
        #[cfg(feature = "tokio")]
        if self.tokio_runtime().is_some() {
            return Timer::new(tokio::time::sleep(wait));
        }
        match (self.async_sleep(), self.source()) {
            (Some(sleep), _) => sleep(wait),
            (_, Source::Manual(manual)) if manual.is_still => Timer::new(manual.sleep(wait)),
            _ => Timer::real(wait),
        }
    }

    pub(crate) fn has_own_async_sleep(&self) -> bool {
        self.async_sleep().is_some()
    }

    /// Calls `ring` after `wait`, unless the alarm is dropped first. It may ring early.
    pub(crate) fn alarm(
        &self,
        wait: Duration,
        ring: impl Fn() + Clone + Send + Sync + 'static,
    ) -> Alarm {
        #[cfg(feature = "tokio")]
        if let Some(runtime) = self.tokio_runtime() {
            // The runtime may fall idle, while tasks on others wait.
            let real = (!tokio_is_paused())
                .then(|| Alarm::real(self.slice(wait.min(super::ticks::FOREVER)), ring.clone()));
            return Alarm::start_on(runtime, self.timer(wait), ring).or(real);
        }
        Alarm::start(self.timer(wait), ring)
    }

    /// The runtime whose timers it sleeps on, if there is one.
    #[cfg(feature = "tokio")]
    fn tokio_runtime(&self) -> Option<tokio::runtime::Handle> {
        let follows_tokio = match self.source() {
            Source::Tokio(_) => true,
            // tokio can't be asked whether it has timers, but a runtime whose time is paused does.
            Source::Custom(_) => tokio_is_paused(),
            _ => false,
        };
        (follows_tokio && self.async_sleep().is_none())
            .then(tokio::runtime::Handle::try_current)?
            .ok()
    }
}

#[cfg(feature = "tokio")]
fn tokio_is_paused() -> bool {
    let (before, now) = (std::time::Instant::now(), tokio::time::Instant::now());
    !(before..=std::time::Instant::now()).contains(&now.into_std())
}

impl fmt::Debug for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Clock").field(self.source()).finish()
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
