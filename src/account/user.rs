//! A user's own limit as an account. It can try, refund and say how it stands, and the rest follows.

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;
use std::time::Duration;

use super::receipt::Receipt;
use super::status::Status;
use super::verbs::{Account, AccountId, BookingState, Command, Order, Outlook};
use crate::error::{Denied, Unsupported};
use crate::queue::Queue;
use crate::sync::{AtomicU64, Mutex, Ordering::Relaxed, lock};
use crate::time::{Clock, FOREVER, SharedReading, Stopwatch};

/// The methods of the public `Limit` that a user may supply, for the code that comes before it.
pub trait UserLimit: Sync {
    fn user_id(&self) -> AccountId;
    fn user_check(&self, permits: u64) -> Result<(), Denied>;
    fn user_try(&self, permits: u64) -> Result<(), Denied>;
    fn user_try_in_turn(&self, permits: u64) -> Result<(), Denied>;
    fn user_note_first(&self, permits: u64);
    fn user_try_up_to(&self, permits: u64) -> u64;
    fn user_refund(&self, permits: u64);
    fn user_status(&self) -> Status;
    fn user_wait_time(&self, permits: u64) -> Duration;
    fn user_cap(&self, permits: u64) -> Result<(), Unsupported>;
    fn user_command(&self, command: Command) -> Result<(), Unsupported>;
    fn user_clock(&self) -> Clock;
}

/// Nothing tells a waiter of a refund or a change that it didn't make, so it looks this often.
pub(crate) const LOOK_EVERY: Duration = Duration::from_millis(100);

// A user's type has no room for a queue, so those with waiters are here.
crate::sync::lazy_static! {
    static ref QUEUES: Mutex<Queues> = Mutex::default();
}

// Their number, which spares most calls the lock. Relaxed: the fences around a wake-up order it.
crate::sync::lazy_static! {
    static ref QUEUE_COUNT: AtomicU64 = AtomicU64::new(0);
}

#[derive(Default)]
struct Queues {
    by_limit: BTreeMap<AccountId, Arc<Queue>>,
    /// By the queue's address, as a waiter that owns its limit may move it. With the number of waiters.
    limits: BTreeMap<usize, (AccountId, usize)>,
}

fn with_queues<T>(work: impl FnOnce(&mut Queues) -> T) -> T {
    let mut queues = lock(&QUEUES);
    let answer = work(&mut queues);
    QUEUE_COUNT.store(queues.limits.len() as u64, Relaxed);
    answer
}

#[derive(Clone, Copy)]
pub(super) struct UserAccount<'a>(pub(super) &'a dyn UserLimit);

impl UserAccount<'_> {
    /// The least that it can need for a permit, by how long it needs to be full.
    fn nanos_per_permit(&self) -> f64 {
        let status = self.status();
        let refill = status.full_in().saturating_sub(status.paused_for().unwrap_or_default());
        refill.as_nanos() as f64 / status.capacity() as f64
    }
}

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
        if order.leaving > 0 {
            self.0.user_check(order.permits.saturating_add(order.leaving))?;
        }
        self.0.user_try_in_turn(order.permits).map(|()| Receipt::at_hand(order.permits))
    }

    fn note_first(&self, permits: u64) {
        self.0.user_note_first(permits);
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

    fn wait_behind(&self, ahead: u64, permits: u64) -> Duration {
        let (all, capacity) = (ahead.saturating_add(permits), self.largest_try());
        let beyond = all.saturating_sub(capacity) as f64 * self.nanos_per_permit();
        let wait = self.0.user_wait_time(if ahead == 0 { all } else { all.min(capacity) });
        wait.saturating_add(Duration::from_nanos(if ahead == 0 { 0 } else { beyond as u64 }))
    }

    fn outlook(&self, order: Order, ahead: u64) -> Outlook {
        let exceeds_capacity = self.is_too_large(order.permits, Duration::MAX);
        let permits = if exceeds_capacity { self.largest_try() } else { order.permits };
        let total_wait = self.wait_behind(ahead, permits.saturating_add(order.leaving));
        // A pause also holds a waiter that has collected all of its permits.
        let paused_for = self.status().paused_for();
        let total_wait = total_wait.max(paused_for.unwrap_or_default());
        let (wait, is_paused) = (total_wait.min(LOOK_EVERY), paused_for.is_some());
        Outlook {
            wait,
            due: self.age() + wait,
            total_wait: total_wait.min(FOREVER),
            exceeds_capacity,
            is_paused,
            is_stopped: false,
            nanos_per_permit: self.nanos_per_permit(),
        }
    }

    fn follow(&self, _: &mut Receipt) -> BookingState {
        BookingState::default()
    }

    fn earned_in(&self, span: Duration) -> u64 {
        ((span.as_nanos() as f64 / self.nanos_per_permit()) as u64).min(self.largest_try())
    }

    fn largest_try(&self) -> u64 {
        self.status().capacity()
    }

    fn age(&self) -> Duration {
        Stopwatch::from_zero(self.0.user_clock()).age()
    }

    fn look_at_queue(&self, look: &mut dyn FnMut(&Queue)) {
        if QUEUE_COUNT.load(Relaxed) > 0
            && let Some(queue) = with_queues(|all| all.by_limit.get(&self.id()).cloned())
        {
            look(&queue);
        }
    }

    fn join_queue(&self) -> Arc<Queue> {
        let (id, stopwatch) = (self.id(), Stopwatch::from_zero(self.0.user_clock()));
        with_queues(|all| {
            let queue = all.by_limit.entry(id).or_insert_with(|| Queue::new(stopwatch));
            all.limits.entry(Arc::as_ptr(queue).addr()).or_insert((id, 0)).1 += 1;
            Arc::clone(queue)
        })
    }

    fn left_queue(&self, queue: &Arc<Queue>) {
        with_queues(|all| {
            if let Entry::Occupied(mut entry) = all.limits.entry(Arc::as_ptr(queue).addr()) {
                entry.get_mut().1 -= 1;
                if entry.get().1 == 0 {
                    all.by_limit.remove(&entry.remove().0);
                }
            }
        });
    }
}
