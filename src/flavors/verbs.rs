//! The verbs, written once for every policy and every place that a state can live.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use super::flavor::Flavor;
use super::following::{followed, outlook, outlook_of};
use super::holder::{Access, Decide, Holder};
use super::ledger::Ledger;
use super::select::{flavor, with_flavor};
use crate::account::{Account, AccountId, BookingState, Command, Order, Outlook, Receipt, Status};
use crate::error::{Denied, Unsupported};
use crate::packed::{Arithmetic, Attempt, Booking, IN_TICKS, Rules, Start, State};
use crate::policy::Algorithm;
use crate::queue::Queue;
use crate::time::{Reading, SharedReading};

const ANSWERED: &str = "only a call that forgives can find no state";

/// Applies `decide` to a ticket that is sure to be there.
#[inline(always)]
fn answer<T>(
    holder: &impl Holder,
    flavor: &(impl Flavor + ?Sized),
    access: Access,
    decide: impl Decide<T>,
) -> T {
    holder.update(flavor, access, decide).expect(ANSWERED)
}

/// Runs `work` for the kind of state that the holder has, and again if that changes meanwhile.
#[inline(always)]
fn as_charged(holder: &impl Holder, access: Access, work: impl Fn(Algorithm) -> Option<()>) {
    while holder.algorithm_for(access).is_some_and(|algorithm| work(algorithm).is_none()) {}
}

/// The instant as of which to book `order`. A window's bound is strict, so it can't go back.
#[inline(always)]
fn booking_time<'a>(flavor: &(impl Flavor + ?Sized), rules: &Rules<'a>, order: Order) -> Rules<'a> {
    let as_of = order.as_of.filter(|_| !flavor.is_window() && order.leaving == 0);
    as_of
        .map_or(*rules, |age| Rules { now: rules.at_age(age).now.min(rules.now), ..*rules })
        .at_gate()
}

/// Books `order`, if its permits are due soon enough.
#[inline(always)]
fn take_from(
    flavor: &(impl Flavor + ?Sized),
    rules: &Rules<'_>,
    ledger: &mut Ledger,
    order: Order,
) -> Result<Receipt, Denied> {
    let then = &booking_time(flavor, rules, order);
    let booking = flavor.book(then, ledger.state, order.permits);
    let due = match order.leaving {
        0 => booking.due.max(then.now),
        leaving => flavor.due_behind(then, booking.state, leaving - 1, 1).max(then.now),
    };
    if !order.accepts(rules, due) {
        return Err(match flavor.could_grant(rules.params, order.permits, order.max_wait) {
            true => rules.refusal(due, order.max_wait),
            false => Denied::NEVER.during_pause(rules.is_stopped()),
        });
    }
    match due <= rules.now {
        true => ledger.state = booking.state,
        false => flavor.book_in(rules, then, ledger, order.permits),
    }
    Ok(Receipt::new(rules, order.permits, Booking { due, ..booking }, flavor.fullest(rules)))
}

#[inline(never)]
fn take_or_book(holder: &impl Holder, order: Order) -> Result<Receipt, Denied> {
    let access = if order.max_wait.is_zero() { Access::Try } else { Access::Book };
    match flavor(holder.algorithm()) {
        Some(flavor) => {
            answer(holder, flavor, access, move |rules: &Rules<'_>, it: &mut Ledger| {
                take_from(flavor, rules, it, order)
            })
        }
        None => holder.on_log(access, |it| it.take(order)).expect(ANSWERED),
    }
}

#[inline(always)]
fn status_of(flavor: &impl Flavor, rules: &Rules<'_>, state: State) -> Status {
    let (params, open) = (rules.params, &rules.at_gate());
    let available = flavor.available(open, state).clamp(i64::MIN.into(), i64::MAX.into()) as i64;
    Status::of(rules, params.burst(), available, flavor.full_at(open, state))
}

/// A try, or without `takes` a check, that the hot path couldn't finish.
#[inline(never)]
fn try_slowly(
    holder: &impl Holder,
    start: Start,
    permits: u64,
    takes: bool,
) -> Result<Reading, Denied> {
    let Some(flavor) = flavor(holder.algorithm()) else {
        let tried = holder.on_log(Access::Try, |it| {
            if takes { it.try_acquire(start, permits) } else { it.check(permits) }
        });
        return tried.expect(ANSWERED).map(|now| now | IN_TICKS);
    };
    // Not a query: a key moves to the caller's policy, so that the refusal's wait is true.
    answer(holder, flavor, Access::Try, move |rules: &Rules<'_>, ledger: &mut Ledger| {
        let (before, order) = (ledger.state, Order::now(permits));
        let receipt = take_from(flavor, rules, ledger, order)?;
        ledger.state = if takes { ledger.state } else { before };
        Ok(receipt.due | IN_TICKS)
    })
}

