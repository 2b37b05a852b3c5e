//! Waiters that hold a booking while the rate changes, and the waits that a queue foresees.

use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;
use nextfree::{Bursty, Limiter, ManualClock, Policy, Rate, Window};
use nextfree_support::tasks::*;
use nextfree_support::*;
use tokio::time::advance;

use crate::both;

fn on_still_clock(policy: impl Into<Policy>) -> (Limiter, ManualClock) {
    let clock = ManualClock::still();
    (Limiter::with_clock(policy, &clock).unwrap(), clock)
}

/// Checks that `waiter` is served at the time `at`, within a microsecond.
#[track_caller]
fn served_at<F: Future + Unpin>(mut waiter: F, clock: &ManualClock, at: Duration) -> F::Output {
    assert!((&mut waiter).now_or_never().is_none(), "it is served at once");
    clock.set(at - nanos(1_000));
    assert!((&mut waiter).now_or_never().is_none(), "it is early");
    clock.set(at + nanos(1_000));
    waiter.now_or_never().expect("it is late")
}

#[test]
fn at_a_lower_rate_a_waiter_pays_for_its_own_permits_and_not_for_those_behind() {
    let (limiter, clock) = on_still_clock(bucket(100, 10));
    let mut waiter = pin!(limiter.acquire_async(110));
    assert!(!poll_once(waiter.as_mut()));
    assert_eq!(limiter.reserve(10), millis(1_100));
    limiter.set_rate(Rate::per_second(10)).unwrap();
    served_at(waiter, &clock, secs(10));
}

#[test]
fn where_debt_is_kept_as_time_a_booked_waiter_keeps_its_time() {
    for per_minute in [30, 120] {
        let (limiter, clock) = on_still_clock(Bursty::new(Rate::per_minute(60)).max_burst(secs(0)));
        limiter.try_acquire(10).unwrap();
        let mut waiter = pin!(limiter.acquire_async(5));
        assert!(!poll_once(waiter.as_mut()));
        clock.set(secs(10));
        limiter.try_acquire(10).unwrap();
        assert!(!poll_once(waiter.as_mut()));
        assert_eq!(limiter.wait_time(1), secs(15), "it has booked");
        limiter.set_rate(Rate::per_minute(per_minute)).unwrap();
        served_at(waiter, &clock, secs(20));
    }
}

#[test]
fn a_grant_that_waited_through_a_change_ages_and_settles_at_the_new_rate() {
    const GIGA: u64 = 1_000_000_000;
    for (old, new) in [(3, 1), (1, 3)] {
        let (limiter, clock) = on_still_clock(bucket(old * GIGA, 3 * GIGA));
        clock.set(secs(100));
        let mut waiter = pin!(limiter.request(6 * GIGA).into_future());
        assert!(!poll_once(waiter.as_mut()));
        limiter.set_rate(Rate::per_second(new * GIGA)).unwrap();
        let due = secs(100 + 3 / new);
        let grant = served_at(waiter, &clock, due).unwrap();

        clock.set(due + millis(500));
        assert!(grant.age(&limiter).unwrap().abs_diff(millis(500)) < nanos(10), "{old}");
        let taken = limiter.try_acquire_up_to(u64::MAX);
        grant.settle(&limiter, 0);
        let used = 3 * GIGA - limiter.available().unsigned_abs();
        assert!(taken.abs_diff(new * GIGA / 2) < 10 && used.abs_diff(taken) < 10, "{old}: {used}");
    }
}

#[test]
fn a_deadline_counts_the_windows_that_the_waiters_ahead_need() {
    for (patience, stays) in [(89, false), (90, true)] {
        let (limiter, clock) = on_still_clock(both(10)[0]);
        limiter.try_acquire(4).unwrap();
        clock.set(secs(30));
        limiter.try_acquire(2).unwrap();
        let mut first = pin!(limiter.acquire_async(7));
        assert!(!poll_once(first.as_mut()));
        let second = pin!(limiter.request(10).within(secs(patience)).into_future());
        assert_eq!(!poll_once(second), stays);
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_timer_does_not_reopen_a_fixed_window_that_is_over() {
    let (limiter, mut crowd) =
        (on_tokio_clock(Window::fixed(Rate::new(3, millis(10)))), Crowd::new());
    crowd.join_for(&limiter, [1; 9]).await;
    advance(millis(21)).await;
    assert_eq!(crowd.millis().await, [0, 0, 0, 21, 21, 21, 30, 30, 30]);
}

#[test]
fn a_waiter_is_called_when_its_permit_is_due_even_if_the_one_before_has_not_run() {
    let (limiter, clock) = on_still_clock(bucket(1_000, 10).starting_with(0));
    let (mut first, second) = (pin!(limiter.acquire_async(1)), pin!(limiter.acquire_async(1)));
    assert!(!poll_once(first.as_mut()));
    served_at(second, &clock, millis(2));
    assert!(poll_once(first));
}
