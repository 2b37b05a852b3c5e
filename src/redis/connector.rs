//! The settings of a store.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use tokio::io::{AsyncRead, AsyncWrite};

use super::dial::{Dialer, Topology};
use super::endpoint::{Endpoint, FetchCredentials, OpenStream, Transport};
use super::fallback::Fallback;
use super::router::Router;
use super::script::LONGEST_NAME;
use super::store::Store;
#[cfg(feature = "redis-tls-no-provider")]
use super::tls::{Certificates, Tls, bad_certificates};
use crate::error::ConfigError;

const LONGEST_DEADLINE: Duration = Duration::from_secs(60);

/// The settings of a [`Store`].
///
/// Needs the feature `redis`.
///
/// # TLS
///
/// A `rediss://` URL needs the feature `redis-tls`. That uses rustls, with the program's provider if it
/// has installed one, and otherwise `ring`. It installs none. To keep `ring` out of the build, install a
/// provider and use the feature `redis-tls-no-provider`. A node that is announced by its address may have
/// a certificate for the URL's host.
///
/// # Permissions
///
/// ```text
/// ACL SETUSER app on >PASSWORD ~nextfree:* +ping +eval +evalsha +time +get +set
/// ```
///
/// A cluster also needs `+cluster|slots +asking`, a database other than 0 `+select`, and
/// [`Store::is_evicting`] `+info`. A limit named `api` needs only the keys `nextfree:api*`. A key that is
/// forbidden, or that holds something else, is left alone: it goes to the fallback, and
/// [`Key::is_degraded`](super::Key::is_degraded) says so.
#[derive(Clone)]
#[must_use]
pub struct Connector {
    urls: Vec<String>,
    topology: Topology,
    master_url: Option<String>,
    #[cfg(feature = "redis-tls-no-provider")]
    certificates: Certificates,
    open_stream: Option<OpenStream>,
    credentials: Option<(FetchCredentials, Duration)>,
    max_keys: usize,
    prefix: String,
    deadline: Duration,
    fallback: Fallback,
}

impl Connector {
    /// For one server, at `redis://[[user]:password@]host[:port][/database]`. That may be a proxy that routes
    /// by key, or one endpoint that enforces slots.
    pub fn server(url: impl Into<String>) -> Self {
        Self { topology: Topology::Server, ..Self::cluster([url]) }
    }

    /// For a cluster, from the URLs of some of its nodes. It follows resharding and failover.
    pub fn cluster(urls: impl IntoIterator<Item: Into<String>>) -> Self {
        let urls = urls.into_iter().map(Into::into).collect();
        Self {
            urls,
            topology: Topology::Cluster,
            master_url: None,
            #[cfg(feature = "redis-tls-no-provider")]
            certificates: Certificates::default(),
            open_stream: None,
            credentials: None,
            max_keys: 1_000_000,
            prefix: "nextfree:".to_owned(),
            deadline: Duration::from_millis(500),
            fallback: Fallback::default(),
        }
    }

    /// For the master that the Sentinels at `urls` know as `name`. It asks them each second, and takes
    /// the first master that confirms its role.
    ///
    /// The master is reached with the first URL's credentials, unless [`master_url`](Self::master_url) has others.
    pub fn sentinel(urls: impl IntoIterator<Item: Into<String>>, name: impl Into<String>) -> Self {
        Self { topology: Topology::Sentinel(name.into()), ..Self::cluster(urls) }
    }

    /// Gives the scheme, credentials and database of a master that Sentinels name, in a URL whose
    /// host is ignored, such as `redis://:password@master/2`.
    pub fn master_url(self, url: impl Into<String>) -> Self {
        Self { master_url: Some(url.into()), ..self }
    }

    /// Trusts the certificate authority in `pem` for `rediss://`, in place of the system's.
    ///
    /// Needs the feature `redis-tls`.
    #[cfg(feature = "redis-tls-no-provider")]
    pub fn root_certificate(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.certificates.authority = Some(pem.into());
        self
    }

    /// Presents this certificate to the server. Both it and its `key` are in PEM.
    ///
    /// Needs the feature `redis-tls`.
    #[cfg(feature = "redis-tls-no-provider")]
    pub fn client_certificate(
        mut self,
        certificate: impl Into<Vec<u8>>,
        key: impl Into<Vec<u8>>,
    ) -> Self {
        self.certificates.client = Some((certificate.into(), key.into()));
        self
    }

