//! A pause: nothing is granted until it ends, and nothing else changes.

use std::time::Duration;

/// The ages until which a limit is closed. `Duration::MAX` is a stop.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Gate {
    /// The later of a pause's end and a back-off's.
    pub(crate) end: Option<Duration>,
    pub(crate) back_off_end: Option<Duration>,
}

impl Gate {
    /// Closed for as long as either is.
    pub(crate) fn and(self, other: Self) -> Self {
        Self {
            end: self.end.max(other.end),
            back_off_end: self.back_off_end.max(other.back_off_end),
        }
    }

    pub(crate) fn pause_until(end: Duration) -> Self {
        Self { end: Some(end), back_off_end: None }
    }

    pub(crate) fn back_off_until(end: Duration) -> Self {
        Self { end: Some(end), back_off_end: Some(end) }
    }

    /// Without its pause. A back-off is an upstream's wish, so it stays.
    pub(crate) fn resumed(self) -> Self {
        Self { end: self.back_off_end, ..self }
    }
}
