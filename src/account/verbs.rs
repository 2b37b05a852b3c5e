//! The verbs of one underlying limit, in permits and durations.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use super::receipt::Receipt;
use super::status::Status;
use crate::error::{Denied, Unsupported};
use crate::packed::Gate;
use crate::queue::Queue;
use crate::sync::{Ordering::Relaxed, Ordering::SeqCst, fence};
use crate::time::SharedReading;

/// One balance with one queue: a `Limiter`, a key of a table, a `Sharded`, or a user's own limit.
///
/// A public `Limit` is made of any number of these. An instant is an account's *age*.
pub(crate) trait Account: Sync {
    fn id(&self) -> AccountId;

    /// What a try for `permits`, at least one, would answer. Charges nothing.
    fn check(&self, permits: u64, shared: &mut SharedReading) -> Result<(), Denied>;

    /// A try for `permits`, at least one. Returns what [`undo`](Self::undo) needs.
    fn try_take(&self, permits: u64, shared: &mut SharedReading) -> Result<u64, Denied>;

    /// Takes back a try that has just returned `taken`.
    fn undo(&self, permits: u64, taken: u64);

    fn take(&self, order: Order) -> Result<Receipt, Denied>;

    /// The hot path of [`take`](Self::take), for `permits` that are at hand. It may miss those.
    ///
    /// The receipt goes straight to its place, as each wrapper on the way out would copy it.
    fn take_if_due(&self, _permits: u64, _receipt: &Cell<Receipt>) -> bool {
        false
    }

    /// Takes what `permits` single tries would, and returns how many that is.
    fn take_up_to(&self, permits: u64) -> u64;

    /// Charges `permits` that were used already, paused or not. A window may take only those that
    /// fit in one period, which the receipt says.
    fn charge(&self, permits: u64) -> Receipt;

    /// Takes back `unused` of the permits on a receipt from this account, as far as they count.
    fn give_back(&self, receipt: Receipt, unused: u64);

    /// Takes back the newest `permits`.
    fn refund(&self, permits: u64);

    fn cap(&self, permits: u64) -> Result<(), Unsupported>;

    fn command(&self, command: Command) -> Result<(), Unsupported>;

    /// Whether a call that can refuse, and waits `max_wait` at most, can never get `permits`.
    fn is_too_large(&self, permits: u64, max_wait: Duration) -> bool;

    fn status(&self) -> Status;

    /// The wait for `permits`, if others took `ahead` first. Charges nothing.
    fn wait_behind(&self, ahead: u64, permits: u64) -> Duration;

    /// What a waiter has to know about `order`, if others take `ahead` first. Charges nothing.
    fn outlook(&self, order: Order, ahead: u64) -> Outlook;

    /// Brings a booking up to date with refunds, pauses and changes.
    fn follow(&self, receipt: &mut Receipt) -> BookingState;

    /// How many permits the rate earns in `span`.
    fn earned_in(&self, span: Duration) -> u64;

    /// The most permits that one try can get: a bucket's capacity, and otherwise any number.
    fn largest_try(&self) -> u64;

    fn age(&self) -> Duration;

    /// Hears what the first sleeper in its line wants.
    fn note_first(&self, _permits: u64) {}

    /// Adds `permits` to its count of those in grants, and returns the sum. Zero if it keeps none.
    fn tally(&self, _permits: u64) -> u64 {
        0
    }

    /// Calls `look` with the queue of its waiters, if it has one.
    fn look_at_queue(&self, look: &mut dyn FnMut(&Queue));

    /// The same for all of its queues. A key has one for each policy that its waiters bring.
    fn look_at_each_queue(&self, look: &mut dyn FnMut(&Queue)) {
        self.look_at_queue(look);
    }

    /// See [`Queue::is_quiet`].
    #[inline(always)]
    fn is_quiet(&self) -> bool {
        let mut is_quiet = true;
        self.look_at_queue(&mut |queue| is_quiet = queue.is_quiet());
        is_quiet
    }

    /// The queue, which is kept until a matching call of [`left_queue`](Self::left_queue).
    fn join_queue(&self) -> Arc<Queue>;

    fn left_queue(&self, queue: &Arc<Queue>);

    /// Books `permits` if they are due within `max_wait`, and returns the wait.
    #[inline]
    fn book_within(&self, permits: u64, max_wait: Duration) -> Result<Duration, Denied> {
        if self.is_too_large(permits, max_wait) {
            return Err(Denied::NEVER);
        }
        self.take(Order::within(permits, max_wait)).map(|receipt| receipt.wait())
    }

    /// Only a stop refuses a caller with any amount of patience.
    #[inline]
    fn book(&self, permits: u64) -> Duration {
        self.take(Order::within(permits, Duration::MAX)).map_or(Duration::MAX, |it| it.wait())
    }

    /// Has the first waiter look again, after anything that may have moved its turn.
    fn wake(&self) {
        // Pairs with the fence in `Desks::open`: this sees the waiter, or it sees the change.
        fence(SeqCst);
        self.look_at_each_queue(&mut Queue::wake);
    }

    fn waiting(&self) -> usize {
        let mut count = 0;
        self.look_at_each_queue(&mut |queue| count += queue.waiting.load(Relaxed) as usize);
        count
    }
}

/// Tells accounts apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AccountId {
    /// The serial number of a limiter or a table, which is odd, or twice a user's limit's address.
    pub(crate) owner: u64,
    /// The hash of a key in a table, or of the name of a user's type.
    pub(crate) key: u64,
}

/// A call that opens or closes an account's gate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Command {
    Pause(Duration),
    BackOff(Duration),
    Resume,
    Reset,
}

impl Command {
    /// What it makes of `gate` at `age`.
    pub(crate) fn applied_to(self, gate: Gate, age: Duration) -> Gate {
        match self {
            Self::Pause(span) => gate.and(Gate::pause_until(age.saturating_add(span))),
            Self::BackOff(span) => gate.and(Gate::back_off_until(age.saturating_add(span))),
            Self::Resume => gate.resumed(),
            Self::Reset => Gate::default(),
        }
    }
}

/// A request to [`take`](Account::take) permits.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Order {
    pub(crate) permits: u64,
    /// They are booked ahead if they are due within this.
    pub(crate) max_wait: Duration,
    /// An earlier age as of which to book, after a late timer.
    pub(crate) as_of: Option<Duration>,
    /// So many more must be at hand.
    pub(crate) leaving: u64,
}

impl Order {
    #[inline]
    pub(crate) fn now(permits: u64) -> Self {
        Self::within(permits, Duration::ZERO)
    }

    #[inline]
    pub(crate) fn within(permits: u64, max_wait: Duration) -> Self {
        Self { permits, max_wait, as_of: None, leaving: 0 }
    }
}

/// A limit as a waiter sees it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Outlook {
    /// Until the permits are there, or the limit is full if it can't hold them.
    pub(crate) wait: Duration,
    /// The limit's age at that time, which may be past.
    pub(crate) due: Duration,
    /// Until all of them are earned.
    pub(crate) total_wait: Duration,
    pub(crate) exceeds_capacity: bool,
    pub(crate) is_paused: bool,
    /// Paused until somebody resumes it.
    pub(crate) is_stopped: bool,
    pub(crate) nanos_per_permit: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BookingState {
    pub(crate) outlook: Outlook,
    /// Nobody is waiting behind it, so giving it back loses nothing.
    pub(crate) is_last: bool,
    /// The window that its permits were booked in has ended, so they have to be booked again.
    pub(crate) has_lapsed: bool,
}
