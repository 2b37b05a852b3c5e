//! One limit for all replicas, on Redis or Valkey.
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
//! A decision is at most one round trip, to one script on one key, on the server's clock. At high
//! rates a replica draws permits in batches, and it remembers refusals, so most calls stay local.
//! No call fails: while the server can't be reached, a [`Fallback`] answers.

mod connection;
mod fallback;
mod key;
mod lease;
mod limit;
mod limiter;
#[cfg(test)]
mod script_tests;
mod spawn;
mod wire;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use self::connection::{Connection, Target};
pub use self::fallback::Fallback;
pub use self::key::Key;
use self::limit::{RemoteKey, RemoteLimit};
pub use self::limiter::{Keyed, Limiter};
use crate::error::ConfigError;
use crate::policy::Policy;
use crate::sync::Ordering::Relaxed;

const LONGEST_DEADLINE: Duration = Duration::from_secs(60);

/// The settings of a [`Store`].
#[derive(Clone)]
#[must_use]
pub struct Connector {
    urls: Vec<String>,
    cluster: bool,
    deadline: Duration,
    fallback: Fallback,
}

impl Connector {
    /// For one server, at `redis://[[user]:password@]host[:port][/database]`.
    pub fn server(url: impl Into<String>) -> Self {
        Self { cluster: false, ..Self::cluster([url]) }
    }

    /// For a cluster, from the URLs of some of its nodes.
    pub fn cluster(urls: impl IntoIterator<Item: Into<String>>) -> Self {
        let urls = urls.into_iter().map(Into::into).collect();
        Self {
            urls,
            cluster: true,
            deadline: Duration::from_millis(500),
            fallback: Fallback::default(),
        }
    }

    /// Sets how long a call waits for the server before it turns to the fallback: 500 ms by default.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Sets what happens while the server can't be reached.
    pub fn fallback(self, fallback: Fallback) -> Self {
        Self { fallback, ..self }
    }

    /// Connects, within 2 s. If the server can't be reached, the store starts out degraded.
    ///
    /// The store works for as long as the tokio runtime that it is used on, which needs I/O and timers.
    ///
    /// # Errors
    /// If a URL or a setting is invalid, or the server refuses the credentials.
    pub async fn connect(self) -> Result<Store, ConfigError> {
        let Self { urls, cluster, deadline, fallback } = self;
        fallback.check()?;
        if deadline.is_zero() || deadline > LONGEST_DEADLINE {
            let allowed = format!("above zero and at most {LONGEST_DEADLINE:?}");
            return Err(ConfigError::new("deadline", format!("{deadline:?}"), allowed));
        }
        let link = Connection::open(Target::new(&urls, cluster)?, deadline).await?;
        Ok(Store { link, deadline, fallback })
    }
}

/// Doesn't show the URLs, which may hold a password.
impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connector")
            .field("cluster", &self.cluster)
            .field("deadline", &self.deadline)
            .field("fallback", &self.fallback)
            .finish_non_exhaustive()
    }
}

/// A connection to the server that keeps the limits. Clones share it.
#[derive(Clone)]
pub struct Store {
    link: Arc<Connection>,
    deadline: Duration,
    fallback: Fallback,
}

impl Store {
    /// Connects to one server with the default settings. [`Connector`] has the others.
    ///
    /// # Errors
    /// If the URL is invalid, or the server refuses the credentials.
    pub async fn connect(url: impl Into<String>) -> Result<Self, ConfigError> {
        Connector::server(url).connect().await
    }

    /// The limit that all replicas know by `name`. Keep it, as it holds this replica's lease.
    ///
    /// A limit that the server doesn't know is full, or cold, whatever the policy's starting state.
    /// A stepped bucket's steps count from the Unix epoch.
    ///
    /// # Errors
    /// If a setting is out of range, or the name is empty or over 128 bytes.
    pub fn limiter(&self, name: &str, policy: impl Into<Policy>) -> Result<Limiter, ConfigError> {
        let limit = RemoteLimit::new(self, name, policy.into())?;
        Ok(Limiter(Key(RemoteKey { limit, key: None, lease: Arc::default() })))
    }

    /// Like [`limiter`](Self::limiter), with a limit for each key.
    ///
    /// # Errors
    /// If a setting is out of range, or the name is empty or over 128 bytes.
    pub fn keyed(&self, name: &str, policy: impl Into<Policy>) -> Result<Keyed, ConfigError> {
        RemoteLimit::new(self, name, policy.into()).map(Keyed::new)
    }

    /// Whether calls go to the fallback because the server can't be reached. It recovers by itself.
    pub fn is_degraded(&self) -> bool {
        !self.link.is_up()
    }

    /// Why it is degraded, in words that hold no password.
    pub fn outage(&self) -> Option<String> {
        self.link.outage()
    }

    /// How many commands it has sent, apart from the pings that keep the connection open.
    pub fn round_trips(&self) -> u64 {
        self.link.round_trips.load(Relaxed)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("outage", &self.outage()).finish_non_exhaustive()
    }
}
