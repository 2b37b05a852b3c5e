//! A few permits that were paid for ahead, and can be spent without a clock.

use crate::state::until_won;
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicU64, fence};

/// Set while one thread moves permits between this shard and the central bucket. Until it is done
/// nothing else is added, so the shard and the permits in flight together stay within one batch.
const MOVING: u64 = 1 << 63;
/// Counts the times that the batch was cut, so that nothing is added by an earlier, larger one.
const CUTS: u64 = MOVING - ONE_CUT;
const ONE_CUT: u64 = 1 << 58;
/// A batch is at most 1/64 of a capacity, so it fits.
const PERMITS: u64 = ONE_CUT - 1;

/// Only a CAS changes the word, and it publishes nothing but itself and a cut.
#[derive(Debug)]
pub(super) struct Shard {
    /// The number of permits, [`CUTS`] and [`MOVING`].
    word: AtomicU64,
    /// In overload, the limit's age in nanoseconds at which it next asks the central bucket. Else zero.
    pub(super) next_draw: AtomicU64,
    /// How many more grants go to the central bucket without looking for a batch.
    pub(super) looks_to_skip: AtomicU64,
}

impl Shard {
    pub(super) fn new(permits: u64) -> Self {
        Self {
            word: AtomicU64::new(permits),
            next_draw: AtomicU64::new(0),
            looks_to_skip: AtomicU64::new(0),
        }
    }

    #[inline]
    pub(super) fn permits(&self) -> u64 {
        self.word.load(Relaxed) & PERMITS
    }

    /// `None` if it lost a race.
    #[inline(always)]
    fn attempt<T>(&self, decide: impl Fn(u64) -> (u64, T)) -> Option<T> {
        let old = self.word.load(Relaxed);
        let (new, answer) = decide(old);
        let won = new == old || self.word.compare_exchange_weak(old, new, Relaxed, Relaxed).is_ok();
        won.then_some(answer)
    }

    fn update<T>(&self, decide: impl Fn(u64) -> (u64, T) + Copy) -> T {
        until_won(|| self.attempt(decide))
    }

    /// Whether it took `permits`, or `None` if another thread is using this shard too.
    #[inline(always)]
    pub(super) fn spend(&self, permits: u64) -> Option<bool> {
        self.attempt(|word| match word & PERMITS >= permits {
            true => (word - permits, true),
            false => (word, false),
        })
    }

    /// How many permits may be added to `word`.
    fn room(word: u64, batch: impl Fn() -> u64) -> u64 {
        // Pairs with `note_cut`: the batch is at least as new as the word.
        fence(Acquire);
        batch().saturating_sub(word & !CUTS)
    }

    /// After the batch has been lowered.
    pub(super) fn note_cut(&self) {
        fence(Release);
        self.update(|word| (word & !CUTS | word.wrapping_add(ONE_CUT) & CUTS, ()));
    }

    /// Adds as many of `permits` as fit in `batch`, and returns the rest.
    pub(super) fn put_back(&self, permits: u64, batch: impl Fn() -> u64 + Copy) -> u64 {
        self.update(|word| {
            let kept = Self::room(word, batch).min(permits);
            (word + kept, permits - kept)
        })
    }

    /// Removes at most `most` permits, of those above `keep`, and returns how many.
    pub(super) fn remove(&self, most: u64, keep: u64) -> u64 {
        self.update(|word| {
            let removed = (word & PERMITS).saturating_sub(keep).min(most);
            (word - removed, removed)
        })
    }

    /// Fills up to `batch`, with as many as `draw` gets of those that it is asked for.
    ///
    /// If the batch is cut meanwhile, it keeps none of them, and returns how many they were.
    pub(super) fn fill(
        &self,
        batch: impl Fn() -> u64 + Copy,
        draw: impl FnOnce(u64) -> u64,
    ) -> u64 {
        let (room, cuts) = self.update(|word| match Self::room(word, batch) {
            0 => (word, (0, 0)),
            room => (word + MOVING, (room, word & CUTS)),
        });
        if room == 0 {
            return 0;
        }
        let drawn = draw(room);
        self.update(|word| match word & CUTS == cuts {
            true => (word - MOVING + drawn, 0),
            false => (word - MOVING, drawn),
        })
    }

    /// Offers at most `most` permits to `spend`. If that declines they return, unless the batch was cut.
    pub(super) fn lend<T>(&self, most: u64, spend: impl FnOnce(u64) -> Option<T>) -> Option<T> {
        let (lent, cuts) = self.update(|word| match (word & PERMITS).min(most) {
            permits if permits > 0 && word < MOVING => {
                (word - permits + MOVING, (permits, word & CUTS))
            }
            _ => (word, (0, 0)),
        });
        let spent = spend(lent);
        if lent > 0 {
            let back = if spent.is_none() { lent } else { 0 };
            self.update(|word| (word - MOVING + if word & CUTS == cuts { back } else { 0 }, ()));
        }
        spent
    }
}
