//! A sliding window's log, without a lock.
//!
//! The newest entry is *open*, in a word of its own, and a try within its cell is one CAS on that.
//! To close it, a caller freezes it with the name of a free slot in the ring. Then anyone copies it
//! there and empties the word, so a caller that stalls halfway holds up nobody.

use super::ring::Ring;
use super::slot::{GENERATIONS, Open, SEALED, Slot};
use super::view::{Entry, LogBooking, LogView, MOST_ENTRIES};
use crate::packed::{Rules, Start, Turns};
use crate::sync::Ordering::{AcqRel, Acquire, Release};
use crate::sync::{AtomicU64, OnceLock};
use crate::time::Ticks;

/// In place of a time that it is due: an entry from another log, which keeps to itself.
const RESTORED: Ticks = Ticks::MAX;

/// The turns of the logs that have none of their own yet.
static SHARED_TURNS: Turns = Turns::new();

pub(crate) struct Log {
    open: Slot,
    /// A key that has taken permits just once needs none of this.
    rest: OnceLock<Box<Rest>>,
}

struct Rest {
    /// For one generation: the end of the open entry's cell, and what the ring held when that was
    /// current. The ring only loses permits until the next generation, so it is an upper bound.
    hint: Slot,
    /// When one permit is due, for a log and settings with the fingerprint in place of the permits.
    /// It spares callers who are refused over and over a look at the whole ring.
    refusal: Slot,
    /// Counts what was taken off entries, for that fingerprint.
    edits: AtomicU64,
    ring: Ring,
    /// The latest return of an entry that was dropped, or the start of a spread one's last window.
    floor: AtomicU64,
    /// A further floor while the entries are being replaced, or zero.
    closed_until: AtomicU64,
    turns: Turns,
}

impl Rest {
    fn new(ring: Ring, floor: Ticks) -> Box<Self> {
        let [edits, floor, closed_until] = [0, floor, 0].map(AtomicU64::new);
        let (hint, refusal) = (Slot::empty(), Slot::empty());
        Box::new(Self { hint, refusal, edits, ring, floor, closed_until, turns: Turns::new() })
    }
}

/// What tells one state of a log from another.
#[derive(Clone, Copy)]
pub(super) struct Fingerprint([u64; 4]);

impl Fingerprint {
    #[inline(always)]
    pub(super) fn under(self, rules: &Rules<'_>) -> u64 {
        rules.fingerprint(self.0)
    }
}

/// The outcome of [`Log::try_quickly`].
pub(super) enum Quick<T> {
    Granted(T),
    Refused { now: Ticks, due: Ticks },
    LostRace,
    Unsure(Option<Fingerprint>),
}

/// The answer of a call, or `None` if the log is sealed.
pub(crate) type UnlessSealed<T> = Option<T>;

