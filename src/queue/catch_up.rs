//! Makes up for timers that fire late, and for tasks that run late.
//!
//! A waiter for 30,000/s is woken once a millisecond. By then 30 permits have fallen due, of which
//! a bucket of one has kept one. So for a moment after a late wake-up, requests are booked as of
//! the time when it should have come. Permits still fall due within the envelope, and nothing is
//! booked ahead that a cancelled waiter could lose.

use std::time::Duration;

use crate::sync::AtomicU64;
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::time::{Stopwatch, nanos};

/// Timers that tick every millisecond are up to 2 ms late, so this much is always made up for.
pub(crate) const TIMER_SLACK: Duration = Duration::from_millis(3);
/// Beyond this it's a stall, which mustn't become a burst.
pub(crate) const MOST_MADE_UP: Duration = Duration::from_millis(250);

/// How late timers have been. It fades by an eighth with each one.
#[derive(Default)]
pub(super) struct Lateness(Duration);

impl Lateness {
    /// How much to make up for, of a timer that is `late`. More than the slack is a stall too,
    /// unless recent timers were as late, as on Windows, whose timers tick every 15.6 ms.
    pub(super) fn allow(&mut self, late: Duration) -> Duration {
        let is_usual = self.0 > TIMER_SLACK && late <= MOST_MADE_UP;
        self.0 =
            (self.0 - self.0 / 8).max(if late <= MOST_MADE_UP { late } else { Duration::ZERO });
        if is_usual { late } else { late.min(TIMER_SLACK) }
    }
}

/// Written under the queue's lock.
#[derive(Default)]
pub(crate) struct CatchUp {
    /// The age up to which requests are backdated, in nanoseconds, or zero. Its store releases, or
    /// a reader could pair a new allowance with the `as_of` of one that is long over.
    until: AtomicU64,
    as_of: AtomicU64,
}

impl CatchUp {
    /// Notes that a waiter whose permits were `due` at that age runs only `now`.
    pub(crate) fn note(&self, due: Duration, now: Duration) {
        let late = now.saturating_sub(due);
        // The wait was rounded up to a nanosecond. Going back over that also gives a step's permits
        // to the waiters, before the excess over the capacity is lost.
        let late = nanos(if late <= MOST_MADE_UP { late } else { TIMER_SLACK }) + 1;
        let (now, until, earlier) =
            (nanos(now), self.until.load(Relaxed), self.as_of.load(Relaxed));
        let (as_of, new_until) = (now.saturating_sub(late), now.saturating_add(late));
        // Waiters run in any order, and one that is less late mustn't forget the others' permits.
        let kept = match () {
            () if now > until => as_of,
            () if new_until > until => earlier.max(as_of.saturating_sub(late)),
            () => earlier,
        };
        self.as_of.store(kept.min(as_of), Relaxed);
        self.until.store(until.max(new_until), Release);
    }

    #[inline]
    pub(super) fn is_over(&self) -> bool {
        self.until.load(Relaxed) == 0
    }

    /// The age as of which to book a request that is made now, if that is earlier.
    #[inline]
    pub(crate) fn as_of(&self, stopwatch: &Stopwatch) -> Option<Duration> {
        let until = Some(self.until.load(Acquire)).filter(|&until| until > 0)?;
        let now = nanos(stopwatch.age());
        if now > until {
            // Spares later calls the clock. If this fails, there is a new allowance.
            let _ = self.until.compare_exchange(until, 0, Relaxed, Relaxed);
            return None;
        }
        Some(Duration::from_nanos(
            self.as_of.load(Relaxed).clamp(now.saturating_sub(nanos(MOST_MADE_UP)), now),
        ))
    }
}
