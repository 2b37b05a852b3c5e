//! `Keyed` beside governor's keyed limiter, and the middleware beside tower_governor.
//!
//! `cargo bench --bench service --features tower` rewrites the tables in `docs/performance.md`, or
//! those named after `--`.

use std::borrow::Borrow;
use std::convert::Infallible;
use std::fmt::Display;
use std::hash::{BuildHasher, Hash, RandomState};
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::pin::pin;
use std::process::Command;
use std::sync::Mutex;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, SystemTime};

use axum::body::Body;
use axum::extract::ConnectInfo;
use governor::clock::DefaultClock;
use governor::state::keyed::DashMapStateStore;
use governor::{Quota, RateLimiter};
use http::{HeaderName, HeaderValue};
use http::{Request, Response};
use nextfree::middleware::{ClientAddress, KeyBy, RateLimitLayer};
use nextfree::{Bucket, Keyed, Policy, Rate, WarmingUp, Window};
use nextfree_support::bench;
use nextfree_support::bench::PLENTY;
use nextfree_support::bench::race::{Round, median, round};
use nextfree_support::bench::report::publish;
use tower::{Layer, Service};
use tower_governor::governor::GovernorConfigBuilder;
use tower_governor::key_extractor::{KeyExtractor, PeerIpKeyExtractor};
use tower_governor::{GovernorError, GovernorLayer};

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
const LASTING: Bucket = Bucket::new(Rate::per_hour(200_000), 4 * PLENTY);

fn lasting_quota() -> Quota {
    let [rate, burst] = [200_000, 4 * PLENTY as u32].map(|it| NonZeroU32::new(it).unwrap());
    Quota::per_hour(rate).allow_burst(burst)
}

/// A table of one library, as the benchmark calls it.
trait Table<K>: Sync {
    fn new() -> Self;
    fn take(&self, key: &K, permits: u32) -> bool;
}

impl<K: Hash> Table<K> for Keyed<K> {
    fn new() -> Self {
        Keyed::new(LASTING).unwrap().max_keys(10_000_000)
    }

    #[inline(always)]
    fn take(&self, key: &K, permits: u32) -> bool {
        self.key(key).try_acquire(permits.into()).is_ok()
    }
}

type Governor<K, S> = RateLimiter<K, DashMapStateStore<K, S>, DefaultClock>;

impl<K: Hash + Eq + Clone + Send + Sync, S: BuildHasher + Default + Clone + Send + Sync> Table<K>
    for Governor<K, S>
{
    fn new() -> Self {
        RateLimiter::dashmap_with_hasher(lasting_quota(), S::default())
    }

    #[inline(always)]
    fn take(&self, key: &K, permits: u32) -> bool {
        match permits {
            1 => self.check_key(key).is_ok(),
            _ => self.check_key_n(key, permits.try_into().unwrap()).unwrap().is_ok(),
        }
    }
}

/// It needs `&mut` and takes only strings, so a number is written out, as its users have to.
impl<K: Display> Table<K> for Mutex<throttlecrab::RateLimiter<throttlecrab::PeriodicStore>> {
    fn new() -> Self {
        Mutex::new(throttlecrab::RateLimiter::new(throttlecrab::PeriodicStore::new()))
    }

    fn take(&self, key: &K, permits: u32) -> bool {
        let (key, now) = (key.to_string(), SystemTime::now());
        self.lock()
            .unwrap()
            .rate_limit(&key, 4 * PLENTY as i64, 200_000, 3_600, permits.into(), now)
            .unwrap()
            .0
    }
}

/// An estimate in a fixed 64 KB, whatever the number of keys.
impl<K: Hash> Table<K> for pingora_limits::rate::Rate {
    fn new() -> Self {
        Self::new(Duration::from_secs(3_600))
    }

    fn take(&self, key: &K, permits: u32) -> bool {
        self.observe(key, permits as isize) < isize::MAX
    }
}

/// Rounds on a table that knows `keys`, or with none on a new table and a new key for each call.
fn rounds<'a, K: Sync, T: Table<K> + 'a, R: Borrow<K>>(
    keys: u64,
    key: impl Fn(u64) -> R + Sync + Copy + 'a,
) -> Box<dyn Fn(usize) -> Round + 'a> {
    let table = T::new();
    assert!((0..keys).all(|it| table.take(key(it).borrow(), 100_000)));
    Box::new(move |threads| match keys {
        0 => round(threads, &T::new(), |it, call| it.take(key(call).borrow(), 1)),
        _ => round(threads, &table, |it, call| it.take(key(key_of(call, keys)).borrow(), 1)),
    })
}

