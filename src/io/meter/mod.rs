//! Pays for one piece of a stream at a time.
//!
//! Streams queue like any other waiter. Each keeps its place in the order of arrival until it has
//! moved a whole piece, in however many calls. So all get equal bytes, whatever their buffers.

#[cfg(feature = "async")]
mod polling;

use std::fmt;
use std::time::Duration;

use crate::account::{AccountId, AnyLimit, Part, Receipt, with_parts};
use crate::limit::Limit;
use crate::queue::next_arrival;
#[cfg(feature = "async")]
use crate::wait::Polled;
use crate::wait::{Outcome, Want, block_on};

/// A piece is what the limit earns in this time, and no more than the bucket holds...
const LONGEST_PIECE: Duration = Duration::from_millis(10);
/// ...but never less than it earns in this time, which is as fine as timers go.
const SHORTEST_PIECE: Duration = Duration::from_millis(1);
/// With more waiters than this, pieces shrink, so that each one's turn still comes soon.
const FEW_WAITERS: u32 = 8;

pub(super) struct Meter<L: Limit> {
    #[cfg(not(feature = "async"))]
    limit: L,
    #[cfg(feature = "async")]
    limit: Polled<L>,
    /// For the piece that is paid for and not yet moved.
    paid: Paid,
    turn: Turn,
    waited: Duration,
    /// An async stream pays before it knows whether bytes will move. It waits for no more than
    /// this, or idle streams would keep busy ones waiting behind pieces that they never use.
    #[cfg(feature = "async")]
    expected: usize,
    /// The first limit's age since when it has held a piece for a limited stream inside.
    #[cfg(feature = "async")]
    held_since: Option<Duration>,
}

struct Turn {
    /// Its place in the order of arrival.
    arrival: u64,
    moved: u64,
    /// How many more bytes make a piece at most, so that small calls needn't ask the limits.
    sure: u64,
    /// The next turn's place. It is taken when this one begins, so a stream that is slow over its
    /// turn, for another limit or its peer, doesn't miss a round.
    next: Option<u64>,
}

#[derive(Default)]
struct Paid {
    bytes: u64,
    receipts: Vec<(AccountId, Receipt)>,
}

impl Paid {
    #[inline]
    fn keep(&mut self, part: &Part<'_>, receipt: Receipt) {
        self.bytes = receipt.permits / part.times;
        self.receipts.push((part.id(), receipt));
    }
}

/// The most bytes that one limit lets move at once, when `waiting` others share it.
fn piece_on(part: &Part<'_>, waiting: usize) -> u64 {
    let sharers = u32::try_from(waiting).unwrap_or(u32::MAX).max(FEW_WAITERS);
    let span = (LONGEST_PIECE * FEW_WAITERS / sharers).max(SHORTEST_PIECE);
    let [least, most] = [SHORTEST_PIECE, span].map(|span| part.earned_in(span));
    // Not `clamp`, which would panic if the rate fell between the two readings.
    (part.largest_try().max(least).min(most) / part.times).max(1)
}

