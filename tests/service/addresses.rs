//! Clients behind proxies whose addresses aren't known, or that use another header.

use std::net::SocketAddr;

use axum::extract::ConnectInfo;
use nextfree::middleware::ClientAddress;

use crate::calls::{Headers, request};
use crate::middleware::peer;

fn client(address: &ClientAddress, headers: Headers) -> String {
    let mut head = request("/", headers).into_parts().0;
    head.extensions.insert(ConnectInfo(SocketAddr::from(([10, 0, 0, 1], 1))));
    address.of(&head).unwrap().to_string()
}

#[test]
fn the_client_is_as_many_entries_from_the_end_as_there_are_hops() {
    for (hops, line, expected) in [
        (0, "192.0.2.1", "10.0.0.1"),
        (1, "192.0.2.66, 192.0.2.1", "192.0.2.1"),
        (2, "192.0.2.66, 192.0.2.1, 198.51.100.7", "192.0.2.1"),
        (2, "2001:db8::5, 198.51.100.7", "2001:db8::"),
        (2, "192.0.2.66, unknown, 198.51.100.7", "198.51.100.7"),
        (2, "192.0.2.66, 192.0.2.1, unknown", "192.0.2.1"),
        (2, "192.0.2.1", "192.0.2.1"),
        (2, "", "10.0.0.1"),
    ] {
        let address = peer().trusted_hops(hops);
        assert_eq!(client(&address, &[("x-forwarded-for", line)]), expected, "{hops} {line}");
    }
}

#[test]
fn another_header_takes_the_place_of_x_forwarded_for() {
    for (name, line, expected) in [
        ("X-Real-IP", "2001:db8::5", "2001:db8::"),
        ("Forwarded", "for=192.0.2.66, proto=https;For=192.0.2.1;by=10.0.0.1", "192.0.2.1"),
        ("Forwarded", r#"for="[2001:db8::5]:4711", for=10.0.0.2"#, "2001:db8::"),
        ("Forwarded", r#"for="192.0.2.1:_port""#, "192.0.2.1"),
        ("Forwarded", r#"for="192.0.2.66, for=192.0.2.1"#, "192.0.2.1"),
        ("Forwarded", r#"for=192.0.2.1;host="a,for=192.0.2.66""#, "192.0.2.1"),
        ("Forwarded", r#"for=192.0.2.1;host="\";for=192.0.2.66;\\""#, "192.0.2.1"),
        ("Forwarded", "for=192.0.2.66, for=_hidden", "10.0.0.1"),
    ] {
        let headers = [(name, line), ("x-forwarded-for", "192.0.2.99")];
        let address = peer().forwarded_header(name).unwrap();
        assert_eq!(client(&address, &headers), "10.0.0.1", "no proxy is trusted yet");
        let address = address.trusted_proxies(["10.0.0.0/8"]).unwrap();
        assert_eq!(client(&address, &headers), expected, "{line}");
    }
    assert_eq!(peer().forwarded_header("real ip").unwrap_err().setting(), "header");
}

#[cfg(feature = "axum")]
#[tokio::test]
async fn a_mock_peer_is_a_client() {
    use axum::extract::connect_info::MockConnectInfo;
    use nextfree::middleware::{KeyBy, RateLimitLayer};
    use tower::ServiceExt;

    let (keyed, _) = crate::middleware::table(nextfree_support::bucket(1, 1));
    let app = axum::Router::new()
        .fallback(async || "")
        .layer(RateLimitLayer::new(keyed, KeyBy::address(peer())));
    for (host, status) in [(1, 200), (1, 429), (2, 200)] {
        let app = app.clone().layer(MockConnectInfo(SocketAddr::from(([192, 0, 2, host], 1))));
        assert_eq!(app.oneshot(http::Request::new(String::new())).await.unwrap().status(), status);
    }
}
