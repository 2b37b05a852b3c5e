//! Making room on a page: forget, then grow, and only then push out.
//!
//! The newcomer who finds a page crowded does this for a sixteenth of its slots at least, so the
//! cost per newcomer is constant, and there is no thread and no upkeep call.

use std::time::Duration;

use super::page::LockedPage;
use super::record::{Moment, OpenKey};
use super::table::Table;
use crate::algorithm::{Rules, State};
use crate::state::{Engine, Masked, OwnedWord, Word};
use crate::sync::Ordering::Relaxed;

/// While the table may grow, a key stays this long after it has refilled. Otherwise busy keys with
/// a generous limit would be forgotten and added again at nearly every call.
const GRACE: Duration = Duration::from_secs(1);

/// In sixteenths of a page's slots: when it is split, and when one that can't be is full.
const SPLIT_AT: usize = 13;
const FULL_AT: usize = 14;

impl<W: OwnedWord> Table<W> {
    /// The number of keys at which `page` is crowded, less `fewer` sixteenths.
    #[inline]
    fn threshold(&self, page: &LockedPage<'_, W>, fewer: usize) -> usize {
        let sixteenths = if self.pages.can_split(page) { SPLIT_AT } else { FULL_AT };
        let crowded = page.slot_count() * sixteenths / 16 * usize::from(self.pages.has_room());
        crowded.saturating_sub((page.slot_count() * fewer).div_ceil(16))
    }

    #[inline]
    pub(super) fn is_crowded(&self, page: &LockedPage<'_, W>) -> bool {
        page.details.len >= self.threshold(page, 0)
    }

    /// Returns whether it split the page.
    pub(super) fn make_room(
        &self,
        engine: &Engine,
        index: usize,
        page: &mut LockedPage<'_, W>,
    ) -> bool {
        let (len, open_line, can_split) =
            (page.details.len, page.open_line(), self.pages.can_split(page));
        engine.at_one_moment(|table, reading| {
            let now = Moment { engine, table, reading };
            Self::forget_refilled(page, now, GRACE);
            if !can_split && page.details.len > self.threshold(page, 1) {
                Self::forget_refilled(page, now, Duration::ZERO);
                let evicted = Self::evict(
                    page,
                    now,
                    page.details.len.saturating_sub(self.threshold(page, 1)),
                );
                self.counts.evicted.fetch_add(evicted as u64, Relaxed);
            }
        });
        let splits = can_split && page.details.len > self.threshold(page, 2);
        if splits {
            self.pages.split(index, page);
        }
        if page.details.len < len {
            page.close_gaps(open_line);
        }
        splits
    }

    fn forget_refilled(page: &mut LockedPage<'_, W>, now: Moment<'_>, grace: Duration) {
        let table_rules = now.rules(now.table);
        let earlier = table_rules.at_age(table_rules.age().saturating_sub(grace));
        for index in 0..page.slot_count() {
            let refilled_by = |rules: &Rules<'_>, state| {
                let is_plain = std::ptr::eq(rules.params, now.table);
                let earlier = if is_plain { earlier } else { rules.at_age(earlier.age()) };
                earlier.is_idle(state).then(|| rules.refilled_by(state))
            };
            if let Some((word, age)) = Self::examine(page, index, now, &table_rules, refilled_by)
                && Self::remove(page, index, word)
            {
                page.details.refilled_by = page.details.refilled_by.max(age.min(table_rules.age()));
            }
        }
    }

    /// Pushes out up to `count` of the keys that have used least, and returns how many.
    fn evict(page: &mut LockedPage<'_, W>, now: Moment<'_>, count: usize) -> usize {
        if count == 0 {
            return 0;
        }
        let table_rules = now.rules(now.table);
        let light = |index| {
            let (word, used) =
                Self::examine(page, index, now, &table_rules, |it, state| it.light_use(state))?;
            Some((used, index, word))
        };
        let mut keys: Vec<_> = (0..page.slot_count()).filter_map(light).collect();
        if count < keys.len() {
            keys.select_nth_unstable_by(count, |(one, ..), (other, ..)| f64::total_cmp(one, other));
        }
        keys.iter().take(count).filter(|&&(_, index, word)| Self::remove(page, index, word)).count()
    }

    /// A slot's word and what `look` says of its state, unless it is empty or must be kept.
    #[inline]
    fn examine<T>(
        page: &LockedPage<'_, W>,
        index: usize,
        now: Moment<'_>,
        table_rules: &Rules<'_>,
        look: impl Fn(&Rules<'_>, State) -> Option<T>,
    ) -> Option<(Masked, T)> {
        let word = page.slot(index).load();
        let answer = match page.record(index) {
            // One that is in the middle of a change of settings is kept for now.
            None => look(table_rules, word.under(now.table.mask)?),
            record => OpenKey::open(word, record, now).if_plain(now, look)?,
        };
        Some((word, answer?))
    }

    /// Removes a key, unless it has been charged since its `word` was examined.
    fn remove(page: &mut LockedPage<'_, W>, index: usize, word: Masked) -> bool {
        let is_sealed = page.slot(index).replace(word, Masked::SEALED);
        if is_sealed {
            page.clear(index);
        }
        is_sealed
    }
}
