//! A pause holds.

use std::time::Duration;

use nextfree::{Bucket, Bursty, Limiter, Rate, WarmingUp};

use crate::common::*;

#[test]
fn a_pause_survives_everything_but_reset() {
    let meddlers: [fn(&Limiter); 5] = [
        |_| {},
        |limiter| limiter.refund(u64::MAX),
        |limiter| limiter.pause_for(secs(1)),
        |limiter| limiter.set_rate(Rate::per_second(1_000)).unwrap(),
        |limiter| limiter.set_rate(Rate::per_second(1)).unwrap(),
    ];
    for (policy, meddle) in every_policy().into_iter().flat_map(|it| meddlers.map(|m| (it, m))) {
        let (limiter, clock) = on_manual_clock(policy);
        limiter.pause_for(secs(5));
        meddle(&limiter);
        assert_eq!(limiter.wait_time(1), secs(5), "{policy:?}");
        clock.set(secs(5) - nanos(1));
        assert_eq!(limiter.try_acquire_up_to(1), 0);
        clock.set(secs(5));
        assert_eq!(limiter.try_acquire(1), Ok(()));
    }
}

#[test]
fn a_pause_holds_without_a_limit() {
    let (limiter, clock) = on_manual_clock(Bucket::new(Rate::UNLIMITED, 1));
    limiter.pause_for(secs(5));
    assert_eq!((limiter.available(), limiter.reserve(1_000)), (0, secs(5)));
    clock.set(secs(5));
    assert_eq!(limiter.available(), i64::MAX);
}

#[test]
fn one_permit_is_ready_at_the_end() {
    let full = Bursty::new(Rate::per_second(10)).starting_full();
    for (limiter, _) in [on_manual_clock(full), on_manual_clock(bucket(10, 10))] {
        limiter.pause_for(secs(5));
        assert_eq!([(); 3].map(|()| limiter.reserve(1)), [5_000, 5_100, 5_200].map(millis));
    }
}

#[test]
fn a_stepped_bucket_resumes_at_its_next_step() {
    for (pause, waits) in [(2_500, [3, 3, 4]), (2_000, [2, 2, 3]), (0, [0, 0, 1])] {
        let (limiter, _) = on_manual_clock(bucket(2, 10).stepped());
        limiter.pause_for(millis(pause));
        assert_eq!([(); 3].map(|()| limiter.reserve(1)), waits.map(secs));
    }
}

#[test]
fn a_pause_is_not_idle_time_but_the_time_before_it_is() {
    for (idle, second_wait) in [(0, 500), (60, 1_375)] {
        let (limiter, clock) = on_manual_clock(WarmingUp::new(Rate::per_second(2), secs(4)));
        limiter.acquire(100);
        clock.advance(limiter.wait_time(1) + secs(idle));
        limiter.pause_for(secs(60));
        assert_eq!([(); 2].map(|()| limiter.acquire(1)), [secs(60), millis(second_wait)]);
    }
}

#[test]
fn a_pause_does_not_shorten_a_debt() {
    for policy in every_policy() {
        let (limiter, _) = on_manual_clock(policy);
        let _ = limiter.reserve(100);
        let wait = limiter.wait_time(1);
        limiter.pause_for(secs(1));
        assert_eq!(limiter.wait_time(1), wait);
    }
}

#[test]
fn time_saved_since_a_pause_carries_over_to_a_new_rate() {
    let (limiter, clock) = on_manual_clock(bucket(10, 10));
    limiter.pause_for(secs(1));
    clock.advance(secs(1));
    limiter.set_rate(Rate::per_second(1)).unwrap();
    assert_eq!(limiter.wait_time(1), millis(900));
}

#[test]
fn an_endless_pause_saturates() {
    for policy in every_policy() {
        let (limiter, clock) = on_manual_clock(policy);
        limiter.pause_for(Duration::MAX);
        clock.advance(30 * YEAR);
        assert!(limiter.wait_time(1) > 30 * YEAR);
    }
}

#[test]
fn a_second_pause_does_not_bring_back_what_the_first_gave_up() {
    let (limiter, clock) = on_manual_clock(bucket(10, 10));
    limiter.pause_for(secs(1));
    clock.advance(secs(1));
    for _ in 0..2 {
        limiter.set_rate(Rate::per_minute(1)).unwrap();
        assert_eq!(limiter.wait_time(1), millis(59_900));
        limiter.pause_for(millis(1));
    }
}
