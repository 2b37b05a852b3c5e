//! The states of all keys: their own, and the shared ones for when there is no room.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash, RandomState};
use std::time::Duration;

use super::roster::{Desk, Roster};
use crate::Denied;
use crate::atomic::Word;
use crate::engine::{Decide, Engine};
use crate::rules::{Rules, State};
use crate::unit::{BIRTH, NEVER, Ticks};
use crate::warmup::COLD;

/// The state of an entry that is being removed. Whoever finds it looks the key up again, so no
/// charge can land on an entry and vanish with it. No real ticket is this early but zero.
const SEALED: State = State { ticket: 1, coolness: 0 };

/// Unless the table is nearly full, a key stays this long after it has refilled. Otherwise a busy key with a
/// generous limit would be forgotten and added again at nearly every call.
const GRACE: Duration = Duration::from_secs(1);

const KEYS_PER_OVERFLOW_LIMIT: usize = 16;
const MOST_OVERFLOW_LIMITS: usize = 4_096;

pub(super) struct Table<K, W> {
    roster: Roster<K, Entry<W>, Unlisted>,
}

/// A key's word as a try sees it: in endless debt once it is sealed, so that nothing is granted.
struct Entry<W>(W);

impl<W: Word> Word for Entry<W> {
    fn new(state: State) -> Self {
        Self(W::new(state))
    }

    #[inline(always)]
    fn load(&self) -> State {
        match self.0.load() {
            SEALED => State::at(NEVER),
            state => state,
        }
    }

    #[inline(always)]
    fn replace(&self, old: State, new: State) -> bool {
        self.0.replace(old, new)
    }
}

/// What is known about the keys that have no entry.
#[derive(Default)]
struct Unlisted {
    /// The tickets that they share. Empty until the table is first full.
    overflow: Vec<Ticks>,
    hasher: RandomState,
    overflowed: u64,
    /// When a key was last forgotten, and the latest ticket of any. If the clock steps back to
    /// before then, a key without an entry may not have refilled after all.
    forgotten_at: Ticks,
    forgotten_ticket: Ticks,
}

/// How a call may use the table.
#[derive(Clone, Copy)]
pub(super) struct Access<'a> {
    pub(super) engine: &'a Engine,
    pub(super) max_keys: usize,
    /// False for a refund, which on a shared limit could forgive another key's charge.
    pub(super) may_overflow: bool,
}

impl<K: Hash + Eq, W: Word> Table<K, W> {
    pub(super) fn new() -> Self {
        Self { roster: Roster::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.roster.entries.len()
    }

    pub(super) fn overflowed(&self) -> u64 {
        self.roster.desk().extra.overflowed
    }

    /// The hot path: tries for `permits`, unless `key` has no entry.
    #[inline(always)]
    pub(super) fn try_listed<Q>(
        &self,
        engine: &Engine,
        key: &Q,
        permits: u64,
    ) -> Option<Result<(), Denied>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let entries = self.roster.entries.pin();
        let word = entries.get(key)?;
        // Taken apart, because copying the whole answer through memory costs a fifth of the call.
        match engine.try_acquire(word, word, permits) {
            Ok(()) => Some(Ok(())),
            Err(denied) => (word.0.load() != SEALED).then_some(Err(denied)),
        }
    }

    /// Applies `decide` to `key`'s state as one atomic step.
    #[inline(always)]
    pub(super) fn update<Q, T>(&self, access: Access<'_>, key: &Q, decide: impl Decide<T>) -> T
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        self.update_listed(access.engine, key, decide)
            .unwrap_or_else(|| self.update_unlisted(access, key, decide))
    }

    #[inline(always)]
    fn update_listed<Q, T>(&self, engine: &Engine, key: &Q, decide: impl Decide<T>) -> Option<T>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let entries = self.roster.entries.pin();
        engine.update(
            &entries.get(key)?.0,
            #[inline(always)]
            move |rules, state| {
                if state == SEALED {
                    return (state, None);
                }
                let (state, answer) = decide(rules, state);
                (state, Some(answer))
            },
        )
    }

    #[cold]
    #[inline(never)]
    fn update_unlisted<Q, T>(&self, access: Access<'_>, key: &Q, decide: impl Decide<T>) -> T
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        let mut desk = self.roster.desk();
        // Another thread may have added it. With the desk held, none can now, and none is sealed.
        if let Some(answer) = self.update_listed(access.engine, key, decide) {
            return answer;
        }
        let rules = access.engine.rules();
        self.sweep(&mut desk, &rules, access);

        let old = State { ticket: desk.extra.ticket_of(key, rules.now), coolness: COLD };
        let (new, answer) = decide(&rules, old);
        if desk.len() >= access.max_keys {
            desk.extra.overflowed += 1;
            if new != old && access.may_overflow {
                // The warmth isn't kept: one key's use must not speed up another.
                desk.extra.share(key, new.ticket, access.max_keys);
            }
        } else if new != old {
            desk.insert(&self.roster.entries, || key.to_owned().into(), Entry::new(new));
        }
        answer
    }

    fn sweep(&self, desk: &mut Desk<K, Unlisted>, rules: &Rules<'_>, access: Access<'_>) {
        let crowded = desk.len() >= access.max_keys - access.max_keys / 16;
        let grace = if crowded { 0 } else { access.engine.timeline.scale.ticks(GRACE) };
        let earlier = Rules { now: rules.now.saturating_sub(grace).max(BIRTH), ..*rules };
        desk.sweep(&self.roster.entries, access.max_keys, |Entry(word), unlisted| {
            let state = word.load();
            let sealed = earlier.is_at_rest(state) && word.replace(state, SEALED);
            if sealed {
                unlisted.forgotten_at = unlisted.forgotten_at.max(rules.now);
                unlisted.forgotten_ticket = unlisted.forgotten_ticket.max(state.ticket);
            }
            sealed
        });
    }
}

impl Unlisted {
    fn slot(&self, key: impl Hash) -> Option<usize> {
        let slots = self.overflow.len();
        (slots > 0).then(|| self.hasher.hash_one(key) as usize % slots)
    }

    fn ticket_of(&self, key: impl Hash, now: Ticks) -> Ticks {
        let shared = self.slot(key).map_or(0, |slot| self.overflow[slot]);
        if now < self.forgotten_at { shared.max(self.forgotten_ticket) } else { shared }
    }

    fn share(&mut self, key: impl Hash, ticket: Ticks, max_keys: usize) {
        if self.overflow.is_empty() {
            self.overflow =
                vec![0; (max_keys / KEYS_PER_OVERFLOW_LIMIT).clamp(1, MOST_OVERFLOW_LIMITS)];
        }
        if let Some(slot) = self.slot(key) {
            self.overflow[slot] = ticket;
        }
    }
}
