//! Keys that are paused when their page is full.
//!
//! On the overflow limit, a pause would hold up strangers, and couldn't be resumed or follow its
//! key to a slot. So a page keeps such keys beside its slots, up to as many again.

use super::page::LockedPage;
use super::record::{Moment, OpenKey};
use super::table::{Call, Table};
use crate::state::{Engine, Masked, OwnedWord};
use crate::sync::Ordering::Relaxed;

impl<W: OwnedWord> Table<W> {
    /// Lets `work` at a key in the annex, and moves it to a slot if there is one by now.
    pub(super) fn work_in_annex(
        &self,
        engine: &Engine,
        page: &mut LockedPage<'_, W>,
        key: u64,
        work: &mut dyn FnMut(&mut OpenKey, Moment<'_>),
    ) {
        engine.at_one_moment(|table, reading| {
            let (now, record) =
                (Moment { engine, table, reading }, page.details.annex.remove(&key));
            let mut open = OpenKey::open(Masked::SEALED, record.as_ref(), now);
            work(&mut open, now);
            match page.search(key) {
                Err(free) if !self.is_crowded(page) => page.put(free, open.close(key, None, now)),
                _ => _ = page.details.annex.insert(key, open.into_record(key)),
            }
        });
    }

    /// Adds an unknown key, which `pause` pauses. If even the annex is full, it is only counted.
    pub(super) fn add_to_annex(
        &self,
        Call { engine, key, own, .. }: Call<'_>,
        page: &mut LockedPage<'_, W>,
        pause: &mut dyn FnMut(&mut OpenKey, Moment<'_>),
    ) {
        engine.at_one_moment(|table, reading| {
            let (now, most) = (Moment { engine, table, reading }, page.slot_count());
            let details = &mut *page.details;
            if details.annex.len() >= most {
                details.annex.retain(|_, record| {
                    let refilled_by = OpenKey::open(Masked::SEALED, Some(record), now)
                        .if_plain(now, |it, state| it.is_idle(state).then(|| it.age()))
                        .flatten();
                    details.refilled_by = details.refilled_by.max(refilled_by.unwrap_or_default());
                    refilled_by.is_none()
                });
            }
            if details.annex.len() >= most {
                self.counts.overflowed.fetch_add(1, Relaxed);
                return;
            }
            let mut open = OpenKey::unknown(own.copied(), details.refilled_by, now);
            pause(&mut open, now);
            details.annex.insert(key, open.into_record(key));
        });
    }
}
