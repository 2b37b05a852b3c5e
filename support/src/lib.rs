//! What nextfree's tests, benchmarks and fuzz targets share.

pub mod cache_line;
pub mod conformance;
pub mod interrupted;
#[cfg(feature = "redis")]
pub mod link;
pub mod model;
#[cfg(feature = "redis")]
pub mod proxy;
#[cfg(feature = "redis")]
pub mod server;
#[cfg(feature = "tokio")]
pub mod tasks;
pub mod threads;
pub mod trace;
pub mod upstream;
pub mod web;

use std::time::Duration;

/// The build of nextfree that these helpers use. To its own unit tests, that is another crate.
pub use nextfree as library;
use nextfree::{Bucket, Bursty, Limiter, ManualClock, Policy, Rate, WarmingUp};

pub const YEAR: Duration = secs(365 * 86_400);

pub const fn nanos(count: u64) -> Duration {
    Duration::from_nanos(count)
}

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub fn bucket(per_second: u64, capacity: u64) -> Bucket {
    Bucket::new(Rate::per_second(per_second), capacity)
}

pub fn on_manual_clock(policy: impl Into<Policy>) -> (Limiter, ManualClock) {
    let clock = ManualClock::new();
    (Limiter::with_clock(policy, &clock).unwrap(), clock)
}

/// One policy of each kind at 10/s, with a burst or warm-up of one second.
pub fn every_policy() -> [Policy; 4] {
    let rate = Rate::per_second(10);
    [
        Bursty::new(rate).into(),
        WarmingUp::new(rate, secs(1)).into(),
        Bucket::new(rate, 10).into(),
        Bucket::new(rate, 10).stepped().into(),
    ]
}

/// Tries single permits until one is refused, and counts them.
pub fn drain(limiter: &Limiter) -> u64 {
    let granted = (0..10_000_000).take_while(|_| limiter.try_acquire(1).is_ok());
    granted.count() as u64
}

/// A seeded source of small numbers (SplitMix64).
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) % bound
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }
}
