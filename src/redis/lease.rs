//! What one replica holds and knows of one key, so that most calls needn't reach the server.

use std::sync::Arc;
use std::time::Duration;

use super::wire::Reply;
use crate::error::Denied;
use crate::state::Prices;
use crate::sync::{AtomicU64, AtomicU128, Ordering::Relaxed};

/// A lease is at most what the rate earns in this time. So nothing is leased under 200/s.
const LEASE_TIME: Duration = Duration::from_millis(10);
/// And at most this part of the burst, so that the server can save up one for several replicas.
const LEASES_PER_BURST: u64 = 4;
/// How long a key that holds something else is left alone.
const FOREIGN_FOR: Duration = Duration::from_secs(1);
/// How long an unused lease is kept.
const KEPT_FOR: Duration = Duration::from_secs(10);

/// Relaxed throughout: each word stands alone.
#[derive(Default)]
pub(super) struct Lease {
    /// [`Permits`].
    permits: AtomicU64,
    /// A [`Refusal`].
    refusal: AtomicU128,
    foreign_until: AtomicU64,
    last_trip: AtomicU64,
    /// From the last reply, for headers.
    available: AtomicU64,
    full_at: AtomicU64,
    /// Its holder draws for all who wait.
    pub(super) drawing: Arc<tokio::sync::Mutex<Demand>>,
}

/// A count, which means something only under the revision of the settings in its low 16 bits.
#[derive(Clone, Copy)]
struct Permits(u64);

impl Permits {
    const MOST: u64 = u64::MAX >> 16;

    fn new(revision: u16, count: u64) -> Self {
        Self((count.min(Self::MOST) << 16) + u64::from(revision))
    }

    fn under(self, revision: u16) -> Option<u64> {
        (self.0 as u16 == revision).then_some(self.0 >> 16)
    }
}

/// A request for `permits` is refused `until` then, and a larger one for longer.
struct Refusal {
    until: Duration,
    permits: Permits,
}

impl Refusal {
    fn pack(self) -> u128 {
        (u128::from(nanos(self.until)) << 64) + u128::from(self.permits.0)
    }

    fn unpack(word: u128) -> Self {
        Self { until: Duration::from_nanos((word >> 64) as u64), permits: Permits(word as u64) }
    }
}

