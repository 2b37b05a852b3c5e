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
    /// The call was within the upstream's limit.
    pub const fn accepted() -> Self {
        Self { is_accepted: Some(true), retry_after: None, remaining: None }
    }

    /// The call was refused for coming too fast.
    pub const fn throttled() -> Self {
        Self { is_accepted: Some(false), ..Self::accepted() }
    }

    /// Holds all callers for `wait`. They then restart without a burst.
    pub const fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }

    /// The upstream had `left` permits after this call, and has more in `resets_in`.
    ///
    /// The calls that were granted since count against that, and callers are held once it is nearly
    /// spent. An upstream that never names more than a second is too coarse to follow in this way.
    pub const fn remaining(self, left: u64, resets_in: Duration) -> Self {
        Self { remaining: Some((left, resets_in)), ..self }
    }
}
