//! The model of a window: an exact log of every permit, with no cells and no tickets.
//!
//! It holds a limiter between two bounds. No span, or no period of a fixed window, has more than the
//! limit. And no wait is longer than if permits came back 1/64 of a period late.

use std::time::Duration;

use nextfree::{Grant, Limiter, ManualClock, Rate, Window};

use super::Dice;

const NANO: Duration = Duration::from_nanos(1);

#[derive(Debug)]
struct Charge {
    due: Duration,
    permits: u64,
    grant: Option<Grant>,
}

#[derive(Debug)]
pub struct WindowCheck {
    limiter: Limiter,
    clock: ManualClock,
    window: Window,
    limit: u64,
    charges: Vec<Charge>,
    pause_end: Duration,
    /// Bookings for the future leave gaps that the lower bound doesn't know of, until this.
    gaps_until: Duration,
}

impl WindowCheck {
    pub fn new(dice: &mut Dice) -> Self {
        let period = dice.span_up_to(Duration::from_secs(86_400)).max(Duration::from_millis(1));
        let most = dice.pick(&[5, 100, 1_000_000]);
        let (limit, clock) = (dice.up_to(most).max(1), ManualClock::new());
        let (rate, offset) = (Rate::new(limit, period), dice.span_up_to(2 * period));
        let window = dice.pick(&[Window::sliding(rate), Window::fixed(rate).offset(offset)]);
        clock.set(dice.span_up_to(9 * period));
        let limiter = Limiter::with_clock(window, &clock).unwrap();
        let (pause_end, gaps_until) = (Duration::ZERO, Duration::ZERO);
        Self { limiter, clock, window, limit, charges: Vec::new(), pause_end, gaps_until }
    }

    fn period(&self) -> Duration {
        self.window.rate().period()
    }

    pub fn play(&mut self, dice: &mut Dice) {
        let (any, rest) = (dice.up_to(self.limit), self.limiter.available().max(0) as u64);
        let permits = dice.pick(&[1, 1, any, any, rest, rest + 1]).clamp(1, self.limit);
        let (now, wait) = (self.clock.now(), self.limiter.wait_time(permits));
        self.check_wait(permits, wait);
        match dice.below(24) {
            0..8 => match self.limiter.try_acquire(permits) {
                Ok(()) => self.charge(now + wait, permits, None),
                Err(denied) => assert_eq!(denied.retry_after(), Some(wait), "{self:?}"),
            },
            8 => {
                let taken = self.limiter.try_acquire_up_to(permits);
                assert_eq!(taken, permits.min(rest), "{self:?}");
                self.charge(now, taken, None);
            }
            9 | 10 => {
                assert_eq!(self.limiter.reserve(permits), wait);
                self.charge(now + wait, permits, None);
            }
            11..14 => {
                let grant = self.limiter.request(permits).wait().unwrap();
                self.charge(self.clock.now(), permits, Some(grant));
            }
            14 | 15 => self.settle(dice),
            16 if dice.below(4) == 0 => {
                let pause = dice.span_up_to(2 * self.period());
                self.limiter.pause_for(pause);
                self.pause_end = self.pause_end.max(now + pause);
            }
            17 => assert_eq!(
                self.limiter.try_acquire(self.limit + 1).unwrap_err().retry_after(),
                None
            ),
            _ => {
                let (cell, any) = (self.period() / 64, dice.span_up_to(self.period()));
                self.clock.advance(dice.pick(&[
                    cell,
                    cell,
                    cell / 3,
                    any,
                    wait,
                    wait.saturating_sub(NANO),
                ]));
            }
        }
    }

    /// Settles a grant down, which counts as if it had been that small from the start.
    fn settle(&mut self, dice: &mut Dice) {
        let index = self.charges.len().saturating_sub(1 + dice.below(6));
        let counts =
            self.charges.get(index).is_some_and(|it| self.clock.now() < self.end_of(it.due));
        if let Some(Charge { grant: Some(grant), permits, .. }) = self.charges.get_mut(index) {
            let used = if counts { dice.up_to(*permits) } else { 0 };
            grant.settle(&self.limiter, used);
            *permits = if counts { used } else { *permits };
        }
    }

    /// When the permits that fall due at `due` stop counting.
    fn end_of(&self, due: Duration) -> Duration {
        if self.window.is_sliding() {
            return due + self.period();
        }
        let (period, offset) = (self.period().as_nanos(), self.window.get_offset().as_nanos());
        let into = (due.as_nanos() + period - offset % period) % period;
        due + Duration::from_nanos((period - into) as u64)
    }

    /// The permits that count at `instant`, if each counts for `late` too long.
    fn counted_at(&self, instant: Duration, late: Duration) -> u64 {
        let counts = |it: &&Charge| it.due <= instant && instant < self.end_of(it.due) + late;
        self.charges.iter().filter(counts).map(|charge| charge.permits).sum()
    }

    fn charge(&mut self, due: Duration, permits: u64, grant: Option<Grant>) {
        assert!(permits == 0 || due >= self.pause_end, "in a pause: {self:?}");
        if due > self.clock.now() {
            self.gaps_until = self.gaps_until.max(due + 2 * self.period());
        }
        self.charges.push(Charge { due, permits, grant });
        for instant in self.charges.iter().map(|it| it.due).filter(|&it| it >= due) {
            assert!(
                self.counted_at(instant, Duration::ZERO) <= self.limit,
                "at {instant:?}: {self:?}"
            );
        }
    }

    fn check_wait(&self, permits: u64, wait: Duration) {
        let (now, late) =
            (self.clock.now(), self.period() / 64 * u32::from(self.window.is_sliding()));
        if !wait.is_zero() && now >= self.gaps_until && now + wait > self.pause_end {
            let counted = self.counted_at(now + wait - NANO, late);
            assert!(counted + permits > self.limit, "{permits} wait {wait:?} in vain: {self:?}");
        }
    }
}
