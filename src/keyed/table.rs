//! The states of all keys: found without a lock if that can be, and otherwise under their page's.

use super::annex::{add_to_annex, work_in_annex};
use super::call::{Call, Common, Moment};
use super::directory::Directory;
use super::eviction::Counts;
use super::own_policy::{OwnPolicy, fingerprint, tag};
use super::page::{LockedPage, Slot};
use super::record::{Occupant, OpenKey};
use crate::flavors::{Access, Decide, Flavor, without_notes};
use crate::packed::{Gate, Masked, OwnedWord, Params, Rules, State, Word};
use crate::sync::Ordering::Relaxed;

pub(super) struct Table<W> {
    pages: Directory<W>,
    pub(super) counts: Box<Counts>,
}

/// A slot's word, under the key's own policy.
struct OwnSlot<'a, W> {
    slot: Slot<'a, W>,
    common: &'a Common,
    own: &'a OwnPolicy,
}

impl<W: Word> Word for OwnSlot<'_, W> {
    const HAS_OWN_MASK: bool = true;

    #[inline]
    fn load(&self) -> Masked {
        self.slot.load()
    }

    #[inline]
    fn replace(&self, old: Masked, new: Masked) -> bool {
        self.slot.replace(old, new)
    }

    #[inline]
    fn adapt(&self, table: Params) -> Params {
        self.common.params(&table, Some(self.own), Gate::default())
    }

    #[inline]
    fn address(&self) -> usize {
        self.slot.address()
    }
}

