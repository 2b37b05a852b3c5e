//! Shared limits on real servers: `cargo test --all-features -- --ignored`.
//!
//! The server's clock can't be stopped, so these use rates at which no permit arrives during a
//! test, or bounds that hold however slowly it runs.

mod all;
mod cluster;
mod controls;
mod decisions;
mod deploys;
mod distance;
mod fallback;
mod hosted;
mod leased;
mod leases;
mod load;
mod middleware;
mod outages;
mod parity;
mod reports;
mod requests;
mod sentinel;
mod servers;
mod setup;
mod shares;
mod sharing;
#[cfg(feature = "redis-tls")]
mod tls;
mod upgrade;

use std::time::{Duration, Instant};

use nextfree::redis::{Connector, Key, Keyed, Limiter, Store};
use nextfree::{Bucket, Policy, Rate, Window};
use nextfree_support::YEAR;
use nextfree_support::server::Server;

fn daily(capacity: u64) -> Bucket {
    Bucket::new(Rate::per_day(1), capacity)
}

/// Every policy that counts permits, with room for `count` and earning none during a test.
fn policies(count: u64) -> [Policy; 4] {
    let rate = Rate::new(count, YEAR);
    [
        daily(count).into(),
        Bucket::new(rate, count).stepped().into(),
        Window::fixed(rate).into(),
        Window::sliding(rate).into(),
    ]
}

/// A deadline that a busy machine doesn't miss.
const PATIENT: Duration = Duration::from_secs(30);

fn patient(server: &Server) -> Connector {
    Connector::server(server.url()).deadline(PATIENT)
}

async fn connect(server: &Server) -> Store {
    patient(server).connect().await.unwrap()
}

/// How many of `tries` single tries are granted.
async fn granted(limiter: &Key, tries: u64) -> u64 {
    let mut granted = 0;
    for _ in 0..tries {
        granted += u64::from(limiter.try_acquire(1).await.is_ok());
    }
    granted
}

/// How many of nine tries are granted for each of 30 keys, which all nodes of a cluster have some of.
async fn grants(keyed: &Keyed, round: &str) -> Vec<u64> {
    let mut grants = Vec::new();
    for key in 0..30 {
        grants.push(granted(&keyed.key(format!("{{{round}}}{key}")), 9).await);
    }
    grants
}

/// `count` replicas of one limit, once each has heard of the others.
async fn replicas(
    connector: &Connector,
    count: u64,
    policy: impl Into<Policy> + Copy,
) -> Vec<Limiter> {
    let mut replicas = Vec::new();
    for _ in 0..count {
        replicas.push(connector.clone().connect().await.unwrap().limiter("api", policy).unwrap());
    }
    until(|| replicas.iter().all(|it| it.replicas() >= count)).await;
    replicas
}

async fn until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(20), "it never happened");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Waits for permits that are given back, or charged, in the background.
async fn until_available(key: &Key, expected: i64) {
    let start = Instant::now();
    while key.available().await != expected {
        assert!(
            start.elapsed() < Duration::from_secs(10),
            "{}, not {expected}",
            key.available().await
        );
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

async fn recovery(store: &Store) {
    until(|| !store.is_degraded()).await;
}
