//! A busy replica, or a server that is short of memory, is no outage.

use futures::future::join;
use nextfree::redis::{Connector, Store};
use nextfree::{Bucket, Rate};
use nextfree_support::server::Server;
use nextfree_support::tasks::poll_once;
use nextfree_support::*;
use tokio::task::JoinSet;

use crate::{connect, daily, granted, until, until_available};

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_long_queue_is_not_taken_for_an_outage() {
    let server = Server::start();
    let store = Connector::server(server.url()).deadline(secs(1)).connect().await.unwrap();
    let users = store.keyed("api", Bucket::new(Rate::per_hour(5), 5)).unwrap();
    let call = |index: u32| {
        let key = users.key((index % 1_500).to_le_bytes());
        async move { u64::from(key.try_acquire(1).await.is_ok()) }
    };
    let passed: u64 = JoinSet::from_iter((0..30_000).map(call)).join_all().await.iter().sum();
    assert_eq!((passed, store.outage()), (7_500, None));
    assert!(store.round_trips() < 10_000, "{}", store.round_trips());
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_full_queue_refuses_and_charges_nothing() {
    let server = Server::start();
    let store = connect(&server).await;
    let limiter = store.limiter("api", daily(1_000)).unwrap();
    server.signal("STOP");
    let mut queued = Vec::new();
    loop {
        let mut call = Box::pin(async { limiter.try_acquire(1).await.unwrap_err() });
        if poll_once(call.as_mut()) {
            break;
        }
        queued.push(call);
        assert!(queued.len() < 201_000);
    }
    assert!(queued.len() > 199_000 && !store.is_degraded());
    drop(queued);
    server.signal("CONT");
    until_available(&limiter, 1_000).await;
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_blocked_runtime_is_not_taken_for_an_outage() {
    let server = Server::start();
    let store = Store::connect(server.url()).await.unwrap();
    let limiter = store.limiter("api", daily(10)).unwrap();
    let (passed, ()) = join(granted(&limiter, 4), async { std::thread::sleep(millis(600)) }).await;
    assert_eq!((passed, store.outage(), limiter.available().await), (4, None, 6));
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn eviction_is_reported_and_spares_a_key_that_is_being_refused() {
    let server = Server::with_options("--maxmemory-policy volatile-lru --maxmemory-samples 64");
    let store = connect(&server).await;
    let users = store.keyed("api", daily(1)).unwrap();
    assert_eq!(granted(&users.key("noisy"), 9).await, 1);
    let fill = async |keys: std::ops::Range<u32>| {
        futures::future::join_all(
            keys.map(async |key| granted(&users.key(key.to_le_bytes()), 1).await),
        )
        .await
    };
    fill(0..5_000).await;
    tokio::time::sleep(millis(2_100)).await;
    assert_eq!((granted(&users.key("noisy"), 9).await, store.is_evicting()), (0, false));

    let used: u64 = server.run::<redis::InfoDict>("INFO memory").get("used_memory").unwrap();
    server.run::<()>(&format!("CONFIG SET maxmemory {}", used - 100_000));
    until(|| store.is_evicting()).await;
    assert!(server.run::<u64>("DBSIZE") < 5_000);
    assert_eq!((users.key("noisy").available().await, store.outage()), (0, None));
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_burst_on_a_leased_limit_is_not_served_one_lease_at_a_time() {
    let server = Server::start();
    let store = crate::connect(&server).await;
    let limiter = store.limiter("api", bucket(200, 100_000)).unwrap();
    let tries = futures::future::join_all((0..10_000).map(|_| limiter.try_acquire(1))).await;
    assert!(tries.iter().all(Result::is_ok));
    assert!(store.round_trips() < 1_000, "{}", store.round_trips());
}
