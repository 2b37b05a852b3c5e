//! Requests for more than the central bucket holds, which need the shards' permits too.

use std::time::Duration;

use super::Sharded;
use crate::error::Denied;
use crate::limit::{Limit, Order, Receipt};
use crate::sync::Ordering::Relaxed;

impl Sharded {
    /// Whether `permits` fit in the capacity, but not in the central bucket.
    pub(super) fn is_large(&self, permits: u64) -> bool {
        permits > self.central.largest_try() && permits <= self.capacity.load(Relaxed)
    }

    /// What a try would answer. It fills the shards, as the central bucket earns only while it has room.
    #[cold]
    pub(super) fn check_large(&self, permits: u64) -> Result<(), Denied> {
        if permits > self.capacity.load(Relaxed) {
            return Err(Denied::NEVER);
        }
        self.shards.iter().for_each(|shard| _ = self.fill(shard));
        match self.wait_behind(0, permits) {
            wait if wait.is_zero() => Ok(()),
            wait => Err(Denied::after(wait)),
        }
    }

    /// The shards' part is the receipt's `extra`.
    #[cold]
    pub(super) fn take_large(&self, order: Order) -> Result<Receipt, Denied> {
        let denied = self.check_large(order.permits).err();
        let is_near = |it: Denied| it.retry_after().is_some_and(|wait| wait <= order.max_wait);
        let receipt = denied.is_none_or(is_near).then(|| self.take_with_shards(0, order)).flatten();
        receipt.ok_or_else(|| {
            let wait = self.wait_behind(0, order.permits).saturating_sub(order.max_wait);
            // No wait is left if another thread was moving a shard's permits.
            let refusal = Denied::after(wait.max(Duration::from_nanos(1)));
            denied.filter(|it| it.retry_after().is_none()).unwrap_or(refusal)
        })
    }

    fn take_with_shards(&self, first: usize, order: Order) -> Option<Receipt> {
        let Some(shard) = self.shards.get(first) else { return self.central.take(order).ok() };
        shard.lend(order.permits, |lent| {
            let rest = Order { permits: order.permits - lent, ..order };
            let mut receipt = self.take_with_shards(first + 1, rest)?;
            receipt.extra += lent;
            Some(receipt)
        })
    }
}
