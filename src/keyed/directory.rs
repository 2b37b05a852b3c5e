//! The pages of a table, which grows by splitting one page at a time.
//!
//! A page has a range of hashes, and is listed at its start. Pages are never freed or moved, so
//! readers need no protection.

use std::sync::Arc;

use super::page::{Details, LockedPage, Page};
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicU64, Mutex, OnceLock, lock};

/// The pages of over 3 billion keys.
pub(super) const MOST_DEPTH: u32 = if cfg!(nextfree_loom) { 3 } else { 24 };

type List = Box<[OnceLock<Arc<Page>>]>;

pub(super) struct Directory {
    /// Which of the lists is the latest. Pairs with its store, after that list is complete. A reader
    /// of an older one finds a page without its key, and then asks again under that page's lock.
    depth: AtomicU64,
    /// The list of each depth has a place for each value of so many top bits of a hash.
    lists: [OnceLock<List>; MOST_DEPTH as usize + 1],
    /// Keeps a page from being added to a list that is being copied.
    writer: Mutex<()>,
}

#[inline(always)]
fn place(key: u64, depth: u64) -> usize {
    (key >> 32 >> (32 - depth)) as usize
}

impl Directory {
    pub(super) fn new() -> Self {
        let lists = std::array::from_fn(|_| OnceLock::new());
        Self { depth: AtomicU64::new(0), lists, writer: Mutex::new(()) }
    }

    /// `None` while the table has no page.
    #[inline(always)]
    pub(super) fn page_of(&self, key: u64) -> Option<&Page> {
        let depth = self.depth.load(Acquire);
        let (list, mut place) = (self.lists.get(depth as usize)?.get()?, place(key, depth));
        loop {
            match list.get(place)?.get() {
                Some(page) => return Some(page),
                // The start of the range that is twice as wide. The very first always has a page.
                None => place &= place - 1,
            }
        }
    }

    #[inline]
    pub(super) fn lock_page_of(&self, key: u64) -> LockedPage<'_> {
        loop {
            match self.page_of(key).map(Page::lock) {
                Some(page) if key <= page.last() => return page,
                // It was split meanwhile, and the key went with the other half.
                Some(_) => {}
                None => {
                    let first = || Arc::new(Page::new(Details::default())).into();
                    self.lists[0].get_or_init(|| Box::new([first()]));
                }
            }
        }
    }

    /// Moves the upper half of the range of `page` to a new page.
    pub(super) fn split(&self, page: &mut LockedPage<'_>) {
        page.depth += 1;
        let (first, depth, refilled_by) = (page.last() + 1, page.depth, page.refilled_by);
        let new = Arc::new(Page::new(Details { first, depth, refilled_by, ..Details::default() }));
        // Listed before it has its keys, but locked: whoever misses one waits for that.
        let mut upper = new.lock();
        self.add(first, depth.into(), &new);
        let leaving = Vec::from_iter(page.slots().map(|it| it.key()).filter(|&key| key >= first));
        // From the end, so that none of them moves into another's gap first.
        for key in leaving.into_iter().rev() {
            let slot = page.find(key).expect("it was just seen");
            upper.insert(key, page.remove(slot));
        }
        upper.counted = upper.len.min(page.counted);
        page.counted -= upper.counted;
        page.lightest.clear();
    }

    fn add(&self, first: u64, depth: u64, page: &Arc<Page>) {
        let _writer = lock(&self.writer);
        let latest = self.depth.load(Relaxed);
        let mut list = self.lists[latest as usize].get().expect("it has the page that is split");
        if depth > latest {
            let copy =
                |it: &OnceLock<_>| it.get().cloned().map_or_else(OnceLock::new, OnceLock::from);
            let doubled = || list.iter().flat_map(|it| [copy(it), OnceLock::new()]).collect();
            list = self.lists[depth as usize].get_or_init(doubled);
            self.depth.store(depth, Release);
        }
        list[place(first, depth.max(latest))].get_or_init(|| Arc::clone(page));
    }

    /// Calls `visit` with each page in turn, locked. A key that is there throughout is on just one
    /// of them, whichever are split meanwhile.
    pub(super) fn for_each_page(&self, mut visit: impl FnMut(&mut LockedPage<'_>)) {
        let mut next = Some(0);
        while let Some(first) = next {
            let mut page = self.lock_page_of(first);
            visit(&mut page);
            next = page.last().checked_add(1);
        }
    }
}
