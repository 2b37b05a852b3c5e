//! A limiter's state in an atomic word, its settings beside it, and the CAS loop over the two.
//!
//! Nothing here knows a policy. Read `word`, `params`, `live` and `engine`, in that order.

mod backoff;
mod cas;
mod engine;
mod gate;
mod live;
mod params;
mod rules;
mod word;

pub(crate) use self::cas::{Start, Turns};
pub(crate) use self::engine::{Arithmetic, Attempt, Booking, Engine, IN_TICKS, STALEST_READING};
pub(crate) use self::gate::Gate;
pub(crate) use self::params::{OWN_WORDS, Params};
pub(crate) use self::rules::Rules;
pub(crate) use self::word::{Masked, OwnedWord, State, State64, State128, Word};
#[cfg(feature = "keyed")]
pub(crate) use self::word::{Sealed, mask};
