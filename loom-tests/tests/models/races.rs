//! The plainest races, with their outcomes spelled out.

use std::sync::Arc;
use std::time::Duration;

use nextfree_loom::{Bucket, Bursty, Limiter, ManualClock, Policy, Rate, WarmingUp};

use crate::harness::{explore, report, spawn};

/// Each policy at one permit a second, with one permit ready.
fn policies() -> [Policy; 4] {
    let rate = Rate::per_second(1);
    [
        Bursty::new(rate).into(),
        WarmingUp::new(rate, Duration::ZERO).into(),
        Bucket::new(rate, 1).into(),
        Bucket::new(rate, 1).stepped().into(),
    ]
}

/// Every value that `scenario` returns in some interleaving.
fn outcomes<T: Ord + Send + 'static>(policy: Policy, scenario: fn(Arc<Limiter>) -> T) -> Vec<T> {
    let run = move || scenario(Arc::new(Limiter::with_clock(policy, ManualClock::new()).unwrap()));
    let (seen, executions) = explore(Some(1), run);
    report("races", [executions]);
    seen.into_iter().collect()
}

#[test]
fn exactly_one_racing_taker_gets_the_last_permit() {
    for policy in policies() {
        let seen = outcomes(policy, |limiter| {
            let other = Arc::clone(&limiter);
            let other = spawn(move || other.try_acquire(1).is_ok());
            (limiter.try_acquire(1).is_ok(), other.join().unwrap())
        });
        assert_eq!(seen, [(false, true), (true, false)], "{policy:?}");
    }
}

/// An empty bucket has the same ticket at every rate, so only the masks tell the versions apart.
#[test]
fn a_taker_that_stalls_through_two_changes_pays_its_permits() {
    let seen = outcomes(Bucket::new(Rate::per_second(1), 1).starting_with(0).into(), |limiter| {
        let other = Arc::clone(&limiter);
        let changer = spawn(move || {
            [2, 4].iter().for_each(|&rate| other.set_rate(Rate::per_second(rate)).unwrap());
        });
        let _ = limiter.reserve(4);
        changer.join().unwrap();
        limiter.available()
    });
    assert_eq!(seen, [-4]);
}
