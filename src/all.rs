//! Several limits as one.

use std::fmt;
use std::time::Duration;

use crate::account::Account;
use crate::lateness::Lateness;
use crate::member::Ledger;
use crate::pending::{Pending, charge_all};
use crate::{Denied, Member};

/// Several limits that a call must pass together: it is charged to all of them or to none.
///
/// It holds nothing but its members, so it is as cheap to make for each call as to keep. A limit
/// that is named twice is charged once.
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
    /// [`Denied`], with the longest of the members' times to retry after.
    pub fn try_acquire(&self, permits: u64) -> Result<(), Denied> {
        self.try_as_of(permits, |_| None)
    }

    /// Blocks the thread until every member has `permits`, takes them, and returns the wait.
    ///
    /// It doesn't book ahead, which would let calls bunch up on the members that were ready first.
    /// So callers are not served in order, and small requests can keep a large one waiting.
    pub fn acquire(&self, permits: u64) -> Duration {
        if self.try_as_of(permits, |ledger| ledger.lateness()).is_ok() {
            return Duration::ZERO;
        }
        let limits: Vec<_> = self.ledgers().map(|ledger| (ledger, Lateness::default())).collect();
        let mut pending =
            Pending::new(permits, limits.iter().map(|(it, lateness)| (*it, lateness)));
        let mut waited = Duration::ZERO;
        loop {
            match (0..limits.len()).find_map(|index| Some((index, pending.wait_for(index)?))) {
                Some((index, wait)) => {
                    let timeline = &limits[index].0.engine().timeline;
                    timeline.sleep_through(wait);
                    pending.slept(index, wait);
                    waited = waited.saturating_add(timeline.length(wait));
                }
                None if pending.complete() => return waited,
                None => {}
            }
        }
    }

    /// Waits until every member has `permits`, takes them, and returns how long that took.
    ///
    /// It queues with each member's other waiters, and is as free to drop as
    /// [`Limiter::acquire_async`](crate::Limiter::acquire_async). It queues for keys and narrow
    /// limits first, so it doesn't hold up a wide limit while it waits for a narrow one. While it
    /// waits for a wide one, it keeps its place at the head of the narrower ones' queues.
    ///
    /// # Panics
    /// If it has to wait outside a tokio runtime that has timers enabled.
    #[cfg(feature = "tokio")]
    pub async fn acquire_async(&self, permits: u64) -> Duration {
        let first_in_line = permits == 0 || !self.ledgers().any(|ledger| ledger.has_waiters());
        if first_in_line && self.try_as_of(permits, |ledger| ledger.lateness()).is_ok() {
            return Duration::ZERO;
        }
        crate::queue::wait_for(self.ledgers().collect(), permits).await
    }

    fn try_as_of(
        &self,
        permits: u64,
        lateness: fn(&dyn Ledger) -> Option<&Lateness>,
    ) -> Result<(), Denied> {
        if permits == 0 {
            return Ok(());
        }
        if let Some(denied) = Denied::longest(self.ledgers().filter_map(|it| it.refusal(permits))) {
            return Err(denied);
        }
        charge_all(self.ledgers().map(|ledger| (ledger, lateness(ledger))), permits).map_err(
            |(ledger, wait)| Denied::until(wait.since, wait.due, ledger.engine().timeline.scale),
        )
    }

    /// Each distinct member, in order.
    fn ledgers(&self) -> impl Iterator<Item = &dyn Ledger> {
        let all = || (0..).map_while(|index| Some(self.members.member(index)?.handle().0));
        let is_first = move |&(index, ledger): &(usize, &dyn Ledger)| {
            !all().take(index).any(|it| it.is(ledger))
        };
        all().enumerate().filter(is_first).map(|(_, ledger)| ledger)
    }
}

impl<M: Members> fmt::Debug for All<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let available: Vec<_> = self.ledgers().map(Account::available).collect();
        f.debug_struct("All").field("available", &available).finish()
    }
}

/// A list of [`Member`]s: a tuple of up to eight, an array, a slice or a `Vec`.
pub trait Members {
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
