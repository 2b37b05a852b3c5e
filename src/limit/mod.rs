//! The boundary between the core and the layers: what any limit can be asked to do.
//!
//! Everything here is in permits and durations. An instant is a limit's *age*, the time on its
//! stopwatch.

mod all_or_none;
mod member;
mod status;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::all_or_none::{Action, check_all, take_all};
pub use self::member::{Member, Times};
pub(crate) use self::member::{Part, Visitor, for_each_distinct_part, for_each_part};
pub use self::status::Status;
pub(crate) use crate::algorithm::Receipt;
use crate::error::Denied;
use crate::queue::Queue;
use crate::sync::{Ordering::SeqCst, fence};
use crate::time::Stopwatch;

/// One limit: a `Limiter`, a key of a table, or a `Sharded`.
pub(crate) trait Limit {
    fn id(&self) -> LimitId;

    /// What a try for `permits` would answer. Charges nothing.
    fn check(&self, permits: u64) -> Result<(), Denied>;

    fn take(&self, order: Order) -> Result<Receipt, Denied>;

    /// Takes back `unused` of the permits on a receipt from this limit.
    fn give_back(&self, receipt: Receipt, unused: u64);

    /// Takes back `permits` for which there is no receipt.
    fn refund(&self, permits: u64);

    /// [`refund`](Self::refund), for permits that fell due at the age `due`. A window takes them back
    /// only while they count.
    fn refund_from(&self, permits: u64, due: Duration);

    /// Whether a call that can refuse must refuse `permits`, however long it may wait.
    fn is_too_large(&self, permits: u64) -> bool;

    fn status(&self) -> Status;

    /// The wait for `permits`, if others took `ahead` first. Charges nothing.
    fn wait_behind(&self, ahead: u64, permits: u64) -> Duration;

    /// What a waiter for `permits`, at least one, has to know. Charges nothing.
    fn outlook(&self, permits: u64, as_of: Option<Duration>) -> Outlook;

    /// Brings a booking up to date with refunds, pauses and changes. Also says whether nobody is
    /// waiting behind it, so that giving it back loses nothing.
    fn follow(&self, receipt: &mut Receipt) -> (Progress, bool);

    /// How many permits the rate earns in `span`.
    fn earned_in(&self, span: Duration) -> u64;

    /// The most permits that one try can get: a bucket's capacity, and otherwise any number.
    fn largest_try(&self) -> u64;

    fn stopwatch(&self) -> &Stopwatch;

    /// Calls `look` with the queue of its waiters, if it has one. Takes no lock.
    fn look_at_queue(&self, look: &mut dyn FnMut(&Queue));

    /// The queue, which is kept until a matching call of [`left_queue`](Self::left_queue).
    fn join_queue(&self) -> Arc<Queue>;

    fn left_queue(&self);

    /// Books `permits` if they are due within `max_wait`, and returns the wait.
    #[inline]
    fn book_within(&self, permits: u64, max_wait: Duration) -> Result<Duration, Denied> {
        if self.is_too_large(permits) {
            return Err(Denied::NEVER);
        }
        self.take(Order::within(permits, max_wait)).map(|receipt| receipt.wait())
    }

    #[inline]
    fn book(&self, permits: u64) -> Duration {
        // Waits saturate far below `Duration::MAX`, so a caller with that patience is never refused.
        self.take(Order::within(permits, Duration::MAX)).map_or(Duration::MAX, |it| it.wait())
    }

    /// Has the first waiter look again, after anything that may have moved its turn.
    fn wake(&self) {
        // Pairs with the fence in `Queue::attend`: this sees the waiter, or it sees the change.
        fence(SeqCst);
        self.look_at_queue(&mut Queue::wake);
    }

    fn waiting(&self) -> usize {
        let mut count = 0;
        self.look_at_queue(&mut |queue| count = queue.len());
        count
    }
}

/// Tells limits apart, for as long as they live.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct LimitId {
    /// The address of something on the heap that the limiter or the table owns.
    pub(crate) owner: usize,
    /// The hash of a key in a table.
    pub(crate) key: u64,
}

/// A request to [`take`](Limit::take) permits.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Order {
    pub(crate) permits: u64,
    /// They are booked ahead if they are due within this.
    pub(crate) max_wait: Duration,
    /// The age as of which to book, if not now: earlier after a late timer, or later for a caller
    /// that waits for another limit too.
    pub(crate) as_of: Option<Duration>,
    /// Whether it may be booked ahead while the limit is paused.
    pub(crate) during_pause: bool,
}

impl Order {
    #[inline]
    pub(crate) fn now(permits: u64) -> Self {
        Self::within(permits, Duration::ZERO)
    }

    #[inline]
    pub(crate) fn within(permits: u64, max_wait: Duration) -> Self {
        Self { permits, max_wait, as_of: None, during_pause: true }
    }
}

/// When permits are due.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    pub(crate) wait: Duration,
    /// The limit's age at the end of `wait`.
    pub(crate) due: Duration,
    pub(crate) paused: bool,
    /// Paused until somebody resumes it.
    pub(crate) stopped: bool,
    /// A window's booking that is too old to be used.
    pub(crate) lapsed: bool,
}

/// A limit as a waiter sees it, before it has booked.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Outlook {
    /// Until the permits are there, or the limit is full if it can't hold them.
    pub(crate) progress: Progress,
    pub(crate) exceeds_capacity: bool,
    /// Until all of them are earned.
    pub(crate) total_wait: Duration,
    /// What the permits take to earn from nothing.
    pub(crate) time_to_earn: Duration,
    /// Differs after each change of settings or pause.
    pub(crate) settings: u64,
}
