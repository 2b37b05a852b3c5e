//! Guava's bursty limiter. A request is granted once earlier ones are paid for, so the next caller
//! waits for it. A change keeps what is saved or owed as time, so the balance scales with the rate.

use std::time::Duration;

use super::excess::Excess;
use super::flavor::{Change, Flavor};
use crate::packed::{Arithmetic, Booking, Params, Rules, State};
use crate::policy::{Algorithm, Bursty};
use crate::time::{Stopwatch, Ticks, Unit, rarely, saturating_end};

pub(super) struct BurstyFlavor;

impl BurstyFlavor {
    pub(super) fn params(policy: Bursty, stopwatch: &Stopwatch) -> Params {
        let unit = Unit::fitting(policy.rate().interval());
        let mut params = Params::new(policy.rate(), unit, stopwatch);
        params.window = unit.span(policy.get_max_burst()).ceil();
        params
    }
}

impl Arithmetic for BurstyFlavor {
    #[inline(always)]
    fn book(&self, rules: &Rules<'_>, state: State, permits: u64) -> Booking {
        let start = state.ticket.max(self.fullest(rules));
        if rules.params.is_unlimited() {
            rarely();
            return Booking { state, due: start };
        }
        Booking { state: State::at(saturating_end(start, rules.params.cost(permits))), due: start }
    }

    #[inline(always)]
    fn could_grant(&self, _: &Params, _: u64, _: Duration) -> bool {
        true
    }
}

impl Flavor for BurstyFlavor {
    #[inline(always)]
    fn algorithm(&self) -> Algorithm {
        Algorithm::Bursty
    }

    /// One more than it has saved is granted on credit.
    #[inline]
    fn available(&self, rules: &Rules<'_>, state: State) -> i128 {
        rules.params.balance(self.due(rules, state, 1), rules.now) + 1
    }

    #[inline]
    fn full_at(&self, rules: &Rules<'_>, state: State) -> Ticks {
        let window = if rules.params.is_unlimited() { 0 } else { rules.params.window };
        self.due(rules, state, 1) + window
    }

    fn due_between(&self, _: &Rules<'_>, start: Ticks, _: Ticks) -> Ticks {
        start
    }

    fn capped(&self, rules: &Rules<'_>, state: State, permits: u64) -> State {
        let ticket = match permits.checked_sub(1) {
            Some(saved) => rules.now.saturating_sub(rules.params.cost(saved)),
            None => saturating_end(rules.now, rules.params.cost(1)),
        };
        State::at(ticket.max(state.ticket))
    }

    /// Not beyond full, or a longer burst could claim it.
    #[inline]
    fn refunded(&self, rules: &Rules<'_>, state: State, worth: Ticks) -> State {
        State::at(state.ticket.saturating_sub(worth).max(self.fullest(rules).min(state.ticket)))
    }

    fn backed_off(&self, _: &Rules<'_>, state: State, end: Ticks) -> State {
        State::at(state.ticket.max(end))
    }

    fn converted(&self, change: &Change<'_>, state: State, _: &mut Option<Excess>) -> State {
        State::at(change.rescaled(state.ticket))
    }

    fn keeps_permits(&self) -> bool {
        false
    }
}
