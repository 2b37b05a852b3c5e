//! A request that was granted, and whose charges can be corrected.

use std::fmt;
use std::time::Duration;

use crate::limit::{LimitId, Member, Part, Receipt, for_each_distinct_part};
use crate::sync::{AtomicU64, Ordering::Relaxed};

/// As many as the longest tuple has. A grant for more limits allocates.
const INLINE_CHARGES: usize = 8;

/// The permits of a [`Request`](crate::Request) were taken. Dropping it changes nothing.
#[derive(Default)]
pub struct Grant {
    pub(super) waited: Duration,
    first_charges: [Option<Charge>; INLINE_CHARGES],
    more_charges: Vec<Charge>,
}

struct Charge {
    limit: LimitId,
    /// The limit's age when they fell due.
    due: Duration,
    /// Relaxed: it publishes nothing but itself.
    permits: AtomicU64,
}

impl Grant {
    pub(super) fn record(&mut self, part: &Part<'_>, receipt: Receipt) {
        let charge = Charge {
            limit: part.limit.id(),
            due: receipt.due_age(),
            permits: AtomicU64::new(receipt.permits()),
        };
        match self.first_charges.iter_mut().find(|charge| charge.is_none()) {
            Some(free) => *free = Some(charge),
            None => self.more_charges.push(charge),
        }
    }

    /// How long the request waited.
    pub fn waited(&self) -> Duration {
        self.waited
    }

    /// Corrects the charge to `member`, once it is known that the call `used` so many of its permits.
    ///
    /// `used` is the limit's total, whatever `times` had estimated. For an [`All`](crate::All) it is
    /// that `All`'s permits, for which each member pays its cost.
    ///
    /// What was charged in excess is refunded, to a window only while it still counts there. What is
    /// missing is booked without a wait, so later callers pay for it. Settling again corrects the last
    /// figure.
    ///
    /// Returns false, and changes nothing, for a limit that this grant wasn't charged to.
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
    pub fn settle(&self, member: impl Member, used: u64) -> bool {
        let mut was_charged = false;
        for_each_distinct_part(&member, |part| {
            let (limit, is_in_all) = (part.limit, part.index.is_some());
            let used = if is_in_all { part.cost(used) } else { used };
            let mut charges = self.first_charges.iter().flatten().chain(&self.more_charges);
            let Some(charge) = charges.find(|charge| charge.limit == limit.id()) else { return };
            was_charged = true;
            match charge.permits.swap(used, Relaxed) {
                charged if charged > used => limit.refund_from(charged - used, charge.due),
                charged => _ = limit.book(used - charged),
            }
        });
        was_charged
    }
}

impl fmt::Debug for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Grant").field("waited", &self.waited).finish_non_exhaustive()
    }
}
