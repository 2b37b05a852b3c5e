//! What a policy whose state is a ticket has to say, and the rules that are the same for all of them.
//!
//! ```text
//! start = max(ticket, now - window)    idle time beyond the burst is forgotten
//! end   = start + permits * interval   the new ticket
//! due   = start                        Bursty, WarmingUp: the next caller pays
//!         end                          Bucket: the caller pays
//!         end, rounded up to a step    stepped Bucket, where `now` is rounded down
//! ```
//!
//! A policy's own methods know nothing of pauses. During one they are called as of its end.

use std::time::Duration;

use super::excess::Excess;
use super::ledger::{Ledger, Unpaused};
use crate::account::Receipt;
use crate::packed::{Arithmetic, Booking, Params, Rules, State};
use crate::policy::Algorithm;
use crate::time::{Fixed, NEVER, Reading, Ticks};

/// A move from the `old` settings to the `new`.
#[derive(Clone, Copy)]
pub(crate) struct Change<'a> {
    pub(super) old: Rules<'a>,
    pub(super) new: Rules<'a>,
    /// The same instants with their fractions, as an old tick can be worth hours at a lower rate.
    pub(super) exact: (Fixed, Fixed),
    /// It is made as of the end of a back-off that is going on.
    pub(super) is_at_restart: bool,
}

impl<'a> Change<'a> {
    pub(crate) fn new(old: &'a Params, new: &'a Params, reading: Reading) -> Self {
        let exact = (old.exact_instant(reading), new.exact_instant(reading));
        let [old, new] = [old, new].map(|params| Rules::at_reading(params, reading));
        Self { old, new, exact, is_at_restart: false }
    }

    /// The same move at the old settings' `instant`, if that is later.
    fn no_sooner_than(&self, instant: Ticks) -> Self {
        let old = self.old.no_sooner_than(instant);
        let new = self.new.at_age(old.age());
        let exact = (Fixed::new(old.now, 0), Fixed::new(new.now, 0));
        if old.now > self.old.now { Self { old, new, exact, ..*self } } else { *self }
    }

    /// An instant of the old settings, in the ticks of the new.
    pub(super) fn rescaled(&self, instant: Ticks) -> Ticks {
        self.old.params.scale.rescale(instant, self.new.params.scale)
    }
}

pub(crate) trait Flavor: Arithmetic + Sync {
    fn algorithm(&self) -> Algorithm;

