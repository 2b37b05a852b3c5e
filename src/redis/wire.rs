//! What goes to the script, and what comes back.

use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::digest::Digest;
use crate::error::ConfigError;
use crate::policy::{Algorithm, Policy};

pub(super) const SCRIPT: &str = include_str!("decide.lua");
pub(super) const PROBE: &str = include_str!("probe.lua");

pub(super) const LONGEST_NAME: usize = 128;
/// Everything else is escaped: a brace would choose the cluster slot, and a colon mimic a key.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// Longer than any debt, and still a finite double when multiplied by any number of permits.
const LONGEST_INTERVAL: f64 = 2e18;

/// The Redis key of the limit `name`.
pub(super) fn limit_key(prefix: &str, name: &str) -> Result<String, ConfigError> {
    if !(1..=LONGEST_NAME).contains(&name.len()) {
        let allowed = format!("from 1 to {LONGEST_NAME} bytes long");
        return Err(ConfigError::new("name", format!("of {} bytes", name.len()), allowed));
    }
    Ok(format!("{prefix}{}", utf8_percent_encode(name, ESCAPED)))
}

/// The Redis key of one key under a limit.
pub(super) fn user_key(limit_key: &str, key: Digest) -> String {
    format!("{limit_key}:{:032x}", u128::from_be_bytes(key))
}

fn nanos(span: Duration) -> f64 {
    span.as_nanos() as f64
}

/// A policy with a finite rate, in the script's numbers. Times are nanoseconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Terms {
    pub(super) algorithm: Algorithm,
    interval: f64,
    /// Zero for a policy that saves time, and not permits.
    pub(super) capacity: u64,
    window: f64,
    period: f64,
    /// The cold factor, or the offset.
    parameter: f64,
}

impl Terms {
    pub(super) fn new(policy: Policy) -> Self {
        let (rate, exact) = (policy.rate(), policy.rate().interval());
        let interval = (exact.nanos as f64 / exact.permits as f64).min(LONGEST_INTERVAL);
        let period = nanos(rate.period());
        let (capacity, window, period, parameter) = match policy {
            Policy::Bursty(it) => (0, nanos(it.get_max_burst()), 0.0, 0.0),
            Policy::WarmingUp(it) => (0, 0.0, nanos(it.period()), it.get_cold_factor()),
            Policy::Bucket(it) => (it.capacity(), it.capacity() as f64 * interval, period, 0.0),
            Policy::Closed => (0, 0.0, 0.0, 0.0),
            Policy::Window(it) => {
                (rate.permits().unwrap_or(1), period, period, nanos(it.get_offset()) % period)
            }
        };
        Self { algorithm: policy.algorithm(), interval, capacity, window, period, parameter }
    }

    /// The most permits that can be saved, and at least one.
    pub(super) fn burst(&self) -> u64 {
        // A little more, as the quotient of two rounded numbers can fall just short.
        let saved = (self.window / self.interval * (1.0 + 1e-12)) as u64;
        if self.capacity > 0 { self.capacity } else { saved.max(1) }
    }

    pub(super) fn earned_in(&self, span: Duration) -> u64 {
        (nanos(span) / self.interval) as u64
    }

    /// What is surely earned in `span`, wherever the steps fall.
    pub(super) fn surely_earned_in(&self, span: Duration) -> u64 {
        match self.algorithm {
            Algorithm::Bursty | Algorithm::WarmingUp | Algorithm::Bucket => self.earned_in(span),
            _ => ((nanos(span) / self.period).floor() * self.period / self.interval).round() as u64,
        }
    }

    pub(super) fn time_to_earn(&self, permits: u64) -> Duration {
        Duration::from_nanos((permits as f64 * self.interval).ceil() as u64)
    }

    /// Whether a full limit would grant `permits` to a caller who waits at most `patience`.
    pub(super) fn could_grant(&self, permits: u64, patience: Duration) -> bool {
        let shortfall = permits.saturating_sub(self.capacity) as f64 * self.interval;
        match self.algorithm {
            Algorithm::Bursty | Algorithm::WarmingUp => true,
            Algorithm::Bucket => shortfall <= nanos(patience),
            Algorithm::SteppedBucket => {
                shortfall <= (nanos(patience) / self.period).ceil() * self.period
            }
            Algorithm::FixedWindow | Algorithm::SlidingWindow => {
                shortfall == 0.0 || patience == Duration::MAX
            }
        }
    }

    /// How much longer a request waits for `more` permits than the smallest that has to wait at
    /// all. `None` if only the server can tell.
    pub(super) fn further_wait(&self, more: u64) -> Option<Duration> {
        let cost = more as f64 * self.interval;
        let wait = match self.algorithm {
            Algorithm::Bursty | Algorithm::WarmingUp => 0.0,
            Algorithm::Bucket => cost,
            Algorithm::SteppedBucket => (cost / self.period * (1.0 + 1e-12)).floor() * self.period,
            _ if more == 0 => 0.0,
            Algorithm::FixedWindow | Algorithm::SlidingWindow => return None,
        };
        Some(Duration::from_nanos(wait as u64))
    }
}

