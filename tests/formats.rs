//! Rates, policies and snapshots in binary formats.

#![cfg(feature = "serde")]

use std::error::Error;
use std::fmt::Debug;
use std::time::Duration;

use nextfree::{Bucket, Bursty, Limiter, ManualClock, Policy, Rate, Snapshot, WarmingUp, Window};
use serde::Serialize;
use serde::de::DeserializeOwned;

const RATE: Rate = Rate::per_second(10);
const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
enum Format {
    Bincode,
    /// With integers of fixed width, as bincode 1 writes them.
    LegacyBincode,
    Postcard,
    CompactMessagePack,
    NamedMessagePack,
    Cbor,
}

const FORMATS: [Format; 6] = [
    Format::Bincode,
    Format::LegacyBincode,
    Format::Postcard,
    Format::CompactMessagePack,
    Format::NamedMessagePack,
    Format::Cbor,
];

impl Format {
    fn write(self, value: &impl Serialize) -> Vec<u8> {
        use bincode::{config, serde::encode_to_vec};
        match self {
            Self::Bincode => encode_to_vec(value, config::standard()).unwrap(),
            Self::LegacyBincode => encode_to_vec(value, config::legacy()).unwrap(),
            Self::Postcard => postcard::to_allocvec(value).unwrap(),
            Self::CompactMessagePack => rmp_serde::to_vec(value).unwrap(),
            Self::NamedMessagePack => rmp_serde::to_vec_named(value).unwrap(),
            Self::Cbor => {
                let mut bytes = Vec::new();
                ciborium::into_writer(value, &mut bytes).unwrap();
                bytes
            }
        }
    }

    fn read<T: DeserializeOwned>(self, bytes: &[u8]) -> Result<T, Box<dyn Error>> {
        use bincode::{config, serde::decode_from_slice};
        Ok(match self {
            Self::Bincode => decode_from_slice(bytes, config::standard())?.0,
            Self::LegacyBincode => decode_from_slice(bytes, config::legacy())?.0,
            Self::Postcard => postcard::from_bytes(bytes).map_err(|it| it.to_string())?,
            Self::CompactMessagePack | Self::NamedMessagePack => rmp_serde::from_slice(bytes)?,
            Self::Cbor => ciborium::from_reader(bytes)?,
        })
    }
}

/// Every kind, with each of its settings both given and left out.
fn policies() -> [Policy; 9] {
    [
        Bucket::new(RATE, 5).into(),
        Bucket::new(RATE, 300).starting_with(4).stepped().into(),
        Bursty::new(RATE).into(),
        Bursty::new(Rate::per_second_f64(0.3)).max_burst(20 * SECOND).starting_full().into(),
        WarmingUp::new(RATE, 2 * SECOND).into(),
        WarmingUp::new(RATE, SECOND / 2).cold_factor(1.1).into(),
        Window::sliding(Rate::per_minute(7)).into(),
        Window::fixed(Rate::per_minute(7)).into(),
        Window::fixed(Rate::per_day(7)).offset(8 * 3_600 * SECOND).into(),
    ]
}

fn fresh(policy: Policy) -> Limiter {
    Limiter::with_clock(policy, ManualClock::new()).unwrap()
}

fn used(policy: Policy) -> Limiter {
    let limiter = fresh(policy);
    let _ = limiter.reserve(3);
    limiter
}

fn assert_reads_back<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: T) {
    // What follows the value shows whether just its own bytes were read.
    let followed = (value, "next".to_owned());
    for format in FORMATS {
        let read = format.read::<(T, String)>(&format.write(&followed));
        assert_eq!(read.map_err(|it| it.to_string()).as_ref(), Ok(&followed), "{format:?}");
    }
}

fn assert_restores(snapshot: &Snapshot, policy: Policy) {
    let answers = |it: &Limiter| (it.available(), it.wait_time(1), it.wait_time(5));
    let restored = fresh(policy);
    restored.restore(snapshot).unwrap();
    assert_eq!(answers(&restored), answers(&used(policy)), "{policy:?}");
    assert_ne!(answers(&restored), answers(&fresh(policy)), "{policy:?}");
}

