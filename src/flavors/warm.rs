//! Guava's warm-up, in a form that doesn't depend on the rate.
//!
//! Guava stores permits while idle, and charges more for those above a threshold. Here the store is
//! counted from its other end, as *warmth*: the stable cost of what has been taken since it was cold.
//!
//! ```text
//!    cost of a permit
//!   cold |\                  taking permits adds their stable cost to the warmth
//!        |  \                idling for the whole period goes from warm to cold
//!        |    \
//! stable |______\______      the triangle is the surcharge for warming up from cold:
//!        |             |     period * (factor - 1) / (factor + 1)
//!        0  threshold  warm
//! ```
//!
//! A request pays its stable cost, plus the part of the triangle that it crosses. That part is the
//! difference of one function at two points, so splitting a request keeps its cost, and a refund is
//! the exact reverse. For that the warmth runs on past warm, until the limiter is next idle.
//!
//! In all else it is a [`BurstyFlavor`] with no burst.

use std::time::Duration;

use super::bursty::BurstyFlavor;
use super::excess::Excess;
use super::flavor::{Change, Flavor};
use crate::packed::{Arithmetic, Booking, OWN_WORDS, Params, Rules, State};
use crate::policy::{Algorithm, WarmingUp};
use crate::time::{Fixed, NEVER, Stopwatch, Ticks, Unit, rarely, saturating_end};

/// Warmth is counted more finely than time, as the cold factor multiplies its rounding.
pub(super) const WARMTH_PER_TICK: u64 = 8;
/// More than the curve's own rounding, so that a whole number of ticks isn't cut to the next one.
const SLACK: u64 = 1 << 54;

#[derive(Clone, Copy)]
struct Curve {
    /// The warmth from which idling cools it.
    warm: u64,
    /// Warmth lost per idle tick.
    cooling: Fixed,
    /// How far down the slope one unit of warmth leads, as a fraction of 2^64.
    descent: Fixed,
    /// The area of the triangle, in ticks.
    surcharge: Fixed,
}

impl Curve {
    fn new(policy: WarmingUp, unit: Unit) -> Self {
        let period = unit.span(policy.period());
        let factor = Fixed((policy.get_cold_factor() * Fixed::ONE.0 as f64) as u128);
        // The permits on the slope and in the whole store, as shares of `rate * period`.
        let sloped = Fixed::new(2, 0).over(factor.plus(Fixed::ONE));
        let cooling = sloped.plus(Fixed::new(0, 1 << 63)).repeated(WARMTH_PER_TICK);
        Self {
            warm: period.times(cooling).whole(),
            cooling,
            descent: Fixed(u128::MAX).over(period.repeated(WARMTH_PER_TICK).times(sloped)),
            surcharge: period.times(Fixed::ONE.minus(sloped)),
        }
    }

    fn to_words(self) -> [u64; OWN_WORDS] {
        let [[a, b], [c, d], [e, f]] = [self.cooling, self.descent, self.surcharge]
            .map(|number| [number.whole(), number.fraction()]);
        [self.warm, a, b, c, d, e, f]
    }

    #[inline(always)]
    fn of(params: &Params) -> Self {
        let [warm, a, b, c, d, e, f] = params.own;
        Self {
            warm,
            cooling: Fixed::new(a, b),
            descent: Fixed::new(c, d),
            surcharge: Fixed::new(e, f),
        }
    }

    /// The warmth of `state` at `now`.
    #[inline(always)]
    fn cooled(self, state: State, now: Ticks) -> u64 {
        match now.checked_sub(state.ticket) {
            Some(idle @ 1..) => {
                let lost = Fixed(self.cooling.0 * u128::from(idle.min(u64::MAX >> 4))).whole();
                let warmth = state.warmth.min(self.warm);
                // A branch, so that the curve of a cold limiter needn't wait for the clock.
                if lost >= warmth { 0 } else { (rarely(), warmth - lost).1 }
            }
            _ => state.warmth,
        }
    }

    /// What warming up from `cooler` to `warmer` costs beyond the stable rate.
    #[inline(always)]
    fn surcharge_between(self, cooler: u64, warmer: u64, params: &Params) -> Ticks {
        let height = |warmth| u64::MAX.saturating_sub(self.descent.repeated(warmth).whole());
        let from = height(cooler);
        if from == 0 {
            return 0;
        }
        let rounding = Fixed::new(0, params.rounding.abs_diff(SLACK));
        let paid = |height: u64| {
            let unpaid = Fixed::new(0, height).repeated(height).whole();
            self.surcharge.times(Fixed::new(0, !unpaid)).plus(rounding).whole()
        };
        (paid(height(warmer)) - paid(from)).min(NEVER)
    }
}

