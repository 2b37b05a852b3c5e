//! A busy replica, or a server that is short of memory, is no outage.

use std::time::Instant;

use futures::future::join;
use nextfree::redis::{Connector, Store};
use nextfree::{Bucket, Rate};
use nextfree_support::link::Link;
use nextfree_support::server::Server;
use nextfree_support::tasks::poll_once;
use nextfree_support::*;
use tokio::task::JoinSet;

use crate::{PATIENT, connect, daily, granted, until, until_available};

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_long_queue_is_decided_exactly() {
    let server = Server::start();
    let store = connect(&server).await;
    let users = store.keyed("api", Bucket::new(Rate::per_hour(5), 5)).unwrap();
    let call = |index: u32| {
        let key = users.key((index % 1_500).to_le_bytes());
        async move { u64::from(key.try_acquire(1).await.is_ok()) }
    };
    let passed: u64 = JoinSet::from_iter((0..30_000).map(call)).join_all().await.iter().sum();
    assert_eq!((passed, store.outage()), (7_500, None));
    assert!(store.round_trips() <= 30_000, "{}", store.round_trips());
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn calls_that_are_dropped_in_a_long_queue_charge_nothing() {
    let server = Server::start();
    let store = connect(&server).await;
    let limiter = store.limiter("api", daily(1_000)).unwrap();
    server.signal("STOP");
    let mut queued = Vec::from_iter((0..10_000).map(|_| Box::pin(limiter.try_acquire(1))));
    assert!(!queued.iter_mut().any(|call| poll_once(call.as_mut())));
    until(|| store.round_trips() == 10_000).await;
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
    let link = Link::to(&server);
    link.set_round_trip(millis(30));
    let store = Connector::server(&link.url).deadline(PATIENT).connect().await.unwrap();
    let start = Instant::now();
    let limiter = store.limiter("api", bucket(200, 100_000)).unwrap();
    let tries = futures::future::join_all((0..10_000).map(|_| limiter.try_acquire(1))).await;
    assert!(tries.iter().all(Result::is_ok));
    // Leases of two, one after another, would take 150 s.
    assert!(start.elapsed() < secs(20), "{:?}", start.elapsed());
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn idle_limits_are_quiet() {
    let server = Server::start();
    let store = connect(&server).await;
    let limits =
        Vec::from_iter((0..100).map(|it| store.limiter(&it.to_string(), daily(9)).unwrap()));
    for limit in &limits {
        limit.try_acquire(1).await.unwrap();
    }
    tokio::time::sleep(secs(3)).await;
    let (start, before) = (Instant::now(), server.statistic("total_commands_processed"));
    tokio::time::sleep(secs(4)).await;
    // That includes those which a script runs.
    let commands = server.statistic("total_commands_processed") - before;
    let each_second = commands as f64 / start.elapsed().as_secs_f64();
    println!("{each_second:.1} commands a second for 100 idle limits");
    assert!(each_second < 20.0, "{each_second}");
}
