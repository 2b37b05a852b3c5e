//! Runs calls on racing threads, and compares what happens with running them one at a time.
//!
//! A layer plugs in with a function that builds its subject, its calls as [`Op`]s, and a probe
//! that describes its final state.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use nextfree_loom::Limiter;

/// What a call returned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Answer {
    /// Grants, refusals and booked waits.
    pub firm: i128,
    /// `available`, `wait_time` and `retry_after`, which are exact only when nothing else runs.
    pub estimate: i128,
}

pub struct Op<S>(pub &'static str, pub fn(&S) -> Answer);

impl<S> Clone for Op<S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S> Copy for Op<S> {}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Outcome {
    /// For each thread, the answers to its calls.
    pub answers: Vec<Vec<Answer>>,
    pub state: Vec<i128>,
}

impl Outcome {
    /// The sum of the firm answers, for calls that answer with the permits that they got.
    pub fn granted(&self) -> i128 {
        self.answers.iter().flatten().map(|answer| answer.firm).sum()
    }

    fn firm(&self) -> (Vec<i128>, &[i128]) {
        (self.answers.iter().flatten().map(|answer| answer.firm).collect(), &self.state)
    }

    /// Each call's estimate, with the firm answer that it came with.
    fn estimates(&self) -> impl Iterator<Item = (usize, Answer)> {
        self.answers.iter().flatten().copied().enumerate()
    }
}

pub struct Scenario<S> {
    pub name: String,
    pub build: Arc<dyn Fn() -> S + Send + Sync>,
    pub threads: Vec<Vec<Op<S>>>,
    pub probe: fn(&S) -> Vec<i128>,
    /// The most preemptions in one execution.
    pub bound: Option<usize>,
}

/// loom's usual stack is too small for a build without optimisation, which the seeded faults use.
/// Larger ones double the time of a run.
const NEEDS_LARGE_STACKS: bool = matches!(env!("OPT_LEVEL").as_bytes(), b"0");

pub fn spawn<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> loom::thread::JoinHandle<T> {
    match NEEDS_LARGE_STACKS {
        true => loom::thread::Builder::new().stack_size(1 << 15).spawn(work).unwrap(),
        false => loom::thread::spawn(work),
    }
}

/// Every value that `run` returns under loom, and the number of executions.
pub fn explore<T: Ord + Send + 'static>(
    bound: Option<usize>,
    run: impl Fn() -> T + Send + Sync + 'static,
) -> (BTreeSet<T>, usize) {
    let record = Arc::new(Mutex::new((BTreeSet::new(), 0)));
    let shared = Arc::clone(&record);
    let mut builder = loom::model::Builder::new();
    // Whatever the environment says: loom passes silently when it hits one of these limits.
    (builder.max_duration, builder.max_permutations) = (None, None);
    (builder.preemption_bound, builder.max_branches) = (bound, 10_000);
    let run = Arc::new(run);
    builder.check(move || {
        Limiter::stall_anywhere(false);
        let run = Arc::clone(&run);
        let outcome = if NEEDS_LARGE_STACKS { spawn(move || run()).join().unwrap() } else { run() };
        let (seen, executions) = &mut *shared.lock().unwrap();
        seen.insert(outcome);
        *executions += 1;
    });
    std::mem::take(&mut *record.lock().unwrap())
}

