//! The order in which one replica's waiters for a key book its permits.
//!
//! If each booked on arrival, those who gave up would leave later ones asleep behind permits that
//! nobody uses. So each books only when those before are nearly due: early enough for the trips to
//! overlap the waits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::script::{Reply, Terms};
use crate::sync::{Mutex, lock};

/// Beyond two round trips, for late timers.
const OVERLAP: Duration = Duration::from_millis(20);
/// How often a waiter asks whether another replica has shortened its wait.
pub(super) const ASK_AGAIN: Duration = Duration::from_secs(1);

/// The highest priority first, and then by arrival.
pub(super) type Rank = (std::cmp::Reverse<i8>, u64);

/// Boxed at the first waiter, as most keys have none.
#[derive(Default)]
pub(super) struct Line(Mutex<Option<Box<State>>>);

#[derive(Default)]
struct State {
    waiters: BTreeMap<Rank, Arc<Notify>>,
    arrivals: u64,
    /// The permits that are being booked.
    in_flight: u64,
    /// By the last reply: what was available, and otherwise when the next waiter's turn comes.
    available: u64,
    next_turn: Option<Instant>,
    round_trip: Duration,
}

/// The right to book so many permits. Dropping it lets the next waiter look again.
pub(super) struct Turn<'a>(&'a Line, u64);

/// A place in the line, which is left when this is dropped.
struct Place<'a>(&'a Line, Rank);

impl Line {
    /// Afterwards the first waiter looks again.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.0);
        let state = state.get_or_insert_default();
        let answer = change(state);
        state.waiters.values().take(1).for_each(|first| first.notify_one());
        answer
    }

    pub(super) fn is_empty(&self) -> bool {
        lock(&self.0).as_ref().is_none_or(|state| state.waiters.is_empty())
    }

    pub(super) fn len(&self) -> usize {
        lock(&self.0).as_ref().map_or(0, |state| state.waiters.len())
    }

    pub(super) fn rank(&self, priority: i8) -> Rank {
        self.change(|state| {
            state.arrivals += 1;
            (std::cmp::Reverse(priority), state.arrivals)
        })
    }

    /// Waits until it is time for the waiter with `rank` to book `permits`.
    pub(super) async fn turn(&self, rank: Rank, permits: u64, terms: &Terms) -> Turn<'_> {
        let (bell, _place) = (Arc::new(Notify::new()), Place(self, rank));
        self.change(|state| state.waiters.insert(rank, Arc::clone(&bell)));
        loop {
            let at = {
                let mut state = lock(&self.0);
                let state = state.get_or_insert_default();
                let is_first = state.waiters.keys().next() == Some(&rank);
                let at = is_first.then(|| state.time_to_book(terms)).flatten();
                if at.is_some_and(|at| at <= Instant::now()) {
                    state.in_flight = state.in_flight.saturating_add(permits);
                    return Turn(self, permits);
                }
                at
            };
            match at {
                Some(at) => _ = timeout_at(at, bell.notified()).await,
                None => bell.notified().await,
            }
        }
    }

    /// After a booking has been given back, or a control, the next turn may be sooner.
    pub(super) fn look_again(&self) {
        if lock(&self.0).is_some() {
            self.change(|state| state.next_turn = None);
        }
    }
}

impl State {
    /// `None` if that depends on replies which have yet to come.
    fn time_to_book(&self, terms: &Terms) -> Option<Instant> {
        let (now, beyond) = (Instant::now(), self.in_flight.saturating_sub(self.available));
        let is_covered = terms.time_to_earn(beyond) <= 2 * self.round_trip + OVERLAP;
        is_covered.then(|| self.next_turn.unwrap_or(now))
    }
}

impl Turn<'_> {
    /// Learns from the `reply` to a call that was made `at` that time.
    pub(super) fn end(self, at: Instant, reply: &Reply) {
        self.0.change(|state| {
            (state.round_trip, state.available) =
                (at.elapsed(), reply.available.max(0).unsigned_abs());
            let wait = match reply.taken.permits {
                0 => reply.wait.min(ASK_AGAIN),
                _ => reply.wait.saturating_sub(2 * state.round_trip + OVERLAP),
            };
            state.next_turn = Some(Instant::now() + wait);
        });
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.change(|state| state.in_flight = state.in_flight.saturating_sub(self.1));
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.change(|state| state.waiters.remove(&self.1));
    }
}
