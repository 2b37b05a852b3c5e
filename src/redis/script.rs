//! What goes to the script, and what comes back.

use std::sync::LazyLock;
use std::time::Duration;

use ::redis::{Cmd, Script};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::account::Command;
use crate::digest::Digest;
use crate::error::{ConfigError, Denied};
use crate::policy::{Algorithm, Policy};
use crate::time::FOREVER;

pub(super) const SCRIPT: &str = include_str!("decide.lua");
static SCRIPT_HASH: LazyLock<String> = LazyLock::new(|| Script::new(SCRIPT).get_hash().to_owned());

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
    let digits = key.into_iter().flat_map(|byte| [byte >> 4, byte & 15]);
    let mut text = String::with_capacity(limit_key.len() + 33);
    text.extend([limit_key, ":"]);
    text.extend(digits.map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)])));
    text
}

/// The script's call for `keys`. Unless it `is_loaded`, that has its whole text.
pub(super) fn command(keys: &[String], calls: &[Packed], is_loaded: bool) -> Cmd {
    let mut command = Cmd::with_capacity(3 + 2 * calls.len(), 64 + 160 * calls.len());
    command.arg(if is_loaded { ["EVALSHA", &SCRIPT_HASH] } else { ["EVAL", SCRIPT] }.as_slice());
    command.arg(keys.len()).arg(keys);
    calls.iter().for_each(|call| _ = command.arg(call.as_slice()));
    command
}

fn nanos(span: Duration) -> f64 {
    span.as_nanos() as f64
}

/// A policy with a finite rate, in the script's numbers. Times are nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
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

/// For a call that needs none.
impl Default for Terms {
    fn default() -> Self {
        Self::new(crate::policy::Rate::per_second(1).into())
    }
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
            Policy::Closed => return Self::default(),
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

    /// The permits that it grants beyond what it has saved.
    pub(super) fn on_credit(&self) -> u64 {
        (self.algorithm == Algorithm::Bursty).into()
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

/// Permits to take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Take {
    /// So many are booked if they are due within `patience`, or up to `most` if they are at hand.
    pub(super) least: u64,
    pub(super) most: u64,
    pub(super) patience: Duration,
    pub(super) books_in_pause: bool,
    /// So many more must be at hand.
    pub(super) leaving: u64,
}

impl Take {
    pub(super) fn now(permits: u64) -> Self {
        Self {
            least: permits,
            most: permits,
            patience: Duration::ZERO,
            books_in_pause: true,
            leaving: 0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Request {
    Take(Take),
    /// Permits that were used already. A window may take only those that fit in one period.
    Charge(u64),
    Cap(u64),
    Look(u64),
    /// A look under the policy that its use is stored with, if it has any.
    Peek,
    /// The newest permits.
    Refund(u64),
    GiveBack(Receipt),
    Command(Command),
    /// Tells the server that this replica is there, and asks for its share.
    Report {
        /// Below zero if its keys are a layer's clients.
        id: i64,
        share: f64,
        is_established: bool,
        /// How much longer than usual the server should remember it.
        away_for: Duration,
    },
    Probe,
}

pub(super) type Packed = [u8; 90];

impl Request {
    /// The script's argument for one key. `owed` permits are charged, whatever else happens.
    pub(super) fn pack(self, terms: &Terms, mut owed: u64) -> Packed {
        let micros = |time: Duration| time.as_micros() as f64;
        let (verb, least, most, span, detail) = match self {
            Self::Take(Take { least, most, patience, books_in_pause, leaving }) => (
                u8::from(!books_in_pause),
                least as f64,
                most as f64,
                nanos(patience),
                leaving as f64,
            ),
            Self::Charge(permits) => (2, permits as f64, 0.0, 0.0, 0.0),
            Self::Cap(permits) => (3, permits as f64, 0.0, 0.0, 0.0),
            Self::Look(permits) => (4, permits as f64, 0.0, 0.0, 0.0),
            Self::Peek => (4, 0.0, 0.0, 1.0, 0.0),
            Self::Refund(permits) => (5, permits as f64, 0.0, 0.0, 0.0),
            Self::GiveBack(it) => {
                (6, it.permits as f64, micros(it.due), it.used, micros(it.booked_at))
            }
            Self::Command(Command::Pause(span)) => (7, 0.0, 0.0, nanos(span), 0.0),
            Self::Command(Command::BackOff(span)) => (8, 0.0, 0.0, nanos(span), 0.0),
            Self::Command(Command::Resume) => (9, 0.0, 0.0, 0.0, 0.0),
            Self::Command(Command::Reset) => (10, 0.0, 0.0, 0.0, 0.0),
            Self::Report { id, share, is_established, away_for } => {
                owed = is_established.into();
                (11, id as f64, share, 0.0, nanos(away_for))
            }
            Self::Probe => (12, 0.0, 0.0, 0.0, 0.0),
        };
        let Terms { algorithm, interval, capacity, window, period, parameter } = *terms;
        let numbers = [
            interval,
            capacity as f64,
            window,
            period,
            parameter,
            least,
            most,
            span,
            detail,
            owed as f64,
            if let Self::GiveBack(it) = self { it.interval } else { 0.0 },
        ];
        let mut packed = [0; 90];
        packed[..2].copy_from_slice(&[verb, algorithm as u8]);
        packed[2..].copy_from_slice(numbers.map(f64::to_le_bytes).as_flattened());
        packed
    }
}

/// What a charge did, so that it can be taken back as far as it still counts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Receipt {
    pub(super) permits: u64,
    /// Since the Unix epoch, by the server's clock. Zero if the server didn't make it.
    pub(super) booked_at: Duration,
    /// For the fallback's, the store's age when it was made.
    pub(super) due: Duration,
    /// The nanoseconds by which the limit was then short of full, and those of one permit.
    used: f64,
    interval: f64,
}

impl Receipt {
    /// For permits that nothing was charged for.
    pub(super) fn free(permits: u64) -> Self {
        Self { permits, ..Self::default() }
    }

    /// For permits that the fallback has granted `now`, and owes the server.
    pub(super) fn owed(permits: u64, now: Duration) -> Self {
        Self { permits, due: now.max(Duration::from_nanos(1)), ..Self::default() }
    }

    /// For leased permits, which come off the newest use.
    pub(super) fn leased(permits: u64) -> Self {
        Self { permits, booked_at: Duration::MAX, ..Self::default() }
    }

    /// Splits off `permits` of the newest.
    pub(super) fn split(&mut self, permits: u64) -> Self {
        let newest = Self { permits: permits.min(self.permits), ..*self };
        (self.permits, self.used) =
            (self.permits - newest.permits, self.used - newest.permits as f64 * self.interval);
        newest
    }
}

/// The outcome of a request, and the state after it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reply {
    /// It has no permits after a refusal.
    pub(super) taken: Receipt,
    pub(super) wait: Duration,
    pub(super) available: i64,
    /// The wait for one more permit.
    pub(super) next: Duration,
    pub(super) until_full: Duration,
    /// `Duration::MAX` is a stop, in each of these.
    pub(super) pause_left: Duration,
    /// What would be available without the pause.
    pub(super) balance: i64,
    /// It is a fallback's that has only part of the limit.
    #[cfg_attr(not(feature = "tower"), allow(dead_code))]
    pub(super) is_of_a_share: bool,
}

impl Reply {
    pub(super) const BYTES: usize = 80;

