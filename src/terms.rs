//! The settings that can change live, in ticks.

use crate::fixed::{Fixed, saturate};
use crate::unit::{Ticks, Unit};
use crate::{Policy, Rate};

/// A charge that isn't a whole number of ticks is rounded down up to this rate, where a tick is a
/// few millionths of a permit and a permit missing at a round time would be noticed. Above it, a
/// tick matters to the rate, and charges are rounded up.
const ROUND_DOWN_UP_TO: f64 = 100_000.0;

/// What permits cost, and how many can be saved.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Terms {
    /// Ticks per permit: whole at the rate the limiter was built with, and zero if unlimited.
    pub(crate) interval: Fixed,
    /// The cost of one permit, worked out ahead for the hot path.
    single: Ticks,
    /// The fraction added to a charge before it is cut to whole ticks: none, or all but a tick.
    pub(crate) rounding: u64,
    /// The most permits that can be saved, where the policy counts them.
    pub(crate) capacity: u64,
    /// The most idle time that can be saved.
    pub(crate) window: Ticks,
    /// The earliest ticket that a pause allows.
    pub(crate) earliest: Ticks,
}

impl Terms {
    pub(crate) const WORDS: usize = 7;
    /// The leading words, which are all that it takes to book one permit outside a warm-up.
    pub(crate) const WORDS_FOR_ONE: usize = 3;

    /// The terms of a valid policy that isn't paused.
    pub(crate) fn new(policy: Policy, unit: Unit) -> Self {
        let rate = policy.rate();
        let limited = rate != Rate::UNLIMITED;
        let rounds_up = rate.as_per_second() > ROUND_DOWN_UP_TO;
        let interval = unit.interval(rate.interval());
        // Below a tick, enough permits can pass for the last bit to add up. It must not be a gain.
        let last_bit = Fixed((limited && interval < Fixed::ONE).into());
        let mut terms = Self {
            interval: interval.plus(last_bit),
            rounding: if rounds_up { u64::MAX } else { 0 },
            single: 0,
            capacity: u64::MAX,
            window: 0,
            earliest: 0,
        };
        terms.single = terms.rounded_cost(1);
        match policy {
            Policy::Bursty(bursty) => terms.window = unit.span(bursty.get_max_burst()).ceil(),
            Policy::Bucket(bucket) if limited => {
                terms.window = terms.cost(bucket.capacity());
                terms.capacity = bucket.capacity();
            }
            Policy::Bucket(_) | Policy::WarmingUp(_) => {}
        }
        terms
    }

    #[inline]
    pub(crate) fn is_unlimited(&self) -> bool {
        self.single == 0
    }

    /// Whether a permit and the whole burst take so little time that a clock reading which is a
    /// cache miss old could refuse a caller who has plenty.
    #[inline(always)]
    pub(crate) fn is_fleeting(&self) -> bool {
        /// From half a microsecond to one.
        const LONGEST_MISS: Ticks = 1 << 13;
        self.window.max(self.single) < LONGEST_MISS
    }

    /// The time that `permits` take to earn.
    #[inline(always)]
    pub(crate) fn cost(&self, permits: u64) -> Ticks {
        match permits {
            1 => self.single,
            _ => self.rounded_cost(permits),
        }
    }

    #[inline(always)]
    fn rounded_cost(&self, permits: u64) -> Ticks {
        let exact = self.interval.repeated(permits);
        let cost = exact.plus(Fixed::new(0, self.rounding)).whole();
        if permits > self.capacity {
            // Permits shorter than a tick mustn't round their way into a full bucket.
            cost.max(self.window + 1)
        } else {
            cost
        }
    }

    /// What giving back `permits` returns: rounded up, so that the parts of a charge cover it.
    pub(crate) fn worth(&self, permits: u64) -> Ticks {
        self.interval.repeated(permits).ceil()
    }

    /// The most permits that cost at most `time`.
    pub(crate) fn earned_in(&self, time: Ticks) -> u64 {
        let budget = Fixed::new(time, !self.rounding);
        saturate(budget.0.checked_div(self.interval.0).unwrap_or(u128::MAX))
    }

    pub(crate) fn to_words(self) -> [u64; Self::WORDS] {
        [
            self.single,
            self.window,
            self.earliest,
            self.interval.whole(),
            self.interval.fraction(),
            self.rounding,
            self.capacity,
        ]
    }

    #[inline(always)]
    pub(crate) fn from_words(words: [u64; Self::WORDS]) -> Self {
        let [single, window, earliest, whole, fraction, rounding, capacity] = words;
        Self { interval: Fixed::new(whole, fraction), single, rounding, capacity, window, earliest }
    }
}
