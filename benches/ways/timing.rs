//! Times the two halves of a row in turn.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nextfree_benches::race::{Round, median, together};
use nextfree_benches::report::row;

pub const ROUND: Duration = Duration::from_millis(40);
const ROUNDS: usize = 9;
/// Calls between two looks at the time.
pub const BATCH: u64 = 2_048;
/// How far the share of calls that are granted may be from what a row expects.
const TOLERANCE: f64 = 0.001;

/// Half of a row. It runs one round on so many threads, with a new subject.
pub type Side = Box<dyn Fn(usize) -> Round>;

/// A thread's calls, grants and time. A macro, so that `$call` can await.
macro_rules! timed {
    (|$number:ident| $call:expr) => {{
        let (start, mut calls, mut granted) = (std::time::Instant::now(), 0, 0);
        while start.elapsed() < $crate::timing::ROUND {
            for $number in calls..calls + $crate::timing::BATCH {
                granted += u64::from($call);
            }
            calls += $crate::timing::BATCH;
        }
        (calls, granted, start.elapsed())
    }};
}
pub(crate) use timed;

/// `call` is given the subject and the number of the call, and says whether it was granted.
pub fn calls<S: Sync>(
    build: impl Fn() -> S + 'static,
    call: impl Fn(&S, u64) -> bool + Sync + 'static,
) -> Side {
    side(build, move |subject| timed!(|number| call(black_box(subject), number)))
}

/// As [`calls`], inside a tokio runtime on the thread.
pub fn awaits<S: Sync>(
    build: impl Fn() -> S + 'static,
    call: impl AsyncFn(&S, u64) -> bool + Sync + 'static,
) -> Side {
    side(build, move |subject| {
        block_on(async { timed!(|number| call(black_box(subject), number).await) })
    })
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(future)
}

/// As [`calls`], in tasks that yield after each batch. tokio's workers aren't pinned.
pub fn in_tasks<S: Send + Sync + 'static>(
    build: fn() -> S,
    call: impl Fn(&S) -> bool + Copy + Send + 'static,
) -> Side {
    Box::new(move |_| {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
        let (subject, start) = (Arc::new(build()), Instant::now());
        let task = |subject: Arc<S>| async move {
            let (mut calls, mut granted) = (0, 0);
            while start.elapsed() < ROUND {
                granted += (0..BATCH).filter(|_| call(black_box(&subject))).count() as u64;
                calls += BATCH;
                tokio::task::yield_now().await;
            }
            (calls, granted)
        };
        let tasks = (0..8).map(|_| runtime.spawn(task(Arc::clone(&subject))));
        let counts = runtime.block_on(futures::future::try_join_all(tasks)).unwrap();
        let (calls, granted) = counts.into_iter().unzip();
        Round { calls, granted, elapsed: start.elapsed() }
    })
}

pub fn side<S: Sync>(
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

pub struct Table {
    pub filter: Option<String>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    /// Measures a row on one thread. `theirs` has a few words on what governor does.
    pub fn add(&mut self, name: &str, share: f64, ours: Side, theirs: (&str, Side)) {
        self.add_on(1, name, share, ours, theirs);
    }

    /// On several threads, the time of a call is the round's time over the calls of them all.
    pub fn add_on(
        &mut self,
        threads: usize,
        name: &str,
        share: f64,
        ours: Side,
        theirs: (&str, Side),
    ) {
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
