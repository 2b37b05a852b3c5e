//! How a limit stands.

use std::fmt;
use std::time::Duration;

use crate::packed::Rules;
use crate::time::{Scale, Ticks};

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
#[derive(Clone, Copy)]
pub struct Status {
    capacity: u64,
    available: i64,
    full_in: Wait,
    paused_for: Option<Duration>,
}

#[derive(Clone, Copy)]
enum Wait {
    Span(Duration),
    /// Converting these takes as long as the rest of the call, and few callers ask.
    Ticks {
        now: Ticks,
        until: Ticks,
        scale: Scale,
    },
}

impl Status {
    /// The status of a [`Limit`](crate::Limit) of your own.
    pub fn new(capacity: u64, available: i64, full_in: Duration) -> Self {
        Self {
            capacity: capacity.max(1),
            available,
            full_in: Wait::Span(full_in),
            paused_for: None,
        }
    }

    /// The same status during a pause with `left` to go, when nothing is available.
    #[must_use]
    pub fn with_pause(self, left: Duration) -> Self {
        if left.is_zero() {
            return self;
        }
        let (available, full_in) = (self.available.min(0), Wait::Span(self.full_in().max(left)));
        Self { available, full_in, paused_for: self.paused_for.max(Some(left)), ..self }
    }

    #[inline(always)]
    pub(crate) fn of(rules: &Rules<'_>, capacity: u64, available: i64, full_at: Ticks) -> Self {
        let full_in = Wait::Ticks { now: rules.now, until: full_at, scale: rules.params.scale };
        let status = Self { capacity, available, full_in, paused_for: None };
        if rules.is_paused() { status.with_pause(rules.wait_until(0)) } else { status }
    }

    /// The most permits that the limit can save: at least 1, and `u64::MAX` without a limit.
    #[inline]
    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    /// How many single permits can be had now. Zero or less in debt or during a pause.
    ///
    /// For `Bursty` that includes the one that it grants on credit, on top of what it has saved.
    #[inline]
    pub fn available(&self) -> i64 {
        self.available
    }

    /// The time until the limit is full and open, if nothing more is taken.
    pub fn full_in(&self) -> Duration {
        match self.full_in {
            Wait::Span(span) => span,
            Wait::Ticks { now, until, scale } => scale.wait(now, until),
        }
    }

    /// What is left of a pause or a back-off, if there is one. A stop has `Duration::MAX`.
    pub fn paused_for(&self) -> Option<Duration> {
        self.paused_for
    }
}

impl PartialEq for Status {
    fn eq(&self, other: &Self) -> bool {
        let parts = |it: &Self| (it.capacity, it.available, it.full_in(), it.paused_for);
        parts(self) == parts(other)
    }
}

impl Eq for Status {}

impl fmt::Debug for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Status")
            .field("capacity", &self.capacity)
            .field("available", &self.available)
            .field("full_in", &self.full_in())
            .field("paused_for", &self.paused_for)
            .finish()
    }
}
