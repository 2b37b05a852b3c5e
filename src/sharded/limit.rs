//! `Sharded` as a member. Waiters queue at the central bucket, and book from it.

use std::sync::Arc;
use std::time::Duration;

use super::Sharded;
use crate::error::Denied;
use crate::limit::{Limit, LimitId, Member, Order, Outlook, Progress, Receipt, Status, Visitor};
use crate::queue::Queue;
use crate::time::Stopwatch;

impl Member for Sharded {
    #[inline]
    fn visit<'a>(&'a self, visitor: Visitor<'_, 'a>) {
        visitor.show(self);
    }
}

impl Sharded {
    /// The part of `permits` that the central bucket has to provide.
    fn beyond_shards(&self, permits: u64) -> u64 {
        permits.saturating_sub(self.in_shards())
    }

    fn own_shard_has(&self, permits: u64) -> bool {
        self.own_shard().is_some_and(|shard| shard.permits() >= permits)
    }
}

impl Limit for Sharded {
    fn id(&self) -> LimitId {
        self.central.id()
    }

    fn check(&self, permits: u64) -> Result<(), Denied> {
        if self.own_shard_has(permits) {
            return Ok(());
        }
        match self.central.check(permits) {
            Ok(()) => Ok(()),
            Err(denied) if denied.retry_after().is_none() => self.check_large(permits),
            Err(_) => self.central.check(self.beyond_shards(permits)),
        }
    }

    fn take(&self, order: Order) -> Result<Receipt, Denied> {
        // Only the central bucket has a past or a future.
        if order.as_of.is_none() {
            let spent = self.spend_from_own_shard(order.permits).then_some(Ok(()));
            match spent.unwrap_or_else(|| self.try_elsewhere(order.permits)) {
                Ok(()) => return Ok(Receipt::at_hand(order.permits)),
                Err(denied) if order.max_wait.is_zero() => return Err(denied),
                Err(_) => {}
            }
        }
        if self.is_large(order.permits) {
            return self.take_large(order);
        } else if self.in_shards() > 0 {
            self.gather();
        }
        self.central.take(order)
    }

    fn give_back(&self, receipt: Receipt, unused: u64) {
        if receipt.wait().is_zero() {
            return self.refund(unused);
        }
        let booked = receipt.permits() - receipt.extra;
        self.central.give_back(receipt, unused.min(booked));
        if unused > booked {
            self.refund(unused - booked);
        }
    }

    fn refund(&self, permits: u64) {
        self.refund(permits);
    }

    fn refund_from(&self, permits: u64, _: Duration) {
        self.refund(permits);
    }

    fn is_too_large(&self, _: u64) -> bool {
        false
    }

    fn status(&self) -> Status {
        let (central, set_aside) = (self.central.status(), self.batch() * self.shards.len() as u64);
        let in_shards = self.in_shards();
        let available = central.available().saturating_add_unsigned(in_shards);
        let full_in = match set_aside.saturating_sub(in_shards) {
            0 => central.full_in(),
            missing => self.central.wait_behind(missing, central.capacity()),
        };
        Status::new(central.capacity().saturating_add(set_aside), available, full_in)
    }

    fn wait_behind(&self, ahead: u64, permits: u64) -> Duration {
        match permits {
            0 => Duration::ZERO,
            _ => self.central.wait_behind(0, self.beyond_shards(ahead.saturating_add(permits))),
        }
    }

    fn outlook(&self, permits: u64, as_of: Option<Duration>) -> Outlook {
        let whole = self.central.outlook(permits, as_of);
        match self.beyond_shards(permits) {
            _ if whole.exceeds_capacity && !self.is_large(permits) => whole,
            0 => {
                let (wait, due) = (Duration::ZERO, self.stopwatch().elapsed());
                Outlook {
                    progress: Progress { wait, due, ..whole.progress },
                    total_wait: wait,
                    ..whole
                }
            }
            rest => {
                Outlook { time_to_earn: whole.time_to_earn, ..self.central.outlook(rest, as_of) }
            }
        }
    }

    fn follow(&self, receipt: &mut Receipt) -> (Progress, bool) {
        if receipt.wait().is_zero() {
            return (Progress::default(), true);
        }
        if self.in_shards() > 0 {
            // A refund may have gone to a shard.
            self.gather();
        }
        self.central.follow(receipt)
    }

    fn earned_in(&self, span: Duration) -> u64 {
        self.central.earned_in(span)
    }

    fn largest_try(&self) -> u64 {
        self.central.largest_try()
    }

    fn stopwatch(&self) -> &Stopwatch {
        self.central.stopwatch()
    }

    fn look_at_queue(&self, look: &mut dyn FnMut(&Queue)) {
        self.central.look_at_queue(look);
    }

    fn join_queue(&self) -> Arc<Queue> {
        self.central.join_queue()
    }

    fn left_queue(&self) {}
}
