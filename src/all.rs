//! Several limits as one.

use std::fmt;
use std::time::Duration;

use crate::error::Denied;
use crate::limit::{
    Action, Member, Times, Visitor, check_all, for_each_distinct_part, for_each_part, take_all,
};
use crate::wait::{self, Request, Want};

/// Several limits that a call must pass together: it is charged to all of them or to none.
///
/// It holds nothing but its members, so it is as cheap to make for each call as to keep. `times`
/// gives a member its own cost. A limit that is named twice is charged once, at the larger cost.
///
/// ```
/// use nextfree::{All, Bucket, Limiter, Rate};
///
/// let per_second = Limiter::new(Bucket::new(Rate::per_second(10), 10))?;
/// let per_day = Limiter::new(Bucket::new(Rate::per_day(5), 5))?;
/// let both = All::new((&per_second, &per_day));
///
/// assert!(both.try_acquire(6).is_err());
/// assert_eq!(per_second.available(), 10);
/// # Ok::<(), nextfree::ConfigError>(())
/// ```
///
/// # What a racing caller can see
///
/// All members are asked before any is charged, so a call that one of them refuses anyway touches
/// no other. If another thread takes a member's last permits between the two, the members charged
/// so far are refunded. Until then those permits are missing, and a third caller can be refused for
/// want of them. Each member keeps its envelope, with such a rollback counted as a refund.
#[derive(Clone, Copy)]
pub struct All<M> {
    members: M,
}

impl<M: Members> All<M> {
    /// Joins a tuple, array, slice or `Vec` of [`Member`]s. An empty list grants everything.
    pub fn new(members: M) -> Self {
        Self { members }
    }

    /// The members, as given.
    pub fn members(&self) -> &M {
        &self.members
    }

    /// Takes `permits` from every member if that needs no wait. It neither locks nor allocates.
    ///
    /// # Errors
    /// [`Denied`], from the [`member`](Denied::member) with the longest wait. A cost that overflows
    /// is refused for ever.
    #[inline]
    pub fn try_acquire(&self, permits: u64) -> Result<(), Denied> {
        if permits == 0 {
            return Ok(());
        }
        check_all(self, permits)?;
        take_all(self, permits, &|_| Action::Take { as_of: None }, &mut |_, _| {})
    }

    /// Blocks the thread until every member has `permits`, takes them, and returns the wait.
    ///
    /// It queues with each member's other waiters, and holds up only the one that it is waiting
    /// for. So a tenant that is out of quota doesn't hold up a cap that it shares.
    pub fn acquire(&self, permits: u64) -> Duration {
        // Without a deadline, it is never refused.
        wait::block_on(self, Want::new(permits), &mut |_, _| {}).unwrap_or(Duration::MAX)
    }

    /// [`acquire`](Self::acquire) without blocking the thread.
    ///
    /// Needs the feature `async`.
    ///
    /// It is as free to drop as [`Limiter::acquire_async`](crate::Limiter::acquire_async).
    #[cfg(feature = "async")]
    pub async fn acquire_async(&self, permits: u64) -> Duration {
        wait::acquire_async(self, permits).await
    }

    /// Starts a [`Request`] for `permits`, which queues with a priority or a deadline.
    pub fn request(&self, permits: u64) -> Request<&Self> {
        Request::new(self, permits)
    }

    /// These limits as a member that is charged `cost` for each permit.
    pub fn times(&self, cost: u64) -> Times<&Self> {
        Times::new(self, cost)
    }

    /// The least that any member has available, counted in its cost. `i64::MAX` without members.
    #[must_use]
    pub fn available(&self) -> i64 {
        let mut least = i64::MAX;
        for_each_part(self, |part| match part.limit.status().available() {
            // There is no limit, whatever the cost.
            i64::MAX => {}
            available => {
                least = least.min(i128::from(available).div_euclid(part.times.into()) as i64)
            }
        });
        least
    }

    /// The longest of the members' waits for `permits`. Books nothing.
    #[must_use]
    pub fn wait_time(&self, permits: u64) -> Duration {
        let mut longest = Duration::ZERO;
        for_each_part(self, |it| longest = longest.max(it.limit.wait_behind(0, it.cost(permits))));
        longest
    }

    /// Gives back to each member what `permits` cost it, never beyond full.
    pub fn refund(&self, permits: u64) {
        for_each_distinct_part(self, |part| part.limit.refund(part.cost(permits)));
    }
}

impl<M: Members> Member for All<M> {
    #[inline]
    fn visit<'a>(&'a self, mut visitor: Visitor<'_, 'a>) {
        for (index, member) in (0..).map_while(|index| self.members.member(index)).enumerate() {
            member.visit(visitor.at(index));
        }
    }
}

impl<M: Members> fmt::Debug for All<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut available = Vec::new();
        for_each_distinct_part(self, |part| available.push(part.limit.status().available()));
        f.debug_struct("All").field("available", &available).finish()
    }
}

/// A list of [`Member`]s: a tuple of up to eight, an array, a slice or a `Vec`.
pub trait Members: Sync {
    /// The member at `index`, or `None` past the end.
    fn member(&self, index: usize) -> Option<&dyn Member>;
}

impl<M: Member> Members for [M] {
    fn member(&self, index: usize) -> Option<&dyn Member> {
        Some(self.get(index)?)
    }
}

impl<M: Member, const N: usize> Members for [M; N] {
    fn member(&self, index: usize) -> Option<&dyn Member> {
        self[..].member(index)
    }
}

impl<M: Member> Members for Vec<M> {
    fn member(&self, index: usize) -> Option<&dyn Member> {
        self[..].member(index)
    }
}

impl<L: Members + ?Sized> Members for &L {
    fn member(&self, index: usize) -> Option<&dyn Member> {
        L::member(self, index)
    }
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: Member, $($rest: Member),*> Members for ($first, $($rest),*) {
            #[allow(non_snake_case)]
            fn member(&self, index: usize) -> Option<&dyn Member> {
                let ($first, $($rest),*) = self;
                [$first as &dyn Member, $($rest),*].get(index).copied()
            }
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H);
