//! Clocks, timers, and the unit in which a limiter counts time.

mod clock;
mod counter;
mod fixed;
mod manual;
mod os;
mod stopwatch;
mod ticks;
#[cfg(feature = "async")]
mod timer;

pub use self::clock::Clock;
pub(crate) use self::clock::Sleeping;
pub(crate) use self::fixed::{Fixed, mul_div, nanos, saturate};
pub use self::manual::ManualClock;
pub(crate) use self::os::Instant;
pub(crate) use self::stopwatch::SharedReading;
pub(crate) use self::stopwatch::{Reading, Stopwatch};
pub(crate) use self::ticks::{
    BIRTH, FOREVER, Interval, LAST, MAX_BURST, NEVER, Scale, Ticks, Unit, rarely, saturating_end,
};
#[cfg(feature = "async")]
pub(crate) use self::timer::{Alarm, Timer};
