//! Pauses that the server has yet to hear of.

use std::time::Duration;

use super::script::Request;
use crate::account::Command;
use crate::time::nanos;

/// The store's age in nanoseconds when a pause and a back-off end that the server hasn't confirmed.
/// Repeating them changes nothing, so they go before every call on their key until it has.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Holds(u64, u64);

impl Holds {
    pub(super) fn after(self, request: Request, now: Duration) -> Self {
        let (Self(pause, back_off), end) = (self, |span| nanos(now.saturating_add(span)));
        match request {
            Request::Command(Command::Pause(span)) => Self(pause.max(end(span)), back_off),
            Request::Command(Command::BackOff(span)) => Self(pause, back_off.max(end(span))),
            Request::Command(Command::Resume) => Self(0, back_off),
            Request::Command(Command::Reset) => Self::default(),
            _ => self,
        }
    }

    /// The commands for what is left of them.
    pub(super) fn left(self, now: Duration) -> impl Iterator<Item = Command> {
        let [pause, back_off] = [self.0, self.1].map(|end| time_until(end, now));
        pause.map(Command::Pause).into_iter().chain(back_off.map(Command::BackOff))
    }

    pub(super) fn longest(self, now: Duration) -> Duration {
        time_until(self.0.max(self.1), now).unwrap_or_default()
    }

    pub(super) fn any(self, now: Duration) -> bool {
        self.left(now).next().is_some()
    }
}

fn time_until(end: u64, now: Duration) -> Option<Duration> {
    match end {
        u64::MAX => Some(Duration::MAX),
        _ => Duration::from_nanos(end).checked_sub(now).filter(|it| !it.is_zero()),
    }
}
