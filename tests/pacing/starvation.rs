//! Nobody hangs, starves or holds up a limit that it isn't waiting for.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures::{StreamExt, stream};
use nextfree::{All, Bucket, Clock, Keyed, Limiter, Rate, io::Writer};
use nextfree_support::tasks::*;
use nextfree_support::*;
use tokio::io::{AsyncWriteExt, sink};
use tokio::time::{Instant, sleep, timeout};

#[tokio::test(start_paused = true)]
async fn a_buffered_stream_whose_loop_waits_too_gets_through() {
    let (limiter, start) = (on_tokio_clock(bucket(100, 1)), Instant::now());
    let mut calls = stream::iter(0..20).map(|_| limiter.acquire_async(1)).buffered(4);
    let all = async {
        while calls.next().await.is_some() {
            limiter.acquire_async(1).await;
        }
    };
    timeout(secs(2), all).await.unwrap();
    assert!(start.elapsed() >= millis(390));
}

#[tokio::test(start_paused = true)]
async fn an_unpolled_future_delays_the_others_once_and_is_charged_nothing() {
    let limiter = on_tokio_clock(bucket(1, 1).starting_with(0));
    let mut forgotten = Box::pin(limiter.acquire_async(1));
    assert!(!poll_once(forgotten.as_mut()));
    let waits = [limiter.acquire_async(1).await, limiter.acquire_async(1).await];
    assert!((secs(1)..=millis(1_025)).contains(&waits[0]) && waits[1] == secs(1), "{waits:?}");

    // It comes back at the front.
    let mut crowd = Crowd::new();
    crowd.join_for(&limiter, [1]).await;
    let start = Instant::now();
    forgotten.await;
    assert_eq!((start.elapsed(), crowd.millis().await), (secs(1), vec![2_000]));
}

#[tokio::test(start_paused = true)]
async fn a_thousand_unpolled_futures_on_two_limits_cost_a_few_delays() {
    let (a, b) = (on_tokio_clock(bucket(10, 1)), on_tokio_clock(bucket(1, 1).starting_with(0)));
    let both = All::new((&a, &b));
    let mut forgotten = Vec::from_iter((0..1_000).map(|_| Box::pin(both.acquire_async(1))));
    assert!(forgotten.iter_mut().all(|future| !poll_once(future.as_mut())));
    assert!(both.acquire_async(1).await < millis(1_150));
}

async fn join_both(crowd: &mut Crowd, own: &Arc<Limiter>, shared: &Arc<Limiter>) {
    let both = All::new((Arc::clone(own), Arc::clone(shared)));
    crowd.join(async move { both.acquire_async(1).await }).await;
}