type Work<'w> = &'w mut dyn FnMut(&mut OpenKey, Moment<'_>);

enum Room {
    Own(usize),
    Annex,
    Free(usize),
    Overflow,
}

impl<W: OwnedWord> Table<W> {
    pub(super) fn new(max_keys: usize) -> Self {
        Self { pages: Directory::new(max_keys), counts: Box::default() }
    }

    #[inline(always)]
    pub(super) fn find(&self, key: u64, fingerprint: u64) -> Option<Slot<'_, W>> {
        self.pages.page_of(key)?.1.find(key, tag(key, fingerprint))
    }

    /// Applies `decide` to the key's state as one atomic step. `None` if there is none to forgive.
    #[inline]
    pub(super) fn update<T>(
        &self,
        flavor: &(impl Flavor + ?Sized),
        call: Call<'_>,
        decide: impl Decide<T>,
    ) -> Option<T> {
        let Call { common, key, own, .. } = call;
        let on_word = move |rules: &Rules<'_>, state: State| without_notes(decide, rules, state);
        let answer = self.find(key, fingerprint(own)).and_then(|slot| match own {
            None => common.settings.engine.update(flavor, &slot, on_word)?,
            Some(own) => {
                common.settings.engine.update(flavor, &OwnSlot { slot, common, own }, on_word)?
            }
        });
        answer.or_else(|| self.update_locked(call, decide))
    }

    #[inline]
    pub(super) fn update_locked<T>(&self, call: Call<'_>, decide: impl Decide<T>) -> Option<T> {
        let (_, mut page) = self.pages.lock_page_of(call.key);
        if call.own.is_none()
            && call.access != Access::Forgive
            && let Err(free) = page.search(call.key)
            && !self.pages.is_crowded(&page)
            && !page.details.annex.contains_key(&call.key)
            && let Some(answer) = Self::add_plain_key(&mut page, free, call, decide)
        {
            return Some(answer);
        }
        drop(page);
        let mut answer = None;
        self.work_on(call, &mut |key, now| {
            if !matches!(call.access, Access::Forgive | Access::Lower) {
                key.switch(call.own.copied(), now);
            }
            answer = Some(key.decide(now, decide));
        });
        answer
    }

    /// The usual newcomer, with none of the work that the others need.
    #[inline]
    fn add_plain_key<T>(
        page: &mut LockedPage<'_, W>,
        free: usize,
        Call { common, key, .. }: Call<'_>,
        decide: impl Decide<T>,
    ) -> Option<T> {
        let table = &common.settings.latest();
        let now = Moment { common, table, reading: common.settings.engine.stopwatch.read() };
        if table.back_off_end > 0 {
            return None;
        }
        let old = now.forgetting(table).unknown_state(page.details.refilled_by);
        let (new, answer) = without_notes(decide, &now.rules(table), old);
        if new != old {
            page.put(free, Occupant { tag: key, word: Masked::new(new, table.mask), record: None });
        }
        answer
    }

    /// Lets `work` at the key under its page's lock.
    pub(super) fn work_on(&self, call: Call<'_>, work: Work<'_>) {
        let Call { common, key, own, access } = call;
        let (mut page, room) = self.room_for(call);
        let work: Work<'_> = &mut |key, now| match access {
            Access::Query => work(&mut key.clone(), now),
            _ => work(key, now),
        };
        match room {
            Room::Own(index) => Self::work_on_slot(common, &mut page, index, key, work),
            Room::Annex => work_in_annex(&self.pages, common, &mut page, key, work),
            _ if access == Access::Forgive => {}
            Room::Free(index) => common.at_one_moment(|now| {
                let unknown = OpenKey::unknown(own.copied(), page.details.refilled_by, now);
                let mut open = unknown.clone();
                work(&mut open, now);
                if !open.is_same(&unknown) {
                    page.put(index, open.close(key, None));
                }
            }),
            Room::Overflow if access == Access::Pause => {
                let is_kept = add_to_annex(call, &mut page, work);
                self.counts.overflowed.fetch_add((!is_kept).into(), Relaxed);
            }
            Room::Overflow => {
                self.counts.overflowed.fetch_add(1, Relaxed);
                Self::work_on_overflow(common, &mut page, work);
            }
        }
    }

    fn room_for(&self, call: Call<'_>) -> (LockedPage<'_, W>, Room) {
        loop {
            let (index, mut page) = self.pages.lock_page_of(call.key);
            if let Ok(slot) = page.search(call.key) {
                return (page, Room::Own(slot));
            }
            if page.details.annex.contains_key(&call.key) {
                return (page, Room::Annex);
            }
            if call.access != Access::Forgive
                && self.pages.is_crowded(&page)
                && self.pages.make_room(call.common, &self.counts, index, &mut page)
            {
                continue;
            }
            let room = match page.search(call.key) {
                Err(free) if !self.pages.is_crowded(&page) => Room::Free(free),
                _ => Room::Overflow,
            };
            return (page, room);
        }
    }

    fn work_on_slot(
        common: &Common,
        page: &mut LockedPage<'_, W>,
        index: usize,
        key: u64,
        work: Work<'_>,
    ) {
        let word = page.slot(index).seal();
        common.at_one_moment(|now| {
            let record = page.take_record(index);
            let mut open = OpenKey::open(word, record.as_deref(), now);
            work(&mut open, now);
            page.put(index, open.close(key, record));
        });
    }

    fn work_on_overflow(common: &Common, page: &mut LockedPage<'_, W>, work: Work<'_>) {
        common.at_one_moment(|now| {
            let mut open = match &page.details.overflow {
                Some(record) => OpenKey::open(Masked::SEALED, Some(record), now),
                None => OpenKey::unknown(None, page.details.refilled_by, now),
            };
            work(&mut open, now);
            page.details.overflow = Some(open.into_overflow());
        });
    }

    /// Brings every state up to date with the table's settings, which may have a new back-off.
    pub(super) fn visit(&self, common: &Common, backs_off: bool) {
        let table = &common.settings.latest();
        common.at_one_moment(|now| {
            common.stranger.store(Masked::new(now.stranger().state, table.mask))
        });
        let work: Work<'_> = &mut |key, now| _ = backs_off.then(|| key.back_off(now));
        self.pages.for_each_page(|page| {
            for index in 0..page.slot_count() {
                let Some(key) = page.key(index) else { continue };
                let needs_work = match page.record(index) {
                    // A policy of its own doesn't change with the table's.
                    Some(record) => record.held.is_some() || backs_off,
                    None => !Self::convert(common, table, &page.slot(index)),
                };
                if needs_work {
                    Self::work_on_slot(common, page, index, key, work);
                }
            }
            for key in Vec::from_iter(page.details.annex.keys().copied()) {
                work_in_annex(&self.pages, common, page, key, work);
            }
            if page.details.overflow.is_some() {
                Self::work_on_overflow(common, page, work);
            }
        });
    }

    /// Converts a word without holding up its takers. False if that takes notes, or lost a race.
    fn convert(common: &Common, table: &Params, slot: &Slot<'_, W>) -> bool {
        let word = slot.load();
        let ledger = Moment { common, table, reading: common.settings.engine.stopwatch.read() }
            .ledger_in(word);
        !ledger.has_notes() && slot.replace(word, Masked::new(ledger.state, table.mask))
    }

    /// Moves the keys to pages for `max_keys`, which they fit in.
    pub(super) fn resize(&mut self, max_keys: usize) {
        let old = std::mem::replace(&mut self.pages, Directory::new(max_keys));
        old.for_each_page(|from| {
            let keys = (0..from.slot_count()).filter_map(|it| Some((it, from.key(it)?)));
            for (slot, key) in Vec::from_iter(keys) {
                from.move_out(slot, key, &mut self.page_with_room(key));
            }
            for record in std::mem::take(&mut from.details.annex).into_values() {
                let mut page = self.page_with_room(record.key);
                match page.search(record.key) {
                    Err(free) if !self.pages.is_crowded(&page) => {
                        page.put(free, record.into_occupant())
                    }
                    _ => _ = page.details.annex.insert(record.key, record),
                }
            }
        });
    }

    /// The page of `key`, split until it isn't crowded or can't be.
    fn page_with_room(&self, key: u64) -> LockedPage<'_, W> {
        loop {
            let (index, mut page) = self.pages.lock_page_of(key);
            if !self.pages.is_crowded(&page) || !self.pages.can_split(&page) {
                return page;
            }
            let open_line = page.open_line();
            self.pages.split(index, &mut page);
            page.close_gaps(open_line);
        }
    }

    pub(super) fn len(&self) -> usize {
        let mut len = 0;
        self.pages.for_each_page(|page| len += page.details.len + page.details.annex.len());
        len
    }
}
