//! A limit whose policy changes: in a deploy, or for one call.

use std::time::{Duration, Instant, UNIX_EPOCH};

use nextfree::{Bucket, Policy, Rate, Window};
use nextfree_support::server::Server;
use nextfree_support::*;

use crate::{connect, daily, granted, policies};

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_longer_window_keeps_the_count() {
    let server = Server::start();
    let old = connect(&server).await.limiter("api", Window::fixed(Rate::per_minute(100))).unwrap();
    let new = connect(&server).await.limiter("api", Window::fixed(Rate::per_day(10_000))).unwrap();
    let minute = || UNIX_EPOCH.elapsed().unwrap().as_secs() / 60;
    let began_in = minute();
    old.try_acquire(1).await.unwrap();
    let left = new.try_acquire_up_to(u64::MAX).await;
    assert!(left == 9_999 || left == 10_000 && minute() > began_in, "{left}");
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_change_of_kind_keeps_what_was_used() {
    let server = Server::start();
    let stores = [connect(&server).await, connect(&server).await];
    for (from, old) in policies(10).into_iter().enumerate() {
        for (to, new) in policies(12).into_iter().enumerate() {
            let name = format!("{from}-{to}");
            let (old, new) =
                (stores[0].limiter(&name, old).unwrap(), stores[1].limiter(&name, new).unwrap());
            old.try_acquire(7).await.unwrap();
            assert_eq!((new.available().await, granted(&new, 1).await), (5, 1), "{name}");
            assert_eq!(granted(&old, 9).await, 2, "{name}");
        }
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_shorter_sliding_window_opens_after_its_own_period() {
    let server = Server::start();
    let old = connect(&server).await.limiter("api", Window::sliding(Rate::per_hour(10))).unwrap();
    let new =
        connect(&server).await.limiter("api", Window::sliding(Rate::new(10, secs(2)))).unwrap();
    let start = Instant::now();
    old.try_acquire(10).await.unwrap();
    let wait = new.reserve(10).await;
    assert!(wait <= millis(2_100) && start.elapsed() + wait >= secs(2), "{wait:?}");
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_call_may_have_a_policy_of_any_kind() {
    let server = Server::start();
    let table = connect(&server).await.keyed("api", daily(10)).unwrap();
    for (index, policy) in policies(20).into_iter().enumerate() {
        let key = table.key(index.to_string());
        key.try_acquire(4).await.unwrap();
        let own = key.with_policy(policy).unwrap();
        assert_eq!(
            (own.status().await.capacity(), granted(&own, 99).await),
            (20, 16),
            "{policy:?}"
        );
        assert_eq!(granted(&key, 9).await, 0, "{policy:?}");
    }
    for (index, policy) in every_policy().into_iter().enumerate() {
        let own = table.key(format!("fresh {index}")).with_policy(policy).unwrap();
        assert_eq!((own.try_acquire(1).await, own.is_degraded()), (Ok(()), false), "{policy:?}");
    }
    table.key("ada").with_policy(daily(0)).unwrap_err();
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn unlimited_and_closed_calls_need_a_trip_a_second_at_most_and_change_nothing() {
    let server = Server::start();
    let store = connect(&server).await;
    let (key, start) =
        (store.keyed("api", daily(10)).unwrap().key("ada"), std::time::Instant::now());
    key.try_acquire(4).await.unwrap();
    let state = || server.run::<Vec<u8>>(&format!("GET {}", server.states()[0]));
    let stored = state();
    let unlimited = key.with_policy(Bucket::new(Rate::UNLIMITED, 1)).unwrap();
    let (closed, trips) = (key.with_policy(Policy::CLOSED).unwrap(), store.round_trips());
    assert_eq!([granted(&unlimited, 99).await, granted(&closed, 99).await], [99, 0]);
    assert_eq!(closed.try_acquire(1).await.unwrap_err().retry_after(), None);
    assert_eq!(
        [unlimited.reserve(99).await, closed.reserve(1).await],
        [Duration::ZERO, Duration::MAX]
    );
    closed.acquire_within(1, secs(600)).await.unwrap_err();
    assert!(unlimited.request(5).await.unwrap().settle(&unlimited, 1).await);
    assert!(store.round_trips() - trips <= start.elapsed().as_secs());
    tokio::time::sleep(secs(1)).await;
    let (trips, start) = (store.round_trips(), std::time::Instant::now());
    assert_eq!(granted(&unlimited, 99).await, 99);
    assert!((1..=1 + start.elapsed().as_secs()).contains(&(store.round_trips() - trips)));
    assert_eq!(state(), stored);
    assert_eq!(granted(&key, 99).await, 6);

    assert_eq!(store.keyed("closed", Policy::CLOSED).unwrap_err().setting(), "policy");
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn one_name_is_one_limit_while_that_is_in_use() {
    let server = Server::start();
    let store = connect(&server).await;
    let [first, again] = [(); 2].map(|()| store.limiter("api", daily(10)).unwrap());
    assert_eq!(store.limiter("api", daily(20)).unwrap_err().setting(), "name");
    first.reconfigure(daily(5)).unwrap();
    assert_eq!((again.policy(), granted(&again, 99).await), (daily(5).into(), 5));

    let _table = store.keyed("api", daily(1)).unwrap();
    assert_eq!(store.clone().keyed("api", daily(2)).unwrap_err().setting(), "name");
    drop((first, again));
    assert_eq!(store.limiter("api", daily(20)).unwrap().available().await, 15);
}
