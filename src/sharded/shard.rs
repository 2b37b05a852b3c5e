//! A few permits that were paid for ahead, and can be spent without a clock.

use crate::state::{Start, until_won};
use crate::sync::{AtomicU64, Ordering::Relaxed};

/// Set while one thread moves permits between this shard and the central bucket. Until it is done
/// nothing else is added, so the shard and the permits in flight together stay within one batch.
const MOVING: u64 = 1 << 63;

/// Relaxed throughout: a count publishes nothing but itself, and only a CAS changes it.
#[derive(Debug)]
pub(super) struct Shard {
    /// The number of permits, and [`MOVING`].
    word: AtomicU64,
    /// In overload, the limit's age in nanoseconds at which it next asks the central bucket. Else zero.
    pub(super) next_draw: AtomicU64,
}

impl Shard {
    pub(super) fn new(permits: u64) -> Self {
        Self { word: AtomicU64::new(permits), next_draw: AtomicU64::new(0) }
    }

    #[inline]
    pub(super) fn permits(&self) -> u64 {
        self.word.load(Relaxed) & !MOVING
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
        until_won(Start::Fresh, || self.attempt(decide))
    }

    /// Whether it took `permits`, or `None` if another thread is using this shard too.
    #[inline(always)]
    pub(super) fn spend(&self, permits: u64) -> Option<bool> {
        self.attempt(|word| match word & !MOVING >= permits {
            true => (word - permits, true),
            false => (word, false),
        })
    }

    /// Adds as many of `permits` as fit in `batch`, and returns the rest.
    pub(super) fn put_back(&self, permits: u64, batch: u64) -> u64 {
        self.update(|word| {
            let kept = batch.saturating_sub(word).min(permits);
            (word + kept, permits - kept)
        })
    }

    /// Removes at most `most` permits, of those above `keep`, and returns how many.
    pub(super) fn remove(&self, most: u64, keep: u64) -> u64 {
        self.update(|word| {
            let removed = (word & !MOVING).saturating_sub(keep).min(most);
            (word - removed, removed)
        })
    }

    /// Fills up to `batch`, with as many as `draw` gets of those that it is asked for.
    pub(super) fn fill(&self, batch: u64, draw: impl FnOnce(u64) -> u64) {
        let room = self.update(|word| match batch.saturating_sub(word) {
            0 => (word, 0),
            room => (word + MOVING, room),
        });
        if room > 0 {
            self.finish_moving(draw(room));
        }
    }

    /// Hands at most `most` permits to `deposit`, and returns how many.
    pub(super) fn drain(&self, most: u64, deposit: impl FnOnce(u64)) -> u64 {
        let drained = self.update(|word| match word.min(most) {
            permits if permits > 0 && word < MOVING => (word - permits + MOVING, permits),
            _ => (word, 0),
        });
        if drained > 0 {
            deposit(drained);
            self.finish_moving(0);
        }
        drained
    }

    fn finish_moving(&self, arrived: u64) {
        self.update(|word| (word - MOVING + arrived, ()));
    }
}
