//! When a waiter books ahead, and when it hands a booking back.
//!
//! Tries and bookings don't queue, so they can take the permits that a waiter is waiting for, for
//! ever. A waiter that has been *overtaken* like that books its permits, as they do. So does one
//! for more than a bucket's capacity, whose permits are never all there.
//!
//! With several limits, all are booked for the instant at which the slowest is ready, so that calls
//! don't bunch up on the others. That is done as late as possible, so that none is held up for
//! longer than it needs to earn the request. Only a limit on which the waiter was overtaken while
//! standing first is booked before the rest, as its instant would otherwise never come nearer.

use std::cmp::Reverse;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::catch_up;
use crate::account::{Order, Outlook, Part, Receipt};
use crate::queue::{Demand, Place, Queue, Waiter};
use crate::time::FOREVER;

/// A booking that is going to be used this much later than it was booked for is made again...
const TOLERANCE: Duration = Duration::from_micros(100);
/// ...but only this often, so that the waiter gets through in the end.
pub(super) const MOST_REBOOKINGS: u8 = 16;
/// One that may lose its permits, as others have booked behind it, counts as this many.
const LOSS_COUNTS_AS: u8 = 6;
/// Beyond this, a booking is handed back even if that loses it.
const STALE: Duration = Duration::from_millis(25);
/// A future that is passed over this often, because it is polled slowly, counts as overtaken.
const MOST_MISSED_TURNS: u8 = 3;
/// When to look again after a booking has failed, because another caller got in between.
const RETRY: Duration = Duration::from_millis(1);

/// A waiter's dealings with one of its limits.
pub(super) struct Claim {
    pub(super) queue: Arc<Queue>,
    pub(super) cost: u64,
    pub(super) place: Place,
    /// From the last look. Once it has booked, the waits in it are the booking's.
    pub(super) outlook: Outlook,
    /// The age at which the permits were going to be there, at the last look.
    promised: Option<Duration>,
    /// The last delay was put down to a change of settings.
    excused: bool,
    /// It was waiting in this queue, and not standing aside.
    pub(super) is_waiting_here: bool,
    overtaken_while_first: bool,
    missed_turns: u8,
    /// On arrival, this limit was the one that it would have to wait for longest.
    pub(super) is_bottleneck: bool,
    booking: Option<Receipt>,
    /// The age at which it meant to use the booking.
    booked_for: Duration,
    /// Nobody has booked behind it.
    is_last: bool,
}

impl Claim {
    pub(super) fn new(part: &Part<'_>, permits: u64) -> Self {
        Self {
            queue: part.join_queue(),
            cost: part.cost(permits),
            place: Place::default(),
            outlook: Outlook::default(),
            promised: None,
            excused: false,
            is_waiting_here: true,
            overtaken_while_first: false,
            missed_turns: 0,
            is_bottleneck: true,
            booking: None,
            booked_for: Duration::ZERO,
            is_last: true,
        }
    }

    pub(super) fn is_booked(&self) -> bool {
        self.booking.is_some()
    }

    /// Whether this limit would let the waiter go now.
    pub(super) fn is_ready(&self) -> bool {
        self.outlook.progress.wait.is_zero() && (self.is_booked() || !self.outlook.exceeds_capacity)
    }

    pub(super) fn attend(&mut self, waiter: &Arc<Waiter>, waker: &Waker) {
        let permits = if self.is_booked() { 0 } else { self.cost };
        let demand = Demand { permits, is_bottleneck: self.is_bottleneck };
        self.place = self.queue.attend(waiter, demand, waker);
        if self.place.has_joined && self.promised.is_some() {
            self.missed_turns = self.missed_turns.saturating_add(1);
        }
        let starts_afresh = self.place.has_joined && self.missed_turns < MOST_MISSED_TURNS;
        if starts_afresh || self.place.was_outranked || self.place.behind.is_some() {
            // It is no overtaking if a waiter with a better rank has had its turn.
            self.promised = None;
        }
    }

    /// Looks at the limit, and returns whether the waiter has been overtaken on it.
    pub(super) fn look(&mut self, part: &Part<'_>) -> bool {
        if let Some(receipt) = &mut self.booking {
            (self.outlook.progress, self.is_last) = part.follow(receipt);
            self.outlook.total_wait = self.outlook.progress.wait;
            return false;
        }
        let (settings, outlook) = (self.outlook.settings, part.outlook(self.cost, catch_up(part)));
        let progress = outlook.progress;
        let has_to_wait = !progress.wait.is_zero() && !progress.paused;
        let is_delayed = has_to_wait && self.promised.is_some_and(|it| progress.due > it);
        // Not twice running, or frequent changes would hide the overtaking for ever.
        self.excused = is_delayed && outlook.settings != settings && !self.excused;
        (self.outlook, self.promised) = (outlook, Some(progress.due));
        let is_overtaken = is_delayed && !self.excused || has_to_wait && self.place.contested;
        self.overtaken_while_first |= is_overtaken && self.is_waiting_here;
        is_overtaken
    }

    /// Returns whether it has a booking now.
    pub(super) fn book(&mut self, part: &Part<'_>, order: Order) -> bool {
        self.booking = self.booking.or_else(|| part.take(order).ok());
        self.is_booked()
    }

