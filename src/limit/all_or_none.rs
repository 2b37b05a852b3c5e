//! A try on several limits, all or none. For a tuple it unrolls, with each member's own code inlined.

use std::time::Duration;

use super::definition::Limit;
use super::members::{Members, Step};
use super::several::for_each_account;
use crate::account::{AccountId, Part, Status, Visitor, with_parts};
use crate::error::{Denied, Unsupported};
use crate::time::SharedReading;

/// So many members are charged as they are. A longer list is first sorted, to find repeats.
const FEW: usize = 8;

/// A try on `all`, which is made of `members`.
#[inline(always)]
pub(super) fn try_all(
    all: &impl Limit,
    members: &impl Members,
    permits: u64,
) -> Result<(), Denied> {
    if permits == 0 {
        Ok(())
    } else if members.each(&mut Distinct([AccountId::default(); FEW])).is_ok() {
        take_all(members, permits, &mut [0; FEW])
    } else {
        take_each_account(all, permits)
    }
}

/// Charges `members`, each of which is another account, all or none. `taken` has a place for each.
///
/// The first needs no check, as nothing has been charged when it refuses.
#[inline(always)]
fn take_all(
    members: &(impl Accounts + ?Sized),
    permits: u64,
    taken: &mut [u64],
) -> Result<(), Denied> {
    let mut check = Check { permits, shared: SharedReading::default() };
    if let Err(denied) = members.each_account(&mut check) {
        return Err(longest_refusal(members, permits, denied));
    }
    let outcome = members.each_account(&mut Take { permits, shared: check.shared, taken });
    if let Err(denied) = outcome {
        roll_back(members, permits, &taken[..denied.member().unwrap_or(0)]);
        return Err(denied);
    }
    Ok(())
}

/// [`take_all`] for members that are nested, named twice or many.
#[inline(never)]
fn take_each_account(all: &dyn Limit, permits: u64) -> Result<(), Denied> {
    with_parts(all, |parts| {
        let outcome = match parts.len() {
            ..=64 => take_all(parts, permits, &mut [0; 64]),
            count => take_all(parts, permits, &mut vec![0; count]),
        };
        outcome.map_err(|denied| denied.by(denied.member().and_then(|at| parts[at].index)))
    })
}

/// The longest of `denied` and the refusals of the members that haven't been asked.
#[inline(never)]
fn longest_refusal(members: &(impl Accounts + ?Sized), permits: u64, denied: Denied) -> Denied {
    let mut longest = Longest { permits, asked: denied.member().unwrap_or(0), denied };
    let _always_goes_on = members.each_account(&mut longest);
    longest.denied
}

#[cold]
fn roll_back(members: &(impl Accounts + ?Sized), permits: u64, taken: &[u64]) {
    let _ends_at_the_refusal = members.each_account(&mut Undo { permits, taken });
}

/// A list in which each member is one account.
trait Accounts {
    fn each_account(&self, step: &mut impl Step) -> Result<(), Denied>;
}

impl<M: Members> Accounts for M {
    #[inline(always)]
    fn each_account(&self, step: &mut impl Step) -> Result<(), Denied> {
        self.each(step)
    }
}

impl Accounts for [Part<'_>] {
    fn each_account(&self, step: &mut impl Step) -> Result<(), Denied> {
        self.iter().enumerate().try_for_each(|(index, part)| step.on(index, &AsMember(part)))
    }
}

/// Fails unless the members are few, and each is one account that no other is.
struct Distinct([AccountId; FEW]);

impl Step for Distinct {
    #[inline(always)]
    fn on(&mut self, index: usize, member: &(impl Limit + ?Sized)) -> Result<(), Denied> {
        match member.sole_account() {
            Some(id) if index < FEW && self.0[..index].iter().all(|other| *other != id) => {
                self.0[index] = id;
                Ok(())
            }
            _ => Err(Denied::NEVER),
        }
    }
}

struct Check {
    permits: u64,
    shared: SharedReading,
}

impl Step for Check {
    #[inline(always)]
    fn on(&mut self, index: usize, member: &(impl Limit + ?Sized)) -> Result<(), Denied> {
        match index {
            0 => Ok(()),
            _ => member.check_with(self.permits, &mut self.shared).map_err(|it| it.by(Some(index))),
        }
    }
}

struct Take<'a> {
    permits: u64,
    shared: SharedReading,
    taken: &'a mut [u64],
}

impl Step for Take<'_> {
    #[inline(always)]
    fn on(&mut self, index: usize, member: &(impl Limit + ?Sized)) -> Result<(), Denied> {
        let taken = member.take_with(self.permits, &mut self.shared);
        self.taken[index] = taken.map_err(|denied| denied.by(Some(index)))?;
        Ok(())
    }
}

struct Longest {
    permits: u64,
    /// The members from the second up to this one were asked.
    asked: usize,
    denied: Denied,
}

impl Step for Longest {
    #[inline]
    fn on(&mut self, index: usize, member: &(impl Limit + ?Sized)) -> Result<(), Denied> {
        if !(1..=self.asked).contains(&index)
            && let Err(other) = member.check_with(self.permits, &mut SharedReading::default())
        {
            let other = other.by(Some(index));
            self.denied =
                if index == 0 { other.longer(self.denied) } else { self.denied.longer(other) };
        }
        Ok(())
    }
}

struct Undo<'a> {
    permits: u64,
    taken: &'a [u64],
}

impl Step for Undo<'_> {
    fn on(&mut self, index: usize, member: &(impl Limit + ?Sized)) -> Result<(), Denied> {
        let taken = *self.taken.get(index).ok_or(Denied::NEVER)?;
        with_parts(member, |parts| {
            parts.iter().for_each(|it| it.undo(it.cost(self.permits), taken))
        });
        Ok(())
    }
}

struct AsMember<'p, 'a>(&'p Part<'a>);

impl Limit for AsMember<'_, '_> {
    fn try_acquire(&self, permits: u64) -> Result<(), Denied> {
        self.take_with(permits, &mut SharedReading::default()).map(drop)
    }

    for_each_account!();

    fn visit<'a>(&'a self, visitor: Visitor<'_, 'a>) {
        visitor.times(self.0.times).show(&**self.0);
    }

    fn check_with(&self, permits: u64, shared: &mut SharedReading) -> Result<(), Denied> {
        self.0.check(self.0.checked_cost(permits)?, shared)
    }

    fn take_with(&self, permits: u64, shared: &mut SharedReading) -> Result<u64, Denied> {
        self.0.try_take(self.0.checked_cost(permits)?, shared)
    }
}
