//! Guava's warm-up curve, in a form that doesn't depend on the rate.
//!
//! Guava stores permits while idle, and charges more for those above a threshold. Here the store
//! is a *coolness* from 0 to 1, which is `storedPermits / maxPermits`:
//!
//! ```text
//!    cost of a permit
//!   cold |            /|     idling for the whole period moves from 0 to 1
//!        |          /  |     taking permits moves back toward 0
//!        |        /    |
//! stable |______/______|     the triangle is the surcharge for warming up from cold:
//!        |             |     period * (factor - 1) / (factor + 1)
//!        0  threshold  1
//! ```
//!
//! A request pays its stable cost, plus the part of the triangle that it crosses. That part is the
//! difference of one function at two points, so splitting a request keeps its cost.

use super::params::Params;
use crate::policy::WarmingUp;
use crate::time::{Fixed, Ticks, Unit};

/// A fraction of 2^64: 0 is warm.
pub(crate) type Coolness = u64;

pub(super) const COLD: Coolness = u64::MAX;

/// More than the curve's own rounding, so that a whole number of ticks isn't cut to the next one.
const SLACK: u64 = 1 << 54;

#[derive(Clone, Copy, Debug)]
pub(super) struct Curve {
    /// Coolness gained per idle tick.
    cooling: Fixed,
    /// Coolness lost per tick of stable cost.
    warming: Fixed,
    threshold: Coolness,
    /// Turns coolness above the threshold into a fraction of the way up the slope.
    slope: Fixed,
    /// The area of the triangle, in ticks.
    surcharge: Fixed,
}

impl Curve {
    pub(super) const WORDS: usize = 9;

    pub(super) fn new(policy: WarmingUp, unit: Unit) -> Self {
        let period = unit.span(policy.period());
        let factor = Fixed((policy.get_cold_factor() * Fixed::ONE.0 as f64) as u128);
        // The permits on the slope and in the whole store, as shares of `rate * period`.
        let sloped = Fixed::new(2, 0).over(factor.plus(Fixed::ONE));
        let stored = sloped.plus(Fixed::new(0, 1 << 63));
        let width = sloped.over(stored).fraction();
        let cooling = Fixed::new(COLD, 0).over(period);
        Self {
            cooling,
            warming: cooling.over(stored),
            threshold: COLD - width,
            slope: Fixed::ONE.over(Fixed::new(0, width)),
            surcharge: period.times(Fixed::ONE.minus(sloped)),
        }
    }

    pub(super) fn to_words(self) -> [u64; Self::WORDS] {
        let [[a, b], [c, d], [e, f], [g, h]] =
            [self.cooling, self.warming, self.slope, self.surcharge]
                .map(|number| [number.whole(), number.fraction()]);
        [a, b, c, d, e, f, g, h, self.threshold]
    }

    #[inline(always)]
    pub(super) fn from_words([a, b, c, d, e, f, g, h, threshold]: [u64; Self::WORDS]) -> Self {
        let (cooling, warming) = (Fixed::new(a, b), Fixed::new(c, d));
        Self { cooling, warming, threshold, slope: Fixed::new(e, f), surcharge: Fixed::new(g, h) }
    }

    #[inline]
    pub(super) fn after_idling(&self, coolness: Coolness, idle: Ticks) -> Coolness {
        coolness.saturating_add(self.cooling.repeated(idle).whole())
    }

    /// The coolness after taking `permits`, and what they cost beyond the stable rate.
    #[inline(always)]
    pub(super) fn take(
        &self,
        before: Coolness,
        permits: u64,
        params: &Params,
    ) -> (Coolness, Ticks) {
        let stable_cost = params.interval.repeated(permits);
        let after = before.saturating_sub(self.warming.times(stable_cost).whole());
        if before <= self.threshold {
            return (after, 0);
        }
        let rounding = Fixed::new(0, params.rounding.abs_diff(SLACK));
        let paid = |coolness| self.paid_from_cold(coolness).plus(rounding).whole();
        (after, paid(after) - paid(before))
    }

    #[inline(always)]
    fn paid_from_cold(&self, coolness: Coolness) -> Fixed {
        let above = coolness.saturating_sub(self.threshold);
        let height = self.slope.repeated(above).whole();
        let unpaid = Fixed::new(0, height).repeated(height).whole();
        self.surcharge.times(Fixed::new(0, !unpaid))
    }
}
