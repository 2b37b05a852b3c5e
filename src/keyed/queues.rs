//! The queues of the keys that have waiters.

use std::collections::VecDeque;
use std::sync::Arc;

use rapidhash::fast::RandomState;

use crate::policy::Policy;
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
    by_key: OnceLock<papaya::HashMap<u64, Vec<Arc<Entry>>, RandomState>>,
    /// The queues that were left last. Its lock orders all writers.
    left: Mutex<VecDeque<(u64, Arc<Entry>)>>,
}

/// A key has a queue for each policy. In one, a waiter on a slow or closed plan would hold up those
/// who came after the key had moved to a faster.
struct Entry {
    policy: Option<Policy>,
    queue: Arc<Queue>,
    /// Its waiters, and its mentions in `left`. Relaxed, as it is used under that lock.
    holders: AtomicU64,
}

impl Queues {
    #[inline]
    pub(super) fn look_at(&self, key: u64, mut look: impl FnMut(Option<&Policy>, &Queue)) {
        if let Some(by_key) = self.by_key.get()
            && let Some(entries) = by_key.pin().get(&key)
        {
            entries.iter().for_each(|it| look(it.policy.as_ref(), &it.queue));
        }
    }

    pub(super) fn join(
        &self,
        key: u64,
        policy: Option<&Policy>,
        stopwatch: &Stopwatch,
    ) -> Arc<Queue> {
        let (_writer, by_key) = (lock(&self.left), self.by_key.get_or_init(Default::default).pin());
        let entries = by_key.get(&key).map_or(&[][..], Vec::as_slice);
        let entry =
            entries.iter().find(|it| it.policy.as_ref() == policy).cloned().unwrap_or_else(|| {
                let queue = Queue::new(stopwatch.clone());
                let new =
                    Arc::new(Entry { policy: policy.copied(), queue, holders: AtomicU64::new(0) });
                by_key.insert(key, [entries, &[Arc::clone(&new)]].concat());
                new
            });
        entry.holders.fetch_add(1, Relaxed);
        Arc::clone(&entry.queue)
    }

    pub(super) fn leave(&self, key: u64, policy: Option<&Policy>) {
        let (mut left, by_key) =
            (lock(&self.left), self.by_key.get_or_init(Default::default).pin());
        let entries = |key| by_key.get(&key).into_iter().flatten();
        left.extend(
            entries(key).find(|it| it.policy.as_ref() == policy).map(|it| (key, Arc::clone(it))),
        );
        if left.len() > KEPT
            && let Some((key, oldest)) = left.pop_front()
            && oldest.holders.fetch_sub(1, Relaxed) == 1
        {
            match Vec::from_iter(entries(key).filter(|it| !Arc::ptr_eq(it, &oldest)).cloned()) {
                rest if rest.is_empty() => _ = by_key.remove(&key),
                rest => _ = by_key.insert(key, rest),
            }
        }
    }

    pub(super) fn wake_all(&self) {
        // Pairs with the fence in `Desks::open`: this sees the waiter, or it sees the change.
        fence(SeqCst);
        if let Some(by_key) = self.by_key.get() {
            by_key.pin().values().flatten().for_each(|entry| entry.queue.wake());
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
        let busy = queues.join(0, None, &stopwatch);
        for key in 0..10_000 {
            queues.join(key, None, &stopwatch);
            queues.leave(key, None);
        }
        assert_eq!(queues.by_key.get().unwrap().len(), KEPT + 1);
        assert!(Arc::ptr_eq(&busy, &queues.join(0, None, &stopwatch)));
    }
}
