//! Tasks on tokio's paused clock.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use nextfree::{Clock, Limiter, Policy};
use tokio::task::{JoinHandle, yield_now};
use tokio::time::{Instant, sleep};

use super::{Random, millis};

pub fn on_tokio_clock(policy: impl Into<Policy>) -> Arc<Limiter> {
    Arc::new(Limiter::with_clock(policy, Clock::tokio()).unwrap())
}

/// Polls `future` once, and says whether that finished it.
pub fn poll_once(future: Pin<&mut impl Future>) -> bool {
    future.poll(&mut Context::from_waker(Waker::noop())).is_ready()
}

/// Runs `task` as a busy executor would: up to `most` after each wake-up, and so out of order.
pub async fn run_late<F: Future>(task: F, most: Duration, mut random: Random) -> F::Output {
    let mut task = pin!(task);
    loop {
        let mut is_woken = false;
        let once = poll_fn(|cx| match std::mem::replace(&mut is_woken, true) {
            false => task.as_mut().poll(cx).map(Some),
            true => Poll::Ready(None),
        });
        if let Some(output) = once.await {
            return output;
        } else if let late @ 1.. = random.below(most.as_millis() as u64 + 1) {
            sleep(millis(late)).await;
        }
    }
}

/// By how many permits the worst span of `uses`, in seconds and permits, exceeds `rate`.
pub fn largest_burst(uses: &[(f64, u64)], rate: u64) -> f64 {
    let (mut level, mut worst, mut last) = (0.0, 0.0_f64, 0.0);
    for &(at, permits) in uses {
        level = f64::max(level - (at - last) * rate as f64, 0.0) + permits as f64;
        (worst, last) = (worst.max(level), at);
    }
    worst
}

#[derive(Clone, Copy, Debug)]
pub struct Served {
    pub id: usize,
    pub at: Duration,
    pub wake_ups: u32,
}

/// Starts waiters one after another, and records when each is served.
pub struct Crowd {
    start: Instant,
    served: Arc<Mutex<Vec<Served>>>,
    pub tasks: Vec<JoinHandle<()>>,
}

impl Default for Crowd {
    fn default() -> Self {
        Self::new()
    }
}

impl Crowd {
    pub fn new() -> Self {
        Self { start: Instant::now(), served: Arc::default(), tasks: Vec::new() }
    }

    /// Returns once `waiter` has been polled.
    pub async fn join(&mut self, waiter: impl Future + Send + 'static) {
        let (id, start, served) = (self.tasks.len(), self.start, Arc::clone(&self.served));
        self.tasks.push(tokio::spawn(async move {
            let (mut waiter, mut polls) = (pin!(waiter), 0);
            poll_fn(|cx| {
                polls += 1;
                waiter.as_mut().poll(cx).map(drop)
            })
            .await;
            served.lock().unwrap().push(Served { id, at: start.elapsed(), wake_ups: polls - 1 });
        }));
        yield_now().await;
    }

    pub async fn join_for(
        &mut self,
        limiter: &Arc<Limiter>,
        permits: impl IntoIterator<Item = u64>,
    ) {
        for permits in permits {
            let limiter = Arc::clone(limiter);
            self.join(async move { limiter.acquire_async(permits).await }).await;
        }
    }

    /// Those that weren't aborted, in the order in which they were served.
    pub async fn served(self) -> Vec<Served> {
        for task in self.tasks {
            let ended =
                tokio::time::timeout(super::YEAR, task).await.expect("a waiter was stranded");
            assert!(!ended.is_err_and(|error| error.is_panic()));
        }
        self.served.lock().unwrap().clone()
    }

    pub async fn millis(self) -> Vec<u128> {
        self.served().await.iter().map(|served| served.at.as_millis()).collect()
    }
}
