//! A key's own policy, of any kind and period.

use nextfree::{Bucket, Keyed, ManualClock, Policy, Rate, Window};
use nextfree_support::*;

use crate::{HOUR, every_kind, quotas, table};

fn pairs(from: &[Policy], to: &[Policy]) -> Vec<(Policy, Policy)> {
    from.iter().flat_map(|&from| to.iter().map(move |&to| (from, to))).collect()
}

#[test]
fn use_carries_over_between_all_kinds_and_periods() {
    for period in [secs(60), HOUR, 24 * HOUR] {
        for (small, large) in pairs(&quotas(5, HOUR), &quotas(20, period)) {
            let (keyed, _) = table(small);
            let take = |key| {
                let key = keyed.key(&key);
                [key, key.with_policy(large).unwrap()]
            };
            let ([up_from, up_to], [down_to, down_from]) = (take(1), take(2));
            let granted = [up_from, up_to, up_from, up_to, down_from, down_to, down_from]
                .map(|it| it.try_acquire_up_to(99));
            assert_eq!(granted, [5, 15, 0, 0, 20, 0, 0], "{small:?} and {large:?}");
        }
    }
}

/// In any span, a policy grants at most its rate and one burst, and the periods differ.
#[test]
fn moving_back_and_forth_earns_no_more_than_both_policies_grant() {
    let others = [every_kind(20, secs(10)), every_kind(30, secs(60))].concat();
    for (seed, (first, other)) in (0..).zip(pairs(&every_kind(5, secs(10)), &others)) {
        let (mut random, (keyed, clock)) = (Random(seed), table(first));
        let keys = [keyed.key(&1), keyed.key(&1).with_policy(other).unwrap()];
        let mut granted = 0;
        for step in 0..300 {
            granted += random.pick(&keys).try_acquire_up_to(random.pick(&[1, 1, 99]));
            let earned = |it: Policy| {
                let periods = clock.now().div_duration_f64(it.rate().period());
                it.rate().permits().unwrap() as f64 * (1.0 + periods)
            };
            // Guava's policies lend a permit.
            let most = earned(first) + earned(other) + 2.0;
            assert!(granted as f64 <= most, "{granted} at step {step}: {first:?} and {other:?}");
            clock.advance(millis(random.pick(&[0, 0, 0, 100, 700, 3_000])));
        }
        // A key that stays on either is served when it is told, and is whole again in the end.
        for key in keys {
            if let Err(denied) = key.try_acquire(1) {
                assert!(denied.retry_after().unwrap() <= secs(120), "{first:?} and {other:?}");
                clock.advance(denied.retry_after().unwrap());
                assert_eq!(key.try_acquire(1), Ok(()), "{first:?} and {other:?}");
            }
        }
        clock.advance(secs(300));
        assert_eq!(keys[0].available(), keyed.key(&2).available(), "{first:?} and {other:?}");
    }
}

#[test]
fn moving_while_no_time_passes_earns_nothing() {
    let all = [every_kind(5, secs(10)), every_kind(20, secs(10)), every_kind(12, HOUR)].concat();
    for (first, other) in pairs(&all, &all) {
        let (keyed, _) = table(first);
        let keys = [keyed.key(&1), keyed.key(&1).with_policy(other).unwrap()];
        let most = keys.map(|it| it.available() as u64).into_iter().max().unwrap();
        let granted: u64 = (0..40).map(|turn| keys[turn % 2].try_acquire_up_to(3)).sum();
        assert!(granted <= most + 1, "{granted} of {most}: {first:?} and {other:?}");
    }
}

#[test]
fn a_move_and_back_forgives_no_debt() {
    let all = every_kind(5, secs(10));
    for (first, other) in pairs(&all, &every_kind(20, secs(60))) {
        let (keyed, _) = table(first);
        let _ = keyed.key(&1).reserve(100);
        let wait = keyed.key(&1).wait_time(1);
        let _ = keyed.key(&1).with_policy(other).unwrap().try_acquire(1);
        let after = keyed.key(&1).wait_time(1);
        // The larger burst takes over 20 permits of it, and windows round the rest.
        assert!(after + secs(40 + 15) >= wait, "{wait:?}, then {after:?}: {first:?} and {other:?}");
    }
}

#[test]
fn an_endless_debt_outlasts_any_move() {
    for (first, other) in pairs(&every_kind(5, secs(10)), &every_kind(1_000, secs(60))) {
        let (keyed, _) = table(first);
        let _ = keyed.key(&1).reserve(u64::MAX);
        for key in [keyed.key(&1).with_policy(other).unwrap(), keyed.key(&1)] {
            assert!(key.try_acquire(1).is_err(), "{first:?} and {other:?}");
        }
    }
}

/// A slot has numbers for 15, and a table remembers 64 more.
#[test]
fn any_number_of_own_policies_are_kept_apart() {
    for count in [17, 70, 500] {
        let (keyed, _) = table(bucket(1, 1));
        let policy = |key: u64| quotas(3 + key % count, HOUR)[(key % count % 4) as usize];
        let own = |key| keyed.key(&key).with_policy(policy(key)).unwrap();
        (0..2 * count).for_each(|key| own(key).try_acquire(2).unwrap());
        keyed.set_rate(Rate::per_second(2)).unwrap();
        for key in 0..2 * count {
            assert_eq!(keyed.key(&key).policy(), policy(key));
            assert_eq!(own(key).try_acquire_up_to(999), 1 + key % count);
        }
    }
}

