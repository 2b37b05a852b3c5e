//! When the queue calls a waiter, and what it keeps for one that has yet to answer.

use std::cell::Cell;
use std::pin::pin;
use std::time::Duration;

use nextfree::{Limit, Limiter, ManualClock};
use nextfree_support::tasks::poll_once;
use nextfree_support::*;

use crate::timeline::*;

#[test]
fn the_permits_of_a_waiter_that_was_called_are_kept_from_a_newcomer_for_20_ms() {
    let clock = ManualClock::still();
    let limiter = empty(&clock, 10, 5);
    let mut tasks = Timeline::new(&clock);
    let called = tasks.join(limiter.acquire_async(1));
    // A call that it has answered doesn't count against it.
    tasks.run_until(50);
    limiter.resume();
    tasks.run_until(99);
    tasks.neglect(called);
    tasks.run_until(100);
    let newcomer = tasks.join(limiter.acquire_async(1));
    tasks.run_until(150);
    assert_eq!(tasks.done_at(newcomer), Some(120));
}

#[test]
fn nobody_waits_twice_for_a_future_that_has_let_a_call_go_by() {
    for arrives_at in [150, 200] {
        let clock = ManualClock::still();
        let limiter = empty(&clock, 10, 5);
        let mut tasks = Timeline::new(&clock);
        let [first, tardy, prompt] = [(); 3].map(|()| tasks.join(limiter.acquire_async(1)));
        tasks.neglect(first);
        tasks.neglect(tardy);
        tasks.run_until(145);
        assert!(tasks.done_at(prompt).is_some());
        tasks.cancel(first);
        tasks.poll(tardy);
        tasks.run_until(arrives_at);
        let next = tasks.join(limiter.acquire_async(1));
        tasks.run_until(250);
        assert_eq!(tasks.done_at(next), Some(200), "it came at {arrives_at} ms");
    }
}

#[test]
fn the_permits_of_a_waiter_that_was_called_and_dropped_go_to_the_next_at_once() {
    let clock = ManualClock::still();
    let limiter = empty(&clock, 100, 20);
    let mut tasks = Timeline::new(&clock);
    let dropped = tasks.join(limiter.acquire_async(10));
    tasks.neglect(dropped);
    tasks.run_until(100);
    let next = tasks.join(limiter.acquire_async(1));
    tasks.run_until(101);
    tasks.cancel(dropped);
    tasks.run_until(120);
    assert_eq!(tasks.done_at(next), Some(101));
}

#[test]
fn a_newcomer_has_those_called_whose_permits_are_there_while_the_first_is_slow_to_run() {
    let clock = ManualClock::still();
    let limiter = empty(&clock, 1, 5);
    let mut tasks = Timeline::new(&clock);
    let [slow, ..] = [(); 3].map(|()| tasks.join(limiter.acquire_async(1)));
    tasks.neglect(slow);
    tasks.run_until(100);
    limiter.refund(3);
    tasks.join(limiter.acquire_async(1));
    tasks.run_until(110);
    assert_eq!(tasks.times(), [100, 100]);
}

#[test]
fn a_small_request_stays_behind_a_large_one_beside_one_that_can_never_be_served() {
    let clock = ManualClock::still();
    let limiter = empty(&clock, 100, 10);
    let doubled = limiter.times(2);
    let mut tasks = Timeline::new(&clock);
    tasks.join(doubled.acquire_async(u64::MAX));
    tasks.join(limiter.acquire_async(10));
    tasks.run_until(50);
    tasks.join(limiter.acquire_async(1));
    tasks.run_until(120);
    assert_eq!(tasks.times(), [100, 110]);
}

#[test]
fn a_deadline_does_not_count_a_waiter_that_has_left() {
    let clock = ManualClock::still();
    let limiter = empty(&clock, 100, 1);
    let mut tasks = Timeline::new(&clock);
    let [_, leaves, _] = [(); 3].map(|()| tasks.join(limiter.acquire_async(1)));
    tasks.cancel(leaves);
    tasks.join(async { limiter.request(1).within(millis(30)).await.unwrap() });
    tasks.run_until(40);
    assert_eq!(tasks.times(), [10, 20, 30]);
}

