//! The time of one decision on one pinned thread: `cargo bench`.

use std::hint::black_box;
use std::time::Duration;

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, criterion_group, criterion_main};
use nextfree::Limiter;
use nextfree_benches as bench;
use nextfree_benches::{Floor, MutexLimiter};

/// Times `decide`, and fails if it ever answers other than `expected`.
fn time<T>(
    group: &mut BenchmarkGroup<'_, WallTime>,
    name: &str,
    expected: bool,
    subject: &T,
    decide: impl Fn(&T) -> bool,
) {
    group.bench_function(name, |bencher| {
        bencher.iter(|| assert_eq!(decide(black_box(subject)), expected));
    });
}

fn granted(criterion: &mut Criterion) {
    bench::pin_to_core(0);
    let group = &mut criterion.benchmark_group("granted");
    time(group, "floor", true, &Floor::default(), Floor::read_clock_and_swap);
    let governor = bench::granting_governor();
    time(group, "governor", true, &governor, |it| it.check().is_ok());
    for (name, policy) in bench::granting_policies() {
        time(group, name, true, &Limiter::new(policy).unwrap(), |it| it.try_acquire(1).is_ok());
    }
    time(group, "mutex", true, &MutexLimiter::granting(), |it| it.try_acquire(1));
}

fn refused(criterion: &mut Criterion) {
    bench::pin_to_core(0);
    let group = &mut criterion.benchmark_group("refused");
    time(group, "floor", false, &Floor::default(), |it| it.read_clock() == 0);
    let governor = bench::refusing_governor();
    time(group, "governor", false, &governor, |it| it.check().is_ok());
    for (name, policy) in bench::granting_policies() {
        time(group, name, false, &bench::refusing_like(policy), |it| it.try_acquire(1).is_ok());
    }
    time(group, "mutex", false, &MutexLimiter::refusing(), |it| it.try_acquire(1));
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2));
    targets = granted, refused
}
criterion_main!(benches);
