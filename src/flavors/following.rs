//! What a waiter sees of a limit, and of a booking that it has made.

use std::time::Duration;

use super::flavor::Flavor;
use crate::account::{Order, Outlook, Receipt};
use crate::packed::{Rules, State};
use crate::time::{FOREVER, Fixed, NEVER, Ticks, saturating_end};

/// How long after a change of settings a waiter is expected to have looked at its booking.
pub(super) const NOTICED_WITHIN: Duration = Duration::from_millis(25);
/// More than the rounding of a few changes.
const ROUNDING: Ticks = 16;

impl Order {
    /// Whether permits that are `due` then are good enough.
    #[inline]
    pub(super) fn accepts(&self, rules: &Rules<'_>, due: Ticks) -> bool {
        let may_wait = !self.max_wait.is_zero();
        !rules.is_stopped()
            && (due <= rules.now || may_wait && rules.wait_until(due) <= self.max_wait)
    }
}

/// `due` says when so many permits would be, after others had taken so many.
pub(super) fn outlook(
    rules: &Rules<'_>,
    order: Order,
    ahead: u64,
    due: impl Fn(u64, u64) -> Ticks,
) -> Outlook {
    let fitting = order.permits.min(rules.params.capacity);
    let there = match order.leaving {
        0 => due(ahead, fitting),
        leaving => due(ahead.saturating_add(fitting).saturating_add(leaving - 1), 1),
    };
    let exceeds_capacity = order.permits > fitting;
    let all_there = if exceeds_capacity { due(ahead, order.permits) } else { there };
    let total_wait = rules.wait_until(all_there).min(FOREVER);
    Outlook { total_wait, exceeds_capacity, ..outlook_of(rules, there) }
}

/// For permits that are all `due` then.
pub(super) fn outlook_of(rules: &Rules<'_>, due: Ticks) -> Outlook {
    let (params, wait) = (rules.params, rules.wait_until(due).min(FOREVER));
    Outlook {
        wait,
        due: params.scale.age(due.max(params.gate)),
        total_wait: wait,
        exceeds_capacity: false,
        is_paused: rules.is_paused(),
        is_stopped: rules.is_stopped(),
        nanos_per_permit: params.interval.0 as f64 / params.scale.ticks_per_nano().0 as f64,
    }
}

/// The receipt after the refunds, resets and changes that have led to `state`.
pub(super) fn followed(
    flavor: &dyn Flavor,
    rules: &Rules<'_>,
    state: State,
    mut receipt: Receipt,
) -> Receipt {
    if receipt.mask != rules.params.mask {
        receipt = repriced(flavor, rules, state, receipt);
    }
    if let Some(sooner @ 1..) = receipt.end.checked_sub(state.ticket) {
        let due = flavor.due_between(rules, receipt.due.saturating_sub(sooner), state.ticket);
        (receipt.due, receipt.end) = (due.min(receipt.due), state.ticket);
    }
    receipt
}

/// The receipt in the current settings.
fn repriced(flavor: &dyn Flavor, rules: &Rules<'_>, state: State, old: Receipt) -> Receipt {
    let (params, refilled) = (rules.params, flavor.refilled(rules));
    let rescaled = |instant| old.scale.rescale(instant, params.scale);
    let (mut end, mut doubt) = (rescaled(old.end), ROUNDING);
    let (mut used, mut window) = (old.used, old.window);
    if flavor.keeps_permits() && (old.scale, old.interval) != (params.scale, params.interval) {
        let old_refilled = params.scale.rescale(refilled, old.scale);
        let repriced = |span: Ticks| {
            Fixed::new(span, 0).over(old.interval).times(params.interval).whole().min(NEVER)
        };
        end = saturating_end(refilled, repriced(old.end.saturating_sub(old_refilled)));
        (used, window) = (repriced(used), repriced(window));
        // Until now, `end` was earned at the old rate, and the limit's ticket at the new one.
        doubt += repriced(old.scale.ticks(NOTICED_WITHIN) + ROUNDING)
            .saturating_sub(params.scale.ticks(NOTICED_WITHIN));
    }
    let end = if state.ticket.abs_diff(end) <= doubt { state.ticket } else { end };
    let due = match rescaled(old.due) {
        due if due <= rules.now => due,
        due => flavor.due_between(rules, due, end),
    };
    let (mask, scale, interval) = (params.mask, params.scale, params.interval);
    let booked_at = rescaled(old.booked_at);
    Receipt { booked_at, due, end, used, window, mask, scale, interval, ..old }
}
