//! Pinned threads calling one subject for a fixed time.

use std::hint::black_box;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use super::pin_to_core;

/// Long enough for eight threads on two cores to have several turns each.
pub const ROUND: Duration = Duration::from_millis(100);
/// Calls between two looks at the time.
const BATCH: u64 = 2_048;

/// What each thread did in one round.
#[derive(Clone, Debug)]
pub struct Round {
    pub calls: Vec<u64>,
    pub granted: Vec<u64>,
    pub elapsed: Duration,
}

impl Round {
    pub fn calls_per_second(&self) -> f64 {
        self.calls.iter().sum::<u64>() as f64 / self.elapsed.as_secs_f64()
    }

    pub fn granted_share(&self) -> f64 {
        self.granted.iter().sum::<u64>() as f64 / self.calls.iter().sum::<u64>() as f64
    }

    /// The share of the grants that went to the thread with the fewest.
    pub fn smallest_share(&self) -> f64 {
        *self.granted.iter().min().unwrap() as f64 / self.granted.iter().sum::<u64>() as f64
    }
}

/// Runs `work` on pinned threads that start together. It is given the thread's index and the start.
pub fn together<T: Send>(threads: usize, work: impl Fn(usize, Instant) -> T + Sync) -> Vec<T> {
    let (ready, start) = (AtomicUsize::new(0), OnceLock::new());
    let run = |index| {
        pin_to_core(index);
        ready.fetch_add(1, SeqCst);
        while ready.load(SeqCst) < threads {
            thread::yield_now();
        }
        work(index, *start.get_or_init(Instant::now))
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|index| scope.spawn(move || run(index))).collect();
        workers.into_iter().map(|worker| worker.join().unwrap()).collect()
    })
}

/// Calls `call` back to back on every thread, with a number that differs from call to call.
pub fn round<S: Sync>(threads: usize, subject: &S, call: impl Fn(&S, u64) -> bool + Sync) -> Round {
    let counts = together(threads, |index, start| {
        let (first, mut calls, mut granted) = ((index as u64) << 40, 0, 0);
        while start.elapsed() < ROUND {
            for number in first + calls..first + calls + BATCH {
                granted += u64::from(call(black_box(subject), number));
            }
            calls += BATCH;
        }
        (calls, granted, start.elapsed())
    });
    Round {
        calls: counts.iter().map(|count| count.0).collect(),
        granted: counts.iter().map(|count| count.1).collect(),
        elapsed: counts.iter().map(|count| count.2).max().unwrap(),
    }
}

/// The calls per second of each of `contenders`, turn by turn. So large a share must be `granted`.
pub fn take_turns<const N: usize>(
    granted: f64,
    contenders: [&dyn Fn() -> Round; N],
) -> Vec<[f64; N]> {
    let speed = |contender: &dyn Fn() -> Round| {
        let round = contender();
        assert_eq!(round.granted_share(), granted, "the share of calls that were granted");
        round.calls_per_second()
    };
    (0..9).map(|_| contenders.map(speed)).collect()
}

/// Spreads the numbers of calls over `keys` in a scrambled order.
#[inline]
pub fn scrambled(call: u64, keys: u64) -> u64 {
    ((call.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) * keys) >> 32
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
