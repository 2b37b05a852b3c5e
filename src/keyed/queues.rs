//! The queues of the keys that have waiters.

use std::collections::VecDeque;
use std::sync::Arc;

use rapidhash::fast::RandomState;

use crate::queue::Queue;
use crate::sync::Ordering::{Relaxed, SeqCst};
use crate::sync::{AtomicU64, Mutex, OnceLock, fence, lock};
use crate::time::Stopwatch;

/// So many queues are kept after their last waiter has left. A task that loops on one key leaves
/// its queue at each grant, and the next call needs what that has learned of late timers.
const KEPT: usize = 256;

#[derive(Default)]
pub(super) struct Queues {
    /// By the key's hash. Readers take no lock, and a table without waiters needn't make it.
    by_key: OnceLock<papaya::HashMap<u64, Entry, RandomState>>,
    /// The keys whose queues were left last. Its lock orders all writers.
    left: Mutex<VecDeque<u64>>,
}

struct Entry {
    queue: Arc<Queue>,
    /// Its waiters, and its mentions in `left`. Relaxed, as it is used under that lock.
    holders: AtomicU64,
}

impl Queues {
    #[inline]
    pub(super) fn look_at(&self, key: u64, look: &mut dyn FnMut(&Queue)) {
        if let Some(by_key) = self.by_key.get()
            && let Some(entry) = by_key.pin().get(&key)
        {
            look(&entry.queue);
        }
    }

    pub(super) fn join(&self, key: u64, stopwatch: &Stopwatch) -> Arc<Queue> {
        let (_writer, by_key) = (lock(&self.left), self.by_key.get_or_init(Default::default).pin());
        let new = || Entry { queue: Queue::new(stopwatch.clone()), holders: AtomicU64::new(0) };
        let entry = by_key.get_or_insert_with(key, new);
        entry.holders.fetch_add(1, Relaxed);
        Arc::clone(&entry.queue)
    }

    pub(super) fn leave(&self, key: u64) {
        let (mut left, by_key) =
            (lock(&self.left), self.by_key.get_or_init(Default::default).pin());
        left.push_back(key);
        if left.len() > KEPT
            && let Some(oldest) = left.pop_front()
            && by_key.get(&oldest).is_some_and(|entry| entry.holders.fetch_sub(1, Relaxed) == 1)
        {
            by_key.remove(&oldest);
        }
    }

    pub(super) fn wake_all(&self) {
        // Pairs with the fence in `Desks::open`: this sees the waiter, or it sees the change.
        fence(SeqCst);
        if let Some(by_key) = self.by_key.get() {
            by_key.pin().values().for_each(|entry| entry.queue.wake());
        }
    }
}

#[cfg(all(test, not(nextfree_loom)))]
mod tests {
    use super::*;
    use crate::time::Clock;

    #[test]
    fn a_queue_is_kept_while_it_has_waiters_and_for_a_while_after() {
        let (queues, stopwatch) = (Queues::default(), Stopwatch::start(Clock::monotonic()));
        let busy = queues.join(0, &stopwatch);
        for key in 0..10_000 {
            queues.join(key, &stopwatch);
            queues.leave(key);
        }
        assert_eq!(queues.by_key.get().unwrap().len(), KEPT + 1);
        assert!(Arc::ptr_eq(&busy, &queues.join(0, &stopwatch)));
    }
}
