//! Makes up for timers that fire late.
//!
//! A waiter for 30,000/s is woken once a millisecond. By then 30 permits have fallen due, of which
//! a bucket of one has kept one. So for a moment after a late wake-up, requests are booked as of
//! the time when it should have come. Permits still fall due within the envelope, and nothing is
//! booked ahead that a cancelled waiter could lose.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use crate::timeline::{Timeline, Wait};
use crate::unit::{BIRTH, Ticks};

/// tokio's timers are up to 2 ms late. Beyond this it's a stall, which mustn't become a burst.
const MOST: Duration = Duration::from_millis(3);
/// The longest that the allowance stands, which is time for the waiters to wake one another.
const LASTS: Duration = Duration::from_millis(1);

/// `until` is released after `as_of`, so a new allowance never comes with the time of an old one.
#[derive(Debug, Default)]
pub(crate) struct Lateness {
    as_of: AtomicU64,
    until: AtomicU64,
}

impl Lateness {
    /// Blocks for `wait`, and notes how late that ended.
    pub(crate) fn sleep(&self, timeline: &Timeline, wait: Wait) {
        timeline.sleep(wait.since, timeline.length(wait));
        self.note(timeline, wait.due);
    }

    /// Notes the end of a sleep that was meant to end at `due`.
    pub(crate) fn note(&self, timeline: &Timeline, due: Ticks) {
        let now = timeline.now();
        let late = now.saturating_sub(due).min(timeline.scale.ticks(MOST));
        // A tick earlier still, so that a step's permits go to the waiters before the excess spills.
        self.as_of.store((now - late - 1).max(BIRTH), Relaxed);
        self.until.store(now.saturating_add(late.min(timeline.scale.ticks(LASTS))), Release);
    }

    /// The instant as of which to book a request that is made `now`.
    #[inline]
    pub(crate) fn backdate(&self, now: Ticks) -> Ticks {
        match now <= self.until.load(Acquire) {
            true => self.as_of.load(Relaxed).clamp(BIRTH, now),
            false => now,
        }
    }
}
