//! The rate doesn't depend on how soon a waiter runs.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::{StreamExt, stream};
use nextfree::{All, Bursty, Limit, Rate, Window};
use nextfree_support::tasks::*;
use nextfree_support::*;
use tokio::task::JoinSet;
use tokio::time::{Instant, advance, timeout};

const LATEST: Duration = millis(30);

/// Has `waiters` tasks that run late take from `limit`. Checks the rate, the envelope and each one's share.
async fn check(
    limit: Arc<dyn Limit + Send>,
    rate: u64,
    capacity: u64,
    waiters: u64,
    weights: &'static [u64],
) {
    let (start, uses, mut tasks) =
        (Instant::now(), Arc::new(Mutex::new(Vec::new())), JoinSet::new());
    let run = secs(2).max(secs(2_000 / rate));
    for seed in 0..waiters {
        let (limit, uses) = (Arc::clone(&limit), Arc::clone(&uses));
        let task = async move {
            let (mut random, mut turns) = (Random(seed), 0_u32);
            while start.elapsed() < run {
                let permits = random.pick(weights);
                limit.acquire_async(permits).await;
                uses.lock().unwrap().push((start.elapsed().as_secs_f64(), permits));
                turns += 1;
            }
            turns
        };
        tasks.spawn(run_late(task, LATEST, Random(!seed)));
    }
    let turns = timeout(10 * run, tasks.join_all()).await.expect("a waiter hangs");
    let uses = uses.lock().unwrap();
    let used: u64 = uses.iter().filter(|it| it.0 <= run.as_secs_f64()).map(|it| it.1).sum();
    assert!(used * 100 >= 95 * rate * run.as_secs(), "{used} used at {rate}/s by {waiters}");
    let (burst, made_up) =
        (largest_burst(&uses, rate), (LATEST + millis(4)).as_secs_f64() * rate as f64);
    assert!(burst <= capacity as f64 + made_up, "{burst} at once at {rate}/s by {waiters}");
    let (fewest, mean) = (*turns.iter().min().unwrap(), uses.len() as u32 / waiters as u32);
    assert!(fewest >= mean / 2, "{fewest} turns, and {mean} on average");
    assert_eq!(limit.waiting(), 0);
}

#[tokio::test(start_paused = true)]
async fn waiters_that_run_late_get_the_rate_of_a_bucket() {
    check(on_tokio_clock(bucket(2_000, 1)), 2_000, 1, 200, &[1]).await;
    // With room for one, a waiter that runs before an earlier one loses that one's permit: 94%.
    check(on_tokio_clock(bucket(100, 2)), 100, 2, 20, &[1]).await;
}

#[tokio::test(start_paused = true)]
async fn so_do_those_of_mixed_weights() {
    check(on_tokio_clock(bucket(5_000, 12).starting_with(0)), 5_000, 12, 200, &[1, 2, 5, 12]).await;
}

#[tokio::test(start_paused = true)]
async fn so_do_those_on_other_policies() {
    let bursty = Bursty::new(Rate::per_second(1_000)).max_burst(millis(5));
    check(on_tokio_clock(bursty), 1_000, 6, 100, &[1]).await;
    check(on_tokio_clock(Window::sliding(Rate::per_second(500))), 500, 500, 600, &[1]).await;
}

#[tokio::test(start_paused = true)]
async fn so_do_those_for_two_limits() {
    let both = All::new((on_tokio_clock(bucket(1_200, 5)), on_tokio_clock(bucket(1_000, 5))));
    check(Arc::new(both), 1_000, 5, 100, &[1, 2]).await;
}

/// A late timer serves the first future at once, and `buffered` then leaves the others unpolled.
#[tokio::test(start_paused = true)]
async fn a_buffered_stream_keeps_its_pace_when_timers_are_late() {
    let clock =
        nextfree::Clock::tokio().with_async_sleep(|wait| tokio::time::sleep(wait + millis(1)));
    let (limiter, start) =
        (nextfree::Limiter::with_clock(bucket(1_000, 1), clock).unwrap(), Instant::now());
    let calls = stream::iter(0..500).map(|_| limiter.acquire_async(1)).buffered(16);
    assert_eq!(calls.then(|_| limiter.acquire_async(1)).count().await, 500);
    assert!(start.elapsed() <= secs(2), "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_buffered_stream_whose_loop_waits_too_takes_at_most_twice_its_ideal_time() {
    for (rate, width) in [(10, 4), (100, 4), (100, 32), (1_000, 4), (1_000, 32), (10_000, 16)] {
        let (limiter, start) = (on_tokio_clock(bucket(rate, 1)), Instant::now());
        let mut calls = stream::iter(0..200).map(|_| limiter.acquire_async(1)).buffered(width);
        while calls.next().await.is_some() {
            limiter.acquire_async(1).await;
        }
        let (took, ideal) = (start.elapsed(), secs(400) / rate as u32);
        assert!(
            took <= 2 * ideal && took >= ideal - ideal / 400,
            "{took:?} at {rate}/s, {width} wide"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_timer_is_not_credited_to_a_member_that_was_full() {
    let (slow, small) =
        (on_tokio_clock(bucket(1, 1).starting_with(0)), on_tokio_clock(bucket(100_000, 10)));
    let mut crowd = Crowd::new();
    let both = All::new((Arc::clone(&slow), Arc::clone(&small)));
    crowd.join(async move { both.acquire_async(1).await }).await;
    advance(millis(1_003)).await;
    assert_eq!(crowd.millis().await, [1_003]);
    let at_once = (0..1_000).take_while(|_| small.acquire_within(1, Duration::ZERO).is_ok());
    assert_eq!(at_once.count(), 9);
}
