//! What goes to the script, and what comes back.

use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::digest::Digest;
use crate::error::ConfigError;
use crate::policy::{Algorithm, Policy};

pub(super) const SCRIPT: &str = include_str!("decide.lua");

const LONGEST_NAME: usize = 128;
/// Everything else is escaped: a brace would choose the cluster slot, and a colon mimic a key.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// Longer than any debt, and still a finite double when multiplied by any number of permits.
const LONGEST_INTERVAL: f64 = 2e18;

/// The Redis key of the limit `name`.
pub(super) fn limit_key(name: &str) -> Result<String, ConfigError> {
    if !(1..=LONGEST_NAME).contains(&name.len()) {
        let allowed = format!("from 1 to {LONGEST_NAME} bytes long");
        return Err(ConfigError::new("name", format!("of {} bytes", name.len()), allowed));
    }
    Ok(format!("nextfree:{}", utf8_percent_encode(name, ESCAPED)))
}

/// The Redis key of one key under a limit.
pub(super) fn user_key(limit_key: &str, key: Digest) -> String {
    format!("{limit_key}:{:032x}", u128::from_be_bytes(key))
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Request {
    /// Books `least` permits if they are due within `patience`, or up to `most` if they are at hand.
    Take {
        least: u64,
        most: u64,
        patience: Duration,
    },
    Look(u64),
    Refund(u64),
}

impl Request {
    /// Writes the state back as it is.
    pub(super) const NOTHING: Self = Self::Take { least: 0, most: 0, patience: Duration::MAX };

    /// The script's arguments under `policy`, whose rate is finite.
    pub(super) fn arguments(self, policy: Policy) -> Arguments {
        let nanos = |span: Duration| span.as_nanos() as f64;
        let exact = policy.rate().interval();
        let interval = (exact.nanos as f64 / exact.permits as f64).min(LONGEST_INTERVAL);
        let (window, period, factor) = match policy {
            Policy::Bursty(it) => (nanos(it.get_max_burst()), 0.0, 1.0),
            Policy::WarmingUp(it) => (0.0, nanos(it.period()), it.get_cold_factor()),
            Policy::Bucket(it) => (it.capacity() as f64 * interval, nanos(it.rate().period()), 1.0),
            Policy::Window(_) => unreachable!(),
        };
        let kind = match policy.algorithm() {
            Algorithm::Bursty => "bursty",
            Algorithm::WarmingUp => "warming_up",
            Algorithm::Bucket => "bucket",
            Algorithm::SteppedBucket => "stepped",
            _ => unreachable!(),
        };
        let (verb, least, most, patience) = match self {
            Self::Take { least, most, patience } => ("take", least, most, patience),
            Self::Look(permits) => ("look", permits, permits, Duration::ZERO),
            Self::Refund(permits) => ("refund", permits, permits, Duration::ZERO),
        };
        (verb, kind, [interval, window, period, factor, least as f64, most as f64, nanos(patience)])
    }
}

pub(super) type Arguments = (&'static str, &'static str, [f64; 7]);

/// The outcome of a request, and the state after it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reply {
    /// Zero for a refusal.
    pub(super) taken: u64,
    pub(super) wait: Duration,
    pub(super) available: i64,
    /// The wait for one more permit.
    pub(super) next: Duration,
    pub(super) until_full: Duration,
}

impl Reply {
    pub(super) fn unlimited(request: Request) -> Self {
        let taken = if let Request::Take { most, .. } = request { most } else { 0 };
        let wait = Duration::ZERO;
        Self { taken, wait, available: i64::MAX, next: wait, until_full: wait }
    }
}

impl From<[f64; 5]> for Reply {
    fn from([taken, wait, available, next, until_full]: [f64; 5]) -> Self {
        let [wait, next, until_full] =
            [wait, next, until_full].map(|it| Duration::from_nanos(it as u64));
        Self { taken: taken as u64, wait, available: available as i64, next, until_full }
    }
}
