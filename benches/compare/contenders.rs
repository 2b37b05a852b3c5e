//! Each library, set up for a load and asked for one permit at a time.

use std::hint::black_box;
use std::num::NonZeroU32;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use governor::Quota;
use nextfree::{Bucket, Bursty, Clock, Limiter, Policy, Rate, Sharded, WarmingUp, Window};
use nextfree_benches::race::{ROUND, Round, round, together};
use nextfree_benches::{Floor, MutexLimiter, MutexLog, PLENTY};

const MILLISECOND: Duration = Duration::from_millis(1);

/// `permits` in each `period`, in a bucket of `capacity` that starts full.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub permits: u32,
    pub period: Duration,
    pub capacity: u32,
}

impl Limit {
    pub const GRANTING: Self =
        Self { permits: PLENTY as u32 / 1_000, period: MILLISECOND, capacity: 4 * PLENTY as u32 };
    pub const REFUSING: Self =
        Self { permits: 1, period: Duration::from_secs(3_600), capacity: 1_024 };

    /// About `per_second`, with two milliseconds of burst.
    pub fn near(per_second: f64) -> Self {
        let permits = (per_second / 1_000.0) as u32;
        Self { permits, period: MILLISECOND, capacity: 2 * permits }
    }

    pub fn rate(self) -> Rate {
        Rate::new(self.permits.into(), self.period)
    }

    pub fn bucket(self) -> Bucket {
        Bucket::new(self.rate(), self.capacity.into())
    }

    /// The same rate over two periods, or the capacity in one if that is more.
    fn window(self) -> Rate {
        match self.period > MILLISECOND {
            true => Rate::new(self.capacity.into(), self.period),
            false => Rate::new(2 * u64::from(self.permits), 2 * self.period),
        }
    }

    fn burst(self) -> Duration {
        self.period * self.capacity / self.permits
    }

    pub fn governor(self) -> Option<Quota> {
        Some(
            Quota::with_period(self.period / self.permits)?
                .allow_burst(NonZeroU32::new(self.capacity)?),
        )
    }

    pub fn ratelimit<C: ratelimit::Clock>(self, clock: C) -> ratelimit::Ratelimiter<C> {
        let builder =
            ratelimit::Builder::with_clock(self.permits.into(), clock).period(self.period);
        let capacity = self.capacity.into();
        builder.max_tokens(capacity).initial_available(capacity).build().unwrap()
    }

    pub fn better_bucket(self) -> better_bucket::BucketConfig {
        better_bucket::BucketConfig::new(self.capacity, self.permits, self.period, self.capacity)
            .unwrap()
    }

    pub fn gardal(self) -> Option<gardal::Limit> {
        let per = |seconds: u128| {
            let permits =
                u128::from(self.permits) * seconds * 1_000_000_000 / self.period.as_nanos();
            NonZeroU32::new(permits.try_into().ok()?)
        };
        let limit = match self.period.as_secs() {
            0 | 1 => gardal::Limit::per_second(per(1)?),
            _ => gardal::Limit::per_hour(per(3_600)?),
        };
        Some(limit.with_burst(NonZeroU32::new(self.capacity)?))
    }

    pub fn leaky_bucket(self) -> leaky_bucket::RateLimiter {
        let (capacity, mut builder) =
            (self.capacity as usize, leaky_bucket::RateLimiter::builder());
        builder
            .max(capacity)
            .initial(capacity)
            .refill(self.permits as usize)
            .interval(self.period)
            .build()
    }

    /// It counts whole permits per second, so it refuses by having no refill.
    pub fn ratelock(self) -> ratelock::RateLimiter<ratelock::StdClock> {
        ratelock::RateLimiter::new(self.capacity.into(), self.rate().as_per_second() as u64)
    }

    pub fn mutex(self) -> MutexLimiter {
        MutexLimiter::new(self.rate().as_per_second(), self.capacity.into())
    }
}

pub trait Contender {
    fn name(&self) -> &'static str;
    fn round(&self, limit: Limit, threads: usize) -> Round;
    /// The nanoseconds of each granted call, with one clock read included, sorted.
    fn latencies(&self, threads: usize) -> Vec<u64>;
}

struct Entry<Build, Take>(&'static str, Build, Take);

impl<S: Sync, Build: Fn(Limit) -> S, Take: Fn(&S) -> bool + Sync> Contender for Entry<Build, Take> {
    fn name(&self) -> &'static str {
        self.0
    }

    fn round(&self, limit: Limit, threads: usize) -> Round {
        let (subject, take) = (Box::new((self.1)(limit)), &self.2);
        if limit.period == Limit::REFUSING.period {
            (0..=limit.capacity).for_each(|_| _ = take(&subject));
        }
        round(threads, &*subject, |subject, _| take(subject))
    }

    fn latencies(&self, threads: usize) -> Vec<u64> {
        let (subject, take, clock) = ((self.1)(Limit::GRANTING), &self.2, quanta::Clock::new());
        let name = self.0;
        // Filled first, so that no page fault is timed and the threads start together.
        let buffers: Vec<_> = (0..threads).map(|_| Mutex::new(vec![1; 10_000_000])).collect();
        let sample = |index: usize, start: Instant| {
            let mut counts = std::mem::take(&mut *buffers[index].lock().unwrap());
            let (mut taken, mut refused) = (0, 0);
            for chunk in counts.chunks_mut(1_000).take_while(|_| start.elapsed() < ROUND) {
                let mut before = clock.raw();
                for count in chunk.iter_mut() {
                    refused += usize::from(!take(black_box(&subject)));
                    let after = clock.raw();
                    (*count, before) = (after.saturating_sub(before), after);
                }
                taken += chunk.len();
            }
            // The same share as in a round of grants.
            assert!(refused <= taken / 10_000, "{name}: {refused} refusals among the grants");
            counts.truncate(taken);
            counts
        };
        let mut counts = together(threads, sample).concat();
        counts.sort_unstable();
        counts.into_iter().map(|count| clock.delta_as_nanos(0, count)).collect()
    }
}

