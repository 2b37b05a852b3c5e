//! A request that waits for one or more limits, and is charged to all or none.
//!
//! Nothing is booked until the permits are there, so a caller that gives up leaves no trace. Only a
//! request above a bucket's capacity, for which they are never there, has to book ahead.

use crate::account::Account;
use crate::charge::{Charge, Chargeable};
use crate::lateness::Lateness;
use crate::member::Ledger;
use crate::rules::{Rules, State};
use crate::terms::Terms;
use crate::timeline::Wait;
use crate::unit::{NEVER, Ticks};

pub(crate) struct Pending<'a> {
    permits: u64,
    claims: Vec<Claim<'a>>,
}

struct Claim<'a> {
    ledger: &'a dyn Ledger,
    lateness: &'a Lateness,
    debt: Option<Debt>,
    /// When to look again after a refusal. Two keys on one overflow limit can each look ready.
    refused_until: Ticks,
    /// It has slept through a saturated wait, whose end the clock can't reach.
    outlasted: bool,
}

impl<'a> Pending<'a> {
    /// `permits` is at least one, and no limit is named twice. Each comes with a lateness to use
    /// if it has none of its own.
    pub(crate) fn new(
        permits: u64,
        limits: impl Iterator<Item = (&'a dyn Ledger, &'a Lateness)>,
    ) -> Self {
        let claim = |(ledger, spare): (&'a dyn Ledger, _)| {
            let lateness = ledger.lateness().unwrap_or(spare);
            Claim { ledger, lateness, debt: None, refused_until: 0, outlasted: false }
        };
        Self { permits, claims: limits.map(claim).collect() }
    }

    /// How long until the limit at `index` is ready, or full if it can't hold the permits.
    pub(crate) fn wait_for(&mut self, index: usize) -> Option<Wait> {
        let (permits, claim) = (self.permits, &mut self.claims[index]);
        let (wait, debt) = claim.ledger.update(|rules, state| match claim.debt {
            None => {
                let due = rules.book(state, permits.min(rules.terms.capacity)).due;
                (state, (Wait::until(due.max(claim.refused_until), rules.now), None))
            }
            Some(debt) => {
                let (state, debt) = debt.reviewed(rules, state);
                (state, (Wait::until(debt.due(rules), rules.now), Some(debt)))
            }
        });
        (claim.debt, claim.refused_until) = (debt, 0);
        wait.filter(|_| !claim.outlasted)
    }

    /// Notes the end of a sleep through the `wait` of the limit at `index`.
    pub(crate) fn slept(&mut self, index: usize, wait: Wait) {
        let claim = &mut self.claims[index];
        claim.outlasted = wait.due == NEVER;
        let late = claim.lateness.note(&claim.ledger.engine().timeline, wait.due);
        for (_, other) in self.claims.iter().enumerate().filter(|(at, _)| *at != index) {
            other.lateness.share(&other.ledger.engine().timeline, late);
        }
    }

    /// Charges every limit, once none has a wait. False if there is more to wait for after all.
    pub(crate) fn complete(&mut self) -> bool {
        let (permits, mut booked_ahead) = (self.permits, false);
        // All together, so that their waits overlap.
        for claim in self.claims.iter_mut().filter(|claim| claim.is_unpaid()) {
            let terms = claim.ledger.engine().terms();
            if permits > terms.capacity {
                let charge = claim.ledger.charge_ahead(permits, claim.lateness);
                claim.debt = Some(Debt { charge, ticket: charge.after.ticket, terms });
                booked_ahead = true;
            }
        }
        if booked_ahead {
            return false;
        }
        let unpaid = self.claims.iter().filter(|claim| claim.is_unpaid());
        match charge_all(unpaid.map(|claim| (claim.ledger, Some(claim.lateness))), permits) {
            Ok(()) => self.claims.clear(),
            Err((ledger, wait)) => {
                let refuser = self.claims.iter_mut().filter(|claim| claim.ledger.is(ledger));
                refuser.for_each(|claim| claim.refused_until = wait.due);
            }
        }
        self.claims.is_empty()
    }
}

impl Claim<'_> {
    fn is_unpaid(&self) -> bool {
        self.debt.is_none() && !self.outlasted
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        for Claim { ledger, debt, .. } in &self.claims {
            if let Some(debt) = *debt {
                ledger.write(|rules, state| debt.cancelled(rules, state));
                ledger.wake();
            }
        }
    }
}

/// Takes `permits` from each limit in turn, and gives them all back if one has a wait.
pub(crate) fn charge_all<'a>(
    mut limits: impl Iterator<Item = (&'a dyn Ledger, Option<&'a Lateness>)>,
    permits: u64,
) -> Result<(), (&'a dyn Ledger, Wait)> {
    let Some((ledger, lateness)) = limits.next() else { return Ok(()) };
    let charge = ledger.charge_now(permits, lateness).map_err(|wait| (ledger, wait))?;
    // The stack holds the charges, so that trying allocates nothing.
    charge_all(limits, permits).inspect_err(|_| charge.settle(ledger, 0))
}

/// A booking above a bucket's capacity that is still being earned.
#[derive(Clone, Copy)]
struct Debt {
    charge: Charge,
    /// When it is earned, under `terms`.
    ticket: Ticks,
    terms: Terms,
}

impl Debt {
    /// Follows refunds, resets, pauses and a new rate, unless others have booked behind it.
    fn reviewed(self, rules: &Rules<'_>, state: State) -> (State, Self) {
        let (from, terms) = (self.unearned_from(rules), rules.terms);
        if state.ticket > self.ticket {
            return (state, self);
        }
        let ticket = match state.ticket {
            ticket if ticket <= from || terms.interval == self.terms.interval => ticket,
            NEVER => from.saturating_add(terms.cost(self.charge.permits)),
            ticket => from.saturating_add(terms.cost(self.terms.earned_in(ticket - from - 1) + 1)),
        };
        // It takes the one permit that is ready at the end of a pause.
        let ticket = ticket.max(terms.earliest.saturating_add(terms.cost(1)));
        (State::at(ticket), Self { ticket, terms, ..self })
    }

    /// When its last permit falls due, allowing for steps and pauses.
    fn due(self, rules: &Rules<'_>) -> Ticks {
        rules.book(State::at(self.ticket.saturating_sub(rules.terms.cost(1))), 1).due
    }

    /// Returns the rest of the wait, unless others have booked behind it and would be overlapped.
    fn cancelled(self, rules: &Rules<'_>, state: State) -> State {
        match state.ticket <= self.ticket {
            true => State::at(state.ticket.min(self.unearned_from(rules))),
            false => state,
        }
    }

    fn unearned_from(self, rules: &Rules<'_>) -> Ticks {
        rules.refilled().max(self.charge.before.ticket)
    }
}
