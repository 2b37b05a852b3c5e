//! A limit with a cost for each permit.

/// A limit that is charged several permits for each one that is asked of it.
///
/// `times` makes one that borrows its limit, and [`Times::new`] one that may own it.
#[derive(Clone, Copy, Debug)]
pub struct Times<L> {
    pub(super) limit: L,
    pub(super) cost: u64,
}

impl<L> Times<L> {
    /// Charges `limit` `cost` permits for each one. At a cost of 0 it is left out.
    ///
    /// ```
    /// use nextfree::{All, Bucket, Limiter, Rate, Times};
    /// use std::sync::Arc;
    ///
    /// let tokens = Arc::new(Limiter::new(Bucket::new(Rate::per_day(100), 100))?);
    /// let call = All::new([Times::new(Arc::clone(&tokens), 30)]);
    /// std::thread::spawn(move || call.acquire(2)).join().unwrap();
    /// assert_eq!(tokens.available(), 40);
    /// # Ok::<(), nextfree::ConfigError>(())
    /// ```
    #[inline]
    pub fn new(limit: L, cost: u64) -> Self {
        Self { limit, cost }
    }
}
