//! Sliding and fixed windows, and snapshots.

#[cfg(feature = "tokio")]
mod booked_waiters;
mod bookings;
mod changes;
#[cfg(feature = "serde")]
mod damaged_snapshots;
mod fixed_counts;
#[cfg(feature = "keyed")]
mod full_tables;
mod interruptions;
#[cfg(feature = "keyed")]
mod keys;
#[cfg(feature = "keyed")]
mod moves;
#[cfg(feature = "keyed")]
mod pushing_out;
mod races;
mod settling;
mod sliding_log;
mod snapshots;
mod steps;
mod verbs;
#[cfg(feature = "tokio")]
mod waiting;

use std::time::Duration;

use nextfree::{Rate, Window};

/// A sliding and a fixed window of `limit` a minute.
fn both(limit: u64) -> [Window; 2] {
    [Window::sliding, Window::fixed].map(|kind| kind(Rate::per_minute(limit)))
}

/// The most permits of `uses` that are within one `period` of each other.
fn fullest_span(uses: &[(Duration, u64)], period: Duration) -> u64 {
    let from =
        |start: Duration| uses.iter().filter(move |(at, _)| (start..start + period).contains(at));
    uses.iter().map(|&(start, _)| from(start).map(|(_, permits)| permits).sum()).max().unwrap()
}
