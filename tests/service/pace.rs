//! The layer that waits.

use std::convert::Infallible;
use std::time::Duration;

use futures::future::join_all;
use nextfree::Denied;
use nextfree::middleware::PaceLayer;
use nextfree_support::tasks::*;
use nextfree_support::*;
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, limit::ConcurrencyLimit, service_fn};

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