#[test]
fn a_request_that_leaves_the_rest_of_the_capacity_waits_until_the_bucket_is_full() {
    let limiter = empty(&ManualClock::new(), 1, 5);
    assert_eq!(limiter.request(2).leaving(3).wait().unwrap().waited(), secs(5));
}

#[test]
fn permits_at_hand_need_no_allocation_once_the_waiters_have_gone() {
    let clock = ManualClock::still();
    let limiter = empty(&clock, 10, 10);
    assert!(!poll_once(pin!(limiter.acquire_async(1))));
    clock.advance(secs(1));
    let counts = allocation_counter::measure(|| {
        assert!(poll_once(pin!(limiter.acquire_async(1))));
        limiter.request(1).wait().unwrap();
    });
    assert_eq!((counts.count_total, limiter.available()), (0, 8));
}

/// Steps of a clock in milliseconds, and what each grants from an empty bucket of one that earns 1,000/s.
const LATE_TIMERS: [&[(u64, usize)]; 4] = [
    // The first is a stall, of which 3 ms are made up for. Then it is usual.
    &[(10, 4), (10, 10), (20, 20)],
    // Any timer may be 3 ms late, so that makes nothing usual.
    &[(4, 4), (10, 4)],
    // Nor does a long stall.
    &[(300, 4), (10, 4)],
    // That isn't made up for even where timers are late.
    &[(10, 4), (10, 10), (300, 4)],
];

#[test]
fn a_timer_is_made_up_for_in_full_only_if_it_is_usually_late() {
    for steps in LATE_TIMERS {
        for callers in [1, 40] {
            let (clock, granted) = (ManualClock::still(), Cell::new(0));
            let limiter = empty(&clock, 1_000, 1);
            let mut tasks = Timeline::new(&clock);
            for _ in 0..callers {
                tasks.join(async {
                    for _ in 0..40 / callers {
                        limiter.acquire_async(1).await;
                        granted.set(granted.get() + 1);
                    }
                });
            }
            for &(step, permits) in steps {
                clock.advance(millis(step));
                tasks.run();
                assert_eq!(granted.take(), permits, "{callers} callers, {step} ms of {steps:?}");
            }
        }
    }
}

/// How many single requests are granted with no wait.
fn at_once(limiter: &Limiter) -> usize {
    (0..1_000).take_while(|_| limiter.acquire_within(1, Duration::ZERO).is_ok()).count()
}

#[test]
fn what_falls_due_while_a_waiter_is_late_is_granted_whether_or_not_it_had_booked() {
    for permits in [1, 5] {
        let clock = ManualClock::still();
        let limiter = empty(&clock, 1_000, 1);
        let mut tasks = Timeline::new(&clock);
        let late = tasks.join(limiter.acquire_async(permits));
        tasks.reach(permits);
        tasks.neglect(late);
        tasks.run_until(permits + 10);
        tasks.poll(late);
        assert_eq!((tasks.times(), at_once(&limiter)), (vec![permits + 10], 10));
    }
}

#[test]
fn those_behind_a_late_waiter_are_called_together_for_what_fell_due() {
    let clock = ManualClock::still();
    let limiter = empty(&clock, 1_000, 1);
    let mut tasks = Timeline::new(&clock);
    let late = tasks.join(limiter.acquire_async(1));
    tasks.neglect(late);
    tasks.run_until(11);
    for _ in 0..15 {
        tasks.join(limiter.acquire_async(1));
    }
    tasks.poll(late);
    assert_eq!(tasks.woken(), Vec::from_iter(1..=10));
}

#[test]
fn one_late_waiter_after_another_does_not_keep_old_permits_for_a_burst() {
    let clock = ManualClock::still();
    let limiter = empty(&clock, 1_000, 1);
    let mut tasks = Timeline::new(&clock);
    for (pause, runs_at) in [(1, 101), (89, 200)] {
        limiter.pause_for(millis(pause));
        let late = tasks.join(limiter.acquire_async(1));
        tasks.neglect(late);
        tasks.run_until(runs_at);
        tasks.poll(late);
    }
    // The second was 10 ms late.
    let burst = at_once(&limiter);
    assert!(tasks.times() == [101, 200] && (10..=20).contains(&burst), "{burst}");
}
