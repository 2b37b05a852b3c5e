//! Batches and remembered refusals.

use std::time::Instant;

use nextfree::redis::Limiter;
use nextfree::{Bucket, Rate};

use crate::common::server::Server;
use crate::common::*;
use crate::{connect, daily, granted};

async fn three_replicas(server: &Server, policy: Bucket) -> [Limiter; 3] {
    let stores = [connect(server).await, connect(server).await, connect(server).await];
    stores.map(|store| store.limiter("shared", policy).unwrap())
}

/// 100,000/s, whose next step is years away.
fn one_big_step(capacity: u64) -> Bucket {
    Bucket::new(Rate::new(100_000 * 100 * YEAR.as_secs(), 100 * YEAR), capacity).stepped()
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_flood_does_not_reach_the_server() {
    let server = Server::start();
    let store = connect(&server).await;
    let (keyed, before) = (store.keyed("api", daily(3)).unwrap(), store.round_trips());
    let flood = |permits| {
        let limiter = keyed.key("noisy");
        async move { limiter.try_acquire(permits).await.is_ok() }
    };
    assert_eq!([flood(2).await, flood(2).await], [true, false]);
    for (permits, expected) in [(2, 0), (1, 1)] {
        let answers =
            tokio::task::JoinSet::from_iter((0..5_000).map(|_| flood(permits))).join_all().await;
        assert_eq!(answers.iter().filter(|&&granted| granted).count(), expected);
    }
    assert_eq!(store.round_trips() - before, 3);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_high_rate_is_drawn_in_batches_and_no_permit_is_made_or_lost() {
    let server = Server::start();
    let store = connect(&server).await;
    let limiter = store.limiter("shared", one_big_step(100_000)).unwrap();
    assert_eq!((granted(&limiter, 60_000).await, limiter.available().await), (60_000, 40_000));
    assert_eq!(granted(&limiter, 60_000).await, 40_000);
    assert!(store.round_trips() < 10_000, "{}", store.round_trips());
}

/// What replicas hold when the bucket refills is the whole of the overshoot.
#[tokio::test]
#[ignore = "starts a redis-server"]
async fn the_overshoot_is_under_a_lease_for_each_replica() {
    for (capacity, lease) in [(100_000, 1_000), (1_000, 250)] {
        let server = Server::start();
        let replicas = three_replicas(&server, one_big_step(capacity)).await;
        let mut burst = 0;
        for replica in &replicas {
            for _ in 0..10 {
                granted(replica, lease / 4 * 3 + 1).await;
                server.run::<()>("FLUSHALL");
            }
        }
        for replica in &replicas {
            burst += granted(replica, capacity + lease).await;
        }
        assert!((capacity + 1..capacity + 3 * lease).contains(&burst), "{burst}");
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_low_limit_or_a_low_demand_leases_nothing() {
    let low_limit = Bucket::new(Rate::new(150 * 100 * YEAR.as_secs(), 100 * YEAR), 1_000).stepped();
    for (policy, pause) in [(low_limit, millis(0)), (one_big_step(1_000), millis(25))] {
        let server = Server::start();
        let [a, b, _] = three_replicas(&server, policy).await;
        for _ in 0..20 {
            a.try_acquire(1).await.unwrap();
            tokio::time::sleep(pause).await;
        }
        assert_eq!(b.available().await, 980);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "starts a redis-server"]
async fn replicas_in_overload_stay_within_the_envelope() {
    let (server, start) = (Server::start(), Instant::now());
    let hammer = async |limiter: Limiter| {
        let mut total = 0;
        while total < 20_000 {
            total += granted(&limiter, 100).await;
            tokio::task::yield_now().await;
        }
        total
    };
    let replicas = three_replicas(&server, bucket(100_000, 2_000)).await;
    let total: u64 =
        tokio::task::JoinSet::from_iter(replicas.map(hammer)).join_all().await.iter().sum();
    assert!(total as f64 <= 2_000.0 + 100_000.0 * start.elapsed().as_secs_f64());
}
