//! The trait that every limit implements.

use std::time::Duration;

use super::times::Times;
use crate::account::{
    AccountId, AnyLimit, Charge, Command, Status, UserLimit, Visitor, with_parts,
};
use crate::error::{Denied, Unsupported};
use crate::time::{Clock, SharedReading};
use crate::wait::{self, Request};

/// Anything that hands out permits: a [`Limiter`](crate::Limiter), a key of a table, a
/// [`Sharded`](crate::Sharded), an [`All`](crate::All), a [`Times`], or a type of your own. So are
/// `&`, `Box` and `Arc` of one, and it can be used as `dyn Limit`.
///
/// This crate's limits have the same methods by themselves, so it is needed only for generic code.
/// Asking for 0 permits succeeds at once and changes nothing.
///
/// ```
/// use nextfree::{All, Bucket, Limit, Limiter, Rate};
///
/// fn spend(limit: &(impl Limit + ?Sized)) -> usize {
///     std::iter::repeat_with(|| limit.try_acquire(1)).take_while(Result::is_ok).count()
/// }
///
/// let daily = |permits| Limiter::new(Bucket::new(Rate::per_day(permits), permits));
/// let limits: Vec<Box<dyn Limit + Send>> =
///     vec![Box::new(daily(5)?), Box::new(All::new((daily(9)?, daily(3)?)))];
/// assert_eq!(limits.iter().map(spend).collect::<Vec<_>>(), [5, 3]);
/// # Ok::<(), nextfree::ConfigError>(())
/// ```
///
/// # Your own
///
/// Write the three required methods, as [the manual](crate::manual::extending) shows. It then works in `All`,
/// streams, layers and the verbs that wait.
///
/// - It is known by its address, so share it by reference or `Arc`. A wrapper that only passes the three on
///   names the limit inside with [`stands_for`](Self::stands_for).
/// - The controls return [`Unsupported`] unless you write them too. Write [`clock`](Self::clock) to wait in simulated time.
/// - Its first waiter looks again at the retry time, or within 100 ms.
/// - It can't book or go into debt. So a waiter that tries keep overtaking, or an `acquire` above its capacity,
///   collects the permits as they come, and `request` refuses the latter. To keep permits from tries, write
///   [`note_first_waiter`](Self::note_first_waiter).
/// - Its methods run under its queue's lock, so they mustn't wait for a limit.
pub trait Limit: Sync + AsUserLimit {
    /// Takes `permits` if that needs no wait.
    ///
    /// # Errors
    /// [`Denied`], which says when to try again. Nothing is taken.
    fn try_acquire(&self, permits: u64) -> Result<(), Denied>;

    /// Gives back the newest `permits`, as if they hadn't been taken, but never beyond full.
    ///
    /// On `WarmingUp` that returns the surcharge too. It cuts no pause or back-off short.
    fn refund(&self, permits: u64);

    /// The capacity, what is available, the time until it is full, and any pause.
    #[must_use]
    fn status(&self) -> Status;

    /// How many single permits can be had now. Zero or less in debt or during a pause.
    ///
    /// Without a limit it is `i64::MAX`, or 0 while an earlier debt or a pause holds.
    #[must_use]
    #[inline]
    fn available(&self) -> i64 {
        self.status().available()
    }

    /// How long a caller would wait for `permits`, if nobody else takes any. Books nothing.
    ///
    /// It is `Duration::MAX` during a stop, and for more than a limit of your own ever grants.
    #[must_use]
    fn wait_time(&self, permits: u64) -> Duration {
        if let Some(inner) = self.stands_for() {
            return inner.wait_time(permits);
        }
        let checked = self.check_with(permits, &mut SharedReading::default());
        checked.map_or_else(|it| it.retry_after().unwrap_or(Duration::MAX), |()| Duration::ZERO)
    }

    /// Takes as many of `permits` as are available, and returns how many that is.
    #[must_use = "it may have taken fewer permits than asked for"]
    fn try_acquire_up_to(&self, permits: u64) -> u64 {
        if let Some(inner) = self.stands_for() {
            return inner.try_acquire_up_to(permits);
        }
        let available = || self.available().max(0).unsigned_abs();
        let mut wanted = permits.min(available());
        while wanted > 0 && self.try_acquire(wanted).is_err() {
            wanted = Some(available()).filter(|&left| left < wanted).unwrap_or(wanted / 2);
        }
        wanted
    }

