//! Waiting in a future.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::acquisition::{Acquisition, Nap, NapKind, Step};
use super::want::{Keep, Outcome, Want};
use crate::account::{AnyLimit, Part, with_parts};
use crate::time::{Sleeping, Timer};

/// A limit, and the request that is waiting for it, if any. Dropping it cancels that.
pub(crate) struct Polled<L: AnyLimit> {
    limit: L,
    /// Boxed, so that futures stay small on the path that doesn't wait.
    waiting: Option<Box<Waiting>>,
    has_yielded: bool,
}

struct Waiting {
    acquisition: Acquisition,
    timer: Option<(Nap, Timer)>,
}

impl<L: AnyLimit> Polled<L> {
    #[inline(always)]
    pub(crate) fn new(limit: L) -> Self {
        Self { limit, waiting: None, has_yielded: false }
    }

    pub(crate) fn limit(&self) -> &L {
        &self.limit
    }

    #[inline(always)]
    pub(crate) fn is_waiting(&self) -> bool {
        self.waiting.is_some()
    }

    /// How long the request has been waiting.
    pub(crate) fn waited(&self) -> Duration {
        self.waiting.as_ref().map_or(Duration::ZERO, |waiting| waiting.acquisition.waited())
    }

    /// Under tokio, a loop that never has to wait still yields. One that has to keeps its place.
    ///
    /// It yields only once, as the budget is never refilled under another executor's `block_on`.
    #[inline(always)]
    pub(crate) fn poll_budget(&mut self, cx: &mut Context<'_>, permits: u64) -> Poll<()> {
        let may_yield = !self.is_waiting() && !std::mem::take(&mut self.has_yielded);
        if may_yield && is_out_of_budget() && is_at_hand(&self.limit, permits) {
            self.has_yielded = true;
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    /// A request with no options, whose receipts nobody needs.
    #[inline(always)]
    pub(crate) fn poll_acquire(&mut self, cx: &mut Context<'_>, permits: u64) -> Poll<Duration> {
        ready!(self.poll_budget(cx, permits));
        if !self.is_waiting() && self.limit.try_if_quiet(permits) {
            return Poll::Ready(Duration::ZERO);
        }
        // Without a deadline, it is never refused.
        poll_slowly(&mut self.waiting, &self.limit, cx, permits)
            .map(|it| it.unwrap_or(Duration::MAX))
    }

    /// Starts a request for `want`, or goes on with the one that is waiting.
    #[inline(always)]
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        want: Want,
        may_refuse: bool,
        keep: Keep<'_>,
    ) -> Poll<Outcome> {
        if !self.is_waiting() && want.take_at_once(&self.limit, keep) {
            return Poll::Ready(Ok(Duration::ZERO));
        }
        poll_in_line(&mut self.waiting, &self.limit, cx, (want, may_refuse), keep)
    }

    #[inline(always)]
    pub(crate) fn cancel(&mut self) {
        if let Some(waiting) = self.waiting.take() {
            leave(waiting.acquisition, &self.limit);
        }
    }
}

impl<L: AnyLimit> Drop for Polled<L> {
    #[inline(always)]
    fn drop(&mut self) {
        self.cancel();
    }
}

#[inline(never)]
fn leave(acquisition: Acquisition, limit: &dyn AnyLimit) {
    with_parts(limit, |parts| acquisition.leave(parts));
}

/// Spends a unit of the task's budget on every 16th call, as that takes as long as a try.
#[cfg(feature = "tokio")]
#[inline(always)]
fn is_out_of_budget() -> bool {
    #[inline(never)]
    fn spend() -> bool {
        let unit = std::pin::pin!(tokio::task::consume_budget());
        unit.poll(&mut Context::from_waker(std::task::Waker::noop())).is_pending()
    }
    thread_local!(static CALLS: std::cell::Cell<u8> = const { std::cell::Cell::new(0) });
    CALLS.replace(CALLS.get().wrapping_add(1)).is_multiple_of(16) && spend()
}

#[cfg(not(feature = "tokio"))]
fn is_out_of_budget() -> bool {
    false
}

#[cold]
fn is_at_hand(limit: &dyn AnyLimit, permits: u64) -> bool {
    let is_there =
        |part: &Part<'_>| part.is_quiet() && part.wait_behind(0, part.cost(permits)).is_zero();
    with_parts(limit, |parts| parts.iter().all(is_there))
}

#[inline(never)]
fn poll_slowly(
    waiting: &mut Option<Box<Waiting>>,
    limit: &dyn AnyLimit,
    cx: &mut Context<'_>,
    permits: u64,
) -> Poll<Outcome> {
    let (want, keep): (_, Keep<'_>) = (Want::new(permits), &mut |_, _| {});
    if waiting.is_none() && want.take_at_once(limit, keep) {
        return Poll::Ready(Ok(Duration::ZERO));
    }
    poll_in_line(waiting, limit, cx, (want, false), keep)
}

#[inline(never)]
fn poll_in_line(
    waiting: &mut Option<Box<Waiting>>,
    limit: &dyn AnyLimit,
    cx: &mut Context<'_>,
    (want, may_refuse): (Want, bool),
    keep: Keep<'_>,
) -> Poll<Outcome> {
    with_parts(limit, |parts| {
        if waiting.is_none() && may_refuse {
            want.check_size(parts)?;
        }
        let new =
            || Box::new(Waiting { acquisition: Acquisition::new(parts, want, false), timer: None });
        let (outcome, has_left) = ready!(waiting.get_or_insert_with(new).poll(parts, cx, keep));
        if let Some(Waiting { acquisition, .. }) = waiting.take().map(|it| *it) {
            if has_left { acquisition.finish(parts) } else { acquisition.leave(parts) }
        }
        Poll::Ready(outcome)
    })
}

impl Waiting {
    /// Also says whether it is out of every line, and holds nothing.
    fn poll(
        &mut self,
        parts: &[Part<'_>],
        cx: &mut Context<'_>,
        keep: Keep<'_>,
    ) -> Poll<(Outcome, bool)> {
        let Self { acquisition, timer } = self;
        loop {
            let nap = match acquisition.step(parts, cx.waker(), keep) {
                Step::Done(outcome) => return Poll::Ready((outcome, outcome.is_ok())),
                Step::Sleep(nap) => nap.filter(|nap| nap.kind != NapKind::Stop),
            };
            timer.take_if(|(running, _)| nap.is_none_or(|nap| nap.until != running.until));
            let Some(nap) = nap else { return Poll::Pending };
            let stopwatch = acquisition.stopwatch(nap);
            let goes_on = match stopwatch.clock.sleeping(true) {
                // Only the first waiter may move a manual clock, or the others would skip its turn.
                Sleeping::Jumps if nap.kind == NapKind::Behind => return Poll::Pending,
                Sleeping::Jumps => acquisition.jump(nap),
                _ => {
                    let start = || (nap, stopwatch.timer(nap.until));
                    ready!(Pin::new(&mut timer.get_or_insert_with(start).1).poll(cx));
                    *timer = None;
                    nap.kind != NapKind::Forever || stopwatch.age() < nap.until
                }
            };
            if !goes_on {
                return Poll::Ready((acquisition.outlast(parts), false));
            }
        }
    }
}

/// Waits for `permits`, and returns how long that took.
#[inline(always)]
pub(crate) fn acquire_async(limit: impl AnyLimit, permits: u64) -> impl Future<Output = Duration> {
    Acquire { polled: Polled::new(limit), permits }
}

/// Not `poll_fn`, whose `poll` isn't inlined.
struct Acquire<L: AnyLimit> {
    polled: Polled<L>,
    permits: u64,
}

/// The limit is never pinned.
impl<L: AnyLimit> Unpin for Acquire<L> {}

impl<L: AnyLimit> Future for Acquire<L> {
    type Output = Duration;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Duration> {
        let Self { polled, permits } = self.get_mut();
        polled.poll_acquire(cx, *permits)
    }
}
