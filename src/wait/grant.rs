//! A request that was granted, and whose charges can be corrected.

use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::account::{AccountId, AnyLimit, Charge, Part, Receipt, Receipts, with_parts};

/// The permits of a [`Request`](crate::Request) were taken. Dropping it changes nothing.
#[derive(Default)]
pub struct Grant {
    pub(super) waited: Duration,
    /// Not loom's lock: it only orders a grant's own settles.
    charges: Mutex<Charges>,
}

/// In the order in which they were made. Settling for more adds some.
type Charges = Receipts<Charge, 2>;

impl Grant {
    /// A try, on all the accounts of `limit` or on none.
    #[cfg(feature = "tower")]
    pub(crate) fn at_once(
        limit: &impl AnyLimit,
        permits: u64,
    ) -> Result<Self, crate::error::Denied> {
        let mut grant = Self::default();
        let taken = with_parts(limit, |parts| {
            let order =
                |part: &Part<'_>| part.checked_cost(permits).map(crate::account::Order::now);
            let orders = parts.iter().map(|part| (part, order(part)));
            super::want::take_all(orders, &mut |part, it| grant.record(part, it)).map_err(|it| it.1)
        });
        taken.map(|()| grant)
    }

    /// That of a request which didn't wait. Nothing here lends it out, so it is written once, where
    /// the caller keeps it.
    #[inline(always)]
    pub(super) fn of(charge: Charge) -> Self {
        Self { waited: Duration::ZERO, charges: Mutex::new(Charges::of(charge)) }
    }

    pub(super) fn record(&mut self, part: &Part<'_>, receipt: Receipt) {
        let charges = self.charges.get_mut().unwrap_or_else(PoisonError::into_inner);
        charges.push(Charge::new(&**part, receipt));
    }

    fn charges(&self) -> MutexGuard<'_, Charges> {
        self.charges.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How long the request waited.
    pub fn waited(&self) -> Duration {
        self.waited
    }

    /// How many permits stand charged to `limit`, or to the first member of an `All`.
    pub fn permits(&self, limit: impl AnyLimit) -> u64 {
        let id = with_parts(&limit, |parts| parts.first().map(|part| part.id()));
        id.map_or(0, |id| charged_to(&self.charges(), id))
    }

    /// How long ago it was granted, by the clock of `limit`. `None` if it wasn't charged to that, or
    /// that is a limit of your own, which records no time.
    pub fn age(&self, limit: impl AnyLimit) -> Option<Duration> {
        with_parts(&limit, |parts| {
            let part = parts.first().filter(|it| it.is_built_in())?;
            Some(part.age().saturating_sub(self.first_charge(part.id())?.receipt.due_age()))
        })
    }

    pub(crate) fn first_charge(&self, account: AccountId) -> Option<Charge> {
        self.charges().iter().find(|it| it.account == account).copied()
    }

    /// Corrects the charge to `limit`, once it is known that the call `used` so many of its permits.
    ///
    /// `used` is the limit's total, whatever `times` had estimated. For an [`All`](crate::All) it is
    /// that `All`'s permits, for which each member pays its cost.
    ///
    /// What was charged in excess is refunded as far as it still counts: not once its window has ended,
    /// or a bucket has earned it back, so it never frees another caller's permits. What is missing is
    /// charged without a wait, so later callers pay for it, and what doesn't fit in a window counts
    /// against the next. Settling again corrects the last figure.
    ///
    /// Returns false, and changes nothing, for a limit that this grant wasn't charged to. A limit of your
    /// own can't go into debt, so it is also false if that has fewer permits than are missing. It takes those.
    ///
    /// ```
    /// use nextfree::{All, Bucket, Limiter, Rate};
    ///
    /// let requests = Limiter::new(Bucket::new(Rate::per_minute(500), 500))?;
    /// let tokens = Limiter::new(Bucket::new(Rate::per_day(2_000), 2_000))?;
    /// let grant = All::new((&requests, tokens.times(1_500))).request(1).wait()?;
    /// grant.settle(&tokens, 1_320);
    /// assert_eq!(tokens.available(), 680);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn settle(&self, limit: impl AnyLimit, used: u64) -> bool {
        let mut charges = self.charges();
        let mut settle = |part: &Part<'_>| {
            let used = if part.index.is_some() { part.cost(used) } else { used };
            let was_charged = charges.iter().any(|it| it.account == part.id());
            was_charged.then(|| settle(&mut charges, part, used))
        };
        with_parts(&limit, |parts| parts.iter().filter_map(&mut settle).min() == Some(true))
    }
}

fn charged_to(charges: &Charges, account: AccountId) -> u64 {
    charges.iter().filter(|it| it.account == account).map(|it| it.receipt.permits).sum()
}

/// Adds charges to `part`, or takes back the newest, until they come to `used`. Says whether they do.
fn settle(charges: &mut Charges, part: &Part<'_>, used: u64) -> bool {
    let account = part.id();
    let mut charged = charged_to(charges, account);
    for Charge { receipt, .. } in charges.iter_mut().rev().filter(|it| it.account == account) {
        let unused = receipt.permits.min(charged.saturating_sub(used));
        part.give_back(*receipt, unused);
        (*receipt, charged) = (receipt.without(unused), charged - unused);
    }
    while charged < used
        && let receipt @ Receipt { permits: 1.., .. } = part.charge(used - charged)
    {
        // Those that were taken back whole are the newest, so the order holds. The first dates the grant.
        let mut later = charges.iter_mut().filter(|it| it.account == account).skip(1);
        let emptied = later.find(|it| it.receipt.permits == 0);
        drop(later);
        if emptied.map(|it| it.receipt = receipt).is_none() {
            charges.push(Charge { account, receipt, tally: 0 });
        }
        charged += receipt.permits;
    }
    charged == used
}

impl fmt::Debug for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Grant").field("waited", &self.waited).finish_non_exhaustive()
    }
}