    /// Books `permits` if the wait is at most `max_wait`, and returns it. The booking stands, whatever
    /// happens during the wait.
    ///
    /// An `All` of several limits books only what needs no wait, as its calls would bunch up on the
    /// members that were ready first. So does a limit of your own. Use
    /// [`acquire_within`](Self::acquire_within) or [`request`](Self::request) for those.
    ///
    /// # Errors
    /// [`Denied`] if the wait would be longer. Nothing is booked.
    fn reserve_within(&self, permits: u64, max_wait: Duration) -> Result<Duration, Denied> {
        with_parts(self, |parts| match parts {
            [part] if permits > 0 => part
                .book_within(part.checked_cost(permits)?, max_wait)
                .map_err(|it| it.by(part.index)),
            _ => self.try_acquire(permits).map(|()| Duration::ZERO),
        })
    }

    /// Blocks the thread until it has `permits`, and returns how long that took.
    ///
    /// They may exceed the burst. It stands in the same queue as any [`request`](Self::request), so
    /// priorities, pauses and changes reach it.
    #[inline(always)]
    fn acquire(&self, permits: u64) -> Duration {
        wait::acquire(&self, permits)
    }

    /// Like [`acquire`](Self::acquire), if the wait is at most `max_wait`.
    ///
    /// # Errors
    /// [`Denied`], at once if it is clear that the wait would be longer. Nothing is taken.
    fn acquire_within(&self, permits: u64, max_wait: Duration) -> Result<Duration, Denied> {
        wait::acquire_within(&self, permits, max_wait)
    }

