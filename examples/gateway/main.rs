//! An API gateway that limits each known `x-api-key` by its tier, and everyone else by address.
//!
//! ```sh
//! cargo run --release --example gateway --all-features -- --rate 10/s --burst 5
//! cargo run --release --example gateway --all-features -- --config examples/gateway.toml
//! ```

mod file;
mod metrics;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Arc, RwLock};

use axum::{Router, extract::ConnectInfo, routing::get};
use clap::Parser;
use nextfree::middleware::{ClientAddress, GlobalCap, KeyBy, RateLimitLayer, Rule, Tier};
use nextfree::{Bucket, Keyed, Limiter, Rate};

use self::file::Limits;
use self::metrics::Metrics;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const KEY_HEADER: &str = "x-api-key";

/// Serves `GET /` for 1 permit, `/search` for 3, and `/health` and `/metrics` for free.
#[derive(Parser)]
struct Options {
    /// Where to listen; port 0 picks a free one
    #[arg(long, default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Each address's rate, unless the file has a [default]
    #[arg(long, default_value = "10/s")]
    rate: Rate,
    /// Each address's burst, unless the file has a [default]
    #[arg(long, default_value_t = 5)]
    burst: u64,
    /// A TOML file of tiers and a global cap, reloaded when it changes
    #[arg(long)]
    config: Option<PathBuf>,
    /// Share the limits with other replicas, at redis://HOST:PORT
    #[cfg(feature = "redis")]
    #[arg(long)]
    redis: Option<String>,
    /// Print the limits and exit
    #[arg(long)]
    check: bool,
}

#[cfg_attr(not(feature = "redis"), expect(unused_variables))]
async fn open(options: &Options, limits: &Limits, metrics: &Metrics) -> Result<(Tier, GlobalCap)> {
    #[cfg(feature = "redis")]
    if let Some(url) = &options.redis {
        let store = nextfree::redis::Store::connect(url).await?;
        let clients = store.keyed("gateway.tier.", limits.default)?;
        let cap = store.limiter("gateway.global", limits.global)?;
        metrics.watch_redis(store)?;
        return Ok((clients.into(), cap.into()));
    }
    let clients = Arc::new(Keyed::new(limits.default)?);
    metrics.watch_table(Arc::clone(&clients))?;
    Ok((clients.into(), Limiter::new(limits.global)?.into()))
}

async fn run(options: Options) -> Result<()> {
    let fallback = Bucket::new(options.rate, options.burst);
    let limits = Limits::load(options.config.as_deref(), fallback)?;
    let metrics = Metrics::new()?;
    let (clients, cap) = open(&options, &limits, &metrics).await?;
    if options.check {
        println!("{limits}");
        return Ok(());
    }

    let limits = Arc::new(RwLock::new(limits));
    if let Some(path) = options.config {
        let (limits, clients, cap) = (Arc::clone(&limits), clients.clone(), cap.clone());
        std::thread::spawn(move || file::reload_for_ever(&path, fallback, &limits, &clients, &cap));
    }
    let policy_of = move |key: &str| limits.read().unwrap().by_key.get(key).copied();
    let is_known = policy_of.clone();
    let key = KeyBy::known_header(KEY_HEADER, move |key| is_known(key).is_some())?
        .or(KeyBy::address(ClientAddress::from_extension::<ConnectInfo<SocketAddr>>()));
    let per_client = Rule::new("client", clients, key)
        .policy(move |request| policy_of(request.headers.get(KEY_HEADER)?.to_str().ok()?));
    let layer = RateLimitLayer::with_rules([per_client, Rule::global("global", cap)])
        .weight(|request| if request.uri.path() == "/search" { 3 } else { 1 })
        .exempt(|request| matches!(request.uri.path(), "/health" | "/metrics"))
        .on_decision(metrics.hook())
        .with_headers();

    let app = Router::new()
        .route("/", get(async || "hello\n"))
        .route("/search", get(async || "nothing found\n"))
        .route("/health", get(async || "ok\n"))
        .route("/metrics", get(async move || metrics.render()))
        .layer(layer);
    let listener = tokio::net::TcpListener::bind(options.listen).await?;
    println!("listening on {}", listener.local_addr()?);
    Ok(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?)
}

#[tokio::main]
async fn main() -> ExitCode {
    let outcome = run(Options::parse()).await.inspect_err(|error| eprintln!("gateway: {error}"));
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
