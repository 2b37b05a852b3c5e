//! `Limiter::acquire_async`.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use nextfree::{Limiter, Rate};
use nextfree_support::tasks::*;
use nextfree_support::*;
use tokio::time::{Instant, advance, sleep, timeout};

#[test]
fn permits_at_hand_need_no_runtime_timer_or_allocation() {
    for policy in every_policy() {
        let limiter = Limiter::new(policy).unwrap();
        let take = || assert!([1, 0].iter().all(|&n| poll_once(pin!(limiter.acquire_async(n)))));
        assert_eq!(allocation_counter::measure(take).count_total, 0);
    }
}

#[test]
fn a_manual_clock_is_moved_to_each_deadline() {
    for policy in every_policy() {
        let ((limiter, clock), (twin, twin_clock)) =
            (on_manual_clock(policy), on_manual_clock(policy));
        for permits in [3, 25, 1, 10, 1] {
            assert!(poll_once(pin!(limiter.acquire_async(permits))));
            twin.acquire(permits);
            assert_eq!(clock.now(), twin_clock.now(), "{policy:?}");
        }
        assert!([u64::MAX, 1].iter().all(|&n| poll_once(pin!(limiter.acquire_async(n)))));
        assert!(clock.now() > 30 * YEAR);
    }
}

#[tokio::test(start_paused = true)]
async fn a_crowd_is_served_in_order_on_time_and_without_a_stampede() {
    for policy in every_policy() {
        let weights = || [1, 7, 2, 10, 1].into_iter().cycle().take(200);
        let (mut crowd, (twin, _)) = (Crowd::new(), on_manual_clock(policy));
        crowd.join_for(&on_tokio_clock(policy), weights()).await;
        for (id, (served, permits)) in crowd.served().await.iter().zip(weights()).enumerate() {
            let due = twin.reserve(permits);
            assert!(
                (due..=due + millis(1)).contains(&served.at),
                "{policy:?}: {served:?}, {due:?}"
            );
            assert!(served.id == id && served.wake_ups <= 2, "{served:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_large_request_is_not_starved_by_small_ones() {
    let limiter = on_tokio_clock(bucket(10, 5).starting_with(0));
    let small = Arc::clone(&limiter);
    tokio::spawn(async move {
        loop {
            small.acquire_async(1).await;
        }
    });
    sleep(millis(50)).await;
    assert_eq!(limiter.acquire_async(5).await, millis(550));
}

#[tokio::test(start_paused = true)]
async fn a_newcomer_does_not_jump_the_queue_but_a_synchronous_call_does() {
    let (limiter, mut crowd) = (on_tokio_clock(bucket(10, 5).starting_with(2)), Crowd::new());
    crowd.join_for(&limiter, [5, 1]).await;
    assert_eq!(limiter.try_acquire(1), Ok(()));
    assert_eq!(crowd.millis().await, [400, 500]);
}

#[tokio::test(start_paused = true)]
async fn timeouts_lose_no_permits() {
    let (limiter, start) = (on_tokio_clock(bucket(10, 1)), Instant::now());
    let mut waiters = Vec::new();
    for _ in 0..1_000 {
        let limiter = Arc::clone(&limiter);
        let wait = async move {
            timeout(secs(1), limiter.acquire_async(1)).await.map(|_| start.elapsed())
        };
        waiters.push(tokio::spawn(wait));
        sleep(millis(10)).await;
    }
    let mut served = Vec::new();
    for waiter in waiters {
        served.extend(waiter.await.unwrap());
    }
    assert_eq!(served, Vec::from_iter((0..110).map(|index| millis(100 * index))));
}

#[tokio::test(start_paused = true)]
async fn dropping_a_waiter_at_the_last_moment_is_free() {
    for policy in every_policy() {
        let (limiter, (twin, twin_clock)) = (on_tokio_clock(policy), on_manual_clock(policy));
        assert_eq!(limiter.reserve(10), twin.reserve(10));
        let almost = limiter.wait_time(8) - millis(1);
        timeout(almost, limiter.acquire_async(8)).await.unwrap_err();
        twin_clock.advance(almost);
        assert_eq!(limiter.wait_time(9), twin.wait_time(9), "{policy:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_rest_go_on_when_the_oldest_and_the_newest_are_dropped() {
    let mut crowd = Crowd::new();
    crowd.join_for(&on_tokio_clock(bucket(10, 1).starting_with(0)), [1; 5]).await;
    sleep(millis(50)).await;
    crowd.tasks[0].abort();
    crowd.tasks[4].abort();
    assert_eq!(crowd.millis().await, [100, 200, 300]);
}

#[tokio::test(start_paused = true)]
async fn coarse_timers_do_not_lower_the_rate() {
    for (tasks, permits) in [(300, 1), (1, 1), (300, 5)] {
        let (limiter, mut crowd) = (on_tokio_clock(bucket(30_000, 1)), Crowd::new());
        for _ in 0..tasks {
            let limiter = Arc::clone(&limiter);
            crowd
                .join(async move {
                    for _ in 0..30_000 / tasks / permits {
                        limiter.acquire_async(permits).await;
                    }
                })
                .await;
        }
        assert_eq!(crowd.millis().await.last(), Some(&1_000), "{tasks} tasks");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stalled_runtime_does_not_release_a_burst() {
    let mut crowd = Crowd::new();
    crowd.join_for(&on_tokio_clock(bucket(1_000, 1).starting_with(0)), [1; 6]).await;
    advance(secs(1)).await;
    assert_eq!(crowd.millis().await, [1_000, 1_000, 1_000, 1_000, 1_001, 1_002]);
}

#[tokio::test(start_paused = true)]
async fn a_late_timer_is_made_up_for_only_at_once() {
    let limiter = on_tokio_clock(bucket(30_000, 1).starting_with(0));
    limiter.acquire_async(1).await;
    sleep(millis(2)).await;
    assert_eq!(
        [limiter.acquire_async(1).await, limiter.acquire_async(1).await],
        [0, 1].map(millis)
    );
}

#[tokio::test(start_paused = true)]
async fn a_back_off_holds_those_already_waiting_and_then_paces_them() {
    let (limiter, mut crowd) = (on_tokio_clock(bucket(10, 10).starting_with(0)), Crowd::new());
    crowd.join_for(&limiter, [1; 50]).await;
    sleep(millis(99)).await;
    limiter.back_off(secs(5));
    assert_eq!(crowd.millis().await, Vec::from_iter((0..50).map(|index| 5_099 + 100 * index)));
}

/// When waiters for `permits` are served, if `change` comes a second after they do.
async fn after(change: fn(&Limiter), start: u64, permits: [u64; 2]) -> Vec<u128> {
    let (limiter, mut crowd) = (on_tokio_clock(bucket(1, 5).starting_with(start)), Crowd::new());
    crowd.join_for(&limiter, permits).await;
    sleep(secs(1)).await;
    change(&limiter);
    crowd.millis().await
}

fn set_rate<const PER_MINUTE: u64>(limiter: &Limiter) {
    limiter.set_rate(Rate::per_minute(PER_MINUTE)).unwrap();
}

fn lift(limiter: &Limiter) {
    limiter.set_rate(Rate::UNLIMITED).unwrap();
}

#[tokio::test(start_paused = true)]
async fn changes_reach_those_already_waiting() {
    let waiters = |change| after(change, 1, [5, 1]);
    assert_eq!(waiters(|_| {}).await, [4_000, 5_000]);
    assert_eq!(waiters(set_rate::<120>).await, [2_500, 3_000]);
    assert_eq!(waiters(set_rate::<30>).await, [7_000, 9_000]);
    assert_eq!(waiters(lift).await, [1_000, 1_000]);
    assert_eq!(waiters(|it| it.reconfigure(bucket(4, 9)).unwrap()).await, [1_000, 1_000]);
    assert_eq!(waiters(|it| it.refund(2)).await, [2_000, 3_000]);
    assert_eq!(waiters(Limiter::reset).await, [5_000, 6_000]);
}

#[tokio::test(start_paused = true)]
async fn changes_reach_a_request_above_the_capacity_too() {
    let waiters = |change| after(change, 5, [20, 1]);
    assert_eq!(waiters(|_| {}).await, [15_000, 16_000]);
    assert_eq!(waiters(set_rate::<120>).await, [8_000, 8_500]);
    assert_eq!(waiters(set_rate::<30>).await, [29_000, 31_000]);
    assert_eq!(waiters(lift).await, [1_000, 1_000]);
    assert_eq!(waiters(|it| it.refund(4)).await, [11_000, 12_000]);
    assert_eq!(waiters(Limiter::reset).await, [1_000, 1_000]);
    assert_eq!(waiters(|it| it.pause_for(secs(30))).await, [31_000, 32_000]);
    assert_eq!(waiters(|it| _ = it.reserve(3)).await, [15_000, 19_000]);
}

#[tokio::test(start_paused = true)]
async fn requests_above_the_capacity_keep_their_turn() {
    let mut crowd = Crowd::new();
    crowd.join_for(&on_tokio_clock(bucket(10, 5)), [20, 1, 20, 1]).await;
    let served = crowd.served().await;
    assert!(served.iter().all(|it| it.wake_ups <= 3));
    assert_eq!(
        Vec::from_iter(served.iter().map(|it| it.at)),
        [1_500, 1_600, 3_600, 3_700].map(millis)
    );
}

#[tokio::test(start_paused = true)]
async fn a_dropped_request_above_the_capacity_is_free_too() {
    for (policy, permits, next) in
        [(bucket(10, 5), 20, 500), (bucket(10, 5).stepped(), u64::MAX, 0)]
    {
        let mut crowd = Crowd::new();
        crowd.join_for(&on_tokio_clock(policy), [permits, 1]).await;
        sleep(millis(500)).await;
        crowd.tasks[0].abort();
        assert_eq!(crowd.millis().await, [next]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_request_does_not_give_away_time_that_others_booked_behind_it() {
    let limiter = on_tokio_clock(bucket(10, 5));
    let mut large = Box::pin(limiter.acquire_async(20));
    assert!(!poll_once(large.as_mut()));
    assert_eq!(limiter.reserve(5), secs(2));
    drop(large);
    assert_eq!(limiter.wait_time(1), millis(2_100));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn waiters_on_many_threads_all_finish_within_the_envelope() {
    let started = std::time::Instant::now();
    let (limiter, mut crowd) = (Arc::new(Limiter::new(bucket(20_000, 1)).unwrap()), Crowd::new());
    crowd.join_for(&limiter, [1, 3].repeat(500)).await;
    assert_eq!(crowd.served().await.len(), 1_000);
    assert!(started.elapsed() >= Duration::from_millis(99));
}

#[tokio::test(start_paused = true)]
async fn waiters_get_a_whole_step_even_if_the_bucket_holds_less() {
    let (policy, mut crowd) =
        (nextfree::Bucket::new(Rate::new(3, millis(10)), 1).stepped(), Crowd::new());
    crowd.join_for(&on_tokio_clock(policy), [1; 7]).await;
    assert_eq!(crowd.millis().await, [0, 10, 10, 10, 20, 20, 20]);
}

#[tokio::test(start_paused = true)]
async fn a_request_above_the_capacity_follows_one_change_after_another() {
    let (limiter, mut crowd) = (on_tokio_clock(bucket(1, 5)), Crowd::new());
    crowd.join_for(&limiter, [20]).await;
    for change in [set_rate::<120>, set_rate::<240>] {
        sleep(secs(1)).await;
        change(&limiter);
    }
    assert_eq!(crowd.millis().await, [5_000]);
}
