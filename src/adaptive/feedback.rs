//! What an upstream has answered.

use std::time::Duration;

/// What an upstream has answered, for [`Adaptive::report`](crate::Adaptive::report).
#[must_use = "feedback does nothing until it is reported"]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Feedback {
    /// `None` for an error that says nothing of the limit.
    pub(super) is_accepted: Option<bool>,
    pub(super) retry_after: Option<Duration>,
    pub(super) remaining: Option<(u64, Duration)>,
}

impl Feedback {
    /// The call was within the upstream's limit. It raises the rate, as long as at least half of that is used.
    pub const fn accepted() -> Self {
        Self { is_accepted: Some(true), retry_after: None, remaining: None }
    }

    /// The call was refused for coming too fast. It lowers the rate, once for all the calls that were
    /// then in flight.
    ///
    /// Some refusals have other causes, so a few that are scattered have little effect: up to 20 while
    /// the rate first rises, and up to 5 at a time once some have come at rates that were accepted before.
    /// One with a [`retry_after`](Self::retry_after) always counts, as does over a second of nothing but refusals.
    pub const fn throttled() -> Self {
        Self { is_accepted: Some(false), ..Self::accepted() }
    }

    /// Holds all callers for `wait`. They then restart without a burst.
    pub const fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }

    /// The upstream had `left` permits after this call, and has more in `resets_in`.
    ///
    /// The calls that were granted since count against that. The rate falls as it runs out, and once it
    /// is nearly spent callers are held until the reset, or for a `retry_after` if there is one.
    /// An upstream that never names more than a second is too coarse to follow in this way.
    pub const fn remaining(self, left: u64, resets_in: Duration) -> Self {
        Self { remaining: Some((left, resets_in)), ..self }
    }
}
