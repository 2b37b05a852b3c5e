//! nextfree beside its peers: `cargo bench --bench compare`. It rewrites `docs/performance.*`.

mod accuracy;
mod chart;
mod contenders;

use std::collections::BTreeSet;

use contenders::{BASELINE, Contender, Limit};
use nextfree_benches as bench;
use nextfree_benches::race::{Round, median};
use nextfree_benches::report::{publish, row};

const ROUNDS: usize = 9;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Load {
    Granted,
    Refused,
    /// The demand is twice the rate.
    Overloaded,
    /// The rate is 20 million a second, and the demand whatever the contender can answer.
    At20Million,
}

impl Load {
    /// One round under this load, which fails unless it timed the path that it names.
    ///
    /// In overload the demand is as many calls as the contender can answer, which itself depends on
    /// the limit. So `rate` is steered from round to round, and rounds that miss are run again.
    fn round(self, contender: &dyn Contender, threads: usize, rate: &mut f64) -> Round {
        let (limit, granted) = match self {
            Self::Granted => (Limit::GRANTING, 0.9999..=1.0),
            Self::Refused => (Limit::REFUSING, 0.0..=0.0),
            Self::Overloaded => (Limit::near(*rate), 0.4..=0.6),
            // On cores that are far apart, governor can be too slow to reach the limit.
            Self::At20Million if contender.name() == BASELINE => (Limit::near(2e7), 0.0..=1.0),
            Self::At20Million => (Limit::near(2e7), 0.0..=0.9),
        };
        let (mut round, mut misses) = (contender.round(limit, threads), 0);
        while !granted.contains(&round.granted_share()) {
            let (name, share) = (contender.name(), round.granted_share());
            assert!(self == Self::Overloaded && misses < 200, "{name}, {self:?}: granted {share}");
            // In finer and finer steps, as the share can fall steeply with the rate.
            *rate *= (0.5 / share).clamp(0.25, 4.0).powf(0.5 / f64::from(1 + misses % 12));
            (round, misses) = (contender.round(Limit::near(*rate), threads), misses + 1);
        }
        round
    }
}

/// Each contender's rounds. They take turns, so that a drift in the machine's speed hits all alike.
struct Column(Vec<Vec<Round>>);

impl Column {
    fn measure(contenders: &[Box<dyn Contender>], load: Load, threads: usize) -> Self {
        let mut rates = vec![1e7; contenders.len()];
        let mut rounds = vec![Vec::new(); contenders.len()];
        for index in (0..contenders.len()).cycle().take(ROUNDS * contenders.len()) {
            rounds[index].push(load.round(&*contenders[index], threads, &mut rates[index]));
        }
        Self(rounds)
    }

    /// Millions of calls per second, and the ratio to `baseline` in the same turn.
    fn speed(&self, row: usize, baseline: usize) -> (f64, f64) {
        let speeds = |row: usize| self.0[row].iter().map(Round::calls_per_second);
        let ratios = speeds(row).zip(speeds(baseline)).map(|(own, baseline)| own / baseline);
        (median(speeds(row)) / 1e6, median(ratios))
    }
}

fn threads_title(threads: usize) -> String {
    format!("{threads} thread{}", if threads == 1 { "" } else { "s" })
}

/// Publishes the table for `load`, and returns its columns.
fn throughput(contenders: &[Box<dyn Contender>], load: Load, threads: &[usize]) -> Vec<Column> {
    let baseline = contenders.iter().position(|it| it.name() == BASELINE).unwrap();
    let columns: Vec<_> = threads.iter().map(|&it| Column::measure(contenders, load, it)).collect();
    let cell = |(millions, ratio)| format!("{millions:.1} ({ratio:.2}x)");
    let cells = |index| columns.iter().map(move |column| cell(column.speed(index, baseline)));
    let rows: Vec<_> =
        contenders.iter().enumerate().map(|(at, it)| row(it.name(), cells(at))).collect();
    let name = format!("{load:?}").to_lowercase();
    publish(&name, &row(&name, threads.iter().copied().map(threads_title)), &rows);

    if load == Load::Granted {
        // The last row is the bare clock read.
        let names: Vec<_> = contenders[..contenders.len() - 1].iter().map(|it| it.name()).collect();
        let panel = |index: usize| chart::Panel {
            title: threads_title(threads[index]),
            bars: (0..names.len()).map(|row| columns[index].speed(row, baseline)).collect(),
        };
        let title = "Millions of grants per second on one limiter, and the ratio to governor";
        chart::publish(title, &names, &[0, 1].map(panel));
    }
    columns
}