const TABLES: [&str; 5] =
    ["nextfree", "governor", "governor, aHash", "throttlecrab", "pingora-limits"];

fn keyed_rows<K, R>(name: &str, keys: u64, key: impl Fn(u64) -> R + Sync + Copy) -> [Vec<String>; 2]
where
    K: Hash + Eq + Clone + Display + Send + Sync,
    R: Borrow<K>,
{
    let tables = [
        rounds::<K, Keyed<K>, R>(keys, key),
        rounds::<K, Governor<K, RandomState>, R>(keys, key),
        rounds::<K, Governor<K, ahash::RandomState>, R>(keys, key),
        rounds::<K, Mutex<_>, R>(keys, key),
        rounds::<K, pingora_limits::rate::Rate, R>(keys, key),
    ];
    [1, 2].map(|threads| {
        let calls = tables.each_ref().map(|table| move || table(threads));
        let turns = take_turns(calls.each_ref().map(|call| call as &dyn Fn() -> Round));
        let cell = |index: usize| {
            let ratio = median(turns.iter().map(|turn| turn[index] / turn[1]));
            format!("{:.1} ({ratio:.2}x)", median(turns.iter().map(|turn| turn[index])) / 1e6)
        };
        let title = format!("{name}, {threads} thread{}", if threads == 1 { "" } else { "s" });
        [title].into_iter().chain((0..TABLES.len()).map(cell)).collect()
    })
}

/// A request from one of 10,000 clients, which has its API key if there are `keys`.
fn call(
    mut service: impl Service<Request<Body>, Response = Response<Body>>,
    keys: &[HeaderValue],
    number: u64,
) -> bool {
    let client = key_of(number, 10_000);
    let peer = SocketAddr::from((Ipv4Addr::from(client as u32), 80));
    let mut request = Request::builder().extension(ConnectInfo(peer)).body(Body::empty()).unwrap();
    if let Some(key) = keys.get(client as usize) {
        request.headers_mut().insert(API_KEY, key.clone());
    }
    let response = pin!(service.call(request)).poll(&mut Context::from_waker(Waker::noop()));
    matches!(response, Poll::Ready(Ok(response)) if response.status() == 200)
}

const API_KEY: HeaderName = HeaderName::from_static("x-api-key");

#[derive(Clone)]
struct ByApiKey;

impl KeyExtractor for ByApiKey {
    type Key = HeaderValue;

    fn extract<T>(&self, request: &Request<T>) -> Result<HeaderValue, GovernorError> {
        request.headers().get(API_KEY).cloned().ok_or(GovernorError::UnableToExtractKey)
    }
}

/// A service is cloned for each request, as axum does.
fn layer_rows(
    title: &str,
    keys: &[HeaderValue],
    (our_key, their_key): (KeyBy, impl KeyExtractor<Key: Send + Sync> + Sync),
) -> [Vec<String>; 2] {
    let bare = tower::service_fn(async |_| Ok::<_, Infallible>(Response::new(Body::empty())));
    let ours = RateLimitLayer::new(Keyed::new(GRANTING).unwrap(), our_key).layer(bare);
    let mut config = GovernorConfigBuilder::default().key_extractor(their_key);
    let config = config.per_nanosecond(1).burst_size(PLENTY as u32).finish();
    let governor = GovernorLayer::<_, _, Body>::new(config.unwrap()).layer(bare);
    [1, 2].map(|threads| {
        let turns = take_turns([
            &|| round(threads, &bare, |it, number| call(*it, keys, number)),
            &|| round(threads, &ours, |it, number| call(it.clone(), keys, number)),
            &|| round(threads, &governor, |it, number| call(it.clone(), keys, number)),
        ]);
        let nanos =
            Vec::from_iter(turns.iter().map(|turn| turn.map(|rate| threads as f64 * 1e9 / rate)));
        let added = |index: usize| median(nanos.iter().map(|turn| turn[index] - turn[0]));
        vec![
            format!("{title}, {threads} thread{}", if threads == 1 { "" } else { "s" }),
            format!("{:.0}", median(nanos.iter().map(|turn| turn[0]))),
            format!("{:.0}", added(1)),
            format!("{:.0}", added(2)),
            format!("{:.2}", median(nanos.iter().map(|it| (it[1] - it[0]) / (it[2] - it[0])))),
        ]
    })
}