    /// Waits for `permits` without blocking the thread, and returns how long that took.
    ///
    /// Needs the feature `async`.
    ///
    /// Waiters are served in the order of their first poll, whatever their sizes, on any executor.
    /// Changes of settings, refunds and pauses reach those who are already waiting.
    ///
    /// Dropping the future is free, unless a caller that doesn't queue has overtaken it. Then it
    /// has booked its permits so as not to starve, and loses those if others have booked behind it.
    ///
    /// ```
    /// use nextfree::{Bucket, Clock, Limiter, Rate};
    /// use std::time::Duration;
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), nextfree::ConfigError> {
    /// let limiter = Limiter::with_clock(Bucket::new(Rate::per_second(10), 5), Clock::tokio())?;
    /// assert_eq!(limiter.acquire_async(20).await, Duration::from_millis(1_500));
    /// # Ok(())
    /// # }
    /// ```
    #[cfg(feature = "async")]
    #[inline]
    fn acquire_async(&self, permits: u64) -> impl Future<Output = Duration> + Send
    where
        Self: Sized,
    {
        wait::acquire_async(self, permits)
    }

    /// Starts a [`Request`] for `permits`, which queues with a priority or a deadline.
    ///
    /// For a `&dyn Limit`, or a request that owns its limit, call [`Request::new`].
    #[inline]
    fn request(&self, permits: u64) -> Request<&Self>
    where
        Self: Sized,
    {
        Request::new(self, permits)
    }

    /// This limit, charged `cost` for each permit. [`Times::new`] makes one that owns it.
    #[inline]
    fn times(&self, cost: u64) -> Times<&Self>
    where
        Self: Sized,
    {
        Times::new(self, cost)
    }

    /// How many threads and tasks are in its queue, or in the longest of its members'.
    fn waiting(&self) -> usize {
        with_parts(self, |parts| parts.iter().map(|part| part.waiting()).max().unwrap_or(0))
    }

    /// Lowers what is available to at most `permits`, as an upstream's header says. Never raises it.
    ///
    /// ```
    /// use nextfree::{Bucket, Limiter, Rate};
    ///
    /// let limiter = Limiter::new(Bucket::new(Rate::per_day(100), 100))?;
    /// limiter.cap_available(7);
    /// limiter.cap_available(50);
    /// assert_eq!(limiter.available(), 7);
    /// # Ok::<(), nextfree::ConfigError>(())
    /// ```
    ///
    /// # Errors
    /// For a limit of your own that doesn't implement it.
    fn cap_available(&self, permits: u64) -> Result<(), Unsupported> {
        self.stands_for().ok_or(Unsupported::new("cap_available"))?.cap_available(permits)
    }

    /// Grants nothing for `duration`. The balance goes on as if nobody had called.
    ///
    /// Existing bookings stand. A shorter pause doesn't cut a longer one, and `Duration::MAX` is a stop
    /// that lasts until [`resume`](Self::resume). For an upstream's `Retry-After`, see
    /// [`back_off`](Self::back_off).
    ///
    /// A booking during a pause is due no earlier than its end. After `resume` a bucket charges that one at once,
    /// so at its time it can come on top of a burst. During a stop, a refusal has no `retry_after`.
    ///
    /// ```
    /// use nextfree::{Bucket, Limiter, ManualClock, Rate};
    /// use std::time::Duration;
    ///
    /// let limiter = Limiter::with_clock(Bucket::new(Rate::per_second(10), 2), ManualClock::new())?;
    /// limiter.pause_for(Duration::from_secs(5));
    /// assert_eq!([(); 3].map(|()| limiter.reserve(1).as_millis()), [5_000, 5_000, 5_100]);
    /// # Ok::<(), nextfree::ConfigError>(())
    /// ```
    ///
    /// # Errors
    /// For a limit of your own that doesn't implement it.
    fn pause_for(&self, duration: Duration) -> Result<(), Unsupported> {
        self.stands_for().ok_or(Unsupported::new("pause_for"))?.pause_for(duration)
    }

    /// Pauses for an upstream's `Retry-After`, and has callers restart at the rate.
    ///
    /// A `Bucket`, `Bursty` or `WarmingUp` has one permit at the end, and is as warm as it was. On a window
    /// or a stepped bucket it is a pause. `resume` doesn't shorten it, and `reset` does.
    ///
    /// ```
    /// use nextfree::{Bucket, Limiter, ManualClock, Rate};
    /// use std::time::Duration;
    ///
    /// let limiter = Limiter::with_clock(Bucket::new(Rate::per_second(10), 10), ManualClock::new())?;
    /// limiter.back_off(Duration::from_secs(5));
    /// assert_eq!([(); 3].map(|()| limiter.reserve(1).as_millis()), [5_000, 5_100, 5_200]);
    /// # Ok::<(), nextfree::ConfigError>(())
    /// ```
    ///
    /// # Errors
    /// For a limit of your own that doesn't implement it.
    fn back_off(&self, duration: Duration) -> Result<(), Unsupported> {
        self.stands_for().ok_or(Unsupported::new("back_off"))?.back_off(duration)
    }

    /// Ends a pause now. No debt is forgiven, and a back-off goes on.
    ///
    /// # Errors
    /// For a limit of your own that doesn't implement it.
    fn resume(&self) -> Result<(), Unsupported> {
        self.stands_for().ok_or(Unsupported::new("resume"))?.resume()
    }

    /// Goes back to the policy's starting state, forgetting any debt, pause or back-off.
    ///
    /// A key is full again, or cold. A stepped bucket's steps stay where they were.
    ///
    /// # Errors
    /// For a limit of your own that doesn't implement it.
    fn reset(&self) -> Result<(), Unsupported> {
        self.stands_for().ok_or(Unsupported::new("reset"))?.reset()
    }

    /// The clock that its waiters sleep on. For a limit of your own it is [`Clock::system`], unless
    /// you say otherwise.
    fn clock(&self) -> Clock {
        self.stands_for().map_or_else(Clock::system, Limit::clock)
    }

    /// Tells a limit of your own what the first of its waiters wants, so that it can keep that from tries.
    /// It is told again within 100 ms, for as long as that waiter sleeps.
    fn note_first_waiter(&self, permits: u64) {
        let _ = permits;
    }

    /// The try of a request whose turn it is, which may have what was [kept](Self::note_first_waiter).
    ///
    /// # Errors
    /// As [`try_acquire`](Self::try_acquire).
    fn try_acquire_in_turn(&self, permits: u64) -> Result<(), Denied> {
        self.try_acquire(permits)
    }

    /// The limit that a wrapper passes the three required methods on to, if it does no more than that.
    ///
    /// The wrapper then is that limit in every other way: it has its queue, its clock and its controls,
    /// and can book if that can.
    #[inline]
    fn stands_for(&self) -> Option<&dyn Limit> {
        None
    }

    /// Shows `visitor` each account in it.
    #[doc(hidden)]
    #[inline]
    fn visit<'a>(&'a self, visitor: Visitor<'_, 'a>) {
        match self.stands_for() {
            Some(inner) => inner.visit(visitor),
            None => visitor.show_user(self.as_user_limit()),
        }
    }

    /// Its account, if it has just one.
    #[doc(hidden)]
    fn sole_account(&self) -> Option<AccountId> {
        self.stands_for().map_or_else(|| Some(self.as_user_limit().user_id()), Limit::sole_account)
    }

    /// Whether a request is no more than a try, as nobody is waiting.
    #[doc(hidden)]
    #[inline]
    fn is_quiet(&self) -> bool {
        with_parts(self, |parts| parts.iter().all(|part| part.is_quiet()))
    }

    /// See [`AnyLimit::charge_if_quiet`].
    #[doc(hidden)]
    #[inline]
    fn charge_sole_account(&self, permits: u64, charge: &mut Charge) -> bool {
        self.stands_for().is_some_and(|inner| inner.charge_sole_account(permits, charge))
    }

    /// What a try on its sole account would answer.
    #[doc(hidden)]
    fn check_with(&self, permits: u64, shared: &mut SharedReading) -> Result<(), Denied> {
        if let Some(inner) = self.stands_for() {
            return inner.check_with(permits, shared);
        } else if permits == 0 || u64::try_from(self.available()).is_ok_and(|it| it >= permits) {
            return Ok(());
        }
        // Only a refusal knows the wait.
        self.try_acquire(permits).map(|()| self.refund(permits))
    }

    /// A try on its sole account. Returns what it takes to undo that.
    #[doc(hidden)]
    fn take_with(&self, permits: u64, shared: &mut SharedReading) -> Result<u64, Denied> {
        match self.stands_for() {
            Some(inner) => inner.take_with(permits, shared),
            None => self.try_acquire(permits).map(|()| 0),
        }
    }
}

