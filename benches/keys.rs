//! `Keyed` beside governor's keyed limiter: `cargo bench --bench keys --features keyed,serde`.
//!
//! It rewrites the tables in `docs/performance.md`. With an argument after `--`, it runs only the rows
//! whose names contain that, and just prints them.

use std::borrow::Borrow;
use std::fmt::Display;
use std::hash::{BuildHasher, Hash, RandomState};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::num::NonZeroU32;
use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use governor::clock::DefaultClock;
use governor::state::keyed::DashMapStateStore;
use governor::{Quota, RateLimiter};
use nextfree::{Bucket, Keyed, KeyedSnapshot, Policy, Rate, WarmingUp, Window};
use nextfree_benches::race::{Round, median, round, scrambled, take_turns};
use nextfree_benches::report::{publish, row};
use nextfree_benches::{self as bench, PLENTY};

const MILLION: u64 = 1_000_000;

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
        _ => round(threads, &table, |it, call| it.take(key(scrambled(call, keys)).borrow(), 1)),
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
        let turns = take_turns(1.0, calls.each_ref().map(|call| call as &dyn Fn() -> Round));
        let cell = |index: usize| {
            let ratio = median(turns.iter().map(|turn| turn[index] / turn[1]));
            format!("{:.1} ({ratio:.2}x)", median(turns.iter().map(|turn| turn[index])) / 1e6)
        };
        let title = format!("{name}, {threads} thread{}", if threads == 1 { "" } else { "s" });
        [title].into_iter().chain((0..TABLES.len()).map(cell)).collect()
    })
}

/// A call on a table of ours, and the nearest on governor's, each given the call's number.
struct Pair<'a> {
    /// The share of the calls that must be granted.
    granted: f64,
    ours: &'a dyn Fn(usize) -> Round,
    theirs: &'a dyn Fn(usize) -> Round,
}

impl Pair<'_> {
    /// A call of ours is `batch` tries.
    fn row(&self, name: &str, batch: u64) -> Vec<String> {
        let cells = [1, 2].into_iter().flat_map(|threads| {
            let turns =
                take_turns(self.granted, [&|| (self.ours)(threads), &|| (self.theirs)(threads)]);
            let ours = |turn: &[f64; 2]| turn[0] * batch as f64;
            let ratio = median(turns.iter().map(|turn| ours(turn) / turn[1]));
            [format!("{:.1}", median(turns.iter().map(ours)) / 1e6), format!("{ratio:.2}x")]
        });
        row(name, cells)
    }
}

fn filled<T: Table<u64>>(table: T, keys: u64, permits: u32) -> T {
    assert!((0..keys).all(|it| table.take(&it, permits)));
    table
}

/// Calls on `keys` known keys in a scrambled order.
fn known<'a, T: Sync>(
    table: &'a T,
    keys: u64,
    call: impl Fn(&T, u64) -> bool + Sync + 'a,
) -> impl Fn(usize) -> Round + 'a {
    move |threads| round(threads, table, |it, number| call(it, scrambled(number, keys)))
}

type Theirs = Governor<u64, RandomState>;
type Job = fn(&str) -> Vec<String>;

fn batches(name: &str) -> Vec<String> {
    const BATCH: u64 = 64;
    let (ours, theirs) = (
        filled::<Keyed<u64>>(Table::new(), MILLION, 100_000),
        filled::<Theirs>(Table::new(), MILLION, 100_000),
    );
    let each = |it: &Keyed<u64>, number: u64| {
        let keys: [u64; BATCH as usize] =
            std::array::from_fn(|it| scrambled(number * BATCH + it as u64, MILLION));
        it.try_acquire_each(keys.iter().map(|key| (key, 1))).all(|result| result.is_ok())
    };
    let theirs = &known(&theirs, MILLION, |it, key| it.take(&key, 1));
    Pair { granted: 1.0, ours: &|threads| round(threads, &ours, each), theirs }.row(name, BATCH)
}

fn refused(name: &str) -> Vec<String> {
    let ours = filled(Keyed::new(Rate::per_hour(1)).unwrap(), 10_000, 1);
    let theirs = filled(
        Theirs::dashmap_with_hasher(Quota::per_hour(NonZeroU32::MIN), RandomState::new()),
        10_000,
        1,
    );
    let theirs = &known(&theirs, 10_000, |it, key| it.take(&key, 1));
    Pair { granted: 0.0, ours: &known(&ours, 10_000, |it, key| it.take(&key, 1)), theirs }
        .row(name, 1)
}

/// `call` grants to each of 10,000 keys of a table with `policy`, beside governor's plain check.
fn granting(
    name: &str,
    policy: Policy,
    call: impl Fn(&Keyed<u64>, u64) -> bool + Sync,
) -> Vec<String> {
    let (ours, theirs) = (Keyed::new(policy).unwrap(), filled::<Theirs>(Table::new(), 10_000, 1));
    assert!((0..10_000).all(|key| call(&ours, key)));
    let theirs = &known(&theirs, 10_000, |it, key| it.take(&key, 1));
    Pair { granted: 1.0, ours: &known(&ours, 10_000, call), theirs }.row(name, 1)
}

fn own_policies(name: &str) -> Vec<String> {
    let plans = std::hint::black_box(
        [1, 2, 3].map(|it| Policy::from(Bucket::new(LASTING.rate(), it * PLENTY))),
    );
    granting(name, LASTING.into(), |it, key| {
        it.key(&key).with_policy(plans[key as usize % 3]).unwrap().try_acquire(1).is_ok()
    })
}

