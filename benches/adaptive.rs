//! `Adaptive` beside two other ways to find an upstream's rate, in a seeded simulation.
//!
//! `cargo bench --bench adaptive` rewrites the table in `docs/performance.md`, and `docs/adaptive.svg`.

use std::fmt::Write;
use std::time::Duration;

use nextfree::{Bucket, Bursty, Grant, Limit, Limiter, ManualClock, Policy, Rate, Window};
use nextfree_benches as bench;
use nextfree_benches::report::{docs, publish, row};
use nextfree_support::upstream::{HIGHEST, Pacer, Scenario, Score, adaptive};
use nextfree_support::{bucket, millis, secs};

type Build = fn(&ManualClock) -> Box<dyn Pacer>;

const PACERS: [(&str, Build); 3] = [("Adaptive", adaptive), ("AWS", aws), ("AIMD", aimd)];

/// Evenly spaced calls at the rate that a function of each answer gives.
struct Paced<F>(Limiter, F);

impl<F: FnMut(bool, f64) -> f64> Pacer for Paced<F> {
    fn limit(&self) -> &dyn Limit {
        &self.0
    }

    fn report(&mut self, _: &Grant, is_accepted: bool, now: Duration) {
        let rate = (self.1)(is_accepted, now.as_secs_f64());
        self.0.set_rate(Rate::per_second_f64(rate)).unwrap();
    }
}

fn paced(
    clock: &ManualClock,
    rate: u64,
    next: impl FnMut(bool, f64) -> f64 + 'static,
) -> Box<dyn Pacer> {
    let policy = Bursty::new(Rate::per_second(rate)).max_burst(Duration::ZERO);
    Box::new(Paced(Limiter::with_clock(policy, clock).unwrap(), next))
}

/// The defaults of the crate `request-rate-limiter` 0.2.7: ten more for a success, a fifth less for a refusal.
fn aimd(clock: &ManualClock) -> Box<dyn Pacer> {
    let mut rate = 1.0_f64;
    paced(clock, 1, move |is_accepted, _| {
        rate = if is_accepted { rate + 10.0 } else { (rate * 0.8).floor() }.clamp(1.0, 10_000.0);
        rate
    })
}

/// The AWS SDKs' adaptive mode: no limit until the first refusal, and then CUBIC up to twice the
/// rate that it has measured.
fn aws(clock: &ManualClock) -> Box<dyn Pacer> {
    let (mut measured, mut count, mut counted_from) = (0.0_f64, 0.0, 0.0);
    let (mut rate, mut last_cut) = (HIGHEST as f64, None);
    paced(clock, HIGHEST, move |is_accepted, now| {
        let half_second = (now * 2.0).floor() / 2.0;
        count += 1.0;
        if half_second > counted_from {
            measured = 0.8 * count / (half_second - counted_from) + 0.2 * measured;
            (count, counted_from) = (0.0, half_second);
        }
        if !is_accepted {
            last_cut = Some((now, measured.min(rate)));
        }
        if let Some((at, peak)) = last_cut {
            let cubic = 0.4 * (now - at - (peak * 0.3 / 0.4).cbrt()).powi(3) + peak;
            rate = cubic.min(2.0 * measured).clamp(0.5, HIGHEST as f64);
        }
        rate
    })
}

/// Each run starts, falls tenfold and rises again.
fn scenario(
    policy: fn(u64) -> Policy,
    period: usize,
    low: u64,
    trip: u64,
    starts: &[u64],
) -> Scenario {
    let (rates, phase_seconds) = (vec![10 * low, low, 10 * low], 2 * (10 * period).max(60));
    Scenario { policy, rates, phase_seconds, round_trip: millis(trip), starts: starts.to_vec() }
}

fn table_row(name: &str, policy: fn(u64) -> Policy, period: usize, starts: &[u64]) -> Vec<String> {
    let lows: &[u64] = if period > 10 { &[5, 20] } else { &[5, 50, 500] };
    let cells = PACERS.map(|(name, pacer)| {
        let runs = lows.iter().flat_map(|&low| {
            [10, 200, 1_000].map(|trip| scenario(policy, period, low, trip, starts))
        });
        let scores =
            Vec::from_iter(runs.zip(1..).flat_map(|(it, seed)| it.scores(&it.run(pacer, seed))));
        let mean = |of: fn(&Score) -> f64| {
            100.0 * scores.iter().map(of).sum::<f64>() / scores.len() as f64
        };
        let is_met =
            |it: &&Score| it.used >= 0.9 && it.refused <= 0.03 && it.smallest_share >= 1.0 / 3.0;
        let mut cell = format!("{:.0}%, {:.1}%", mean(|it| it.used), mean(|it| it.refused));
        if name == PACERS[0].0 {
            write!(cell, " ({} of {})", scores.iter().filter(is_met).count(), scores.len())
                .unwrap();
        }
        cell
    });
    row(name, cells)
}

