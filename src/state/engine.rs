//! The clock and the settings: all of a limiter but its state. Many states can share one engine.

use std::time::Duration;

use super::atomic_params::{AtomicParams, Sequence};
use super::cas::{Start, Turns};
use super::log::WithRules;
use super::settings::{Settings, UserSettings};
use super::word::{Masked, Word, mask};
use crate::algorithm::{Cause, Change, Params, Rules, State};
use crate::error::{ConfigError, Denied};
use crate::policy::{Algorithm, Policy, check};
use crate::sync::{AtomicU64, Mutex, Ordering::Relaxed, lock};
use crate::time::{BIRTH, Clock, Reading, Stopwatch};

#[derive(Debug)]
pub(crate) struct Engine {
    pub(super) params: AtomicParams,
    pub(crate) stopwatch: Stopwatch,
    pub(crate) algorithm: Algorithm,
    turns: Turns,
    pub(super) last_change: Box<LastChange>,
    /// Takers never touch this.
    user: Box<Mutex<UserSettings>>,
}

/// What it takes to convert the states that are still counted in the settings before.
///
/// It is written before the new settings, whose publication makes it visible.
#[derive(Debug)]
pub(super) struct LastChange {
    pub(super) previous: AtomicParams,
    pub(super) cause: [AtomicU64; Cause::WORDS],
}

