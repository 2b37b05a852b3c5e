//! The state machine of one waiter.
//!
//! Each [`step`](Acquisition::step) goes through the same questions:
//!
//! 1. Is another waiter ahead in any queue? Then sleep until called.
//! 2. Are the permits there on every limit? Then take them, all or none.
//! 3. Has a caller that doesn't queue taken them first? Then book ahead, as `booking` explains.
//! 4. Otherwise sleep until the slowest limit is ready, and let others pass on the rest.
//!
//! Until step 3 nothing is charged, so a waiter that gives up leaves no trace.

use std::cmp::Reverse;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::booking::{Claim, MOST_REBOOKINGS, book_ahead, is_out_of_reach, release_bookings};
use super::{Keep, Outcome, Want, take_all};
use crate::account::{AnyLimit, Order, Outlook, Part, with_parts};
use crate::error::Denied;
use crate::queue::{Rank, Stance, Waiter, next_arrival};
use crate::time::{FOREVER, Stopwatch};

/// A waiter. It borrows no limit, so that a stream can hold it beside the limit that it owns. Every
/// method must be given the same `member`, and [`leave`](Self::leave) must be the last.
pub(super) struct Acquisition {
    want: Want,
    waiter: Arc<Waiter>,
    /// One for each distinct limit, in the member's order. There is at least one.
    claims: Vec<Claim>,
    /// By the first limit's stopwatch.
    arrived: Duration,
    overtaken: bool,
    rebookings_left: u8,
    /// The sleep that the last step asked for.
    nap: Option<Nap>,
    /// That sleep is over, even if a manual clock at its own end hasn't moved.
    has_jumped: bool,
}

pub(super) enum Step {
    Done(Outcome),
    /// Until it is called, or until the nap is over.
    Sleep(Option<Nap>),
}

/// A sleep on the clock of one of the limits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Nap {
    claim: usize,
    /// That limit's age at the end.
    pub(super) until: Duration,
    pub(super) purpose: Purpose,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Purpose {
    /// The permits fall due, or it is time to book them.
    Permits,
    /// It gives up, unless it is called before.
    Deadline,
    /// The wait has saturated. The clock can't reach its end, so 36 years count as that.
    Forever,
    /// The same, for a limit that is paused until somebody resumes it.
    Stop,
}

fn parts_of(member: &dyn AnyLimit) -> Vec<Part<'_>> {
    with_parts(member, <[_]>::to_vec)
}

