//! `Limiter` as the harness sees it.

use std::sync::Arc;
use std::time::Duration;

use nextfree_loom::{Bucket, Bursty, Denied, Limiter, ManualClock, Policy, Rate, WarmingUp};

use crate::harness::{Answer, Op, Scenario};

pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub struct Subject {
    pub limiter: Limiter,
    pub clock: ManualClock,
    kind: Kind,
}

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Bursty,
    WarmingUp,
    Bucket,
    Stepped,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Bursty, Self::WarmingUp, Self::Bucket, Self::Stepped];

    /// `permits` in 2 s, with a burst that is `burst` permits or seconds where there is one.
    pub fn policy(self, permits: u64, burst: u64) -> Policy {
        let rate = Rate::new(permits, secs(2));
        match self {
            Self::Bursty => Bursty::new(rate).max_burst(secs(burst)).starting_full().into(),
            Self::WarmingUp => WarmingUp::new(rate, secs(4)).into(),
            Self::Bucket => Bucket::new(rate, burst).into(),
            Self::Stepped => Bucket::new(rate, burst).stepped().into(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    Full,
    /// Exactly one permit can be had.
    NearlyEmpty,
    InDebt,
    /// Full, and then paused.
    Paused,
}

impl Start {
    pub const ALL: [Self; 4] = [Self::Full, Self::NearlyEmpty, Self::InDebt, Self::Paused];
}

pub fn build(kind: Kind, start: Start) -> Subject {
    let clock = ManualClock::new();
    let limiter = Limiter::with_clock(kind.policy(2, 3), &clock).unwrap();
    clock.set(secs(10));
    match (start, kind) {
        (Start::Full, _) => {}
        (Start::Paused, _) => {
            // So that a racing `reset` finds the very state that it would write.
            limiter.reset();
            limiter.pause_for(secs(2));
        }
        (Start::InDebt, _) => _ = limiter.reserve(4),
        (_, Kind::WarmingUp) => clock.advance(limiter.reserve(1) + limiter.wait_time(1)),
        _ => _ = limiter.try_acquire_up_to(limiter.available() as u64 - 1),
    }
    Subject { limiter, clock, kind }
}

pub fn scenario(kind: Kind, start: Start, threads: &[&[Op<Subject>]]) -> Scenario<Subject> {
    Scenario {
        name: format!("{kind:?}, {start:?}"),
        build: Arc::new(move || build(kind, start)),
        threads: threads.iter().map(|ops| ops.to_vec()).collect(),
        probe: |it| describe(&it.limiter, &it.clock),
        bound: None,
    }
}

/// The balance, the ticket, the warmth, the rate and the burst, as far as a user can see them.
pub fn describe(limiter: &Limiter, clock: &ManualClock) -> Vec<i128> {
    let mut state = vec![limiter.available().into(), nanos(limiter.reserve(6))];
    state.push(nanos(limiter.wait_time(1)));
    clock.advance(secs(1_000));
    state.push(limiter.available().into());
    state.push(limiter.rate().as_per_second().to_bits().into());
    state
}

fn nanos(wait: Duration) -> i128 {
    wait.as_nanos() as i128
}

pub fn firm(firm: impl Into<i128>) -> Answer {
    Answer { firm: firm.into(), estimate: 0 }
}

pub fn estimate(estimate: impl Into<i128>) -> Answer {
    Answer { firm: 0, estimate: estimate.into() }
}

pub fn done(call: impl FnOnce()) -> Answer {
    call();
    Answer::default()
}

pub const REFUSED: i128 = -1;

pub fn booked(result: Result<Duration, Denied>) -> Answer {
    match result {
        Ok(wait) => firm(nanos(wait)),
        Err(denied) => Answer { firm: REFUSED, estimate: denied.retry_after().map_or(-1, nanos) },
    }
}

pub fn tried(result: Result<(), Denied>) -> Answer {
    booked(result.map(|()| Duration::ZERO))
}

type Call = Op<Subject>;

pub const TRY: Call = Op("try", |it| tried(it.limiter.try_acquire(1)));
pub const TRY_TWO: Call = Op("try two", |it| tried(it.limiter.try_acquire(2)));
pub const UP_TO: Call = Op("up to", |it| firm(it.limiter.try_acquire_up_to(2)));
pub const RESERVE: Call = Op("reserve", |it| booked(Ok(it.limiter.reserve(2))));
pub const WITHIN: Call = Op("reserve within", |it| booked(it.limiter.reserve_within(1, secs(2))));
pub const AVAILABLE: Call = Op("available", |it| estimate(it.limiter.available()));
pub const WAIT_TIME: Call = Op("wait time", |it| estimate(nanos(it.limiter.wait_time(2))));
pub const REFUND: Call = Op("refund", |it| done(|| it.limiter.refund(2)));
pub const PAUSE: Call = Op("pause", |it| done(|| it.limiter.pause_for(secs(5))));
pub const BACK_OFF: Call = Op("back off", |it| done(|| it.limiter.back_off(secs(4))));
pub const RESUME: Call = Op("resume", |it| done(|| it.limiter.resume()));
pub const CAP: Call = Op("cap", |it| done(|| it.limiter.cap_available(1)));
pub const RESET: Call = Op("reset", |it| done(|| it.limiter.reset()));
pub const SET_RATE: Call =
    Op("set rate", |it| done(|| it.limiter.set_rate(Rate::new(4, secs(2))).unwrap()));
pub const RECONFIGURE: Call =
    Op("reconfigure", |it| done(|| it.limiter.reconfigure(it.kind.policy(2, 2)).unwrap()));
pub const SLOW_DOWN: Call =
    Op("slow down", |it| done(|| it.limiter.reconfigure(it.kind.policy(1, 5)).unwrap()));
pub const ADVANCE: Call = Op("clock advances", |it| done(|| it.clock.advance(secs(2))));
pub const STEP_BACK: Call = Op("clock steps back", |it| done(|| it.clock.set(secs(7))));
pub const IDLE: Call = Op("clock leaps", |it| done(|| it.clock.advance(secs(60))));
