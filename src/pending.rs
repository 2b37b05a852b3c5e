//! A request that waits for one or more limits, and is charged to all or none.
//!
//! Nothing is booked until the permits are there, so a caller that gives up leaves no trace. Only a
//! request above a bucket's capacity, for which they are never there, has to book ahead.

use crate::Denied;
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
}

impl<'a> Pending<'a> {
    /// `permits` is at least one, and no limit is named twice.
    pub(crate) fn new(
        permits: u64,
        limits: impl Iterator<Item = (&'a dyn Ledger, &'a Lateness)>,
    ) -> Self {
        let claim = |(ledger, lateness)| Claim { ledger, lateness, debt: None };
        Self { permits, claims: limits.map(claim).collect() }
    }

    /// How long until the limit at `index` is ready, unless it is.
    pub(crate) fn wait_for(&mut self, index: usize) -> Option<Wait> {
        let (permits, Claim { ledger, lateness, debt }) = (self.permits, &mut self.claims[index]);
        if debt.is_none() {
            let (now, due, terms) = ledger.read(|rules, state| {
                (rules.now, rules.book(state, permits.min(rules.terms.capacity)).due, rules.terms)
            });
            if due > now || permits <= terms.capacity {
                return Wait::until(due, now);
            }
            let charge = ledger.charge_ahead(permits, lateness);
            *debt = Some(Debt { charge, ticket: charge.after.ticket, terms });
        }
        let owed = (*debt)?;
        let (now, owed, due) = ledger.update(|rules, state| {
            let (state, owed) = owed.reviewed(rules, state);
            (state, (rules.now, owed, owed.due(rules)))
        });
        *debt = Some(owed);
        Wait::until(due, now)
    }

    /// Charges every limit, or none if one of them is no longer ready.
    pub(crate) fn complete(&mut self) -> bool {
        let unpaid = self.claims.iter().filter(|claim| claim.debt.is_none());
        let charged =
            charge_all(unpaid.map(|claim| (claim.ledger, Some(claim.lateness))), self.permits)
                .is_ok();
        if charged {
            self.claims.clear();
        }
        charged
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

/// Takes `permits` from each limit in turn, and gives them all back if one refuses.
pub(crate) fn charge_all<'a>(
    mut limits: impl Iterator<Item = (&'a dyn Ledger, Option<&'a Lateness>)>,
    permits: u64,
) -> Result<(), Denied> {
    let Some((ledger, lateness)) = limits.next() else { return Ok(()) };
    let charge = ledger.charge_now(permits, lateness)?;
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
    /// Follows refunds, resets and, unless others have booked behind it, a new rate.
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
