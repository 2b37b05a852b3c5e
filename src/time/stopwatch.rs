//! A clock as one limiter sees it: the time since the limiter was made.

use std::time::Duration;

use super::Instant;
use super::clock::{Clock, Sleeping, Source};
use super::counter::Counter;
use super::fixed::{Fixed, saturate};
use super::ticks::{BIRTH, LAST, MOST_TICKS_PER_NANO, Scale};
#[cfg(feature = "async")]
use super::timer::{Alarm, Timer};

/// The time since a stopwatch started, in its clock's own unit: counts of the CPU's counter, or
/// nanoseconds. One multiplication turns it into ticks.
pub(crate) type Reading = u64;

#[derive(Clone, Debug)]
pub(crate) struct Stopwatch {
    /// With what it read at the start.
    counter: Option<(&'static Counter, u64)>,
    /// Up to this reading, no size of tick can pass the end of the limiter's time.
    pub(crate) safe_reading: Reading,
    nanos_per_reading: Fixed,
    clock: Clock,
    start: Instant,
    /// What `clock` read at the start.
    origin: Duration,
    wall: Option<Wall>,
}

/// For a stopwatch that follows the wall clock, and began to count before it was made.
#[derive(Clone, Copy, Debug)]
struct Wall {
    counter: Option<(&'static Counter, u64)>,
    head_start: Duration,
}

impl Stopwatch {
    pub(crate) fn start(clock: Clock) -> Self {
        let counter = match clock.source {
            Source::Counter(counter) => Some((counter, counter.read())),
            _ => None,
        };
        let nanos_per_reading = counter.map_or(Fixed::ONE, |(it, _)| it.nanos_per_count());
        let safe_nanos = (LAST - BIRTH) / MOST_TICKS_PER_NANO as u64 - 1;
        let safe_reading = Fixed::new(safe_nanos, 0).over(nanos_per_reading).whole();
        let start = Instant::now();
        Self {
            counter,
            safe_reading,
            nanos_per_reading,
            start,
            origin: clock.now(start),
            clock,
            wall: None,
        }
    }

    /// One that follows the wall clock, from the start of the current period since the epoch.
    pub(crate) fn start_on_wall(clock: Clock, period: Duration, offset: Duration) -> Self {
        let plain = Self::start(clock);
        let (origin, period) = (plain.wall_time(), period.as_nanos());
        let head_start = (origin.as_nanos() + period - offset.as_nanos() % period) % period;
        let head_start = Duration::from_nanos(saturate(head_start));
        let counter =
            plain.counter.map(|(it, _)| (it, it.counts(origin.saturating_sub(head_start))));
        Self { counter: None, origin, wall: Some(Wall { counter, head_start }), ..plain }
    }

    pub(crate) fn wall_time(&self) -> Duration {
        self.clock.wall_time(self.start)
    }

    /// Zero while the clock reads earlier than at the start.
    #[inline(always)]
    pub(crate) fn read(&self) -> Reading {
        match self.counter {
            Some((counter, origin)) => counter.read().saturating_sub(origin),
            None => self.read_clock(),
        }
    }

    /// [`read`](Self::read), inlined for one that follows the wall clock.
    #[inline(always)]
    pub(crate) fn read_wall(&self) -> Reading {
        match self.wall {
            Some(Wall { counter: Some((counter, origin)), .. }) => {
                counter.read_wall().saturating_sub(origin)
            }
            _ => self.read_clock(),
        }
    }

    #[inline(never)]
    fn read_clock(&self) -> Reading {
        let nanos = |span: Duration| saturate(span.as_nanos());
        match (&self.clock.source, self.wall) {
            (Source::Monotonic, None) => nanos(self.start.elapsed()),
            (_, None) => nanos(self.clock.now(self.start).saturating_sub(self.origin)),
            (_, Some(Wall { counter: Some(_), .. })) => self.read_wall(),
            (_, Some(wall)) => {
                nanos(self.wall_time().saturating_add(wall.head_start).saturating_sub(self.origin))
            }
        }
    }

    /// [`read`](Self::read), but never from before an earlier load has finished or behind another
    /// thread's reading, as one of the CPU's counter can be by up to a microsecond.
    #[cold]
    pub(crate) fn read_in_order(&self, unordered: Reading) -> Reading {
        match (self.counter, self.wall.and_then(|wall| wall.counter)) {
            (Some((counter, origin)), _) => counter.read_os().saturating_sub(origin).max(unordered),
            (_, Some((counter, origin))) => {
                counter.counts(self.wall_time()).saturating_sub(origin).max(unordered)
            }
            (None, None) => self.read_clock(),
        }
    }

    pub(crate) fn ticks_per_reading(&self, scale: Scale) -> Fixed {
        scale.ticks_per_nano().times(self.nanos_per_reading)
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.elapsed_at(self.read())
    }

    #[inline]
    pub(crate) fn elapsed_nanos(&self) -> u64 {
        self.nanos_per_reading.repeated(self.read()).whole()
    }

    pub(crate) fn elapsed_at(&self, reading: Reading) -> Duration {
        Duration::from_nanos(self.nanos_per_reading.repeated(reading).whole())
    }

    pub(crate) fn sleeping(&self) -> Sleeping {
        self.clock.sleeping()
    }

    /// Blocks for `wait`, which was worked out when `since` had elapsed.
    pub(crate) fn sleep(&self, since: Duration, wait: Duration) {
        if !wait.is_zero() {
            let head_start = self.wall.map_or(Duration::ZERO, |wall| wall.head_start);
            self.clock.sleep(self.origin.saturating_add(since).saturating_sub(head_start), wait);
        }
    }

    /// Starts an async sleep.
    #[cfg(feature = "async")]
    pub(crate) fn timer(&self, wait: Duration) -> Timer {
        Timer::on(&self.clock, wait)
    }

    /// Whether an async sleep would only move the clock, like a blocking one.
    #[cfg(feature = "async")]
    pub(crate) fn timers_jump(&self) -> bool {
        self.sleeping() == Sleeping::Jumps && self.clock.async_sleep.is_none()
    }

    /// Calls `ring` after `wait`, unless the alarm is dropped first.
    #[cfg(feature = "async")]
    pub(crate) fn alarm(&self, wait: Duration, ring: impl FnOnce() + Send + 'static) -> Alarm {
        Alarm::on(&self.clock, wait, ring)
    }
}
