//! A table's snapshot, written out.

use std::error::Error;
use std::hash::Hash;

use nextfree::{Keyed, KeyedSnapshot, ManualClock, Policy, Rate, Window};
use nextfree_support::*;
use serde_json::Value;

use crate::snapshots::{assert_alike, busy, restored};
use crate::{HOUR, every_kind};

type Write = fn(&KeyedSnapshot) -> Vec<u8>;
type Read = fn(&[u8]) -> Result<KeyedSnapshot, Box<dyn Error>>;

const JSON: (Write, Read) =
    (|it| serde_json::to_vec(it).unwrap(), |it| Ok(serde_json::from_slice(it)?));
const POSTCARD: (Write, Read) = (
    |it| postcard::to_allocvec(it).unwrap(),
    |it| Ok(postcard::from_bytes(it).map_err(|it| it.to_string())?),
);
const BINCODE: (Write, Read) = (
    |it| bincode::serde::encode_to_vec(it, bincode::config::legacy()).unwrap(),
    |it| Ok(bincode::serde::decode_from_slice(it, bincode::config::legacy())?.0),
);
const MESSAGE_PACK: (Write, Read) =
    (|it| rmp_serde::to_vec(it).unwrap(), |it| Ok(rmp_serde::from_slice(it)?));
const NAMED_MESSAGE_PACK: (Write, Read) =
    (|it| rmp_serde::to_vec_named(it).unwrap(), MESSAGE_PACK.1);
const FORMATS: [(Write, Read); 5] = [JSON, POSTCARD, BINCODE, MESSAGE_PACK, NAMED_MESSAGE_PACK];

#[test]
fn every_format_has_all_of_a_table() {
    for policy in every_kind(10, secs(60)) {
        let (before, clock) = busy(policy);
        for _ in 0..2 {
            for (write, read) in FORMATS {
                let saved = read(&write(&before.snapshot())).unwrap();
                assert_alike(&before, &restored(policy, &clock, &saved));
            }
            before.back_off(secs(20));
        }
    }
}

/// The JSON pointers to the numbers in `value`.
fn numbers(value: &Value, path: &str) -> Vec<String> {
    match value {
        Value::Number(_) => vec![path.to_owned()],
        Value::Array(it) => {
            it.iter().zip(0..).flat_map(|(it, at)| numbers(it, &format!("{path}/{at}"))).collect()
        }
        Value::Object(it) => {
            it.iter().flat_map(|(at, it)| numbers(it, &format!("{path}/{at}"))).collect()
        }
        _ => Vec::new(),
    }
}

/// The checksum leaves out fractions, so those need only be harmless.
#[test]
fn a_change_to_any_whole_number_is_an_error() {
    for policy in every_kind(10, secs(60)) {
        let (before, clock) = busy(policy);
        before.back_off(secs(20));
        let sound = serde_json::to_value(before.snapshot()).unwrap();
        for path in numbers(&sound, "") {
            let number = sound.pointer(&path).unwrap();
            let whole = number.as_u64().or(number.as_i64().map(i64::cast_unsigned));
            let changes = match whole {
                Some(it) => vec![Value::from(it ^ 1), (!it).into()],
                None => [-1.0, 0.0, 0.5, 1e19, 1e300].map(Value::from).to_vec(),
            };
            for change in changes {
                let mut damaged = sound.clone();
                *damaged.pointer_mut(&path).unwrap() = change;
                let Ok(saved) = serde_json::from_value(damaged) else { continue };
                if let Ok(after) =
                    Keyed::<u64>::with_clock(policy, &clock).unwrap().restoring(&saved)
                {
                    assert_eq!(whole, None, "{path} of {policy:?}");
                    (0..20).for_each(|key| _ = after.key(&key).reserve(1));
                }
            }
        }
    }
}

#[test]
fn one_that_is_cut_short_is_an_error() {
    let saved = busy(bucket(1, 10).into()).0.snapshot();
    for (write, read) in FORMATS {
        let bytes = write(&saved);
        assert!((0..bytes.len()).step_by(7).all(|len| read(&bytes[..len]).is_err()));
    }
}

#[test]
fn an_unknown_version_is_an_error_that_says_so() {
    let mut bytes = BINCODE.0(&busy(bucket(1, 10).into()).0.snapshot());
    bytes[0] = 2;
    for error in [BINCODE.1(&bytes), JSON.1(br#"{"version":2,"pages":[]}"#)] {
        assert!(error.unwrap_err().to_string().contains("snapshot version"));
    }
}

#[test]
fn a_huge_length_is_an_error_that_takes_little_memory() {
    // An empty table ends with the lengths of its own policies and its keys, and the checksum.
    let sound = BINCODE.0(&crate::table(bucket(1, 10)).0.snapshot());
    for (from_end, length) in [(24, 1 << 32), (24, u64::MAX), (16, 1 << 32), (16, u64::MAX)] {
        let mut bytes = sound.clone();
        bytes[sound.len() - from_end..][..8].copy_from_slice(&length.to_le_bytes());
        let counted = allocation_counter::measure(|| assert!(BINCODE.1(&bytes).is_err()));
        assert!(counted.bytes_max < 2_000_000, "{counted:?}");
    }
}

/// In the saved tables, the key at each place has used one more permit than that before. The last
/// is on its own policy, and the first is paused.
fn assert_saved<K: Hash>(name: &str, keys: &[K]) {
    let (policy, own): (Policy, Policy) =
        (Window::sliding(Rate::per_day(100)).into(), crate::quotas(100, 48 * HOUR)[1]);
    for (extension, (_, read)) in [("json", JSON), ("postcard", POSTCARD)] {
        let path = format!("{}/data/table-v1-{name}.{extension}", env!("CARGO_MANIFEST_DIR"));
        let (saved, clock) = (read(&std::fs::read(path).unwrap()).unwrap(), ManualClock::new());
        clock.advance(HOUR);
        let keyed = Keyed::<K>::with_clock(policy, clock).unwrap().restoring(&saved).unwrap();
        assert_eq!(keyed.key(&keys[0]).wait_time(1), HOUR);
        keyed.key(&keys[0]).resume();
        assert_eq!(keyed.key(keys.last().unwrap()).policy(), own);
        for (key, used) in keys.iter().map(|key| keyed.key(key)).zip(1..) {
            assert_eq!(key.with_policy(key.policy()).unwrap().available(), 100 - used);
        }
    }
}

/// The lengths reach each of the hash's branches.
#[test]
fn the_keys_of_saved_tables_are_still_found() {
    let text = |len: usize| String::from_iter(('a'..='z').cycle().take(len));
    assert_saved(
        "string",
        &[0, 1, 3, 4, 8, 16, 17, 33, 49, 65, 81, 97, 112, 113, 225, 1_000].map(text),
    );
    assert_saved("u64", &[0, 1, 256, 1 << 32, 0x0123_4567_89ab_cdef, u64::MAX]);
}
