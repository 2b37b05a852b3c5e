//! The manual's table of bytes, against those that are allocated.

use nextfree::{Bucket, Keyed, ManualClock, Policy, Rate, WarmingUp, Window};
use nextfree_support::*;

use crate::{HOUR, quotas, table};

const KEY: u64 = 45;
const RECORD: u64 = 100;
const SECOND_TAKE: u64 = 200;
const MORE_TAKES: u64 = 1_050;
const PAUSE: u64 = 200;
const UNSHARED: u64 = 300;
const BOOKINGS: u64 = 2_500;

/// The most bytes that a table for `max_keys` holds at any time while `fill` runs.
fn peak(
    policy: impl Into<Policy>,
    max_keys: u64,
    fill: impl FnOnce(&Keyed<u64>, &ManualClock),
) -> u64 {
    let counted = allocation_counter::measure(|| {
        let (keyed, clock) = table(policy);
        fill(&keyed.max_keys(max_keys as usize), &clock);
    });
    counted.bytes_max
}

fn assert_within(name: &str, bytes: u64, max_keys: u64, each: u64) {
    println!("{name}: {bytes} bytes, {} for each of {max_keys}", bytes / max_keys);
    assert!(bytes <= 13_000 + max_keys * each * 102 / 100, "{name}: {bytes} for {max_keys}");
}

fn flood(keyed: &Keyed<u64>, keys: u64) {
    (0..keys).for_each(|key| keyed.key(&key).try_acquire(1).unwrap());
}

/// The pages are as full as with the default of a million keys, which is eight times as many.
#[test]
fn a_flood_of_sliding_windows_takes_140_bytes_for_each_place() {
    let bytes = peak(Window::sliding(Rate::per_hour(100)), 125_000, |it, _| flood(it, 160_000));
    assert!(bytes <= 140 * 125_000, "{bytes}");
}

/// Pages are emptiest just after they have all been split.
#[test]
fn a_flood_stays_within_the_bound_at_every_size() {
    let [bucket, .., sliding] = quotas(100, HOUR);
    for max_keys in [1, 100, 417, 850, 1_700, 3_500, 7_000] {
        for (name, policy, each) in [("buckets", bucket, KEY), ("logs", sliding, KEY + RECORD)] {
            assert_within(
                name,
                peak(policy, max_keys, |it, _| flood(it, 4 * max_keys)),
                max_keys,
                each,
            );
        }
    }
}

#[test]
fn a_window_grows_only_with_the_takes_that_it_logs() {
    for (takes, more) in [
        (1, 0),
        (2, SECOND_TAKE),
        (5, SECOND_TAKE),
        (17, SECOND_TAKE + 16 * 15),
        (70, SECOND_TAKE + MORE_TAKES),
    ] {
        let bytes = peak(Window::sliding(Rate::per_hour(1_000)), 1_000, |keyed, clock| {
            for _ in 0..takes {
                flood(keyed, 1_000);
                clock.advance(secs(57));
            }
        });
        assert_within(&format!("{takes} takes"), bytes, 1_000, KEY + RECORD + more);
    }
}

#[test]
fn what_few_keys_have_costs_what_the_manual_says() {
    fn own(capacity: u64) -> Bucket {
        Bucket::new(Rate::per_hour(1), capacity)
    }
    let check = |name, policy: Policy, more, call: fn(nextfree::Key<'_, u64>, u64)| {
        let bytes =
            peak(policy, 3_500, |keyed, _| (0..7_000).for_each(|it| call(keyed.key(&it), it)));
        assert_within(name, bytes, 3_500, KEY + more);
    };
    let [bucket, _, fixed, sliding] = quotas(100, HOUR);
    check("a warm-up", WarmingUp::new(Rate::per_hour(9), HOUR).into(), RECORD, |key, _| {
        _ = key.reserve(1)
    });
    check("tiers", bucket, 0, |key, it| _ = key.with_policy(own(1 + it % 4)).unwrap().reserve(1));
    check("many tiers", bucket, RECORD, |key, it| {
        _ = key.with_policy(own(1 + it % 40)).unwrap().reserve(1)
    });
    check("unshared", bucket, RECORD + UNSHARED, |key, it| {
        _ = key.with_policy(own(1 + it)).unwrap().reserve(1)
    });
    check("a pause", bucket, RECORD + PAUSE, |key, _| key.pause_for(HOUR));
    check("no room", sliding, RECORD + PAUSE, |key, _| {
        key.try_acquire(50).unwrap();
        key.with_policy(own(1)).unwrap().try_acquire(1).unwrap_err();
    });
    check("booked in a pause", bucket, RECORD + PAUSE + BOOKINGS, |key, _| {
        key.pause_for(HOUR);
        let _ = key.reserve(500);
    });
    let bytes = peak(fixed, 300, |keyed, _| {
        for (key, turn) in (0..300).flat_map(|key| (0..100).map(move |turn| (key, turn))) {
            let _ = keyed.key(&key).reserve(51 + turn % 40);
        }
    });
    assert_within("booked in later windows", bytes, 300, KEY + RECORD + BOOKINGS);
}
