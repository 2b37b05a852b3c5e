//! A fixed window: a stepped bucket on the wall clock that holds one step, and never splits a
//! request between two.
//!
//! The ticket says which window is the first that is open, and how many permits that has. Those
//! before it read as full. Where that is wrong, because a booking has skipped the rest of one or the
//! limit has changed, the ledger notes their true counts.

use std::time::Duration;

use super::bucket::STEPPED;
use super::counts::Counts;
use super::excess::Excess;
use super::flavor::{Change, Flavor};
use super::ledger::{ClosedWindows, Ledger};
use super::steps::Steps;
use crate::account::Receipt;
use crate::packed::{Arithmetic, Booking, Params, Rules, State};
use crate::policy::{Algorithm, Window};
use crate::time::{NEVER, Reading, SharedReading, Stopwatch, Ticks, saturating_end};

/// A charge for more windows than this has one receipt for them all.
pub(super) const MOST_WINDOWS_APART: u64 = 8;

pub(super) struct FixedFlavor;

impl FixedFlavor {
    pub(super) fn params(policy: Window, stopwatch: &Stopwatch, shift: Duration) -> Params {
        let limit = policy.rate().permits().unwrap_or(1);
        STEPPED.params((policy.rate(), limit), stopwatch, shift)
    }

    /// The number of the current window.
    pub(super) fn number(rules: &Rules<'_>) -> u64 {
        Steps::of(rules.params).count(rules.now)
    }

    /// Where the window that `start` is in ends. At a window's very end, that is `start`.
    #[inline(always)]
    fn end_of_window(&self, rules: &Rules<'_>, start: Ticks) -> Ticks {
        let current = self.fullest(rules);
        current.saturating_add(Steps::of(rules.params).round_up(start - current)).min(NEVER)
    }

    /// Where a booking of `permits` begins: in the next window, if they don't fit in this one.
    #[inline(always)]
    fn start(&self, rules: &Rules<'_>, state: State, permits: u64) -> Ticks {
        let start = STEPPED.start(rules, state);
        if permits == 1 {
            return start;
        }
        let next = self.end_of_window(rules, start);
        if rules.params.cost(permits) > next - start { next } else { start }
    }

    /// The count of each window, from the current one up to the last that has any.
    pub(super) fn counts(&self, rules: &Rules<'_>, ledger: &Ledger) -> Counts {
        let params = rules.params;
        let mut counts = match ledger.notes.as_ref().and_then(|notes| notes.closed.as_ref()) {
            Some(closed) => {
                // On a clock that went back, the windows before them read as full.
                let (mut counts, now) = (Counts::default(), Self::number(rules));
                counts.push(closed.first.saturating_sub(now), params.capacity);
                let rest = closed.counts.part(now.saturating_sub(closed.first), u64::MAX);
                rest.runs().iter().for_each(|run| counts.push(run.windows, run.count));
                counts
            }
            None => Counts::default(),
        };
        let noted =
            self.fullest(rules).saturating_add(counts.windows().saturating_mul(params.window));
        let beyond = ledger.state.ticket.saturating_sub(noted);
        counts.push(beyond / params.window, params.capacity);
        counts.push(1, params.capacity - params.earned_in(params.window - beyond % params.window));
        counts.trim(0);
        counts
    }

    /// The reverse of [`counts`](Self::counts), where the first is for the window with this `number`.
    pub(super) fn ledger_of(params: &Params, number: u64, mut counts: Counts) -> Ledger {
        counts.trim(0);
        let last = counts.runs().last().map_or(0, |run| run.count);
        let before_last = counts.windows().saturating_sub(1);
        let windows = number.saturating_add(before_last).saturating_mul(params.window);
        let start = (Steps::of(params).first - params.window).saturating_add(windows).min(NEVER);
        let mut ledger =
            Ledger::new(State::at(saturating_end(start, params.cost(last.min(params.capacity)))));
        let closed = counts.part(0, before_last + u64::from(last > params.capacity));
        Self::note(params, number, closed, &mut ledger);
        ledger
    }

    fn note(params: &Params, first: u64, mut counts: Counts, ledger: &mut Ledger) {
        counts.trim(params.capacity);
        if counts.windows() > 0 {
            ledger.notes_mut().closed = Some(ClosedWindows { first, counts });
        }
    }

    fn edit(&self, rules: &Rules<'_>, ledger: &mut Ledger, change: impl FnOnce(&mut Counts)) {
        let mut counts = self.counts(rules, ledger);
        change(&mut counts);
        *ledger = Self::ledger_of(rules.params, Self::number(rules), counts);
    }
}

impl Arithmetic for FixedFlavor {
    #[inline(always)]
    fn book(&self, rules: &Rules<'_>, state: State, permits: u64) -> Booking {
        STEPPED.book(rules, State::at(self.start(rules, state, permits)), permits)
    }

    #[inline(always)]
    fn is_due(&self, rules: &Rules<'_>, state: State, permits: u64) -> bool {
        STEPPED.is_due(rules, state, permits)
    }

    /// They fit in this window, so nothing is skipped.
    #[inline(always)]
    fn after_taking(&self, rules: &Rules<'_>, state: State, permits: u64) -> State {
        STEPPED.after_taking(rules, state, permits)
    }

    #[inline(always)]
    fn could_grant(&self, params: &Params, permits: u64, max_wait: Duration) -> bool {
        permits <= params.capacity || max_wait == Duration::MAX
    }

    #[inline(always)]
    fn refilled(&self, rules: &Rules<'_>) -> Ticks {
        STEPPED.refilled(rules)
    }

