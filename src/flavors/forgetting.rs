//! When a table can forget a state, and what stands in for one that it has.

use std::time::Duration;

use super::content::Content;
use super::flavor::Flavor;
use super::sliding::{LogView, Sliding};
use crate::packed::{Rules, State};
use crate::time::Ticks;

/// How much a state needs its place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Need {
    /// Since this age, it can't be told from one that has been idle for ever.
    IdleSince(Duration),
    /// The share of its burst that it has used: above 1 in debt.
    Used(f32),
}

impl Need {
    #[inline]
    pub(crate) fn share(self) -> f32 {
        match self {
            Self::IdleSince(_) => 0.0,
            Self::Used(share) => share,
        }
    }
}

/// The ticket of which it is known only that it is full by the age `refilled_by`.
#[inline(always)]
pub(crate) fn unknown_ticket(
    flavor: &dyn Flavor,
    rules: &Rules<'_>,
    refilled_by: Duration,
) -> Ticks {
    match rules.params.scale.instant(refilled_by) {
        instant if instant <= rules.now => 0,
        instant => flavor.fullest(&rules.no_sooner_than(instant)),
    }
}

/// Judges many tickets at one instant.
#[derive(Clone, Copy)]
pub(crate) struct Forgetting<'a> {
    flavor: &'a dyn Flavor,
    rules: Rules<'a>,
    fullest: Ticks,
}

impl<'a> Forgetting<'a> {
    #[inline]
    pub(crate) fn new(flavor: &'a dyn Flavor, rules: Rules<'a>) -> Self {
        Self { flavor, rules, fullest: flavor.fullest(&rules) }
    }

    #[inline]
    pub(crate) fn need(&self, state: State) -> Need {
        let (params, used) = (self.rules.params, state.ticket.saturating_sub(self.fullest));
        if used > 0 {
            return Need::Used(match params.window {
                // With no burst, whoever has used anything is in debt.
                0 => 1.0 + used as f32 / params.cost(1).max(1) as f32,
                window => used as f32 / window as f32,
            });
        }
        // Forgetting a warm-up only makes it cold, so its warmth counts as light use.
        match (state.warmth > 0).then(|| self.flavor.coolness(&self.rules, state)).flatten() {
            Some(coolness @ ..1.0) => Need::Used((1.0 - coolness) as f32 / 2.0),
            _ => Need::IdleSince(params.scale.age(state.ticket + params.window)),
        }
    }
}

impl Content {
    pub(crate) fn need(&self, rules: &Rules<'_>) -> Need {
        let log = match self {
            Self::Ticket(flavor, ledger) => {
                let need = Forgetting::new(*flavor, *rules).need(ledger.state);
                let noted = Need::Used(need.share().max(f32::MIN_POSITIVE));
                return if ledger.has_notes() { noted } else { need };
            }
            Self::Log(log) => log,
        };
        let need = |view: &LogView<'_>| {
            // A floor stands for whole windows that have no entries.
            let closed = f32::from(view.floor() > rules.now);
            match view.used() as f32 / rules.params.capacity as f32 + closed {
                0.0 => Need::IdleSince(rules.params.scale.age(log.last_return().min(rules.now))),
                share => Need::Used(share),
            }
        };
        Sliding { log, source: *rules }.read(need).expect("a copy isn't sealed")
    }
}
