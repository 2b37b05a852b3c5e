//! A sliding window's log, without a lock.
//!
//! The newest entry is *open*, in a word of its own, and a try within its cell is one CAS on that.
//! To close it, a caller freezes it with the name of a free slot in the ring. Then anyone copies it
//! there and empties the word, so a caller that stalls halfway holds up nobody.

use super::slot::{GENERATIONS, MOST_PERMITS, Open, SEALED, Slot};
use super::view::{Entry, LogBooking, LogView, MOST_ENTRIES};
use crate::error::Denied;
use crate::packed::{Rules, Start, Turns};
use crate::sync::AtomicU64;
use crate::sync::Ordering::{AcqRel, Acquire, Release};
use crate::time::Ticks;

/// In place of a time that it is due: an entry from another log, which keeps to itself.
const RESTORED: Ticks = Ticks::MAX;

#[derive(Debug)]
pub(crate) struct Log {
    open: Slot,
    /// For one generation: the end of the open entry's cell, and what the ring held when that was
    /// current. The ring only loses permits until the next generation, so it is an upper bound.
    hint: Slot,
    /// When one permit is due, for a log and settings with the fingerprint in place of the permits.
    /// It spares callers who are refused over and over a look at the whole ring.
    refusal: Slot,
    /// Counts what was taken off entries, for that fingerprint.
    edits: AtomicU64,
    ring: Box<[Slot]>,
    /// The latest return of an entry that was dropped, or the start of a spread one's last window.
    floor: AtomicU64,
    /// A further floor while the entries are being replaced, or zero.
    closed_until: AtomicU64,
    pub(super) turns: Turns,
}

/// What tells one state of a log from another.
#[derive(Clone, Copy)]
pub(crate) struct Fingerprint([u64; 4]);

impl Fingerprint {
    #[inline(always)]
    pub(super) fn under(self, rules: &Rules<'_>) -> u64 {
        rules.fingerprint(self.0) & MOST_PERMITS
    }
}

/// The outcome of [`Log::try_quickly`].
pub(crate) enum Quick {
    Granted(Ticks),
    Refused(Denied),
    LostRace,
    Unsure(Fingerprint),
}

/// The answer of a call, or `None` if the log is sealed.
pub(crate) type UnlessSealed<T> = Option<T>;

