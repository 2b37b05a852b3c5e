//! The states of all keys: found without a lock if that can be, and otherwise under their page's.

use super::directory::Directory;
use super::own_policy::{OwnPolicy, fingerprint};
use super::page::{LockedPage, Occupant, Slot, tag};
use super::record::{Moment, OpenKey};
use crate::algorithm::{Params, Rules, State};
use crate::state::{Access, Decide, Engine, Masked, OwnedWord, Word};
use crate::sync::{AtomicU64, Ordering::Relaxed};

pub(super) struct Table<W> {
    pub(super) pages: Directory<W>,
    pub(super) counts: Box<Counts>,
}

/// Apart from what takers read, because a flood writes them all the time.
#[derive(Default)]
pub(super) struct Counts {
    pub(super) evicted: AtomicU64,
    pub(super) overflowed: AtomicU64,
}

/// One call on one key.
#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub(super) engine: &'a Engine,
    pub(super) key: u64,
    pub(super) own: Option<&'a OwnPolicy>,
    pub(super) kind: Access,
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
    pub(super) fn update<T>(&self, call: Call<'_>, decide: impl Decide<T>) -> Option<T> {
        let Call { engine, key, own, .. } = call;
        // A booking during a pause has to be noted for `resume`, which takes the lock.
        let unless_booked_in_pause = move |rules: &Rules<'_>, old: State| match decide(rules, old) {
            (new, _) if new != old && rules.is_paused() => (old, None),
            (new, answer) => (new, Some(answer)),
        };
        let answer = self.find(key, fingerprint(own)).and_then(|slot| match own {
            None => engine.update(&slot, unless_booked_in_pause)?,
            Some(own) => {
                let params =
                    |table: &Params| Moment { engine, table, reading: 0 }.params(Some(own), None);
                engine.update_under(params, &slot, unless_booked_in_pause)?
            }
        });
        answer.or_else(|| self.update_locked(call, decide))
    }

    #[inline]
    pub(super) fn update_locked<T>(&self, call: Call<'_>, decide: impl Decide<T>) -> Option<T> {
        let (_, mut page) = self.pages.lock_page_of(call.key);
        if call.own.is_none()
            && let Err(free) = page.search(call.key)
            && !self.is_crowded(&page)
            && !page.details.annex.contains_key(&call.key)
            && let Some(answer) = Self::add_plain_key(&mut page, free, call, decide)
        {
            return Some(answer);
        }
        drop(page);
        let mut answer = None;
        self.work_on(call, &mut |key, now| {
            if !matches!(call.kind, Access::Forgive | Access::Lower) {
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
        Call { engine, key, .. }: Call<'_>,
        decide: impl Decide<T>,
    ) -> Option<T> {
        let params = &engine.params();
        let rules = Rules::at_reading(engine.algorithm, params, engine.stopwatch.read());
        if rules.is_paused() {
            return None;
        }
        let old = rules.unknown_state(page.details.refilled_by);
        let (new, answer) = decide(&rules, old);
        if new != old {
            page.put(
                free,
                Occupant { tag: key, word: Masked::new(new, params.mask), record: None },
            );
        }
        Some(answer)
    }

    /// Lets `work` at the key under its page's lock.
    pub(super) fn work_on(&self, call: Call<'_>, work: &mut dyn FnMut(&mut OpenKey, Moment<'_>)) {
        let Call { engine, key, own, kind } = call;
        let (mut page, place) = self.place_for(call);
        let mut work = |key: &mut OpenKey, now: Moment<'_>| match kind {
            Access::Query => work(&mut { *key }, now),
            _ => work(key, now),
        };
        match place {
            Place::Own(index) => Self::work_on_slot(engine, &mut page, index, key, &mut work),
            Place::Annex => self.work_in_annex(engine, &mut page, key, &mut work),
            _ if kind == Access::Forgive => {}
            Place::Free(index) => engine.at_one_moment(|table, reading| {
                let now = Moment { engine, table, reading };
                let unknown = OpenKey::unknown(own.copied(), page.details.refilled_by, now);
                let mut open = unknown;
                work(&mut open, now);
                if !open.is_same(&unknown) {
                    page.put(index, open.close(key, None, now));
                }
            }),
            Place::Overflow if kind == Access::Pause => {
                self.add_to_annex(call, &mut page, &mut work)
            }
            Place::Overflow => {
                self.counts.overflowed.fetch_add(1, Relaxed);
                Self::work_on_overflow(engine, &mut page, &mut work);
            }
        }
    }

    fn place_for(&self, call: Call<'_>) -> (LockedPage<'_, W>, Place) {
        loop {
            let (index, mut page) = self.pages.lock_page_of(call.key);
            if let Ok(slot) = page.search(call.key) {
                return (page, Place::Own(slot));
            }
            if page.details.annex.contains_key(&call.key) {
                return (page, Place::Annex);
            }
            if call.kind != Access::Forgive
                && self.is_crowded(&page)
                && self.make_room(call.engine, index, &mut page)
            {
                continue;
            }
            let place = match page.search(call.key) {
                Err(free) if !self.is_crowded(&page) => Place::Free(free),
                _ => Place::Overflow,
            };
            return (page, place);
        }
    }

    fn work_on_slot(
        engine: &Engine,
        page: &mut LockedPage<'_, W>,
        index: usize,
        key: u64,
        work: &mut dyn FnMut(&mut OpenKey, Moment<'_>),
    ) {
        let word = page.slot(index).seal();
        engine.at_one_moment(|table, reading| {
            let now = Moment { engine, table, reading };
            let record = page.take_record(index);
            let mut open = OpenKey::open(word, record.as_deref(), now);
            work(&mut open, now);
            page.put(index, open.close(key, record, now));
        });
    }

    fn work_on_overflow(
        engine: &Engine,
        page: &mut LockedPage<'_, W>,
        work: &mut dyn FnMut(&mut OpenKey, Moment<'_>),
    ) {
        engine.at_one_moment(|table, reading| {
            let (now, details) = (Moment { engine, table, reading }, &mut *page.details);
            let mut open = match &details.overflow {
                Some(record) => OpenKey::open(Masked::SEALED, Some(record), now),
                None => OpenKey::unknown(None, details.refilled_by, now),
            };
            work(&mut open, now);
            open.share(&mut details.overflow, now);
        });
    }

    /// Brings every state up to date with the table's settings.
    pub(super) fn visit(&self, engine: &Engine) {
        let work: &mut dyn FnMut(&mut OpenKey, Moment<'_>) = &mut |_, _| {};
        self.pages.for_each_page(|page| {
            for index in 0..page.slot_count() {
                match (page.key(index), page.record(index)) {
                    (Some(key), Some(record)) if record.held.is_some() => {
                        Self::work_on_slot(engine, page, index, key, work);
                    }
                    (Some(_), None) => _ = engine.update(&page.slot(index), |_, it| (it, ())),
                    // A policy of its own doesn't change with the table's.
                    _ => {}
                }
            }
            for key in Vec::from_iter(page.details.annex.keys().copied()) {
                self.work_in_annex(engine, page, key, work);
            }
            if page.details.overflow.is_some() {
                Self::work_on_overflow(engine, page, work);
            }
        });
    }

    /// Moves the keys to pages for `max_keys`, which they fit in.
    pub(super) fn resize(&mut self, max_keys: usize) {
        let old = std::mem::replace(&mut self.pages, Directory::new(max_keys));
        old.for_each_page(|from| {
            for (slot, key) in (0..from.slot_count())
                .filter_map(|it| Some((it, from.key(it)?)))
                .collect::<Vec<_>>()
            {
                from.move_out(slot, key, &mut self.page_with_room(key));
            }
            for record in std::mem::take(&mut from.details.annex).into_values() {
                let mut page = self.page_with_room(record.key);
                match page.search(record.key) {
                    Err(free) if !self.is_crowded(&page) => page.put(free, record.into_occupant()),
                    _ => _ = page.details.annex.insert(record.key, record),
                }
            }
        });
    }

    /// The page of `key`, split until it isn't crowded or can't be.
    fn page_with_room(&self, key: u64) -> LockedPage<'_, W> {
        loop {
            let (index, mut page) = self.pages.lock_page_of(key);
            if !self.is_crowded(&page) || !self.pages.can_split(&page) {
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

enum Place {
    Own(usize),
    Annex,
    Free(usize),
    Overflow,
}
