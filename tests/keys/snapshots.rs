//! A table, or one key, across a restart.

use std::time::Duration;

use nextfree::{Bucket, Keyed, KeyedSnapshot, Limiter, ManualClock, Policy, Rate, Window};
use nextfree_support::*;

use crate::{HOUR, every_kind, quotas, table};

pub fn restored(policy: Policy, clock: &ManualClock, saved: &KeyedSnapshot) -> Keyed<u64> {
    Keyed::with_clock(policy, clock).unwrap().restoring(saved).unwrap()
}

/// A table whose keys below 20 have something of everything.
pub fn busy(policy: Policy) -> (Keyed<u64>, ManualClock) {
    let (keyed, clock) = table(policy);
    clock.advance(secs(7));
    (0..9).for_each(|key| _ = keyed.key(&key).reserve(1 + key % 3));
    let _ = keyed.key(&1).reserve(25);
    keyed.key(&2).pause_for(secs(40));
    keyed.key(&3).back_off(secs(50));
    keyed.key(&4).pause_for(Duration::MAX);
    keyed.key(&5).pause_for(secs(30));
    let _ = keyed.key(&5).reserve(4);
    let _ = keyed.key(&6).try_acquire_up_to(9);
    let _ = keyed.key(&6).with_policy(Window::sliding(Rate::per_hour(1))).unwrap().try_acquire(1);
    let _ = keyed.key(&7).with_policy(Bucket::new(Rate::UNLIMITED, 1)).unwrap().try_acquire(1);
    for (key, own) in (10..).zip(every_kind(20, secs(100))) {
        let _ = keyed.key(&key).with_policy(own).unwrap().reserve(12);
    }
    clock.advance(secs(4));
    let _ = keyed.key(&8).try_acquire(1);
    (keyed, clock)
}

/// Each key under the table's policy and under its own. A snapshot has whole nanoseconds.
pub fn assert_alike(one: &Keyed<u64>, other: &Keyed<u64>) {
    for name in 0..20 {
        let keys = [one, other].map(|it| it.key(&name));
        let own = keys.map(|it| it.with_policy(it.policy()).unwrap());
        assert_eq!(keys[0].policy(), keys[1].policy());
        for (keys, permits) in [(own, 1), (own, 10), (keys, 1), (keys, 10)] {
            let waits = keys.map(|it| it.wait_time(permits));
            assert!(
                waits[0].abs_diff(waits[1]) < nanos(1_000),
                "key {name}, {permits} permits, {waits:?}, {one:?}"
            );
        }
    }
}

#[test]
fn a_daily_quota_outlives_a_restart() {
    let daily = Window::sliding(Rate::per_day(1_000)).into();
    let (before, clock) = table(daily);
    before.key(&1).try_acquire(900).unwrap();
    let saved = before.snapshot();
    clock.advance(23 * HOUR);
    let after = restored(daily, &clock, &saved);
    assert_eq!([1, 2].map(|key| after.key(&key).available()), [100, 1_000]);
    clock.advance(2 * HOUR);
    assert_eq!(after.key(&1).available(), 1_000);
}

#[test]
fn a_restored_table_goes_on_like_one_that_never_stopped() {
    let gates: [fn(&Keyed<u64>); 4] = [
        |_| (),
        |it| it.pause_for(secs(20)),
        |it| it.back_off(secs(20)),
        |it| it.pause_for(Duration::MAX),
    ];
    for policy in every_kind(10, secs(60)) {
        for (gate, gap) in (0..4).flat_map(|gate| [0, 13, 500].map(|gap| (gate, gap))) {
            println!("gate {gate}, {gap} s");
            let (before, clock) = busy(policy);
            gates[gate](&before);
            let saved = before.snapshot();
            clock.advance(secs(gap));
            let after = restored(policy, &clock, &saved);
            assert_alike(&before, &after);
            for keyed in [&before, &after] {
                keyed.resume();
                (0..20).for_each(|key| keyed.key(&key).resume());
            }
            assert_alike(&before, &after);
            clock.advance(secs(33));
            assert_alike(&before, &after);
        }
    }
}

#[test]
fn keys_move_to_a_changed_policy_and_keep_their_own() {
    for (old, new) in
        quotas(10, HOUR).into_iter().flat_map(|old| quotas(30, 2 * HOUR).map(|new| (old, new)))
    {
        let (before, clock) = table(old);
        before.key(&1).try_acquire(7).unwrap();
        before.key(&2).with_policy(bucket(1, 50)).unwrap().try_acquire(9).unwrap();
        before.key(&3).pause_for(secs(5));
        let after = restored(new, &clock, &before.snapshot());
        assert_eq!(
            [1, 2, 4].map(|key| after.key(&key).available()),
            [23, 21, 30],
            "{old:?} to {new:?}"
        );
        assert_eq!([1, 2].map(|key| after.key(&key).policy()), [new, bucket(1, 50).into()]);
        assert_eq!((after.policy(), after.key(&3).wait_time(1)), (new, secs(5)));
    }
}

