//! The right to keep a batch of permits in a shard.
//!
//! Each lease takes a batch off what the central bucket can hold, so that the two together never
//! hold more than the capacity. Raising the *epoch* ends all leases at once.

use crate::sync::AtomicU64;
use crate::sync::Ordering::{AcqRel, Acquire, Relaxed};

#[derive(Default)]
pub(super) struct Leases {
    /// The epoch, a flag, and two counts. Loads acquire and changes release, so whoever sees a lease
    /// gone also sees the ticket that was moved for it.
    tally: AtomicU64,
    /// An epoch, and how many leases since have been ended for owners that have yet to settle.
    /// Relaxed: it bounds what is out of reach, and the envelope doesn't rest on it.
    stranded: AtomicU64,
}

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
        Tally(self.tally.load(Acquire))
    }

    /// For a shard's owner. It publishes nothing, and a call that follows a change sees that.
    #[inline(always)]
    pub(super) fn epoch(&self) -> u64 {
        Tally(self.tally.load(Relaxed)).epoch()
    }

    fn update(&self, change: impl Fn(Tally) -> Option<u64>) -> Option<Tally> {
        self.tally.fetch_update(AcqRel, Acquire, |word| change(Tally(word))).ok().map(Tally)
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
        let closed = u64::from(closes) * CLOSED;
        let ended = self.update(|it| Some(next(it) | closed)).map_or(0, Tally::live);
        if ended > 0 {
            self.stranded.fetch_add(ended, Relaxed);
        }
        ended
    }

    pub(super) fn stranded(&self) -> u64 {
        self.stranded.load(Relaxed) % ONE_EPOCH
    }

    /// Notes that the owner of a lease that ended with `epoch` has settled.
    pub(super) fn recover(&self, epoch: u64) {
        let less = |word: u64| (word <= epoch && !word.is_multiple_of(ONE_EPOCH)).then(|| word - 1);
        let _ = self.stranded.fetch_update(Relaxed, Relaxed, less);
    }

    pub(super) fn write_off_stranded(&self) {
        self.stranded.store(self.epoch() / ONE_EPOCH * ONE_EPOCH, Relaxed);
    }

    pub(super) fn release(&self, count: u64) {
        self.tally.fetch_sub(count * ONE_COUNTED, AcqRel);
    }

    /// In a new epoch, so that a batch that was drawn under the old settings gets no lease.
    pub(super) fn reopen(&self) {
        self.update(|it| Some((it.0 & !CLOSED).wrapping_add(ONE_EPOCH)));
    }
}
