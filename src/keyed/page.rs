//! One page of a table: slots that are read without a lock, and rearranged under one.
//!
//! A slot is a tag and a word. The tag is the key's hash, mixed with its own policy if it has one.
//! A key lives in its home line or, if that was full, in the next with room.
//!
//! To move or remove a key, the lock's holder first seals its word by CAS. So a charge either lands
//! before and moves with it, or fails, and its caller then asks under the lock.

use std::collections::BTreeMap;

use super::record::{Occupant, Record};
use crate::packed::{Masked, OwnedWord, Word};
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicU64, Mutex, MutexGuard, lock};

pub(super) const SLOTS_PER_LINE: usize = 4;
const EMPTY: u64 = 0;

/// One cache line, for the policies whose state has 64 bits.
#[repr(align(64))]
struct Line<W> {
    tags: [AtomicU64; SLOTS_PER_LINE],
    words: [W; SLOTS_PER_LINE],
}

impl<W> Line<W> {
    #[inline(always)]
    fn tags(&self) -> [u64; SLOTS_PER_LINE] {
        // Pairs with the store of a tag: the word that is loaded next is that key's, or sealed.
        [0, 1, 2, 3].map(|slot| self.tags[slot].load(Acquire))
    }
}

/// Without a branch for each slot, which would be mispredicted for most keys.
#[inline(always)]
fn position(tags: [u64; SLOTS_PER_LINE], tag: u64) -> Option<usize> {
    let matches = (0..SLOTS_PER_LINE).fold(0, |bits, it| bits | u32::from(tags[it] == tag) << it);
    (matches != 0).then_some(matches.trailing_zeros() as usize % SLOTS_PER_LINE)
}

pub(super) struct Page<W> {
    lines: Box<[Line<W>]>,
    details: Box<Mutex<Details>>,
}

/// What only the lock's holder needs.
#[derive(Default)]
pub(super) struct Details {
    /// The page has the keys whose hashes end in this many bits of its index.
    pub(super) depth: u32,
    pub(super) len: usize,
    /// By slot, for the keys that need more than a word. Empty until there is one.
    records: Vec<Option<Box<Record>>>,
    /// Keys that were paused when it had no slot for them. Empty while it can still be split.
    pub(super) annex: BTreeMap<u64, Record>,
    /// The limit that keys share if they find no room here.
    pub(super) overflow: Option<Record>,
    /// The latest age at which a key that was forgotten had refilled. If the clock steps back to
    /// before then, an unknown key may not be full after all.
    pub(super) refilled_by: std::time::Duration,
}

/// A slot's word as one key sees it: sealed if the slot has gone to another.
///
/// The word is stored XORed with the tag. Otherwise a stalled taker could charge the slot's next
/// key, if that happened to have the same state.
pub(super) struct Slot<'a, W> {
    tag: u64,
    stored_tag: &'a AtomicU64,
    word: &'a W,
}

impl<W> Copy for Slot<'_, W> {}

impl<W> Clone for Slot<'_, W> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<W: Word> Word for Slot<'_, W> {
    #[inline(always)]
    fn load(&self) -> Masked {
        let stored = self.word.load();
        // A later key's tag is stored before its word, which the load above has acquired.
        match self.stored_tag.load(Relaxed) == self.tag {
            true => stored.salted(self.tag),
            false => Masked::SEALED,
        }
    }

    #[inline(always)]
    fn replace(&self, old: Masked, new: Masked) -> bool {
        self.word.replace(old.salted(self.tag), new.salted(self.tag))
    }

    #[inline(always)]
    fn address(&self) -> usize {
        self.word.address()
    }
}

impl<W: OwnedWord> Page<W> {
    pub(super) fn new(lines: usize, depth: u32) -> Self {
        let line = |_| Line {
            tags: std::array::from_fn(|_| AtomicU64::new(EMPTY)),
            words: std::array::from_fn(|_| W::new(Masked::SEALED)),
        };
        let details = Box::new(Mutex::new(Details { depth, ..Details::default() }));
        Self { lines: (0..lines).map(line).collect(), details }
    }

    /// By the top bits of the hash, as the bottom ones choose the page.
    #[inline(always)]
    fn home(&self, key: u64) -> usize {
        (((key >> 32) * self.lines.len() as u64) >> 32) as usize
    }

    #[inline(always)]
    fn next(&self, line: usize) -> usize {
        if line + 1 == self.lines.len() { 0 } else { line + 1 }
    }

