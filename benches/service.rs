//! The middleware beside tower_governor.
//!
//! `cargo bench --bench service --features tower` rewrites the table in `docs/performance.md`.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use axum::body::Body;
use axum::extract::ConnectInfo;
use http::{HeaderName, HeaderValue, Request, Response};
use nextfree::middleware::{ClientAddress, KeyBy, RateLimitLayer};
use nextfree::{Bucket, Keyed, Rate};
use nextfree_support::bench::race::{median, round, scrambled, take_turns};
use nextfree_support::bench::report::publish;
use nextfree_support::bench::{self, PLENTY};
use tower::{Layer, Service};
use tower_governor::governor::GovernorConfigBuilder;
use tower_governor::key_extractor::{KeyExtractor, PeerIpKeyExtractor};
use tower_governor::{GovernorError, GovernorLayer};

const GRANTING: Bucket = Bucket::new(Rate::per_second(PLENTY), PLENTY);

/// A request from one of 10,000 clients, which has its API key if there are `keys`.
fn call(
    mut service: impl Service<Request<Body>, Response = Response<Body>>,
    keys: &[HeaderValue],
    number: u64,
) -> bool {
    let client = scrambled(number, 10_000);
    let peer = SocketAddr::from((Ipv4Addr::from(client as u32), 80));
    let mut request = Request::builder().extension(ConnectInfo(peer)).body(Body::empty()).unwrap();
    if let Some(key) = keys.get(client as usize) {
        request.headers_mut().insert(API_KEY, key.clone());
    }
    let response = pin!(service.call(request)).poll(&mut Context::from_waker(Waker::noop()));
    matches!(response, Poll::Ready(Ok(response)) if response.status() == 200)
}

const API_KEY: HeaderName = HeaderName::from_static("x-api-key");

#[derive(Clone)]
struct ByApiKey;

impl KeyExtractor for ByApiKey {
    type Key = HeaderValue;

    fn extract<T>(&self, request: &Request<T>) -> Result<HeaderValue, GovernorError> {
        request.headers().get(API_KEY).cloned().ok_or(GovernorError::UnableToExtractKey)
    }
}

/// A service is cloned for each request, as axum does.
fn layer_rows(
    title: &str,
    keys: &[HeaderValue],
    (our_key, their_key): (KeyBy, impl KeyExtractor<Key: Send + Sync> + Sync),
) -> [Vec<String>; 2] {
    let bare = tower::service_fn(async |_| Ok::<_, Infallible>(Response::new(Body::empty())));
    let ours = RateLimitLayer::new(Keyed::new(GRANTING).unwrap(), our_key).layer(bare);
    let mut config = GovernorConfigBuilder::default().key_extractor(their_key);
    let config = config.per_nanosecond(1).burst_size(PLENTY as u32).finish();
    let governor = GovernorLayer::<_, _, Body>::new(config.unwrap()).layer(bare);
    [1, 2].map(|threads| {
        let turns = take_turns(
            1.0,
            [
                &|| round(threads, &bare, |it, number| call(*it, keys, number)),
                &|| round(threads, &ours, |it, number| call(it.clone(), keys, number)),
                &|| round(threads, &governor, |it, number| call(it.clone(), keys, number)),
            ],
        );
        let nanos =
            Vec::from_iter(turns.iter().map(|turn| turn.map(|rate| threads as f64 * 1e9 / rate)));
        let added = |index: usize| median(nanos.iter().map(|turn| turn[index] - turn[0]));
        vec![
            format!("{title}, {threads} thread{}", if threads == 1 { "" } else { "s" }),
            format!("{:.0}", median(nanos.iter().map(|turn| turn[0]))),
            format!("{:.0}", added(1)),
            format!("{:.0}", added(2)),
            format!("{:.2}", median(nanos.iter().map(|it| (it[1] - it[0]) / (it[2] - it[0])))),
        ]
    })
}

fn middleware_rows() -> Vec<Vec<String>> {
    let address = KeyBy::address(ClientAddress::from_extension::<ConnectInfo<SocketAddr>>());
    // Static, so that making a request touches no shared count.
    let keys =
        Vec::from_iter((0..10_000).map(|it| HeaderValue::from_static(format!("{it:040}").leak())));
    let header = KeyBy::header(API_KEY.as_str()).unwrap();
    let by_address = layer_rows("address", &[], (address, PeerIpKeyExtractor));
    [by_address, layer_rows("40-byte header", &keys, (header, ByApiKey))].concat()
}

fn main() {
    if bench::is_bench_run() {
        let titles =
            ["ns per request", "no limiter", "nextfree adds", "tower_governor adds", "ratio"];
        publish("middleware", &titles.map(String::from), &middleware_rows());
    }
}
