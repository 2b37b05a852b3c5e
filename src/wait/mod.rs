//! Waiting for one limit or several: one state machine, driven by a thread or by a future.

mod acquisition;
mod blocking;
mod claim;
mod grant;
#[cfg(feature = "async")]
mod polling;
mod request;
mod sleep;
mod timing;
mod want;

pub(crate) use self::blocking::{acquire, acquire_within, block_on};
pub use self::grant::Grant;
#[cfg(feature = "async")]
pub(crate) use self::polling::{Polled, acquire_async};
pub use self::request::Request;
#[cfg(feature = "async")]
pub use self::request::RequestFuture;
pub(crate) use self::want::{Outcome, Want};
