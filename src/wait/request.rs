//! A wait with a priority or a deadline.

use std::fmt;
use std::time::Duration;
#[cfg(feature = "async")]
use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

#[cfg(feature = "async")]
use super::Polled;
use super::{Grant, Want, block_on};
use crate::account::{AnyLimit, Part, with_parts};
use crate::error::Denied;

/// A wait for permits, with options. `.await` it, or call [`wait`](Self::wait) to block.
///
/// Threads and tasks stand in the same queue: by priority, and then in the order of arrival.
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
#[must_use = "a request does nothing until it is awaited or `wait` is called"]
#[derive(Clone, Copy)]
pub struct Request<M> {
    member: M,
    want: Want,
}

impl<M: AnyLimit> Request<M> {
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
    pub fn new(limit: M, permits: u64) -> Self {
        Self { member: limit, want: Want::new(permits) }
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

    /// Blocks the thread until the permits are taken.
    ///
    /// # Errors
    /// [`Denied`] if the deadline can't be met, or a member's cost overflows or is above a window's
    /// limit. Nothing is taken.
    pub fn wait(self) -> Result<Grant, Denied> {
        check_costs(&self.member, self.want)?;
        let mut grant = Grant::default();
        grant.waited = block_on(&self.member, self.want, &mut |part, it| grant.record(part, it))?;
        Ok(grant)
    }
}

pub(super) fn check_costs(limit: &(impl AnyLimit + ?Sized), want: Want) -> Result<(), Denied> {
    let max_wait = want.within.unwrap_or(Duration::MAX);
    let check =
        |part: &Part<'_>| match part.is_too_large(part.checked_cost(want.permits)?, max_wait) {
            true => Err(Denied::NEVER.by(part.index)),
            false => Ok(()),
        };
    with_parts(limit, |parts| parts.iter().try_for_each(check))
}

impl<M> fmt::Debug for Request<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("permits", &self.want.permits)
            .field("priority", &self.want.priority)
            .field("within", &self.want.within)
            .finish_non_exhaustive()
    }
}

#[cfg(feature = "async")]
impl<M: AnyLimit> IntoFuture for Request<M> {
    type Output = Result<Grant, Denied>;
    type IntoFuture = RequestFuture<M>;

    fn into_future(self) -> RequestFuture<M> {
        RequestFuture { polled: Polled::new(self.member), want: self.want, grant: Grant::default() }
    }
}

/// A [`Request`] that is being awaited. It arrives at its first poll, and dropping it leaves the queue.
///
/// Needs the feature `async`.
#[cfg(feature = "async")]
#[must_use = "a future does nothing until it is polled"]
pub struct RequestFuture<M: AnyLimit> {
    polled: Polled<M>,
    want: Want,
    grant: Grant,
}

/// The member is never pinned.
#[cfg(feature = "async")]
impl<M: AnyLimit> Unpin for RequestFuture<M> {}

#[cfg(feature = "async")]
impl<M: AnyLimit> Future for RequestFuture<M> {
    type Output = Result<Grant, Denied>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { polled, want, grant } = self.get_mut();
        if polled.is_new() {
            check_costs(polled.limit(), *want)?;
        }
        grant.waited =
            ready!(polled.poll_and_yield(cx, *want, &mut |part, it| grant.record(part, it)))?;
        Poll::Ready(Ok(std::mem::take(grant)))
    }
}

#[cfg(feature = "async")]
impl<M: AnyLimit> fmt::Debug for RequestFuture<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestFuture").field("permits", &self.want.permits).finish_non_exhaustive()
    }
}
