//! A limiter's own unit of time, the tick.
//!
//! The tick is chosen so that one permit is a whole number of them: then charges add up without
//! error. A new rate gets a new tick. It is between 1/8 and 1/4 ns, so 63 bits span 36 years or more.
//!
//! ```text
//! 0             BIRTH                                              LAST  NEVER
//! |-- 4 years --|------------------ over 32 years ------------------|-|
//!   room for a    what the clock can read                             where debt saturates
//!   full burst
//! ```

use std::time::Duration;

use super::fixed::{Fixed, mul_div, saturate};

/// An instant or a span, in ticks.
pub(crate) type Ticks = u64;

pub(super) const MOST_TICKS_PER_NANO: u128 = 8;

/// The longest burst or warm-up: 4 years.
pub(crate) const MAX_BURST: Duration = Duration::from_secs(1_461 * 86_400);
/// When the limiter was made: after the longest burst, and a nanosecond for its rounding.
pub(crate) const BIRTH: Ticks = ((MAX_BURST.as_nanos() + 1) * MOST_TICKS_PER_NANO) as u64;
/// Where the clock stops.
pub(crate) const LAST: Ticks = NEVER - 1;
/// An instant that the clock never reaches. The values above it are left for `packed::word`.
pub(crate) const NEVER: Ticks = (1 << 63) - (1 << 48) - 1;
/// The longest wait, and the one for [`NEVER`] from any instant: 36 years.
pub(crate) const FOREVER: Duration = Duration::from_nanos((1 << 60) - 1);

/// The time per permit, as the exact fraction `nanos / permits`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Interval {
    pub(crate) nanos: u128,
    pub(crate) permits: u64,
}

/// The size of a tick, precisely enough to convert settings.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Unit {
    /// Ticks per nanosecond, times 2^124, rounded up.
    per_nano: u128,
}

impl Unit {
    const SHIFT: u32 = 124;

    /// An eighth of a nanosecond.
    pub(crate) const SMALLEST: Self = Self { per_nano: MOST_TICKS_PER_NANO << Self::SHIFT };

    pub(crate) fn fitting(Interval { nanos, permits }: Interval) -> Self {
        let (ticks, _) = mul_div(nanos, MOST_TICKS_PER_NANO, permits.into());
        let per_nano = if (1..=NEVER.into()).contains(&ticks) {
            let (floor, rest) = mul_div(ticks * u128::from(permits), 1 << Self::SHIFT, nanos);
            floor + u128::from(rest > 0)
        } else {
            Self::SMALLEST.per_nano
        };
        Self { per_nano }
    }

    pub(crate) fn interval(self, Interval { nanos, permits }: Interval) -> Fixed {
        let divisor = u128::from(permits) << (Self::SHIFT - 64);
        Fixed(mul_div(nanos, self.per_nano, divisor).0)
    }

    pub(crate) fn span(self, span: Duration) -> Fixed {
        self.interval(Interval { nanos: span.as_nanos(), permits: 1 })
    }

    #[inline]
    pub(crate) fn scale(self) -> Scale {
        Scale(saturate(self.per_nano.div_ceil(1 << 64)))
    }
}

/// The size of a tick in one word, to convert clock readings and waits.
///
/// It is rounded up, so that 3/s has earned 3 at exactly 1 s. That gains under 2 ticks in 32 years.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Scale(pub(crate) u64);

impl Scale {
    const SHIFT: u32 = Unit::SHIFT - 64;
    /// One tick per nanosecond.
    pub(crate) const NANOS: Self = Self(1 << Self::SHIFT);

    pub(crate) fn ticks_per_nano(self) -> Fixed {
        Fixed(u128::from(self.0) << (64 - Self::SHIFT))
    }

    pub(crate) fn ticks(self, span: Duration) -> Ticks {
        let nanos = u128::from(saturate(span.as_nanos()));
        saturate((nanos * u128::from(self.0)) >> Self::SHIFT)
    }

    /// The length of `ticks`, rounded down, but not to below a whole nanosecond that it stands for.
    pub(crate) fn span_rounded_down(self, ticks: Ticks) -> Duration {
        let rounded_up = self.age(BIRTH.saturating_add(ticks));
        rounded_up - Duration::from_nanos((self.ticks(rounded_up) > ticks).into())
    }

    /// The instant at which the limiter is `age` old.
    pub(crate) fn instant(self, age: Duration) -> Ticks {
        BIRTH.saturating_add(self.ticks(age)).min(NEVER)
    }

    /// The same instant in ticks of the size `to`, rounded toward the past.
    pub(crate) fn rescale(self, instant: Ticks, to: Self) -> Ticks {
        let (span, rest) = mul_div(instant.abs_diff(BIRTH).into(), to.0.into(), self.0.into());
        match instant {
            NEVER => NEVER,
            BIRTH.. => BIRTH.saturating_add(saturate(span)).min(NEVER),
            _ => BIRTH.saturating_sub(saturate(span + u128::from(rest > 0))),
        }
    }

    /// The same span in ticks of the size `to`.
    pub(crate) fn rescale_span(self, span: Fixed, to: Self) -> Fixed {
        Fixed(mul_div(span.0, to.0.into(), self.0.into()).0)
    }

    /// The first age, in whole nanoseconds, that has reached `instant`.
    pub(crate) fn age(self, instant: Ticks) -> Duration {
        let ticks = u128::from(instant.saturating_sub(BIRTH));
        Duration::from_nanos(saturate((ticks << Self::SHIFT).div_ceil(self.0.into())))
    }

    /// The shortest wait after which the clock has gone from `now` to `due`.
    #[inline]
    pub(crate) fn wait(self, now: Ticks, due: Ticks) -> Duration {
        if due <= now {
            Duration::ZERO
        } else if due >= NEVER {
            FOREVER
        } else {
            // A CPU counter can stand between two nanoseconds.
            (self.age(due) - self.age(now)).clamp(Duration::from_nanos(1), FOREVER)
        }
    }
}

/// The sum of two values of at most [`NEVER`], which can't overflow, saturated there.
#[inline(always)]
pub(crate) fn saturating_end(start: Ticks, cost: Ticks) -> Ticks {
    let end = start + cost;
    if end > NEVER {
        rarely();
        return NEVER;
    }
    end
}

/// Has the compiler branch around the caller's block, rather than blend it into the hot path.
#[cold]
#[inline]
pub(crate) fn rarely() {}
