//! The CAS loop, and every memory ordering of the core.

use std::array;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::rules::State;
use crate::sync::{AtomicU64, AtomicU128, fence};
use crate::terms::Terms;

/// A `Copy` value in one atomic word.
pub(crate) trait Word<V = State> {
    fn new(value: V) -> Self;
    fn load(&self) -> V;
    /// Swaps `old` for `new`, unless the word has changed. May fail spuriously.
    fn replace(&self, old: V, new: V) -> bool;
}

// For a `State`, `load` acquires and `replace` releases, so whoever sees a state then reads a clock
// and terms at least as new as those that it was computed from. Otherwise a caller could be refused
// on an old time for a ticket that another thread has just brought up to date.

/// The ticket alone.
#[derive(Debug)]
pub(crate) struct Narrow(AtomicU64);

impl Word for Narrow {
    fn new(state: State) -> Self {
        Self(AtomicU64::new(state.ticket))
    }

    #[inline(always)]
    fn load(&self) -> State {
        State::at(self.0.load(Acquire))
    }

    #[inline(always)]
    fn replace(&self, old: State, new: State) -> bool {
        let (old, new) = (old.ticket, new.ticket);
        (self.0.compare_exchange_weak(old, new, Release, Relaxed)).is_ok()
    }
}

/// The ticket and the coolness.
#[derive(Debug)]
pub(crate) struct Wide(AtomicU128);

impl Wide {
    #[inline]
    fn pack(state: State) -> u128 {
        (u128::from(state.coolness) << 64) + u128::from(state.ticket)
    }
}

impl Word for Wide {
    fn new(state: State) -> Self {
        Self(AtomicU128::new(Self::pack(state)))
    }

    #[inline]
    fn load(&self) -> State {
        let packed = self.0.load(Acquire);
        let (ticket, coolness) = (packed as u64, (packed >> 64) as u64);
        State { ticket, coolness }
    }

    #[inline]
    fn replace(&self, old: State, new: State) -> bool {
        let (old, new) = (Self::pack(old), Self::pack(new));
        (self.0.compare_exchange_weak(old, new, Release, Relaxed)).is_ok()
    }
}

/// Moves `word` to the value that `decide` returns, and returns its answer.
///
/// `decide` runs after the word is loaded and again after each lost race, so it must have no side
/// effects. If it returns the value that it was given, nothing is written.
#[inline(always)]
pub(crate) fn update<V: Copy + Eq, T>(
    word: &impl Word<V>,
    decide: impl Fn(V) -> (V, T) + Copy,
) -> T {
    match attempt(word, decide) {
        Some(answer) => answer,
        None => retry(word, decide),
    }
}

/// One round of [`update`]: `None` if it lost a race.
#[inline(always)]
pub(crate) fn attempt<V: Copy + Eq, T>(
    word: &impl Word<V>,
    decide: impl Fn(V) -> (V, T),
) -> Option<T> {
    let old = word.load();
    let (new, answer) = decide(old);
    (new == old || word.replace(old, new)).then_some(answer)
}

/// [`update`] for a caller that has just lost a race.
///
/// It stands back, so that the winner gets a run of calls out of its own cache. Then it tries a few
/// times in a row, because even a lost CAS brings the cache line here. So busy threads take turns,
/// where a backoff that grows with each loss would starve the loser.
#[cold]
#[inline(never)]
pub(crate) fn retry<V: Copy + Eq, T>(
    word: &impl Word<V>,
    decide: impl Fn(V) -> (V, T) + Copy,
) -> T {
    /// About 400 ns. Each further pause buys less throughput, and adds to the tail latency.
    const PAUSES: u32 = 20;
    /// Fewer leave a slow thread less of the grants, most of all under `WarmingUp`.
    const TRIES: u32 = 4;
    loop {
        (0..PAUSES).for_each(|_| std::hint::spin_loop());
        if let Some(answer) = (0..TRIES).find_map(|_| attempt(word, decide)) {
            return answer;
        }
    }
}

/// [`Terms`] that one writer at a time replaces whole, without ever holding up a reader.
///
/// There are two copies, and the version's parity directs readers to the one that isn't being
/// written. A reader starts again only if the writer has moved on. A write ends on the first copy,
/// so that the hot path finds it at a fixed address.
#[derive(Debug)]
pub(crate) struct LiveTerms {
    version: AtomicU64,
    copies: [[AtomicU64; Terms::WORDS]; 2],
}

impl LiveTerms {
    pub(crate) fn new(terms: Terms) -> Self {
        Self {
            version: AtomicU64::new(0),
            copies: array::from_fn(|_| terms.to_words().map(AtomicU64::new)),
        }
    }

    #[inline]
    pub(crate) fn load(&self) -> Terms {
        loop {
            let version = self.version();
            if let Some(terms) = self.read(version, version as usize % 2, Terms::WORDS) {
                return terms;
            }
        }
    }

    /// The terms, unless they are being written. `for_one` leaves out what that doesn't need.
    #[inline(always)]
    pub(crate) fn try_load(&self, for_one: bool) -> Option<Terms> {
        let version = self.version();
        match (version % 2, for_one) {
            (0, true) => self.read(version, 0, Terms::WORDS_FOR_ONE),
            (0, false) => self.read(version, 0, Terms::WORDS),
            _ => None,
        }
    }

    #[inline(always)]
    fn version(&self) -> u64 {
        // Pairs with the writer's store: the copy that this version names is complete.
        self.version.load(Acquire)
    }

    /// The first `count` words of `copy`, if `version` still stands afterwards.
    #[inline(always)]
    fn read(&self, version: u64, copy: usize, count: usize) -> Option<Terms> {
        let mut words = [0; Terms::WORDS];
        for (value, word) in words.iter_mut().zip(&self.copies[copy]).take(count) {
            *value = word.load(Relaxed);
        }
        // Pairs with the writer's fence: if a word was overwritten, the version has moved.
        fence(Acquire);
        (self.version.load(Relaxed) == version).then(|| Terms::from_words(words))
    }

    /// The caller holds the lock that orders writers.
    pub(crate) fn store(&self, terms: Terms) {
        for copy in self.copies.iter().rev() {
            fence(Release);
            for (word, value) in copy.iter().zip(terms.to_words()) {
                if word.load(Relaxed) != value {
                    word.store(value, Relaxed);
                }
            }
            self.version.store(self.version.load(Relaxed) + 1, Release);
        }
    }
}
