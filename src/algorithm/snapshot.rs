//! A state in permits and nanoseconds, which mean the same to any process.

use std::time::Duration;

use super::sliding::{Entry, LogView, NANOSECOND};
use super::ticket::{Rules, State, saturating_end};
use super::warmup::COLD;
use crate::policy::Algorithm::{Bucket, FixedWindow, SteppedBucket, WarmingUp};
use crate::time::NEVER;

/// A ticket, or a sliding window's floor, as seen from one instant.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Standing {
    /// How long the rate needs to make it full, from its last step if it has steps.
    pub(crate) refill: Duration,
    /// The time since that step.
    pub(crate) since_step: Duration,
    /// From 0 for warm to 1 for cold.
    pub(crate) coolness: f64,
}

impl Rules<'_> {
    pub(crate) fn standing(&self, state: State) -> Standing {
        // The pause is kept apart, but what a past one has cost is part of the state.
        let state = if self.is_paused() { state } else { self.holding_pause(state) };
        let (scale, refilled) = (self.params.scale, self.refilled());
        let ticket = match self.algorithm == WarmingUp
            && self.is_paused()
            && state.ticket == self.params.earliest
        {
            true => self.now,
            false => state.ticket,
        };
        let coolness = if self.algorithm == WarmingUp { self.cooled(state) } else { 0 };
        Standing {
            refill: scale.span_rounded_down(ticket.saturating_sub(refilled - self.params.window)),
            since_step: scale.span_rounded_down(self.now - refilled),
            coolness: coolness as f64 / COLD as f64,
        }
    }

    /// The state now, of one that stood like that `passed` ago, or will in `ahead`.
    ///
    /// These rules' steps fall where that state's did.
    pub(crate) fn state_from(
        &self,
        standing: Standing,
        passed: Duration,
        ahead: Duration,
    ) -> State {
        let (scale, params) = (self.params.scale, self.params);
        let mut owed = i128::from(scale.ticks(standing.refill).min(NEVER));
        let since = i128::from(scale.ticks(passed)) - i128::from(scale.ticks(ahead));
        owed -= match self.algorithm {
            SteppedBucket | FixedWindow => {
                let step = i128::from(params.step.max(1));
                let phases = i128::from(scale.ticks(standing.since_step))
                    - i128::from(self.now - self.refilled());
                // To the nearest step, as the two phases were rounded.
                (since + phases + step / 2).div_euclid(step) * step
            }
            _ => since,
        };
        let ticket =
            (i128::from(self.refilled() - params.window) + owed).clamp(0, NEVER.into()) as u64;
        let coolness =
            if self.algorithm == WarmingUp { (standing.coolness * COLD as f64) as u64 } else { 0 };
        State { ticket, coolness }
    }

    /// `state` after a pause that ended `ago`, and cost it its burst.
    pub(crate) fn after_pause(&self, state: State, ago: Duration) -> State {
        let ready = match self.algorithm {
            Bucket => self.params.cost(1),
            _ if self.algorithm.grants_on_credit() => 0,
            _ => return state,
        };
        let earliest = self.now.saturating_sub(self.params.scale.ticks(ago)).saturating_sub(ready);
        State { ticket: state.ticket.max(earliest), ..state }
    }

    /// The entry for `permits` that come back in `wait`.
    pub(crate) fn entry_in(&self, wait: Duration, permits: u64) -> Entry {
        Entry {
            returns_at: saturating_end(self.now, self.params.scale.ticks(wait).min(NEVER)),
            permits,
        }
    }
}

impl LogView<'_> {
    /// In how long each entry's permits come back.
    pub(crate) fn returns(&self) -> Vec<(Duration, u64)> {
        let wait = |entry: &Entry| {
            Duration::from_nanos((entry.returns_at - self.rules.now).div_ceil(NANOSECOND))
        };
        self.entries().iter().map(|entry| (wait(entry), entry.permits)).collect()
    }
}
