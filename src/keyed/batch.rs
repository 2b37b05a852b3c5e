//! Tries on many keys, whose cache misses overlap.

use super::handle::{Handle, Own};
use super::table::Table;
use crate::account::Account;
use crate::error::Denied;

/// About as many misses as a core can have under way.
const AHEAD: usize = 32;

/// Fetches the lines of the next keys together, and takes for each when its result is asked for.
pub(super) struct Each<'a, I> {
    table: &'a Table,
    /// Hashes, with their permits.
    pairs: std::iter::Fuse<I>,
    ahead: [(u64, u64); AHEAD],
    /// The part of `ahead` that has yet to be tried.
    untried: std::ops::Range<usize>,
}

impl<'a, I: Iterator<Item = (u64, u64)>> Each<'a, I> {
    #[inline]
    pub(super) fn new(table: &'a Table, pairs: I) -> Self {
        Self { table, pairs: pairs.fuse(), ahead: [(0, 0); AHEAD], untried: 0..0 }
    }

    fn fetch(&mut self) {
        let count = self.ahead.iter_mut().zip(&mut self.pairs).map(|(it, pair)| *it = pair).count();
        self.untried = 0..count;
        // In a short loop of its own, as safe code can only prefetch by loading.
        let touch = |&(key, _): &(u64, u64)| Some(self.table.pages.page_of(key)?.touch(key));
        std::hint::black_box(
            self.ahead[..count].iter().filter_map(touch).fold(0, |all, it| all ^ it),
        );
    }
}

impl<I: Iterator<Item = (u64, u64)>> Iterator for Each<'_, I> {
    type Item = Result<(), Denied>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.untried.is_empty() {
            self.fetch();
        }
        let (key, permits) = self.ahead[self.untried.next()? % AHEAD];
        let handle = Handle { table: self.table, key, own: Own::NONE };
        Some(match permits {
            0 => Ok(()),
            _ => handle.try_take(permits, &mut Default::default()).map(drop),
        })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let ((least, most), ahead) = (self.pairs.size_hint(), self.untried.len());
        (least.saturating_add(ahead), most.and_then(|it| it.checked_add(ahead)))
    }
}
