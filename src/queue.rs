//! Async waiters, in the order of their arrival.

use std::cmp::Reverse;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::{Mutex, Notify};

use crate::Rate;
use crate::account::Account;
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
    lateness: Lateness,
    /// A caller of several limits queues for the narrowest first, so that it doesn't hold up a
    /// limit that many share while it waits for its own. It is fixed, or callers could deadlock.
    narrowness: u64,
    /// Its entry among a table's queues, which goes when the last waiter does.
    #[cfg(feature = "keyed")]
    _listing: Option<crate::keyed::Listing>,
}

impl Queue {
    pub(crate) fn of_limiter(rate: Rate) -> Self {
        // Positive floats are in the order of their bits.
        Self { narrowness: rate.as_per_second().recip().to_bits(), ..Self::default() }
    }

    #[cfg(feature = "keyed")]
    pub(crate) fn of_key(listing: crate::keyed::Listing) -> Self {
        Self { narrowness: u64::MAX, _listing: Some(listing), ..Self::default() }
    }

    #[inline]
    pub(crate) fn lateness(&self) -> &Lateness {
        &self.lateness
    }

    /// This is remembered if the first waiter is just looking, so it is never lost.
    pub(crate) fn wake(&self) {
        self.changed.notify_one();
    }

    /// Sleeps, but only until the limit is changed.
    async fn sleep(&self, timeline: &Timeline, wait: Wait) {
        let rang = match timeline.timer(wait) {
            Some(timer) => {
                let (mut timer, mut changed) = (pin!(timer), pin!(self.changed.notified()));
                let either = poll_fn(|cx| match timer.as_mut().poll(cx) {
                    Poll::Ready(()) => Poll::Ready(true),
                    Poll::Pending => changed.as_mut().poll(cx).map(|()| false),
                });
                either.await
            }
            None => true,
        };
        if rang {
            self.lateness.note(timeline, wait.due);
        }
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
                queue.sleep(&ledger.engine().timeline, wait).await;
                continue 'again;
            }
        }
        if pending.complete() {
            return timeline.scale.wait(arrival, timeline.now());
        }
    }
}
