//! The right to keep a batch of permits in a shard.
//!
//! Each lease takes a batch off what the central bucket can hold, so that the two together never
//! hold more than the capacity. Raising the *epoch* ends all leases at once.

use crate::sync::AtomicU64;
use crate::sync::Ordering::{AcqRel, Acquire, Relaxed};

/// One word: the epoch, a flag, and two counts. Loads acquire and changes release, so whoever sees a
/// lease gone also sees the ticket that was moved for it.
#[derive(Default)]
pub(super) struct Leases(AtomicU64);

#[derive(Clone, Copy)]
pub(super) struct Tally(u64);

/// Leases that the central bucket makes room for: the live ones, and those that are being ended.
const ONE_COUNTED: u64 = 1;
const ONE_LIVE: u64 = 1 << 10;
/// Set while the settings change.
const CLOSED: u64 = 1 << 20;
const ONE_EPOCH: u64 = 1 << 21;

impl Tally {
    /// Never zero.
    #[inline(always)]
    pub(super) fn epoch(self) -> u64 {
        self.0 | (ONE_EPOCH - 1)
    }

    #[inline(always)]
    pub(super) fn counted(self) -> u64 {
        self.0 % ONE_LIVE
    }

    #[inline(always)]
    pub(super) fn live(self) -> u64 {
        self.0 % CLOSED / ONE_LIVE
    }

    /// Whether room is still set aside for a lease that has ended.
    pub(super) fn is_any_ending(self) -> bool {
        self.counted() > self.live()
    }

    pub(super) fn has_room(self, most: u64) -> bool {
        self.0 & CLOSED == 0 && self.counted() < most
    }
}

impl Leases {
    #[inline(always)]
    pub(super) fn tally(&self) -> Tally {
        Tally(self.0.load(Acquire))
    }

    /// For a shard's owner. It publishes nothing, and a call that follows a change sees that.
    #[inline(always)]
    pub(super) fn epoch(&self) -> u64 {
        Tally(self.0.load(Relaxed)).epoch()
    }

    fn update(&self, change: impl Fn(Tally) -> Option<u64>) -> Option<Tally> {
        self.0.fetch_update(AcqRel, Acquire, |word| change(Tally(word))).ok().map(Tally)
    }

    /// Adds one, unless there are `most` or the `epoch` is over.
    pub(super) fn begin(&self, epoch: u64, most: u64) -> bool {
        let is_open = |it: Tally| it.epoch() == epoch && it.has_room(most);
        self.update(|it| is_open(it).then_some(it.0 + ONE_LIVE + ONE_COUNTED)).is_some()
    }

    /// Ends one, unless the end of its `epoch` has. It is counted until [`release`](Self::release).
    pub(super) fn end_one(&self, epoch: u64) -> bool {
        self.update(|it| (it.epoch() == epoch).then(|| it.0 - ONE_LIVE)).is_some()
    }

    /// Ends all, and returns how many. With `closes`, none begins until [`reopen`](Self::reopen).
    pub(super) fn end_all(&self, closes: bool) -> u64 {
        let next = |it: Tally| (it.0 - it.live() * ONE_LIVE).wrapping_add(ONE_EPOCH);
        self.update(|it| Some(next(it) | (u64::from(closes) * CLOSED))).map_or(0, Tally::live)
    }

    pub(super) fn release(&self, count: u64) {
        self.0.fetch_sub(count * ONE_COUNTED, AcqRel);
    }

    /// In a new epoch, so that a batch that was drawn under the old settings gets no lease.
    pub(super) fn reopen(&self) {
        self.update(|it| Some((it.0 & !CLOSED).wrapping_add(ONE_EPOCH)));
    }
}
