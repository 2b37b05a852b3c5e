//! A limiter's settings, in ticks.

use super::gate::Gate;
use crate::policy::Rate;
use crate::time::{BIRTH, Fixed, LAST, NEVER, Reading, Scale, Stopwatch, Ticks, Unit, saturate};

/// A charge that isn't a whole number of ticks is rounded down up to this rate, where a permit
/// missing at a round time would be noticed. Above it, a tick matters to the rate, and it is
/// rounded up.
const ROUND_DOWN_UP_TO: f64 = 100_000.0;

/// How many words a flavor has for numbers of its own.
pub(crate) const OWN_WORDS: usize = 7;
/// Those that a try for one permit needs come first.
pub(super) const HOT_WORDS: usize = 7;
pub(super) const COMMON_WORDS: usize = 12;
pub(super) const WORDS: usize = COMMON_WORDS + OWN_WORDS;

/// What permits cost, how many can be saved, and when a pause ends.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Params {
    /// Marks the states that are counted in these settings, as `word` explains.
    pub(crate) mask: u64,
    /// The cost of one permit, worked out ahead for the hot path.
    pub(super) single: Ticks,
    /// The most idle time that can be saved.
    pub(crate) window: Ticks,
    /// Nothing is granted before this.
    pub(crate) gate: Ticks,
    pub(super) ticks_per_reading: Fixed,
    pub(crate) scale: Scale,
    /// Ticks per permit: whole up to 8e9/s, and zero if unlimited.
    pub(crate) interval: Fixed,
    /// The fraction added to a charge before it is cut to whole ticks: none, or all but a tick.
    pub(crate) rounding: u64,
    /// The most permits that one try can get.
    pub(crate) capacity: u64,
    /// When the last back-off ends, or zero.
    pub(crate) back_off_end: Ticks,
    /// The flavor packs its own numbers into these, and unpacks them.
    pub(crate) own: [u64; OWN_WORDS],
}

impl Params {
    /// The settings of a valid `rate` in ticks of `unit`, with no burst and no pause.
    pub(crate) fn new(rate: Rate, unit: Unit, stopwatch: &Stopwatch) -> Self {
        let (exact, scale) = (unit.interval(rate.interval()), unit.scale());
        let interval = match exact.whole() {
            // Below a tick, enough permits can pass for the last bit to add up. It must not be a gain.
            0 => exact.plus(Fixed((rate != Rate::UNLIMITED).into())),
            // The unit is rounded up, which can leave a trace in the fraction.
            whole => Fixed::new(whole, 0),
        };
        let params = Self {
            ticks_per_reading: stopwatch.ticks_per_reading(scale),
            scale,
            interval,
            rounding: if rate.as_per_second() > ROUND_DOWN_UP_TO { u64::MAX } else { 0 },
            capacity: u64::MAX,
            ..Self::from_words([0; WORDS])
        };
        Self { single: params.rounded_cost(1), ..params }
    }

    pub(crate) fn with_gate(self, gate: Gate) -> Self {
        let (gate, back_off_end) = gate.instants(self.scale);
        Self { gate, back_off_end, ..self }
    }

    pub(crate) fn gate(&self) -> Gate {
        Gate::of_instants((self.gate, self.back_off_end), self.scale)
    }

    /// The most permits that can be saved, and at least one.
    #[inline]
    pub(crate) fn burst(&self) -> u64 {
        match self.capacity {
            u64::MAX => self.earned_in(self.window).max(1),
            capacity => capacity,
        }
    }

    /// The instant of `reading`, which stops at [`LAST`].
    #[inline]
    pub(crate) fn exact_instant(&self, reading: Reading) -> Fixed {
        let since_birth = self.ticks_per_reading.repeated(reading);
        since_birth.plus(Fixed::new(BIRTH, 0)).min(Fixed::new(LAST, 0))
    }

    /// The instant of a reading that is known not to pass [`LAST`].
    #[inline(always)]
    pub(super) fn instant_in_range(&self, reading: Reading) -> Ticks {
        BIRTH + Fixed(self.ticks_per_reading.0 * u128::from(reading)).whole()
    }

    #[inline(always)]
    pub(crate) fn is_unlimited(&self) -> bool {
        self.single == 0
    }

    /// The time that `permits` take to earn, up to [`NEVER`].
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
        let cost = exact.plus(Fixed::new(0, self.rounding)).whole().min(NEVER);
        if permits > self.capacity {
            // Permits shorter than a tick mustn't round their way into a full bucket.
            cost.max(self.window + 1)
        } else {
            cost
        }
    }

    /// What giving back `permits` returns: rounded up, so that the parts of a charge cover it.
    #[inline]
    pub(crate) fn worth(&self, permits: u64) -> Ticks {
        self.interval.repeated(permits).ceil()
    }

    /// The most permits that cost at most `time`.
    #[inline]
    pub(crate) fn earned_in(&self, time: Ticks) -> u64 {
        match self.interval.whole() {
            0 => {
                let budget = Fixed::new(time, !self.rounding);
                saturate(budget.0.checked_div(self.interval.0).unwrap_or(u128::MAX))
            }
            whole => time / whole,
        }
    }

    /// The permits that are earned from `start` until `until`, rounded down: below zero in debt.
    #[inline]
    pub(crate) fn balance(&self, start: Ticks, until: Ticks) -> i128 {
        match until.checked_sub(start) {
            Some(saved) => self.earned_in(saved).min(self.capacity).into(),
            None if self.is_unlimited() => -1,
            None => -1 - i128::from(self.earned_in(start - until - 1)),
        }
    }

    pub(super) fn to_words(self) -> [u64; WORDS] {
        let mut words = [0; WORDS];
        words[..COMMON_WORDS].copy_from_slice(&[
            self.mask,
            self.single,
            self.window,
            self.gate,
            self.ticks_per_reading.whole(),
            self.ticks_per_reading.fraction(),
            self.scale.0,
            self.interval.whole(),
            self.interval.fraction(),
            self.rounding,
            self.capacity,
            self.back_off_end,
        ]);
        words[COMMON_WORDS..].copy_from_slice(&self.own);
        words
    }

    #[inline(always)]
    pub(super) fn from_words(words: [u64; WORDS]) -> Self {
        let [mask, single, window, gate, per_whole, per_fraction, scale, rest @ ..] = words;
        let [whole, fraction, rounding, capacity, back_off_end, own @ ..] = rest;
        Self {
            mask,
            single,
            window,
            gate,
            ticks_per_reading: Fixed::new(per_whole, per_fraction),
            scale: Scale(scale),
            interval: Fixed::new(whole, fraction),
            rounding,
            capacity,
            back_off_end,
            own,
        }
    }
}
