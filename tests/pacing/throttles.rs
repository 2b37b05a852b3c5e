//! `PollLimit`, requests that own their limits, and throttled iterators and sinks.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::channel::mpsc;
use futures::{SinkExt, StreamExt, stream};
use nextfree::{All, PollLimit, Request, ThrottleIterExt, ThrottleSinkExt};
use nextfree_support::tasks::*;
use nextfree_support::*;
use tokio::time::{Instant, sleep, timeout};

#[tokio::test(start_paused = true)]
async fn a_poll_limit_keeps_its_place_until_it_is_cancelled_dropped_or_asks_anew() {
    let (limiter, mut crowd) = (on_tokio_clock(bucket(10, 5).starting_with(0)), Crowd::new());
    let mut polled = PollLimit::new(&limiter);
    assert!(!poll_once(pin!(poll_fn(|cx| polled.poll_acquire(cx, 2)))));
    crowd.join_for(&limiter, [1]).await;
    drop(polled.clone());
    assert_eq!(poll_fn(|cx| polled.poll_acquire(cx, 2)).await, millis(200));

    assert!(!poll_once(pin!(poll_fn(|cx| polled.poll_acquire(cx, 5)))));
    crowd.join_for(&limiter, [1]).await;
    assert_eq!(poll_fn(|cx| polled.poll_acquire(cx, 1)).await, millis(300));
    assert_eq!(crowd.millis().await, [300, 400]);

    assert!(!poll_once(pin!(poll_fn(|cx| polled.poll_acquire(cx, 1)))));
    polled.cancel();
    assert_eq!(limiter.waiting(), 0);
    assert!(!poll_once(pin!(poll_fn(|cx| polled.poll_acquire(cx, 1)))));
    drop(polled);
    assert_eq!((limiter.waiting(), limiter.acquire_async(1).await), (0, millis(100)));
}

#[tokio::test(start_paused = true)]
async fn requests_that_own_their_limit_can_be_spawned_and_aborted() {
    let limiter = on_tokio_clock(bucket(10, 1).starting_with(0));
    let all = Arc::new(All::new((Arc::clone(&limiter), on_tokio_clock(bucket(100, 1)))));
    let spawn =
        |priority| tokio::spawn(Request::new(Arc::clone(&all), 1).priority(priority).into_future());
    let [low, aborted, high] = [0, 1, 1].map(spawn);
    drop(all);
    sleep(millis(50)).await;
    aborted.abort();
    assert_eq!(high.await.unwrap().unwrap().waited(), millis(100));
    assert_eq!(low.await.unwrap().unwrap().waited(), millis(200));
    assert_eq!(Arc::strong_count(&limiter), 1);
}

#[test]
fn an_iterator_pays_for_each_item_and_not_for_its_end() {
    let (limiter, clock) = on_manual_clock(bucket(10, 4));
    let mut items = (0..9).throttle(limiter.times(2));
    assert_eq!((items.len(), limiter.available()), (9, 4));
    let times = Vec::from_iter(items.by_ref().take(4).map(|_| clock.now().as_millis()));
    assert_eq!(times, [0, 0, 200, 400]);
    assert_eq!(items.into_inner(), 4..9);
    assert_eq!(((0..0).throttle(&limiter).next(), clock.now()), (None, millis(400)));
}

#[tokio::test(start_paused = true)]
async fn a_sink_gets_its_items_in_order_at_the_rate_and_no_burst_after_being_full() {
    let (limiter, start) = (on_tokio_clock(bucket(10, 1)), Instant::now());
    let (sender, receiver) = mpsc::channel(0);
    tokio::spawn(stream::iter(0..6).map(Ok).forward(sender.throttle_sink(Arc::clone(&limiter))));
    sleep(secs(1)).await;
    assert_eq!((limiter.available(), limiter.waiting()), (1, 0), "a full sink holds nothing");
    let got: Vec<_> = receiver.map(|item| (item, start.elapsed().as_millis())).collect().await;
    assert_eq!(got, [(0, 1_000), (1, 1_000), (2, 1_100), (3, 1_200), (4, 1_300), (5, 1_400)]);
}

#[tokio::test(start_paused = true)]
async fn closing_a_sink_sends_the_item_that_it_holds() {
    let (limiter, start) = (on_tokio_clock(bucket(10, 1).starting_with(0)), Instant::now());
    let mut sink = Vec::new().throttle_sink(&limiter);
    sink.feed(7).await.unwrap();
    assert_eq!(start.elapsed(), Duration::ZERO);
    sink.close().await.unwrap();
    assert_eq!((sink.into_parts(), start.elapsed()), ((vec![7], None), millis(100)));
}

#[tokio::test(start_paused = true)]
async fn a_sink_that_fails_or_is_taken_apart_while_an_item_waits_is_charged_nothing() {
    let limiter = on_tokio_clock(bucket(10, 1).starting_with(0));
    let (sender, receiver) = mpsc::channel(5);
    let mut sink = sender.throttle_sink(&limiter);
    assert!(timeout(millis(50), sink.send(7)).await.is_err());
    drop(receiver);
    assert!(sink.feed(8).await.unwrap_err().is_disconnected());
    assert_eq!((limiter.waiting(), sink.into_parts().1), (0, Some(7)));

    let mut sink = Vec::new().throttle_sink(&limiter);
    assert!(timeout(millis(20), sink.send(9)).await.is_err());
    assert_eq!(sink.into_parts(), (vec![], Some(9)));
    assert_eq!((limiter.waiting(), limiter.acquire_async(1).await), (0, millis(30)));
}
