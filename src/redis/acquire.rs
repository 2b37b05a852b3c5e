//! Waiting for a shared limit.
//!
//! If every caller booked on arrival, those who gave up would leave later ones asleep behind
//! permits that nobody uses. So a replica's callers for one key book one after another, each when
//! the one before is nearly due. That runs on the store's thread, where it is always polled.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until};

use super::fallback::TRY_AGAIN;
use super::limit::{RemoteKey, refusal};
use super::wire::Request;
use crate::error::Denied;

/// The next caller may book this long before the last is due, so that the trips overlap the waits.
const OVERLAP: Duration = Duration::from_millis(20);

/// Permits that go back to the server, unless the caller gets them, and when they are due.
struct Booking(RemoteKey, u64, Duration);

impl Drop for Booking {
    fn drop(&mut self) {
        self.0.give_back(self.1, self.2);
    }
}

/// Waits for `permits`, unless that takes longer than `max_wait`, and returns how long it took.
pub(super) async fn acquire(
    key: RemoteKey,
    permits: u64,
    max_wait: Option<Duration>,
) -> Result<Duration, Denied> {
    let ((mut sender, receiver), runtime) =
        (oneshot::channel(), key.limit.store.router.runtime.clone());
    runtime.spawn(async move {
        let mut work = pin!(book_and_sleep(key, permits, max_wait));
        let unless_dropped = poll_fn(|cx| match sender.poll_closed(cx) {
            Poll::Ready(()) => Poll::Ready(None),
            Poll::Pending => work.as_mut().poll(cx).map(Some),
        });
        if let Some(outcome) = unless_dropped.await {
            let _ = sender.send(outcome);
        }
    });
    let (mut booking, waited) = receiver.await.unwrap_or_else(|_| Err(Denied::after(TRY_AGAIN)))?;
    booking.1 = 0;
    Ok(waited)
}

async fn book_and_sleep(
    key: RemoteKey,
    permits: u64,
    max_wait: Option<Duration>,
) -> Result<(Booking, Duration), Denied> {
    let (arrived, mut queued, line) = (Instant::now(), Duration::ZERO, &key.lease.turn_to_book);
    // A caller with a deadline is refused at once if it is too far off, so it needn't queue.
    let mut turn = line.try_lock().ok().filter(|_| max_wait.is_none());
    if turn.is_none() && max_wait.is_none() {
        (turn, queued) = (Some(line.lock().await), arrived.elapsed());
    }
    let (patience, during_pause) = (max_wait.unwrap_or(Duration::MAX), max_wait.is_some());
    loop {
        let reply =
            key.send(Request::Take { least: permits, most: permits, patience, during_pause }).await;
        if reply.taken > 0 {
            let (booking, due) =
                (Booking(key.clone(), permits, reply.due), Instant::now() + reply.wait);
            if reply.wait > OVERLAP {
                sleep_until(due - OVERLAP).await;
            }
            drop(turn);
            if !reply.wait.is_zero() {
                sleep_until(due).await;
            }
            return Ok((booking, queued + reply.wait));
        } else if max_wait.is_some() {
            return Err(refusal(&reply, patience));
        }
        // It is paused, overloaded, or refusing during an outage.
        sleep(if reply.pause_left.is_zero() { TRY_AGAIN } else { reply.pause_left.min(TRY_AGAIN) })
            .await;
        queued = arrived.elapsed();
    }
}
