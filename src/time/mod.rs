//! Clocks, timers, and the unit in which a limiter counts time.

mod clock;
mod counter;
mod fixed;
mod stopwatch;
mod ticks;
#[cfg(feature = "async")]
mod timer;

#[cfg(not(all(target_family = "wasm", target_os = "unknown")))]
pub(crate) use std::time::{Instant, SystemTime};

// The standard library's clocks trap there.
#[cfg(all(target_family = "wasm", target_os = "unknown"))]
pub(crate) use web_time::{Instant, SystemTime};

pub(crate) use self::clock::Sleeping;
pub use self::clock::{Clock, ManualClock};
pub(crate) use self::fixed::{Fixed, mul_div, saturate};
pub(crate) use self::stopwatch::{Reading, Stopwatch};
pub(crate) use self::ticks::{
    BIRTH, FOREVER, Interval, LAST, MAX_BURST, NEVER, Scale, Ticks, Unit,
};
#[cfg(feature = "async")]
pub(crate) use self::timer::{Alarm, Timer};