/// Lets a provided method, where `Self` may have no size, make a trait object of it.
pub trait AsUserLimit {
    fn as_user_limit(&self) -> &dyn UserLimit;
}

impl<L: Limit> AsUserLimit for L {
    fn as_user_limit(&self) -> &dyn UserLimit {
        self
    }
}

impl<L: Limit + ?Sized> AnyLimit for L {
    #[inline]
    fn mention<'a>(&'a self, visitor: Visitor<'_, 'a>) {
        self.visit(visitor);
    }

    #[inline(always)]
    fn try_if_quiet(&self, permits: u64) -> bool {
        permits == 0 || self.is_quiet() && self.try_acquire(permits).is_ok()
    }

    #[inline(always)]
    fn charge_if_quiet(&self, permits: u64, charge: &mut Charge) -> bool {
        self.charge_sole_account(permits, charge)
    }
}

impl<L: Limit> UserLimit for L {
    /// With its type, as a struct's first field has the struct's address.
    fn user_id(&self) -> AccountId {
        let mix = |hash: u64, byte| hash.wrapping_mul(31).wrapping_add(u64::from(byte));
        let key = std::any::type_name::<L>().bytes().fold(0, mix);
        AccountId { owner: (std::ptr::from_ref(self).addr() as u64) << 1, key }
    }

    fn user_check(&self, permits: u64) -> Result<(), Denied> {
        self.check_with(permits, &mut SharedReading::default())
    }

    fn user_try(&self, permits: u64) -> Result<(), Denied> {
        self.try_acquire(permits)
    }

    fn user_try_in_turn(&self, permits: u64) -> Result<(), Denied> {
        self.try_acquire_in_turn(permits)
    }

    fn user_note_first(&self, permits: u64) {
        self.note_first_waiter(permits);
    }

    fn user_try_up_to(&self, permits: u64) -> u64 {
        self.try_acquire_up_to(permits)
    }

    fn user_refund(&self, permits: u64) {
        self.refund(permits);
    }

    fn user_status(&self) -> Status {
        self.status()
    }

    fn user_wait_time(&self, permits: u64) -> Duration {
        self.wait_time(permits)
    }

    fn user_cap(&self, permits: u64) -> Result<(), Unsupported> {
        self.cap_available(permits)
    }

    fn user_command(&self, command: Command) -> Result<(), Unsupported> {
        match command {
            Command::Pause(duration) => self.pause_for(duration),
            Command::BackOff(duration) => self.back_off(duration),
            Command::Resume => self.resume(),
            Command::Reset => self.reset(),
        }
    }

    fn user_clock(&self) -> Clock {
        self.clock()
    }
}
