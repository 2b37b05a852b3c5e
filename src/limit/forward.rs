//! A pointer to a limit is that limit.

use std::sync::Arc;
use std::time::Duration;

use super::definition::Limit;
use crate::account::{AccountId, Charge, Status, Visitor};
use crate::error::{Denied, Unsupported};
use crate::time::{Clock, SharedReading};

macro_rules! forward {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $answer:ty)?;)*) => {$(
        #[inline(always)]
        fn $name(&self, $($argument: $type),*) $(-> $answer)? {
            L::$name(self, $($argument),*)
        }
    )*};
}

macro_rules! pointers {
    ($($pointer:ty $(where L: $bound:ident)?),*) => {$(
        impl<L: Limit + ?Sized $(+ $bound)?> Limit for $pointer {
            forward! {
                fn try_acquire(permits: u64) -> Result<(), Denied>;
                fn refund(permits: u64);
                fn status() -> Status;
                fn available() -> i64;
                fn wait_time(permits: u64) -> Duration;
                fn try_acquire_up_to(permits: u64) -> u64;
                fn reserve_within(permits: u64, max_wait: Duration) -> Result<Duration, Denied>;
                fn acquire(permits: u64) -> Duration;
                fn acquire_within(permits: u64, max_wait: Duration) -> Result<Duration, Denied>;
                fn waiting() -> usize;
                fn cap_available(permits: u64) -> Result<(), Unsupported>;
                fn pause_for(duration: Duration) -> Result<(), Unsupported>;
                fn back_off(duration: Duration) -> Result<(), Unsupported>;
                fn resume() -> Result<(), Unsupported>;
                fn reset() -> Result<(), Unsupported>;
                fn clock() -> Clock;
                fn note_first_waiter(permits: u64);
                fn try_acquire_in_turn(permits: u64) -> Result<(), Denied>;
                fn is_quiet() -> bool;
                fn sole_account() -> Option<AccountId>;
                fn charge_sole_account(permits: u64, charge: &mut Charge) -> bool;
                fn check_with(permits: u64, shared: &mut SharedReading) -> Result<(), Denied>;
                fn take_with(permits: u64, shared: &mut SharedReading) -> Result<u64, Denied>;
            }

            #[inline(always)]
            fn visit<'a>(&'a self, visitor: Visitor<'_, 'a>) {
                L::visit(self, visitor);
            }
        }
    )*};
}

pointers!(&L, Box<L>, Arc<L> where L: Send);
