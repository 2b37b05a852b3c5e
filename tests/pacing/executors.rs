//! Executors and timers other than tokio's, and tokio's own rules.

use std::sync::Arc;
use std::time::Duration;

use futures::{AsyncReadExt, AsyncWriteExt, Stream, StreamExt, stream};
use nextfree::io::Duplex;
use nextfree::{Clock, Limiter, ManualClock, Throttle, ThrottleExt};
use nextfree_support::tasks::*;
use nextfree_support::*;
use tokio::time::{Instant, sleep, sleep_until, timeout};

async fn buffered_loop(limiter: Limiter) -> usize {
    let calls = stream::iter(0..8).map(|_| limiter.acquire_async(1)).buffered(4);
    calls.then(|_| limiter.acquire_async(1)).count().await
}

#[test]
fn it_waits_on_any_executor_and_on_a_runtime_without_timers() {
    for clock in
        [Clock::system(), Clock::tokio(), Clock::system().with_async_sleep(smol::Timer::after)]
    {
        let limiter = || Limiter::with_clock(bucket(500, 1), clock.clone()).unwrap();
        assert_eq!(smol::block_on(buffered_loop(limiter())), 8);
        assert_eq!(futures::executor::block_on(buffered_loop(limiter())), 8);
    }
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    assert_eq!(runtime.block_on(buffered_loop(Limiter::new(bucket(500, 1)).unwrap())), 8);
}

#[test]
fn waiters_may_outlive_the_runtime_that_polled_them() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let limiter = on_tokio_clock(bucket(1, 1).starting_with(0));
    let mut waiters = [(); 2].map(|()| Box::pin(limiter.acquire_async(1)));
    runtime.block_on(async { waiters.iter_mut().for_each(|it| assert!(!poll_once(it.as_mut()))) });
    drop(runtime);
    drop(waiters);
    assert_eq!(limiter.waiting(), 0);
}

#[tokio::test]
async fn a_loop_that_never_has_to_wait_still_yields_and_loses_no_permit() {
    let (limiter, mut granted) = (on_manual_clock(bucket(1, 100_000_000)).0, 0);
    let looping = async {
        loop {
            limiter.acquire_async(1).await;
            granted += 1;
        }
    };
    timeout(millis(10), looping).await.unwrap_err();
    assert_eq!(granted + limiter.available(), 100_000_000);
}

/// tokio's paused time, on timers that tick every 15.6 ms.
fn coarse_clock() -> Clock {
    const TICK: u128 = 15_600;
    let start = Instant::now();
    Clock::custom(move || start.elapsed(), drop).with_async_sleep(move |wait| {
        let micros = (start.elapsed() + wait).as_micros().next_multiple_of(TICK);
        sleep_until(start + Duration::from_micros(micros as u64))
    })
}

#[tokio::test(start_paused = true)]
async fn the_rate_holds_on_timers_as_coarse_as_windows() {
    for (tasks, rate) in [(1, 1_000), (50, 1_000), (1, 100), (10, 30_000)] {
        let limiter = Arc::new(Limiter::with_clock(bucket(rate, 1), coarse_clock()).unwrap());
        let mut crowd = Crowd::new();
        for _ in 0..tasks {
            let items = stream::iter(0..3 * rate / tasks).throttle(Arc::clone(&limiter));
            crowd.join(items.count()).await;
        }
        let took = *crowd.millis().await.last().unwrap();
        assert!((2_990..3_035).contains(&took), "{tasks} at {rate}/s: {took}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_throttled_stream_holds_no_permit_while_idle_and_ends_without_one() {
    let limiter = on_tokio_clock(bucket(1, 2));
    let (sender, receiver) = futures::channel::mpsc::unbounded();
    let mut items: Throttle<_, _> = receiver.throttle(limiter.times(2));
    assert!(timeout(secs(5), items.next()).await.is_err() && limiter.available() == 2);
    (0..3).for_each(|item| sender.unbounded_send(item).unwrap());
    drop(sender);
    let start = Instant::now();
    assert_eq!(items.next().await, Some(0));
    assert!(timeout(secs(1), items.next()).await.is_err());
    assert_eq!((items.size_hint().0, items.collect::<Vec<_>>().await), (2, vec![1, 2]));
    assert_eq!(start.elapsed(), secs(4));
}

#[test]
fn a_duplex_limits_each_direction_of_a_socket() {
    let limit = |rate| on_manual_clock(bucket(rate, 1).starting_with(0));
    let ((down, down_clock), (up, up_clock)) = (limit(1_000), limit(100));
    smol::block_on(async {
        let listener = smol::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let near = smol::net::TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (mut near, mut far) =
            (Duplex::new(near, &down, &up), listener.accept().await.unwrap().0);
        near.write_all(&[7; 200]).await.unwrap();
        near.close().await.unwrap();
        futures::io::copy(far.clone(), &mut far).await.unwrap();
        let mut echo = [0; 200];
        near.read_exact(&mut echo).await.unwrap();
        assert_eq!(
            (echo, near.write_waited(), near.read_waited()),
            ([7; 200], secs(2), millis(200))
        );
    });
    assert_eq!([down_clock, up_clock].each_ref().map(ManualClock::now), [200, 2_000].map(millis));
}

#[tokio::test(start_paused = true)]
async fn a_stream_counts_the_wait_that_is_going_on() {
    let limiter = on_tokio_clock(bucket(1_000, 10));
    let mut writer = nextfree::io::Writer::new(futures::io::sink(), &limiter);
    sleep(secs(9)).await;
    limiter.pause_for(secs(60));
    timeout(secs(2), writer.write_all(b"x")).await.unwrap_err();
    assert_eq!(writer.waited(), secs(2));
}
