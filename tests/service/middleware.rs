//! The middleware, under axum on loopback sockets.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::ConnectInfo;
use axum::response::IntoResponse;
use axum::{Router, routing};
use http::request::Parts;
use http::{Request, StatusCode};
use nextfree::middleware::{ClientAddress, ClientKey, KeyBy, RateLimitLayer, Respond, Tier};
use nextfree::{Bucket, Denied, Keyed, Limiter, ManualClock, Policy, Rate};
use nextfree_support::web::{get, passed};
use nextfree_support::*;

/// Serves until the runtime is dropped.
pub fn serve<R>(layer: RateLimitLayer<R>) -> (SocketAddr, tokio::runtime::Runtime)
where
    R: Respond<axum::body::Body> + Send + Sync + 'static,
{
    let app = Router::new().fallback(routing::get(async || "hello")).layer(layer);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    runtime.spawn(
        axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>())
            .into_future(),
    );
    (address, runtime)
}

pub fn table(policy: impl Into<Policy>) -> (Arc<Keyed<ClientKey>>, ManualClock) {
    let clock = ManualClock::new();
    (Arc::new(Keyed::with_clock(policy, &clock).unwrap()), clock)
}

fn by_header(policy: impl Into<Policy>) -> RateLimitLayer {
    RateLimitLayer::new(table(policy).0, KeyBy::header("X-Key").unwrap())
}

pub fn peer() -> ClientAddress {
    ClientAddress::from_extension::<ConnectInfo<SocketAddr>>()
}

fn weight_header(request: &Parts) -> u64 {
    request.headers["weight"].to_str().unwrap().parse().unwrap()
}

#[test]
fn all_clones_share_one_limit() {
    let layer = RateLimitLayer::new(table(bucket(5, 5)).0, KeyBy::nothing());
    let [(first, _a), (second, _b)] = [layer.clone(), layer].map(serve);
    assert_eq!([passed(first, 1_500, &[]), passed(second, 10, &[])], [5, 0]);
}

#[test]
fn retry_after_is_rounded_up_and_never_zero() {
    for (period, expected) in
        [(nanos(1), "1"), (millis(200), "1"), (secs(2), "2"), (secs(2) + nanos(1), "3")]
    {
        let (server, _runtime) = serve(by_header(Bucket::new(Rate::new(1, period), 1)));
        let [granted, refused] = [(); 2].map(|()| get(server, "/", &[]));
        assert_eq!(
            (granted.status, &*granted.body, granted.header("retry-after")),
            (200, "hello", None)
        );
        assert_eq!(
            (refused.status, &*refused.body, refused.header("retry-after")),
            (429, "", Some(expected))
        );
        assert_eq!(refused.header("x-ratelimit-limit"), None);
    }
}

#[test]
fn requests_without_a_key_share_a_limit() {
    let (server, _runtime) = serve(by_header(bucket(1, 2)));
    let headers: [&[_]; 4] =
        [&[], &[("x-key", "")], &[("x-key", "a")], &[("x-key", "a"), ("x-key", "b")]];
    assert_eq!(headers.map(|headers| passed(server, 3, headers)), [2, 0, 2, 0]);
}

#[test]
fn a_name_is_not_an_address_and_a_huge_one_is_one_small_key() {
    let (keyed, _) = table(bucket(1, 2));
    let key = KeyBy::header("x-key").unwrap().or(KeyBy::address(peer()));
    let (server, _runtime) = serve(RateLimitLayer::new(keyed.clone(), key));
    let [a, b] = ["a", "b"].map(|end| "x".repeat(100_000) + end);
    assert_eq!([&*a, &*b, "127.0.0.1", ""].map(|key| passed(server, 3, &[("x-key", key)])), [2; 4]);
    let available = |client| keyed.key(&client).available();
    assert_eq!(
        [ClientKey::named(a), ClientKey::address(server.ip()), ClientKey::ANONYMOUS].map(available),
        [0, 0, 2]
    );
    assert_eq!((keyed.len(), size_of::<ClientKey>()), (4, 17));
}

#[test]
fn a_noisy_neighbour_does_not_use_up_the_global_cap() {
    let (cap, _) = on_manual_clock(bucket(1, 20));
    let (server, _runtime) = serve(by_header(bucket(1, 5)).global(cap));
    assert_eq!(passed(server, 500, &[("x-key", "noisy")]), 5);
    assert_eq!(["a", "b", "c", "d"].map(|key| passed(server, 5, &[("x-key", key)])), [5, 5, 5, 0]);
}

