//! The verbs of a sliding window.

use std::cell::Cell;
use std::time::Duration;

use super::cas::Start;
use super::log::{Log, UnlessSealed, WithRules};
use super::verbs::progress;
use crate::algorithm::{LogBooking, LogView, NANOSECOND, Receipt};
use crate::error::Denied;
use crate::limit::{Order, Outlook, Progress, Status};
use crate::time::NEVER;

/// A log, and where its settings come from.
#[derive(Clone, Copy)]
pub(crate) struct Sliding<'a, S> {
    pub(crate) log: &'a Log,
    pub(crate) source: S,
}

impl<S: WithRules> Sliding<'_, S> {
    pub(crate) fn read<T>(self, look: impl Fn(&LogView<'_>) -> T + Copy) -> UnlessSealed<T> {
        self.log.update(self.source, move |view| (None, look(view)))
    }

    #[inline(always)]
    pub(crate) fn try_acquire(self, permits: u64) -> UnlessSealed<Result<(), Denied>> {
        if self.log.turns.is_any_asked_for() {
            return self.try_again(Start::AfterLostRace, permits);
        }
        match self.log.try_add(self.source, permits) {
            Ok(()) => Some(Ok(())),
            Err(start) => self.try_again(start, permits),
        }
    }

    #[inline(never)]
    fn try_again(self, start: Start, permits: u64) -> UnlessSealed<Result<(), Denied>> {
        let is_first = Cell::new(start == Start::Fresh);
        // After a lost race the short way may be open, and a look at the whole ring would lose again.
        self.log.turns.until_won(0, start, || {
            match (!is_first.take()).then(|| self.log.try_add(self.source, permits)) {
                Some(Ok(())) => Some(Some(Ok(()))),
                Some(Err(Start::AfterLostRace)) => None,
                _ => self.attempt_try(permits),
            }
        })
    }

    /// `None` if it lost a race.
    #[inline]
    fn attempt_try(self, permits: u64) -> Option<UnlessSealed<Result<(), Denied>>> {
        let fingerprint = match (permits == 1).then(|| self.log.known_refusal(self.source)) {
            Some(Ok(denied)) => return Some(Some(Err(denied))),
            unknown => unknown.and_then(Result::err),
        };
        let outcome = self.log.attempt(self.source, move |view| match view.book(permits, 0) {
            booking if booking.due <= view.rules.now => (Some(booking), (Ok(()), None)),
            LogBooking { due, .. } => {
                // A wait that has saturated doesn't fit.
                let fingerprint = fingerprint.filter(|_| due < NEVER - NANOSECOND);
                let known = fingerprint.map(|it| (it.under(&view.rules), due));
                (None, (Err(view.rules.refusal(permits, due, Duration::ZERO)), known))
            }
        })?;
        // Only now: a look that lost its race may have counted an entry twice as it was being closed.
        if let Some((_, Some((fingerprint, due)))) = outcome {
            self.log.note_refusal(fingerprint, due);
        }
        Some(outcome.map(|(answer, _)| answer))
    }

    pub(super) fn check(self, permits: u64) -> UnlessSealed<Result<(), Denied>> {
        self.read(move |view| match view.book(permits, 0).due {
            due if due <= view.rules.now => Ok(()),
            due => Err(view.rules.refusal(permits, due, Duration::ZERO)),
        })
    }

    pub(super) fn take(self, order: Order) -> UnlessSealed<Result<Receipt, Denied>> {
        self.log.update(self.source, move |view| {
            let rules = &view.rules;
            let booking = view.book(order.permits, rules.as_of(order.as_of).now);
            match order.accepts(rules, booking.due) {
                true => (Some(booking), Ok(Receipt::of_log(rules, order.permits, booking.due))),
                false => (None, Err(rules.refusal(order.permits, booking.due, order.max_wait))),
            }
        })
    }

    /// Takes as many permits as `count` says, which are at hand, and returns that.
    pub(super) fn take_some(self, count: impl Fn(&LogView<'_>) -> u64 + Copy) -> UnlessSealed<u64> {
        self.log.update(self.source, move |view| {
            let permits = count(view);
            ((permits > 0).then(|| view.charge_now(permits)), permits)
        })
    }

    /// Gives back the newest permits. If the log is sealed midway, `left` has the rest.
    pub(super) fn refund(self, left: &Cell<u64>) -> UnlessSealed<()> {
        while left.get() > 0 {
            let newest = |view: &LogView<'_>| view.entries().last().copied();
            match self.log.subtract(self.source, left.get(), newest)? {
                0 => break,
                refunded => left.set(left.get() - refunded),
            }
        }
        Some(())
    }

    /// Gives back permits that fell due at the age `due`, if they still count.
    pub(super) fn refund_from(self, permits: u64, due: Duration) -> UnlessSealed<()> {
        self.log.subtract(self.source, permits, move |view| view.entry_of(due)).map(drop)
    }

    pub(super) fn status(self) -> UnlessSealed<Status> {
        self.read(|view| Status::new(view.rules.params.capacity, view.available(), view.full_in()))
    }

    pub(super) fn wait_behind(self, ahead: u64, permits: u64) -> UnlessSealed<Duration> {
        self.read(move |view| view.rules.wait_until(view.due_behind(ahead, permits)))
    }

    pub(super) fn outlook(self, permits: u64) -> UnlessSealed<Outlook> {
        self.read(move |view| {
            Outlook::new(&view.rules, permits, |permits| view.book(permits, 0).due)
        })
    }

    /// A booking has an entry of its own, so giving it back never loses anything.
    pub(super) fn follow(self, receipt: Receipt) -> (Progress, bool) {
        self.source.with_rules(|rules| {
            let progress = progress(rules, receipt.due(rules));
            (Progress { lapsed: receipt.has_lapsed(rules), ..progress }, true)
        })
    }
}
