//! A user's own limit as an account. It can try, refund and say how it stands, and the rest follows.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use super::receipt::Receipt;
use super::status::Status;
use super::verbs::{Account, AccountId, Command, Order, Outlook, Progress};
use crate::error::{Denied, Unsupported};
use crate::queue::Queue;
use crate::sync::{Ordering::Relaxed, StaticU64};
use crate::time::{Clock, FOREVER, SharedReading, Stopwatch, saturate};

/// The methods of the public `Limit` that a user may supply, for the code that comes before it.
pub trait UserLimit: Sync {
    fn user_id(&self) -> AccountId;
    fn user_check(&self, permits: u64) -> Result<(), Denied>;
    fn user_try(&self, permits: u64) -> Result<(), Denied>;
    fn user_try_up_to(&self, permits: u64) -> u64;
    fn user_refund(&self, permits: u64);
    fn user_status(&self) -> Status;
    fn user_wait_time(&self, permits: u64) -> Duration;
    fn user_cap(&self, permits: u64) -> Result<(), Unsupported>;
    fn user_command(&self, command: Command) -> Result<(), Unsupported>;
    fn user_clock(&self) -> Clock;
}

/// Nothing tells a waiter of a refund or a change that it didn't make, so it looks this often.
const LOOK_EVERY: Duration = Duration::from_millis(100);

// A user's type has no room for a queue, so those with waiters are here. Not loom's: it has no such limits.
static QUEUES: Mutex<BTreeMap<AccountId, (Arc<Queue>, usize)>> = Mutex::new(BTreeMap::new());
/// Their number, which spares most calls the lock.
static QUEUE_COUNT: StaticU64 = StaticU64::new(0);

fn with_queues<T>(work: impl FnOnce(&mut BTreeMap<AccountId, (Arc<Queue>, usize)>) -> T) -> T {
    let mut queues = QUEUES.lock().unwrap_or_else(PoisonError::into_inner);
    let answer = work(&mut queues);
    QUEUE_COUNT.store(queues.len() as u64, Relaxed);
    answer
}

#[derive(Clone, Copy)]
pub(super) struct UserAccount<'a>(pub(super) &'a dyn UserLimit);

impl Account for UserAccount<'_> {
    fn id(&self) -> AccountId {
        self.0.user_id()
    }

    fn check(&self, permits: u64, _: &mut SharedReading) -> Result<(), Denied> {
        self.0.user_check(permits)
    }

    fn try_take(&self, permits: u64, _: &mut SharedReading) -> Result<u64, Denied> {
        self.0.user_try(permits).map(|()| 0)
    }

    fn undo(&self, permits: u64, _: u64) {
        self.refund(permits);
    }

    fn take(&self, order: Order) -> Result<Receipt, Denied> {
        self.0.user_try(order.permits).map(|()| Receipt::at_hand(order.permits))
    }

    fn take_up_to(&self, permits: u64) -> u64 {
        self.0.user_try_up_to(permits)
    }

    fn charge(&self, permits: u64) -> Receipt {
        Receipt::at_hand(self.take_up_to(permits))
    }

    fn give_back(&self, _: Receipt, unused: u64) {
        self.refund(unused);
    }

    fn refund(&self, permits: u64) {
        self.0.user_refund(permits);
        self.wake();
    }

    fn refund_from(&self, permits: u64, _: Duration) {
        self.refund(permits);
    }

    fn cap(&self, permits: u64) -> Result<(), Unsupported> {
        self.0.user_cap(permits)
    }

    fn command(&self, command: Command) -> Result<(), Unsupported> {
        self.0.user_command(command).map(|()| self.wake())
    }

    fn is_too_large(&self, permits: u64, _: Duration) -> bool {
        permits > self.largest_try()
            && self
                .check(permits, &mut SharedReading::default())
                .is_err_and(|denied| denied.retry_after().is_none() && !denied.is_paused())
    }

    fn status(&self) -> Status {
        self.0.user_status()
    }

    /// Its rate is unknown, so the waiters ahead count only as far as it can hold their permits.
    fn wait_behind(&self, ahead: u64, permits: u64) -> Duration {
        self.0.user_wait_time(ahead.saturating_add(permits).min(self.largest_try().max(permits)))
    }

    fn outlook(&self, permits: u64, _: Option<Duration>) -> Outlook {
        let total_wait = self.0.user_wait_time(permits).min(FOREVER - LOOK_EVERY);
        let wait = total_wait.min(LOOK_EVERY);
        // As if paused, because a waiter can't book it.
        let progress = Progress {
            wait,
            due: self.age() + wait,
            paused: !wait.is_zero(),
            ..Progress::default()
        };
        Outlook { progress, total_wait, ..Outlook::default() }
    }

    fn follow(&self, _: &mut Receipt) -> (Progress, bool) {
        (Progress::default(), true)
    }

    /// By how long it needs for what it has used. Until it has used some, a burst is assumed.
    fn earned_in(&self, span: Duration) -> u64 {
        let status = self.status();
        let used = status.capacity().saturating_add_signed(status.available().saturating_neg());
        let earned = u128::from(used).saturating_mul(span.as_nanos());
        let earned = earned.checked_div(status.full_in().as_nanos()).map_or(u64::MAX, saturate);
        earned.min(status.capacity())
    }

    fn largest_try(&self) -> u64 {
        self.status().capacity()
    }

    fn age(&self) -> Duration {
        Stopwatch::from_zero(self.0.user_clock()).age()
    }

    fn look_at_queue(&self, look: &mut dyn FnMut(&Queue)) {
        if QUEUE_COUNT.load(Relaxed) > 0
            && let Some(queue) = with_queues(|all| Some(Arc::clone(&all.get(&self.id())?.0)))
        {
            look(&queue);
        }
    }

    fn join_queue(&self) -> Arc<Queue> {
        let (id, stopwatch) = (self.id(), Stopwatch::from_zero(self.0.user_clock()));
        with_queues(|all| {
            let (queue, waiters) = all.entry(id).or_insert_with(|| (Queue::new(stopwatch), 0));
            *waiters += 1;
            Arc::clone(queue)
        })
    }

    fn left_queue(&self, queue: &Arc<Queue>) {
        // By the queue, as a waiter that owns its limit may have been moved to another address.
        with_queues(|all| {
            all.retain(|_, (other, waiters)| {
                *waiters -= usize::from(Arc::ptr_eq(queue, other));
                *waiters > 0
            });
        });
    }
}
