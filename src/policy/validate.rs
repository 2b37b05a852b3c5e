//! Which settings are valid.

use std::fmt;
use std::time::Duration;

use super::kinds::{Bucket, Policy};
use super::rate::Rate;
use super::window::Window;
use crate::error::ConfigError;
use crate::time::{MAX_BURST, mul_div};

/// A sliding window's log has 50 bits for a count, which may be several times the limit.
pub(crate) const MOST_IN_WINDOW: u64 = 1 << 48;

/// Checks the settings of a new limiter.
#[inline]
pub(crate) fn check(policy: Policy) -> Result<(), ConfigError> {
    if !matches!(policy, Policy::Closed) {
        check_rate(policy.rate())?;
    }
    match policy {
        Policy::Closed => {
            let allowed = "given to a key's `with_policy`; `pause_for` stops a whole limit";
            Err(ConfigError::new("policy", "closed", allowed))
        }
        Policy::Bursty(bursty) => check_span("max_burst", bursty.get_max_burst()),
        Policy::WarmingUp(warming) => {
            let factor = warming.get_cold_factor();
            if !(1.0..f64::INFINITY).contains(&factor) {
                let (value, allowed) = (format!("{factor:?}"), "finite and at least 1");
                return Err(ConfigError::new("cold_factor", value, allowed));
            }
            check_span("warm-up period", warming.period())
        }
        Policy::Bucket(bucket) => check_bucket(bucket),
        Policy::Window(window) => check_window(window),
    }
}

/// Checks that a running limiter can go from `old` to `new`.
pub(crate) fn check_change(old: Policy, new: Policy) -> Result<(), ConfigError> {
    check(new)?;
    check_kept("policy", old.algorithm(), new.algorithm())?;
    match (old, new) {
        (Policy::WarmingUp(old), Policy::WarmingUp(new)) => {
            check_kept("warm-up period", old.period(), new.period())?;
            check_kept("cold_factor", old.get_cold_factor(), new.get_cold_factor())
        }
        (Policy::Bucket(old), Policy::Bucket(new)) if old.is_stepped() => {
            check_kept("rate period", old.rate().period(), new.rate().period())
        }
        (Policy::Window(old), Policy::Window(new)) => {
            check_kept("rate period", old.rate().period(), new.rate().period())?;
            check_kept("offset", old.get_offset(), new.get_offset())
        }
        _ => Ok(()),
    }
}

fn check_kept<T>(setting: &'static str, old: T, new: T) -> Result<(), ConfigError>
where
    T: PartialEq + fmt::Debug,
{
    if old == new {
        return Ok(());
    }
    let allowed = format!("{old:?}, as it can't change on a running limiter");
    Err(ConfigError::new(setting, format!("{new:?}"), allowed))
}

#[inline]
fn check_rate(rate: Rate) -> Result<(), ConfigError> {
    if rate.period().is_zero() {
        Err(ConfigError::new("rate period", "0s", "greater than zero"))
    } else if rate.permits().map_or_else(|| rate.as_per_second() > 0.0, |permits| permits > 0) {
        Ok(())
    } else {
        Err(ConfigError::new("rate", rate, "greater than zero"))
    }
}

fn check_span(setting: &'static str, span: Duration) -> Result<(), ConfigError> {
    if span <= MAX_BURST {
        return Ok(());
    }
    let allowed = format!("at most 4 years ({MAX_BURST:?})");
    Err(ConfigError::new(setting, format!("{span:?}"), allowed))
}

#[inline]
fn check_bucket(bucket: Bucket) -> Result<(), ConfigError> {
    let (rate, capacity, start) = (bucket.rate(), bucket.capacity(), bucket.starting_permits());
    let interval = rate.interval();
    // Both are scaled by `interval.permits`, so that only an error has to divide.
    let longest = MAX_BURST.as_nanos() * u128::from(interval.permits);
    let time_to_fill = interval.nanos.saturating_mul(capacity.into());
    Err(if capacity == 0 {
        ConfigError::new("capacity", capacity, "at least 1")
    } else if bucket.is_stepped() && rate.permits().is_none() {
        let allowed = "a finite, whole quantum of permits per period for a stepped bucket";
        ConfigError::new("rate", rate, allowed)
    } else if interval.nanos > longest {
        ConfigError::new("rate", rate, "at least one permit in 4 years for a bucket")
    } else if time_to_fill > longest {
        let (most, _) = mul_div(MAX_BURST.as_nanos(), interval.permits.into(), interval.nanos);
        let allowed = format!("at most {most}, the burst that {rate} earns in 4 years");
        ConfigError::new("capacity", capacity, allowed)
    } else if start > capacity {
        let allowed = format!("at most the capacity, {capacity}");
        ConfigError::new("starting_with", start, allowed)
    } else {
        return Ok(());
    })
}

fn check_window(window: Window) -> Result<(), ConfigError> {
    let (rate, period, offset) = (window.rate(), window.rate().period(), window.get_offset());
    check_span("rate period", period)?;
    Err(if period < Duration::from_millis(1) {
        ConfigError::new("rate period", format!("{period:?}"), "at least 1ms for a window")
    } else if rate
        .permits()
        .is_none_or(|it| it > MOST_IN_WINDOW || u128::from(it) > 8 * period.as_nanos())
    {
        let allowed = "a whole number of permits per period for a window, up to 2^48 and 8e9/s";
        ConfigError::new("rate", rate, allowed)
    } else if window.is_sliding() && !offset.is_zero() {
        ConfigError::new("offset", format!("{offset:?}"), "left out for a sliding window")
    } else {
        return Ok(());
    })
}

#[cfg(all(test, not(nextfree_loom)))]
mod tests {
    use super::*;

    #[test]
    fn the_largest_capacity_is_what_the_rate_earns_in_4_years() {
        let nano = Duration::from_nanos(1);
        let periods = [nano, 7_001 * nano, MAX_BURST, MAX_BURST + nano, Duration::MAX];
        let whole = [1, 3, 1 << 40, u64::MAX].map(|n| periods.map(|period| Rate::new(n, period)));
        let others = [5e-324, 1e-9, 0.3, 1e30, f64::INFINITY].map(Rate::per_second_f64);
        for rate in whole.into_iter().flatten().chain(others) {
            let interval = rate.interval();
            let (most, _) = mul_div(MAX_BURST.as_nanos(), interval.permits.into(), interval.nanos);
            let edge = u64::try_from(most).unwrap_or(u64::MAX);
            for capacity in [1, edge.max(1), edge.saturating_add(1), u64::MAX] {
                let fault = check(Bucket::new(rate, capacity).into()).err().map(|it| it.setting());
                let setting = if most == 0 { "rate" } else { "capacity" };
                let expected = (u128::from(capacity) > most).then_some(setting);
                assert_eq!(fault, expected, "{capacity} at {rate}");
            }
        }
    }
}
