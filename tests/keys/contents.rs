//! What a table's snapshot has, shows and checks.

use nextfree::Policy;
use nextfree_support::*;

use crate::snapshots::restored;
use crate::{HOUR, quotas, table};

#[test]
fn it_has_a_refilled_key_only_for_its_own_policy() {
    let [policy, own] = [10, 20].map(|capacity| Policy::from(bucket(1, capacity)));
    let (before, clock) = table(policy);
    before.key(&1).try_acquire(1).unwrap();
    before.key(&2).with_policy(own).unwrap().try_acquire(1).unwrap();
    clock.advance(HOUR);
    let after = restored(policy, &clock, &before.snapshot());
    assert_eq!((after.len(), after.key(&2).policy()), (1, own));
}

#[test]
fn a_key_that_is_saved_late_in_a_step_refills_at_the_next() {
    let [_, stepped, fixed, _] = quotas(10, secs(60));
    for policy in [stepped, fixed] {
        let (before, clock) = table(policy);
        clock.advance(secs(45));
        before.key(&1).try_acquire(10).unwrap();
        let after = restored(policy, &clock, &before.snapshot());
        assert_eq!(after.key(&1).wait_time(1), secs(15), "{policy:?}");
    }
}

#[test]
fn debug_shows_the_policy_and_the_number_of_keys_but_no_secret() {
    let (keyed, _) = table(bucket(1, 10));
    (0..3).for_each(|key| keyed.key(&key).try_acquire(1).unwrap());
    let expected = format!("KeyedSnapshot {{ policy: {:?}, keys: 3, .. }}", keyed.policy());
    assert_eq!(format!("{:?}", keyed.snapshot()), expected);
}

#[test]
#[cfg(feature = "serde")]
fn a_change_to_a_keys_coolness_is_an_error() {
    let policy = nextfree::WarmingUp::new(nextfree::Rate::per_second(1), HOUR);
    let (keyed, _) = table(policy);
    keyed.key(&1).try_acquire(1).unwrap();
    let mut saved = serde_json::to_value(keyed.snapshot()).unwrap();
    *saved.pointer_mut("/keys/0/4/coolness").unwrap() = 0.5.into();
    let error = table(policy).0.restoring(&serde_json::from_value(saved).unwrap()).unwrap_err();
    assert!(error.to_string().contains("checksum"), "{error}");
}
