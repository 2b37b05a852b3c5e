//! The boundary between the flavors and the layers: what one underlying limit can be asked to do.

mod charge;
mod parts;
mod receipt;
mod status;
mod user;
mod verbs;

pub(crate) use self::charge::Charge;
pub(crate) use self::parts::{AnyLimit, Visitor};
pub(crate) use self::parts::{Part, with_parts};
pub(crate) use self::receipt::{Receipt, Receipts};
pub use self::status::Status;
pub(crate) use self::user::{LOOK_EVERY, UserLimit};
pub(crate) use self::verbs::{Account, BookingState, Order, Outlook};
pub(crate) use self::verbs::{AccountId, Command};
