//! What each verb does.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use nextfree::{Bucket, Bursty, Clock, Denied, Limiter, ManualClock, Rate, WarmingUp};
use nextfree_support::*;

fn retry_after<T: std::fmt::Debug>(refusal: Result<T, Denied>) -> Option<Duration> {
    refusal.unwrap_err().retry_after()
}

#[test]
fn each_policy_starts_as_documented() {
    let bursty = Bursty::new(Rate::per_second(10));
    let starts_with = |policy: nextfree::Policy| drain(&on_manual_clock(policy).0);
    assert_eq!(every_policy().map(starts_with), [1, 1, 10, 10]);
    assert_eq!(starts_with(bursty.starting_full().into()), 11);
    assert_eq!(starts_with(bucket(10, 10).starting_with(3).into()), 3);
    assert_eq!(starts_with(bucket(10, 10).starting_with(0).stepped().into()), 0);
}

#[test]
fn round_times_earn_round_numbers() {
    let rates = [(Rate::per_second(3), 1), (Rate::per_second_f64(0.3), 10)];
    for (rate, seconds) in rates {
        let (limiter, clock) = on_manual_clock(Bucket::new(rate, 9).starting_with(0));
        clock.set(secs(seconds) - nanos(1));
        assert_eq!(limiter.available(), 2);
        clock.set(secs(seconds));
        assert_eq!(limiter.available(), 3);
    }
}

#[test]
fn zero_permits_succeed_and_change_nothing_even_in_debt() {
    for policy in every_policy() {
        let (limiter, clock) = on_manual_clock(policy);
        let _ = limiter.reserve(50);
        let wait = limiter.wait_time(1);
        assert_eq!(limiter.try_acquire(0), Ok(()));
        assert_eq!(limiter.try_acquire_up_to(0), 0);
        assert_eq!(limiter.acquire_within(0, Duration::ZERO), Ok(Duration::ZERO));
        let waits = [limiter.reserve(0), limiter.acquire(0), limiter.wait_time(0)];
        assert_eq!(waits, [Duration::ZERO; 3]);
        limiter.refund(0);
        assert_eq!((limiter.wait_time(1), clock.now()), (wait, Duration::ZERO));
    }
}

#[test]
fn available_goes_below_zero_in_debt() {
    let in_debt = |policy| {
        let (limiter, _) = on_manual_clock(policy);
        let _ = limiter.reserve(15);
        limiter.available()
    };
    assert_eq!(every_policy().map(in_debt), [-14, -19, -5, -5]);
}

#[test]
fn retry_after_allows_for_the_callers_patience() {
    let (limiter, _) = on_manual_clock(bucket(10, 5).starting_with(0));
    assert_eq!(retry_after(limiter.try_acquire(5)), Some(millis(500)));
    assert_eq!(retry_after(limiter.try_acquire(6)), None);
    assert_eq!(retry_after(limiter.reserve_within(6, millis(100))), Some(millis(500)));
    assert_eq!(retry_after(limiter.acquire_within(7, millis(199))), None);
}

#[test]
fn a_stepped_bucket_can_serve_an_impatient_caller_just_before_a_step() {
    let (limiter, clock) = on_manual_clock(bucket(5, 5).stepped());
    assert_eq!(retry_after(limiter.reserve_within(11, secs(1))), None);
    assert_eq!(retry_after(limiter.reserve_within(10, millis(1))), Some(millis(999)));
    clock.advance(millis(999));
    assert_eq!(limiter.reserve_within(10, millis(1)), Ok(millis(1)));
}

#[test]
fn a_refusal_explains_itself() {
    let (limiter, _) = on_manual_clock(bucket(4, 1).starting_with(0));
    let [soon, never] = [1, 2].map(|permits| limiter.try_acquire(permits).unwrap_err());
    assert_ne!(soon, never);
    assert_eq!(soon.to_string(), "rate limit exceeded: retry after 250ms");
    assert!(never.to_string().ends_with("larger than the capacity"));
}

