//! Waiting for one limit or several: one state machine, driven by a thread or by a future.

mod acquisition;
mod blocking;
mod booking;
mod grant;
#[cfg(feature = "async")]
mod polling;
mod request;

use std::time::Duration;

pub(crate) use self::blocking::{acquire, acquire_within, block_on};
pub use self::grant::Grant;
#[cfg(feature = "async")]
pub(crate) use self::polling::{Polled, acquire_async};
pub use self::request::Request;
#[cfg(feature = "async")]
pub use self::request::RequestFuture;
use crate::account::{AnyLimit, Order, Part, Receipt, Receipts, with_parts};
use crate::error::Denied;
use crate::time::SharedReading;

/// What a caller is waiting for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Want {
    pub(crate) permits: u64,
    pub(crate) priority: i8,
    pub(crate) within: Option<Duration>,
    /// A place in the order of arrival that it holds already.
    pub(crate) arrival: Option<u64>,
    /// It takes only as many permits as this says, if that comes to less than half.
    pub(crate) shrink_to: Option<fn(&dyn AnyLimit) -> u64>,
}

impl Want {
    pub(crate) fn new(permits: u64) -> Self {
        Self { permits, priority: 0, within: None, arrival: None, shrink_to: None }
    }
}

/// How long the wait was, or the refusal.
pub(crate) type Outcome = Result<Duration, Denied>;

/// Gets the receipt of each limit that a granted caller was charged to.
pub(crate) type Keep<'k> = &'k mut dyn FnMut(&Part<'_>, Receipt);

/// Takes `permits` if they are at hand and it is nobody else's turn. No lock, timer or allocation.
#[inline]
fn take_at_once(member: &(impl AnyLimit + ?Sized), permits: u64, keep: Keep<'_>) -> bool {
    if permits == 0 {
        return true;
    }
    with_parts(member, |parts| {
        let may_go = |part: &Part<'_>| {
            let mut is_free = true;
            part.look_at_queue(&mut |queue| is_free = !queue.is_busy());
            // Several are asked first, so that a call that one of them refuses touches no other.
            let check = |cost| {
                parts.len() == 1
                    || catch_up(part).is_some()
                    || part.check(cost, &mut SharedReading::default()).is_ok()
            };
            is_free && part.checked_cost(permits).is_ok_and(check)
        };
        parts.iter().all(may_go) && take_all(parts.iter(), permits, keep)
    })
}

/// Takes `permits` from each of `parts`, and gives them all back if one refuses.
pub(crate) fn take_all<'p, 'a: 'p>(
    parts: impl Iterator<Item = &'p Part<'a>>,
    permits: u64,
    keep: Keep<'_>,
) -> bool {
    let mut taken = Receipts::default();
    for part in parts {
        let Ok(receipt) =
            part.take(Order { as_of: catch_up(part), ..Order::now(part.cost(permits)) })
        else {
            taken
                .iter()
                .for_each(|&(part, it): &(&Part<'_>, Receipt)| part.give_back(it, it.permits));
            return false;
        };
        taken.push((part, receipt));
    }
    taken.iter().for_each(|&(part, receipt)| keep(part, receipt));
    true
}

/// The age as of which to charge `part`, if its waiters' timers have just been late.
#[inline]
fn catch_up(part: &Part<'_>) -> Option<Duration> {
    let mut as_of = None;
    part.look_at_queue(&mut |queue| as_of = queue.catch_up.as_of(queue.stopwatch()));
    as_of
}
