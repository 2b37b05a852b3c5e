//! A key that moves between kinds of policy takes its use along.

use nextfree::{Bucket, Bursty, Keyed, ManualClock, Policy, Rate, Window};
use nextfree_support::*;

use crate::both;

/// A table whose key 0 has used all `permits`.
fn spent(policy: impl Into<Policy>, permits: u64) -> (Keyed<u8>, ManualClock) {
    let clock = ManualClock::new();
    let keyed = Keyed::with_clock(policy, &clock).unwrap();
    keyed.key(&0).try_acquire(permits).unwrap();
    (keyed, clock)
}

/// Moves key 0 by a try that is refused, and returns what it has then.
fn move_to(keyed: &Keyed<u8>, policy: impl Into<Policy>) -> i64 {
    let policy = policy.into();
    let key = keyed.key(&0).with_policy(policy).unwrap();
    assert!(key.try_acquire(1_000_000).is_err());
    assert_eq!(keyed.key(&0).policy(), policy);
    key.available()
}

#[test]
fn use_without_room_comes_back_as_the_bucket_that_granted_it_refills() {
    let (keyed, clock) = spent(bucket(1, 100), 100);
    move_to(&keyed, both(10)[0]);
    clock.advance(secs(70));
    assert_eq!(keyed.key(&0).available(), 70);
}

#[test]
fn use_from_a_window_counts_in_full_until_that_ends() {
    for window in both(1_000) {
        let (keyed, clock) = spent(window, 1_000);
        move_to(&keyed, Bucket::new(Rate::per_day(1), 10));
        clock.set(secs(60) - nanos(100));
        assert_eq!(keyed.key(&0).available(), 0, "{window:?}");
    }
}

#[test]
fn a_visit_to_a_window_that_the_use_has_just_left_forgives_none_of_it() {
    let (keyed, clock) = spent(Window::sliding(Rate::per_hour(10)), 10);
    clock.advance(secs(60));
    assert_eq!(move_to(&keyed, both(10)[0]), 10);
    assert_eq!(keyed.key(&0).available(), 0);
}

#[test]
fn use_above_a_smaller_capacity_counts_in_a_window_that_has_room() {
    let (keyed, _) = spent(bucket(1, 100), 100);
    move_to(&keyed, bucket(1, 10));
    assert_eq!(move_to(&keyed, both(1_000)[0]), 900);
}

#[test]
fn use_that_is_left_over_from_two_policies_comes_back_gradually_and_never_early() {
    let smaller = [
        bucket(1, 10).into(),
        Policy::from(Bucket::new(Rate::per_minute(6), 10)),
        Bursty::new(Rate::per_minute(30)).max_burst(secs(40)).into(),
    ];
    for policy in smaller {
        let (keyed, clock) = spent(bucket(1, 100), 100);
        move_to(&keyed, policy);
        move_to(&keyed, both(5)[0]);
        clock.advance(secs(70));
        let available = keyed.key(&0).available();
        assert!((50..=70).contains(&available), "{policy:?}: {available}");
    }
}