fn fairness(contenders: &[Box<dyn Contender>], two_threads: &Column) {
    const PERCENTILES: [f64; 4] = [50.0, 99.0, 99.9, 99.99];
    let measure = |(contender, rounds): (&Box<dyn Contender>, &Vec<Round>)| {
        let percentiles = |sorted: Vec<u64>| {
            PERCENTILES.map(|it| sorted[(sorted.len() as f64 * it / 100.0) as usize])
        };
        let runs: Vec<_> = (0..5).map(|_| percentiles(contender.latencies(2))).collect();
        let latency = |index: usize| median(runs.iter().map(|run| run[index] as f64)).to_string();
        let share = 100.0 * median(rounds.iter().map(Round::smallest_share));
        let shares = format!("{share:.0}% / {:.0}%", 100.0 - share);
        row(contender.name(), (0..PERCENTILES.len()).map(latency).chain([shares]))
    };
    let rows: Vec<_> = contenders.iter().zip(&two_threads.0).map(measure).collect();
    let titles = PERCENTILES.map(|it| format!("p{it}")).into_iter().chain(["shares".to_owned()]);
    publish("latency", &row("ns per grant, 2 threads", titles), &rows);
}

fn accuracy() {
    let measure = |(name, build)| {
        let cell =
            |(_, permits, period, weight)| match accuracy::error(build, permits, period, weight) {
                Some(error) if error.abs() < 0.005 => "0".to_owned(),
                Some(error) => format!("{error:+.2}%"),
                None => "can't be set".to_owned(),
            };
        row(name, accuracy::RATES.map(cell))
    };
    let header = row("rate error", accuracy::RATES.map(|rate| rate.0.to_owned()));
    publish("accuracy", &header, &accuracy::LIBRARIES.map(measure));
}

fn main() {
    if !bench::is_bench_run() {
        return;
    }
    let cores = bench::CORES.len();
    let doublings = (0..=cores.ilog2()).map(|power| 1 << power);
    let threads = Vec::from_iter(doublings.chain([2, 8, cores]).collect::<BTreeSet<_>>());

    let sharded = Vec::from_iter(
        contenders::all()
            .into_iter()
            .filter(|it| ["nextfree Sharded", BASELINE].contains(&it.name())),
    );
    beside_governor("at-20m", "calls at 20M/s", &sharded, Load::At20Million);
    beside_governor("clocks", "granted", &contenders::on_the_os_clock(), Load::Granted);

    let mut contenders = contenders::all();
    contenders.push(contenders::clock_read());
    let granted = throughput(&contenders, Load::Granted, &threads);
    let [alone, paired] = [0, 1].map(|at| granted[at].speed(contenders.len() - 1, 0).0);
    assert!(paired > 1.7 * alone, "two threads did not run in parallel");
    fairness(&contenders, &granted[1]);

    contenders.pop();
    throughput(&contenders, Load::Refused, &threads);
    // It grants everything above 8.4 million a second, so it can't be overloaded at its speed.
    contenders.retain(|it| it.name() != "gardal");
    // Its calls go ten times as fast when it refuses, so no rate gives it an even share.
    contenders.retain(|it| !it.name().contains("Sharded"));
    throughput(&contenders, Load::Overloaded, &threads);
    accuracy();
}

/// Publishes a table for one and two threads, with ratios to the last contender.
fn beside_governor(name: &str, title: &str, contenders: &[Box<dyn Contender>], load: Load) {
    let columns = [1, 2].map(|threads| Column::measure(contenders, load, threads));
    let cells = |index| {
        let speeds = columns.each_ref().map(|column| column.speed(index, contenders.len() - 1));
        speeds.map(|(millions, ratio)| format!("{millions:.1} ({ratio:.2}x)"))
    };
    let rows =
        Vec::from_iter(contenders.iter().enumerate().map(|(at, it)| row(it.name(), cells(at))));
    publish(name, &row(title, [1, 2].map(threads_title)), &rows);
}
