//! `All`: each member ends up charged for exactly the calls that were granted.

use std::collections::BTreeSet;
use std::sync::Arc;

use nextfree_loom::{All, Limiter, ManualClock};

use crate::harness::{Op, Scenario, report};
use crate::limiter::{Kind, Start, build, describe, firm};

/// Two limiters with one permit each.
struct Subject([(Limiter, ManualClock); 2]);

const BOTH: Op<Subject> =
    Op("both", |Subject([a, b])| firm(All::new((&a.0, &b.0)).try_acquire(1).is_ok()));
const REVERSED: Op<Subject> =
    Op("reversed", |Subject([a, b])| firm(All::new((&b.0, &a.0)).try_acquire(1).is_ok()));
const FIRST: Op<Subject> = Op("first", |Subject([a, _])| firm(a.0.try_acquire(1).is_ok()));
const SECOND: Op<Subject> = Op("second", |Subject([_, b])| firm(b.0.try_acquire(1).is_ok()));

fn scenario(kind: Kind, threads: &[&[Op<Subject>]]) -> Scenario<Subject> {
    let member = move |_| {
        let built = build(kind, Start::NearlyEmpty);
        (built.limiter, built.clock)
    };
    Scenario {
        name: format!("All of {kind:?}"),
        build: Arc::new(move || Subject(std::array::from_fn(member))),
        threads: threads.iter().map(|ops| ops.to_vec()).collect(),
        probe: |it| it.0.iter().flat_map(|(limiter, clock)| describe(limiter, clock)).collect(),
        bound: None,
    }
}

#[test]
fn a_lost_race_is_rolled_back_whole() {
    let check =
        |kind| [BOTH, FIRST, SECOND].map(|other| scenario(kind, &[&[BOTH], &[other]]).check());
    report("all, two threads", Kind::ALL.into_iter().flat_map(check));
}

/// Until the rollback, the permit is missing: so callers can be refused who otherwise wouldn't be.
#[test]
fn a_racing_caller_can_see_a_charge_that_is_then_rolled_back() {
    let check = |kind, other: &[Op<Subject>], extra: &[i128], alike: &[Op<Subject>]| {
        let raced = scenario(kind, &[&[BOTH], other]);
        let (seen, executions) = raced.raced();
        let sequential = raced.sequential();
        assert!(seen.is_superset(&sequential), "{raced}: an order was missed");
        let surprises: BTreeSet<_> = (seen.difference(&sequential))
            .map(|it| {
                (Vec::from_iter(it.answers.concat().iter().map(|it| it.firm)), it.state.clone())
            })
            .collect();
        let state = scenario(kind, &[alike]).sequential().pop_first().unwrap().state;
        assert_eq!(surprises, BTreeSet::from([(extra.to_vec(), state)]), "{raced}");
        executions
    };
    let both = |kind| {
        [
            check(kind, &[REVERSED], &[0, 0], &[]),
            check(kind, &[SECOND, FIRST], &[0, 1, 0], &[SECOND]),
        ]
    };
    report("all, rollbacks", Kind::ALL.into_iter().flat_map(both));
}
