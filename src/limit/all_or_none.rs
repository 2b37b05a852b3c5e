//! Charging several limits, all or none.

use std::time::Duration;

use super::member::{Member, Part, for_each_part, is_charged};
use super::{Order, Receipt};
use crate::error::Denied;

/// What a try for `permits` on every limit would answer: the longest refusal. Charges nothing.
#[inline]
pub(crate) fn check_all(member: &(impl Member + ?Sized), permits: u64) -> Result<(), Denied> {
    let mut longest: Option<Denied> = None;
    for_each_part(member, |part| {
        if let Err(denied) = part.checked_cost(permits).and_then(|cost| part.limit.check(cost)) {
            let denied = denied.by(part.index);
            longest = Some(longest.map_or(denied, |longest| longest.longer(denied)));
        }
    });
    longest.map_or(Ok(()), Err)
}

/// What to do about one limit.
pub(crate) enum Action {
    Skip,
    /// See [`Order::as_of`].
    Take {
        as_of: Option<Duration>,
    },
}

type Plan<'p> = &'p dyn Fn(&Part<'_>) -> Action;

/// Takes `permits` from each limit in turn, and gives them all back if one refuses.
///
/// `keep` gets the receipts once all have agreed.
pub(crate) fn take_all(
    member: &(impl Member + ?Sized),
    permits: u64,
    plan: Plan<'_>,
    keep: &mut dyn FnMut(&Part<'_>, Receipt),
) -> Result<(), Denied> {
    take_from(0, member, permits, plan, keep)
}

/// The call stack holds the receipts, so that trying allocates nothing.
fn take_from(
    position: usize,
    member: &(impl Member + ?Sized),
    permits: u64,
    plan: Plan<'_>,
    keep: &mut dyn FnMut(&Part<'_>, Receipt),
) -> Result<(), Denied> {
    let (mut count, mut found) = (0, None);
    for_each_part(member, |part| {
        found = if count == position { Some(part) } else { found };
        count += 1;
    });
    let Some(part) = found else { return Ok(()) };
    let is_wanted = count == 1 || is_charged(member, part, position);
    let receipt = match if is_wanted { plan(&part) } else { Action::Skip } {
        Action::Take { as_of } => {
            let order = Order { as_of, ..Order::now(part.cost(permits)) };
            Some(part.limit.take(order).map_err(|denied| denied.by(part.index))?)
        }
        Action::Skip => None,
    };
    let rest = match position + 1 < count {
        true => take_from(position + 1, member, permits, plan, keep),
        false => Ok(()),
    };
    match (receipt, rest) {
        (Some(receipt), Ok(())) => keep(&part, receipt),
        (Some(receipt), Err(_)) => part.limit.give_back(receipt, receipt.permits()),
        (None, _) => {}
    }
    rest
}
