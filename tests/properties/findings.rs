//! What the random tests and the fuzzers have found, cut down.

use nextfree::{Bucket, Bursty, Rate, Window};
use nextfree_support::conformance::{Call, Referee, Subject};
use nextfree_support::{bucket, millis, nanos, on_manual_clock, secs};

/// A burst cut to whole ticks made each ticket late, and waits are rounded up on top of that.
#[test]
fn a_burst_that_is_no_whole_number_of_ticks_is_still_within_a_nanosecond() {
    for burst in (1..=20).map(nanos) {
        let policy = Bursty::new(Rate::per_second(9_000_011)).max_burst(burst).starting_full();
        let (mut subject, mut referee) = (Subject::new(policy.into()), Referee::new(policy.into()));
        for _ in 0..20 {
            referee.judge(Call::Reserve(1), subject.play(Call::Reserve(1)));
        }
    }
}

/// The clock gains a tick over the years, which put the end of the pause just after the step.
#[test]
fn a_pause_that_ends_on_a_step_resumes_there_however_old_the_bucket() {
    let step = secs(2_922 * 3_600);
    for age in 0..90 {
        let (limiter, clock) = on_manual_clock(Bucket::new(Rate::new(9_558, step), 1).stepped());
        clock.set(age * step);
        limiter.pause_for(step);
        assert_eq!(limiter.wait_time(1), step, "after {age} steps");
    }
}

/// The interval was cut at its last bit, which 2^63 permits at a time turned into a gain.
#[test]
fn enormous_requests_at_an_enormous_rate_err_on_the_slow_side() {
    let (permits, period) = (7_623_280_619_239, 18_356_232);
    let (limiter, _) = on_manual_clock(Bursty::new(Rate::new(permits, nanos(period))));
    for booked in 0..200u128 {
        let exact = (booked << 63) * u128::from(period) / u128::from(permits);
        assert!(limiter.reserve(1 << 63).as_nanos() >= exact, "after {booked} requests");
    }
}

/// Rounded up, a burst of exactly 4 years reached back to before the start of time.
#[test]
fn the_longest_burst_fits_at_a_rate_that_is_rounded() {
    let capacity = 1 << 63;
    let policy = Bucket::new(Rate::new(capacity, secs(1_461 * 86_400)), capacity);
    assert_eq!(on_manual_clock(policy).0.try_acquire_up_to(u64::MAX), capacity);
}

#[test]
fn a_request_that_a_full_bucket_would_keep_waiting_too_long_has_no_retry_time() {
    let (limiter, _) = on_manual_clock(bucket(100, 1));
    assert_eq!(limiter.request(2).within(millis(1)).wait().unwrap_err().retry_after(), None);
}

#[test]
fn an_extra_charge_is_taken_back_after_others_have_booked() {
    let (limiter, _) = on_manual_clock(bucket(1, 5));
    let grant = limiter.request(5).wait().unwrap();
    grant.settle(&limiter, 6);
    let _ = limiter.reserve(10);
    grant.settle(&limiter, 0);
    assert_eq!(limiter.available(), -5);
}

/// Its due time is a larger number in the ticks of the old rate than the present is in the new.
#[test]
fn a_grant_is_settled_to_zero_after_a_change_of_rate() {
    let (limiter, clock) = on_manual_clock(bucket(1_000, 10));
    clock.advance(secs(60));
    let grant = limiter.request(5).wait().unwrap();
    limiter.set_rate(Rate::per_second(1_500)).unwrap();
    let _ = limiter.reserve(7);
    grant.settle(&limiter, 0);
    assert_eq!(limiter.available(), 3);
}

#[test]
fn a_raise_after_a_booking_in_a_pause_earns_nothing() {
    let daily = |capacity| Bucket::new(Rate::per_day(1), capacity);
    let (limiter, clock) = on_manual_clock(daily(100));
    limiter.try_acquire(100).unwrap();
    limiter.reconfigure(daily(10)).unwrap();
    limiter.refund(1);
    limiter.pause_for(secs(1));
    let _ = limiter.reserve(1);
    limiter.reconfigure(daily(100)).unwrap();
    clock.advance(secs(1));
    assert_eq!(limiter.available(), 0);
}

#[test]
fn a_refund_in_a_back_off_that_has_outlasted_a_pause_forgives_no_other_booking() {
    let (limiter, _) = on_manual_clock(bucket(1, 10));
    limiter.pause_for(secs(1));
    let _ = limiter.reserve(1);
    limiter.back_off(secs(5));
    let _ = limiter.reserve(20);
    let wait = limiter.wait_time(1);
    let _ = limiter.reserve(7);
    limiter.refund(7);
    assert_eq!(limiter.wait_time(1), wait);
}

#[test]
fn a_sliding_window_settles_the_larger_of_two_entries_that_come_back_together() {
    let (limiter, _) = on_manual_clock(Window::sliding(Rate::per_minute(1_000)));
    limiter.try_acquire(100).unwrap();
    let _ = limiter.reserve(1_000);
    limiter.refund(1_000);
    limiter.request(600).wait().unwrap().settle(&limiter, 0);
    assert_eq!(limiter.available(), 900);
}

/// Two entries came back at once, and the older one was taken for the newest.
#[test]
fn a_refund_takes_what_was_booked_behind_a_spread_request_first() {
    let policy = Window::sliding(Rate::per_second(3)).into();
    let (mut subject, mut referee) = (Subject::new(policy), Referee::new(policy));
    let bookings = [1, 7, 1, 2].map(Call::Reserve);
    for call in bookings.into_iter().chain([Call::Refund(7), Call::Status]) {
        referee.judge(call, subject.play(call));
    }
}

/// The count of what was booked in a pause stopped at 2^64, so one refund seemed to undo it all.
#[test]
fn a_refund_in_a_pause_undoes_only_one_of_several_huge_bookings() {
    let (limiter, _) = on_manual_clock(Bucket::new(Rate::new(u64::MAX, secs(1)), 1));
    limiter.pause_for(secs(10));
    let waits = [(); 3].map(|()| limiter.reserve(u64::MAX));
    limiter.refund(u64::MAX);
    assert!(limiter.reserve(u64::MAX).abs_diff(waits[2]) < millis(1));
}

#[test]
fn a_clock_that_steps_back_into_a_pause_forgives_nothing_that_was_taken_after_it() {
    for forgets in [|it: &nextfree::Limiter| it.refund(1), |it: &nextfree::Limiter| it.resume()] {
        let (limiter, clock) = on_manual_clock(bucket(1, 10));
        limiter.pause_for(secs(2));
        assert_eq!(limiter.reserve(1), secs(2));
        clock.set(secs(100));
        limiter.try_acquire(10).unwrap();
        clock.set(secs(1));
        forgets(&limiter);
        clock.set(secs(100));
        assert!(limiter.available() <= 1);
    }
}