pub(super) struct WarmFlavor;

impl WarmFlavor {
    pub(super) fn params(policy: WarmingUp, stopwatch: &Stopwatch) -> Params {
        let unit = Unit::fitting(policy.rate().interval());
        let mut params = Params::new(policy.rate(), unit, stopwatch);
        params.own = Curve::new(policy, unit).to_words();
        params
    }

    /// The state with `ticket`, as warm as `state` is at `now`.
    fn moved(params: &Params, state: State, now: Ticks, ticket: Ticks) -> State {
        State { ticket, warmth: Curve::of(params).cooled(state, now) }
    }
}

impl Arithmetic for WarmFlavor {
    #[inline(always)]
    fn book(&self, rules: &Rules<'_>, state: State, permits: u64) -> Booking {
        let (params, curve, start) =
            (rules.params, Curve::of(rules.params), self.due(rules, state, 1));
        if params.is_unlimited() {
            rarely();
            return Booking { state, due: start };
        }
        let (cost, before) = (params.cost(permits), curve.cooled(state, rules.now));
        let warmth = before.saturating_add(cost.saturating_mul(WARMTH_PER_TICK));
        let surcharge = curve.surcharge_between(before, warmth, params);
        let ticket = saturating_end(saturating_end(start, cost), surcharge);
        Booking { state: State { ticket, warmth }, due: start }
    }

    #[inline(always)]
    fn due(&self, rules: &Rules<'_>, state: State, _: u64) -> Ticks {
        state.ticket.max(rules.now)
    }

    #[inline(always)]
    fn could_grant(&self, _: &Params, _: u64, _: Duration) -> bool {
        true
    }

    #[inline(always)]
    fn is_wide(&self) -> bool {
        true
    }

    /// A refusal needn't load the curve.
    #[inline(always)]
    fn own_words(&self) -> (usize, usize) {
        (0, OWN_WORDS)
    }
}

impl Flavor for WarmFlavor {
    #[inline(always)]
    fn algorithm(&self) -> Algorithm {
        Algorithm::WarmingUp
    }

    #[inline]
    fn available(&self, rules: &Rules<'_>, state: State) -> i128 {
        BurstyFlavor.available(rules, state)
    }

    #[inline]
    fn full_at(&self, rules: &Rules<'_>, state: State) -> Ticks {
        BurstyFlavor.full_at(rules, state)
    }

    fn due_between(&self, _: &Rules<'_>, start: Ticks, _: Ticks) -> Ticks {
        start
    }

    fn capped(&self, rules: &Rules<'_>, state: State, permits: u64) -> State {
        Self::moved(
            rules.params,
            state,
            rules.now,
            BurstyFlavor.capped(rules, state, permits).ticket,
        )
    }

    fn refunded(&self, rules: &Rules<'_>, state: State, worth: Ticks) -> State {
        let warmth = state.warmth.saturating_sub(worth.saturating_mul(WARMTH_PER_TICK));
        let surcharge =
            Curve::of(rules.params).surcharge_between(warmth, state.warmth, rules.params);
        State { ticket: state.ticket.saturating_sub(worth).saturating_sub(surcharge), warmth }
    }

    fn backed_off(&self, rules: &Rules<'_>, state: State, end: Ticks) -> State {
        Self::moved(rules.params, state, rules.now.min(end), state.ticket.max(end))
    }

    fn converted(&self, change: &Change<'_>, state: State, _: &mut Option<Excess>) -> State {
        let (old, new) = (change.old.params, change.new.params);
        if old.is_unlimited() {
            // It is warm after having had no limit.
            let ticket = change.rescaled(state.ticket.max(change.old.now));
            return State { ticket, warmth: Curve::of(new).warm };
        }
        let warmth = old.scale.rescale_span(Fixed::new(state.warmth, 0), new.scale).ceil();
        State { ticket: change.rescaled(state.ticket), warmth }
    }

    fn keeps_permits(&self) -> bool {
        false
    }

    fn coolness(&self, rules: &Rules<'_>, state: State) -> Option<f64> {
        let curve = Curve::of(rules.params);
        let warmth = curve.cooled(state, rules.now).min(curve.warm);
        Some(1.0 - warmth as f64 / curve.warm.max(1) as f64)
    }

    fn warmth(&self, params: &Params, coolness: f64) -> u64 {
        ((1.0 - coolness) * Curve::of(params).warm as f64).ceil() as u64
    }
}
