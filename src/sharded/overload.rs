//! Overload at millions a second, where a shard never finds a whole batch at hand.
//!
//! Every call would then go to the central bucket. Instead a thread that was refused stays away
//! for a moment, and then draws all that was earned meanwhile.

use super::Sharded;
use crate::error::Denied;
use crate::limit::Limit;
use crate::sync::Ordering::Relaxed;

const AWAY_NANOS: u64 = 10_000;
/// Fewer permits than this aren't worth refusing for.
const FEWEST_EARNED: u64 = 32;
/// After a look for a batch has found none. Looking each time would slow a thread to below the
/// rate, so that it was never refused and never began to draw batches.
const SKIPPED_LOOKS: u64 = 15;

impl Sharded {
    /// After the settings have been made or changed.
    pub(super) fn plan_for_overload(&self) {
        let earned = self.central.earned_in(std::time::Duration::from_nanos(AWAY_NANOS));
        // The bucket must hold what is earned meanwhile, with room to spare, or the rate would drop.
        let fits = earned <= self.central.largest_try() / 4 && self.batch() >= FEWEST_EARNED;
        self.batches_in_overload.store((earned >= FEWEST_EARNED && fits).into(), Relaxed);
        self.end_overload();
    }

    /// Lets the threads that are staying away look again.
    pub(super) fn end_overload(&self) {
        self.shards.iter().for_each(|shard| shard.next_draw.store(0, Relaxed));
    }

    /// A try for one permit, which the thread's own shard doesn't have.
    #[inline]
    pub(super) fn try_in_batches(&self) -> Result<(), Denied> {
        let next_draw = self.own_shard().map_or(0, |shard| shard.next_draw.load(Relaxed));
        let now = if next_draw == 0 { 0 } else { self.stopwatch().elapsed_nanos() };
        match next_draw.wrapping_sub(now) {
            away @ 1..=AWAY_NANOS => Err(Denied::after_nanos(away)),
            _ => self.draw(next_draw != 0),
        }
    }

    #[inline(never)]
    fn draw(&self, is_overloaded: bool) -> Result<(), Denied> {
        let Some(shard) = self.own_shard() else { return self.try_elsewhere(1) };
        let stay_away = |away: bool| {
            let next_draw = if away { self.stopwatch().elapsed_nanos() + AWAY_NANOS } else { 0 };
            shard.next_draw.store(next_draw, Relaxed);
        };
        if is_overloaded {
            // The fill also falls short while another thread is moving this shard's permits.
            match self.fill(shard) < self.batch() && self.central.check(self.batch()).is_err() {
                true => stay_away(true),
                // It draws the rest next, unless that is so much that the overload is over.
                false if self.central.check(self.central.largest_try() / 2).is_ok() => {
                    stay_away(false)
                }
                false => {}
            }
            if self.spend_from_own_shard(1) {
                return Ok(());
            }
        }
        if let Some(left) = shard.looks_to_skip.load(Relaxed).checked_sub(1)
            && self.central.try_acquire(1).is_ok()
        {
            shard.looks_to_skip.store(left, Relaxed);
            return Ok(());
        }
        let Err(denied) = self.try_elsewhere(1) else {
            shard
                .looks_to_skip
                .store(if shard.permits() == 0 { SKIPPED_LOOKS } else { 0 }, Relaxed);
            return Ok(());
        };
        let refusal = Denied::after_nanos(AWAY_NANOS).longer(denied);
        stay_away(refusal == Denied::after_nanos(AWAY_NANOS));
        Err(refusal)
    }
}