    /// Logs in with the user's name and the password that `fetch` gives, in place of the URL's. It is
    /// called for each connection, and `every` so often to log in again, as IAM or Entra tokens require.
    ///
    /// It runs on the store's thread, so it must not block.
    pub fn credentials<F>(
        self,
        every: Duration,
        fetch: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = io::Result<(String, String)>> + Send + 'static,
    {
        Self { credentials: Some((Arc::new(move || Box::pin(fetch())), every)), ..self }
    }

    /// Has `open` make each connection to a host and a port, such as through a tunnel. A `rediss://`
    /// URL adds TLS on top.
    ///
    /// It runs on the store's thread, so it must not block.
    pub fn stream<F, S>(self, open: impl Fn(String, u16) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = io::Result<S>> + Send + 'static,
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        let open_stream: OpenStream = Arc::new(move |(host, port)| {
            let stream = open(host, port);
            Box::pin(async { Ok(Box::new(stream.await?) as _) })
        });
        Self { open_stream: Some(open_stream), ..self }
    }

    /// Sets how many keys of each table a replica holds during an outage: one million by default, at
    /// about 170 bytes each. Further ones are held to the share, and neither their charges nor their pauses
    /// reach the server afterwards.
    pub fn max_keys(self, max_keys: usize) -> Self {
        Self { max_keys: max_keys.max(1), ..self }
    }

    /// Sets what every Redis key begins with: `nextfree:` by default.
    ///
    /// In a cluster, a hash tag such as `{api}:` puts all of the store's keys in one slot.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// Sets how long a call may take before the fallback answers it: 500 ms by default, and 60 s at most.
    /// Every trip is answered within that, as long as the store's thread gets to run.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Sets what happens while the server can't be reached.
    pub fn fallback(self, fallback: Fallback) -> Self {
        Self { fallback, ..self }
    }

    /// Connects, within 4 s. If a server can't be reached, the store starts out degraded.
    ///
    /// The store has a thread of its own, so it works from any runtime, and outlives them.
    ///
    /// # Errors
    /// If a URL or a setting is invalid, or the server shows that one is wrong: the scheme, the
    /// credentials, the permissions, the database, a certificate, the master's name, or the kind of server,
    /// such as a read-only replica or one without scripts. No error or `Debug` output has a password.
    pub async fn connect(self) -> Result<Store, ConfigError> {
        let Self { urls, topology, prefix, deadline, fallback, open_stream, credentials, .. } =
            self;
        fallback.check()?;
        if deadline.is_zero() || deadline > LONGEST_DEADLINE {
            let allowed = format!("above zero and at most {LONGEST_DEADLINE:?}");
            return Err(ConfigError::new("deadline", format!("{deadline:?}"), allowed));
        }
        if prefix.len() > LONGEST_NAME {
            let allowed = format!("at most {LONGEST_NAME} bytes long");
            return Err(ConfigError::new("prefix", format!("of {} bytes", prefix.len()), allowed));
        }
        let seeds = urls.iter().map(|url| Endpoint::parse(url)).collect::<Result<Vec<_>, _>>()?;
        let first =
            seeds.first().ok_or_else(|| ConfigError::new("Redis URL", "(none)", "given"))?;
        let template = match (&topology, &self.master_url) {
            (Topology::Sentinel(_), Some(url)) => Endpoint::parse(url)?,
            _ => first.clone(),
        };
        let transport = Transport {
            open_stream,
            credentials,
            #[cfg(feature = "redis-tls-no-provider")]
            tls: match seeds.iter().chain([&template]).any(|it| it.has_tls) {
                true => Some(Tls::new(&self.certificates)?),
                false if self.certificates == Certificates::default() => None,
                false => return Err(bad_certificates(())),
            },
        };
        let dialer = Dialer { topology, seeds, template, transport, prefix };
        Ok(Store::new(Router::start(dialer, deadline).await?, fallback, self.max_keys))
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

impl Store {
    /// Connects to one server with the default settings. [`Connector`] has the others.
    ///
    /// # Errors
    /// As [`Connector::connect`].
    pub async fn connect(url: impl Into<String>) -> Result<Self, ConfigError> {
        Connector::server(url).connect().await
    }
}
