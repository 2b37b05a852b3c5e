//! What a replica decides without the server, and what the server hears of it afterwards.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use nextfree::redis::{All, Connector, Fallback, Store};
use nextfree::{Bucket, Rate, Window};
use nextfree_support::link::{Fault, Link};
use nextfree_support::proxy::refusing_scripts;
use nextfree_support::server::Server;
use nextfree_support::*;
use tokio::time::{sleep, timeout};

use crate::{PATIENT, connect, daily, granted, recovery, until, until_available};

const HOUR: Duration = secs(3_600);

/// A server that fails calls while it is told to. It always fails reports, so a share is a half.
struct Failing {
    server: Server,
    connector: Connector,
    fails: Arc<AtomicBool>,
}

impl Failing {
    fn start() -> Self {
        let (server, fails) = (Server::start(), Arc::new(AtomicBool::new(false)));
        let told = Arc::clone(&fails);
        let url = refusing_scripts(&server, move |keys| {
            (told.load(SeqCst) || keys[0].ends_with(b":replicas")).then_some("ERR down")
        });
        Self { server, connector: Connector::server(url).deadline(PATIENT), fails }
    }

    async fn store(&self, fallback: Fallback) -> Store {
        self.connector.clone().fallback(fallback).connect().await.unwrap()
    }

    fn fail(&self, fails: bool) {
        self.fails.store(fails, SeqCst);
    }
}

