//! Moving a state between policies that calls can alternate between.
//!
//! A smaller capacity hides some of what a bucket has used. If that were forgiven, as in a change
//! of settings, each trip to the smaller policy and back would earn a burst.

use super::change::Change;
use super::ticket::{Rules, State, saturating_end};
use crate::policy::Algorithm::FixedWindow;
use crate::time::{Fixed, NEVER};

/// Less than this is rounding.
const NEGLIGIBLE: f64 = 1e-6;

/// Use above the current capacity, which counts again under a larger one.
///
/// The earlier policy earns it back, after the use that is in sight. Times are ages in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Excess {
    permits: f64,
    earned_at: f64,
    nanos_per_permit: f64,
}

impl Excess {
    fn left(&self, rules: &Rules<'_>) -> f64 {
        ((self.earned_at - rules.refilled_nanos()) / self.nanos_per_permit).clamp(0.0, self.permits)
    }

    pub(crate) fn is_earned_back(&self, rules: &Rules<'_>) -> bool {
        self.left(rules) < NEGLIGIBLE
    }

    /// Puts it off for as long as the rate is busy earning a new charge.
    pub(crate) fn note_charge(&mut self, rules: &Rules<'_>, before: State, after: State) {
        self.permits = self.left(rules);
        self.put_off(rules, rules.used(after) - rules.used(before));
    }

    fn put_off(&mut self, rules: &Rules<'_>, permits: f64) {
        self.earned_at += permits * self.nanos_per_permit.min(rules.nanos_per_permit());
        if rules.algorithm == FixedWindow {
            // All of it is within this window, and is gone with it.
            self.earned_at = rules.refilled_nanos() + self.permits * self.nanos_per_permit;
        }
    }
}

impl Change<'_> {
    /// [`apply`](Self::apply), without forgiving any use.
    pub(crate) fn switch(&self, state: State, excess: Option<Excess>) -> (State, Option<Excess>) {
        let (old, new, changed) = (self.rules(self.old), self.rules(self.new), self.apply(state));
        if self.algorithm.grants_on_credit() || self.old.is_unlimited() || self.new.is_unlimited() {
            return (changed, None);
        }
        let (hidden, kept) = (excess.map_or(0.0, |it| it.left(&old)), new.used(changed));
        let restored = hidden.min(self.new.capacity as f64 - kept).max(0.0);
        let newly_hidden = Some(old.used(state) - kept).filter(|&it| it > NEGLIGIBLE);
        let nanos_per_permit = f64::max(
            excess.map_or(0.0, |excess| excess.nanos_per_permit),
            newly_hidden.map_or(0.0, |_| old.nanos_per_permit()),
        );
        let permits = hidden - restored + newly_hidden.unwrap_or(0.0);
        let earned_at = new.refilled_nanos() + permits * nanos_per_permit;
        let mut excess = Excess { permits, earned_at, nanos_per_permit };
        excess.put_off(&new, kept + restored);
        (new.with_more_used(changed, restored), (permits > NEGLIGIBLE).then_some(excess))
    }
}

fn as_f64(number: Fixed) -> f64 {
    number.0 as f64 / Fixed::ONE.0 as f64
}

impl Rules<'_> {
    fn nanos_per_permit(&self) -> f64 {
        as_f64(self.params.interval) / as_f64(self.params.scale.ticks_per_nano())
    }

    fn refilled_nanos(&self) -> f64 {
        self.params.scale.age(self.refilled()).as_nanos() as f64
    }

    /// The permits that a bucket is short of being full.
    fn used(&self, state: State) -> f64 {
        let missing = state.ticket.saturating_sub(self.refilled() - self.params.window);
        missing as f64 / as_f64(self.params.interval)
    }

    fn with_more_used(&self, state: State, permits: f64) -> State {
        if permits == 0.0 {
            return state;
        }
        let start = state.ticket.max(self.refilled() - self.params.window);
        let cost = ((permits * as_f64(self.params.interval)) as u64).min(NEVER);
        // Not into debt, as the rounding of a large number could take it.
        State::at(saturating_end(start, cost).min(self.refilled().max(start)))
    }
}
