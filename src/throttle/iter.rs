//! An `Iterator` at a limited rate.

use std::iter::FusedIterator;

use crate::limit::Limit;

/// Adds [`throttle`](Self::throttle) to every `Iterator`.
pub trait ThrottleIterExt: Iterator + Sized {
    /// Charges `limit` one permit for each item, or more with `times`, and blocks the thread for it.
    ///
    /// An item is pulled first and then waits for its permit, so the end isn't delayed.
    ///
    /// ```
    /// use nextfree::{Bucket, Limiter, ManualClock, Rate, ThrottleIterExt};
    ///
    /// let clock = ManualClock::new();
    /// let limiter = Limiter::with_clock(Bucket::new(Rate::per_second(2), 1), &clock)?;
    /// assert_eq!(((1..=5).throttle(&limiter).sum::<u8>(), clock.now().as_secs()), (15, 2));
    /// # Ok::<(), nextfree::ConfigError>(())
    /// ```
    fn throttle<L: Limit>(self, limit: L) -> ThrottleIter<Self, L> {
        ThrottleIter { inner: self, limit }
    }
}

impl<I: Iterator> ThrottleIterExt for I {}

/// An iterator whose items each wait for a limit. [`ThrottleIterExt::throttle`] makes one.
#[must_use = "an iterator does nothing until it is advanced"]
#[derive(Clone, Debug)]
pub struct ThrottleIter<I, L> {
    inner: I,
    limit: L,
}

impl<I, L> ThrottleIter<I, L> {
    /// Gives the iterator back.
    pub fn into_inner(self) -> I {
        self.inner
    }
}

impl<I: Iterator, L: Limit> Iterator for ThrottleIter<I, L> {
    type Item = I::Item;

    fn next(&mut self) -> Option<I::Item> {
        self.inner.next().inspect(|_| _ = self.limit.acquire(1))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.inner.size_hint()
    }
}

impl<I: ExactSizeIterator, L: Limit> ExactSizeIterator for ThrottleIter<I, L> {}

impl<I: FusedIterator, L: Limit> FusedIterator for ThrottleIter<I, L> {}
