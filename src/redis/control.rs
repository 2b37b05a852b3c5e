//! Pauses, resumes, resets and caps. They are kept until the server has confirmed them.
//!
//! If one fails, it acts once on the fallback, and is sent again with those after it when the
//! server is back. The script then weighs its [`Stamp`] against what other replicas did meanwhile.

use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::oneshot;

use super::job::{Answer, Job};
use super::limit::{RemoteKey, RemoteLimit};
use super::wire::{Request, Stamp};
use crate::digest::Digest;
use crate::sync::{Mutex, lock};

/// Beyond this, what fails on more keys acts only on the fallback.
const MOST_KEYS: usize = 100_000;
/// Beyond this, a key's pauses are merged.
const MOST_ENTRIES: usize = 8;

/// Times are the store's age.
#[derive(Clone, Copy)]
pub(super) enum Control {
    Reset,
    Resume,
    Cap { at: Duration, permits: u64 },
    Pause { end: Duration },
}

struct Entry {
    control: Control,
    /// By the wall clock.
    made_at: Duration,
    /// New each time that it is sent, so that an earlier attempt's outcome is ignored.
    serial: u64,
    /// Whether the server has confirmed it, once that is known.
    outcome: Option<bool>,
    is_in_fallback: bool,
}

/// One key's, the oldest first. A new one replaces those that it outdates.
struct Entries {
    list: Vec<Entry>,
    /// It keeps the limit alive, so that they are sent even if the caller has dropped that.
    key: RemoteKey,
}

impl Entries {
    fn has_failed(&self) -> bool {
        self.list.iter().any(|entry| entry.outcome == Some(false))
    }
}

#[derive(Default)]
pub(super) struct Unconfirmed {
    by_key: Mutex<HashMap<Option<Digest>, Entries>>,
    /// Held while queueing, so that they reach the server in the order of their entries.
    last: Mutex<Last>,
}

#[derive(Default)]
struct Last {
    serial: u64,
    /// The next is made later, even if the wall clock is set back.
    made_at: Duration,
}

impl RemoteKey {
    pub(super) async fn control(&self, control: Control) {
        if let Some(answer) = self.start_control(control) {
            let _ = answer.await;
        }
    }

    fn start_control(&self, mut control: Control) -> Option<oneshot::Receiver<Answer>> {
        let Unconfirmed { by_key, last } = &self.limit.unconfirmed;
        let mut last = lock(last);
        self.resend_in_order(&mut last.serial);
        let wall_time = self.limit.store.router.stopwatch.clock.wall_time();
        let (serial, made_at) =
            (last.serial + 1, wall_time.max(last.made_at + Duration::from_micros(1)));
        *last = Last { serial, made_at };

        // With no limit, nothing goes to the server. But it may outdate one that will.
        let (mut by_key, is_sent) = (lock(by_key), !self.is_unlimited());
        if !is_sent && !by_key.contains_key(&self.key) {
            return None;
        }
        let new = || Entries { list: Vec::new(), key: self.clone() };
        let list = &mut by_key.entry(self.key).or_insert_with(new).list;
        let is_long = list.len() >= MOST_ENTRIES;
        list.retain(|earlier| !self.absorb(&mut control, earlier.control, is_long));
        let outcome = (!is_sent).then_some(false);
        let entry = Entry { control, made_at, serial, outcome, is_in_fallback: false };
        let request = self.request_for(&entry, false);
        list.push(entry);
        drop(by_key);
        if let Control::Reset = control {
            self.lease.knowledge().owed = 0;
        }
        is_sent.then(|| Job::submit_control(self.clone(), request, serial))
    }

    /// Whether `control` makes the `earlier` one needless, once it has taken in what that still says.
    fn absorb(&self, control: &mut Control, earlier: Control, is_long: bool) -> bool {
        match (control, earlier) {
            (Control::Reset, _) | (Control::Resume, Control::Resume | Control::Pause { .. }) => {}
            // A longer one keeps its own stamp, or it could outlast another replica's resume.
            (Control::Pause { end }, Control::Pause { end: other }) if other <= *end || is_long => {
                *end = other.max(*end)
            }
            (Control::Cap { permits, .. }, Control::Cap { at, permits: other }) => {
                *permits = self.raised_since(at, other).min(*permits);
            }
            _ => return false,
        }
        true
    }

