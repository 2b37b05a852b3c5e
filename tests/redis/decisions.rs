//! What a policy and a request's terms settle, and which of that needs no trip.

use std::convert::Infallible;
use std::pin::pin;
use std::time::{Duration, Instant};

use http::{Request, Response};
use nextfree::middleware::{ClientKey, KeyBy, RateLimitLayer, Rule};
use nextfree::redis::{All, Key};
use nextfree::{Bucket, Bursty, Policy, Rate, Window};
use nextfree_support::server::Server;
use nextfree_support::tasks::poll_once;
use nextfree_support::*;
use tokio::time::timeout;
use tower::{Layer, ServiceExt};

use crate::{PATIENT, connect, daily, granted, until, until_available};

const DAY: Duration = secs(86_400);

fn bursty(burst: u32) -> Bursty {
    Bursty::new(Rate::per_day(1)).max_burst(burst * DAY)
}

async fn respond(layer: &RateLimitLayer, weight: u64) -> Response<()> {
    let accept = async |_: Request<()>| Ok::<_, Infallible>(Response::new(()));
    let service = layer.clone().weight(move |_| weight).layer(tower::service_fn(accept));
    service.oneshot(Request::new(())).await.unwrap().map(drop)
}

async fn passes(layer: &RateLimitLayer, weight: u64) -> bool {
    respond(layer, weight).await.status() == 200
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_burst_is_what_the_rate_earns_in_its_time() {
    let server = Server::start();
    let key = connect(&server).await.limiter("api", daily(1)).unwrap();
    for rate in 1..=100 {
        let key = key.with_policy(Bursty::new(Rate::per_second(rate)).max_burst(secs(3))).unwrap();
        assert_eq!(key.status().await.capacity(), 3 * rate);
    }
    let huge = key.with_policy(Window::fixed(Rate::per_day(1 << 46))).unwrap();
    assert_eq!(huge.status().await.capacity(), 1 << 46);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_request_is_refused_for_good_only_if_a_full_limit_would_refuse_it() {
    let server = Server::start();
    let keyed = connect(&server).await.keyed("api", daily(10)).unwrap();
    let stepped = Bucket::new(Rate::new(10, YEAR), 10).stepped();
    for (policy, permits, is_final) in
        [(daily(10), 11, false), (daily(10), 12, true), (stepped, 20, false), (stepped, 21, true)]
    {
        let key = keyed.key(format!("{policy:?}{permits}")).with_policy(policy).unwrap();
        key.try_acquire(1).await.unwrap();
        let outcome = key.reserve_within(permits, DAY).await;
        assert_eq!(
            outcome.is_err_and(|it| it.retry_after().is_none()),
            is_final,
            "{policy:?}: {permits}"
        );
    }
    for (policy, permits, leaving, is_granted) in [
        (Policy::from(daily(10)), 1, 9, true),
        (daily(10).into(), 1, 10, false),
        (daily(10).into(), 0, 99, true),
        (bursty(10).into(), 1, 10, true),
        (bursty(10).into(), 1, 11, false),
    ] {
        let key = keyed.key(format!("{policy:?} {leaving}")).with_policy(policy).unwrap();
        let outcome = key.request(permits).leaving(leaving).within(Duration::ZERO).await;
        let expected = if is_granted { Ok(()) } else { Err(None) };
        assert_eq!(outcome.map(drop).map_err(|it| it.retry_after()), expected, "{policy:?}");
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_closed_key_is_stopped_without_a_trip_but_takes_refunds() {
    let server = Server::start();
    let store = connect(&server).await;
    let key = store.limiter("api", daily(10)).unwrap();
    let [closed, unlimited] =
        [Policy::Closed, Rate::UNLIMITED.into()].map(|it| key.with_policy(it).unwrap());
    let status = closed.status().await;
    assert_eq!((status.paused_for(), status.full_in()), (Some(Duration::MAX), Duration::MAX));
    assert!(All::new([&closed]).try_acquire(1).await.unwrap_err().is_paused());
    assert_eq!((key.try_acquire(0).await, store.round_trips()), (Ok(()), 0));
    All::new([&unlimited]).try_acquire(5).await.unwrap();
    key.try_acquire(5).await.unwrap();
    closed.refund(2).await;
    assert_eq!(key.available().await, 7);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_refusal_is_remembered_through_looks_but_a_window_is_asked_about_more() {
    let server = Server::start();
    let store = connect(&server).await;
    let (key, start) = (store.limiter("api", daily(3)).unwrap(), Instant::now());
    key.try_acquire(2).await.unwrap();
    key.try_acquire(2).await.unwrap_err();
    for _ in 0..10 {
        assert_eq!(key.available().await, 1);
        let is_at_once = poll_once(pin!(key.try_acquire(2)));
        assert!(is_at_once || start.elapsed() >= secs(1));
    }

    let window = store.limiter("window", Window::fixed(Rate::new(10, YEAR))).unwrap();
    window.try_acquire(10).await.unwrap();
    let next = window.reserve(8).await;
    let told = window.try_acquire(5).await.unwrap_err().retry_after().unwrap();
    assert!(told > next + YEAR / 2, "{told:?}");
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_grant_tells_its_wait_and_is_settled_with_a_trip_for_each_change() {
    let server = Server::start();
    let store = connect(&server).await;
    let key = store.limiter("api", daily(10)).unwrap();
    let request = key.request(6);
    assert_eq!(format!("{request:?}"), "Request { permits: 6, .. }");
    let grant = request.await.unwrap();
    for (used, trips) in [(6, 0), (4, 1), (1, 1), (3, 1)] {
        let before = store.round_trips();
        assert!(grant.settle(&key, used).await);
        assert_eq!(store.round_trips() - before, trips);
        assert_eq!(key.available().await, 10 - used as i64);
    }

    let fast = store.limiter("fast", bucket(200, 4)).unwrap();
    let grant = fast.request(8).await.unwrap();
    assert!(grant.waited() >= millis(19));
    assert_eq!(format!("{grant:?}"), format!("Grant {{ waited: {:?}, .. }}", grant.waited()));
    fast.request(1).leaving(3).within(PATIENT).await.unwrap();
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn in_a_pause_a_reservation_books_and_a_waiter_stays_in_line() {
    let server = Server::start();
    let store = connect(&server).await;
    let key = store.limiter("api", daily(10)).unwrap();
    key.pause_for(DAY).await.unwrap();
    assert!(key.reserve_within(1, 2 * DAY).await.unwrap() > DAY / 2);
    let (before, mut waiter) = (store.round_trips(), pin!(key.acquire(3)));
    assert!(!poll_once(waiter.as_mut()));
    until(|| store.round_trips() > before).await;
    let _ = key.status().await;
    until(|| key.waiting() == 1).await;
    key.resume().await.unwrap();
    timeout(secs(5), waiter).await.unwrap();
    assert_eq!(key.available().await, 6);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn only_requests_that_book_ahead_join_the_line() {
    let server = Server::start();
    let key = connect(&server).await.limiter("api", daily(10)).unwrap();
    let mut booked = pin!(key.acquire(11));
    assert!(!poll_once(booked.as_mut()));
    until_available(&key, -1).await;
    let mut queued = pin!(key.acquire(1));
    assert!(!poll_once(queued.as_mut()));
    until(|| key.waiting() == 1).await;
    // Nothing is remembered under another policy.
    let larger: Key = key.with_policy(daily(20)).unwrap();
    for request in [key.request(0), larger.request(1).within(DAY), larger.request(1).leaving(1)] {
        timeout(secs(3), request.into_future()).await.unwrap().unwrap();
    }
    key.reset().await.unwrap();
    timeout(secs(3), queued).await.unwrap();
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_try_that_is_dropped_on_its_way_is_given_back() {
    let server = Server::start();
    let store = connect(&server).await;
    let key = store.limiter("api", daily(10)).unwrap();
    let mut call = Box::pin(key.try_acquire(4));
    server.signal("STOP");
    assert!(!poll_once(call.as_mut()));
    until(|| store.round_trips() == 1).await;
    drop(call);
    server.signal("CONT");
    until_available(&key, 10).await;
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_layer_passes_no_more_than_the_burst_at_once() {
    let server = Server::start();
    let store = connect(&server).await;
    for (weight, expected) in [(2, true), (3, true), (4, false)] {
        let table = store.keyed(&format!("api{weight}"), bursty(3)).unwrap();
        let layer = RateLimitLayer::new(table, KeyBy::nothing());
        assert_eq!(passes(&layer, weight).await, expected, "{weight}");
    }
    // Without a layer, a plain name is no client's.
    let table = store.keyed("plain", daily(3)).unwrap();
    assert_eq!(granted(&table.key("ada"), 3).await, 3);
    assert_eq!(table.key(ClientKey::named("ada")).available().await, 3);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_known_refusal_spares_the_other_rules_a_trip() {
    let server = Server::start();
    let (spared, store) = (connect(&server).await, connect(&server).await);
    for weight in [1, 2] {
        let name = format!("api{weight}");
        let wide = spared.keyed(&format!("wide{weight}"), daily(99)).unwrap();
        let layer = RateLimitLayer::with_rules([
            Rule::new("wide", wide.clone(), KeyBy::nothing()),
            Rule::new("narrow", store.keyed(&name, daily(2 * weight)).unwrap(), KeyBy::nothing()),
        ]);
        let start = Instant::now();
        assert!(passes(&layer, weight).await && passes(&layer, weight).await);
        let before = spared.round_trips();
        assert!(!passes(&layer, weight).await);
        assert!(spared.round_trips() == before || start.elapsed() >= secs(1), "{weight}");
        until_available(&wide.key(ClientKey::ANONYMOUS), 99 - 2 * weight as i64).await;
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_request_above_the_burst_is_not_told_to_retry_when_the_limit_is_drained() {
    let server = Server::start();
    let table = connect(&server).await.keyed("api", bursty(3)).unwrap();
    let layer = RateLimitLayer::new(table, KeyBy::nothing());
    assert!(passes(&layer, 3).await && passes(&layer, 3).await);
    for (weight, is_told) in [(3, true), (4, false)] {
        let response = respond(&layer, weight).await;
        assert_eq!(response.headers().contains_key("retry-after"), is_told, "{weight}");
    }
}
