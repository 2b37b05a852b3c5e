//! Requests that keep room for others.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use nextfree::{All, Bucket, Limiter, ManualClock, Policy, Rate, Window};
use nextfree_support::tasks::*;
use nextfree_support::*;
use tokio::time::sleep;

fn sixty_a_minute() -> [Policy; 3] {
    let rate = Rate::per_minute(60);
    [Window::sliding(rate).into(), Window::fixed(rate).into(), Bucket::new(rate, 60).into()]
}

#[tokio::test(start_paused = true)]
async fn a_batch_job_leaves_room_for_web_calls_and_gets_the_rest() {
    for policy in sixty_a_minute() {
        let (api, done) = (on_tokio_clock(policy), Arc::new(AtomicU64::new(0)));
        let (limiter, count) = (Arc::clone(&api), Arc::clone(&done));
        let batch = tokio::spawn(async move {
            while limiter.request(1).leaving(40).await.is_ok() {
                count.fetch_add(1, Relaxed);
            }
        });
        sleep(millis(1)).await;
        assert_eq!(done.load(Relaxed), 20, "{policy:?}");
        for call in 0..40 {
            let served = api.request(1).priority(1).within(secs(5)).await;
            assert!(served.is_ok(), "call {call} of {policy:?}");
            sleep(millis(250)).await;
        }
        sleep(secs(180)).await;
        assert!(done.load(Relaxed) >= 60 && api.available() >= 40, "{done:?} of {policy:?}");
        batch.abort();
    }
}

#[test]
fn a_thread_waits_until_it_can_leave_enough() {
    for (policy, wait) in sixty_a_minute().into_iter().zip([60, 60, 15]) {
        let (limiter, _clock) = on_manual_clock(policy);
        limiter.try_acquire(30).unwrap();
        let batch = limiter.request(5).leaving(40);
        assert!(batch.within(secs(wait - 1)).wait().is_err(), "{policy:?}");
        assert_eq!(batch.wait().unwrap().waited().as_secs(), wait, "{policy:?}");
        assert!(limiter.available() >= 40, "{policy:?}");
    }
}

#[test]
fn a_request_that_could_never_leave_enough_is_refused() {
    for policy in sixty_a_minute() {
        let (limiter, clock) = on_manual_clock(policy);
        for (permits, leaving) in [(21, 40), (1, 60), (1, u64::MAX)] {
            let denied = limiter.request(permits).leaving(leaving).wait().unwrap_err();
            assert_eq!(denied.retry_after(), None, "{policy:?}");
        }
        limiter.request(20).leaving(40).wait().unwrap();
        assert_eq!((limiter.available(), clock.now()), (40, Duration::ZERO));
    }
}

#[test]
fn each_member_of_an_all_leaves_its_cost() {
    let clock = ManualClock::new();
    let calls = Limiter::with_clock(Window::sliding(Rate::per_minute(60)), &clock).unwrap();
    let tokens = Limiter::with_clock(bucket(10, 100), &clock).unwrap();
    let both = All::new((&calls, tokens.times(10)));
    let batch = both.request(1).leaving(6);
    assert_eq!([(); 6].map(|()| batch.wait().unwrap().waited().as_secs()), [0, 0, 0, 0, 1, 1]);
    assert_eq!(batch.within(millis(999)).wait().unwrap_err().member(), Some(1));
    assert_eq!((calls.available(), tokens.available()), (54, 60));
}

#[tokio::test(start_paused = true)]
async fn those_who_leave_fewer_pass_and_a_refund_reaches_the_one_who_waits() {
    let (limiter, mut crowd) = (on_tokio_clock(bucket(1, 10).starting_with(3)), Crowd::new());
    let batch = Arc::clone(&limiter);
    crowd.join(async move { batch.request(1).leaving(8).await.unwrap() }).await;
    assert_eq!(limiter.acquire_async(3).await, Duration::ZERO);
    assert_eq!(limiter.acquire_async(1).await, secs(1));
    sleep(secs(1)).await;
    limiter.refund(4);
    assert_eq!((crowd.millis().await, limiter.available()), (vec![6_000], 8));
}

#[tokio::test(start_paused = true)]
async fn a_crowd_that_leaves_room_gets_the_whole_rate_and_none_of_the_room() {
    let (limiter, mut crowd) = (on_tokio_clock(bucket(100, 50).starting_with(40)), Crowd::new());
    for _ in 0..100 {
        let limiter = Arc::clone(&limiter);
        crowd
            .join(async move {
                limiter.request(1).leaving(40).await.unwrap();
                assert!(limiter.available() >= 40);
            })
            .await;
    }
    assert_eq!(crowd.millis().await, Vec::from_iter((1..=100).map(|turn| 10 * turn)));
}
