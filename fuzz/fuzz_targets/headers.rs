//! Any text in the headers that are read. A client can't choose its address, and no upstream holds
//! callers for over an hour.

#![no_main]

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use http::{HeaderMap, HeaderValue, Request, Response};
use nextfree::middleware::ClientAddress;
use nextfree::{Adaptive, Feedback, ManualClock, Rate};

const RESPONSE_HEADERS: [&str; 13] = [
    "date",
    "grpc-status",
    "ratelimit",
    "ratelimit-remaining",
    "ratelimit-reset",
    "retry-after",
    "x-rate-limit-remaining",
    "x-rate-limit-reset",
    "x-ratelimit-remaining",
    "x-ratelimit-remaining-requests",
    "x-ratelimit-reset",
    "x-ratelimit-reset-after",
    "x-ratelimit-reset-requests",
];

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n').filter(|it| HeaderValue::from_bytes(it).is_ok())
}

fn forwarded(name: &'static str, text: &[u8]) {
    let peer = |_: &_| Some(SocketAddr::from(([10, 0, 0, 1], 80)));
    let reader = || ClientAddress::new(peer).forwarded_header(name).unwrap();
    let request = |from_proxy: &[u8], is_own_line: bool| {
        let mut lines = Vec::from_iter(lines(text).map(<[u8]>::to_vec));
        match lines.last_mut().filter(|_| !is_own_line) {
            Some(last) => last.extend([b", ", from_proxy].concat()),
            None => lines.push(from_proxy.to_vec()),
        }
        let add = |request: http::request::Builder, line: Vec<u8>| request.header(name, line);
        lines.into_iter().fold(Request::builder(), add).body(()).unwrap().into_parts().0
    };
    let client = IpAddr::from([203, 0, 113, 7]);
    let from_proxy = format!("{}{client}", if name == "forwarded" { "for=" } else { "" });
    for trusting in [reader().trusted_proxies(["10.0.0.0/8"]).unwrap(), reader().trusted_hops(1)] {
        for is_own_line in [true, false] {
            assert_eq!(trusting.of(&request(from_proxy.as_bytes(), is_own_line)), Some(client));
        }
    }
    // Here the text itself is read.
    let from_proxy = from_proxy.replace("203.0.113.7", "10.0.0.2");
    for trusting in [reader().trusted_proxies(["10.0.0.0/8"]).unwrap(), reader().trusted_hops(3)] {
        assert!(trusting.of(&request(from_proxy.as_bytes(), true)).is_some());
    }
}

/// The first byte of each line picks its header.
fn feedback(status: u16, text: &[u8]) {
    let headers = lines(text).filter_map(<[u8]>::split_first).map(|(&name, value)| {
        let name = RESPONSE_HEADERS[usize::from(name) % RESPONSE_HEADERS.len()];
        (name.parse().unwrap(), HeaderValue::from_bytes(value).unwrap())
    });
    let mut response = Response::builder().status(status).body(()).unwrap();
    *response.headers_mut() = HeaderMap::from_iter(headers);

    let (lowest, highest) = (Rate::per_second(1), Rate::per_second(1_000));
    let api = Adaptive::with_clock(lowest, highest, ManualClock::new()).unwrap();
    api.report(&api.request(1).wait().unwrap(), Feedback::from_response(&response));
    assert!(api.wait_time(1) <= Duration::from_secs(3_601));
    assert!((1.0..=1_000.0).contains(&api.rate().as_per_second()));
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&choice, text)) = bytes.split_first() else { return };
    match choice % 5 {
        0 => forwarded("x-forwarded-for", text),
        1 => forwarded("forwarded", text),
        other => feedback([200, 429, 503][usize::from(other) - 2], text),
    }
});
