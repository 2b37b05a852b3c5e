//! A booking that can be followed and taken back.

use std::time::Duration;

use super::ticket::{Booking, Rules, State, saturating_end};
use crate::policy::Algorithm::{Bucket, FixedWindow, SlidingWindow};
use crate::time::{Fixed, NEVER, Scale, Ticks};

/// How long after a change of settings a waiter is expected to have looked at its booking.
const NOTICED_WITHIN: Duration = Duration::from_millis(25);
/// More than the rounding of a few changes.
const ROUNDING: Ticks = 16;

/// What a booking did to a limit. Only that limit can read it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Receipt {
    permits: u64,
    /// Those that came with them from outside the state.
    pub(crate) extra: u64,
    /// The instant as of which it was booked.
    as_of: Ticks,
    /// When it was really booked.
    booked_at: Ticks,
    due: Ticks,
    /// `None` once the limit has changed in a way that going back to this would undo.
    before: Option<State>,
    after: State,
    /// The settings that the ticks here are counted in.
    mask: u64,
    scale: Scale,
    interval: Fixed,
}

impl Receipt {
    /// The booking of `permits` as of the instant of `rules`, made when it is really `now`.
    #[inline]
    pub(crate) fn new(rules: &Rules<'_>, before: State, permits: u64, now: Ticks) -> Self {
        let Booking { state: mut after, due } = rules.book(before, permits);
        if rules.is_stopped() {
            // From the end of a stop, the ticket would saturate and lose count.
            after =
                Rules { params: &rules.params.unpaused(), ..*rules }.book(before, permits).state;
        }
        let (mask, scale, interval) =
            (rules.params.mask, rules.params.scale, rules.params.interval);
        let (as_of, before) = (rules.now, Some(before));
        Self { permits, extra: 0, as_of, booked_at: now, due, before, after, mask, scale, interval }
    }

    /// For permits that were at hand, and came from outside any state.
    pub(crate) fn at_hand(permits: u64) -> Self {
        Self {
            permits,
            extra: 0,
            as_of: 0,
            booked_at: 0,
            due: 0,
            before: None,
            after: State::at(0),
            mask: 0,
            scale: Scale::NANOS,
            interval: Fixed::ONE,
        }
    }

    /// For a booking in a sliding window's log.
    pub(crate) fn of_log(rules: &Rules<'_>, permits: u64, due: Ticks) -> Self {
        Self { booked_at: rules.now, due, scale: rules.params.scale, ..Self::at_hand(permits) }
    }

    /// The limit's age when the permits are due, as of the booking.
    pub(crate) fn due_age(&self) -> Duration {
        self.scale.age(self.due.max(self.as_of))
    }

    /// Whether it was booked in a window that would no longer count it, if it were used now.
    pub(crate) fn has_lapsed(&self, rules: &Rules<'_>) -> bool {
        match rules.algorithm {
            FixedWindow => self.due.max(self.as_of) < rules.refilled(),
            SlidingWindow => rules.now.saturating_sub(self.due) > self.scale.ticks(NOTICED_WITHIN),
            _ => false,
        }
    }

    pub(crate) fn permits(&self) -> u64 {
        self.permits + self.extra
    }

    /// The limit's age at the booking.
    pub(crate) fn booked_at(&self) -> Duration {
        self.scale.age(self.booked_at)
    }

    /// How long after the booking the permits are due.
    #[inline]
    pub(crate) fn wait(&self) -> Duration {
        self.scale.wait(self.booked_at, self.due)
    }

    #[inline]
    pub(crate) fn booking(&self) -> Booking {
        Booking { state: self.after, due: self.due }
    }

    /// Whether nobody has booked behind it, or their permits are earned already.
    pub(crate) fn is_last(&self, rules: &Rules<'_>, state: State) -> bool {
        state.ticket <= self.after.ticket.max(rules.refilled())
    }

    /// The receipt after the refunds, resets and changes that have led to `state`.
    pub(crate) fn updated(mut self, rules: &Rules<'_>, state: State) -> Self {
        if self.mask != rules.params.mask {
            self = self.repriced(rules, state);
        }
        // A window's booking can't move, as it might not fit in the window before.
        if let Some(sooner @ 1..) = self.after.ticket.checked_sub(state.ticket)
            && !rules.algorithm.is_window()
        {
            let due = rules.due(self.due.saturating_sub(sooner), state.ticket, rules.refilled());
            (self.due, self.before, self.after) = (due.min(self.due), None, state);
        }
        self
    }

    /// The receipt in the current settings.
    fn repriced(self, rules: &Rules<'_>, state: State) -> Self {
        let (params, refilled) = (rules.params, rules.refilled());
        let rescaled = |instant| self.scale.rescale(instant, params.scale);
        let (mut end, mut doubt) = (rescaled(self.after.ticket), ROUNDING);
        let keeps_permits = !rules.algorithm.grants_on_credit();
        if keeps_permits && (self.scale, self.interval) != (params.scale, params.interval) {
            let old_refilled = params.scale.rescale(refilled, self.scale);
            let repriced = |span: Ticks| {
                Fixed::new(span, 0).over(self.interval).times(params.interval).whole().min(NEVER)
            };
            end =
                saturating_end(refilled, repriced(self.after.ticket.saturating_sub(old_refilled)));
            // Until now, `end` was earned at the old rate, and the limit's ticket at the new one.
            doubt += repriced(self.scale.ticks(NOTICED_WITHIN) + ROUNDING)
                .saturating_sub(params.scale.ticks(NOTICED_WITHIN));
        }
        let was_due = rescaled(self.due) <= rules.now;
        let after = if state.ticket.abs_diff(end) <= doubt { state } else { State::at(end) };
        let due = match was_due || rules.algorithm.is_window() {
            true => rescaled(self.due),
            false => rules.due(rescaled(self.due), after.ticket, refilled),
        };
        let (as_of, booked_at) = (rescaled(self.as_of), rescaled(self.booked_at));
        let (mask, scale, interval) = (params.mask, params.scale, params.interval);
        Self { as_of, booked_at, due, before: None, after, mask, scale, interval, ..self }
    }

    /// When the permits may be used, allowing for a pause that began after the booking.
    pub(crate) fn due(&self, rules: &Rules<'_>) -> Ticks {
        self.due.max(rules.params.resume)
    }

    /// `state` once the permits are used. After a pause, they take the one that is ready at its end.
    pub(crate) fn used(&self, rules: &Rules<'_>, state: State) -> State {
        let paused_since = self.booked_at < rules.params.resume;
        match paused_since && rules.algorithm == Bucket {
            true => State::at(state.ticket.max(rules.params.resume)),
            false => state,
        }
    }

    /// `state` with `unused` of the permits given back.
    pub(crate) fn given_back(self, rules: &Rules<'_>, state: State, unused: u64) -> State {
        let receipt = self.updated(rules, state);
        let used = self.permits.saturating_sub(unused);
        match receipt.before.filter(|_| state == receipt.after) {
            // Nothing has happened since, so it is as if only the rest had been booked. A refund
            // couldn't do that for a warm-up.
            Some(before) if used == 0 => before,
            Some(before) => Rules { now: self.as_of, ..*rules }.book(before, used).state,
            // Others are waiting behind it, and would share their time with whoever came next.
            None if used == 0 && self.due > self.booked_at && !receipt.is_last(rules, state) => {
                state
            }
            None => rules.refund_from(state, unused, receipt.due_age()),
        }
    }
}
