//! The queues of the keys that have async waiters.

use std::sync::atomic::{Ordering::SeqCst, fence};
use std::sync::{Arc, Weak};

use crate::queue::Queue;

/// By the hash of the key, so that waiting needs no copy of it.
#[derive(Clone, Default)]
pub(super) struct Queues(Arc<papaya::HashMap<u64, Weak<Queue>>>);

/// Removes a queue's entry when it is dropped with the queue.
pub(crate) struct Listing {
    queues: Queues,
    tag: u64,
}

impl Drop for Listing {
    fn drop(&mut self) {
        // A new queue may have taken the entry over.
        let _ = self.queues.0.pin().remove_if(&self.tag, |_, queue| queue.strong_count() == 0);
    }
}

impl Queues {
    pub(super) fn has(&self, tag: u64) -> bool {
        self.0.pin().contains_key(&tag)
    }

    pub(super) fn join(&self, tag: u64) -> Arc<Queue> {
        let queues = self.0.pin();
        let fresh = Arc::new(Queue::of_key(Listing { queues: self.clone(), tag }));
        let unless_alive = |listed: &Weak<Queue>| match listed.strong_count() {
            0 => Arc::downgrade(&fresh),
            _ => listed.clone(),
        };
        loop {
            if let Some(queue) =
                queues.update_or_insert(tag, unless_alive, Arc::downgrade(&fresh)).upgrade()
            {
                // Pairs with the wakers' fence: they see this queue, or the waiter sees their change.
                fence(SeqCst);
                return queue;
            }
        }
    }

    pub(super) fn wake(&self, tag: u64) {
        fence(SeqCst);
        self.0.pin().get(&tag).and_then(Weak::upgrade).inspect(|queue| queue.wake());
    }

    pub(super) fn wake_all(&self) {
        fence(SeqCst);
        self.0.pin().values().filter_map(Weak::upgrade).for_each(|queue| queue.wake());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_is_listed_only_while_it_has_waiters() {
        let queues = Queues::default();
        let (first, second) = (queues.join(7), queues.join(7));
        assert!(Arc::ptr_eq(&first, &second));
        drop(first);
        assert!(queues.has(7) && !queues.has(8));
        drop(second);
        assert!(queues.0.is_empty());
    }
}
