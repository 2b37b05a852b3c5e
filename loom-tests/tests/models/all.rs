//! `All`: each member ends up charged for exactly the calls that were granted.

use std::collections::BTreeSet;
use std::sync::Arc;

use nextfree_loom::{All, Bucket, Keyed, Limit, Limiter, ManualClock, Rate, Sharded, Window};

use crate::harness::{Op, Scenario, report};
use crate::limiter::{Kind, Start, build, describe, firm};
use crate::own::Own;
use crate::sharded::{CAPACITY, as_thread};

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

/// One limit of each kind.
struct Mixed {
    members: [Box<dyn Limit + Send>; 5],
    /// The last of the `All`, which alone has just one permit.
    scarce: usize,
}

impl Mixed {
    fn new(scarce: usize) -> Self {
        // 20 are enough for a shard to draw a batch.
        let (clock, permits) = (ManualClock::new(), |member| if member == scarce { 1 } else { 20 });
        let bucket = |member| Bucket::new(Rate::per_second(1), permits(member));
        let shared_out = Bucket::new(Rate::per_second(1), CAPACITY).starting_with(permits(3));
        let members: [Box<dyn Limit + Send>; 5] = [
            Box::new(Limiter::with_clock(bucket(0), &clock).unwrap()),
            Box::new(Arc::new(Keyed::<u8>::with_clock(bucket(1), &clock).unwrap()).owned_key(&0)),
            Box::new(
                Limiter::with_clock(Window::sliding(Rate::per_day(permits(2))), &clock).unwrap(),
            ),
            Box::new(Sharded::with_clock(shared_out, &clock).unwrap()),
            Box::new(Own::new(permits(4), &clock)),
        ];
        Self { members, scarce }
    }
}

/// Each kind in turn loses its only permit to another caller, so that the other four are rolled back.
#[test]
fn members_of_every_kind_are_charged_all_or_none() {
    // Each call is that of a thread which then ends, so no permit stays in a shard.
    const ALL: Op<Mixed> = Op("all", |it| {
        let members = [1, 2, 3, 4, 5].map(|place| &it.members[(it.scarce + place) % 5]);
        firm(as_thread(&mut Default::default(), || All::new(members).try_acquire(1).is_ok()))
    });
    const SCARCE: Op<Mixed> = Op("the scarce one", |it| {
        firm(as_thread(&mut Default::default(), || it.members[it.scarce].try_acquire(1).is_ok()))
    });
    let check = |scarce| {
        let scenario = Scenario {
            name: format!("All of every kind, of which member {scarce} is scarce"),
            build: Arc::new(move || Mixed::new(scarce)),
            threads: vec![vec![ALL], vec![SCARCE]],
            probe: |it| it.members.iter().map(|it| it.try_acquire_up_to(99).into()).collect(),
            bound: Some(1),
        };
        scenario.stalling_anywhere().check()
    };
    report("all, every kind", (0..5).map(check));
}
