//! A wait with a priority or a deadline.

use std::fmt;
use std::time::Duration;
#[cfg(feature = "async")]
use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use super::blocking::block_on;
use super::grant::Grant;
#[cfg(feature = "async")]
use super::polling::Polled;
use super::want::Want;
use crate::account::{AnyLimit, Charge};
use crate::error::Denied;

/// A wait for permits, with options. `.await` it, or call [`wait`](Self::wait) to block.
///
/// Every verb that waits is one of these, and so are streams and throttles.
///
/// ```
/// use nextfree::{Bucket, Limiter, ManualClock, Rate};
/// use std::time::Duration;
///
/// let limiter = Limiter::with_clock(Bucket::new(Rate::per_second(1), 1), ManualClock::new())?;
/// let patience = Duration::from_secs(2);
/// assert_eq!(limiter.request(2).priority(1).within(patience).wait()?.waited().as_secs(), 1);
/// assert!(limiter.request(3).within(patience).wait().is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # The queue
///
/// - Threads and tasks share it: by priority, and then in the order of arrival, whatever their sizes. A future
///   arrives at its first poll. Changes, refunds and the controls reach all who are in it.
/// - With permits at hand and nobody waiting, there is no lock or timer. Only a [`Grant`] for more than two limits allocates.
/// - Tries and bookings don't queue, so they can overtake a waiter. It then books its permits too, so only a
///   higher priority or its own [`leaving`](Self::leaving) can starve it.
/// - Dropping a waiter is free, unless it has booked and another caller has booked behind it. Then it loses at
///   most its own request.
/// - A request above a bucket's capacity books once the bucket is full. From then on a higher priority waits behind it too.
/// - A future that isn't polled, as in a `buffered` stream, isn't charged. Its permits are kept for 20 ms, which can
///   cost its share of the rate, and it gets its place back when it is polled.
/// - One timer thread keeps real time, so waiting needs no runtime. Under tokio, a loop that never has to wait still yields.
///
/// # Running late
///
/// Permits that fall due while a waiter is late are granted together, so the rate holds on a busy executor, even
/// for a capacity of one. That makes up for 250 ms at most, and for 3 ms of a longer stall or of a timer that is
/// seldom late. Nothing is made up on a window, or once a try has come between.
#[must_use = "a request does nothing until it is awaited or `wait` is called"]
#[derive(Clone, Copy)]
pub struct Request<L> {
    limit: L,
    want: Want,
}

impl<L: AnyLimit> Request<L> {
    /// A request for `permits` that may own its `limit`, such as an `Arc`, so that it can be spawned.
    ///
    /// ```
    /// use nextfree::{Bucket, Limiter, Rate, Request};
    /// use std::sync::Arc;
    ///
    /// let limiter = Arc::new(Limiter::new(Bucket::new(Rate::per_day(5), 5))?);
    /// let request = Request::new(Arc::clone(&limiter), 2);
    /// std::thread::spawn(move || request.wait()).join().unwrap()?;
    /// assert_eq!(limiter.available(), 3);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn new(limit: L, permits: u64) -> Self {
        Self { limit, want: Want::new(permits) }
    }

    /// Goes before all waiters of a lower priority, for as long as it takes. The default is 0.
    pub fn priority(mut self, priority: i8) -> Self {
        self.want.priority = priority;
        self
    }

    /// Gives up after `max_wait`, or at once if the limit and the waiters ahead need longer.
    ///
    /// So under overload callers fail fast, and the queue stays short.
    pub fn within(mut self, max_wait: Duration) -> Self {
        self.want.within = Some(max_wait);
        self
    }

    /// Is served only while `permits` more would be left, and lets callers who leave fewer go first.
    ///
    /// That is how a batch job keeps room for urgent calls on a window, where a priority can't help
    /// once the permits are gone. A request that could never leave as many is refused.
    ///
    /// They are counted as the request's own are. So a member of an `All` that costs 1,500 keeps 1,500 for each.
    ///
    /// ```
    /// use nextfree::{Limiter, ManualClock, Rate, Window};
    /// use std::time::Duration;
    ///
    /// let api = Limiter::with_clock(Window::sliding(Rate::per_minute(60)), ManualClock::new())?;
    /// let batch = || api.request(1).leaving(40).within(Duration::ZERO).wait();
    /// assert_eq!(std::iter::repeat_with(batch).take_while(Result::is_ok).count(), 20);
    /// assert!(api.try_acquire(40).is_ok());
    /// # Ok::<(), nextfree::ConfigError>(())
    /// ```
    pub fn leaving(mut self, permits: u64) -> Self {
        self.want.leaving = permits;
        self
    }

    /// Blocks the thread until the permits are taken.
    ///
    /// # Errors
    /// [`Denied`] if the deadline can't be met, or a member's cost overflows or is above a window's
    /// limit. Nothing is taken.
    #[inline(always)]
    pub fn wait(self) -> Result<Grant, Denied> {
        let mut charge = Charge::default();
        match self.want.charge_if_quiet(&self.limit, &mut charge) {
            true => Ok(Grant::of(charge)),
            false => self.wait_slowly(),
        }
    }

    #[inline(never)]
    fn wait_slowly(self) -> Result<Grant, Denied> {
        let mut grant = Grant::default();
        grant.waited =
            block_on(&self.limit, self.want, true, &mut |part, it| grant.record(part, it))?;
        Ok(grant)
    }
}

impl<L> fmt::Debug for Request<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("permits", &self.want.permits)
            .field("priority", &self.want.priority)
            .field("within", &self.want.within)
            .field("leaving", &self.want.leaving)
            .finish_non_exhaustive()
    }
}

#[cfg(feature = "async")]
impl<L: AnyLimit> IntoFuture for Request<L> {
    type Output = Result<Grant, Denied>;
    type IntoFuture = RequestFuture<L>;

    #[inline]
    fn into_future(self) -> RequestFuture<L> {
        RequestFuture { polled: Polled::new(self.limit), want: self.want }
    }
}

/// A [`Request`] that is being awaited. It arrives at its first poll, and dropping it leaves the queue.
///
/// Needs the feature `async`.
#[cfg(feature = "async")]
#[must_use = "a future does nothing until it is polled"]
pub struct RequestFuture<L: AnyLimit> {
    polled: Polled<L>,
    want: Want,
}

/// The limit is never pinned.
#[cfg(feature = "async")]
impl<L: AnyLimit> Unpin for RequestFuture<L> {}

#[cfg(feature = "async")]
impl<L: AnyLimit> Future for RequestFuture<L> {
    type Output = Result<Grant, Denied>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        ready!(this.polled.poll_budget(cx, this.want.permits));
        let mut charge = Charge::default();
        if !this.polled.is_waiting() && this.want.charge_if_quiet(this.polled.limit(), &mut charge)
        {
            return Poll::Ready(Ok(Grant::of(charge)));
        }
        this.poll_slowly(cx)
    }
}

#[cfg(feature = "async")]
impl<L: AnyLimit> RequestFuture<L> {
    #[inline(never)]
    fn poll_slowly(&mut self, cx: &mut Context<'_>) -> Poll<Result<Grant, Denied>> {
        let Self { polled, want } = self;
        let mut grant = Grant::default();
        grant.waited =
            ready!(polled.poll(cx, *want, true, &mut |part, it| grant.record(part, it)))?;
        Poll::Ready(Ok(grant))
    }
}

#[cfg(feature = "async")]
impl<L: AnyLimit> fmt::Debug for RequestFuture<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestFuture").field("permits", &self.want.permits).finish_non_exhaustive()
    }
}
