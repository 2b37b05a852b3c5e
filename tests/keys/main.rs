//! The key table: full ones, own policies, memory, batches and snapshots.

#![cfg(feature = "keyed")]

mod batches;
mod contents;
#[cfg(feature = "serde")]
mod formats;
mod full;
mod hashes;
mod memory;
mod moves;
mod plans;
#[cfg(feature = "async")]
mod queues;
mod races;
mod records;
mod room;
mod snapshots;

use std::time::Duration;

use nextfree::{Bucket, Bursty, Keyed, ManualClock, Policy, Rate, WarmingUp, Window};
use nextfree_support::secs;

const HOUR: Duration = secs(3_600);

fn table(policy: impl Into<Policy>) -> (Keyed<u64>, ManualClock) {
    let clock = ManualClock::new();
    (Keyed::with_clock(policy, &clock).unwrap(), clock)
}

/// Those that grant just `limit` at once, and have it all back after `period`.
fn quotas(limit: u64, period: Duration) -> [Policy; 4] {
    let rate = Rate::new(limit, period);
    let bucket = Bucket::new(rate, limit);
    [
        bucket.into(),
        bucket.stepped().into(),
        Window::fixed(rate).into(),
        Window::sliding(rate).into(),
    ]
}

fn every_kind(limit: u64, period: Duration) -> Vec<Policy> {
    let rate = Rate::new(limit, period);
    let guava = [Bursty::new(rate).max_burst(period).into(), WarmingUp::new(rate, period).into()];
    quotas(limit, period).into_iter().chain(guava).collect()
}
