//! What the benchmarks measure against, and the settings that force each path.

pub mod race;
pub mod report;

use std::collections::VecDeque;
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use core_affinity::CoreId;
use governor::{DefaultDirectRateLimiter, Quota};
use nextfree::{Bucket, Bursty, Limiter, Policy, Rate, WarmingUp};

/// More permits per second than any thread can ask for.
pub const PLENTY: u64 = 1_000_000_000;

/// Listed once, because a thread that is pinned sees only its own.
pub static CORES: LazyLock<Vec<CoreId>> =
    LazyLock::new(|| core_affinity::get_core_ids().expect("the cores can be listed"));

/// False under `cargo test --all-targets`, which runs benchmarks too, unoptimised.
pub fn is_bench_run() -> bool {
    std::env::args().any(|argument| argument == "--bench")
}

pub fn pin_to_core(index: usize) {
    assert!(core_affinity::set_for_current(CORES[index % CORES.len()]));
}

/// Every policy, with settings under which a try is granted.
pub fn granting_policies() -> [(&'static str, Policy); 4] {
    let rate = Rate::per_second(PLENTY);
    let step = Rate::new(PLENTY / 1_000, Duration::from_millis(1));
    [
        ("Bursty", Bursty::new(rate).starting_full().into()),
        ("Bucket", Bucket::new(rate, PLENTY).into()),
        ("stepped Bucket", Bucket::new(step, PLENTY).stepped().into()),
        ("WarmingUp", WarmingUp::new(rate, Duration::from_secs(1)).into()),
    ]
}

/// A limiter of the same kind as `policy` that refuses for the next hour.
pub fn refusing_like(policy: Policy) -> Limiter {
    let rate = Rate::per_hour(1);
    let limiter = match policy {
        Policy::Bursty(_) => Limiter::new(Bursty::new(rate)),
        Policy::WarmingUp(warming) => Limiter::new(WarmingUp::new(rate, warming.period())),
        Policy::Bucket(bucket) if bucket.is_stepped() => {
            Limiter::new(Bucket::new(rate, 1).stepped())
        }
        _ => Limiter::new(Bucket::new(rate, 1)),
    };
    let limiter = limiter.unwrap();
    limiter.try_acquire(1).unwrap();
    limiter
}

pub fn granting_governor() -> DefaultDirectRateLimiter {
    governor::RateLimiter::direct(Quota::per_second(NonZeroU32::new(PLENTY as u32).unwrap()))
}

pub fn refusing_governor() -> DefaultDirectRateLimiter {
    let governor = governor::RateLimiter::direct(Quota::per_hour(NonZeroU32::MIN));
    governor.check().unwrap();
    governor
}

/// Guava's bursty algorithm as it is usually ported: two numbers and the OS clock under a mutex.
pub struct MutexLimiter {
    origin: Instant,
    interval: f64,
    max_stored: f64,
    /// The next free ticket in seconds, and the stored permits.
    state: Mutex<(f64, f64)>,
}

impl MutexLimiter {
    pub fn new(per_second: f64, max_stored: f64) -> Self {
        Self {
            origin: Instant::now(),
            interval: per_second.recip(),
            max_stored,
            state: Mutex::new((0.0, max_stored)),
        }
    }

    pub fn granting() -> Self {
        Self::new(PLENTY as f64, PLENTY as f64)
    }

    pub fn refusing() -> Self {
        let limiter = Self::new(1.0 / 3_600.0, 0.0);
        assert!(limiter.try_acquire(1));
        limiter
    }

    pub fn try_acquire(&self, permits: u64) -> bool {
        self.try_acquire_at(permits, || self.origin.elapsed())
    }

    pub fn try_acquire_at(&self, permits: u64, clock: impl Fn() -> Duration) -> bool {
        let (ticket, stored) = &mut *self.state.lock().unwrap();
        let now = clock().as_secs_f64();
        if *ticket > now {
            return false;
        }
        let saved = (*stored + (now - *ticket) / self.interval).min(self.max_stored);
        let spent = saved.min(permits as f64);
        *ticket = now + (permits as f64 - spent) * self.interval;
        *stored = saved - spent;
        true
    }
}

/// A sliding window as it is usually written: the time of every permit, under a mutex.
pub struct MutexLog {
    rate: Rate,
    times: Mutex<VecDeque<Instant>>,
}

impl MutexLog {
    pub fn new(rate: Rate) -> Self {
        Self { rate, times: Mutex::default() }
    }

    pub fn try_acquire(&self) -> bool {
        let (mut times, now) = (self.times.lock().unwrap(), Instant::now());
        while times.front().is_some_and(|&time| now - time >= self.rate.period()) {
            times.pop_front();
        }
        let has_room = Some(times.len() as u64) < self.rate.permits();
        times.extend(has_room.then_some(now));
        has_room
    }
}

/// The least that a shared limiter can do per grant: one clock read and one CAS.
#[derive(Default)]
pub struct Floor {
    clock: quanta::Clock,
    word: AtomicU64,
}

impl Floor {
    #[inline]
    pub fn read_clock(&self) -> u64 {
        self.clock.raw()
    }

    #[inline]
    pub fn read_clock_and_swap(&self) -> bool {
        let old = self.word.load(Relaxed);
        let new = self.read_clock();
        (self.word.compare_exchange(old, new, Relaxed, Relaxed)).is_ok()
    }
}
