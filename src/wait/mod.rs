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
use crate::error::Denied;
use crate::limit::{Action, Member, Part, Receipt, for_each_part, take_all};

/// What a caller is waiting for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Want {
    pub(crate) permits: u64,
    pub(crate) priority: i8,
    pub(crate) within: Option<Duration>,
    /// A place in the order of arrival that it holds already.
    pub(crate) arrival: Option<u64>,
    /// It takes only as many permits as this says, if that comes to less than half.
    pub(crate) shrink_to: Option<fn(&dyn Member) -> u64>,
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
fn take_at_once(member: &(impl Member + ?Sized), permits: u64, keep: Keep<'_>) -> bool {
    if permits == 0 {
        return true;
    }
    let (mut count, mut may_go) = (0, true);
    for_each_part(member, |part| {
        count += 1;
        may_go &= part.checked_cost(permits).is_ok();
        part.limit.look_at_queue(&mut |queue| may_go &= !queue.is_busy());
    });
    // Several are asked first, so that a call that one of them refuses touches no other.
    may_go
        && (count == 1 || crate::limit::check_all(member, permits).is_ok())
        && take_all(member, permits, &|part| Action::Take { as_of: catch_up(part) }, keep).is_ok()
}

/// The age as of which to charge `part`, if its waiters' timers have just been late.
#[inline]
fn catch_up(part: &Part<'_>) -> Option<Duration> {
    let mut as_of = None;
    part.limit.look_at_queue(&mut |queue| as_of = queue.catch_up.as_of(part.limit.stopwatch()));
    as_of
}
