//! A policy that a key has in place of its table's.

use std::sync::Arc;

use crate::packed::Params;
use crate::policy::{Algorithm, Policy};
use crate::sync::{ArcSwapOption, OnceLock};

/// A slot has room for so many numbers, of which 0 is the table's policy. Enough for a service's tiers.
pub(super) const NUMBERS: usize = if cfg!(nextfree_loom) { 2 } else { 16 };
const REMEMBERED: usize = if cfg!(nextfree_loom) { 1 } else { 64 };
/// How many places a plan can have.
const CHOICES: usize = 4;

pub(super) struct Plan {
    pub(super) policy: Policy,
    numbers: [u64; 5],
    /// On the table's clock, with a mask of their own.
    pub(super) params: Params,
    /// With one, a key on it needs no record.
    pub(super) number: Option<usize>,
}

impl Plan {
    fn new(policy: Policy, params: Params, number: Option<usize>) -> Self {
        Self { policy, numbers: policy.numbers(), params, number }
    }
}

/// Lets the keys that have one policy share its plan.
pub(super) struct Plans {
    /// The first whose state fits a slot. They are kept for good, so a reader needs no protection.
    numbered: [OnceLock<Arc<Plan>>; NUMBERS],
    /// One that isn't found here is made again.
    others: [ArcSwapOption<Plan>; REMEMBERED],
}

impl Default for Plans {
    fn default() -> Self {
        let others = std::array::from_fn(|_| ArcSwapOption::default());
        Self { numbered: Default::default(), others }
    }
}

/// Where a policy may be among `count` places. Users choose policies, and not strangers.
#[inline(always)]
fn places(
    [kind, permits, seconds, size, _]: [u64; 5],
    count: usize,
) -> impl Iterator<Item = usize> {
    let mixed = permits ^ size.rotate_left(21) ^ (kind ^ seconds << 3).rotate_left(40);
    let first = (mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as usize;
    (first..first + CHOICES).map(move |place| place % count)
}

impl Algorithm {
    /// Whether its state is too large for a slot's word.
    #[inline(always)]
    pub(super) fn needs_record(self) -> bool {
        matches!(self, Self::WarmingUp | Self::SlidingWindow)
    }
}

impl Plans {
    /// The plan with a `number` that a slot has, or `None` for the table's.
    #[inline(always)]
    pub(super) fn with_number(&self, number: usize) -> Option<&Arc<Plan>> {
        (number > 0).then(|| self.numbered[number].get().expect("it is made before it is used"))
    }

    /// The number of the plan of `policy`, if it has one by now.
    #[inline(always)]
    pub(super) fn number_of(&self, policy: &Policy) -> Option<usize> {
        let numbers = policy.numbers();
        // Word by word, as they are in registers.
        let is_same = |plan: &Plan| (0..5).all(|it| plan.numbers[it] == numbers[it]);
        places(numbers, NUMBERS).find(|&it| self.numbered[it].get().is_some_and(|it| is_same(it)))
    }

    /// The number of the plan of a valid `policy`, which is made now if there is room.
    pub(super) fn give_number(&self, policy: Policy, params: impl Fn() -> Params) -> Option<usize> {
        let fits_slot = !policy.algorithm().needs_record() && policy != Policy::CLOSED;
        let new = |number| Arc::new(Plan::new(policy, params(), Some(number)));
        let mut places = places(policy.numbers(), NUMBERS).filter(|&it| it > 0 && fits_slot);
        places.find(|&it| self.numbered[it].get_or_init(|| new(it)).policy == policy)
    }

    pub(super) fn get(&self, policy: Policy, params: impl Fn() -> Params) -> Arc<Plan> {
        if let Some(plan) = self.give_number(policy, &params).and_then(|it| self.with_number(it)) {
            return Arc::clone(plan);
        }
        let mut free = None;
        for place in places(policy.numbers(), REMEMBERED).map(|it| &self.others[it]) {
            match &*place.load() {
                Some(plan) if plan.policy == policy => return Arc::clone(plan),
                plan => free = free.filter(|_| plan.is_some()).or(Some(place)),
            }
        }
        let plan = Arc::new(Plan::new(policy, params(), None));
        free.inspect(|place| place.store(Some(Arc::clone(&plan))));
        plan
    }
}
