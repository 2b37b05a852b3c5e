//! No argument panics or wraps.

use std::time::Duration;

use nextfree::{Bucket, Bursty, Clock, Limiter, ManualClock, Policy, Rate, WarmingUp};
use nextfree_support::*;

const COUNTS: [u64; 4] = [1, 3, 1 << 63, u64::MAX];
const SPANS: [Duration; 4] = [Duration::ZERO, nanos(1), secs(4 * 365 * 86_400), Duration::MAX];

fn rates() -> Vec<Rate> {
    let whole = COUNTS.iter().flat_map(|&n| SPANS.map(|period| Rate::new(n, period)));
    let floats = [5e-324, 1e-9, 0.3, 1e19, 1e30, f64::MAX, f64::INFINITY, f64::NAN];
    whole.chain(floats.map(Rate::per_second_f64)).collect()
}

fn policies(rate: Rate) -> impl Iterator<Item = Policy> {
    let warming =
        move |span| [1.0, 3.0, f64::MAX].map(|it| WarmingUp::new(rate, span).cold_factor(it));
    let buckets = COUNTS.map(|capacity| Bucket::new(rate, capacity));
    (SPANS.map(|span| Bursty::new(rate).max_burst(span).into()).into_iter())
        .chain(SPANS.into_iter().flat_map(warming).map(Policy::from))
        .chain(buckets.map(Policy::from))
        .chain(buckets.map(|bucket| bucket.stepped().into()))
}

#[test]
fn waits_only_grow_while_nothing_is_given_back() {
    let mut valid = 0;
    for policy in rates().into_iter().flat_map(policies) {
        let clock = ManualClock::new();
        let Ok(limiter) = Limiter::with_clock(policy, &clock) else {
            continue;
        };
        valid += 1;
        for (rate, span) in rates().into_iter().zip(SPANS.into_iter().cycle()) {
            let mut wait = limiter.wait_time(1);
            for permits in COUNTS {
                let _ = limiter.try_acquire(permits);
                assert!(limiter.try_acquire_up_to(permits) <= permits);
                let _ = limiter.reserve_within(permits, span).map_err(|it| it.retry_after());
                assert_eq!(limiter.wait_time(permits), limiter.reserve(permits));
                limiter.pause_for(span);
                let before = std::mem::replace(&mut wait, limiter.wait_time(1));
                assert!(wait >= before, "{policy:?}, then {limiter:?}");
                assert_eq!(wait.is_zero(), limiter.available() > 0);
            }
            limiter.refund(u64::MAX);
            limiter.acquire(u64::MAX);
            limiter.reset();
            let _ = limiter.set_rate(rate);
            clock.set(span);
        }
    }
    assert!(valid > 200);
}

#[test]
fn debt_saturates_at_least_30_years_out() {
    for policy in every_policy() {
        let (limiter, clock) = on_manual_clock(policy);
        clock.advance(20 * YEAR);
        (0..3).for_each(|_| _ = limiter.reserve(u64::MAX));
        assert!(limiter.wait_time(1) > 30 * YEAR);
        clock.set(Duration::MAX);
        assert!(limiter.try_acquire(1).is_err());
    }
}

#[test]
fn it_is_still_exact_after_30_years_and_fails_closed_at_the_end_of_time() {
    let (limiter, clock) = on_manual_clock(bucket(3, 3));
    clock.set(30 * YEAR);
    assert_eq!((drain(&limiter), limiter.wait_time(3)), (3, secs(1)));
    clock.set(Duration::MAX);
    assert_eq!(drain(&limiter), 3);
    assert!(limiter.reserve(1) > 30 * YEAR);
}

#[test]
fn permits_shorter_than_a_tick_still_respect_the_capacity() {
    for rate in [Rate::per_second(u64::MAX), Rate::per_second_f64(f64::MAX)] {
        let (limiter, _) = on_manual_clock(Bucket::new(rate, 10));
        assert_eq!(limiter.try_acquire(11).unwrap_err().retry_after(), None);
        assert_eq!(limiter.try_acquire_up_to(u64::MAX), 10);
        assert_eq!(limiter.available(), 0);
    }
}

#[test]
fn a_clock_at_its_own_limit_is_harmless() {
    let clock = Clock::custom(|| Duration::MAX, drop);
    let limiter = Limiter::with_clock(bucket(1, 1), clock).unwrap();
    assert_eq!([(); 2].map(|()| limiter.acquire(1)), [0, 1].map(secs));
}

#[test]
fn saturating_a_long_debt_does_not_shorten_it() {
    let (limiter, _) = on_manual_clock(bucket(5_400_000_000, 1));
    let long = limiter.reserve(5_400_000_000 * 40 * YEAR.as_secs());
    assert!(limiter.reserve(u64::MAX) >= long);
}

/// A smaller tick puts the last step beyond the end of the limiter's time.
#[test]
fn a_stepped_bucket_still_answers_after_a_change_past_its_last_day() {
    let (limiter, clock) = on_manual_clock(Bucket::new(Rate::new(203, secs(2)), 2).stepped());
    clock.advance(500 * YEAR);
    limiter.reset();
    limiter.set_rate(Rate::new(u64::MAX, secs(2))).unwrap();
    assert!(limiter.try_acquire_up_to(9) <= 2);
}