    /// The slot with `tag`. It can miss a key while the page is being rearranged.
    #[inline(always)]
    pub(super) fn find(&self, key: u64, tag: u64) -> Option<Slot<'_, W>> {
        let mut index = self.home(key);
        for _ in 0..self.lines.len() {
            let line = self.lines.get(index)?;
            let tags = line.tags();
            if let Some(slot) = position(tags, tag) {
                return Some(Slot { tag, stored_tag: &line.tags[slot], word: &line.words[slot] });
            }
            if tags.contains(&EMPTY) {
                break;
            }
            index = self.next(index);
        }
        None
    }

    pub(super) fn lock(&self) -> LockedPage<'_, W> {
        LockedPage { page: self, details: lock(&self.details) }
    }
}

/// The right to add, move and remove a page's keys. Slots are named by their index.
pub(super) struct LockedPage<'a, W> {
    page: &'a Page<W>,
    pub(super) details: MutexGuard<'a, Details>,
}

impl<'a, W: OwnedWord> LockedPage<'a, W> {
    pub(super) fn slot_count(&self) -> usize {
        self.page.lines.len() * SLOTS_PER_LINE
    }

    #[inline]
    pub(super) fn slot(&self, index: usize) -> Slot<'a, W> {
        let (line, slot) = (&self.page.lines[index / SLOTS_PER_LINE], index % SLOTS_PER_LINE);
        Slot {
            tag: line.tags[slot].load(Relaxed),
            stored_tag: &line.tags[slot],
            word: &line.words[slot],
        }
    }

    #[inline]
    pub(super) fn record(&self, index: usize) -> Option<&Record> {
        self.details.records.get(index)?.as_deref()
    }

    pub(super) fn take_record(&mut self, index: usize) -> Option<Box<Record>> {
        self.details.records.get_mut(index)?.take()
    }

    /// The key in a slot, if there is one.
    #[inline]
    pub(super) fn key(&self, index: usize) -> Option<u64> {
        let tag = self.slot(index).tag;
        (tag != EMPTY).then(|| self.record(index).map_or(tag, |record| record.key))
    }

    /// The slot that has `key`, under whatever policy, or else the one that it would get.
    #[inline]
    pub(super) fn search(&self, key: u64) -> Result<usize, usize> {
        let (mut line, has_records) = (self.page.home(key), !self.details.records.is_empty());
        loop {
            let (first, tags) = (line * SLOTS_PER_LINE, self.page.lines[line].tags());
            let found = match has_records {
                true => (0..SLOTS_PER_LINE).find(|slot| self.key(first + slot) == Some(key)),
                false => position(tags, key),
            };
            if let Some(slot) = found {
                return Ok(first + slot);
            }
            // A page is never quite full, so this ends.
            if let Some(slot) = position(tags, EMPTY) {
                return Err(first + slot);
            }
            line = self.page.next(line);
        }
    }

    /// Puts `occupant` in a slot that is empty, or is its own and sealed.
    #[inline]
    pub(super) fn put(&mut self, index: usize, occupant: Occupant) {
        let (Occupant { tag, word, record }, slot) = (occupant, self.slot(index));
        self.details.len += usize::from(slot.tag == EMPTY);
        if record.is_some() {
            let count = self.slot_count();
            self.details.records.resize_with(count, || None);
            self.details.records[index] = record;
        }
        slot.stored_tag.store(tag, Release);
        slot.word.store(word.salted(tag));
    }

    /// Empties a slot whose word is sealed. Keys behind it are out of reach until [`close_gaps`].
    ///
    /// [`close_gaps`]: Self::close_gaps
    pub(super) fn clear(&mut self, index: usize) -> Option<Box<Record>> {
        self.slot(index).stored_tag.store(EMPTY, Release);
        self.details.len -= 1;
        self.take_record(index)
    }

    /// Moves the key in a slot to the page `to`.
    pub(super) fn move_out(&mut self, index: usize, key: u64, to: &mut LockedPage<'_, W>) {
        let occupant = self.take_out(index);
        let (Ok(free) | Err(free)) = to.search(key);
        to.put(free, occupant);
    }

    fn take_out(&mut self, index: usize) -> Occupant {
        let slot = self.slot(index);
        Occupant { tag: slot.tag, word: slot.seal(), record: self.clear(index) }
    }

    /// A line with room, so one that no search passes through.
    pub(super) fn open_line(&self) -> usize {
        (0..self.slot_count()).find(|&index| self.key(index).is_none()).unwrap_or(0)
            / SLOTS_PER_LINE
    }

    /// Moves each key that has a gap between it and its home line into that gap.
    ///
    /// One round is enough, as it starts after a line that was open before the gaps were made.
    pub(super) fn close_gaps(&mut self, open_line: usize) {
        let start = (open_line + 1) * SLOTS_PER_LINE;
        for index in (start..self.slot_count()).chain(0..start) {
            if let Some(key) = self.key(index)
                && self.page.home(key) != index / SLOTS_PER_LINE
                && let Err(gap) = self.search(key)
            {
                let occupant = self.take_out(index);
                self.put(gap, occupant);
            }
        }
    }
}