/// Gives the settings and the time. It is called after the open word is loaded.
pub(crate) trait WithRules: Copy {
    fn with_rules<T>(self, work: impl FnOnce(&Rules<'_>) -> T) -> T;
}

/// One instant, for a log that no other thread can reach.
impl WithRules for Rules<'_> {
    fn with_rules<T>(self, work: impl FnOnce(&Rules<'_>) -> T) -> T {
        work(&self)
    }
}

impl Log {
    /// One that takes memory as it needs it.
    #[cfg(feature = "keyed")]
    pub(crate) fn new() -> Self {
        Self { open: Slot::empty(), rest: OnceLock::new() }
    }

    /// One that never allocates again.
    pub(crate) fn with_room() -> Self {
        Self { open: Slot::empty(), rest: Rest::new(Ring::whole(), 0).into() }
    }

    /// Made outside the cell, so that a racing caller never waits for the allocator.
    fn rest(&self) -> &Rest {
        self.rest.get().unwrap_or_else(|| {
            let rest = Rest::new(Ring::new(), 0);
            self.rest.get_or_init(|| rest)
        })
    }

    fn ring(&self) -> impl Iterator<Item = &Slot> {
        self.rest.get().into_iter().flat_map(|rest| rest.ring.slots())
    }

    fn floor(&self) -> Ticks {
        self.rest.get().map_or(0, |rest| rest.floor.load(Acquire))
    }

    #[inline(always)]
    pub(super) fn turns(&self) -> &Turns {
        self.rest.get().map_or(&SHARED_TURNS, |rest| &rest.turns)
    }

    /// See [`Turns::until_won`].
    #[inline(always)]
    pub(super) fn until_won<T>(&self, start: Start, attempt: impl Fn() -> Option<T> + Copy) -> T {
        self.turns().until_won(std::ptr::from_ref(self).addr(), start, attempt)
    }

    /// The hot path of a try, on one reading of the clock: adds `permits` to the open entry if they
    /// surely fit there, or repeats the last refusal of one permit if nothing has changed.
    /// Without `TAKE` it adds nothing.
    #[inline(always)]
    pub(super) fn try_quickly<const TAKE: bool, T>(
        &self,
        source: impl WithRules,
        permits: u64,
        granted: impl FnOnce(&Rules<'_>) -> T,
    ) -> Quick<T> {
        let Some(rest) = self.rest.get() else { return Quick::Unsure(None) };
        let (open, hint) = (self.open.load(), rest.hint.load());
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
                    let has_won = !TAKE || self.open.replace(open, Open { entry, ..open });
                    return if has_won { Quick::Granted(granted(rules)) } else { Quick::LostRace };
                }
                // Pairs with the count's increment: a look at the ring after this sees what was taken off.
                let (edits, known) = (rest.edits.load(Acquire), rest.refusal.load().entry);
                let Open { generation, entry, .. } = open;
                let print =
                    Fingerprint([edits, generation.into(), entry.permits, entry.returns_at]);
                match permits == 1
                    && !rules.is_paused()
                    && known.permits == print.under(rules)
                    && known.returns_at > rules.now
                {
                    true => Quick::Refused { now: rules.now, due: known.returns_at },
                    false => Quick::Unsure(Some(print)),
                }
            },
        )
    }

    /// `due` was worked out after the `fingerprint` was taken, and under the same settings.
    pub(super) fn note_refusal(&self, fingerprint: u64, due: Ticks) {
        self.rest().refusal.note(Open::of(Entry { returns_at: due, permits: fingerprint }));
    }

    /// Adds the booking that `decide` returns, if any, as one atomic step.
    pub(crate) fn update<T>(
        &self,
        source: impl WithRules,
        decide: impl Fn(&LogView<'_>) -> (Option<LogBooking>, T) + Copy,
    ) -> UnlessSealed<T> {
        self.until_won(Start::Fresh, || self.attempt(source, decide))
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
                    self.help_close(open, self.rest().ring.slot(slot))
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
            self.rest().floor.fetch_max(entry.returns_at, AcqRel);
        }
    }

