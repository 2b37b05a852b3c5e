//! Settings that one writer at a time replaces whole, without ever holding up a reader.
//!
//! There are two copies, for the even and the odd versions, and each word says by its top bit which
//! one it is counted in. A writer fills the copy that no word is using, and then converts the words,
//! each in one CAS. Until then takers go on under the old settings, so nobody waits for the writer.

use super::params::{COMMON_WORDS, HOT_WORDS, OWN_WORDS, Params, WORDS};
use super::word::{Masked, mask};
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicU64, OnceLock, fence};

type Words = [AtomicU64; WORDS];

#[repr(C)]
pub(crate) struct Live {
    /// Twice the latest version, plus one while the next is being written.
    sequence: AtomicU64,
    even: Words,
    /// Most limiters never change.
    odd: OnceLock<Box<Words>>,
}

/// The first half of a read. A word that is loaded between the halves finds its own settings.
#[derive(Clone, Copy)]
pub(super) struct Sequence(u64);

/// Which version of the settings to read.
#[derive(Clone, Copy)]
pub(super) enum Version {
    Latest,
    Of(Masked),
}

/// Which words of the settings to load. The rest read as zero.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub(super) all_common: bool,
    pub(super) own: usize,
}

impl Live {
    pub(super) fn new(params: Params) -> Self {
        let even = Params { mask: mask(0), ..params }.to_words().map(AtomicU64::new);
        Self { sequence: AtomicU64::new(0), even, odd: OnceLock::new() }
    }

    #[inline(always)]
    pub(super) fn begin(&self) -> Sequence {
        // Pairs with the writer's stores: the latest version is complete, and so is each
        // conversion from the one that is being overwritten.
        Sequence(self.sequence.load(Acquire))
    }

    /// The settings, unless a writer has moved since `begun`.
    #[inline(always)]
    pub(super) fn finish(
        &self,
        begun: Sequence,
        version: Version,
        wanted: Wanted,
    ) -> Option<Params> {
        let is_odd = match version {
            Version::Latest => begun.0 / 2 % 2 == 1,
            Version::Of(word) => word.has_odd_version(),
        };
        let copy = if is_odd { self.odd.get()? } else { &self.even };
        let common = if wanted.all_common { COMMON_WORDS } else { HOT_WORDS };
        let mut words = [0; WORDS];
        for index in 0..WORDS {
            if index < common || (COMMON_WORDS..COMMON_WORDS + wanted.own).contains(&index) {
                words[index] = copy[index].load(Relaxed);
            }
        }
        // Pairs with the writer's fence: if a word was overwritten, the number has moved.
        fence(Acquire);
        (self.sequence.load(Relaxed) == begun.0).then(|| Params::from_words(words))
    }

    /// The latest settings, with the first `own` of the flavor's words.
    #[inline(always)]
    pub(crate) fn latest(&self, own: usize) -> Params {
        self.read(Version::Latest, own)
    }

    /// The settings that `word` is counted in. The caller keeps it from being converted meanwhile.
    #[cfg(feature = "keyed")]
    pub(crate) fn of(&self, word: Masked) -> Params {
        self.read(Version::Of(word), OWN_WORDS)
    }

    #[inline(always)]
    fn read(&self, version: Version, own: usize) -> Params {
        loop {
            let wanted = Wanted { all_common: true, own: own.min(OWN_WORDS) };
            if let Some(params) = self.finish(self.begin(), version, wanted) {
                return params;
            }
        }
    }

    /// Makes `params` the latest version, and returns them with its mask.
    ///
    /// The caller holds the lock that orders writers, and converts every word before it lets go.
    pub(crate) fn publish(&self, params: Params) -> Params {
        let version = self.sequence.load(Relaxed) / 2 + 1;
        let params = Params { mask: mask(version), ..params };
        let copy = match version % 2 {
            0 => &self.even,
            _ => self.odd.get_or_init(|| Box::new(params.to_words().map(AtomicU64::new))),
        };
        self.sequence.store(2 * version - 1, Release);
        fence(Release);
        for (word, value) in copy.iter().zip(params.to_words()) {
            if word.load(Relaxed) != value {
                word.store(value, Relaxed);
            }
        }
        self.sequence.store(2 * version, Release);
        params
    }
}
