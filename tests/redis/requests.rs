//! Waiting in order, and grants that are settled.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nextfree::{Policy, Rate, Window};
use nextfree_support::server::Server;
use nextfree_support::*;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::{connect, daily, granted, policies, until};

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn waiters_are_served_by_priority_and_then_in_order() {
    let server = Server::start();
    let limit = connect(&server).await.limiter("api", bucket(5, 1)).unwrap();
    // Nothing is granted until all are in line, however long that takes.
    limit.pause_for(Duration::MAX).await.unwrap();
    let (served, mut waiters) = (Arc::new(Mutex::new(Vec::new())), JoinSet::new());
    for (index, priority) in [0, -1, 0, 5, 5].into_iter().enumerate() {
        let (request, served) = (limit.request(1).priority(priority), Arc::clone(&served));
        waiters.spawn(async move {
            request.await.unwrap();
            served.lock().unwrap().push(index);
        });
        until(|| limit.waiting() == index + 1).await;
    }
    limit.resume().await.unwrap();
    timeout(secs(20), waiters.join_all()).await.unwrap();
    assert_eq!((served.lock().unwrap().clone(), limit.waiting()), (vec![3, 4, 0, 2, 1], 0));
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_request_leaves_what_it_is_told_to() {
    let server = Server::start();
    let store = connect(&server).await;
    for (index, policy) in policies(10).into_iter().enumerate() {
        let limit = store.limiter(&index.to_string(), policy).unwrap();
        assert_eq!(limit.request(4).leaving(7).await.unwrap_err().retry_after(), None);
        assert_eq!(limit.request(4).leaving(6).await.unwrap().waited(), Duration::ZERO);
        let denied = limit.request(1).leaving(6).within(secs(1)).await.unwrap_err();
        assert!(denied.retry_after() > Some(secs(1)), "{policy:?}");

        let mut waiter = limit.request(2).leaving(5).into_future();
        timeout(millis(50), &mut waiter).await.unwrap_err();
        assert_eq!(limit.available().await, 6, "{policy:?}");
        limit.refund(1).await;
        timeout(secs(20), waiter).await.unwrap().unwrap();
        assert_eq!(granted(&limit, 99).await, 5, "{policy:?}");
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_grant_is_settled_to_any_amount_in_any_order() {
    let server = Server::start();
    let store = connect(&server).await;
    let stranger = store.limiter("stranger", daily(100)).unwrap();
    for (index, policy) in policies(100).into_iter().enumerate() {
        let limit = store.limiter(&index.to_string(), policy).unwrap();
        let grant = limit.request(30).await.unwrap();
        limit.try_acquire(10).await.unwrap();
        for used in [20, 50, 50, 5, 0, 0, 7] {
            assert!(grant.settle(&limit, used).await);
            assert_eq!(limit.available().await, 90 - used as i64, "{policy:?}: {used}");
        }
        assert!(!grant.settle(&stranger, 0).await);
        assert_eq!((limit.available().await, stranger.available().await), (83, 100));
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn permits_of_a_past_window_are_not_given_back_to_the_next() {
    let (server, rate) = (Server::start(), Rate::new(5, secs(2)));
    let table = connect(&server).await.keyed("api", daily(1)).unwrap();
    let check = async |name: &str, policy: Policy| {
        let key = table.key(name).with_policy(policy).unwrap();
        let grant = key.request(5).await.unwrap();
        let start = Instant::now();
        let wait = key.wait_time(5).await;
        sleep(wait).await;
        let mut passed = granted(&key, 5).await;
        assert!(grant.settle(&key, 0).await);
        passed += granted(&key, 5).await;
        let is_one_window = !wait.is_zero() && start.elapsed() < wait + millis(1_900);
        assert!(passed == 5 || !is_one_window, "{name}: {passed}");
    };
    tokio::join!(
        check("fixed", Window::fixed(rate).into()),
        check("sliding", Window::sliding(rate).into())
    );
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_waiter_that_has_booked_notices_a_reset_on_another_replica() {
    let server = Server::start();
    let [here, there] = [connect(&server).await, connect(&server).await];
    let policies: [Policy; 2] = [daily(100).into(), Window::sliding(Rate::per_day(100)).into()];
    for (index, policy) in policies.into_iter().enumerate() {
        let [limit, admin] =
            [&here, &there].map(|it| it.limiter(&index.to_string(), policy).unwrap());
        limit.try_acquire(100).await.unwrap();
        let waiters = JoinSet::from_iter([(); 2].map(|()| limit.request(1).into_future()));
        crate::until_available(&admin, -1).await;
        admin.reset().await.unwrap();
        timeout(secs(20), waiters.join_all()).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_grant_of_the_fallback_that_is_settled_later_frees_no_other_permits() {
    for fallback in [nextfree::redis::Fallback::Allow, nextfree::redis::Fallback::Local(1.0)] {
        let mut server = Server::start();
        server.kill();
        let store = crate::patient(&server).fallback(fallback).connect().await.unwrap();
        let limit = store.limiter("api", daily(100)).unwrap();
        let grant = limit.request(30).await.unwrap();
        server.restart();
        crate::recovery(&store).await;
        limit.try_acquire(50).await.unwrap();
        assert!(grant.settle(&limit, 0).await);
        assert_eq!(limit.available().await, 50, "{fallback:?}");
    }
}
