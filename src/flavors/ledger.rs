//! A state, with the rare things that its word has no room for.
//!
//! A try needs only the word. Notes are kept under a lock, and only what books, refunds or changes
//! settings reads them.

use std::time::Duration;

use super::counts::Counts;
use super::excess::Excess;
use crate::packed::State;
use crate::time::Ticks;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Ledger {
    pub(crate) state: State,
    pub(super) notes: Option<Box<Notes>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Notes {
    pub(super) unpaused: Option<Unpaused>,
    pub(super) excess: Option<Excess>,
    pub(super) closed: Option<ClosedWindows>,
}

/// A booking during a pause moves the ticket to the pause's end, where it would keep the limit closed
/// after `resume`. So this is kept beside it: the state as it would be without the pause.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Unpaused {
    pub(super) state: State,
    /// The permits that were booked during the pause, and not given back.
    pub(super) booked: u128,
    /// The ticket that it goes with. Another means that permits were taken after the pause, even if
    /// the clock has stepped back into that since.
    pub(super) beside: Ticks,
    /// The age at which the gate was going to open, when the last of them were. A snapshot doesn't
    /// say, so after a restore it is the latest.
    pub(super) gate_end: Option<Duration>,
}

/// Fixed windows that the ticket has passed, and that don't hold just their limit.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct ClosedWindows {
    /// The number of the first.
    pub(super) first: u64,
    pub(super) counts: Counts,
}

impl Ledger {
    #[inline(always)]
    pub(crate) fn new(state: State) -> Self {
        Self { state, notes: None }
    }

    #[inline(always)]
    pub(crate) fn has_notes(&self) -> bool {
        self.notes.as_deref().is_some_and(|notes| *notes != Notes::default())
    }

    pub(super) fn notes_mut(&mut self) -> &mut Notes {
        self.notes.get_or_insert_default()
    }

    #[inline]
    pub(super) fn unpaused(&mut self) -> Option<&mut Unpaused> {
        self.notes.as_mut()?.unpaused.as_mut()
    }

    #[inline]
    pub(super) fn excess(&mut self) -> Option<&mut Excess> {
        self.notes.as_mut()?.excess.as_mut()
    }

    /// The state that says what has really been used by now.
    #[inline]
    pub(super) fn present(&mut self) -> &mut State {
        let unpaused = self.notes.as_mut().and_then(|notes| notes.unpaused.as_mut());
        unpaused.map_or(&mut self.state, |it| &mut it.state)
    }

    /// Applies `change` to the state, with and without the pause.
    #[inline]
    pub(super) fn change_both(&mut self, change: impl Fn(State) -> State) {
        self.state = change(self.state);
        if let Some(unpaused) = self.unpaused() {
            unpaused.state = change(unpaused.state);
        }
    }

    /// After a change to the state that the notes have followed.
    pub(super) fn note_ticket(&mut self) {
        let ticket = self.state.ticket;
        if let Some(unpaused) = self.unpaused() {
            unpaused.beside = ticket;
        }
    }

    /// Goes on as if there had been no pause.
    pub(super) fn drop_pause(&mut self) {
        if let Some(unpaused) = self.notes.as_mut().and_then(|notes| notes.unpaused.take()) {
            self.state = unpaused.state;
        }
    }

    /// Notes that the bucket was full for `idle`.
    #[inline]
    pub(super) fn note_idle(&mut self, idle: impl FnOnce() -> Ticks) {
        if let Some(excess) = self.excess() {
            excess.idle_left = excess.idle_left.saturating_sub(idle());
        }
    }
}