fn middleware_rows() -> Vec<Vec<String>> {
    let address = KeyBy::address(ClientAddress::from_extension::<ConnectInfo<SocketAddr>>());
    // Static, so that making a request touches no shared count.
    let keys =
        Vec::from_iter((0..10_000).map(|it| HeaderValue::from_static(format!("{it:040}").leak())));
    let header = KeyBy::header(API_KEY.as_str()).unwrap();
    let by_address = layer_rows("address", &[], (address, PeerIpKeyExtractor));
    [by_address, layer_rows("40-byte header", &keys, (header, ByApiKey))].concat()
}

/// A field of `/proc/self/status`, in bytes.
fn memory(field: &str) -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("this needs Linux");
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() * 1_024.0
}

/// Prints the resident bytes per key of a table of `keys`, and its slowest calls in microseconds.
fn fill(policy: Policy, keys: u64) {
    let (before, clock, mut slowest) =
        (memory("VmRSS"), quanta::Clock::new(), [Duration::ZERO; 10]);
    let keyed = Keyed::<u64>::new(policy).unwrap().max_keys(keys as usize);
    for key in 0..keys {
        let start = clock.now();
        keyed.key(&key).try_acquire(1).unwrap();
        if start.elapsed() > slowest[0] {
            slowest[0] = start.elapsed();
            slowest.sort();
        }
    }
    assert_eq!(keyed.len() as u64, keys);
    println!("{:.0}", (memory("VmRSS") - before) / keys as f64);
    println!("{}\n{}", slowest[9].as_micros(), slowest[0].as_micros());
}

fn fills() -> [(&'static str, Policy, u64); 6] {
    let (rate, million) = (Rate::new(5, Duration::from_secs(900)), 1_000_000);
    [
        ("Bucket, a million keys", Bucket::new(rate, 5).into(), million),
        ("Bucket, ten million", Bucket::new(rate, 5).into(), 10 * million),
        ("fixed Window, a million", Window::fixed(Rate::per_day(5)).into(), million),
        ("WarmingUp, a million", WarmingUp::new(rate, rate.period()).into(), million),
        ("sliding Window of 5, a million", Window::sliding(rate).into(), million),
        (
            "sliding Window of 1,000, 100,000",
            Window::sliding(Rate::per_hour(1_000)).into(),
            million / 10,
        ),
    ]
}

/// In a process of its own, so that it reuses no memory that the other benchmarks freed.
fn memory_row(policy: &str) -> Vec<String> {
    let output =
        Command::new(std::env::current_exe().unwrap()).args(["fill", policy]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    [policy]
        .into_iter()
        .chain(String::from_utf8(output.stdout).unwrap().lines())
        .map(String::from)
        .collect()
}

fn main() {
    let arguments = Vec::from_iter(std::env::args());
    if let Some((_, policy, keys)) = fills().into_iter().find(|it| arguments[1..] == ["fill", it.0])
    {
        return fill(policy, keys);
    } else if !bench::is_bench_run() {
        return;
    }
    let wants = |table: &str| arguments.len() == 2 || arguments.iter().any(|it| it == table);
    if wants("keyed") {
        let names = &Vec::from_iter((0..100_000).map(|number| format!("{number:040}")));
        let rows = [
            keyed_rows::<u64, _>("one hot key", 1, |it| it),
            keyed_rows::<u64, _>("10,000 keys", 10_000, |it| it),
            keyed_rows::<u64, _>("a million keys", 1_000_000, |it| it),
            keyed_rows::<u64, _>("a new key each call", 0, |it| it),
            keyed_rows::<String, _>("100,000 strings of 40 bytes", 100_000, |it| {
                &names[it as usize]
            }),
        ];
        publish(
            "keyed",
            &Vec::from_iter(["granted"].into_iter().chain(TABLES).map(String::from)),
            &rows.concat(),
        );
    }
    if wants("middleware") {
        publish(
            "middleware",
            &["ns per request", "no limiter", "nextfree adds", "tower_governor adds", "ratio"]
                .map(String::from),
            &middleware_rows(),
        );
    }
    if wants("memory") {
        let titles = ["filled to `max_keys`", "bytes per key", "slowest call, µs", "tenth slowest"];
        publish("memory", &titles.map(String::from), &fills().map(|it| memory_row(it.0)));
    }
}
