//! Each kind of limit as a member, in a queue and under a stream.

use std::io::Write;

use nextfree::{All, Bucket, Clock, Limiter, ManualClock, Rate, Sharded, Window, io::Writer};
use nextfree_support::interrupted::Interrupted;
use nextfree_support::tasks::*;
use nextfree_support::*;
use tokio::time::{Instant, advance};

fn sharded(clock: impl Into<Clock>, start: u64) -> Sharded {
    Sharded::with_clock(bucket(1_000, 64_000).starting_with(start), clock).unwrap()
}

#[test]
fn sharded_buckets_are_charged_and_refunded_all_or_none() {
    let clock = ManualClock::new();
    let (rich, poor) = (Box::new(sharded(&clock, 64_000)), sharded(&clock, 150));
    let both = All::new((rich, &poor));
    both.try_acquire(100).unwrap();
    let refusal = both.try_acquire(100).unwrap_err();
    assert_eq!((refusal.member(), refusal.retry_after()), (Some(1), Some(millis(50))));
    both.refund(70);
    assert_eq!((both.available(), both.wait_time(0)), (120, secs(0)));
}

#[test]
fn the_longest_refusal_is_named_whatever_the_kind_of_limit() {
    let (short, clock) = on_manual_clock(bucket(1_000, 5).starting_with(0));
    let window = Limiter::with_clock(Window::sliding(Rate::per_minute(5)), &clock).unwrap();
    let empty = Sharded::with_clock(bucket(1, 64_000).starting_with(0), &clock).unwrap();
    let wait = |answer: Result<(), nextfree::Denied>| answer.unwrap_err().retry_after().unwrap();
    assert_eq!(wait(All::new((&short, &window)).try_acquire(1)), millis(1));
    window.try_acquire(5).unwrap();
    assert_eq!(wait(All::new((&short, &window)).try_acquire(1)), secs(60));
    assert_eq!(wait(All::new((&short, &empty)).try_acquire(1)), secs(1));
}

#[test]
fn a_lost_race_is_rolled_back_on_a_sliding_window_and_a_sharded_bucket() {
    for nth in 1..12 {
        let (control, clock) = Interrupted::new();
        let window = Window::sliding(Rate::per_minute(5));
        let window = Limiter::with_clock(window, clock.clone()).unwrap();
        let shards = sharded(clock.clone(), 64_000);
        let last = std::sync::Arc::new(Limiter::with_clock(bucket(1, 3), clock).unwrap());
        let all = All::new((&window, &shards, last.clone()));
        let charged = control.race(nth, move || _ = last.try_acquire(1), || all.try_acquire(3));
        let used = if charged.is_ok() { 3 } else { 0 };
        assert_eq!([window.available(), shards.available()], [5 - used, 64_000 - used]);
    }
}

#[tokio::test(start_paused = true)]
async fn waiters_on_a_sharded_bucket_queue_and_a_refund_reaches_them() {
    let limit = sharded(Clock::tokio(), 0);
    let mut waiter = Box::pin(limit.acquire_async(100));
    assert_eq!((poll_once(waiter.as_mut()), limit.waiting()), (false, 1));
    advance(millis(10)).await;
    limit.refund(100);
    assert_eq!((waiter.await, limit.waiting()), (millis(10), 0));
    assert_eq!(limit.acquire_async(60).await, millis(50));
}

#[test]
fn a_sharded_bucket_blocks_a_thread_and_paces_a_stream() {
    let clock = ManualClock::new();
    let limit = sharded(&clock, 0);
    assert_eq!(limit.acquire_within(100, millis(100)), Ok(millis(100)));
    assert_eq!(limit.acquire_within(100, millis(99)).unwrap_err().retry_after(), Some(millis(1)));
    let mut writer = Writer::new(Vec::new(), &limit);
    assert_eq!((writer.write(&[0; 999]).unwrap(), clock.now()), (10, millis(110)));
}

#[test]
fn a_sharded_bucket_is_full_after_having_had_no_limit() {
    let limit = sharded(ManualClock::new(), 0);
    limit.set_rate(Rate::UNLIMITED).unwrap();
    limit.set_rate(Rate::per_second(1_000)).unwrap();
    assert_eq!(limit.available(), 64_000);
}

#[test]
fn a_stream_charges_a_member_its_cost_for_each_byte() {
    let (limiter, _) = on_manual_clock(bucket(3_000, 300));
    let mut writer = Writer::new(Vec::new(), limiter.times(3));
    assert_eq!((writer.write(&[0; 999]).unwrap(), limiter.available()), (10, 270));
}

#[tokio::test(start_paused = true)]
async fn a_deadline_is_hopeless_by_the_windows_that_those_ahead_will_fill() {
    for window in [Window::sliding, Window::fixed].map(|kind| kind(Rate::per_minute(10))) {
        let (limiter, mut crowd) = (on_tokio_clock(window), Crowd::new());
        limiter.try_acquire(10).unwrap();
        crowd.join_for(&limiter, [5; 5]).await;
        for (permits, minutes) in [(5, 3), (6, 4)] {
            let refusal = limiter.request(permits).within(secs(1)).await.unwrap_err();
            assert_eq!(refusal.retry_after(), Some(secs(60 * minutes - 1)), "{window:?}");
        }
    }
}

#[test]
fn a_thread_whose_pause_is_extended_gives_up_at_its_deadline() {
    let (control, clock) = Interrupted::new();
    let limiter = Limiter::with_clock(bucket(1_000, 1), clock).unwrap();
    limiter.pause_for(secs(1));
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| limiter.acquire_within(1, secs(2)));
        while limiter.waiting() == 0 {
            std::thread::yield_now();
        }
        limiter.pause_for(secs(9));
        control.set(secs(3));
        assert!(waiter.join().unwrap().is_err());
    });
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_has_booked_follows_a_new_rate() {
    for (rate, served_at) in [(Rate::per_second(30), 4_000), (Rate::per_second(3), 31_000)] {
        let (limiter, start) = (on_tokio_clock(bucket(10, 10)), Instant::now());
        let mut waiter = Box::pin(limiter.acquire_async(110));
        assert!(!poll_once(waiter.as_mut()));
        advance(secs(1)).await;
        limiter.set_rate(rate).unwrap();
        assert!(!poll_once(waiter.as_mut()));
        advance(secs(1)).await;
        waiter.await;
        assert!(start.elapsed().abs_diff(millis(served_at)) <= millis(1), "{:?}", start.elapsed());
        assert_eq!(limiter.available(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_is_dropped_after_a_new_rate_gives_its_booking_back() {
    let limiter = on_tokio_clock(Bucket::new(Rate::per_second(10), 10));
    let mut waiter = Box::pin(limiter.acquire_async(110));
    assert!(!poll_once(waiter.as_mut()));
    limiter.set_rate(Rate::per_second(7)).unwrap();
    drop(waiter);
    assert_eq!(limiter.available(), 10);
}
