//! One page of a table: slots that are read without a lock, and rearranged under one.
//!
//! A slot is a tag, which is a key's hash with the number of its plan, and a word. A key lives in its home line or, if that was full, in the next
//! with room. To move or remove a key, the lock's holder first seals its word by CAS. So a charge
//! either lands before and moves with it, or fails, and its caller looks again.
//!
//! The word of a key that has a record is always sealed.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use super::common::Common;
use super::hash::NUMBER_BITS;
use super::open_key::{Copied, Occupant};
use super::record::{Record, Terms};
use crate::packed::{Masked, OwnedWord, State64, Word};
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{ArcSwapOption, AtomicU64, Mutex, MutexGuard, OnceLock, lock};

const SLOTS_PER_LINE: usize = if cfg!(nextfree_loom) { 2 } else { 4 };
const LINES: usize = if cfg!(nextfree_loom) { 2 } else { 128 };
pub(super) const SLOTS: usize = LINES * SLOTS_PER_LINE;

const EMPTY: u64 = 0;
/// A slot that is about to be filled or emptied. Until then, searches go on past it.
const VACATED: u64 = 1;

#[repr(align(64))]
struct Line {
    tags: [AtomicU64; SLOTS_PER_LINE],
    words: [State64; SLOTS_PER_LINE],
}

impl Line {
    #[inline(always)]
    fn tags(&self) -> [u64; SLOTS_PER_LINE] {
        // Pairs with the store of a tag, which comes after that of its word and its record.
        std::array::from_fn(|slot| self.tags[slot].load(Acquire))
    }
}

/// Without a branch for each slot, which would be mispredicted for most keys.
#[inline(always)]
fn position(tags: [u64; SLOTS_PER_LINE], tag: u64) -> Option<usize> {
    let matches = (0..SLOTS_PER_LINE).fold(0, |bits, it| bits | u32::from(tags[it] == tag) << it);
    (matches != 0).then_some(matches.trailing_zeros() as usize % SLOTS_PER_LINE)
}

#[inline(always)]
pub(super) fn tag(key: u64, number: usize) -> u64 {
    key | (number as u64) << NUMBER_BITS.trailing_zeros()
}

/// By the bottom bits of the hash, as the top ones choose the page.
#[inline(always)]
fn home(key: u64) -> usize {
    key as usize % LINES
}

#[repr(C)]
pub(super) struct Page {
    /// Counts the keys that have left a slot. While it stays the same, a slot keeps its key.
    departures: AtomicU64,
    /// By slot. Most tables need none.
    records: OnceLock<Box<[ArcSwapOption<Record>; SLOTS]>>,
    /// Here, so that a newcomer finds it in the cache.
    details: Mutex<Details>,
    lines: [Line; LINES],
}

/// What only the lock's holder needs.
#[derive(Default)]
pub(super) struct Details {
    /// The page has the keys whose hashes begin with `depth` bits of `first`.
    pub(super) first: u64,
    pub(super) depth: u32,
    pub(super) len: usize,
    /// The part of `len` that the table's count has.
    pub(super) counted: usize,
    /// The latest age at which a key that was forgotten had refilled. If the clock steps back to
    /// before then, an unknown key may not be full after all.
    pub(super) refilled_by: Duration,
    /// The age at which its keys were last looked over.
    pub(super) swept_at: Option<Duration>,
    /// In a full table, the keys that had used least then, with their shares. The least is last.
    pub(super) lightest: Vec<(f32, u64)>,
    /// The least share of the keys that aren't among those.
    pub(super) next_lightest: f32,
}

impl Details {
    /// The highest hash that the page has.
    pub(super) fn last(&self) -> u64 {
        self.first | u64::MAX >> self.depth
    }
}

/// A slot as one key sees it. Once any key has left the page's slots, it reads as sealed and empty.
///
/// The word is stored XORed with the key. Otherwise a stalled taker could charge the slot's next
/// key, if that happened to have the same state.
#[derive(Clone, Copy)]
pub(super) struct Slot<'a> {
    page: &'a Page,
    departures: u64,
    tag: u64,
    index: usize,
}

