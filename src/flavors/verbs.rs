//! The verbs, written once for every policy and every place that a state can live.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use super::flavor::Flavor;
use super::following::{followed, outlook, progress};
use super::holder::{Access, Decide, Holder};
use super::ledger::Ledger;
use super::select::{flavor, with_flavor};
use crate::account::{Account, AccountId, Command, Order, Outlook, Progress, Receipt, Status};
use crate::error::{Denied, Unsupported};
use crate::packed::{Arithmetic, Attempt, Booking, Rules, State};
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

/// Books `order`, if its permits are due soon enough.
#[inline(always)]
fn take_from(
    flavor: &(impl Flavor + ?Sized),
    rules: &Rules<'_>,
    ledger: &mut Ledger,
    order: Order,
    is_window: bool,
) -> Result<Receipt, Denied> {
    let as_of = order.as_of.map(|age| rules.at_age(age));
    // A window's bound is strict, so it can't go back.
    let then = as_of.filter(|then| then.now > rules.now || !is_window).unwrap_or(*rules).at_gate();
    let (before, booking) = (ledger.state, flavor.book(&then, ledger.state, order.permits));
    let due = booking.due.max(then.now);
    if !order.accepts(rules, due) {
        return Err(match flavor.could_grant(rules.params, order.permits, order.max_wait) {
            true => rules.refusal(due, order.max_wait),
            false => Denied::NEVER.during_pause(rules.is_stopped()),
        });
    }
    flavor.book_in(rules, &then, ledger, order.permits);
    let mut receipt =
        Receipt::new(rules, order.permits, Booking { due, ..booking }, flavor.fullest(rules));
    receipt.before = (then.now > rules.now && !is_window).then_some(before);
    Ok(receipt)
}

#[inline(always)]
fn status_of(flavor: &impl Flavor, rules: &Rules<'_>, state: State) -> Status {
    let (params, open) = (rules.params, &rules.at_gate());
    let available = flavor.available(open, state).clamp(i64::MIN.into(), i64::MAX.into()) as i64;
    let capacity = match params.capacity {
        u64::MAX => params.earned_in(params.window).max(1),
        capacity => capacity,
    };
    Status::of(rules, capacity, available, flavor.full_at(open, state))
}

/// A try or a check that the hot path couldn't finish.
#[inline(never)]
fn try_slowly(holder: &impl Holder, permits: u64, takes: bool) -> Result<Reading, Denied> {
    let Some(flavor) = flavor(holder.algorithm()) else {
        let tried = holder.on_log(Access::Try, |it| {
            if takes { it.try_acquire(permits) } else { it.check(permits) }
        });
        return tried.expect(ANSWERED).map(|now| now | IN_TICKS);
    };
    // Not a query: a key moves to the caller's policy, so that the refusal's wait is true.
    answer(holder, flavor, Access::Try, move |rules: &Rules<'_>, ledger: &mut Ledger| {
        let (before, order) = (ledger.state, Order::now(permits));
        let receipt = take_from(flavor, rules, ledger, order, false)?;
        ledger.state = if takes { ledger.state } else { before };
        Ok(receipt.due | IN_TICKS)
    })
}

/// Marks a try's instant as ticks. The hot path gives the clock's reading, which it has at hand.
const IN_TICKS: u64 = 1 << 63;

impl<H: Holder> Account for H {
    #[inline]
    fn id(&self) -> AccountId {
        self.identity()
    }

    #[inline(always)]
    fn check(&self, permits: u64, shared: &mut SharedReading) -> Result<(), Denied> {
        match self.try_quickly::<false>(permits, shared) {
            Attempt::Granted(_) => Ok(()),
            Attempt::Refused(denied) => Err(denied),
            _ => try_slowly(self, permits, false).map(drop),
        }
    }

    #[inline(always)]
    fn try_take(&self, permits: u64, shared: &mut SharedReading) -> Result<u64, Denied> {
        match self.try_quickly::<true>(permits, shared) {
            Attempt::Granted(reading) => Ok(reading),
            Attempt::Refused(denied) => Err(denied),
            _ => try_slowly(self, permits, true),
        }
    }

    fn undo(&self, permits: u64, taken: u64) {
        let due = match taken.checked_sub(IN_TICKS) {
            Some(instant) => self.params().scale.age(instant),
            None => self.stopwatch().age_at(taken),
        };
        self.refund_from(permits, due);
    }