fn for_each_part(limit: &(impl AnyLimit + ?Sized), each: impl FnMut(&Part<'_>)) {
    with_parts(limit, |parts| parts.iter().for_each(each));
}

fn piece_if_alone(parts: &[Part<'_>]) -> u64 {
    parts.iter().map(|part| piece_on(part, 0)).min().unwrap_or(u64::MAX)
}

impl<L: Limit> Meter<L> {
    pub(super) fn new(limit: L) -> Self {
        Self {
            #[cfg(not(feature = "async"))]
            limit,
            #[cfg(feature = "async")]
            limit: Polled::new(limit),
            paid: Paid::default(),
            turn: Turn { arrival: next_arrival(), moved: 0, sure: 0, next: None },
            waited: Duration::ZERO,
            #[cfg(feature = "async")]
            expected: 1,
            #[cfg(feature = "async")]
            held_since: None,
        }
    }

    fn limit(&self) -> &L {
        #[cfg(feature = "async")]
        return self.limit.limit();
        #[cfg(not(feature = "async"))]
        &self.limit
    }

    pub(super) fn waited(&self) -> Duration {
        #[cfg(feature = "async")]
        return self.waited + self.limit.waited();
        #[cfg(not(feature = "async"))]
        self.waited
    }

    /// How many of `wanted` bytes to move at once. Starts a new turn if the last is used up.
    pub(super) fn next_piece(&mut self, wanted: usize) -> usize {
        let (mut piece, mut contested) = (u64::MAX, None::<u64>);
        for_each_part(self.limit(), |part| {
            let (waiting, least) = (part.waiting(), contested.unwrap_or(u64::MAX));
            piece = piece.min(piece_on(part, waiting));
            contested = (waiting > 0).then(|| least.min(piece_on(part, waiting))).or(contested);
        });
        // A turn is worth the same to all who share a limit, even if their own cut it smaller.
        let turn = contested.unwrap_or(piece);
        if let Some(excess) = self.turn.moved.checked_sub(turn) {
            let arrival = self.turn.next.unwrap_or_else(next_arrival);
            self.turn = Turn { arrival, moved: excess.min(turn - 1), sure: 0, next: None };
        }
        self.turn.sure = piece.min(turn - self.turn.moved);
        piece.min(wanted as u64) as usize
    }

    /// The same, for a piece that is paid for before it moves, and so can still shrink.
    #[inline]
    pub(super) fn next_prepaid_piece(&mut self, wanted: usize) -> usize {
        if wanted as u64 <= self.turn.sure { wanted } else { self.next_piece(wanted) }
    }

    #[inline]
    fn note_wait(&mut self, outcome: Outcome) {
        // Without a deadline, it is never refused.
        if let Some(waited) = outcome.ok().filter(|it| !it.is_zero()) {
            (self.waited, self.turn.sure) = (self.waited + waited, 0);
        }
    }

    fn want(&self, bytes: usize) -> Want {
        // If the rate drops meanwhile, a piece that was cut for the old one could take hours.
        Want {
            arrival: Some(self.turn.arrival),
            shrink_to: Some(piece_if_alone),
            ..Want::new(bytes as u64)
        }
    }

    /// Blocks until `bytes` are paid for, or fewer if the rate drops. Returns how many.
    pub(super) fn pay(&mut self, bytes: usize) -> usize {
        // A wait that an async call left behind would be in this one's way.
        #[cfg(feature = "async")]
        self.cancel();
        let (want, paid) = (self.want(bytes), &mut std::mem::take(&mut self.paid));
        paid.bytes = want.permits;
        let outcome = block_on(self.limit(), want, false, &mut |part, it| paid.keep(part, it));
        self.note_wait(outcome);
        self.paid = std::mem::take(paid);
        bytes.min(self.paid.bytes as usize)
    }

    /// Gives back what was paid beyond the `moved` bytes.
    pub(super) fn finish_piece(&mut self, moved: usize) {
        if moved > 0 {
            self.turn.moved = self.turn.moved.saturating_add(moved as u64);
            self.turn.sure = self.turn.sure.saturating_sub(moved as u64);
            self.turn.next.get_or_insert_with(next_arrival);
        }
        let Paid { bytes, receipts } = &self.paid;
        if let Some(unused @ 1..) = bytes.checked_sub(moved as u64) {
            for_each_part(self.limit(), |part| {
                for (_, receipt) in receipts.iter().filter(|(id, _)| *id == part.id()) {
                    part.give_back(*receipt, part.cost(unused));
                }
            });
        }
        self.paid.bytes = 0;
        self.paid.receipts.clear();
    }
}

impl<L: Limit> Drop for Meter<L> {
    fn drop(&mut self) {
        self.finish_piece(0);
    }
}

impl<L: Limit> fmt::Debug for Meter<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut available = i64::MAX;
        for_each_part(self.limit(), |it| available = available.min(it.status().available()));
        f.debug_struct("Meter").field("available", &available).finish()
    }
}