    /// Hands over the booking of a waiter that is going ahead.
    pub(super) fn use_booking(&mut self, part: &Part<'_>) -> Option<Receipt> {
        let receipt = self.booking.take()?;
        if !self.is_last {
            // The next waiter would be overtaken too, and lose a turn in finding that out.
            self.queue.contest_for(part.wait_behind(0, 1));
        }
        Some(receipt)
    }

    pub(super) fn release(&mut self, part: &Part<'_>) {
        if let Some(receipt) = self.booking.take() {
            part.give_back(receipt, self.cost);
            self.promised = None;
        }
    }
}

/// Whether a booking would fall due after the deadline, or never.
pub(super) fn is_out_of_reach(claims: &[Claim], time_left: Duration) -> bool {
    longest_wait(claims) > time_left || longest_wait(claims) >= FOREVER
}

fn longest_wait(claims: &[Claim]) -> Duration {
    claims.iter().map(|claim| claim.outlook.total_wait).max().unwrap_or_default()
}

/// Books what has to be booked now. Returns `None` if it did, and otherwise how long the waiter may
/// sleep at most before it has to.
pub(super) fn book_ahead(
    parts: &[Part<'_>],
    claims: &mut [Claim],
    overtaken: bool,
    time_left: Duration,
) -> Option<Duration> {
    let go_in = longest_wait(claims);
    if is_out_of_reach(claims, time_left) || claims.iter().any(|it| it.outlook.progress.paused) {
        return Some(if claims.iter().all(is_there) { go_in } else { Duration::MAX });
    }
    let all_are_there = claims.iter().all(is_there);
    let too_early_by = |claim: &Claim| match claim.is_booked() || claim.outlook.exceeds_capacity {
        true => Duration::ZERO,
        false => (go_in - claim.outlook.total_wait).saturating_sub(claim.outlook.time_to_earn),
    };
    let all_too_early_by = claims.iter().map(too_early_by).max().unwrap_or_default();
    let (mut has_booked, mut most) = (false, Duration::MAX);
    for (part, claim) in parts.iter().zip(claims).filter(|(_, claim)| !claim.is_booked()) {
        let Outlook { exceeds_capacity, total_wait, .. } = claim.outlook;
        let delay = match (exceeds_capacity, overtaken) {
            (true, _) if overtaken || all_are_there => Duration::ZERO,
            (false, true) if claim.overtaken_while_first => too_early_by(claim),
            (false, true) => all_too_early_by,
            _ => continue,
        };
        if !delay.is_zero() {
            most = most.min(delay);
            continue;
        }
        claim.booked_for = part.age() + go_in;
        let is_slowest = total_wait == go_in || exceeds_capacity;
        let as_of = if is_slowest { catch_up(part) } else { Some(claim.booked_for) };
        let order = Order { permits: claim.cost, max_wait: time_left, as_of, during_pause: false };
        match claim.book(part, order) {
            true => has_booked = true,
            false => most = most.min(RETRY),
        }
    }
    (!has_booked).then_some(most)
}

/// Whether the permits are there, or as many as the limit can hold.
fn is_there(claim: &Claim) -> bool {
    claim.outlook.progress.wait.is_zero()
}

/// Hands back the bookings that shouldn't be kept, and returns whether there were any.
///
/// A booking above the capacity is always kept, because it would have to start from the beginning.
pub(super) fn release_bookings(
    parts: &[Part<'_>],
    claims: &mut [Claim],
    priority: Reverse<i8>,
    rebookings_left: &mut u8,
) -> bool {
    if *rebookings_left > 0 && claims.iter().any(|claim| claim.outlook.progress.lapsed) {
        *rebookings_left -= 1;
        parts.iter().zip(claims).for_each(|(part, claim)| claim.release(part));
        return true;
    }
    let may_release = |claim: &&Claim| claim.is_booked() && !claim.outlook.exceeds_capacity;
    let (go_in, booked) = (longest_wait(claims), || claims.iter().filter(may_release));
    if booked().count() == 0 || go_in.is_zero() {
        return false;
    }
    let is_paused = claims.iter().any(|claim| claim.outlook.progress.paused);
    // Used that much later than it fell due, it could come on top of a full burst.
    let is_stale = *rebookings_left > 0
        && booked().any(|claim| {
            let late = (claim.queue.stopwatch().age() + go_in).saturating_sub(claim.booked_for);
            let is_slowest = claim.outlook.total_wait == go_in;
            !is_slowest && late > TOLERANCE && (claim.is_last || late > STALE)
        });
    let may_give_way = |claim: &Claim| claim.is_last && !claim.outlook.exceeds_capacity;
    let gives_way = claims.iter().filter(|claim| claim.is_booked()).all(may_give_way)
        && claims.iter().any(|claim| claim.place.behind.is_some_and(|other| other < priority));
    if !(is_paused || is_stale || gives_way) {
        return false;
    }
    if is_stale && !is_paused {
        let is_free = booked().all(|claim| claim.is_last);
        *rebookings_left = rebookings_left.saturating_sub(if is_free { 1 } else { LOSS_COUNTS_AS });
    }
    let claims = parts.iter().zip(claims).filter(|(_, claim)| !claim.outlook.exceeds_capacity);
    // The slowest one's booking is still good, unless it has to give way.
    let keeps = |claim: &Claim| !is_paused && !gives_way && claim.outlook.total_wait == go_in;
    claims.filter(|(_, claim)| !keeps(claim)).for_each(|(part, claim)| claim.release(part));
    true
}
