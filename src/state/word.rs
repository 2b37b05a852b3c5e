//! A state in one atomic word.
//!
//! A ticket means something only together with the settings that it is counted in. So the word
//! holds the ticket XORed with a *mask* that each version of the settings has:
//!
//! ```text
//! bit 63       the version's parity: under the next version's mask, the ticket reads above NEVER
//! bits 48-62   zero, so that a sealed word reads above NEVER under every mask
//! bits 0-47    a hash of the version: a thread that stalls through two changes loses its CAS
//! ```

use super::cas::until_won;
use crate::algorithm::State;
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicU64, AtomicU128};
use crate::time::NEVER;

/// The mask of a `version` of the settings.
pub(crate) fn mask(version: u64) -> u64 {
    /// 2^64 over the golden ratio, whose multiples are spread evenly.
    const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;
    (version << 63) | (version.wrapping_mul(SPREAD) >> 16)
}

/// What a word holds: a [`State`] under a mask.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Masked(State);

impl Masked {
    /// A word that is no longer in use. Nothing can be charged to it.
    pub(crate) const SEALED: Self = Self(State::at(u64::MAX));

    #[inline(always)]
    pub(crate) fn new(state: State, mask: u64) -> Self {
        Self(State { ticket: state.ticket ^ mask, ..state })
    }

    /// XORs 48 bits of `salt` into it, or out again. A sealed word stays sealed.
    #[inline(always)]
    pub(crate) fn salted(self, salt: u64) -> Self {
        Self::new(self.0, salt >> 16)
    }

    #[inline(always)]
    pub(crate) fn is_sealed(self) -> bool {
        self.0.ticket >> 48 == 0xffff
    }

    /// The state, unless the word is sealed or has the mask of the version before.
    #[inline(always)]
    pub(crate) fn under(self, mask: u64) -> Option<State> {
        let ticket = self.0.ticket ^ mask;
        (ticket <= NEVER).then_some(State { ticket, ..self.0 })
    }
}

/// `load` acquires and `replace` releases, so whoever sees a state then reads a clock and settings
/// at least as new as those that it was computed from. Otherwise a caller could be refused on an
/// old time for a ticket that another thread has just brought up to date.
pub(crate) trait Word {
    fn load(&self) -> Masked;
    /// Swaps `old` for `new`, unless the word has changed. May fail spuriously.
    fn replace(&self, old: Masked, new: Masked) -> bool;

    /// Tells it from other words.
    #[inline(always)]
    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// Seals it, and returns what it held.
    fn seal(&self) -> Masked {
        until_won(|| Some(self.load()).filter(|&old| self.replace(old, Masked::SEALED)))
    }
}

/// A word that is the atomic itself, and not a view of one.
pub(crate) trait OwnedWord: Word {
    fn new(value: Masked) -> Self;
    /// Writes a sealed word. It releases, as `replace` does.
    fn store(&self, value: Masked);
}

/// The ticket alone.
#[derive(Debug)]
pub(crate) struct State64(AtomicU64);

impl OwnedWord for State64 {
    #[inline]
    fn new(value: Masked) -> Self {
        Self(AtomicU64::new(value.0.ticket))
    }

    #[inline]
    fn store(&self, value: Masked) {
        self.0.store(value.0.ticket, Release);
    }
}

impl Word for State64 {
    #[inline(always)]
    fn load(&self) -> Masked {
        Masked(State::at(self.0.load(Acquire)))
    }

    #[inline(always)]
    fn replace(&self, old: Masked, new: Masked) -> bool {
        let (old, new) = (old.0.ticket, new.0.ticket);
        (self.0.compare_exchange_weak(old, new, Release, Relaxed)).is_ok()
    }
}

/// The ticket and the coolness of a warm-up.
#[derive(Debug)]
pub(crate) struct State128(AtomicU128);

impl State128 {
    #[inline]
    fn pack(Masked(state): Masked) -> u128 {
        (u128::from(state.coolness) << 64) + u128::from(state.ticket)
    }
}

impl OwnedWord for State128 {
    fn new(value: Masked) -> Self {
        Self(AtomicU128::new(Self::pack(value)))
    }

    fn store(&self, value: Masked) {
        self.0.store(Self::pack(value), Release);
    }
}

impl Word for State128 {
    #[inline]
    fn load(&self) -> Masked {
        let packed = self.0.load(Acquire);
        Masked(State { ticket: packed as u64, coolness: (packed >> 64) as u64 })
    }

    #[inline]
    fn replace(&self, old: Masked, new: Masked) -> bool {
        let (old, new) = (Self::pack(old), Self::pack(new));
        (self.0.compare_exchange_weak(old, new, Release, Relaxed)).is_ok()
    }
}
