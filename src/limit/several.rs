//! The verbs of a limit that is made of others, and `Times` as one.

use std::time::Duration;

use super::definition::Limit;
use super::times::Times;
use crate::account::{AccountId, AnyLimit, Part, Status, Visitor, with_parts};
use crate::error::{Denied, Unsupported};
use crate::time::SharedReading;

/// The tightest of `parts`, each counted in its cost.
pub(super) fn status(parts: &[Part<'_>]) -> Status {
    let (mut capacity, mut available) = (u64::MAX, i64::MAX);
    let (mut full_in, mut paused_for) = (Duration::ZERO, Duration::ZERO);
    for part in parts {
        let status = part.status();
        // Without a limit, the cost doesn't matter.
        if status.capacity() < u64::MAX {
            capacity = capacity.min(status.capacity() / part.times);
        }
        if status.available() < i64::MAX {
            available =
                available.min(i128::from(status.available()).div_euclid(part.times.into()) as i64);
        }
        full_in = full_in.max(status.full_in());
        paused_for = paused_for.max(status.paused_for().unwrap_or_default());
    }
    Status::new(capacity, available, full_in).with_pause(paused_for)
}

/// Goes on after an error: a limit that misses its back-off would call the service that asked for it.
pub(super) fn control(
    limit: &impl AnyLimit,
    apply: impl Fn(&Part<'_>) -> Result<(), Unsupported>,
) -> Result<(), Unsupported> {
    with_parts(limit, |parts| parts.iter().map(apply).fold(Ok(()), Result::and))
}

/// The methods of `Limit` that go to each account in turn.
macro_rules! for_each_account {
    () => {
        fn refund(&self, permits: u64) {
            with_parts(self, |parts| parts.iter().for_each(|it| it.refund(it.cost(permits))));
        }

        fn status(&self) -> Status {
            with_parts(self, $crate::limit::several::status)
        }

        fn wait_time(&self, permits: u64) -> Duration {
            let wait = |part: &Part<'_>| part.wait_behind(0, part.cost(permits));
            with_parts(self, |parts| parts.iter().map(wait).max().unwrap_or_default())
        }

        fn cap_available(&self, permits: u64) -> Result<(), Unsupported> {
            $crate::limit::several::control(self, |part| part.cap(part.cost(permits)))
        }

        $crate::limit::commands!(|this, command| {
            $crate::limit::several::control(this, |part| part.command(command))
        });
    };
}
pub(super) use for_each_account;

impl<L: Limit> Times<L> {
    /// Refuses a cost that overflows, which a policy that grants on credit would accept.
    #[inline(always)]
    fn cost_of(&self, permits: u64) -> Result<u64, Denied> {
        match self.cost.saturating_mul(permits) {
            u64::MAX if self.cost > 1 => Err(Denied::NEVER),
            cost => Ok(cost),
        }
    }
}

impl<L: Limit> Limit for Times<L> {
    #[inline]
    fn try_acquire(&self, permits: u64) -> Result<(), Denied> {
        match self.cost_of(permits)? {
            0 => Ok(()),
            cost => self.limit.try_acquire(cost),
        }
    }

    for_each_account!();

    fn clock(&self) -> crate::time::Clock {
        self.limit.clock()
    }

    #[inline]
    fn visit<'a>(&'a self, visitor: Visitor<'_, 'a>) {
        if self.cost > 0 {
            self.limit.visit(visitor.times(self.cost));
        }
    }

    #[inline(always)]
    fn is_quiet(&self) -> bool {
        self.limit.is_quiet()
    }

    #[inline(always)]
    fn sole_account(&self) -> Option<AccountId> {
        self.limit.sole_account().filter(|_| self.cost > 0)
    }

    #[inline(always)]
    fn check_with(&self, permits: u64, shared: &mut SharedReading) -> Result<(), Denied> {
        self.limit.check_with(self.cost_of(permits)?, shared)
    }

    #[inline(always)]
    fn take_with(&self, permits: u64, shared: &mut SharedReading) -> Result<u64, Denied> {
        self.limit.take_with(self.cost_of(permits)?, shared)
    }
}
