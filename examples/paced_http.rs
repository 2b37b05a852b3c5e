//! A hyper client that paces itself, against a loopback server that refuses whatever is too fast.
//!
//! ```sh
//! cargo run --release --example paced_http --features tower
//! ```

use std::time::Instant;

use axum::{Router, body::Body, routing::get};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use nextfree::middleware::{KeyBy, PaceLayer, RateLimitLayer};
use nextfree::{Bucket, Keyed, Limiter, Rate};
use tower::{BoxError, Layer, ServiceExt};

const RATE: Rate = Rate::per_second(50);
const CALLS: usize = 100;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let start = Instant::now();
    let refused = refusals().await?;
    println!("{CALLS} calls in {:.1?}, {refused} refused", start.elapsed());
    Ok(())
}

/// How many of the calls the server refuses.
async fn refusals() -> Result<usize, BoxError> {
    let strict = RateLimitLayer::new(Keyed::new(Bucket::new(RATE, 40))?, KeyBy::nothing());
    let app = Router::new().route("/", get(async || "hello")).layer(strict);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, app).into_future());

    // A smaller burst than the server's, because the network bunches requests up.
    let pace = PaceLayer::new(Limiter::new(Bucket::new(RATE, 5))?);
    let client = pace.layer(Client::builder(TokioExecutor::new()).build_http());

    let mut calls = tokio::task::JoinSet::new();
    for _ in 0..CALLS {
        calls.spawn(client.clone().oneshot(http::Request::get(&url).body(Body::empty())?));
    }
    let mut refused = 0;
    for response in calls.join_all().await {
        refused += usize::from(!response?.status().is_success());
    }
    Ok(refused)
}

/// On the real clock, as it uses sockets.
#[tokio::test]
async fn the_paced_http_client_is_never_refused() {
    assert_eq!(refusals().await.unwrap(), 0);
}
