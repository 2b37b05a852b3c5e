//! Async sleeps, on any executor.
//!
//! Real time is kept by futures-timer's thread, so a wait never depends on a runtime that has no
//! timers, is blocked, or is gone. Only clocks that may follow tokio's paused time use its timers.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use super::clock::Clock;
use super::ticks::FOREVER;

/// Shorter sleeps would cost more in thread switches than they gain. The waiters catch up.
const SHORTEST_REAL_SLEEP: Duration = Duration::from_millis(1);

pub(super) type AsyncSleep = Arc<dyn Fn(Duration) -> Timer + Send + Sync>;

/// The mutex is never locked. It makes a stream that holds a timer `Sync`.
pub(crate) struct Timer(Mutex<Pin<Box<dyn Future<Output = ()> + Send>>>);

impl Timer {
    pub(super) fn new(sleep: impl Future + Send + 'static) -> Self {
        Self(Mutex::new(Box::pin(async move {
            sleep.await;
        })))
    }

    pub(super) fn on(clock: &Clock, wait: Duration) -> Self {
        let wait = wait.min(FOREVER);
        #[cfg(feature = "tokio")]
        if tokio_runtime(clock).is_some() {
            return Self::new(tokio::time::sleep(wait));
        }
        match &clock.async_sleep {
            Some(sleep) => sleep(wait),
            None => Self::new(futures_timer::Delay::new(wait.max(SHORTEST_REAL_SLEEP))),
        }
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
    _task: async_task::Task<()>,
}

impl Alarm {
    pub(super) fn on(clock: &Clock, wait: Duration, ring: impl FnOnce() + Send + 'static) -> Self {
        let timer = Timer::on(clock, wait);
        let work = async move {
            timer.await;
            ring();
        };
        #[cfg(feature = "tokio")]
        if let Some(runtime) = tokio_runtime(clock) {
            // On the runtime, because polling its timer after it has shut down would panic.
            return Self::start(work, move |step| drop(runtime.spawn(async { step.run() })));
        }
        Self::start(work, |step| _ = step.run())
    }

    fn start(
        work: impl Future<Output = ()> + Send + 'static,
        run: impl Fn(async_task::Runnable) + Send + Sync + 'static,
    ) -> Self {
        let (first_step, task) = async_task::spawn(work, run);
        first_step.schedule();
        Self { _task: task }
    }
}

/// The runtime whose timers `clock` sleeps on, if there is one.
#[cfg(feature = "tokio")]
fn tokio_runtime(clock: &Clock) -> Option<tokio::runtime::Handle> {
    use super::clock::Source::{Custom, Tokio};

    let may_be_paused = matches!(clock.source, Tokio(_) | Custom(_)) && clock.async_sleep.is_none();
    may_be_paused.then(tokio::runtime::Handle::try_current)?.ok()
}
