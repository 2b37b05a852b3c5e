//! Async waiters, in the order of their arrival.

use std::cmp::Reverse;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::{Mutex, Notify};

use crate::account::Account;
use crate::engine::Engine;
use crate::lateness::Lateness;
use crate::member::Ledger;
use crate::pending::Pending;
use crate::timeline::{Timeline, Wait};

/// The waiters of one limit. Only the first has a timer, so a grant wakes one other.
#[derive(Default)]
pub(crate) struct Queue {
    /// First come, first served; its holder is the first waiter.
    turn: Mutex<()>,
    changed: Notify,
    /// For a limit that has none of its own.
    lateness: Lateness,
    /// A caller of several limits queues for the narrowest first, so that it doesn't hold up a
    /// limit that many share while it waits for its own. The narrowest can grant the least within
    /// a second, burst included. It is fixed, or callers could deadlock.
    narrowness: u64,
    /// Its entry among a table's queues, which goes when the last waiter does.
    #[cfg(feature = "keyed")]
    _listing: Option<crate::keyed::Listing>,
}

impl Queue {
    pub(crate) fn of_limiter(engine: &Engine) -> Self {
        let (terms, second) = (engine.terms(), engine.timeline.scale.ticks(Duration::from_secs(1)));
        let share_of_a_second = terms.interval.0 as f64 / (terms.window + second) as f64;
        // Positive floats are in the order of their bits.
        Self { narrowness: share_of_a_second.to_bits(), ..Self::default() }
    }

    #[cfg(feature = "keyed")]
    pub(crate) fn of_key(listing: crate::keyed::Listing) -> Self {
        Self { narrowness: u64::MAX, _listing: Some(listing), ..Self::default() }
    }

    /// This is remembered if the first waiter is just looking, so it is never lost.
    pub(crate) fn wake(&self) {
        self.changed.notify_one();
    }

    /// Sleeps, but only until the limit is changed. Says whether it slept through.
    async fn sleep(&self, timeline: &Timeline, wait: Wait) -> bool {
        let Some(timer) = timeline.timer(wait) else { return true };
        let (mut timer, mut changed) = (pin!(timer), pin!(self.changed.notified()));
        let either = poll_fn(|cx| match timer.as_mut().poll(cx) {
            Poll::Ready(()) => Poll::Ready(true),
            Poll::Pending => changed.as_mut().poll(cx).map(|()| false),
        });
        either.await
    }
}

/// Queues for each of `limits`, charges them all, and returns how long that took.
///
/// `permits` is at least one, and there is at least one limit, none of them twice.
pub(crate) async fn wait_for(limits: Vec<&dyn Ledger>, permits: u64) -> Duration {
    let timeline = &limits[0].engine().timeline;
    let arrival = timeline.now();
    let mut limits: Vec<_> = limits.into_iter().map(|ledger| (ledger, ledger.queue())).collect();
    limits.sort_by_key(|(_, queue)| (Reverse(queue.narrowness), Arc::as_ptr(queue).addr()));

    // Declared first, so that a cancelled booking is returned before the next waiter looks.
    let mut turns = Vec::new();
    let mut pending =
        Pending::new(permits, limits.iter().map(|(it, queue)| (*it, &queue.lateness)));
    'again: loop {
        for (index, (ledger, queue)) in limits.iter().enumerate() {
            if index == turns.len() {
                turns.push(queue.turn.lock().await);
            }
            if let Some(wait) = pending.wait_for(index) {
                turns.truncate(index + 1);
                if queue.sleep(&ledger.engine().timeline, wait).await {
                    pending.slept(index, wait);
                }
                continue 'again;
            }
        }
        if pending.complete() {
            return timeline.scale.wait(arrival, timeline.now());
        }
    }
}
