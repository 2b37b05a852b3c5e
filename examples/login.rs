//! A login that is limited by address and by account, and keeps no state of its own.
//!
//! ```sh
//! cargo run --example login --features tower
//! curl -i -X POST -H 'x-account: ada' -d 'open sesame' http://127.0.0.1:3000/login
//! ```

use std::net::SocketAddr;
use std::time::Duration;

use axum::{Router, extract::ConnectInfo, http::StatusCode, routing::post};
use nextfree::middleware::{ClientAddress, KeyBy, RateLimitLayer, Rule};
use nextfree::{Keyed, Rate, Window};
use tokio::net::TcpListener;
use tower::BoxError;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    serve(TcpListener::bind("127.0.0.1:3000").await?).await
}

async fn serve(listener: TcpListener) -> Result<(), BoxError> {
    let address = KeyBy::address(ClientAddress::from_extension::<ConnectInfo<SocketAddr>>());
    let failures = |rate| Keyed::new(Window::sliding(rate));
    let limits = RateLimitLayer::with_rules([
        // A success doesn't clear this one, or a guesser could log in to its own account now and then.
        Rule::new("address", failures(Rate::per_hour(20))?, address)
            .count_if(|response| !response.status.is_success()),
        Rule::new("account", failures(Rate::per_minute(5))?, KeyBy::header("x-account")?)
            .lock_out(Duration::from_secs(900))
            .reset_if(|response| response.status.is_success()),
    ]);
    let app = Router::new().route("/login", post(log_in).layer(limits));
    Ok(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?)
}

async fn log_in(password: String) -> StatusCode {
    if password == "open sesame" { StatusCode::OK } else { StatusCode::UNAUTHORIZED }
}

/// On the real clock, as it uses sockets.
#[tokio::test]
async fn guessing_locks_the_account_and_then_the_address() -> Result<(), BoxError> {
    use hyper_util::{client::legacy::Client, rt::TokioExecutor};

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/login", listener.local_addr()?);
    tokio::spawn(serve(listener));
    let client = Client::builder(TokioExecutor::new()).build_http();
    let attempt = async |account: &str, password: &'static str| {
        let request = http::Request::post(&url).header("x-account", account);
        let response = client.request(request.body(axum::body::Body::from(password)).unwrap());
        let response = response.await.unwrap();
        let wait = response.headers().get("retry-after");
        (response.status().as_u16(), wait.map(|it| it.to_str().unwrap().parse::<u64>().unwrap()))
    };
    for (failures, then) in [(4, (200, None)), (5, (429, Some(900)))] {
        for _ in 0..failures {
            assert_eq!(attempt("ada", "guess").await, (401, None));
        }
        assert_eq!(attempt("ada", "open sesame").await, then);
    }
    assert_eq!(attempt("bob", "open sesame").await, (200, None));
    for account in 9..20 {
        assert_eq!(attempt(&account.to_string(), "guess").await, (401, None));
    }
    assert!(matches!(attempt("eve", "guess").await, (429, Some(3_000..))));
    Ok(())
}
