//! Async sleeps, on any executor.
//!
//! Real time is kept by futures-timer's thread, so a wait never depends on a runtime that has no
//! timers, is blocked, or is gone. Only clocks that may follow tokio's paused time use its timers.

use std::cell::Cell;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Mutex;
use std::task::{Context, Poll};
use std::time::Duration;

use async_task::Runnable;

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
        if cfg!(nextfree_loom) {
            // It would fire on a thread that loom doesn't know.
            return Self::new(std::future::pending::<()>());
        }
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
    /// It rings too, if it is first.
    _second: Option<async_task::Task<()>>,
}

impl Alarm {
    /// Calls `ring` when `timer` fires, from the call that wakes it.
    pub(super) fn start(timer: Timer, ring: impl FnOnce() + Send + 'static) -> Self {
        Self::run_by(run_here, timer, ring)
    }

    /// The same as a task of `runtime`, because polling its timer after it has shut down would panic.
    ///
    /// If that shuts down first, it rings early, as there may be waiters on other runtimes.
    #[cfg(feature = "tokio")]
    pub(super) fn start_on(
        runtime: tokio::runtime::Handle,
        timer: Timer,
        ring: impl Fn() + Clone + Send + Sync + 'static,
    ) -> Self {
        let instead = ring.clone();
        let run = move |step: Runnable| {
            let mut unrun = Unrun(Some((step, instead.clone())));
            drop(runtime.spawn(async move { unrun.take_step().map(Runnable::run) }));
        };
        Self::run_by(run, timer, ring)
    }

    fn run_by(
        run: impl Fn(Runnable) + Send + Sync + 'static,
        timer: Timer,
        ring: impl FnOnce() + Send + 'static,
    ) -> Self {
        let work = async move {
            // A user's sleep may panic once the runtime of the waiter that started it has shut down.
            // Other waiters depend on this alarm, so it then rings early.
            let mut timer = timer;
            let mut poll = |cx: &mut Context<'_>| {
                catch_unwind(AssertUnwindSafe(|| Pin::new(&mut timer).poll(cx)))
            };
            poll_fn(|cx| poll(cx).unwrap_or(Poll::Ready(()))).await;
            drop(timer);
            ring();
        };
        let (first_step, task) = async_task::spawn(work, run);
        first_step.schedule();
        Self { task, _second: None }
    }

    pub(crate) fn real(wait: Duration, ring: impl FnOnce() + Send + 'static) -> Self {
        Self::start(Timer::real(wait), ring)
    }

    #[cfg(feature = "tokio")]
    pub(super) fn or(self, other: Option<Self>) -> Self {
        Self { _second: other.map(|it| it.task), ..self }
    }
}

/// A step that a runtime has yet to run, and what to ring if it never does.
#[cfg(feature = "tokio")]
struct Unrun<F: FnOnce() + Send + 'static>(Option<(Runnable, F)>);

#[cfg(feature = "tokio")]
impl<F: FnOnce() + Send + 'static> Unrun<F> {
    fn take_step(&mut self) -> Option<Runnable> {
        self.0.take().map(|(step, _)| step)
    }
}

#[cfg(feature = "tokio")]
impl<F: FnOnce() + Send + 'static> Drop for Unrun<F> {
    fn drop(&mut self) {
        if let Some((_, ring)) = self.0.take() {
            soon(ring);
        }
    }
}

/// Runs `step` at once, unless it is deep within others. A user's sleep that ends early or wakes
/// itself would otherwise use up the stack.
fn run_here(step: Runnable) {
    const DEEPEST: u32 = 16;
    thread_local!(static DEPTH: Cell<u32> = const { Cell::new(0) });
    struct Restore(u32);
    impl Drop for Restore {
        fn drop(&mut self) {
            DEPTH.set(self.0);
        }
    }
    let outer = Restore(DEPTH.replace(DEPTH.get() + 1));
    if outer.0 < DEEPEST { _ = step.run() } else { soon(|| _ = step.run()) }
}

/// Has the timers' thread do `work` after the shortest sleep.
fn soon(work: impl FnOnce() + Send + 'static) {
    Alarm::run_by(|step| _ = step.run(), Timer::real(Duration::ZERO), work).task.detach();
}
