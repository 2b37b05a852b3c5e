//! A request that was granted, and whose charges can be corrected.

use std::fmt;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use crate::account::{AccountId, AnyLimit, Part, Receipt, Receipts, with_parts};

/// The permits of a [`Request`](crate::Request) were taken. Dropping it changes nothing.
#[derive(Default)]
pub struct Grant {
    pub(super) waited: Duration,
    /// Not loom's lock: it only orders a grant's own settles.
    charges: Mutex<Charges>,
}

/// In the order in which they were made. Settling for more adds some. The last number is the
/// account's [`tally`](crate::account::Account::tally) with the charge.
type Charges = Receipts<(AccountId, Receipt, u64), 2>;

impl Grant {
    /// A try, on all the accounts of `limit` or on none.
    #[cfg(feature = "tower")]
    pub(crate) fn at_once(
        limit: &impl AnyLimit,
        permits: u64,
    ) -> Result<Self, crate::error::Denied> {
        let mut grant = Self::default();
        let taken = with_parts(limit, |parts| {
            parts.iter().try_for_each(|part| {
                let order = crate::account::Order::now(part.checked_cost(permits)?);
                part.take(order).map(|receipt| grant.record(part, receipt))
            })
        });
        taken.inspect_err(|_| _ = grant.settle_on(limit, 0)).map(|()| grant)
    }

    #[inline(always)]
    pub(super) fn record(&mut self, part: &Part<'_>, receipt: Receipt) {
        self.charges.get_mut().unwrap_or_else(PoisonError::into_inner).push((
            part.id(),
            receipt,
            part.tally(receipt.permits),
        ));
    }

    /// How long the request waited.
    pub fn waited(&self) -> Duration {
        self.waited
    }

    /// How many permits stand charged to `limit`, or to the first member of an `All`.
    pub fn permits(&self, limit: impl AnyLimit) -> u64 {
        let charges = self.charges.lock().unwrap_or_else(PoisonError::into_inner);
        let id = with_parts(&limit, |parts| parts.first().map(|part| part.id()));
        charges.iter().filter(|it| Some(it.0) == id).map(|it| it.1.permits).sum()
    }

    /// How long ago it was granted, by the clock of `limit`. `None` if it wasn't charged to that, or
    /// that is a limit of your own, which records no time.
    pub fn age(&self, limit: impl AnyLimit) -> Option<Duration> {
        with_parts(&limit, |parts| {
            let part = parts.first().filter(|it| it.is_built_in())?;
            Some(part.age().saturating_sub(self.first_charge(part.id())?.0.due_age()))
        })
    }

    /// With the account's tally.
    pub(crate) fn first_charge(&self, id: AccountId) -> Option<(Receipt, u64)> {
        let charges = self.charges.lock().unwrap_or_else(PoisonError::into_inner);
        charges.iter().find(|it| it.0 == id).map(|it| (it.1, it.2))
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
        self.settle_on(&limit, used)
    }

    fn settle_on(&self, limit: &impl AnyLimit, used: u64) -> bool {
        let mut charges = self.charges.lock().unwrap_or_else(PoisonError::into_inner);
        let mut settle = |part: &Part<'_>| {
            let used = if part.index.is_some() { part.cost(used) } else { used };
            let was_charged = charges.iter().any(|(account, ..)| *account == part.id());
            was_charged.then(|| settle(&mut charges, part, used))
        };
        with_parts(limit, |parts| parts.iter().filter_map(&mut settle).min() == Some(true))
    }
}

/// Adds charges to `part`, or takes back the newest, until they come to `used`. Says whether they do.
fn settle(charges: &mut Charges, part: &Part<'_>, used: u64) -> bool {
    let id = part.id();
    let mut charged: u64 = charges.iter().filter(|it| it.0 == id).map(|it| it.1.permits).sum();
    for (_, receipt, _) in charges.iter_mut().rev().filter(|it| it.0 == id) {
        let unused = receipt.permits.min(charged.saturating_sub(used));
        part.give_back(*receipt, unused);
        (*receipt, charged) = (receipt.without(unused), charged - unused);
    }
    while charged < used
        && let receipt @ Receipt { permits: 1.., .. } = part.charge(used - charged)
    {
        // Those that were taken back whole are the newest, so the order holds.
        let emptied = charges.iter_mut().find(|it| it.0 == id && it.1.permits == 0);
        if emptied.map(|it| it.1 = receipt).is_none() {
            charges.push((id, receipt, 0));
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
