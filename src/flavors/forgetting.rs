//! When a table can forget a state, and what stands in for one that it has.

use std::time::Duration;

use super::flavor::Flavor;
use crate::packed::{Rules, State};
use crate::time::Ticks;

/// Judges many states at one instant.
#[derive(Clone, Copy)]
pub(crate) struct Forgetting<'a> {
    flavor: &'a dyn Flavor,
    rules: Rules<'a>,
    fullest: Ticks,
}

impl<'a> Forgetting<'a> {
    #[inline]
    pub(crate) fn new(flavor: &'a dyn Flavor, rules: Rules<'a>) -> Self {
        Self { flavor, rules, fullest: flavor.fullest(&rules) }
    }

    /// The same at `age`.
    pub(crate) fn at_age(&self, age: Duration) -> Self {
        Self::new(self.flavor, self.rules.at_age(age))
    }

    /// The age by which `state` was full, if it can't be told from one that has been idle for ever.
    #[inline]
    pub(crate) fn idle_since(&self, state: State) -> Option<Duration> {
        let is_cold = || state.warmth == 0 || self.flavor.coolness(&self.rules, state) == Some(1.0);
        let params = self.rules.params;
        (state.ticket <= self.fullest && is_cold())
            .then(|| params.scale.age(state.ticket + params.window))
    }

    /// The state of which it is known only that it is full by the age `refilled_by`.
    #[inline]
    pub(crate) fn unknown_state(&self, refilled_by: Duration) -> State {
        let params = self.rules.params;
        let ticket = params.scale.instant(refilled_by) - params.window;
        State::at(if refilled_by.is_zero() || ticket <= self.fullest { 0 } else { ticket })
    }

    /// The share of its burst that `state` has used, if that is at most a half.
    ///
    /// A warm-up has no burst. Forgetting it only makes it cold, so its warmth counts instead.
    #[inline]
    pub(crate) fn light_use(&self, state: State) -> Option<f64> {
        let (used, window) = (state.ticket.saturating_sub(self.fullest), self.rules.params.window);
        (used <= window / 2).then(|| match state.warmth {
            0 => used as f64 / window.max(1) as f64,
            _ => 1.0 - self.flavor.coolness(&self.rules, state).unwrap_or(1.0),
        })
    }
}
