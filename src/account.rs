//! The verbs, written once for every policy and every place that a state can live.

use std::time::Duration;

use crate::Denied;
use crate::engine::{Decide, Engine};
use crate::rules::{Booking, Rules, State};
use crate::unit::Ticks;

/// A state under an engine's rules. [`Limiter`](crate::Limiter) documents the verbs.
pub(crate) trait Account {
    fn engine(&self) -> &Engine;

    /// Applies `decide` to the state as one atomic step.
    fn update<T>(&self, decide: impl Decide<T>) -> T;

    fn read<T>(&self, look: impl Fn(&Rules<'_>, State) -> T + Copy) -> T {
        self.update(move |rules, state| (state, look(rules, state)))
    }

    fn write(&self, change: impl Fn(&Rules<'_>, State) -> State + Copy) {
        self.update(move |rules, state| (change(rules, state), ()));
    }

    #[inline(always)]
    fn book(&self, permits: u64, max_wait: Duration) -> Booked {
        if permits == 0 {
            return Ok((0, Duration::ZERO));
        }
        self.update(booking(self.engine(), permits, max_wait))
    }

    /// [`Engine::try_acquire`] is the same, and faster where the word is at hand.
    #[cfg(feature = "keyed")]
    #[inline(never)]
    fn try_acquire(&self, permits: u64) -> Result<(), Denied> {
        self.book(permits, Duration::ZERO).map(drop)
    }

    fn try_acquire_up_to(&self, permits: u64) -> u64 {
        self.update(move |rules, state| {
            match rules.available(state).clamp(0, permits.into()) as u64 {
                0 => (state, 0),
                taken => (rules.book(state, taken).state, taken),
            }
        })
    }

    fn reserve_within(&self, permits: u64, max_wait: Duration) -> Result<Duration, Denied> {
        self.book(permits, max_wait).map(|(_, wait)| wait)
    }

    fn acquire_within(&self, permits: u64, max_wait: Duration) -> Result<Duration, Denied> {
        let (since, wait) = self.book(permits, max_wait)?;
        self.engine().timeline.sleep(since, wait);
        Ok(wait)
    }

    fn reserve(&self, permits: u64) -> Duration {
        unrefused(self.reserve_within(permits, Duration::MAX))
    }

    fn acquire(&self, permits: u64) -> Duration {
        unrefused(self.acquire_within(permits, Duration::MAX))
    }

    fn available(&self) -> i64 {
        let available = self.read(|rules, state| rules.available(state));
        available.clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    fn wait_time(&self, permits: u64) -> Duration {
        if permits == 0 {
            return Duration::ZERO;
        }
        let scale = self.engine().timeline.scale;
        self.read(move |rules, state| scale.wait(rules.now, rules.book(state, permits).due))
    }

    fn refund(&self, permits: u64) {
        self.write(move |rules, state| rules.refund(state, permits));
    }
}

/// When a booking was made and how long its wait is, or the refusal.
pub(crate) type Booked = Result<(Ticks, Duration), Denied>;

/// Books `permits`, at least one, if they are due within `max_wait`.
#[inline(always)]
pub(crate) fn booking(engine: &Engine, permits: u64, max_wait: Duration) -> impl Decide<Booked> {
    #[inline(always)]
    move |rules: &Rules<'_>, old: State| {
        let (now, Booking { state, due }) = (rules.now, rules.book(old, permits));
        if due <= now {
            return (state, Ok((now, Duration::ZERO)));
        }
        let scale = engine.timeline.scale;
        let (denied, patience) = if max_wait.is_zero() {
            (Denied::until(now, due, scale), 0)
        } else {
            match scale.wait(now, due) {
                wait if wait <= max_wait => return (state, Ok((now, wait))),
                wait => (Denied::after(wait - max_wait), scale.ticks(max_wait)),
            }
        };
        let possible = rules.could_grant(permits, patience);
        (old, Err(if possible { denied } else { Denied::NEVER }))
    }
}

/// Waits saturate far below `Duration::MAX`, so a caller with that much patience is never refused.
fn unrefused(booked: Result<Duration, Denied>) -> Duration {
    booked.unwrap_or(Duration::MAX)
}
