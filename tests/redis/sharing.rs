//! One limit for several replicas.

use std::time::{Duration, UNIX_EPOCH};

use nextfree::redis::{Connector, Fallback, Store};
use nextfree::{Bucket, Bursty, Policy, Rate, WarmingUp};
use nextfree_support::server::Server;
use nextfree_support::*;
use tokio::task::JoinSet;

use crate::{connect, daily, granted, until_available};

const DAY: Duration = secs(86_400);

#[track_caller]
fn assert_about(wait: Duration, expected: Duration) {
    assert!(wait <= expected && wait + secs(60) > expected, "{wait:?}");
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn replicas_share_every_policy_and_start_full_or_cold() {
    let (server, rate) = (Server::start(), Rate::per_day(1));
    let stores = [connect(&server).await, connect(&server).await];
    let policies: [(Policy, u64); 4] = [
        (Bursty::new(rate).max_burst(4 * DAY).into(), 5),
        (WarmingUp::new(rate, DAY).into(), 1),
        (daily(5).starting_with(0).into(), 5),
        (Bucket::new(Rate::new(1, YEAR), 4).stepped().into(), 4),
    ];
    for (index, (policy, burst)) in policies.into_iter().enumerate() {
        let [a, b] =
            stores.each_ref().map(|store| store.limiter(&index.to_string(), policy).unwrap());
        assert_eq!(
            [granted(&a, 1).await, granted(&b, 9).await, granted(&a, 9).await],
            [1, burst - 1, 0]
        );
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn every_verb_works() {
    let server = Server::start();
    let limiter = connect(&server).await.keyed("verbs", daily(10)).unwrap().key("ada");
    assert_eq!((limiter.try_acquire(0).await, limiter.try_acquire_up_to(0).await), (Ok(()), 0));
    assert_eq!(limiter.try_acquire(11).await.unwrap_err().retry_after(), None);
    assert_eq!((limiter.acquire(3).await, limiter.available().await), (Duration::ZERO, 7));
    assert_about(limiter.try_acquire(8).await.unwrap_err().retry_after().unwrap(), DAY);
    assert_about(limiter.try_acquire(9).await.unwrap_err().retry_after().unwrap(), 2 * DAY);
    assert_eq!(limiter.acquire_within(1, secs(1)).await, Ok(Duration::ZERO));
    assert_eq!(limiter.try_acquire_up_to(u64::MAX).await, 6);
    assert_about(limiter.wait_time(2).await, 2 * DAY);
    assert_about(limiter.reserve_within(3, DAY).await.unwrap_err().retry_after().unwrap(), 2 * DAY);
    assert_about(limiter.reserve(12).await, 12 * DAY);
    assert_eq!(limiter.available().await, -12);
    limiter.refund(u64::MAX).await;
    assert_eq!(granted(&limiter, 20).await, 10);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn acquire_sleeps_and_an_idle_key_expires() {
    let (server, start) = (Server::start(), std::time::Instant::now());
    let limiter = connect(&server).await.limiter("brief", bucket(100, 1)).unwrap();
    assert_eq!(limiter.acquire(11).await, millis(100));
    assert!(start.elapsed() >= millis(100));
    tokio::time::sleep(millis(1_100)).await;
    assert_eq!(server.run::<Vec<String>>("KEYS *"), ["nextfree:brief:replicas"]);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn steps_count_from_the_unix_epoch() {
    let server = Server::start();
    let limiter = connect(&server).await.limiter("daily", daily(1).stepped()).unwrap();
    let due = limiter.reserve(2).await + UNIX_EPOCH.elapsed().unwrap();
    assert!(due.as_secs() % DAY.as_secs() < 60, "{due:?}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "starts a redis-server"]
async fn a_contended_decision_is_at_most_one_round_trip() {
    let (server, mut tasks) = (Server::start(), JoinSet::new());
    let store = connect(&server).await;
    let before = store.round_trips();
    for _ in 0..50 {
        let limiter = store.limiter("busy", daily(1_000)).unwrap();
        tasks.spawn(async move { granted(&limiter, 20).await });
    }
    assert_eq!(tasks.join_all().await.iter().sum::<u64>(), 1_000);
    assert!(store.round_trips() - before <= 1_000);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn names_and_keys_stay_data() {
    let (server, huge) = (Server::start(), vec![b'x'; 1 << 20]);
    let store = connect(&server).await;
    let keys: [&[u8]; 7] =
        [b"", b"b", b"a:b", b"{slot}", b"\r\nFLUSHALL\r\n", b"\0\xff']] --", &huge];
    for name in ["a", "a:a", "{a} é"] {
        let keyed = store.keyed(name, daily(1)).unwrap();
        for limiter in keys
            .map(|key| keyed.key(key))
            .into_iter()
            .chain([(*store.limiter(name, daily(1)).unwrap()).clone()])
        {
            assert_eq!(granted(&limiter, 2).await, 1);
        }
    }
    let mut stored = server.run::<Vec<String>>("KEYS *");
    stored.retain(|key| !key.ends_with(":replicas"));
    assert_eq!(stored.len(), 24);
    assert!(
        stored.contains(&"nextfree:%7Ba%7D%20%C3%A9:3e23e8160039594a33894f6564e1b134".to_owned()),
        "{stored:?}"
    );
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn replicas_that_disagree_on_the_rate_share_what_was_used() {
    let server = Server::start();
    let [old, new] = [connect(&server).await, connect(&server).await]
        .map(|it| it.limiter("api", daily(10)).unwrap());
    new.set_rate(Rate::per_day(2)).unwrap();
    old.try_acquire(7).await.unwrap();
    assert_eq!((old.available().await, new.available().await), (3, 3));
    assert_eq!((granted(&new, 2).await, granted(&old, 9).await), (2, 1));

    assert_eq!(old.reconfigure(daily(1).stepped()).unwrap_err().setting(), "policy");
    old.reconfigure(Bucket::new(Rate::UNLIMITED, 1)).unwrap();
    assert_eq!((granted(&old, 99).await, old.available().await), (99, i64::MAX));
}

#[tokio::test]
async fn bad_settings_are_named_before_anything_connects() {
    let setting = async |connector: Connector| connector.connect().await.unwrap_err().setting();
    let unused = || Connector::server("not a URL");
    assert_eq!(setting(unused().deadline(Duration::ZERO)).await, "deadline");
    assert_eq!(setting(unused().deadline(Duration::MAX)).await, "deadline");
    for share in [0.0, 1.5, f64::NAN] {
        assert_eq!(setting(unused().fallback(Fallback::Local(share))).await, "fallback share");
    }
    assert_eq!(setting(unused().prefix("x".repeat(129))).await, "prefix");
    assert_eq!(setting(Connector::cluster([""; 0])).await, "Redis URL");
    let error = Store::connect("redis://:hunter2@127.0.0.1:99999").await.unwrap_err();
    assert!(error.setting() == "Redis URL" && !format!("{error} {error:?}").contains("hunter2"));
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn settings_are_read_back_changed_and_shown() {
    let server = Server::start();
    let connector = Connector::server(server.url()).deadline(secs(60));
    let store = connector.clone().connect().await.unwrap();
    let (one, many) =
        (store.limiter("one", daily(5)).unwrap(), store.keyed("many", daily(5)).unwrap());
    let rate = Rate::per_day(2);
    assert_eq!((one.set_rate(rate), many.set_rate(rate)), (Ok(()), Ok(())));
    assert_eq!((one.rate(), many.rate()), (rate, rate));
    assert_eq!((one.reconfigure(daily(3)), many.reconfigure(daily(3))), (Ok(()), Ok(())));
    assert_eq!([one.policy(), many.policy()], [daily(3).into(); 2]);

    let shown = format!("{connector:?} {store:?} {one:?} {many:?} {:?}", many.key("secret"));
    let parts = ["Connector {", "Limiter {", "Keyed {", "Key {", "Store {", "nextfree:many"];
    assert!(parts.iter().all(|it| shown.contains(it)) && !shown.contains("secret"), "{shown}");
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn no_permits_need_no_trip() {
    let server = Server::start();
    let store = connect(&server).await;
    let limiter = store.limiter("api", daily(1)).unwrap();
    let _ = limiter.reserve(5).await;
    let trips = store.round_trips();
    limiter.refund(0).await;
    assert_eq!((limiter.try_acquire(0).await, limiter.wait_time(0).await), (Ok(()), secs(0)));
    assert_eq!(store.round_trips(), trips);
    limiter.set_rate(Rate::UNLIMITED).unwrap();
    assert_eq!((limiter.try_acquire_up_to(9).await, limiter.available().await), (9, i64::MAX));
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_pause_holds_every_replica_until_it_is_resumed() {
    let server = Server::start();
    let [a, b] = [connect(&server).await, connect(&server).await]
        .map(|it| it.limiter("api", daily(5).stepped()).unwrap());
    a.pause_for(Duration::MAX).await.unwrap();
    assert_eq!(granted(&b, 9).await, 0);
    let mut waiter = tokio::spawn(async move { b.acquire(2).await });
    tokio::time::timeout(millis(200), &mut waiter).await.unwrap_err();
    a.resume().await.unwrap();
    tokio::time::timeout(secs(9), waiter).await.unwrap().unwrap();
    assert_eq!(a.available().await, 3);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_dropped_acquire_leaves_no_debt() {
    let server = Server::start();
    let limiter = connect(&server).await.limiter("api", daily(5)).unwrap();
    limiter.try_acquire(3).await.unwrap();
    let waiter = limiter.clone();
    let waiter = tokio::spawn(async move { waiter.acquire(5).await });
    until_available(&limiter, -3).await;
    waiter.abort();
    until_available(&limiter, 2).await;
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn callers_who_give_up_do_not_starve_later_ones() {
    let (server, mut calls) = (Server::start(), JoinSet::new());
    let limiter = connect(&server).await.limiter("api", bucket(5, 5)).unwrap();
    let (start, mut tick) = (std::time::Instant::now(), tokio::time::interval(millis(50)));
    for _ in 0..100 {
        tick.tick().await;
        let limiter = limiter.clone();
        calls.spawn(async move {
            tokio::time::timeout(secs(1), limiter.acquire(1)).await.map(|_| start.elapsed())
        });
    }
    let served = calls
        .join_all()
        .await
        .into_iter()
        .flatten()
        .filter(|at| (secs(2)..secs(5)).contains(at))
        .count();
    println!("{served} served in 3 s");
    assert!((13..=18).contains(&served), "{served}");
}
