//! The plainest races, with their outcomes spelled out.

use std::sync::Arc;
use std::time::Duration;

use nextfree_loom::{Bucket, Bursty, Limiter, ManualClock, Policy, Rate, WarmingUp};

use crate::harness::explore;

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
    explore(None, run).0.into_iter().collect()
}

#[test]
fn exactly_one_racing_taker_gets_the_last_permit() {
    for policy in policies() {
        let seen = outcomes(policy, |limiter| {
            let other = Arc::clone(&limiter);
            let other = loom::thread::spawn(move || other.try_acquire(1).is_ok());
            (limiter.try_acquire(1).is_ok(), other.join().unwrap())
        });
        assert_eq!(seen, [(false, true), (true, false)], "{policy:?}");
    }
}

#[test]
fn a_taker_pays_the_old_rate_or_the_new_one() {
    for policy in policies() {
        let seen = outcomes(policy, |limiter| {
            let _ = limiter.reserve(1);
            let before = limiter.wait_time(1);
            let other = Arc::clone(&limiter);
            let taker = loom::thread::spawn(move || other.reserve(4));
            limiter.set_rate(Rate::per_second(2)).unwrap();
            taker.join().unwrap();
            limiter.set_rate(Rate::per_second(1)).unwrap();
            limiter.wait_time(1) - before
        });
        assert_eq!(seen, [2, 4].map(Duration::from_secs), "{policy:?}");
    }
}