#[test]
fn rates_read_back() {
    let fractions = [0.3, 1.125, 1e-9, 1e30].map(Rate::per_second_f64);
    let others = [RATE, Rate::UNLIMITED, Rate::new(u64::MAX, Duration::from_nanos(1_001))];
    fractions.into_iter().chain(others).for_each(assert_reads_back);
}

#[test]
fn policies_and_each_kind_read_back() {
    let extremes = [
        Bucket::new(Rate::UNLIMITED, u64::MAX).starting_with(0).into(),
        WarmingUp::new(RATE, Duration::ZERO).cold_factor(f64::MAX).into(),
        WarmingUp::new(RATE, SECOND).cold_factor(1.0 + f64::EPSILON).into(),
    ];
    for policy in policies().into_iter().chain(extremes) {
        assert_reads_back(policy);
        match policy {
            Policy::Bucket(it) => assert_reads_back(it),
            Policy::Bursty(it) => assert_reads_back(it),
            Policy::WarmingUp(it) => assert_reads_back(it),
            Policy::Window(it) => assert_reads_back(it),
            _ => unreachable!(),
        }
    }
}

#[test]
fn another_kind_and_invalid_settings_are_errors() {
    for format in FORMATS {
        assert!(format.read::<Bucket>(&format.write(&Bursty::new(RATE))).is_err());
        assert!(format.read::<Policy>(&format.write(&Bucket::new(RATE, 0))).is_err());
        let warming = WarmingUp::new(RATE, SECOND).cold_factor(f64::NAN);
        assert!(format.read::<Policy>(&format.write(&warming)).is_err());
    }
}

#[test]
fn snapshots_read_back_and_restore() {
    for policy in policies() {
        let snapshot = used(policy).snapshot();
        assert_reads_back(snapshot.clone());
        for format in FORMATS {
            assert_restores(&format.read(&format.write(&snapshot)).unwrap(), policy);
        }
    }
}

#[test]
fn truncated_bytes_are_errors() {
    for (policy, format) in policies().into_iter().flat_map(|it| FORMATS.map(|to| (it, to))) {
        let (alone, snapshot) = (format.write(&policy), format.write(&used(policy).snapshot()));
        assert!((0..alone.len()).all(|end| format.read::<Policy>(&alone[..end]).is_err()));
        assert!((0..snapshot.len()).all(|end| format.read::<Snapshot>(&snapshot[..end]).is_err()));
    }
}

/// With no checksum, damage can also give other valid settings.
#[test]
fn damaged_bytes_never_panic() {
    for (policy, format) in policies().into_iter().flat_map(|it| FORMATS.map(|to| (it, to))) {
        let whole = format.write(&used(policy).snapshot());
        for (index, &byte) in whole.iter().enumerate() {
            // 0xfd announces a 64-bit length in bincode.
            for damage in [0, 0xfd, 0xff, byte ^ 1, byte ^ 0x10, byte ^ 0x80] {
                let mut bytes = whole.clone();
                bytes[index] = damage;
                let Ok(snapshot) = format.read::<Snapshot>(&bytes) else { continue };
                let limiter = fresh(policy);
                if limiter.restore(&snapshot).is_ok() {
                    let _ = limiter.try_acquire(1);
                }
            }
        }
    }
}

/// Each file holds a pair of lists: `policies()`, and a snapshot of each after `used`.
#[test]
fn what_version_0_2_0_wrote_still_reads() {
    let files: [(_, &[u8]); 2] = [
        (Format::NamedMessagePack, include_bytes!("data/written-by-0.2.0.msgpack")),
        (Format::Cbor, include_bytes!("data/written-by-0.2.0.cbor")),
    ];
    for (format, bytes) in files {
        let (read, snapshots): (Vec<Policy>, Vec<Snapshot>) = format.read(bytes).unwrap();
        assert_eq!(read, policies());
        assert_eq!(snapshots.len(), read.len());
        snapshots.iter().zip(read).for_each(|(it, policy)| assert_restores(it, policy));
    }
}

#[test]
fn text_is_written_as_version_0_2_0_wrote_it() {
    let written = policies().map(|it| serde_json::to_string(&it).unwrap() + "\n").concat();
    assert!(written.lines().eq(include_str!("data/written-by-0.2.0.jsonl").lines()), "{written}");
}
