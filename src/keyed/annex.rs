//! Keys that are paused when their page is full.
//!
//! On the overflow limit, a pause would hold up strangers, and couldn't be resumed or follow its
//! key to a slot. So a page keeps such keys beside its slots, up to as many again.

use super::call::{Call, Common, Moment};
use super::directory::Directory;
use super::page::LockedPage;
use super::record::OpenKey;
use crate::packed::{Masked, OwnedWord};

/// Lets `work` at a key in the annex, and moves it to a slot if there is one by now.
pub(super) fn work_in_annex<W: OwnedWord>(
    pages: &Directory<W>,
    common: &Common,
    page: &mut LockedPage<'_, W>,
    key: u64,
    work: &mut dyn FnMut(&mut OpenKey, Moment<'_>),
) {
    common.at_one_moment(|now| {
        let mut open = OpenKey::open(Masked::SEALED, page.details.annex.remove(&key).as_ref(), now);
        work(&mut open, now);
        match page.search(key) {
            Err(free) if !pages.is_crowded(page) => page.put(free, open.close(key, None)),
            _ => _ = page.details.annex.insert(key, open.into_record(key)),
        }
    });
}

/// Adds an unknown key, which `pause` pauses. False if even the annex is full.
pub(super) fn add_to_annex<W: OwnedWord>(
    Call { common, key, own, .. }: Call<'_>,
    page: &mut LockedPage<'_, W>,
    pause: &mut dyn FnMut(&mut OpenKey, Moment<'_>),
) -> bool {
    common.at_one_moment(|now| {
        let (most, details) = (page.slot_count(), &mut *page.details);
        if details.annex.len() >= most {
            details.annex.retain(|_, record| {
                let key = OpenKey::open(Masked::SEALED, Some(record), now);
                let idle_since = key.if_plain(now, |it, state| it.idle_since(state));
                details.refilled_by = details.refilled_by.max(idle_since.unwrap_or_default());
                idle_since.is_none()
            });
        }
        if details.annex.len() >= most {
            return false;
        }
        let mut open = OpenKey::unknown(own.copied(), details.refilled_by, now);
        pause(&mut open, now);
        details.annex.insert(key, open.into_record(key));
        true
    })
}
