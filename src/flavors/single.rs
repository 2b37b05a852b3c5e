//! A state with settings of its own: what is inside a `Limiter`.

use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::flavor::{Change, Flavor};
use super::holder::{Access, Decide, Holder, without_notes};
use super::ledger::{Ledger, Notes};
use super::settings::{Settings, Writer};
use super::sliding::{Log, Sliding, UnlessSealed};
use crate::account::{Account, AccountId, Command};
use crate::error::ConfigError;
use crate::packed::{
    Attempt, Masked, OwnedWord, Params, Rules, Start, State, State64, State128, Word,
};
use crate::policy::{Algorithm, Policy};
use crate::queue::Queue;
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicU64, OnceLock, StaticU64};
use crate::time::{BIRTH, Clock, NEVER, Reading, SharedReading, Stopwatch, Ticks};

/// The notes of its ledger, which are under the writers' lock.
#[derive(Default)]
pub(crate) struct LockedNotes(Option<Box<Notes>>);

/// Aligned, so that writing the word doesn't take a neighbour's settings out of other cores' caches.
#[repr(C, align(64))]
pub(crate) struct Single {
    /// The algorithm says which of the two is in use.
    wide: State128,
    narrow: State64,
    /// The [`idle_left`](super::excess::Excess::idle_left) of its notes, which takers count down
    /// without the lock. Relaxed: a count that is lost only keeps the excess for longer.
    ///
    /// Zero without an excess. Otherwise it is under the settings' mask, or a taker that stalls
    /// through a raise and a cut could count its idle time off a new excess of the same size.
    idle_left: AtomicU64,
    /// Until when bookings and refunds need the notes. Relaxed: it is stored before the CAS that
    /// makes it so, and loaded after the word.
    noted_until: AtomicU64,
    /// The permits in its grants, wrapping. Relaxed: it orders nothing.
    tally: StaticU64,
    /// A sliding window's state, in place of the words.
    pub(super) log: Option<Box<CachePadded<Log>>>,
    pub(super) settings: Settings<LockedNotes>,
    queue: OnceLock<Arc<Queue>>,
}

/// One of the words, as a taker sees it.
pub(crate) struct OwnWord<'a, W> {
    pub(crate) word: &'a W,
    pub(crate) idle_left: &'a AtomicU64,
}

impl<W: Word> Word for OwnWord<'_, W> {
    #[inline(always)]
    fn load(&self) -> Masked {
        self.word.load()
    }

    #[inline(always)]
    fn replace(&self, old: Masked, new: Masked) -> bool {
        self.word.replace(old, new)
    }

    #[inline(always)]
    fn commit(
        &self,
        old: Masked,
        new: State,
        mask: u64,
        forgotten: impl FnOnce() -> Ticks,
    ) -> bool {
        // Before the swap, so that idle time from before a change can't earn that change's excess.
        let seen = self.idle_left.load(Relaxed);
        let has_won = self.replace(old, Masked::new(new, mask));
        if seen > 0 && has_won {
            count_down(self.idle_left, seen, mask, forgotten());
        }
        has_won
    }

    #[inline(always)]
    fn address(&self) -> usize {
        self.word.address()
    }
}

#[cold]
fn count_down(idle_left: &AtomicU64, seen: u64, mask: u64, idle: Ticks) {
    // Above `NEVER` it is the last version's, as the change has yet to store its own.
    if idle > 0 && seen ^ mask <= NEVER {
        let _ = idle_left.compare_exchange(
            seen,
            masked((seen ^ mask).saturating_sub(idle), mask),
            Relaxed,
            Relaxed,
        );
    }
}

impl Ledger {
    /// What an [`OwnWord`] starts counting down from, under the settings with this `mask`.
    pub(crate) fn idle_left(&mut self, mask: u64) -> u64 {
        self.excess().map_or(0, |it| masked(it.idle_left, mask))
    }

    /// Takes over what an [`OwnWord`] has counted down to.
    pub(crate) fn set_idle_left(&mut self, idle_left: &AtomicU64, mask: u64) {
        if let Some(excess) = self.excess() {
            excess.idle_left = excess.idle_left.min(masked(idle_left.load(Relaxed), mask));
        }
    }
}

/// XORs `mask` in or out, but leaves zero as it is.
fn masked(left: Ticks, mask: u64) -> u64 {
    if left == 0 { 0 } else { left ^ mask }
}