impl Slot<'_> {
    #[inline(always)]
    pub(super) fn key(&self) -> u64 {
        self.tag & !NUMBER_BITS
    }

    /// That of the plan which its word is under. It is 0 for the table's, and for a record.
    #[inline(always)]
    pub(super) fn number(&self) -> usize {
        ((self.tag & NUMBER_BITS) >> NUMBER_BITS.trailing_zeros()) as usize
    }

    #[inline(always)]
    fn word(&self) -> &State64 {
        &self.page.lines[self.index / SLOTS_PER_LINE % LINES].words[self.index % SLOTS_PER_LINE]
    }

    /// A departure is counted before the next key's word or record is stored, so a caller that has
    /// acquired one of those sees the count.
    #[inline(always)]
    fn is_current(&self) -> bool {
        self.page.departures.load(Relaxed) == self.departures
    }

    /// Its record, which may be none.
    #[inline(always)]
    pub(super) fn record(&self) -> Option<impl Deref<Target = Option<Arc<Record>>> + use<>> {
        Some(self.page.records.get()?[self.index % SLOTS].load()).filter(|_| self.is_current())
    }

    #[inline(always)]
    pub(super) fn with_record<T>(&self, work: impl FnOnce(&Record) -> Option<T>) -> Option<T> {
        work(self.record()?.as_deref()?)
    }
}

impl Word for Slot<'_> {
    #[inline(always)]
    fn load(&self) -> Masked {
        let stored = self.word().load();
        if self.is_current() { stored.salted(self.tag) } else { Masked::SEALED }
    }

    #[inline(always)]
    fn replace(&self, old: Masked, new: Masked) -> bool {
        self.word().replace(old.salted(self.tag), new.salted(self.tag))
    }

    #[inline(always)]
    fn address(&self) -> usize {
        self.word().address()
    }
}

impl Page {
    pub(super) fn new(details: Details) -> Self {
        let line = |_| Line {
            tags: std::array::from_fn(|_| AtomicU64::new(EMPTY)),
            words: std::array::from_fn(|_| State64::new(Masked::SEALED)),
        };
        Self {
            departures: AtomicU64::new(0),
            records: OnceLock::new(),
            lines: std::array::from_fn(line),
            details: Mutex::new(details),
        }
    }

    /// Pairs with the count's store: a search after this doesn't find a key in a slot that it has left.
    #[inline(always)]
    pub(super) fn departures(&self) -> u64 {
        self.departures.load(Acquire)
    }

    /// The slot of `key`, under any plan. It can miss a key that is being moved.
    #[inline(always)]
    pub(super) fn find(&self, key: u64, departures: u64) -> Option<Slot<'_>> {
        let (index, tag) = self.search(key, NUMBER_BITS).ok()?;
        Some(Slot { page: self, departures, tag, index })
    }

    /// The slot with just this `tag`, which is quicker to find.
    #[inline(always)]
    pub(super) fn find_tag(&self, tag: u64) -> Option<Slot<'_>> {
        let departures = self.departures();
        Some(Slot { page: self, departures, tag, index: self.search(tag, 0).ok()?.0 })
    }

    /// The index and the tag of the slot that has `tag` but for the `ignored` bits, or else the index
    /// that it would get.
    #[inline(always)]
    fn search(&self, tag: u64, ignored: u64) -> Result<(usize, u64), usize> {
        let mut line = home(tag);
        // A page is never quite full, so this ends.
        loop {
            let tags = self.lines[line].tags();
            if let Some(slot) = position(tags.map(|it| it & !ignored), tag) {
                return Ok((line * SLOTS_PER_LINE + slot, tags[slot]));
            } else if let Some(slot) = position(tags, EMPTY) {
                return Err(line * SLOTS_PER_LINE + slot);
            }
            line = (line + 1) % LINES;
        }
    }

    /// Loads from the line of `key`, so that it is in the cache when it is needed.
    #[inline(always)]
    pub(super) fn touch(&self, key: u64) -> u64 {
        self.lines[home(key)].tags[0].load(Relaxed) ^ self.departures.load(Relaxed)
    }

    pub(super) fn lock(&self) -> LockedPage<'_> {
        LockedPage { page: self, details: lock(&self.details) }
    }
}

/// The right to add, move and remove a page's keys.
pub(super) struct LockedPage<'a> {
    page: &'a Page,
    details: MutexGuard<'a, Details>,
}

impl Deref for LockedPage<'_> {
    type Target = Details;

    fn deref(&self) -> &Details {
        &self.details
    }
}

impl DerefMut for LockedPage<'_> {
    fn deref_mut(&mut self) -> &mut Details {
        &mut self.details
    }
}

