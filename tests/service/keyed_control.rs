//! A key's own policy, its pause, and the table's.

use std::sync::Arc;
use std::time::Duration;

use nextfree::{All, Bucket, Keyed, ManualClock, Policy, Rate};
use nextfree_support::*;

fn table(policy: impl Into<Policy>) -> (Keyed<u64>, ManualClock) {
    let clock = ManualClock::new();
    (Keyed::with_clock(policy, &clock).unwrap(), clock)
}

#[test]
fn three_replies_that_each_say_30_seconds_pause_one_route_for_30() {
    let (keyed, clock) = table(bucket(10, 10));
    (0..3).for_each(|_| keyed.key(&1).back_off(secs(30)));
    assert_eq!([1, 2].map(|key| keyed.key(&key).wait_time(1)), [30, 0].map(secs));
    let own = keyed.key(&1).with_policy(bucket(1, 3)).unwrap();
    assert_eq!(own.try_acquire(1).unwrap_err().retry_after(), Some(secs(30)));
    clock.advance(secs(30));
    assert_eq!(own.try_acquire_up_to(9), 1);
}

#[test]
fn a_key_that_moves_to_another_policy_keeps_what_it_has_used() {
    let (keyed, _) = table(bucket(1, 10));
    let under = |capacity| keyed.key(&1).with_policy(bucket(5, capacity)).unwrap();
    keyed.key(&1).try_acquire(7).unwrap();
    assert_eq!([100, 8, 3].map(|capacity| under(capacity).available()), [93, 1, 0]);
    under(100).try_acquire(50).unwrap();
    assert!(under(3).try_acquire(1).is_err() && keyed.key(&1).try_acquire(1).is_err());
    assert_eq!(under(100).try_acquire_up_to(999), 43);
}

#[test]
fn use_above_a_smaller_capacity_is_kept_until_the_earlier_policy_has_earned_it() {
    for (idle, available) in [(0, 0), (40, 40), (100, 100)] {
        let (keyed, clock) = table(bucket(1, 100));
        keyed.key(&1).try_acquire(100).unwrap();
        keyed.key(&1).with_policy(bucket(1, 10)).unwrap().try_acquire(1).unwrap_err();
        clock.advance(secs(idle));
        assert_eq!(keyed.key(&1).available(), available);
    }
}

#[test]
fn switching_earns_no_more_than_the_largest_capacity_and_the_highest_rate() {
    for (seed, stepped) in (0..300).zip([false, true].into_iter().cycle()) {
        let mut random = Random(seed);
        let policies = [(); 3].map(|()| {
            let policy = bucket(1 + random.below(20), 1 + random.below(100));
            if stepped { policy.stepped() } else { policy }
        });
        let ((keyed, clock), mut granted) = (table(policies[0]), 0);
        let capacity = policies.iter().map(|it| it.capacity()).max().unwrap();
        let rate = policies.iter().filter_map(|it| it.rate().permits()).max().unwrap();
        for _ in 0..200 {
            let key = match random.below(3) as usize {
                0 => keyed.key(&1),
                own => keyed.key(&1).with_policy(policies[own]).unwrap(),
            };
            granted += key.try_acquire_up_to(random.pick(&[1, 1, u64::MAX]));
            let most = capacity + rate * clock.now().as_millis() as u64 / 1_000;
            assert!(granted <= most, "{granted} of {most} under {policies:?}");
            clock.advance(millis(random.pick(&[0, 0, 30, 300, 1_000])));
        }
    }
}

#[test]
fn a_key_under_a_slow_policy_is_not_forgotten_at_the_tables_pace() {
    let (keyed, clock) = table(bucket(1_000, 1));
    let keyed = keyed.max_keys(16);
    let slow = keyed.key(&0).with_policy(Bucket::new(Rate::per_hour(1), 1)).unwrap();
    slow.try_acquire(1).unwrap();
    for key in 1..600 {
        clock.advance(secs(1));
        keyed.key(&key).try_acquire(1).unwrap();
        // Neither a query nor a change of the table's policy moves it to that.
        let _ = keyed.key(&0).available();
        keyed.set_rate(Rate::per_second(1_000 + key)).unwrap();
    }
    assert_eq!(slow.wait_time(1), secs(3_001));
}

