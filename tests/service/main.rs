//! Per-key limits, the middleware and configuration.

#[cfg(feature = "tower")]
mod addresses;
#[cfg(feature = "tower")]
mod admin;
#[cfg(feature = "tower")]
mod answers;
#[cfg(feature = "tower")]
mod calls;
#[cfg(feature = "tower")]
mod caps;
#[cfg(feature = "serde")]
mod config;
#[cfg(feature = "tower")]
mod database;
#[cfg(feature = "tower")]
mod debug;
#[cfg(all(feature = "tower", feature = "tokio"))]
mod feedback;
#[cfg(all(feature = "tower", feature = "serde"))]
mod gateway;
#[cfg(feature = "tower")]
mod headers;
#[cfg(feature = "keyed")]
mod keyed;
#[cfg(all(feature = "keyed", feature = "tokio"))]
mod keyed_async;
#[cfg(feature = "keyed")]
mod keyed_control;
#[cfg(feature = "keyed")]
mod keyed_floods;
#[cfg(feature = "keyed")]
mod keyed_model;
#[cfg(feature = "tower")]
mod layer_edges;
#[cfg(feature = "tower")]
mod lock_outs;
#[cfg(feature = "tower")]
mod middleware;
#[cfg(all(feature = "tower", feature = "tokio"))]
mod pace;
#[cfg(feature = "tower")]
mod responses;
#[cfg(feature = "tower")]
mod rules;
#[cfg(feature = "tower")]
mod shadows;
#[cfg(feature = "tower")]
mod sockets;
mod text;