    fn raised_since(&self, at: Duration, permits: u64) -> u64 {
        permits.saturating_add(self.terms().surely_earned_in(self.now().saturating_sub(at)))
    }

    fn request_for(&self, entry: &Entry, is_late: bool) -> Request {
        let stamp = Stamp { made_at: entry.made_at, by: self.limit.replicas.id, is_late };
        match entry.control {
            Control::Reset => Request::Reset(stamp),
            Control::Resume => Request::Resume(stamp),
            Control::Cap { at, permits } if is_late => Request::Cap(self.raised_since(at, permits)),
            Control::Cap { permits, .. } => Request::Cap(permits),
            Control::Pause { end } => Request::Pause(end.saturating_sub(self.now()), stamp),
        }
    }

    /// Queues those that have failed, if the server is back. That comes before any other call on this key.
    pub(super) fn resend_controls(&self) {
        if self.has_failed_controls() {
            self.resend_in_order(&mut lock(&self.limit.unconfirmed.last).serial);
        }
    }

    fn has_failed_controls(&self) -> bool {
        lock(&self.limit.unconfirmed.by_key).get(&self.key).is_some_and(Entries::has_failed)
    }

    fn resend_in_order(&self, serial: &mut u64) {
        if !self.has_failed_controls() || self.is_degraded() || self.is_unlimited() {
            return;
        }
        let mut requests = Vec::new();
        self.edit_entries(|list| {
            list.retain(|it| !matches!(it.control, Control::Pause { end } if end <= self.now()));
            for entry in list {
                *serial += 1;
                (entry.serial, entry.outcome) = (*serial, None);
                requests.push((self.request_for(entry, true), *serial));
            }
        });
        for (request, serial) in requests {
            drop(Job::submit_control(self.clone(), request, serial));
        }
    }

    pub(super) fn note_outcome(&self, serial: u64, is_confirmed: bool) {
        self.edit_entries(|list| {
            let entries = list.iter_mut().filter(|entry| entry.serial == serial);
            entries.for_each(|entry| entry.outcome = Some(is_confirmed));
        });
    }

    /// What the fallback has to do now that the job with `serial` has failed. Jobs can fail out of order.
    pub(super) fn controls_for_fallback(&self, serial: u64) -> Vec<Request> {
        let mut requests = Vec::new();
        self.edit_entries(|list| {
            for entry in list.iter_mut().filter(|it| it.serial <= serial && !it.is_in_fallback) {
                entry.is_in_fallback = true;
                requests.push(self.request_for(entry, false));
            }
        });
        requests
    }

    /// The server charges what was granted alone before it applies a cap, so that has to count them too.
    pub(super) fn lower_unconfirmed_cap(&self, taken: u64) {
        self.edit_entries(|list| {
            for entry in list {
                if let Control::Cap { at, permits } = &mut entry.control {
                    let earned_since = taken.saturating_sub(*permits);
                    *permits = permits.saturating_sub(taken);
                    *at = at.saturating_add(self.terms().time_to_earn(earned_since));
                }
            }
        });
    }

    /// Afterwards it forgets those that no earlier one can undo by being sent again.
    fn edit_entries(&self, edit: impl FnOnce(&mut Vec<Entry>)) {
        let mut by_key = lock(&self.limit.unconfirmed.by_key);
        let is_crowded = by_key.len() > MOST_KEYS;
        let Some(Entries { list, .. }) = by_key.get_mut(&self.key) else { return };
        edit(list);
        let is_over =
            |it: &&Entry| it.outcome.is_some_and(|is_confirmed| is_confirmed || is_crowded);
        list.drain(..list.iter().take_while(is_over).count());
        if list.is_empty() {
            by_key.remove(&self.key);
        }
    }
}

impl RemoteLimit {
    /// For up to `most` keys, even if no caller comes for them.
    pub(super) fn resend_controls(&self, most: usize) {
        let by_key = lock(&self.unconfirmed.by_key);
        let due = by_key.values().filter(|it| it.has_failed() && !it.key.is_degraded());
        let keys = Vec::from_iter(due.take(most).map(|it| it.key.clone()));
        drop(by_key);
        keys.iter().for_each(RemoteKey::resend_controls);
    }
}
