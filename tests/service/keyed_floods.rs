//! A table that is full, and what it costs in memory.

use nextfree::{All, Bucket, Keyed, ManualClock, Policy, Rate};
use nextfree_support::*;

fn table(policy: impl Into<Policy>, max_keys: usize) -> (Keyed<u64>, ManualClock) {
    let clock = ManualClock::new();
    (Keyed::with_clock(policy, &clock).unwrap().max_keys(max_keys), clock)
}

fn take_all(keyed: &Keyed<u64>, key: u64) -> u64 {
    keyed.key(&key).try_acquire_up_to(u64::MAX)
}

#[test]
fn new_users_are_served_during_a_flood_and_a_spent_key_stays_spent() {
    for (rate, between) in [(Rate::per_hour(5), 500), (Rate::per_day(3), 20_000)] {
        let burst = rate.permits().unwrap();
        let (keyed, clock) = table(Bucket::new(rate, burst), 10_000);
        assert_eq!(take_all(&keyed, 0), burst);
        for key in 1..100_000 {
            clock.advance(nanos(1_000 * between));
            match key % 100 {
                0 => assert_eq!(take_all(&keyed, key), burst),
                _ => keyed.key(&key).try_acquire(1).unwrap(),
            }
        }
        assert!((0..100_000).step_by(100).all(|key| take_all(&keyed, key) == 0));
        assert_eq!((keyed.evicted() + keyed.len() as u64, keyed.overflowed()), (100_000, 0));
    }
}

#[test]
fn a_flood_forgives_no_key_that_has_used_more_and_no_debt_or_pause() {
    let (keyed, _) = table(bucket(1, 10), 64);
    (0..=12).for_each(|key| _ = keyed.key(&key).reserve(key));
    keyed.key(&13).pause_for(secs(1));
    (100..10_000).for_each(|key| keyed.key(&key).try_acquire(6).unwrap());
    assert_eq!((keyed.evicted(), keyed.overflowed()), (9_913 - 64, 9_913 - 64 - 5));
    let kept = Vec::from_iter((7..=12).map(|key| keyed.key(&key).available()));
    assert_eq!((kept, keyed.key(&13).wait_time(1)), (vec![3, 2, 1, 0, -1, -2], secs(1)));
}

#[test]
fn max_keys_spent_keys_always_fit() {
    for max_keys in [1, 2, 3, 17, 255, 257, 513, 1_000, 65_537] {
        let (keyed, _) = table(bucket(1, 1), max_keys);
        assert!((0..max_keys as u64).all(|key| take_all(&keyed, key) == 1));
        assert_eq!((keyed.len(), keyed.evicted(), keyed.overflowed()), (max_keys, 0, 0));
    }
}

#[test]
fn a_table_of_spent_keys_serves_and_limits_each_newcomer() {
    for policy in every_policy() {
        let (keyed, clock) = table(policy, 64);
        let burst = take_all(&keyed, 0);
        assert!((1..2_000).all(|key| [key; 2].map(|it| take_all(&keyed, it)) == [burst, 0]));
        assert_eq!((keyed.len(), keyed.evicted()), (64, 2_000 - 64), "{policy:?}");
        clock.advance(secs(2));
        assert!((20_000..20_064).all(|key| take_all(&keyed, key) == burst));
        assert_eq!(keyed.evicted(), 2_000 - 64, "{policy:?}");
    }
}

#[test]
fn the_debt_of_a_key_that_is_pushed_out_is_not_passed_on() {
    let (keyed, _) = table(Bucket::new(Rate::per_minute(1), 1), 1_000);
    assert!((0..5_000).all(|key| keyed.key(&key).reserve(3) == secs(120)));
}

#[test]
fn a_refund_works_in_a_table_that_is_full_of_one_off_keys() {
    let (keyed, _) = table(Bucket::new(Rate::per_hour(5), 5), 1_000);
    (1..20_000).for_each(|key| keyed.key(&key).try_acquire(1).unwrap());
    for _ in 0..6 {
        keyed.key(&0).try_acquire(1).unwrap();
        keyed.key(&0).refund(1);
    }
}

#[test]
fn no_route_gives_the_permits_of_a_key_that_was_pushed_out_to_the_next() {
    let (keyed, _) = table(bucket(1_000, 1_000), 1);
    let key = keyed.key(&2);
    let grant = key.request(100).wait().unwrap();
    keyed.key(&1).try_acquire(400).unwrap();
    key.refund(5);
    All::new([key]).refund(5);
    grant.settle(key, 0);
    key.reset();
    assert_eq!((keyed.key(&1).available(), keyed.evicted()), (600, 1));
}

#[test]
fn a_key_can_be_paused_in_a_full_table_without_pausing_others() {
    let (keyed, clock) = table(bucket(1, 1), 64);
    (0..1_000).for_each(|key| _ = take_all(&keyed, key));
    keyed.key(&5_000).pause_for(secs(60));
    assert_eq!([5_000, 5_001].map(|key| keyed.key(&key).wait_time(1)), [60, 0].map(secs));
    clock.advance(secs(30));
    (0..1_000).for_each(|key| _ = take_all(&keyed, key));
    assert_eq!(keyed.key(&5_000).wait_time(1), secs(30));
}

fn bytes_held<K>(fill: impl FnOnce(&Keyed<K>)) -> i64 {
    let mut kept = None;
    let counted = allocation_counter::measure(|| {
        let keyed = Keyed::with_clock(Bucket::new(Rate::per_day(1), 1), ManualClock::new());
        fill(kept.insert(keyed.unwrap()));
    });
    counted.bytes_current
}

#[test]
fn memory_is_small_and_does_not_depend_on_the_length_of_keys() {
    let numbers = |count| {
        bytes_held(|keyed: &Keyed<u32>| {
            (0..count).for_each(|key: u32| keyed.key(&key).try_acquire(1).unwrap())
        })
    };
    let (few, many) = (numbers(10), numbers(1_000_000));
    assert!(few < 16_000 && many < 40_000_000, "{few}, {many}");
    let long = bytes_held(|keyed: &Keyed<Vec<u8>>| {
        let mut key = vec![b'x'; 4_096];
        for count in 0..10_000u32 {
            key[..4].copy_from_slice(&count.to_le_bytes());
            keyed.key(&key).try_acquire(1).unwrap();
        }
    });
    assert!(long < 45 * 10_000, "{long}");
}