    #[inline(always)]
    fn needs_ordered_clock(&self, rules: &Rules<'_>) -> bool {
        STEPPED.needs_ordered_clock(rules)
    }

    #[inline(always)]
    fn own_words(&self) -> (usize, usize) {
        STEPPED.own_words()
    }

    #[inline(always)]
    fn read_clock(&self, stopwatch: &Stopwatch, _: &mut SharedReading) -> Reading {
        stopwatch.read_wall()
    }
}

impl Flavor for FixedFlavor {
    #[inline(always)]
    fn algorithm(&self) -> Algorithm {
        Algorithm::FixedWindow
    }

    #[inline]
    fn available(&self, rules: &Rules<'_>, state: State) -> i128 {
        STEPPED.available(rules, state)
    }

    #[inline]
    fn full_at(&self, rules: &Rules<'_>, state: State) -> Ticks {
        STEPPED.full_at(rules, state)
    }

    fn due_between(&self, rules: &Rules<'_>, start: Ticks, end: Ticks) -> Ticks {
        STEPPED.due_between(rules, start, end)
    }

    fn capped(&self, rules: &Rules<'_>, state: State, permits: u64) -> State {
        STEPPED.capped(rules, state, permits)
    }

    #[inline]
    fn refunded(&self, rules: &Rules<'_>, state: State, worth: Ticks) -> State {
        State::at(state.ticket.saturating_sub(worth).max(self.fullest(rules).min(state.ticket)))
    }

    fn backed_off(&self, _: &Rules<'_>, state: State, _: Ticks) -> State {
        state
    }

    fn converted(&self, change: &Change<'_>, state: State, _: &mut Option<Excess>) -> State {
        let mut ledger = Ledger::new(state);
        self.follow(change, &mut ledger);
        ledger.state
    }

    fn keeps_permits(&self) -> bool {
        true
    }

    fn due_behind(&self, rules: &Rules<'_>, state: State, ahead: u64, permits: u64) -> Ticks {
        self.due(rules, STEPPED.book(rules, state, ahead).state, permits)
    }

    /// A booking keeps its window through `resume`, or that could get more than its limit.
    #[inline]
    fn book_in(&self, rules: &Rules<'_>, then: &Rules<'_>, ledger: &mut Ledger, permits: u64) {
        let start = self.start(then, ledger.state, permits);
        if start > STEPPED.start(rules, ledger.state) {
            let mut counts = self.counts(rules, ledger);
            let closed = (start - self.fullest(rules)) / rules.params.window;
            counts.push(closed.saturating_sub(counts.windows()), 0);
            Self::note(rules.params, Self::number(rules), counts, ledger);
        }
        ledger.state = self.book(then, ledger.state, permits).state;
    }

    fn charge(&self, rules: &Rules<'_>, ledger: &mut Ledger, permits: u64) -> Receipt {
        let (params, start) = (rules.params, STEPPED.start(rules, ledger.state));
        let permits = match params.earned_in(self.end_of_window(rules, start) - start) {
            0 if permits / MOST_WINDOWS_APART > params.capacity => permits,
            0 => permits.min(params.capacity),
            room => permits.min(room),
        };
        let booking = STEPPED.book(rules, ledger.state, permits);
        ledger.state = booking.state;
        Receipt::new(rules, permits, booking, start)
    }

    #[inline]
    fn refund(&self, rules: &Rules<'_>, ledger: &mut Ledger, permits: u64) {
        match ledger.has_notes() {
            true => self.edit(rules, ledger, |counts| counts.remove_newest(permits)),
            false => ledger.state = self.refunded(rules, ledger.state, rules.params.worth(permits)),
        }
    }

    fn refund_from(&self, rules: &Rules<'_>, ledger: &mut Ledger, permits: u64, due: Duration) {
        match Self::number(&rules.at_age(due)).checked_sub(Self::number(rules)) {
            Some(0) if ledger.state.ticket <= self.refilled(rules) => {
                self.refund(rules, ledger, permits)
            }
            Some(index) => self.edit(rules, ledger, |counts| counts.remove_from(index, permits)),
            None => {}
        }
    }

    fn give_back(&self, rules: &Rules<'_>, ledger: &mut Ledger, receipt: &Receipt, unused: u64) {
        let last_window = self.refilled(&rules.at_age(receipt.due_age()));
        if receipt.permits <= rules.params.capacity || receipt.due == receipt.booked_at {
            self.refund_from(rules, ledger, unused, receipt.due_age());
        } else if ledger.state.ticket <= last_window && last_window >= self.refilled(rules) {
            // It is spread over several, and nobody has booked a later one.
            self.refund(rules, ledger, unused);
        }
    }

    fn follow(&self, change: &Change<'_>, ledger: &mut Ledger) {
        let Change { old, new, .. } = change;
        if old.params.capacity != new.params.capacity {
            *ledger = Self::ledger_of(new.params, Self::number(old), self.counts(old, ledger));
        }
    }

    fn prune(&self, rules: &Rules<'_>, ledger: &mut Ledger) {
        if self.noted_until(rules, ledger) <= rules.now {
            ledger.notes = None;
        }
    }

    fn noted_until(&self, rules: &Rules<'_>, ledger: &Ledger) -> Ticks {
        let Steps { first, length, .. } = Steps::of(rules.params);
        let closed = ledger.notes.as_ref().and_then(|notes| notes.closed.as_ref());
        let windows = closed.map(|it| it.first.saturating_add(it.counts.windows()));
        windows.map_or(0, |windows| first.saturating_add(windows.saturating_mul(length)))
    }
}
