//! Waiting for a shared limit. It runs on the store's thread, where it is always polled.

use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::fallback::TRY_AGAIN;
use super::limit::RemoteKey;
use super::line::ASK_AGAIN;
use super::script::{self, Receipt, Take};
use crate::error::Denied;

/// A wait for a shared limit, as a [`Request`](crate::Request) is for a local one. Await it.
///
/// Needs the feature `redis`.
#[must_use = "a request does nothing until it is awaited"]
#[derive(Clone)]
pub struct Request {
    key: RemoteKey,
    permits: u64,
    priority: i8,
    within: Option<Duration>,
    leaving: u64,
}

/// Permits from a shared limit, whose charge can be corrected with [`settle`](Self::settle).
///
/// Needs the feature `redis`.
pub struct Grant {
    waited: Duration,
    pub(super) key: RemoteKey,
    /// The oldest first.
    receipts: tokio::sync::Mutex<Vec<Receipt>>,
}

/// Permits that go back to the server, unless the caller gets them.
struct Booking(RemoteKey, Receipt);

impl Drop for Booking {
    fn drop(&mut self) {
        self.0.give_back(self.1);
    }
}

impl Request {
    pub(super) fn new(key: RemoteKey, permits: u64) -> Self {
        Self { key, permits, priority: 0, within: None, leaving: 0 }
    }

    /// Goes before this replica's waiters of a lower priority that have yet to book. The default is 0.
    pub fn priority(self, priority: i8) -> Self {
        Self { priority, ..self }
    }

    /// Books at once, or is refused at once if the wait would be longer than `max_wait`.
    pub fn within(self, max_wait: Duration) -> Self {
        // A window spreads a request above its limit only for a caller that can't be refused.
        Self { within: Some(max_wait.min(Duration::MAX - Duration::from_nanos(1))), ..self }
    }

    /// Is served only while so many more `permits` would be left.
    pub fn leaving(self, permits: u64) -> Self {
        Self { leaving: permits, ..self }
    }

    /// What it was charged, and how long that took.
    pub(super) async fn wait(self) -> Result<(Receipt, Duration), Denied> {
        let Self { key, permits, within, leaving, .. } = &self;
        if *leaving == 0
            && key.lease.line.is_empty()
            && let Some(receipt) = key.spend(*permits, *permits)
        {
            return Ok((receipt, Duration::ZERO));
        } else if *leaving > 0
            && *permits > 0
            && permits.saturating_add(*leaving)
                > key.burst().saturating_add(key.terms().on_credit())
        {
            return Err(Denied::NEVER);
        } else if let Some(denied) = within.and_then(|it| key.known_refusal(*permits, it)) {
            return Err(denied);
        }
        let ((mut sender, receiver), runtime) =
            (oneshot::channel(), key.limit.router.runtime.clone());
        runtime.spawn(async move {
            let mut work = pin!(self.book_and_sleep());
            let unless_dropped = poll_fn(|cx| match sender.poll_closed(cx) {
                Poll::Ready(()) => Poll::Ready(None),
                Poll::Pending => work.as_mut().poll(cx).map(Some),
            });
            if let Some(outcome) = unless_dropped.await {
                let _ = sender.send(outcome);
            }
        });
        let (mut booking, waited) =
            receiver.await.expect("the store's thread runs while a key is there")?;
        Ok((std::mem::take(&mut booking.1), waited))
    }

