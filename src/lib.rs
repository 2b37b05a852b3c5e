#![doc = include_str!("../docs/rustdoc/links.md")]
#![doc = include_str!("../docs/rustdoc/chart.md")]
#![doc = include_str!("../README.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]
#![forbid(unsafe_code)]
#![warn(unreachable_pub)]

// Each module uses only those above it, which `tests/layout.rs` checks.

// The core.
mod sync;

mod time;

mod error;

mod policy;

mod packed;

mod queue;

mod account;

mod flavors;

// The layers.
mod wait;

mod limit;

mod limiter;

mod sharded;

mod adaptive;

mod shares;

pub mod io;

mod throttle;

#[cfg(feature = "keyed")]
mod keyed;

#[cfg(any(feature = "tower", feature = "redis"))]
mod digest;

#[cfg(feature = "redis")]
pub mod redis;

#[cfg(feature = "tower")]
pub mod middleware;

// Its programs need other crates, so `tests/programs.rs` runs them.
#[cfg(all(doc, not(doctest)))]
pub mod manual;

pub use account::Status;
pub use adaptive::{Adaptive, Feedback};
pub use error::{ConfigError, Denied, Unsupported};
pub use flavors::Snapshot;
#[cfg(feature = "keyed")]
pub use keyed::{Key, Keyed, KeyedSnapshot, OwnedKey};
#[cfg(feature = "async")]
pub use limit::PollLimit;
pub use limit::{All, Limit, Members, Times};
pub use limiter::Limiter;
pub use policy::{Bucket, Bursty, Policy, Rate, WarmingUp, Window};
pub use sharded::Sharded;
pub use shares::{Class, Shares};
#[cfg(feature = "async")]
pub use throttle::{Throttle, ThrottleExt, ThrottleSink, ThrottleSinkExt};
pub use throttle::{ThrottleIter, ThrottleIterExt};
pub use time::{Clock, ManualClock};
#[cfg(feature = "async")]
pub use wait::RequestFuture;
pub use wait::{Grant, Request};
