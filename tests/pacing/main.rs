//! Waiting, several limits at once, and byte streams.

#[cfg(feature = "tokio")]
mod adaptive;
mod adaptive_rules;
mod all;
#[cfg(feature = "tokio")]
mod all_async;
#[cfg(feature = "tokio")]
mod calls;
#[cfg(feature = "tokio")]
mod clocks;
#[cfg(all(feature = "tokio", feature = "keyed"))]
mod crowds;
#[cfg(feature = "tokio")]
mod every_limit;
#[cfg(feature = "tokio")]
mod executors;
#[cfg(feature = "tokio")]
mod fairness;
mod grants;
#[cfg(feature = "tokio")]
mod late;
#[cfg(feature = "tokio")]
mod leaving;
mod members;
#[cfg(feature = "tokio")]
mod overlaps;
#[cfg(feature = "tokio")]
mod overtaking;
#[cfg(feature = "tokio")]
mod own_limit;
mod own_window;
#[cfg(feature = "tokio")]
mod pieces;
#[cfg(feature = "tokio")]
mod requests;
#[cfg(feature = "tokio")]
mod several_lines;
#[cfg(feature = "tokio")]
mod shares;
#[cfg(feature = "tokio")]
mod shares_turns;
#[cfg(feature = "tokio")]
mod simulation;
#[cfg(feature = "tokio")]
mod sleeps;
#[cfg(all(feature = "tokio", feature = "keyed"))]
mod starvation;
mod streams;
#[cfg(feature = "tokio")]
mod streams_async;
#[cfg(feature = "tokio")]
mod threads;
#[cfg(feature = "tokio")]
mod throttles;
#[cfg(feature = "tokio")]
mod timeline;
#[cfg(feature = "tokio")]
mod waiting;