impl Single {
    pub(crate) fn new(policy: Policy, clock: Clock) -> Result<Self, ConfigError> {
        let settings = Settings::new(policy, clock)?;
        let params = &settings.latest();
        let state = settings.starting_state(policy, &Rules { params, now: BIRTH });
        let word = Masked::new(state, params.mask);
        Ok(Self {
            wide: State128::new(word),
            narrow: State64::new(word),
            idle_left: AtomicU64::new(0),
            noted_until: AtomicU64::new(0),
            tally: StaticU64::new(0),
            log: settings.flavor().is_none().then(|| Box::new(Log::with_room().into())),
            settings,
            queue: OnceLock::new(),
        })
    }

    #[inline(always)]
    pub(crate) fn narrow(&self) -> OwnWord<'_, State64> {
        OwnWord { word: &self.narrow, idle_left: &self.idle_left }
    }

    pub(crate) fn settings(&self) -> &Settings<LockedNotes> {
        &self.settings
    }

    pub(crate) fn policy(&self) -> Policy {
        self.settings.writer().policy()
    }

    /// Moves to the policy that `to` makes of the current one, if that is allowed.
    pub(crate) fn change(&self, to: impl FnOnce(Policy) -> Policy) -> Result<(), ConfigError> {
        let mut writer = self.settings.writer();
        let policy = to(writer.policy());
        if policy == writer.policy() {
            // A new version would make the receipts of grants less exact.
            return Ok(());
        }
        let params = writer.change_to(policy)?;
        self.publish(&mut writer, params, |flavor, change, it| flavor.follow(change, it));
        drop(writer);
        self.wake();
        Ok(())
    }

    /// Changes nothing but the version, so that every step that has loaded the word loses its CAS.
    pub(crate) fn renew(&self) {
        let (mut writer, params) = (self.settings.writer(), self.settings.latest());
        self.publish(&mut writer, params, |flavor, change, it| flavor.follow(change, it));
    }

    /// Puts `params` into effect, in the one CAS that swaps in what `convert` makes of the ledger.
    pub(super) fn publish(
        &self,
        writer: &mut Writer<'_, LockedNotes>,
        params: Params,
        convert: impl Fn(&dyn Flavor, &Change<'_>, &mut Ledger),
    ) {
        let (old, new) = (&self.settings.latest(), &self.settings.engine.live.publish(params));
        if let Some(flavor) = self.settings.flavor() {
            self.edit(writer, (old, new), |reading, ledger| {
                convert(flavor, &Change::new(old, new, reading), ledger);
            });
        }
    }

    /// Lets `work` at the whole ledger as one atomic step, which leaves it counted in `new`.
    pub(super) fn edit<T>(
        &self,
        writer: &mut Writer<'_, LockedNotes>,
        (old, new): (&Params, &Params),
        work: impl Fn(Reading, &mut Ledger) -> T,
    ) -> T {
        let (engine, notes) = (&self.settings.engine, &writer.extra().0);
        let flavor = self.settings.flavor().expect("a sliding window has no ledger");
        let is_wide = self.settings.algorithm == Algorithm::WarmingUp;
        let address = if is_wide { self.wide.address() } else { self.narrow.address() };
        let (mut ledger, until, answer) = engine.turns.until_won(address, Start::Fresh, || {
            let stored = if is_wide { self.wide.load() } else { self.narrow.load() };
            let reading = engine.stopwatch.read_in_order(0);
            let mut ledger = Ledger { state: stored.under(old.mask)?, notes: notes.clone() };
            ledger.set_idle_left(&self.idle_left, old.mask);
            let answer = work(reading, &mut ledger);
            let until = flavor.noted_until(&Rules::at_reading(new, reading), &ledger);
            if until > 0 {
                self.noted_until.store(Ticks::MAX, Relaxed);
            }
            let word = Masked::new(ledger.state, new.mask);
            let has_won = if is_wide {
                self.wide.replace(stored, word)
            } else {
                self.narrow.replace(stored, word)
            };
            has_won.then_some((ledger, until, answer))
        });
        for (word, value) in
            [(&self.noted_until, until), (&self.idle_left, ledger.idle_left(new.mask))]
        {
            if word.load(Relaxed) != value {
                word.store(value, Relaxed);
            }
        }
        writer.extra().0 = ledger.has_notes().then_some(ledger.notes).flatten();
        answer
    }

    /// [`Holder::update`], through a view of its narrow word.
    #[inline(always)]
    pub(crate) fn update_through<T>(
        &self,
        narrow: &impl Word,
        flavor: &(impl Flavor + ?Sized),
        access: Access,
        decide: impl Decide<T>,
    ) -> T {
        let needs_notes = !matches!(access, Access::Try | Access::Query);
        let decide_on_word = std::convert::identity(
            #[inline(always)]
            move |rules: &Rules<'_>, state| match needs_notes
                && rules.now < self.noted_until.load(Relaxed)
            {
                true => (state, None),
                false => without_notes(decide, rules, state),
            },
        );
        let answer = match flavor.is_wide() {
            true => self.settings.engine.update(flavor, &self.wide, decide_on_word),
            false => self.settings.engine.update(flavor, narrow, decide_on_word),
        };
        answer.flatten().unwrap_or_else(|| self.update_locked(narrow, decide))
    }

    #[cold]
    fn update_locked<T>(&self, narrow: &impl Word, decide: impl Decide<T>) -> T {
        let (mut writer, params) = (self.settings.writer(), &self.settings.latest());
        let flavor = self.settings.flavor().expect("a sliding window has no ledger");
        self.edit(&mut writer, (params, params), |reading, ledger| {
            let (params, mut answer) = (&narrow.adapt(*params), None);
            let rules = &Rules::at_reading(params, reading);
            flavor.apply(rules, ledger, &mut |ledger| answer = Some(decide(rules, ledger)));
            answer.expect("it was applied")
        })
    }
}

