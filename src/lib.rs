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
mod all;
mod charge;
pub mod io;
mod lateness;
mod member;
mod pending;
#[cfg(feature = "tokio")]
mod queue;
mod sharded;

pub use all::{All, Members};
pub use clock::{Clock, ManualClock};
pub use denied::Denied;
pub use error::ConfigError;
pub use limiter::Limiter;
pub use member::Member;
pub use policy::{Bucket, Bursty, Policy, WarmingUp};
pub use rate::Rate;
pub use sharded::Sharded;
