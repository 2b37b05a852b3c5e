//! The layer that waits.

use std::convert::Infallible;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use nextfree::middleware::PaceLayer;
use nextfree::{Bucket, Denied, Rate};
use nextfree_support::tasks::*;
use nextfree_support::*;
use tokio::time::{Instant, sleep};
use tower::load_shed::{LoadShed, error::Overloaded};
use tower::{Layer, Service, ServiceExt, limit::ConcurrencyLimit, service_fn};

#[tokio::test(start_paused = true)]
async fn clones_share_one_limit_and_each_request_pays_its_cost() {
    let start = Instant::now();
    let layer =
        PaceLayer::new(on_tokio_clock(bucket(10, 5))).cost(|cost: &u64| *cost).max_wait(secs(1));
    let service =
        layer.layer(service_fn(async |_| Ok::<_, Infallible>(start.elapsed().as_millis())));
    let went = join_all([5, 2, 0, 3, 9, 1].map(|cost| service.clone().oneshot(cost))).await;
    let went = Vec::from_iter(went.into_iter().map(|it| it.map_err(|error| error.is::<Denied>())));
    assert_eq!(went, [Ok(0), Ok(200), Ok(0), Ok(500), Err(true), Ok(600)]);
}

#[tokio::test(start_paused = true)]
async fn an_idle_clone_holds_up_nobody_and_hoards_nothing() {
    let (limiter, start) = (on_tokio_clock(bucket(1, 1)), Instant::now());
    let inner =
        ConcurrencyLimit::new(service_fn(async |()| Ok::<_, Infallible>(start.elapsed())), 1);
    let service = PaceLayer::new(limiter.clone()).layer(inner);
    let _idle = join_all((0..10).map(|_| service.clone().ready_oneshot())).await;
    assert_eq!(limiter.available(), 1);
    assert_eq!(service.oneshot(()).await.unwrap(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn requests_behind_a_busy_service_do_not_go_in_a_burst() {
    let start = Instant::now();
    let work = async |takes| {
        let began = start.elapsed().as_secs();
        sleep(secs(takes)).await;
        Ok::<_, Infallible>(began)
    };
    let service = PaceLayer::new(on_tokio_clock(bucket(1, 1)))
        .layer(ConcurrencyLimit::new(service_fn(work), 1));
    let began = join_all([10, 0, 0, 0].map(|takes| service.clone().oneshot(takes))).await;
    assert_eq!(Vec::from_iter(began.into_iter().map(Result::unwrap)), [0, 10, 11, 12]);
}

/// A service that takes as many seconds as it is asked to, and answers with the second it began in.
fn worker() -> impl Service<u64, Response = u64, Error = Infallible> + Clone {
    let start = Instant::now();
    service_fn(move |takes| async move {
        let began = start.elapsed().as_secs();
        sleep(secs(takes)).await;
        Ok(began)
    })
}

#[tokio::test(start_paused = true)]
async fn waiters_hold_no_slot_of_a_concurrency_limit_that_they_share() {
    let slow = || PaceLayer::new(on_tokio_clock(Bucket::new(Rate::per_minute(1), 1)));
    for layer in [slow(), slow().back_pressure()] {
        let shared = ConcurrencyLimit::new(worker(), 2);
        let paced = layer.layer(shared.clone());
        let other = async {
            sleep(secs(1)).await;
            shared.oneshot(0).await.unwrap()
        };
        let (went, other) =
            tokio::join!(join_all((0..10).map(|_| paced.clone().oneshot(0))), other);
        assert!(went.into_iter().map(Result::unwrap).eq((0..600).step_by(60)));
        assert_eq!(other, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn load_shed_sheds_what_is_over_the_limit_at_no_cost() {
    let layer = PaceLayer::new(on_tokio_clock(bucket(1, 2))).back_pressure();
    let service = LoadShed::new(layer.layer(worker()));
    for expected in [2, 1, 1] {
        let went = join_all((0..5).map(|_| service.clone().oneshot(0))).await;
        let shed = went.iter().filter(|it| it.as_ref().is_err_and(|it| it.is::<Overloaded>()));
        assert_eq!(shed.count(), 5 - expected);
        sleep(secs(1)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn call_all_draws_requests_only_as_they_can_go() {
    let drawn = std::cell::Cell::new(0);
    let requests = stream::iter([0; 100]).inspect(|_| drawn.set(drawn.get() + 1));
    let service = PaceLayer::new(on_tokio_clock(bucket(1, 1))).back_pressure().layer(worker());
    let went: Vec<_> = service.call_all(requests).take(3).map(Result::unwrap).collect().await;
    assert_eq!(went, [0, 1, 2]);
    assert!(drawn.get() <= 4, "{drawn:?}");
}

#[tokio::test(start_paused = true)]
async fn max_wait_covers_the_permits_and_the_service_together() {
    for has_back_pressure in [false, true] {
        let (limiter, start) =
            (on_tokio_clock(Bucket::new(Rate::new(1, secs(3)), 1)), Instant::now());
        let layer = PaceLayer::new(limiter.clone()).max_wait(secs(5));
        let layer = if has_back_pressure { layer.back_pressure() } else { layer };
        let service = layer.layer(ConcurrencyLimit::new(worker(), 1));
        let second = async {
            let error = service.clone().oneshot(0).await.unwrap_err();
            (error.is::<Denied>(), start.elapsed(), limiter.available())
        };
        let (first, second) = tokio::join!(biased; service.clone().oneshot(100), second);
        assert_eq!((first.unwrap(), second), (0, (true, secs(5), 1)));
    }
}

#[tokio::test(start_paused = true)]
async fn under_back_pressure_each_request_pays_its_cost_and_none_bunch_up() {
    let layer = PaceLayer::new(on_tokio_clock(bucket(1, 3))).back_pressure();
    let service = layer.cost(|_: &u64| 3).layer(ConcurrencyLimit::new(worker(), 1));
    let went = service.call_all(stream::iter([10, 0, 0, 0])).map(Result::unwrap);
    assert_eq!(went.collect::<Vec<_>>().await, [0, 10, 13, 16]);
}

#[tokio::test(start_paused = true)]
async fn a_dearer_request_keeps_the_service_that_was_made_ready_for_it() {
    let inner = ConcurrencyLimit::new(service_fn(async |cost: u64| Ok::<_, Infallible>(cost)), 1);
    let layer = PaceLayer::new(on_tokio_clock(bucket(1, 2))).cost(|cost: &u64| *cost);
    let mut service = layer.back_pressure().layer(inner);
    let first = tokio::spawn(service.ready().await.unwrap().call(2));
    service.ready().await.unwrap();
    assert_eq!(tokio::time::timeout(secs(9), first).await.unwrap().unwrap().unwrap(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_ran_out_in_poll_ready_fails_no_later_request() {
    let layer = PaceLayer::new(on_tokio_clock(bucket(1, 1).starting_with(0))).max_wait(millis(1));
    let mut service = layer.back_pressure().layer(service_fn(async |()| Ok::<_, Infallible>(())));
    service.ready().await.unwrap();
    sleep(secs(5)).await;
    assert!(service.call(()).await.is_ok());
}