/// Too long to copy into every caller.
#[inline(never)]
fn try_log<const TAKE: bool>(
    sliding: Sliding<'_, &Settings<LockedNotes>>,
    permits: u64,
) -> Attempt {
    sliding.try_quickly::<TAKE>(permits)
}

impl Holder for Single {
    type Source<'a> = &'a Settings<LockedNotes>;

    #[inline(always)]
    fn algorithm(&self) -> Algorithm {
        self.settings.algorithm
    }

    #[inline(always)]
    fn stopwatch(&self) -> &Stopwatch {
        &self.settings.engine.stopwatch
    }

    #[inline(always)]
    fn identity(&self) -> AccountId {
        AccountId { owner: self.settings.serial(), key: 0 }
    }

    fn params(&self) -> Params {
        self.settings.latest()
    }

    #[inline(always)]
    fn try_quickly<const TAKE: bool>(&self, permits: u64, shared: &mut SharedReading) -> Attempt {
        if let Some(log) = &self.log {
            return try_log::<TAKE>(Sliding { log, source: &self.settings }, permits);
        }
        let words =
            move || (self.narrow(), OwnWord { word: &self.wide, idle_left: &self.idle_left });
        self.settings.try_words::<TAKE>(words, permits, shared)
    }

    #[inline(always)]
    fn update<T>(
        &self,
        flavor: &(impl Flavor + ?Sized),
        access: Access,
        decide: impl Decide<T>,
    ) -> Option<T> {
        Some(self.update_through(&self.narrow(), flavor, access, decide))
    }

    #[inline(always)]
    fn on_log<T>(
        &self,
        _: Access,
        verb: impl Fn(Sliding<'_, &Settings<LockedNotes>>) -> UnlessSealed<T>,
    ) -> Option<T> {
        verb(Sliding { log: self.log.as_deref()?, source: &self.settings })
    }

    fn obey(&self, command: Command) {
        let mut writer = self.settings.writer();
        let (policy, params) =
            (writer.policy(), writer.with_gate(|gate, age| command.applied_to(gate, age)));
        if let (Command::Reset, Some(log)) = (command, &self.log) {
            log.clear(&self.settings);
        }
        self.publish(&mut writer, params, |flavor, change, ledger| match command {
            Command::Reset => {
                *ledger = Ledger::new(self.settings.starting_state(policy, &change.new))
            }
            _ => flavor.follow(change, ledger),
        });
    }

    #[inline]
    fn with_queue(&self, look: &mut dyn FnMut(&Queue)) {
        if let Some(queue) = self.queue.get() {
            look(queue);
        }
    }

    #[inline]
    fn add_to_tally(&self, permits: u64) -> u64 {
        self.tally.fetch_add(permits, Relaxed).wrapping_add(permits)
    }

    fn shared_queue(&self) -> Arc<Queue> {
        Arc::clone(self.queue.get_or_init(|| Queue::new(self.stopwatch().clone())))
    }
}
