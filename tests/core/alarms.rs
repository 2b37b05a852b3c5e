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

#[test]
fn a_waiter_is_served_after_the_runtime_that_set_the_alarm_has_shut_down() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let (limiter, (served, is_served)) = (Arc::new(empty(Clock::tokio())), mpsc::channel());
    runtime().block_on(async {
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
