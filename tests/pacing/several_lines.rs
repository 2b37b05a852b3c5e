//! In which line a waiter for several limits sleeps, and which places it keeps meanwhile.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use nextfree::{All, Clock, Denied, Limit, Limiter, ManualClock, Status};
use nextfree_support::*;

use crate::timeline::*;

fn lets_a_newcomer_pass(limiter: &Limiter) -> bool {
    limiter.acquire_within(1, Duration::ZERO).is_ok()
}

#[test]
fn a_waiter_that_is_sent_back_and_forth_holds_the_other_limit_ever_longer() {
    let clock = ManualClock::still();
    let limits = [(); 3].map(|()| full(&clock, 100, 10));
    let all = All::new((&limits[0], &limits[1], &limits[2]));
    let mut tasks = Timeline::new(&clock);
    // In tenths of a second, which is what a limit needs to earn the request.
    let held = [0, 1, 2, 3, 4, 5, 6].map(|round| {
        let (spent, ready) = (&limits[round % 2], &limits[1 - round % 2]);
        let _ = spent.reserve(100);
        if round == 0 {
            tasks.join(all.acquire_async(10));
        }
        let mut held = 0;
        for _ in 0..10 {
            tasks.run();
            clock.advance(millis(50));
            tasks.run();
            held += u32::from(!lets_a_newcomer_pass(ready));
            assert!(lets_a_newcomer_pass(&limits[2]), "it has never waited for this one");
            clock.advance(millis(50));
        }
        held
    });
    tasks.run();
    assert_eq!((held, tasks.times()), ([0, 0, 1, 2, 4, 8, 10], vec![7_000]));
}

#[test]
fn a_waiter_that_is_late_to_hold_a_full_limit_earns_it_no_burst() {
    let clock = ManualClock::still();
    let (first, second) = (full(&clock, 100, 10), full(&clock, 100, 10));
    let both = All::new((&first, &second));
    let mut tasks = Timeline::new(&clock);
    let _ = first.reserve(100);
    tasks.join(both.acquire_async(10));
    for spent in [&second, &first] {
        clock.advance(secs(1));
        let _ = spent.reserve(100);
        tasks.run();
    }
    // It has moved twice, so it would have held the second for the last 100 ms.
    clock.advance(secs(1));
    tasks.run();
    assert_eq!((tasks.times(), lets_a_newcomer_pass(&second)), (vec![3_000], false));
}

#[test]
fn a_forgotten_future_loses_the_place_that_it_kept_in_another_line() {
    let clock = ManualClock::still();
    let (first, second) = (empty(&clock, 100, 1), full(&clock, 10, 1));
    let both = All::new((&first, &second));
    let mut tasks = Timeline::new(&clock);
    let [forgotten, behind] = [(); 2].map(|()| tasks.join(both.acquire_async(1)));
    second.try_acquire(1).unwrap();
    tasks.run_until(50);
    tasks.neglect(forgotten);
    tasks.run_until(150);
    tasks.join(second.acquire_async(1));
    tasks.run_until(300);
    assert!(tasks.done_at(behind).is_some() && tasks.times().len() == 2, "{:?}", tasks.times());
}

#[test]
fn a_crowd_is_called_once_each_at_the_pace_of_a_limit_that_all_of_them_need() {
    let clock = ManualClock::still();
    let (wide, narrow) = (full(&clock, 10, 100), full(&clock, 1_000, 3));
    let both = All::new((wide.times(2), &narrow));
    let mut tasks = Timeline::new(&clock);
    wide.pause_for(millis(10));
    let crowd = [(); 8].map(|()| tasks.join(both.acquire_async(1)));
    tasks.run_until(20);
    assert_eq!(tasks.times(), [10, 10, 10, 11, 12, 13, 14, 15]);
    assert_eq!(crowd.map(|id| tasks.wake_ups(id)), [1; 8]);
}

#[test]
fn a_wait_for_two_limits_is_not_rounded_up_to_a_millisecond() {
    let clock = ManualClock::still();
    let both = All::new((empty(&clock, 10_000, 1), empty(&clock, 20_000, 1)));
    let mut tasks = Timeline::new(&clock);
    let waiter = tasks.join(both.acquire_async(1));
    clock.advance(Duration::from_micros(100));
    tasks.run();
    assert!(tasks.done_at(waiter).is_some());
}

#[test]
fn a_waiter_whose_deadline_a_pause_has_spoilt_hears_of_its_end() {
    let clock = ManualClock::still();
    let (own, paused) = (Opaque(full(&clock, 100, 1)), empty(&clock, 100, 1));
    let both = All::new((&own, &paused));
    let mut tasks = Timeline::new(&clock);
    tasks.join(async { both.request(1).within(secs(1)).await.unwrap() });
    paused.pause_for(secs(10));
    tasks.run_until(30);
    paused.resume();
    tasks.run_until(40);
    assert_eq!(tasks.times(), [30]);
}

/// Says that it has a permit, and refuses it until it is open.
struct Fickle {
    clock: ManualClock,
    is_open: AtomicBool,
}

impl Limit for Fickle {
    fn try_acquire(&self, _: u64) -> Result<(), Denied> {
        self.is_open.load(Relaxed).then_some(()).ok_or(Denied::after(millis(1)))
    }

    fn refund(&self, _: u64) {}

    fn status(&self) -> Status {
        Status::new(1, 1, Duration::ZERO)
    }

    fn clock(&self) -> Clock {
        Clock::from(&self.clock)
    }
}

#[test]
fn a_users_limit_that_says_yes_and_refuses_is_asked_each_millisecond_and_costs_no_other() {
    let clock = ManualClock::still();
    let (other, fickle) =
        (full(&clock, 1, 5), Fickle { clock: clock.clone(), is_open: false.into() });
    let both = All::new((&fickle, &other));
    let mut tasks = Timeline::new(&clock);
    let waiter = tasks.join(both.acquire_async(1));
    for _ in 0..50 {
        clock.advance(Duration::from_micros(100));
        tasks.run();
    }
    assert_eq!((tasks.wake_ups(waiter), other.available()), (5, 5));
    fickle.is_open.store(true, Relaxed);
    tasks.run_until(10);
    assert_eq!((tasks.times(), other.available()), (vec![6], 4));
}

#[test]
fn a_forgotten_future_strands_nobody_behind_the_place_that_it_kept() {
    let clock = ManualClock::still();
    let (first, second) = (empty(&clock, 100, 1), full(&clock, 10, 1));
    let both = All::new((&first, &second));
    let mut tasks = Timeline::new(&clock);
    let [forgotten, behind] = [(); 2].map(|()| tasks.join(both.acquire_async(1)));
    second.try_acquire(1).unwrap();
    tasks.run_until(50);
    tasks.neglect(forgotten);
    tasks.run_until(5000);
    assert!(tasks.done_at(behind).is_some());
}