/// When a pause, a resume or a reset was made. It yields to a newer one if it is late, or if
/// that is from the same replica.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Stamp {
    /// By the replica's wall clock.
    pub(super) made_at: Duration,
    /// The replica's id.
    pub(super) by: u64,
    pub(super) is_late: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Request {
    /// Books `least` permits if they are due within `patience`, or up to `most` if they are at hand.
    Take {
        least: u64,
        most: u64,
        patience: Duration,
        during_pause: bool,
    },
    Look(u64),
    /// With their [`Reply::due`], or zero for the newest permits.
    Refund(u64, Duration),
    Cap(u64),
    Pause(Duration, Stamp),
    Resume(Stamp),
    Reset(Stamp),
    /// Tells the server that this replica is there, and asks for its share.
    Attend {
        id: u64,
        share: f64,
        is_established: bool,
    },
}

impl Request {
    pub(super) fn try_for(permits: u64) -> Self {
        Self::Take { least: permits, most: permits, patience: Duration::ZERO, during_pause: true }
    }

    /// Appends the call to the script's argument. `owed` permits are charged first, whatever else
    /// happens. A call that `is_linked` is granted only together with the next.
    pub(super) fn pack(self, terms: &Terms, mut owed: u64, is_linked: bool, to: &mut Vec<u8>) {
        let stamped = |verb, Stamp { made_at, by, is_late }, span| {
            (verb, made_at.as_micros() as f64, (2 * by + u64::from(is_late)) as f64, span)
        };
        let (verb, least, most, span) = match self {
            Self::Take { least, most, patience, during_pause } => {
                (u8::from(!during_pause), least as f64, most as f64, patience)
            }
            Self::Look(permits) => (2, permits as f64, 0.0, Duration::ZERO),
            Self::Refund(permits, due) => {
                (3, permits as f64, due.as_micros() as f64, Duration::ZERO)
            }
            Self::Cap(permits) => (4, permits as f64, 0.0, Duration::ZERO),
            Self::Pause(duration, stamp) => stamped(5, stamp, duration),
            Self::Resume(stamp) => stamped(6, stamp, Duration::ZERO),
            Self::Reset(stamp) => stamped(7, stamp, Duration::ZERO),
            Self::Attend { id, share, is_established } => {
                owed = is_established.into();
                (8, id as f64, share, Duration::ZERO)
            }
        };
        let kind = match terms.algorithm {
            Algorithm::Bursty => 0,
            Algorithm::WarmingUp => 1,
            Algorithm::Bucket => 2,
            Algorithm::SteppedBucket => 3,
            Algorithm::FixedWindow => 4,
            Algorithm::SlidingWindow => 5,
        };
        let Terms { interval, capacity, window, period, parameter, .. } = *terms;
        to.extend([verb, kind, is_linked.into()]);
        let numbers = [
            interval,
            capacity as f64,
            window,
            period,
            parameter,
            least,
            most,
            nanos(span),
            owed as f64,
        ];
        to.extend(numbers.into_iter().flat_map(f64::to_le_bytes));
    }
}

/// The outcome of a request, and the state after it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reply {
    /// Zero for a refusal.
    pub(super) taken: u64,
    pub(super) wait: Duration,
    pub(super) available: i64,
    /// The wait for one more permit.
    pub(super) next: Duration,
    pub(super) until_full: Duration,
    pub(super) pause_left: Duration,
    /// When what was taken falls due, since the Unix epoch. Zero unless this is the server's reply.
    pub(super) due: Duration,
    /// During a pause: what is left at its end. That is at most one, unless it has steps or windows.
    pub(super) kept_through_pause: i64,
}

impl Reply {
    pub(super) const BYTES: usize = 64;

    pub(super) fn unlimited(request: Request) -> Self {
        let taken = if let Request::Take { most, .. } = request { most } else { 0 };
        Self { taken, available: i64::MAX, ..Self::default() }
    }

    /// `None` if the key holds something else.
    pub(super) fn unpack(bytes: &[u8]) -> Option<Self> {
        let number = |index: usize| bytes.as_chunks().0.get(index).copied().map(f64::from_le_bytes);
        let span = |index| number(index).map(|nanos| Duration::from_nanos(nanos as u64));
        Some(Self {
            taken: number(0).filter(|&taken| taken >= 0.0)? as u64,
            wait: span(1)?,
            available: number(2)? as i64,
            next: span(3)?,
            until_full: span(4)?,
            pause_left: span(5)?,
            due: Duration::from_micros(number(6)? as u64),
            kept_through_pause: number(7)? as i64,
        })
    }

    /// The reply to [`Request::Attend`]: the number of replicas, and this one's share.
    pub(super) fn attendance(self) -> (u64, f64) {
        (self.available.unsigned_abs(), self.next.as_secs_f64())
    }
}
