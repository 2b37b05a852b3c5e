//! `Limiter` on one thread, on manual clocks.

#[path = "../common/mod.rs"]
mod common;

mod changes;
mod extremes;
mod known_faults;
mod originals;
mod pauses;
mod settings;
mod verbs;
