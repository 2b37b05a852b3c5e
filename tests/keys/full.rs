//! Who gets a place in a full table, and who loses one.

use nextfree::{Keyed, Policy};
use nextfree_support::*;

use crate::{HOUR, quotas, table};

/// A table of 1,000 whose keys have each used all of their 10.
fn spent(policy: Policy) -> Keyed<u64> {
    let keyed = table(policy).0.max_keys(1_000);
    (0..1_000).for_each(|key| keyed.key(&key).try_acquire(10).unwrap());
    keyed
}

#[test]
fn a_newcomer_is_held_to_its_own_policy() {
    for policy in quotas(10, HOUR) {
        let keyed = spent(policy);
        for (key, own) in (5_000..).zip(quotas(5, secs(60))) {
            let key = keyed.key(&key).with_policy(own).unwrap();
            assert_eq!((0..3_000).filter(|_| key.try_acquire(1).is_ok()).count(), 5, "{own:?}");
        }
    }
}

#[test]
fn newcomers_are_served_after_a_flood_of_keys_that_spend_their_burst() {
    for policy in quotas(10, HOUR) {
        let keyed = spent(policy);
        for key in 1_000..6_000 {
            assert_eq!([(); 2].map(|()| keyed.key(&key).try_acquire_up_to(99)), [10, 0]);
        }
        assert_eq!((keyed.len(), keyed.evicted(), keyed.overflowed()), (1_000, 5_000, 5_000));
    }
}

#[test]
fn queries_and_refunds_on_unknown_keys_change_nothing() {
    for policy in quotas(10, HOUR) {
        let keyed = spent(policy);
        for key in (1_000..2_000).map(|key| keyed.key(&key)) {
            for key in [key, key.with_policy(bucket(1, 10)).unwrap()] {
                assert_eq!((key.available(), key.wait_time(1)), (10, secs(0)));
                let _ = (key.status(), key.policy(), key.snapshot());
                key.refund(1);
                key.resume();
                key.reset();
            }
        }
        assert_eq!((keyed.len(), keyed.evicted()), (1_000, 0), "{policy:?}");
        assert!((0..1_000).all(|key| keyed.key(&key).available() == 0), "{policy:?}");
    }
}

/// Each generation has refilled when the next comes, but still has its places.
#[test]
fn max_keys_keys_in_use_fit_in_every_generation() {
    let sizes = [1, 2, 100, 417, 3_000]
        .into_iter()
        .flat_map(|it| quotas(2, HOUR).map(|policy| (it, policy)));
    for (max_keys, policy) in sizes.chain([(20_000, quotas(2, HOUR)[0])]) {
        let (keyed, clock) = table(policy);
        let keyed = keyed.max_keys(max_keys as usize);
        for generation in 0..4 {
            let keys = || (generation * max_keys..).take(max_keys as usize);
            keys().for_each(|key| keyed.key(&key).try_acquire(1).unwrap());
            assert_eq!(keyed.evicted(), 0, "{max_keys} of {policy:?}, generation {generation}");
            assert!(keys().all(|key| keyed.key(&key).available() == 1));
            clock.advance(2 * HOUR);
        }
    }
}

#[test]
fn the_lightest_key_goes_first_and_a_paused_one_last() {
    for policy in quotas(10, HOUR) {
        let keyed = table(policy).0.max_keys(5);
        keyed.key(&0).pause_for(secs(5));
        [(1, 25), (2, 10), (3, 6), (4, 5)]
            .iter()
            .for_each(|(key, it)| _ = keyed.key(key).reserve(*it));
        let is_kept = |key: &u64| !keyed.key(key).wait_time(10).is_zero();
        for kept in (0..5).rev() {
            keyed.key(&(100 + kept)).pause_for(HOUR);
            assert_eq!(
                Vec::from_iter((0..5).filter(is_kept)),
                Vec::from_iter(0..kept),
                "{policy:?}"
            );
            assert_eq!((keyed.evicted(), keyed.overflowed()), (5 - kept, 4 - kept));
        }
    }
}

#[test]
fn throttled_and_paused_keys_outlast_a_flood_on_every_page() {
    for policy in quotas(10, HOUR) {
        let keyed = table(policy).0.max_keys(2_000);
        (0..500).for_each(|key| keyed.key(&key).try_acquire(10).unwrap());
        (500..1_000).for_each(|key| keyed.key(&key).pause_for(secs(1)));
        (1_000..12_000).for_each(|key| keyed.key(&key).try_acquire(1 + key % 9).unwrap());
        assert!((0..1_000).all(|key| keyed.key(&key).try_acquire(1).is_err()), "{policy:?}");
    }
}
