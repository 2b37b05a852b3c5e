//! When a state can be forgotten, and what stands in for one that was.

use std::time::Duration;

use super::ticket::{Rules, State};
use super::warmup::COLD;
use crate::policy::Algorithm::WarmingUp;

impl Rules<'_> {
    /// Whether `state` can't be told from one that has been idle for ever.
    #[inline]
    pub(crate) fn is_idle(&self, state: State) -> bool {
        state.ticket <= self.refilled() - self.params.window
            && (self.algorithm != WarmingUp || self.cooled(state) == COLD)
    }

    /// The age by which `state` is full again, if no pause intervenes.
    pub(crate) fn refilled_by(&self, state: State) -> Duration {
        self.params.scale.age(state.ticket + self.params.window)
    }

    /// The state of which it is known only that it is full by the age `refilled_by`.
    #[inline]
    pub(crate) fn unknown_state(&self, refilled_by: Duration) -> State {
        let full_at = self.params.scale.instant(refilled_by);
        let is_full = refilled_by.is_zero() || full_at <= self.refilled();
        self.made_cold(State::at(if is_full { 0 } else { full_at - self.params.window }))
    }

    #[inline]
    pub(crate) fn made_cold(&self, state: State) -> State {
        State { coolness: if self.algorithm == WarmingUp { COLD } else { 0 }, ..state }
    }

    /// The share of its burst that `state` has used, if that is at most a half.
    ///
    /// A warm-up has no burst. Forgetting it only makes it cold, so its warmth counts instead.
    #[inline]
    pub(crate) fn light_use(&self, state: State) -> Option<f64> {
        let used = state.ticket.saturating_sub(self.refilled() - self.params.window);
        (used <= self.params.window / 2).then(|| match self.algorithm {
            WarmingUp => (COLD - self.cooled(state)) as f64 / COLD as f64,
            _ => used as f64 / self.params.window.max(1) as f64,
        })
    }
}
