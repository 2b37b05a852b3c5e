//! Waiting in a future.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::acquisition::{Acquisition, Nap, Purpose, Step};
use super::{Keep, Outcome, Want, take_at_once};
use crate::account::{AnyLimit, Part, Receipt, with_parts};
use crate::time::Timer;

/// A member, and the request that is waiting for it, if any. Dropping it cancels that.
pub(crate) struct Polled<M: AnyLimit> {
    member: M,
    /// Boxed, so that futures stay small on the path that doesn't wait.
    waiting: Option<Box<Waiting>>,
    /// Permits that it took at once, and holds while it yields to other tasks.
    held: Option<Held>,
}

#[derive(Clone, Copy)]
struct Held {
    permits: u64,
    /// By the first limit's stopwatch.
    taken_at: Duration,
}

struct Waiting {
    acquisition: Acquisition,
    timer: Option<(Nap, Timer)>,
}

impl<M: AnyLimit> Polled<M> {
    pub(crate) fn new(member: M) -> Self {
        Self { member, waiting: None, held: None }
    }

    pub(crate) fn limit(&self) -> &M {
        &self.member
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.waiting.is_some()
    }

    pub(crate) fn is_new(&self) -> bool {
        !self.is_waiting() && self.held.is_none()
    }

    /// How long the request has been waiting.
    pub(crate) fn waited(&self) -> Duration {
        self.waiting.as_ref().map_or(Duration::ZERO, |waiting| waiting.acquisition.waited())
    }

    /// [`poll`](Self::poll), but under tokio a loop that never has to wait still yields.
    ///
    /// It yields after taking the permits, so that callers keep their order.
    #[inline]
    pub(crate) fn poll_and_yield(
        &mut self,
        cx: &mut Context<'_>,
        want: Want,
        keep: Keep<'_>,
    ) -> Poll<Outcome> {
        if self.held.is_none() {
            let (has_waited, mut taken_at) = (self.is_waiting(), Duration::ZERO);
            // The first limit's receipt comes last.
            let keep = &mut |part: &Part<'_>, receipt: Receipt| {
                taken_at = receipt.due_age();
                keep(part, receipt);
            };
            match ready!(self.poll(cx, want, keep)) {
                Ok(waited) if waited.is_zero() && !has_waited => {
                    self.held = Some(Held { permits: want.permits, taken_at })
                }
                outcome => return Poll::Ready(outcome),
            }
        }
        #[cfg(feature = "tokio")]
        ready!(std::pin::pin!(tokio::task::consume_budget()).poll(cx));
        self.held = None;
        Poll::Ready(Ok(Duration::ZERO))
    }

    /// Starts a request for `want`, or goes on with the one that is waiting.
    #[inline]
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        want: Want,
        keep: Keep<'_>,
    ) -> Poll<Outcome> {
        if !self.is_waiting() && take_at_once(&self.member, want.permits, keep) {
            return Poll::Ready(Ok(Duration::ZERO));
        }
        let outcome = ready!(poll_in_line(&mut self.waiting, &self.member, cx, want, keep));
        self.cancel();
        Poll::Ready(outcome)
    }

    pub(crate) fn cancel(&mut self) {
        if let Some(waiting) = self.waiting.take() {
            waiting.acquisition.leave(&self.member);
        }
        if let Some(held) = self.held.take() {
            held.give_back(&self.member);
        }
    }
}

impl<M: AnyLimit> Drop for Polled<M> {
    #[inline]
    fn drop(&mut self) {
        self.cancel();
    }
}

impl Held {
    /// A window takes them back only while they count, so it has to know when they were taken.
    fn give_back(self, member: &dyn AnyLimit) {
        let mut first = None;
        let give_back = |part: &Part<'_>| {
            let age = part.age();
            let first_age = *first.get_or_insert(age);
            let taken_at = (age + self.taken_at).saturating_sub(first_age);
            part.refund_from(part.cost(self.permits), taken_at);
        };
        with_parts(member, |parts| parts.iter().for_each(give_back));
    }
}

fn poll_in_line(
    waiting: &mut Option<Box<Waiting>>,
    member: &dyn AnyLimit,
    cx: &mut Context<'_>,
    want: Want,
    keep: Keep<'_>,
) -> Poll<Outcome> {
    let is_new = waiting.is_none();
    let Waiting { acquisition, timer } = &mut **waiting.get_or_insert_with(|| {
        Box::new(Waiting { acquisition: Acquisition::new(member, want, false), timer: None })
    });
    if let Some(denied) = is_new.then(|| acquisition.hopeless(member)).flatten() {
        return Poll::Ready(Err(denied));
    }
    loop {
        let nap = match acquisition.step(member, cx.waker(), keep) {
            Step::Done(outcome) => return Poll::Ready(outcome),
            Step::Sleep(nap) => nap.filter(|nap| nap.purpose != Purpose::Stop),
        };
        timer.take_if(|(running, _)| Some(*running) != nap);
        let Some(nap) = nap else { return Poll::Pending };
        let stopwatch = acquisition.stopwatch(nap);
        let wait = nap.until.saturating_sub(stopwatch.age());
        if !stopwatch.clock.timers_jump() {
            ready!(
                Pin::new(&mut timer.get_or_insert_with(|| (nap, stopwatch.clock.timer(wait))).1)
                    .poll(cx)
            );
            *timer = None;
        } else if acquisition.waits_for_permits() {
            acquisition.jump(nap);
        } else {
            // Only the first waiter may move a manual clock, or the others would skip its turn.
            return Poll::Pending;
        }
    }
}

/// Waits for `permits`, and returns how long that took.
#[inline]
pub(crate) async fn acquire_async(member: impl AnyLimit, permits: u64) -> Duration {
    let mut polled = Polled::new(member);
    let outcome = poll_fn(|cx| polled.poll_and_yield(cx, Want::new(permits), &mut |_, _| {}));
    // Without a deadline, it is never refused.
    outcome.await.unwrap_or(Duration::MAX)
}
