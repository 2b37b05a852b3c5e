//! A limiter's state across a restart.

use std::time::Duration;

use super::settings::Settings;
use super::verbs::{Access, Stored};
use crate::algorithm::{Cause, Change, MOST_ENTRIES, Params, Rules, Standing};
use crate::error::ConfigError;
use crate::policy::{Algorithm, Policy, check, check_change};
use crate::time::{FOREVER, MAX_BURST, saturate};

const VERSION: u32 = 1;

/// What a [`Limiter`](crate::Limiter) had used at one instant, to carry across a restart.
///
/// With the feature `serde` it can be written to any format. [The manual] describes the fields,
/// which later releases will read.
///
/// [The manual]: crate::manual::windows#across-a-restart
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(deny_unknown_fields))]
pub struct Snapshot {
    #[cfg_attr(feature = "serde", serde(deserialize_with = "known_version"))]
    version: u32,
    taken_at_unix_nanos: u64,
    refill_nanos: u64,
    since_step_nanos: u64,
    pause_nanos: u64,
    coolness: f64,
    /// For a sliding window: in how many nanoseconds how many permits come back.
    returns: Vec<(u64, u64)>,
    policy: Policy,
}

/// Comes first, so that another version's fields aren't taken for damage.
#[cfg(feature = "serde")]
fn known_version<'de, D: serde::Deserializer<'de>>(from: D) -> Result<u32, D::Error> {
    match serde::Deserialize::deserialize(from)? {
        VERSION => Ok(VERSION),
        other => {
            Err(serde::de::Error::custom(ConfigError::new("snapshot version", other, VERSION)))
        }
    }
}

fn nanos(span: Duration) -> u64 {
    saturate(span.as_nanos())
}

/// The highest limit that a window with the period of `policy` can have. An entry with more permits
/// would hold up nobody for longer, so none is written.
fn most_permits(policy: Policy) -> u64 {
    nanos(policy.rate().period()).saturating_mul(8).min(1 << 48)
}

impl Snapshot {
    fn check(&self) -> Result<(), ConfigError> {
        check(self.policy)?;
        let (period, longest) = (nanos(self.policy.rate().period()), 2 * nanos(FOREVER));
        let most_entries =
            if self.policy.algorithm() == Algorithm::SlidingWindow { MOST_ENTRIES + 1 } else { 0 };
        let is_sound = |&(wait, permits): &(u64, u64)| {
            wait <= nanos(FOREVER - MAX_BURST) && (1..=most_permits(self.policy)).contains(&permits)
        };
        let (field, allowed) = match () {
            () if !(0.0..=1.0).contains(&self.coolness) => ("coolness", "from 0 to 1"),
            () if self.refill_nanos.max(self.pause_nanos) > longest => {
                ("refill_nanos or pause_nanos", "at most 73 years")
            }
            () if self.since_step_nanos > period => ("since_step_nanos", "within the period"),
            () if self.returns.len() > most_entries || !self.returns.iter().all(is_sound) => {
                ("returns", "a sliding window's log")
            }
            () => return Ok(()),
        };
        Err(ConfigError::new("snapshot", format_args!("field {field}"), allowed))
    }
}

impl Settings<'_> {
    pub(crate) fn snapshot(&self, state: &impl Stored) -> Snapshot {
        let (mut standing, pause) =
            state.read(|rules, state| (rules.standing(state), rules.pause_left()));
        let mut returns = Vec::new();
        if self.engine.algorithm == Algorithm::SlidingWindow {
            let log = state.on_log(Access::Query, |it| {
                it.read(|view| (view.returns(), view.rules.wait_until(view.floor())))
            });
            standing = Standing::default();
            (returns, standing.refill) = log.unwrap_or_default();
        }
        let most = most_permits(self.policy());
        Snapshot {
            version: VERSION,
            // After the state, so that the time in between isn't earned twice.
            taken_at_unix_nanos: nanos(self.engine.stopwatch.wall_time()),
            refill_nanos: nanos(standing.refill),
            since_step_nanos: nanos(standing.since_step),
            pause_nanos: nanos(pause),
            coolness: standing.coolness,
            returns: returns.into_iter().map(|(wait, it)| (nanos(wait), it.min(most))).collect(),
            policy: self.policy(),
        }
    }

    pub(crate) fn restore(
        &mut self,
        snapshot: &Snapshot,
        state: &impl Stored,
    ) -> Result<(), ConfigError> {
        snapshot.check()?;
        check_change(self.policy(), snapshot.policy)?;
        let (stopwatch, algorithm) = (&self.engine.stopwatch, self.engine.algorithm);
        let [taken_at, refill, since_step, pause] = [
            snapshot.taken_at_unix_nanos,
            snapshot.refill_nanos,
            snapshot.since_step_nanos,
            snapshot.pause_nanos,
        ]
        .map(Duration::from_nanos);
        let (wall, reading) = (stopwatch.wall_time(), stopwatch.read());
        let (age, passed) = (stopwatch.elapsed_at(reading), wall.saturating_sub(taken_at));
        // If the clock went back, a fixed window that was open must not open a second time.
        let ahead = if algorithm == Algorithm::FixedWindow {
            taken_at.saturating_sub(wall)
        } else {
            Duration::ZERO
        };

        if algorithm == Algorithm::SteppedBucket {
            let period = snapshot.policy.rate().period().as_nanos();
            let phase = ((since_step + passed).as_nanos() % period + period
                - age.as_nanos() % period)
                % period;
            self.user.step_shift = Duration::from_nanos(saturate(phase));
        }
        self.user.pause_end = match pause.checked_sub(passed).filter(|left| !left.is_zero()) {
            _ if pause >= FOREVER => Some(Duration::MAX),
            left => left.map(|left| age + left),
        };
        let (old, new) = (&self.params_of(snapshot.policy), &self.params_of(self.policy()));
        let standing = Standing { refill, since_step, coolness: snapshot.coolness };
        let rules = Rules::at_reading(algorithm, old, reading);
        let mut then = rules.state_from(standing, passed, ahead);
        if !pause.is_zero() && (self.user.pause_end.is_none() || algorithm == Algorithm::WarmingUp)
        {
            // A warm-up doesn't cool during a pause that is still going on, either.
            then = rules.after_pause(then, passed.saturating_sub(pause));
        }
        let restored = Change { algorithm, old, new, reading }.reprice(then);

        let left = |wait: Duration| wait.saturating_sub(passed);
        let rules = Rules::at_reading(algorithm, new, reading);
        let entry = |&(wait, permits): &(u64, u64)| {
            rules.entry_in(left(Duration::from_nanos(wait)), permits)
        };
        let entries = Vec::from_iter(snapshot.returns.iter().map(entry));
        let floor = rules.entry_in(left(refill), 0).returns_at;
        // A log is replaced entry by entry, and a racing call mustn't find it empty in between.
        let all_back = entries.iter().map(|it| it.returns_at).fold(floor, u64::max);
        state.if_sliding(Access::Charge, |it| it.log.close_until(all_back));
        self.replace_state(Cause::Restore(restored), state);
        state.if_sliding(Access::Charge, |it| {
            it.log.clear(it.source)?;
            it.log.extend(it.source, &entries, floor);
            it.log.reopen();
            Some(())
        });
        Ok(())
    }

    fn params_of(&self, policy: Policy) -> Params {
        self.user.params(policy, self.engine)
    }
}
