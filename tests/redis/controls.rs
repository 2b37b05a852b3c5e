//! Pauses, back-offs, resumes, resets and caps, with and without the server.

use std::time::Duration;

use nextfree::redis::{Connector, Fallback};
use nextfree_support::link::{Fault, Link};
use nextfree_support::server::Server;
use nextfree_support::*;

use crate::{
    PATIENT, connect, daily, granted, patient, policies, recovery, until, until_available,
};

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn in_an_outage_they_say_so_act_here_and_only_pauses_are_sent_later() {
    let server = Server::start();
    let link = Link::to(&server);
    let connector = Connector::server(&link.url).deadline(PATIENT).fallback(Fallback::Local(1.0));
    let store = connector.connect().await.unwrap();
    let keyed = store.keyed("api", daily(10)).unwrap();
    keyed.key("reset").try_acquire(8).await.unwrap();
    keyed.key("resumed").pause_for(Duration::MAX).await.unwrap();
    link.set(Fault::Down);
    until(|| store.is_degraded()).await;
    for outcome in [
        keyed.key("paused").pause_for(Duration::MAX).await,
        keyed.key("backed off").back_off(secs(600)).await,
        keyed.key("capped").cap_available(3).await,
        keyed.key("reset").reset().await,
        keyed.key("resumed").resume().await,
        keyed.key("lifted").pause_for(secs(600)).await,
        keyed.key("lifted").resume().await,
    ] {
        assert!(outcome.unwrap_err().to_string().contains("this replica alone"));
    }
    let cases = [
        ("paused", 0, 0),
        ("backed off", 0, 0),
        ("lifted", 10, 10),
        ("capped", 3, 10),
        ("reset", 10, 2),
        ("resumed", 10, 0),
    ];
    for (key, alone, _) in cases {
        assert_eq!(keyed.key(key).available().await, alone, "{key}");
    }
    link.set(Fault::None);
    recovery(&store).await;
    for (key, _, shared) in cases {
        assert_eq!(keyed.key(key).available().await, shared, "{key}");
    }
    // Once the server has it, it isn't sent again.
    let elsewhere = connect(&server).await.keyed("api", daily(10)).unwrap();
    elsewhere.key("paused").resume().await.unwrap();
    assert_eq!(keyed.key("paused").available().await, 10);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn they_are_unconfirmed_under_every_fallback() {
    let mut server = Server::start();
    server.kill();
    for fallback in [Fallback::default(), Fallback::Share, Fallback::Refuse, Fallback::Allow] {
        let store = patient(&server).fallback(fallback).connect().await.unwrap();
        let limit = store.limiter("api", daily(10)).unwrap();
        limit.pause_for(secs(600)).await.unwrap_err();
        assert_eq!(limit.try_acquire(1).await.is_ok(), fallback == Fallback::Allow);
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_pause_reaches_the_others_after_an_outage_under_every_fallback() {
    let server = Server::start();
    let (link, elsewhere) = (Link::to(&server), connect(&server).await);
    for fallback in [Fallback::default(), Fallback::Share, Fallback::Refuse, Fallback::Allow] {
        link.set(Fault::Down);
        let connector = Connector::server(&link.url).deadline(PATIENT).fallback(fallback);
        let (store, name) = (connector.connect().await.unwrap(), format!("{fallback:?}"));
        // Its keys are limited only by policies of their own.
        let table = store.keyed(&name, nextfree::Rate::UNLIMITED).unwrap();
        table.key("ada").pause_for(secs(600)).await.unwrap_err();
        link.set(Fault::None);
        until_available(&elsewhere.keyed(&name, daily(10)).unwrap().key("ada"), 0).await;
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_pause_from_before_an_outage_holds_during_it_and_changes_no_balance() {
    for policy in policies(100) {
        let mut server = Server::start();
        let store = patient(&server).fallback(Fallback::Local(1.0)).connect().await.unwrap();
        let limit = store.limiter("api", policy).unwrap();
        limit.try_acquire(20).await.unwrap();
        limit.pause_for(secs(600)).await.unwrap();
        server.kill();
        assert!((secs(500)..=secs(600)).contains(&limit.wait_time(1).await), "{policy:?}");
        assert!(limit.try_acquire(1).await.unwrap_err().is_paused());
        limit.resume().await.unwrap_err();
        assert_eq!(granted(&limit, 200).await, 80, "{policy:?}");
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn one_reset_gives_one_burst_however_the_link_flaps() {
    let server = Server::start();
    let link = Link::to(&server);
    let store =
        Connector::server(&link.url).fallback(Fallback::Local(1.0)).connect().await.unwrap();
    let limit = store.limiter("api", daily(10)).unwrap();
    link.set(Fault::BreaksAtCall);
    limit.reset().await.unwrap_err();
    let mut total = 0;
    while link.calls_struck() < 4 {
        total += granted(&limit, 20).await;
        tokio::time::sleep(millis(10)).await;
    }
    assert_eq!(total, 10);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn one_that_is_confirmed_is_one_trip() {
    let server = Server::start();
    let store = connect(&server).await;
    let limit = store.limiter("api", daily(10)).unwrap();
    limit.cap_available(3).await.unwrap();
    limit.refund(5).await;
    assert_eq!((limit.available().await, store.round_trips()), (8, 3));
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn nothing_is_booked_during_a_stop() {
    let server = Server::start();
    let limit = connect(&server).await.limiter("api", daily(10)).unwrap();
    limit.pause_for(Duration::MAX).await.unwrap();
    assert_eq!(limit.reserve(3).await, Duration::MAX);
    let denied = limit.try_acquire(1).await.unwrap_err();
    assert_eq!((denied.is_paused(), denied.retry_after()), (true, None));
    let resume = async {
        tokio::time::sleep(millis(100)).await;
        limit.resume().await.unwrap();
    };
    tokio::time::timeout(secs(20), futures::future::join(limit.acquire(1), resume)).await.unwrap();
    assert_eq!(limit.available().await, 9);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_back_off_leaves_a_bucket_one_permit_and_is_a_pause_to_the_others() {
    let server = Server::start();
    let stores = [connect(&server).await, connect(&server).await];
    for (index, (policy, left)) in policies(10).into_iter().zip([1, 10, 10, 10]).enumerate() {
        let [a, b] = stores.each_ref().map(|it| it.limiter(&index.to_string(), policy).unwrap());
        a.back_off(millis(50)).await.unwrap();
        until_available(&b, left).await;
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_back_off_outlasts_a_resume_but_not_a_reset() {
    let server = Server::start();
    let [a, b] = [connect(&server).await, connect(&server).await]
        .map(|it| it.limiter("api", daily(10)).unwrap());
    a.back_off(secs(600)).await.unwrap();
    b.resume().await.unwrap();
    let denied = b.try_acquire(1).await.unwrap_err();
    assert!(denied.is_paused() && denied.retry_after() > Some(secs(500)), "{denied:?}");
    b.reset().await.unwrap();
    assert_eq!(granted(&b, 99).await, 10);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn what_was_granted_in_an_outage_is_charged_before_a_back_off() {
    let server = Server::start();
    let (link, elsewhere) = (Link::to(&server), connect(&server).await);
    let connector = Connector::server(&link.url).deadline(PATIENT).fallback(Fallback::Local(1.0));
    let store = connector.connect().await.unwrap();
    let policy = nextfree::Bucket::new(nextfree::Rate::per_minute(1), 60);
    // The back-off is called without the policy that the permits are owed under.
    let table = store.keyed("api", nextfree::Rate::UNLIMITED).unwrap();
    link.set(Fault::Down);
    until(|| store.is_degraded()).await;
    for name in ["idle", "busy"] {
        table.key(name).with_policy(policy).unwrap().try_acquire(60).await.unwrap();
        let key = table.key(name);
        let key = if name == "idle" { key } else { key.with_policy(policy).unwrap() };
        key.back_off(secs(3_600)).await.unwrap_err();
    }
    link.set(Fault::None);
    recovery(&store).await;
    table.key("busy").with_policy(policy).unwrap().try_acquire(1).await.unwrap_err();
    for name in ["busy", "idle"] {
        let key = elsewhere.keyed("api", policy).unwrap().key(name);
        until_available(&key, 0).await;
        let wait = key.wait_time(1).await;
        assert!((secs(3_500)..secs(3_610)).contains(&wait), "{name}: {wait:?}");
        assert!(key.wait_time(2).await > secs(3_610), "{name}");
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_pause_that_ended_on_the_server_is_not_back_in_the_next_outage() {
    let server = Server::start();
    let (link, elsewhere) = (Link::to(&server), connect(&server).await);
    let connector = Connector::server(&link.url).deadline(PATIENT).fallback(Fallback::Local(1.0));
    let store = connector.max_keys(1).connect().await.unwrap();
    let table = store.keyed("api", daily(10)).unwrap();
    // It has the only lease, so nothing is remembered of the server's replies about other keys.
    let _other = table.key("other");
    let outage = async || {
        link.set(Fault::Down);
        until(|| store.is_degraded()).await;
    };
    for resumer in [table.clone(), elsewhere.keyed("api", daily(10)).unwrap()] {
        outage().await;
        table.key("ada").pause_for(Duration::MAX).await.unwrap_err();
        link.set(Fault::None);
        recovery(&store).await;
        assert_eq!(table.key("ada").available().await, 0);
        resumer.key("ada").resume().await.unwrap();
        assert_eq!(table.key("ada").available().await, 10);
        outage().await;
        assert_eq!(table.key("ada").status().await.paused_for(), None);
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_pause_that_misses_its_deadline_does_not_undo_a_later_resume() {
    let server = Server::start();
    let link = Link::to(&server);
    let store = Connector::server(&link.url).deadline(secs(4)).connect().await.unwrap();
    let limit = store.limiter("api", daily(10)).unwrap();
    limit.try_acquire(1).await.unwrap();
    let at = |time| tokio::time::sleep(millis(time));
    // The look is answered at 3 s, so the link isn't silent. The pause and the resume are at 4.7 s.
    link.set_round_trip(secs(6));
    let (_, paused, resumed) = tokio::join!(
        limit.available(),
        async {
            at(300).await;
            link.set_round_trip(millis(8_800));
            limit.pause_for(Duration::MAX).await
        },
        async {
            at(800).await;
            link.set_round_trip(Duration::ZERO);
            at(1_700).await;
            limit.resume().await
        }
    );
    assert!(paused.is_err() && resumed.is_ok(), "{paused:?} {resumed:?}");
    assert_eq!(limit.status().await.paused_for(), None);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_pause_holds_every_take_under_an_unlimited_policy_and_through_an_outage() {
    let mut server = Server::start();
    let [a, b] = [connect(&server).await, connect(&server).await]
        .map(|it| it.keyed("api", nextfree::Rate::UNLIMITED).unwrap());
    a.key("ada").pause_for(secs(600)).await.unwrap();
    let (ada, bob) = (b.key("ada"), b.key("bob"));
    let all = nextfree::redis::All::new([&bob, &ada]);
    assert_eq!(all.try_acquire(1).await.unwrap_err().member(), Some(1));
    assert!(ada.try_acquire(1).await.unwrap_err().is_paused());
    assert_eq!((ada.try_acquire_up_to(9).await, ada.available().await), (0, 0));
    ada.acquire_within(1, secs(60)).await.unwrap_err();
    assert!((secs(500)..=secs(600)).contains(&ada.reserve(1).await));
    assert_eq!(server.states().len(), 1);

    let start = std::time::Instant::now();
    bob.pause_for(nextfree_support::millis(200)).await.unwrap();
    futures::future::join_all((0..50).map(|_| bob.acquire(1_000))).await;
    assert!((0.19..10.0).contains(&start.elapsed().as_secs_f64()));

    server.kill();
    bob.pause_for(secs(600)).await.unwrap_err();
    assert_eq!([granted(&ada, 9).await, granted(&bob, 9).await], [0, 0]);
    assert_eq!(granted(&b.key("cy"), 9).await, 9);
    for key in [ada, bob] {
        key.resume().await.unwrap_err();
        assert_eq!(granted(&key, 9).await, 9);
    }
}
