//! `All::acquire_async`.

use std::sync::Arc;

use nextfree::{All, Bucket, Limiter, Rate};
use tokio::time::{sleep, timeout};

use crate::common::tasks::*;
use crate::common::*;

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
