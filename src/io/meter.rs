//! Pays for one piece of a stream at a time.

use std::fmt;
use std::time::Duration;
#[cfg(feature = "tokio")]
use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use crate::Member;
use crate::account::Account;
use crate::charge::{Charge, Chargeable};
use crate::lateness::Lateness;
use crate::timeline::{Timeline, Wait};

/// A piece is what the limit earns in this time, and no more than the bucket holds...
const LONGEST_PIECE: Duration = Duration::from_millis(10);
/// ...but never less than it earns in this time, which is as fine as timers go.
const SHORTEST_PIECE: Duration = Duration::from_millis(1);
/// How much more a stream is expected to move after it has used a whole piece.
#[cfg(feature = "tokio")]
const GROWTH: usize = 128;

pub(super) struct Meter<L: Member> {
    limit: L,
    lateness: Lateness,
    /// Booked, and not yet moved.
    prepaid: Option<Charge>,
    #[cfg(feature = "tokio")]
    timer: Option<Pin<Box<tokio::time::Sleep>>>,
    /// An async stream pays before it knows whether bytes will move. It waits for no more than
    /// this, or idle streams would keep busy ones waiting behind pieces that they never use.
    #[cfg(feature = "tokio")]
    expected: usize,
}

impl<L: Member> Meter<L> {
    pub(super) fn new(limit: L) -> Self {
        Self {
            limit,
            lateness: Lateness::default(),
            prepaid: None,
            #[cfg(feature = "tokio")]
            timer: None,
            #[cfg(feature = "tokio")]
            expected: 1,
        }
    }

    /// How many of `wanted` bytes to move at once.
    pub(super) fn piece(&self, wanted: usize) -> usize {
        let (terms, scale) = (self.limit.handle().0.engine().terms(), self.timeline().scale);
        let [least, most] =
            [SHORTEST_PIECE, LONGEST_PIECE].map(|it| terms.earned_in(scale.ticks(it)));
        terms.capacity.clamp(least, most).max(1).min(wanted as u64) as usize
    }

    /// Books `bytes`, and blocks until they may move.
    pub(super) fn prepay(&mut self, bytes: usize) {
        if let Some(wait) = self.book(bytes) {
            self.timeline().sleep_through(wait);
            self.lateness.note(self.timeline(), wait.due);
        }
    }

    /// Books a piece of `wanted` bytes unless one is booked. Ready with how many may move.
    #[cfg(feature = "tokio")]
    pub(super) fn poll_prepay(&mut self, cx: &mut Context<'_>, wanted: usize) -> Poll<usize> {
        if self.prepaid.is_none() {
            let at_hand = self.limit.handle().0.available().max(0).try_into().unwrap_or(usize::MAX);
            let wait = self.book(self.piece(wanted.min(self.expected.max(at_hand))));
            self.timer = wait.and_then(|wait| self.timeline().timer(wait)).map(Box::pin);
        }
        let Some(charge) = self.prepaid else { return Poll::Ready(0) };
        if let (Some(timer), Some(wait)) = (&mut self.timer, charge.wait) {
            ready!(timer.as_mut().poll(cx));
            self.timer = None;
            self.lateness.note(self.timeline(), wait.due);
        }
        Poll::Ready(wanted.min(charge.permits as usize))
    }

    /// [`settle`](Self::settle), after a poll that was offered `piece`.
    #[cfg(feature = "tokio")]
    pub(super) fn settle_poll(&mut self, piece: usize, moved: usize) {
        self.expected = match moved < piece {
            true => moved.max(1),
            false => moved.saturating_mul(GROWTH).max(self.expected),
        };
        self.settle(moved);
    }

    /// Gives back what was booked beyond the `moved` bytes.
    pub(super) fn settle(&mut self, moved: usize) {
        if let Some(charge) = self.prepaid.take() {
            charge.settle(self.limit.handle().0, moved as u64);
        }
    }

    fn book(&mut self, bytes: usize) -> Option<Wait> {
        self.settle(0);
        let ledger = self.limit.handle().0;
        self.prepaid = (bytes > 0).then(|| ledger.charge_ahead(bytes as u64, &self.lateness));
        self.prepaid?.wait
    }

    fn timeline(&self) -> &Timeline {
        &self.limit.handle().0.engine().timeline
    }
}

impl<L: Member> Drop for Meter<L> {
    fn drop(&mut self) {
        self.settle(0);
    }
}

impl<L: Member> fmt::Debug for Meter<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Meter").field("available", &self.limit.handle().0.available()).finish()
    }
}
