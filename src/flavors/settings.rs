//! A policy on a clock: all of a limiter but its state, and all that a table's keys share.

use std::time::Duration;

use super::flavor::Flavor;
use super::select;
use super::sliding::WithRules;
use super::steps::Steps;
use crate::error::ConfigError;
use crate::packed::{Attempt, Engine, Gate, Params, Rules, State};
use crate::policy::{Algorithm, Policy, check, check_change};
use crate::sync::{Mutex, MutexGuard, Ordering::Relaxed, StaticU64, lock};
use crate::time::{BIRTH, Clock, SharedReading};

/// `X` is what else only the holder of the writers' lock may touch.
#[repr(C)]
pub(crate) struct Settings<X = ()> {
    pub(crate) algorithm: Algorithm,
    /// In two parts, which fit in the padding here.
    serial_high: u16,
    serial_low: u32,
    pub(crate) engine: Engine,
    /// Takers never touch this.
    writer: Mutex<(Policy, X)>,
}

impl<X> Settings<X> {
    /// Odd, and different for each in the process.
    #[inline]
    pub(crate) fn serial(&self) -> u64 {
        u64::from(self.serial_high) << 32 | u64::from(self.serial_low)
    }
}

impl<X: Default> Settings<X> {
    pub(crate) fn new(policy: Policy, clock: Clock) -> Result<Self, ConfigError> {
        static SERIALS: StaticU64 = StaticU64::new(1);
        check(policy)?;
        let stopwatch = select::stopwatch(policy, clock);
        let serial = SERIALS.fetch_add(2, Relaxed);
        Ok(Self {
            algorithm: policy.algorithm(),
            engine: Engine::new(select::params(policy, &stopwatch, Duration::ZERO), stopwatch),
            serial_high: (serial >> 32) as u16,
            serial_low: serial as u32,
            writer: Mutex::new((policy, X::default())),
        })
    }
}

impl<X> Settings<X> {
    /// `None` for a sliding window.
    #[inline]
    pub(crate) fn flavor(&self) -> Option<&'static dyn Flavor> {
        select::flavor(self.algorithm)
    }

    #[inline]
    pub(crate) fn latest(&self) -> Params {
        self.engine.live.latest(self.flavor().map_or(0, |it| it.own_words().1))
    }

    /// The settings of `policy` on this clock, with no gate.
    fn params_of(&self, policy: Policy) -> Params {
        let shift = (self.algorithm == Algorithm::SteppedBucket).then(|| {
            let params = self.latest();
            params.scale.span_rounded_down(BIRTH - Steps::of(&params).first)
        });
        select::params(policy, &self.engine.stopwatch, shift.unwrap_or_default())
    }

    /// The state of a new limiter with `policy`.
    pub(super) fn starting_state(&self, policy: Policy, rules: &Rules<'_>) -> State {
        let refilled = self.flavor().map_or(rules.now, |it| it.refilled(rules));
        State::at(refilled.saturating_sub(select::saved_at_start(policy, rules.params)))
    }

    /// See [`select::try_words`].
    #[inline(always)]
    pub(crate) fn try_words<const TAKE: bool>(
        &self,
        words: impl select::Words,
        permits: u64,
        shared: &mut SharedReading,
    ) -> Attempt {
        select::try_words::<TAKE>((&self.engine, self.algorithm), words, permits, shared)
    }

    /// Locks the settings against other changes, but not against takers.
    pub(crate) fn writer(&self) -> Writer<'_, X> {
        Writer { settings: self, guard: lock(&self.writer) }
    }
}

impl<X> WithRules for &Settings<X> {
    #[inline(always)]
    fn with_rules<T>(self, work: impl FnOnce(&Rules<'_>) -> T) -> T {
        let (reading, params) = (self.engine.stopwatch.read(), &self.engine.live.latest(0));
        work(&Rules::at_reading(params, reading))
    }
}

/// The right to change the settings. Who publishes new ones converts every word before letting go.
pub(crate) struct Writer<'a, X> {
    settings: &'a Settings<X>,
    guard: MutexGuard<'a, (Policy, X)>,
}

impl<X> Writer<'_, X> {
    pub(crate) fn policy(&self) -> Policy {
        self.guard.0
    }

    pub(super) fn extra(&mut self) -> &mut X {
        &mut self.guard.1
    }

    /// Moves to `policy`, and returns the settings to publish.
    pub(crate) fn change_to(&mut self, policy: Policy) -> Result<Params, ConfigError> {
        check_change(self.policy(), policy)?;
        self.guard.0 = policy;
        Ok(self.settings.params_of(policy).with_gate(self.settings.latest().gate()))
    }

    /// The settings with the gate that `change` makes of theirs, given the limiter's age.
    pub(crate) fn with_gate(&self, change: impl FnOnce(Gate, Duration) -> Gate) -> Params {
        let params = self.settings.latest();
        params.with_gate(change(params.gate(), self.settings.engine.stopwatch.age()))
    }
}
