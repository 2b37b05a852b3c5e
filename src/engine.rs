//! The clock and the settings: all of a limiter but its state. Many states can share one engine.

use std::time::Duration;

use crate::account::booking;
use crate::atomic::{self, LiveTerms, Word};
use crate::error::{check, check_change};
use crate::rules::{Rules, Shape, State};
use crate::sync::{Mutex, MutexGuard, lock};
use crate::terms::Terms;
use crate::timeline::Timeline;
use crate::unit::{BIRTH, Ticks, Unit};
use crate::{Clock, ConfigError, Denied, Policy};

#[derive(Debug)]
pub(crate) struct Engine {
    pub(crate) timeline: Timeline,
    pub(crate) shape: Shape,
    terms: LiveTerms,
    /// Takers never touch this.
    given: Box<Mutex<Given>>,
}

/// The settings as the user gave them.
#[derive(Debug)]
struct Given {
    policy: Policy,
    unit: Unit,
    /// When the current pause ends, or zero.
    resume: Ticks,
    /// The earliest ticket that past pauses left, which no longer moves with the rate.
    settled: Ticks,
}

impl Engine {
    /// The engine of a valid policy, and the state that it starts in.
    pub(crate) fn new(policy: Policy, clock: Clock) -> Result<(Self, State), ConfigError> {
        check(policy)?;
        let unit = Unit::fitting(policy.rate().interval());
        let engine = Self {
            shape: Shape::new(policy, unit),
            terms: LiveTerms::new(Terms::new(policy, unit)),
            given: Box::new(Mutex::new(Given { policy, unit, resume: 0, settled: 0 })),
            timeline: Timeline::starting_now(clock, unit.scale()),
        };
        let state = engine.rules_at(BIRTH).starting_state(policy);
        Ok((engine, state))
    }

    /// The settings now, for a state that no other thread can change meanwhile.
    #[cfg(feature = "keyed")]
    pub(crate) fn rules(&self) -> Rules<'_> {
        self.rules_at(self.timeline.now())
    }

    pub(crate) fn terms(&self) -> Terms {
        self.terms.load()
    }

    #[inline(always)]
    fn rules_at(&self, now: Ticks) -> Rules<'_> {
        Rules { shape: &self.shape, terms: self.terms.load(), now }
    }

    /// Applies `decide` to `word` as one atomic step.
    #[inline(always)]
    pub(crate) fn update<T>(&self, word: &impl Word, decide: impl Decide<T>) -> T {
        atomic::update(word, self.with_rules(decide))
    }

    /// The clock is read after the word, on every attempt. The other way round, a thread that was
    /// preempted in between would judge a new ticket by an old time, and be refused wrongly.
    #[inline(always)]
    fn with_rules<T>(&self, decide: impl Decide<T>) -> impl Fn(State) -> (State, T) + Copy {
        #[inline(always)]
        move |state| {
            let mut rules = self.rules_at(self.timeline.now());
            if rules.terms.is_fleeting() && state.ticket > rules.now - rules.terms.window {
                rules.now = self.timeline.now_in_order();
            }
            decide(&rules, state)
        }
    }

    /// The hot path: tries for `permits` on whichever of the words the policy uses.
    #[inline(always)]
    pub(crate) fn try_acquire(
        &self,
        narrow: &impl Word,
        wide: &impl Word,
        permits: u64,
    ) -> Result<(), Denied> {
        match self.shape {
            _ if permits == 0 => Ok(()),
            Shape::Bursty => self.try_as(&Shape::Bursty, narrow, permits),
            Shape::Bucket => self.try_as(&Shape::Bucket, narrow, permits),
            _ => self.try_out_of_line(narrow, wide, permits),
        }
    }

    /// The policies whose arithmetic is too long to copy into every caller.
    #[inline(never)]
    fn try_out_of_line(
        &self,
        narrow: &impl Word,
        wide: &impl Word,
        permits: u64,
    ) -> Result<(), Denied> {
        match self.shape {
            Shape::Stepped(step) => self.try_as(&Shape::Stepped(step), narrow, permits),
            Shape::WarmingUp(_) => self.try_as(&self.shape, wide, permits),
            Shape::Bursty | Shape::Bucket => self.try_again(narrow, permits, false),
        }
    }

    /// A first attempt that is small enough to inline.
    ///
    /// `shape` is this engine's as a constant, so that the other policies' code falls away.
    #[inline(always)]
    fn try_as(&self, shape: &Shape, word: &impl Word, permits: u64) -> Result<(), Denied> {
        let decide = booking(self, permits, Duration::ZERO);
        let answer = atomic::attempt(
            word,
            #[inline(always)]
            move |state| {
                let now = self.timeline.now();
                let for_one = permits == 1 && !matches!(shape, Shape::WarmingUp(_));
                let Some(terms) = self.terms.try_load(for_one) else {
                    return (state, None);
                };
                let (state, booked) = decide(&Rules { shape, terms, now }, state);
                (state, (booked.is_ok() || !terms.is_fleeting()).then(|| booked.map(drop)))
            },
        );
        match answer {
            Some(Some(answer)) => answer,
            unsure => self.try_again(word, permits, unsure.is_none()),
        }
    }

    #[cold]
    #[inline(never)]
    fn try_again(&self, word: &impl Word, permits: u64, lost_race: bool) -> Result<(), Denied> {
        let decide = self.with_rules(booking(self, permits, Duration::ZERO));
        if lost_race { atomic::retry(word, decide) } else { atomic::update(word, decide) }.map(drop)
    }

    /// Locks the settings against other changes, but not against takers.
    pub(crate) fn settings(&self) -> Settings<'_> {
        Settings { engine: self, given: lock(&self.given) }
    }
}

