//! Holds `Sharded` between two bounds: its bucket's envelope, and an exact bucket of 15/16 the size.

use std::time::Duration;

use nextfree::{Bucket, ManualClock, Rate, Sharded};

use super::exact::{YEAR, interval, span, whole};
use super::{Answer, Call, Dice, Envelope, Model};

#[derive(Debug)]
pub struct ShardedCheck {
    sharded: Sharded,
    clock: ManualClock,
    capacity: u64,
    envelope: Envelope,
    /// Charged for all that the sharded bucket grants, so it can never hold more.
    least: Model,
}

impl ShardedCheck {
    pub fn new(dice: &mut Dice) -> Self {
        let rate = dice.rate();
        let most: u64 = (span(4 * YEAR) / interval(rate)).to_integer().try_into().unwrap();
        let capacity = (500 + dice.up_to(most)).min(most);
        let start = capacity - dice.up_to(capacity);
        let clock = ManualClock::new();
        let bucket = Bucket::new(rate, capacity).starting_with(start);
        let sharded = Sharded::with_clock(bucket, &clock).unwrap();
        assert_eq!(sharded.available(), start as i64);
        let (envelope, least) = (Envelope::default(), smaller(rate, capacity, start));
        Self { sharded, clock, capacity, envelope, least }
    }

    pub fn play(&mut self, dice: &mut Dice) {
        let available = self.sharded.available();
        let (any, all) = (dice.up_to(self.capacity), available.max(0) as u64);
        let permits = dice.pick(&[
            1,
            1,
            7,
            any,
            any,
            all,
            all + 1,
            reliable(self.capacity),
            self.capacity,
            u64::MAX,
        ]);
        match dice.below(12) {
            0..7 => self.take(permits, available),
            7 => {
                self.sharded.refund(permits);
                self.least.refund(permits);
                self.note(Call::Refund(permits), Answer::Done);
            }
            8 => self.change(dice, available),
            _ => {
                self.advance(dice.time_at(self.sharded.rate()).saturating_mul(dice.pick(&[1, 100])))
            }
        }
        let available = i128::from(self.sharded.available());
        let least = self.least.view().available(&whole(0)) - 1;
        assert!((least..=self.capacity.into()).contains(&available), "{available} in {self:?}");
    }

    fn take(&mut self, permits: u64, available: i64) {
        let Err(denied) = self.sharded.try_acquire(permits) else {
            self.least.take(permits);
            return self.note(Call::Try(permits), Answer::Wait(Duration::ZERO));
        };
        assert_eq!(denied.retry_after().is_none(), permits > self.capacity, "{self:?}");
        if permits > reliable(self.capacity) {
            return;
        }
        let wait = denied.retry_after().unwrap();
        let stays_away =
            permits == 1 && self.sharded.rate().as_per_second() >= 3.2e6 && wait.as_micros() <= 10;
        assert!(permits as i64 > available || stays_away, "refused {permits}: {self:?}");
        if self.clock.now() + wait < 30 * YEAR {
            self.advance(wait - Duration::from_nanos(1));
            assert!(self.sharded.try_acquire(permits).is_err(), "{permits} came early: {self:?}");
            self.advance(Duration::from_nanos(1));
            assert!(self.sharded.available() >= permits as i64, "{permits} came late: {self:?}");
        }
    }

    fn change(&mut self, dice: &mut Dice, available: i64) {
        let (other, rate) = (dice.up_to(self.capacity.saturating_mul(4)).max(1), dice.rate());
        let capacity = dice.pick(&[self.capacity, other]);
        // A change rounds by what the two rates earn in a nanosecond, and the wait is rounded too.
        let (old, new) = (self.sharded.rate().as_per_second(), rate.as_per_second());
        let next_in = self.sharded.wait_time(available.max(0) as u64 + 1).as_secs_f64();
        let is_next_within_rounding = next_in * old <= (2.0 * old + new) * 1e-9;
        if self.sharded.reconfigure(Bucket::new(rate, capacity)).is_ok() {
            let kept =
                (i128::from(available) + i128::from(capacity) - i128::from(self.capacity)).max(0);
            // At the highest rates, the tick that a change may round by is a permit.
            let gained = i128::from(self.sharded.available()) - kept;
            assert!(
                gained == 0 || gained == 1 && (new > 1e3 || is_next_within_rounding),
                "{capacity} for {self:?}"
            );
            (self.capacity, self.envelope) = (capacity, Envelope::default());
            self.least = smaller(rate, capacity, kept as u64);
        }
    }

    fn advance(&mut self, by: Duration) {
        let by = by.min(30 * YEAR - self.clock.now());
        self.clock.advance(by);
        self.least.advance(by);
    }

    fn note(&mut self, call: Call, answer: Answer) {
        let bucket = Bucket::new(self.sharded.rate(), self.capacity);
        self.envelope.note(bucket.into(), self.clock.now(), call, answer);
    }
}

fn reliable(capacity: u64) -> u64 {
    capacity - capacity / 16
}

fn smaller(rate: Rate, capacity: u64, start: u64) -> Model {
    let capacity = reliable(capacity);
    Model::new(Bucket::new(rate, capacity).starting_with(start.min(capacity)).into())
}
