//! A key that needs more than a word: it has its own policy, is paused, or has changed policy.
//!
//! All of this runs under the lock of the key's page.

use std::time::Duration;

use super::own_policy::{OwnPolicy, fingerprint};
use super::page::{Occupant, tag};
use crate::algorithm::{Cause, Change, Excess, Params, PauseLog, Rules, State};
use crate::state::{Engine, Masked};
use crate::time::Reading;

/// What a page keeps beside a key's slot.
pub(super) struct Record {
    pub(super) key: u64,
    /// The policy of its last charge, unless that was the table's.
    pub(super) own: Option<OwnPolicy>,
    /// While this is there, the slot's word is sealed, so that every call takes the lock.
    pub(super) held: Option<Box<Held>>,
}

impl Record {
    /// What to put in a slot, for a record that holds its state.
    pub(super) fn into_occupant(self) -> Occupant {
        let tag = tag(self.key, fingerprint(self.own.as_ref()));
        Occupant { tag, word: Masked::SEALED, record: Some(Box::new(self)) }
    }
}

/// A state, with the things that can't be updated in one CAS with it.
#[derive(Clone, Copy)]
pub(super) struct Held {
    state: State,
    /// Of the table's settings that the state is counted in, if it is.
    mask: u64,
    pause_end: Option<Duration>,
    /// During its own pause, and during the table's once it has booked.
    pause_log: Option<PauseLog>,
    excess: Option<Excess>,
}

/// The table's settings and the time, read once for a call.
#[derive(Clone, Copy)]
pub(super) struct Moment<'a> {
    pub(super) engine: &'a Engine,
    pub(super) table: &'a Params,
    pub(super) reading: Reading,
}

impl Moment<'_> {
    #[inline]
    pub(super) fn rules<'p>(&self, params: &'p Params) -> Rules<'p> {
        Rules::at_reading(self.engine.algorithm, params, self.reading)
    }

    /// The settings of a key with this policy and pause.
    pub(super) fn params(&self, own: Option<&OwnPolicy>, pause_end: Option<Duration>) -> Params {
        let params = own.map_or(*self.table, |own| own.params(&self.engine.stopwatch));
        params.paused_until(self.engine.algorithm, pause_end.max(self.table.pause_end()))
    }

    fn age(&self) -> Duration {
        self.rules(self.table).age()
    }

    fn change<'p>(&self, old: &'p Params, new: &'p Params) -> Change<'p> {
        Change { algorithm: self.engine.algorithm, old, new, reading: self.reading }
    }
}

/// A key that has been taken out of its slot, to be worked on as plain data.
#[derive(Clone, Copy)]
pub(super) struct OpenKey {
    own: Option<OwnPolicy>,
    held: Held,
}

impl OpenKey {
    /// `state` is counted in `own`, or else in the table's settings at `now`.
    #[inline]
    pub(super) fn new(state: State, own: Option<OwnPolicy>, now: Moment<'_>) -> Self {
        let (pause_end, pause_log, excess) = (None, None, None);
        Self { own, held: Held { state, mask: now.table.mask, pause_end, pause_log, excess } }
    }

    /// A key that isn't in the table. It is full, unless the clock is before `refilled_by`.
    pub(super) fn unknown(own: Option<OwnPolicy>, refilled_by: Duration, now: Moment<'_>) -> Self {
        Self::new(now.rules(&now.params(own.as_ref(), None)).unknown_state(refilled_by), own, now)
    }

    /// The key that had this `word` and `record` in its slot.
    pub(super) fn open(word: Masked, record: Option<&Record>, now: Moment<'_>) -> Self {
        let own = record.and_then(|record| record.own);
        if let Some(held) = record.and_then(|record| record.held.as_deref()) {
            return Self::from_held(own, held, now);
        }
        let params = &now.params(own.as_ref(), None);
        let state =
            word.under(params.mask).or_else(|| now.engine.converted(word, params, now.reading));
        Self::new(state.expect("a change can't be finished while a page is locked"), own, now)
    }

    /// Brings a held state up to date with the table's settings and the time.
    fn from_held(own: Option<OwnPolicy>, held: &Held, now: Moment<'_>) -> Self {
        let mut key = Self { own, held: Held { mask: now.table.mask, ..*held } };
        let previous = (held.mask != now.table.mask).then(|| now.engine.previous_params());
        let before = Moment { table: previous.as_ref().unwrap_or(now.table), ..now };
        if held.pause_end.is_some_and(|end| end <= now.age())
            && !now.rules(before.table).is_paused()
        {
            // What the pause has cost is kept in the state from now on.
            key.held.state = now.rules(&key.params(before)).holding_pause(held.state);
            key.held.pause_end = None;
        }
        if previous.is_some() {
            key.follow(&key.params(before), now);
        }
        let params = &key.params(now);
        let rules = now.rules(params);
        key.held.pause_log.take_if(|_| !rules.is_paused());
        key.held.excess.take_if(|excess| excess.is_earned_back(&rules));
        key
    }

    fn params(&self, now: Moment<'_>) -> Params {
        now.params(self.own.as_ref(), self.held.pause_end)
    }