/// A pure function to the next state and an answer. It runs again after each lost race.
pub(crate) trait Decide<T>: Fn(&Rules<'_>, State) -> (State, T) + Copy {}

impl<T, F: Fn(&Rules<'_>, State) -> (State, T) + Copy> Decide<T> for F {}

impl Engine {
    /// The engine of a valid policy, and the state that it starts in.
    pub(crate) fn new(policy: Policy, clock: Clock) -> Result<(Self, Masked), ConfigError> {
        Self::with_steps_on_wall(policy, clock, false)
    }

    /// With `on_wall`, a stepped bucket's steps count from the Unix epoch, as a fixed window's do.
    pub(crate) fn with_steps_on_wall(
        policy: Policy,
        clock: Clock,
        on_wall: bool,
    ) -> Result<(Self, Masked), ConfigError> {
        check(policy)?;
        let algorithm = policy.algorithm();
        let stopwatch = match policy {
            Policy::Window(it) if !it.is_sliding() => {
                Stopwatch::start_on_wall(clock, it.rate().period(), it.get_offset())
            }
            Policy::Bucket(it) if on_wall && it.is_stepped() => {
                Stopwatch::start_on_wall(clock, it.rate().period(), Duration::ZERO)
            }
            _ => Stopwatch::start(clock),
        };
        let params = Params::new(policy, &stopwatch, mask(0));
        let state = Rules { algorithm, params: &params, now: BIRTH }
            .starting_state(params.saved_at_start(policy));
        let engine = Self {
            params: AtomicParams::new(params),
            stopwatch,
            algorithm,
            turns: Turns::default(),
            last_change: Box::new(LastChange {
                previous: AtomicParams::new(params),
                cause: Cause::Settings.to_words().map(AtomicU64::new),
            }),
            user: Box::new(Mutex::new(UserSettings::new(policy))),
        };
        Ok((engine, Masked::new(state, params.mask)))
    }

    /// Tells engines apart, even after they have been moved.
    pub(crate) fn address(&self) -> usize {
        std::ptr::from_ref(&*self.last_change).addr()
    }

    /// Locks the settings against other changes, but not against takers.
    pub(crate) fn settings(&self) -> Settings<'_> {
        Settings { engine: self, user: lock(&self.user) }
    }

    #[inline]
    pub(crate) fn params(&self) -> Params {
        self.load(&self.params)
    }

    /// Whether a pause is over, and would still keep a refund from counting.
    pub(super) fn is_held_by_past_pause(&self) -> bool {
        matches!(self.algorithm, Algorithm::Bucket | Algorithm::Bursty)
            && self.params().pause_end().is_some()
            && self.with_rules(|rules| rules.is_held_by_past_pause())
    }

    /// The settings before the last change.
    pub(crate) fn previous_params(&self) -> Params {
        self.load(&self.last_change.previous)
    }

    #[inline(always)]
    fn load(&self, params: &AtomicParams) -> Params {
        loop {
            if let Some(params) = self.finish_loading(params, params.begin()) {
                return params;
            }
        }
    }

    /// Leaves out the warm-up curve, unless there is one.
    #[inline(always)]
    fn finish_loading(&self, params: &AtomicParams, begun: Sequence) -> Option<Params> {
        match self.algorithm {
            Algorithm::WarmingUp => params.finish(begun, Params::WORDS),
            _ => params.finish(begun, Params::words_needed(Algorithm::Bucket, u64::MAX)),
        }
    }

    /// Calls `work` with the settings and the clock's reading, for a state that is under a lock.
    pub(crate) fn at_one_moment<T>(&self, work: impl FnOnce(&Params, Reading) -> T) -> T {
        let (params, reading) = (self.params(), self.stopwatch.read());
        work(&params, self.stopwatch.read_in_order(reading))
    }

    /// Applies `decide` to `word` as one atomic step. `None` if the word is sealed.
    #[inline(always)]
    pub(crate) fn update<T>(&self, word: &impl Word, decide: impl Decide<T>) -> Option<T> {
        self.update_under(|params| *params, word, decide)
    }

    /// [`update`](Self::update), under the settings that `adapt` makes of the engine's.
    #[inline(always)]
    pub(crate) fn update_under<T>(
        &self,
        adapt: impl Fn(&Params) -> Params + Copy,
        word: &impl Word,
        decide: impl Decide<T>,
    ) -> Option<T> {
        self.turns
            .until_won(word.address(), Start::Fresh, move || self.attempt(adapt, word, decide))
    }

    /// One round of [`update`](Self::update): `None` if it lost a race.
    ///
    /// The clock is read after the word. The other way round, a thread that was preempted in
    /// between would judge a new ticket by an old time, and be refused wrongly.
    #[inline(always)]
    fn attempt<T>(
        &self,
        adapt: impl Fn(&Params) -> Params,
        word: &impl Word,
        decide: impl Decide<T>,
    ) -> Option<Option<T>> {
        let (begun, stored) = (self.params.begin(), word.load());
        let reading = self.stopwatch.read();
        let params = &adapt(&self.finish_loading(&self.params, begun)?);
        let (old, is_current) = match stored.under(params.mask) {
            Some(state) => (state, true),
            None if stored.is_sealed() => return Some(None),
            None => (self.converted(stored, params, reading)?, false),
        };
        let mut rules = Rules::at_reading(self.algorithm, params, reading);
        if rules.needs_ordered_clock() && !rules.is_full(old) {
            rules.now = params.instant(self.stopwatch.read_in_order(reading));
        }
        let (new, answer) = decide(&rules, old);
        let unchanged = is_current && new == old;
        (unchanged || word.replace(stored, Masked::new(new, params.mask))).then_some(Some(answer))
    }

    /// A state from before the last change, in the settings `new`.
    ///
    /// Whoever meets such a state first converts it, so nobody waits for the thread that is making
    /// the change. If yet another change has begun, the word has moved on and the CAS will fail.
    #[cold]
    pub(crate) fn converted(
        &self,
        stored: Masked,
        new: &Params,
        reading: Reading,
    ) -> Option<State> {
        let old = &self.previous_params();
        let cause = Cause::from_words(self.last_change.cause.each_ref().map(|it| it.load(Relaxed)));
        Some(
            Change { algorithm: self.algorithm, old, new, reading }
                .apply_for(cause, stored.under(old.mask)?),
        )
    }

    /// The hot path: a try for `permits`, on whichever of the words the policy uses.
    ///
    /// Whatever is rare, it leaves to `otherwise`.
    #[inline(always)]
    pub(crate) fn try_acquire(
        &self,
        state64: &impl Word,
        state128: &impl Word,
        permits: u64,
        otherwise: impl FnOnce() -> Result<(), Denied>,
    ) -> Result<(), Denied> {
        let algorithm = self.algorithm;
        let first = if permits == 0 {
            return Ok(());
        } else if self.turns.is_any_asked_for() {
            return self.keep_trying(Start::Fresh, state64, state128, permits, otherwise);
        } else if algorithm == Algorithm::Bucket {
            self.try_as(Algorithm::Bucket, state64, permits)
        } else if algorithm == Algorithm::Bursty {
            self.try_as(Algorithm::Bursty, state64, permits)
        } else if algorithm.has_steps() && permits == 1 {
            // One permit is never split, so a fixed window does just the same.
            self.try_as(Algorithm::SteppedBucket, state64, 1)
        } else if algorithm == Algorithm::WarmingUp && permits == 1 {
            return self.try_warming_up(state64, state128, otherwise);
        } else if algorithm == Algorithm::SlidingWindow {
            return otherwise();
        } else {
            return self.keep_trying(Start::Fresh, state64, state128, permits, otherwise);
        };
        match first {
            Some(attempt) => attempt.or_else(otherwise),
            None => self.keep_trying(Start::AfterLostRace, state64, state128, permits, otherwise),
        }
    }

    /// Its arithmetic is too long to copy into every caller.
    #[inline(never)]
    fn try_warming_up(
        &self,
        state64: &impl Word,
        state128: &impl Word,
        otherwise: impl FnOnce() -> Result<(), Denied>,
    ) -> Result<(), Denied> {
        match self.try_as(Algorithm::WarmingUp, state128, 1) {
            Some(attempt) => attempt.or_else(otherwise),
            None => self.keep_trying(Start::AfterLostRace, state64, state128, 1, otherwise),
        }
    }

    /// After a lost race, and for the tries that aren't worth a first attempt of their own.
    #[inline(never)]
    fn keep_trying(
        &self,
        start: Start,
        state64: &impl Word,
        state128: &impl Word,
        permits: u64,
        otherwise: impl FnOnce() -> Result<(), Denied>,
    ) -> Result<(), Denied> {
        let is_wide = self.algorithm == Algorithm::WarmingUp;
        let attempt = self.turns.until_won(
            if is_wide { state128.address() } else { state64.address() },
            start,
            #[inline(always)]
            || match self.algorithm {
                Algorithm::WarmingUp => self.try_as(Algorithm::WarmingUp, state128, permits),
                // Its state is in a log.
                Algorithm::SlidingWindow => Some(Attempt::Unsure),
                algorithm => self.try_as(algorithm, state64, permits),
            },
        );
        attempt.or_else(otherwise)
    }

    /// [`attempt`](Self::attempt) for a try, cut down to what is small enough to inline.
    ///
    /// `algorithm` is this engine's as a constant, so that the other policies' code falls away.
    #[inline(always)]
    fn try_as(&self, algorithm: Algorithm, word: &impl Word, permits: u64) -> Option<Attempt> {
        let (begun, stored) = (self.params.begin(), word.load());
        let reading = match algorithm.has_steps() && self.algorithm == Algorithm::FixedWindow {
            true => self.stopwatch.read_wall(),
            false => self.stopwatch.read(),
        };
        let params = match permits {
            1 => self.params.finish_if_settled(begun, Params::words_needed(algorithm, 1)),
            _ => self.params.finish_if_settled(begun, Params::words_needed(algorithm, 2)),
        };
        if let Some(params) = &params
            && let Some(old) = stored.under(params.mask)
            && reading <= self.stopwatch.safe_reading
        {
            let rules = Rules { algorithm, params, now: params.instant_in_range(reading) };
            if rules.is_due(old, permits) {
                let mut params = *params;
                if algorithm == Algorithm::WarmingUp {
                    // Only now, so that a refusal needn't load the curve.
                    params = self.params.finish_if_settled(begun, Params::WORDS)?;
                }
                let new = Masked::new(
                    Rules { params: &params, ..rules }.book(old, permits).state,
                    params.mask,
                );
                return (params.is_unlimited() || word.replace(stored, new))
                    .then_some(Attempt::Granted);
            } else if !rules.needs_ordered_clock() {
                let due = rules.due_at(old, permits);
                return Some(Attempt::Refused(rules.refusal(permits, due, Duration::ZERO)));
            }
        }
        Some(Attempt::Unsure)
    }
}

enum Attempt {
    Granted,
    Refused(Denied),
    /// The settings are changing, the word is sealed, or the clock has to be read more carefully.
    Unsure,
}

impl Attempt {
    #[inline(always)]
    fn or_else(self, if_unsure: impl FnOnce() -> Result<(), Denied>) -> Result<(), Denied> {
        match self {
            Self::Granted => Ok(()),
            Self::Refused(denied) => Err(denied),
            Self::Unsure => if_unsure(),
        }
    }
}

impl WithRules for &Engine {
    #[inline(always)]
    fn with_rules<T>(self, work: impl FnOnce(&Rules<'_>) -> T) -> T {
        let (reading, params) = (self.stopwatch.read(), &self.params());
        work(&Rules::at_reading(self.algorithm, params, reading))
    }
}
