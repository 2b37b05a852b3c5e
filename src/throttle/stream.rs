//! A `Stream` at a limited rate.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_core::Stream;
use pin_project_lite::pin_project;

use crate::limit::{Limit, PollLimit};

/// Adds [`throttle`](Self::throttle) to every `Stream`.
///
/// Needs the feature `async`.
pub trait ThrottleExt: Stream + Sized {
    /// Charges `limit` one permit for each item, or more with `times`.
    ///
    /// An item is pulled first and then waits for its permit. So a stream that is idle holds no
    /// permits and no place in the queue, and its end isn't delayed.
    ///
    /// ```
    /// use futures::{StreamExt, executor::block_on, stream};
    /// use nextfree::{Bucket, Limiter, ManualClock, Rate, ThrottleExt};
    ///
    /// let clock = ManualClock::new();
    /// let limiter = Limiter::with_clock(Bucket::new(Rate::per_second(2), 1), &clock)?;
    /// let items = block_on(stream::iter(1..=5).throttle(&limiter).count());
    /// assert_eq!((items, clock.now().as_secs()), (5, 2));
    /// # Ok::<(), nextfree::ConfigError>(())
    /// ```
    fn throttle<L: Limit>(self, limit: L) -> Throttle<Self, L> {
        Throttle::new(self, limit)
    }
}

impl<S: Stream> ThrottleExt for S {}

pin_project! {
    /// A stream whose items each wait for a limit. [`ThrottleExt::throttle`] makes one.
    ///
    /// Needs the feature `async`.
    #[must_use = "a stream does nothing until it is polled"]
    pub struct Throttle<S, L>
    where
        S: Stream,
        L: Limit,
    {
        #[pin]
        inner: S,
        limit: PollLimit<L>,
        // Pulled, and waiting for its permit.
        item: Option<S::Item>,
    }
}

impl<S: Stream, L: Limit> Throttle<S, L> {
    /// The same as [`ThrottleExt::throttle`], for where another trait has a method of that name.
    pub fn new(inner: S, limit: L) -> Self {
        Self { inner, limit: PollLimit::new(limit), item: None }
    }

    /// The stream inside.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// Gives the stream back, with the item that was waiting for its permit, if there is one.
    pub fn into_parts(self) -> (S, Option<S::Item>) {
        (self.inner, self.item)
    }
}

impl<S: Stream, L: Limit> Stream for Throttle<S, L> {
    type Item = S::Item;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<S::Item>> {
        let this = self.project();
        if this.item.is_none() {
            *this.item = ready!(this.inner.poll_next(cx));
        }
        if this.item.is_some() {
            ready!(this.limit.poll_acquire(cx, 1));
        }
        Poll::Ready(this.item.take())
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let ((least, most), held) = (self.inner.size_hint(), usize::from(self.item.is_some()));
        (least.saturating_add(held), most.and_then(|most| most.checked_add(held)))
    }
}

impl<S: Stream + fmt::Debug, L: Limit> fmt::Debug for Throttle<S, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Throttle").field("inner", &self.inner).finish_non_exhaustive()
    }
}
