//! The policies that refill at a rate, and `Policy`, which is any of them or a window.

use std::time::Duration;

use super::float::Float;
use super::rate::Rate;
use super::window::Window;

/// Guava's default limiter: an even rate, with idle time saved up for a burst.
///
/// It starts empty. A request of any size is granted as soon as earlier ones are paid for, and
/// **the next caller** waits for it. Where strangers choose the size, use a [`Bucket`].
///
/// ```
/// use nextfree::{Bursty, Limiter, ManualClock, Rate};
/// use std::time::Duration;
///
/// let limiter = Limiter::with_clock(Bursty::new(Rate::per_second(5)), ManualClock::new())?;
/// assert_eq!(limiter.acquire(10), Duration::ZERO);
/// assert_eq!(limiter.acquire(1), Duration::from_secs(2));
/// # Ok::<(), nextfree::ConfigError>(())
/// ```
#[doc(alias = "SmoothBursty")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bursty {
    rate: Rate,
    max_burst: Duration,
    starts_full: bool,
}

impl Bursty {
    /// Grants `rate`, saves up to one second of it, and starts empty.
    #[doc(alias = "create")]
    pub const fn new(rate: Rate) -> Self {
        Self { rate, max_burst: Duration::from_secs(1), starts_full: false }
    }

    /// Sets how much idle time is saved, up to 4 years. Zero spaces all permits evenly.
    #[doc(alias = "maxBurstSeconds")]
    #[must_use]
    pub const fn max_burst(self, max_burst: Duration) -> Self {
        Self { max_burst, ..self }
    }

    /// Starts with the whole burst saved.
    #[must_use]
    pub const fn starting_full(mut self) -> Self {
        self.starts_full = true;
        self
    }

    /// The rate.
    pub const fn rate(self) -> Rate {
        self.rate
    }

    /// How much idle time is saved.
    pub const fn get_max_burst(self) -> Duration {
        self.max_burst
    }

    /// Whether it starts with the whole burst saved.
    pub const fn starts_full(self) -> bool {
        self.starts_full
    }
}

/// Guava's warming-up limiter: slow after idling, and at the full rate after a period of use.
///
/// It starts cold, never bursts, and has at most one permit available. As with [`Bursty`], a
/// request of any size is granted and **the next caller** waits for it.
///
/// Only steady demand warms it, because any time in which a permit is ready counts as idle. At
/// 10/s with a period of 500 ms, one `try_acquire` every 120 ms never does: each refusal is
/// followed by enough idle time to undo the last grant. Guava behaves the same. Callers that wait
/// with `acquire` leave no such gaps.
///
/// ```
/// use nextfree::{Limiter, ManualClock, Rate, WarmingUp};
/// use std::time::Duration;
///
/// let policy = WarmingUp::new(Rate::per_second(2), Duration::from_secs(4));
/// let limiter = Limiter::with_clock(policy, ManualClock::new())?;
/// let waits = [(); 7].map(|()| limiter.acquire(1).as_millis());
/// assert_eq!(waits, [0, 1375, 1125, 875, 625, 500, 500]);
/// # Ok::<(), nextfree::ConfigError>(())
/// ```
#[doc(alias = "SmoothWarmingUp")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WarmingUp {
    rate: Rate,
    period: Duration,
    cold_factor: Float,
}

impl WarmingUp {
    /// Reaches `rate` after `period` of use, and is cold again after `period` of idling.
    ///
    /// The period may be up to 4 years. Zero spaces all permits evenly.
    #[doc(alias = "create")]
    pub const fn new(rate: Rate, period: Duration) -> Self {
        Self { rate, period, cold_factor: Float::new(3.0) }
    }

    /// Sets how many times slower it is when cold: at least 1, and 3 by default.
    #[doc(alias = "coldFactor")]
    #[must_use]
    pub const fn cold_factor(mut self, cold_factor: f64) -> Self {
        self.cold_factor = Float::new(cold_factor);
        self
    }

    /// The rate when warm.
    pub const fn rate(self) -> Rate {
        self.rate
    }

    /// The warm-up period.
    #[doc(alias = "warmupPeriod")]
    pub const fn period(self) -> Duration {
        self.period
    }

    /// How many times slower it is when cold.
    pub const fn get_cold_factor(self) -> f64 {
        self.cold_factor.get()
    }
}

