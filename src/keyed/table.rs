//! The states of all keys: changed without a lock if that can be, and otherwise under their page's.

use super::common::{Common, Moment};
use super::directory::Directory;
use super::eviction::Room;
use super::open_key::OpenKey;
use super::page::{LockedPage, Slot};
use super::queues::Queues;
use super::record::{Call, Terms};
use crate::flavors::{Access, Flavor};
use crate::packed::{Masked, OwnedWord, Word};

/// All of a table that doesn't depend on the type of its keys.
pub(super) struct Table {
    pub(super) common: Common,
    pub(super) pages: Directory,
    pub(super) room: Room,
    pub(super) queues: Queues,
}

pub(super) type Work<'w> = &'w mut dyn FnMut(&mut OpenKey, &Moment<'_>);

impl Table {
    /// The slot of `key`, for one attempt. It can miss, or be out of date at once.
    #[inline(always)]
    pub(super) fn find(&self, key: u64) -> Option<Slot<'_>> {
        let page = self.pages.page_of(key)?;
        page.find(key, page.departures())
    }

    /// What `attempt` answers on the slot of `key`, however other keys come and go meanwhile.
    #[inline(always)]
    pub(super) fn in_place<T>(
        &self,
        key: u64,
        attempt: impl Fn(Slot<'_>) -> Option<T>,
    ) -> Option<T> {
        loop {
            let page = self.pages.page_of(key)?;
            let departures = page.departures();
            let answer = page.find(key, departures).and_then(&attempt);
            if answer.is_some() || page.departures() == departures {
                return answer;
            }
        }
    }

    /// What `look` says of the terms of `key`. `None` if it is unknown.
    pub(super) fn terms<T>(&self, key: u64, look: impl Fn(&Terms) -> T) -> Option<T> {
        let attempt = |slot: Slot<'_>| match slot.load().is_sealed() {
            true => slot.with_record(|record| Some(look(record.terms()))),
            false => Some(look(&Terms::Table)),
        };
        self.in_place(key, attempt).or_else(|| attempt(self.pages.lock_page_of(key).find(key)?))
    }

    /// Lets `work` at the key under its page's lock, unless `in_place` says that it has done the job.
    ///
    /// That is for a caller who has only waited for another. If it sealed the key in turn, the next
    /// would have to wait for it, and so on for as long as they came.
    #[inline(never)]
    pub(super) fn work_on(
        &self,
        call: Call<'_>,
        in_place: &dyn Fn(Slot<'_>) -> bool,
        work: Work<'_>,
    ) {
        loop {
            let mut page = self.pages.lock_page_of(call.key);
            if let Some(slot) = page.find(call.key) {
                if !in_place(slot) {
                    Self::work_on_slot(
                        &self.common,
                        &page,
                        slot,
                        call.access != Access::Query,
                        work,
                    );
                }
                return;
            } else if call.access == Access::Forgive {
                return;
            }
            let now = &self.common.moment_after(page.refilled_by);
            if call.access == Access::Query || !self.room.tidy(&self.pages, &mut page, now) {
                return self.work_on_newcomer(call, &mut page, now, work);
            }
        }
    }

    fn work_on_slot(
        common: &Common,
        page: &LockedPage<'_>,
        slot: Slot<'_>,
        keeps: bool,
        work: Work<'_>,
    ) {
        let (copied, now) = (page.copy(slot, keeps), &common.moment());
        let mut key = OpenKey::open(copied, now);
        work(&mut key, now);
        if keeps {
            page.replace(slot, key.close(now));
        }
    }

    #[inline]
    fn work_on_newcomer(
        &self,
        call: Call<'_>,
        page: &mut LockedPage<'_>,
        now: &Moment<'_>,
        work: Work<'_>,
    ) {
        let plan = call.own.map(|&policy| self.common.plan(policy));
        let mut key = OpenKey::unknown(plan, page.refilled_by, now);
        let before = key.ticket();
        work(&mut key, now);
        // A key that has only a policy to remember gets a place if that costs no other key its own.
        let is_needed = !key.is_untouched(before) || key.plan.is_some() && !self.room.is_full(page);
        if call.access != Access::Query && is_needed {
            self.insert(page, call.key, key, now);
        }
    }

    #[inline]
    pub(super) fn insert(
        &self,
        page: &mut LockedPage<'_>,
        hash: u64,
        key: OpenKey,
        now: &Moment<'_>,
    ) {
        if self.room.is_full(page) {
            self.room.evict(page, now);
            Room::list(page, hash, key.need(now));
        } else {
            // It isn't among them, though it may be lighter.
            page.lightest.clear();
        }
        page.insert(hash, key.close(now));
        self.room.count(page);
    }

    /// Brings every state up to date with the table's settings, which may have a new back-off.
    pub(super) fn visit(&self, backs_off: bool) {
        let (common, flavor) = (&self.common, self.common.settings.flavor());
        let start = &common.moment();
        if let Some(flavor) = flavor {
            common.stranger.store(Masked::new(start.stranger(flavor), start.table.mask));
        }
        // A log needs no converting, and a policy of its own doesn't change with the table's.
        let needs_work = |terms: &Terms| {
            let has_notes = terms.special().is_some_and(|it| it.ledger.is_some());
            backs_off || has_notes || terms.plan().is_none() && flavor.is_some()
        };
        let work: Work<'_> = &mut |key, now| _ = backs_off.then(|| key.back_off(now));
        self.pages.for_each_page(|page| {
            for (_, slot) in page.slots() {
                let is_done = match flavor.filter(|_| !slot.load().is_sealed()) {
                    Some(flavor) => Self::convert(flavor, start, slot),
                    None => slot.with_record(|it| Some(needs_work(it.terms()))) == Some(false),
                };
                if !is_done {
                    Self::work_on_slot(common, page, slot, true, work);
                }
            }
        });
    }

    /// Converts a word without holding up its takers. False if that takes notes, or lost a race.
    fn convert(flavor: &dyn Flavor, start: &Moment<'_>, slot: Slot<'_>) -> bool {
        let word = slot.load();
        let now = Moment { reading: start.common.stopwatch().read(), ..*start };
        let ledger = now.ledger_in(flavor, word);
        !ledger.has_notes() && slot.replace(word, Masked::new(ledger.state, now.table.mask))
    }

    pub(super) fn len(&self) -> usize {
        let mut len = 0;
        self.pages.for_each_page(|page| len += page.len);
        len
    }
}
