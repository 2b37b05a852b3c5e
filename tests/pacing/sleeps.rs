//! How waiters use a clock's sleeps, and an executor's budget.

use std::future::{pending, ready};
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread::{scope, sleep, spawn};
use std::time::Duration;

use futures::FutureExt;
use nextfree::{Clock, Limit, Limiter, ManualClock};
use nextfree_support::tasks::*;
use nextfree_support::*;

use crate::threads::until;
use crate::timeline::*;

fn one_a_second(clock: Clock) -> Limiter {
    Limiter::with_clock(bucket(1, 1).starting_with(0), clock).unwrap()
}

/// A clock that stands still. With it, a count of the async sleeps that were started, and of those still going.
fn counting_sleeps() -> (Clock, impl Fn() -> (usize, usize)) {
    let sleeps = Arc::new(Mutex::new(Vec::new()));
    let started = Arc::clone(&sleeps);
    let clock = Clock::from(ManualClock::still()).with_async_sleep(move |_| {
        let token = Arc::new(());
        started.lock().unwrap().push(Arc::downgrade(&token));
        pending::<()>().map(move |()| token)
    });
    (clock, move || {
        let sleeps = sleeps.lock().unwrap();
        (sleeps.len(), sleeps.iter().filter(|it| it.strong_count() > 0).count())
    })
}

#[test]
fn a_crowd_shares_one_timer_and_the_last_to_leave_cancels_it() {
    let (clock, sleeps) = counting_sleeps();
    let limiter = one_a_second(clock);
    let mut crowd = [(); 10].map(|()| Box::pin(limiter.acquire_async(1)));
    assert!(crowd.iter_mut().all(|it| !poll_once(it.as_mut())));
    assert_eq!(sleeps(), (1, 1));
    drop(crowd);
    assert_eq!(sleeps(), (1, 0));
}

