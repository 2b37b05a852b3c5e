//! Threads stand in the queue, on a clock that only the test moves.

use std::future::IntoFuture;
use std::pin::pin;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{scope, sleep, yield_now};
use std::time::{Duration, Instant};

use nextfree::{Clock, Limiter, ManualClock, Rate};
use nextfree_support::tasks::poll_once;
use nextfree_support::*;

pub fn until(mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < secs(10), "it never happened");
        yield_now();
    }
}

/// Lets every waiter go when a test fails, or its scope would never end.
pub struct Release<'a>(pub &'a ManualClock);

impl Drop for Release<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.advance(YEAR);
        }
    }
}

fn empty(rate: u64, capacity: u64) -> (Limiter, ManualClock) {
    let clock = ManualClock::still();
    (Limiter::with_clock(bucket(rate, capacity).starting_with(0), &clock).unwrap(), clock)
}

#[test]
fn a_high_priority_gets_what_it_asks_for_beside_threads_in_acquire() {
    let (limiter, clock) = empty(100_000_000, 1_000_000);
    scope(|scope| {
        let _release = Release(&clock);
        let threads = [(); 4].map(|()| scope.spawn(|| limiter.acquire(250_000)));
        until(|| limiter.waiting() == 4);
        for _ in 0..20 {
            let mut urgent = pin!(limiter.request(500_000).priority(1).into_future());
            assert!(!poll_once(urgent.as_mut()));
            clock.advance(millis(5));
            assert!(poll_once(urgent));
        }
        assert!(!threads.iter().any(|thread| thread.is_finished()));
        clock.advance(millis(10));
        assert_eq!(threads.map(|thread| thread.join().unwrap()), [millis(110); 4]);
    });
}

#[test]
fn a_thread_in_acquire_follows_a_pause() {
    for permits in [1, 3] {
        let (limiter, clock) = empty(1, 1);
        scope(|scope| {
            let (_release, thread) = (Release(&clock), scope.spawn(|| limiter.acquire(permits)));
            until(|| limiter.waiting() == 1);
            limiter.pause_for(secs(10));
            clock.advance(secs(9));
            // Time for it to go wrong.
            sleep(millis(20));
            clock.advance(secs(1));
            until(|| thread.is_finished() || limiter.available() < 0);
            clock.advance(if thread.is_finished() { Duration::ZERO } else { secs(2) });
            assert!(thread.join().unwrap() >= secs(10));
        });
    }
}

#[test]
fn a_thread_in_acquire_follows_a_higher_rate() {
    for permits in [1, 10] {
        let (limiter, clock) = empty(1, 1);
        scope(|scope| {
            let (_release, thread) = (Release(&clock), scope.spawn(|| limiter.acquire(permits)));
            until(|| limiter.waiting() == 1);
            limiter.set_rate(Rate::per_second(1_000)).unwrap();
            until(|| {
                clock.advance(millis(u64::from(clock.now() < millis(999))));
                sleep(millis(1));
                thread.is_finished()
            });
            assert!(thread.join().unwrap() >= millis(permits));
        });
    }
}

#[test]
fn a_thread_that_is_slow_to_run_is_not_passed_over_by_more_changes() {
    let (gate, (falls_asleep, is_asleep)) = (Arc::new(Mutex::new(())), mpsc::channel());
    let held_up = Arc::clone(&gate);
    let sleep = move |_| drop((falls_asleep.send(()), held_up.lock().unwrap()));
    let clock = Clock::custom(|| Duration::ZERO, sleep);
    let limiter = Limiter::with_clock(bucket(1, 1).starting_with(0), clock).unwrap();
    scope(|scope| {
        let _closed = gate.lock().unwrap();
        scope.spawn(|| limiter.acquire(1));
        is_asleep.recv().unwrap();
        let mut behind = pin!(limiter.acquire_async(1));
        assert!(!poll_once(behind.as_mut()));
        limiter.refund(1);
        limiter.resume();
        assert!(!poll_once(behind));
    });
}
