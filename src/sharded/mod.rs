//! A bucket that many cores can take from without sharing a cache line.

mod bucket;
mod draw;
mod holder;
mod leases;
mod public;
mod shard;
mod threads;

pub use self::public::Sharded;