impl<'a> LockedPage<'a> {
    #[inline]
    fn tag_at(&self, index: usize) -> &'a AtomicU64 {
        &self.page.lines[index / SLOTS_PER_LINE].tags[index % SLOTS_PER_LINE]
    }

    #[inline]
    fn slot(&self, index: usize, tag: u64) -> Slot<'a> {
        Slot { page: self.page, departures: self.page.departures.load(Relaxed), tag, index }
    }

    #[inline]
    pub(super) fn find(&self, key: u64) -> Option<Slot<'a>> {
        self.page.find(key, self.page.departures.load(Relaxed))
    }

    /// The slots that have keys. Each is good until one is replaced or removed.
    pub(super) fn slots(&self) -> impl Iterator<Item = Slot<'a>> {
        let tags = (0..SLOTS).map(|index| (index, self.tag_at(index).load(Relaxed)));
        tags.filter(|&(_, tag)| tag != EMPTY).map(|(index, tag)| self.slot(index, tag))
    }

    /// A key's state. With `seals`, the caller goes on to [`replace`](Self::replace) or remove it.
    #[inline]
    pub(super) fn copy(&self, slot: Slot<'_>, common: &Common, seals: bool) -> Copied {
        if slot.load().is_sealed() {
            return slot.with_record(|it| Some(Copied::of(it, seals))).expect("it has a record");
        }
        let plan = common.plans.with_number(slot.number()).cloned();
        Copied::Word(plan.map_or(Terms::Table, Terms::Own), Copied::read(&slot, seals))
    }

    /// Gives a slot whose state is sealed another.
    pub(super) fn replace(&self, slot: Slot<'_>, occupant: Occupant) {
        // A taker that has seen the old number mustn't read the new word by it.
        if occupant.number() != slot.number() {
            self.depart(slot);
        }
        self.fill(slot.index, slot.key(), occupant);
    }

    #[inline]
    fn fill(&self, index: usize, key: u64, occupant: Occupant) {
        let slot = self.slot(index, tag(key, occupant.number()));
        match occupant {
            Occupant::Word(_, word) => {
                slot.word().store(word.salted(slot.tag));
                self.drop_record(index);
            }
            Occupant::Record(record) => {
                let vacancies = || Box::new(std::array::from_fn(|_| ArcSwapOption::default()));
                self.page.records.get_or_init(vacancies)[index].store(Some(record));
            }
        }
        self.tag_at(index).store(slot.tag, Release);
    }

    #[inline]
    fn drop_record(&self, index: usize) {
        if let Some(records) = self.page.records.get().filter(|it| it[index].load().is_some()) {
            records[index].store(None);
        }
    }

    /// Adds a key that isn't there.
    #[inline]
    pub(super) fn insert(&mut self, key: u64, occupant: Occupant) {
        self.fill(self.page.search(key, 0).expect_err("it is new"), key, occupant);
        self.len += 1;
    }

    /// Takes a key out of the page. A record is left as it is, so that its takers go on.
    pub(super) fn remove(&mut self, slot: Slot<'_>) -> Occupant {
        let (occupant, mut gap) = (self.vacate(slot), slot.index);
        // The keys that have passed the gap's line could no longer be found, so one moves into it.
        while let Some(later) = self.passer_of(gap / SLOTS_PER_LINE) {
            self.fill(gap, later.key(), self.vacate(later));
            gap = later.index;
        }
        self.tag_at(gap).store(EMPTY, Release);
        self.len -= 1;
        occupant
    }

    fn vacate(&self, slot: Slot<'_>) -> Occupant {
        let record = self.page.records.get().and_then(|it| it[slot.index].load_full());
        let occupant =
            record.map_or_else(|| Occupant::Word(slot.number(), slot.seal()), Occupant::Record);
        self.depart(slot);
        self.drop_record(slot.index);
        occupant
    }

    fn depart(&self, slot: Slot<'_>) {
        self.tag_at(slot.index).store(VACATED, Relaxed);
        self.page.departures.store(slot.departures + 1, Release);
    }

    /// A key whose search passes through `line`.
    fn passer_of(&self, line: usize) -> Option<Slot<'a>> {
        let mut tags = self.page.lines[line].tags();
        for steps in 1..LINES {
            if tags.contains(&EMPTY) {
                break;
            }
            let later = (line + steps) % LINES;
            tags = self.page.lines[later].tags();
            let has_passed =
                |&tag: &u64| tag != EMPTY && (later + LINES - home(tag)) % LINES >= steps;
            if let Some(slot) = tags.iter().position(has_passed) {
                return Some(self.slot(later * SLOTS_PER_LINE + slot, tags[slot]));
            }
        }
        None
    }
}
