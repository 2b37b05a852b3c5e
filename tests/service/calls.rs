//! Calls to a layer without a socket.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use futures::executor::block_on;
use http::{Request, Response, response};
use nextfree::middleware::{KeyBy, RateLimitLayer, Rule};
use tower::{Layer, Service, ServiceExt};

pub type Headers<'a> = &'a [(&'a str, &'a str)];

pub const GOOD: Headers = &[];
pub const BAD: Headers = &[("status", "401")];

pub fn by_account() -> KeyBy {
    KeyBy::header("account").unwrap()
}

/// Answers with the status in the request's header `status`, or with 200, and with all its headers.
pub async fn echo(request: Request<()>) -> Result<Response<()>, Infallible> {
    let status = request.headers().get("status").map_or(&b"200"[..], |it| it.as_bytes());
    let mut response = Response::builder().status(status).body(()).unwrap();
    *response.headers_mut() = request.headers().clone();
    Ok(response)
}

pub fn request(path: &str, headers: Headers) -> Request<()> {
    headers
        .iter()
        .fold(Request::get(path), |it, &(name, value)| it.header(name, value))
        .body(())
        .unwrap()
}

pub fn call(layer: &RateLimitLayer, path: &str, headers: Headers) -> Response<()> {
    let service = layer.layer(tower::service_fn(echo));
    block_on(service.oneshot(request(path, headers))).unwrap()
}

pub fn header<'a>(response: &'a Response<()>, name: &str) -> &'a str {
    response.headers().get(name).map_or("", |value| value.to_str().unwrap())
}

pub fn logging(layer: RateLimitLayer) -> (RateLimitLayer, Arc<Mutex<Vec<String>>>) {
    let log = Arc::<Mutex<Vec<_>>>::default();
    let lines = Arc::clone(&log);
    let hooked = layer.on_decision(move |it| {
        lines.lock().unwrap().push(format!("{} {} {}", it.rule, it.key, it.outcome.label()));
    });
    (hooked, log)
}

pub fn only(rule: Rule) -> RateLimitLayer {
    RateLimitLayer::with_rules([rule])
}

pub fn failed(response: &response::Parts) -> bool {
    response.status == 401
}

pub fn succeeded(response: &response::Parts) -> bool {
    response.status == 200
}

/// What the response says that its request has cost.
pub fn used(response: &response::Parts) -> Option<u64> {
    response.headers.get("used")?.to_str().ok()?.parse().ok()
}

/// The status, and any `Retry-After`: `200` or `429 in 20`.
pub fn summary(response: &Response<()>) -> String {
    match header(response, "retry-after") {
        "" => response.status().as_str().to_owned(),
        wait => format!("{} in {wait}", response.status().as_str()),
    }
}

/// Charges a request now. The function that it returns gets the [`summary`] of its response.
pub fn start(layer: &RateLimitLayer, headers: Headers) -> impl FnOnce() -> String + use<> {
    let future = layer.layer(tower::service_fn(echo)).call(request("/", headers));
    || summary(&block_on(future).unwrap())
}

pub fn ask(layer: &RateLimitLayer, headers: Headers) -> String {
    start(layer, headers)()
}

/// How many of 50 requests get through.
pub fn passes(layer: &RateLimitLayer, headers: Headers) -> usize {
    (0..50).filter(|_| call(layer, "/", headers).status() != 429).count()
}
