//! Rational numbers. Times are in nanoseconds.

use std::time::Duration;

use nextfree::Rate;
use num_bigint::BigInt;

pub type Exact = num_rational::BigRational;

/// A year of 365.25 days, as in the limits on settings.
pub const YEAR: Duration = Duration::from_secs(31_557_600);

pub fn whole(number: impl Into<BigInt>) -> Exact {
    Exact::from_integer(number.into())
}

pub fn eighths(count: u32) -> Exact {
    whole(count) / whole(8)
}

/// Far less than any rounding by a limiter, and far more than [`shorten`]'s.
pub fn hair() -> Exact {
    whole(1) / whole(1u128 << 100)
}

pub fn span(duration: Duration) -> Exact {
    whole(duration.as_nanos())
}

/// Rounds up, as waits are, and saturates.
pub fn duration(nanos: &Exact) -> Duration {
    let nanos = nanos.ceil().to_integer().clamp(BigInt::ZERO, u64::MAX.into());
    Duration::from_nanos(nanos.try_into().unwrap())
}

/// Rounds to 2^-256, but only a fraction whose denominator has outgrown 512 bits.
pub fn shorten(number: &mut Exact) {
    if number.denom().bits() > 512 {
        let grid = whole(BigInt::from(1) << 256);
        *number = (&*number * &grid).floor() / grid;
    }
}

/// The time per permit of a finite rate. An `f64` is the decimal that it prints as.
pub fn interval(rate: Rate) -> Exact {
    let permits = rate.permits().map_or_else(|| decimal(rate.as_per_second()), whole);
    span(rate.period()) / permits
}

fn decimal(number: f64) -> Exact {
    let text = number.to_string();
    let places = text.find('.').map_or(0, |point| text.len() - point - 1);
    Exact::new(text.replace('.', "").parse().unwrap(), BigInt::from(10).pow(places as u32))
}