#[test]
fn a_request_that_the_cap_refuses_costs_the_client_nothing() {
    let ((keyed, _), (cap, _)) = (table(bucket(1, 5)), on_manual_clock(bucket(1, 2)));
    let (server, _runtime) =
        serve(RateLimitLayer::new(keyed.clone(), KeyBy::nothing()).global(cap));
    assert_eq!((passed(server, 9, &[]), keyed.key(&ClientKey::ANONYMOUS).available()), (2, 3));
}

#[test]
fn a_weight_above_the_burst_is_refused_under_every_policy() {
    for (policy, burst) in every_policy().into_iter().zip([10, 1, 10, 10]) {
        let cap = Limiter::with_clock(policy, ManualClock::new()).unwrap();
        let capped = by_header(Bucket::new(Rate::UNLIMITED, 1)).global(cap);
        for (server, _runtime) in
            [by_header(policy), capped].map(|layer| serve(layer.weight(weight_header)))
        {
            let replies = [u64::MAX, burst + 1, burst, 0]
                .map(|it| get(server, "/", &[("weight", &it.to_string())]));
            let summary =
                replies.each_ref().map(|reply| (reply.status, reply.header("retry-after")));
            assert_eq!(summary, [(429, None), (429, None), (200, None), (200, None)], "{policy:?}");
        }
    }
}

#[test]
fn tiers_and_exemptions_come_from_the_request() {
    let pro = Tier::from(table(bucket(1, 4)).0);
    let layer = by_header(bucket(1, 1))
        .tier(move |request| request.headers.contains_key("pro").then(|| pro.clone()))
        .exempt(|request| request.headers.contains_key("internal"));
    let (server, _runtime) = serve(layer);
    assert_eq!(
        ["internal", "pro", "other"].map(|name| passed(server, 9, &[(name, "1")])),
        [9, 4, 1]
    );
}

#[test]
fn headers_tell_the_limit_what_remains_and_when_it_is_full() {
    let expected = [["10", "5", "1"], ["1", "0", "1"], ["10", "4", "1"], ["10", "4", "1"]];
    for (policy, expected) in every_policy().into_iter().zip(expected) {
        let weight = if let Policy::WarmingUp(_) = policy { 1 } else { 6 };
        let (server, _runtime) = serve(by_header(policy).weight(move |_| weight).with_headers());
        let reply = get(server, "/", &[]);
        let told = ["limit", "remaining", "reset"]
            .map(|it| reply.header(&format!("x-ratelimit-{it}")).unwrap());
        assert_eq!(told, expected, "{policy:?}");
    }
    let (server, _runtime) = serve(by_header(Bucket::new(Rate::per_minute(2), 2)).with_headers());
    let resets = [(); 3].map(|()| get(server, "/", &[]).headers["x-ratelimit-reset"].clone());
    assert_eq!(resets, ["30", "60", "60"]);
    let (server, _runtime) = serve(by_header(Bucket::new(Rate::UNLIMITED, 1)).with_headers());
    assert_eq!(get(server, "/", &[]).header("x-ratelimit-limit"), None);
}

#[test]
fn the_response_can_be_replaced() {
    let respond = |request: &Parts, denied: Denied| {
        (StatusCode::SERVICE_UNAVAILABLE, format!("{} {:?}", request.uri, denied.retry_after()))
            .into_response()
    };
    let (server, _runtime) = serve(by_header(bucket(4, 1)).on_refusal(respond));
    let [_, refused] = [(); 2].map(|()| get(server, "/page", &[]));
    assert_eq!(
        (refused.status, &*refused.body, refused.header("retry-after")),
        (503, "/page Some(250ms)", Some("1"))
    );
}

#[test]
fn forwarding_headers_count_only_from_listed_proxies() {
    for (proxies, expected) in
        [(&[][..], [1, 0]), (&["10.0.0.0/8"], [1, 0]), (&[" 127.0.0.1"], [1, 1])]
    {
        let key = KeyBy::address(peer().trusted_proxies(proxies).unwrap());
        let (server, _runtime) = serve(RateLimitLayer::new(table(bucket(1, 1)).0, key));
        let passed_for = |client| passed(server, 2, &[("x-forwarded-for", client)]);
        assert_eq!(["192.0.2.1", "192.0.2.2"].map(passed_for), expected);
    }
}

fn client_of(address: &ClientAddress, peer: &str, forwarded: &[&str]) -> String {
    let peer = ConnectInfo(SocketAddr::new(peer.parse::<IpAddr>().unwrap(), 1));
    let request = forwarded
        .iter()
        .fold(Request::builder(), |it, line| it.header("x-forwarded-for", line.as_bytes()));
    address.of(&request.extension(peer).body(()).unwrap().into_parts().0).unwrap().to_string()
}

