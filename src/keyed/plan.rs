//! A policy that a key has in place of its table's.

use std::sync::Arc;

use crate::packed::Params;
use crate::policy::Policy;
use crate::sync::ArcSwapOption;

/// Far more than a service has tiers.
const REMEMBERED: usize = if cfg!(nextfree_loom) { 2 } else { 64 };
/// How many places a plan can be remembered in.
const CHOICES: usize = 4;

pub(super) struct Plan {
    pub(super) policy: Policy,
    /// On the table's clock, with a mask of their own.
    pub(super) params: Params,
}

/// Lets the keys that have one policy share its plan. One that isn't found here is made again.
pub(super) struct Plans([ArcSwapOption<Plan>; REMEMBERED]);

impl Default for Plans {
    fn default() -> Self {
        Self(std::array::from_fn(|_| ArcSwapOption::default()))
    }
}

impl Plans {
    pub(super) fn get(
        &self,
        policy: Policy,
        hash: u64,
        make: impl FnOnce() -> Params,
    ) -> Arc<Plan> {
        let place = |choice: usize| &self.0[(hash as usize).wrapping_add(choice) % REMEMBERED];
        let mut free = place(0);
        for place in (0..CHOICES).map(place) {
            match &*place.load() {
                Some(plan) if plan.policy == policy => return Arc::clone(plan),
                Some(_) => continue,
                None => free = place,
            }
            break;
        }
        let plan = Arc::new(Plan { policy, params: make() });
        free.store(Some(Arc::clone(&plan)));
        plan
    }
}
