//! What a change of settings, a pause or its early end does to a state.
//!
//! A bucket keeps the permits that it has used, and a change never creates or deepens a debt:
//!
//! ```text
//! new balance = max(new capacity - (old capacity - balance), min(balance, 0))
//! ```
//!
//! `Bursty` and `WarmingUp` keep time instead, as Guava does, so their balance scales with the rate.

use super::params::Params;
use super::pause::PauseLog;
use super::ticket::{Rules, State};
use crate::policy::Algorithm::{self, Bursty, WarmingUp};
use crate::time::{Fixed, NEVER, Reading, Ticks};

/// A move from the `old` settings to the `new`, at the clock's `reading`.
#[derive(Clone, Copy)]
pub(crate) struct Change<'a> {
    pub(crate) algorithm: Algorithm,
    pub(crate) old: &'a Params,
    pub(crate) new: &'a Params,
    pub(crate) reading: Reading,
}

/// Why there are new settings.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Cause {
    Settings,
    Pause {
        began: Reading,
    },
    Resume(PauseLog),
    /// A table keeps no log for keys that booked nothing during its pause.
    ResumeTable,
    Reset {
        saved: Ticks,
    },
    Restore(State),
}

impl Cause {
    pub(crate) const WORDS: usize = 4;

    pub(crate) fn to_words(self) -> [u64; Self::WORDS] {
        match self {
            Self::Settings => [0; Self::WORDS],
            Self::Pause { began } => [1, began, 0, 0],
            Self::Resume(log) => [2, log.before.ticket, log.booked, log.floor.ticket],
            Self::ResumeTable => [3, 0, 0, 0],
            Self::Reset { saved } => [4, saved, 0, 0],
            Self::Restore(state) => [5, state.ticket, state.coolness, 0],
        }
    }

    /// Any words give some cause. A reader that mixes two changes' words loses its CAS anyway.
    pub(crate) fn from_words([kind, first, booked, floor]: [u64; Self::WORDS]) -> Self {
        let (before, floor) = (State::at(first.min(NEVER)), State::at(floor));
        match kind {
            1 => Self::Pause { began: first },
            2 => Self::Resume(PauseLog { before, booked, floor }),
            3 => Self::ResumeTable,
            4 => Self::Reset { saved: first },
            5 => Self::Restore(State { coolness: booked, ..before }),
            _ => Self::Settings,
        }
    }
}

impl Change<'_> {
    pub(super) fn rules<'a>(&self, params: &'a Params) -> Rules<'a> {
        Rules::at_reading(self.algorithm, params, self.reading)
    }

    /// `state`, counted in the new settings.
    pub(crate) fn apply(&self, state: State) -> State {
        self.apply_for(Cause::Settings, state)
    }

    pub(crate) fn apply_for(&self, cause: Cause, state: State) -> State {
        let (state, new) = (self.reprice(state), self.rules(self.new));
        match cause {
            Cause::Settings => new.skipping_pause(state),
            Cause::Pause { began } => {
                Rules { now: self.new.instant(began), ..new }.skipping_pause(state)
            }
            Cause::Resume(log) => new.resumed(log.before, log.booked_by(&new, state), state),
            Cause::ResumeTable
                if self.algorithm == WarmingUp && state.ticket == self.old.earliest =>
            {
                State { ticket: new.now, ..state }
            }
            Cause::ResumeTable => state,
            Cause::Reset { saved } => new.starting_state(saved),
            Cause::Restore(state) => new.skipping_pause(state),
        }
    }

    /// The part of [`apply`](Self::apply) that follows the rate and the capacity.
    pub(crate) fn reprice(&self, state: State) -> State {
        let (old, new, before) = (self.old, self.new, self.rules(self.old));
        let rescaled = |ticket| old.scale.rescale(ticket, new.scale);
        match self.algorithm {
            // It is warm after having had no limit.
            WarmingUp if old.is_unlimited() => State::at(rescaled(state.ticket.max(before.now))),
            // A past pause that leaves the settings goes into the state.
            Bursty if new.resume == 0 => State::at(rescaled(state.ticket.max(old.earliest))),
            Bursty | WarmingUp => State { ticket: rescaled(state.ticket), ..state },
            _ if before.is_paused() => State::at(self.keep_used(state.ticket)),
            // What a past pause cost the bucket counts as used.
            _ => State::at(self.keep_used(state.ticket.max(old.earliest))),
        }
    }

    fn keep_used(&self, ticket: Ticks) -> Ticks {
        let (old, new) = (self.old, self.new);
        if (old.scale, old.interval, old.capacity) == (new.scale, new.interval, new.capacity) {
            return ticket;
        }
        if old.is_unlimited() || new.is_unlimited() {
            return 0;
        }
        let (old_refilled, new_refilled) = self.refilled(ticket);
        let old_full = old_refilled.minus(Fixed::new(old.window, 0));
        let new_full = new_refilled.minus(Fixed::new(new.window, 0));
        if ticket <= old_full.whole() {
            // It stays idle for as long, so it is also full for a thread whose clock is behind.
            return new_full.whole().saturating_sub(old_full.whole() - ticket).min(NEVER);
        }
        let used = Fixed::new(ticket, 0).minus(old_full).over(old.interval);
        let debt = used.minus(Fixed::new(old.capacity, 0));
        let used = used.min(Fixed::new(new.capacity, 0).plus(debt));
        new_full.plus(used.times(new.interval)).whole().min(NEVER)
    }

    /// The instant at which to take the balance, in old ticks and in new.
    ///
    /// The fractions are kept because an old tick can be worth hours at a much lower rate.
    fn refilled(&self, ticket: Ticks) -> (Fixed, Fixed) {
        let (old, new) = (self.old, self.new);
        // Bookings that were made during a pause count from its end.
        let (old_now, new_now) = match self.rules(old).is_paused() && ticket > old.earliest {
            true => (Fixed::new(old.resume, 0), Fixed::new(new.resume, 0)),
            false => (old.exact_instant(self.reading), new.exact_instant(self.reading)),
        };
        if !self.algorithm.has_steps() {
            return (old_now, new_now);
        }
        // Both by one count of steps, as the two could disagree at a step's very edge.
        let steps = (old_now.whole() - old.first_step) / old.step;
        let after = |it: &Params| {
            Fixed::new(it.first_step.saturating_add(steps.saturating_mul(it.step)), 0)
        };
        (after(old), after(new))
    }
}
