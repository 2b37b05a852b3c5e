//! More cores than the machine has, simulated: `cargo bench --bench cores`.
//!
//! The simulation's times are measured here, on one and two cores. It rewrites `docs/performance.md`.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use nextfree::{Bucket, Limiter, Policy, Rate, WarmingUp};
use nextfree_benches as bench;
use nextfree_benches::PLENTY;
use nextfree_benches::race::{median, round, together};
use nextfree_benches::report::{publish, row};
use nextfree_support::cache_line::{Setup, simulate};

/// Nanoseconds for a transfer. The host moves a virtual machine's cores, and both have been measured.
const NEAR: f64 = 25.0;
const FAR: f64 = 113.0;
/// Nanoseconds from a swap to the next load, in a loop that does nothing else.
const LOOP: f64 = 1.0;
const DURATION: f64 = 5e7;

/// Millions of grants a second, on real threads.
fn measure(policy: Policy, threads: usize) -> f64 {
    let once = |_| {
        let limiter = Limiter::new(policy).unwrap();
        round(threads, &limiter, |it, _| it.try_acquire(1).is_ok()).calls_per_second() / 1e6
    };
    median((0..15).map(once))
}

/// Two cores count in turns. Each step takes two transfers, one to load and one to write.
fn measure_transfer() -> f64 {
    const STEPS: u64 = 1_000_000;
    let once = |_| {
        let count = crossbeam_utils::CachePadded::new(AtomicU64::new(0));
        let times = together(2, |index, start| {
            for step in (index as u64..STEPS).step_by(2) {
                while count.load(SeqCst) != step {}
                count.fetch_add(1, SeqCst);
            }
            start.elapsed()
        });
        times[0].as_nanos() as f64 / STEPS as f64 / 2.0
    };
    median((0..15).map(once))
}

fn main() {
    if !bench::is_bench_run() {
        return;
    }
    let (rate, transfer) = (Rate::per_second(PLENTY), measure_transfer());
    let policies: [(_, Policy); 2] = [
        ("Bucket", Bucket::new(rate, 4 * PLENTY).into()),
        ("WarmingUp", WarmingUp::new(rate, Duration::from_millis(1)).into()),
    ];
    let mut fit = Vec::new();
    let [bucket, warming] = policies.map(|(name, policy)| {
        let compute = 1e3 / measure(policy, 1) - LOOP;
        let setup = Setup {
            cores: 2,
            compute,
            slowness: 1.0,
            between_calls: LOOP,
            transfer,
            duration: DURATION,
        };
        let figures = [compute, transfer, measure(policy, 2), simulate(setup).grants];
        fit.push(row(name, figures.map(|it| format!("{it:.1}"))));
        Setup { transfer: NEAR, ..setup }
    });
    let titles = ["ns to compute", "ns a transfer", "2 cores: measured", "2 cores: simulated"];
    publish("fit", &row("millions of grants a second", titles.map(String::from)), &fit);

    let far = Setup { transfer: FAR, ..bucket };
    let uneven = Setup { slowness: 2.0, ..bucket };
    let back_to_back = |cores: usize| {
        let cell = |setup| {
            let outcome = simulate(Setup { cores, ..setup });
            let (share, slowest) = (100.0 * outcome.least_share, outcome.slowest / 1e3);
            format!("{:.1} ({share:.0}%, {slowest:.0} µs)", outcome.grants)
        };
        row(&cores.to_string(), [bucket, far, uneven, warming].map(cell))
    };
    let titles = ["Bucket", "Bucket, far", "Bucket, one slow core", "WarmingUp"].map(String::from);
    publish(
        "cores",
        &row("simulated cores", titles),
        &[2, 4, 8, 16, 32, 64, 128].map(back_to_back),
    );

    let offered = |millions: u32| {
        let between_calls = 32.0 * 1e3 / f64::from(millions);
        let cell = |setup| simulate(Setup { cores: 32, between_calls, ..setup }).mean;
        row(&millions.to_string(), [bucket, far].map(|it| format!("{:.0}", cell(it))))
    };
    let titles = ["ns a call", "ns a call, far"].map(String::from);
    let title = "simulated, millions of calls a second";
    publish("offered", &row(title, titles), &[1, 2, 5, 10, 20].map(offered));
}
