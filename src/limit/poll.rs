//! Waiting for permits from a `poll` method.

use std::fmt;
use std::task::{Context, Poll};
use std::time::Duration;

use super::definition::Limit;
use crate::wait::Polled;

/// A limit, and a place in its queue, for `poll_ready`, a `Sink` or a future that is written by hand.
///
/// Needs the feature `async`.
///
/// Dropping it leaves the queue.
///
/// ```
/// use nextfree::{Bucket, Limiter, ManualClock, PollLimit, Rate};
/// use std::future::poll_fn;
///
/// let limiter = Limiter::with_clock(Bucket::new(Rate::per_second(1), 1), ManualClock::new())?;
/// let mut polled = PollLimit::new(&limiter);
/// let mut acquire = || futures::executor::block_on(poll_fn(|cx| polled.poll_acquire(cx, 1)));
/// assert_eq!([acquire().as_secs(), acquire().as_secs()], [0, 1]);
/// # Ok::<(), nextfree::ConfigError>(())
/// ```
pub struct PollLimit<L: Limit> {
    polled: Polled<L>,
    permits: u64,
}

/// The limit is never pinned.
impl<L: Limit> Unpin for PollLimit<L> {}

impl<L: Limit> PollLimit<L> {
    /// Waits for `limit`, such as a `&Limiter` or an `Arc<Limiter>`.
    pub fn new(limit: L) -> Self {
        Self { polled: Polled::new(limit), permits: 0 }
    }

    /// Takes `permits` when it is their turn, and returns how long that took.
    ///
    /// After `Ready` the next call is a new request. So is a call for another number of permits.
    #[inline]
    pub fn poll_acquire(&mut self, cx: &mut Context<'_>, permits: u64) -> Poll<Duration> {
        if std::mem::replace(&mut self.permits, permits) != permits {
            self.cancel();
        }
        self.polled.poll_acquire(cx, permits)
    }

    /// Leaves the queue, if a request is pending.
    pub fn cancel(&mut self) {
        self.polled.cancel();
    }

    /// The limit.
    pub fn get_ref(&self) -> &L {
        self.polled.limit()
    }
}

/// The copy has no request pending.
impl<L: Limit + Clone> Clone for PollLimit<L> {
    fn clone(&self) -> Self {
        Self::new(self.get_ref().clone())
    }
}

impl<L: Limit> fmt::Debug for PollLimit<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PollLimit").field("is_waiting", &self.polled.is_waiting()).finish()
    }
}
