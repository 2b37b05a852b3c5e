//! Priorities and deadlines.

use std::future::IntoFuture;
use std::pin::pin;
use std::sync::{Arc, Mutex};

use nextfree::{All, Limiter};
use nextfree_support::tasks::*;
use nextfree_support::*;
use tokio::time::{Instant, sleep};

async fn join(crowd: &mut Crowd, limiter: &Arc<Limiter>, permits: u64, priority: i8) {
    let limiter = Arc::clone(limiter);
    crowd.join(async move { limiter.request(permits).priority(priority).await.unwrap() }).await;
}

#[tokio::test(start_paused = true)]
async fn a_higher_priority_goes_first_and_equals_keep_their_order() {
    let (limiter, mut crowd) = (on_tokio_clock(bucket(10, 5).starting_with(0)), Crowd::new());
    for priority in [0, i8::MIN, 1, 0, i8::MAX, 1] {
        join(&mut crowd, &limiter, 1, priority).await;
    }
    assert_eq!(limiter.waiting(), 6);
    let served = Vec::from_iter(crowd.served().await.iter().map(|it| (it.id, it.at.as_millis())));
    assert_eq!(served, [(4, 100), (2, 200), (5, 300), (0, 400), (3, 500), (1, 600)]);
    assert_eq!(limiter.waiting(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_has_booked_makes_way_for_a_higher_priority() {
    let (limiter, mut crowd) = (on_tokio_clock(bucket(1, 5).starting_with(2)), Crowd::new());
    join(&mut crowd, &limiter, 5, 0).await;
    limiter.try_acquire(2).unwrap();
    sleep(secs(4)).await;
    assert_eq!(limiter.available(), -1, "it has booked");
    assert_eq!(limiter.request(3).priority(1).await.unwrap().waited(), secs(0));
    assert_eq!(crowd.millis().await, [8_000]);
}

#[tokio::test(start_paused = true)]
async fn a_deadline_counts_the_waiters_ahead_and_not_those_behind() {
    for policy in [every_policy()[0], bucket(10, 5).starting_with(0).into()] {
        let (limiter, mut crowd) = (on_tokio_clock(policy), Crowd::new());
        crowd.join_for(&limiter, [1; 30]).await;
        let (start, patience) = (Instant::now(), secs(1));
        let denied = limiter.request(1).within(patience).await.unwrap_err();
        assert!((secs(2)..=millis(2_100)).contains(&denied.retry_after().unwrap()));
        assert_eq!(start.elapsed(), secs(0));
        assert_eq!(
            limiter.request(1).within(patience).priority(1).await.unwrap().waited(),
            millis(100)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn under_overload_callers_fail_at_once_and_the_queue_stays_short() {
    let (limiter, outcomes) = (on_tokio_clock(bucket(100, 1)), Arc::new(Mutex::new(Vec::new())));
    for _ in 0..5_000 {
        let (shared, outcomes) = (Arc::clone(&limiter), Arc::clone(&outcomes));
        tokio::spawn(async move {
            let start = Instant::now();
            let granted = shared.request(1).within(millis(200)).await.is_ok();
            outcomes.lock().unwrap().push((granted, start.elapsed()));
        });
        sleep(millis(1)).await;
        assert!(limiter.waiting() <= 21);
    }
    sleep(secs(1)).await;
    let outcomes = outcomes.lock().unwrap();
    assert!(outcomes.iter().all(|&(granted, took)| took <= millis(200 * u64::from(granted))));
    assert_eq!(outcomes.iter().filter(|(granted, _)| *granted).count(), 520);
}

#[tokio::test(start_paused = true)]
async fn a_deadline_that_a_pause_spoils_refuses_at_the_deadline_and_takes_nothing() {
    let (a, b) = (on_tokio_clock(bucket(1, 9)), on_tokio_clock(bucket(1, 1).starting_with(0)));
    let (both, start) = (All::new((&a, &b)), Instant::now());
    let pause = async { b.pause_for(secs(60)) };
    let (outcome, ()) = futures::join!(both.request(1).within(secs(5)).into_future(), pause);
    assert_eq!((outcome.unwrap_err().member(), start.elapsed()), (Some(1), secs(5)));
    assert_eq!((a.available(), a.waiting(), b.waiting()), (9, 0, 0));
}

#[test]
fn a_request_with_permits_at_hand_allocates_nothing() {
    let [a, b] = [(); 2].map(|()| on_manual_clock(bucket(1, 50)).0);
    let both = All::new((&a, b.times(2)));
    let take = || {
        assert!(both.request(1).within(secs(1)).wait().unwrap().settle(&b, 1));
        assert!(poll_once(pin!(both.request(1).priority(3).into_future())));
    };
    assert_eq!(allocation_counter::measure(take).count_total, 0);
    assert_eq!((a.available(), b.available()), (48, 47));
}

#[test]
fn threads_and_tasks_stand_in_one_queue() {
    let (limiter, order) = (&Limiter::new(bucket(1, 1)).unwrap(), &Mutex::new(Vec::new()));
    limiter.pause_for(std::time::Duration::MAX);
    let until = |done: &dyn Fn() -> bool| {
        while !done() {
            std::thread::yield_now()
        }
    };
    std::thread::scope(|scope| {
        for id in 0..6 {
            scope.spawn(move || {
                match id % 3 {
                    0 => _ = All::new([limiter]).acquire(1),
                    1 => _ = futures::executor::block_on(limiter.acquire_async(1)),
                    _ => _ = limiter.request(1).wait().unwrap(),
                }
                order.lock().unwrap().push(id);
            });
            until(&|| limiter.waiting() == id + 1);
        }
        limiter.set_rate(nextfree::Rate::per_day(1)).unwrap();
        limiter.resume();
        for served in 1..=6 {
            until(&|| order.lock().unwrap().len() == served);
            limiter.refund(1);
        }
    });
    // A task whose thread isn't scheduled in time may be passed over, but a thread never is.
    let order = order.lock().unwrap();
    assert!(order.iter().filter(|&id| id % 3 != 1).is_sorted(), "{order:?}");
}
