//! What a caller can be charged to: one limit or several, each with a cost per permit.

use std::sync::Arc;

use super::Limit;
use crate::error::Denied;

/// What [`All`](crate::All) and the stream wrappers can charge.
///
/// That is a [`Limiter`](crate::Limiter), a key of a table, a [`Sharded`](crate::Sharded), an `All`
/// or a [`Times`]: owned, borrowed, or in an `Arc` or `Box`. Use `&dyn Member` for a list of mixed
/// kinds. It can't be implemented outside this crate.
pub trait Member: Sync {
    /// Shows `visitor` each of the limits in it.
    #[doc(hidden)]
    fn visit<'a>(&'a self, visitor: Visitor<'_, 'a>);
}

impl<M: Member + ?Sized> Member for &M {
    #[inline]
    fn visit<'a>(&'a self, visitor: Visitor<'_, 'a>) {
        M::visit(self, visitor);
    }
}

impl<M: Member + Send + ?Sized> Member for Arc<M> {
    #[inline]
    fn visit<'a>(&'a self, visitor: Visitor<'_, 'a>) {
        M::visit(self, visitor);
    }
}

impl<M: Member + ?Sized> Member for Box<M> {
    #[inline]
    fn visit<'a>(&'a self, visitor: Visitor<'_, 'a>) {
        M::visit(self, visitor);
    }
}

/// A member that is charged several permits for each one that is asked of it.
///
/// `times` makes one that borrows its limit, and [`Times::new`] one that may own it.
#[derive(Clone, Copy, Debug)]
pub struct Times<M> {
    member: M,
    cost: u64,
}

impl<M: Member> Times<M> {
    /// Charges `member` `cost` permits for each one. At a cost of 0 it is left out.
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
    pub fn new(member: M, cost: u64) -> Self {
        Self { member, cost }
    }
}

impl<M: Member> Member for Times<M> {
    #[inline]
    fn visit<'a>(&'a self, visitor: Visitor<'_, 'a>) {
        if self.cost > 0 {
            self.member
                .visit(Visitor { times: visitor.times.saturating_mul(self.cost), ..visitor });
        }
    }
}

/// One limit in a member.
#[derive(Clone, Copy)]
pub(crate) struct Part<'a> {
    pub(crate) limit: &'a dyn Limit,
    /// What it is charged for each permit: at least one.
    pub(crate) times: u64,
    /// Its place in the outermost `All`.
    pub(crate) index: Option<usize>,
}

impl Part<'_> {
    pub(crate) fn cost(&self, permits: u64) -> u64 {
        self.times.saturating_mul(permits)
    }

    /// Refuses a cost that has saturated, which a policy that grants on credit would accept.
    pub(crate) fn checked_cost(&self, permits: u64) -> Result<u64, Denied> {
        match self.cost(permits) {
            u64::MAX if self.times > 1 => Err(Denied::NEVER.by(self.index)),
            cost => Ok(cost),
        }
    }
}

/// Carries a private trait through a public one. Nothing outside can name it.
#[allow(missing_debug_implementations, unreachable_pub)]
pub struct Visitor<'v, 'a> {
    times: u64,
    index: Option<usize>,
    each: &'v mut dyn FnMut(Part<'a>),
}

impl<'a> Visitor<'_, 'a> {
    #[inline]
    pub(crate) fn show(self, limit: &'a dyn Limit) {
        (self.each)(Part { limit, times: self.times, index: self.index });
    }

    /// The visitor for the member of an `All` at `index`.
    #[inline]
    pub(crate) fn at(&mut self, index: usize) -> Visitor<'_, 'a> {
        Visitor { times: self.times, index: self.index.or(Some(index)), each: self.each }
    }
}

/// Calls `each` for every limit in `member`, as often as it is named.
#[inline]
pub(crate) fn for_each_part<'a>(
    member: &'a (impl Member + ?Sized),
    mut each: impl FnMut(Part<'a>),
) {
    member.visit(Visitor { times: 1, index: None, each: &mut each });
}

/// Calls `each` once for every limit in `member`, at the largest cost with which it is named.
#[inline]
pub(crate) fn for_each_distinct_part<'a>(
    member: &'a (impl Member + ?Sized),
    mut each: impl FnMut(Part<'a>),
) {
    let mut position = 0;
    for_each_part(member, |part| {
        if is_charged(member, part, position) {
            each(part);
        }
        position += 1;
    });
}

/// Whether `part`, at `position`, is the first of the dearest mentions of its limit.
#[inline]
pub(super) fn is_charged(member: &(impl Member + ?Sized), part: Part<'_>, position: usize) -> bool {
    let (mut other_position, mut charged) = (0, true);
    for_each_part(member, |other| {
        let outranks = (other.times, position) > (part.times, other_position);
        charged &= !(outranks && other.limit.id() == part.limit.id());
        other_position += 1;
    });
    charged
}
