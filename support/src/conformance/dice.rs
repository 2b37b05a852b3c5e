//! Turns arbitrary bytes into valid settings, and into calls that aim at a limit's boundaries.

use std::time::Duration;

use nextfree::{Bucket, Bursty, Policy, Rate, WarmingUp, Window};

use super::calls::{Call, Verb};
use super::holders::Holder;
use super::subject::Subject;
use crate::model::exact::{YEAR, duration, interval, span, whole};
use crate::model::{Kind, Model, Scope, with_rate};

const FASTEST: u64 = 8_000_000_000;
const DAY: Duration = Duration::from_secs(86_400);
const NANO: Duration = Duration::from_nanos(1);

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
        let most = self.pick(&[12, 1_000, u64::MAX]).min(most_per(period));
        Rate::new(self.up_to(most).max(1), period)
    }

    /// Any but a window.
    pub fn policy(&mut self) -> Policy {
        let kind = self.pick(&[Kind::Bursty, Kind::WarmingUp, Kind::Bucket, Kind::Stepped]);
        self.any_policy(kind)
    }

    /// As often an everyday one, where events coincide, as one from the whole range.
    pub fn policy_of(&mut self, kind: Kind) -> Policy {
        if self.below(2) == 0 {
            return self.any_policy(kind);
        }
        let period = Duration::from_secs(self.pick(&[1, 1, 60]));
        let rate = Rate::new(self.pick(&[1, 3, 10, 100, 1_000]), period);
        let (bursty, bucket) =
            (Bursty::new(rate), Bucket::new(rate, self.pick(&[1, 10, 100, 5_000])));
        match kind {
            Kind::Bursty => self.pick(&[bursty, bursty.starting_full()]).into(),
            Kind::WarmingUp => WarmingUp::new(rate, period * self.pick(&[1, 4])).into(),
            Kind::Bucket => bucket.into(),
            Kind::Stepped => bucket.stepped().into(),
            Kind::Fixed => Window::fixed(rate).into(),
            Kind::Sliding => Window::sliding(rate).into(),
        }
    }

    fn any_policy(&mut self, kind: Kind) -> Policy {
        let period = match kind.is_window() {
            true => self.span_up_to(DAY).max(Duration::from_millis(1)),
            false => self.span_up_to(YEAR).max(NANO),
        };
        let rate = Rate::new(1, period);
        let of_kind = match kind {
            Kind::Bursty => Bursty::new(rate).into(),
            Kind::Bucket => Bucket::new(rate, 1).into(),
            Kind::Stepped => Bucket::new(rate, 1).stepped().into(),
            Kind::Fixed => Window::fixed(rate).offset(self.span_up_to(2 * period)).into(),
            Kind::Sliding => Window::sliding(rate).into(),
            Kind::WarmingUp => {
                let (rate, factor) = (self.rate(), self.pick(&[3.0, 3.0, 1.0, 1.1, 2.0, 10.0]));
                let period = self.time_at(rate).min(4 * YEAR);
                return WarmingUp::new(rate, period).cold_factor(factor).into();
            }
        };
        self.policy_like(of_kind)
    }

    /// One that a limit with the policy `old` can change to. Mostly it is near, so little is rounded.
    fn next_policy(&mut self, old: Policy) -> Policy {
        if self.below(4) == 0 {
            return self.policy_like(old);
        }
        let new = with_rate(old, self.rate_near(old));
        let new = match new {
            Policy::Bucket(it) => {
                let bucket = Bucket::new(it.rate(), self.near(it.capacity()));
                if it.is_stepped() { bucket.stepped() } else { bucket }.into()
            }
            _ => new,
        };
        if Model::is_valid(new) { new } else { old }
    }

    fn near(&mut self, number: u64) -> u64 {
        let (times, over) = self.pick(&[(1, 1), (2, 1), (1, 2), (10, 1), (1, 10), (3, 2)]);
        (number.saturating_mul(times) / over).max(1)
    }

    fn rate_near(&mut self, policy: Policy) -> Rate {
        let (rate, period) = (policy.rate(), policy.rate().period());
        let near = |permits| Rate::new(self.near(permits).min(most_per(period)), period);
        rate.permits().map_or(rate, near)
    }

    fn policy_like(&mut self, old: Policy) -> Policy {
        let rate = self.rate_for(old);
        match old {
            Policy::Bursty(_) => {
                let new = Bursty::new(rate).max_burst(self.time_at(rate).min(4 * YEAR));
                self.pick(&[new, new.starting_full()]).into()
            }
            Policy::Bucket(old) => {
                let most: u64 = (span(4 * YEAR) / interval(rate)).to_integer().try_into().unwrap();
                let (few, many) = (self.up_to(20), self.up_to(most));
                let capacity = self.pick(&[few, few, many, many, most]).clamp(1, most);
                let start = self.up_to(capacity);
                let new = Bucket::new(rate, capacity).starting_with(self.pick(&[start, capacity]));
                if old.is_stepped() { new.stepped() } else { new }.into()
            }
            _ => with_rate(old, rate),
        }
    }

    fn rate_for(&mut self, policy: Policy) -> Rate {
        let period = policy.rate().period();
        match Kind::of(policy) {
            Kind::Stepped => self.rate_per(period),
            Kind::Fixed | Kind::Sliding => {
                let most = self.pick(&[5, 100, 1_000_000]);
                Rate::new(self.up_to(most).max(1), period)
            }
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
        let available = subject.available().max(1) as u64;
        let permits = match self.below(32) {
            0 => self.pick(&[0, 0, 1 << 63, u64::MAX]),
            1 => self.up_to(u64::MAX),
            2..6 => self.up_to(subject.rate().permits().unwrap_or(1_000)),
            6..10 => self.up_to(available),
            10..18 => available + self.pick(&[0, 1]),
            _ => self.pick(&[1, 1, 1, 2, 3, 7]),
        };
        // The model counts each window that a request is spread over.
        let limit = subject.rate().permits().filter(|_| subject.kind().is_window());
        limit.map_or(permits, |limit| permits.min(2 * limit + 1))
    }

    /// The time that a few permits take, or a part of the burst.
    fn time_for(&mut self, subject: &Subject) -> Duration {
        let burst = match subject.policy() {
            Policy::Bursty(it) => it.get_max_burst(),
            Policy::WarmingUp(it) => it.period(),
            Policy::Bucket(it) => duration(&(interval(it.rate()) * whole(it.capacity()))),
            window => window.rate().period(),
        };
        let few = self.time_at(subject.rate());
        self.pick(&[few, few, few, few, burst / 64, burst / 4, burst / 2, burst])
    }

    /// Mostly the wait for `permits`, give or take a nanosecond.
    pub fn patience(&mut self, subject: &Subject, permits: u64) -> Duration {
        let wait = subject.wait_time(permits).min(40 * YEAR);
        let any = self.time_for(subject);
        self.pick(&[wait, wait, wait.saturating_sub(NANO), wait + NANO, any, any])
    }

    /// One that the subject's holder has, and that doesn't block for ever.
    pub fn call(&mut self, subject: &Subject) -> Call {
        let call = in_reach(subject.holder, self.any_call(subject));
        let is_possible = subject.holder.has(call.verb(), subject.kind()) && subject.can_play(call);
        if is_possible { call } else { Call::Try(1) }
    }

    fn any_call(&mut self, subject: &Subject) -> Call {
        let time_left = subject.time_left();
        if let Some(call) = self.follow_up(subject, time_left) {
            return call;
        }
        let permits = self.permits(subject);
        let has_table = subject.holder.has(Verb::PauseTable, subject.kind());
        let scope = self.pick(&[Scope::Own, if has_table { Scope::Table } else { Scope::Own }]);
        let policy = subject.policy();
        match self.below(64) {
            0..5 => Call::Try(permits),
            5..7 => Call::UpTo(permits),
            7 => Call::Acquire(permits),
            8 => Call::AcquireWithin(permits, self.patience(subject, permits)),
            9..12 => Call::Request(permits.max(1), Duration::MAX),
            12 => Call::Request(permits.max(1), self.patience(subject, permits)),
            13..16 => Call::Reserve(permits),
            16..19 => Call::ReserveWithin(permits, self.patience(subject, permits)),
            19 => self.pick(&[Call::Available, Call::Status]),
            20 => Call::WaitTime(permits),
            21 if self.below(4) == 0 => Call::Unlimit,
            21 => Call::TryInVain(permits.max(1)),
            22..26 => Call::Refund(permits),
            26..31 if !subject.grants().is_empty() => self.settle(subject, permits),
            31 | 32 => Call::Cap(self.pick(&[0, 1, permits / 2, permits])),
            33..36 => Call::Pause(scope, self.time_for(subject).min(time_left)),
            36 => Call::Pause(scope, self.pick(&[Duration::MAX, Duration::MAX, Duration::ZERO])),
            37 | 38 => Call::BackOff(scope, self.time_for(subject).min(time_left)),
            39 => Call::Resume(scope),
            40..44 if subject.paused_for().is_some() => Call::Resume(scope),
            44 => Call::Reset,
            45 if self.below(4) == 0 => Call::SetRate(self.rate_for(policy)),
            45 => Call::SetRate(self.rate_near(subject.configured())),
            46..49 => Call::Reconfigure(self.next_policy(subject.configured())),
            49 => Call::Restart(self.time_for(subject).min(time_left), policy),
            50 => Call::Restart(Duration::ZERO, self.pick(&[policy, subject.built_with])),
            51..55 if subject.holder.has(Verb::Switch, subject.kind()) => {
                let other = self.next_policy(policy);
                let to = self.pick(&[None, Some(other), Some(other), Some(subject.built_with)]);
                self.pick(&[
                    Call::Switch(to, permits.max(1)),
                    Call::Switch(to, 1),
                    Call::Peek(other),
                ])
            }
            55..58 if subject.paused_for().is_some() => Call::ReserveWithin(permits, time_left),
            // Nothing else would bring it back.
            _ if subject.wait_time(1) > time_left => {
                self.pick(&[Call::Reset, Call::Resume(scope), Call::Resume(scope)])
            }
            _ => Call::Advance(self.patience(subject, permits).min(time_left)),
        }
    }

    /// What a caller does next: comes back when it was told to, or cancels its booking.
    fn follow_up(&mut self, subject: &Subject, time_left: Duration) -> Option<Call> {
        let roll = self.below(4);
        match *subject.history() {
            [.., (call @ Call::Try(_), refusal), (Call::Advance(by), _)]
                if refusal.retry_after() == Some(by) =>
            {
                Some(call)
            }
            [.., (Call::Try(_), refusal)] if roll == 1 => {
                refusal.retry_after().filter(|&it| it <= time_left).map(Call::Advance)
            }
            [.., (call, answer)] if roll == 1 && !call.blocks() => {
                call.grant(answer).map(|(permits, _)| Call::Refund(permits))
            }
            _ => None,
        }
    }

    /// One of the last few grants, up or down.
    fn settle(&mut self, subject: &Subject, permits: u64) -> Call {
        let grants = subject.grants();
        let (grant, charged) = self.pick(&grants[grants.len().saturating_sub(3)..]);
        let (less, more) = (self.up_to(charged), charged.saturating_add(permits));
        Call::Settle(grant, self.pick(&[0, less, less, more, more]))
    }
}

/// Keeps the spans in `call` to those that `holder` can tell exactly.
fn in_reach(holder: &Holder, call: Call) -> Call {
    let at_most = |most: Duration, span| match holder.has_doubles && span < Duration::MAX {
        true => most.min(span),
        false => span,
    };
    // Doubles have every nanosecond up to 104 days. A window also counts the permits in a pause.
    let (patience, pause) = (|it| at_most(100 * DAY, it), |it| holder.on_tick(at_most(DAY, it)));
    match call {
        Call::Advance(by) => Call::Advance(holder.on_tick(by)),
        Call::Pause(scope, span) => Call::Pause(scope, pause(span)),
        Call::BackOff(scope, span) => Call::BackOff(scope, pause(span)),
        Call::ReserveWithin(permits, span) => Call::ReserveWithin(permits, patience(span)),
        Call::AcquireWithin(permits, span) => Call::AcquireWithin(permits, patience(span)),
        Call::Request(permits, span) => Call::Request(permits, patience(span)),
        _ => call,
    }
}

fn most_per(period: Duration) -> u64 {
    8 * period.as_nanos() as u64
}
