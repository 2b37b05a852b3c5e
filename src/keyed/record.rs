//! A key that needs more than a word: it has its own policy, a gate of its own, or notes.
//!
//! All of this runs under the lock of the key's page.

use std::time::Duration;

use super::call::Moment;
use super::own_policy::{OwnPolicy, fingerprint, tag};
use crate::account::Command;
use crate::flavors::{Decide, Forgetting, Ledger};
use crate::packed::{Gate, Masked, Params, State};

/// What a page keeps beside a key's slot.
pub(super) struct Record {
    pub(super) key: u64,
    /// The policy of its last charge, unless that was the table's.
    pub(super) own: Option<OwnPolicy>,
    /// While this is there, the slot's word is sealed, so that every call takes the lock.
    pub(super) held: Option<Box<Held>>,
}

/// A key that has been taken out of its slot, or is on its way into one.
pub(super) struct Occupant {
    pub(super) tag: u64,
    pub(super) word: Masked,
    pub(super) record: Option<Box<Record>>,
}

impl Record {
    /// What to put in a slot, for a record that holds its state.
    pub(super) fn into_occupant(self) -> Occupant {
        let tag = tag(self.key, fingerprint(self.own.as_ref()));
        Occupant { tag, word: Masked::SEALED, record: Some(Box::new(self)) }
    }
}

/// A state, with the things that can't be updated in one CAS with it.
#[derive(Clone)]
pub(super) struct Held {
    ledger: Ledger,
    gate: Gate,
    /// Of the table's settings that it has followed.
    mask: u64,
}

/// A key that has been taken out of its slot, to be worked on as plain data.
#[derive(Clone)]
pub(super) struct OpenKey {
    own: Option<OwnPolicy>,
    held: Held,
}

impl OpenKey {
    fn new(ledger: Ledger, own: Option<OwnPolicy>, now: Moment<'_>) -> Self {
        Self { own, held: Held { ledger, gate: Gate::default(), mask: now.table.mask } }
    }

    /// A key that isn't in the table. It is full, unless the table has backed off or the clock is
    /// before `refilled_by`.
    pub(super) fn unknown(own: Option<OwnPolicy>, refilled_by: Duration, now: Moment<'_>) -> Self {
        let params = &now.common.params(now.table, own.as_ref(), Gate::default());
        let mut key =
            Self::new(Ledger::new(now.forgetting(params).unknown_state(refilled_by)), own, now);
        if own.is_some() {
            key.back_off(now);
        } else if now.table.back_off_end > 0 {
            let ticket = now.stranger().state.ticket.max(key.held.ledger.state.ticket);
            key.held.ledger.state = State::at(ticket);
        }
        key
    }

    /// The key that had this `word` and `record` in its slot, brought up to date.
    pub(super) fn open(word: Masked, record: Option<&Record>, now: Moment<'_>) -> Self {
        let own = record.and_then(|record| record.own);
        let Some(held) = record.and_then(|record| record.held.as_deref()) else {
            let ledger = own.map_or_else(
                || now.ledger_in(word),
                |own| Ledger::new(word.under(own.mask()).expect("a policy has one mask")),
            );
            return Self::new(ledger, own, now);
        };
        let mut key = Self { own, held: Held { mask: now.table.mask, ..held.clone() } };
        if held.mask != now.table.mask {
            let table = &now.common.settings.engine.live.of(Masked::new(State::at(0), held.mask));
            key.follow(&key.params(Moment { table, ..now }), now);
        }
        // Not at the very end, as a waiter who wakes then is booked as of a nanosecond earlier.
        if held.gate.end < Some(now.rules(now.table).age()) {
            key.held.gate = Gate::default();
        }
        key.decide(now, |_: &_, _: &mut _| ());
        key
    }

    fn params(&self, now: Moment<'_>) -> Params {
        now.common.params(now.table, self.own.as_ref(), self.held.gate)
    }

    /// Converts it from the settings `old`, which have another policy or another gate.
    fn follow(&mut self, old: &Params, now: Moment<'_>) {
        now.follow(old, &self.params(now), &mut self.held.ledger);
    }

    /// Leaves it one permit at the end of the last back-off.
    pub(super) fn back_off(&mut self, now: Moment<'_>) {
        self.decide(now, |rules: &_, ledger: &mut _| now.common.flavor().back_off(rules, ledger));
    }

    /// Moves it to the policy `to`, keeping what it has used.
    pub(super) fn switch(&mut self, to: Option<OwnPolicy>, now: Moment<'_>) {
        if fingerprint(to.as_ref()) != fingerprint(self.own.as_ref()) {
            let old = &self.params(now);
            self.own = to;
            self.follow(old, now);
        }
    }

    pub(super) fn decide<T>(&mut self, now: Moment<'_>, decide: impl Decide<T>) -> T {
        let (params, mut answer) = (&self.params(now), None);
        let rules = &now.rules(params);
        let mut work = |ledger: &mut Ledger| answer = Some(decide(rules, ledger));
        now.common.flavor().apply(rules, &mut self.held.ledger, &mut work);
        answer.expect("it was applied")
    }

    pub(super) fn obey(&mut self, command: Command, now: Moment<'_>) {
        if command == Command::Reset {
            return *self = Self::unknown(None, Duration::ZERO, now);
        }
        let old = &self.params(now);
        self.held.gate = command.applied_to(self.held.gate, now.rules(now.table).age());
        self.follow(old, now);
    }

    /// Calls `look` with its state, unless it must be kept whatever that is.
    pub(super) fn if_plain<T>(
        &self,
        now: Moment<'_>,
        look: impl FnOnce(&Forgetting<'_>, State) -> Option<T>,
    ) -> Option<T> {
        self.fits_word()
            .then(|| look(&now.forgetting(&self.params(now)), self.held.ledger.state))?
    }

    fn fits_word(&self) -> bool {
        self.held.gate == Gate::default() && !self.held.ledger.has_notes()
    }

    pub(super) fn is_same(&self, other: &Self) -> bool {
        self.held.ledger.state == other.held.ledger.state && self.fits_word() && other.fits_word()
    }

    /// What to keep as a page's overflow limit. That stays cold: one key's use must not speed up
    /// another.
    pub(super) fn into_overflow(mut self) -> Record {
        self.held.ledger.state.warmth = 0;
        self.into_record(0)
    }

    /// All of it, for a key that has no slot.
    pub(super) fn into_record(self, key: u64) -> Record {
        Record { key, own: self.own, held: Some(Box::new(self.held)) }
    }

    /// What to put in its slot. `spare` is the record that it had, whose memory can serve again.
    pub(super) fn close(self, key: u64, spare: Option<Box<Record>>) -> Occupant {
        let (own, fits_word) = (self.own, self.fits_word());
        let word = match fits_word {
            true => Masked::new(self.held.ledger.state, own.map_or(self.held.mask, |it| it.mask())),
            false => Masked::SEALED,
        };
        let record = (own.is_some() || !fits_word).then(|| {
            let mut record = spare.unwrap_or_else(|| Box::new(Record { key, own, held: None }));
            record.own = own;
            match &mut record.held {
                held if fits_word => *held = None,
                Some(held) => **held = self.held,
                none => *none = Some(Box::new(self.held)),
            }
            record
        });
        Occupant { tag: tag(key, fingerprint(own.as_ref())), word, record }
    }
}
