//! A few permits that one thread has paid for ahead, and can spend without a clock.

use std::sync::{Mutex, PoisonError};

use crate::account::Receipt;
use crate::sync::AtomicU64;
use crate::sync::Ordering::Relaxed;

/// Only the thread with its number writes it, so plain loads and stores will do. Others read it
/// only for estimates.
#[derive(Default)]
pub(super) struct Shard {
    left: AtomicU64,
    /// That of its lease, or zero.
    epoch: AtomicU64,
    /// In overload, the age in nanoseconds at which it next asks the central bucket. Else zero.
    pub(super) next_draw: AtomicU64,
    /// How often in a row it has been served by the central bucket, and got no batch.
    pub(super) misses: AtomicU64,
    /// Of its last batch. The lock is never contended, and so not loom's.
    receipt: Mutex<Option<Receipt>>,
}

impl Shard {
    /// The hot path.
    #[inline(always)]
    pub(super) fn spend(&self, permits: u64, epoch: u64) -> bool {
        let left = self.left.load(Relaxed).checked_sub(permits).filter(|_| self.epoch() == epoch);
        left.map(|left| self.left.store(left, Relaxed)).is_some()
    }

    #[inline(always)]
    pub(super) fn left(&self) -> u64 {
        self.left.load(Relaxed)
    }

    #[inline(always)]
    pub(super) fn epoch(&self) -> u64 {
        self.epoch.load(Relaxed)
    }

    /// Puts a batch in an empty shard.
    pub(super) fn fill(&self, permits: u64, epoch: u64, receipt: Receipt) {
        *self.receipt.lock().unwrap_or_else(PoisonError::into_inner) = Some(receipt);
        self.epoch.store(epoch, Relaxed);
        self.left.store(permits, Relaxed);
    }

    /// Takes out what is left, with its receipt, and forgets the lease.
    pub(super) fn empty(&self) -> (u64, Option<Receipt>) {
        let left = self.left();
        self.left.store(0, Relaxed);
        self.epoch.store(0, Relaxed);
        (left, self.receipt.lock().unwrap_or_else(PoisonError::into_inner).take())
    }
}
