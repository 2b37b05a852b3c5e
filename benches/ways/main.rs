//! Every way to take a permit, beside the nearest thing in governor:
//! `cargo bench --bench ways --features keyed,tokio`.
//!
//! It rewrites `docs/performance.md`. With an argument after `--`, it runs only the rows whose names
//! contain that, and just prints them.

mod timing;

use std::hint::black_box;
use std::io::Result;
use std::num::NonZeroU32;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};

use futures::AsyncReadExt;
use governor::middleware::StateInformationMiddleware;
use governor::{DefaultDirectRateLimiter, DefaultKeyedRateLimiter, Quota, RateLimiter};
use nextfree::io::Reader;
use nextfree::{All, Bucket, Keyed, Limiter, Policy, Rate, Sharded, Shares, WarmingUp, Window};
use nextfree_benches::report::{publish, row};
use nextfree_benches::{
    PLENTY, granting_governor, granting_policies, refusing_governor, refusing_like,
};

use self::timing::{Side, Table, awaits, block_on, calls, in_tasks, side, timed};

const KEYS: u64 = 10_000;

/// The share of a round's calls that must be granted.
const GRANTED: f64 = 1.0;
const REFUSED: f64 = 0.0;

const BUCKET: Bucket = Bucket::new(Rate::per_second(PLENTY), PLENTY);
const QUOTA: Quota = Quota::per_second(NonZeroU32::new(PLENTY as u32).unwrap());

fn main() {
    if !nextfree_benches::is_bench_run() {
        return;
    }
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with("--"));
    let mut table = Table { filter, rows: Vec::new() };
    each_policy(&mut table);
    several_limits(&mut table);
    other_verbs(&mut table);
    keys(&mut table);
    shards(&mut table);
    waiting_verbs(&mut table);
    streams(&mut table);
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
        table.add_on(
            2,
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
        calls(|| many(5, limiter), |it, _| All::new(it.as_slice()).try_acquire(1).is_ok()),
        (
            "five checks",
            calls(|| many(5, granting_governor), |it, _| it.iter().all(|one| one.check().is_ok())),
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
    let shares = || Shares::new(BUCKET, [6, 3, 1]).unwrap();
    let in_turn = calls(shares, |it, n| it.class(n as usize % 3).try_acquire(1).is_ok());
    table.add("a class of `Shares`, granted", GRANTED, in_turn, check());
    table.add("`reserve`", GRANTED, calls(limiter, |it, _| it.reserve(1).is_zero()), check());
    table.add(
        "a try, and then `refund`",
        GRANTED,
        calls(limiter, |it, _| it.try_acquire(1).map(|()| it.refund(1)).is_ok()),
        check(),
    );
}

fn keys(table: &mut Table) {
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
}

fn shards(table: &mut Table) {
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
    let sharded = || Sharded::new(BUCKET).unwrap();
    table.add(
        "`Sharded`, weights of 1 to 8",
        GRANTED,
        calls(sharded, |it, n| it.try_acquire(weight(n).get().into()).is_ok()),
        check_n(),
    );
    let small = || Sharded::new(Bucket::new(Rate::per_second(PLENTY), 1_000)).unwrap();
    let on_small = calls(small, |it, _| it.try_acquire(1).is_ok());
    table.add("`Sharded`, a capacity of 1,000", GRANTED, on_small, check());
    table.add(
        "100 `Sharded`s in turn",
        GRANTED,
        calls(move || many(100, sharded), |it, n| it[n as usize % 100].try_acquire(1).is_ok()),
        (
            "a check on each",
            calls(|| many(100, granting_governor), |it, n| it[n as usize % 100].check().is_ok()),
        ),
    );
    table.add(
        "`Sharded`, 8 tasks that move between 2 workers",
        GRANTED,
        in_tasks(sharded, |it| it.try_acquire(1).is_ok()),
        ("a check", in_tasks(granting_governor, |it| it.check().is_ok())),
    );
    let count = |it: &AtomicU64, _| (it.store(it.load(Relaxed) + 1, Relaxed), true).1;
    table.add("the floor: a load and a store", GRANTED, calls(AtomicU64::default, count), check());
}

/// Reads from a source that costs nothing, at a rate that is never reached.
fn streams(table: &mut Table) {
    struct Source;
    impl futures::AsyncRead for Source {
        fn poll_read(self: Pin<&mut Self>, _: &mut Context, to: &mut [u8]) -> Poll<Result<usize>> {
            Poll::Ready(Ok(black_box(to).len()))
        }
    }
    fn reads<R: futures::AsyncRead + Unpin + 'static>(size: usize, reader: fn() -> R) -> Side {
        side(
            || (),
            move |()| {
                let (mut reader, mut buffer) = (reader(), vec![0; size]);
                block_on(async { timed!(|_call| reader.read(&mut buffer).await.unwrap() == size) })
            },
        )
    }
    const BYTES: u64 = 10_000 * PLENTY;
    let ours =
        || Reader::new(Source, Limiter::new(Bucket::new(Rate::per_second(BYTES), BYTES)).unwrap());
    let theirs = || <async_speed_limit::Limiter>::new(BYTES as f64).limit(Source);
    for (name, size) in [("64 bytes", 64), ("64 KiB", 64 << 10)] {
        let theirs = ("async-speed-limit's", reads(size, theirs));
        table.add(&format!("an async read of {name}"), GRANTED, reads(size, ours), theirs);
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
    let keeping = |it: &Limiter, _| black_box(&it.request(1).wait()).is_ok();
    table.add("the same, keeping the grant", GRANTED, calls(limiter, keeping), check());
    let sliding = || Limiter::new(Window::sliding(Rate::per_second(PLENTY))).unwrap();
    table.add("the same on a sliding Window", GRANTED, calls(sliding, keeping), check());
    table.add(
        "the same on an `All` of two",
        GRANTED,
        calls(
            || [limiter(), limiter()],
            |it, _| black_box(&All::new(it.each_ref()).request(1).wait()).is_ok(),
        ),
        (
            "two checks",
            calls(
                || [granting_governor(), granting_governor()],
                |it, _| it.iter().all(|it| it.check().is_ok()),
            ),
        ),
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

fn many<T>(count: usize, build: fn() -> T) -> Vec<T> {
    (0..count).map(|_| build()).collect()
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
