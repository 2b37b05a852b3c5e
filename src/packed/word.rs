//! A state in one atomic word.
//!
//! Guava keeps a next free ticket and stored permits; juju keeps a balance and the time of the
//! last refill. Either pair is one instant, the *ticket*: the time by which everything granted so
//! far has been earned. A ticket in the past is a balance, and one in the future is a debt.
//!
//! A ticket means something only together with the settings that it is counted in. So the word
//! holds the ticket XORed with a *mask* that each version of the settings has:
//!
//! ```text
//! bit 63       the version's parity, which says which copy of the settings to read
//! bits 48-62   zero, so that a sealed word reads above NEVER under every mask
//! bits 0-47    a hash of the version: a thread that stalls through two changes loses its CAS
//! ```

use super::params::Params;
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicU64, AtomicU128};
use crate::time::{NEVER, Ticks};

/// Everything that taking permits changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct State {
    pub(crate) ticket: Ticks,
    /// Zero for all policies but `WarmingUp`, so that they fit in 64 bits.
    pub(crate) warmth: u64,
}

impl State {
    #[inline(always)]
    pub(crate) const fn at(ticket: Ticks) -> Self {
        Self { ticket, warmth: 0 }
    }
}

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
    #[cfg(feature = "keyed")]
    pub(crate) const SEALED: Self = Self(State::at(u64::MAX));

    #[inline(always)]
    pub(crate) fn new(state: State, mask: u64) -> Self {
        Self(State { ticket: state.ticket ^ mask, ..state })
    }

    /// XORs 48 bits of `salt` into it, or out again. A sealed word stays sealed.
    #[cfg(feature = "keyed")]
    #[inline(always)]
    pub(crate) fn salted(self, salt: u64) -> Self {
        Self::new(self.0, salt >> 16)
    }

    #[inline(always)]
    pub(crate) fn is_sealed(self) -> bool {
        self.0.ticket >> 48 == 0xffff
    }

    #[inline(always)]
    pub(super) fn has_odd_version(self) -> bool {
        self.0.ticket >> 63 == 1
    }

    /// The state, unless the word is sealed, or has the mask of the version before or after.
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

    /// [`replace`](Self::replace), for a step that has `forgotten` how long the limit was full.
    #[inline(always)]
    fn commit(
        &self,
        old: Masked,
        new: State,
        mask: u64,
        _forgotten: impl FnOnce() -> Ticks,
    ) -> bool {
        self.replace(old, Masked::new(new, mask))
    }

    /// The settings that its state is under, given the engine's.
    #[inline(always)]
    fn adapt(&self, params: Params) -> Params {
        params
    }

    /// Whether [`adapt`](Self::adapt) gives it a mask that isn't a version's.
    #[inline(always)]
    fn has_own_mask(&self) -> bool {
        false
    }

    /// Tells it from other words.
    #[inline(always)]
    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// Seals it, and returns what it held.
    #[cfg(feature = "keyed")]
    fn seal(&self) -> Masked {
        super::cas::until_won(|| Some(self.load()).filter(|&old| self.replace(old, Masked::SEALED)))
    }
}

/// A word that is the atomic itself, and not a view of one.
pub(crate) trait OwnedWord: Word {
    fn new(value: Masked) -> Self;
    /// Writes a sealed word. It releases, as `replace` does.
    #[cfg(feature = "keyed")]
    fn store(&self, value: Masked);
}

/// Stands for the word that a holder doesn't have.
#[cfg(feature = "keyed")]
pub(crate) struct Sealed;

#[cfg(feature = "keyed")]
impl Word for Sealed {
    #[inline(always)]
    fn load(&self) -> Masked {
        Masked::SEALED
    }

    #[inline(always)]
    fn replace(&self, _: Masked, _: Masked) -> bool {
        false
    }
}

/// The ticket alone.
#[derive(Debug)]
pub(crate) struct State64(AtomicU64);

impl OwnedWord for State64 {
    #[inline]
    fn new(value: Masked) -> Self {
        Self(AtomicU64::new(value.0.ticket))
    }

    #[cfg(feature = "keyed")]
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

/// The ticket and the warmth of a warm-up.
#[derive(Debug)]
pub(crate) struct State128(AtomicU128);

impl State128 {
    #[inline]
    fn pack(Masked(state): Masked) -> u128 {
        (u128::from(state.warmth) << 64) + u128::from(state.ticket)
    }
}

impl OwnedWord for State128 {
    fn new(value: Masked) -> Self {
        Self(AtomicU128::new(Self::pack(value)))
    }

    #[cfg(feature = "keyed")]
    fn store(&self, value: Masked) {
        self.0.store(Self::pack(value), Release);
    }
}

impl Word for State128 {
    #[inline]
    fn load(&self) -> Masked {
        let packed = self.0.load(Acquire);
        Masked(State { ticket: packed as u64, warmth: (packed >> 64) as u64 })
    }

    #[inline]
    fn replace(&self, old: Masked, new: Masked) -> bool {
        let (old, new) = (Self::pack(old), Self::pack(new));
        (self.0.compare_exchange_weak(old, new, Release, Relaxed)).is_ok()
    }
}
