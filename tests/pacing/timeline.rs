//! An executor that a test drives by hand, on a clock that only the test moves.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Wake, Waker};

use nextfree::{Clock, Denied, Limit, Limiter, ManualClock, Status};
use nextfree_support::*;

pub fn full(clock: &ManualClock, per_second: u64, capacity: u64) -> Limiter {
    Limiter::with_clock(bucket(per_second, capacity), clock).unwrap()
}

pub fn empty(clock: &ManualClock, per_second: u64, capacity: u64) -> Limiter {
    Limiter::with_clock(bucket(per_second, capacity).starting_with(0), clock).unwrap()
}

/// A limit of a user's, which the queue can't see into.
pub struct Opaque(pub Limiter);

impl Limit for Opaque {
    fn try_acquire(&self, permits: u64) -> Result<(), Denied> {
        self.0.try_acquire(permits)
    }

    fn refund(&self, permits: u64) {
        self.0.refund(permits);
    }

    fn status(&self) -> Status {
        self.0.status()
    }

    fn clock(&self) -> Clock {
        Limit::clock(&self.0)
    }
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

struct Task<'a> {
    future: Option<Pin<Box<dyn Future<Output = ()> + 'a>>>,
    woken: Arc<Woken>,
    is_neglected: bool,
    polls: u32,
    done_at: Option<u64>,
}

/// Its times are in milliseconds, and its tasks are numbered from zero.
pub struct Timeline<'a> {
    clock: ManualClock,
    tasks: Vec<Task<'a>>,
}

impl<'a> Timeline<'a> {
    pub fn new(clock: &ManualClock) -> Self {
        Self { clock: clock.clone(), tasks: Vec::new() }
    }

    fn now(&self) -> u64 {
        self.clock.now().as_millis() as u64
    }

    /// Adds a task, and polls it once.
    pub fn join(&mut self, future: impl IntoFuture + 'a) -> usize {
        let (id, woken) = (self.tasks.len(), Arc::default());
        let future = Box::pin(async move { drop(future.await) });
        let task =
            Task { future: Some(future), woken, is_neglected: false, polls: 0, done_at: None };
        self.tasks.push(task);
        self.poll(id);
        id
    }

    /// Polls a task, whether or not it has been woken.
    pub fn poll(&mut self, id: usize) {
        let (now, task) = (self.now(), &mut self.tasks[id]);
        task.woken.0.store(false, Relaxed);
        let (Some(future), waker) = (&mut task.future, Waker::from(Arc::clone(&task.woken))) else {
            return;
        };
        task.polls += 1;
        assert!(task.polls < 1_000, "task {id} spins");
        if future.as_mut().poll(&mut Context::from_waker(&waker)).is_ready() {
            (task.future, task.done_at) = (None, Some(now));
        }
    }

    /// From now on only [`poll`](Self::poll) runs it.
    pub fn neglect(&mut self, id: usize) {
        self.tasks[id].is_neglected = true;
    }

    pub fn cancel(&mut self, id: usize) {
        self.tasks[id].future = None;
    }

    /// The tasks that are due to run.
    pub fn woken(&self) -> Vec<usize> {
        let is_due = |it: &Task<'_>| it.woken.0.load(Relaxed) && !it.is_neglected;
        (0..self.tasks.len()).filter(|&id| is_due(&self.tasks[id])).collect()
    }

    /// Runs tasks until none is due, with the clock standing still.
    pub fn run(&mut self) {
        while let Some(&id) = self.woken().first() {
            self.poll(id);
        }
    }

    /// Goes on to `time` with timers that fire on time, and stops just before the tasks that they wake then.
    pub fn reach(&mut self, time: u64) {
        while self.now() < time {
            self.run();
            self.clock.advance(millis(1));
        }
    }

    /// The same, and runs those too.
    pub fn run_until(&mut self, time: u64) {
        self.reach(time);
        self.run();
    }

    pub fn done_at(&self, id: usize) -> Option<u64> {
        self.tasks[id].done_at
    }

    /// When each task ended, of those that have.
    pub fn times(&self) -> Vec<u64> {
        self.tasks.iter().filter_map(|it| it.done_at).collect()
    }

    pub fn wake_ups(&self, id: usize) -> u32 {
        self.tasks[id].polls - 1
    }
}
