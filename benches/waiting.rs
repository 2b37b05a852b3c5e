//! Whether waiters get the rate under load, on the real clock, beside governor and leaky-bucket.
//!
//! `cargo bench --bench waiting --features keyed,tokio` rewrites the tables in `docs/performance.md`.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures::StreamExt;
use nextfree::{All, Bucket, Keyed, Limiter, Rate, Times};
use nextfree_benches::report::{publish, row};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;

const RUN: Duration = Duration::from_secs(2);
/// The busy runtime has this many other tasks, each of which computes for `WORK` and yields.
const BUSY_TASKS: usize = 50;
const WORK: Duration = Duration::from_micros(100);

/// A limit with a burst of one, as each library would have it.
trait Pacer: Send + Sync + Sized + 'static {
    fn new(per_second: u32) -> Self;
    fn wait(&self) -> impl Future<Output = ()> + Send;
}

impl Pacer for Limiter {
    fn new(per_second: u32) -> Self {
        empty_bucket(per_second.into(), 1)
    }

    async fn wait(&self) {
        self.acquire_async(1).await;
    }
}

/// With a burst of one it would lose what falls due between two ticks of its timer, so it gets 20 ms.
impl Pacer for governor::DefaultDirectRateLimiter {
    fn new(per_second: u32) -> Self {
        let [rate, burst] = [per_second, per_second / 50].map(|it| NonZeroU32::new(it).unwrap());
        let limiter = Self::direct(governor::Quota::per_second(rate).allow_burst(burst));
        limiter.check_n(burst).unwrap().unwrap();
        limiter
    }

    async fn wait(&self) {
        self.until_ready().await;
    }
}

/// It refills every millisecond, and holds 20 ms too.
impl Pacer for leaky_bucket::RateLimiter {
    fn new(per_second: u32) -> Self {
        let (refill, most) = (per_second as usize / 1_000, per_second as usize / 50);
        Self::builder().refill(refill).interval(Duration::from_millis(1)).max(most).build()
    }

    async fn wait(&self) {
        self.acquire_one().await;
    }
}

fn empty_bucket(per_second: u64, capacity: u64) -> Limiter {
    Limiter::new(Bucket::new(Rate::per_second(per_second), capacity).starting_with(0)).unwrap()
}

fn runtime(workers: usize) -> Runtime {
    Builder::new_multi_thread().worker_threads(workers).enable_time().build().unwrap()
}

fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

/// The share of 2,000/s that 300 waiters get.
fn on_busy_runtime<P: Pacer>(workers: usize) -> String {
    let (runtime, granted) = (runtime(workers), Arc::new(AtomicU64::new(0)));
    let _context = runtime.enter();
    for _ in 0..BUSY_TASKS {
        runtime.spawn(async {
            loop {
                let start = Instant::now();
                while start.elapsed() < WORK {}
                tokio::task::yield_now().await;
            }
        });
    }
    let (pacer, start) = (Arc::new(P::new(2_000)), Instant::now());
    for _ in 0..300 {
        let (pacer, granted) = (Arc::clone(&pacer), Arc::clone(&granted));
        runtime.spawn(async move {
            loop {
                pacer.wait().await;
                granted.fetch_add(1, Relaxed);
            }
        });
    }
    std::thread::sleep(RUN);
    percent(granted.load(Relaxed) as f64 / start.elapsed().as_secs_f64() / 2_000.0)
}

/// The share of 100,000/s that eight threads get.
fn on_threads(wait: impl Fn() + Sync) -> String {
    let (start, granted) = (Instant::now(), AtomicU64::new(0));
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                while start.elapsed() < RUN {
                    wait();
                    granted.fetch_add(1, Relaxed);
                }
            });
        }
    });
    percent(granted.into_inner() as f64 / start.elapsed().as_secs_f64() / 100_000.0)
}

fn blocked_on<P: Pacer>() -> String {
    let runtime = runtime(1);
    let pacer = runtime.block_on(async { P::new(100_000) });
    on_threads(|| runtime.block_on(pacer.wait()))
}

