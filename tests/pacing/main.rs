//! Waiting, several limits at once, and byte streams.

mod all;
#[cfg(feature = "tokio")]
mod all_async;
#[cfg(feature = "tokio")]
mod every_limit;
#[cfg(feature = "tokio")]
mod executors;
#[cfg(feature = "tokio")]
mod fairness;
mod members;
#[cfg(feature = "tokio")]
mod overlaps;
#[cfg(feature = "tokio")]
mod requests;
#[cfg(feature = "tokio")]
mod simulation;
#[cfg(all(feature = "tokio", feature = "keyed"))]
mod starvation;
mod streams;
#[cfg(feature = "tokio")]
mod streams_async;
#[cfg(feature = "tokio")]
mod waiting;
