//! When a table forgets keys, how many it holds, and in which order it pushes them out.

use std::collections::BTreeMap;

use nextfree::{Bucket, Keyed, Policy, Rate};
use nextfree_support::*;

use crate::{HOUR, quotas, table};

fn hourly(limit: u64) -> Bucket {
    Bucket::new(Rate::per_hour(limit), limit)
}

fn take(keyed: &Keyed<u64>, keys: std::ops::Range<u64>, permits: u64) {
    keys.for_each(|key| keyed.key(&key).try_acquire(permits).unwrap());
}

/// At the smaller sizes the pages are just about to be split.
#[test]
fn it_holds_max_keys_and_at_most_two_percent_more() {
    for max_keys in [831, 1_663, 4_000] {
        let keyed = table(hourly(10)).0.max_keys(max_keys as usize);
        take(&keyed, 0..max_keys, 1);
        assert_eq!((keyed.len() as u64, keyed.evicted()), (max_keys, 0));
        take(&keyed, max_keys..max_keys * 9 / 8, 1);
        let len = keyed.len() as u64;
        assert!((max_keys..=max_keys * 102 / 100).contains(&len), "{len} of {max_keys}");
    }
}

#[test]
fn refilled_keys_are_not_forgotten_while_there_is_room() {
    let (keyed, clock) = table(hourly(10));
    for key in 0..20 {
        keyed.key(&key).try_acquire(1).unwrap();
        clock.advance(2 * HOUR);
    }
    assert_eq!(keyed.len(), 20);
}

#[test]
fn a_trickle_of_one_off_keys_does_not_grow_a_table() {
    let (keyed, clock) = table(hourly(10));
    for first in (0..1_500).step_by(50) {
        take(&keyed, first..first + 50, 1);
        clock.advance(HOUR);
        assert!(keyed.len() <= 500, "{keyed:?}");
    }
}

#[test]
fn refilled_keys_give_way_before_any_in_use_whatever_their_page_or_policy() {
    for (max_keys, tiers) in [(1_000, 0), (1_000, 12), (120, 12), (120, 11), (120, 10)] {
        let (keyed, clock) = table(hourly(10));
        let keyed = keyed.max_keys(max_keys as usize);
        for key in 0..3 * max_keys {
            if key % max_keys == 0 {
                clock.advance(2 * HOUR);
            }
            let on_tier = |tier| keyed.key(&key).with_policy(hourly(11 + tier)).unwrap();
            key.checked_rem(tiers).map_or(keyed.key(&key), on_tier).try_acquire(1).unwrap();
        }
        assert_eq!(keyed.evicted(), 0, "{max_keys} keys on {tiers} tiers");
    }
}

#[test]
fn above_max_keys_a_newcomer_takes_one_place_or_those_that_have_refilled() {
    let (keyed, clock) = table(hourly(10));
    take(&keyed, 0..1_000, 1);
    let keyed = keyed.max_keys(10);
    take(&keyed, 1_000..1_005, 1);
    assert_eq!((keyed.len(), keyed.evicted()), (1_000, 5));
    clock.advance(HOUR);
    take(&keyed, 2_000..2_001, 1);
    assert_eq!((keyed.key(&2_000).available(), keyed.evicted()), (9, 5));
    assert!(keyed.len() < 1_000);
}

#[test]
fn the_key_that_goes_is_the_lightest_by_now() {
    const LIMIT: u64 = 10_000;
    let (keyed, mut random) = (table(hourly(LIMIT)).0.max_keys(64), Random(1));
    let mut used = BTreeMap::new();
    for newcomer in 0..400 {
        let permits = 1 + random.below(1_000);
        keyed.key(&newcomer).try_acquire(permits).unwrap();
        if used.len() == 64 {
            let least = *used.values().min().unwrap();
            used.retain(|key, it| *it > least || keyed.key(key).available() < LIMIT as i64);
            assert_eq!(used.len(), 63, "for {newcomer}");
        }
        used.insert(newcomer, permits);
        let (key, lightest) = used.iter_mut().min_by_key(|it| *it.1).unwrap();
        *lightest += keyed.key(key).try_acquire_up_to(random.pick(&[0, 1, 5, 500]));
    }
}

#[test]
fn use_from_before_an_unlimited_plan_weighs_as_much_as_it_did() {
    let keyed = table(hourly(10)).0.max_keys(3);
    (5..8).for_each(|used| keyed.key(&used).try_acquire(used).unwrap());
    keyed.key(&6).with_policy(Bucket::new(Rate::UNLIMITED, 1)).unwrap().try_acquire(1).unwrap();
    for (newcomer, left) in (100..).zip([[10, 4, 3], [10, 10, 3], [10, 10, 10]]) {
        keyed.key(&newcomer).try_acquire(10).unwrap();
        assert_eq!([5, 6, 7].map(|key| keyed.key(&key).available()), left);
    }
}

#[test]
fn the_shortest_pause_outlasts_the_deepest_debt() {
    let keyed = table(bucket(1_000_000, 1)).0.max_keys(2);
    keyed.key(&1).pause_for(nanos(10));
    let _ = keyed.key(&2).reserve(100_000_000_000_000);
    keyed.key(&3).try_acquire(1).unwrap();
    assert_eq!([1, 2].map(|key| keyed.key(&key).wait_time(1)), [nanos(10), nanos(0)]);
}

#[test]
fn a_pause_that_is_over_holds_no_place() {
    for policy in quotas(10, HOUR) {
        let (keyed, clock) = table(policy);
        let keyed = keyed.max_keys(2);
        keyed.key(&1).pause_for(secs(1));
        keyed.key(&2).try_acquire(1).unwrap();
        clock.advance(secs(2));
        keyed.key(&3).try_acquire(1).unwrap();
        assert_eq!((keyed.key(&2).available(), keyed.evicted()), (9, 0), "{policy:?}");
    }
}

#[test]
fn a_refused_newcomer_gets_only_a_free_place_and_only_for_its_own_policy() {
    let own = Policy::from(hourly(5));
    for policy in quotas(10, HOUR) {
        let keyed = table(policy).0.max_keys(2);
        keyed.key(&1).try_acquire(11).unwrap_err();
        assert!(keyed.is_empty(), "{policy:?}");
        keyed.key(&1).try_acquire(1).unwrap();
        let on_own = |key| keyed.key(&key).with_policy(own).unwrap();
        on_own(2).try_acquire(6).unwrap_err();
        assert_eq!(keyed.key(&2).policy(), own);
        on_own(2).try_acquire(1).unwrap();
        on_own(3).try_acquire(6).unwrap_err();
        assert_eq!(keyed.key(&3).policy(), policy);
        assert_eq!((keyed.len(), keyed.evicted()), (2, 0), "{policy:?}");
    }
}

#[test]
fn forgotten_keys_earn_no_time_twice_after_the_table_has_grown() {
    let (keyed, clock) = table(hourly(10));
    clock.set(HOUR);
    take(&keyed, 0..100, 10);
    clock.set(3 * HOUR);
    take(&keyed, 100..700, 1);
    assert_eq!(keyed.len(), 600);
    clock.set(HOUR);
    assert!((0..100).all(|key| keyed.key(&key).try_acquire(1).is_err()));
}
