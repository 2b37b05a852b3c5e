//! A bucket that many cores can take from without sharing a cache line.

mod stock;

use std::cell::Cell;
use std::fmt;
use std::num::NonZero;
use std::sync::LazyLock;

use crossbeam_utils::CachePadded;

use self::stock::Stock;
use crate::account::Account;
use crate::atomic::Word;
use crate::error::check_change;
use crate::{Bucket, Clock, ConfigError, Denied, Limiter, Rate};

/// The stocks hold at most one part in this many of the capacity. After idling they may be empty,
/// and then all in flight, which costs a burst two such parts.
const PARTS: u64 = 32;
/// A smaller batch would cost more to move than it saves.
const SMALLEST_BATCH: u64 = 8;

/// Twice the cores, so that a thread soon finds a stock to itself. The floor is for a program that
/// pins the asking thread first.
static MOST_STOCKS: LazyLock<u64> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    (2 * cores as u64).clamp(8, 256).next_power_of_two()
});

crate::sync::thread_local! {
    /// Which stock this thread uses. It moves on whenever it meets another thread there.
    static SEAT: Cell<usize> = const { Cell::new(0) };
}

/// A [`Bucket`] for limits of millions per second that many cores hit at once.
///
/// Each thread spends from its own stock of permits, with no clock read and no shared write, and
/// restocks in batches from a central bucket. There is nothing to tune.
///
/// The stocks are set aside from the capacity, so the bucket's envelope holds exactly, and
/// any thread can reach any stock. The price is at most 1/16 of the capacity:
///
/// - After idling, a burst gets between 15/16 of the capacity and all of it.
/// - One request can be up to 15/16 of the capacity. A larger one may never be granted.
/// - A nearly empty bucket can refuse a call while another thread is moving the last permits.
///
/// A stepped bucket, or a capacity under 512, behaves exactly like [`Limiter`].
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
    central: Limiter,
    /// A power of two of them, or none.
    stocks: Box<[CachePadded<Stock>]>,
    /// The most permits in one stock.
    batch: u64,
    /// As given: only the central bucket knows the current rate.
    bucket: Bucket,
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
        crate::error::check(bucket.into())?;
        let share = bucket.capacity() / PARTS;
        let count = share / SMALLEST_BATCH;
        if count < 2 || bucket.is_stepped() {
            let central = Limiter::with_clock(bucket, clock)?;
            return Ok(Self { central, stocks: Box::default(), batch: 0, bucket });
        }
        let count = (1 << count.ilog2()).min(*MOST_STOCKS);
        let batch = share / count;
        let capacity = bucket.capacity() - count * batch;
        let central_permits = bucket.starting_permits().min(capacity);
        let stocked = bucket.starting_permits() - central_permits;
        let stock = |index| Stock::new(stocked.saturating_sub(index * batch).min(batch)).into();
        let central = Bucket::new(bucket.rate(), capacity).starting_with(central_permits);
        let central = Limiter::with_clock(central, clock)?;
        Ok(Self { central, stocks: (0..count).map(stock).collect(), batch, bucket })
    }

    /// Takes `permits` if that needs no wait.
    ///
    /// # Errors
    /// [`Denied`], which says when to try again.
    #[inline]
    pub fn try_acquire(&self, permits: u64) -> Result<(), Denied> {
        match self.own_stock().map(|stock| stock.spend(permits)) {
            Some(Some(true)) => return Ok(()),
            Some(None) => SEAT.with(|seat| seat.set(seat.get().wrapping_add(1))),
            Some(Some(false)) | None => {}
        }
        self.try_elsewhere(permits)
    }

    /// How many single permits can be had now, in all the stocks and the central bucket.
    #[must_use]
    pub fn available(&self) -> i64 {
        self.central.available().saturating_add_unsigned(self.stocked())
    }

    /// Gives back `permits` that were taken and not used, never beyond full.
    pub fn refund(&self, permits: u64) {
        let rest = self.own_stock().map_or(permits, |stock| stock.put_back(permits, self.batch));
        if rest > 0 {
            self.central.refund(rest);
        }
    }

    /// The current rate.
    pub fn rate(&self) -> Rate {
        self.central.rate()
    }

    /// Changes the rate while in use, as [`Limiter::set_rate`] does.
    ///
    /// # Errors
    /// If the rate is out of range, or has another period than a stepped bucket's. Nothing changes.
    pub fn set_rate(&self, rate: Rate) -> Result<(), ConfigError> {
        check_change(self.bucket.into(), crate::Policy::from(self.bucket).with_rate(rate))?;
        if rate != self.rate() {
            // Stocked permits become time again, so that they scale with the rate.
            self.gather(u64::MAX);
        }
        self.central.set_rate(rate)
    }

    #[inline(always)]
    fn own_stock(&self) -> Option<&Stock> {
        let seat = SEAT.with(Cell::get) & self.stocks.len().wrapping_sub(1);
        self.stocks.get(seat).map(|stock| &**stock)
    }

    fn stocked(&self) -> u64 {
        self.stocks.iter().map(|stock| stock.permits()).sum()
    }

    #[inline(never)]
    fn try_elsewhere(&self, permits: u64) -> Result<(), Denied> {
        let Some(stock) = self.own_stock().filter(|_| permits > 0) else {
            return self.central.try_acquire(permits);
        };
        match self.try_central(stock, permits) {
            Err(denied) if self.stocked() > 0 => self.try_gathering(stock, permits, denied),
            answer => answer,
        }
    }

    #[inline(always)]
    fn try_central(&self, stock: &Stock, permits: u64) -> Result<(), Denied> {
        self.central.try_acquire(permits).inspect(|()| self.restock(stock))
    }

    /// After the central bucket has `denied` the permits, makes them up from the stocks.
    #[inline(never)]
    fn try_gathering(&self, stock: &Stock, permits: u64, denied: Denied) -> Result<(), Denied> {
        if denied.retry_after().is_none() {
            return Err(denied);
        }
        loop {
            let wait = self.central.wait_time(permits.saturating_sub(self.stocked()));
            if !wait.is_zero() {
                return Err(Denied::after(wait));
            }
            let set_aside = self.batch * self.stocks.len() as u64;
            let room = (self.bucket.capacity() - set_aside)
                .saturating_add_signed(-self.central.available().max(0));
            // Each further round needs another thread to have been granted what was gathered.
            let (gathered, answer) = (self.gather(room), self.try_central(stock, permits));
            if answer.is_ok() || gathered == 0 {
                return answer;
            }
        }
    }

    /// Only while a whole batch is at hand, so that scarce permits aren't hoarded.
    #[inline(never)]
    fn restock(&self, stock: &Stock) {
        if self.central.read(|rules, state| rules.book(state, self.batch).due <= rules.now) {
            stock.fill(self.batch, |room| self.central.try_acquire_up_to(room));
        }
    }

    /// Moves at most `most` permits from the stocks to the central bucket, and returns how many.
    fn gather(&self, most: u64) -> u64 {
        let drain = |moved, stock: &CachePadded<Stock>| {
            moved + stock.drain(most - moved, |permits| self.central.refund(permits))
        };
        self.stocks.iter().fold(0, drain)
    }
}

impl fmt::Debug for Sharded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sharded")
            .field("rate", &self.rate())
            .field("capacity", &self.bucket.capacity())
            .field("available", &self.available())
            .finish()
    }
}
