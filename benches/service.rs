//! `Keyed` beside governor's keyed limiter, and the middleware beside tower_governor.
//!
//! `cargo bench --bench service --features tower` rewrites the tables in `docs/performance.md`.

mod common;

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::pin::pin;
use std::process::Command;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use axum::body::Body;
use axum::extract::ConnectInfo;
use common::PLENTY;
use common::race::{Round, median, round};
use common::report::publish;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use http::{Request, Response};
use nextfree::middleware::{ClientAddress, KeyBy, RateLimitLayer};
use nextfree::{Bucket, Keyed, ManualClock, Policy, Rate, WarmingUp};
use tower::{Layer, Service};
use tower_governor::GovernorLayer;
use tower_governor::governor::GovernorConfigBuilder;

const ROUNDS: usize = 9;
const GRANTING: Bucket = Bucket::new(Rate::per_second(PLENTY), PLENTY);

/// Spreads calls over `keys` in a scrambled order.
fn key_of(call: u64, keys: u64) -> u64 {
    ((call.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) * keys) >> 32
}

/// The calls per second of each of `contenders`, turn by turn.
fn take_turns<const N: usize>(contenders: [&dyn Fn() -> Round; N]) -> Vec<[f64; N]> {
    let speed = |contender: &dyn Fn() -> Round| {
        let round = contender();
        assert_eq!(round.granted_share(), 1.0, "a refusal among the grants");
        round.calls_per_second()
    };
    (0..ROUNDS).map(|_| contenders.map(speed)).collect()
}

/// Grants throughout, yet refills so slowly that no key is forgotten during the benchmark.
fn lasting_tables() -> (Keyed<u64>, DefaultKeyedRateLimiter<u64>) {
    let ours = Keyed::new(Bucket::new(Rate::per_hour(200_000), 4 * PLENTY)).unwrap();
    let [rate, burst] = [200_000, 4 * PLENTY as u32].map(|it| NonZeroU32::new(it).unwrap());
    (ours.max_keys(2_000_000), RateLimiter::keyed(Quota::per_hour(rate).allow_burst(burst)))
}

fn keyed_row(
    name: &str,
    ours: impl Fn(usize) -> Round,
    peer: impl Fn(usize) -> Round,
) -> Vec<String> {
    let cell = |threads| {
        let turns = take_turns([&|| ours(threads), &|| peer(threads)]);
        let ratio = median(turns.iter().map(|[ours, governor]| ours / governor));
        format!("{:.1} ({ratio:.2}x)", median(turns.iter().map(|turn| turn[0])) / 1e6)
    };
    vec![name.to_owned(), cell(1), cell(2)]
}

fn known_keys(name: &str, keys: u64) -> Vec<String> {
    let ((ours, peer), first) = (lasting_tables(), NonZeroU32::new(100_000).unwrap());
    for key in 0..keys {
        ours.key(&key).try_acquire(first.get().into()).unwrap();
        peer.check_key_n(&key, first).unwrap().unwrap();
    }
    let take = |it: &Keyed<u64>, call| it.key(&key_of(call, keys)).try_acquire(1).is_ok();
    let row = keyed_row(
        name,
        |threads| round(threads, &ours, take),
        |threads| round(threads, &peer, |it, call| it.check_key(&key_of(call, keys)).is_ok()),
    );
    assert_eq!(ours.len() as u64, keys, "not all the keys were known");
    row
}

fn new_keys() -> Vec<String> {
    keyed_row(
        "a new key each call",
        |threads| {
            round(threads, &lasting_tables().0, |it, key| it.key(&key).try_acquire(1).is_ok())
        },
        |threads| round(threads, &lasting_tables().1, |it, key| it.check_key(&key).is_ok()),
    )
}

