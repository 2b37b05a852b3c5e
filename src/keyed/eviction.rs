//! Making room on a page: forget, then grow, and only then push out.
//!
//! The newcomer who finds a page crowded does this for a sixteenth of its slots at least, so the
//! cost per newcomer is constant, and there is no thread and no upkeep call.

use std::time::Duration;

use super::call::{Common, Moment};
use super::directory::Directory;
use super::page::LockedPage;
use super::record::OpenKey;
use crate::flavors::Forgetting;
use crate::packed::{Masked, OwnedWord, State, Word};
use crate::sync::{AtomicU64, Ordering::Relaxed};

/// Apart from what takers read, because a flood writes them all the time.
#[derive(Default)]
pub(super) struct Counts {
    pub(super) evicted: AtomicU64,
    pub(super) overflowed: AtomicU64,
}

/// While the table may grow, a key stays this long after it has refilled. Otherwise busy keys with
/// a generous limit would be forgotten and added again at nearly every call.
const GRACE: Duration = Duration::from_secs(1);

/// In sixteenths of a page's slots: when it is split, and when one that can't be is full.
const SPLIT_AT: usize = 13;
const FULL_AT: usize = 14;

impl<W: OwnedWord> Directory<W> {
    /// The number of keys at which `page` is crowded, less `fewer` sixteenths.
    #[inline]
    fn threshold(&self, page: &LockedPage<'_, W>, fewer: usize) -> usize {
        let sixteenths = if self.can_split(page) { SPLIT_AT } else { FULL_AT };
        let crowded = page.slot_count() * sixteenths / 16 * usize::from(self.has_room());
        crowded.saturating_sub((page.slot_count() * fewer).div_ceil(16))
    }

    #[inline]
    pub(super) fn is_crowded(&self, page: &LockedPage<'_, W>) -> bool {
        page.details.len >= self.threshold(page, 0)
    }

    /// Returns whether it split the page.
    pub(super) fn make_room(
        &self,
        common: &Common,
        counts: &Counts,
        index: usize,
        page: &mut LockedPage<'_, W>,
    ) -> bool {
        let (len, open_line, can_split) =
            (page.details.len, page.open_line(), self.can_split(page));
        common.at_one_moment(|now| {
            Self::forget_refilled(page, now, GRACE);
            if !can_split && page.details.len > self.threshold(page, 1) {
                Self::forget_refilled(page, now, Duration::ZERO);
                let evicted = Self::evict(
                    page,
                    now,
                    page.details.len.saturating_sub(self.threshold(page, 1)),
                );
                counts.evicted.fetch_add(evicted as u64, Relaxed);
            }
        });
        let splits = can_split && page.details.len > self.threshold(page, 2);
        if splits {
            self.split(index, page);
        }
        if page.details.len < len {
            page.close_gaps(open_line);
        }
        splits
    }

    fn forget_refilled(page: &mut LockedPage<'_, W>, now: Moment<'_>, grace: Duration) {
        let then = now.rules(now.table).age().saturating_sub(grace);
        let earlier = now.forgetting(now.table).at_age(then);
        for index in 0..page.slot_count() {
            let is_plain = page.record(index).is_none();
            let idle_since = |it: &Forgetting<'_>, state| match is_plain {
                true => it.idle_since(state),
                false => it.at_age(then).idle_since(state),
            };
            if let Some((word, age)) = Self::examine(page, index, now, &earlier, idle_since)
                && Self::remove(page, index, word)
            {
                page.details.refilled_by = page.details.refilled_by.max(age.min(then + grace));
            }
        }
    }

    /// Pushes out up to `count` of the keys that have used least, and returns how many.
    fn evict(page: &mut LockedPage<'_, W>, now: Moment<'_>, count: usize) -> usize {
        if count == 0 {
            return 0;
        }
        let of_table = now.forgetting(now.table);
        let light = |index| {
            let (word, used) =
                Self::examine(page, index, now, &of_table, |it, state| it.light_use(state))?;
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
        of_table: &Forgetting<'_>,
        look: impl Fn(&Forgetting<'_>, State) -> Option<T>,
    ) -> Option<(Masked, T)> {
        let word = page.slot(index).load();
        let answer = match page.record(index) {
            // One that is in the middle of a change of settings is kept for now.
            None => look(of_table, word.under(now.table.mask)?),
            record => OpenKey::open(word, record, now).if_plain(now, look),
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