    #[inline]
    fn take(&self, order: Order) -> Result<Receipt, Denied> {
        if order.permits == 0 {
            return Ok(Receipt::at_hand(0));
        }
        let access = if order.max_wait.is_zero() { Access::Try } else { Access::Book };
        let is_window = self.algorithm().is_window();
        with_flavor!(
            self.algorithm(),
            flavor => answer(self, flavor, access, move |rules: &Rules<'_>, ledger: &mut Ledger| {
                take_from(flavor, rules, ledger, order, is_window)
            }),
            self.on_log(access, |it| it.take(order)).expect(ANSWERED)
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
        let is_window = self.algorithm().is_window();
        let _: Option<()> = match flavor(self.algorithm()) {
            _ if unused == 0 => return,
            Some(flavor) => {
                self.update(flavor, Access::Forgive, move |rules: &Rules<'_>, it: &mut Ledger| {
                    let receipt = match receipt.wait().is_zero() || is_window {
                        true => receipt,
                        false => followed(flavor, rules, it.state, receipt),
                    };
                    let is_last = it.state.ticket <= receipt.end.max(flavor.refilled(rules));
                    match receipt.before.filter(|_| it.state.ticket == receipt.end) {
                        Some(before) if unused == receipt.permits => it.state = before,
                        // Others are waiting behind it, and would share their time with whoever came next.
                        _ if !receipt.wait().is_zero()
                            && receipt.due > rules.now
                            && !is_last
                            && !is_window
                            && unused == receipt.permits => {}
                        _ => flavor.give_back(rules, it, &receipt, unused),
                    }
                })
            }
            None => self.on_log(Access::Forgive, |it| it.refund_from(unused, receipt.due_age())),
        };
        self.wake();
    }

    fn refund(&self, permits: u64) {
        let left = Cell::new(permits);
        with_flavor!(
            self.algorithm(),
            flavor => self.update(flavor, Access::Forgive, move |rules: &Rules<'_>, it: &mut Ledger| {
                flavor.refund(rules, it, permits)
            }),
            self.on_log(Access::Forgive, |it| it.refund(&left))
        );
        self.wake();
    }

    fn refund_from(&self, permits: u64, due: Duration) {
        match flavor(self.algorithm()) {
            Some(flavor) => {
                self.update(flavor, Access::Forgive, move |rules: &Rules<'_>, it: &mut Ledger| {
                    flavor.refund_from(rules, it, permits, due)
                })
            }
            None => self.on_log(Access::Forgive, |it| it.refund_from(permits, due)),
        };
        self.wake();
    }

    fn cap(&self, permits: u64) -> Result<(), Unsupported> {
        match flavor(self.algorithm()) {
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
        };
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

    fn outlook(&self, permits: u64, as_of: Option<Duration>) -> Outlook {
        let as_of = as_of.filter(|_| !self.algorithm().is_window());
        match flavor(self.algorithm()) {
            Some(flavor) => {
                answer(self, flavor, Access::Try, move |rules: &Rules<'_>, it: &mut Ledger| {
                    let then = as_of.map_or(*rules, |age| rules.at_age(age)).at_gate();
                    outlook(rules, permits, |permits| flavor.due(&then, it.state, permits))
                })
            }
            None => self.on_log(Access::Try, |it| it.outlook(permits)).expect(ANSWERED),
        }
    }

    fn follow(&self, receipt: &mut Receipt) -> (Progress, bool) {
        let (booked, is_window) = (*receipt, self.algorithm().is_window());
        let Some(flavor) = flavor(self.algorithm()) else {
            return self.on_log(Access::Query, |it| Some(it.follow(booked))).expect(ANSWERED);
        };
        let result;
        (*receipt, result) =
            answer(self, flavor, Access::Query, move |rules: &Rules<'_>, it: &mut Ledger| {
                // A window's booking can't move, as it might not fit in the window before.
                let receipt =
                    if is_window { booked } else { followed(flavor, rules, it.state, booked) };
                let rescaled = |instant| receipt.scale.rescale(instant, rules.params.scale);
                let due =
                    rules.params.scale.instant(receipt.due_age()).min(rescaled(receipt.due) + 8);
                let lapsed = is_window && due < flavor.refilled(rules);
                let is_last =
                    is_window || it.state.ticket <= receipt.end.max(flavor.refilled(rules));
                (
                    receipt,
                    (
                        Progress {
                            lapsed,
                            ..progress(rules, if is_window { due } else { receipt.due })
                        },
                        is_last,
                    ),
                )
            });
        result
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

    fn join_queue(&self) -> Arc<Queue> {
        self.shared_queue()
    }

    fn left_queue(&self, _: &Arc<Queue>) {
        self.release_queue();
    }
}