#[test]
fn a_refusal_under_a_new_policy_names_a_true_wait() {
    let (keyed, clock) = table(Bucket::new(Rate::per_day(5), 5));
    keyed.key(&1).try_acquire(5).unwrap();
    let fast = All::new([keyed.key(&1).with_policy(bucket(10, 5)).unwrap()]);
    clock.advance(fast.try_acquire(1).unwrap_err().retry_after().unwrap());
    assert_eq!((clock.now(), fast.try_acquire(1)), (millis(100), Ok(())));
}

#[test]
fn a_policy_out_of_range_is_an_error() {
    let (keyed, _) = table(bucket(1, 1));
    assert_eq!(keyed.key(&1).with_policy(bucket(1, 0)).unwrap_err().setting(), "capacity");
}

#[test]
fn a_known_key_with_its_own_policy_or_a_pause_allocates_nothing() {
    let (keyed, _) = table(bucket(1, 50));
    keyed.key(&2).pause_for(secs(5));
    let take =
        || [1, 2].map(|key| keyed.key(&key).with_policy(bucket(2, 70)).unwrap().try_acquire(1));
    let _ = take();
    let counted = allocation_counter::measure(|| (0..99).for_each(|_| _ = take()));
    assert_eq!(counted.count_total, 0);
}

#[test]
fn a_tables_pause_holds_every_key_and_its_end_leaves_a_keys_own() {
    for (policy, pause) in
        every_policy().into_iter().flat_map(|it| [(it, YEAR), (it, Duration::MAX)])
    {
        let (keyed, clock) = table(policy);
        let keys = [
            keyed.key(&1),
            keyed.key(&2),
            keyed.key(&3),
            keyed.key(&4).with_policy(policy).unwrap(),
        ];
        [0, 1, 3].iter().for_each(|&index| keys[index].try_acquire(1).unwrap());
        keys[1].pause_for(secs(60));
        keyed.pause_for(pause);
        assert!(keys.iter().all(|key| key.wait_time(1) >= YEAR && key.try_acquire(1).is_err()));
        assert!(keyed.key(&5).reserve(1) >= YEAR);
        clock.advance(secs(10));
        keyed.resume();
        assert_eq!(keys.map(|key| key.wait_time(1)), [0, 50, 0, 0].map(secs), "{policy:?}");
        assert!(keyed.key(&5).wait_time(1) <= secs(1), "{policy:?}");
    }
}

#[test]
fn an_owned_key_is_the_same_limit_and_outlives_its_handle_on_the_table() {
    let keyed = Arc::new(table(bucket(1, 10)).0);
    let key = keyed.owned_key(&1);
    All::new((key.times(3), keyed.key(&1))).try_acquire(1).unwrap();
    drop(keyed);
    let larger = key.clone().with_policy(bucket(1, 20)).unwrap();
    assert_eq!(std::thread::spawn(move || larger.available()).join().unwrap(), 17);
    key.reset();
    assert_eq!(key.status().available(), 10);
}

#[test]
fn what_a_key_booked_during_the_tables_pause_does_not_keep_it_closed() {
    let (keyed, clock) = table(bucket(10, 10));
    keyed.key(&1).try_acquire(1).unwrap();
    keyed.pause_for(secs(100));
    assert!(keyed.key(&1).reserve(21) >= secs(100));
    clock.advance(secs(1));
    keyed.resume();
    assert_eq!(keyed.key(&1).wait_time(1), millis(300));
}

#[test]
fn a_full_table_pushes_out_the_keys_that_have_used_least() {
    let keyed = table(Bucket::new(Rate::per_day(100), 100)).0.max_keys(1_000);
    (0..100).for_each(|key| keyed.key(&key).try_acquire(40).unwrap());
    (100..20_000).for_each(|key| keyed.key(&key).try_acquire(1).unwrap());
    assert!((0..100).all(|key| keyed.key(&key).available() == 60) && keyed.evicted() > 10_000);
}

#[test]
fn a_table_of_sliding_windows_counts_its_keys() {
    let (keyed, _) = table(nextfree::Window::sliding(Rate::per_minute(5)));
    (0..7).for_each(|key| keyed.key(&key).try_acquire(1).unwrap());
    assert_eq!(keyed.len(), 7);
}
