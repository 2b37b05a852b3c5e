//! `All::acquire_async`.

use std::sync::Arc;

use nextfree::{All, Bucket, Limiter, Rate};
use nextfree_support::tasks::*;
use nextfree_support::*;
use tokio::time::{sleep, timeout};

async fn join_all(crowd: &mut Crowd, members: [&Arc<Limiter>; 2], permits: u64) {
    let all = All::new(members.map(Arc::clone));
    crowd.join(async move { all.acquire_async(permits).await }).await;
}

#[tokio::test(start_paused = true)]
async fn hundreds_of_tasks_are_served_in_order_within_both_envelopes() {
    let second = on_tokio_clock(bucket(10, 10));
    let minute = on_tokio_clock(Bucket::new(Rate::per_minute(500), 50));
    let mut crowd = Crowd::new();
    for id in 0..600 {
        // In both orders, which must not deadlock.
        join_all(&mut crowd, if id % 2 == 0 { [&second, &minute] } else { [&minute, &second] }, 1)
            .await;
    }
    for (id, served) in crowd.served().await.iter().enumerate() {
        let due = (100 * id.saturating_sub(9)).max(120 * id.saturating_sub(49));
        assert_eq!((served.id, served.at), (id, millis(due as u64)));
        assert!(served.wake_ups <= 3, "{served:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_call_is_charged_to_nobody() {
    let (ready, empty) =
        (on_tokio_clock(bucket(1, 5)), on_tokio_clock(bucket(2, 5).starting_with(0)));
    timeout(secs(2), All::new((&ready, &empty)).acquire_async(5)).await.unwrap_err();
    assert_eq!((ready.available(), empty.available()), (5, 4));
}

#[tokio::test(start_paused = true)]
async fn waiting_for_a_narrow_limit_does_not_hold_up_a_wide_one() {
    let (wide, narrow) =
        (on_tokio_clock(bucket(100, 1)), on_tokio_clock(bucket(1, 1).starting_with(0)));
    let mut crowd = Crowd::new();
    join_all(&mut crowd, [&wide, &narrow], 1).await;
    crowd.join_for(&wide, [1, 1]).await;
    assert_eq!(crowd.millis().await, [0, 10, 1_000]);
}

#[tokio::test(start_paused = true)]
async fn it_takes_its_turn_among_a_members_own_waiters() {
    let (wide, narrow) =
        (on_tokio_clock(bucket(10, 5).starting_with(1)), on_tokio_clock(bucket(1, 1)));
    let mut crowd = Crowd::new();
    crowd.join_for(&wide, [5]).await;
    join_all(&mut crowd, [&wide, &narrow], 1).await;
    crowd.join_for(&wide, [1]).await;
    let served = crowd.served().await;
    assert_eq!(
        Vec::from_iter(served.iter().map(|it| (it.id, it.at.as_millis()))),
        [(0, 400), (1, 500), (2, 600)]
    );
}

#[tokio::test(start_paused = true)]
async fn a_pause_of_a_member_that_was_ready_holds() {
    let (wide, narrow) =
        (on_tokio_clock(bucket(10, 1).starting_with(0)), on_tokio_clock(bucket(1, 1)));
    let mut crowd = Crowd::new();
    join_all(&mut crowd, [&wide, &narrow], 1).await;
    sleep(millis(50)).await;
    narrow.pause_for(secs(5));
    crowd.join_for(&wide, [1]).await;
    assert_eq!(crowd.millis().await, [100, 5_050]);
}

#[tokio::test(start_paused = true)]
async fn coarse_timers_do_not_lower_the_rate() {
    for tasks in [1, 300] {
        let limits = [30_000, 40_000].map(|rate| on_tokio_clock(bucket(rate, 1)));
        let mut crowd = Crowd::new();
        for _ in 0..tasks {
            let all = All::new(limits.clone());
            let work = async move {
                for _ in 0..30_000 / tasks {
                    all.acquire_async(1).await;
                }
            };
            crowd.join(work).await;
        }
        assert_eq!(crowd.millis().await.last(), Some(&1_000), "{tasks} tasks");
    }
}

#[tokio::test(start_paused = true)]
async fn a_large_slow_quota_is_not_held_up_by_one_paused_endpoint() {
    let daily = on_tokio_clock(Bucket::new(Rate::per_day(10_000), 10_000));
    let ([paused, open], mut crowd) =
        ([(); 2].map(|()| on_tokio_clock(bucket(10, 1))), Crowd::new());
    paused.pause_for(secs(60));
    join_all(&mut crowd, [&daily, &paused], 1).await;
    join_all(&mut crowd, [&daily, &open], 1).await;
    assert_eq!(crowd.millis().await, [0, 60_000]);
}

#[tokio::test(start_paused = true)]
async fn a_request_above_a_capacity_books_only_once_every_member_is_ready() {
    let (small, large) = (on_tokio_clock(bucket(10, 5)), on_tokio_clock(bucket(10, 100)));
    large.pause_for(secs(60));
    timeout(secs(1), All::new((&small, &large)).acquire_async(20)).await.unwrap_err();
    assert_eq!(small.available(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_request_above_two_capacities_holds_up_the_wide_one_only_for_its_debt() {
    let (slow, fast) = (on_tokio_clock(bucket(5, 5)), on_tokio_clock(bucket(10, 5)));
    let mut crowd = Crowd::new();
    join_all(&mut crowd, [&slow, &fast], 20).await;
    crowd.join_for(&fast, [1]).await;
    assert_eq!(crowd.millis().await, [1_600, 3_000]);
}

#[tokio::test(start_paused = true)]
async fn permits_at_hand_need_no_allocation_and_none_need_no_turn() {
    let (a, b, mut crowd) =
        (on_tokio_clock(bucket(1, 1)), on_tokio_clock(bucket(1, 1)), Crowd::new());
    let all = All::new((&a, &b));
    let take = |permits| assert!(poll_once(std::pin::pin!(all.acquire_async(permits))));
    assert_eq!(allocation_counter::measure(|| take(1)).count_total, 0);
    crowd.join_for(&a, [1]).await;
    take(0);
}
