//! Every way to take a permit, beside the nearest thing in governor:
//! `cargo bench --bench ways --features keyed,tokio`.
//!
//! It rewrites `docs/performance.md`. With an argument after `--`, it runs only the rows whose names
//! contain that, and just prints them.

use std::hint::black_box;
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use governor::middleware::StateInformationMiddleware;
use governor::{DefaultDirectRateLimiter, DefaultKeyedRateLimiter, Quota, RateLimiter};
use nextfree::{All, Bucket, Keyed, Limiter, Policy, Rate, Sharded, WarmingUp, Window};
use nextfree_support::bench::race::{Round, median, together};
use nextfree_support::bench::report::{publish, row};
use nextfree_support::bench::{
    PLENTY, granting_governor, granting_policies, refusing_governor, refusing_like,
};

const ROUND: Duration = Duration::from_millis(40);
const ROUNDS: usize = 9;
/// Calls between two looks at the time.
const BATCH: u64 = 2_048;
const KEYS: u64 = 10_000;

/// The share of a round's calls that must be granted, to within `TOLERANCE`.
const GRANTED: f64 = 1.0;
const REFUSED: f64 = 0.0;
const TOLERANCE: f64 = 0.001;

const BUCKET: Bucket = Bucket::new(Rate::per_second(PLENTY), PLENTY);
const QUOTA: Quota = Quota::per_second(NonZeroU32::new(PLENTY as u32).unwrap());

fn main() {
    if !nextfree_support::bench::is_bench_run() {
        return;
    }
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with("--"));
    let mut table = Table { filter, rows: Vec::new() };
    each_policy(&mut table);
    several_limits(&mut table);
    other_verbs(&mut table);
    keys_and_shards(&mut table);
    waiting_verbs(&mut table);
    building(&mut table);

    let (ours, theirs) = (size_of::<Limiter>(), size_of::<DefaultDirectRateLimiter>());
    println!("\nA Limiter is {ours} bytes, and governor's is {theirs}.\n");
    if table.filter.is_none() {
        let titles = ["governor's", "ns", "governor's ns", "times governor"].map(String::from);
        publish("ways", &row("way", titles), &table.rows);
    }
}

fn each_policy(table: &mut Table) {
    let rate = Rate::per_second(PLENTY);
    let windows =
        [("fixed Window", Window::fixed(rate)), ("sliding Window", Window::sliding(rate))];
    for (name, policy) in
        granting_policies().into_iter().chain(windows.map(|it| (it.0, it.1.into())))
    {
        let policy = match policy {
            // It never bursts, so even when cold it has to earn 8 permits between two calls.
            Policy::WarmingUp(it) => {
                WarmingUp::new(Rate::per_second(8 * PLENTY), it.period()).into()
            }
            other => other,
        };
        let granting = move || Limiter::new(policy).unwrap();
        table.add(
            &format!("{name}, granted"),
            GRANTED,
            calls(granting, |it, _| it.try_acquire(1).is_ok()),
            check(),
        );
        table.add(
            &format!("{name}, refused"),
            REFUSED,
            calls(move || refusing(policy), |it, _| it.try_acquire(1).is_ok()),
            ("a check", calls(refusing_governor, |it, _| it.check().is_ok())),
        );
        table.add(
            &format!("{name}, weights of 1 to 8"),
            GRANTED,
            calls(granting, |it, n| it.try_acquire(weight(n).get().into()).is_ok()),
            check_n(),
        );
    }
}

fn several_limits(table: &mut Table) {
    type Governors = (DefaultDirectRateLimiter, DefaultDirectRateLimiter);
    let both = |(a, b): &(Limiter, Limiter), _| All::new((a, b)).try_acquire(1).is_ok();
    let two_checks = |(a, b): &Governors, _| a.check().is_ok() && b.check().is_ok();
    table.add(
        "`All` of two limiters, made for each call",
        GRANTED,
        calls(|| (limiter(), limiter()), both),
        ("two checks", calls(|| (granting_governor(), granting_governor()), two_checks)),
    );
    table.add(
        "`All` whose second member refuses",
        REFUSED,
        calls(|| (limiter(), refusing(BUCKET.into())), both),
        ("two checks", calls(|| (granting_governor(), refusing_governor()), two_checks)),
    );
    table.add(
        "`All` of one of 10,000 keys and a cap",
        GRANTED,
        calls(
            || (keyed(BUCKET), limiter()),
            |(keys, cap), n| All::new((keys.key(&key(n)), cap)).try_acquire(1).is_ok(),
        ),
        (
            "a keyed check and a check",
            calls(
                || (keyed_governor(QUOTA), granting_governor()),
                |(keys, cap), n| keys.check_key(&key(n)).is_ok() && cap.check().is_ok(),
            ),
        ),
    );
    table.add(
        "`All` of a slice of five limiters",
        GRANTED,
        calls(|| five(limiter), |it, _| All::new(it.as_slice()).try_acquire(1).is_ok()),
        (
            "five checks",
            calls(|| five(granting_governor), |it, _| it.iter().all(|one| one.check().is_ok())),
        ),
    );
}