/// How long 100,000 waiters take at 50,000/s, if that is under five times the ideal.
fn crowd<P: Pacer>() -> String {
    let runtime = runtime(2);
    let took = runtime.block_on(async {
        let (pacer, start) = (Arc::new(P::new(50_000)), Instant::now());
        let wait = |pacer: Arc<P>| async move { pacer.wait().await };
        let tasks = JoinSet::from_iter((0..100_000).map(|_| wait(Arc::clone(&pacer))));
        tokio::time::timeout(5 * RUN, tasks.join_all()).await.map(|_| start.elapsed())
    });
    took.map_or("over 10 s".to_owned(), |took| format!("{:.2} s", took.as_secs_f64()))
}

/// A job whose loop waits for the same limit, and meanwhile polls none of its 16 buffered futures.
fn buffered<P: Pacer>() -> String {
    const ITEMS: u32 = 1_000;
    runtime(1).block_on(async {
        let (pacer, start) = (P::new(2_000), Instant::now());
        let job = futures::stream::iter(0..ITEMS)
            .map(|_| pacer.wait())
            .buffered(16)
            .for_each(|()| pacer.wait());
        let ideal = f64::from(2 * ITEMS) / 2_000.0;
        match tokio::time::timeout(5 * RUN, job).await {
            Ok(()) => format!("{:.2} times the ideal", start.elapsed().as_secs_f64() / ideal),
            Err(_) => "hangs".to_owned(),
        }
    })
}

/// The time for which this thread has run, on Linux.
fn cpu_time() -> Duration {
    let figures = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap();
    Duration::from_nanos(figures.split(' ').next().unwrap().parse().unwrap())
}

/// Each tenant waits for its own empty key and for two caps, with a weight of 1 to 8 on the second.
fn tenants(count: u64) -> Vec<String> {
    let runtime = Builder::new_current_thread().enable_time().build().unwrap();
    let (start, cpu_before, rounds) = (Instant::now(), cpu_time(), 100_000 / count);
    for _ in 0..rounds {
        let keys = Keyed::<u64>::new(Bucket::new(Rate::per_second(100), 1)).unwrap();
        let limits = Arc::new((keys, empty_bucket(50_000, 50), empty_bucket(225_000, 225)));
        let wait = |tenant: u64| {
            let limits = Arc::clone(&limits);
            async move {
                let (keys, calls, bytes) = &*limits;
                keys.key(&tenant).try_acquire(1).unwrap();
                let all = All::new((keys.key(&tenant), calls, Times::new(bytes, 1 + tenant % 8)));
                all.acquire_async(1).await;
            }
        };
        runtime.block_on(async { JoinSet::from_iter((0..count).map(wait)).join_all().await });
    }
    let cpu = (cpu_time() - cpu_before).as_secs_f64() * 1e6 / 100_000.0;
    let took = start.elapsed().as_secs_f64() / rounds as f64;
    let ideal = count as f64 / 50_000.0;
    row(&count.to_string(), [format!("{cpu:.1}"), format!("{took:.3}"), format!("{ideal:.3}")])
}

fn main() {
    if !nextfree_benches::is_bench_run() {
        return;
    }
    // Calibrates the clock outside the timed part.
    nextfree::Clock::system();
    type Governor = governor::DefaultDirectRateLimiter;
    type Leaky = leaky_bucket::RateLimiter;
    macro_rules! each {
        ($measure:ident($($argument:expr)?)) => {
            [$measure::<Limiter>($($argument)?), $measure::<Governor>($($argument)?), $measure::<Leaky>($($argument)?)]
        };
    }
    let ours = empty_bucket(100_000, 1);
    let threads =
        [on_threads(|| _ = ours.acquire(1)), blocked_on::<Governor>(), blocked_on::<Leaky>()];
    let rows = [
        row("300 waiters on 2,000/s, one busy worker", each!(on_busy_runtime(1))),
        row("the same on two busy workers", each!(on_busy_runtime(2))),
        row("8 threads on 100,000/s", threads),
        row("100,000 waiters at 50,000/s", each!(crowd())),
        row("`buffered`, with a loop that waits too", each!(buffered())),
    ];
    publish("load", &["", "nextfree", "governor", "leaky-bucket"].map(String::from), &rows);

    let titles = ["tenants", "CPU µs for each", "served in, s", "ideal, s"].map(String::from);
    publish("tenants", &titles, &[1_000, 100_000].map(tenants));
}
