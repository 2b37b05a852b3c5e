//! Settings that one writer at a time replaces whole, without ever holding up a reader.

use std::array;

use crate::algorithm::Params;
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicU64, fence};

/// There are two copies, and the sequence number's parity directs readers to the one that isn't
/// being written. A reader starts again only if the writer has moved on. A write ends on the first
/// copy, so that the hot path finds it at a fixed address, in the same cache line as the number.
#[derive(Debug)]
#[repr(C, align(64))]
pub(super) struct AtomicParams {
    sequence: AtomicU64,
    copies: [[AtomicU64; Params::WORDS]; 2],
}

/// The first half of a read. Whatever is loaded between the halves belongs to the same settings.
#[derive(Clone, Copy)]
pub(super) struct Sequence(u64);

impl AtomicParams {
    pub(super) fn new(params: Params) -> Self {
        let copies = array::from_fn(|_| params.to_words().map(AtomicU64::new));
        Self { sequence: AtomicU64::new(0), copies }
    }

    #[inline(always)]
    pub(super) fn begin(&self) -> Sequence {
        // Pairs with the writer's store: the copy that this number names is complete.
        Sequence(self.sequence.load(Acquire))
    }

    /// The first `words` of the settings, unless they have changed since `begun`. The rest are zero.
    #[inline(always)]
    pub(super) fn finish(&self, begun: Sequence, words: usize) -> Option<Params> {
        self.read(begun.0, begun.0 as usize % 2, words)
    }

    /// [`finish`](Self::finish) for the hot path, which also gives up while a write is under way.
    #[inline(always)]
    pub(super) fn finish_if_settled(&self, begun: Sequence, words: usize) -> Option<Params> {
        // An odd number has moved on from the even one before it, so one comparison checks both.
        self.read(begun.0 & !1, 0, words)
    }

    #[inline(always)]
    fn read(&self, sequence: u64, copy: usize, count: usize) -> Option<Params> {
        let mut words = [0; Params::WORDS];
        for (value, word) in words.iter_mut().zip(&self.copies[copy]).take(count) {
            *value = word.load(Relaxed);
        }
        // Pairs with the writer's fence: if a word was overwritten, the number has moved.
        fence(Acquire);
        (self.sequence.load(Relaxed) == sequence).then(|| Params::from_words(words))
    }

    /// The caller holds the lock that orders writers.
    pub(super) fn store(&self, params: Params) {
        for copy in self.copies.iter().rev() {
            fence(Release);
            for (word, value) in copy.iter().zip(params.to_words()) {
                if word.load(Relaxed) != value {
                    word.store(value, Relaxed);
                }
            }
            self.sequence.store(self.sequence.load(Relaxed) + 1, Release);
        }
    }
}