fn other_verbs(table: &mut Table) {
    table.add(
        "a try, and then `status()`",
        GRANTED,
        calls(limiter, |it, _| {
            let is_granted = it.try_acquire(1).is_ok();
            black_box(it.status().available());
            is_granted
        }),
        (
            "a check with its state middleware",
            calls(
                || granting_governor().with_middleware::<StateInformationMiddleware>(),
                |it, _| it.check().map(|state| black_box(state.remaining_burst_capacity())).is_ok(),
            ),
        ),
    );
    table.add(
        "a try through `dyn Limit`",
        GRANTED,
        calls(limiter, |it, _| {
            nextfree::Limit::try_acquire(black_box(it as &dyn nextfree::Limit), 1).is_ok()
        }),
        check(),
    );
    table.add(
        "`try_acquire_up_to`, 1 to 8",
        GRANTED,
        calls(limiter, |it, n| {
            let permits = weight(n).get().into();
            it.try_acquire_up_to(permits) == permits
        }),
        check_n(),
    );
    table.add("`reserve`", GRANTED, calls(limiter, |it, _| it.reserve(1).is_zero()), check());
    table.add(
        "a try, and then `refund`",
        GRANTED,
        calls(limiter, |it, _| it.try_acquire(1).map(|()| it.refund(1)).is_ok()),
        check(),
    );
}

fn keys_and_shards(table: &mut Table) {
    let scarce = (Bucket::new(Rate::per_hour(1), 1), Quota::per_hour(NonZeroU32::MIN));
    for (outcome, share, (bucket, quota)) in
        [("granted", GRANTED, (BUCKET, QUOTA)), ("refused", REFUSED, scarce)]
    {
        table.add(
            &format!("one of 10,000 keys, {outcome}"),
            share,
            calls(move || keyed(bucket), |it, n| it.key(&key(n)).try_acquire(1).is_ok()),
            (
                "a keyed check",
                calls(move || keyed_governor(quota), |it, n| it.check_key(&key(n)).is_ok()),
            ),
        );
    }
    // Large enough to have shards.
    let empty = Bucket::new(Rate::per_hour(1), 1_024).starting_with(0);
    for threads in [1, 2] {
        let sharded = |bucket| {
            calls(move || Sharded::new(bucket).unwrap(), |it, _| it.try_acquire(1).is_ok())
        };
        table.add_on(threads, "`Sharded`, granted", GRANTED, sharded(BUCKET), check());
        let refused_check = ("a check", calls(refusing_governor, |it, _| it.check().is_ok()));
        table.add_on(threads, "`Sharded`, refused", REFUSED, sharded(empty), refused_check);
    }
}

/// governor doesn't say whether a call waited. At this rate none has to.
fn waiting_verbs(table: &mut Table) {
    let until_ready = || {
        let call = async |it: &DefaultDirectRateLimiter, _| {
            it.until_ready().await;
            true
        };
        ("`until_ready`", awaits(granting_governor, call))
    };
    table.add(
        "`acquire_async`",
        GRANTED,
        awaits(limiter, async |it, _| it.acquire_async(1).await.is_zero()),
        until_ready(),
    );
    table.add(
        "`acquire_async` on one of 10,000 keys",
        GRANTED,
        awaits(|| keyed(BUCKET), async |it, n| it.key(&key(n)).acquire_async(1).await.is_zero()),
        (
            "`until_key_ready`",
            awaits(
                || keyed_governor(QUOTA),
                async |it, n| {
                    it.until_key_ready(&key(n)).await;
                    true
                },
            ),
        ),
    );
    table.add(
        "`request(1).await`",
        GRANTED,
        awaits(limiter, async |it, _| it.request(1).await.is_ok()),
        until_ready(),
    );
    table.add(
        "blocking `acquire`",
        GRANTED,
        calls(limiter, |it, _| it.acquire(1).is_zero()),
        check(),
    );
    table.add(
        "`request(1).wait()`",
        GRANTED,
        calls(limiter, |it, _| it.request(1).wait().is_ok()),
        check(),
    );
}

fn building(table: &mut Table) {
    let build_theirs = |quota: &Quota, _| {
        black_box(&RateLimiter::direct(*quota));
        true
    };
    table.add(
        "building and dropping a `Limiter`",
        GRANTED,
        calls(|| BUCKET, |bucket, _| black_box(&Limiter::new(*bucket)).is_ok()),
        ("the same", calls(|| QUOTA, build_theirs)),
    );
}

fn check() -> (&'static str, Side) {
    ("a check", calls(granting_governor, |it, _| it.check().is_ok()))
}

