//! `Keyed`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use nextfree::{All, Bucket, Keyed, ManualClock, Policy, Rate, WarmingUp};
use nextfree_support::threads::race;
use nextfree_support::*;

fn table(policy: impl Into<Policy>) -> (Keyed<u64>, ManualClock) {
    let clock = ManualClock::new();
    (Keyed::with_clock(policy, &clock).unwrap(), clock)
}

fn take_all(keyed: &Keyed<u64>, key: u64) -> u64 {
    keyed.key(&key).try_acquire_up_to(u64::MAX)
}

#[test]
fn a_key_answers_like_a_limiter_that_has_been_idle_for_ever() {
    for policy in every_policy().into_iter().chain([bucket(10, 10).starting_with(0).into()]) {
        let ((keyed, clock), (limiter, own_clock)) = (table(policy), on_manual_clock(policy));
        own_clock.advance(secs(100));
        let key = keyed.key(&7);
        for (permits, idle) in [(3, 0), (12, 150), (1, 5_000), (0, 0), (9, 1_250)].repeat(4) {
            assert_eq!(key.available(), limiter.available(), "{policy:?}");
            assert_eq!(key.try_acquire(permits), limiter.try_acquire(permits));
            assert_eq!(key.reserve_within(2, secs(1)), limiter.reserve_within(2, secs(1)));
            key.refund(1);
            limiter.refund(1);
            assert_eq!(key.try_acquire_up_to(2), limiter.try_acquire_up_to(2));
            assert_eq!(
                (key.wait_time(5), key.reserve(1)),
                (limiter.wait_time(5), limiter.reserve(1))
            );
            assert_eq!(key.acquire_within(1, secs(1)), limiter.acquire_within(1, secs(1)));
            assert_eq!(key.acquire(permits), limiter.acquire(permits));
            [&clock, &own_clock].iter().for_each(|clock| clock.advance(millis(idle)));
            // Newcomers, who forget the key whenever that is invisible.
            (100..120).for_each(|other| _ = keyed.key(&other).try_acquire(1));
        }
    }
}

#[test]
fn keys_are_borrowed_and_a_known_one_allocates_nothing() {
    let strings = Keyed::<String>::with_clock(bucket(1, 50), ManualClock::new()).unwrap();
    let boxes = Keyed::<Box<str>>::with_clock(bucket(1, 50), ManualClock::new()).unwrap();
    let take =
        || All::new((strings.key("ada"), boxes.key("ada"), strings.key("ada"))).try_acquire(1);
    take().unwrap();
    let decide = || {
        assert_eq!(
            (0..99).filter(|_| take().and(strings.key("ada").try_acquire(0)).is_ok()).count(),
            49
        )
    };
    assert_eq!(allocation_counter::measure(decide).count_total, 0);
    assert_eq!(strings.key(&"grace".to_owned()).available(), 50);
}

#[test]
fn two_keys_of_one_table_are_both_charged() {
    let (keyed, _) = table(bucket(1, 5));
    All::new([keyed.key(&1), keyed.key(&2)]).try_acquire(2).unwrap();
    assert_eq!([1, 2].map(|key| take_all(&keyed, key)), [3, 3]);
}

#[test]
fn only_a_charge_adds_a_key() {
    let (keyed, _) = table(bucket(1, 5));
    let key = keyed.key(&1);
    key.refund(3);
    assert_eq!((key.available(), key.try_acquire(6).is_ok(), keyed.is_empty()), (5, false, true));
    key.try_acquire(1).unwrap();
    assert_eq!((keyed.len(), keyed.is_empty()), (1, false));
}

#[test]
fn one_off_keys_are_forgotten_without_upkeep() {
    for policy in every_policy() {
        let (keyed, clock) = table(policy);
        for key in 0..20_000 {
            keyed.key(&key).try_acquire(1).unwrap();
            clock.advance(millis(10));
            assert!(keyed.len() <= 800, "{policy:?}");
        }
    }
}

