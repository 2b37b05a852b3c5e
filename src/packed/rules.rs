//! The settings at one instant, which is all that a decision needs besides the state.

use std::time::Duration;

use super::params::Params;
use crate::error::Denied;
use crate::time::{LAST, NEVER, Reading, Ticks};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rules<'a> {
    pub(crate) params: &'a Params,
    pub(crate) now: Ticks,
}

impl<'a> Rules<'a> {
    #[inline]
    pub(crate) fn at_reading(params: &'a Params, reading: Reading) -> Self {
        Self { params, now: params.exact_instant(reading).whole() }
    }

    pub(crate) fn age(&self) -> Duration {
        self.params.scale.age(self.now)
    }

    /// The same settings when the limiter is `age` old.
    pub(crate) fn at_age(&self, age: Duration) -> Self {
        Self { now: self.params.scale.instant(age).min(LAST), ..*self }
    }

    /// The same settings at `instant`, if that is later and ever comes.
    #[inline]
    pub(crate) fn no_sooner_than(&self, instant: Ticks) -> Self {
        Self { now: if instant < NEVER { self.now.max(instant) } else { self.now }, ..*self }
    }

    /// The same settings when the gate opens, or now during a stop.
    #[inline]
    pub(crate) fn at_gate(&self) -> Self {
        self.no_sooner_than(self.params.gate)
    }

    #[inline(always)]
    pub(crate) fn is_paused(&self) -> bool {
        self.now < self.params.gate
    }

    /// Whether it is paused with no end.
    #[inline]
    pub(crate) fn is_stopped(&self) -> bool {
        self.params.gate == NEVER
    }

    pub(crate) fn is_backing_off(&self) -> bool {
        self.now < self.params.back_off_end
    }

    /// How long from now until `instant`, and until the gate opens.
    #[inline]
    pub(crate) fn wait_until(&self, instant: Ticks) -> Duration {
        match self.is_stopped() {
            true => Duration::MAX,
            false => self.params.scale.wait(self.now, instant.max(self.params.gate)),
        }
    }

    /// The refusal of permits that are `due` later than a caller's `max_wait` allows.
    pub(crate) fn refusal(&self, due: Ticks, max_wait: Duration) -> Denied {
        let denied = match max_wait {
            _ if self.is_stopped() => Denied::NEVER,
            Duration::ZERO => Denied::until(self.now, due.max(self.params.gate), self.params.scale),
            _ => Denied::after(self.wait_until(due).saturating_sub(max_wait)),
        };
        denied.during_pause(self.is_paused())
    }
}