fn check_n() -> (&'static str, Side) {
    ("`check_n`", calls(granting_governor, |it, n| matches!(it.check_n(weight(n)), Ok(Ok(())))))
}

fn limiter() -> Limiter {
    Limiter::new(BUCKET).unwrap()
}

/// A limiter of the same kind as `policy` that has no permit left.
fn refusing(policy: Policy) -> Limiter {
    let Policy::Window(window) = policy else { return refusing_like(policy) };
    let like = if window.is_sliding() { Window::sliding } else { Window::fixed };
    let limiter = Limiter::new(like(Rate::per_hour(1))).unwrap();
    limiter.try_acquire(1).unwrap();
    limiter
}

fn five<T>(build: fn() -> T) -> Vec<T> {
    (0..5).map(|_| build()).collect()
}

/// A table in which every key has taken one permit.
fn keyed(bucket: Bucket) -> Keyed<u64> {
    let table = Keyed::new(bucket).unwrap();
    (0..KEYS).for_each(|key| table.key(&key).try_acquire(1).unwrap());
    table
}

fn keyed_governor(quota: Quota) -> DefaultKeyedRateLimiter<u64> {
    let table = RateLimiter::keyed(quota);
    (0..KEYS).for_each(|key| table.check_key(&key).unwrap());
    table
}

/// Visits every key, in a scattered order.
fn key(call: u64) -> u64 {
    call * 7_919 % KEYS
}

fn weight(call: u64) -> NonZeroU32 {
    NonZeroU32::MIN.saturating_add(call as u32 % 8)
}

/// Half of a row. It runs one round on so many threads, with a new subject.
type Side = Box<dyn Fn(usize) -> Round>;

/// A thread's calls, grants and time. A macro, so that `$call` can await.
macro_rules! timed {
    (|$number:ident| $call:expr) => {{
        let (start, mut calls, mut granted) = (Instant::now(), 0, 0);
        while start.elapsed() < ROUND {
            for $number in calls..calls + BATCH {
                granted += u64::from($call);
            }
            calls += BATCH;
        }
        (calls, granted, start.elapsed())
    }};
}

/// `call` is given the subject and the number of the call, and says whether it was granted.
fn calls<S: Sync>(
    build: impl Fn() -> S + 'static,
    call: impl Fn(&S, u64) -> bool + Sync + 'static,
) -> Side {
    side(build, move |subject| timed!(|number| call(black_box(subject), number)))
}

/// As [`calls`], inside a tokio runtime on the thread.
fn awaits<S: Sync>(
    build: impl Fn() -> S + 'static,
    call: impl AsyncFn(&S, u64) -> bool + Sync + 'static,
) -> Side {
    side(build, move |subject| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        runtime.block_on(async { timed!(|number| call(black_box(subject), number).await) })
    })
}

fn side<S: Sync>(
    build: impl Fn() -> S + 'static,
    work: impl Fn(&S) -> (u64, u64, Duration) + Sync + 'static,
) -> Side {
    Box::new(move |threads| {
        let subject = build();
        let counts = together(threads, |_, _| work(&subject));
        Round {
            calls: counts.iter().map(|count| count.0).collect(),
            granted: counts.iter().map(|count| count.1).collect(),
            elapsed: counts.iter().map(|count| count.2).max().unwrap(),
        }
    })
}

struct Table {
    filter: Option<String>,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// Measures a row on one thread. `theirs` has a few words on what governor does.
    fn add(&mut self, name: &str, share: f64, ours: Side, theirs: (&str, Side)) {
        self.add_on(1, name, share, ours, theirs);
    }

    /// On several threads, the time of a call is the round's time over the calls of them all.
    fn add_on(&mut self, threads: usize, name: &str, share: f64, ours: Side, theirs: (&str, Side)) {
        let name =
            if threads == 1 { name.to_owned() } else { format!("{name}, {threads} threads") };
        if self.filter.as_ref().is_some_and(|filter| !name.contains(filter)) {
            return;
        }
        let nanos = |who: &str, side: &Side| {
            let round = side(threads);
            let granted = round.granted_share();
            assert!((granted - share).abs() <= TOLERANCE, "{name}: {who} granted {granted}");
            1e9 / round.calls_per_second()
        };
        let pair = |_| (nanos("nextfree", &ours), nanos("governor", &theirs.1));
        // The first pair warms the caches and calibrates the clocks.
        let pairs = &Vec::from_iter((0..=ROUNDS).map(pair))[1..];
        let our_time = format!("{:.1}", median(pairs.iter().map(|it| it.0)));
        let their_time = format!("{:.1}", median(pairs.iter().map(|it| it.1)));
        let ratio = format!("{:.2}x", median(pairs.iter().map(|it| it.1 / it.0)));
        println!("{name:44} {our_time:>7} ns, governor {their_time:>7} ns {ratio:>7}");
        self.rows.push(row(&name, [theirs.0.to_owned(), our_time, their_time, ratio]));
    }
}
