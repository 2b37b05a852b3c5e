//! A line under its lock, with the alarm that makes its calls on time.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, TryLockError};
use std::task::Waker;
use std::time::Duration;

#[cfg(feature = "async")]
use super::alarm::{AlarmPlan, AlarmSlot, Setting};
use super::catch_up::CatchUp;
use super::line::{self, Line, Outbox, Rank};
use crate::sync::Ordering::{Relaxed, SeqCst};
use crate::sync::{AtomicU64, Mutex, MutexGuard, fence, lock};
#[cfg(feature = "async")]
use crate::time::Alarm;
use crate::time::{Sleeping, Stopwatch};

pub(crate) type Waiter = line::Waiter<Queue>;

/// A newcomer has to line up, even if its permits are at hand.
const BUSY: u64 = 1;
const HAS_LISTENERS: u64 = 2;

pub(crate) struct Queue {
    /// [`BUSY`] and [`HAS_LISTENERS`], written under the lock.
    flags: AtomicU64,
    /// Set by a call of [`wake`](Self::wake), for whoever has the lock next.
    must_wake: AtomicU64,
    /// The waiters that need this limit, in whichever line they sleep. Relaxed: it is only shown.
    pub(crate) waiting: AtomicU64,
    pub(crate) catch_up: CatchUp,
    pub(crate) stopwatch: Stopwatch,
    inner: Mutex<Inner>,
    #[cfg(feature = "async")]
    this: std::sync::Weak<Self>,
}

struct Inner {
    line: Line<Queue>,
    /// The first sleeper and its time, if it keeps that itself and knows.
    told: Option<(Rank, Duration)>,
    #[cfg(feature = "async")]
    alarm: AlarmSlot,
}

/// A line, locked, at one instant.
pub(crate) struct Desk<'a> {
    pub(crate) queue: &'a Queue,
    pub(crate) now: Duration,
    /// In a poll, or on the thread that a task's timer has woken.
    is_in_task: bool,
    inner: MutexGuard<'a, Inner>,
}

impl Deref for Desk<'_> {
    type Target = Line<Queue>;

    fn deref(&self) -> &Line<Queue> {
        &self.inner.line
    }
}

impl DerefMut for Desk<'_> {
    fn deref_mut(&mut self) -> &mut Line<Queue> {
        &mut self.inner.line
    }
}

/// The lines of all of a waiter's limits, in the order of its needs.
pub(crate) struct Desks<'a>(pub(crate) Vec<Desk<'a>>);

impl<'a> Desks<'a> {
    /// Locks them in the order of their addresses, so that two waiters can't deadlock.
    pub(crate) fn open(waiter: &'a Waiter, is_in_task: bool) -> Self {
        let mut order = Vec::from_iter(waiter.needs.iter().enumerate());
        // loom replays each run, and addresses differ from one to the next.
        order.sort_unstable_by_key(|(_, need)| if cfg!(nextfree_loom) { 0 } else { need.id() });
        let open = |(index, need): (usize, &'a line::Need<Queue>)| {
            let mut desk = need.queue.desk(lock(&need.queue.inner));
            (desk.outbox.running, desk.is_in_task) = (Some(waiter.rank), is_in_task);
            need.queue.flags.store(BUSY | HAS_LISTENERS, Relaxed);
            (index, desk)
        };
        let mut desks = Vec::from_iter(order.into_iter().map(open));
        // Pairs with the fence in `Account::wake`: that sees this waiter, or this sees its change.
        fence(SeqCst);
        desks.sort_unstable_by_key(|&(index, _)| index);
        Self(desks.into_iter().map(|(_, desk)| desk).collect())
    }

    /// Makes the calls that are due. Unless this waiter is `about_to_answer`, one for it wakes it.
    pub(crate) fn advance(&mut self, about_to_answer: bool) {
        for desk in &mut self.0 {
            let (now, running) = (desk.now, desk.outbox.running);
            desk.outbox.running = running.filter(|_| about_to_answer);
            desk.advance(now);
            desk.outbox.running = running;
        }
    }

    pub(crate) fn close(self) {
        Vec::from_iter(self.0.into_iter().map(Desk::unlock)).into_iter().for_each(Unlocked::finish);
    }
}

/// What is left to do once no lock is held.
struct Unlocked<'a> {
    queue: &'a Queue,
    outbox: Outbox<Queue>,
    #[cfg(feature = "async")]
    alarm: AlarmPlan,
}

impl<'a> Desk<'a> {
    /// Whether the first sleeper has to wake itself, as no alarm can.
    pub(crate) fn first_keeps_time(&self) -> bool {
        let jumps = self.queue.stopwatch.clock.sleeping(true) == Sleeping::Jumps;
        self.first().is_some_and(|first| first.waiter.is_thread || jumps)
    }

    pub(crate) fn call_first_now(&mut self) {
        let now = self.now;
        self.call_first(now, now);
    }

