//! A `Limiter` that is saved or restored while it is in use.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use nextfree_loom::{Limiter, ManualClock, Policy, Rate, Snapshot, Window};

use crate::harness::{Op, Outcome, Scenario, report};
use crate::limiter::{Kind, booked, done, firm, secs, tried};

struct Subject {
    limiter: Limiter,
    /// From when it had booked three permits more.
    saved: Snapshot,
}

type Call = Op<Subject>;

const TRY: Call = Op("try two", |it| tried(it.limiter.try_acquire(2)));
const RESERVE: Call = Op("reserve", |it| booked(Ok(it.limiter.reserve(3))));
const REFUND: Call = Op("refund", |it| done(|| it.limiter.refund(1)));
const RESTORE: Call = Op("restore", |it| done(|| it.limiter.restore(&it.saved).unwrap()));
const SNAPSHOT: Call = Op("snapshot", |it| {
    let mut hasher = DefaultHasher::new();
    format!("{:?}", it.limiter.snapshot()).hash(&mut hasher);
    firm(hasher.finish())
});

const RATE: Rate = Rate::new(6, secs(64));

fn with_a_ticket() -> impl Iterator<Item = Policy> {
    Kind::ALL.map(|kind| kind.policy(2, 6)).into_iter().chain([Window::fixed(RATE).into()])
}

/// It has booked a permit twice. If those are seconds `apart`, a log has a closed entry too.
fn scenario(policy: Policy, apart: u64, threads: [&[Call]; 2]) -> Scenario<Subject> {
    let build = move || {
        let clock = ManualClock::new();
        let limiter = Limiter::with_clock(policy, &clock).unwrap();
        let _ = limiter.reserve(1);
        clock.advance(secs(apart));
        let _ = limiter.reserve(4);
        let saved = limiter.snapshot();
        limiter.refund(3);
        clock.advance(secs(apart));
        Subject { limiter, saved }
    };
    Scenario {
        name: format!("{policy:?}"),
        build: Arc::new(build),
        threads: threads.map(<[_]>::to_vec).into(),
        probe: |it| vec![it.limiter.available().into(), it.limiter.wait_time(6).as_nanos() as i128],
        bound: Some(1),
    }
}

#[test]
fn a_snapshot_is_of_one_instant() {
    let takers: [&[_]; 3] = [&[TRY], &[RESERVE], &[REFUND]];
    let check = |policy| {
        takers.map(|taker| scenario(policy, 1, [taker, &[SNAPSHOT]]).stalling_anywhere().check())
    };
    report("snapshots", with_a_ticket().chain([Window::sliding(RATE).into()]).flat_map(check));
}

#[test]
fn a_restore_is_one_step() {
    let check = |policy| {
        [TRY, RESERVE, REFUND]
            .map(|op| scenario(policy, 1, [&[op], &[RESTORE]]).stalling_anywhere().check())
    };
    report("restores", with_a_ticket().flat_map(check));
}

/// A log is replaced entry by entry, and refuses tries meanwhile. The snapshot leaves one permit.
#[test]
fn a_log_that_is_being_restored_is_never_found_empty() {
    const TAKE_ALL: Call = Op("take all", |it| firm(it.limiter.try_acquire_up_to(9)));
    let scenario = |taker| scenario(Window::sliding(RATE).into(), 0, [taker, &[RESTORE]]);
    let restored = scenario(&[]).sequential().pop_first().unwrap();
    let refused = Outcome { answers: vec![vec![firm(0)]; 2], ..restored };
    report("restores of a log", [scenario(&[TAKE_ALL]).check_allowing([refused].into())]);
}
