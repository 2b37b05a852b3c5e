//! Pauses, resumes, resets and caps around an outage.

use std::time::Duration;

use nextfree::redis::{All, Connector, Fallback};
use nextfree::{Rate, Window};
use nextfree_support::link::{Fault, Link};
use nextfree_support::server::Server;
use nextfree_support::*;

use crate::{connect, daily, granted, patient, recovery, until, until_available};

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn pauses_caps_and_resets_of_an_outage_reach_the_server() {
    for fallback in [Fallback::Local(1.0), Fallback::Refuse, Fallback::Allow] {
        let mut server = Server::start();
        let store = patient(&server).fallback(fallback).connect().await.unwrap();
        let keyed = store.keyed("api", daily(10)).unwrap();
        server.kill();
        keyed.key("paused").pause_for(secs(3_600)).await;
        keyed.key("capped").cap_available(3).await;
        keyed.key("capped").cap_available(7).await;
        keyed.key("resumed").pause_for(Duration::MAX).await;
        keyed.key("resumed").resume().await;
        keyed.key("reset").cap_available(0).await;
        keyed.key("reset").reset().await;
        let used_since = granted(&keyed.key("reset"), 2).await;
        granted(&keyed.key("reset later"), 4).await;
        keyed.key("resumed later").pause_for(Duration::MAX).await;

        server.restart();
        recovery(&store).await;
        keyed.key("resumed later").resume().await;
        keyed.key("reset later").reset().await;
        assert_eq!(keyed.key("reset later").available().await, 10);
        let other = connect(&server).await.keyed("api", daily(10)).unwrap();
        let charged = if fallback == Fallback::Allow { 0 } else { used_since as i64 };
        for (key, left) in [("paused", 0), ("capped", 3), ("reset", 10 - charged)] {
            until_available(&other.key(key), left).await;
        }
        assert!((secs(3_500)..secs(3_600)).contains(&other.key("paused").wait_time(1).await));
        assert_eq!(other.key("resumed").available().await, 10);
        assert_eq!(other.key("resumed later").wait_time(1).await, Duration::ZERO);
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn in_an_outage_a_bucket_comes_out_of_a_pause_with_one_permit_or_its_debt() {
    let mut server = Server::start();
    let store = patient(&server).fallback(Fallback::Local(1.0)).connect().await.unwrap();
    let keyed = store.keyed("api", daily(10)).unwrap();
    server.kill();
    for (name, used, left) in [("full", 0, 1), ("empty", 10, 0)] {
        let key = keyed.key(name);
        assert_eq!(granted(&key, used).await, used);
        key.pause_for(YEAR).await;
        assert!(key.try_acquire(1).await.unwrap_err().is_paused());
        key.resume().await;
        assert_eq!(key.try_acquire_up_to(9).await, left, "{name}");
        let wait = key.wait_time(1).await;
        assert!((secs(86_000)..=secs(86_400)).contains(&wait), "{name}: {wait:?}");
    }
    let key = keyed.key("left to end");
    key.pause_for(millis(20)).await;
    until_available(&key, 1).await;
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_stop_is_ended_by_a_resume_or_a_reset_that_was_made_while_cut_off() {
    let server = Server::start();
    let store = Connector::server(server.url()).connect().await.unwrap();
    let keyed = store.keyed("api", daily(10)).unwrap();
    for key in ["resumed", "reset"] {
        keyed.key(key).pause_for(Duration::MAX).await;
    }
    server.signal("STOP");
    until(|| store.is_degraded()).await;
    keyed.key("resumed").resume().await;
    keyed.key("reset").reset().await;
    server.signal("CONT");
    let other = connect(&server).await.keyed("api", daily(10)).unwrap();
    until_available(&other.key("resumed"), 1).await;
    until_available(&other.key("reset"), 10).await;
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
    limit.reset().await;
    let mut total = 0;
    while link.calls_struck() < 4 {
        total += granted(&limit, 20).await;
        tokio::time::sleep(millis(10)).await;
    }
    assert_eq!(total, 10);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_resume_outlasts_the_earlier_pause_that_was_being_sent_again() {
    let server = Server::start();
    let link = Link::to(&server);
    let store = Connector::server(&link.url).deadline(secs(1)).connect().await.unwrap();
    let limit = store.limiter("api", daily(10)).unwrap();
    link.set(Fault::Down);
    until(|| store.is_degraded()).await;
    limit.pause_for(Duration::MAX).await;
    link.set(Fault::SilentAtCall);
    until(|| link.calls_struck() > 0).await;
    link.set(Fault::None);
    // This takes the other round, so that the resume waits in the queue.
    let _busy = store.limiter("other", daily(10)).unwrap();
    tokio::time::sleep(millis(100)).await;
    limit.resume().await;
    recovery(&store).await;
    assert_eq!((limit.wait_time(1).await, limit.available().await), (Duration::ZERO, 10));
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn what_a_replica_did_while_cut_off_does_not_undo_what_another_did_later() {
    let server = Server::start();
    let link = Link::to(&server);
    let store = Connector::server(&link.url).connect().await.unwrap();
    let cut_off = store.keyed("api", daily(10)).unwrap();
    let other = connect(&server).await.keyed("api", daily(10)).unwrap();
    link.set(Fault::Down);
    until(|| store.is_degraded()).await;
    cut_off.key("resumed").resume().await;
    cut_off.key("reset").reset().await;
    cut_off.key("paused").pause_for(Duration::MAX).await;
    other.key("resumed").pause_for(Duration::MAX).await;
    other.key("reset").pause_for(Duration::MAX).await;
    other.key("paused").resume().await;
    link.set(Fault::None);
    recovery(&store).await;
    for (key, is_open) in [("resumed", false), ("reset", false), ("paused", true)] {
        assert_eq!(cut_off.key(key).wait_time(1).await.is_zero(), is_open, "{key}");
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn what_was_granted_after_a_cap_counts_against_it() {
    let mut server = Server::start();
    let store = patient(&server).fallback(Fallback::Local(1.0)).connect().await.unwrap();
    let limit = store.limiter("api", daily(10)).unwrap();
    server.kill();
    limit.cap_available(5).await;
    assert_eq!(granted(&limit, 3).await, 3);
    server.restart();
    recovery(&store).await;
    assert_eq!(granted(&limit, 20).await, 2);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_window_that_was_paused_before_an_outage_has_its_balance_during_it() {
    let mut server = Server::start();
    let store = patient(&server).fallback(Fallback::Local(1.0)).connect().await.unwrap();
    let limit = store.limiter("api", Window::sliding(Rate::per_day(100))).unwrap();
    limit.try_acquire(20).await.unwrap();
    limit.pause_for(secs(600)).await;
    server.kill();
    assert!(limit.try_acquire(1).await.unwrap_err().retry_after() <= Some(secs(600)));
    limit.resume().await;
    assert_eq!(granted(&limit, 200).await, 80);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_pause_of_a_forbidden_key_is_sent_once_that_is_allowed() {
    let server = Server::start();
    server.run::<()>("ACL SETUSER app on >secret +@all");
    let url = server.url().replace("://", "://app:secret@");
    let limit = Connector::server(url).connect().await.unwrap().limiter("api", daily(10)).unwrap();
    limit.pause_for(secs(600)).await;
    server.run::<()>("ACL SETUSER app ~nextfree:*");
    until_available(&connect(&server).await.limiter("api", daily(10)).unwrap(), 0).await;
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_short_pause_does_not_renew_a_stop_that_another_replica_has_ended() {
    for is_pauser_cut_off in [true, false] {
        let server = Server::start();
        let link = Link::to(&server);
        let store = Connector::server(&link.url).connect().await.unwrap();
        let cut_off = store.limiter("api", daily(10)).unwrap();
        let other = connect(&server).await.limiter("api", daily(10)).unwrap();
        link.set(Fault::Down);
        until(|| store.is_degraded()).await;
        let (pauser, resumer) =
            if is_pauser_cut_off { (&cut_off, &other) } else { (&other, &cut_off) };
        pauser.pause_for(Duration::MAX).await;
        resumer.resume().await;
        pauser.pause_for(millis(1)).await;
        link.set(Fault::None);
        recovery(&store).await;
        assert!(cut_off.wait_time(1).await <= millis(1));
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn tries_that_another_member_refuses_do_not_count_against_a_cap() {
    let mut server = Server::start();
    let store = patient(&server).fallback(Fallback::Local(1.0)).connect().await.unwrap();
    let [capped, spent] = ["capped", "spent"].map(|it| store.limiter(it, daily(10)).unwrap());
    server.kill();
    capped.cap_available(5).await;
    spent.try_acquire(10).await.unwrap();
    All::new([capped.times(4), spent.times(1)]).try_acquire(1).await.unwrap_err();
    server.restart();
    recovery(&store).await;
    assert_eq!(capped.available().await, 5);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn they_are_sent_even_if_the_limit_is_dropped_or_lifted_meanwhile() {
    let mut server = Server::start();
    let store = connect(&server).await;
    let lifted = store.limiter("lifted", daily(10)).unwrap();
    server.kill();
    store.limiter("dropped", daily(10)).unwrap().cap_available(3).await;
    lifted.pause_for(Duration::MAX).await;
    lifted.set_rate(Rate::UNLIMITED).unwrap();
    lifted.resume().await;
    server.restart();
    until_available(&connect(&server).await.limiter("dropped", daily(10)).unwrap(), 3).await;
    lifted.set_rate(Rate::per_day(1)).unwrap();
    assert_eq!(lifted.available().await, 10);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn one_that_is_confirmed_is_not_sent_again() {
    let server = Server::start();
    let store = connect(&server).await;
    let limit = store.limiter("api", daily(10)).unwrap();
    limit.cap_available(3).await;
    limit.refund(5).await;
    assert_eq!((limit.available().await, store.round_trips()), (8, 3));
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_waiter_books_nothing_during_a_stop_and_goes_on_after_resume() {
    let server = Server::start();
    let limit = connect(&server).await.limiter("api", daily(10)).unwrap();
    limit.pause_for(Duration::MAX).await;
    let resume = async {
        tokio::time::sleep(millis(100)).await;
        limit.resume().await;
    };
    tokio::time::timeout(secs(20), futures::future::join(limit.acquire(1), resume)).await.unwrap();
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn the_fallback_has_the_rest_of_a_pause_from_before_the_outage() {
    let mut server = Server::start();
    let store = patient(&server).fallback(Fallback::Local(1.0)).connect().await.unwrap();
    let limit = store.limiter("api", daily(10)).unwrap();
    limit.pause_for(secs(600)).await;
    tokio::time::sleep(millis(50)).await;
    server.kill();
    let status = limit.status().await;
    assert!((secs(500)..millis(599_950)).contains(&limit.wait_time(1).await));
    assert!(status.full_in() > secs(86_400), "{status:?}");
}
