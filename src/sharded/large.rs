//! Tries for more than the central bucket holds, which need the shards' permits too.

use std::time::Duration;

use super::Sharded;
use crate::error::Denied;
use crate::limit::Limit;

impl Sharded {
    /// What a try would answer. It fills the shards, as the central bucket earns only while it has room.
    #[cold]
    pub(super) fn check_large(&self, permits: u64) -> Result<(), Denied> {
        if permits > self.central.largest_try().saturating_add(self.set_aside()) {
            return Err(Denied::NEVER);
        }
        self.shards.iter().for_each(|shard| _ = self.fill(shard));
        match self.wait_behind(0, permits) {
            wait if wait.is_zero() => Ok(()),
            wait => Err(Denied::after(wait)),
        }
    }

    #[cold]
    pub(super) fn try_large(&self, permits: u64) -> Result<(), Denied> {
        self.check_large(permits)?;
        let rest = self.shards.iter().fold(permits, |rest, shard| rest - shard.remove(rest, 0));
        self.central.try_acquire(rest).map_err(|_| {
            // Another thread has got in between.
            self.add_to_shards(permits - rest, || self.batch());
            Denied::after(self.wait_behind(0, permits).max(Duration::from_nanos(1)))
        })
    }
}
