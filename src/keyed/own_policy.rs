//! A policy that one call brings with it.

use std::cell::Cell;
use std::hash::BuildHasher;

use crate::flavors::Settings;
use crate::packed::{Params, mask};
use crate::policy::Policy;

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

    pub(super) fn mask(&self) -> u64 {
        mask(self.fingerprint)
    }

    pub(super) fn params(&self, settings: &Settings) -> Params {
        RECENT.with(|recent| {
            let place = &recent[self.fingerprint as usize % REMEMBERED];
            match place.get() {
                Some((fingerprint, params)) if fingerprint == self.fingerprint => params,
                _ => {
                    let mut params = settings.params_of(self.policy);
                    params.mask = self.mask();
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

/// The tag of `key` under the policy with this `fingerprint`.
#[inline(always)]
pub(super) fn tag(key: u64, fingerprint: u64) -> u64 {
    (key ^ fingerprint).max(1)
}
