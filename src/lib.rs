#![cfg_attr(not(nextfree_loom), doc = include_str!("../README.md"))]
#![forbid(unsafe_code)]
#![warn(unreachable_pub)]

// What users name.
mod clock;
mod denied;
mod error;
mod limiter;
mod policy;
mod rate;

// The arithmetic: pure functions on `Copy` values.
mod fixed;
mod rules;
mod terms;
mod unit;
mod warmup;

// What ties the arithmetic to clocks and threads.
mod account;
mod atomic;
mod engine;
mod sync;
mod timeline;

// Layers, which build on the core.
mod sharded;

pub use clock::{Clock, ManualClock};
pub use denied::Denied;
pub use error::ConfigError;
pub use limiter::Limiter;
pub use policy::{Bucket, Bursty, Policy, WarmingUp};
pub use rate::Rate;
pub use sharded::Sharded;
