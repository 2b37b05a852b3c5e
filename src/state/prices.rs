//! A policy's arithmetic in durations, for a limit whose state is kept elsewhere.

use std::time::Duration;

use super::engine::Engine;
use crate::error::ConfigError;
use crate::policy::{Algorithm, Policy};
use crate::time::Clock;

/// Live settings and a clock, with no state.
#[derive(Debug)]
pub(crate) struct Prices(Engine);

impl Prices {
    pub(crate) fn new(policy: Policy, clock: Clock) -> Result<Self, ConfigError> {
        Ok(Self(Engine::new(policy, clock)?.0))
    }

    pub(crate) fn policy(&self) -> Policy {
        self.0.settings().policy()
    }

    /// Changes the policy if that is allowed, and `follow` agrees to the new one.
    pub(crate) fn change(
        &self,
        to: impl FnOnce(Policy) -> Policy,
        follow: impl FnOnce(Policy) -> Result<(), ConfigError>,
    ) -> Result<bool, ConfigError> {
        let mut settings = self.0.settings();
        let (old, new) = (settings.policy(), to(settings.policy()));
        crate::policy::check_change(old, new)?;
        follow(new)?;
        settings.change(|_| new, || {}).map(|()| new != old)
    }

    pub(crate) fn age(&self) -> Duration {
        self.0.stopwatch.elapsed()
    }

    pub(crate) fn is_unlimited(&self) -> bool {
        self.0.params().is_unlimited()
    }

    pub(crate) fn burst(&self) -> u64 {
        self.0.params().burst()
    }

    /// Whether a full limit would grant `permits` to a caller who waits at most `max_wait`.
    pub(crate) fn could_grant(&self, permits: u64, max_wait: Duration) -> bool {
        let params = &self.0.params();
        crate::algorithm::Rules::at_reading(self.0.algorithm, params, 0)
            .could_grant(permits, max_wait)
    }

    pub(crate) fn earned_in(&self, span: Duration) -> u64 {
        let params = self.0.params();
        params.earned_in(params.scale.ticks(span))
    }

    pub(crate) fn time_to_earn(&self, permits: u64) -> Duration {
        let params = self.0.params();
        params.scale.span(params.cost(permits))
    }

    /// How much longer a request waits for `more` permits than the smallest that has to wait at all.
    pub(crate) fn further_wait(&self, more: u64) -> Duration {
        let params = self.0.params();
        match self.0.algorithm {
            Algorithm::Bursty | Algorithm::WarmingUp => Duration::ZERO,
            Algorithm::Bucket => self.time_to_earn(more),
            Algorithm::FixedWindow | Algorithm::SlidingWindow => Duration::ZERO,
            Algorithm::SteppedBucket => params.scale.span(params.steps_within(params.cost(more))),
        }
    }
}