async fn cut_off(link: &Link, store: &Store) {
    link.set(Fault::Down);
    let _ = store.limiter("cut", daily(1)).unwrap().status().await;
    until(|| store.is_degraded()).await;
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_key_has_its_whole_limit_until_it_is_refused_and_again_after_a_reset() {
    let failing = Failing::start();
    let keyed = failing.store(Fallback::ShareOnceRefused).await.keyed("api", daily(10)).unwrap();
    let [quiet, looked, refused, reset, late] = [1, 2, 3, 4, 5].map(|it: u8| keyed.key([it]));
    for key in [&quiet, &looked, &refused, &reset] {
        key.try_acquire(2).await.unwrap();
    }
    assert!(!looked.wait_time(9).await.is_zero());
    refused.try_acquire(9).await.unwrap_err();
    reset.try_acquire(9).await.unwrap_err();
    reset.reset().await.unwrap();

    failing.fail(true);
    for (key, expected) in [(&quiet, 8), (&looked, 8), (&refused, 4), (&reset, 10)] {
        assert_eq!(key.available().await, expected);
    }
    assert_eq!(granted(&late, 11).await, 10);
    late.refund(10).await;
    assert_eq!(late.available().await, 5);
    late.reset().await.unwrap_err();
    assert_eq!(late.available().await, 10);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn requests_keep_their_terms() {
    let failing = Failing::start();
    let (half, whole, none) = (
        failing.store(Fallback::Local(0.5)).await.keyed("half", daily(10)).unwrap(),
        failing.store(Fallback::Local(1.0)).await.keyed("whole", daily(10)).unwrap(),
        failing.store(Fallback::Refuse).await.limiter("none", daily(10)).unwrap(),
    );
    failing.fail(true);
    assert_eq!(half.key("all at once").try_acquire(10).await, Ok(()));
    assert_eq!(granted(&half.key("own").with_policy(daily(4)).unwrap(), 9).await, 2);

    let key = whole.key("leaving");
    key.try_acquire(5).await.unwrap();
    key.request(1).leaving(5).within(Duration::ZERO).await.unwrap_err();
    key.request(1).leaving(4).within(Duration::ZERO).await.unwrap();

    let other = whole.key("other");
    let both = All::new([other.times(3), key.times(5)]);
    assert_eq!(both.try_acquire(1).await.unwrap_err().member(), Some(1));
    assert_eq!([other.available().await, key.available().await], [10, 4]);

    let window = whole.key("window").with_policy(Window::fixed(Rate::new(10, YEAR))).unwrap();
    assert!(timeout(secs(5), window.reserve(15)).await.unwrap() <= YEAR);
    timeout(millis(50), none.reserve(1)).await.unwrap_err();
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_pause_ends_with_its_time_or_a_reset() {
    let failing = Failing::start();
    let key = failing.store(Fallback::Local(1.0)).await.limiter("api", daily(10)).unwrap();
    failing.fail(true);
    let error = key.pause_for(millis(20)).await.unwrap_err();
    assert!(error.to_string().ends_with("the server answered ERR"), "{error}");
    assert!(key.is_degraded());
    sleep(millis(30)).await;
    assert_eq!(key.try_acquire(1).await, Ok(()));
    key.pause_for(HOUR).await.unwrap_err();
    key.reset().await.unwrap_err();
    assert_eq!(granted(&key, 11).await, 10);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn what_was_earned_since_the_last_reply_is_at_hand() {
    let failing = Failing::start();
    let store = failing.store(Fallback::Local(1.0)).await;
    let smooth = Bucket::new(Rate::per_hour(500 * 3_600), 1_000_000);
    let stepped = Bucket::new(Rate::new(10, millis(20)), 1_000_000).stepped();
    let keys = [("smooth", smooth), ("stepped", stepped)].map(|it| store.limiter(it.0, it.1));
    let start = Instant::now();
    for key in keys.iter().flatten() {
        key.try_acquire(1_000_000).await.unwrap();
    }
    sleep(millis(50)).await;
    failing.fail(true);
    for key in keys.map(Result::unwrap) {
        let available = key.available().await;
        let most = start.elapsed().as_millis() as i64 / 2 + 20;
        assert!((20..=most).contains(&available), "{key:?}: {available}");
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_balance_is_remembered_while_other_keys_come_and_go() {
    let failing = Failing::start();
    let connector = failing.connector.clone().fallback(Fallback::Local(1.0)).max_keys(4);
    let keyed = connector.connect().await.unwrap().keyed("api", daily(10)).unwrap();
    let pass_by = || (0..20_u8).for_each(|it| drop(keyed.key([it])));
    pass_by();
    let key = keyed.key("ada");
    pass_by();
    key.try_acquire(8).await.unwrap();
    drop(key);
    pass_by();
    failing.fail(true);
    assert_eq!(keyed.key("ada").available().await, 2);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn failed_calls_lose_no_debt_and_a_later_reset_holds_in_the_next_outage() {
    let failing = Failing::start();
    let key = failing.store(Fallback::Local(1.0)).await.limiter("api", daily(10)).unwrap();
    failing.fail(true);
    assert_eq!(granted(&key, 3).await, 3);
    let grant = key.request(6).await.unwrap();
    failing.fail(false);
    until_available(&key, 1).await;
    assert!(grant.settle(&key, 2).await);
    assert_eq!(key.available().await, 5);
    key.reset().await.unwrap();
    failing.fail(true);
    assert_eq!(granted(&key, 11).await, 10);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_pause_and_a_debt_reach_the_server_once() {
    let failing = Failing::start();
    let key = failing.store(Fallback::Local(1.0)).await.limiter("api", daily(10)).unwrap();
    let other = connect(&failing.server).await.limiter("api", daily(10)).unwrap();
    failing.fail(true);
    key.try_acquire(3).await.unwrap();
    key.pause_for(Duration::MAX).await.unwrap_err();
    assert_eq!(key.reserve(2).await, Duration::MAX);
    failing.fail(false);
    assert_eq!(key.status().await.paused_for(), Some(Duration::MAX));
    other.resume().await.unwrap();
    for _ in 0..2 {
        let status = key.status().await;
        assert_eq!((status.paused_for(), status.available()), (None, 7));
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn what_was_refunded_or_reset_or_had_no_room_is_not_sent_afterwards() {
    let server = Server::start();
    let link = Link::to(&server);
    let connector = Connector::server(&link.url).deadline(PATIENT).max_keys(2);
    let store = connector.fallback(Fallback::Local(1.0)).connect().await.unwrap();
    let keyed = store.keyed("api", daily(10)).unwrap();
    let [refunded, reset, further] = ["a", "b", "c"].map(|it| keyed.key(it));
    refunded.try_acquire(4).await.unwrap();
    cut_off(&link, &store).await;
    refunded.try_acquire(3).await.unwrap();
    refunded.refund(2).await;
    reset.try_acquire(3).await.unwrap();
    reset.reset().await.unwrap_err();
    reset.cap_available(2).await.unwrap_err();
    further.pause_for(HOUR).await.unwrap_err();
    link.set(Fault::None);
    recovery(&store).await;
    for (key, expected) in [(refunded, 5), (reset, 10), (further, 10)] {
        assert_eq!(key.available().await, expected);
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_dropped_table_pays_under_each_calls_policy_and_for_bookings_in_a_pause() {
    let server = Server::start();
    let link = Link::to(&server);
    let connector = Connector::server(&link.url).deadline(PATIENT);
    let store = connector.fallback(Fallback::Local(1.0)).connect().await.unwrap();
    let slow = |keyed: &nextfree::redis::Keyed, name| keyed.key(name).with_policy(daily(100));
    let [keyed, other] =
        [&store, &connect(&server).await].map(|it| it.keyed("api", bucket(100_000, 10)).unwrap());
    slow(&keyed, "paused").unwrap().pause_for(HOUR).await.unwrap();
    cut_off(&link, &store).await;
    assert!(slow(&keyed, "paused").unwrap().reserve(3).await > HOUR / 2);
    assert_eq!(keyed.key("own").available().await, 10);
    slow(&keyed, "own").unwrap().try_acquire(50).await.unwrap();
    for key in 0..200_u8 {
        keyed.key([key]).with_policy(daily(100)).unwrap().try_acquire(1).await.unwrap();
    }
    drop(keyed);
    slow(&other, "paused").unwrap().resume().await.unwrap();
    link.set(Fault::None);
    until_available(&slow(&other, "own").unwrap(), 50).await;
    until_available(&slow(&other, "paused").unwrap(), 97).await;
    until_available(&other.key([199]).with_policy(daily(100)).unwrap(), 99).await;
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_refused_key_stays_held_to_the_share_when_it_owes_nothing() {
    let mut server = Server::start();
    server.kill();
    let key = connect(&server).await.keyed("api", daily(10)).unwrap().key("ada");
    assert_eq!(granted(&key, 11).await, 10);
    key.refund(10).await;
    // Long enough for the keys that have nothing to tell the server to be forgotten.
    sleep(millis(600)).await;
    assert_eq!(key.available().await, 5);
}