impl<H: Holder> Account for H {
    #[inline]
    fn id(&self) -> AccountId {
        self.identity()
    }

    #[inline]
    fn tally(&self, permits: u64) -> u64 {
        self.add_to_tally(permits)
    }

    #[inline(always)]
    fn check(&self, permits: u64, shared: &mut SharedReading) -> Result<(), Denied> {
        match self.try_quickly::<false>(permits, shared) {
            Attempt::Granted(_) => Ok(()),
            Attempt::Refused { now, due, scale } => Err(Denied::until(now, due, scale)),
            _ => try_slowly(self, Start::Fresh, permits, false).map(drop),
        }
    }

    #[inline(always)]
    fn try_take(&self, permits: u64, shared: &mut SharedReading) -> Result<u64, Denied> {
        match self.try_quickly::<true>(permits, shared) {
            Attempt::Granted(reading) => Ok(reading),
            Attempt::Refused { now, due, scale } => Err(Denied::until(now, due, scale)),
            Attempt::LostRace => try_slowly(self, Start::AfterLostRace, permits, true),
            Attempt::Unsure => try_slowly(self, Start::Fresh, permits, true),
        }
    }

    fn undo(&self, permits: u64, taken: u64) {
        let due = match taken.checked_sub(IN_TICKS) {
            Some(instant) => self.params().scale.age(instant),
            None => self.stopwatch().age_at(taken),
        };
        // A window takes them back only while they count.
        as_charged(self, Access::Forgive, |algorithm| match flavor(algorithm) {
            Some(flavor) => {
                self.update(flavor, Access::Forgive, move |rules: &Rules<'_>, it: &mut Ledger| {
                    flavor.refund_from(rules, it, permits, due)
                })
            }
            None => self.on_log(Access::Forgive, |it| it.refund_from(permits, due)),
        });
        self.wake();
    }

    #[inline]
    fn take(&self, order: Order) -> Result<Receipt, Denied> {
        let receipt = Cell::new(Receipt::at_hand(0));
        let is_plain = order.as_of.is_none() && order.leaving == 0;
        match order.permits == 0 || is_plain && self.take_if_due(order.permits, &receipt) {
            true => Ok(receipt.get()),
            false => take_or_book(self, order),
        }
    }

    /// [`take_from`], cut down to what is short enough to keep in registers.
    #[inline(never)]
    fn take_if_due(&self, permits: u64, receipt: &Cell<Receipt>) -> bool {
        with_flavor!(
            self.algorithm(),
            flavor => answer(self, flavor, Access::Try, #[inline(always)] move |rules: &Rules<'_>, it: &mut Ledger| {
                let booking = flavor.book(rules, it.state, permits);
                let is_due = booking.due <= rules.now && !rules.is_paused();
                if is_due {
                    it.state = booking.state;
                    receipt.set(Receipt::new(rules, permits, booking, flavor.fullest(rules)));
                }
                is_due
            }),
            self.on_log(Access::Try, |it| Some(it.take_quickly(permits, receipt))).expect(ANSWERED)
        )
    }

    fn take_up_to(&self, permits: u64) -> u64 {
        with_flavor!(
            self.algorithm(),
            flavor => answer(self, flavor, Access::Try, move |rules: &Rules<'_>, ledger: &mut Ledger| {
                let taken = flavor.available(rules, ledger.state).clamp(0, permits.into()) as u64;
                if taken == 0 || rules.is_paused() {
                    return 0;
                }
                ledger.state = flavor.book(rules, ledger.state, taken).state;
                taken
            }),
            self.on_log(Access::Try, |it| it.take_up_to(permits)).expect(ANSWERED)
        )
    }

    fn charge(&self, permits: u64) -> Receipt {
        match flavor(self.algorithm()) {
            Some(flavor) => {
                answer(self, flavor, Access::Book, move |rules: &Rules<'_>, it: &mut Ledger| {
                    flavor.charge(rules, it, permits)
                })
            }
            None => self.on_log(Access::Book, |it| it.charge(permits)).expect(ANSWERED),
        }
    }

    fn give_back(&self, receipt: Receipt, unused: u64) {
        if unused == 0 {
            return;
        }
        as_charged(self, Access::Forgive, |algorithm| match flavor(algorithm) {
            Some(flavor) => {
                self.update(flavor, Access::Forgive, move |rules: &Rules<'_>, it: &mut Ledger| {
                    flavor.give_back(rules, it, &receipt, unused);
                })
            }
            None => self.on_log(Access::Forgive, |it| it.refund_from(unused, receipt.due_age())),
        });
        self.wake();
    }

    fn refund(&self, permits: u64) {
        let left = Cell::new(permits);
        as_charged(self, Access::Forgive, |algorithm| {
            let permits = left.get();
            with_flavor!(
                algorithm,
                flavor => self.update(flavor, Access::Forgive, move |rules: &Rules<'_>, it: &mut Ledger| {
                    flavor.refund(rules, it, permits)
                }),
                self.on_log(Access::Forgive, |it| it.refund(&left))
            )
        });
        self.wake();
    }

    fn cap(&self, permits: u64) -> Result<(), Unsupported> {
        as_charged(self, Access::Lower, |algorithm| match flavor(algorithm) {
            Some(flavor) => {
                self.update(flavor, Access::Lower, move |rules: &Rules<'_>, it: &mut Ledger| {
                    it.change_both(|state| {
                        let has_more = flavor.available(rules, state) > permits.into();
                        match has_more && !rules.params.is_unlimited() {
                            true => flavor.capped(rules, state, permits),
                            false => state,
                        }
                    });
                })
            }
            None => self.on_log(Access::Lower, |it| it.cap(permits)),
        });
        Ok(())
    }

    fn command(&self, command: Command) -> Result<(), Unsupported> {
        self.obey(command);
        self.wake();
        Ok(())
    }

    #[inline]
    fn is_too_large(&self, permits: u64, max_wait: Duration) -> bool {
        let flavor = flavor(self.algorithm()).filter(|_| !self.algorithm().is_window());
        permits > self.largest_try()
            && flavor.is_none_or(|it| !it.could_grant(&self.params(), permits, max_wait))
    }

    fn status(&self) -> Status {
        with_flavor!(
            self.algorithm(),
            flavor => answer(self, flavor, Access::Query, move |rules: &Rules<'_>, it: &mut Ledger| {
                status_of(flavor, rules, it.state)
            }),
            self.on_log(Access::Query, |it| it.status()).expect(ANSWERED)
        )
    }

    fn wait_behind(&self, ahead: u64, permits: u64) -> Duration {
        match flavor(self.algorithm()) {
            _ if permits == 0 => Duration::ZERO,
            Some(flavor) => {
                answer(self, flavor, Access::Query, move |rules: &Rules<'_>, it: &mut Ledger| {
                    rules.wait_until(flavor.due_behind(&rules.at_gate(), it.state, ahead, permits))
                })
            }
            None => {
                self.on_log(Access::Query, |it| it.wait_behind(ahead, permits)).expect(ANSWERED)
            }
        }
    }

    fn outlook(&self, order: Order, ahead: u64) -> Outlook {
        match flavor(self.algorithm()) {
            Some(flavor) => {
                answer(self, flavor, Access::Try, move |rules: &Rules<'_>, it: &mut Ledger| {
                    let then = &booking_time(flavor, rules, order);
                    outlook(rules, order, ahead, |ahead, permits| {
                        flavor.due_behind(then, it.state, ahead, permits)
                    })
                })
            }
            None => self.on_log(Access::Try, |it| it.outlook(order, ahead)).expect(ANSWERED),
        }
    }

    fn follow(&self, receipt: &mut Receipt) -> BookingState {
        let booked = *receipt;
        let Some(flavor) = flavor(self.algorithm()) else {
            return self.on_log(Access::Query, |it| Some(it.follow(booked))).expect(ANSWERED);
        };
        let follow = move |rules: &Rules<'_>, it: &mut Ledger| {
            let refilled = flavor.refilled(rules);
            // A window's booking can't move, as it might not fit in the window before.
            if flavor.is_window() {
                let due = rules.at_age(booked.due_age()).now;
                let (outlook, has_lapsed) = (outlook_of(rules, due), due < refilled);
                return (booked, BookingState { outlook, is_last: true, has_lapsed });
            }
            let receipt = followed(flavor, rules, it.state, booked);
            let is_last = it.state.ticket <= receipt.end.max(refilled);
            (
                receipt,
                BookingState {
                    outlook: outlook_of(rules, receipt.due),
                    is_last,
                    has_lapsed: false,
                },
            )
        };
        let state;
        (*receipt, state) = answer(self, flavor, Access::Query, follow);
        state
    }

    fn earned_in(&self, span: Duration) -> u64 {
        let params = self.params();
        params.earned_in(params.scale.ticks(span))
    }

    fn largest_try(&self) -> u64 {
        self.params().capacity
    }

    fn age(&self) -> Duration {
        self.stopwatch().age()
    }

    #[inline]
    fn look_at_queue(&self, look: &mut dyn FnMut(&Queue)) {
        self.with_queue(look);
    }

    fn look_at_each_queue(&self, look: &mut dyn FnMut(&Queue)) {
        self.with_each_queue(look);
    }

    fn join_queue(&self) -> Arc<Queue> {
        self.shared_queue()
    }

    fn left_queue(&self, _: &Arc<Queue>) {
        self.release_queue();
    }
}
