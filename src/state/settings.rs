//! Changing the settings, pausing, resuming and resetting.
//!
//! Each publishes a new version of the settings and then visits the states. A state changes over
//! in the one CAS that converts it, be that the visit's or a taker's.

use std::time::Duration;

use super::engine::Engine;
use super::verbs::{Access, Stored};
use super::word::mask;
use crate::algorithm::{Cause, Change, Params, PauseLog, State};
use crate::error::ConfigError;
use crate::policy::{Policy, check_change};
use crate::sync::{MutexGuard, Ordering::Relaxed};

/// The settings as the user gave them.
#[derive(Debug)]
pub(super) struct UserSettings {
    policy: Policy,
    version: u64,
    /// The limiter's age when its last pause ends.
    pub(super) pause_end: Option<Duration>,
    /// How much earlier than from its birth a restored stepped bucket's steps fall.
    pub(super) step_shift: Duration,
    pause_log: PauseLog,
}

impl UserSettings {
    pub(super) fn new(policy: Policy) -> Self {
        Self {
            policy,
            version: 0,
            pause_end: None,
            step_shift: Duration::ZERO,
            pause_log: PauseLog::new(State::at(0)),
        }
    }

    /// These settings, but for the `policy`.
    pub(super) fn params(&self, policy: Policy, engine: &Engine) -> Params {
        let params = Params::new(policy, &engine.stopwatch, mask(self.version));
        params.with_earlier_steps(self.step_shift).paused_until(engine.algorithm, self.pause_end)
    }
}

/// The right to change an engine's settings.
pub(crate) struct Settings<'a> {
    pub(super) engine: &'a Engine,
    pub(super) user: MutexGuard<'a, UserSettings>,
}

impl Settings<'_> {
    pub(crate) fn policy(&self) -> Policy {
        self.user.policy
    }

    /// Moves to the policy that `to` makes of the current one, if that is allowed.
    ///
    /// `visit_states` must read each state that the engine has.
    pub(crate) fn change(
        &mut self,
        to: impl FnOnce(Policy) -> Policy,
        visit_states: impl FnOnce(),
    ) -> Result<(), ConfigError> {
        let policy = to(self.user.policy);
        check_change(self.user.policy, policy)?;
        let is_paused = self.is_paused();
        if policy != self.user.policy {
            if matches!(policy, Policy::Bucket(_)) && !is_paused {
                // Converting counts what it cost as used. Kept, it would be priced a second time.
                self.user.pause_end = None;
            }
            self.user.policy = policy;
            self.publish(Cause::Settings, visit_states);
        }
        Ok(())
    }

    /// Moves what a past pause has cost into the state, where a refund can reach it.
    pub(super) fn drop_past_pause(&mut self, visit_states: impl FnOnce()) {
        if !self.is_paused() && self.user.pause_end.take().is_some() {
            self.publish(Cause::Settings, visit_states);
        }
    }

    pub(crate) fn pause_for(&mut self, duration: Duration, only_state: &impl Stored) {
        let (log, was_paused) = (self.user.pause_log, self.is_paused());
        let log = only_state.read(|rules, state| match was_paused {
            true => log.noting(rules, state),
            false => PauseLog::new(state),
        });
        self.pause_all(duration, || only_state.visit_state());
        self.user.pause_log = only_state.read(|rules, _| log.counting_from(rules));
    }

    /// A pause for a table, whose keys keep their own logs.
    pub(crate) fn pause_all(&mut self, duration: Duration, visit_states: impl FnOnce()) {
        let (stopwatch, began) = (&self.engine.stopwatch, self.engine.stopwatch.read());
        let end = stopwatch.elapsed_at(began).saturating_add(duration);
        self.user.pause_end = self.user.pause_end.max(Some(end));
        self.publish(Cause::Pause { began }, visit_states);
    }

    pub(crate) fn resume(&mut self, only_state: &impl Stored) {
        self.end_pause(Cause::Resume(self.user.pause_log), || only_state.visit_state());
    }

    pub(crate) fn resume_all(&mut self, visit_states: impl FnOnce()) {
        self.end_pause(Cause::ResumeTable, visit_states);
    }

    fn end_pause(&mut self, cause: Cause, visit_states: impl FnOnce()) {
        let now = Some(self.engine.stopwatch.elapsed());
        if now < self.user.pause_end {
            self.user.pause_end = now;
            self.publish(cause, visit_states);
        }
    }

    pub(crate) fn reset(&mut self, only_state: &impl Stored) {
        let saved = self.engine.params().saved_at_start(self.user.policy);
        self.user.pause_end = None;
        only_state.if_sliding(Access::Forgive, |it| it.log.clear(it.source));
        self.replace_state(Cause::Reset { saved }, only_state);
    }

    pub(super) fn replace_state(&mut self, cause: Cause, only_state: &impl Stored) {
        self.publish(cause, || only_state.visit_state());
        if let Cause::Restore(state) = cause {
            self.user.pause_log =
                only_state.read(|rules, _| PauseLog::new(state).counting_from(rules));
        }
    }

    fn is_paused(&self) -> bool {
        Some(self.engine.stopwatch.elapsed()) < self.user.pause_end
    }

    /// Puts the user's settings into effect.
    fn publish(&mut self, cause: Cause, visit_states: impl FnOnce()) {
        let Engine { params, last_change, stopwatch, algorithm, .. } = self.engine;
        let (user, old) = (&mut *self.user, &self.engine.params());
        user.version += 1;
        let new = &user.params(user.policy, self.engine);
        last_change.previous.store(*old);
        last_change
            .cause
            .iter()
            .zip(cause.to_words())
            .for_each(|(it, word)| it.store(word, Relaxed));
        params.store(*new);
        // Before the next change overwrites `last_change`.
        visit_states();
        let change = Change { algorithm: *algorithm, old, new, reading: stopwatch.read() };
        user.pause_log = user.pause_log.repriced(&change);
    }
}
