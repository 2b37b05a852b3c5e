//! Paying for a piece of an async stream.
//!
//! It pays first, and takes the permits back unless bytes moved, so an idle stream holds none.

use std::cell::Cell;
use std::io::Result;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::{Meter, for_each_part};
use crate::limit::Limit;

/// How much more a stream is expected to move after it has used a whole piece.
const GROWTH: usize = 128;
/// A piece that was held for longer is paid for again, or many could move at once.
const LONGEST_HOLD: Duration = Duration::from_millis(20);

std::thread_local! {
    /// Set by a meter that has to wait. A meter around it then knows that the stream isn't idle,
    /// and holds its piece. If each gave way to the other's wait, hardly a byte would move.
    static IS_HELD_UP: Cell<bool> = const { Cell::new(false) };
}

impl<L: Limit> Meter<L> {
    /// Pays for a piece of `wanted` bytes, and calls `transfer` with its size.
    pub(in crate::io) fn poll_transfer(
        &mut self,
        cx: &mut Context<'_>,
        wanted: usize,
        transfer: impl FnOnce(&mut Context<'_>, usize) -> Poll<Result<usize>>,
    ) -> Poll<Result<usize>> {
        if self.has_held_too_long() {
            self.cancel();
        }
        if self.held_since.is_none() && self.poll_pay(cx, wanted).is_pending() {
            IS_HELD_UP.set(true);
            return Poll::Pending;
        }
        let (piece, was_held_up) =
            (wanted.min(self.paid.bytes as usize), IS_HELD_UP.replace(false));
        let result = transfer(cx, piece);
        if result.is_pending() && IS_HELD_UP.get() {
            self.held_since = self.held_since.or_else(|| Some(self.age()));
            return result;
        }
        IS_HELD_UP.set(was_held_up);
        let moved = if let Poll::Ready(Ok(moved)) = result { moved } else { 0 };
        self.expected = match moved < piece {
            true => moved.max(1),
            false => moved.saturating_mul(GROWTH).max(self.expected),
        };
        self.held_since = None;
        self.finish_piece(moved);
        result
    }

    fn poll_pay(&mut self, cx: &mut Context<'_>, wanted: usize) -> Poll<()> {
        let bytes = match self.limit.is_waiting() {
            true => wanted,
            false if wanted <= self.expected => self.next_prepaid_piece(wanted),
            false => self.next_prepaid_piece(wanted.min(self.expected.max(self.at_hand()))),
        };
        let (want, paid) = (self.want(bytes), &mut self.paid);
        let outcome = ready!(self.limit.poll(cx, want, false, &mut |part, it| paid.keep(part, it)));
        if paid.receipts.is_empty() {
            // There is no limit to have shrunk it.
            paid.bytes = want.permits;
        }
        self.note_wait(outcome);
        Poll::Ready(())
    }

    /// Leaves the queue, and gives back a piece that it holds.
    pub(super) fn cancel(&mut self) {
        self.limit.cancel();
        self.held_since = None;
        self.finish_piece(0);
    }

    fn has_held_too_long(&self) -> bool {
        self.held_since.is_some_and(|since| self.age().saturating_sub(since) > LONGEST_HOLD)
    }

    fn age(&self) -> Duration {
        let mut age = None;
        for_each_part(self.limit(), |it| _ = age.get_or_insert_with(|| it.age()));
        age.unwrap_or_default()
    }

    /// The bytes that it could pay for without waiting.
    fn at_hand(&self) -> usize {
        let mut least = u64::MAX;
        for_each_part(self.limit(), |limit| {
            limit.look_at_queue(&mut |queue| least *= u64::from(!queue.is_busy()));
            least = least.min(limit.status().available().max(0) as u64 / limit.times);
        });
        least.try_into().unwrap_or(usize::MAX)
    }
}
