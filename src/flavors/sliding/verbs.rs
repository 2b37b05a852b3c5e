//! The verbs of a sliding window.

use std::cell::Cell;
use std::time::Duration;

use super::log::{Fingerprint, Log, Quick, UnlessSealed, WithRules};
use super::view::{LogBooking, LogView, NANOSECOND};
use crate::account::{BookingState, Order, Outlook, Receipt, Status};
use crate::error::Denied;
use crate::flavors::fixed::MOST_WINDOWS_APART;
use crate::flavors::following::{NOTICED_WITHIN, outlook, outlook_of};
use crate::packed::{Attempt, Booking, IN_TICKS, Rules, Start, State};
use crate::time::{NEVER, Ticks, Unit, saturating_end};

/// When a try was granted, or its refusal.
type Tried = Result<Ticks, Denied>;

fn refusal(rules: &Rules<'_>, permits: u64, due: Ticks, max_wait: Duration) -> Denied {
    match permits <= rules.params.capacity || max_wait == Duration::MAX {
        true => rules.refusal(due, max_wait),
        false => Denied::NEVER.during_pause(rules.is_stopped()),
    }
}

/// A log needs only the time to find its permits again. The rest is for a key that has moved to
/// another policy by then.
#[inline]
fn receipt(rules: &Rules<'_>, permits: u64, due: Ticks) -> Receipt {
    let state = State::at(saturating_end(due, rules.params.window));
    Receipt::new(rules, permits, Booking { state, due }, rules.now)
}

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

    /// The hot path of a try, or without `TAKE` of a check.
    #[inline(always)]
    pub(crate) fn try_quickly<const TAKE: bool>(self, permits: u64) -> Attempt {
        if TAKE && self.log.turns().is_any_asked_for() {
            return Attempt::LostRace;
        }
        match self.log.try_quickly::<TAKE, _>(self.source, permits, |it| it.now) {
            Quick::Granted(now) => Attempt::Granted(now | IN_TICKS),
            Quick::Refused { now, due } => {
                Attempt::Refused { now, due, scale: Unit::SMALLEST.scale() }
            }
            Quick::LostRace => Attempt::LostRace,
            Quick::Unsure(_) => Attempt::Unsure,
        }
    }

    pub(crate) fn try_acquire(self, start: Start, permits: u64) -> UnlessSealed<Tried> {
        // After a lost race the short way may be open, and a look at the whole ring would lose again.
        let quickly = || self.log.try_quickly::<true, _>(self.source, permits, |it| it.now);
        self.log.until_won(start, || match quickly() {
            Quick::Granted(now) => Some(Some(Ok(now))),
            Quick::Refused { now, due } => {
                Some(Some(Err(Denied::until(now, due, Unit::SMALLEST.scale()))))
            }
            Quick::LostRace => None,
            Quick::Unsure(it) => self.attempt_try(it.filter(|_| permits == 1), permits),
        })
    }

    /// `None` if it lost a race.
    #[inline]
    fn attempt_try(
        self,
        fingerprint: Option<Fingerprint>,
        permits: u64,
    ) -> Option<UnlessSealed<Tried>> {
        let outcome = self.log.attempt(self.source, move |view| match view.book(permits, 0) {
            booking if booking.due <= view.rules.now && !view.rules.is_paused() => {
                (Some(booking), (Ok(booking.due), None))
            }
            LogBooking { due, .. } => {
                // A wait that has saturated doesn't fit.
                let fingerprint = fingerprint.filter(|_| due < NEVER - NANOSECOND);
                let known = fingerprint.map(|it| (it.under(&view.rules), due));
                (None, (Err(refusal(&view.rules, permits, due, Duration::ZERO)), known))
            }
        })?;
        // Only now: a look that lost its race may have counted an entry twice as it was being closed.
        if let Some((_, Some((fingerprint, due)))) = outcome {
            self.log.note_refusal(fingerprint, due);
        }
        Some(outcome.map(|(answer, _)| answer))
    }

    pub(crate) fn check(self, permits: u64) -> UnlessSealed<Tried> {
        self.read(move |view| match view.book(permits, 0).due {
            due if due <= view.rules.now && !view.rules.is_paused() => Ok(due),
            due => Err(refusal(&view.rules, permits, due, Duration::ZERO)),
        })
    }

    /// The hot path of [`take`](Self::take).
    #[inline]
    pub(crate) fn take_quickly(self, permits: u64, place: &Cell<Receipt>) -> bool {
        let granted = |rules: &Rules<'_>| place.set(receipt(rules, permits, rules.now));
        !self.log.turns().is_any_asked_for()
            && matches!(
                self.log.try_quickly::<true, _>(self.source, permits, granted),
                Quick::Granted(())
            )
    }

    pub(crate) fn take(self, order: Order) -> UnlessSealed<Result<Receipt, Denied>> {
        self.log.update(self.source, move |view| {
            let rules = &view.rules;
            let booking = view.book(order.permits, view.opens_at());
            let due = match order.leaving {
                0 => booking.due,
                leaving => view.due_behind(order.permits, leaving).max(booking.due),
            };
            match order.accepts(rules, due) {
                true => (Some(booking), Ok(receipt(rules, order.permits, booking.due))),
                false => (None, Err(refusal(rules, order.permits, due, order.max_wait))),
            }
        })
    }

    pub(crate) fn take_up_to(self, permits: u64) -> UnlessSealed<u64> {
        let most = move |view: &LogView<'_>| if view.rules.is_paused() { 0 } else { permits };
        self.take_some(move |view| most(view).min(view.room().max(0).unsigned_abs()))
    }

    pub(crate) fn cap(self, permits: u64) -> UnlessSealed<()> {
        self.take_some(move |view| view.excess_over(permits)).map(drop)
    }

    /// Takes as many permits as `count` says, which are at hand, and returns that.
    fn take_some(self, count: impl Fn(&LogView<'_>) -> u64 + Copy) -> UnlessSealed<u64> {
        self.log.update(self.source, move |view| {
            let permits = count(view);
            ((permits > 0).then(|| view.charge_now(permits)), permits)
        })
    }

    /// Charges those of `permits` that fit now, or else a window of them for when there is room.
    pub(crate) fn charge(self, permits: u64) -> UnlessSealed<Receipt> {
        self.log.update(self.source, move |view| {
            let limit = view.rules.params.capacity;
            let permits = match view.room() {
                room @ 1.. => permits.min(room.unsigned_abs()),
                _ if permits / MOST_WINDOWS_APART > limit => permits,
                _ => permits.min(limit),
            };
            let booking = view.book(permits, 0);
            (Some(booking), receipt(&view.rules, permits, booking.due))
        })
    }

    /// Gives back the newest permits. If the log is sealed midway, `left` has the rest.
    pub(crate) fn refund(self, left: &Cell<u64>) -> UnlessSealed<()> {
        while left.get() > 0 {
            let newest = |view: &LogView<'_>| view.entries().last().copied();
            match self.log.subtract(self.source, (left.get(), true), newest)? {
                0 => break,
                refunded => left.set(left.get() - refunded),
            }
        }
        Some(())
    }

    /// Gives back permits that fell due at the age `due`, if they still count.
    pub(crate) fn refund_from(self, permits: u64, due: Duration) -> UnlessSealed<()> {
        self.log.subtract(self.source, (permits, false), move |view| view.entry_of(due)).map(drop)
    }

    pub(crate) fn status(self) -> UnlessSealed<Status> {
        self.read(|view| {
            let limit = view.rules.params.capacity;
            Status::of(&view.rules, limit, view.room_when_open(), view.book(limit, 0).due)
        })
    }

    pub(crate) fn wait_behind(self, ahead: u64, permits: u64) -> UnlessSealed<Duration> {
        self.read(move |view| view.rules.wait_until(view.due_behind(ahead, permits)))
    }

    pub(crate) fn outlook(self, order: Order, ahead: u64) -> UnlessSealed<Outlook> {
        self.read(move |view| {
            outlook(&view.rules, order, ahead, |ahead, it| view.due_behind(ahead, it))
        })
    }

    /// A booking has an entry of its own, so giving it back never loses anything.
    pub(crate) fn follow(self, receipt: Receipt) -> BookingState {
        self.source.with_rules(|rules| {
            let has_lapsed =
                rules.now.saturating_sub(receipt.due) > receipt.scale.ticks(NOTICED_WITHIN);
            BookingState { outlook: outlook_of(rules, receipt.due), is_last: true, has_lapsed }
        })
    }
}