fn call(mut service: impl Service<Request<Body>, Response = Response<Body>>, number: u64) -> bool {
    let peer = SocketAddr::from((Ipv4Addr::from(key_of(number, 10_000) as u32), 80));
    let request = Request::builder().extension(ConnectInfo(peer)).body(Body::empty()).unwrap();
    let response = pin!(service.call(request)).poll(&mut Context::from_waker(Waker::noop()));
    matches!(response, Poll::Ready(Ok(response)) if response.status() == 200)
}

/// A service is cloned for each request, as axum does.
fn middleware_rows() -> Vec<Vec<String>> {
    let bare = tower::service_fn(async |_| Ok::<_, Infallible>(Response::new(Body::empty())));
    let address = ClientAddress::from_extension::<ConnectInfo<SocketAddr>>();
    let ours =
        RateLimitLayer::new(Keyed::new(GRANTING).unwrap(), KeyBy::address(address)).layer(bare);
    let config =
        GovernorConfigBuilder::default().per_nanosecond(1).burst_size(PLENTY as u32).finish();
    let governor = GovernorLayer::<_, _, Body>::new(config.unwrap()).layer(bare);
    let columns = [1, 2].map(|threads| {
        take_turns([
            &|| round(threads, &bare, |it, number| call(*it, number)),
            &|| round(threads, &ours, |it, number| call(it.clone(), number)),
            &|| round(threads, &governor, |it, number| call(it.clone(), number)),
        ])
    });
    let row = |(index, name): (usize, &str)| {
        let nanos = |threads: usize| {
            median(columns[threads - 1].iter().map(|turn| threads as f64 * 1e9 / turn[index]))
        };
        vec![name.to_owned(), format!("{:.0}", nanos(1)), format!("{:.0}", nanos(2))]
    };
    ["no limiter", "nextfree", "tower_governor"].into_iter().enumerate().map(row).collect()
}

/// A field of `/proc/self/status`, in bytes.
fn memory(field: &str) -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("this needs Linux");
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() * 1_024.0
}

/// Prints the resident memory per key of a full table, after more and more one-off keys.
fn flood(policy: Policy) {
    let (clock, before) = (ManualClock::new(), memory("VmRSS"));
    let keyed = Keyed::<u64>::with_clock(policy, &clock).unwrap();
    for key in 1..=10_000_000 {
        let _ = keyed.key(&key).try_acquire(1);
        clock.advance(Duration::from_nanos(900));
        if [1_000_000, 5_000_000, 10_000_000].contains(&key) {
            assert!(keyed.len() == 1_000_000 || keyed.overflowed() > 0, "the table was never full");
            println!("{:.0}", (memory("VmRSS") - before) / 1e6);
        }
    }
    println!("{:.0}", (memory("VmHWM") - before) / 1e6);
}

/// In a process of its own, so that it reuses no memory that the other benchmarks freed.
fn memory_row(policy: &str) -> Vec<String> {
    let output =
        Command::new(std::env::current_exe().unwrap()).args(["flood", policy]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    [policy]
        .into_iter()
        .chain(String::from_utf8(output.stdout).unwrap().lines())
        .map(String::from)
        .collect()
}

fn main() {
    let (arguments, rate) = (Vec::from_iter(std::env::args()), Rate::per_second(1));
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [_, "flood", "Bucket"] => return flood(Bucket::new(rate, 1).into()),
        [_, "flood", _] => return flood(WarmingUp::new(rate, Duration::from_millis(100)).into()),
        _ if !common::is_bench_run() => return,
        _ => {}
    }
    let titles = |first: &str| [first, "1 thread", "2 threads"].map(String::from);
    let keyed = [("one hot key", 1), ("10,000 keys", 10_000), ("a million keys", 1_000_000)];
    let known = keyed.map(|(name, keys)| known_keys(name, keys));
    publish("keyed", &titles("granted"), &[&known[..], &[new_keys()]].concat());
    publish("middleware", &titles("ns per request"), &middleware_rows());
    let titles =
        ["bytes per key, after", "1M keys", "5M keys", "10M keys", "peak"].map(String::from);
    publish("memory", &titles, &["Bucket", "WarmingUp"].map(memory_row));
}
