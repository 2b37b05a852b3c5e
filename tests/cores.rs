//! The backoff under more cores than the machine has, in a seeded simulation.

use nextfree_support::cache_line::{Setup, simulate};

/// Nanoseconds to compute and to transfer: a quick policy and a slow one, on near cores and far.
const MACHINES: [(f64, f64); 4] = [(11.0, 25.0), (11.0, 100.0), (35.0, 25.0), (35.0, 100.0)];

#[test]
fn throughput_does_not_collapse_and_no_core_starves() {
    for (compute, transfer) in MACHINES {
        for (cores, slowness) in [(2, 2.0), (16, 1.0), (16, 2.0), (128, 2.0)] {
            let setup =
                Setup { cores, compute, slowness, between_calls: 1.0, transfer, duration: 1e7 };
            let outcome = simulate(setup);
            // A grant needs two transfers even if it wins at once.
            let without_races = 1e3 / (compute + 2.0 * transfer);
            assert!(outcome.grants > without_races / 2.0, "{outcome:?} for {setup:?}");
            assert!(
                outcome.least_share > 0.1 && outcome.slowest < 5e6,
                "{outcome:?} for {setup:?}"
            );
        }
    }
}

#[test]
fn calls_that_are_far_apart_cost_two_transfers() {
    let setup = Setup {
        cores: 32,
        compute: 10.0,
        slowness: 1.0,
        between_calls: 1e6,
        transfer: 50.0,
        duration: 1e8,
    };
    let outcome = simulate(setup);
    assert!((100.0..120.0).contains(&outcome.mean), "{outcome:?}");
}
