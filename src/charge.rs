//! Bookings that can be taken back.

use crate::account::Account;
use crate::lateness::Lateness;
use crate::member::Ledger;
use crate::rules::{Booking, Rules, State};
use crate::timeline::Wait;
use crate::unit::Ticks;

/// A booking of at least one permit, and what it did.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Charge {
    pub(crate) permits: u64,
    as_of: Ticks,
    pub(crate) before: State,
    pub(crate) after: State,
    pub(crate) wait: Option<Wait>,
}

pub(crate) trait Chargeable: Account {
    /// Takes `permits`, at least one, if that needs no wait.
    #[inline]
    fn charge_now(&self, permits: u64, lateness: Option<&Lateness>) -> Result<Charge, Wait> {
        self.update(move |rules, state| match Charge::new(rules, state, permits, lateness) {
            Charge { wait: Some(wait), .. } => (state, Err(wait)),
            charge => (charge.after, Ok(charge)),
        })
    }

    /// Books `permits`, at least one, however long their wait.
    fn charge_ahead(&self, permits: u64, lateness: &Lateness) -> Charge {
        self.update(move |rules, state| {
            let charge = Charge::new(rules, state, permits, Some(lateness));
            (charge.after, charge)
        })
    }
}

impl<A: Account + ?Sized> Chargeable for A {}

impl Charge {
    #[inline]
    fn new(rules: &Rules<'_>, before: State, permits: u64, lateness: Option<&Lateness>) -> Self {
        let as_of = lateness.map_or(rules.now, |lateness| lateness.backdate(rules.now));
        let Booking { state: after, due } = Rules { now: as_of, ..*rules }.book(before, permits);
        Self { permits, as_of, before, after, wait: Wait::until(due, rules.now) }
    }

    /// Keeps `used` of the permits and gives back the rest.
    ///
    /// If nothing has happened since, it is as if only those had been booked, which a refund alone
    /// can't do for a warm-up.
    pub(crate) fn settle(self, ledger: &dyn Ledger, used: u64) {
        if used >= self.permits {
            return;
        }
        ledger.write(move |rules, state| match used {
            _ if state != self.after => rules.refund(state, self.permits - used),
            0 => self.before,
            _ => Rules { now: self.as_of, ..*rules }.book(self.before, used).state,
        });
        ledger.wake();
    }
}
