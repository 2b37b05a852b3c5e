//! One limit for each key, in bounded memory.

mod annex;
mod bounded_map;
mod call;
mod directory;
mod eviction;
mod handle;
mod own_policy;
mod page;
mod public;
mod queues;
mod record;
mod shared;
mod table;
mod windows;

#[cfg(feature = "redis")]
pub(crate) use self::bounded_map::BoundedMap;
pub use self::public::{Key, Keyed, OwnedKey};
