//! Passes over a first waiter that doesn't answer.
//!
//! A future can be alive and not polled, as in a `buffered` stream whose consumer is busy. Nobody
//! behind it may depend on it, nor on any other future, so the queue keeps an alarm of its own.
//! A waiter that was passed over comes back at its old rank when it is polled.

use std::task::Waker;
use std::time::Duration;

use super::{Inner, Queue, Sleeper};
use crate::sync::lock;
use crate::time::Alarm;

/// A waiter whose own timer is overdue by this is called. It is left that long so that timers
/// which are merely late don't need the alarm.
const OVERDUE: Duration = Duration::from_millis(5);
/// A waiter has this long to answer a call. It is just under a tick of the coarsest timers.
const GRACE: Duration = Duration::from_millis(15);

#[derive(Default)]
pub(super) struct Watchdog {
    /// The age for which the alarm is set, or is being set.
    set_for: Option<Duration>,
    alarm: Option<Alarm>,
    /// Counts the alarms, so that one that has been replaced does nothing.
    serial: u64,
    /// How often in a row the first waiter didn't answer.
    misses: u32,
}

/// What to do about the alarm, once the lock is released.
pub(super) struct AlarmPlan {
    cancelled: Option<Alarm>,
    new: Option<(u64, Duration)>,
}

impl Watchdog {
    pub(super) fn first_has_answered(&mut self) {
        self.misses = 0;
    }
}

impl Sleeper {
    /// When the watchdog has to act, if this is first and is silent until then.
    fn deadline(&self) -> Option<Duration> {
        match (self.called_at, self.wakes_at) {
            _ if self.waiter.is_thread => None,
            (Some(called_at), _) => called_at.checked_add(GRACE),
            (None, wakes_at) => wakes_at?.checked_add(OVERDUE),
        }
    }
}

impl Inner {
    fn first_sleeper(&mut self) -> Option<&mut Sleeper> {
        self.line.get_mut(self.line.first()?)
    }

    /// An alarm that is set too early is left alone, so that a busy queue doesn't set one per grant.
    pub(super) fn plan_alarm(&mut self) -> Option<AlarmPlan> {
        let is_needed = self.line.len() > 1;
        let deadline = self.first_sleeper().and_then(|it| it.deadline()).filter(|_| is_needed);
        let watchdog = &mut self.watchdog;
        match (deadline, watchdog.set_for) {
            (Some(deadline), set_for) if set_for.is_none_or(|set_for| deadline < set_for) => {}
            (None, Some(_)) if self.line.len() == 0 => {}
            _ => return None,
        }
        (watchdog.set_for, watchdog.serial) = (deadline, watchdog.serial + 1);
        let new = deadline.map(|deadline| (watchdog.serial, deadline));
        Some(AlarmPlan { cancelled: watchdog.alarm.take(), new })
    }
}

impl Queue {
    pub(super) fn set_alarm(&self, plan: Option<AlarmPlan>) {
        let Some(AlarmPlan { cancelled, new }) = plan else { return };
        drop(cancelled);
        let Some((serial, deadline)) = new else { return };
        let (queue, wait) = (self.this.clone(), deadline.saturating_sub(self.stopwatch.age()));
        let ring = move || _ = queue.upgrade().map(|queue| queue.ring(serial, deadline));
        let mut alarm = Some(self.stopwatch.clock.alarm(wait, ring));
        let mut inner = lock(&self.inner);
        if inner.watchdog.serial == serial {
            std::mem::swap(&mut inner.watchdog.alarm, &mut alarm);
        }
        // Whichever alarm is left over is dropped after the lock.
        drop(inner);
    }

    fn ring(&self, serial: u64, set_for: Duration) {
        // A manual clock stands still while the alarm runs in real time.
        let now = self.stopwatch.age().max(set_for);
        let silent = self.edit(None, |inner, deferred| {
            let mut silent = Vec::new();
            if inner.watchdog.serial != serial {
                return silent;
            }
            inner.watchdog.set_for = None;
            while let Some(seat) = inner.line.first()
                && let Some(first) = inner.first_sleeper()
                && first.deadline().is_some_and(|deadline| deadline <= now)
            {
                if first.called_at.is_none() {
                    self.call(&mut inner.line, seat, deferred);
                    break;
                }
                silent.extend(inner.remove(seat));
            }
            if !silent.is_empty() {
                // Four times as many each time, so that a thousand silent waiters cost six delays.
                inner.watchdog.misses = (inner.watchdog.misses + 2).min(usize::BITS - 1);
                for seat in inner.line.next_up(1 << inner.watchdog.misses) {
                    self.call(&mut inner.line, seat, deferred);
                }
            }
            silent
        });
        for Sleeper { waiter, waker, .. } in silent {
            let others = waiter.queues.iter().filter(|queue| !queue.ptr_eq(&self.this));
            // It may be polled meanwhile, and has to learn that it is out of these queues too.
            let wakers = others.filter_map(|queue| queue.upgrade()?.leave(&waiter));
            wakers.chain([waker]).for_each(Waker::wake);
        }
    }
}
