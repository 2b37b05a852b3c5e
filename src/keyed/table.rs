//! The states of all keys: changed without a lock if that can be, and otherwise under their page's.

use super::common::{Common, Moment};
use super::directory::Directory;
use super::eviction::Room;
use super::open_key::{Occupant, OpenKey};
use super::page::{LockedPage, Slot};
use super::queues::Queues;
use super::record::{Call, KeyWord, Record, Terms};
use crate::flavors::{Access, Flavor, Forgetting};
use crate::packed::{Attempt, Masked, OwnedWord, Sealed, State64, Word};
use crate::policy::Policy;
use crate::sync::ArcSwapOption;
use crate::time::SharedReading;

/// All of a table that doesn't depend on the type of its keys.
pub(super) struct Table {
    pub(super) common: Common,
    pub(super) pages: Directory,
    pub(super) room: Room,
    pub(super) queues: Queues,
    /// A copy for readers, as a snapshot holds the settings' lock for long. Never empty.
    pub(super) policy: ArcSwapOption<Policy>,
}

pub(super) type Work<'w> = &'w mut dyn FnMut(&mut OpenKey, &Moment<'_>);

impl Table {
    pub(super) fn policy(&self) -> Policy {
        *self.policy.load().as_deref().expect("it is never empty")
    }

    /// The slot with `tag`, for one attempt. It can miss, or be out of date at once.
    #[inline(always)]
    pub(super) fn find_tag(&self, tag: u64) -> Option<Slot<'_>> {
        self.pages.page_of(tag)?.find_tag(tag)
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

    /// The own policy that `key` is on, if any. `None` if it is unknown.
    pub(super) fn own_policy(&self, key: u64) -> Option<Option<Policy>> {
        let attempt = |slot: Slot<'_>| match slot.load().is_sealed() {
            true => slot.with_record(|record| Some(record.terms().plan().map(|it| it.policy))),
            false => Some(self.common.plans.with_number(slot.number()).map(|it| it.policy)),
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

    /// A try by a key that wasn't found, under the table's policy, whose state fits a slot.
    ///
    /// It is the hot path on a word that gets a slot afterwards, which is twice as fast as opening a
    /// key. A flood is nearly all such calls.
    #[inline(never)]
    pub(super) fn try_newcomer(&self, key: u64, permits: u64) -> Attempt {
        let settings = &self.common.settings;
        let known = self.pages.page_of(key).is_none_or(|it| it.find(key, 0).is_some());
        let (Some(flavor), false) = (settings.flavor(), known) else { return Attempt::Unsure };
        let mut page = self.pages.lock_page_of(key);
        let now = &self.common.moment_after(page.refilled_by);
        if page.find(key).is_some() || self.room.tidy(&self.pages, &mut page, now) {
            return Attempt::Unsure;
        }
        let word =
            &State64::new(Masked::new(now.unknown(flavor, page.refilled_by), now.table.mask));
        let words = move || (KeyWord { word, plan: None, special: None }, Sealed);
        let attempt = settings.try_words::<true>(words, permits, &mut SharedReading::default());
        if matches!(attempt, Attempt::Granted(_)) && !now.table.is_unlimited() {
            let need = || {
                let state = word.load().under(now.table.mask).expect("only a visit converts it");
                Forgetting::new(flavor, now.rules(&now.table)).need(state)
            };
            self.room.admit(&mut page, key, now, need);
            page.insert(key, Occupant::Word(0, word.load()));
            self.room.count(&mut page);
        }
        attempt
    }

    fn work_on_slot(
        common: &Common,
        page: &LockedPage<'_>,
        slot: Slot<'_>,
        keeps: bool,
        work: Work<'_>,
    ) {
        let (copied, now) = (page.copy(slot, common, keeps), &common.moment());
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

    #[inline(always)]
    pub(super) fn insert(
        &self,
        page: &mut LockedPage<'_>,
        hash: u64,
        key: OpenKey,
        now: &Moment<'_>,
    ) {
        self.room.admit(page, hash, now, || key.need(now));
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
        let convert_record = |record: &Record| match (record, flavor) {
            (Record::Wide(Terms::Table, word), Some(flavor)) => Self::convert(flavor, start, word),
            _ => !needs_work(record.terms()),
        };
        let work: Work<'_> = &mut |key, now| _ = backs_off.then(|| key.back_off(now));
        self.pages.for_each_page(|page| {
            for slot in page.slots() {
                let is_done = match flavor.filter(|_| !slot.load().is_sealed()) {
                    _ if slot.number() > 0 => !backs_off,
                    Some(flavor) => Self::convert(flavor, start, &slot),
                    None => slot.with_record(|it| Some(convert_record(it))) == Some(true),
                };
                if !is_done {
                    Self::work_on_slot(common, page, slot, true, work);
                }
            }
        });
    }

    /// Converts a word without holding up its takers. False if that takes notes, or lost a race.
    fn convert(flavor: &dyn Flavor, start: &Moment<'_>, slot: &impl Word) -> bool {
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