    async fn book_and_sleep(self) -> Result<(Booking, Duration), Denied> {
        let Self { key, permits, priority, within, leaving } = self;
        let (arrived, line, mut queued) = (Instant::now(), &key.lease.line, Duration::ZERO);
        // One with a deadline is refused at once if that is too near, and one that leaves permits
        // books nothing ahead. So neither needs a place in the line.
        let rank = (within.is_none() && leaving == 0 && permits > 0).then(|| line.rank(priority));
        loop {
            let turn = match rank {
                Some(rank) => Some(line.turn(rank, permits, &key.terms()).await),
                None => None,
            };
            let (asked_at, left) = (Instant::now(), within.map(|it| it.saturating_sub(queued)));
            // A timer's worth is no wait, or a call with permits at hand would report one.
            queued = Some(asked_at - arrived).filter(|it| it.as_millis() > 0).unwrap_or_default();
            let patience = if leaving > 0 { Duration::ZERO } else { left.unwrap_or(Duration::MAX) };
            let take =
                Take { patience, books_in_pause: within.is_some(), leaving, ..Take::now(permits) };
            let (reply, _) = key.send(script::Request::Take(take)).await;
            turn.into_iter().for_each(|it| it.end(asked_at, &reply));
            if reply.taken.permits == permits {
                let booking = Booking(key.clone(), reply.taken);
                let slept = sleep_until_due(&key, reply.wait, rank.is_some()).await;
                return Ok((booking, queued + slept));
            } else if let Some(left) = left.filter(|&left| {
                leaving == 0 || reply.wait > left.saturating_sub(asked_at.elapsed())
            }) {
                return Err(reply.denied(left));
            } else if rank.is_none() {
                sleep(reply.wait.min(TRY_AGAIN)).await;
                queued = arrived.elapsed();
            }
        }
    }
}

/// Sleeps for a booking's `wait`, and returns how long that was. One that `looks` asks the server
/// meanwhile, as a refund, a reset or a new rate may bring it forward: it is due no later than the
/// next permit is.
async fn sleep_until_due(key: &RemoteKey, mut wait: Duration, looks: bool) -> Duration {
    let booked = Instant::now();
    while looks && wait.saturating_sub(booked.elapsed()) > 2 * ASK_AGAIN {
        sleep(ASK_AGAIN).await;
        let (reply, failure) = key.send(script::Request::Look(1)).await;
        let at_most = booked.elapsed().saturating_add(reply.wait);
        if failure.is_none() && at_most < wait {
            wait = at_most;
            key.lease.line.look_again();
        }
    }
    if let Some(left) = wait.checked_sub(booked.elapsed()) {
        sleep(left).await;
    }
    wait
}

impl IntoFuture for Request {
    type Output = Result<Grant, Denied>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async {
            let key = self.key.clone();
            let (receipt, waited) = self.wait().await?;
            Ok(Grant::new(key, receipt, waited))
        })
    }
}

impl Grant {
    pub(super) fn new(key: RemoteKey, receipt: Receipt, waited: Duration) -> Self {
        Self { waited, key, receipts: vec![receipt].into() }
    }

    /// How long the request waited, without the round trip.
    pub fn waited(&self) -> Duration {
        self.waited
    }

    /// Leaves just `used` charged. Returns whether it could.
    pub(crate) async fn settle_at(&self, used: u64) -> bool {
        // Tokio may have `lock` yield even if it is free, and a dropped request polls this only once.
        let mut receipts = match self.receipts.try_lock() {
            Ok(receipts) => receipts,
            Err(_) => self.receipts.lock().await,
        };
        let mut charged: u64 = receipts.iter().map(|it| it.permits).sum();
        while let Some(newest) = receipts.last_mut().filter(|_| charged > used) {
            let unused = newest.split(charged - used);
            charged -= unused.permits;
            receipts.pop_if(|it| it.permits == 0);
            self.key.send(RemoteKey::undoing(unused)).await;
        }
        while charged < used
            && let receipt @ Receipt { permits: 1.., .. } =
                self.key.send(script::Request::Charge(used - charged)).await.0.taken
        {
            receipts.push(receipt);
            charged = charged.saturating_add(receipt.permits);
        }
        charged >= used
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("permits", &self.permits).finish_non_exhaustive()
    }
}

impl fmt::Debug for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Grant").field("waited", &self.waited).finish_non_exhaustive()
    }
}
