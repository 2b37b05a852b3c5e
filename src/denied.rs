//! A refusal.

use std::fmt;
use std::time::Duration;

use crate::unit::{BIRTH, LAST, Scale, Ticks};

/// A request was refused, and nothing was taken.
///
/// ```
/// use nextfree::{Bucket, Limiter, ManualClock, Rate};
/// use std::time::Duration;
///
/// let limiter = Limiter::with_clock(Bucket::new(Rate::per_second(4), 2), ManualClock::new())?;
/// limiter.try_acquire(2)?;
/// let retry_after = |permits| limiter.try_acquire(permits).unwrap_err().retry_after();
/// assert_eq!(retry_after(1), Some(Duration::from_millis(250)));
/// assert_eq!(retry_after(3), None);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias = "NotUntil", alias = "InsufficientCapacity")]
#[derive(Clone, Copy)]
pub struct Denied {
    // Left in ticks, because converting them takes longer than the refusal itself.
    now: Ticks,
    /// Zero if the call can never succeed.
    due: Ticks,
    scale: Scale,
}

impl Denied {
    pub(crate) const NEVER: Self = Self::until(0, 0, Scale::NANOS);

    pub(crate) fn after(wait: Duration) -> Self {
        Self::until(BIRTH, Scale::NANOS.instant(wait).min(LAST), Scale::NANOS)
    }

    #[inline(always)]
    pub(crate) const fn until(now: Ticks, due: Ticks, scale: Scale) -> Self {
        Self { now, due, scale }
    }

    /// The one with the longest wait, where never is longer than any.
    pub(crate) fn longest(refusals: impl Iterator<Item = Self>) -> Option<Self> {
        refusals.max_by_key(|denied| denied.retry_after().unwrap_or(Duration::MAX))
    }

    /// The time from the refusal until the same call would succeed, if nobody else takes permits.
    ///
    /// `None` if even a full limiter would refuse it.
    pub fn retry_after(&self) -> Option<Duration> {
        (self.due > 0).then(|| self.scale.wait(self.now, self.due))
    }
}

impl PartialEq for Denied {
    fn eq(&self, other: &Self) -> bool {
        self.retry_after() == other.retry_after()
    }
}

impl Eq for Denied {}

impl fmt::Debug for Denied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Denied").field("retry_after", &self.retry_after()).finish()
    }
}

impl fmt::Display for Denied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.retry_after() {
            Some(wait) => write!(f, "rate limit exceeded: retry after {wait:?}"),
            None => f.write_str("rate limit exceeded: the request is larger than the capacity"),
        }
    }
}

impl std::error::Error for Denied {}
