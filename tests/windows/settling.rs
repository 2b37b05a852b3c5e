//! Grants that are corrected afterwards, on windows and through changes.

use nextfree::{Bursty, Policy, Rate, WarmingUp};
use nextfree_support::*;

use crate::both;

#[test]
fn a_request_for_the_whole_limit_waits_for_the_next_window() {
    for window in both(10) {
        let (limiter, _) = on_manual_clock(window);
        limiter.try_acquire(1).unwrap();
        assert_eq!(limiter.request(10).wait().unwrap().waited(), secs(60));
    }
}

#[test]
fn use_that_spills_into_later_windows_is_a_debt_that_can_be_taken_back() {
    for (window, more) in both(10).into_iter().flat_map(|it| [(it, 25), (it, 80)]) {
        let (limiter, _) = on_manual_clock(window);
        let grant = limiter.request(10).wait().unwrap();
        assert!(grant.settle(&limiter, 10 + more));
        assert_eq!(limiter.available(), -(more as i64), "{window:?}");

        // Even from behind another caller's booking.
        let _ = limiter.reserve(10);
        assert!(grant.settle(&limiter, 4));
        limiter.refund(10);
        assert_eq!(limiter.available(), 6, "{window:?}, {more}");
    }
}

#[test]
fn settling_for_a_million_windows_and_back_is_one_step_each() {
    for window in both(1_000) {
        let (limiter, _) = on_manual_clock(window);
        let grant = limiter.request(1_000).wait().unwrap();
        assert!(grant.settle(&limiter, 1_000_000_000));
        assert_eq!(limiter.wait_time(1), secs(60_000_000), "{window:?}");
        assert!(grant.settle(&limiter, 400));
        assert_eq!(limiter.available(), 600, "{window:?}");
    }
}

#[test]
fn taking_back_many_windows_does_not_free_a_booking_behind_them() {
    for window in both(10) {
        let (limiter, clock) = on_manual_clock(window);
        let grant = limiter.request(10).wait().unwrap();
        grant.settle(&limiter, 1_000);
        assert_eq!(limiter.reserve(10), secs(6_000));
        grant.settle(&limiter, 10);
        clock.set(secs(6_000));
        assert_eq!(drain(&limiter), 0, "{window:?}");
    }
}

#[test]
fn a_grant_above_a_lowered_limit_is_refunded_to_its_own_window() {
    for window in both(10) {
        let (limiter, _) = on_manual_clock(window);
        let grant = limiter.request(10).wait().unwrap();
        limiter.set_rate(Rate::per_minute(5)).unwrap();
        assert_eq!(limiter.reserve(5), secs(60));
        grant.settle(&limiter, 2);
        limiter.refund(5);
        assert_eq!(limiter.available(), 3, "{window:?}");
    }
}

#[test]
fn a_grant_is_told_from_one_a_nanosecond_before_it() {
    let (limiter, clock) = on_manual_clock(both(10)[0]);
    limiter.try_acquire(1).unwrap();
    clock.advance(nanos(1));
    limiter.request(5).wait().unwrap().settle(&limiter, 0);
    assert_eq!((limiter.available(), limiter.wait_time(10)), (9, secs(60) - nanos(1)));
}

#[test]
fn an_upstreams_count_is_followed_for_a_grant_at_the_very_start_of_a_window() {
    for (answered_at, available) in [(60, 3), (119, 3), (120, 10)] {
        let (limiter, clock) = on_manual_clock(both(10)[1]);
        clock.set(secs(60));
        let grant = limiter.request(1).wait().unwrap();
        clock.set(secs(answered_at));
        limiter.follow_remaining(&grant, 3);
        assert_eq!(limiter.available(), available, "{answered_at}");
    }
}

#[test]
fn a_grant_that_is_settled_into_debt_ages_from_when_it_was_granted() {
    let (limiter, clock) = on_manual_clock(bucket(1, 10));
    let grant = limiter.request(5).wait().unwrap();
    assert!(grant.settle(&limiter, 0) && grant.settle(&limiter, 30));
    clock.advance(secs(5));
    assert_eq!(grant.age(&limiter), Some(secs(5)));
}

#[test]
fn a_larger_capacity_does_not_let_a_grant_free_another_callers_permits() {
    let (limiter, clock) = on_manual_clock(bucket(1, 100));
    let grant = limiter.request(50).wait().unwrap();
    clock.advance(secs(40));
    limiter.reconfigure(bucket(1, 200)).unwrap();
    limiter.try_acquire(30).unwrap();
    grant.settle(&limiter, 0);
    assert_eq!(limiter.available(), 170);
}

#[test]
fn nor_does_a_lower_rate_where_debt_is_kept_as_time() {
    let rate = Rate::per_second(10);
    for policy in
        [Policy::from(Bursty::new(rate).starting_full()), WarmingUp::new(rate, secs(0)).into()]
    {
        let [settled, never_granted] = [30, 0].map(|permits| {
            let (limiter, clock) = on_manual_clock(policy);
            let grant = limiter.request(permits).wait().unwrap();
            limiter.set_rate(Rate::per_second(5)).unwrap();
            clock.advance(secs(1));
            let _ = limiter.reserve(20);
            grant.settle(&limiter, 0);
            limiter.wait_time(1)
        });
        assert!(settled.abs_diff(never_granted) <= nanos(1), "{policy:?}: {settled:?}");
    }
}
