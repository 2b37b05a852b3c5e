//! The verbs as methods of each type, so that no import is needed. Each is a line on top of one
//! that is written elsewhere.

/// `Limit`'s four commands, by a function of the limit and a `Command`.
macro_rules! commands {
    (|$this:ident, $command:ident| $obey:expr) => {
        $crate::limit::commands!(@one $this $command $obey, pause_for(duration) Pause);
        $crate::limit::commands!(@one $this $command $obey, back_off(duration) BackOff);
        $crate::limit::commands!(@one $this $command $obey, resume() Resume);
        $crate::limit::commands!(@one $this $command $obey, reset() Reset);
    };
    (@one $this:ident $command:ident $obey:expr, $name:ident($($span:ident)?) $variant:ident) => {
        fn $name(&self $(, $span: std::time::Duration)?) -> Result<(), $crate::error::Unsupported> {
            let ($this, $command) = (self, $crate::account::Command::$variant $(($span))?);
            $obey
        }
    };
}
pub(crate) use commands;

/// `Limit`'s methods, for a type whose `$field` is its one account.
macro_rules! one_account {
    ($field:ident) => {
        #[inline(always)]
        fn try_acquire(&self, permits: u64) -> Result<(), Denied> {
            match permits {
                0 => Ok(()),
                _ => self.$field.try_take(permits, &mut Default::default()).map(drop),
            }
        }

        fn refund(&self, permits: u64) {
            self.$field.refund(permits);
        }

        #[inline]
        fn status(&self) -> Status {
            self.$field.status()
        }

        fn wait_time(&self, permits: u64) -> Duration {
            self.$field.wait_behind(0, permits)
        }

        fn try_acquire_up_to(&self, permits: u64) -> u64 {
            self.$field.take_up_to(permits)
        }

        fn reserve_within(&self, permits: u64, max_wait: Duration) -> Result<Duration, Denied> {
            self.$field.book_within(permits, max_wait)
        }

        fn cap_available(&self, permits: u64) -> Result<(), $crate::error::Unsupported> {
            self.$field.cap(permits)
        }

        $crate::limit::commands!(|this, command| this.$field.command(command));

        fn clock(&self) -> $crate::time::Clock {
            $crate::flavors::Holder::stopwatch(&self.$field).clock.clone()
        }

        #[inline(always)]
        fn visit<'v>(&'v self, visitor: $crate::account::Visitor<'_, 'v>) {
            visitor.show(&self.$field);
        }

        #[inline(always)]
        fn is_quiet(&self) -> bool {
            self.$field.is_quiet()
        }

        #[inline(always)]
        fn sole_account(&self) -> Option<$crate::account::AccountId> {
            Some(self.$field.id())
        }

        #[inline(always)]
        fn charge_sole_account(&self, permits: u64, charge: &mut $crate::account::Charge) -> bool {
            charge.take_if_quiet(&self.$field, permits)
        }

        #[inline(always)]
        fn check_with(
            &self,
            permits: u64,
            shared: &mut $crate::time::SharedReading,
        ) -> Result<(), Denied> {
            self.$field.check(permits, shared)
        }

        #[inline(always)]
        fn take_with(
            &self,
            permits: u64,
            shared: &mut $crate::time::SharedReading,
        ) -> Result<u64, Denied> {
            self.$field.try_take(permits, shared)
        }
    };
}
pub(crate) use one_account;