fn entry<S: Sync>(
    name: &'static str,
    build: impl Fn(Limit) -> S + 'static,
    take: impl Fn(&S) -> bool + Sync + 'static,
) -> Box<dyn Contender> {
    Box::new(Entry(name, build, take))
}

fn ours(name: &'static str, policy: fn(Limit) -> Policy) -> Box<dyn Contender> {
    entry(name, move |limit| Limiter::new(policy(limit)).unwrap(), |it| it.try_acquire(1).is_ok())
}

/// Its batches are a share of the capacity, so it is timed with a small one too.
fn sharded(name: &'static str, most: u32) -> Box<dyn Contender> {
    let build = move |limit: Limit| {
        // It would use up the rate that is plenty for the others.
        let is_granting = limit.capacity == Limit::GRANTING.capacity;
        let rate = if is_granting { Rate::per_second(10_000_000_000) } else { limit.rate() };
        Sharded::new(Bucket::new(rate, limit.capacity.min(most).into())).unwrap()
    };
    entry(name, build, |it| it.try_acquire(1).is_ok())
}

pub const BASELINE: &str = "governor";

pub fn all() -> Vec<Box<dyn Contender>> {
    vec![
        sharded("nextfree Sharded", u32::MAX),
        sharded("nextfree Sharded, small", 100_000),
        ours("nextfree Bucket", |it| it.bucket().into()),
        ours("nextfree Bursty", |it| {
            Bursty::new(it.rate()).max_burst(it.burst()).starting_full().into()
        }),
        ours("nextfree stepped Bucket", |it| it.bucket().stepped().into()),
        ours("nextfree WarmingUp", |it| WarmingUp::new(it.rate(), MILLISECOND).into()),
        ours("nextfree fixed Window", |it| Window::fixed(it.window()).into()),
        ours("nextfree sliding Window", |it| Window::sliding(it.window()).into()),
        entry(
            BASELINE,
            |it| governor::RateLimiter::direct(it.governor().unwrap()),
            |it| it.check().is_ok(),
        ),
        entry(
            "ratelimit",
            |it| it.ratelimit(ratelimit::StdClock::new()),
            |it| it.try_wait().is_ok(),
        ),
        entry(
            "better-bucket",
            |it| better_bucket::Bucket::from_config(it.better_bucket()),
            |it| it.try_acquire(1),
        ),
        entry("ratelock", Limit::ratelock, |it| it.allow()),
        entry("gardal", full_gardal, |it| it.consume_one().is_some()),
        entry("leaky-bucket", Limit::leaky_bucket, |it| it.try_acquire(1)),
        entry("Guava under a mutex", Limit::mutex, |it| it.try_acquire(1)),
        entry("a log under a mutex", |it| MutexLog::new(it.window()), MutexLog::try_acquire),
    ]
}

/// Both on `std::time::Instant`, as on machines whose counter can't be used. governor comes last.
pub fn on_the_os_clock() -> Vec<Box<dyn Contender>> {
    let ours =
        |clock: fn() -> Clock| move |it: Limit| Limiter::with_clock(it.bucket(), clock()).unwrap();
    let governor = |it: Limit| {
        governor::RateLimiter::direct_with_clock(
            it.governor().unwrap(),
            governor::clock::MonotonicClock,
        )
    };
    vec![
        entry("nextfree Bucket, the default clock", ours(Clock::system), |it| {
            it.try_acquire(1).is_ok()
        }),
        entry("nextfree Bucket, the OS clock", ours(Clock::monotonic), |it| {
            it.try_acquire(1).is_ok()
        }),
        entry("governor, the OS clock", governor, |it| it.check().is_ok()),
    ]
}

/// On the fastest of its clocks that reads the time on each call.
fn full_gardal(
    limit: Limit,
) -> gardal::TokenBucket<gardal::PaddedAtomicStorage, gardal::QuantaClock> {
    let bucket = gardal::TokenBucket::with_clock(limit.gardal().unwrap(), gardal::QuantaClock);
    bucket.add_tokens(limit.capacity);
    bucket
}

/// Shares nothing, so its calls double on two threads only if those really run in parallel.
pub fn clock_read() -> Box<dyn Contender> {
    entry("a bare clock read", |_| Floor::default(), |it| it.read_clock() > 0)
}