fn nanos(age: Duration) -> u64 {
    age.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// What recent draws have shown.
#[derive(Default)]
pub(super) struct Demand {
    batch: u64,
    drawn_at: Duration,
    /// The server had nothing left, so callers go one at a time and most learn that from another.
    pub(super) scarce: bool,
}

impl Demand {
    /// The permits to draw now: twice the last batch if that was soon used up, and fewer the longer it took.
    pub(super) fn next_batch(&mut self, prices: &Prices) -> u64 {
        let (most, now) =
            (prices.earned_in(LEASE_TIME).min(prices.burst() / LEASES_PER_BURST), prices.age());
        let lasted = nanos(now.saturating_sub(self.drawn_at)) / nanos(LEASE_TIME);
        self.drawn_at = now;
        self.batch = (self.batch.saturating_mul(2) / lasted.max(1)).min(most).max(1);
        self.batch
    }
}

impl Lease {
    pub(super) fn permits(&self, revision: u16) -> u64 {
        Permits(self.permits.load(Relaxed)).under(revision).unwrap_or(0)
    }

    /// Takes from `least` to `most` of the leased permits, or none.
    pub(super) fn spend(&self, revision: u16, least: u64, most: u64) -> Option<u64> {
        let rest = |held: u64| (held >= least).then(|| held.saturating_sub(most));
        self.update(revision, rest).map(|held| held.min(most))
    }

    pub(super) fn add(&self, revision: u16, permits: u64) {
        self.update(revision, |held| Some(held.saturating_add(permits)));
    }

    /// Returns what was held, unless `change` declines.
    fn update(&self, revision: u16, change: impl Fn(u64) -> Option<u64>) -> Option<u64> {
        let held = |word| Permits(word).under(revision).unwrap_or(0);
        let step = |word| Some(Permits::new(revision, change(held(word))?).0);
        self.permits.fetch_update(Relaxed, Relaxed, step).ok().map(held)
    }

    /// The server's refusal, if it is known already.
    pub(super) fn refusal(
        &self,
        prices: &Prices,
        revision: u16,
        permits: u64,
        patience: Duration,
    ) -> Option<Denied> {
        let known = Refusal::unpack(self.refusal.load(Relaxed));
        let more = permits.checked_sub(known.permits.under(revision).filter(|&it| it > 0)?)?;
        let due = if more == 0 { known.until } else { known.until + prices.further_wait(more) };
        let beyond_patience = due.checked_sub(prices.age())?.checked_sub(patience)?;
        (!beyond_patience.is_zero()).then(|| Denied::after(beyond_patience))
    }

    /// Remembers what `reply` says of later requests.
    pub(super) fn learn(
        &self,
        prices: &Prices,
        asked_at: Duration,
        revision: u16,
        asked: u64,
        batch: u64,
        reply: &Reply,
    ) {
        let (permits, wait) = match reply.available {
            // Stays away until a whole batch has been earned, or each trip would bring a permit or two.
            ..=0 if batch > 1 => (1, reply.next.max(prices.time_to_earn(batch))),
            ..=0 => (1, reply.next),
            available if reply.taken == 0 && asked <= Permits::MOST => {
                let smallest = asked.min(available.unsigned_abs() + 1);
                (smallest, reply.wait.saturating_sub(prices.further_wait(asked - smallest)))
            }
            _ => return self.forget_refusal(),
        };
        let (until, permits) = (asked_at.saturating_add(wait), Permits::new(revision, permits));
        self.refusal.store(Refusal { until, permits }.pack(), Relaxed);
    }

    pub(super) fn forget_refusal(&self) {
        self.refusal.store(0, Relaxed);
    }

    pub(super) fn note_trip(&self, now: Duration) {
        self.last_trip.store(nanos(now), Relaxed);
    }

    pub(super) fn note_status(&self, now: Duration, reply: &Reply) {
        self.available.store(reply.available.cast_unsigned(), Relaxed);
        self.full_at.store(nanos(now.saturating_add(reply.until_full)).max(1), Relaxed);
    }

    /// The permits on the server and when the limit is full, as of the last reply.
    pub(super) fn last_status(&self) -> Option<(i64, Duration)> {
        let full_at = Duration::from_nanos(self.full_at.load(Relaxed));
        (!full_at.is_zero()).then(|| (self.available.load(Relaxed).cast_signed(), full_at))
    }

    pub(super) fn note_foreign(&self, now: Duration) {
        self.foreign_until.store(nanos(now + FOREIGN_FOR), Relaxed);
    }

    pub(super) fn is_foreign(&self, now: Duration) -> bool {
        nanos(now) < self.foreign_until.load(Relaxed)
    }

    /// Whether it can be forgotten, at the cost of one more trip and any permits left in it.
    pub(super) fn is_stale(&self, now: Duration) -> bool {
        nanos(now).saturating_sub(self.last_trip.load(Relaxed)) > nanos(KEPT_FOR)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Bucket, ManualClock, Rate};

    const MILLISECOND: Duration = Duration::from_millis(1);

    /// A lease is at most 100 permits.
    fn prices() -> (Prices, ManualClock) {
        let (policy, clock) = (Bucket::new(Rate::per_second(10_000), 1_000), ManualClock::new());
        (Prices::new(policy.into(), (&clock).into()).unwrap(), clock)
    }

    #[test]
    fn batches_double_while_they_go_quickly_and_shrink_as_they_last() {
        let ((prices, clock), mut demand) = (prices(), Demand::default());
        let batches = [0, 0, 0, 0, 0, 0, 0, 0, 0, 40, 1_000].map(|lasted| {
            clock.advance(lasted * MILLISECOND);
            demand.next_batch(&prices)
        });
        assert_eq!(batches, [1, 2, 4, 8, 16, 32, 64, 100, 100, 50, 1]);
    }

    #[test]
    fn a_drained_limit_is_left_alone_until_it_has_earned_a_batch() {
        let ((prices, clock), lease) = (prices(), Lease::default());
        let next = MILLISECOND / 50;
        let drained =
            Reply { taken: 1, wait: Duration::ZERO, available: 0, next, until_full: next };
        let retry_after =
            |revision, patience| lease.refusal(&prices, revision, 1, patience)?.retry_after();
        assert_eq!(retry_after(0, Duration::ZERO), None);
        lease.learn(&prices, prices.age(), 0, 1, 1, &drained);
        assert_eq!(retry_after(0, Duration::ZERO), Some(next));

        lease.learn(&prices, prices.age(), 0, 1, 50, &drained);
        let answers = [0, 2, 5].map(|patience| retry_after(0, patience * MILLISECOND));
        assert_eq!(answers, [Some(5 * MILLISECOND), Some(3 * MILLISECOND), None]);
        assert_eq!(retry_after(1, Duration::ZERO), None);
        clock.advance(5 * MILLISECOND);
        assert_eq!(retry_after(0, Duration::ZERO), None);
    }

    #[test]
    fn what_is_known_of_a_key_runs_out() {
        let (lease, now) = (Lease::default(), 99 * MILLISECOND);
        lease.note_trip(now);
        lease.note_foreign(now);
        let (kept, foreign) = (now + KEPT_FOR, now + FOREIGN_FOR);
        assert_eq!(
            [now, kept, kept + MILLISECOND].map(|at| lease.is_stale(at)),
            [false, false, true]
        );
        assert_eq!([foreign - MILLISECOND, foreign].map(|at| lease.is_foreign(at)), [true, false]);
    }
}