#[test]
fn a_warm_key_is_kept_until_it_is_cold() {
    let (keyed, clock) = table(WarmingUp::new(Rate::per_second(2), secs(100)));
    clock.advance(keyed.key(&0).reserve(1_000) + keyed.key(&0).wait_time(1) + secs(10));
    take_all(&keyed, 1);
    assert_eq!([(); 2].map(|()| keyed.key(&0).reserve(1)), [0, 500].map(millis));
}

#[test]
fn the_smallest_table_limits_its_latest_key() {
    let keyed = table(bucket(1, 10)).0.max_keys(0);
    assert_eq!(take_all(&keyed, 1), 10);
    keyed.key(&2).refund(5);
    assert_eq!([1, 2, 2].map(|key| take_all(&keyed, key)), [0, 10, 0]);
}

#[test]
fn a_forgotten_key_does_not_earn_time_twice_when_the_clock_steps_back() {
    let (keyed, clock) = table(bucket(1, 10));
    let keyed = keyed.max_keys(1);
    clock.set(secs(100));
    assert_eq!(take_all(&keyed, 0), 10);
    clock.set(secs(200));
    (1..20).for_each(|key| _ = keyed.key(&key).try_acquire(1));
    clock.set(secs(103));
    assert_eq!(take_all(&keyed, 0), 3);
}

#[test]
fn a_change_reaches_all_keys_and_keeps_what_they_have_used() {
    let (keyed, _) = table(bucket(10, 10));
    keyed.key(&1).try_acquire(6).unwrap();
    assert_eq!(keyed.key(&2).reserve(20), secs(1));
    keyed.set_rate(Rate::per_second(20)).unwrap();
    assert_eq!([1, 2, 3].map(|key| keyed.key(&key).available()), [4, -10, 10]);
    keyed.reconfigure(bucket(20, 500)).unwrap();
    assert_eq!([1, 2, 3].map(|key| keyed.key(&key).available()), [494, 480, 500]);
    assert_eq!(keyed.reconfigure(bucket(20, 5).stepped()).unwrap_err().setting(), "policy");
    assert_eq!((keyed.policy(), keyed.rate()), (bucket(20, 500).into(), Rate::per_second(20)));
    keyed.reconfigure(Bucket::new(Rate::UNLIMITED, 1)).unwrap();
    assert_eq!(take_all(&keyed, 9), u64::MAX);
}

#[test]
fn a_lower_rate_leaves_a_key_its_balance() {
    let (keyed, _) = table(bucket(10, 100));
    keyed.key(&1).try_acquire(1).unwrap();
    keyed.set_rate(Rate::per_minute(1)).unwrap();
    assert_eq!([1, 2].map(|key| take_all(&keyed, key)), [99, 100]);
}

#[test]
fn a_new_max_keys_keeps_the_keys() {
    for max_keys in [3, 100_000_000] {
        let (keyed, _) = table(bucket(1, 10));
        (0..5_000).for_each(|key| keyed.key(&key).try_acquire(1 + key % 9).unwrap());
        let keyed = keyed.max_keys(max_keys);
        assert!((0..5_000).all(|key| take_all(&keyed, key) == 9 - key % 9));
    }
}

#[test]
fn racing_newcomers_growth_and_changes_lose_no_charge() {
    let (keyed, clock) = table(bucket(3, 3));
    for round in 0..4 {
        let granted: Vec<_> = (0..10_000).map(|_| AtomicU64::new(0)).collect();
        race(|| {
            // Half of them were there in the round before, and half take the others' slots.
            for (key, granted) in (round * 5_000..).zip(&granted) {
                granted.fetch_add(keyed.key(&key).try_acquire(1).is_ok().into(), Relaxed);
                if key % 4_000 == 0 {
                    keyed.set_rate(Rate::per_second(1 + key % 7)).unwrap();
                }
            }
        });
        assert!(granted.iter().all(|granted| granted.load(Relaxed) == 3));
        clock.advance(secs(60));
    }
}
