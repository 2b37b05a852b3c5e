//! Async sleeps, on any executor.
//!
//! Real time is kept by futures-timer's thread, so a wait never depends on a runtime that has no
//! timers, is blocked, or is gone. Only clocks that may follow tokio's paused time use its timers.

use std::pin::Pin;
use std::sync::Mutex;
use std::task::{Context, Poll};
use std::time::Duration;

/// Shorter sleeps would cost more in thread switches than they gain. The waiters catch up.
const SHORTEST_REAL_SLEEP: Duration = Duration::from_millis(1);

/// The mutex is never locked. It makes a stream that holds a timer `Sync`.
pub(crate) struct Timer(Mutex<Pin<Box<dyn Future<Output = ()> + Send>>>);

impl Timer {
    pub(super) fn new(sleep: impl Future + Send + 'static) -> Self {
        Self(Mutex::new(Box::pin(async move {
            sleep.await;
        })))
    }

    pub(super) fn real(wait: Duration) -> Self {
        Self::new(futures_timer::Delay::new(wait.max(SHORTEST_REAL_SLEEP)))
    }
}

impl Future for Timer {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.0.get_mut().unwrap_or_else(std::sync::PoisonError::into_inner).as_mut().poll(cx)
    }
}

/// A timer that nobody has to poll. Dropping it cancels it.
pub(crate) struct Alarm {
    task: async_task::Task<()>,
}

impl Alarm {
    /// Calls `ring` when `timer` fires. `run` runs each step of that.
    pub(super) fn start(
        timer: Timer,
        ring: impl FnOnce() + Send + 'static,
        run: impl Fn(async_task::Runnable) + Send + Sync + 'static,
    ) -> Self {
        let work = async move {
            timer.await;
            ring();
        };
        let (first_step, task) = async_task::spawn(work, run);
        first_step.schedule();
        Self { task }
    }

    /// Whether it will never ring, as when its runtime has shut down.
    pub(crate) fn is_lost(&self) -> bool {
        self.task.is_finished()
    }
}
