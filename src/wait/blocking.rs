//! Waiting on a thread.

use std::sync::{Arc, PoisonError};
use std::task::{Wake, Waker};
use std::time::Duration;

use super::acquisition::{Acquisition, Nap, Purpose, Step};
use super::{Keep, Outcome, Want, take_at_once};
use crate::account::{AnyLimit, Order, Part, with_parts};
use crate::sync::{Condvar, Mutex, lock};
use crate::time::Sleeping;

/// A custom clock's sleep can't be interrupted. So it is cut into slices, of this or of a sixteenth
/// of the wait so far, and changes reach the waiter in between.
const SHORTEST_SLICE: Duration = Duration::from_millis(100);

/// Blocks until it has `permits`.
pub(crate) fn acquire(limit: &dyn AnyLimit, permits: u64) -> Duration {
    // Without a deadline, it is never refused.
    wait(limit, Want::new(permits)).unwrap_or(Duration::MAX)
}

pub(crate) fn acquire_within(limit: &dyn AnyLimit, permits: u64, max_wait: Duration) -> Outcome {
    let want = Want { within: Some(max_wait), ..Want::new(permits) };
    super::request::check_costs(limit, want)?;
    wait(limit, want)
}

/// One account is booked, unless it is paused. Then it lines up, so that `resume` reaches it.
fn wait(limit: &dyn AnyLimit, want: Want) -> Outcome {
    let book = |part: &Part<'_>| {
        let order = Order::within(part.cost(want.permits), want.within.unwrap_or(Duration::MAX));
        let receipt = match part.take(Order { during_pause: false, ..order }) {
            Err(denied) if !denied.is_paused() => return Some(Err(denied)),
            taken => taken.ok()?,
        };
        if !receipt.wait().is_zero() {
            let since = receipt.scale.age(receipt.booked_at);
            let queue = part.join_queue();
            part.left_queue(&queue);
            queue.stopwatch().sleep(since, receipt.wait());
        }
        Some(Ok(receipt.wait()))
    };
    let booked = with_parts(limit, |parts| match parts {
        [part] if part.is_built_in() && part.index.is_none() => book(part),
        _ => None,
    });
    booked.unwrap_or_else(|| match take_at_once(limit, want.permits, &mut |_, _| {}) {
        true => Ok(Duration::ZERO),
        false => line_up(limit, want, &mut |_, _| {}),
    })
}

/// Lines up, and blocks the thread until it has the permits or gives up.
#[inline]
pub(crate) fn block_on(member: &impl AnyLimit, want: Want, keep: Keep<'_>) -> Outcome {
    match take_at_once(member, want.permits, keep) {
        true => Ok(Duration::ZERO),
        false => line_up(member, want, keep),
    }
}

fn line_up(member: &dyn AnyLimit, want: Want, keep: Keep<'_>) -> Outcome {
    let mut guard = LeaveOnDrop(None, member);
    let acquisition = guard.0.insert(Acquisition::new(member, want, true));
    if let Some(denied) = acquisition.hopeless(member) {
        return Err(denied);
    }
    let signal = Arc::new(Signal { is_raised: Mutex::new(false), raised: Condvar::new() });
    let (waker, mut slept) = (Waker::from(Arc::clone(&signal)), Duration::ZERO);
    loop {
        match acquisition.step(member, &waker, keep) {
            Step::Done(outcome) => return outcome,
            Step::Sleep(None) => signal.wait(None),
            Step::Sleep(Some(nap)) => {
                slept += signal.sleep(acquisition, nap, SHORTEST_SLICE.max(slept / 16))
            }
        }
    }
}

/// A custom clock may panic, and those behind must not wait for a thread that is gone.
struct LeaveOnDrop<'a>(Option<Acquisition>, &'a dyn AnyLimit);

impl Drop for LeaveOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(acquisition) = self.0.take() {
            acquisition.leave(self.1);
        }
    }
}

/// A thread's waker. If the thread isn't asleep yet, the wake-up is stored, so its next sleep
/// returns at once.
struct Signal {
    is_raised: Mutex<bool>,
    raised: Condvar,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        *lock(&self.is_raised) = true;
        self.raised.notify_one();
    }
}

impl Signal {
    fn wait(&self, timeout: Option<Duration>) {
        let mut is_raised = lock(&self.is_raised);
        if !*is_raised {
            is_raised = match timeout {
                Some(timeout) => {
                    let woken = self.raised.wait_timeout(is_raised, timeout);
                    woken.unwrap_or_else(PoisonError::into_inner).0
                }
                None => self.raised.wait(is_raised).unwrap_or_else(PoisonError::into_inner),
            };
        }
        *is_raised = false;
    }

    /// Sleeps through `nap` or a part of it, and returns how long a custom clock slept.
    fn sleep(&self, acquisition: &mut Acquisition, nap: Nap, slice: Duration) -> Duration {
        let (stopwatch, is_first) = (acquisition.stopwatch(nap), acquisition.waits_for_permits());
        let now = stopwatch.age();
        let wait = nap.until.saturating_sub(now);
        match stopwatch.clock.sleeping() {
            // Only the first waiter may move a simulated clock, or the others would skip its turn.
            Sleeping::Jumps if is_first => acquisition.jump(nap),
            Sleeping::Custom if is_first && nap.purpose != Purpose::Stop => {
                stopwatch.sleep(now, wait.min(slice));
                return wait.min(slice);
            }
            Sleeping::RealTime => self.wait(Some(wait)),
            _ => self.wait(Some(wait.min(SHORTEST_SLICE))),
        }
        Duration::ZERO
    }
}
