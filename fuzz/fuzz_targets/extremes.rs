//! Extreme settings, arguments and clocks: nothing panics, and the envelope holds.

#![no_main]

use std::hint::black_box;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nextfree::{Bucket, Bursty, Clock, Limiter, Policy, Rate, WarmingUp};
use nextfree_support::conformance::{Call, Dice, Envelope, put_to_limiter};
use nextfree_support::model::Scope;
use nextfree_support::model::exact::YEAR;

const MOST_CALLS: usize = 100;

fn count(dice: &mut Dice) -> u64 {
    let any = dice.up_to(u64::MAX);
    dice.pick(&[any, any, any, 1, 1, 2, 1 << 63, u64::MAX - any, u64::MAX])
}

fn span(dice: &mut Dice) -> Duration {
    let any = Duration::from_nanos(dice.up_to(u64::MAX));
    let edge = dice.pick(&[4, 32, 36, 584]) * YEAR;
    let huge = Duration::from_secs(count(dice));
    dice.pick(&[any, any, any, edge.saturating_sub(any), edge + any, huge, Duration::MAX])
}

fn float(dice: &mut Dice) -> f64 {
    let (any, modest) = (f64::from_bits(count(dice)), count(dice) as f64 / 1_000.0);
    dice.pick(&[any, any, modest, modest, 1.0, -0.0, 5e-324, f64::MAX, f64::INFINITY, f64::NAN])
}

fn rate(dice: &mut Dice, period: Duration) -> Rate {
    match dice.below(4) {
        0 => Rate::per_second_f64(float(dice)),
        1 => Rate::new(count(dice), span(dice)),
        _ => Rate::new(count(dice), period),
    }
}

/// It may be invalid. Reusing `period` lets a stepped bucket or a warm-up accept a change.
fn policy(dice: &mut Dice, period: Duration) -> Policy {
    let rate = rate(dice, period);
    let bursty = Bursty::new(rate).max_burst(span(dice));
    let warming = WarmingUp::new(rate, period);
    let full = Bucket::new(rate, count(dice));
    let bucket = full.starting_with(dice.up_to(full.capacity()));
    match dice.below(4) {
        0 => dice.pick(&[bursty, bursty.starting_full()]).into(),
        1 => [warming, warming.cold_factor(float(dice))][dice.below(2)].into(),
        _ => dice.pick(&[full, full.stepped(), bucket, bucket.stepped()]).into(),
    }
}

fn call(dice: &mut Dice, period: Duration) -> Call {
    match dice.below(19) {
        0..3 => Call::Try(count(dice)),
        3..5 => Call::UpTo(count(dice)),
        5 => Call::Reserve(count(dice)),
        6 => Call::ReserveWithin(count(dice), span(dice)),
        7 => Call::Acquire(count(dice)),
        8 => Call::AcquireWithin(count(dice), span(dice)),
        9 => Call::Available,
        10 => Call::WaitTime(count(dice)),
        11 => Call::Refund(count(dice)),
        12 => Call::Pause(Scope::Own, span(dice)),
        13 => Call::Reset,
        14 => Call::SetRate(rate(dice, period)),
        15 => Call::BackOff(Scope::Own, span(dice)),
        16 => Call::Resume(Scope::Own),
        17 => Call::Cap(count(dice)),
        _ => Call::Reconfigure(policy(dice, period)),
    }
}

fn next_reading(dice: &mut Dice, last: Duration) -> Duration {
    match dice.below(8) {
        0 => span(dice),
        1 => last.saturating_sub(span(dice)),
        2..4 => last.saturating_add(span(dice)),
        _ => last,
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut dice = Dice(bytes);
    let (period, origin) = (span(&mut dice), next_reading(&mut dice, Duration::ZERO));
    // A `ManualClock` stops at 584 years.
    let reading = Arc::new(Mutex::new(origin));
    let shared = Arc::clone(&reading);
    let clock = Clock::custom(move || *shared.lock().unwrap(), drop);
    let limiter = match Limiter::with_clock(policy(&mut dice, period), clock) {
        Ok(limiter) => limiter,
        Err(error) => return assert!(error.to_string().contains(error.setting())),
    };
    let (mut envelope, mut now, mut was_paused) = (Envelope::default(), origin, false);
    for _ in 0..MOST_CALLS {
        if dice.is_spent() {
            break;
        }
        now = next_reading(&mut dice, now);
        *reading.lock().unwrap() = now;
        let (policy, call) = (limiter.policy(), call(&mut dice, period));
        was_paused |= matches!(call, Call::Pause(..) | Call::BackOff(..));
        // These wait out a pause, which on this clock would be for ever.
        let call = match call {
            Call::Acquire(permits) if was_paused => Call::Reserve(permits),
            Call::AcquireWithin(permits, wait) if was_paused => Call::ReserveWithin(permits, wait),
            other => other,
        };
        let answer = put_to_limiter(call, &limiter, &mut Vec::new());
        envelope.note(policy, now.saturating_sub(origin), call, answer);
    }
    black_box(format!("{limiter:?} {:?}", limiter.try_acquire(1).map_err(|it| it.to_string())));
});
