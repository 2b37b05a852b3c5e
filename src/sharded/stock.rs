//! A few permits that were paid for ahead, and can be spent without a clock.

use std::sync::atomic::Ordering::Relaxed;

use crate::atomic::{Word, attempt, update};
use crate::sync::AtomicU64;

/// Set while one thread moves permits between this stock and the central bucket. Until it is done
/// nothing else is added, so the stock and the permits in flight together stay within one batch.
const MOVING: u64 = 1 << 63;

/// The number of permits, and [`MOVING`].
#[derive(Debug)]
pub(super) struct Stock(AtomicU64);

/// Relaxed throughout: a count publishes nothing but itself, and only a CAS changes it.
impl Word<u64> for Stock {
    fn new(permits: u64) -> Self {
        Self(AtomicU64::new(permits))
    }

    #[inline(always)]
    fn load(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    fn replace(&self, old: u64, new: u64) -> bool {
        self.0.compare_exchange_weak(old, new, Relaxed, Relaxed).is_ok()
    }
}

impl Stock {
    #[inline]
    pub(super) fn permits(&self) -> u64 {
        self.load() & !MOVING
    }

    /// Whether it took `permits`, or `None` if another thread is using this stock too.
    #[inline(always)]
    pub(super) fn spend(&self, permits: u64) -> Option<bool> {
        attempt(self, |word| match word & !MOVING >= permits {
            true => (word - permits, true),
            false => (word, false),
        })
    }

    /// Adds as many of `permits` as fit in `batch`, and returns the rest.
    pub(super) fn put_back(&self, permits: u64, batch: u64) -> u64 {
        update(self, |word| {
            let kept = batch.saturating_sub(word).min(permits);
            (word + kept, permits - kept)
        })
    }

    /// Fills up to `batch`, with as many as `draw` gets of those that it is asked for.
    pub(super) fn fill(&self, batch: u64, draw: impl FnOnce(u64) -> u64) {
        let room = update(self, |word| match batch.saturating_sub(word) {
            0 => (word, 0),
            room => (word + MOVING, room),
        });
        if room > 0 {
            self.finish_moving(draw(room));
        }
    }

    /// Hands at most `most` permits to `deposit`, and returns how many.
    pub(super) fn drain(&self, most: u64, deposit: impl FnOnce(u64)) -> u64 {
        let drained = update(self, |word| match word.min(most) {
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
        update(self, |word| (word - MOVING + arrived, ()));
    }
}