#[test]
fn an_unlimited_plan_counts_nothing_and_forgives_nothing() {
    let unlimited: [Policy; 2] =
        [Bucket::new(Rate::UNLIMITED, 1).into(), Window::sliding(Rate::UNLIMITED).into()];
    for (policy, unlimited) in pairs(&quotas(10, HOUR), &unlimited) {
        let (keyed, clock) = table(policy);
        let free = keyed.key(&1).with_policy(unlimited).unwrap();
        keyed.key(&1).try_acquire(7).unwrap();
        assert!((0..100).all(|_| free.try_acquire(1 << 40).is_ok()));
        assert_eq!(keyed.key(&1).policy().rate(), Rate::UNLIMITED);
        clock.advance(secs(1));
        assert_eq!(keyed.key(&1).try_acquire_up_to(99), 3, "{policy:?}");
        keyed.pause_for(secs(1));
        assert!(free.try_acquire(1).unwrap_err().is_paused());
    }
}

#[test]
fn a_closed_plan_refuses_everything_and_changes_nothing() {
    for policy in quotas(10, HOUR) {
        let (keyed, _) = table(policy);
        keyed.key(&1).try_acquire(7).unwrap();
        for closed in [1, 2].map(|key| keyed.key(&key).with_policy(Policy::CLOSED).unwrap()) {
            assert_eq!(closed.try_acquire(1).unwrap_err().retry_after(), None);
            assert_eq!(
                (closed.try_acquire_up_to(9), closed.reserve(1)),
                (0, std::time::Duration::MAX)
            );
            assert!(closed.available() <= 0 && closed.acquire_within(1, HOUR).is_err());
        }
        assert_eq!(
            (keyed.key(&1).available(), keyed.key(&1).policy(), keyed.len()),
            (3, policy, 1)
        );
    }
}

#[cfg(feature = "serde")]
#[test]
fn a_closed_plan_can_be_in_a_file() {
    assert_eq!(toml::from_str::<Policy>(r#"kind = "closed""#).unwrap(), Policy::CLOSED);
    assert_eq!(serde_json::to_string(&Policy::CLOSED).unwrap(), r#"{"kind":"closed"}"#);
    let bytes = postcard::to_allocvec(&Policy::CLOSED).unwrap();
    assert_eq!(postcard::from_bytes::<Policy>(&bytes).unwrap(), Policy::CLOSED);
}

#[test]
fn an_admin_can_learn_a_keys_plan_and_what_it_has_left() {
    for (policy, paid) in pairs(&quotas(10, 24 * HOUR), &quotas(100, 24 * HOUR)) {
        let (keyed, _) = table(policy);
        let key = keyed.key(&1);
        assert_eq!(key.policy(), policy);
        key.with_policy(paid).unwrap().try_acquire(31).unwrap();
        // None of these moves it.
        let _ = (key.available(), key.status(), key.pause_for(HOUR), key.resume(), key.refund(1));
        let status = key.with_policy(key.policy()).unwrap().status();
        assert_eq!((key.policy(), status.available(), status.capacity()), (paid, 70, 100));
        key.try_acquire(1).unwrap_err();
        assert_eq!(key.policy(), policy);
    }
}

#[test]
fn a_forgotten_key_of_one_policy_costs_a_newcomer_on_another_nothing() {
    let clock = ManualClock::new();
    let keyed = Keyed::<u32>::with_clock(Rate::per_second(10), &clock).unwrap().max_keys(100);
    for first in [0, 100] {
        clock.advance(secs(1_500));
        (first..first + 100).for_each(|key| keyed.key(&key).try_acquire(1).unwrap());
    }
    let hourly = keyed.key(&999).with_policy(Window::fixed(Rate::per_hour(100))).unwrap();
    assert_eq!((hourly.available(), keyed.evicted()), (100, 0));
}

#[test]
#[cfg(feature = "async")]
fn a_waiter_on_a_closed_plan_holds_up_nobody_on_another() {
    use futures::FutureExt;

    let keyed = Keyed::<u32>::with_clock(Rate::per_second(10), ManualClock::new()).unwrap();
    let mut closed = Box::pin(keyed.key(&1).with_policy(Policy::CLOSED).unwrap().acquire_async(1));
    assert!((&mut closed).now_or_never().is_none());
    assert_eq!(keyed.key(&1).waiting(), 1);
    assert_eq!(keyed.key(&1).acquire_within(1, secs(1)), Ok(secs(0)));
}

#[test]
fn an_unknown_key_is_still_restarting_after_a_back_off_and_a_restore() {
    let clock = ManualClock::new();
    let table = || Keyed::<u32>::with_clock(Bucket::new(Rate::per_second(1), 100), &clock).unwrap();
    let before = table();
    before.back_off(secs(5));
    clock.advance(secs(6));
    assert_eq!(table().restoring(&before.snapshot()).unwrap().key(&1).available(), 2);
}
