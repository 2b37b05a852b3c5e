//! Beginning a pause, and ending it early.
//!
//! A booking during a pause moves the ticket beyond the pause's end. Left there, it would keep the
//! limiter closed after `resume`. So such bookings are counted, and charged again from then on.
//! A fixed window does stay closed: its bound is strict, and they still fall due at the old time.

use super::change::Change;
use super::ticket::{Rules, State, saturating_end};
use crate::policy::Algorithm::{FixedWindow, WarmingUp};

/// What it takes to end a pause early.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PauseLog {
    /// The state when it began.
    pub(super) before: State,
    /// The permits that were booked during it, up to `floor`.
    pub(super) booked: u64,
    /// The state from which further bookings count.
    pub(super) floor: State,
}

impl PauseLog {
    /// For a pause that begins in `state`.
    pub(crate) fn new(state: State) -> Self {
        Self { before: state, booked: 0, floor: state }
    }

    /// Counts the bookings that led to `state`, before the pause is extended.
    pub(crate) fn noting(self, rules: &Rules<'_>, state: State) -> Self {
        Self { booked: self.booked_by(rules, state), floor: state, ..self }
    }

    /// Under `rules` that have a new or longer pause, bookings begin at its end.
    pub(crate) fn counting_from(self, rules: &Rules<'_>) -> Self {
        // During a stop they are charged as if there were none, except to a warm-up.
        match rules.is_stopped() && rules.algorithm != WarmingUp {
            true => self,
            false => Self { floor: rules.holding_pause(self.floor), ..self },
        }
    }

    /// Counts further bookings from `state`.
    pub(crate) fn restarting_at(self, state: State, rules: &Rules<'_>) -> Self {
        Self { floor: state, ..self }.counting_from(rules)
    }

    /// The log in the new settings of `change`.
    pub(crate) fn repriced(self, change: &Change<'_>) -> Self {
        let floor = match self.floor.ticket == change.old.earliest {
            true => State::at(0),
            false => change.reprice(self.floor),
        };
        let log = Self { before: change.reprice(self.before), floor, ..self };
        log.counting_from(&change.rules(change.new))
    }

    pub(super) fn booked_by(&self, rules: &Rules<'_>, state: State) -> u64 {
        match state.ticket.checked_sub(self.floor.ticket) {
            Some(span @ 1..) if !rules.params.is_unlimited() => {
                self.booked.saturating_add(rules.params.earned_in(span - 1).saturating_add(1))
            }
            _ => self.booked,
        }
    }
}

impl Rules<'_> {
    /// A state that has in it what a pause costs, so that the settings needn't.
    pub(crate) fn holding_pause(&self, state: State) -> State {
        State { ticket: state.ticket.max(self.params.earliest), ..state }
    }

    /// Whether a pause is over, and what it cost hasn't been earned back yet.
    pub(crate) fn is_held_by_past_pause(&self) -> bool {
        !self.is_paused() && self.params.earliest > self.refilled() - self.params.window
    }

    /// A warm-up skips a pause, which would otherwise count as idle time.
    pub(super) fn skipping_pause(&self, state: State) -> State {
        match self.algorithm == WarmingUp && self.is_paused() {
            true => {
                State { ticket: self.start(state.ticket, self.now), coolness: self.cooled(state) }
            }
            false => state,
        }
    }

    /// `paused` as it would be if the pause that began in `before` had ended as these rules say, and
    /// `booked` permits had been booked only then.
    pub(super) fn resumed(&self, before: State, booked: u64, paused: State) -> State {
        // A booking that was refunded counts as none, but has left the ticket at the pause's end.
        let is_unmoved =
            booked == 0 && paused.ticket <= saturating_end(self.now, self.params.cost(1));
        if self.algorithm == FixedWindow || is_unmoved && self.algorithm != WarmingUp {
            return paused;
        }
        let start = self.start(before.ticket, self.refilled());
        State {
            ticket: saturating_end(start, self.params.cost(booked)).min(paused.ticket),
            ..paused
        }
    }
}
