//! A token bucket, refilled continuously or in steps. The caller waits for its own permits.
//!
//! A change keeps the permits that it has used, and never creates or deepens a debt:
//!
//! ```text
//! new balance = max(new capacity - used, min(balance, 0))
//! ```

use std::time::Duration;

use super::excess::Excess;
use super::flavor::{Change, Flavor};
use super::steps::Steps;
use crate::packed::{Arithmetic, Booking, Params, Rules, STALEST_READING, State};
use crate::policy::{Algorithm, Rate};
use crate::time::{Fixed, NEVER, Stopwatch, Ticks, Unit, rarely, saturating_end};

pub(crate) struct BucketFlavor<const IN_STEPS: bool>;

pub(crate) const CONTINUOUS: BucketFlavor<false> = BucketFlavor;
pub(super) const STEPPED: BucketFlavor<true> = BucketFlavor;

impl<const IN_STEPS: bool> BucketFlavor<IN_STEPS> {
    /// Its steps fall `shift` earlier than from its birth.
    pub(super) fn params(
        &self,
        (rate, capacity): (Rate, u64),
        stopwatch: &Stopwatch,
        shift: Duration,
    ) -> Params {
        let unit = Unit::fitting(rate.interval());
        let mut params = Params::new(rate, unit, stopwatch);
        if !params.is_unlimited() {
            (params.window, params.capacity) = (params.cost(capacity), capacity);
        }
        match IN_STEPS {
            true => Steps::added_to(params, unit.span(rate.period()).whole(), shift),
            false => params,
        }
    }

    /// Where the next booking begins. The clock comes in last, as it is the slowest to arrive.
    #[inline(always)]
    pub(super) fn start(&self, rules: &Rules<'_>, state: State) -> Ticks {
        let fullest = self.fullest(rules);
        if !IN_STEPS {
            return state.ticket.max(fullest);
        } else if state.ticket < fullest {
            // Once a step at most, so the swap needn't wait for the rounding of the time.
            rarely();
            return fullest;
        }
        state.ticket
    }

    /// The instant at which a change takes the balance, in old ticks and in new.
    fn refilled_at(change: &Change<'_>) -> (Fixed, Fixed) {
        if !IN_STEPS {
            return change.exact;
        }
        // Both by one count of steps, as the two could disagree at a step's very edge.
        let count = Steps::of(change.old.params).count(change.old.now);
        let after = |Steps { first, length, .. }| {
            Fixed::new(first.saturating_add(count.saturating_mul(length)), 0)
        };
        (after(Steps::of(change.old.params)), after(Steps::of(change.new.params)))
    }
}

impl<const IN_STEPS: bool> Arithmetic for BucketFlavor<IN_STEPS> {
    #[inline(always)]
    fn book(&self, rules: &Rules<'_>, state: State, permits: u64) -> Booking {
        let start = self.start(rules, state);
        if rules.params.is_unlimited() {
            rarely();
            return Booking { state, due: start };
        }
        let end = saturating_end(start, rules.params.cost(permits));
        Booking { state: State::at(end), due: self.due_between(rules, start, end) }
    }

    #[inline(always)]
    fn is_due(&self, rules: &Rules<'_>, state: State, permits: u64) -> bool {
        match IN_STEPS {
            // A ticket from before it was full needs only the size to be checked.
            true => {
                (permits == 1 || permits <= rules.params.capacity)
                    && state.ticket + rules.params.cost(permits) <= self.refilled(rules)
            }
            false => self.due(rules, state, permits) <= rules.now,
        }
    }

    #[inline(always)]
    fn could_grant(&self, params: &Params, permits: u64, max_wait: Duration) -> bool {
        let patience = if max_wait.is_zero() { 0 } else { params.scale.ticks(max_wait) };
        let patience = if IN_STEPS { Steps::of(params).round_up(patience) } else { patience };
        permits <= params.capacity || params.cost(permits).saturating_sub(params.window) <= patience
    }

    #[inline(always)]
    fn refilled(&self, rules: &Rules<'_>) -> Ticks {
        if IN_STEPS { Steps::of(rules.params).at_or_before(rules.now) } else { rules.now }
    }