/// The verbs that every limit has. `$by` is `&`, or nothing for a handle that is passed by value.
macro_rules! verbs {
    ($($by:tt)?) => {
        /// Takes `permits` if that needs no wait.
        ///
        /// # Errors
        /// [`Denied`], which says when to try again. Nothing is taken.
        #[doc(alias = "tryAcquire", alias = "check", alias = "check_n", alias = "Allow")]
        #[inline(always)]
        pub fn try_acquire($($by)? self, permits: u64) -> Result<(), Denied> {
            <Self as Limit>::try_acquire(&self, permits)
        }

        /// Takes as many of `permits` as are available, and returns how many that is.
        #[doc(alias = "TakeAvailable")]
        #[must_use = "it may have taken fewer permits than asked for"]
        pub fn try_acquire_up_to($($by)? self, permits: u64) -> u64 {
            <Self as Limit>::try_acquire_up_to(&self, permits)
        }

        /// Blocks the thread until it has `permits`, and returns how long that took.
        #[doc(alias = "Wait")]
        #[inline(always)]
        pub fn acquire($($by)? self, permits: u64) -> Duration {
            <Self as Limit>::acquire(&self, permits)
        }

        /// Like [`acquire`](Self::acquire), if the wait is at most `max_wait`.
        ///
        /// # Errors
        /// [`Denied`], at once if it is clear that the wait would be longer. Nothing is taken.
        #[doc(alias = "WaitMaxDuration")]
        pub fn acquire_within(
            $($by)? self,
            permits: u64,
            max_wait: Duration,
        ) -> Result<Duration, Denied> {
            <Self as Limit>::acquire_within(&self, permits, max_wait)
        }

        /// Waits for `permits` without blocking the thread: see [`Limit::acquire_async`].
        ///
        /// Needs the feature `async`.
        #[cfg(feature = "async")]
        #[doc(alias = "until_ready", alias = "until_n_ready")]
        #[inline(always)]
        pub fn acquire_async($($by)? self, permits: u64) -> impl Future<Output = Duration> {
            $crate::wait::acquire_async(self, permits)
        }

        /// Starts a [`Request`](crate::Request) for `permits`, which queues with a priority or a deadline.
        #[inline]
        pub fn request($($by)? self, permits: u64) -> $crate::wait::Request<$($by)? Self> {
            $crate::wait::Request::new(self, permits)
        }

        /// How many threads and tasks are in its queue.
        pub fn waiting($($by)? self) -> usize {
            <Self as Limit>::waiting(&self)
        }

        /// This limit, charged `cost` for each permit.
        #[inline]
        pub fn times($($by)? self, cost: u64) -> $crate::limit::Times<$($by)? Self> {
            $crate::limit::Times::new(self, cost)
        }

        /// The capacity, what is available, the time until it is full, and any pause.
        #[must_use]
        #[inline]
        pub fn status($($by)? self) -> Status {
            <Self as Limit>::status(&self)
        }

        /// How many single permits can be had now. Zero or less in debt or during a pause.
        #[doc(alias = "Available")]
        #[must_use]
        #[inline]
        pub fn available($($by)? self) -> i64 {
            <Self as Limit>::available(&self)
        }

        /// How long a caller would wait for `permits`, if nobody else takes any. Books nothing.
        #[must_use]
        pub fn wait_time($($by)? self, permits: u64) -> Duration {
            <Self as Limit>::wait_time(&self, permits)
        }

        /// Gives back the newest `permits`, as if they hadn't been taken, but never beyond full.
        pub fn refund($($by)? self, permits: u64) {
            <Self as Limit>::refund(&self, permits);
        }
    };
}
pub(crate) use verbs;

/// The further verbs of a type whose `$field` is its one account. It can book, and has every control.
macro_rules! single_verbs {
    ($field:ident $($by:tt)?) => {
        /// Books `permits`, and returns how long to wait before using them.
        ///
        /// They may exceed the burst. The booking stands, whatever happens during the wait. During a
        /// stop it books nothing, and returns `Duration::MAX`.
        #[doc(alias = "Take")]
        #[must_use = "the permits are only yours after this wait"]
        pub fn reserve($($by)? self, permits: u64) -> Duration {
            self.$field.book(permits)
        }

        /// Books `permits` if the wait is at most `max_wait`, and returns it.
        ///
        /// # Errors
        /// [`Denied`] if the wait would be longer. Nothing is booked.
        #[doc(alias = "TakeMaxDuration")]
        pub fn reserve_within(
            $($by)? self,
            permits: u64,
            max_wait: Duration,
        ) -> Result<Duration, Denied> {
            self.$field.book_within(permits, max_wait)
        }

        /// Lowers what is available to at most `permits`: see [`Limit::cap_available`].
        pub fn cap_available($($by)? self, permits: u64) {
            let _always_there = self.$field.cap(permits);
        }

        /// Grants nothing for `duration`, and changes no balance: see [`Limit::pause_for`].
        pub fn pause_for($($by)? self, duration: Duration) {
            let _always_there = <Self as Limit>::pause_for(&self, duration);
        }

        /// Pauses for an upstream's `Retry-After`: see [`Limit::back_off`].
        pub fn back_off($($by)? self, duration: Duration) {
            let _always_there = <Self as Limit>::back_off(&self, duration);
        }

        /// Ends its own pause now. No debt is forgiven, and a back-off goes on.
        pub fn resume($($by)? self) {
            let _always_there = <Self as Limit>::resume(&self);
        }

        /// Starts over, forgetting any debt, pause or back-off: see [`Limit::reset`].
        pub fn reset($($by)? self) {
            let _always_there = <Self as Limit>::reset(&self);
        }
    };
}
pub(crate) use single_verbs;