    fn view<T>(&self, open: Open, source: impl WithRules, look: impl Fn(&LogView<'_>) -> T) -> T {
        loop {
            let closed_until = self.rest.get().map_or(0, |rest| rest.closed_until.load(Acquire));
            let before = self.floor();
            let answer = source.with_rules(|rules| {
                let (mut entries, mut count) = ([Entry::default(); MOST_ENTRIES + 1], 0);
                let mut floor = closed_until;
                self.ring().map(Slot::load).chain([open]).for_each(
                    |Open { entry, is_spread, .. }| {
                        if entry.permits > 0 && entry.returns_at > rules.now {
                            (entries[count], count) = (entry, count + 1);
                            if is_spread {
                                floor =
                                    floor.max(entry.returns_at.saturating_sub(rules.params.window));
                            }
                        }
                    },
                );
                // After the ring, so that it covers whatever was dropped from that.
                let dropped = self.floor();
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
                self.rest().ring.free_slot(open, rules.now, if due == RESTORED { 0 } else { due })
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
        if due <= rules.now && (kept.permits > 0 || self.rest.get().is_some()) {
            let hint = Entry { returns_at: cell_end, permits: view.used() - kept.permits };
            self.rest().hint.note(Open { generation: open.generation, ..Open::of(hint) });
        }
        Some(true)
    }

    /// Before a new generation, as their count wraps round to the hint's.
    fn forget_hint(&self) {
        self.rest().hint.note(Open::default());
    }

    /// Takes up to `permits` off the entry that `choose` picks, and returns how many that was.
    pub(crate) fn subtract(
        &self,
        source: impl WithRules,
        (permits, is_newest_first): (u64, bool),
        choose: impl Fn(&LogView<'_>) -> Option<Entry> + Copy,
    ) -> UnlessSealed<u64> {
        self.until_won(Start::Fresh, || {
            let Some(open) = self.settled() else { return Some(None) };
            let plan = |view: &LogView<'_>| {
                let (chosen, dropped) = (choose(view)?, self.floor());
                Some((chosen, view.refund_spread(chosen, permits, dropped)))
            };
            let Some((chosen, if_spread)) = self.view(open, source, plan) else {
                return self.is_still(open).then_some(Some(0));
            };
            let slots = || [&self.open].into_iter().chain(self.ring()).map(|it| (it, it.load()));
            let mut found = slots().find(|(_, old)| old.entry == chosen)?;
            if found.1.is_spread && is_newest_first {
                // What shares the last window of a spread entry was booked after it.
                let is_beside = |Open { entry, is_spread, .. }| {
                    !is_spread && entry.permits > 0 && entry.returns_at == chosen.returns_at
                };
                found = slots().find(|it| is_beside(it.1)).unwrap_or(found);
            }
            let (slot, old) = found;
            let refund = if old.is_spread { if_spread } else { old.entry.refund(permits) };
            let new = Open { entry: refund.left, is_spread: refund.is_spread, ..old };
            (old.frozen.is_none() && slot.replace(old, new)).then_some(())?;
            self.rest.get().map(|rest| rest.edits.fetch_add(1, Release));
            Some(Some(refund.permits))
        })
    }

    /// Forgets every entry.
    pub(crate) fn clear(&self, source: impl WithRules) -> UnlessSealed<()> {
        for _ in 0..=MOST_ENTRIES {
            if self.subtract(source, (u64::MAX, false), |view| view.entries().first().copied())?
                == 0
            {
                break;
            }
        }
        self.rest().floor.store(0, Release);
        self.rest().edits.fetch_add(1, Release);
        Some(())
    }

    /// A copy of it at one instant. With `seals`, no charge or refund can land on it afterwards.
    ///
    /// The caller keeps others from sealing it.
    pub(crate) fn copy(&self, seals: bool) -> Self {
        let read = |slot: &Slot, old: Open| {
            (!seals || slot.replace(old, Open { frozen: Some(SEALED), ..old })).then_some(old)
        };
        loop {
            let open = self.settled().expect("only the caller can seal it");
            let Some(open) = read(&self.open, open) else { continue };
            let rest = self.rest.get().map(|rest| {
                let ring = rest.ring.copy(|slot| read(slot, slot.load()));
                Rest::new(ring, rest.floor.load(Acquire))
            });
            if seals || self.is_still(open) {
                let rest = rest.map_or_else(OnceLock::new, OnceLock::from);
                return Self { open: Slot::new(open), rest };
            }
        }
    }

    /// When the permits that were taken last come back.
    #[cfg(feature = "keyed")]
    pub(crate) fn last_return(&self) -> Ticks {
        self.open.load().entry.returns_at
    }

    /// Lets nothing fall due before `instant`, until [`reopen`](Self::reopen).
    pub(crate) fn close_until(&self, instant: Ticks) -> UnlessSealed<()> {
        self.rest().closed_until.store(instant, Release);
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
        self.rest().closed_until.store(0, Release);
        self.rest().edits.fetch_add(1, Release);
    }

    /// Adds entries from another log or a snapshot, whatever the limit.
    pub(crate) fn extend(&self, source: impl WithRules, entries: &[Entry], floor: Ticks) {
        for &entry in entries {
            self.update(source, |_| {
                (Some(LogBooking { entry, due: RESTORED, is_spread: false }), ())
            });
        }
        if floor > 0 {
            self.rest().floor.fetch_max(floor, AcqRel);
        }
    }
}