    fn unlock(mut self) -> Unlocked<'a> {
        let (queue, now) = (self.queue, self.now);
        let running = self.outbox.running;
        // The waiter that is running can't be left with a call that nothing wakes it for.
        self.outbox.running = None;
        self.advance(now);
        self.check_invariants();
        let next = self.first().map(|first| first.waiter.rank).zip(self.next_call());
        let told = next.filter(|_| self.first_keeps_time());
        if std::mem::replace(&mut self.inner.told, told) != told
            && let Some(first) =
                self.first().filter(|it| told.is_some() && Some(it.waiter.rank) != running)
        {
            let waker = first.waker.clone();
            self.outbox.to_wake.push(waker);
        }
        let flags =
            u64::from(self.is_busy()) * BUSY + u64::from(self.has_listeners()) * HAS_LISTENERS;
        queue.flags.store(flags, Relaxed);
        Unlocked {
            queue,
            #[cfg(feature = "async")]
            alarm: self.plan_alarm(next.filter(|it| told.is_none() || Some(it.0) != running)),
            outbox: std::mem::take(&mut self.outbox),
        }
    }

    #[cfg(feature = "async")]
    fn plan_alarm(&mut self, next: Option<(Rank, Duration)>) -> AlarmPlan {
        let (due, waker) = match (self.first(), next) {
            (Some(first), Some((_, due))) if !first.waiter.is_thread => (due, Some(&first.waker)),
            (Some(_), _) => return AlarmPlan::default(),
            (None, _) => match self.next_silence(self.now) {
                Some(due) => (due, None),
                None => return self.inner.alarm.clear(),
            },
        };
        let clock = &self.queue.stopwatch.clock;
        // A user's sleep may need a task's runtime, so the first sleeper is woken to set the alarm.
        let needs_task = clock.has_own_async_sleep() && !self.is_in_task;
        let to_wake = waker.filter(|_| needs_task).cloned();
        let stands_in = needs_task || clock.sleeping(true) == Sleeping::Jumps;
        let plan = self.inner.alarm.plan(due, stands_in);
        self.outbox.to_wake.extend(to_wake.filter(|_| plan.setting.is_some()));
        plan
    }
}

impl Unlocked<'_> {
    fn finish(self) {
        let Outbox { to_wake, to_drop, silent, .. } = self.outbox;
        drop(to_drop);
        to_wake.into_iter().for_each(Waker::wake);
        #[cfg(feature = "async")]
        self.queue.set_alarm(self.alarm);
        for waiter in silent {
            for need in &waiter.needs {
                let mut desk = need.queue.desk(lock(&need.queue.inner));
                desk.unpark(waiter.rank);
                desk.unlock().finish();
            }
        }
        self.queue.deliver_wake();
    }
}

impl Queue {
    pub(crate) fn new(stopwatch: Stopwatch) -> Arc<Self> {
        Arc::new_cyclic(|_this| Self {
            flags: AtomicU64::new(0),
            must_wake: AtomicU64::new(0),
            waiting: AtomicU64::new(0),
            catch_up: CatchUp::default(),
            stopwatch,
            inner: Mutex::new(Inner {
                line: Line::new(),
                told: None,
                #[cfg(feature = "async")]
                alarm: AlarmSlot::default(),
            }),
            #[cfg(feature = "async")]
            this: _this.clone(),
        })
    }

    fn desk<'a>(&'a self, inner: MutexGuard<'a, Inner>) -> Desk<'a> {
        Desk { queue: self, now: self.stopwatch.age(), is_in_task: false, inner }
    }

    #[inline]
    pub(crate) fn is_busy(&self) -> bool {
        self.flags.load(Relaxed) & BUSY != 0
    }

    /// Whether a request is just a try: nobody is ahead, and no late timer is being made up for.
    #[inline]
    pub(crate) fn is_quiet(&self) -> bool {
        !self.is_busy() && self.catch_up.is_over()
    }

    /// Has the first sleeper and the listeners look at the limit again. It waits for no lock.
    pub(crate) fn wake(&self) {
        if self.flags.load(Relaxed) != 0 {
            self.must_wake.store(1, Relaxed);
            self.deliver_wake();
        }
    }

    /// Called after each unlock too. The fences pair: the waker gets the lock, or its holder sees the flag.
    fn deliver_wake(&self) {
        fence(SeqCst);
        if self.must_wake.load(Relaxed) == 0 {
            return;
        }
        let mut desk = match self.inner.try_lock() {
            Ok(inner) => self.desk(inner),
            Err(TryLockError::Poisoned(poisoned)) => self.desk(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => return,
        };
        if self.must_wake.swap(0, SeqCst) != 0 {
            let now = desk.now;
            desk.wake(now);
        }
        desk.unlock().finish();
    }

    #[cfg(feature = "async")]
    fn set_alarm(&self, AlarmPlan { cancelled, setting }: AlarmPlan) {
        drop(cancelled);
        let Some(setting) = setting else { return };
        let queue = self.this.clone();
        let ring = move || _ = queue.upgrade().map(|queue| queue.ring(setting));
        let alarm = match setting.stands_in {
            true => Alarm::real(line::GRACE, ring),
            false => self.stopwatch.alarm(setting.due, ring),
        };
        // One that has been replaced meanwhile is dropped after the lock.
        let replaced = lock(&self.inner).alarm.store(setting, alarm);
        drop(replaced);
        self.deliver_wake();
    }

    #[cfg(feature = "async")]
    fn ring(&self, setting: Setting) {
        let mut desk = self.desk(lock(&self.inner));
        let rung = desk.inner.alarm.take(setting);
        // One that is early may have lost its runtime.
        desk.is_in_task = !setting.stands_in && desk.now >= setting.due;
        if setting.stands_in && rung.is_some() {
            desk.call_first_now();
        }
        desk.unlock().finish();
    }
}
