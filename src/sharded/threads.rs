//! A small number for each thread that uses a `Sharded`. A thread that ends frees its own.
//!
//! The next thread to take a number inherits its shard in every `Sharded`. In one that it never
//! calls, that is an idle thread's shard.

use std::cell::Cell;
use std::sync::Arc;

use crate::sync::AtomicU64;
use crate::sync::Ordering::{Acquire, Relaxed, Release};

/// Threads beyond so many at a time have no shard.
pub(super) const MOST_THREADS: usize = if cfg!(nextfree_loom) { 3 } else { 512 };

const NOT_ASKED: usize = usize::MAX;
const HAS_NONE: usize = usize::MAX - 1;

pub(super) struct Numbers {
    /// A bit for each that is in use. Its holder alone writes the shards with that number, so taking
    /// it acquires and freeing it releases.
    taken: [AtomicU64; MOST_THREADS.div_ceil(64)],
    /// How often one has been freed. A stand-in counts too: while it held the number, another may
    /// have taken that for a living thread's and passed its shard by.
    freed: AtomicU64,
}

crate::sync::lazy_static! {
    static ref NUMBERS: Arc<Numbers> = Arc::new(Numbers {
        taken: std::array::from_fn(|_| AtomicU64::new(0)),
        freed: AtomicU64::new(0),
    });
}

/// Apart from the number, as a thread-local with a destructor is slower to read.
struct FreeOnExit(Cell<Option<(Arc<Numbers>, usize)>>);

crate::sync::thread_local! {
    static NUMBER: Cell<usize> = const { Cell::new(NOT_ASKED) };
}

crate::sync::thread_local! {
    static ON_EXIT: FreeOnExit = const { FreeOnExit(Cell::new(None)) };
}

impl Drop for FreeOnExit {
    fn drop(&mut self) {
        // Another thread-local's destructor may still call.
        let _ = NUMBER.try_with(|number| number.set(HAS_NONE));
        if let Some((numbers, number)) = self.0.take() {
            numbers.free(number);
        }
    }
}

/// This thread's number, or one that is too high for any shard.
#[inline(always)]
pub(super) fn own_number() -> usize {
    NUMBER.with(Cell::get)
}

impl Numbers {
    pub(super) fn of_process() -> Arc<Self> {
        Arc::clone(&NUMBERS)
    }

    /// Gives this thread the lowest free number, unless it has asked before.
    #[cold]
    pub(super) fn enrol(self: &Arc<Self>) {
        if own_number() == NOT_ASKED {
            NUMBER.with(|own| own.set(HAS_NONE));
            let _ = ON_EXIT.try_with(|on_exit| {
                let Some(number) = (0..MOST_THREADS).find(|&it| self.claim(it)) else { return };
                on_exit.0.set(Some((Arc::clone(self), number)));
                NUMBER.with(|own| own.set(number));
            });
        }
    }

    /// Pairs with the count's increment: the numbers that it counts are seen to be free.
    #[inline]
    pub(super) fn freed(&self) -> u64 {
        self.freed.load(Acquire)
    }

    /// Runs `work` as the thread with `number`, if there is none.
    pub(super) fn stand_in(&self, number: usize, work: impl FnOnce()) {
        if self.claim(number) {
            work();
            self.free(number);
        }
    }

    fn claim(&self, number: usize) -> bool {
        let (word, bit) = (&self.taken[number / 64], 1 << (number % 64));
        word.load(Relaxed) & bit == 0 && word.fetch_or(bit, Acquire) & bit == 0
    }

    fn free(&self, number: usize) {
        self.taken[number / 64].fetch_and(!(1 << (number % 64)), Release);
        self.freed.fetch_add(1, Release);
    }
}
