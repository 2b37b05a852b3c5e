//! Three processes in overload on one shared limit, on a `redis-server` that this starts.
//!
//! `cargo bench --bench replicas --features redis` rewrites the table in `docs/performance.md`.

mod common;
#[path = "../tests/common/server.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod server;

use std::process::{Command, Stdio};
use std::time::{Duration, UNIX_EPOCH};

use nextfree::redis::Store;
use nextfree::{Bucket, Rate};

const REPLICAS: u64 = 3;
const SECONDS: u64 = 5;
/// For the processes to start, and to spend the first burst.
const SETTLING: Duration = Duration::from_secs(2);

/// The wall clock, which the processes and the server share.
fn now() -> Duration {
    UNIX_EPOCH.elapsed().unwrap()
}

/// Offers `demand` tries a second, and prints the decisions, grants and trips after `start`.
#[tokio::main(flavor = "current_thread")]
async fn replica(url: &str, [rate, capacity, demand, start]: [u64; 4]) {
    let store = Store::connect(url).await.unwrap();
    let limiter = store
        .limiter(
            &format!("{rate}.{capacity}.{demand}"),
            Bucket::new(Rate::per_second(rate), capacity),
        )
        .unwrap();
    let (start, mut tick) =
        (Duration::from_millis(start), tokio::time::interval(Duration::from_millis(1)));
    let mut offer_until = async |end| {
        let (mut decisions, mut grants, trips) = (0, 0, store.round_trips());
        while now() < end {
            tick.tick().await;
            for _ in 0..demand / 1_000 {
                grants += u64::from(limiter.try_acquire(1).await.is_ok());
                decisions += 1;
            }
        }
        assert!(!store.is_degraded(), "the fallback was timed");
        [decisions, grants, store.round_trips() - trips]
    };
    offer_until(start).await;
    let [decisions, grants, trips] = offer_until(start + Duration::from_secs(SECONDS)).await;
    println!("{decisions} {grants} {trips}");
}

fn row(url: &str, [rate, capacity, demand]: [u64; 3]) -> Vec<String> {
    let numbers = [rate, capacity, demand / REPLICAS, (now() + SETTLING).as_millis() as u64]
        .map(|it| it.to_string());
    let spawn = |_| {
        Command::new(std::env::current_exe().unwrap())
            .arg(url)
            .args(&numbers)
            .stdout(Stdio::piped())
            .spawn()
    };
    let replicas: Vec<_> = (0..REPLICAS).map(spawn).collect();
    let outputs = replicas
        .into_iter()
        .map(|it| String::from_utf8(it.unwrap().wait_with_output().unwrap().stdout).unwrap());
    let counts: Vec<Vec<f64>> =
        outputs.map(|it| it.split_whitespace().map(|it| it.parse().unwrap()).collect()).collect();
    let [decisions, grants, trips] =
        [0, 1, 2].map(|index| counts.iter().map(|it| it[index]).sum::<f64>());
    assert!(decisions > 1.9 * grants, "it was not overloaded");
    let shares: Vec<_> =
        counts.iter().map(|it| format!("{:.0}%", 100.0 * it[1] / grants)).collect();
    vec![
        format!("{rate}/s, capacity {capacity}"),
        format!("{:.0}", decisions / SECONDS as f64),
        format!(
            "{:.1} ({:+.2}%)",
            grants / SECONDS as f64,
            100.0 * (grants / (rate * SECONDS) as f64 - 1.0)
        ),
        format!("{:.0}", decisions / trips),
        shares.join(" / "),
    ]
}

fn main() {
    if let [_, url, numbers @ ..] = &Vec::from_iter(std::env::args())[..]
        && url.starts_with("redis://")
    {
        return replica(url, std::array::from_fn(|index| numbers[index].parse().unwrap()));
    }
    if common::is_bench_run() {
        let server = server::Server::start();
        let limits = [
            [100_000, 10_000, 210_000],
            [100_000, 10_000, 3_000_000],
            [100_000, 1_000, 210_000],
            [10, 10, 30_000],
        ];
        let titles = ["shared limit", "tries/s", "granted/s", "decisions per round trip", "shares"];
        common::report::publish(
            "replicas",
            &titles.map(String::from),
            &limits.map(|it| row(&server.url(), it)),
        );
    }
}
