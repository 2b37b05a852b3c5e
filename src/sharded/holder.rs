//! How the verbs reach a sharded bucket: a try through its shard, and the rest at the centre.

use std::sync::Arc;

use super::bucket::ShardedBucket;
use super::shard::Shard;
use super::threads::own_number;
use crate::account::{AccountId, Command};
use crate::flavors::{Access, Decide, Flavor, Holder, Ledger, Single, Sliding, UnlessSealed};
use crate::packed::{Attempt, Params, Rules};
use crate::policy::Algorithm;
use crate::queue::Queue;
use crate::time::{SharedReading, Stopwatch};

impl Holder for ShardedBucket {
    type Source<'a> = <Single as Holder>::Source<'a>;

    #[inline(always)]
    fn algorithm(&self) -> Algorithm {
        self.central.algorithm()
    }

    fn stopwatch(&self) -> &Stopwatch {
        self.central.stopwatch()
    }

    #[inline(always)]
    fn identity(&self) -> AccountId {
        self.central.identity()
    }

    fn params(&self) -> Params {
        self.central.params()
    }

    #[inline(always)]
    fn try_quickly<const TAKE: bool>(&self, permits: u64, _: &mut SharedReading) -> Attempt {
        let epoch = self.leases.epoch();
        let has = |shard: &Shard| match TAKE {
            true => shard.spend(permits, epoch),
            false => shard.left() >= permits && shard.epoch() == epoch,
        };
        match self.shards.get(own_number()) {
            Some(shard) if has(shard) => Attempt::Granted(0),
            _ => self.try_elsewhere::<TAKE>(permits),
        }
    }

    fn update<T>(
        &self,
        flavor: &(impl Flavor + ?Sized),
        access: Access,
        decide: impl Decide<T>,
    ) -> Option<T> {
        self.settle_within_reach(access);
        let has_leases = self.leases.tally().live() > 0;
        Some(match access {
            Access::Query if has_leases => {
                let (whole, resting) = (&self.central.params(), self.resting());
                self.on_central(access, move |rules: &Rules<'_>, ledger: &mut Ledger| {
                    let mut copy = Ledger::new(flavor.book(rules, ledger.state, 0).state);
                    let params = if whole.mask == rules.params.mask { whole } else { rules.params };
                    flavor.refund(rules, &mut copy, resting);
                    decide(&Rules { params, ..*rules }, &mut copy)
                })
            }
            Access::Lower => self.change(true, |central| central.update(flavor, access, decide))?,
            _ => {
                // It earns no more while the leases last, which a request for nearly all of it needs.
                if has_leases && access != Access::Forgive {
                    self.start_afresh_if_full(0);
                }
                self.central.update_through(&self.word(), flavor, access, decide)
            }
        })
    }

    fn on_log<T>(
        &self,
        access: Access,
        verb: impl Fn(Sliding<'_, Self::Source<'_>>) -> UnlessSealed<T>,
    ) -> Option<T> {
        self.central.on_log(access, verb)
    }

    fn obey(&self, command: Command) {
        let replaces = matches!(command, Command::BackOff(_) | Command::Reset);
        self.change(replaces, |central| central.obey(command));
    }

    #[inline]
    fn with_queue(&self, look: &mut dyn FnMut(&Queue)) {
        self.central.with_queue(look);
    }

    fn shared_queue(&self) -> Arc<Queue> {
        self.central.shared_queue()
    }
}
