//! What one replica holds and knows of one key, so that most calls needn't reach the server.

mod permits;

use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use self::permits::{Held, Permits};
use super::holds::Holds;
use super::line::Line;
use super::script::{Reply, Terms};
use crate::policy::Policy;
use crate::sync::{AtomicU64, AtomicU128, Mutex, MutexGuard, Ordering::Relaxed, lock};
use crate::time::nanos;

/// A refused key is held to the share for this long after it has refilled, or a flood would get its
/// whole limit at each new window.
pub(super) const HELD_FOR: Duration = Duration::from_secs(2);
/// A lease is at most what the rate earns in this time. So nothing is leased under 200/s.
const LEASE_TIME: Duration = Duration::from_millis(10);
/// And at most this part of the burst, so that the server can save up one for several replicas.
const LEASES_PER_BURST: u64 = 4;
/// Until the limit is drained, all replicas together lease at most this part of what is left.
/// Otherwise a burst would be refused for permits that sit unused in other replicas.
const PARTS_OF_BALANCE: u64 = 16;
const DRAINED_FOR: Duration = Duration::from_millis(100);
/// How long a reply is believed. A refund, a reset or a pause elsewhere may have outdated it.
const BELIEVED_FOR: Duration = Duration::from_secs(1);
/// How long a key that the store can't use is left alone.
const FOREIGN_FOR: Duration = Duration::from_secs(1);
/// How long an unused lease is kept.
const KEPT_FOR: Duration = Duration::from_secs(10);

/// Times are the store's age. Relaxed throughout: each word stands alone.
#[derive(Default)]
pub(super) struct Lease {
    permits: Held,
    /// The instant until which a request for the [`Permits`] in the low half is refused.
    refusal: AtomicU128,
    believed_until: AtomicU64,
    paused_until: AtomicU64,
    foreign_until: AtomicU64,
    knowledge: Mutex<Knowledge>,
    /// The call that was awaited has ended.
    pub(super) has_answer: Notify,
    pub(super) line: Line,
}

/// How a call was made.
pub(super) struct Sent {
    pub(super) terms: Terms,
    pub(super) tag: u16,
    pub(super) at: Duration,
    /// The size of the batch that it draws, and how many of those are for the lease.
    pub(super) batch: u64,
    pub(super) extra: u64,
    /// What the replica had granted alone, and under which policy.
    pub(super) owed: Option<(u64, Policy)>,
    pub(super) holds: Holds,
}

/// What isn't needed by a call that stays local.
#[derive(Default)]
pub(super) struct Knowledge {
    /// The server's last reply, and when that was asked for.
    pub(super) last: Option<(Duration, Reply)>,
    /// The same, or the fallback's if that is later. It is what a client is told.
    pub(super) shown: Option<(Duration, Reply)>,
    /// The fallback has yet to start from `last`.
    pub(super) is_news: bool,
    /// When it has refilled after the server's last refusal.
    pub(super) refused_until: Duration,
    /// When this replica was last asked to end a pause, and a back-off.
    pub(super) pause_ended_at: Option<Instant>,
    pub(super) back_off_ended_at: Option<Instant>,
    batch: u64,
    drawn_at: Duration,
    drained_at: Option<Duration>,
    /// What it has asked for since it last went without a trip for a while.
    drawn_in_a_row: u64,
    /// A call is on its way whose answer will probably serve the next ones too.
    is_awaited: bool,
}

