//! A clock as one limiter sees it: in its own ticks, since its own birth.

use std::time::Duration;

use crate::Clock;
use crate::fixed::Fixed;
use crate::unit::{BIRTH, LAST, Scale, Ticks};

#[derive(Debug)]
pub(crate) struct Timeline {
    counter: Option<Counter>,
    pub(crate) scale: Scale,
    clock: Clock,
    /// What `clock` read at the limiter's birth.
    origin: Duration,
}

impl Timeline {
    pub(crate) fn starting_now(clock: Clock, scale: Scale) -> Self {
        Self {
            counter: clock.counter().map(|source| Counter::new(source, scale)),
            scale,
            origin: clock.now(),
            clock,
        }
    }

    /// The time, from `BIRTH` to `LAST` whatever the clock says.
    #[inline(always)]
    pub(crate) fn now(&self) -> Ticks {
        match &self.counter {
            Some(counter) => counter.ticks(counter.source.raw()),
            None => self.read_clock(),
        }
    }

    #[cold]
    #[inline(never)]
    fn read_clock(&self) -> Ticks {
        let age = self.clock.now().saturating_sub(self.origin);
        self.scale.instant(age).min(LAST)
    }

    /// [`now`](Self::now), but never from before an earlier load has finished, as the CPU's counter
    /// can be. Reading the OS clock is the only such fence that safe code has.
    #[cold]
    #[inline(never)]
    pub(crate) fn now_in_order(&self) -> Ticks {
        if self.counter.is_some() {
            std::hint::black_box(self.clock.now());
        }
        self.now()
    }

    pub(crate) fn length(&self, wait: Wait) -> Duration {
        self.scale.wait(wait.since, wait.due)
    }

    /// Blocks for `length`, which was worked out at `since`.
    pub(crate) fn sleep(&self, since: Ticks, length: Duration) {
        if !length.is_zero() {
            let reading = self.origin.saturating_add(self.scale.age(since));
            self.clock.sleep(reading, length);
        }
    }

    pub(crate) fn sleep_through(&self, wait: Wait) {
        self.sleep(wait.since, self.length(wait));
    }

    /// Starts an async [`sleep`](Self::sleep). `None` if it is over already.
    #[cfg(feature = "tokio")]
    pub(crate) fn timer(&self, wait: Wait) -> Option<tokio::time::Sleep> {
        if self.clock.is_manual() {
            self.sleep_through(wait);
            return None;
        }
        Some(tokio::time::sleep(self.length(wait)))
    }
}

/// The time from one instant to a later one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wait {
    pub(crate) since: Ticks,
    pub(crate) due: Ticks,
}

impl Wait {
    #[inline]
    pub(crate) fn until(due: Ticks, now: Ticks) -> Option<Self> {
        (due > now).then_some(Self { since: now, due })
    }
}

/// Turns the CPU's counter straight into ticks.
#[derive(Debug)]
struct Counter {
    source: &'static quanta::Clock,
    origin: u64,
    ticks_per_count: Fixed,
    /// The counts from `BIRTH` to `LAST`.
    range: u64,
}

impl Counter {
    fn new(source: &'static quanta::Clock, scale: Scale) -> Self {
        const SAMPLE: u64 = 1 << 48;
        let ticks = scale.ticks(source.delta(0, SAMPLE));
        let ticks_per_count = Fixed::new(ticks, 0).over(Fixed::new(SAMPLE, 0));
        Self {
            source,
            origin: source.raw(),
            ticks_per_count,
            range: Fixed::new(LAST - BIRTH, 0).over(ticks_per_count).whole(),
        }
    }

    #[inline(always)]
    fn ticks(&self, reading: u64) -> Ticks {
        let counts = reading.wrapping_sub(self.origin);
        if counts > self.range {
            return self.out_of_range(reading);
        }
        BIRTH + Fixed(self.ticks_per_count.0 * u128::from(counts)).whole()
    }

    #[cold]
    #[inline(never)]
    fn out_of_range(&self, reading: u64) -> Ticks {
        if reading < self.origin { BIRTH } else { LAST }
    }
}

#[cfg(all(test, not(nextfree_loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_counter_stops_at_both_ends_of_the_timeline() {
        let source = Box::leak(Box::new(quanta::Clock::new()));
        let (origin, ticks_per_count) = (100, Fixed::new(2, 1 << 63));
        let counter = Counter { source, origin, ticks_per_count, range: 10 };
        let ticks = [0, 99, 100, 110, 111, u64::MAX].map(|reading| counter.ticks(reading));
        assert_eq!(ticks, [BIRTH, BIRTH, BIRTH, BIRTH + 25, LAST, LAST]);
    }
}
