//! The rate that each library really grants to a greedy caller, on a simulated clock.

use std::num::NonZeroU32;
use std::time::Duration;

use governor::clock::FakeRelativeClock;
use nextfree::{Limiter, ManualClock, Sharded};

use crate::contenders::Limit;

/// Tries for some permits at the simulated time.
type Take = Box<dyn Fn(u32) -> bool>;
/// `None` if the library can't express the limit.
type Build = fn(Limit, ManualClock) -> Option<Take>;

/// Requests' worth of time to simulate.
const REQUESTS: u32 = 200_000;

/// A name, permits per period, and the permits in one request.
pub const RATES: [(&str, u32, Duration, u32); 7] = [
    ("5/min", 5, Duration::from_secs(60), 1),
    ("3/s", 3, Duration::from_secs(1), 1),
    ("80,000/s", 80, Duration::from_millis(1), 1),
    ("7M/s", 7_000, Duration::from_millis(1), 1),
    ("300 MB/s", 300_000, Duration::from_millis(1), 1_500),
    ("1.25 GB/s", 1_250_000, Duration::from_millis(1), 1_500),
    ("10 GB/s", 10_000_000, Duration::from_millis(1), 65_536),
];

struct Simulated(ManualClock);

impl ratelimit::Clock for Simulated {
    fn elapsed(&self) -> Duration {
        self.0.now()
    }
}

/// In seconds since 1970, as gardal's own clocks are.
impl gardal::Clock for Simulated {
    fn datum(&self) -> f64 {
        1.8e9
    }

    fn now(&self) -> f64 {
        self.datum() + self.0.now().as_secs_f64()
    }
}

pub const LIBRARIES: [(&str, Build); 8] = [
    ("nextfree Limiter", |limit, clock| {
        let it = Limiter::with_clock(limit.bucket(), clock).ok()?;
        Some(Box::new(move |n| it.try_acquire(n.into()).is_ok()))
    }),
    ("nextfree Sharded", |limit, clock| {
        let it = Sharded::with_clock(limit.bucket(), clock).ok()?;
        Some(Box::new(move |n| it.try_acquire(n.into()).is_ok()))
    }),
    ("governor", |limit, clock| {
        let (fake, told) = (FakeRelativeClock::default(), std::cell::Cell::new(Duration::ZERO));
        let it = governor::RateLimiter::direct_with_clock(limit.governor()?, fake.clone());
        Some(Box::new(move |n| {
            fake.advance(clock.now() - told.replace(clock.now()));
            it.check_n(NonZeroU32::new(n).unwrap()).unwrap().is_ok()
        }))
    }),
    ("ratelimit", |limit, clock| {
        let it = limit.ratelimit(Simulated(clock));
        Some(Box::new(move |n| it.try_wait_n(n.into()).is_ok()))
    }),
    ("better-bucket", |limit, clock| {
        let it = better_bucket::BucketCore::new(limit.better_bucket(), Duration::ZERO);
        Some(Box::new(move |n| it.try_acquire_at(n, clock.now())))
    }),
    ("gardal", |limit, clock| {
        let it = gardal::TokenBucket::with_clock(limit.gardal()?, Simulated(clock));
        Some(Box::new(move |n| it.consume(NonZeroU32::new(n).unwrap()).is_some()))
    }),
    ("leaky-bucket", |limit, _| {
        let it = limit.leaky_bucket();
        Some(Box::new(move |n| it.try_acquire(n as usize)))
    }),
    ("Guava under a mutex", |limit, clock| {
        let it = limit.mutex();
        Some(Box::new(move |n| it.try_acquire_at(n.into(), || clock.now())))
    }),
];

/// How far the granted rate is from the one asked for, in percent, after the first burst.
#[tokio::main(flavor = "current_thread", start_paused = true)]
pub async fn error(build: Build, permits: u32, period: Duration, weight: u32) -> Option<f64> {
    let clock = ManualClock::new();
    let take = build(Limit { permits, period, capacity: 2 * permits }, clock.clone())?;
    let drain = || (0..).take_while(|_| take(weight)).count();
    drain();
    // Whole periods, so that a library that refills in steps is not cut short.
    let periods = (u64::from(REQUESTS) * u64::from(weight)).div_ceil(permits.into()) as u32;
    let mut granted = 0;
    for _ in 0..periods {
        for hundredths in [13, 37, 50] {
            clock.advance(period * hundredths / 100);
            // leaky-bucket reads tokio's clock.
            tokio::time::advance(period * hundredths / 100).await;
            granted += drain();
        }
    }
    let asked = f64::from(periods) * f64::from(permits);
    Some((granted as f64 * f64::from(weight) / asked - 1.0) * 100.0)
}
