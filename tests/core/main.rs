//! `Limiter` on one thread, on manual clocks.

mod changes;
mod extremes;
mod known_faults;
mod originals;
mod pauses;
mod rules;
mod settings;
mod verbs;
