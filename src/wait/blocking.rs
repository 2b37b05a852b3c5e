//! Waiting on a thread.

use std::sync::{Arc, PoisonError};
use std::task::{Wake, Waker};
use std::time::Duration;

use super::acquisition::{Acquisition, NapKind, Step};
use super::want::{Keep, Outcome, Want};
use crate::account::{AnyLimit, Part, with_parts};
use crate::sync::{Condvar, Mutex, lock};
use crate::time::Sleeping;

/// A custom clock's sleep can't be interrupted. So it is cut into slices, of this or of a sixteenth
/// of the wait so far, and changes reach the waiter in between.
const SHORTEST_SLICE: Duration = Duration::from_millis(100);
/// How often a thread looks at a clock that only others move.
const LOOK_EVERY: Duration = Duration::from_millis(1);

#[inline(always)]
pub(crate) fn acquire(limit: &impl AnyLimit, permits: u64) -> Duration {
    match limit.try_if_quiet(permits) {
        true => Duration::ZERO,
        // Without a deadline, it is never refused.
        false => wait_for(limit, Want::new(permits), false).unwrap_or(Duration::MAX),
    }
}

#[inline]
pub(crate) fn acquire_within(limit: &impl AnyLimit, permits: u64, max_wait: Duration) -> Outcome {
    match limit.try_if_quiet(permits) {
        true => Ok(Duration::ZERO),
        false => wait_for(limit, Want { within: Some(max_wait), ..Want::new(permits) }, true),
    }
}

#[inline(never)]
fn wait_for(limit: &dyn AnyLimit, want: Want, may_refuse: bool) -> Outcome {
    block_on(limit, want, may_refuse, &mut |_, _| {})
}

/// Lines up, and blocks the thread until it has the permits or gives up.
#[inline(always)]
pub(crate) fn block_on(
    limit: &(impl AnyLimit + ?Sized),
    want: Want,
    may_refuse: bool,
    keep: Keep<'_>,
) -> Outcome {
    if want.take_at_once(limit, keep) {
        return Ok(Duration::ZERO);
    }
    with_parts(limit, |parts| line_up(parts, want, may_refuse, keep))
}

fn line_up(parts: &[Part<'_>], want: Want, may_refuse: bool, keep: Keep<'_>) -> Outcome {
    may_refuse.then(|| want.check_size(parts)).transpose()?;
    let mut guard = LeaveOnDrop(None, parts);
    let acquisition = guard.0.insert(Acquisition::new(parts, want, true));
    let signal = Arc::new(Signal { is_raised: Mutex::new(false), raised: Condvar::new() });
    let waker = Waker::from(Arc::clone(&signal));
    let (mut slept, mut unseen) = (Duration::ZERO, Duration::ZERO);
    loop {
        let nap = match acquisition.step(parts, &waker, keep) {
            Step::Done(Err(denied)) => return Err(denied),
            Step::Done(granted) => return (guard.0.take().map(|it| it.finish(parts)), granted).1,
            Step::Sleep(Some(nap)) => nap,
            Step::Sleep(None) => {
                signal.wait(None);
                continue;
            }
        };
        let (stopwatch, now) = (acquisition.stopwatch(nap), acquisition.stopwatch(nap).age());
        let wait = nap.until.saturating_sub(now);
        match (stopwatch.clock.sleeping(false), nap.kind) {
            (Sleeping::RealTime, _) => signal.wait(Some(stopwatch.clock.slice(wait))),
            // Only the first waiter may move a simulated clock, or the others would skip its turn.
            (Sleeping::Still, _) | (_, NapKind::Behind) | (Sleeping::Custom, NapKind::Stop) => {
                signal.wait(Some(LOOK_EVERY));
            }
            (Sleeping::Jumps, _) if acquisition.jump(nap) => {}
            (Sleeping::Jumps, _) => return acquisition.outlast(parts),
            (Sleeping::Custom, kind) => {
                let most =
                    if kind == NapKind::First { SHORTEST_SLICE.max(slept / 16) } else { wait };
                let (stopwatch, slice) = (stopwatch.clone(), wait.min(most));
                stopwatch.sleep(now, slice);
                slept += slice;
                // A clock that is coarse, or a stub, is believed when it says that it has slept.
                unseen = if stopwatch.age() == now { unseen + slice } else { Duration::ZERO };
                if kind == NapKind::Forever {
                    return acquisition.outlast(parts);
                } else if unseen >= wait && !wait.is_zero() && acquisition.can_book(parts) {
                    let wait = acquisition.outlast(parts)?;
                    stopwatch.sleep(now, wait.saturating_sub(slept));
                    return Ok(wait);
                }
            }
        }
    }
}

/// A custom clock may panic, and those behind must not wait for a thread that is gone.
struct LeaveOnDrop<'p, 'a>(Option<Acquisition>, &'p [Part<'a>]);

impl Drop for LeaveOnDrop<'_, '_> {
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
}
