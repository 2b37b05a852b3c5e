//! The public type.

use std::fmt;
use std::time::Duration;

use super::bucket::ShardedBucket;
use crate::account::{Account, Status};
use crate::error::{ConfigError, Denied};
use crate::flavors::Snapshot;
use crate::limit::{Limit, one_account, single_verbs, verbs};
use crate::policy::{Bucket, Policy, Rate};
use crate::time::Clock;

/// A [`Bucket`] for limits of millions per second that many cores hit at once.
///
/// Each thread spends from its own shard of permits, with no clock read and no shared write, and
/// refills that in batches from a central bucket. There is nothing to tune.
///
/// The shards are set aside from the capacity, so the bucket's envelope holds exactly. It differs from
/// a [`Limiter`](crate::Limiter) in two ways:
///
/// - Up to 1/16 of the capacity can be out of a caller's reach, such as in an idle thread's shard.
///   `cap_available` forfeits what other threads' shards hold.
/// - From 3.2 million a second, a thread that was refused is refused for 10 µs, and then draws
///   what was earned meanwhile.
///
/// A stepped bucket, or a capacity under 512, differs in neither.
///
/// ```
/// use nextfree::{Bucket, Rate, Sharded};
///
/// let packets = Sharded::new(Bucket::new(Rate::per_second(50_000_000), 1_000_000))?;
/// std::thread::scope(|scope| {
///     for _ in 0..4 {
///         scope.spawn(|| assert!((0..1_000).all(|_| packets.try_acquire(1).is_ok())));
///     }
/// });
/// # Ok::<(), nextfree::ConfigError>(())
/// ```
pub struct Sharded {
    bucket: ShardedBucket,
}

impl Sharded {
    /// A sharded bucket on [`Clock::system`].
    ///
    /// # Errors
    /// If a setting is out of range.
    pub fn new(bucket: Bucket) -> Result<Self, ConfigError> {
        Self::with_clock(bucket, Clock::system())
    }

    /// A sharded bucket on `clock`.
    ///
    /// # Errors
    /// If a setting is out of range.
    pub fn with_clock(bucket: Bucket, clock: impl Into<Clock>) -> Result<Self, ConfigError> {
        Ok(Self { bucket: ShardedBucket::new(bucket, clock.into())? })
    }

    verbs!(&);
    single_verbs!(bucket &);

    /// [`Limiter::snapshot`](crate::Limiter::snapshot). What other threads' shards hold counts as used.
    #[must_use]
    pub fn snapshot(&self) -> Snapshot {
        self.bucket.change(false, |central| central.snapshot())
    }

    /// [`Limiter::restore`](crate::Limiter::restore), from a snapshot of either type.
    ///
    /// # Errors
    /// If the snapshot is damaged, or has settings that can't change to these. Nothing changes.
    pub fn restore(&self, snapshot: &Snapshot) -> Result<(), ConfigError> {
        snapshot.check_for(self.policy().into())?;
        self.bucket.change(true, |central| central.restore(snapshot))
    }

    /// The current rate.
    pub fn rate(&self) -> Rate {
        self.policy().rate()
    }

    /// The current settings.
    pub fn policy(&self) -> Bucket {
        match self.bucket.central.policy() {
            Policy::Bucket(bucket) => bucket,
            _ => unreachable!("the kind of policy never changes"),
        }
    }

    /// Changes the rate while in use, as [`Limiter::set_rate`](crate::Limiter::set_rate) does.
    ///
    /// # Errors
    /// If the rate is out of range, or has another period than a stepped bucket's. Nothing changes.
    pub fn set_rate(&self, rate: Rate) -> Result<(), ConfigError> {
        self.bucket.change(false, |central| central.change(|policy| policy.with_rate(rate)))
    }

    /// Changes the rate and the capacity together, as [`Limiter::reconfigure`](crate::Limiter::reconfigure) does.
    ///
    /// # Errors
    /// If a setting is out of range, or is one that can't change. Nothing changes.
    pub fn reconfigure(&self, bucket: Bucket) -> Result<(), ConfigError> {
        self.bucket.change(false, |central| central.change(|_| bucket.into()))
    }
}

impl Limit for Sharded {
    one_account!(bucket);
}

impl fmt::Debug for Sharded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bucket = self.policy();
        f.debug_struct("Sharded")
            .field("rate", &bucket.rate())
            .field("capacity", &bucket.capacity())
            .field("available", &self.available())
            .finish()
    }
}
