//! A clock for tests.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::Waker;
use std::time::Duration;

use super::fixed::nanos;
use crate::sync::{AtomicU64, Ordering::Relaxed};

/// A clock for tests, which moves only when told to. Clones share one time.
///
/// Sleeping on it moves it to the deadline, so tests never wait, unless it is [`still`](Self::still). It stops at 584 years.
///
/// ```
/// use nextfree::{Bucket, Limiter, ManualClock, Rate};
/// use std::time::Duration;
///
/// let clock = ManualClock::new();
/// let limiter = Limiter::with_clock(Bucket::new(Rate::per_hour(1), 1), clock.clone())?;
/// limiter.acquire(2);
/// assert_eq!(clock.now(), Duration::from_secs(3_600));
/// # Ok::<(), nextfree::ConfigError>(())
/// ```
#[doc(alias = "FakeRelativeClock", alias = "FakeStopwatch")]
#[derive(Clone, Default)]
pub struct ManualClock {
    /// Relaxed throughout: it publishes nothing but itself.
    nanos: Arc<AtomicU64>,
    pub(super) is_still: bool,
    /// The tasks that are asleep on a still one. Not loom's, which runs no timers.
    sleepers: Arc<Mutex<Vec<Waker>>>,
}

impl ManualClock {
    /// A clock that reads zero.
    pub fn new() -> Self {
        Self::default()
    }

    /// A clock that reads zero, and that sleeping doesn't move. Waiters stay pending until it has been
    /// advanced to their turn.
    ///
    /// ```
    /// use nextfree::{Bucket, Limiter, ManualClock, Rate};
    /// use std::time::Duration;
    ///
    /// let clock = ManualClock::still();
    /// let limiter = Limiter::with_clock(Bucket::new(Rate::per_hour(1), 1).starting_with(0), &clock)?;
    /// std::thread::scope(|scope| {
    ///     let waiter = scope.spawn(|| limiter.acquire(1));
    ///     while limiter.waiting() == 0 {}
    ///     assert!(!waiter.is_finished());
    ///     clock.advance(Duration::from_secs(3_600));
    /// });
    /// # Ok::<(), nextfree::ConfigError>(())
    /// ```
    pub fn still() -> Self {
        Self { is_still: true, ..Self::default() }
    }

    /// The current time.
    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.nanos.load(Relaxed))
    }

    /// Moves the time forward.
    pub fn advance(&self, by: Duration) {
        self.update(|now| now.saturating_add(by));
    }

    /// Moves the time to `now`, which may be earlier.
    pub fn set(&self, now: Duration) {
        self.update(|_| now);
    }

    /// Ends once the clock has been moved on by `wait`.
    #[cfg(feature = "async")]
    pub(super) fn sleep(&self, wait: Duration) -> impl Future + use<> {
        let (clock, until) = (self.clone(), self.now().saturating_add(wait));
        std::future::poll_fn(move |cx| {
            let mut sleepers = clock.sleepers.lock().unwrap_or_else(PoisonError::into_inner);
            if clock.now() >= until {
                return std::task::Poll::Ready(());
            }
            sleepers.push(cx.waker().clone());
            std::task::Poll::Pending
        })
    }

    pub(super) fn update(&self, to: impl Fn(Duration) -> Duration) {
        let step = |now| Some(nanos(to(Duration::from_nanos(now))));
        // `step` never declines.
        let _ = self.nanos.fetch_update(Relaxed, Relaxed, step);
        if self.is_still {
            let sleepers =
                std::mem::take(&mut *self.sleepers.lock().unwrap_or_else(PoisonError::into_inner));
            sleepers.into_iter().for_each(Waker::wake);
        }
    }
}

impl fmt::Debug for ManualClock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ManualClock").field(&self.now()).finish()
    }
}