fn refusal(parts: &[Part<'_>], wait: Duration, within: Duration, index: Option<usize>) -> Denied {
    let is_paused = parts.iter().any(|it| it.index == index && it.status().paused_for().is_some());
    let denied = match wait {
        Duration::MAX => Denied::NEVER,
        _ => Denied::after(wait.saturating_sub(within).max(Duration::from_nanos(1))),
    };
    denied.during_pause(is_paused).by(index)
}

impl Acquisition {
    /// `member` has at least one limit, and at least one permit is wanted.
    pub(super) fn new(member: &dyn AnyLimit, want: Want, is_thread: bool) -> Self {
        let parts = parts_of(member);
        let claims: Vec<_> = parts.iter().map(|part| Claim::new(part, want.permits)).collect();
        let hash = |part: &Part<'_>| BuildHasherDefault::<DefaultHasher>::new().hash_one(part.id());
        let waiter = Waiter {
            group: parts.iter().map(hash).fold(0, u64::wrapping_add),
            rank: Rank {
                priority: Reverse(want.priority),
                arrival: want.arrival.unwrap_or_else(next_arrival),
            },
            is_thread,
            queues: claims.iter().map(|claim| Arc::downgrade(&claim.queue)).collect(),
        };
        let (waiter, arrived) = (Arc::new(waiter), parts[0].age());
        let mut this = Self {
            want,
            waiter,
            claims,
            arrived,
            overtaken: false,
            rebookings_left: MOST_REBOOKINGS,
            nap: None,
            has_jumped: false,
        };
        if parts.len() > 1 {
            let waits: Vec<_> = this.expected_waits(&parts).map(|(wait, _)| wait).collect();
            for (claim, wait) in this.claims.iter_mut().zip(&waits) {
                claim.is_bottleneck = waits.iter().all(|other| other <= wait);
            }
        }
        this
    }

    /// The refusal for a newcomer whose deadline the waiters ahead make hopeless.
    pub(super) fn hopeless(&self, member: &dyn AnyLimit) -> Option<Denied> {
        let within = self.want.within?;
        let (wait, index) = self.expected_wait(&parts_of(member));
        (wait > within).then(|| refusal(&parts_of(member), wait, within, index))
    }

    /// What a newcomer with this request would have to wait, and for which member.
    fn expected_wait(&self, parts: &[Part<'_>]) -> (Duration, Option<usize>) {
        self.expected_waits(parts).min_by_key(|&(wait, _)| Reverse(wait)).unwrap_or_default()
    }

    fn expected_waits(
        &self,
        parts: &[Part<'_>],
    ) -> impl Iterator<Item = (Duration, Option<usize>)> {
        parts.iter().zip(&self.claims).map(|(part, claim)| {
            let ahead = claim.queue.cost_ahead(self.waiter.group, self.waiter.rank.priority);
            (part.wait_behind(ahead, claim.cost), part.index)
        })
    }

    /// The stopwatch that `nap` is measured on.
    pub(super) fn stopwatch(&self, nap: Nap) -> &Stopwatch {
        self.claims[nap.claim].queue.stopwatch()
    }

    /// Moves a manual clock to the end of `nap`.
    pub(super) fn jump(&mut self, nap: Nap) {
        let now = self.stopwatch(nap).age();
        self.stopwatch(nap).sleep(now, nap.until.saturating_sub(now));
        self.has_jumped = true;
    }

    /// Whether it is first in every queue or has booked, so that no other waiter holds it up.
    pub(super) fn waits_for_permits(&self) -> bool {
        self.claims.iter().any(Claim::is_booked)
            || self.claims.iter().all(|claim| claim.place.behind.is_none())
    }

    /// Goes as far as it can without sleeping. `waker` is woken when it is called.
    pub(super) fn step(&mut self, member: &dyn AnyLimit, waker: &Waker, keep: Keep<'_>) -> Step {
        let parts = &parts_of(member);
        let fewer = self.want.shrink_to.map(|most| most(member));
        if let Some(permits) = fewer.filter(|&it| it < self.want.permits / 2) {
            self.want.permits = permits;
            for (part, claim) in parts.iter().zip(&mut self.claims) {
                claim.release(part);
                claim.cost = part.cost(permits);
            }
        }
        let ended_nap = self.end_nap();
        if ended_nap.is_some_and(|it| matches!(it, Purpose::Forever | Purpose::Stop)) {
            for (part, claim) in parts.iter().zip(&mut self.claims) {
                claim.book(part, Order::within(claim.cost, Duration::MAX));
            }
            return self.grant(parts, keep);
        }
        loop {
            self.claims.iter_mut().for_each(|claim| claim.attend(&self.waiter, waker));
            let mut nap = None;
            if self.waits_for_permits() {
                for (part, claim) in parts.iter().zip(&mut self.claims) {
                    self.overtaken |= claim.look(part);
                }
                let priority = self.waiter.rank.priority;
                if release_bookings(parts, &mut self.claims, priority, &mut self.rebookings_left) {
                    self.overtaken &= self.claims.iter().any(Claim::is_booked);
                    continue;
                }
                if self.claims.iter().all(Claim::is_ready) {
                    if self.take_unbooked(parts, keep) {
                        return self.grant(parts, keep);
                    }
                    self.overtaken = true;
                }
                let time_left = self.time_left().unwrap_or(Duration::MAX);
                match book_ahead(parts, &mut self.claims, self.overtaken, time_left) {
                    Some(most) => nap = Some(self.nap_for_permits(most)),
                    None => continue,
                }
            }
            if self.time_left() == Some(Duration::ZERO) {
                return self.refuse(parts);
            }
            if !self.take_stances(nap) {
                self.nap = self.within_deadline(nap);
                return Step::Sleep(self.nap);
            }
        }
    }

    /// If the last nap is over, lets the limits make up for its timer's lateness.
    fn end_nap(&mut self) -> Option<Purpose> {
        let nap = self.nap.take()?;
        let late = self.stopwatch(nap).age().checked_sub(nap.until);
        let late = late.or(std::mem::take(&mut self.has_jumped).then_some(Duration::ZERO))?;
        if nap.purpose == Purpose::Permits {
            for (index, Claim { queue, .. }) in self.claims.iter().enumerate() {
                // The wait was rounded up to a nanosecond. Going back over that also gives a step's
                // permits to the waiters, before the excess over the capacity is lost.
                let rounding = Duration::from_nanos((index == nap.claim).into());
                queue.catch_up.note(queue.stopwatch().age(), late + rounding);
            }
        }
        Some(nap.purpose)
    }

    fn take_unbooked(&self, parts: &[Part<'_>], keep: Keep<'_>) -> bool {
        let unbooked = parts.iter().zip(&self.claims).filter(|(_, claim)| !claim.is_booked());
        take_all(unbooked.map(|(part, _)| part), self.want.permits, keep)
    }

    /// A nap until the slowest limit is ready, but for `most` at most.
    fn nap_for_permits(&self, most: Duration) -> Nap {
        let cannot_book = is_out_of_reach(&self.claims, self.time_left().unwrap_or(Duration::MAX));
        // A full bucket has no wait, even for a request that it can't hold. If that can't be booked,
        // it is still the limit to wait for, or the waiter would hold up another meanwhile.
        let slowness = |&Outlook { progress, total_wait, .. }: &Outlook| {
            (progress.stopped, if cannot_book { total_wait } else { progress.wait }, total_wait)
        };
        let outlooks = self.claims.iter().map(|claim| claim.outlook).enumerate();
        let (claim, Outlook { progress: slowest, .. }) =
            outlooks.min_by_key(|(_, it)| Reverse(slowness(it))).unwrap_or_default();
        let now = || self.claims[claim].queue.stopwatch().age();
        let is_endless = self.claims.iter().any(|it| it.outlook.total_wait >= FOREVER);
        let (until, purpose) = match slowest.wait {
            _ if slowest.stopped => (now() + FOREVER, Purpose::Stop),
            _ if is_endless => (now() + FOREVER, Purpose::Forever),
            wait if wait.is_zero() || wait > most => (now() + most.min(FOREVER), Purpose::Permits),
            _ => (slowest.due, Purpose::Permits),
        };
        Nap { claim, until, purpose }
    }

    fn time_left(&self) -> Option<Duration> {
        Some(self.want.within?.saturating_sub(self.waited()))
    }

    pub(super) fn waited(&self) -> Duration {
        self.claims[0].queue.stopwatch().age().saturating_sub(self.arrived)
    }

    /// `nap`, or one until the deadline if that comes first.
    fn within_deadline(&self, nap: Option<Nap>) -> Option<Nap> {
        let Some(within) = self.want.within.filter(|&it| it < FOREVER) else { return nap };
        let time_left = within.saturating_sub(self.waited());
        let deadline = Nap { claim: 0, until: self.arrived + within, purpose: Purpose::Deadline };
        let ends_first = |nap: &Nap| nap.until <= self.stopwatch(*nap).age() + time_left;
        nap.filter(ends_first).or(Some(deadline))
    }

    /// Stands aside in every queue but those that it is waiting in. True if it has to look again.
    fn take_stances(&mut self, nap: Option<Nap>) -> bool {
        // The front of its group decides for it.
        let follows = self.claims.iter().any(|claim| claim.place.behind_own_group);
        let time_left = self.time_left();
        let stance = |index: usize, claim: &Claim| {
            let own_nap = nap.filter(|nap| nap.claim == index);
            let due = own_nap.filter(|it| it.purpose == Purpose::Permits).map(|it| it.until);
            let deadline = own_nap
                .and(time_left)
                .and_then(|left| claim.queue.stopwatch().age().checked_add(left));
            Stance {
                cost: if claim.is_booked() { 0 } else { claim.cost },
                aside: match nap {
                    Some(_) => own_nap.is_none(),
                    None => !follows && claim.place.behind.is_none(),
                },
                wakes_at: due.into_iter().chain(deadline.filter(|&it| it < FOREVER)).min(),
            }
        };
        let mut came_back = false;
        for (index, claim) in self.claims.iter_mut().enumerate() {
            let stance = stance(index, claim);
            claim.is_waiting_here = !stance.aside;
            came_back |=
                stance != claim.place.stance && claim.queue.take_stance(&self.waiter, stance);
        }
        came_back
    }

    fn grant(&mut self, parts: &[Part<'_>], keep: Keep<'_>) -> Step {
        for (part, claim) in parts.iter().zip(&mut self.claims) {
            if let Some(receipt) = claim.use_booking(part) {
                keep(part, receipt);
            }
        }
        Step::Done(Ok(self.waited()))
    }

    fn refuse(&mut self, parts: &[Part<'_>]) -> Step {
        self.step_out(parts);
        let (wait, index) = self.expected_wait(parts);
        Step::Done(Err(refusal(parts, wait, self.want.within.unwrap_or_default(), index)))
    }

    /// Gives back what it has booked and not used, and then lets the next waiters go on.
    fn step_out(&mut self, parts: &[Part<'_>]) {
        for (part, claim) in parts.iter().zip(&mut self.claims) {
            claim.release(part);
            claim.queue.leave(&self.waiter);
        }
    }

    pub(super) fn leave(mut self, member: &dyn AnyLimit) {
        let parts = parts_of(member);
        self.step_out(&parts);
        parts.iter().zip(&self.claims).for_each(|(part, claim)| part.left_queue(&claim.queue));
    }
}