    /// In steps, another thread may have seen the next one already.
    #[inline(always)]
    fn needs_ordered_clock(&self, rules: &Rules<'_>) -> bool {
        let margin = match IN_STEPS {
            true => Steps::of(rules.params).length - (rules.now - self.refilled(rules)),
            false => rules.params.window,
        };
        margin < STALEST_READING
    }

    #[inline(always)]
    fn own_words(&self) -> (usize, usize) {
        if IN_STEPS { (Steps::WORDS, Steps::WORDS) } else { (0, 0) }
    }
}

impl<const IN_STEPS: bool> Flavor for BucketFlavor<IN_STEPS> {
    #[inline(always)]
    fn algorithm(&self) -> Algorithm {
        if IN_STEPS { Algorithm::SteppedBucket } else { Algorithm::Bucket }
    }

    #[inline]
    fn available(&self, rules: &Rules<'_>, state: State) -> i128 {
        rules.params.balance(self.start(rules, state), self.refilled(rules))
    }

    #[inline]
    fn full_at(&self, rules: &Rules<'_>, state: State) -> Ticks {
        let start = self.start(rules, state);
        self.due_between(rules, start, saturating_end(start, rules.params.window))
    }

    #[inline(always)]
    fn due_between(&self, rules: &Rules<'_>, _: Ticks, end: Ticks) -> Ticks {
        if !IN_STEPS {
            return end;
        }
        let refilled = self.refilled(rules);
        let wait = Steps::of(rules.params).round_up(end.saturating_sub(refilled));
        refilled.saturating_add(wait).min(NEVER)
    }

    fn capped(&self, rules: &Rules<'_>, state: State, permits: u64) -> State {
        State::at(self.refilled(rules).saturating_sub(rules.params.cost(permits)).max(state.ticket))
    }

    /// What goes beyond full reads as idle time, which earns back an excess and nothing else.
    #[inline]
    fn refunded(&self, _: &Rules<'_>, state: State, worth: Ticks) -> State {
        State::at(state.ticket.saturating_sub(worth))
    }

    fn backed_off(&self, rules: &Rules<'_>, state: State, end: Ticks) -> State {
        State::at(state.ticket.max(end.saturating_sub(rules.params.cost(1))))
    }

    #[inline]
    fn restart(&self, params: &Params) -> Ticks {
        if IN_STEPS { 0 } else { params.back_off_end }
    }

    fn converted(&self, change: &Change<'_>, state: State, excess: &mut Option<Excess>) -> State {
        let (old, new) = (change.old.params, change.new.params);
        if (old.scale, old.interval, old.capacity) == (new.scale, new.interval, new.capacity) {
            return state;
        }
        let earlier = excess.take();
        if old.is_unlimited() || new.is_unlimited() {
            return State::at(0);
        }
        let (old_now, new_now) = Self::refilled_at(change);
        let old_full = old_now.minus(Fixed::new(old.window, 0));
        let new_full = new_now.minus(Fixed::new(new.window, 0));
        let full_for = old_full.whole().saturating_sub(state.ticket);
        let hidden =
            earlier.map_or(Fixed(0), |it| it.left(old_now.whole(), full_for, old.interval));

        let [old_capacity, new_capacity] = [old, new].map(|it| Fixed::new(it.capacity, 0));
        let visible = Fixed::new(state.ticket, 0).minus(old_full).over(old.interval);
        let (debt, added) = (visible.minus(old_capacity), new_capacity.minus(old_capacity));
        let shown = match change.is_at_restart {
            // Callers restart from the same balance, whatever the capacity.
            true => new_capacity.plus(visible).minus(old_capacity),
            false => visible.plus(hidden.min(added)).min(new_capacity.plus(debt)),
        };

        let intervals = [
            earlier.filter(|_| hidden > added).map(|it| it.interval),
            (visible > shown).then_some(old.interval),
        ];
        *excess = intervals.into_iter().flatten().max().and_then(|interval| {
            let interval = old.scale.rescale_span(interval, new.scale);
            Excess::new(visible.plus(hidden).minus(shown), new_now.whole(), interval, new.interval)
        });
        // It stays idle for as long, so it is also full for a thread whose clock is behind.
        let still_full_for = if hidden.0 == 0 { full_for } else { 0 };
        let ticket = new_full.plus(shown.times(new.interval)).whole();
        State::at(ticket.saturating_sub(still_full_for).min(NEVER))
    }

    fn keeps_permits(&self) -> bool {
        true
    }
}
