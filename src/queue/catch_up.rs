//! Makes up for timers that fire late.
//!
//! A waiter for 30,000/s is woken once a millisecond. By then 30 permits have fallen due, of which
//! a bucket of one has kept one. So for a moment after a late wake-up, requests are booked as of
//! the time when it should have come. Permits still fall due within the envelope, and nothing is
//! booked ahead that a cancelled waiter could lose.

use std::time::Duration;

use crate::sync::AtomicU64;
use crate::sync::Ordering::Relaxed;
use crate::time::{Stopwatch, saturate};

/// Timers that tick every millisecond are up to 2 ms late. Beyond this it's a stall, which mustn't
/// become a burst...
const MOST_NANOS: u64 = 3_000_000;
/// ...unless recent timers were as late, as on Windows, whose timers tick every 15.6 ms.
const MOST_NANOS_IF_COARSE: u64 = 20_000_000;

/// Any thread may write it. Each word keeps its bound by itself, so no mixture of two threads'
/// writes can pass it, and all can be relaxed.
#[derive(Debug, Default)]
pub(crate) struct TimerCatchUp {
    /// The age up to which requests are backdated, in nanoseconds, or zero.
    until: AtomicU64,
    /// By how much at most.
    late: AtomicU64,
    /// How late timers have been. It fades by an eighth with each one.
    usual: AtomicU64,
}

impl TimerCatchUp {
    /// Notes that a timer has just fired `late`, when the limit is `now` old.
    pub(crate) fn note(&self, now: Duration, late: Duration) {
        let (now, late) = (saturate(now.as_nanos()), saturate(late.as_nanos()));
        let usual = self.usual.load(Relaxed);
        if late <= MOST_NANOS_IF_COARSE {
            self.usual.store(late.max(usual - usual / 8), Relaxed);
        }
        let most = match usual > MOST_NANOS && late <= MOST_NANOS_IF_COARSE {
            true => late,
            false => late.min(MOST_NANOS),
        };
        self.late.store(most, Relaxed);
        self.until.store(now.saturating_add(most), Relaxed);
    }

    /// The age as of which to book a request that is made now, if that is earlier.
    #[inline]
    pub(crate) fn as_of(&self, stopwatch: &Stopwatch) -> Option<Duration> {
        let until = self.until.load(Relaxed);
        if until == 0 {
            return None;
        }
        let (now, late) = (saturate(stopwatch.age().as_nanos()), self.late.load(Relaxed));
        if now > until {
            // Spares later calls the clock. If this fails, there is a new allowance.
            let _ = self.until.compare_exchange(until, 0, Relaxed, Relaxed);
            return None;
        }
        let due = until.saturating_sub(2 * late).max(now.saturating_sub(late.max(MOST_NANOS)));
        Some(Duration::from_nanos(due.min(now)))
    }
}