#[test]
fn use_from_before_a_restart_keeps_its_time_in_a_move() {
    let (before, clock) = table(Window::sliding(Rate::per_day(1_000)));
    before.key(&1).try_acquire(900).unwrap();
    clock.advance(23 * HOUR);
    let after = restored(before.policy(), &clock, &before.snapshot());
    let under =
        |period| after.key(&1).with_policy(Window::sliding(Rate::new(1_000, period))).unwrap();
    assert_eq!([under(HOUR).available(), under(48 * HOUR).available()], [1_000, 100]);
    assert_eq!(under(48 * HOUR).wait_time(101), 25 * HOUR);
}

#[test]
fn a_key_that_is_restored_among_other_steps_refills_at_the_nearest() {
    let policy = quotas(10, secs(60))[1];
    for offset in [1, 30, 59] {
        let (before, clock) = table(policy);
        clock.advance(secs(offset));
        let after = Keyed::<u64>::with_clock(policy, &clock).unwrap();
        clock.advance(secs(40));
        before.key(&1).try_acquire(10).unwrap();
        after.key(&1).restore(&before.key(&1).snapshot()).unwrap();
        let [old, new] = [before, after].map(|it| it.key(&1).wait_time(1));
        assert!(old.abs_diff(new) <= secs(30), "{old:?} and {new:?}");
    }
}

#[test]
fn steps_stay_where_they_were_through_two_restarts() {
    let [policy, own] = [60, 100].map(|period| quotas(10, secs(period))[1]);
    let (mut keyed, clock) = table(policy);
    for _ in 0..2 {
        clock.advance(secs(7));
        let saved = keyed.snapshot();
        clock.advance(secs(130));
        keyed = restored(policy, &clock, &saved);
    }
    let keys = [keyed.key(&1), keyed.key(&2).with_policy(own).unwrap()];
    assert_eq!(keys.map(|key| key.reserve(11)), [secs(300 - 274); 2]);
}

#[test]
fn a_table_of_many_pages_keeps_every_key_whatever_its_new_size() {
    let policy = quotas(10, HOUR)[0];
    let (before, clock) = table(policy);
    (0..5_000).for_each(|key| before.key(&key).try_acquire(1 + key % 9).unwrap());
    for max_keys in [10, 1_000_000] {
        let (after, saved) = (Keyed::<u64>::with_clock(policy, &clock).unwrap(), before.snapshot());
        let after = after.max_keys(max_keys).restoring(&saved).unwrap();
        assert!((0..5_000).all(|key| after.key(&key).available() == 9 - key as i64 % 9));
        assert_eq!((after.len(), after.evicted()), (5_000, 0));
    }
}

#[test]
fn another_key_type_is_an_error() {
    let saved = busy(bucket(1, 10).into()).0.snapshot();
    let error = Keyed::<String>::new(bucket(1, 10)).unwrap().restoring(&saved).unwrap_err();
    assert!(error.to_string().contains("key_type"), "{error}");
    assert!(Keyed::<u32>::new(bucket(1, 10)).unwrap().restoring(&saved).is_err());
}

#[test]
fn one_key_can_be_restored_to_another_table_or_to_a_limiter_and_back() {
    for policy in every_kind(10, secs(60)) {
        let (before, clock) = busy(policy);
        // Its steps are at the same instants.
        let (after, later) = table(policy);
        later.set(clock.now());
        for name in 0..20 {
            let (old, new) = (before.key(&name), after.key(&name));
            let _ = new.reserve(50);
            new.restore(&old.snapshot()).unwrap();
            assert_eq!(new.policy(), old.policy());
            let limiter = Limiter::with_clock(old.policy(), &clock).unwrap();
            limiter.restore(&old.snapshot()).unwrap();
            after.key(&99).restore(&limiter.snapshot()).unwrap();
            let wait =
                |key: nextfree::Key<'_, u64>| key.with_policy(old.policy()).unwrap().wait_time(10);
            for restored in [wait(new), limiter.wait_time(10), wait(after.key(&99))] {
                assert!(
                    restored.abs_diff(wait(old)) < nanos(1_000),
                    "key {name} of {policy:?}: {restored:?}, {:?}",
                    wait(old)
                );
            }
        }
    }
}
