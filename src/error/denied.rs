//! A refusal.

use std::fmt;
use std::num::NonZero;
use std::time::Duration;

use crate::time::{BIRTH, FOREVER, Scale, Ticks, nanos};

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
    /// The member's index plus 2, or 1 for none. Never zero, so that `Result` needs no tag.
    member: NonZero<u32>,
    is_paused: bool,
}

impl Denied {
    /// The refusal of a request that even a full limit would refuse, for a [`Limit`](crate::Limit)
    /// of your own.
    pub const NEVER: Self = Self::until(0, 0, Scale::NANOS);

    /// A refusal that says to try again after `wait`, for a [`Limit`](crate::Limit) of your own.
    #[inline]
    pub fn after(wait: Duration) -> Self {
        Self::until(BIRTH, BIRTH + nanos(wait.min(FOREVER)), Scale::NANOS)
    }

    /// A refusal because of a pause, with the wait until the call would pass. `Duration::MAX` is a
    /// stop, which has no retry time.
    pub fn paused(wait: Duration) -> Self {
        (if wait == Duration::MAX { Self::NEVER } else { Self::after(wait) }).during_pause(true)
    }

    #[inline(always)]
    pub(crate) const fn until(now: Ticks, due: Ticks, scale: Scale) -> Self {
        Self { now, due, scale, member: NonZero::<u32>::MIN, is_paused: false }
    }

    #[inline(always)]
    pub(crate) const fn during_pause(self, is_paused: bool) -> Self {
        Self { is_paused, ..self }
    }

    /// The same refusal, from the member of an `All` at `index`.
    #[inline]
    pub(crate) fn by(self, index: Option<usize>) -> Self {
        let member = NonZero::<u32>::MIN.saturating_add(index.map_or(0, |index| index as u32 + 1));
        Self { member, ..self }
    }

    /// The one with the longer wait, where never is longer than any. `self` wins a tie.
    pub(crate) fn longer(self, other: Self) -> Self {
        let wait = |denied: Self| denied.retry_after().unwrap_or(Duration::MAX);
        if wait(other) > wait(self) { other } else { self }
    }

    /// Whether the limit was paused, stopped or backing off.
    ///
    /// ```
    /// use nextfree::{Bucket, Limiter, Rate};
    /// use std::time::Duration;
    ///
    /// let limiter = Limiter::new(Bucket::new(Rate::per_second(10), 10))?;
    /// limiter.pause_for(Duration::MAX);
    /// let denied = limiter.try_acquire(1).unwrap_err();
    /// assert_eq!((denied.is_paused(), denied.retry_after()), (true, None));
    /// # Ok::<(), nextfree::ConfigError>(())
    /// ```
    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    /// The index of the member of an [`All`](crate::All) that refused, or of the one with the
    /// longest wait if several did. `None` if the call wasn't made on an `All`.
    ///
    /// ```
    /// use nextfree::{All, Bucket, Limiter, Rate};
    ///
    /// let requests = Limiter::new(Bucket::new(Rate::per_minute(500), 500))?;
    /// let tokens = Limiter::new(Bucket::new(Rate::per_day(2_000), 2_000))?;
    /// let call = All::new((&requests, tokens.times(1_500)));
    /// assert!(call.try_acquire(1).is_ok());
    /// assert_eq!(call.try_acquire(1).unwrap_err().member(), Some(1));
    /// # Ok::<(), nextfree::ConfigError>(())
    /// ```
    pub fn member(&self) -> Option<usize> {
        (self.member.get() as usize).checked_sub(2)
    }

    /// The time from the refusal until the same call would succeed, if nobody else takes permits.
    ///
    /// `None` if even a full limiter would refuse it, or if the limit is stopped.
    pub fn retry_after(&self) -> Option<Duration> {
        (self.due > 0).then(|| self.scale.wait(self.now, self.due))
    }
}

/// Compares only the waits.
impl PartialEq for Denied {
    fn eq(&self, other: &Self) -> bool {
        self.retry_after() == other.retry_after()
    }
}

impl Eq for Denied {}

impl fmt::Debug for Denied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Denied");
        fields.field("retry_after", &self.retry_after());
        if self.is_paused {
            fields.field("is_paused", &true);
        }
        if let Some(member) = self.member() {
            fields.field("member", &member);
        }
        fields.finish()
    }
}

impl fmt::Display for Denied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.retry_after(), self.is_paused) {
            (Some(wait), false) => write!(f, "rate limit exceeded: retry after {wait:?}"),
            (Some(wait), true) => write!(f, "the limit is paused: retry after {wait:?}"),
            (None, true) => f.write_str("the limit is stopped"),
            (None, false) => {
                f.write_str("rate limit exceeded: the request is larger than the capacity")
            }
        }
    }
}

impl std::error::Error for Denied {}