impl Lease {
    pub(super) fn knowledge(&self) -> MutexGuard<'_, Knowledge> {
        lock(&self.knowledge)
    }

    pub(super) fn permits(&self, tag: u16) -> u64 {
        self.permits.under(tag)
    }

    #[inline]
    pub(super) fn spend(&self, tag: u16, least: u64, most: u64) -> Option<u64> {
        self.permits.spend(tag, least, most)
    }

    pub(super) fn add(&self, tag: u16, permits: u64) {
        self.permits.add(tag, permits);
    }

    /// The wait that the server would name for `permits`, if it is known to name one.
    #[inline]
    pub(super) fn known_wait(
        &self,
        tag: u16,
        permits: u64,
        now: impl FnOnce() -> u64,
        terms: impl FnOnce() -> Terms,
    ) -> Option<Duration> {
        let word = self.refusal.load(Relaxed);
        let more = permits.checked_sub(Permits(word as u64).under(tag).filter(|&it| it > 0)?)?;
        let now = Some(now()).filter(|&now| now < self.believed_until.load(Relaxed))?;
        let further = if more == 0 { 0 } else { nanos(terms().further_wait(more)?) };
        let wait = ((word >> 64) as u64).saturating_add(further).saturating_sub(now);
        (wait > 0).then(|| Duration::from_nanos(wait))
    }

    /// What is left of the pause in the server's last reply.
    #[inline]
    pub(super) fn pause_left(&self, now: impl FnOnce() -> u64) -> Duration {
        let until = self.paused_until.load(Relaxed);
        match until {
            0 => Duration::ZERO,
            u64::MAX => Duration::MAX,
            _ => Duration::from_nanos(until.saturating_sub(now())),
        }
    }

    /// The same, while that reply is believed.
    #[inline]
    pub(super) fn known_pause(&self, now: u64) -> Option<Duration> {
        (now < self.believed_until.load(Relaxed)).then(|| self.pause_left(|| now))
    }

    /// The permits to draw now: twice the last batch if that was soon used up, and fewer the longer it took.
    pub(super) fn next_batch(&self, terms: &Terms, replicas: u64, now: Duration) -> u64 {
        let mut known = self.knowledge();
        let is_drained = known.drained_at.is_some_and(|at| now < at + DRAINED_FOR);
        let goes_on = now < known.drawn_at + DRAINED_FOR;
        known.drawn_in_a_row =
            if goes_on { known.drawn_in_a_row.saturating_add(known.batch) } else { 0 };
        // Such demand is no burst. Batches that shrank with the balance would hold it to a trip's pace.
        let is_sustained = known.drawn_in_a_row > terms.burst();
        let balance = known.last.map_or(0, |(_, reply)| reply.available.max(0).unsigned_abs());
        let most = match is_drained || is_sustained {
            // A window's bound is strict, so its permits can't be spent later than they were taken.
            _ if terms.algorithm.is_window() => 1,
            true => terms.burst() / LEASES_PER_BURST,
            false => balance / PARTS_OF_BALANCE / replicas,
        };
        let lasted = nanos(now.saturating_sub(known.drawn_at)) / nanos(LEASE_TIME);
        let batch = (known.batch.saturating_mul(2) / lasted.max(1))
            .min(most)
            .min(terms.earned_in(LEASE_TIME))
            .max(1);
        let is_scarce =
            known.last.is_some_and(|(_, reply)| reply.available <= 0 || reply.taken.permits == 0);
        (known.batch, known.drawn_at, known.is_awaited) = (batch, now, batch > 1 || is_scarce);
        batch
    }

    pub(super) fn is_worth_awaiting(&self) -> bool {
        self.knowledge().is_awaited
    }

    pub(super) fn stop_awaiting(&self) {
        if std::mem::take(&mut self.knowledge().is_awaited) {
            self.has_answer.notify_waiters();
        }
    }

    /// Remembers what `reply` says of later requests. `asked` is what a take wanted at least.
    pub(super) fn learn(&self, sent: &Sent, asked: Option<u64>, reply: Reply) {
        let mut known = self.knowledge();
        let is_unchanged = known.last.is_some_and(|(_, last)| last.available == reply.available);
        (known.last, known.is_news) = (Some((sent.at, reply)), true);
        // Without a wait, it was another member of an `All` that refused.
        if asked.is_some() && reply.taken.permits == 0 && !reply.wait.is_zero() {
            known.refused_until = (sent.at + HELD_FOR).saturating_add(reply.until_full);
        }
        known.shown = known.last;
        self.note_pause(sent, reply);
        let (permits, wait) = match (asked, reply.available) {
            (Some(_), ..=0) => {
                known.drained_at = Some(sent.at);
                // Stays away until a whole batch has been earned, or each trip would bring a permit or two.
                (
                    1,
                    reply.next.max(sent.terms.time_to_earn(if sent.batch > 1 {
                        sent.batch
                    } else {
                        0
                    })),
                )
            }
            (Some(asked @ ..=Permits::MOST), available)
                if reply.taken.permits == 0 && !reply.wait.is_zero() =>
            {
                let smallest = asked.min(available.unsigned_abs() + 1);
                match sent.terms.further_wait(asked - smallest) {
                    Some(further) => (smallest, reply.wait.saturating_sub(further)),
                    None => (asked, reply.wait),
                }
            }
            (None, ..=0) if reply.next > LEASE_TIME => (1, reply.next),
            // A look at the same balance doesn't end a refusal of more than that.
            (None, 1..) if is_unchanged => return,
            _ => (0, Duration::ZERO),
        };
        let until = u128::from(nanos(sent.at.saturating_add(wait)));
        self.refusal.store((until << 64) + u128::from(Permits::new(sent.tag, permits).0), Relaxed);
        self.believed_until.store(nanos(sent.at + BELIEVED_FOR), Relaxed);
    }

    /// Remembers only the pause, as the rest of `reply` may be under another policy than the next take.
    pub(super) fn learn_pause(&self, sent: &Sent, reply: Reply) {
        self.note_pause(sent, reply);
        self.forget_refusal();
        self.believed_until.store(nanos(sent.at + BELIEVED_FOR), Relaxed);
    }

    fn note_pause(&self, sent: &Sent, reply: Reply) {
        let pause_end = nanos(sent.at.saturating_add(reply.pause_left));
        self.paused_until.store(if reply.pause_left.is_zero() { 0 } else { pause_end }, Relaxed);
    }

    pub(super) fn forget_pause(&self) {
        self.paused_until.store(0, Relaxed);
    }

    pub(super) fn stop_believing(&self) {
        self.believed_until.store(0, Relaxed);
    }

    pub(super) fn forget_permits_and_refusal(&self) {
        self.permits.forget();
        self.forget_refusal();
    }

    pub(super) fn forget_refusal(&self) {
        self.refusal.store(0, Relaxed);
    }

    pub(super) fn note_foreign(&self, now: Duration) {
        self.foreign_until.store(nanos(now + FOREIGN_FOR), Relaxed);
    }

    pub(super) fn is_foreign(&self, now: impl FnOnce() -> u64) -> bool {
        let until = self.foreign_until.load(Relaxed);
        until > 0 && now() < until
    }

    /// Whether it can be forgotten. Unless room is short, it stays while an outage would need it.
    pub(super) fn is_stale(&self, now: Duration, is_room_short: bool) -> bool {
        let needed_for =
            |reply: Reply| if is_room_short { KEPT_FOR } else { KEPT_FOR.max(reply.until_full) };
        let pause_end = if is_room_short { 0 } else { self.paused_until.load(Relaxed) };
        nanos(now) >= pause_end.max(self.believed_until.load(Relaxed))
            && self
                .knowledge()
                .last
                .is_none_or(|(at, reply)| now > at.saturating_add(needed_for(reply)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::redis::script::Receipt;
    use crate::{Bucket, Rate};

    const MILLISECOND: Duration = Duration::from_millis(1);

    /// A lease is at most 100 permits.
    fn sent(at: Duration, batch: u64) -> Sent {
        let terms = Terms::new(Bucket::new(Rate::per_second(10_000), 10_000).into());
        Sent { terms, tag: 1, at, batch, extra: 0, owed: None, holds: Holds::default() }
    }

    #[test]
    fn batches_double_while_they_go_quickly_and_shrink_as_they_last_or_the_balance_does() {
        let (lease, mut now) = (Lease::default(), Duration::ZERO);
        let mut draw = |lasted: u32, available, replicas| {
            now += lasted * MILLISECOND;
            lease.learn(
                &sent(now, 1),
                Some(1),
                Reply { taken: Receipt::free(1), available, ..Reply::default() },
            );
            lease.next_batch(&sent(now, 1).terms, replicas, now)
        };
        let batches = [0, 0, 0, 0, 0, 0, 0, 0, 0, 40].map(|lasted| draw(lasted, 9_000, 1));
        assert_eq!(batches, [1, 2, 4, 8, 16, 32, 64, 100, 100, 50]);
        assert_eq!([draw(0, 3_200, 10), draw(1_000, 9_000, 1)], [20, 1]);
    }

    #[test]
    fn a_refusal_lasts_until_a_batch_is_earned_and_is_believed_for_a_second() {
        let lease = Lease::default();
        let wait = |tag, now: Duration| lease.known_wait(tag, 1, || nanos(now), || unreachable!());
        let drained = |next| Reply { taken: Receipt::free(1), next, ..Reply::default() };
        lease.learn(&sent(Duration::ZERO, 50), Some(1), drained(MILLISECOND / 50));
        assert_eq!([2, 5].map(|now| wait(1, now * MILLISECOND)), [Some(3 * MILLISECOND), None]);
        assert_eq!(wait(2, Duration::ZERO), None);
        lease.learn(&sent(Duration::ZERO, 1), Some(1), drained(9_000 * MILLISECOND));
        assert_eq!(
            [999, 1_000].map(|now| wait(1, now * MILLISECOND)),
            [Some(8_001 * MILLISECOND), None]
        );
    }
}