    /// How many single permits can be had now; below zero in debt.
    fn available(&self, rules: &Rules<'_>, state: State) -> i128;

    /// When the whole burst is there again.
    fn full_at(&self, rules: &Rules<'_>, state: State) -> Ticks;

    /// When the permits that are earned from `start` to `end` may be used.
    fn due_between(&self, rules: &Rules<'_>, start: Ticks, end: Ticks) -> Ticks;

    /// The state with at most `permits` available, where it has more.
    fn capped(&self, rules: &Rules<'_>, state: State, permits: u64) -> State;

    /// The state with the newest `worth` of its use undone.
    fn refunded(&self, rules: &Rules<'_>, state: State, worth: Ticks) -> State;

    /// When its callers restart at the rate after a back-off, or zero if that is only a pause to it.
    #[inline]
    fn restart(&self, params: &Params) -> Ticks {
        params.back_off_end
    }

    /// The state with at most one permit ready at `end`.
    fn backed_off(&self, rules: &Rules<'_>, state: State, end: Ticks) -> State;

    /// The state in the new settings. What a smaller capacity can't hold goes to `excess`.
    fn converted(&self, change: &Change<'_>, state: State, excess: &mut Option<Excess>) -> State;

    /// Whether a change keeps what is owed as permits, and not as time.
    fn keeps_permits(&self) -> bool;

    /// Whether its bound is strict, so that nothing can be booked for the past or moved.
    #[inline(always)]
    fn is_window(&self) -> bool {
        self.algorithm().is_window()
    }

    /// The soonest that `permits` can fall due after others have taken `ahead`, in any pieces.
    fn due_behind(&self, rules: &Rules<'_>, state: State, ahead: u64, permits: u64) -> Ticks {
        let behind = if ahead == 0 { state } else { self.book(rules, state, ahead).state };
        self.due(rules, behind, permits)
    }

    /// From 0 for warm to 1 for cold, if it warms up.
    fn coolness(&self, _: &Rules<'_>, _: State) -> Option<f64> {
        None
    }

    /// The warmth that has this [`coolness`](Self::coolness).
    fn warmth(&self, _: &Params, _coolness: f64) -> u64 {
        0
    }

    /// Books `permits` as of `then`, which is the end of any pause.
    #[inline]
    fn book_in(&self, rules: &Rules<'_>, then: &Rules<'_>, ledger: &mut Ledger, permits: u64) {
        let without_pause = rules.no_sooner_than(self.restart(rules.params));
        // A refund reaches both states, even once a back-off has outlasted the pause.
        let has_both = ledger.unpaused().is_some();
        if has_both || without_pause.is_paused() && !rules.params.is_unlimited() {
            let new = Unpaused { state: ledger.state, booked: 0, beside: 0, gate_end: None };
            let unpaused = ledger.notes_mut().unpaused.get_or_insert(new);
            unpaused.state = self.book(&without_pause, unpaused.state, permits).state;
            unpaused.booked += u128::from(permits);
            unpaused.gate_end = rules.params.gate().end;
        }
        ledger.state = self.book(then, ledger.state, permits).state;
    }

    /// See [`Account::charge`](crate::account::Account::charge).
    fn charge(&self, rules: &Rules<'_>, ledger: &mut Ledger, permits: u64) -> Receipt {
        let present = self.book(rules, *ledger.present(), permits);
        ledger.change_both(|state| self.book(rules, state, permits).state);
        // Nobody waits for a charge, so it is due at once.
        Receipt::new(rules, permits, Booking { due: rules.now, ..present }, self.fullest(rules))
    }

    /// Gives back the newest `permits`.
    #[inline]
    fn refund(&self, rules: &Rules<'_>, ledger: &mut Ledger, permits: u64) {
        undo(self, rules, ledger, rules.params.worth(permits));
        if let Some(unpaused) = ledger.unpaused() {
            unpaused.booked = unpaused.booked.saturating_sub(permits.into());
            if unpaused.booked == 0 {
                ledger.drop_pause();
            }
        }
    }

    /// [`refund`](Self::refund), for permits that fell due at the age `due`.
    fn refund_from(&self, rules: &Rules<'_>, ledger: &mut Ledger, permits: u64, _due: Duration) {
        self.refund(rules, ledger, permits);
    }

    /// Gives back `unused` of the permits on `receipt`, as far as they have yet to be earned back.
    ///
    /// Any more would come out of what others have taken since.
    fn give_back(&self, rules: &Rules<'_>, ledger: &mut Ledger, receipt: &Receipt, unused: u64) {
        let params = rules.params;
        if receipt.interval.0 == 0 {
            // There was no limit then, so nothing was charged.
            return;
        }
        let mut worth = match self.keeps_permits() {
            true => params.worth(unused),
            false => {
                receipt.scale.rescale_span(receipt.interval.repeated(unused), params.scale).ceil()
            }
        };
        if params.mask != receipt.mask || ledger.present().ticket > receipt.end {
            let then = rules.at_age(receipt.scale.age(receipt.booked_at));
            let passed = self.refilled(rules).saturating_sub(self.refilled(&then));
            let repriced = |span: Fixed| match self.keeps_permits() {
                true => span.over(receipt.interval).times(params.interval),
                false => receipt.scale.rescale_span(span, params.scale),
            };
            let at_old_rate =
                repriced(params.scale.rescale_span(Fixed::new(passed, 0), receipt.scale));
            let earned = at_old_rate.max(Fixed::new(passed, 0));
            let [used, window] =
                [receipt.used, receipt.window].map(|it| repriced(Fixed::new(it, 0)));
            // A smaller capacity is earned back sooner.
            let used = used.min(Fixed::new(params.window, 0).plus(used.minus(window)));
            worth = worth.min(used.minus(earned).ceil());
        }
        undo(self, rules, ledger, worth);
    }

    /// Moves `ledger` to other settings: another rate or burst, another gate, or both.
    fn follow(&self, change: &Change<'_>, ledger: &mut Ledger) {
        let Change { old, new, .. } = change;
        self.prune(old, ledger);
        let (old_gate, new_gate) = (old.params.gate(), new.params.gate());
        // A key has two gates. Its bookings stay where they are while the one that placed them does.
        let is_pause_left = new.is_paused() && new_gate.end > new_gate.back_off_end;
        let stays =
            is_pause_left && ledger.unpaused().is_some_and(|it| it.gate_end <= new_gate.end);
        if new_gate.end < old_gate.end && !stays || new.is_stopped() {
            ledger.drop_pause();
        }
        if ledger.unpaused().is_some() {
            let mut at_gate = change.no_sooner_than(old.params.gate);
            at_gate.is_at_restart =
                at_gate.old.now > old.now && at_gate.old.now == self.restart(old.params);
            let mut excess = ledger.excess().copied();
            ledger.state = self.converted(&at_gate, ledger.state, &mut excess);
        }
        let mut excess = ledger.excess().copied();
        let mut at_restart = change.no_sooner_than(self.restart(old.params));
        at_restart.is_at_restart = at_restart.old.now > old.now;
        let present = self.converted(&at_restart, *ledger.present(), &mut excess);
        *ledger.present() = present;
        if excess.is_some() || ledger.notes.is_some() {
            ledger.notes_mut().excess = excess;
        }
        ledger.note_ticket();
        if new_gate.back_off_end > old_gate.back_off_end || new.is_backing_off() {
            self.apply(new, ledger, &mut |ledger| self.back_off(new, ledger));
        }
    }

    /// Leaves at most one permit ready at the end of the last back-off.
    fn back_off(&self, rules: &Rules<'_>, ledger: &mut Ledger) {
        // A back-off without end is a stop that only `reset` ends.
        if let end @ 1..NEVER = self.restart(rules.params) {
            ledger.change_both(|state| self.backed_off(rules, state, end));
        }
    }

    /// Drops the notes that have had their time.
    fn prune(&self, rules: &Rules<'_>, ledger: &mut Ledger) {
        let Some(notes) = &mut ledger.notes else { return };
        notes.unpaused.take_if(|it| !rules.is_paused() || it.beside != ledger.state.ticket);
        let full_for = self.fullest(rules).saturating_sub(ledger.state.ticket);
        notes.excess.take_if(|excess| excess.is_gone(self.refilled(rules), full_for));
    }

    /// Until when its notes matter to a booking or a refund.
    fn noted_until(&self, rules: &Rules<'_>, ledger: &Ledger) -> Ticks {
        ledger.notes.as_ref().and_then(|it| it.unpaused).map_or(0, |_| rules.params.gate)
    }

    /// Lets `work` at a ledger that may have notes, and keeps those up to date.
    fn apply(&self, rules: &Rules<'_>, ledger: &mut Ledger, work: &mut dyn FnMut(&mut Ledger)) {
        self.prune(rules, ledger);
        let old = *ledger.present();
        work(ledger);
        ledger.note_ticket();
        let new = *ledger.present();
        ledger.note_idle(|| self.forgotten(rules, old, new));
    }
}

/// Undoes `worth` of the newest use, but not a back-off.
#[inline]
fn undo(flavor: &(impl Flavor + ?Sized), rules: &Rules<'_>, ledger: &mut Ledger, worth: Ticks) {
    ledger.change_both(|state| flavor.refunded(rules, state, worth));
    if rules.is_backing_off() {
        flavor.back_off(rules, ledger);
    }
}
