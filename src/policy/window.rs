//! The policy for "at most N in a period".

use std::time::Duration;

use super::rate::Rate;

/// At most so many permits in a period, as most upstream APIs state their limits.
///
/// It starts full and allows all of them at once. A request for more is refused, or if the call
/// can't refuse, waits until it has been spread over whole windows. A booking counts in the window in
/// which it falls due, even if it was made during a pause that `resume` cut short.
///
/// ```
/// use nextfree::{Limiter, ManualClock, Rate, Window};
/// use std::time::Duration;
///
/// let two_in_ten_seconds = Window::sliding(Rate::new(2, Duration::from_secs(10)));
/// let limiter = Limiter::with_clock(two_in_ten_seconds, ManualClock::new())?;
/// assert_eq!([(); 5].map(|()| limiter.reserve(1).as_secs()), [0, 0, 10, 10, 20]);
/// # Ok::<(), nextfree::ConfigError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub(super) rate: Rate,
    sliding: bool,
    offset: Duration,
}

impl Window {
    /// Never lets more than the rate's permits fall due in any span of its period.
    ///
    /// A permit comes back one period after it was due, or above a limit of 64, up to 1/64 of one later.
    pub const fn sliding(rate: Rate) -> Self {
        Self { rate, sliding: true, offset: Duration::ZERO }
    }

    /// Never lets more than the rate's permits fall due in one period of the wall clock, counted
    /// from the Unix epoch. So minutes begin at :00, and days at midnight UTC.
    ///
    /// A request is never split between two periods. If the clock is set back, it stays closed rather than
    /// open one twice.
    ///
    /// On a manual, custom or tokio clock, the clock's zero is the epoch. Calendar months aren't
    /// periods, as their lengths differ.
    pub const fn fixed(rate: Rate) -> Self {
        Self { rate, sliding: false, offset: Duration::ZERO }
    }

    /// Begins each fixed window this much later: 8 hours for a day that begins at 08:00 UTC.
    #[must_use]
    pub const fn offset(self, offset: Duration) -> Self {
        Self { offset, ..self }
    }

    /// The permits and their period.
    pub const fn rate(self) -> Rate {
        self.rate
    }

    /// Whether it slides, or is fixed to the wall clock.
    pub const fn is_sliding(self) -> bool {
        self.sliding
    }

    /// How much later than the epoch's periods a fixed window's begin.
    pub const fn get_offset(self) -> Duration {
        self.offset
    }
}
