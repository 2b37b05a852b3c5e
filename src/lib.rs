#![cfg_attr(not(nextfree_loom), doc = include_str!("../README.md"))]
#![forbid(unsafe_code)]
#![warn(unreachable_pub)]
// The core has no gates for the layers, so without them parts of it go unused.
#![cfg_attr(not(all(feature = "redis", feature = "tower")), allow(dead_code, unused_imports))]

// Lets the unit tests share the integration tests' helpers.
#[cfg(all(test, feature = "redis"))]
extern crate self as nextfree;

/// Runs the manual's examples.
#[cfg(all(doctest, feature = "redis", feature = "serde", feature = "tower"))]
#[doc = include_str!("../docs/pacing.md")]
#[doc = include_str!("../docs/windows.md")]
#[doc = include_str!("../docs/verbs.md")]
#[doc = include_str!("../docs/keys.md")]
#[doc = include_str!("../docs/middleware.md")]
#[doc = include_str!("../docs/configuration.md")]
#[doc = include_str!("../docs/redis.md")]
mod manual {}

// Each module uses only those above it, which `tests/layout.rs` checks.

// The core.
mod sync;

mod time;

mod error;

mod policy;

mod algorithm;

mod queue;

mod limit;

mod state;

// The layers.
mod wait;

mod limiter;

mod all;

mod sharded;

pub mod io;

#[cfg(feature = "async")]
mod throttle;

#[cfg(feature = "keyed")]
mod keyed;

#[cfg(any(feature = "tower", feature = "redis"))]
mod digest;

#[cfg(feature = "redis")]
pub mod redis;

#[cfg(feature = "tower")]
pub mod middleware;

pub use all::{All, Members};
pub use error::{ConfigError, Denied};
#[cfg(feature = "keyed")]
pub use keyed::{Key, Keyed, OwnedKey};
pub use limit::{Member, Status, Times};
pub use limiter::Limiter;
pub use policy::{Bucket, Bursty, Policy, Rate, WarmingUp, Window};
pub use sharded::Sharded;
pub use state::Snapshot;
#[cfg(feature = "async")]
pub use throttle::{Throttle, ThrottleExt};
pub use time::{Clock, ManualClock};
#[cfg(feature = "async")]
pub use wait::RequestFuture;
pub use wait::{Grant, Request};
