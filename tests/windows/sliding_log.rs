//! When a sliding window's permits come back, and what its log keeps apart.

use std::time::Duration;

use nextfree::{Limit, Limiter, ManualClock, Rate, Window};
use nextfree_support::*;

fn sliding(limit: u64) -> Window {
    Window::sliding(Rate::per_minute(limit))
}

/// Takes `limit` permits one by one over 50 s, and checks that each is back at most `slack` late.
fn check_returns(window: impl Limit, clock: &ManualClock, limit: u64, slack: Duration) {
    let mut random = Random(limit);
    let taken = Vec::from_iter((0..limit).map(|_| {
        clock.advance(millis(random.below(50_000 / limit)));
        assert_eq!(window.try_acquire_up_to(1), 1);
        clock.now()
    }));
    for (permits, at) in (1..).zip(taken) {
        let (back, soonest) = (clock.now() + window.wait_time(permits), at + secs(60));
        assert!((soonest..=soonest + slack).contains(&back), "{permits} of {limit}: {back:?}");
    }
}

#[test]
fn a_permit_is_back_after_a_period_or_above_a_limit_of_64_a_64th_later() {
    for (limit, slack) in [(10, secs(0)), (64, secs(0)), (65, secs(60) / 64), (200, secs(60) / 64)]
    {
        let (limiter, clock) = on_manual_clock(sliding(limit));
        check_returns(&limiter, &clock, limit, slack);
        #[cfg(feature = "keyed")]
        {
            let keyed = nextfree::Keyed::<u8>::with_clock(sliding(limit), &clock).unwrap();
            check_returns(keyed.key(&0), &clock, limit, slack);
        }
    }
}

#[test]
fn permits_are_back_at_the_very_end_of_their_period() {
    let (limiter, clock) = on_manual_clock(sliding(10));
    limiter.try_acquire(10).unwrap();
    clock.set(secs(60) - nanos(1));
    assert_eq!(limiter.try_acquire_up_to(99), 0);
    clock.set(secs(60));
    assert_eq!(limiter.try_acquire_up_to(99), 10);
}

#[test]
fn asking_a_spent_window_does_not_delay_its_permits() {
    let (limiter, clock) = on_manual_clock(sliding(100));
    clock.set(millis(100));
    limiter.try_acquire(100).unwrap();
    clock.set(millis(500));
    assert_eq!(limiter.try_acquire_up_to(1), 0);
    limiter.cap_available(0);
    assert_eq!(limiter.wait_time(100), millis(59_600));
}

#[test]
fn each_size_is_told_its_own_wait_however_often_it_is_refused() {
    let (limiter, clock) = on_manual_clock(sliding(3));
    for at in [0, 10, 20] {
        clock.set(secs(at));
        limiter.try_acquire(1).unwrap();
    }
    let refuse = |permits| limiter.try_acquire(permits).unwrap_err().retry_after();
    let waits = [Some(40), Some(40), Some(50), Some(60), None, Some(40)];
    assert_eq!([1, 1, 2, 3, 4, 1].map(refuse), waits.map(|it| it.map(secs)));

    let _ = [u64::MAX, 3].map(|permits| limiter.reserve(permits));
    let first = refuse(1);
    assert!(first > Some(30 * YEAR) && refuse(1) == first, "{first:?}");
}

#[test]
fn more_bookings_than_the_log_has_entries_each_get_their_exact_time() {
    let (limiter, clock) = on_manual_clock(sliding(2));
    limiter.try_acquire(1).unwrap();
    clock.set(secs(30));
    for turn in 0..100 {
        assert_eq!(limiter.reserve(1), secs(30 * turn));
    }
    let restored = Limiter::with_clock(sliding(2), &clock).unwrap();
    restored.restore(&limiter.snapshot()).unwrap();
    assert_eq!(restored.snapshot(), limiter.snapshot());
    assert_eq!([1, 2].map(|it| restored.wait_time(it)), [secs(3_000), secs(3_030)]);
}

#[test]
fn a_clock_that_steps_back_does_not_earn_a_period_twice() {
    let (limiter, clock) = on_manual_clock(sliding(10));
    clock.set(secs(10));
    limiter.try_acquire(10).unwrap();
    clock.set(secs(70));
    limiter.try_acquire(1).unwrap();
    clock.set(secs(30));
    assert_eq!((limiter.try_acquire_up_to(9), limiter.wait_time(9)), (0, secs(40)));
}

#[test]
fn before_its_creation_waits_count_from_that() {
    let clock = ManualClock::new();
    clock.set(secs(30));
    let limiter = Limiter::with_clock(sliding(10), &clock).unwrap();
    limiter.try_acquire(10).unwrap();
    clock.set(secs(10));
    assert_eq!(limiter.wait_time(1), secs(60));
}

#[test]
fn a_lowered_limit_is_no_debt() {
    let (limiter, _) = on_manual_clock(sliding(10));
    limiter.try_acquire(10).unwrap();
    limiter.set_rate(Rate::per_minute(4)).unwrap();
    assert_eq!(limiter.available(), 0);
}

#[test]
fn small_bookings_for_later_leave_the_rest_of_the_limit_open() {
    // An earlier booking above the limit is over by then.
    for (earlier, bookings) in [(0, 1), (0, 2), (25, 1), (25, 2)] {
        let (limiter, clock) = on_manual_clock(sliding(10));
        let _ = limiter.reserve(earlier);
        clock.set(secs(600));
        limiter.pause_for(secs(30));
        (0..bookings).for_each(|_| assert_eq!(limiter.reserve(1), secs(30)));
        limiter.resume();
        assert_eq!(drain(&limiter), 10 - bookings, "{earlier}");
    }
}

#[test]
fn a_booking_above_the_limit_has_whole_windows_until_it_is_refunded() {
    for (refund, at_hand) in [(0, 0), (14, 0), (22, 3), (25, 6), (27, 8)] {
        let (limiter, clock) = on_manual_clock(sliding(10));
        limiter.try_acquire(4).unwrap();
        clock.set(secs(7));
        assert_eq!((limiter.wait_time(25), limiter.reserve(25)), (secs(173), secs(173)));
        limiter.refund(refund);
        assert_eq!(drain(&limiter), at_hand, "{refund}");
    }
}

#[test]
fn a_cap_takes_nothing_while_such_a_booking_has_the_whole_period() {
    let (limiter, _) = on_manual_clock(sliding(10));
    assert_eq!(limiter.reserve(15), secs(60));
    limiter.cap_available(0);
    limiter.refund(7);
    assert_eq!(limiter.available(), 2);
}
