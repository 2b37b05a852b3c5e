//! What a caller is waiting for, and taking that if no wait is needed.

use std::time::Duration;

use crate::account::{AnyLimit, Charge, Order, Part, Receipt, Receipts, with_parts};
use crate::error::Denied;
use crate::time::SharedReading;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Want {
    pub(crate) permits: u64,
    pub(crate) priority: i8,
    pub(crate) within: Option<Duration>,
    pub(crate) leaving: u64,
    /// A place in the order of arrival that it holds already.
    pub(crate) arrival: Option<u64>,
    /// It takes only as many permits as this says, if that comes to less than half.
    pub(crate) shrink_to: Option<fn(&[Part<'_>]) -> u64>,
}

/// How long the wait was, or the refusal.
pub(crate) type Outcome = Result<Duration, Denied>;

/// Gets the receipt of each account that a granted caller was charged to.
pub(crate) type Keep<'k> = &'k mut dyn FnMut(&Part<'_>, Receipt);

impl Want {
    #[inline]
    pub(crate) fn new(permits: u64) -> Self {
        Self { permits, priority: 0, within: None, leaving: 0, arrival: None, shrink_to: None }
    }

    /// The refusal of a request that even a full limit would refuse.
    pub(super) fn check_size(&self, parts: &[Part<'_>]) -> Result<(), Denied> {
        parts.iter().try_for_each(|part| {
            let (cost, leaving) = (part.checked_cost(self.permits)?, part.cost(self.leaving));
            let most = || match (part.largest_try(), part.status().capacity()) {
                // One more than it has saved is granted on credit.
                (u64::MAX, saved) => saved.saturating_add(1),
                (capacity, _) => capacity,
            };
            let is_too_large = part.is_too_large(cost, self.within.unwrap_or(Duration::MAX))
                || leaving > 0 && cost.saturating_add(leaving) > most();
            if is_too_large { Err(Denied::NEVER.by(part.index)) } else { Ok(()) }
        })
    }

    /// [`take_at_once`](Self::take_at_once) with no list of parts, where `limit` needs none.
    #[inline(always)]
    pub(super) fn charge_if_quiet(&self, limit: &impl AnyLimit, charge: &mut Charge) -> bool {
        self.permits > 0 && self.leaving == 0 && limit.charge_if_quiet(self.permits, charge)
    }

    /// Takes the permits if they are at hand and it is nobody else's turn. No lock, timer or allocation.
    #[inline(always)]
    pub(super) fn take_at_once(&self, limit: &(impl AnyLimit + ?Sized), keep: Keep<'_>) -> bool {
        self.permits == 0
            || with_parts(
                limit,
                #[inline(always)]
                |parts| match parts {
                    [part] => {
                        let receipt = self.order(part).and_then(|order| part.take(order).ok());
                        receipt.map(|receipt| keep(part, receipt)).is_some()
                    }
                    _ => self.take_several(parts, keep),
                },
            )
    }

    /// All are asked first, so that a call that one of them refuses touches no other.
    #[inline(never)]
    fn take_several(&self, parts: &[Part<'_>], keep: Keep<'_>) -> bool {
        let shared = &mut SharedReading::default();
        let mut passes = |part: &Part<'_>| {
            self.order(part)
                .is_some_and(|it| it.as_of.is_some() || part.check(it.permits, shared).is_ok())
        };
        let orders = parts.iter().map(|it| (it, self.order(it).ok_or(Denied::NEVER)));
        // The first needs no check, as nothing has been charged when it refuses.
        parts.iter().skip(1).all(&mut passes) && take_all(orders, keep).is_ok()
    }

    /// `None` if it has to line up.
    #[inline(always)]
    fn order(&self, part: &Part<'_>) -> Option<Order> {
        let (mut is_busy, mut as_of) = (false, None);
        if !part.is_quiet() {
            part.look_at_queue(&mut |queue| {
                (is_busy, as_of) = (queue.is_busy(), queue.catch_up.as_of(&queue.stopwatch));
            });
        }
        let (cost, leaving) = (part.checked_cost(self.permits).ok()?, part.cost(self.leaving));
        (!is_busy).then_some(Order { as_of, leaving, ..Order::now(cost) })
    }
}

/// Takes each order, or gives them all back and says which was refused, and why.
pub(super) fn take_all<'p, 'a: 'p>(
    orders: impl Iterator<Item = (&'p Part<'a>, Result<Order, Denied>)>,
    keep: Keep<'_>,
) -> Result<(), (&'p Part<'a>, Denied)> {
    let mut taken = Receipts::<(&Part<'_>, Receipt), 8>::default();
    for (part, order) in orders {
        match order.and_then(|order| part.take(order)) {
            Ok(receipt) => taken.push((part, receipt)),
            Err(denied) => {
                taken.iter().for_each(|&(part, receipt)| part.give_back(receipt, receipt.permits));
                return Err((part, denied));
            }
        }
    }
    taken.iter().for_each(|&(part, receipt)| keep(part, receipt));
    Ok(())
}