#[test]
fn a_waiter_that_has_booked_keeps_no_timer_during_a_stop() {
    let (clock, sleeps) = counting_sleeps();
    let limiter = Limiter::with_clock(bucket(1, 1), clock).unwrap();
    let mut waiter = pin!(limiter.acquire_async(3));
    assert!(!poll_once(waiter.as_mut()));
    limiter.pause_for(Duration::MAX);
    assert!(!poll_once(waiter.as_mut()));
    assert_eq!(sleeps(), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_users_async_sleep_wakes_each_waiter_once() {
    let limiter = Arc::new(one_a_second(Clock::tokio().with_async_sleep(tokio::time::sleep)));
    let mut crowd = Crowd::new();
    crowd.join_for(&limiter, [1; 3]).await;
    let served = Vec::from_iter(crowd.served().await.iter().map(|it| (it.at, it.wake_ups)));
    assert_eq!(served, [(secs(1), 1), (secs(2), 1), (secs(3), 1)]);
}

#[test]
fn an_endless_wait_counts_as_36_years_even_if_a_sleep_ends_early() {
    let time = ManualClock::still();
    let clock = Clock::from(&time);
    let (moved, sleeps) = (time.clone(), AtomicUsize::new(0));
    let limiter = one_a_second(clock.with_async_sleep(move |wait| {
        match sleeps.fetch_add(1, Relaxed) {
            0 => {}
            1 => moved.advance(wait),
            _ => panic!("it sleeps on"),
        }
        ready(())
    }));
    assert!(poll_once(pin!(limiter.times(2).acquire_async(u64::MAX))));
    assert_eq!(time.now().as_secs() / YEAR.as_secs(), 36);
}

#[test]
fn a_stop_counts_as_36_years_for_a_thread_on_a_manual_clock() {
    let (limiter, clock) = on_manual_clock(bucket(1, 1));
    limiter.pause_for(Duration::MAX);
    assert!(limiter.request(1).within(100 * YEAR).wait().unwrap_err().retry_after().is_none());
    assert_eq!(clock.now(), Duration::ZERO);
    limiter.acquire(1);
    assert_eq!(clock.now().as_secs() / YEAR.as_secs(), 36);
}

#[test]
fn a_manual_clock_is_not_held_up_by_futures_that_nobody_polls() {
    let (limiter, _clock) = on_manual_clock(bucket(1, 1));
    limiter.pause_for(Duration::MAX);
    let mut waiters = [(); 3].map(|()| Box::pin(limiter.acquire_async(1)));
    assert!(waiters.iter_mut().all(|it| !poll_once(it.as_mut())));
    limiter.resume();
    until(|| {
        sleep(millis(1));
        poll_once(waiters[2].as_mut())
    });
}

#[test]
fn a_custom_sleep_is_cut_into_slices_of_100_ms_or_a_sixteenth_of_the_wait_so_far() {
    let time = ManualClock::new();
    let moved = time.clone();
    let sleep = move |slice| {
        let (slept, left) = (moved.now(), secs(10) - moved.now());
        assert_eq!(slice, millis(100).max(slept / 16).min(left));
        moved.advance(slice);
    };
    let clock = Clock::custom(move || time.now(), sleep);
    let limiter = Limiter::with_clock(bucket(1, 10).starting_with(0), clock).unwrap();
    assert_eq!(limiter.acquire(10), secs(10));
}

#[test]
fn a_deadline_holds_on_a_clock_that_never_moves() {
    // What others book while it sleeps, its patience, and its wait.
    for (booked, patience, expected) in [(0, 1, Some(1)), (0, 2, Some(1)), (5, 2, None)] {
        let place = Arc::new(OnceLock::<Limiter>::new());
        let (other, booked) = (Arc::downgrade(&place), Mutex::new(booked));
        let sleep = move |_| {
            let permits = std::mem::take(&mut *booked.lock().unwrap());
            let limiter = other.upgrade().unwrap();
            let _ = limiter.get().unwrap().reserve(permits);
            limiter.get().unwrap().resume();
        };
        let limiter = place.get_or_init(|| one_a_second(Clock::custom(|| Duration::ZERO, sleep)));
        assert_eq!(limiter.acquire_within(1, secs(patience)).ok(), expected.map(secs));
    }
}

#[test]
fn a_thread_sleeps_while_it_is_behind_and_keeps_time_once_it_is_first() {
    let (time, readings) = (ManualClock::new(), Arc::new(AtomicUsize::new(0)));
    let (moved, count) = (time.clone(), Arc::clone(&readings));
    let now = move || {
        count.fetch_add(1, Relaxed);
        time.now()
    };
    let clock = Clock::custom(now, move |wait| moved.advance(wait));
    let limiter = Arc::new(one_a_second(clock.with_async_sleep(|_| pending::<()>())));
    let mut ahead = Box::pin(limiter.acquire_async(1));
    assert!(!poll_once(ahead.as_mut()));
    let (shared, (done, waited)) = (Arc::clone(&limiter), mpsc::channel());
    spawn(move || done.send(shared.acquire(1)));
    until(|| limiter.waiting() == 2);
    // Time for it to go wrong.
    sleep(millis(10));
    assert!(readings.load(Relaxed) < 100, "it spins");
    drop(ahead);
    assert_eq!(waited.recv_timeout(secs(10)), Ok(secs(1)));
}

#[test]
fn the_permits_of_a_thread_are_kept_for_longer_than_those_of_a_task() {
    let (gate, (falls_asleep, is_asleep)) = (Arc::new(Mutex::new(())), mpsc::channel());
    let (held_up, time) = (Arc::clone(&gate), ManualClock::new());
    let (sleep, read) = (move |_| drop((falls_asleep.send(()), held_up.lock())), time.clone());
    let limiter = one_a_second(Clock::custom(move || read.now(), sleep));
    scope(|scope| {
        let _closed = gate.lock().unwrap();
        scope.spawn(|| limiter.acquire(1));
        is_asleep.recv().unwrap();
        let mut behind = pin!(limiter.acquire_async(1));
        for now in [0, 1_000, 1_500] {
            time.set(millis(now));
            assert!(!poll_once(behind.as_mut()), "at {now} ms");
        }
    });
}

fn spend_the_budget() {
    while poll_once(pin!(tokio::task::consume_budget())) {}
}

#[tokio::test]
async fn a_task_that_is_out_of_budget_still_takes_its_place_in_the_queue() {
    spend_the_budget();
    for _ in 0..64 {
        let limiter = empty(&ManualClock::still(), 1, 1);
        let mut waiter = pin!(limiter.acquire_async(1));
        assert!(!poll_once(waiter.as_mut()) && limiter.waiting() == 1);
    }
}

#[tokio::test]
async fn a_request_yields_only_once_whatever_runs_between_its_polls() {
    let clock = ManualClock::still();
    let limiter = empty(&clock, 10_000, 10_000);
    // It yields on a limit that has had a queue too.
    assert!(!poll_once(pin!(limiter.acquire_async(1))));
    clock.advance(secs(1));
    spend_the_budget();
    for between in 0..32 {
        let mut requests = (0..64).map(|_| Box::pin(limiter.acquire_async(1)));
        let yielded = requests.find_map(|mut it| (!poll_once(it.as_mut())).then_some(it));
        for _ in 0..between {
            poll_once(pin!(limiter.acquire_async(1)));
        }
        assert!(poll_once(yielded.expect("none yielded").as_mut()));
    }
}
