//! A hyper client that finds the rate of a loopback server, which only says 429.
//!
//! ```sh
//! cargo run --release --example paced_http --features tower
//! ```

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::{Router, body::Body, http::StatusCode, routing::get};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use nextfree::middleware::PaceLayer;
use nextfree::{Adaptive, Bucket, Limiter, Rate};
use tower::{BoxError, Layer, ServiceExt};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let url = serve(Bucket::new(Rate::per_second(200), 20)).await?;
    let api = Arc::new(Adaptive::new(Rate::per_second(1), Rate::per_second(5_000))?);
    for second in (3..=30).step_by(3) {
        let end = Instant::now() + Duration::from_secs(3);
        let (accepted, refused) = call(&api, &url, |_| Instant::now() < end).await?;
        let rate = api.rate().as_per_second();
        println!("{second:2} s: {accepted:4} accepted, {refused:3} refused, now at {rate:.0}/s");
    }
    Ok(())
}

/// Makes calls while `goes_on` is true of the refusals so far, and counts the answers.
async fn call(
    api: &Arc<Adaptive>,
    url: &str,
    goes_on: impl Fn(u32) -> bool,
) -> Result<(u32, u32), BoxError> {
    let client = Client::builder(TokioExecutor::new()).build_http();
    let client = PaceLayer::adaptive(Arc::clone(api)).layer(client);
    let (mut accepted, mut refused) = (0, 0);
    while goes_on(refused) {
        let response = client.clone().oneshot(http::Request::get(url).body(Body::empty())?).await?;
        *if response.status().is_success() { &mut accepted } else { &mut refused } += 1;
    }
    Ok((accepted, refused))
}

/// Starts the server, and returns its URL.
async fn serve(secret_limit: Bucket) -> Result<String, BoxError> {
    let limit = Arc::new(Limiter::new(secret_limit)?);
    let answer = async move || limit.try_acquire(1).map_err(|_| StatusCode::TOO_MANY_REQUESTS);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, Router::new().route("/", get(answer))).into_future());
    Ok(url)
}

/// On the real clock, as it uses sockets.
#[tokio::test]
async fn the_client_slows_down_when_it_is_refused() -> Result<(), BoxError> {
    let url = serve(Bucket::new(Rate::per_day(1), 30)).await?;
    let api = Arc::new(Adaptive::new(Rate::per_second(100), Rate::per_second(5_000))?);
    assert_eq!(call(&api, &url, |refused| refused < 20).await?, (30, 20));
    assert!(api.rate().as_per_second() < 101.0);
    Ok(())
}
