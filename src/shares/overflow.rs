//! Keeps what doesn't fit in the bucket while a waiter is late.
//!
//! A `Limiter`'s queue does that in `queue::catch_up`. Here each class has a queue of its own, and
//! the calls of all of them are booked as of the time when the latest waiter should have run.

use std::time::Duration;

use crate::queue::{MOST_MADE_UP, TIMER_SLACK};

#[derive(Default)]
pub(super) struct Overflow {
    /// For each class, when its first waiter is to look again, and how much lateness is made up for.
    alarms: Vec<Option<(Duration, Duration)>>,
    /// More than the slack is made up for only if it has happened a moment ago too.
    is_usual_until: Duration,
    /// Calls are booked `as_of` one time `until` another.
    as_of: Duration,
    until: Duration,
}

impl Overflow {
    pub(super) fn new(classes: usize) -> Self {
        Self { alarms: vec![None; classes], ..Self::default() }
    }

    pub(super) fn note_sleep(&mut self, class: usize, now: Duration, wait: Duration) {
        let most = if now < self.is_usual_until { MOST_MADE_UP } else { TIMER_SLACK };
        self.alarms[class] = Some((now + wait, most));
    }

    pub(super) fn note_look(&mut self, class: usize, now: Duration) {
        self.alarms[class].take_if(|(due, _)| *due <= now);
    }

    /// The bucket is full `now`. A class that no longer `has_waiter` isn't late.
    pub(super) fn note_full(&mut self, now: Duration, has_waiter: impl Fn(usize) -> bool) {
        for (class, alarm) in self.alarms.iter_mut().enumerate() {
            let Some((due, most)) = alarm.filter(|it| it.0 < now) else { continue };
            if now - due > MOST_MADE_UP || !has_waiter(class) {
                *alarm = None;
                continue;
            } else if now - due > TIMER_SLACK {
                self.is_usual_until = now + MOST_MADE_UP;
            }
            let late = most.min(now - due);
            let from = now - late;
            // What one class has left for another must last until that one's next turn.
            let kept = match () {
                () if from > self.until => from,
                () if now + late > self.until => self.as_of.max(from.saturating_sub(late)),
                () => self.as_of,
            };
            (self.as_of, self.until) = (kept.min(from), self.until.max(now + late));
        }
    }

    /// The time as of which to book a call that is made `now`, if that is earlier.
    pub(super) fn as_of(&self, now: Duration) -> Option<Duration> {
        (now < self.until).then_some(self.as_of.max(now.saturating_sub(MOST_MADE_UP)))
    }
}
