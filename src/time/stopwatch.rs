//! A clock as one limiter sees it: the time since the limiter was made, which is its *age*.

use std::time::Duration;

use super::clock::Clock;
use super::counter::Counter;
use super::fixed::{Fixed, saturate};
use super::ticks::{BIRTH, LAST, MOST_TICKS_PER_NANO, Scale};

/// The time since a stopwatch started, in its clock's own unit: counts of the CPU's counter, or
/// nanoseconds. One multiplication turns it into ticks.
pub(crate) type Reading = u64;

/// One reading of the CPU's counter, for all the limits that a call charges.
///
/// It is taken by the first that asks for it.
#[derive(Clone, Copy, Debug, Default)]
pub struct SharedReading(Option<std::num::NonZero<u64>>);

impl SharedReading {
    #[inline(always)]
    pub(crate) fn is_taken(self) -> bool {
        self.0.is_some()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Stopwatch {
    origin: Origin,
    /// Up to this reading, no size of tick can pass the end of the limiter's time.
    pub(crate) safe_reading: Reading,
    pub(crate) clock: Clock,
}

/// What the clock read at the age zero.
#[derive(Clone, Copy, Debug)]
enum Origin {
    Counts(&'static Counter, u64),
    WallCounts(&'static Counter, u64),
    Time(Duration),
    /// A wall clock that is near its own zero can have begun a period before that.
    WallTime {
        made_at: Duration,
        head_start: u64,
    },
}

impl Stopwatch {
    pub(crate) fn start(clock: Clock) -> Self {
        match clock.counter {
            Some(counter) => Self::new(Origin::Counts(counter, counter.read()), clock),
            None => Self::new(Origin::Time(clock.now()), clock),
        }
    }

    /// One that reads the same whenever it is made.
    pub(crate) fn from_zero(clock: Clock) -> Self {
        Self::new(Origin::Time(Duration::ZERO), clock)
    }

    /// One that follows the wall clock, from the start of the current period since the epoch.
    pub(crate) fn start_on_wall(clock: Clock, period: Duration, offset: Duration) -> Self {
        let (made_at, period) = (clock.wall_time(), period.as_nanos());
        let head_start =
            saturate((made_at.as_nanos() + period - offset.as_nanos() % period) % period);
        let began = made_at.saturating_sub(Duration::from_nanos(head_start));
        match clock.counter {
            Some(counter) => Self::new(Origin::WallCounts(counter, counter.counts(began)), clock),
            None => Self::new(Origin::WallTime { made_at, head_start }, clock),
        }
    }

    fn new(origin: Origin, clock: Clock) -> Self {
        const SAFE_NANOS: u64 = (LAST - BIRTH) / MOST_TICKS_PER_NANO as u64 - 1;
        let safe_reading = match origin {
            Origin::Counts(counter, _) | Origin::WallCounts(counter, _) => {
                counter.counts(Duration::from_nanos(SAFE_NANOS))
            }
            _ => SAFE_NANOS,
        };
        Self { origin, safe_reading, clock }
    }

    /// Zero while the clock reads earlier than at the start.
    #[inline(always)]
    pub(crate) fn read(&self) -> Reading {
        self.read_once(&mut SharedReading::default())
    }

    /// [`read`](Self::read), unless another limit has done that for this call.
    #[inline(always)]
    pub(crate) fn read_once(&self, shared: &mut SharedReading) -> Reading {
        match self.origin {
            Origin::Counts(counter, origin) => {
                let counts = match shared.0 {
                    Some(counts) => counts.get(),
                    None => counter.read(),
                };
                shared.0 = std::num::NonZero::new(counts);
                counts.saturating_sub(origin)
            }
            _ => self.read_clock(),
        }
    }

    /// Calls `ring` at `age`, or earlier.
    #[cfg(feature = "async")]
    pub(crate) fn alarm(
        &self,
        age: Duration,
        ring: impl Fn() + Clone + Send + Sync + 'static,
    ) -> super::timer::Alarm {
        self.on_one_reading(|now| self.clock.alarm(age.saturating_sub(now), ring.clone()))
    }

    /// A sleep that ends at `age`, or earlier.
    #[cfg(feature = "async")]
    pub(crate) fn timer(&self, age: Duration) -> super::timer::Timer {
        self.on_one_reading(|now| self.clock.timer(age.saturating_sub(now)))
    }

    /// A sleep is a span, so one that began just after a manual clock had moved would end too late.
    #[cfg(feature = "async")]
    fn on_one_reading<T>(&self, start: impl Fn(Duration) -> T) -> T {
        loop {
            let (now, is_still) =
                (self.age(), self.clock.sleeping(true) == super::clock::Sleeping::Still);
            let sleep = start(now);
            if !is_still || self.age() == now {
                return sleep;
            }
        }
    }

    /// [`read`](Self::read), inlined for one that follows the wall clock.
    #[inline(always)]
    pub(crate) fn read_wall(&self) -> Reading {
        match self.origin {
            Origin::WallCounts(counter, origin) => counter.read_wall().saturating_sub(origin),
            _ => self.read_clock(),
        }
    }

    #[inline(never)]
    fn read_clock(&self) -> Reading {
        match self.origin {
            Origin::Counts(counter, origin) => counter.read().saturating_sub(origin),
            Origin::WallCounts(counter, origin) => counter.read_wall().saturating_sub(origin),
            Origin::Time(origin) => saturate(self.clock.now().saturating_sub(origin).as_nanos()),
            Origin::WallTime { made_at, head_start } => {
                let now = self.clock.wall_time().as_nanos() + u128::from(head_start);
                saturate(now.saturating_sub(made_at.as_nanos()))
            }
        }
    }

    /// [`read`](Self::read), but never from before an earlier load has finished or behind another
    /// thread's reading, as one of the CPU's counter can be by up to a microsecond.
    #[cold]
    pub(crate) fn read_in_order(&self, unordered: Reading) -> Reading {
        let (counts, origin) = match self.origin {
            Origin::Counts(counter, origin) => (counter.read_os(), origin),
            Origin::WallCounts(counter, origin) => (counter.counts(self.clock.wall_time()), origin),
            _ => return self.read_clock(),
        };
        counts.saturating_sub(origin).max(unordered)
    }

    #[inline]
    fn nanos_per_reading(&self) -> Fixed {
        match self.origin {
            Origin::Counts(counter, _) | Origin::WallCounts(counter, _) => counter.nanos_per_count,
            _ => Fixed::ONE,
        }
    }

    pub(crate) fn ticks_per_reading(&self, scale: Scale) -> Fixed {
        scale.ticks_per_nano().times(self.nanos_per_reading())
    }

    #[inline]
    pub(crate) fn age(&self) -> Duration {
        self.age_at(self.read())
    }

    #[inline]
    pub(crate) fn age_at(&self, reading: Reading) -> Duration {
        Duration::from_nanos(self.nanos_at(reading))
    }

    #[inline(always)]
    pub(crate) fn nanos_at(&self, reading: Reading) -> u64 {
        self.nanos_per_reading().repeated(reading).whole()
    }

    /// Blocks for `wait`, which was worked out at the age `since`.
    pub(crate) fn sleep(&self, since: Duration, wait: Duration) {
        let since = match self.origin {
            Origin::Time(origin) => origin.saturating_add(since),
            Origin::WallTime { made_at, head_start } => {
                made_at.saturating_add(since).saturating_sub(Duration::from_nanos(head_start))
            }
            // Only a manual clock asks when that was.
            _ => since,
        };
        if !wait.is_zero() {
            self.clock.sleep(since, wait);
        }
    }
}
