//! One limit, shared between threads.

use std::fmt;
use std::time::Duration;

use crate::account::{Account, Status};
use crate::error::{ConfigError, Denied};
use crate::flavors::{Single, Snapshot};
use crate::limit::{Limit, one_account, single_verbs, verbs};
use crate::policy::{Policy, Rate};
use crate::time::Clock;
use crate::wait::Grant;

/// A rate limiter. Share it by reference, `Arc` or `LazyLock`.
///
/// Taking permits that are at hand, and querying, never locks, allocates or panics. Asking for 0
/// permits succeeds at once and changes nothing.
///
/// | If the permits aren't there | Returns the wait | Sleeps |
/// |---|---|---|
/// | refuse | [`try_acquire`](Self::try_acquire) | |
/// | wait up to a limit | [`reserve_within`](Self::reserve_within) | [`acquire_within`](Self::acquire_within) |
/// | wait as long as it takes | [`reserve`](Self::reserve) | [`acquire`](Self::acquire) |
/// | queue, with a priority or a deadline | | [`request`](Self::request) |
///
/// ```
/// use nextfree::{Bucket, Limiter, Rate};
/// use std::sync::LazyLock;
///
/// static LOGINS: LazyLock<Limiter> =
///     LazyLock::new(|| Limiter::new(Bucket::new(Rate::per_hour(5), 2)).unwrap());
///
/// let granted = (0..10).filter(|_| LOGINS.try_acquire(1).is_ok()).count();
/// assert_eq!(granted, 2);
/// ```
#[doc(alias = "RateLimiter")]
pub struct Limiter {
    single: Single,
}

impl Limiter {
    /// A limiter on [`Clock::system`].
    ///
    /// # Errors
    /// If a setting is out of range.
    #[doc(alias = "create")]
    pub fn new(policy: impl Into<Policy>) -> Result<Self, ConfigError> {
        Self::with_clock(policy, Clock::system())
    }

    /// A limiter on `clock`.
    ///
    /// # Errors
    /// If a setting is out of range.
    #[doc(alias = "NewBucketWithClock", alias = "NewBucketWithRateAndClock")]
    #[doc(alias = "NewBucketWithQuantumAndClock")]
    pub fn with_clock(
        policy: impl Into<Policy>,
        clock: impl Into<Clock>,
    ) -> Result<Self, ConfigError> {
        Ok(Self { single: Single::new(policy.into(), clock.into())? })
    }

    verbs!(&);
    single_verbs!(single &);

    /// The permits of the [requests](Self::request) that it has granted after `grant`. Zero for a grant
    /// that wasn't charged to it.
    pub fn granted_since(&self, grant: &Grant) -> u64 {
        let charge = grant.first_charge(self.single.id());
        charge.map_or(0, |it| self.single.tally(0).wrapping_sub(it.tally))
    }