#[test]
fn the_client_is_the_last_address_that_is_not_a_trusted_proxy() {
    let address = peer().trusted_proxies(["10.0.0.0/8"]).unwrap();
    let cases: [(&[&str], &str); 9] = [
        (&[], "10.0.0.1"),
        (&["192.0.2.66, 192.0.2.1,10.0.0.2"], "192.0.2.1"),
        (&["192.0.2.66", "192.0.2.1", "10.0.0.3, 10.0.0.2"], "192.0.2.1"),
        (&["naïve, 192.0.2.1:4711"], "192.0.2.1"),
        (&["192.0.2.66, unknown, 10.0.0.2"], "10.0.0.2"),
        (&["10.0.0.3"], "10.0.0.3"),
        (&["192.0.2.1, ::ffff:10.0.0.2"], "192.0.2.1"),
        (&["[2001:db8::1]:443"], "2001:db8::"),
        (&["[2001:db8:0:1::1]"], "2001:db8:0:1::"),
    ];
    for (lines, client) in cases {
        assert_eq!(client_of(&address, "::ffff:10.0.0.1", lines), client, "{lines:?}");
    }
}

#[test]
fn ipv4_is_recognised_in_its_ipv6_forms_and_empty_entries_are_skipped() {
    for proxies in ["::ffff:10.0.0.0/104", "::ffff:10.0.0.1", "10.0.0.0/8", "64:ff9b::a00:0/104"] {
        let address = peer().trusted_proxies([proxies]).unwrap();
        for line in ["192.0.2.4,", "192.0.2.4 , ,", "64:ff9b::192.0.2.4"] {
            assert_eq!(client_of(&address, "10.0.0.1", &[line, ""]), "192.0.2.4", "{proxies}");
        }
        assert_eq!(client_of(&address, "11.0.0.1", &["192.0.2.4"]), "11.0.0.1");
    }
    assert_eq!(client_of(&peer(), "64:ff9b::c000:205", &[]), "192.0.2.5");
}

#[test]
fn ipv6_clients_are_prefixes_and_mapped_ipv4_clients_are_not() {
    let client = |address, peer| client_of(&address, peer, &[]);
    assert_eq!(client(peer(), "::ffff:192.0.2.7"), "192.0.2.7");
    assert_eq!(client(peer(), "2001:db8:1:2:3:4:5:6"), "2001:db8:1:2::");
    assert_eq!(client(peer().ipv6_prefix(48).unwrap(), "2001:db8:1:2::1"), "2001:db8:1::");
}

#[test]
fn bad_settings_are_named() {
    assert_eq!(peer().ipv6_prefix(129).unwrap_err().setting(), "ipv6_prefix");
    assert_eq!(peer().trusted_proxies(["10.0.0.0/33"]).unwrap_err().setting(), "trusted proxy");
    assert_eq!(KeyBy::header("api key").unwrap_err().setting(), "header");
}

#[tokio::test]
async fn it_wraps_a_tonic_service_too() {
    use tonic::body::Body;
    use tower::{Layer, ServiceExt};
    let grpc = tower::service_fn(async |_: Request<Body>| {
        Ok::<_, std::convert::Infallible>(http::Response::new(Body::empty()))
    });
    let exhausted =
        |_: &Parts, _| tonic::Status::resource_exhausted("slow down").into_http::<Body>();
    let service = by_header(bucket(1, 1)).on_refusal(exhausted).layer(grpc);
    for expected in [None, Some(tonic::Code::ResourceExhausted)] {
        let response = service.clone().oneshot(Request::default()).await.unwrap();
        assert_eq!(
            tonic::Status::from_header_map(response.headers()).map(|it| it.code()),
            expected
        );
    }
}

#[test]
fn it_is_ready_only_when_the_service_inside_is() {
    use std::task::{Context, Poll, Waker};
    use tower::{Layer, Service};

    #[derive(Clone)]
    struct Busy;
    impl Service<http::Request<()>> for Busy {
        type Response = http::Response<()>;
        type Error = ();
        type Future = std::future::Pending<Result<Self::Response, ()>>;

        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), ()>> {
            Poll::Pending
        }

        fn call(&mut self, _: http::Request<()>) -> Self::Future {
            std::future::pending()
        }
    }
    let layer = RateLimitLayer::new(Keyed::new(bucket(1, 1)).unwrap(), KeyBy::nothing());
    assert!(layer.layer(Busy).poll_ready(&mut Context::from_waker(Waker::noop())).is_pending());
}

#[test]
fn clients_differ_and_so_do_their_hashes() {
    use std::hash::BuildHasher;

    let [a, b] = ["a", "b"].map(ClientKey::named);
    let hasher = std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::default();
    assert!(a != b && hasher.hash_one(a) != hasher.hash_one(b));
}
