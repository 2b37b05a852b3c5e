#![doc = include_str!("../docs/rustdoc/links.md")]
#![doc = include_str!("../docs/rustdoc/chart.md")]
#![doc = include_str!("../README.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]
#![forbid(unsafe_code)]
#![warn(unreachable_pub)]
// The core has no gates for the layers, so without them parts of it go unused.
#![cfg_attr(not(all(feature = "redis", feature = "tower")), allow(dead_code, unused_imports))]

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

// Its examples are run only when all the features that they need are on.
#[cfg(all(doc, any(not(doctest), all(feature = "redis", feature = "serde", feature = "tower"))))]
pub mod manual;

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
