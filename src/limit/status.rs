//! How a limit stands.

use std::time::Duration;

/// How a limit stands, from one reading.
///
/// ```
/// use nextfree::{Bucket, Limiter, ManualClock, Rate};
/// use std::time::Duration;
///
/// let limiter = Limiter::with_clock(Bucket::new(Rate::per_second(2), 10), ManualClock::new())?;
/// limiter.try_acquire(4)?;
/// let status = limiter.status();
/// assert_eq!((status.capacity(), status.available()), (10, 6));
/// assert_eq!(status.full_in(), Duration::from_secs(2));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    capacity: u64,
    available: i64,
    full_in: Duration,
}

impl Status {
    pub(crate) fn new(capacity: u64, available: i64, full_in: Duration) -> Self {
        Self { capacity, available, full_in }
    }

    /// The most permits that the limit can save: at least 1, and `u64::MAX` without a limit.
    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    /// How many single permits can be had now. Zero or less in debt or during a pause.
    ///
    /// For `Bursty` that includes the one that it grants on credit, on top of what it has saved.
    pub fn available(&self) -> i64 {
        self.available
    }

    /// The time until the limit is full, if nothing more is taken.
    pub fn full_in(&self) -> Duration {
        self.full_in
    }
}
