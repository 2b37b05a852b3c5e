//! Several limits as one.

use std::fmt;
use std::time::Duration;

use super::all_or_none::try_all;
use super::definition::Limit;
use super::members::{Members, Step};
use super::several::for_each_account;
use crate::account::{AccountId, Part, Status, Visitor, with_parts};
use crate::error::{Denied, Unsupported};
use crate::time::Clock;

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
/// Its queries give the tightest member's answer, counted in that member's cost, and its controls go
/// to every member.
///
/// - A refusal has the longest `retry_after`, and [`member`](Denied::member) is that one's index in the outermost `All`.
/// - A waiter holds up each limit for no longer than that needs to earn the waiter's own request. So a tenant
///   that is out of quota or paused doesn't hold up a cap that it shares.
/// - A cost that overflows is refused, and so waits for ever in `acquire` and `acquire_async`, which can't refuse.
/// - It has no `reserve`: its members' permits would fall due at different times, so calls would bunch up.
///
/// # What a racing caller can see
///
/// A call that one of them refuses anyway touches no other.
/// If another thread takes a member's last permits halfway through, the members charged
/// so far are refunded. Until then those permits are missing, and a third caller can be refused for
/// want of them. Each member keeps its envelope, with such a rollback counted as a refund.
#[derive(Clone, Copy)]
pub struct All<M> {
    members: M,
}

impl<M: Members> All<M> {
    /// Joins a tuple, array, slice or `Vec` of [`Limit`]s. An empty list grants everything.
    #[inline]
    pub fn new(members: M) -> Self {
        Self { members }
    }

    /// The members, as given.
    pub fn members(&self) -> &M {
        &self.members
    }

    super::inherent::verbs!(&);

    /// [`Limit::cap_available`] on every member, counted in its cost.
    ///
    /// # Errors
    /// If a limit of your own lacks it. The others get it all the same.
    pub fn cap_available(&self, permits: u64) -> Result<(), Unsupported> {
        Limit::cap_available(self, permits)
    }

    /// [`Limit::pause_for`] on every member.
    ///
    /// # Errors
    /// As for [`cap_available`](Self::cap_available).
    pub fn pause_for(&self, duration: Duration) -> Result<(), Unsupported> {
        Limit::pause_for(self, duration)
    }

    /// [`Limit::back_off`] on every member.
    ///
    /// # Errors
    /// As for [`cap_available`](Self::cap_available).
    pub fn back_off(&self, duration: Duration) -> Result<(), Unsupported> {
        Limit::back_off(self, duration)
    }

    /// [`Limit::resume`] on every member.
    ///
    /// # Errors
    /// As for [`cap_available`](Self::cap_available).
    pub fn resume(&self) -> Result<(), Unsupported> {
        Limit::resume(self)
    }

    /// [`Limit::reset`] on every member.
    ///
    /// # Errors
    /// As for [`cap_available`](Self::cap_available).
    pub fn reset(&self) -> Result<(), Unsupported> {
        Limit::reset(self)
    }
}

impl<M: Members> Limit for All<M> {
    #[inline(always)]
    fn try_acquire(&self, permits: u64) -> Result<(), Denied> {
        try_all(self, &self.members, permits)
    }

    for_each_account!();

    fn clock(&self) -> Clock {
        self.members.member(0).map_or_else(Clock::system, Limit::clock)
    }

    #[inline]
    fn visit<'a>(&'a self, mut visitor: Visitor<'_, 'a>) {
        for (index, member) in (0..).map_while(|index| self.members.member(index)).enumerate() {
            member.visit(visitor.at(index));
        }
    }

    #[inline(always)]
    fn is_quiet(&self) -> bool {
        self.members.each(&mut Quiet).is_ok()
    }

    #[inline(always)]
    fn sole_account(&self) -> Option<AccountId> {
        None
    }
}

/// Fails at a member that has waiters.
struct Quiet;

impl Step for Quiet {
    #[inline(always)]
    fn on(&mut self, _: usize, member: &(impl Limit + ?Sized)) -> Result<(), Denied> {
        member.is_quiet().then_some(()).ok_or(Denied::NEVER)
    }
}

impl<M: Members> fmt::Debug for All<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let available = |part: &Part<'_>| part.status().available();
        let available = with_parts(self, |parts| Vec::from_iter(parts.iter().map(available)));
        f.debug_struct("All").field("available", &available).finish()
    }
}
