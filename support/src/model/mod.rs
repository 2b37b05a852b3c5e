//! An exact, sequential reference for the limiter, and the means to hold a limiter against it.
//!
//! Only plain data is shared with the crate: `Rate` and the policies. To check another layer, turn
//! its replies to each [`Call`] into an [`Answer`] and hand both to a [`Referee`].

mod calls;
mod dice;
mod envelope;
pub mod exact;
mod guava;
mod juju;
mod referee;
mod reference;
mod sharded;

pub use calls::{Answer, Call, Subject};
pub use dice::Dice;
pub use envelope::Envelope;
pub use referee::Referee;
pub use reference::Model;
pub use sharded::ShardedCheck;
mod log;
pub use log::WindowCheck;
