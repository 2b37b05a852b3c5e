//! Checking, reading and changing settings.

use std::time::Duration;

use nextfree::{Bucket, Bursty, Limiter, Policy, Rate, WarmingUp};
use nextfree_support::*;

const RATE: Rate = Rate::per_second(10);
const FOUR_YEARS: Duration = secs(1_461 * 86_400);

fn error(policy: impl Into<Policy>) -> String {
    Limiter::new(policy).unwrap_err().to_string()
}

#[test]
fn errors_name_the_setting_its_value_and_the_range() {
    let bursty = |rate| error(Bursty::new(rate));
    let cold = |factor| error(WarmingUp::new(RATE, secs(1)).cold_factor(factor));
    let stepped = |rate| error(Bucket::new(rate, 1).stepped());
    let too_long = FOUR_YEARS + secs(1);
    let errors = [
        (bursty(Rate::per_minute(0)), "rate 0/min: must be greater than zero"),
        (bursty(Rate::per_second_f64(-0.0)), "rate 0/s: must be greater than zero"),
        (bursty(Rate::per_second_f64(-1.5)), "rate -1.5/s: must be greater than zero"),
        (bursty(Rate::per_second_f64(f64::NAN)), "rate NaN/s: must be greater than zero"),
        (bursty(Rate::new(1, Duration::ZERO)), "rate period 0s: must be greater than zero"),
        (error(bucket(1, 0)), "capacity 0: must be at least 1"),
        (error(bucket(1, 126_230_401)), "capacity 126230401: must be at most 126230400"),
        (error(bucket(1, 2).starting_with(3)), "starting_with 3: must be at most the capacity, 2"),
        (error(Bucket::new(Rate::per_second_f64(1e-10), 1)), "rate 1e-10/s: must be at least one"),
        (cold(0.99), "cold_factor 0.99: must be finite and at least 1"),
        (cold(f64::NAN), "cold_factor NaN: must be finite and at least 1"),
        (cold(f64::INFINITY), "cold_factor inf: must be finite and at least 1"),
        (
            error(Bursty::new(RATE).max_burst(too_long)),
            "max_burst 126230401s: must be at most 4 years",
        ),
        (
            error(WarmingUp::new(RATE, too_long)),
            "warm-up period 126230401s: must be at most 4 years",
        ),
        (stepped(Rate::UNLIMITED), "rate unlimited: must be a finite, whole quantum"),
        (stepped(Rate::per_second_f64(2.5)), "rate 2.5/s: must be a finite, whole quantum"),
    ];
    for (error, expected) in errors {
        assert!(error.starts_with(&format!("invalid {expected}")), "{error}");
    }
}

#[test]
fn the_limits_themselves_are_valid() {
    let full = |policy: Policy| on_manual_clock(policy).0.available();
    assert_eq!(full(bucket(1, 126_230_400).into()), 126_230_400);
    let longest = Bursty::new(RATE).max_burst(FOUR_YEARS).starting_full();
    assert_eq!(full(longest.into()), 1_262_304_001);
    assert_eq!(full(WarmingUp::new(RATE, FOUR_YEARS).cold_factor(1.0).into()), 1);
    assert_eq!(full(Bucket::new(Rate::per_second_f64(3.0), 3).stepped().into()), 3);
}

#[test]
fn a_failed_change_changes_nothing() {
    let [bursty, warming, continuous, stepped] = every_policy();
    let changes: [(Policy, Policy, &str); 8] = [
        (bursty, continuous, "policy"),
        (continuous, stepped, "policy"),
        (stepped, continuous, "policy"),
        (bursty, Bursty::new(Rate::per_second(0)).into(), "rate"),
        (continuous, bucket(99, 0).into(), "capacity"),
        (stepped, Bucket::new(Rate::per_minute(10), 10).stepped().into(), "rate period"),
        (warming, WarmingUp::new(RATE, secs(2)).into(), "warm-up period"),
        (warming, WarmingUp::new(RATE, secs(1)).cold_factor(2.0).into(), "cold_factor"),
    ];
    for (from, to, setting) in changes {
        let (limiter, _) = on_manual_clock(from);
        let _ = limiter.reserve(12);
        let wait = limiter.wait_time(5);
        assert_eq!(limiter.reconfigure(to).unwrap_err().setting(), setting);
        assert_eq!(limiter.set_rate(Rate::per_second(0)).unwrap_err().setting(), "rate");
        assert_eq!((limiter.policy(), limiter.wait_time(5)), (from, wait));
    }
}