/// The calls that each sends in a second, on a logarithmic scale.
fn chart() -> String {
    let scenario = scenario(|rate| bucket(rate, 10).into(), 0, 50, 200, &[0]);
    let height = |rate: u64| 250.0 - 80.0 * (rate.clamp(5, 3_000) as f64 / 5.0).log10();
    let mut svg = String::from(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 290" width="800" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="100%" height="100%" fill="#fff"/>
<text x="14" y="20" font-weight="bold">Calls sent in each second, over 200 ms round trips</text>
"##,
    );
    for rate in [5, 50, 500] {
        writeln!(
            svg,
            r#"<text x="50" y="{:.0}" text-anchor="end">{rate}</text>"#,
            height(rate) + 4.0
        )
        .unwrap();
    }
    for minute in 0..=6 {
        writeln!(
            svg,
            r#"<text x="{}" y="275" text-anchor="middle">{minute} min</text>"#,
            60 + 118 * minute
        )
        .unwrap();
    }
    let limit =
        Vec::from_iter(scenario.rates.iter().flat_map(|&it| vec![it; scenario.phase_seconds]));
    let sent = PACERS.map(|(name, pacer)| {
        let seconds = scenario.run(pacer, 1);
        (name, Vec::from_iter(seconds.refused.iter().zip(&seconds.accepted[0]).map(|(a, b)| a + b)))
    });
    let lines = [("the limit", limit)].into_iter().chain(sent.into_iter().rev());
    for (place, ((name, rates), colour)) in
        lines.zip(["#1f2328", "#9198a1", "#d4760a", "#1f6feb"]).enumerate()
    {
        let point = |(second, &rate)| {
            format!("{:.0},{:.0} ", 60.0 + second as f64 * 118.0 / 60.0, height(rate))
        };
        let points: String = rates.iter().enumerate().map(point).collect();
        writeln!(
            svg,
            r#"<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="1.5"/>"#
        )
        .unwrap();
        writeln!(svg, r#"<text x="{}" y="20" fill="{colour}">{name}</text>"#, 720 - 70 * place)
            .unwrap();
    }
    svg + "</svg>\n"
}

fn main() {
    if !bench::is_bench_run() {
        return;
    }
    fn per<const SECONDS: u64>(rate: u64) -> Rate {
        Rate::new(rate * SECONDS, secs(SECONDS))
    }
    let rows = [
        table_row("bucket of 10", |it| bucket(it, 10).into(), 0, &[0]),
        table_row("bucket of 1 s", |it| bucket(it, it).into(), 0, &[0]),
        table_row("bucket without a burst", |it| Bucket::new(per::<1>(it), 1).into(), 0, &[0]),
        table_row("fixed window of 1 s", |it| Window::fixed(per::<1>(it)).into(), 1, &[0]),
        table_row("sliding window of 1 s", |it| Window::sliding(per::<1>(it)).into(), 1, &[0]),
        table_row("fixed window of 10 s", |it| Window::fixed(per::<10>(it)).into(), 10, &[0]),
        table_row("sliding window of 10 s", |it| Window::sliding(per::<10>(it)).into(), 10, &[0]),
        table_row("fixed window of 1 min", |it| Window::fixed(per::<60>(it)).into(), 60, &[0]),
        table_row("sliding window of 1 min", |it| Window::sliding(per::<60>(it)).into(), 60, &[0]),
        table_row("two clients, bucket of 1 s", |it| bucket(it, it).into(), 0, &[0, 0]),
        table_row("the same, one 30 s late", |it| bucket(it, it).into(), 0, &[0, 30]),
    ];
    publish("adaptive", &row("limit used, calls refused", PACERS.map(|it| it.0.to_owned())), &rows);
    std::fs::write(docs("adaptive.svg"), chart()).unwrap();
}