impl<S: Send + Sync + 'static> Scenario<S> {
    /// Has it try a preemption before every access to an atomic.
    ///
    /// loom remembers only the last access to each. So by itself it doesn't stall a thread that has
    /// only loaded a word, for another that loads the word before it swaps it.
    pub fn stalling_anywhere(self) -> Self {
        let build = self.build;
        Self { build: Arc::new(move || (build(), Limiter::stall_anywhere(true)).0), ..self }
    }

    /// Asserts that every race ends like some sequential order, and that every such order was
    /// seen. An estimate may come from another order than the rest. Returns the executions.
    pub fn check(&self) -> usize {
        self.check_allowing(BTreeSet::new())
    }

    /// [`check`](Self::check), where a race may also end as one of `others`.
    pub fn check_allowing(&self, others: BTreeSet<Outcome>) -> usize {
        let (sequential, (seen, executions)) = (self.sequential(), self.raced());
        let estimates: BTreeSet<_> =
            sequential.union(&others).flat_map(Outcome::estimates).collect();
        for outcome in &seen {
            assert!(
                sequential.union(&others).any(|it| it.firm() == outcome.firm())
                    && outcome.estimates().all(|estimate| estimates.contains(&estimate)),
                "{self}: no sequential order gives\n{outcome:?}\nonly\n{sequential:?}",
            );
        }
        let missed: Vec<_> = sequential.difference(&seen).collect();
        assert!(missed.is_empty(), "{self}: loom never reached {missed:?}");
        executions
    }

    /// The outcomes of every order of whole calls that keeps each thread's own order.
    pub fn sequential(&self) -> BTreeSet<Outcome> {
        let turns =
            self.threads.iter().enumerate().flat_map(|(id, ops)| ops.iter().map(move |_| id));
        let run_in = |order: Vec<usize>| {
            let (build, threads, probe) = (self.build.clone(), self.threads.clone(), self.probe);
            let run = move || {
                let (subject, mut answers) = (build(), vec![Vec::new(); threads.len()]);
                for &id in &order {
                    let Op(_, call) = threads[id][answers[id].len()];
                    answers[id].push(call(&subject));
                }
                Outcome { answers, state: probe(&subject) }
            };
            explore(None, run).0
        };
        permutations(turns.collect()).into_iter().flat_map(run_in).collect()
    }

    /// The outcomes of the race, and the number of executions.
    ///
    /// loom can miss that a later thread could have gone before an earlier one's load, so the
    /// threads are started in every order.
    pub fn raced(&self) -> (BTreeSet<Outcome>, usize) {
        let (mut seen, mut executions) = (BTreeSet::new(), 0);
        for order in permutations((0..self.threads.len()).collect()) {
            let (build, threads, probe) = (self.build.clone(), self.threads.clone(), self.probe);
            let (outcomes, count) = explore(self.bound, move || {
                let subject = Arc::new(build());
                let work = |id: usize| {
                    let (subject, ops) = (Arc::clone(&subject), threads[id].clone());
                    move || ops.iter().map(|Op(_, call)| call(&subject)).collect()
                };
                let spawned: Vec<_> = order[1..].iter().map(|&id| (id, spawn(work(id)))).collect();
                let mut answers = vec![Vec::new(); threads.len()];
                answers[order[0]] = work(order[0])();
                for (id, thread) in spawned {
                    answers[id] = thread.join().unwrap();
                }
                Outcome { answers, state: probe(&subject) }
            });
            seen.extend(outcomes);
            executions += count;
        }
        (seen, executions)
    }
}

impl<S> std::fmt::Display for Scenario<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let names = |ops: &Vec<Op<S>>| ops.iter().map(|op| op.0).collect::<Vec<_>>().join(", ");
        let threads: Vec<_> = self.threads.iter().map(names).collect();
        write!(f, "{}: {}", self.name, threads.join(" | "))
    }
}

/// Every unordered pair of `ops`, each with itself too.
pub fn pairs<S>(ops: &[Op<S>]) -> impl Iterator<Item = [Op<S>; 2]> {
    ops.iter().enumerate().flat_map(|(index, &a)| ops[index..].iter().map(move |&b| [a, b]))
}

/// Runs `checks`, each of which returns its executions, and prints the totals.
pub fn report(name: &str, checks: impl IntoIterator<Item = usize>) {
    let counts: Vec<_> = checks.into_iter().collect();
    let executions: usize = counts.iter().sum();
    assert!(executions > counts.len(), "{name}: nothing raced");
    println!("{name}: {} scenarios, {executions} executions", counts.len());
}

fn permutations(items: Vec<usize>) -> BTreeSet<Vec<usize>> {
    let insert_everywhere = |orders: BTreeSet<Vec<usize>>, &item| {
        let grow = |order: Vec<usize>| {
            (0..=order.len()).map(move |at| [&order[..at], &[item], &order[at..]].concat())
        };
        orders.into_iter().flat_map(grow).collect()
    };
    items.iter().fold(BTreeSet::from([Vec::new()]), insert_everywhere)
}
