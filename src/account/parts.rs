//! The accounts that a limit is made of, each with its cost for a permit.

use std::cmp::Reverse;
use std::ops::Deref;

use super::charge::Charge;
use super::user::{UserAccount, UserLimit};
use super::verbs::{Account, AccountId};
use crate::error::Denied;

/// Every [`Limit`](crate::Limit), as the code that comes before that trait knows it.
pub trait AnyLimit: Sync {
    /// Shows `visitor` each account in it, as often as it is named.
    fn mention<'a>(&'a self, visitor: Visitor<'_, 'a>);

    /// A try, if a request would be no more than that. False if it has to go the long way.
    fn try_if_quiet(&self, permits: u64) -> bool;

    /// The same for a request that needs its charge, and a limit with one built-in account.
    fn charge_if_quiet(&self, permits: u64, charge: &mut Charge) -> bool;
}

/// One account of a limit.
#[derive(Clone, Copy)]
pub(crate) struct Part<'a> {
    account: AnyAccount<'a>,
    /// What it is charged for each permit: at least one.
    pub(crate) times: u64,
    /// Its place in the outermost `All`.
    pub(crate) index: Option<usize>,
}

#[derive(Clone, Copy)]
enum AnyAccount<'a> {
    BuiltIn(&'a dyn Account),
    User(UserAccount<'a>),
}

impl<'a> Deref for Part<'a> {
    type Target = dyn Account + 'a;

    #[inline]
    fn deref(&self) -> &Self::Target {
        match &self.account {
            AnyAccount::BuiltIn(account) => *account,
            AnyAccount::User(account) => account,
        }
    }
}

impl Part<'_> {
    pub(crate) fn is_built_in(&self) -> bool {
        matches!(self.account, AnyAccount::BuiltIn(_))
    }

    #[inline]
    pub(crate) fn cost(&self, permits: u64) -> u64 {
        self.times.saturating_mul(permits)
    }

    /// Refuses a cost that has saturated, which a policy that grants on credit would accept.
    #[inline]
    pub(crate) fn checked_cost(&self, permits: u64) -> Result<u64, Denied> {
        match self.cost(permits) {
            u64::MAX if self.times > 1 => Err(Denied::NEVER.by(self.index)),
            cost => Ok(cost),
        }
    }
}

/// Carries a private trait through a public one. Nothing outside can name it.
pub struct Visitor<'v, 'a> {
    times: u64,
    index: Option<usize>,
    each: &'v mut dyn FnMut(Part<'a>),
}

impl<'a> Visitor<'_, 'a> {
    #[inline]
    pub(crate) fn show(self, account: &'a dyn Account) {
        self.show_any(AnyAccount::BuiltIn(account));
    }

    pub(crate) fn show_user(self, limit: &'a dyn UserLimit) {
        self.show_any(AnyAccount::User(UserAccount(limit)));
    }

    #[inline]
    fn show_any(self, account: AnyAccount<'a>) {
        (self.each)(Part { account, times: self.times, index: self.index });
    }

    /// The visitor for the member of an `All` at `index`.
    #[inline]
    pub(crate) fn at(&mut self, index: usize) -> Visitor<'_, 'a> {
        Visitor { times: self.times, index: self.index.or(Some(index)), each: self.each }
    }

    #[inline]
    pub(crate) fn times(self, cost: u64) -> Self {
        Self { times: self.times.saturating_mul(cost), ..self }
    }
}

impl std::fmt::Debug for Visitor<'_, '_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Visitor").finish_non_exhaustive()
    }
}

#[inline(always)]
fn for_each<'a>(limit: &'a (impl AnyLimit + ?Sized), mut each: impl FnMut(Part<'a>)) {
    limit.mention(Visitor { times: 1, index: None, each: &mut each });
}

/// Calls `work` with each account of `limit` once, in order, at the largest cost with which it is
/// named. Up to 64 mentions, it allocates nothing.
#[inline(always)]
pub(crate) fn with_parts<'a, T>(
    limit: &'a (impl AnyLimit + ?Sized),
    work: impl FnOnce(&[Part<'a>]) -> T,
) -> T {
    let (mut count, mut any) = (0, None);
    for_each(limit, |part| (count, any) = (count + 1, Some(part)));
    match any {
        Some(any) if count > 1 => with_several(limit, count, any, work),
        _ => work(any.as_slice()),
    }
}

#[inline(never)]
fn with_several<'a, T>(
    limit: &'a (impl AnyLimit + ?Sized),
    count: usize,
    any: Part<'a>,
    work: impl FnOnce(&[Part<'a>]) -> T,
) -> T {
    let (mut few, mut some, mut many);
    let parts = match count {
        ..=8 => {
            few = [any; 8];
            distinct(limit, &mut few[..count], &mut [Default::default(); 8])
        }
        9..=64 => {
            some = [any; 64];
            distinct(limit, &mut some[..count], &mut [Default::default(); 64])
        }
        _ => {
            many = vec![any; count];
            distinct(limit, &mut many, &mut vec![Default::default(); count])
        }
    };
    work(parts)
}

/// Fills `parts`, and returns those that are the first of the dearest mentions of their accounts.
fn distinct<'p, 'a>(
    limit: &'a (impl AnyLimit + ?Sized),
    parts: &'p mut [Part<'a>],
    order: &mut [(AccountId, Reverse<u64>, usize)],
) -> &'p [Part<'a>] {
    let mut count = 0;
    for_each(limit, |part| {
        (parts[count], order[count]) = (part, (part.id(), Reverse(part.times), count));
        count += 1;
    });
    order[..count].sort_unstable();
    for pair in order[..count].windows(2).filter(|pair| pair[0].0 == pair[1].0) {
        parts[pair[1].2].times = 0;
    }
    let mut kept = 0;
    for position in 0..count {
        parts[kept] = parts[position];
        kept += usize::from(parts[position].times > 0);
    }
    &parts[..kept]
}
