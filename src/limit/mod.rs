//! The public trait, and the limits that are made of others.

mod all;
mod all_or_none;
mod definition;
mod forward;
mod inherent;
mod members;
#[cfg(feature = "async")]
mod poll;
mod several;
mod times;

pub use self::all::All;
pub use self::definition::Limit;
pub(crate) use self::inherent::{commands, one_account, single_verbs, verbs};
pub use self::members::Members;
#[cfg(feature = "async")]
pub use self::poll::PollLimit;
pub use self::times::Times;
