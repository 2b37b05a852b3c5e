//! A `Sink` at a limited rate.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_core::Stream;
use futures_sink::Sink;
use pin_project_lite::pin_project;

use crate::limit::{Limit, PollLimit};

/// Adds [`throttle_sink`](Self::throttle_sink) to every `Sink`.
///
/// Needs the feature `async`.
pub trait ThrottleSinkExt<T>: Sink<T> + Sized {
    /// Charges `limit` one permit for each item that is sent, or more with `times`.
    ///
    /// It holds one item until the sink inside is ready and the permit is there, so flush it as any
    /// buffered sink. While idle or full it holds no permit. If it is a `Stream` too, that side is not limited.
    ///
    /// ```
    /// use futures::{SinkExt, executor::block_on};
    /// use nextfree::{Bucket, Limiter, ManualClock, Rate, ThrottleSinkExt};
    ///
    /// let clock = ManualClock::new();
    /// let limiter = Limiter::with_clock(Bucket::new(Rate::per_second(2), 1), &clock)?;
    /// let mut sink = Vec::new().throttle_sink(&limiter);
    /// (1..=5).try_for_each(|item| block_on(sink.send(item)))?;
    /// assert_eq!((sink.get_ref().len(), clock.now().as_secs()), (5, 2));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    fn throttle_sink<L: Limit>(self, limit: L) -> ThrottleSink<Self, L, T> {
        ThrottleSink { inner: self, limit: PollLimit::new(limit), item: None }
    }
}

impl<S: Sink<T>, T> ThrottleSinkExt<T> for S {}

pin_project! {
    /// A sink whose items each wait for a limit. [`ThrottleSinkExt::throttle_sink`] makes one.
    ///
    /// Needs the feature `async`.
    #[must_use = "a sink does nothing until it is polled"]
    pub struct ThrottleSink<S, L: Limit, T> {
        #[pin]
        inner: S,
        limit: PollLimit<L>,
        // Accepted, and waiting for its permit.
        item: Option<T>,
    }
}

impl<S, L: Limit, T> ThrottleSink<S, L, T> {
    /// The sink inside.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// Gives the sink back, with the item that was waiting for its permit, if there is one.
    pub fn into_parts(self) -> (S, Option<T>) {
        (self.inner, self.item)
    }
}

impl<S: Sink<T>, L: Limit, T> Sink<T> for ThrottleSink<S, L, T> {
    type Error = S::Error;

    fn poll_ready(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        let mut this = self.project();
        if this.item.is_some() {
            // The sink first. Items that had their permits would go in a burst when it woke.
            let is_ready = this.inner.as_mut().poll_ready(cx);
            if !matches!(is_ready, Poll::Ready(Ok(()))) {
                this.limit.cancel();
                return is_ready;
            }
            ready!(this.limit.poll_acquire(cx, 1));
        }
        Poll::Ready(this.item.take().map_or(Ok(()), |item| this.inner.start_send(item)))
    }

    fn start_send(self: Pin<&mut Self>, item: T) -> Result<(), S::Error> {
        let waiting = self.project().item.replace(item);
        assert!(waiting.is_none(), "`start_send` was called before `poll_ready` was ready");
        Ok(())
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        let is_handed_on = self.as_mut().poll_ready(cx)?.is_ready();
        // Earlier items needn't wait for this one's permit.
        ready!(self.project().inner.poll_flush(cx))?;
        if is_handed_on { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        ready!(self.as_mut().poll_ready(cx))?;
        self.project().inner.poll_close(cx)
    }
}

impl<S: Stream, L: Limit, T> Stream for ThrottleSink<S, L, T> {
    type Item = S::Item;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<S::Item>> {
        self.project().inner.poll_next(cx)
    }
}

impl<S: fmt::Debug, L: Limit, T> fmt::Debug for ThrottleSink<S, L, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ThrottleSink").field("inner", &self.inner).finish_non_exhaustive()
    }
}
