//! What becomes of the permits that a replica has leased, and which calls share a trip.

use std::pin::pin;
use std::time::{Duration, Instant};

use futures::future::join_all;
use nextfree::redis::{All, Fallback, Limiter, Store};
use nextfree::{Bucket, Rate, Window};
use nextfree_support::server::Server;
use nextfree_support::tasks::poll_once;
use nextfree_support::*;

use crate::{connect, daily, granted, patient, until, until_available};

const CAPACITY: u64 = 10_000_000;

/// A replica that holds a lease, and one that sees only the server.
struct Pair {
    server: Server,
    store: Store,
    leasing: Limiter,
    other: Limiter,
}

impl Pair {
    async fn start() -> Self {
        let server = Server::start();
        // 100,000/s, whose next step is years away.
        let rate = Rate::new(100_000 * 100 * YEAR.as_secs(), 100 * YEAR);
        let policy = Bucket::new(rate, CAPACITY).stepped();
        let store = patient(&server).fallback(Fallback::Refuse).connect().await.unwrap();
        let [leasing, other] =
            [&store, &connect(&server).await].map(|it| it.limiter("api", policy).unwrap());
        let pair = Self { server, store, leasing, other };
        pair.lease().await;
        pair
    }

    async fn leased(&self) -> i64 {
        self.leasing.available().await - self.other.available().await
    }

    async fn lease(&self) {
        let start = Instant::now();
        while self.leased().await < 5 {
            assert!(start.elapsed() < secs(20), "nothing was leased");
            granted(&self.leasing, 17).await;
        }
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_pause_gives_a_lease_back_and_a_cap_or_a_reset_ends_it() {
    let pair = Pair::start().await;
    let before = pair.leasing.available().await;
    pair.leasing.pause_for(YEAR).await.unwrap();
    assert!(pair.leasing.try_acquire(1).await.unwrap_err().is_paused());
    pair.leasing.resume().await.unwrap();
    until_available(&pair.other, before).await;

    pair.lease().await;
    pair.leasing.reset().await.unwrap();
    assert_eq!(pair.leasing.available().await, CAPACITY as i64);
    pair.lease().await;
    pair.leasing.cap_available(3).await.unwrap();
    assert_eq!(granted(&pair.leasing, 9).await, 3);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn leased_permits_come_back_from_a_refused_call_and_a_settled_grant() {
    let pair = Pair::start().await;
    let (before, leased) = (pair.leasing.available().await, pair.leased().await);
    let small = pair.store.limiter("small", daily(1)).unwrap();
    All::new([&*pair.leasing, &*small]).try_acquire(2).await.unwrap_err();
    assert_eq!(pair.leased().await, leased);
    let grant = pair.leasing.request(3).await.unwrap();
    assert!(grant.settle(&pair.leasing, 1).await);
    assert_eq!(pair.leasing.available().await, before - 1);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_lease_serves_a_waiter_at_once_unless_others_are_in_line() {
    let pair = Pair::start().await;
    let key = &pair.leasing;
    assert!(poll_once(pin!(key.acquire(1))));
    pair.other.pause_for(YEAR).await.unwrap();
    let mut first = pin!(key.acquire(CAPACITY));
    let before = pair.store.round_trips();
    assert!(!poll_once(first.as_mut()));
    until(|| pair.store.round_trips() > before).await;
    let (start, _) = (Instant::now(), key.status().await);
    until(|| key.waiting() == 1).await;
    // Each second it leaves the line to ask again.
    assert!(!poll_once(pin!(key.acquire(1))) || start.elapsed() > millis(500));
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_lease_does_not_serve_a_request_that_leaves_permits() {
    let mut pair = Pair::start().await;
    let leased = pair.leased().await;
    pair.other.cap_available(10).await.unwrap();
    let request = pair.leasing.request(1).leaving(CAPACITY / 2).within(Duration::ZERO);
    request.clone().await.unwrap_err();
    pair.server.kill();
    let other = pair.leasing.request(1).leaving(1).within(Duration::ZERO);
    other.await.unwrap_err();
    assert_eq!(granted(&pair.leasing, leased as u64 + 1).await, leased as u64);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn tries_share_a_trip_only_while_permits_are_scarce() {
    let server = Server::start();
    let store = patient(&server).deadline(secs(60)).connect().await.unwrap();
    let [ample, scarce] = [("ample", 99), ("scarce", 3)]
        .map(|(name, capacity)| store.limiter(name, daily(capacity)).unwrap());
    ample.try_acquire(1).await.unwrap();
    scarce.try_acquire(2).await.unwrap();
    scarce.try_acquire(2).await.unwrap_err();

    let (before, start) = (store.round_trips(), Instant::now());
    server.signal("STOP");
    let keys = [&scarce, &ample].into_iter().flat_map(|it| [it; 10]);
    let mut tries = pin!(join_all(keys.map(|it| it.try_acquire(1))));
    assert!(!poll_once(tries.as_mut()));
    until(|| store.round_trips() - before >= 11 || start.elapsed() > secs(5)).await;
    assert_eq!(store.round_trips() - before, 11);
    server.signal("CONT");
    assert_eq!(tries.await.iter().flatten().count(), 11);
    assert!(store.round_trips() - before == 11 || start.elapsed() >= secs(1));
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn tries_that_wait_for_a_batch_are_served_from_it() {
    let pair = Pair::start().await;
    let leased = pair.leased().await as u64;
    let before = pair.leasing.available().await;
    let tries = join_all((0..leased + 30).map(|_| pair.leasing.try_acquire(1))).await;
    assert!(tries.iter().all(Result::is_ok));
    assert_eq!(pair.leasing.available().await, before - tries.len() as i64);

    let window = Window::fixed(Rate::new(1 << 40, YEAR));
    let busy = pair.store.limiter("window", window).unwrap();
    let other = connect(&pair.server).await.limiter("window", window).unwrap();
    assert_eq!(granted(&busy, 20).await, 20);
    assert_eq!(other.available().await, (1 << 40) - 20);
}
