//! How many permits in how much time.

use std::fmt;
use std::time::Duration;

use super::float::Float;
use crate::time::{Interval, saturate};

const SECOND: Duration = Duration::from_secs(1);

/// A number of permits in a period of time.
///
/// A rate keeps both as given: 60 a minute and 1 a second refill alike, but they are not equal,
/// because a [stepped](crate::Bucket::stepped) bucket tells them apart. Rates are checked when a
/// limiter is given one, so every constructor here is `const` and infallible.
///
/// ```
/// use nextfree::Rate;
///
/// const API: Rate = Rate::per_minute(90);
/// assert_eq!(API.as_per_second(), 1.5);
/// assert_eq!(API.to_string(), "90/min");
/// assert_eq!("90 per minute".parse(), Ok(API));
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Rate(Repr);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Repr {
    Whole {
        permits: u64,
        period: Duration,
    },
    /// Anything but a `u64`: fractional, enormous, infinite or invalid.
    PerSecond(Float),
}

impl Rate {
    /// No limit. Pauses still hold.
    pub const UNLIMITED: Self = Self(Repr::PerSecond(Float::new(f64::INFINITY)));

    /// `permits` in every `period`.
    pub const fn new(permits: u64, period: Duration) -> Self {
        Self(Repr::Whole { permits, period })
    }

    /// `permits` every second.
    pub const fn per_second(permits: u64) -> Self {
        Self::new(permits, SECOND)
    }

    /// `permits` every minute.
    pub const fn per_minute(permits: u64) -> Self {
        Self::new(permits, Duration::from_secs(60))
    }

    /// `permits` every hour.
    pub const fn per_hour(permits: u64) -> Self {
        Self::new(permits, Duration::from_secs(3_600))
    }

    /// `permits` every 24 hours.
    pub const fn per_day(permits: u64) -> Self {
        Self::new(permits, Duration::from_secs(86_400))
    }

    /// `permits` every second, read as the decimal that it prints as: 0.3 is exactly 3 in 10 s.
    /// Infinity is [`UNLIMITED`](Self::UNLIMITED).
    #[doc(alias = "permitsPerSecond")]
    pub const fn per_second_f64(permits: f64) -> Self {
        let whole = permits as u64;
        if whole as f64 == permits && whole < u64::MAX {
            Self::per_second(whole)
        } else {
            Self(Repr::PerSecond(Float::new(permits)))
        }
    }

    /// The rate in permits per second; infinity if unlimited.
    pub const fn as_per_second(self) -> f64 {
        match self.0 {
            Repr::Whole { permits, period } => permits as f64 * 1e9 / period.as_nanos() as f64,
            Repr::PerSecond(permits) => permits.get(),
        }
    }

    /// The permits in one [`period`](Self::period), if they are a whole number.
    pub const fn permits(self) -> Option<u64> {
        match self.0 {
            Repr::Whole { permits, .. } => Some(permits),
            Repr::PerSecond(_) => None,
        }
    }

    /// The period as given; one second for a rate made from an `f64`.
    pub const fn period(self) -> Duration {
        match self.0 {
            Repr::Whole { period, .. } => period,
            Repr::PerSecond(_) => SECOND,
        }
    }

    /// The time per permit of a valid rate.
    #[inline]
    pub(crate) fn interval(self) -> Interval {
        match self.0 {
            Repr::Whole { permits, period } => Interval { nanos: period.as_nanos(), permits },
            _ if self == Self::UNLIMITED => Interval { nanos: 0, permits: 1 },
            Repr::PerSecond(permits) => decimal_interval(permits.get()),
        }
    }
}

/// Beyond the range of the fields, both ends are far past anything a limiter can tell apart.
#[cold]
fn decimal_interval(per_second: f64) -> Interval {
    let text = per_second.to_string();
    let (whole, decimals) = text.split_once('.').unwrap_or((&text, ""));
    let digits: u128 = [whole, decimals].concat().parse().unwrap_or(u128::MAX);
    let mut nanos = 10u128.saturating_pow(9 + decimals.len() as u32);
    let mut permits = digits;
    while permits > u128::from(u64::MAX) && nanos > 1 {
        (nanos, permits) = (nanos / 10, permits / 10);
    }
    Interval { nanos, permits: saturate(permits) }
}

impl fmt::Debug for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Rate({self})")
    }
}
