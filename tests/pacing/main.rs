//! Waiting, several limits at once, and byte streams.

#[path = "../common/mod.rs"]
mod common;

mod all;
#[cfg(feature = "tokio")]
mod all_async;
mod streams;
#[cfg(feature = "tokio")]
mod streams_async;
#[cfg(feature = "tokio")]
mod waiting;
