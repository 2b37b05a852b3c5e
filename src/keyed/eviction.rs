//! Making room on a page: forget, then grow, and only then push out.
//!
//! Newcomers do all of it, at a cost for each that is constant on average. So there is no thread and
//! no upkeep call.

use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::common::Moment;
use super::directory::{Directory, MOST_DEPTH};
use super::open_key::OpenKey;
use super::page::{LockedPage, SLOTS};
use crate::flavors::{Forgetting, Need};
use crate::packed::Word;
use crate::sync::{AtomicU64, Ordering::Relaxed};

/// While there is room, a key stays this long after it has refilled. Otherwise busy keys with a
/// generous limit would be forgotten and added again at nearly every call.
const GRACE: Duration = Duration::from_secs(1);
/// Ages are rounded up, which mustn't look like a clock that has stepped back.
const ROUNDING: Duration = Duration::from_nanos(2);
/// How long what a sweep has found is relied on.
const SWEEP_LASTS: Duration = Duration::from_secs(1);
/// A page with so many keys is crowded. It is split unless it can forget some of them.
const CROWDED: usize = SLOTS * 13 / 16;
const SPLIT_ABOVE: usize = SLOTS * 11 / 16;
/// From this depth on, a page adds its keys to the table's count so many at a time.
const COUNT_IN_STEPS: (u32, usize) = (4, 4);

/// How full a table is. Relaxed, as the counts order nothing.
pub(super) struct Room {
    pub(super) max_keys: usize,
    /// Apart from what takers read, because a flood writes them all the time.
    pub(super) counts: CachePadded<Counts>,
}

#[derive(Default)]
pub(super) struct Counts {
    /// At most the number of keys, and within 2% of it.
    keys: AtomicU64,
    pub(super) evicted: AtomicU64,
    pub(super) overflowed: AtomicU64,
}

impl Room {
    pub(super) fn new(max_keys: usize) -> Self {
        Self { max_keys, counts: CachePadded::default() }
    }

    #[inline]
    fn keys(&self) -> usize {
        self.counts.keys.load(Relaxed) as usize
    }

    /// Whether a newcomer to `page` has to take another key's place.
    #[inline]
    pub(super) fn is_full(&self, page: &LockedPage<'_>) -> bool {
        let has_changed = page.len.wrapping_sub(page.counted);
        self.keys().wrapping_add(has_changed) >= self.max_keys
            || page.len >= CROWDED && !self.can_split(page)
    }

    /// Brings the count up to date with `page`.
    #[inline]
    pub(super) fn count(&self, page: &mut LockedPage<'_>) {
        let (depth, step) = COUNT_IN_STEPS;
        let counted = if page.depth < depth { page.len } else { page.len / step * step };
        if counted != page.counted {
            self.counts.keys.fetch_add((counted as u64).wrapping_sub(page.counted as u64), Relaxed);
            page.counted = counted;
        }
    }

    #[inline]
    fn is_nearly_full(&self) -> bool {
        self.keys() >= self.max_keys - self.max_keys / 4
    }

    /// Only hashes from a forged snapshot are so uneven that a page can't be.
    fn can_split(&self, page: &LockedPage<'_>) -> bool {
        page.depth < MOST_DEPTH && (1 << page.depth) / 8 <= self.max_keys / CROWDED
    }

    /// Readies `page` for a newcomer: forgets the keys that have refilled if it is time to, and splits
    /// it if it is still crowded. Returns whether it did that.
    #[inline]
    pub(super) fn tidy(
        &self,
        pages: &Directory,
        page: &mut LockedPage<'_>,
        now: &Moment<'_>,
    ) -> bool {
        let is_crowded = page.len >= CROWDED && self.can_split(page);
        // A nearly full table mustn't count keys that have long refilled, on pages that nobody sweeps.
        let is_due = |then| now.age().abs_diff(then) >= SWEEP_LASTS;
        if is_crowded || self.is_nearly_full() && page.swept_at.is_none_or(is_due) {
            self.sweep(page, now);
            self.count(page);
        }
        (is_crowded && page.len > SPLIT_ABOVE).then(|| pages.split(page)).is_some()
    }

    /// Splits `page` if it is crowded, and says if it did.
    pub(super) fn grow(&self, pages: &Directory, page: &mut LockedPage<'_>) -> bool {
        let splits = page.len >= CROWDED && self.can_split(page);
        splits.then(|| pages.split(page)).is_some()
    }