/// A token bucket, as in `juju/ratelimit` and Go's `x/time/rate`.
///
/// It starts full, and **the caller** waits until its own permits are there. A try for more than
/// the capacity is always refused, which makes this the policy for sizes that strangers choose.
///
/// ```
/// use nextfree::{Bucket, Limiter, ManualClock, Rate};
/// use std::time::Duration;
///
/// let limiter = Limiter::with_clock(Bucket::new(Rate::per_second(5), 10), ManualClock::new())?;
/// assert_eq!(limiter.acquire(10), Duration::ZERO);
/// assert_eq!(limiter.acquire(1), Duration::from_millis(200));
/// # Ok::<(), nextfree::ConfigError>(())
/// ```
#[doc(alias = "TokenBucket", alias = "Quota")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bucket {
    rate: Rate,
    capacity: u64,
    starting_permits: u64,
    stepped: bool,
}

impl Bucket {
    /// Holds up to `capacity` permits and refills continuously at `rate`.
    ///
    /// The capacity is at least 1, and at most what the rate earns in 4 years.
    #[doc(alias = "NewBucketWithRate")]
    pub const fn new(rate: Rate, capacity: u64) -> Self {
        Self { rate, capacity, starting_permits: capacity, stepped: false }
    }

    /// Starts with `permits`, at most the capacity, instead of full.
    #[must_use]
    pub const fn starting_with(mut self, permits: u64) -> Self {
        self.starting_permits = permits;
        self
    }

    /// Refills in steps: all the rate's permits at each multiple of its period since creation.
    ///
    /// What doesn't fit is lost, so a capacity below the step keeps tries below the stated rate.
    ///
    /// ```
    /// use nextfree::{Bucket, Limiter, ManualClock, Rate};
    /// use std::time::Duration;
    ///
    /// let policy = Bucket::new(Rate::per_minute(100), 100).stepped();
    /// let limiter = Limiter::with_clock(policy, ManualClock::new())?;
    /// assert_eq!(limiter.try_acquire_up_to(1_000), 100);
    /// assert_eq!(limiter.wait_time(1), Duration::from_secs(60));
    /// # Ok::<(), nextfree::ConfigError>(())
    /// ```
    #[doc(alias = "NewBucket", alias = "NewBucketWithQuantum")]
    #[must_use]
    pub const fn stepped(mut self) -> Self {
        self.stepped = true;
        self
    }

    pub(crate) fn with_rate(self, rate: Rate) -> Self {
        Self { rate, ..self }
    }

    /// The rate of refill.
    pub const fn rate(self) -> Rate {
        self.rate
    }

    /// The most permits that it holds.
    #[doc(alias = "Capacity")]
    pub const fn capacity(self) -> u64 {
        self.capacity
    }

    /// The permits that it starts with.
    pub const fn starting_permits(self) -> u64 {
        self.starting_permits
    }

    /// Whether it refills in steps.
    pub const fn is_stepped(self) -> bool {
        self.stepped
    }
}

/// Any of the policies. Each converts into this with `into()`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Policy {
    /// An even rate, with idle time saved up for a burst.
    Bursty(Bursty),
    /// Slow after idling, and at the full rate after a period of use.
    WarmingUp(WarmingUp),
    /// A token bucket, continuous or stepped.
    Bucket(Bucket),
    /// At most so many in a period, sliding or fixed.
    Window(Window),
    /// See [`Policy::CLOSED`].
    Closed,
}

/// Which arithmetic a policy needs. It can't change on a running limiter.
///
/// The checksum of a table's snapshot and the Redis script depend on this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Algorithm {
    Bursty,
    WarmingUp,
    Bucket,
    SteppedBucket,
    FixedWindow,
    SlidingWindow,
}

impl Algorithm {
    /// Whether its permits come all at once, at the start of each period.
    #[inline(always)]
    pub(crate) fn has_steps(self) -> bool {
        matches!(self, Self::SteppedBucket | Self::FixedWindow)
    }

    pub(crate) fn is_window(self) -> bool {
        matches!(self, Self::FixedWindow | Self::SlidingWindow)
    }
}

impl Policy {
    /// A key's own policy that refuses everything, as a stop does, and leaves its use as it is.
    pub const CLOSED: Self = Self::Closed;

    /// The policy's rate.
    pub const fn rate(self) -> Rate {
        match self {
            Self::Bursty(bursty) => bursty.rate,
            Self::WarmingUp(warming) => warming.rate,
            Self::Bucket(bucket) => bucket.rate,
            Self::Window(window) => window.rate,
            Self::Closed => Rate::per_second(0),
        }
    }

    pub(crate) fn with_rate(self, rate: Rate) -> Self {
        match self {
            Self::Bursty(bursty) => Bursty { rate, ..bursty }.into(),
            Self::WarmingUp(warming) => WarmingUp { rate, ..warming }.into(),
            Self::Bucket(bucket) => bucket.with_rate(rate).into(),
            Self::Window(mut window) => {
                window.rate = rate;
                window.into()
            }
            Self::Closed => self,
        }
    }