/// governor's table has no bound, so it grows for the round.
fn flood(name: &str, policy: Policy) -> Vec<String> {
    let (ours, rounds) = (
        filled(Keyed::new(policy).unwrap().max_keys(100_000), 200_000, 1),
        std::cell::Cell::new(0),
    );
    let ours = |threads| {
        let first = rounds.replace(rounds.get() + 1) + 1;
        round(threads, &ours, |it, number| it.take(&(first << 48 | number), 1))
    };
    Pair { granted: 1.0, ours: &ours, theirs: &*self::rounds::<u64, Theirs, _>(0, |it| it) }
        .row(name, 1)
}

const JOBS: [(&str, Job); 9] = [
    ("`try_acquire_each`, 64 at a time, of a million", batches),
    ("10,000 keys, refused", refused),
    ("10,000 keys, each with one of three own policies", own_policies),
    ("10,000 sliding windows of an hour", |name| {
        granting(name, Window::sliding(Rate::per_hour(PLENTY)).into(), |it, key| it.take(&key, 1))
    }),
    ("10,000 sliding windows of a second", |name| {
        granting(name, Window::sliding(Rate::per_second(PLENTY)).into(), |it, key| it.take(&key, 1))
    }),
    ("10,000 fixed windows", |name| {
        granting(name, Window::fixed(Rate::per_second(PLENTY)).into(), |it, key| it.take(&key, 1))
    }),
    ("10,000 warming up", |name| {
        let policy = WarmingUp::new(Rate::per_second(8 * PLENTY), Duration::from_secs(3_600));
        granting(name, policy.into(), |it, key| it.take(&key, 1))
    }),
    ("a new key each call, in a full table of buckets", |name| {
        flood(name, Rate::per_hour(5).into())
    }),
    ("the same, of sliding windows", |name| flood(name, Window::sliding(Rate::per_hour(5)).into())),
];

/// A field of `/proc/self/status`, in bytes.
fn memory(field: &str) -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("this needs Linux");
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() * 1_024.0
}

/// Prints the resident bytes per key of a table of `keys`, its slowest calls in microseconds, and
/// the milliseconds that it takes to save and to restore.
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
    let start = Instant::now();
    let bytes = postcard::to_allocvec(&keyed.snapshot()).unwrap();
    let (saving, start) = (start.elapsed(), Instant::now());
    let saved: KeyedSnapshot = postcard::from_bytes(&bytes).unwrap();
    let restored = Keyed::<u64>::new(policy).unwrap().restoring(&saved).unwrap();
    println!("{}\n{}", saving.as_millis(), start.elapsed().as_millis());
    assert_eq!(restored.len() as u64, keys);
}

fn fills() -> [(&'static str, Policy, u64); 6] {
    let (rate, million) = (Rate::new(5, Duration::from_secs(900)), MILLION);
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
    let arguments = Vec::from_iter(std::env::args().skip(1).filter(|it| !it.starts_with("--")));
    if let Some((_, policy, keys)) = fills().into_iter().find(|it| arguments == ["fill", it.0]) {
        return fill(policy, keys);
    } else if !bench::is_bench_run() {
        return;
    }
    let wants = |name: &str| arguments.iter().all(|it| name.contains(it));
    let show = |table: &str, titles: &[&str], rows: Vec<Vec<String>>| match arguments.is_empty() {
        true => publish(table, &Vec::from_iter(titles.iter().map(|it| it.to_string())), &rows),
        false => rows.iter().for_each(|row| println!("{}", row.join(" | "))),
    };
    let names = &Vec::from_iter((0..100_000).map(|number| format!("{number:040}")));
    let address = |number: u64| match number % 4 {
        0 => IpAddr::from(Ipv6Addr::from(u128::from(number) << 64)),
        _ => Ipv4Addr::from(number as u32).into(),
    };
    let kinds: [(&str, &dyn Fn(&str) -> [Vec<String>; 2]); 6] = [
        ("one hot key", &|name| keyed_rows::<u64, _>(name, 1, |it| it)),
        ("10,000 keys", &|name| keyed_rows::<u64, _>(name, 10_000, |it| it)),
        ("a million keys", &|name| keyed_rows::<u64, _>(name, MILLION, |it| it)),
        ("a new key each call", &|name| keyed_rows::<u64, _>(name, 0, |it| it)),
        ("100,000 strings of 40 bytes", &|name| {
            keyed_rows::<String, _>(name, 100_000, |it| &names[it as usize])
        }),
        ("100,000 IP addresses", &|name| keyed_rows::<IpAddr, _>(name, 100_000, address)),
    ];
    let rows = kinds.iter().filter(|it| wants(it.0)).flat_map(|(name, rows)| rows(name));
    show("keyed", &[&["granted"], &TABLES[..]].concat(), rows.collect());
    let rows = JOBS.iter().filter(|it| wants(it.0)).map(|(name, job)| job(name));
    show(
        "keyed jobs",
        &["", "1 thread", "times governor", "2 threads", "times governor"],
        rows.collect(),
    );
    let titles = [
        "filled to `max_keys`",
        "bytes per key",
        "slowest call, µs",
        "tenth slowest",
        "saved, ms",
        "restored, ms",
    ];
    show(
        "memory",
        &titles,
        fills().iter().filter(|it| wants(it.0)).map(|it| memory_row(it.0)).collect(),
    );
}