#[test]
fn settings_read_back() {
    let (limiter, _) = on_manual_clock(bucket(10, 7).starting_with(2).stepped());
    limiter.set_rate(Rate::per_second(20)).unwrap();
    assert_eq!(limiter.policy(), bucket(20, 7).starting_with(2).stepped().into());
    let rate = Rate::new(6, millis(1_500));
    assert_eq!(
        (rate.permits(), rate.period(), rate.as_per_second()),
        (Some(6), millis(1_500), 4.0)
    );
    assert_eq!(Rate::per_hour(2), Rate::new(2, secs(3_600)));
    assert_eq!(Rate::per_day(2), Rate::new(2, secs(86_400)));
    assert_eq!(Rate::per_second_f64(f64::INFINITY), Rate::UNLIMITED);
    assert_eq!(Rate::per_second_f64(2f64.powi(64)).permits(), None);
}

#[test]
fn a_limiter_built_unlimited_is_full_or_warm_once_limited() {
    let limited = |policy: Policy| {
        let (limiter, clock) = on_manual_clock(policy);
        assert_eq!(limiter.try_acquire_up_to(u64::MAX), u64::MAX);
        clock.advance(millis(1));
        limiter.set_rate(Rate::per_second(2)).unwrap();
        (drain(&limiter), limiter.wait_time(1))
    };
    assert_eq!(limited(Bursty::new(Rate::UNLIMITED).into()), (3, millis(500)));
    assert_eq!(limited(Bucket::new(Rate::UNLIMITED, 99).into()), (99, millis(500)));
    assert_eq!(limited(WarmingUp::new(Rate::UNLIMITED, millis(1)).into()), (1, millis(500)));
}

#[test]
fn a_new_rate_loses_no_permit_at_a_round_time() {
    for (built, rate) in [(3, 7), (10, 3), (7, 99_999), (1_000_003, 100_000), (13, 60)] {
        let (limiter, clock) = on_manual_clock(bucket(built, rate).starting_with(0));
        limiter.set_rate(Rate::per_second(rate)).unwrap();
        clock.advance(secs(1));
        assert_eq!(limiter.available(), rate as i64);
        assert_eq!(drain(&limiter), rate);
    }
}

#[test]
fn a_high_new_rate_errs_on_the_slow_side_per_call_not_per_permit() {
    let (limiter, _) = on_manual_clock(Bursty::new(RATE));
    limiter.set_rate(Rate::per_second(3_000_000_000)).unwrap();
    let _ = limiter.reserve(3_000_000_000);
    assert_eq!(limiter.wait_time(1), secs(1));
    (0..3_000).for_each(|_| _ = limiter.reserve(1));
    assert!((1_000..=1_375).contains(&(limiter.wait_time(1) - secs(1)).as_nanos()));
}

#[test]
fn a_charge_refunded_in_parts_comes_back_whole_at_a_new_rate() {
    for policy in [bucket(10, 6), bucket(10, 6).stepped()] {
        let (limiter, clock) = on_manual_clock(policy);
        limiter.set_rate(Rate::per_second(3)).unwrap();
        clock.advance(secs(5));
        limiter.try_acquire(6).unwrap();
        (0..6).for_each(|_| limiter.refund(1));
        assert_eq!(limiter.available(), 6);
    }
}
