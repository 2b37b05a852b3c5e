//! A queue's alarm outlives its runtime, and survives any sleep.

use std::future::{poll_fn, ready};
use std::sync::{Arc, mpsc};
use std::task::Poll;
use std::time::Instant;

use futures::executor::block_on;
use nextfree::{Bucket, Clock, Limiter, Rate};
use nextfree_support::*;

fn empty(clock: Clock) -> Limiter {
    Limiter::with_clock(Bucket::new(Rate::per_second(4), 1).starting_with(0), clock).unwrap()
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap()
}

#[test]
fn a_waiter_is_served_after_the_runtime_that_set_the_alarm_has_shut_down_or_fallen_idle() {
    [true, false].into_iter().for_each(leave_a_waiter_on_another_runtime);
}

fn leave_a_waiter_on_another_runtime(shuts_down: bool) {
    let first_runtime = runtime();
    let (limiter, (served, is_served)) = (Arc::new(empty(Clock::tokio())), mpsc::channel());
    first_runtime.block_on(async {
        let mut first = std::pin::pin!(limiter.acquire_async(1));
        let is_waiting = poll_fn(|cx| Poll::Ready(first.as_mut().poll(cx).is_pending())).await;
        let other = Arc::clone(&limiter);
        let second =
            std::thread::spawn(move || served.send(runtime().block_on(other.acquire_async(1))));
        while is_waiting && limiter.waiting() < 2 && !second.is_finished() {
            tokio::task::yield_now().await;
        }
        tokio::time::sleep(millis(20)).await;
    });
    let _idle = (!shuts_down).then_some(first_runtime);
    is_served.recv_timeout(secs(10)).expect("it was stranded");
}

#[test]
fn a_sleep_that_ends_early_does_not_use_up_the_stack() {
    block_on(empty(Clock::monotonic().with_async_sleep(|_| ready(()))).acquire_async(1));
}

#[test]
fn a_sleep_that_wakes_itself_does_not_use_up_the_stack() {
    let sleep = |wait| {
        let end = Instant::now() + wait;
        poll_fn(move |cx| {
            cx.waker().wake_by_ref();
            if Instant::now() < end { Poll::Pending } else { Poll::Ready(()) }
        })
    };
    block_on(empty(Clock::monotonic().with_async_sleep(sleep)).acquire_async(1));
}

#[test]
fn a_sleep_that_needs_a_runtime_is_not_started_by_a_plain_thread() {
    let limiter = Arc::new(empty(Clock::monotonic().with_async_sleep(tokio::time::sleep)));
    limiter.set_rate(Rate::per_hour(1)).unwrap();
    let (served, is_served) = mpsc::channel();
    for _ in 0..2 {
        let (limiter, served) = (Arc::clone(&limiter), served.clone());
        std::thread::spawn(move || served.send(runtime().block_on(limiter.acquire_async(1))));
    }
    while limiter.waiting() < 2 {
        std::thread::yield_now();
    }
    std::thread::sleep(millis(20));
    limiter.set_rate(Rate::per_second(20)).unwrap();
    assert!((0..2).all(|_| is_served.recv_timeout(secs(10)).is_ok()));
}

#[test]
fn a_waiter_outlives_the_runtime_that_started_its_alarm() {
    let limiter = Arc::new(empty(Clock::monotonic().with_async_sleep(tokio::time::sleep)));
    limiter.set_rate(Rate::per_second(5)).unwrap();
    let (short_lived, mut first) = (runtime(), Box::pin(limiter.acquire_async(1)));
    short_lived.block_on(async { futures::poll!(&mut first).is_pending() });
    let ((served, is_served), other) = (mpsc::channel(), Arc::clone(&limiter));
    let second =
        std::thread::spawn(move || served.send(runtime().block_on(other.acquire_async(1))));
    while limiter.waiting() < 2 && !second.is_finished() {
        std::thread::yield_now();
    }
    drop(short_lived);
    assert!(is_served.recv_timeout(secs(10)).is_ok());
}
