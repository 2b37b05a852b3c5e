//! The range of each field of a snapshot: the last value that is read, and the first that isn't.

use nextfree::Policy;
use nextfree_support::*;
use serde_json::{Value, json};

use crate::both;

/// 73 years.
const LONGEST: u64 = (1 << 61) - 2;

/// Restores a snapshot of a limiter in a pause of 1 s, with `value` at `path`.
fn restore_with(policy: Policy, path: &str, value: &Value) -> Result<(), String> {
    let (limiter, _) = on_manual_clock(policy);
    limiter.pause_for(secs(1));
    let before = limiter.snapshot();
    let mut saved = serde_json::to_value(&before).unwrap();
    saved["notes"] = json!({
        "back_off_nanos": 0, "booked_in_pause": 0, "unpaused_refill_nanos": 0,
        "unpaused_coolness": 0, "excess_permits": 0, "excess_nanos_per_permit": 0, "windows": [],
    });
    *saved.pointer_mut(path).unwrap() = value.clone();
    limiter.restore(&serde_json::from_value(saved).unwrap()).map_err(|error| {
        assert_eq!(limiter.snapshot(), before, "{error}");
        error.to_string()
    })
}

#[test]
fn a_field_is_read_up_to_its_limit_and_named_in_the_error_beyond_it() {
    let [bursty, warm, bucket, stepped] = every_policy();
    let [sliding, fixed] = both(100).map(Policy::from);
    let pairs = |count: u64| Value::from_iter((1..=count).map(|it| json!([it, it])));
    let (second, most) = (1_000_000_000, 1_u64 << 48);
    let limits = [
        (bucket, "/refill_nanos", json!(LONGEST), json!(LONGEST + 1)),
        (bucket, "/pause_nanos", json!(LONGEST), json!(LONGEST + 1)),
        (stepped, "/since_step_nanos", json!(second), json!(second + 1)),
        (sliding, "/returns", pairs(67), pairs(68)),
        (fixed, "/returns", pairs(0), pairs(1)),
        (bucket, "/notes/back_off_nanos", json!(second), json!(second + 1)),
        (bucket, "/notes/unpaused_refill_nanos", json!(LONGEST), json!(LONGEST + 1)),
        (warm, "/notes/unpaused_coolness", json!(1.0), json!(1.01)),
        (warm, "/notes/unpaused_coolness", json!(0.0), json!(-0.01)),
        (fixed, "/notes/booked_in_pause", json!(0), json!(1)),
        (sliding, "/notes/booked_in_pause", json!(0), json!(1)),
        (bucket, "/notes/excess_permits", json!(1e19), json!(2e19)),
        (bucket, "/notes/excess_permits", json!(0.0), json!(-1.0)),
        (bursty, "/notes/excess_permits", json!(0.0), json!(1.0)),
        (bucket, "/notes/excess_nanos_per_permit", json!(1e19), json!(2e19)),
        (fixed, "/notes/windows", pairs(64), pairs(65)),
        (fixed, "/notes/windows", json!([[most - 1, 1]]), json!([[most, 1]])),
        (fixed, "/notes/windows", json!([[1, most]]), json!([[1, most + 1]])),
        (stepped, "/notes/windows", pairs(0), pairs(1)),
    ];
    for (policy, path, sound, damaged) in limits {
        assert_eq!(restore_with(policy, path, &sound), Ok(()), "{path}: {sound}");
        let (outcome, field) = (restore_with(policy, path, &damaged), path.split('/').nth(1));
        assert!(outcome.is_err_and(|it| it.contains(field.unwrap())), "{path}: {damaged}");
    }
}
