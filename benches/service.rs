//! The middleware beside tower_governor.
//!
//! `cargo bench --bench service --features tower` rewrites the table in `docs/performance.md`.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use axum::body::Body;
use axum::extract::ConnectInfo;
use http::{HeaderName, HeaderValue, Request, Response};
use nextfree::middleware::{ClientAddress, KeyBy, RateLimitLayer, Rule};
use nextfree::{Bucket, Keyed, Limiter, Rate};
use nextfree_benches::race::{median, round, scrambled, take_turns};
use nextfree_benches::report::publish;
use nextfree_benches::{self as bench, PLENTY};
use tower::util::ServiceFn;
use tower::{Layer, Service};
use tower_governor::governor::GovernorConfigBuilder;
use tower_governor::key_extractor::{GlobalKeyExtractor, KeyExtractor, PeerIpKeyExtractor};
use tower_governor::{GovernorError, GovernorLayer};

type Bare = ServiceFn<fn(Request<Body>) -> Ready<Result<Response<Body>, Infallible>>>;

/// A request from one of 10,000 clients, which has its API key if there are `keys`.
fn call(
    mut service: impl Service<Request<Body>, Response = Response<Body>>,
    keys: &[HeaderValue],
    number: u64,
) -> u16 {
    let client = scrambled(number, 10_000);
    let peer = SocketAddr::from((Ipv4Addr::from(client as u32), 80));
    let mut request = Request::builder().extension(ConnectInfo(peer)).body(Body::empty()).unwrap();
    if let Some(key) = keys.get(client as usize) {
        request.headers_mut().insert(API_KEY, key.clone());
    }
    let response = pin!(service.call(request)).poll(&mut Context::from_waker(Waker::noop()));
    if let Poll::Ready(Ok(response)) = response { response.status().as_u16() } else { 0 }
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

trait Limited: Service<Request<Body>, Response = Response<Body>> + Clone + Sync {}
impl<S: Service<Request<Body>, Response = Response<Body>> + Clone + Sync> Limited for S {}

fn bare() -> Bare {
    tower::service_fn(|_| ready(Ok(Response::new(Body::empty()))))
}

/// A service is cloned for each request, as axum does.
fn rows(
    title: &str,
    keys: &[HeaderValue],
    ours: RateLimitLayer,
    theirs: impl Limited,
) -> [Vec<String>; 2] {
    let ours = ours.layer(bare());
    // Every client comes once, so that a limit which refuses is spent.
    let warm_up = |number| [call(ours.clone(), keys, number), call(theirs.clone(), keys, number)];
    let status = (0..300_000).map(warm_up).last().unwrap()[0];
    assert_eq!(status, if title == "refused" { 429 } else { 200 });
    [1, 2].map(|threads| {
        let turns = take_turns(
            1.0,
            [
                &|| round(threads, &bare(), |it, number| call(*it, keys, number) == 200),
                &|| round(threads, &ours, |it, number| call(it.clone(), keys, number) == status),
                &|| round(threads, &theirs, |it, number| call(it.clone(), keys, number) == status),
            ],
        );
        let nanos =
            Vec::from_iter(turns.iter().map(|turn| turn.map(|rate| threads as f64 * 1e9 / rate)));
        let added = |index: usize| median(nanos.iter().map(|turn| turn[index] - turn[0]));
        vec![
            format!("{title}, {threads} thread{}", if threads == 1 { "" } else { "s" }),
            format!("{:.0}", added(1)),
            format!("{:.0}", added(2)),
            format!("{:.2}", median(nanos.iter().map(|it| (it[2] - it[0]) / (it[1] - it[0])))),
        ]
    })
}

/// One of tower_governor's layers, which grants everything unless further calls say otherwise.
macro_rules! governor {
    ($key:expr $(, $call:ident($($argument:expr)?))*) => {
        GovernorLayer::<_, _, Body>::new(
            GovernorConfigBuilder::default()
                .key_extractor($key)
                .per_nanosecond(1)
                .burst_size(PLENTY as u32)
                $(.$call($($argument)?))*
                .finish()
                .unwrap(),
        )
    };
}

fn middleware_rows() -> Vec<Vec<String>> {
    let granting = Bucket::new(Rate::per_second(PLENTY), PLENTY);
    let address = || KeyBy::address(ClientAddress::from_extension::<ConnectInfo<SocketAddr>>());
    let rule = |name: &str, policy| Rule::new(name, Keyed::new(policy).unwrap(), address());
    let (one, theirs) = (
        || RateLimitLayer::with_rules([rule("client", granting)]),
        || governor!(PeerIpKeyExtractor),
    );
    // Static, so that making a request touches no shared count.
    let keys =
        Vec::from_iter((0..10_000).map(|it| HeaderValue::from_static(format!("{it:040}").leak())));
    let header = KeyBy::header(API_KEY.as_str()).unwrap();
    let five = (theirs(), theirs(), theirs(), theirs(), theirs());
    [
        rows("one rule", &[], one(), theirs().layer(bare())),
        rows(
            "with headers",
            &[],
            one().with_headers(),
            governor!(PeerIpKeyExtractor, use_headers()).layer(bare()),
        ),
        rows(
            "with a global cap",
            &[],
            one().global(Limiter::new(granting).unwrap()),
            (theirs(), governor!(GlobalKeyExtractor)).layer(bare()),
        ),
        rows(
            "by a 40-byte header",
            &keys,
            RateLimitLayer::new(Keyed::new(granting).unwrap(), header),
            governor!(ByApiKey).layer(bare()),
        ),
        rows(
            "refused",
            &[],
            RateLimitLayer::with_rules([rule("client", Bucket::new(Rate::per_hour(1), 1))]),
            governor!(PeerIpKeyExtractor, per_second(3_600), burst_size(1)).layer(bare()),
        ),
        rows(
            "five rules",
            &[],
            RateLimitLayer::with_rules(["a", "b", "c", "d", "e"].map(|it| rule(it, granting))),
            five.layer(bare()),
        ),
    ]
    .concat()
}

fn main() {
    if bench::is_bench_run() {
        let titles = ["ns added to a request", "nextfree", "tower_governor", "theirs / ours"];
        publish("middleware", &titles.map(String::from), &middleware_rows());
    }
}
