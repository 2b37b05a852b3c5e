//! The policies' arithmetic: pure functions of a state, the settings and an instant.

mod change;
mod forgetting;
mod params;
mod pause;
mod receipt;
mod sliding;
mod snapshot;
mod switch;
mod ticket;
mod warmup;

pub(crate) use self::change::{Cause, Change};
pub(crate) use self::params::Params;
pub(crate) use self::pause::PauseLog;
pub(crate) use self::receipt::Receipt;
pub(crate) use self::sliding::{Entry, LogBooking, LogView, MOST_ENTRIES, NANOSECOND};
pub(crate) use self::snapshot::Standing;
pub(crate) use self::switch::Excess;
pub(crate) use self::ticket::{Booking, Rules, State};
