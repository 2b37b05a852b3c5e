//! Which calls move a key to their policy, and what it has there.

use nextfree::{Bucket, Policy, Rate, Window};
use nextfree_support::*;

use crate::{HOUR, quotas, table};

#[test]
fn a_cap_or_a_restore_that_names_a_policy_moves_a_key_and_a_query_does_not() {
    for (policy, own) in quotas(10, HOUR).into_iter().zip(quotas(20, HOUR)) {
        let (keyed, _) = table(policy);
        let on_own = |key| keyed.key(&key).with_policy(own).unwrap();
        (1..3).for_each(|key| keyed.key(&key).try_acquire(4).unwrap());
        assert_eq!(on_own(1).available(), 16);
        on_own(2).cap_available(12);
        on_own(3).restore(&keyed.key(&1).snapshot()).unwrap();
        assert_eq!([1, 2, 3].map(|key| keyed.key(&key).policy()), [policy, own, own]);
        assert_eq!([2, 3].map(|key| on_own(key).available()), [12, 16], "{policy:?}");
    }
}

#[test]
fn a_pause_or_a_restore_leaves_no_key_on_a_closed_plan() {
    for policy in quotas(10, HOUR) {
        let (keyed, _) = table(policy);
        let closed = |key| keyed.key(&key).with_policy(Policy::CLOSED).unwrap();
        keyed.key(&1).try_acquire(4).unwrap();
        closed(2).restore(&keyed.key(&1).snapshot()).unwrap();
        closed(3).pause_for(secs(5));
        assert_eq!([2, 3].map(|key| keyed.key(&key).policy()), [policy; 2]);
        assert_eq!((keyed.key(&2).available(), keyed.key(&3).wait_time(1)), (6, secs(5)));
    }
}

#[test]
fn a_keys_own_fixed_window_ends_at_its_own_offset() {
    let window = |minutes: u64| Window::fixed(Rate::per_hour(5)).offset(secs(60 * minutes));
    for policy in [Policy::from(bucket(1, 10)), window(0).into(), window(40).into()] {
        let (keyed, clock) = table(policy);
        clock.advance(secs(60));
        let key = keyed.key(&1).with_policy(window(15)).unwrap();
        key.try_acquire(5).unwrap();
        assert_eq!(key.wait_time(1), secs(14 * 60), "{policy:?}");
    }
}

/// There are more policies than fit in the slots, so some of the keys have records.
#[test]
fn a_tables_back_off_leaves_one_permit_on_every_own_policy() {
    let (keyed, clock) = table(bucket(1, 10));
    let own = |key| keyed.key(&key).with_policy(Bucket::new(Rate::per_hour(1), 10 + key)).unwrap();
    (0..20).for_each(|key| own(key).try_acquire(1).unwrap());
    keyed.back_off(secs(5));
    clock.advance(secs(5));
    assert_eq!(Vec::from_iter((0..21).map(|key| own(key).available())), [1; 21]);
}
