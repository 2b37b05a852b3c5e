//! A waiter books its permits when it has been overtaken, and only then.
//!
//! Each bucket here earns a permit in 10 ms. A balance below zero shows a booking.

use std::cell::Cell;

use nextfree::{All, Limit, Limiter, ManualClock};
use nextfree_support::*;

use crate::timeline::*;

/// Overtakes a waiter for 5 permits that came at the start, and stops before it runs at 50 ms and finds one.
fn overtake(tasks: &mut Timeline<'_>, limiter: &Limiter) {
    tasks.run_until(40);
    limiter.try_acquire(4).unwrap();
    tasks.reach(50);
}

#[test]
fn a_higher_priority_does_not_make_a_waiter_book() {
    // Before the waiter is called, and between its call and its answer.
    for urgent_at in [40, 50] {
        let clock = ManualClock::still();
        let limiter = empty(&clock, 100, 10);
        let mut tasks = Timeline::new(&clock);
        tasks.join(limiter.acquire_async(5));
        tasks.reach(urgent_at);
        tasks.join(limiter.request(4).priority(1));
        tasks.run_until(60);
        // Any control has it look again.
        limiter.resume();
        tasks.run();
        assert_eq!(limiter.available(), 2);
        tasks.run_until(100);
        assert_eq!(tasks.times(), [90, urgent_at]);
    }
}

#[test]
fn a_back_off_does_not_make_a_waiter_book() {
    let clock = ManualClock::still();
    let limiter = empty(&clock, 100, 10);
    let mut tasks = Timeline::new(&clock);
    tasks.join(limiter.acquire_async(5));
    tasks.run_until(20);
    limiter.back_off(millis(80));
    tasks.run_until(120);
    limiter.resume();
    tasks.run();
    assert_eq!(limiter.available(), 3);
    tasks.run_until(150);
    assert_eq!(tasks.times(), [140]);
}

#[test]
fn a_waiter_books_when_a_later_one_has_had_its_permits() {
    let clock = ManualClock::still();
    let limiter = empty(&clock, 100, 10);
    let mut tasks = Timeline::new(&clock);
    let [slow, _] = [(); 2].map(|()| tasks.join(limiter.acquire_async(5)));
    tasks.neglect(slow);
    tasks.run_until(80);
    tasks.poll(slow);
    assert_eq!((tasks.times(), limiter.available()), (vec![70], -2));
}

#[test]
fn a_higher_priority_that_comes_at_each_call_does_not_hide_the_tries() {
    let clock = ManualClock::still();
    let limiter = empty(&clock, 100, 10);
    let mut tasks = Timeline::new(&clock);
    tasks.join(limiter.acquire_async(5));
    for time in [50, 80] {
        tasks.reach(time);
        limiter.try_acquire(2).unwrap();
        tasks.join(limiter.request(1).priority(1));
    }
    tasks.run();
    assert_eq!(limiter.available(), -3);
}

#[test]
fn a_waiter_that_has_booked_and_runs_late_is_not_charged_again() {
    for is_request in [false, true] {
        let (clock, waited) = (ManualClock::still(), Cell::new(None));
        let limiter = empty(&clock, 100, 10);
        let mut tasks = Timeline::new(&clock);
        let late = tasks.join(async {
            waited.set(Some(match is_request {
                true => limiter.request(5).await.unwrap().waited(),
                false => limiter.acquire_async(5).await,
            }));
        });
        overtake(&mut tasks, &limiter);
        tasks.run();
        // Another caller finds the queue idle meanwhile.
        clock.set(millis(500));
        limiter.acquire(1);
        clock.set(secs(1));
        tasks.poll(late);
        assert_eq!((waited.get(), limiter.available()), (Some(secs(1)), 10));
    }
}

#[test]
fn a_waiter_books_nothing_while_another_of_its_limits_is_paused() {
    let clock = ManualClock::still();
    let (busy, paused) = (empty(&clock, 100, 10), full(&clock, 100, 10));
    let both = All::new((&busy, &paused));
    let mut tasks = Timeline::new(&clock);
    tasks.join(both.acquire_async(5));
    overtake(&mut tasks, &busy);
    paused.pause_for(millis(10));
    tasks.run();
    assert_eq!(busy.available(), 1);
    tasks.run_until(100);
    assert_eq!(tasks.times(), [90]);
}

#[test]
fn a_booking_does_not_give_way_to_an_earlier_waiter_of_the_same_priority() {
    let clock = ManualClock::still();
    let (shared, other) = (empty(&clock, 100, 10), empty(&clock, 100, 10));
    let both = All::new((&shared, other.times(3)));
    let mut tasks = Timeline::new(&clock);
    tasks.join(both.acquire_async(2));
    let booked = tasks.join(shared.acquire_async(5));
    overtake(&mut tasks, &shared);
    tasks.run_until(70);
    tasks.poll(booked);
    tasks.run_until(120);
    assert_eq!(tasks.times(), [110, 90]);
}

#[test]
fn a_booking_gives_way_to_a_higher_priority_while_its_waiter_is_in_another_line() {
    let clock = ManualClock::still();
    let (shared, other) = (empty(&clock, 100, 10), full(&clock, 100, 10));
    let both = All::new((&shared, &other));
    let mut tasks = Timeline::new(&clock);
    tasks.join(both.acquire_async(5));
    overtake(&mut tasks, &shared);
    other.try_acquire(7).unwrap();
    tasks.run_until(55);
    assert!(shared.available() < 0);
    tasks.join(shared.request(1).priority(1));
    tasks.run_until(120);
    assert_eq!(tasks.times(), [100, 55]);
}

#[test]
fn a_waiter_whose_booking_is_due_still_waits_for_its_other_limit() {
    let clock = ManualClock::still();
    let (small, other) = (full(&clock, 100, 1), full(&clock, 100, 5));
    let both = All::new((&small, &other));
    let mut tasks = Timeline::new(&clock);
    tasks.join(both.acquire_async(5));
    tasks.run_until(30);
    other.try_acquire(5).unwrap();
    tasks.run_until(100);
    assert_eq!(tasks.times(), [80]);
}

#[test]
fn a_waiter_that_collects_from_a_users_limit_pays_in_full_even_if_it_had_to_start_again() {
    for is_paused in [false, true] {
        let (clock, charged) = (ManualClock::still(), Cell::new(0));
        let own = Opaque(empty(&clock, 10, 10));
        let mut tasks = Timeline::new(&clock);
        tasks.join(async {
            charged.set(own.request(5).within(secs(2)).await.unwrap().permits(&own));
        });
        tasks.run_until(400);
        own.try_acquire(3).unwrap();
        tasks.run_until(550);
        assert_eq!(own.available(), 0, "it has collected two");
        if is_paused {
            own.0.pause_for(secs(10));
            tasks.run_until(650);
            own.0.resume();
            assert_eq!(own.available(), 3, "it has given them back");
        }
        tasks.run_until(800);
        assert_eq!((tasks.times(), charged.get(), own.available()), (vec![800], 5, 0));
    }
}