#[tokio::test(start_paused = true)]
async fn a_tenant_that_is_spent_or_paused_holds_up_no_other() {
    let blocks: [fn(&Limiter); 2] = [|it| _ = drain(it), |it| it.pause_for(secs(600))];
    for block in blocks {
        let [a, b] = [(); 2].map(|()| on_tokio_clock(Bucket::new(Rate::per_day(1_000), 1_000)));
        let (shared, mut crowd) = (on_tokio_clock(bucket(100, 100)), Crowd::new());
        block(&a);
        for _ in 0..50 {
            join_both(&mut crowd, &a, &shared).await;
        }
        let other = All::new((&b, &shared));
        assert_eq!(other.acquire_async(100).await, secs(0));
        assert_eq!(other.request(1).within(millis(10)).await.unwrap().waited(), millis(10));
        assert_eq!((a.waiting(), shared.waiting()), (50, 50));
        assert!(crowd.served().await.iter().all(|served| served.wake_ups <= 2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_throttled_user_does_not_hold_up_the_rest_of_the_organisation() {
    let table = |policy| Keyed::<u64>::with_clock(policy, Clock::tokio()).unwrap();
    let (users, groups) = (table(Bucket::new(Rate::per_minute(1), 1)), table(bucket(1_000, 1_000)));
    for user in (0..40).step_by(2) {
        let call = |user| All::new((users.key(&user), groups.key(&0)));
        let throttled = call(user);
        throttled.try_acquire(1).unwrap();
        let mut waiter = Box::pin(throttled.acquire_async(1));
        assert!(!poll_once(waiter.as_mut()));
        assert_eq!(call(user + 1).acquire_async(1).await, secs(0));
    }
}

/// How many permits a task that loops on `acquire_async(weight)` gets in 4 s.
async fn share(limiter: &Limiter, weight: u64) -> u64 {
    let granted = AtomicU64::new(0);
    let looping = async {
        loop {
            limiter.acquire_async(weight).await;
            granted.fetch_add(weight, Relaxed);
        }
    };
    timeout(secs(4), looping).await.unwrap_err();
    granted.into_inner()
}

#[tokio::test(start_paused = true)]
async fn a_task_gets_half_beside_a_caller_that_books_and_beside_a_stream() {
    for is_stream in [false, true] {
        let limiter = on_tokio_clock(bucket(100, 10).starting_with(0));
        let other = Arc::clone(&limiter);
        let other = tokio::spawn(async move {
            loop {
                match is_stream {
                    true => Writer::new(sink(), &other).write_all(&[0; 9_999]).await.unwrap(),
                    // What a thread in `acquire` does.
                    false => sleep(other.reserve(1)).await,
                }
            }
        });
        let share = share(&limiter, 1).await;
        assert!((190..=210).contains(&share), "{share} of 400");
        other.abort();
    }
}

fn keep_trying(limiter: &Arc<Limiter>) {
    let limiter = Arc::clone(limiter);
    tokio::spawn(async move {
        loop {
            let _ = limiter.try_acquire(1);
            sleep(millis(5)).await;
        }
    });
}

#[tokio::test(start_paused = true)]
async fn a_heavy_waiter_is_served_beside_tries_and_frequent_changes() {
    let limiter = on_tokio_clock(bucket(100, 10).starting_with(0));
    keep_trying(&limiter);
    assert!(share(&limiter, 5).await >= 150);
    let changed = Arc::clone(&limiter);
    tokio::spawn(async move {
        for rate in [99, 101].into_iter().cycle() {
            changed.set_rate(Rate::per_second(rate)).unwrap();
            sleep(millis(3)).await;
        }
    });
    assert!(share(&limiter, 5).await >= 150);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_for_two_limits_that_others_keep_empty_is_served() {
    let (a, b) = (on_tokio_clock(bucket(100, 1)), on_tokio_clock(bucket(7, 3)));
    [&a, &b].into_iter().for_each(keep_trying);
    sleep(secs(1)).await;
    for _ in 0..20 {
        assert!(All::new((&a, b.times(2))).acquire_async(1).await < secs(1));
    }
}

#[tokio::test(start_paused = true)]
async fn an_overtaken_waiter_loses_nothing_if_nobody_has_booked_behind_it() {
    let limiter = on_tokio_clock(bucket(1, 5).starting_with(2));
    let overtake = async {
        sleep(secs(1)).await;
        limiter.try_acquire(3).unwrap();
        sleep(secs(3)).await;
        assert_eq!(limiter.available(), -2, "it has booked");
    };
    let (waited, ()) = tokio::join!(timeout(secs(5), limiter.acquire_async(5)), overtake);
    assert_eq!((waited.is_err(), limiter.available()), (true, 4));
}

#[tokio::test(start_paused = true)]
async fn waiters_for_the_same_two_limits_are_not_all_woken_when_the_bottleneck_moves() {
    let (requests, tokens) = (on_tokio_clock(bucket(100, 1)), on_tokio_clock(bucket(1_000, 40)));
    let (mut crowd, mut random) = (Crowd::new(), Random(1));
    for _ in 0..500 {
        let tokens = nextfree::Times::new(Arc::clone(&tokens), random.pick(&[1, 1, 1, 40]));
        let both = All::new((Arc::clone(&requests), tokens));
        crowd.join(async move { both.acquire_async(1).await }).await;
    }
    let served = crowd.served().await;
    assert!(served.iter().enumerate().all(|(index, it)| it.id == index && it.wake_ups <= 2));
}

#[tokio::test(start_paused = true)]
async fn a_stop_holds_waiters_until_resume() {
    for policy in every_policy() {
        let (limiter, mut crowd) = (on_tokio_clock(policy), Crowd::new());
        limiter.pause_for(std::time::Duration::MAX);
        crowd.join_for(&limiter, [1, 1]).await;
        sleep(secs(3_600)).await;
        limiter.resume();
        let served = crowd.millis().await;
        assert!(served[0] == 3_600_000 && served[1] < 3_600_400, "{policy:?}: {served:?}");
    }
}

/// It wakes early to keep its place on the light limit, which mustn't hide that it is being overtaken.
#[tokio::test(start_paused = true)]
async fn a_waiter_that_has_moved_between_lines_is_served_beside_tries() {
    let (light, heavy) = (on_tokio_clock(bucket(100, 1)), on_tokio_clock(bucket(100, 12)));
    let (both, mut crowd) = (
        All::new((Arc::clone(&light), nextfree::Times::new(Arc::clone(&heavy), 12))),
        Crowd::new(),
    );
    heavy.pause_for(millis(50));
    crowd.join(async move { timeout(secs(2), both.acquire_async(1)).await.unwrap() }).await;
    light.pause_for(millis(100));
    sleep(millis(90)).await;
    heavy.try_acquire(12).unwrap();
    keep_trying(&heavy);
    assert!(crowd.millis().await[0] < 500);
}
