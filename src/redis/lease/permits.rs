//! The permits of a lease. This needs only `sync`, so loom can check it without Redis.

use crate::sync::{AtomicU64, Ordering::Relaxed};

/// A count, which means something only under the settings whose tag is in its low 16 bits.
#[derive(Clone, Copy)]
pub(super) struct Permits(pub(super) u64);

impl Permits {
    pub(super) const MOST: u64 = u64::MAX >> 16;

    pub(super) fn new(tag: u16, count: u64) -> Self {
        Self((count.min(Self::MOST) << 16) + u64::from(tag))
    }

    pub(super) fn under(self, tag: u16) -> Option<u64> {
        (self.0 as u16 == tag).then_some(self.0 >> 16)
    }
}

/// The [`Permits`] that a replica has paid for ahead. Relaxed: the word stands alone.
#[derive(Default)]
pub(super) struct Held(AtomicU64);

impl Held {
    pub(super) fn under(&self, tag: u16) -> u64 {
        Permits(self.0.load(Relaxed)).under(tag).unwrap_or(0)
    }

    /// Takes from `least` to `most` of them, or none.
    #[inline]
    pub(super) fn spend(&self, tag: u16, least: u64, most: u64) -> Option<u64> {
        let rest = |held: u64| (held >= least).then(|| held.saturating_sub(most));
        self.update(tag, rest).map(|held| held.min(most))
    }

    pub(super) fn add(&self, tag: u16, permits: u64) {
        self.update(tag, |held| Some(held.saturating_add(permits)));
    }

    pub(super) fn forget(&self) {
        self.0.store(0, Relaxed);
    }

    /// Returns what was held, unless `change` declines.
    #[inline]
    fn update(&self, tag: u16, change: impl Fn(u64) -> Option<u64>) -> Option<u64> {
        let held = |word| Permits(word).under(tag).unwrap_or(0);
        let step = |word| Some(Permits::new(tag, change(held(word))?).0);
        self.0.fetch_update(Relaxed, Relaxed, step).ok().map(held)
    }
}
