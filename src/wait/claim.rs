//! A waiter's dealings with one of its limits.
//!
//! A waiter is charged nothing until its permits are there, so one that gives up leaves no trace.
//! But tries and bookings don't queue, and could take them first for ever. So a waiter that has been
//! *overtaken* books its permits, as they do. So does one for more than a bucket's capacity, whose
//! permits are never all there.

use std::time::Duration;

use crate::account::{Order, Outlook, Part, Receipt};
use crate::queue::{Call, Desk, Rank};

#[derive(Default)]
pub(super) struct Claim {
    /// What is still to be taken.
    pub(super) cost: u64,
    leaving: u64,
    /// From the last look. Once it has booked, the waits in it are the booking's.
    pub(super) outlook: Outlook,
    /// A waiter with a better rank is asleep in this line.
    pub(super) is_behind: bool,
    /// The age by which the permits were going to be there.
    promised: Option<Duration>,
    pub(super) is_overtaken: bool,
    /// This limit has held it up at some time.
    pub(super) has_waited: bool,
    booking: Option<Receipt>,
    /// A pause or another limit has come between the booking and its use.
    pub(super) was_held_up: bool,
    /// A user's limit can't book, so the waiter collects the permits as they come.
    collected: u64,
}

impl Claim {
    pub(super) fn new(cost: u64, leaving: u64) -> Self {
        Self { cost, leaving, ..Self::default() }
    }

    pub(super) fn is_booked(&self) -> bool {
        self.booking.is_some()
    }

    pub(super) fn is_collecting(&self) -> bool {
        self.collected > 0
    }

    /// Whether the permits are there, or as many as the limit can hold.
    pub(super) fn is_there(&self) -> bool {
        !self.is_behind && self.outlook.wait.is_zero()
    }

    pub(super) fn is_ready(&self) -> bool {
        self.is_there() && (self.is_booked() || !self.outlook.exceeds_capacity)
    }

    /// A promise stands when the waiter runs before its call, or it might never notice being overtaken.
    pub(super) fn note_turn(&mut self, call: Option<Call>, uncalled: Option<Duration>) {
        let promised = call.map(|call| call.promised).or(uncalled.map(Some));
        self.promised = promised.and_then(|promised| self.promised.or(promised));
    }

    /// What it takes, once its permits are there.
    pub(super) fn order(&self, desk: &Desk<'_>) -> Order {
        let as_of = desk.queue.catch_up.as_of(&desk.queue.stopwatch);
        Order { as_of, leaving: self.leaving, ..Order::now(self.cost) }
    }

    pub(super) fn look(
        &mut self,
        part: &Part<'_>,
        desk: &mut Desk<'_>,
        rank: Rank,
        was_called: bool,
    ) {
        let first = desk.first().map(|first| first.waiter.rank).filter(|&first| first < rank);
        if let Some(receipt) = &mut self.booking {
            let standing = part.follow(receipt);
            self.outlook =
                Outlook { exceeds_capacity: self.outlook.exceeds_capacity, ..standing.outlook };
            self.was_held_up |= self.outlook.is_paused;
            let is_outranked = first.is_some_and(|first| first.priority < rank.priority);
            let gives_way = is_outranked && standing.is_last && !self.outlook.wait.is_zero();
            // One above the capacity would have to start from the beginning.
            let may_release = !self.outlook.exceeds_capacity;
            if !(may_release && (standing.has_lapsed || self.outlook.is_paused || gives_way)) {
                return;
            }
            self.release(part);
        } else if self.is_collecting() && (first.is_some() || desk.called_before(rank) > 0) {
            // Otherwise each could hold what the other needs, for ever.
            self.release(part);
        }
        self.is_behind = first.is_some();
        let ahead = if was_called { 0 } else { desk.called_before(rank) };
        self.outlook = part.outlook(self.order(desk), ahead);
        desk.nanos_per_permit = self.outlook.nanos_per_permit;
        if self.is_behind || self.outlook.is_paused {
            self.promised = None;
        } else if !part.is_built_in() && !self.outlook.wait.is_zero() {
            // Its calls are only to look again.
            self.promised.get_or_insert(desk.now + self.outlook.total_wait);
        } else if was_called && !self.outlook.wait.is_zero() && desk.called_before(rank) == 0 {
            // A call by an estimate promises nothing, and on a busy executor all may be such.
            self.promised.get_or_insert(self.outlook.due);
        }
        let is_late = self.promised.is_some_and(|promised| promised <= desk.now);
        self.is_overtaken |= is_late && !self.outlook.wait.is_zero();
    }

    /// Whether it is first, and the limit would take a booking.
    pub(super) fn may_book(&self) -> bool {
        !self.is_booked() && !self.is_behind && !self.outlook.is_paused && self.leaving == 0
    }

    /// Returns whether that has got it any further.
    pub(super) fn book(&mut self, part: &Part<'_>, desk: &Desk<'_>, max_wait: Duration) -> bool {
        if !part.is_built_in() {
            let taken = part.take_up_to(self.cost);
            (self.cost, self.collected) = (self.cost - taken, self.collected + taken);
            return taken > 0;
        }
        self.booking = part.take(Order { max_wait, ..self.order(desk) }).ok();
        self.is_booked()
    }

    /// Hands over what a waiter that is going ahead has booked.
    pub(super) fn use_booking(&mut self, part: &Part<'_>, desk: &mut Desk<'_>) -> Option<Receipt> {
        let mut receipt = self.booking.take()?;
        desk.is_contested = !part.follow(&mut receipt).is_last;
        if self.was_held_up {
            // The limit has refilled meanwhile, and a whole burst could come on top of this.
            let room = part.largest_try().saturating_sub(self.cost);
            part.take_up_to(part.status().available().max(0).unsigned_abs().saturating_sub(room));
        }
        Some(receipt)
    }

    /// The receipt for all of its permits, given that for the last ones.
    pub(super) fn with_collected(&mut self, receipt: Receipt) -> Receipt {
        Receipt { permits: receipt.permits + std::mem::take(&mut self.collected), ..receipt }
    }

    /// Gives back what it holds, unless others have booked behind it and would share their time
    /// with whoever came next.
    pub(super) fn release(&mut self, part: &Part<'_>) {
        if self.is_collecting() {
            self.cost += self.collected;
            part.refund(std::mem::take(&mut self.collected));
        }
        if let Some(mut receipt) = self.booking.take()
            && part.follow(&mut receipt).is_last
        {
            part.give_back(receipt, receipt.permits);
        }
        self.was_held_up = false;
    }
}
