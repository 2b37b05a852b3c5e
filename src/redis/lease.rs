//! What one replica holds and knows of one key, so that most calls needn't reach the server.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use portable_atomic::{AtomicI64, AtomicU64, AtomicU128};

use super::wire::Reply;
use crate::Denied;
use crate::rules::{Rules, Shape};
use crate::unit::{Scale, Ticks};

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
    available: AtomicI64,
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
    until: Ticks,
    permits: Permits,
}

impl Refusal {
    fn pack(self) -> u128 {
        (u128::from(self.until) << 64) + u128::from(self.permits.0)
    }

    fn unpack(word: u128) -> Self {
        Self { until: (word >> 64) as u64, permits: Permits(word as u64) }
    }
}

/// How much longer a request waits for `more` permits than the smallest that has to wait at all.
fn further_wait(rules: &Rules<'_>, more: u64) -> Ticks {
    match rules.shape {
        Shape::Bucket => rules.terms.cost(more),
        Shape::Stepped(step) => step.round_down(rules.terms.worth(more)),
        Shape::Bursty | Shape::WarmingUp(_) => 0,
    }
}

/// What recent draws have shown.
#[derive(Default)]
pub(super) struct Demand {
    batch: u64,
    drawn_at: Ticks,
    /// The server had nothing left, so callers go one at a time and most learn that from another.
    pub(super) scarce: bool,
}

impl Demand {
    /// The permits to draw now: twice the last batch if that was soon used up, and fewer the longer it took.
    pub(super) fn next_batch(&mut self, rules: &Rules<'_>, scale: Scale) -> u64 {
        let lease_time = scale.ticks(LEASE_TIME);
        let most = rules.terms.earned_in(lease_time).min(rules.burst() / LEASES_PER_BURST);
        let lasted = rules.now.saturating_sub(self.drawn_at) / lease_time;
        self.drawn_at = rules.now;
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
        rules: &Rules<'_>,
        scale: Scale,
        revision: u16,
        permits: u64,
        patience: Duration,
    ) -> Option<Denied> {
        let known = Refusal::unpack(self.refusal.load(Relaxed));
        let more = permits.checked_sub(known.permits.under(revision).filter(|&it| it > 0)?)?;
        let due = known.until.saturating_add(further_wait(rules, more));
        if due <= rules.now {
            return None;
        }
        if patience.is_zero() {
            return Some(Denied::until(rules.now, due, scale));
        }
        scale
            .wait(rules.now, due)
            .checked_sub(patience)
            .filter(|wait| !wait.is_zero())
            .map(Denied::after)
    }

    /// Remembers what `reply` says of later requests. `rules` are from when it was asked.
    pub(super) fn learn(
        &self,
        rules: &Rules<'_>,
        scale: Scale,
        revision: u16,
        asked: u64,
        batch: u64,
        reply: &Reply,
    ) {
        let (permits, wait) = match reply.available {
            // Stays away until a whole batch has been earned, or each trip would bring a permit or two.
            ..=0 if batch > 1 => (1, scale.ticks(reply.next).max(rules.terms.cost(batch))),
            ..=0 => (1, scale.ticks(reply.next)),
            available if reply.taken == 0 && asked <= Permits::MOST => {
                let smallest = asked.min(available.unsigned_abs() + 1);
                let further = further_wait(rules, asked - smallest);
                (smallest, scale.ticks(reply.wait).saturating_sub(further))
            }
            _ => return self.forget_refusal(),
        };
        let (until, permits) = (rules.now.saturating_add(wait), Permits::new(revision, permits));
        self.refusal.store(Refusal { until, permits }.pack(), Relaxed);
    }

    pub(super) fn forget_refusal(&self) {
        self.refusal.store(0, Relaxed);
    }

    pub(super) fn note_trip(&self, now: Ticks) {
        self.last_trip.store(now, Relaxed);
    }

