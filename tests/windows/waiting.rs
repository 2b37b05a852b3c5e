//! Waiters on windows.

use std::sync::{Arc, Mutex};

use nextfree::{All, Rate, Times, Window};
use nextfree_support::tasks::*;
use nextfree_support::*;
use tokio::time::{Instant, advance, sleep};

use crate::{both, fullest_span};

#[tokio::test(start_paused = true)]
async fn calls_that_wait_out_a_pause_keep_to_both_windows() {
    for (requests, tokens) in both(500).into_iter().zip(both(200_000)) {
        let (requests, tokens, mut crowd) =
            (on_tokio_clock(requests), on_tokio_clock(tokens), Crowd::new());
        requests.pause_for(secs(60));
        for _ in 0..300 {
            let call = All::new((Arc::clone(&requests), Times::new(Arc::clone(&tokens), 2_000)));
            crowd.join(async move { call.acquire_async(1).await }).await;
        }
        let uses = Vec::from_iter(crowd.served().await.iter().map(|served| (served.at, 2_000)));
        assert_eq!((fullest_span(&uses, secs(60)), uses[299].0), (200_000, secs(180)));
    }
}

#[tokio::test(start_paused = true)]
async fn making_up_for_a_late_timer_does_not_bend_the_bound() {
    let (limiter, mut crowd) =
        (on_tokio_clock(Window::sliding(Rate::new(3, millis(10)))), Crowd::new());
    crowd.join_for(&limiter, [1; 9]).await;
    advance(millis(12)).await;
    assert_eq!(crowd.millis().await, [0, 0, 0, 12, 12, 12, 22, 22, 22]);
}

#[tokio::test(start_paused = true)]
async fn a_heavy_waiter_is_served_beside_tries_within_the_bound() {
    let (limiter, start) = (on_tokio_clock(Window::sliding(Rate::per_second(20))), Instant::now());
    let uses = Mutex::new(Vec::new());
    let used = |permits| uses.lock().unwrap().push((start.elapsed(), permits));
    let tries = async {
        for _ in 0..1_000 {
            used(limiter.try_acquire(1).map_or(0, |()| 1));
            sleep(millis(20)).await;
        }
    };
    let waits = async {
        for _ in 0..5 {
            assert!(limiter.acquire_async(15).await < secs(3));
            used(15);
        }
    };
    tokio::join!(tries, waits);
    assert_eq!(fullest_span(&uses.lock().unwrap(), secs(1)), 20);
}

#[tokio::test(start_paused = true)]
async fn a_booking_that_is_polled_too_late_is_made_again() {
    for window in both(2) {
        let limiter = on_tokio_clock(window);
        limiter.try_acquire(2).unwrap();
        let mut waiter = Box::pin(limiter.acquire_async(2));
        assert!(!poll_once(waiter.as_mut()));
        sleep(secs(60)).await;
        limiter.try_acquire(1).unwrap();
        assert!(!poll_once(waiter.as_mut()) && limiter.available() < 0, "it has booked");
        sleep(secs(180)).await;
        limiter.try_acquire(2).unwrap();
        let start = Instant::now();
        waiter.await;
        assert_eq!(start.elapsed(), secs(60));
    }
}
