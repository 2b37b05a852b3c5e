//! Which key a full table pushes out, when they are on policies of different kinds.

use nextfree::{Bucket, Bursty, Key, Keyed, ManualClock, Policy, Rate, WarmingUp};
use nextfree_support::*;

use crate::both;

/// Whether a key on `policy` that has been through `history` outlasts one that has used `percent`
/// of its bucket.
fn outlasts(policy: Policy, history: fn(Key<'_, u8, u8>, &ManualClock), percent: u64) -> bool {
    let clock = ManualClock::new();
    let table = Bucket::new(Rate::per_day(100), 100);
    let keyed = Keyed::<u8>::with_clock(table, &clock).unwrap().max_keys(2);
    history(keyed.key(&0).with_policy(policy).unwrap(), &clock);
    let _ = [1, 2].map(|key| keyed.key(&key).reserve(percent));
    assert_eq!(keyed.evicted(), 1);
    keyed.key(&0).policy() == policy
}

#[test]
fn with_no_burst_any_use_ranks_as_a_debt() {
    let even = Bursty::new(Rate::per_second(1)).max_burst(secs(0)).into();
    let history = |key: Key<'_, u8, u8>, clock: &ManualClock| {
        key.try_acquire(1).unwrap();
        clock.advance(millis(500));
    };
    assert_eq!([100, 200].map(|it| outlasts(even, history, it)), [true, false]);
}

#[test]
fn warmth_ranks_as_light_use() {
    let warming = WarmingUp::new(Rate::per_second(10), secs(10)).into();
    let history = |key: Key<'_, u8, u8>, clock: &ManualClock| {
        key.try_acquire(200).unwrap();
        clock.advance(key.wait_time(1) + secs(5));
    };
    assert_eq!([10, 40].map(|it| outlasts(warming, history, it)), [true, false]);
}

#[test]
fn a_sliding_window_ranks_by_what_has_yet_to_come_back() {
    let history = |key: Key<'_, u8, u8>, clock: &ManualClock| {
        key.try_acquire(10).unwrap();
        clock.advance(secs(60));
        key.try_acquire(2).unwrap();
    };
    assert_eq!([10, 30].map(|it| outlasts(both(10)[0].into(), history, it)), [true, false]);
}