    /// Follows an upstream which said that it had `left` permits after the call of `grant`.
    ///
    /// That is [`cap_available`](Self::cap_available), less the requests that were granted since, which the
    /// upstream hadn't counted. It does nothing once the grant's window has ended.
    ///
    /// It errs on the safe side if calls overtake each other. On a sliding window it can't foresee the other
    /// programs' calls, and an [`Adaptive`](crate::Adaptive) does better.
    ///
    /// ```
    /// use nextfree::{Limiter, Rate, Window};
    ///
    /// let api = Limiter::new(Window::sliding(Rate::per_minute(60)))?;
    /// let (first, _in_flight) = (api.request(1).wait()?, api.request(7).wait()?);
    /// api.follow_remaining(&first, 39);
    /// assert_eq!(api.available(), 32);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn follow_remaining(&self, grant: &Grant, left: u64) {
        let charge = grant.first_charge(self.single.id());
        if charge.is_some_and(|mut it| !self.single.follow(&mut it.receipt).has_lapsed) {
            self.cap_available(left.saturating_sub(self.granted_since(grant)));
        }
    }

    /// What it has used, to [`restore`](Self::restore) after a restart.
    ///
    /// ```
    /// use nextfree::{Limiter, Rate, Window};
    ///
    /// let daily = Window::sliding(Rate::per_day(1_000));
    /// let (before, after) = (Limiter::new(daily)?, Limiter::new(daily)?);
    /// before.try_acquire(900)?;
    /// after.restore(&before.snapshot())?;
    /// assert_eq!(after.available(), 100);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub fn snapshot(&self) -> Snapshot {
        self.single.snapshot()
    }

    /// Takes over the use, the pause and the steps in `snapshot`, in place of its own.
    ///
    /// The time since then counts, by the wall clock, and a clock that went back earns nothing. If
    /// the settings differ, that is treated as a [`reconfigure`](Self::reconfigure) to this limiter's.
    ///
    /// A fixed window's snapshot from the future keeps it closed until the clock reaches that window, so that
    /// none opens twice. [`reset`](Self::reset) clears that.
    ///
    /// # Errors
    /// If the snapshot is damaged, or has settings that can't change to these. Nothing changes.
    pub fn restore(&self, snapshot: &Snapshot) -> Result<(), ConfigError> {
        self.single.restore(snapshot)
    }

    /// The current rate.
    #[doc(alias = "getRate", alias = "Rate")]
    pub fn rate(&self) -> Rate {
        self.policy().rate()
    }

    /// The current settings.
    #[doc(alias = "Capacity")]
    pub fn policy(&self) -> Policy {
        self.single.policy()
    }

    /// Changes the rate while in use.
    ///
    /// A [`Bucket`](crate::Bucket) keeps its balance in permits, be that a saving or a debt.
    /// `Bursty` and `WarmingUp` keep it as time, as Guava does, so theirs scales with the rate.
    /// Those who have called `reserve` keep the time that they were given.
    ///
    /// ```
    /// use nextfree::{Bucket, Limiter, ManualClock, Rate};
    ///
    /// let policy = Bucket::new(Rate::per_second(10), 100).starting_with(10);
    /// let limiter = Limiter::with_clock(policy, ManualClock::new())?;
    /// limiter.set_rate(Rate::per_second(30))?;
    /// assert_eq!(limiter.available(), 10);
    /// # Ok::<(), nextfree::ConfigError>(())
    /// ```
    ///
    /// # Errors
    /// If the rate is out of range, or has a period that can't change. Nothing changes.
    #[doc(alias = "setRate", alias = "SetLimit")]
    pub fn set_rate(&self, rate: Rate) -> Result<(), ConfigError> {
        self.single.change(|policy| policy.with_rate(rate))
    }

    /// Changes the rate and the burst together, in the way of [`set_rate`](Self::set_rate).
    ///
    /// A bucket keeps what it has used: a larger capacity adds the difference, and a smaller one
    /// takes it away, though never into debt. Use that a smaller one can't hold counts again after a
    /// raise, until the earlier policy would have earned it back, so no change earns anything. Only
    /// [`reset`](Self::reset) uses the new starting state.
    ///
    /// | Before | Change | After |
    /// |---|---|---|
    /// | 50 of 100 left | any other rate | 50 left |
    /// | none of 10 left | a capacity of 20 | 10 left |
    /// | 100 of 1,000 left | a capacity of 500 | none left, and no debt |
    /// | the same | to 500, and straight back | 100 left |
    ///
    /// A window keeps its count and its bookings, so after a cut it stays closed until it holds fewer than the new
    /// limit. A change to or from [`Rate::UNLIMITED`] forgives all of a bucket's use and debt, and a limiter that was
    /// built unlimited is then full, or warm.
    ///
    /// # Errors
    /// If a setting is out of range, or is one that can't change: the kind of policy, a stepped
    /// bucket's or a window's period, the offset, the warm-up period or the cold factor. Nothing changes.
    #[doc(alias = "SetBurst")]
    pub fn reconfigure(&self, policy: impl Into<Policy>) -> Result<(), ConfigError> {
        let policy = policy.into();
        self.single.change(|_| policy)
    }
}

impl Limit for Limiter {
    one_account!(single);
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limiter")
            .field("policy", &self.policy())
            .field("available", &self.available())
            .finish()
    }
}