/// Gives the settings and the time. It is called after the open word is loaded.
pub(crate) trait WithRules: Copy {
    fn with_rules<T>(self, work: impl FnOnce(&Rules<'_>) -> T) -> T;
}

impl Log {
    /// A log with room for every entry that a window of `limit` permits can have.
    pub(crate) fn new(limit: u64) -> Self {
        let ring = (0..limit.min(MOST_ENTRIES as u64)).map(|_| Slot::empty()).collect();
        Self {
            open: Slot::empty(),
            hint: Slot::empty(),
            refusal: Slot::empty(),
            edits: AtomicU64::new(0),
            ring,
            floor: AtomicU64::new(0),
            closed_until: AtomicU64::new(0),
            turns: Turns::default(),
        }
    }

    #[cfg(feature = "keyed")]
    pub(crate) fn fits(&self, limit: u64) -> bool {
        self.ring.len() as u64 >= limit.min(MOST_ENTRIES as u64)
    }

    /// The hot path of a try, on one reading of the clock: adds `permits` to the open entry if they
    /// surely fit there, or repeats the last refusal of one permit if nothing has changed.
    #[inline(always)]
    pub(crate) fn try_quickly(&self, source: impl WithRules, permits: u64) -> Quick {
        let (open, hint) = (self.open.load(), self.hint.load());
        source.with_rules(
            #[inline(always)]
            |rules| {
                let returns_at = (rules.now + rules.params.window).max(open.entry.returns_at);
                let used = hint.entry.permits + open.entry.permits;
                let is_plain =
                    open.frozen.is_none() && !open.is_spread && hint.generation == open.generation;
                let fits = permits <= rules.params.capacity.saturating_sub(used);
                if is_plain && fits && returns_at <= hint.entry.returns_at && !rules.is_paused() {
                    let entry = Entry { returns_at, permits: open.entry.permits + permits };
                    let has_won = self.open.replace(open, Open { entry, ..open });
                    return if has_won { Quick::Granted(rules.now) } else { Quick::LostRace };
                }
                // Pairs with the count's increment: a look at the ring after this sees what was taken off.
                let (edits, known) = (self.edits.load(Acquire), self.refusal.load().entry);
                let Open { generation, entry, .. } = open;
                let print =
                    Fingerprint([edits, generation.into(), entry.permits, entry.returns_at]);
                match permits == 1
                    && !rules.is_paused()
                    && known.permits == print.under(rules)
                    && known.returns_at > rules.now
                {
                    true => Quick::Refused(Denied::until(
                        rules.now,
                        known.returns_at,
                        rules.params.scale,
                    )),
                    false => Quick::Unsure(print),
                }
            },
        )
    }

    /// `due` was worked out after the `fingerprint` was taken, and under the same settings.
    pub(super) fn note_refusal(&self, fingerprint: u64, due: Ticks) {
        self.refusal.note(Open::of(Entry { returns_at: due, permits: fingerprint }));
    }

    /// Adds the booking that `decide` returns, if any, as one atomic step.
    pub(crate) fn update<T>(
        &self,
        source: impl WithRules,
        decide: impl Fn(&LogView<'_>) -> (Option<LogBooking>, T) + Copy,
    ) -> UnlessSealed<T> {
        self.turns.until_won(0, Start::Fresh, || self.attempt(source, decide))
    }

    /// One round of [`update`](Self::update): `None` if it lost a race.
    pub(super) fn attempt<T>(
        &self,
        source: impl WithRules,
        decide: impl Fn(&LogView<'_>) -> (Option<LogBooking>, T),
    ) -> Option<UnlessSealed<T>> {
        loop {
            let Some(open) = self.settled() else { return Some(None) };
            let step = self.view(open, source, |view| match decide(view) {
                (None, answer) => self.is_still(open).then_some(Some(answer)),
                (Some(booking), answer) => {
                    self.add(open, view, booking).map(|added| added.then_some(answer))
                }
            });
            // Otherwise it has only closed the open entry, which is no lost race.
            if let Some(answer) = step? {
                return Some(Some(answer));
            }
        }
    }

    fn is_still(&self, open: Open) -> bool {
        let now = self.open.load();
        now.generation == open.generation && now.frozen.is_none()
    }

    /// The open entry, once any closing is finished. `None` if the log is sealed.
    fn settled(&self) -> Option<Open> {
        loop {
            match self.open.load() {
                Open { frozen: Some(SEALED), .. } => return None,
                open @ Open { frozen: Some(slot), .. } => {
                    self.help_close(open, &self.ring[usize::from(slot)])
                }
                open => return Some(open),
            }
        }
    }

    fn help_close(&self, frozen: Open, slot: &Slot) {
        let old = slot.load();
        // The slot was chosen to have another time, so an equal one means that it is copied.
        if old.entry.returns_at == frozen.entry.returns_at {
            let generation = (frozen.generation + 1) % GENERATIONS;
            self.open.replace(frozen, Open { generation, ..Open::default() });
        } else if self.open.load() == frozen {
            self.drop_entry(old.entry);
            slot.replace(old, Open { is_spread: frozen.is_spread, ..Open::of(frozen.entry) });
        }
    }

    fn drop_entry(&self, entry: Entry) {
        if entry.permits > 0 {
            self.floor.fetch_max(entry.returns_at, AcqRel);
        }
    }

    fn view<T>(&self, open: Open, source: impl WithRules, look: impl Fn(&LogView<'_>) -> T) -> T {
        loop {
            let (closed_until, before) =
                (self.closed_until.load(Acquire), self.floor.load(Acquire));
            let answer = source.with_rules(|rules| {
                let (mut entries, mut count) = ([Entry::default(); MOST_ENTRIES + 1], 0);
                let mut floor = closed_until;
                for Open { entry, is_spread, .. } in self.ring.iter().map(Slot::load).chain([open])
                {
                    if entry.permits > 0 && entry.returns_at > rules.now {
                        (entries[count], count) = (entry, count + 1);
                        if is_spread {
                            floor = floor.max(entry.returns_at.saturating_sub(rules.params.window));
                        }
                    }
                }
                // After the ring, so that it covers whatever was dropped from that.
                let dropped = self.floor.load(Acquire);
                // If it has just passed this reading, that may be by a caller with a newer one.
                (dropped <= before.max(rules.now))
                    .then(|| look(&LogView::new(*rules, &mut entries[..count], floor.max(dropped))))
            });
            if let Some(answer) = answer {
                return answer;
            }
        }
    }

    /// Whether it added the booking, or only froze the open entry. `None` if it lost a race.
    fn add(&self, open: Open, view: &LogView<'_>, booking: LogBooking) -> Option<bool> {
        let (rules, LogBooking { entry, due, is_spread }) = (&view.rules, booking);
        let cell_end = rules.cell_end(entry.returns_at);
        let mut kept = open.entry;
        if kept.permits == 0 || kept.returns_at <= rules.now {
            self.drop_entry(kept);
            kept = Entry::default();
        } else if (rules.cell_end(kept.returns_at) != cell_end
            || is_spread
            || open.is_spread
            || due == RESTORED)
            && let Some(slot) =
                self.free_slot(open, if due == RESTORED { rules.now } else { due.max(rules.now) })
        {
            self.forget_hint();
            return self.open.replace(open, Open { frozen: Some(slot), ..open }).then_some(false);
        }
        // With no free slot they share an entry, which only makes some of them later.
        let merged = Entry {
            returns_at: kept.returns_at.max(entry.returns_at),
            permits: kept.permits + entry.permits,
        };
        let is_spread = is_spread || open.is_spread && kept.permits > 0;
        self.open.replace(open, Open { entry: merged, is_spread, ..open }).then_some(())?;
        if due <= rules.now {
            let hint = Entry { returns_at: cell_end, permits: view.used() - kept.permits };
            self.hint.note(Open { generation: open.generation, ..Open::of(hint) });
        }
        Some(true)
    }

    /// Before a new generation, as their count wraps round to the hint's.
    fn forget_hint(&self) {
        self.hint.note(Open::default());
    }

    /// A slot whose permits have come back, or else the first to do so before `due`.
    fn free_slot(&self, open: Open, due: Ticks) -> Option<u8> {
        let entries = (0..).zip(&self.ring).map(|(index, slot)| (index, slot.load().entry));
        let candidates = entries.filter(|(_, entry)| entry.returns_at != open.entry.returns_at);
        let free_at =
            candidates.map(|(index, it)| (if it.permits == 0 { 0 } else { it.returns_at }, index));
        free_at.min().filter(|&(at, _)| at <= due).map(|(_, index)| index)
    }

    /// Takes up to `permits` off the entry that `choose` picks, and returns how many that was.
    pub(crate) fn subtract(
        &self,
        source: impl WithRules,
        permits: u64,
        choose: impl Fn(&LogView<'_>) -> Option<Entry> + Copy,
    ) -> UnlessSealed<u64> {
        self.turns.until_won(0, Start::Fresh, || {
            let Some(open) = self.settled() else { return Some(None) };
            let plan = |view: &LogView<'_>| {
                let (chosen, dropped) = (choose(view)?, self.floor.load(Acquire));
                Some((chosen, view.refund_spread(chosen, permits, dropped)))
            };
            let Some((chosen, if_spread)) = self.view(open, source, plan) else {
                return self.is_still(open).then_some(Some(0));
            };
            let slots = [&self.open].into_iter().chain(&self.ring).map(|slot| (slot, slot.load()));
            let (slot, old) = { slots }.find(|(_, old)| old.entry == chosen)?;
            let refund = if old.is_spread { if_spread } else { chosen.refund(permits) };
            let new = Open { entry: refund.left, is_spread: refund.is_spread, ..old };
            (old.frozen.is_none() && slot.replace(old, new)).then_some(())?;
            self.edits.fetch_add(1, Release);
            Some(Some(refund.permits))
        })
    }

    /// Forgets every entry.
    pub(crate) fn clear(&self, source: impl WithRules) -> UnlessSealed<()> {
        for _ in 0..=self.ring.len() {
            self.subtract(source, u64::MAX, |view| view.entries().first().copied())?;
        }
        self.floor.store(0, Release);
        self.edits.fetch_add(1, Release);
        Some(())
    }

    /// Seals it if `agrees`, and then returns what that did. No charge can land afterwards.
    #[cfg(feature = "keyed")]
    pub(crate) fn seal_if<T>(
        &self,
        source: impl WithRules,
        agrees: impl Fn(&LogView<'_>) -> Option<T>,
    ) -> Option<T> {
        let open = self.settled()?;
        let answer = self.view(open, source, agrees)?;
        self.open.replace(open, Open { frozen: Some(SEALED), ..open }).then_some(answer)
    }

    /// Seals it, and returns its entries and its floor. No charge or refund can land afterwards.
    #[cfg(feature = "keyed")]
    pub(crate) fn seal(&self, source: impl WithRules) -> UnlessSealed<(Vec<Entry>, Ticks)> {
        let sealed = |slot: &Slot, old| slot.replace(old, Open { frozen: Some(SEALED), ..old });
        let mut open = self.settled()?;
        while !sealed(&self.open, open) {
            open = self.settled()?;
        }
        for slot in &self.ring {
            while !sealed(slot, slot.load()) {}
        }
        Some(self.view(open, source, |view| (view.entries().to_vec(), view.floor())))
    }

    /// Lets nothing fall due before `instant`, until [`reopen`](Self::reopen).
    pub(crate) fn close_until(&self, instant: Ticks) -> UnlessSealed<()> {
        self.closed_until.store(instant, Release);
        // A new generation makes callers who haven't seen that start again.
        loop {
            let open = self.settled()?;
            self.forget_hint();
            let generation = (open.generation + 1) % GENERATIONS;
            if self.open.replace(open, Open { generation, ..open }) {
                return Some(());
            }
        }
    }

    pub(crate) fn reopen(&self) {
        self.closed_until.store(0, Release);
        self.edits.fetch_add(1, Release);
    }

    /// Adds entries from another log or a snapshot, whatever the limit.
    pub(crate) fn extend(&self, source: impl WithRules, entries: &[Entry], floor: Ticks) {
        for &entry in entries {
            self.update(source, |_| {
                (Some(LogBooking { entry, due: RESTORED, is_spread: false }), ())
            });
        }
        self.floor.fetch_max(floor, AcqRel);
    }
}
