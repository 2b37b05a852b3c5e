//! Waiting on each kind of clock, and under another executor.

use std::pin::pin;
use std::time::Instant;

use futures::executor::block_on;
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use nextfree::{Clock, Limiter, ManualClock, Rate, Window};
use nextfree_support::tasks::*;
use nextfree_support::*;
use tokio::time::sleep;

#[tokio::test]
async fn block_on_inside_a_tokio_task_goes_on_past_the_budget() {
    let task = tokio::spawn(async {
        for capacity in [1, 1_000] {
            let (limiter, clock) = on_manual_clock(bucket(1, capacity));
            (0..500).for_each(|_| _ = block_on(limiter.acquire_async(1)));
            (0..500).for_each(|_| _ = block_on(limiter.request(1).into_future()).unwrap());
            assert_eq!(clock.now(), secs(1_000 - capacity));
        }
    });
    task.await.unwrap();
}

#[test]
fn a_custom_clock_waits_on_a_runtime_without_timers() {
    let start = Instant::now();
    let clock = Clock::custom(move || start.elapsed(), |_| panic!("a task blocked its thread"));
    let limiter = Limiter::with_clock(bucket(100, 1).starting_with(0), clock).unwrap();
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        limiter.acquire_async(1).await;
        limiter.request(2).within(YEAR).await.unwrap();
    });
}

#[test]
fn tasks_on_a_still_clock_are_pending_until_it_is_moved_to_their_turns() {
    let clock = ManualClock::still();
    let limiter = Limiter::with_clock(bucket(1, 1).starting_with(0), &clock).unwrap();
    // It polls only those that were woken.
    let mut waiters = FuturesUnordered::from_iter([(); 3].map(|()| limiter.acquire_async(1)));
    assert_eq!(waiters.next().now_or_never(), None);
    for turn in 1..=3 {
        clock.advance(secs(1) - nanos(1));
        assert_eq!(waiters.next().now_or_never(), None);
        clock.advance(nanos(1));
        assert_eq!(waiters.next().now_or_never(), Some(Some(secs(turn))));
    }
    assert!(!poll_once(pin!(limiter.acquire_async(1))));
    assert_eq!(clock.now(), secs(3));
}

#[tokio::test(start_paused = true)]
async fn the_permits_of_a_small_sliding_window_come_back_on_time() {
    let (limiter, mut crowd) = (on_tokio_clock(Window::sliding(Rate::per_minute(3))), Crowd::new());
    for gap in [123, 4_567, 89] {
        sleep(millis(gap)).await;
        limiter.try_acquire(1).unwrap();
    }
    crowd.join_for(&limiter, [1; 6]).await;
    assert_eq!(crowd.millis().await, [60_123, 64_690, 64_779, 120_123, 124_690, 124_779]);
}
