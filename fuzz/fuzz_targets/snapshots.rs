//! Snapshots from arbitrary bytes, and real ones with numbers changed. Each is an error that changes
//! nothing, or leaves a limit that works and whose own snapshot restores.

#![no_main]

use std::time::Duration;

use nextfree::{Keyed, KeyedSnapshot, Limit, Limiter, ManualClock, Policy, Sharded, Snapshot};
use nextfree_support::conformance::Dice;
use nextfree_support::model::Kind;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

const KEYS: [u8; 3] = [0, 1, 2];

fn span(dice: &mut Dice) -> Duration {
    Duration::from_nanos(dice.up_to(1 << 50))
}

fn call(limit: &impl Limit, clock: &ManualClock, dice: &mut Dice) {
    for _ in 0..dice.below(8) {
        let permits = dice.up_to(u64::MAX);
        match dice.below(9) {
            0 => _ = limit.try_acquire(permits),
            1 => _ = limit.try_acquire_up_to(permits),
            2 => _ = limit.reserve_within(permits, Duration::MAX),
            3 => limit.refund(permits),
            4 => _ = limit.pause_for(span(dice)),
            5 => _ = limit.back_off(span(dice)),
            6 => _ = limit.resume(),
            7 => _ = limit.cap_available(permits),
            _ => clock.advance(span(dice)),
        }
        let status = limit.status();
        assert!(i128::from(status.available()) <= i128::from(status.capacity()) + 1, "{status:?}");
    }
}

fn change_numbers(value: &mut Value, dice: &mut Dice) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|it| change_numbers(it, dice)),
        Value::Object(fields) => fields.values_mut().for_each(|it| change_numbers(it, dice)),
        Value::Number(old) if dice.below(8) == 7 => {
            let (old, any) = (old.as_u64().unwrap_or(0), dice.up_to(u64::MAX));
            *value = match dice.below(4) {
                0 => any.into(),
                1 => old.saturating_add(any).into(),
                2 => old.saturating_sub(any).into(),
                _ => f64::from_bits(any).into(),
            };
        }
        _ => {}
    }
}

fn damaged<T: Serialize + DeserializeOwned>(real: &T, dice: &mut Dice) -> Option<T> {
    match dice.below(8) {
        0 => serde_json::from_slice(dice.0).ok(),
        1 => postcard::from_bytes(dice.0).ok(),
        2 => {
            let mut bytes = postcard::to_allocvec(real).unwrap();
            let at = dice.up_to(bytes.len() as u64 - 1) as usize;
            bytes[at] ^= dice.below(256) as u8;
            postcard::from_bytes(&bytes).ok()
        }
        _ => {
            let mut value = serde_json::to_value(real).unwrap();
            change_numbers(&mut value, dice);
            serde_json::from_value(value).ok()
        }
    }
}

fn restores(
    limit: &impl Limit,
    (snapshot, restore): (impl Fn() -> Snapshot, impl Fn(&Snapshot) -> bool),
    saved: &Snapshot,
    (clock, dice): (&ManualClock, &mut Dice),
) {
    let before = snapshot();
    if !restore(saved) {
        return assert_eq!(snapshot(), before);
    }
    call(limit, clock, dice);
    let own = snapshot();
    assert!(restore(&own), "{own:?}");
}

fn one_limit(policies: [Policy; 2], clock: &ManualClock, dice: &mut Dice) -> Option<()> {
    let before = Limiter::with_clock(policies[0], clock).unwrap();
    call(&before, clock, dice);
    let _ = before.reconfigure(policies[dice.below(2)]);
    let saved = damaged(&before.snapshot(), dice)?;
    let policy = policies[dice.below(2)];
    match (dice.below(3), policy) {
        (0, Policy::Bucket(bucket)) => {
            let it = Sharded::with_clock(bucket, clock).unwrap();
            restores(
                &it,
                (|| it.snapshot(), |saved| it.restore(saved).is_ok()),
                &saved,
                (clock, dice),
            );
        }
        (1, _) => {
            let table = Keyed::<u8>::with_clock(policy, clock).unwrap();
            let it = table.key(&0);
            restores(
                &it,
                (|| it.snapshot(), |saved| it.restore(saved).is_ok()),
                &saved,
                (clock, dice),
            );
        }
        _ => {
            let it = Limiter::with_clock(policy, clock).unwrap();
            restores(
                &it,
                (|| it.snapshot(), |saved| it.restore(saved).is_ok()),
                &saved,
                (clock, dice),
            );
        }
    }
    Some(())
}

fn whole_table(policies: [Policy; 2], clock: &ManualClock, dice: &mut Dice) -> Option<()> {
    let new = |policy| Keyed::<u8>::with_clock(policy, clock).unwrap();
    let use_keys = |table: &Keyed<u8>, dice: &mut Dice| {
        for key in KEYS {
            call(&table.key(&key).with_policy(policies[dice.below(2)]).unwrap(), clock, dice);
        }
    };
    let before = new(policies[0]);
    use_keys(&before, dice);
    let saved: KeyedSnapshot = damaged(&before.snapshot(), dice)?;
    let after = new(policies[dice.below(2)]).restoring(&saved).ok()?;
    use_keys(&after, dice);
    new(policies[0]).restoring(&after.snapshot()).unwrap();
    Some(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (dice, clock) = (&mut Dice(bytes), &ManualClock::new());
    let kinds = [dice.pick(&Kind::ALL), dice.pick(&Kind::ALL)];
    let policies = [kinds[0], dice.pick(&kinds)].map(|kind| dice.policy_of(kind));
    match dice.below(3) {
        0 => whole_table(policies, clock, dice),
        _ => one_limit(policies, clock, dice),
    };
});