    /// Moves it to the policy `to`, keeping what it has used.
    pub(super) fn switch(&mut self, to: Option<OwnPolicy>, now: Moment<'_>) {
        if fingerprint(to.as_ref()) != fingerprint(self.own.as_ref()) {
            let old = &self.params(now);
            self.own = to;
            let new = &self.params(now);
            let change = now.change(old, new);
            (self.held.state, self.held.excess) = change.switch(self.held.state, self.held.excess);
            self.held.pause_log = self.held.pause_log.map(|log| log.repriced(&change));
        }
    }

    pub(super) fn decide<T>(
        &mut self,
        now: Moment<'_>,
        decide: impl Fn(&Rules<'_>, State) -> (State, T),
    ) -> T {
        let params = &self.params(now);
        let (rules, old) = (now.rules(params), self.held.state);
        let (new, answer) = decide(&rules, old);
        if let Some(excess) = &mut self.held.excess {
            excess.note_charge(&rules, old, new);
        }
        if rules.is_paused() && new != old {
            self.held.pause_log.get_or_insert_with(|| PauseLog::new(old).counting_from(&rules));
        }
        self.held.state = new;
        answer
    }

    pub(super) fn pause_for(&mut self, duration: Duration, now: Moment<'_>) {
        let old = self.params(now);
        self.held
            .pause_log
            .get_or_insert(PauseLog::new(self.held.state).counting_from(&now.rules(&old)));
        self.held.pause_end = self.held.pause_end.max(Some(now.age().saturating_add(duration)));
        self.follow(&old, now);
    }

    /// Ends the key's own pause.
    pub(super) fn resume(&mut self, now: Moment<'_>) {
        let old = self.params(now);
        self.held.pause_end = self.held.pause_end.min(Some(now.age()));
        self.follow(&old, now);
    }

    /// Converts the state from the settings `old`, which have another rate or another pause.
    fn follow(&mut self, old: &Params, now: Moment<'_>) {
        let (new, Held { state, pause_log, .. }) = (&self.params(now), self.held);
        let (change, rules) = (now.change(old, new), now.rules(old));
        if rules.is_paused() && new.pause_end() == old.pause_end() {
            // Its bookings stay in the state, and follow the same rule as that.
            self.held.state = change.apply(state);
            self.held.pause_log = pause_log.map(|log| log.repriced(&change));
            return;
        }
        let is_cut_short = rules.is_paused() && new.pause_end() < old.pause_end();
        let log = pause_log.map(|log| {
            if rules.is_paused() { log.noting(&rules, state) } else { PauseLog::new(state) }
        });
        let cause = log.filter(|_| is_cut_short).map_or(Cause::Settings, Cause::Resume);
        self.held.state = change.apply_for(cause, state);
        self.held.pause_log =
            log.map(|log| log.repriced(&change).restarting_at(self.held.state, &now.rules(new)));
    }

    /// Calls `look` with its rules and state, unless it must be kept whatever those are.
    pub(super) fn if_plain<T>(
        &self,
        now: Moment<'_>,
        look: impl FnOnce(&Rules<'_>, State) -> T,
    ) -> Option<T> {
        self.fits_word().then(|| look(&now.rules(&self.params(now)), self.held.state))
    }

    fn fits_word(&self) -> bool {
        let Held { pause_end, pause_log, excess, .. } = self.held;
        pause_end.is_none() && pause_log.is_none() && excess.is_none()
    }

    pub(super) fn is_same(&self, other: &Self) -> bool {
        self.held.state == other.held.state && self.fits_word() && other.fits_word()
    }

    /// Stores it as a page's `overflow` limit. That stays cold: one key's use must not speed up
    /// another.
    pub(super) fn share(mut self, overflow: &mut Option<Box<Record>>, now: Moment<'_>) {
        self.held.state = now.rules(now.table).made_cold(self.held.state);
        let record =
            overflow.get_or_insert_with(|| Box::new(Record { key: 0, own: None, held: None }));
        record.own = self.own;
        **record.held.get_or_insert_with(|| Box::new(self.held)) = self.held;
    }

    /// All of it, for a key that has no slot.
    pub(super) fn into_record(self, key: u64) -> Record {
        Record { key, own: self.own, held: Some(Box::new(self.held)) }
    }

    /// What to put in its slot. `spare` is the record that it had, whose memory can serve again.
    pub(super) fn close(self, key: u64, spare: Option<Box<Record>>, now: Moment<'_>) -> Occupant {
        let (own, tag) = (self.own, tag(key, fingerprint(self.own.as_ref())));
        let word = match self.fits_word() {
            true => Masked::new(self.held.state, self.params(now).mask),
            false => Masked::SEALED,
        };
        let record = (own.is_some() || !self.fits_word()).then(|| {
            let mut record = spare.unwrap_or_else(|| Box::new(Record { key, own, held: None }));
            record.own = own;
            match &mut record.held {
                held if self.fits_word() => *held = None,
                Some(held) => **held = self.held,
                none => *none = Some(Box::new(self.held)),
            }
            record
        });
        Occupant { tag, word, record }
    }
}
