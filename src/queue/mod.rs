//! The queue of one limit's waiters, be they threads or tasks.
//!
//! It *calls* each waiter when its permits are due, by the clock, whether or not those before it have
//! run yet. It never touches the limit: each waiter takes for itself, in `wait`, so one that isn't
//! running is never charged.

#[cfg(feature = "async")]
mod alarm;
mod catch_up;
mod line;
mod locked;

pub(crate) use self::catch_up::{MOST_MADE_UP, TIMER_SLACK};
pub(crate) use self::line::{Call, Need, Parked, Rank, Sleeper, next_arrival};
pub(crate) use self::locked::{Desk, Desks, Queue, Waiter};
