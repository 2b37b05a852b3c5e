//! HTTP rate limiting for axum, hyper, tonic and anything else built on tower. Needs the feature `tower`.
//!
//! [`RateLimitLayer`] limits the requests that a server takes, and [`PaceLayer`] paces those that a client sends.
//! [Guard an API](crate::manual::api) has a whole program.

mod address;
mod admin;
mod async_limit;
mod bill;
mod client;
mod config;
mod control;
mod decision;
mod grpc;
mod headers;
mod in_flight;
mod item;
mod layer;
mod limits;
mod pace;
#[cfg(feature = "redis")]
mod redis;
mod response;
mod rule;
mod service;
mod turn;

pub use self::address::ClientAddress;
pub use self::admin::Client;
pub use self::async_limit::{AsyncLimit, Caller};
pub use self::client::{ClientKey, KeyBy};
pub use self::decision::{Decision, Outcome};
pub use self::layer::RateLimitLayer;
pub use self::limits::{GlobalCap, Tier};
pub use self::pace::{Cost, Observe, OnePermit, Pace, PaceFuture, PaceLayer, Unobserved};
pub use self::response::{EmptyBody, Respond};
pub use self::rule::Rule;
pub use self::service::{RateLimit, ResponseFuture};
