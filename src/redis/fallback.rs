//! What a replica does without the server.

use std::time::Duration;

use super::wire::{Reply, Request};
use crate::digest::Digest;
use crate::error::ConfigError;
use crate::keyed::Key;
use crate::policy::{Bucket, Policy, Rate};

/// The wait that a replica names when it can't grant a request at all by itself.
pub(super) const TRY_AGAIN: Duration = Duration::from_secs(1);

/// What a replica does while it can't reach the server.
///
/// It still spends the permits that it has leased, and keeps to the refusals that it was given.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Fallback {
    /// Limits by itself, at this share of the rate and the burst: above 0, and at most 1.
    ///
    /// One over the number of replicas keeps the total. The default is a half.
    Local(f64),
    /// Refuses every try. Calls that can't be refused wait until the server is back.
    Refuse,
    /// Grants everything.
    Allow,
}

impl Default for Fallback {
    fn default() -> Self {
        Self::Local(0.5)
    }
}

impl Fallback {
    pub(super) fn check(self) -> Result<(), ConfigError> {
        match self {
            Self::Local(share) if !(share > 0.0 && share <= 1.0) => Err(ConfigError::new(
                "fallback share",
                format!("{share:?}"),
                "above 0 and at most 1",
            )),
            _ => Ok(()),
        }
    }

    /// The policy of the stand-in for `policy`.
    pub(super) fn scale(self, policy: Policy) -> Policy {
        let (share, rate) =
            (if let Self::Local(share) = self { share } else { 1.0 }, policy.rate());
        let part = |permits: u64| ((permits as f64 * share).ceil() as u64).min(permits);
        let slower = Rate::per_second_f64((rate.as_per_second() * share).max(f64::MIN_POSITIVE));
        match (policy, rate.permits()) {
            _ if share == 1.0 => policy,
            (Policy::Bucket(it), Some(quantum)) if it.is_stepped() => {
                Bucket::new(Rate::new(part(quantum), rate.period()), part(it.capacity()))
                    .stepped()
                    .into()
            }
            (Policy::Bucket(it), _) => Bucket::new(slower, part(it.capacity())).into(),
            _ => policy.with_rate(slower),
        }
    }

    /// Answers `request` as the script would, from the stand-in for a limit of `capacity`.
    pub(super) fn answer(
        self,
        key: Key<'_, Digest>,
        capacity: Option<u64>,
        request: Request,
    ) -> Reply {
        let wait = TRY_AGAIN;
        match self {
            Self::Allow => return Reply::unlimited(request),
            Self::Refuse => {
                return Reply { taken: 0, wait, available: 0, next: wait, until_full: wait };
            }
            Self::Local(_) => {}
        }
        // What is too large for the share alone goes once that is full, and leaves a debt.
        let share = key.status().capacity();
        let needed =
            |permits: u64| if Some(permits) > capacity { permits } else { permits.min(share) };
        let (taken, wait) = match request {
            Request::Take { least, most, .. } if most > least => {
                (key.try_acquire_up_to(most), Duration::ZERO)
            }
            Request::Take { least, patience, .. } => {
                match key.reserve_within(needed(least), patience) {
                    Ok(wait) => {
                        let _debt = key.reserve(least - needed(least));
                        (least, wait)
                    }
                    Err(_) => (0, key.wait_time(needed(least))),
                }
            }
            Request::Look(permits) => (0, key.wait_time(needed(permits))),
            Request::Refund(permits) => {
                key.refund(permits);
                (0, Duration::ZERO)
            }
        };
        let (status, next) = (key.status(), key.wait_time(1));
        Reply { taken, wait, available: status.available(), next, until_full: status.full_in() }
    }
}
