//! Shared limits on real servers: `cargo test --all-features -- --ignored`.
//!
//! The server's clock can't be stopped, so these use rates at which no permit arrives during a
//! test, or bounds that hold however slowly it runs.

#[path = "../common/mod.rs"]
mod common;

mod leases;
mod middleware;
mod outages;
mod sharing;

use std::time::{Duration, Instant};

use nextfree::redis::{Connector, Key, Store};
use nextfree::{Bucket, Rate};

fn daily(capacity: u64) -> Bucket {
    Bucket::new(Rate::per_day(1), capacity)
}

/// With a deadline that a busy machine doesn't miss.
async fn connect(server: &common::server::Server) -> Store {
    Connector::server(server.url()).deadline(Duration::from_secs(30)).connect().await.unwrap()
}

/// How many of `tries` single tries are granted.
async fn granted(limiter: &Key, tries: u64) -> u64 {
    let mut granted = 0;
    for _ in 0..tries {
        granted += u64::from(limiter.try_acquire(1).await.is_ok());
    }
    granted
}

/// Waits for the store to be back, which the docs promise within 5 s.
async fn recovery(store: &Store) {
    let start = Instant::now();
    while store.is_degraded() {
        assert!(start.elapsed() < Duration::from_secs(5), "{store:?}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
