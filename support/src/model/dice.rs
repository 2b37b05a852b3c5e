//! Turns arbitrary bytes into valid settings, and into calls that aim at a limiter's boundaries.

use std::time::Duration;

use nextfree::{Bucket, Bursty, Policy, Rate, WarmingUp};

use super::calls::{Call, Subject};
use super::exact::{YEAR, interval, span};

const FASTEST: u64 = 8_000_000_000;
const NANO: Duration = Duration::from_nanos(1);
/// The clock stays within what the contract promises.
const LIFETIME: Duration = Duration::from_secs(30 * YEAR.as_secs());

/// Rolls zeros once the bytes run out.
#[derive(Debug)]
pub struct Dice<'a>(pub &'a [u8]);

impl Dice<'_> {
    pub fn is_spent(&self) -> bool {
        self.0.is_empty()
    }

    pub fn below(&mut self, sides: usize) -> usize {
        usize::from(self.0.split_off_first().copied().unwrap_or(0)) % sides
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// From 0 to `most`, with every number of digits about as likely.
    pub fn up_to(&mut self, most: u64) -> u64 {
        let bits = self.below(65 - most.leading_zeros() as usize);
        let random = (0..bits.div_ceil(8)).fold(0, |it, _| it << 8 | self.below(256) as u128);
        ((1 << bits >> 1 | random & ((1 << bits) - 1)) as u64).min(most)
    }

    pub fn span_up_to(&mut self, most: Duration) -> Duration {
        let any = Duration::from_nanos(self.up_to(most.as_nanos().try_into().unwrap_or(u64::MAX)));
        let round = Duration::from_millis(self.pick(&[1, 100, 1_000, 60_000, 86_400_000]));
        self.pick(&[any, any, round, round, most / 3, most]).min(most)
    }

    /// From one a year to 8e9/s.
    pub fn rate(&mut self) -> Rate {
        match self.below(8) {
            0 => Rate::per_second(self.pick(&[1, 3, 10, 100_000, 100_001, 999_999_937, FASTEST])),
            1 => {
                let (digits, places) = (self.up_to(FASTEST).max(1), self.below(8) as i32);
                Rate::per_second_f64(digits as f64 / 10f64.powi(places))
            }
            _ => {
                let period = self.span_up_to(YEAR).max(NANO);
                self.rate_per(period)
            }
        }
    }

    fn rate_per(&mut self, period: Duration) -> Rate {
        let most = self.pick(&[12, 1_000, u64::MAX]).min(8 * period.as_nanos() as u64);
        Rate::new(self.up_to(most).max(1), period)
    }

    pub fn policy(&mut self) -> Policy {
        let period = self.span_up_to(YEAR).max(NANO);
        let rate = Rate::new(1, period);
        let factor = self.pick(&[3.0, 3.0, 1.0, 1.1, 2.0, 10.0]);
        let kinds = [
            Bursty::new(rate).into(),
            Bucket::new(rate, 1).into(),
            Bucket::new(rate, 1).stepped().into(),
            WarmingUp::new(rate, Duration::ZERO).into(),
        ];
        let kind = self.pick(&kinds);
        match self.policy_like(kind) {
            Policy::WarmingUp(it) => {
                let period = self.time_at(it.rate()).min(4 * YEAR);
                WarmingUp::new(it.rate(), period).cold_factor(factor).into()
            }
            policy => policy,
        }
    }

    /// One that a limiter with the policy `old` can change to.
    fn policy_like(&mut self, old: Policy) -> Policy {
        let rate = self.rate_for(old);
        match old {
            Policy::Bursty(_) => {
                let new = Bursty::new(rate).max_burst(self.time_at(rate).min(4 * YEAR));
                self.pick(&[new, new.starting_full()]).into()
            }
            Policy::WarmingUp(old) => {
                WarmingUp::new(rate, old.period()).cold_factor(old.get_cold_factor()).into()
            }
            Policy::Bucket(old) => {
                let most: u64 = (span(4 * YEAR) / interval(rate)).to_integer().try_into().unwrap();
                let (few, many) = (self.up_to(20), self.up_to(most));
                let capacity = self.pick(&[few, few, many, many, most]).clamp(1, most);
                let start = self.up_to(capacity);
                let new = Bucket::new(rate, capacity).starting_with(self.pick(&[start, capacity]));
                if old.is_stepped() { new.stepped() } else { new }.into()
            }
            _ => panic!("no dice for {old:?}"),
        }
    }

    pub fn rate_for(&mut self, policy: Policy) -> Rate {
        match policy {
            Policy::Bucket(it) if it.is_stepped() => self.rate_per(it.rate().period()),
            _ => self.rate(),
        }
    }

    /// Mostly the time that a few permits take.
    pub fn time_at(&mut self, rate: Rate) -> Duration {
        let quarters = self.up_to(100) as f64;
        match self.below(4) {
            0 => self.span_up_to(5 * YEAR),
            _ => Duration::from_secs_f64(quarters / 4.0 / rate.as_per_second()),
        }
    }

    /// Mostly a few, or just about what there is.
    pub fn permits(&mut self, subject: &Subject) -> u64 {
        let available = subject.limiter.available().max(1) as u64;
        match self.below(32) {
            0 => self.pick(&[0, 0, 1 << 63, u64::MAX]),
            1 => self.up_to(u64::MAX),
            2..6 => self.up_to(subject.limiter.rate().permits().unwrap_or(1_000)),
            6..10 => self.up_to(available),
            10..18 => available + self.pick(&[0, 1]),
            _ => self.pick(&[1, 1, 1, 2, 3, 7]),
        }
    }

    /// Mostly the wait for `permits`, give or take a nanosecond.
    pub fn patience(&mut self, subject: &Subject, permits: u64) -> Duration {
        let wait = subject.limiter.wait_time(permits);
        let any = self.time_at(subject.limiter.rate());
        self.pick(&[wait, wait, wait.saturating_sub(NANO), wait + NANO, any, any])
    }

    pub fn call(&mut self, subject: &Subject) -> Call {
        let (limiter, permits) = (&subject.limiter, self.permits(subject));
        // Long sleeps would use up the lifetime in the first few calls.
        let time_left = (LIFETIME - subject.clock.now()) / 2;
        let may_sleep = limiter.wait_time(permits) <= time_left;
        match self.below(40) {
            0..5 => Call::Try(permits),
            5..7 => Call::UpTo(permits),
            7 if may_sleep => Call::Acquire(permits),
            7..10 => Call::Reserve(permits),
            10 if may_sleep => Call::AcquireWithin(permits, self.patience(subject, permits)),
            10..14 => Call::ReserveWithin(permits, self.patience(subject, permits)),
            14..17 => Call::Available,
            17..20 => Call::WaitTime(permits),
            20..23 => Call::Refund(permits),
            23..25 => Call::Pause(self.time_at(limiter.rate())),
            25 => Call::Reset,
            26 => Call::SetRate(self.rate_for(limiter.policy())),
            27 => Call::Reconfigure(self.policy_like(limiter.policy())),
            // Nothing else would bring it back.
            _ if limiter.wait_time(1) > time_left && self.below(2) == 0 => Call::Reset,
            _ => Call::Advance(self.patience(subject, permits).min(time_left)),
        }
    }
}
