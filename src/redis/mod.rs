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

mod acquire;
mod all;
mod bounded_map;
mod control;
mod dial;
mod fallback;
mod job;
mod key;
mod lease;
mod limit;
mod limiter;
mod node;
mod replicas;
mod router;
#[cfg(test)]
mod tests;
mod wire;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use self::all::{All, Member};
use self::dial::{Certificates, Dialer, Topology};
pub use self::fallback::Fallback;
pub use self::key::Key;
use self::limit::{RemoteKey, RemoteLimit};
pub use self::limiter::{Keyed, Limiter};
use self::router::Router;
use self::wire::LONGEST_NAME;
use crate::error::ConfigError;
use crate::policy::Policy;
use crate::sync::Ordering::Relaxed;

const LONGEST_DEADLINE: Duration = Duration::from_secs(60);

/// The settings of a [`Store`].
///
/// Needs the feature `redis`.
#[derive(Clone)]
#[must_use]
pub struct Connector {
    urls: Vec<String>,
    topology: Topology,
    certificates: Certificates,
    prefix: String,
    deadline: Duration,
    fallback: Fallback,
}

impl Connector {
    /// For one server, at `redis://[[user]:password@]host[:port][/database]`.
    pub fn server(url: impl Into<String>) -> Self {
        Self { topology: Topology::Server, ..Self::cluster([url]) }
    }

    /// For a cluster, from the URLs of some of its nodes.
    pub fn cluster(urls: impl IntoIterator<Item: Into<String>>) -> Self {
        let urls = urls.into_iter().map(Into::into).collect();
        Self {
            urls,
            topology: Topology::Cluster,
            certificates: Certificates::default(),
            prefix: "nextfree:".to_owned(),
            deadline: Duration::from_millis(500),
            fallback: Fallback::default(),
        }
    }

    /// For the master that the Sentinels at `urls` know as `name`. It follows a failover.
    ///
    /// The master is reached with the first URL's credentials, unless [`master_url`](Self::master_url) has others.
    pub fn sentinel(urls: impl IntoIterator<Item: Into<String>>, name: impl Into<String>) -> Self {
        Self { topology: Topology::Sentinel(name.into(), None), ..Self::cluster(urls) }
    }

    /// Gives the scheme, credentials and database of a master that Sentinels name, in a URL whose
    /// host is ignored, such as `redis://:password@master/2`.
    pub fn master_url(mut self, url: impl Into<String>) -> Self {
        if let Topology::Sentinel(_, master) = &mut self.topology {
            *master = Some(url.into());
        }
        self
    }

    /// Trusts the certificate authority in `pem` for `rediss://`, in place of the system's.
    ///
    /// Needs the feature `redis-tls`.
    #[cfg(feature = "redis-tls")]
    pub fn root_certificate(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.certificates.authority = Some(pem.into());
        self
    }

    /// Presents this certificate to the server. Both it and its `key` are in PEM.
    ///
    /// Needs the feature `redis-tls`.
    #[cfg(feature = "redis-tls")]
    pub fn client_certificate(
        mut self,
        certificate: impl Into<Vec<u8>>,
        key: impl Into<Vec<u8>>,
    ) -> Self {
        self.certificates.client = Some((certificate.into(), key.into()));
        self
    }

    /// Sets what every Redis key begins with: `nextfree:` by default.
    ///
    /// In a cluster, a hash tag such as `{api}:` puts all of the store's keys in one slot.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// Sets how long the server may be silent before that is an outage: 500 ms by default.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Sets what happens while the server can't be reached.
    pub fn fallback(self, fallback: Fallback) -> Self {
        Self { fallback, ..self }
    }

    /// Connects, within 3 s. If a server can't be reached, the store starts out degraded.
    ///
    /// The store has a thread of its own, so it works from any runtime, and outlives them.
    ///
    /// # Errors
    /// If a URL or a setting is invalid, or the server shows that one is wrong: the credentials,
    /// the permissions, the database, a certificate, or the kind of server.
    pub async fn connect(self) -> Result<Store, ConfigError> {
        let Self { urls, topology, certificates, prefix, deadline, fallback } = self;
        fallback.check()?;
        if deadline.is_zero() || deadline > LONGEST_DEADLINE {
            let allowed = format!("above zero and at most {LONGEST_DEADLINE:?}");
            return Err(ConfigError::new("deadline", format!("{deadline:?}"), allowed));
        }
        if prefix.len() > LONGEST_NAME {
            let allowed = format!("at most {LONGEST_NAME} bytes long");
            return Err(ConfigError::new("prefix", format!("of {} bytes", prefix.len()), allowed));
        }
        let dialer = Dialer::new(topology, &urls, &certificates, prefix)?;
        Ok(Store { router: Router::start(dialer, deadline).await?, fallback })
    }
}

/// Doesn't show the URLs, which may hold a password.
impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connector")
            .field("prefix", &self.prefix)
            .field("deadline", &self.deadline)
            .field("fallback", &self.fallback)
            .finish_non_exhaustive()
    }
}

/// A connection to the server that keeps the limits. Clones share it.
///
/// Needs the feature `redis`.
#[derive(Clone)]
pub struct Store {
    router: Arc<Router>,
    fallback: Fallback,
}

impl Store {
    /// Connects to one server with the default settings. [`Connector`] has the others.
    ///
    /// # Errors
    /// As [`Connector::connect`].
    pub async fn connect(url: impl Into<String>) -> Result<Self, ConfigError> {
        Connector::server(url).connect().await
    }

    /// The limit that all replicas know by `name`. Keep it: it holds a lease, and counts as a replica.
    ///
    /// A limit that the server doesn't know is full, or cold, whatever the policy's starting state.
    /// A stepped bucket's steps count from the Unix epoch.
    ///
    /// # Errors
    /// If a setting is out of range, or the name is empty or over 128 bytes.
    pub fn limiter(&self, name: &str, policy: impl Into<Policy>) -> Result<Limiter, ConfigError> {
        let limit = RemoteLimit::new(self, name, policy.into())?;
        Ok(Limiter(Key(RemoteKey { limit, key: None, lease: Arc::default(), own: None })))
    }

    /// Like [`limiter`](Self::limiter), with a limit for each key.
    ///
    /// # Errors
    /// If a setting is out of range, or the name is empty or over 128 bytes.
    pub fn keyed(&self, name: &str, policy: impl Into<Policy>) -> Result<Keyed, ConfigError> {
        RemoteLimit::new(self, name, policy.into()).map(Keyed::new)
    }

    /// Whether calls go to the fallback, for all keys, for one node's, or for those that the user
    /// may not use. It recovers by itself.
    pub fn is_degraded(&self) -> bool {
        self.outage().is_some()
    }

    /// Why it is degraded, in words that hold no password.
    pub fn outage(&self) -> Option<String> {
        let forbids_keys = || self.router.all_nodes().iter().any(|node| node.forbids_keys());
        let failure = self.router.failures().first().map(dial::Failure::describe);
        failure.or_else(|| forbids_keys().then(|| "the user may not use a limit's keys".into()))
    }

    /// Whether a server has evicted keys in the last minute, for want of memory. A limit whose key
    /// is evicted comes back full. This is false for a user who may not run `INFO`.
    pub fn is_evicting(&self) -> bool {
        self.router.all_nodes().iter().any(|node| node.is_evicting())
    }

    /// How many scripts it has sent for callers. Concurrent calls share one.
    pub fn round_trips(&self) -> u64 {
        self.router.round_trips.load(Relaxed)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store")
            .field("outage", &self.outage())
            .field("is_evicting", &self.is_evicting())
            .finish_non_exhaustive()
    }
}