    /// All of it, in numbers that are quick to compare and that no release changes. Only the last
    /// can be of a float that text may not give back exactly.
    #[cfg(feature = "keyed")]
    #[inline(always)]
    pub(crate) fn numbers(&self) -> [u64; 5] {
        let parts = |span: Duration| (span.as_secs(), u64::from(span.subsec_nanos()));
        let (rate, is_full, (size, detail)) = match self {
            Self::Bucket(it) => (it.rate, false, (it.capacity, it.starting_permits)),
            Self::Window(it) => (it.rate, false, parts(it.get_offset())),
            Self::Bursty(it) => (it.rate, it.starts_full, parts(it.max_burst)),
            Self::WarmingUp(it) => {
                (it.rate, false, (crate::time::nanos(it.period), it.get_cold_factor().to_bits()))
            }
            Self::Closed => return [u64::MAX; 5],
        };
        let (seconds, subsec_nanos) = parts(rate.period());
        let flags = u64::from(is_full) << 8 | u64::from(rate.permits().is_none()) << 9;
        let permits = rate.permits().unwrap_or_else(|| rate.as_per_second().to_bits());
        [self.algorithm() as u64 | flags | subsec_nanos << 32, permits, seconds, size, detail]
    }

    #[inline]
    pub(crate) fn algorithm(self) -> Algorithm {
        match self {
            Self::Bursty(_) => Algorithm::Bursty,
            Self::WarmingUp(_) => Algorithm::WarmingUp,
            Self::Bucket(bucket) if bucket.stepped => Algorithm::SteppedBucket,
            Self::Bucket(_) | Self::Closed => Algorithm::Bucket,
            Self::Window(window) if window.is_sliding() => Algorithm::SlidingWindow,
            Self::Window(_) => Algorithm::FixedWindow,
        }
    }
}

/// A [`Bucket`] that holds the permits of one period.
impl From<Rate> for Policy {
    fn from(rate: Rate) -> Self {
        let permits = rate.permits().unwrap_or(rate.as_per_second().ceil() as u64);
        Bucket::new(rate, permits.max(1)).into()
    }
}

impl From<Bursty> for Policy {
    fn from(policy: Bursty) -> Self {
        Self::Bursty(policy)
    }
}

impl From<WarmingUp> for Policy {
    fn from(policy: WarmingUp) -> Self {
        Self::WarmingUp(policy)
    }
}

impl From<Bucket> for Policy {
    fn from(policy: Bucket) -> Self {
        Self::Bucket(policy)
    }
}

impl From<Window> for Policy {
    fn from(policy: Window) -> Self {
        Self::Window(policy)
    }
}

#[cfg(all(test, not(nextfree_loom)))]
mod tests {
    use std::collections::HashSet;
    use std::hash::{BuildHasher, RandomState};

    use super::*;

    const ODD: [f64; 8] = [f64::NAN, -f64::NAN, 0.0, -0.0, -1.0, 1.5, 3.0, f64::INFINITY];
    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn every_policy_equals_itself_and_equal_ones_hash_alike() {
        let mut policies = Vec::<Policy>::new();
        for rate in ODD.map(Rate::per_second_f64) {
            policies
                .extend(ODD.map(|it| Policy::from(WarmingUp::new(rate, SECOND).cold_factor(it))));
            policies.push(Bursty::new(rate).into());
            policies.push(Bucket::new(rate, 1).into());
            policies.push(Window::sliding(rate).into());
            policies.push(Window::fixed(rate).into());
        }
        let (hasher, set) = (RandomState::new(), HashSet::<_>::from_iter(policies.clone()));
        // Only the rates 0.0 and -0.0 are the same.
        assert_eq!(set.len(), (ODD.len() - 1) * (ODD.len() + 4));
        for a in &policies {
            assert!(set.contains(a), "{a:?}");
            for b in policies.iter().filter(|&b| a == b) {
                assert_eq!(hasher.hash_one(a), hasher.hash_one(b), "{a:?}");
            }
        }
    }

    #[test]
    fn a_rate_is_the_same_key_however_it_was_made() {
        let rates = HashSet::from([Rate::per_second(3), Rate::UNLIMITED]);
        assert!(rates.contains(&Rate::per_second_f64(3.0)));
        assert!(rates.contains(&Rate::per_second_f64(f64::INFINITY)));
        assert!(!rates.contains(&Rate::per_minute(180)));
    }
}
