#![cfg_attr(not(nextfree_loom), doc = include_str!("../README.md"))]
#![forbid(unsafe_code)]
#![warn(unreachable_pub)]

// Lets the unit tests share the integration tests' helpers.
#[cfg(all(test, feature = "redis"))]
extern crate self as nextfree;

/// Runs the manual's examples.
#[cfg(all(doctest, feature = "redis", feature = "serde", feature = "tower"))]
#[doc = include_str!("../docs/pacing.md")]
#[doc = include_str!("../docs/keys.md")]
#[doc = include_str!("../docs/middleware.md")]
#[doc = include_str!("../docs/configuration.md")]
#[doc = include_str!("../docs/redis.md")]
mod manual {}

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
#[cfg(any(feature = "tower", feature = "redis"))]
mod digest;
pub mod io;
#[cfg(feature = "keyed")]
mod keyed;
mod lateness;
mod member;
#[cfg(feature = "tower")]
pub mod middleware;
mod pending;
#[cfg(feature = "tokio")]
mod queue;
#[cfg(feature = "redis")]
pub mod redis;
#[cfg(feature = "serde")]
mod serde;
mod sharded;
mod text;

pub use all::{All, Members};
pub use clock::{Clock, ManualClock};
pub use denied::Denied;
pub use error::ConfigError;
#[cfg(feature = "keyed")]
pub use keyed::{Key, Keyed};
pub use limiter::Limiter;
pub use member::Member;
pub use policy::{Bucket, Bursty, Policy, WarmingUp};
pub use rate::Rate;
pub use sharded::Sharded;