    /// Forgets the keys that have refilled. In a full table it also lists those that have used least.
    fn sweep(&self, page: &mut LockedPage<'_>, now: &Moment<'_>) {
        let grace = if self.is_nearly_full() { Duration::ZERO } else { GRACE };
        let is_stale = |need| matches!(need, Need::IdleSince(age) if age + grace <= now.age());
        let table =
            now.common.settings.flavor().map(|it| Forgetting::new(it, now.rules(&now.table)));
        let (mut stale, mut kept) = (Vec::new(), Vec::new());
        let lists = self.is_full(page);
        for (key, slot) in page.slots().map(|it| (it.key(), it)) {
            let plain = table
                .as_ref()
                .filter(|_| slot.number() == 0)
                .zip(slot.load().under(now.table.mask));
            let need = plain.map_or_else(
                || OpenKey::open(page.copy(slot, now.common, false), now).need(now),
                |(table, state)| table.need(state),
            );
            if is_stale(need) {
                stale.push(key);
            } else if lists {
                kept.push((need.share(), key));
            }
        }
        stale.into_iter().for_each(|key| _ = self.remove_if(page, key, now, is_stale));
        page.swept_at = Some(now.age());
        page.lightest.clear();
        if self.is_full(page) && !kept.is_empty() {
            // Equals are shuffled, or the same keys would always go first.
            let shuffle =
                now.reading.wrapping_add(self.counts.evicted.load(Relaxed)).wrapping_mul(2) + 1;
            let rank = |&(share, key): &(f32, u64)| (share.to_bits(), key.wrapping_mul(shuffle));
            let count = kept.len() / 8;
            page.next_lightest = kept.select_nth_unstable_by_key(count, rank).1.0;
            kept[..count].sort_unstable_by_key(rank);
            page.lightest.reserve_exact(count + 3);
            page.lightest.extend(kept[..=count].iter().rev());
        }
    }

    /// Makes room for `key`, which is about to be added with this `need`.
    #[inline(always)]
    pub(super) fn admit(
        &self,
        page: &mut LockedPage<'_>,
        key: u64,
        now: &Moment<'_>,
        need: impl FnOnce() -> Need,
    ) {
        if self.is_full(page) {
            self.evict(page, now);
        }
        if !page.lightest.is_empty() {
            Self::list(page, key, need());
        }
    }

    /// Frees a place on a page of a full table: that of the key that has used least.
    fn evict(&self, page: &mut LockedPage<'_>, now: &Moment<'_>) {
        let (len, mut sweeps) = (page.len, 0);
        while page.len >= len.max(1) && self.is_full(page) {
            let Some((listed, key)) = page.lightest.pop() else {
                self.sweep(page, now);
                sweeps += 1;
                continue;
            };
            // Takers could go on charging each key in turn, and the newcomer must get its place.
            let goes = |need: Need| need.share() <= listed || sweeps > 1;
            match self.remove_if(page, key, now, goes) {
                Some(Ok(Need::Used(share))) => {
                    self.counts.evicted.fetch_add(1, Relaxed);
                    (share > 0.5).then(|| self.counts.overflowed.fetch_add(1, Relaxed));
                }
                Some(Err(need)) => Self::list(page, key, need),
                _ => {}
            }
        }
    }

    /// Adds a key to the lightest of its page, if it is one of them.
    fn list(page: &mut LockedPage<'_>, key: u64, need: Need) {
        if need.share() < page.next_lightest && !page.lightest.is_empty() {
            let place = page.lightest.partition_point(|it| it.0 > need.share());
            page.lightest.insert(place, (need.share(), key));
            if page.lightest.len() == page.lightest.capacity() {
                page.next_lightest = page.lightest.remove(0).0;
            }
        }
    }

    /// Removes `key` if its need, which no taker can change meanwhile, `agrees`. `None` if it is gone.
    fn remove_if(
        &self,
        page: &mut LockedPage<'_>,
        key: u64,
        now: &Moment<'_>,
        agrees: impl Fn(Need) -> bool,
    ) -> Option<Result<Need, Need>> {
        let slot = page.find(key)?;
        let open = OpenKey::open(page.copy(slot, now.common, true), now);
        let need = open.need(now);
        if !agrees(need) {
            page.replace(slot, open.close(now));
            return Some(Err(need));
        }
        page.remove(slot);
        if let Need::IdleSince(age) = need {
            page.refilled_by = page.refilled_by.max(age.min(now.age().saturating_sub(ROUNDING)));
        }
        Some(Ok(need))
    }
}
