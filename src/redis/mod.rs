//! One limit for all replicas, on Redis 7 or Valkey. Needs the feature `redis`.
//!
//! ```no_run
//! use nextfree::{Bucket, Rate, redis::Store};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let store = Store::connect("redis://127.0.0.1:6379").await?;
//! let users = store.keyed("api", Bucket::new(Rate::per_second(10), 20))?;
//! users.key("ada").try_acquire(1).await?;
//! # Ok(())
//! # }
//! ```
//!
//! A decision is at most one round trip, to one script, on the server's clock, and is within 1 µs of a
//! local limiter's. Concurrent calls are pipelined. No call fails: while the server can't be reached,
//! a [`Fallback`] answers.
//!
//! # Leases
//!
//! At high rates a replica draws permits in batches, and spends them lock-free. A batch doubles while it
//! is used up within 10 ms, and shrinks as demand falls. It is at most 10 ms of the rate, so nothing is
//! leased under 200/s. Nor is anything for windows or `WarmingUp`.
//!
//! | While | A batch is also at most |
//! |---|---|
//! | the limit has permits to spare | a sixteenth of them, divided by the number of replicas, so that a burst finds nearly all |
//! | the limit ran out in the last 100 ms, or this replica has drawn more than a burst with no gap that long | a quarter of the burst |
//!
//! **The worst overshoot is one batch for each replica**: leased permits can be spent on top of a full
//! burst, or during another replica's pause. The long-run rate is never exceeded. A replica that stops,
//! changes its settings, or doesn't use a key for 10 s, may lose what is left of its batch.
//!
//! A replica remembers for up to a second that a key is spent, so a flood doesn't reach the server. A
//! refund or a reset elsewhere is noticed within that time, by waiters too, and so is a pause of a key
//! under an unlimited policy. A table keeps leases and
//! refusals for up to 100,000 keys.

mod all;
mod bounded_map;
mod connector;
mod dial;
mod endpoint;
mod failure;
mod fallback;
mod holds;
mod key;
mod lease;
mod limit;
mod line;
mod node;
mod replicas;
mod request;
mod router;
mod script;
mod store;
mod tables;
#[cfg(test)]
mod tests;
#[cfg(feature = "redis-tls-no-provider")]
mod tls;
mod trip;
mod upkeep;

pub use self::all::{All, Member};
pub use self::connector::Connector;
pub use self::failure::Unconfirmed;
pub use self::fallback::Fallback;
pub use self::key::Key;
pub use self::request::{Grant, Request};
pub use self::store::Store;
pub use self::tables::{KeyName, Keyed, Limiter};
