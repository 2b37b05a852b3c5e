//! A server that dies, freezes, forgets or refuses.

use std::time::Duration;

use nextfree::redis::{Connector, Fallback, Store};
use nextfree::{Bucket, Bursty, Policy, Rate};
use nextfree_support::server::Server;
use nextfree_support::*;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::{connect, daily, granted, patient, recovery};

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_replica_limits_locally_while_the_server_is_dead_and_then_recovers() {
    let mut server = Server::start();
    let store = patient(&server).fallback(Fallback::Local(0.5)).connect().await.unwrap();
    let keyed = store.keyed("api", daily(10)).unwrap();
    assert_eq!((granted(&keyed.key("a"), 2).await, store.outage()), (2, None));

    server.kill();
    assert_eq!([granted(&keyed.key("a"), 99).await, granted(&keyed.key("b"), 99).await], [4, 5]);
    assert!(keyed.key("c").is_degraded() && store.outage().is_some());
    assert_eq!(keyed.key("c").wait_time(8).await, Duration::ZERO);
    keyed.key("c").reserve_within(11, secs(86_400)).await.unwrap_err();
    keyed.key("c").try_acquire(8).await.unwrap();
    let until_full_again = keyed.key("c").try_acquire(8).await.unwrap_err().retry_after();
    assert_eq!(until_full_again.unwrap().as_secs().div_ceil(86_400), 16);

    server.restart();
    recovery(&store).await;
    assert_eq!((granted(&keyed.key("a"), 99).await, keyed.key("a").is_degraded()), (6, false));
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn no_call_hangs_on_a_frozen_server() {
    let server = Server::start();
    let store =
        Connector::server(server.url()).fallback(Fallback::Local(0.5)).connect().await.unwrap();
    let limiter = store.limiter("api", daily(1_000)).unwrap();
    server.signal("STOP");
    let call = |_| {
        let limiter = limiter.clone();
        timeout(secs(3), async move { limiter.try_acquire(1).await.is_ok() })
    };
    let answers = JoinSet::from_iter((0..600).map(call)).join_all().await;
    assert_eq!(answers.into_iter().filter(|answer| *answer.as_ref().unwrap()).count(), 500);
    assert_eq!(store.outage().unwrap(), "no answer came before the deadline");

    let trips = store.round_trips();
    assert_eq!((granted(&limiter, 100).await, store.round_trips()), (0, trips));
    server.signal("CONT");
    recovery(&store).await;
    // The calls that were on their way may have run too.
    assert!((-100..=500).contains(&limiter.available().await));
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn the_fallback_is_the_users_choice_even_from_the_start() {
    let mut server = Server::start();
    server.kill();
    let rate = Rate::per_day(10);
    let cases: [(Fallback, Policy, u64); 6] = [
        (Fallback::Local(0.25), daily(20).into(), 5),
        (Fallback::Local(1.0), daily(20).into(), 20),
        (Fallback::Local(0.1), Bursty::new(rate).max_burst(secs(3 * 86_400)).into(), 4),
        (Fallback::Local(0.01), Bucket::new(Rate::new(1, YEAR), 2).stepped().into(), 1),
        (Fallback::Refuse, daily(20).into(), 0),
        (Fallback::Allow, daily(20).into(), 99),
    ];
    for (fallback, policy, expected) in cases {
        let store = Connector::server(server.url()).fallback(fallback).connect().await.unwrap();
        let limiter = store.limiter("api", policy).unwrap();
        assert_eq!(
            (store.is_degraded(), granted(&limiter, 99).await),
            (true, expected),
            "{fallback:?}"
        );
        assert_eq!(limiter.wait_time(1).await.is_zero(), fallback == Fallback::Allow);
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn when_refusing_a_call_that_cannot_be_refused_waits_for_the_server() {
    let mut server = Server::start();
    let store = Connector::server(server.url()).fallback(Fallback::Refuse).connect().await.unwrap();
    let limiter = store.limiter("api", daily(5)).unwrap();
    server.kill();
    let mut waiter = tokio::spawn(async move { limiter.acquire(2).await });
    timeout(millis(300), &mut waiter).await.unwrap_err();
    server.restart();
    assert!(timeout(secs(9), waiter).await.unwrap().unwrap() >= millis(300));
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn flushed_scripts_go_unnoticed() {
    let server = Server::start();
    let limiter = connect(&server).await.limiter("api", daily(10)).unwrap();
    assert_eq!(granted(&limiter, 4).await, 4);
    server.run::<()>("SCRIPT FLUSH");
    assert_eq!((granted(&limiter, 99).await, limiter.is_degraded()), (6, false));
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_key_that_holds_something_else_is_left_alone_and_degrades_only_itself() {
    let server = Server::start();
    let store = patient(&server).fallback(Fallback::Local(0.5)).connect().await.unwrap();
    for spoil in [
        &["LPUSH", "nextfree:api", "x"],
        &["SET", "nextfree:api", "x"],
        &["SET", "nextfree:api", "2 5 0.0 0.0"],
    ] {
        server.run_words::<()>(spoil);
        let (limiter, before) =
            (store.limiter("api", daily(10)).unwrap(), server.run::<Vec<u8>>("DUMP nextfree:api"));
        assert_eq!(granted(&limiter, 99).await, 5);
        assert!(limiter.is_degraded() && !store.is_degraded());
        assert_eq!(server.run::<Vec<u8>>("DUMP nextfree:api"), before);
    }
    assert!(store.round_trips() < 30);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_server_that_takes_no_writes_is_an_outage() {
    let server = Server::start();
    let store = connect(&server).await;
    let limiter = store.limiter("api", daily(10)).unwrap();
    assert_eq!(granted(&limiter, 3).await, 3);
    server.run::<()>("CONFIG SET min-replicas-to-write 1");
    assert_eq!(granted(&limiter, 4).await, 4);
    tokio::time::sleep(millis(400)).await;
    assert_eq!(store.outage().unwrap(), "the server answered NOREPLICAS");
    server.run::<()>("CONFIG SET min-replicas-to-write 0");
    recovery(&store).await;
    assert_eq!(granted(&limiter, 99).await, 3);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn passwords_work_and_are_never_shown() {
    let mut server = Server::start_with(|| vec!["--requirepass".into(), "hunter2".into()]);
    let with_password =
        |password| Connector::server(format!("redis://:{password}@127.0.0.1:{}", server.port));
    let (right, wrong) = (with_password("hunter2"), with_password("hunter3"));
    let errors =
        [wrong.connect().await.unwrap_err(), Store::connect(server.url()).await.unwrap_err()];
    assert!(errors.iter().all(|error| error.setting() == "Redis credentials"), "{errors:?}");

    let store = right.clone().connect().await.unwrap();
    let limiter = store.limiter("api", daily(10)).unwrap();
    assert_eq!(granted(&limiter, 6).await, 6);
    server.kill();
    granted(&limiter, 1).await;
    assert!(store.is_degraded() && !format!("{errors:?} {right:?} {limiter:?}").contains("hunter"));
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn callers_who_give_up_early_still_find_the_outage() {
    let nodes = Server::cluster();
    let store = Connector::cluster(nodes.iter().map(Server::url)).connect().await.unwrap();
    let limiter = store.limiter("api", daily(1_000)).unwrap();
    nodes.iter().for_each(|node| node.signal("STOP"));
    for _ in 0..200 {
        if timeout(millis(50), limiter.try_acquire(1)).await.is_ok() {
            break;
        }
    }
    assert!(store.is_degraded());
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn an_idle_connection_is_kept_open_and_a_lost_one_is_found_without_a_call() {
    let mut server = Server::start_with(|| vec!["--timeout".into(), "1".into()]);
    let store = connect(&server).await;
    let limiter = store.limiter("api", daily(10)).unwrap();
    assert_eq!(granted(&limiter, 9).await, 9);
    tokio::time::sleep(secs(3)).await;
    assert_eq!(granted(&limiter, 9).await, 1);

    server.kill();
    let found = async {
        while !store.is_degraded() {
            tokio::time::sleep(millis(10)).await;
        }
    };
    timeout(secs(30), found).await.unwrap();
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_stall_within_the_deadline_is_no_outage() {
    let server = Server::start();
    let store = connect(&server).await;
    server.signal("STOP");
    tokio::time::sleep(secs(3)).await;
    assert_eq!(store.outage(), None);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn the_local_limit_has_every_verb() {
    let mut server = Server::start();
    server.kill();
    let keyed = connect(&server).await.keyed("api", daily(10)).unwrap();
    let key = keyed.key("a");
    assert_eq!([key.try_acquire_up_to(3).await, key.try_acquire_up_to(9).await], [3, 7]);
    key.refund(2).await;
    assert_eq!(key.available().await, 2);
    assert_eq!(keyed.key("b").try_acquire(10).await, Ok(()));
}

#[test]
#[ignore = "starts a redis-server"]
fn recovery_needs_no_runtime_of_the_callers() {
    fn briefly<T>(work: impl Future<Output = T>) -> T {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
    }
    let mut server = Server::start();
    let store = briefly(connect(&server));
    let limiter = store.limiter("api", daily(10)).unwrap();
    assert_eq!(briefly(granted(&limiter, 1)), 1);
    server.kill();
    assert_eq!((briefly(granted(&limiter, 2)), store.is_degraded()), (2, true));
    server.restart();
    server.wait_for("KEYS nextfree:api", "nextfree:api");
    assert_eq!((futures::executor::block_on(limiter.available()), store.is_degraded()), (8, false));
}
