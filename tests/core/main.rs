//! `Limiter` on one thread, on manual clocks.

#[cfg(feature = "tokio")]
mod alarms;
mod changes;
mod edges;
mod extremes;
mod known_faults;
mod originals;
mod own_limits;
mod pauses;
mod rules;
mod settings;
mod verbs;
