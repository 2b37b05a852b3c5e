//! A try that goes to the central bucket, and the batch that it brings back.

use std::time::Duration;

use super::bucket::{AWAY, PARTS, ShardedBucket};
use super::shard::Shard;
use super::threads::own_number;
use crate::account::Account;
use crate::flavors::{Access, CONTINUOUS, Flavor, Holder, Ledger};
use crate::packed::{Arithmetic, Attempt, Rules};
use crate::sync::Ordering::{Relaxed, SeqCst};
use crate::sync::fence;
use crate::time::{BIRTH, Fixed, Scale, SharedReading, nanos};

/// After a look for a batch has found none, the next comes after so many grants.
const MISSES_PER_LOOK: u64 = 16;
/// A thread that has found all leases taken for this long ends them, as their threads may be idle.
/// It waits for a full bucket: one that stays below that is granting the whole rate as it is.
const MISSES_PER_TURN: u64 = 1 << 14;

impl ShardedBucket {
    /// A try that the thread's own shard can't cover.
    #[inline(never)]
    pub(super) fn try_elsewhere<const TAKE: bool>(&self, permits: u64) -> Attempt {
        let shard = self.shards.get(own_number()).or_else(|| {
            self.numbers.enrol();
            self.shards.get(own_number())
        });
        let next_draw = shard.map_or(0, |shard| shard.next_draw.load(Relaxed));
        let is_large = permits > self.largest_try.load(Relaxed);
        if next_draw != 0
            && !is_large
            && let away @ 1.. = next_draw.saturating_sub(self.age_in_nanos())
            && away <= nanos(AWAY)
        {
            return Attempt::Refused { now: BIRTH, due: BIRTH + away, scale: Scale::NANOS };
        }
        if is_large && self.leases.tally().live() > 0 {
            self.settle_within_reach(Access::Try);
            self.end_leases(false);
        } else if shard.is_some_and(|shard| shard.left() > 0) {
            self.settle_within_reach(Access::Try);
        }
        let (words, shared) = (move || (self.word(), self.word()), &mut SharedReading::default());
        let attempt = self.central.settings().try_words::<TAKE>(words, permits, shared);
        match (attempt, shard) {
            (Attempt::Refused { .. }, _) if self.may_have_orphans() => Attempt::Unsure,
            (Attempt::Refused { now, due, scale }, Some(shard))
                if permits == 1 && self.stays_away.load(Relaxed) != 0 =>
            {
                match self.stay_away(shard, scale.wait(now, due)) {
                    true => Attempt::Refused {
                        now: BIRTH,
                        due: BIRTH + nanos(AWAY),
                        scale: Scale::NANOS,
                    },
                    false => Attempt::Refused { now, due, scale },
                }
            }
            (Attempt::Granted(reading), Some(shard)) if TAKE => {
                self.refill(shard, permits, next_draw != 0);
                Attempt::Granted(reading)
            }
            (attempt, _) => attempt,
        }
    }

    #[inline(always)]
    fn age_in_nanos(&self) -> u64 {
        let stopwatch = self.central.stopwatch();
        stopwatch.nanos_at(stopwatch.read())
    }

    /// Whether the thread stays away after a refusal with this `wait`.
    #[inline(never)]
    fn stay_away(&self, shard: &Shard, wait: Duration) -> bool {
        let is_brief = wait <= AWAY;
        shard.next_draw.store(
            if is_brief { self.age_in_nanos().saturating_add(nanos(AWAY)) } else { 0 },
            Relaxed,
        );
        is_brief
    }

    /// Draws a batch into an empty shard, after a grant of `permits`. Unless the thread has stayed
    /// away, that is only if a whole one is at hand, so that scarce permits aren't hoarded.
    #[inline(never)]
    fn refill(&self, shard: &Shard, permits: u64, has_stayed_away: bool) {
        let misses = shard.misses.load(Relaxed);
        shard.misses.store(misses + 1, Relaxed);
        if !misses.is_multiple_of(MISSES_PER_LOOK) && !has_stayed_away {
            return;
        }
        let (tally, shift) = (self.leases.tally(), self.shift.load(Relaxed));
        let (epoch, planned) = (tally.epoch(), (1 << shift) / PARTS);
        // A stranded batch keeps its place, or each change could put more permits out of reach.
        let most_leases = || planned.saturating_sub(self.leases.stranded());
        shard.next_draw.store(0, Relaxed);
        if shard.epoch() != epoch {
            if planned == 0 || !self.settle(shard, Access::Try) {
                return;
            }
            if !tally.has_room(most_leases()) {
                self.settle_within_reach(Access::Try);
                if misses >= MISSES_PER_TURN && self.start_afresh_if_full(permits) {
                    shard.misses.store(0, Relaxed);
                }
                return;
            }
        }
        let draw = |rules: &Rules<'_>, ledger: &mut Ledger| {
            let batch = rules.params.capacity >> shift;
            let drawn = CONTINUOUS.available(rules, ledger.state).clamp(0, batch.into()) as u64;
            let least = if has_stayed_away { 1 } else { batch };
            // A batch for an epoch that a restore or a reset has voided could never go back.
            let is_open = self.leases.epoch() == epoch && !rules.is_paused();
            (drawn >= least && permits <= batch / 2 && is_open).then(|| {
                ledger.state = CONTINUOUS.book(rules, ledger.state, drawn).state;
                (drawn, drawn == batch, self.receipt(rules, ledger.state))
            })
        };
        let Some((mut drawn, is_whole, receipt)) = self.on_central(Access::Try, draw) else {
            return;
        };
        if shard.epoch() != epoch {
            if !self.leases.begin(epoch, most_leases()) {
                return self.give_back(drawn, Some(receipt), epoch, Access::Try);
            }
            // The central bucket made no room until now, and may have earned some of them again.
            // The clock is read after the lease can be seen, so whoever missed that had read it before.
            fence(SeqCst);
            let stopwatch = self.central.stopwatch();
            let now = stopwatch.age_at(stopwatch.read_in_order(0));
            let passed = now.saturating_sub(receipt.scale.age(receipt.booked_at));
            let counting = receipt.used.saturating_sub(receipt.scale.ticks(passed));
            // At the receipt's own rate, as the settings may have changed by now.
            drawn = drawn.min(Fixed::new(counting, 0).over(receipt.interval).whole());
        }
        shard.fill(drawn, epoch, receipt);
        shard.misses.store(0, Relaxed);
        if !is_whole {
            shard.next_draw.store(nanos(self.central.age() + AWAY), Relaxed);
        }
    }
}
