//! What a table forgets, and what becomes of a pause when it is full.

use std::time::Duration;

use nextfree::{Bucket, Keyed, ManualClock, Policy, Rate};
use nextfree_support::interrupted::Interrupted;
use nextfree_support::*;

use crate::both;

fn policies(limit: u64) -> [Policy; 3] {
    let [sliding, fixed] = both(limit).map(Policy::from);
    [sliding, fixed, Bucket::new(Rate::per_minute(limit), limit).into()]
}

fn flood(keyed: &Keyed<u64>) {
    (10_000..11_000).for_each(|key| _ = keyed.key(&key).try_acquire(10));
}

fn flooded(policy: Policy) -> (Keyed<u64>, ManualClock) {
    let clock = ManualClock::new();
    let keyed = Keyed::with_clock(policy, &clock).unwrap().max_keys(100);
    flood(&keyed);
    (keyed, clock)
}

#[test]
fn a_key_with_bookings_is_not_forgotten() {
    for max_keys in [2, 100] {
        let clock = ManualClock::new();
        let keyed = Keyed::<u8>::with_clock(both(1)[0], &clock).unwrap().max_keys(max_keys);
        (0..11).for_each(|_| _ = keyed.key(&1).reserve(1));
        keyed.key(&1).refund(2);
        let wait = keyed.key(&1).wait_time(1);
        clock.advance(secs(3));
        let _ = keyed.key(&2).try_acquire(1);
        assert_eq!(keyed.key(&1).wait_time(1), wait - secs(3));
    }
}

#[test]
fn a_pause_in_a_full_table_holds_until_it_is_resumed() {
    for policy in policies(10) {
        let (keyed, clock) = flooded(policy);
        (0..99).for_each(|key| keyed.key(&key).pause_for(Duration::MAX));
        keyed.set_rate(Rate::per_minute(20)).unwrap();
        keyed.set_rate(Rate::per_minute(10)).unwrap();
        clock.advance(secs(120));
        flood(&keyed);
        assert!((0..99).all(|key| keyed.key(&key).try_acquire(1).is_err()), "{policy:?}");
        let keyed = keyed.max_keys(5_000);
        assert!((0..99).all(|key| keyed.key(&key).try_acquire(1).is_err()), "{policy:?}");
        (0..99).for_each(|key| keyed.key(&key).resume());
        assert!((0..99).all(|key| keyed.key(&key).try_acquire(1).is_ok()), "{policy:?}");
    }
}

#[test]
fn pauses_take_bounded_memory_and_never_hold_up_strangers() {
    for policy in policies(10) {
        let (keyed, clock) = flooded(policy);
        let overflowed = keyed.overflowed();
        (0..2_000).for_each(|key| keyed.key(&key).pause_for(Duration::MAX));
        assert!(keyed.len() == 100 && keyed.overflowed() == overflowed + 2_000, "{keyed:?}");
        assert!(keyed.key(&5_000).wait_time(1).is_zero(), "{policy:?}");
        keyed.key(&0).resume();
        clock.advance(secs(60));
        assert_eq!([0, 5_000].map(|key| keyed.key(&key).try_acquire(1)), [Ok(()); 2], "{policy:?}");
    }
}

#[test]
fn pauses_that_are_over_make_room_for_others() {
    for policy in policies(10) {
        let (keyed, clock) = flooded(policy);
        for round in 0..10 {
            let keys = round * 50..(round + 1) * 50;
            keys.clone().for_each(|key| keyed.key(&key).pause_for(secs(100)));
            assert!({ keys }.all(|key| keyed.key(&key).wait_time(1) == secs(100)), "{policy:?}");
            clock.advance(secs(300));
            flood(&keyed);
        }
    }
}

#[test]
fn a_flood_does_not_search_a_table_of_spent_keys_again_and_again() {
    let (control, clock) = Interrupted::new();
    let keyed = Keyed::<u64>::with_clock(both(10)[0], clock).unwrap().max_keys(100);
    flood(&keyed);
    let before = control.readings();
    flood(&keyed);
    // One for each key that a call looks at, and a few of its own.
    assert!(control.readings() - before < 8 * 1_000);
    let evicted = keyed.evicted();
    control.set(secs(60));
    assert!((0..100).all(|key| keyed.key(&key).try_acquire(10).is_ok()));
    assert_eq!(keyed.evicted(), evicted);
}

#[test]
fn a_cap_reaches_a_key_under_its_own_policy() {
    for (policy, paid) in policies(10).into_iter().zip(policies(1_000)) {
        let keyed = Keyed::<u8>::with_clock(policy, ManualClock::new()).unwrap();
        let key = keyed.key(&1).with_policy(paid).unwrap();
        key.try_acquire(100).unwrap();
        for most in [500, 0] {
            keyed.key(&1).cap_available(most);
            assert_eq!(key.available(), most as i64, "{policy:?}");
        }
        keyed.key(&2).cap_available(3);
        assert_eq!(keyed.key(&2).available(), 3);
    }
}