    pub(super) fn unlimited(request: Request) -> Self {
        let permits = match request {
            Request::Take(Take { most: permits, .. }) | Request::Charge(permits) => permits,
            _ => 0,
        };
        Self { taken: Receipt::free(permits), available: i64::MAX, ..Self::default() }
    }

    /// The same while `pause_left` is left of a pause.
    pub(super) fn unlimited_after(pause_left: Duration, request: Request) -> Self {
        let paused = Self { pause_left, ..Self::refusal(pause_left) };
        match request {
            _ if pause_left.is_zero() => Self::unlimited(request),
            Request::Take(Take { least, patience, books_in_pause: true, .. })
                if pause_left <= patience && pause_left < Duration::MAX =>
            {
                Self { taken: Receipt::free(least), ..paused }
            }
            _ => paused,
        }
    }

    pub(super) fn refusal(wait: Duration) -> Self {
        Self { wait, next: wait, until_full: wait, ..Self::default() }
    }

    /// `None` if the key holds something else.
    pub(super) fn unpack(bytes: &[u8], terms: &Terms) -> Option<Self> {
        let numbers: [[u8; 8]; 10] = bytes.as_chunks().0.try_into().ok()?;
        let [taken, wait, available, next, until_full, pause_left, balance, now, due, used] =
            numbers.map(f64::from_le_bytes);
        let is_stopped = pause_left > nanos(FOREVER) / 2.0;
        let span = |nanos: f64| {
            if is_stopped { Duration::MAX } else { Duration::from_nanos(nanos as u64).min(FOREVER) }
        };
        let time = |micros: f64| Duration::from_micros(micros as u64);
        (taken >= 0.0).then(|| Self {
            taken: Receipt {
                permits: taken as u64,
                booked_at: time(now),
                due: time(due),
                used,
                interval: terms.interval,
            },
            wait: span(wait),
            available: available as i64,
            next: span(next),
            until_full: span(until_full),
            pause_left: span(pause_left),
            balance: balance as i64,
            is_of_a_share: false,
        })
    }

    /// The reply to [`Request::Report`]: the number of replicas, this one's share, and whether any counts clients.
    pub(super) fn census(self) -> (u64, f64, bool) {
        (self.available.unsigned_abs(), self.next.as_secs_f64(), self.balance < 0)
    }

    /// The reply to [`Request::Peek`]: the burst of the policy that it is under, if the key has any use.
    #[cfg(feature = "tower")]
    pub(super) fn stored_burst(self) -> Option<u64> {
        Some(self.taken.used as u64).filter(|&it| it > 0)
    }

    /// As a refusal, for a caller that would have waited for `patience`.
    pub(super) fn denied(&self, patience: Duration) -> Denied {
        match self.pause_left {
            Duration::MAX => Denied::paused(Duration::MAX),
            left => Denied::after(self.wait.saturating_sub(patience).max(Duration::from_nanos(1)))
                .during_pause(!left.is_zero()),
        }
    }
}
