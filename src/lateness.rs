//! Makes up for timers that fire late.
//!
//! A waiter for 30,000/s is woken once a millisecond. By then 30 permits have fallen due, of which
//! a bucket of one has kept one. So for a moment after a late wake-up, requests are booked as of
//! the time when it should have come. Permits still fall due within the envelope, and nothing is
//! booked ahead that a cancelled waiter could lose.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use crate::timeline::Timeline;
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
    /// Notes the end of a sleep that was meant to end at `due`, and returns how late that was.
    pub(crate) fn note(&self, timeline: &Timeline, due: Ticks) -> Duration {
        let now = timeline.now();
        // A tick earlier still, so that a step's permits go to the waiters before the excess spills.
        self.allow(timeline, now, now.saturating_sub(due), 1);
        timeline.scale.wait(due, now)
    }

    /// Notes that a sleep for another limit has just ended `late`.
    pub(crate) fn share(&self, timeline: &Timeline, late: Duration) {
        self.allow(timeline, timeline.now(), timeline.scale.ticks(late), 0);
    }

    fn allow(&self, timeline: &Timeline, now: Ticks, late: Ticks, earlier: Ticks) {
        let late = late.min(timeline.scale.ticks(MOST));
        self.as_of.store((now - late - earlier).max(BIRTH), Relaxed);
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