#[test]
fn a_refund_stops_at_full() {
    let (limiter, _) = on_manual_clock(bucket(10, 10));
    limiter.try_acquire(6).unwrap();
    limiter.refund(2);
    assert_eq!(limiter.available(), 6);
    limiter.refund(u64::MAX);
    assert_eq!(limiter.available(), 10);
    limiter.reconfigure(bucket(10, 100)).unwrap();
    assert_eq!(limiter.available(), 100, "the excess was not saved either");
}

#[test]
fn a_warming_refund_returns_the_surcharge_and_the_coolness() {
    for permits in [1, 3, 100] {
        let (limiter, _) = on_manual_clock(WarmingUp::new(Rate::per_second(2), secs(4)));
        limiter.try_acquire(1).unwrap();
        let _ = limiter.reserve(permits);
        limiter.refund(permits);
        assert_eq!([(); 2].map(|()| limiter.reserve(1)), [1_375, 2_500].map(millis));
    }
}

#[test]
fn reset_goes_back_to_the_start() {
    for policy in every_policy() {
        let ((used, clock), (fresh, _)) = (on_manual_clock(policy), on_manual_clock(policy));
        let _ = used.reserve(1_000);
        used.pause_for(secs(500));
        clock.advance(secs(3));
        used.reset();
        for _ in 0..15 {
            assert_eq!(used.reserve(1), fresh.reserve(1), "{policy:?}");
        }
    }
}

#[test]
fn sleeping_moves_a_manual_clock_to_the_deadline() {
    let clock = ManualClock::new();
    clock.set(100 * YEAR);
    let limiter = Limiter::with_clock(bucket(10, 1), clock.clone()).unwrap();
    clock.advance(secs(1));
    assert_eq!(limiter.acquire(3), millis(200));
    assert_eq!(clock.now(), 100 * YEAR + millis(1_200));
}

#[test]
fn a_custom_clock_is_asked_to_sleep_only_for_real_waits() {
    let sleeps = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&sleeps);
    let clock = Clock::custom(|| 1_000 * YEAR, move |wait| log.lock().unwrap().push(wait));
    let limiter = Limiter::with_clock(bucket(10, 1), clock).unwrap();
    limiter.acquire(1);
    limiter.acquire(2);
    limiter.acquire_within(1, millis(299)).unwrap_err();
    assert_eq!(sleeps.lock().unwrap().iter().sum::<Duration>(), millis(200));
}

/// Only lower bounds on real time are asserted, which no load on the machine can break.
#[test]
fn real_clocks_run_and_sleep() {
    for clock in [Clock::default(), Clock::monotonic()] {
        let started = std::time::Instant::now();
        let limiter =
            Limiter::with_clock(bucket(1_000, 1_000_000).starting_with(0), clock).unwrap();
        limiter.acquire(20);
        assert!(started.elapsed() >= millis(19));
        std::thread::sleep(millis(20));
        let earned = limiter.available() as u128;
        assert!((19..=started.elapsed().as_millis() - 19).contains(&earned), "{earned}");
    }
}

#[test]
fn refusals_are_equal_if_their_waits_are() {
    let refusal = |rate| on_manual_clock(bucket(rate, 9).starting_with(0)).0.try_acquire(rate);
    assert_eq!(refusal(3), refusal(7));
    assert_ne!(refusal(3), refusal(10));
}

#[test]
fn debug_output_shows_the_settings_and_the_state() {
    let (limiter, clock) = on_manual_clock(bucket(4, 2));
    clock.advance(secs(3));
    limiter.try_acquire(2).unwrap();
    let custom = nextfree::Clock::custom(Duration::default, drop);
    let shown = format!("{limiter:?} {:?} {clock:?} {custom:?}", limiter.try_acquire(1));
    let parts = ["Rate(4/s)", "available: 0", "Some(250ms)", "ManualClock(3s)", "Custom(..)"];
    assert!(parts.iter().all(|part| shown.contains(part)), "{shown}");
}

#[test]
fn a_rate_beyond_64_bits_still_charges_its_time() {
    for (rate, wait) in [(1e20, 100_000), (2.5e22, 400)] {
        let (limiter, _) = on_manual_clock(nextfree::Bursty::new(Rate::per_second_f64(rate)));
        limiter.try_acquire(10_000_000_000_000_000_000).unwrap();
        assert_eq!(limiter.wait_time(1).as_micros(), wait);
    }
}
