//! The pages of a table, which grows by splitting one page at a time.
//!
//! A key belongs to the page whose index is the longest ending of its hash. Pages are never freed
//! or moved, so readers need no protection, and no call does more than one page's work.

use super::page::{LockedPage, Page, SLOTS_PER_LINE};
use crate::packed::OwnedWord;
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicU64, OnceLock};

/// With two slots for each, a page of this many keys or half as many never fills up by chance.
const MOST_KEYS_PER_PAGE: usize = if cfg!(nextfree_loom) { 2 } else { 256 };
/// The pages of 4 billion keys.
const MOST_DEPTH: u32 = 24;

type Level<W> = Box<[OnceLock<Page<W>>]>;

pub(super) struct Directory<W> {
    /// Level `n` has the pages whose index has `n` bits.
    levels: [OnceLock<Level<W>>; MOST_DEPTH as usize + 1],
    /// The bits of a hash that the deepest page goes by. Relaxed: a reader that sees too few finds
    /// an older page without the key, and then asks again under that page's lock.
    mask: AtomicU64,
    max_depth: u32,
    lines_per_page: usize,
    has_room: bool,
}

impl<W: OwnedWord> Directory<W> {
    pub(super) fn new(max_keys: usize) -> Self {
        let pages = max_keys.div_ceil(MOST_KEYS_PER_PAGE).min(1 << MOST_DEPTH).next_power_of_two();
        let keys_per_page = max_keys.div_ceil(pages).clamp(1, MOST_KEYS_PER_PAGE);
        Self {
            levels: std::array::from_fn(|_| OnceLock::new()),
            mask: AtomicU64::new(0),
            max_depth: pages.ilog2(),
            lines_per_page: (2 * keys_per_page).div_ceil(SLOTS_PER_LINE),
            has_room: max_keys > 0,
        }
    }

    /// Whether keys may have slots at all.
    pub(super) fn has_room(&self) -> bool {
        self.has_room
    }

    /// The level of the page at `index`, and its place there.
    #[inline(always)]
    fn locate(index: usize) -> (usize, usize) {
        let level = (2 * index + 1).ilog2() as usize;
        (level, index - ((1 << level) >> 1))
    }

    #[inline(always)]
    fn page(&self, index: usize) -> Option<&Page<W>> {
        let (level, place) = Self::locate(index);
        self.levels.get(level)?.get()?.get(place)?.get()
    }

    /// The page of `key`, with its index. `None` while the table has none.
    #[inline(always)]
    pub(super) fn page_of(&self, key: u64) -> Option<(usize, &Page<W>)> {
        let mut mask = self.mask.load(Relaxed);
        loop {
            let index = (key & mask) as usize;
            match self.page(index) {
                Some(page) => return Some((index, page)),
                None if mask == 0 => return None,
                None => mask >>= 1,
            }
        }
    }

    /// Locks the page of `key`, and returns it with its index.
    #[inline]
    pub(super) fn lock_page_of(&self, key: u64) -> (usize, LockedPage<'_, W>) {
        loop {
            let first = || (0, self.add(0, || Page::new(self.lines_per_page, 0)));
            let (index, page) = self.page_of(key).unwrap_or_else(first);
            let page = page.lock();
            // Otherwise it was split meanwhile, and the key went with the other half.
            if (key & ((1 << page.details.depth) - 1)) as usize == index {
                return (index, page);
            }
        }
    }

    fn add(&self, index: usize, page: impl FnOnce() -> Page<W>) -> &Page<W> {
        let (level, place) = Self::locate(index);
        let vacancies = || (0..1 << level.saturating_sub(1)).map(|_| OnceLock::new()).collect();
        self.levels[level].get_or_init(vacancies)[place].get_or_init(page)
    }

    pub(super) fn can_split(&self, page: &LockedPage<'_, W>) -> bool {
        page.details.depth < self.max_depth
    }

    /// Moves the keys with a 1 in the next bit of their hash to a new page.
    pub(super) fn split(&self, index: usize, page: &mut LockedPage<'_, W>) {
        let bit = 1 << page.details.depth;
        page.details.depth += 1;
        let new = Page::new(self.lines_per_page, page.details.depth);
        let mut other_half = new.lock();
        other_half.details.refilled_by = page.details.refilled_by;
        for slot in 0..page.slot_count() {
            if let Some(key) = page.key(slot).filter(|key| key & bit != 0) {
                page.move_out(slot, key, &mut other_half);
            }
        }
        drop(other_half);
        self.add(index + bit as usize, || new);
        self.mask.fetch_or(2 * bit - 1, Relaxed);
    }

    /// Calls `visit` with each page in turn, locked.
    ///
    /// It misses no key that was there at the start: a split moves keys to a later page.
    pub(super) fn for_each_page(&self, mut visit: impl FnMut(&mut LockedPage<'_, W>)) {
        // Made if it isn't there, so that its lock orders this with the very first key.
        self.add(0, || Page::new(self.lines_per_page, 0));
        let indexes = (0..).take_while(|&index| index as u64 <= self.mask.load(Relaxed));
        indexes.filter_map(|index| self.page(index)).for_each(|page| visit(&mut page.lock()));
    }
}
