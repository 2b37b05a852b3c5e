//! One limit for all replicas, on Redis or Valkey. Needs the feature `redis`.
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
//! A decision is at most one round trip, to one script, on the server's clock. At high rates a
//! replica draws permits in batches, and it remembers refusals, so most calls stay local. No call
//! fails: while the server can't be reached, a [`Fallback`] answers.

mod all;
mod bounded_map;
mod connector;
mod dial;
mod endpoint;
mod failure;
mod fallback;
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
