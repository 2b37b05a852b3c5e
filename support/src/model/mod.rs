//! An exact, sequential reference for every policy, in rational numbers.
//!
//! Only plain data is shared with the crate: `Rate` and the policies. [`conformance`](crate::conformance)
//! holds the real limits against it.

pub mod exact;
mod fixed;
mod guava;
mod juju;
mod reference;
mod sliding;
mod state;

pub use reference::{Model, Scope, View, burst};
pub use state::{Kind, with_rate};
