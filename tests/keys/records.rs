//! Which keys get by with their slot alone.

use nextfree::{Bucket, Keyed, Policy, Rate, Window};
use nextfree_support::*;

use crate::{HOUR, quotas, table};

#[test]
fn a_services_tiers_need_no_records() {
    let families: [fn(u64) -> Policy; 6] = [
        |tier| bucket(10, 100 * tier).into(),
        |tier| bucket(10 * tier, 100).into(),
        |tier| bucket(10 * tier, 20 * tier).into(),
        |tier| Bucket::new(Rate::new(10, secs(tier)), 10).into(),
        |tier| Window::fixed(Rate::per_day(1_000 * tier)).into(),
        |tier| quotas(100, HOUR * (1 + tier as u32 / 3))[tier as usize % 3],
    ];
    for family in families {
        let (keyed, _) = table(bucket(1, 10));
        // Those that have a record anyway use up none of the room.
        for limit in 1..40 {
            keyed.key(&0).with_policy(Window::sliding(Rate::per_day(limit))).unwrap();
        }
        keyed.key(&0).try_acquire(1).unwrap();
        for tier in 1..=8 {
            let key = keyed.key(&tier).with_policy(family(tier)).unwrap();
            let counted = allocation_counter::measure(|| key.try_acquire(1).unwrap());
            assert_eq!(counted.bytes_current, 0, "{:?}", family(tier));
        }
    }
}

#[test]
fn restored_keys_whose_pause_is_over_take_45_bytes_each() {
    let policy = quotas(10, HOUR)[0];
    let (before, clock) = table(policy);
    before.pause_for(secs(5));
    (0..600).for_each(|key| _ = before.key(&key).reserve(4));
    let saved = before.snapshot();
    clock.advance(secs(6));
    let mut after = None;
    let counted = allocation_counter::measure(|| {
        let empty = Keyed::<u64>::with_clock(policy, &clock).unwrap();
        after = empty.max_keys(600).restoring(&saved).ok();
    });
    assert_eq!(after.unwrap().len(), 600);
    assert!(counted.bytes_max <= 13_000 + 600 * 45 * 102 / 100, "{counted:?}");
}