/// A pure function to the next state and an answer.
pub(crate) trait Decide<T>: Fn(&Rules<'_>, State) -> (State, T) + Copy {}

impl<T, F: Fn(&Rules<'_>, State) -> (State, T) + Copy> Decide<T> for F {}

/// The right to change an engine's settings.
pub(crate) struct Settings<'a> {
    engine: &'a Engine,
    given: MutexGuard<'a, Given>,
}

impl Settings<'_> {
    pub(crate) fn policy(&self) -> Policy {
        self.given.policy
    }

    /// Moves to `policy` if that is allowed, calling `prepare` just before.
    pub(crate) fn change(
        &mut self,
        policy: Policy,
        prepare: impl FnOnce(),
    ) -> Result<(), ConfigError> {
        check_change(self.given.policy, policy)?;
        prepare();
        self.settle();
        self.given.policy = policy;
        self.publish(Terms::new(policy, self.given.unit));
        Ok(())
    }

    /// Returns when the pause began.
    pub(crate) fn pause_for(&mut self, duration: Duration) -> Ticks {
        let (now, scale) = (self.settle(), self.engine.timeline.scale);
        let resume = scale.instant(scale.age(now).saturating_add(duration));
        self.given.resume = self.given.resume.max(resume);
        self.publish(self.engine.terms.load());
        now
    }

    pub(crate) fn forget_pauses(&mut self) {
        (self.given.resume, self.given.settled) = (0, 0);
        self.publish(self.engine.terms.load());
    }

    /// Puts a pause that is over in the past, and returns the time.
    fn settle(&mut self) -> Ticks {
        let now = self.engine.timeline.now();
        if now >= self.given.resume {
            (self.given.resume, self.given.settled) = (0, self.engine.terms.load().earliest);
        }
        now
    }

    fn publish(&self, mut terms: Terms) {
        let earliest = self.engine.shape.earliest_ticket(self.given.resume, &terms);
        terms.earliest = earliest.max(self.given.settled);
        self.engine.terms.store(terms);
    }
}
