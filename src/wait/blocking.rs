//! Waiting on a thread.

use std::sync::{Arc, PoisonError};
use std::task::{Wake, Waker};
use std::time::Duration;

use super::acquisition::{Acquisition, Nap, Purpose, Step};
use super::{Keep, Outcome, Want, take_at_once};
use crate::error::Denied;
use crate::limit::{Limit, Member, Order};
use crate::sync::{Condvar, Mutex, lock};
use crate::time::Sleeping;

/// A custom clock's sleep can't be interrupted. So it is cut into slices, of this or of a sixteenth
/// of the wait so far, and changes reach the waiter in between.
const SHORTEST_SLICE: Duration = Duration::from_millis(100);

/// Books `permits` and sleeps until they are due.
pub(crate) fn acquire(limit: &(impl Limit + Member), permits: u64) -> Duration {
    // Waits saturate far below `Duration::MAX`, so a caller with that patience is never refused.
    book_and_sleep(limit, permits, Duration::MAX).unwrap_or(Duration::MAX)
}

/// Books `permits` if they are due within `max_wait`, and sleeps until then.
pub(crate) fn acquire_within(
    limit: &(impl Limit + Member),
    permits: u64,
    max_wait: Duration,
) -> Outcome {
    match limit.is_too_large(permits) {
        true => Err(Denied::NEVER),
        false => book_and_sleep(limit, permits, max_wait),
    }
}

/// During a pause it lines up instead, so that it goes on if the pause is ended early.
fn book_and_sleep(limit: &(impl Limit + Member), permits: u64, max_wait: Duration) -> Outcome {
    loop {
        if let Ok(receipt) =
            limit.take(Order { during_pause: false, ..Order::within(permits, max_wait) })
        {
            let wait = receipt.wait();
            if !wait.is_zero() {
                limit.stopwatch().sleep(receipt.booked_at(), wait);
            }
            return Ok(wait);
        }
        let outlook = limit.outlook(permits, None);
        if outlook.total_wait > max_wait {
            // Asked again for its refusal. If it has just become possible, start over.
            match limit.take(Order::within(permits, max_wait)) {
                Err(denied) => return Err(denied),
                Ok(receipt) => limit.give_back(receipt, permits),
            }
        } else if outlook.progress.paused {
            let within = Some(max_wait).filter(|&it| it < Duration::MAX);
            return block_on(limit, Want { within, ..Want::new(permits) }, &mut |_, _| {});
        }
    }
}

/// Lines up, and blocks the thread until it has the permits or gives up.
#[inline]
pub(crate) fn block_on(member: &impl Member, want: Want, keep: Keep<'_>) -> Outcome {
    match take_at_once(member, want.permits, keep) {
        true => Ok(Duration::ZERO),
        false => line_up(member, want, keep),
    }
}

fn line_up(member: &dyn Member, want: Want, keep: Keep<'_>) -> Outcome {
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
struct LeaveOnDrop<'a>(Option<Acquisition>, &'a dyn Member);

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
        let now = stopwatch.elapsed();
        let wait = nap.until.saturating_sub(now);
        match stopwatch.sleeping() {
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
