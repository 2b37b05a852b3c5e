//! A pause: nothing is granted until it ends, and nothing else changes.

use std::time::Duration;

use crate::time::{NEVER, Scale, Ticks};

/// The ages until which a limit is closed. `Duration::MAX` is a stop.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Gate {
    /// The later of a pause's end and a back-off's.
    pub(crate) end: Option<Duration>,
    pub(crate) back_off_end: Option<Duration>,
}

impl Gate {
    /// The reverse of [`instants`](Self::instants).
    pub(crate) fn of_instants((end, back_off_end): (Ticks, Ticks), scale: Scale) -> Self {
        let age = |instant| match instant {
            0 => None,
            NEVER => Some(Duration::MAX),
            _ => Some(scale.age(instant)),
        };
        Self { end: age(end), back_off_end: age(back_off_end) }
    }

    /// Its two ends in ticks, or zero for none.
    pub(crate) fn instants(self, scale: Scale) -> (Ticks, Ticks) {
        let instant = |age: Option<Duration>| age.map_or(0, |age| scale.instant(age));
        (instant(self.end), instant(self.back_off_end))
    }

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