    pub(super) fn note_standing(&self, now: Ticks, scale: Scale, reply: &Reply) {
        self.available.store(reply.available, Relaxed);
        self.full_at.store(now.saturating_add(scale.ticks(reply.until_full)), Relaxed);
    }

    /// The permits on the server and when the limit is full, as of the last reply.
    #[cfg(feature = "tower")]
    pub(super) fn standing(&self) -> Option<(i64, Ticks)> {
        let full_at = self.full_at.load(Relaxed);
        (full_at > 0).then(|| (self.available.load(Relaxed), full_at))
    }

    pub(super) fn note_foreign(&self, now: Ticks, scale: Scale) {
        self.foreign_until.store(now.saturating_add(scale.ticks(FOREIGN_FOR)), Relaxed);
    }

    pub(super) fn is_foreign(&self, now: Ticks) -> bool {
        now < self.foreign_until.load(Relaxed)
    }

    /// Whether it can be forgotten, at the cost of one more trip and any permits left in it.
    pub(super) fn is_stale(&self, now: Ticks, scale: Scale) -> bool {
        now.saturating_sub(self.last_trip.load(Relaxed)) > scale.ticks(KEPT_FOR)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::Engine;
    use crate::{Bucket, ManualClock, Rate};

    const MILLISECOND: Duration = Duration::from_millis(1);

    /// A lease is at most 100 permits.
    fn engine() -> (Engine, ManualClock) {
        let (policy, clock) = (Bucket::new(Rate::per_second(10_000), 1_000), ManualClock::new());
        (Engine::new(policy.into(), (&clock).into()).unwrap().0, clock)
    }

    #[test]
    fn batches_double_while_they_go_quickly_and_shrink_as_they_last() {
        let ((engine, clock), mut demand) = (engine(), Demand::default());
        let batches = [0, 0, 0, 0, 0, 0, 0, 0, 0, 40, 1_000].map(|lasted| {
            clock.advance(lasted * MILLISECOND);
            demand.next_batch(&engine.rules(), engine.timeline.scale)
        });
        assert_eq!(batches, [1, 2, 4, 8, 16, 32, 64, 100, 100, 50, 1]);
    }

    #[test]
    fn a_drained_limit_is_left_alone_until_it_has_earned_a_batch() {
        let ((engine, clock), lease) = (engine(), Lease::default());
        let (scale, next) = (engine.timeline.scale, MILLISECOND / 50);
        let drained =
            Reply { taken: 1, wait: Duration::ZERO, available: 0, next, until_full: next };
        let retry_after = |revision, patience| {
            lease.refusal(&engine.rules(), scale, revision, 1, patience)?.retry_after()
        };
        assert_eq!(retry_after(0, Duration::ZERO), None);
        lease.learn(&engine.rules(), scale, 0, 1, 1, &drained);
        assert_eq!(retry_after(0, Duration::ZERO), Some(next));

        lease.learn(&engine.rules(), scale, 0, 1, 50, &drained);
        let answers = [0, 2, 5].map(|patience| retry_after(0, patience * MILLISECOND));
        assert_eq!(answers, [Some(5 * MILLISECOND), Some(3 * MILLISECOND), None]);
        assert_eq!(retry_after(1, Duration::ZERO), None);
        clock.advance(5 * MILLISECOND);
        assert_eq!(retry_after(0, Duration::ZERO), None);
    }

    #[test]
    fn what_is_known_of_a_key_runs_out() {
        let (lease, scale, now) = (Lease::default(), Scale::NANOS, 1 << 60);
        lease.note_trip(now);
        lease.note_foreign(now, scale);
        let (kept, foreign) = (now + scale.ticks(KEPT_FOR), now + scale.ticks(FOREIGN_FOR));
        assert_eq!([now, kept, kept + 1].map(|at| lease.is_stale(at, scale)), [false, false, true]);
        assert_eq!([foreign - 1, foreign].map(|at| lease.is_foreign(at)), [true, false]);
    }
}
