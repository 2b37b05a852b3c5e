//! One entry of a sliding window's log, in a 128-bit word.

use super::view::{Entry, NANOSECOND};
use crate::sync::AtomicU128;
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::time::NEVER;

/// What the open word holds. The other words use a part of it. Times are rounded up to a nanosecond.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Open {
    pub(super) entry: Entry,
    /// Counts the closings, so that a reader can tell that the ring has changed under it.
    pub(super) generation: u16,
    /// The slot that it is being copied to, or [`SEALED`].
    pub(super) frozen: Option<u8>,
    pub(super) is_spread: bool,
}

/// In place of a slot: the log is no longer in use.
pub(super) const SEALED: u8 = 126;
pub(super) const GENERATIONS: u16 = 1 << 10;
const MOST_PERMITS: u64 = (1 << 50) - 1;

impl Open {
    /// From the lowest: 50 bits of permits, 10 of generation, `is_spread`, 7 of slot and 60 of time.
    #[inline(always)]
    fn pack(self) -> u128 {
        let nanos = self.entry.returns_at.div_ceil(NANOSECOND).min(NEVER / NANOSECOND);
        let frozen = self.frozen.map_or(0, |slot| slot + 1);
        let low = self.entry.permits.min(MOST_PERMITS) | u64::from(self.generation) << 50;
        u128::from(low)
            | u128::from(self.is_spread) << 60
            | u128::from(frozen) << 61
            | u128::from(nanos) << 68
    }

    #[inline(always)]
    fn unpack(word: u128) -> Self {
        let entry = Entry {
            returns_at: (word >> 68) as u64 * NANOSECOND,
            permits: word as u64 & MOST_PERMITS,
        };
        let (generation, frozen) = ((word >> 50) as u16 % GENERATIONS, (word >> 61) as u8 % 128);
        Self { entry, generation, frozen: frozen.checked_sub(1), is_spread: (word >> 60) & 1 == 1 }
    }

    pub(super) fn of(entry: Entry) -> Self {
        Self { entry, ..Self::default() }
    }
}

/// Loads acquire and swaps release, as for a `Word`: whoever sees the open word also sees the ring
/// and the floor that go with it, and then reads a clock that is at least as new.
#[derive(Debug)]
pub(super) struct Slot(AtomicU128);

impl Slot {
    pub(super) fn new(open: Open) -> Self {
        Self(AtomicU128::new(open.pack()))
    }

    pub(super) fn empty() -> Self {
        Self::new(Open::default())
    }

    #[inline(always)]
    pub(super) fn load(&self) -> Open {
        Open::unpack(self.0.load(Acquire))
    }

    #[inline(always)]
    pub(super) fn replace(&self, old: Open, new: Open) -> bool {
        self.0.compare_exchange_weak(old.pack(), new.pack(), Release, Relaxed).is_ok()
    }

    /// For the words that only save work, and publish nothing.
    pub(super) fn note(&self, new: Open) {
        self.0.store(new.pack(), Relaxed);
    }
}
