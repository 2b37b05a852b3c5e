//! One limit for each key, in bounded memory.
//!
//! A key is a hash and a word in a page's slot. One that needs more has a record beside its slot.
//! Takers change both by CAS. Everything else seals them, under the page's lock, and works on a copy.

mod batch;
mod common;
mod directory;
mod eviction;
mod handle;
mod hash;
mod key;
mod open_key;
mod page;
mod plan;
mod public;
mod queues;
mod record;
mod snapshot;
mod table;

#[cfg(any(feature = "redis", feature = "tower"))]
pub(crate) use self::handle::own_policy;
pub use self::key::{Key, OwnedKey};
pub use self::public::Keyed;
pub use self::snapshot::KeyedSnapshot;
