//! A policy that one call brings with it.

use std::cell::Cell;
use std::hash::BuildHasher;

use crate::algorithm::Params;
use crate::policy::Policy;
use crate::state::mask;
use crate::time::Stopwatch;

/// Enough for a service's tiers.
const REMEMBERED: usize = 16;

// Not loom's: it only saves arithmetic.
std::thread_local! {
    static RECENT: [Cell<Option<(u64, Params)>>; REMEMBERED] =
        const { [const { Cell::new(None) }; REMEMBERED] };
}

#[derive(Clone, Copy, Debug)]
pub(super) struct OwnPolicy {
    pub(super) policy: Policy,
    /// Not zero, and seeded by the table, so it stands for the table's clock too.
    pub(super) fingerprint: u64,
}

impl OwnPolicy {
    pub(super) fn new(policy: Policy, hasher: &impl BuildHasher) -> Self {
        Self { policy, fingerprint: hasher.hash_one(policy.live_settings()).max(1) }
    }

    pub(super) fn params(&self, stopwatch: &Stopwatch) -> Params {
        RECENT.with(|recent| {
            let place = &recent[self.fingerprint as usize % REMEMBERED];
            match place.get() {
                Some((fingerprint, params)) if fingerprint == self.fingerprint => params,
                _ => {
                    let params = Params::new(self.policy, stopwatch, mask(self.fingerprint));
                    place.set(Some((self.fingerprint, params)));
                    params
                }
            }
        })
    }
}

/// Zero for the table's own policy.
#[inline(always)]
pub(super) fn fingerprint(own: Option<&OwnPolicy>) -> u64 {
    own.map_or(0, |own| own.fingerprint)
}
