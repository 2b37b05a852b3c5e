//! `Sharded`. It may refuse while permits are in flight, so the claims are about totals.

use std::sync::Arc;

use nextfree_loom::{Bucket, ManualClock, Rate, Sharded};

use crate::harness::{Op, Outcome, Scenario, pairs, report};
use crate::limiter::{done, estimate, firm, secs};

/// The smallest that is split: two stocks of 8, and 496 in the central bucket.
const CAPACITY: i128 = 512;
const CENTRAL: u64 = 496;

struct Subject {
    limit: Sharded,
    clock: ManualClock,
}

/// Answers with the permits granted, negated if they were given back.
fn take<const PERMITS: u64>(it: &Subject) -> crate::harness::Answer {
    firm(it.limit.try_acquire(PERMITS).map_or(0, |()| PERMITS))
}

const ONE: Op<Subject> = Op("try 1", take::<1>);
const TEN: Op<Subject> = Op("try 10", take::<10>);
const MOST: Op<Subject> = Op("try 480", take::<480>);
const AVAILABLE: Op<Subject> = Op("available", |it| estimate(it.limit.available()));
const REFUND: Op<Subject> = Op("refund", |it| {
    it.limit.refund(3);
    firm(-3)
});
const IDLE: Op<Subject> = Op("idle", |it| done(|| it.clock.advance(secs(10_000))));
const DRAIN: Op<Subject> = Op("drain", |it| {
    let take_all = |permits| {
        (0..).take_while(|_| it.limit.try_acquire(permits).is_ok()).count() as u64 * permits
    };
    firm([CENTRAL, 8].map(take_all).iter().sum::<u64>())
});

/// `start` permits, less the `spent` that were then taken one request at a time.
fn scenario(start: u64, spent: &'static [u64], threads: &[&[Op<Subject>]]) -> Scenario<Subject> {
    let build = move || {
        let clock = ManualClock::new();
        let bucket = Bucket::new(Rate::per_second(1), CAPACITY as u64).starting_with(start);
        let limit = Sharded::with_clock(bucket, &clock).unwrap();
        spent.iter().for_each(|&permits| limit.try_acquire(permits).unwrap());
        Subject { limit, clock }
    };
    Scenario {
        name: format!("{start} less {spent:?}"),
        build: Arc::new(build),
        threads: threads.iter().map(|ops| ops.to_vec()).collect(),
        probe: |it| {
            let left = it.limit.available();
            let reachable = it.limit.try_acquire((left as u64).min(CENTRAL)).is_ok();
            vec![left.into(), reachable.into()]
        },
        bound: None,
    }
}

/// The permits granted and not given back.
fn granted(outcome: &Outcome) -> i128 {
    outcome.answers.iter().flatten().map(|answer| answer.firm).sum()
}

#[test]
fn no_pair_of_calls_makes_or_loses_a_permit() {
    // The stocks are empty, both full, or the only permits left.
    let starts: [(u64, &[u64]); 4] = [(490, &[]), (12, &[]), (512, &[20]), (512, &[496, 5])];
    let check = |(start, spent): (u64, &'static [u64]), [a, b]: [Op<Subject>; 2]| {
        // Two that both gather from every stock would take half a million executions.
        let bound = Some(if [a.0, b.0] == [MOST.0; 2] { 1 } else { 2 });
        let scenario = Scenario { bound, ..scenario(start, spent, &[&[a], &[b]]) };
        let (seen, executions) = scenario.raced();
        let balance = i128::from(start - spent.iter().sum::<u64>());
        for outcome in &seen {
            assert_eq!(outcome.state, [balance - granted(outcome), 1], "{scenario}: {outcome:?}");
            // It can count the permits in flight twice or not at all, and no others.
            let is_near = |counted: i128| (counted - balance).abs() <= granted(outcome).abs() + 16;
            let mut answers = [a, b].into_iter().zip(outcome.answers.iter().flatten());
            let counted_well = answers.all(|(op, it)| op.0 != AVAILABLE.0 || is_near(it.estimate));
            assert!(counted_well, "{scenario}: {outcome:?}");
        }
        assert!(seen.is_superset(&scenario.sequential()), "{scenario}: an order was missed");
        executions
    };
    let ops = [ONE, TEN, MOST, AVAILABLE, REFUND];
    report(
        "sharded pairs",
        starts.into_iter().flat_map(|it| pairs(&ops).map(move |pair| check(it, pair))),
    );
}

#[test]
fn with_plenty_of_permits_nobody_is_refused() {
    let cases: [(_, &[&[_]]); 2] =
        [(2, &[&[ONE, ONE], &[ONE, TEN]]), (1, &[&[ONE], &[ONE], &[ONE]])];
    let check =
        |(bound, threads)| Scenario { bound: Some(bound), ..scenario(100, &[], threads) }.check();
    report("sharded, plenty", cases.map(check));
}

/// One thread stalls with permits in flight, while the bucket refills and the other restocks.
#[test]
fn permits_in_flight_count_toward_the_capacity() {
    let check = |(start, spent, stalled): (u64, &'static [u64], Op<Subject>)| {
        let threads: [&[_]; 2] = [&[stalled], &[IDLE, TEN, IDLE, DRAIN]];
        let (seen, executions) =
            Scenario { bound: Some(1), ..scenario(start, spent, &threads) }.raced();
        let burst = |it: &Outcome| it.answers[1][3].firm + it.state[0];
        assert!(seen.iter().all(|it| burst(it) <= CAPACITY), "{seen:?}");
        assert!(seen.iter().any(|it| burst(it) > CENTRAL.into()), "the stocks were never used");
        executions
    };
    let cases: [(_, &[_], _); 2] = [(100, &[], ONE), (512, &[496], TEN)];
    report("sharded, in flight", cases.map(check));
}
