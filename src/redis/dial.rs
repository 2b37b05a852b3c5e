//! Opening a connection, and telling a mistake in the settings from an outage.

use std::collections::HashMap;
use std::time::Duration;

use ::redis::aio::MultiplexedConnection;
use ::redis::io::tcp::TcpSettings;
use ::redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, ErrorKind, IntoConnectionInfo,
    RedisError, Value, cmd,
};
use tokio::time::timeout;

use super::wire::{PROBE, SCRIPT};
use crate::error::ConfigError;

/// For connecting and the first calls, however short the deadline of a decision is.
pub(super) const CONNECT_WITHIN: Duration = Duration::from_secs(2);
/// So that a silent Sentinel leaves time for the next.
const SENTINEL_WITHIN: Duration = Duration::from_millis(400);

/// Why there is no answer. It has none of the server's own words, which can quote a password.
#[derive(Clone, Debug)]
pub(super) enum Failure {
    /// Waiting won't mend it.
    Mistake(ConfigError),
    Outage(String),
}

impl Failure {
    pub(super) fn silence() -> Self {
        Self::Outage("no answer came before the deadline".into())
    }

    fn mistake(setting: &'static str, allowed: &str) -> Self {
        Self::Mistake(ConfigError::new(setting, "(not shown)", allowed))
    }

    pub(super) fn describe(&self) -> String {
        match self {
            Self::Mistake(error) => error.to_string(),
            Self::Outage(cause) => cause.clone(),
        }
    }
}

impl From<RedisError> for Failure {
    fn from(error: RedisError) -> Self {
        let words = error.to_string().to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
        match (error.kind(), error.code()) {
            (ErrorKind::AuthenticationFailed, _) | (_, Some("NOAUTH" | "WRONGPASS")) => {
                Self::mistake("Redis credentials", "ones that the server accepts")
            }
            _ if says(&["switch database", "db index", "select is not allowed"]) => {
                Self::mistake("Redis database", "one that the server has, and the user may SELECT")
            }
            (_, code)
                if code == Some("NOPERM")
                    || says(&["can't run", "no permissions", "acl failure"]) =>
            {
                let allowed = "enough to run PING, EVAL, EVALSHA, TIME, GET and SET, and CLUSTER SLOTS in a cluster";
                Self::mistake("Redis permissions", allowed)
            }
            (_, None) if says(&["certificate", "fatal alert", "corrupt message"]) => {
                let cause =
                    if says(&["invalid peer certificate"]) { "that of the server" } else { "ours" };
                Self::mistake("TLS certificates", &format!("trusted, and {cause} is not"))
            }
            (_, Some(code)) => Self::Outage(format!("the server answered {code}")),
            _ if error.is_connection_refusal() => Self::Outage("the connection was refused".into()),
            _ => Self::Outage(format!("the connection failed: {}", error.category())),
        }
    }
}

/// What the URLs stand for.
#[derive(Clone)]
pub(super) enum Topology {
    Server,
    Cluster,
    /// With the name of the master, and a URL that has its credentials.
    Sentinel(String, Option<String>),
}

/// A CA's certificate, and a client's certificate and key, in PEM.
#[derive(Clone, Default)]
#[cfg_attr(not(feature = "redis-tls"), allow(dead_code))]
pub(super) struct Certificates {
    pub(super) authority: Option<Vec<u8>>,
    pub(super) client: Option<(Vec<u8>, Vec<u8>)>,
}

/// A host and a port, which a Sentinel or a cluster has named.
pub(super) type Address = (String, u16);

pub(super) struct Dialer {
    pub(super) topology: Topology,
    pub(super) seeds: Vec<ConnectionInfo>,
    /// What the servers that the seeds name have in common.
    template: ConnectionInfo,
    pub(super) prefix: String,
}

impl Dialer {
    /// Errors don't repeat a URL, which may hold a password.
    pub(super) fn new(
        topology: Topology,
        urls: &[String],
        certificates: &Certificates,
        prefix: String,
    ) -> Result<Self, ConfigError> {
        let seeds =
            urls.iter().map(|url| parse(url, certificates)).collect::<Result<Vec<_>, _>>()?;
        let first =
            seeds.first().ok_or_else(|| ConfigError::new("Redis URL", "(none)", "given"))?;
        let template = match &topology {
            Topology::Sentinel(_, Some(url)) => parse(url, certificates)?,
            _ => first.clone(),
        };
        Ok(Self { topology, seeds, template, prefix })
    }

    pub(super) fn is_cluster(&self) -> bool {
        matches!(self.topology, Topology::Cluster)
    }

    pub(super) fn at(&self, (host, port): Address) -> ConnectionInfo {
        let address = match self.template.addr().clone() {
            ConnectionAddr::TcpTls { insecure, tls_params, .. } => {
                ConnectionAddr::TcpTls { host, port, insecure, tls_params }
            }
            _ => ConnectionAddr::Tcp(host, port),
        };
        self.template.clone().set_addr(address)
    }

    /// A connection on which decisions work: to a cluster's node at `address`, or to the one master.
    /// It comes with the address that Sentinels named, if they were asked.
    pub(super) async fn connect(
        &self,
        address: Option<Address>,
    ) -> Result<(MultiplexedConnection, Option<Address>), Failure> {
        let attempt = async {
            let named = match &self.topology {
                Topology::Sentinel(name, _) => Some(self.ask_sentinels(name).await?),
                _ => None,
            };
            let info =
                address.or(named.clone()).map_or_else(|| self.template.clone(), |it| self.at(it));
            let mut connection =
                self.open(info, if self.is_cluster() { "cluster" } else { "standalone" }).await?;
            let probe =
                cmd("EVAL").arg(PROBE).arg(0).arg(&self.prefix).exec_async(&mut connection).await;
            probe.map_err(|error| match (&self.topology, error.code()) {
                // Under Sentinel or in a cluster, it is a failover that will pass.
                (Topology::Server, Some("READONLY")) => Failure::mistake(
                    "Redis URL",
                    "that of a master, and not of a read-only replica",
                ),
                _ => error.into(),
            })?;
            // With no keys it only gets loaded, so that the first decisions need one trip too.
            cmd("EVAL").arg(SCRIPT).arg(0).exec_async(&mut connection).await?;
            match cmd("EVALSHA").arg("0".repeat(40)).arg(0).exec_async(&mut connection).await {
                Err(error) if error.code() != Some("NOSCRIPT") => Err(error.into()),
                _ => Ok((connection, named)),
            }
        };
        timeout(CONNECT_WITHIN, attempt).await.unwrap_or_else(|_| Err(Failure::silence()))
    }

    /// A connection to a server that is in the `mode` that the settings say.
    pub(super) async fn open(
        &self,
        info: ConnectionInfo,
        mode: &str,
    ) -> Result<MultiplexedConnection, Failure> {
        let config =
            AsyncConnectionConfig::new().set_response_timeout(None).set_connection_timeout(None);
        let mut connection =
            Client::open(info)?.get_multiplexed_async_connection_with_config(&config).await?;
        cmd("PING").exec_async(&mut connection).await?;
        // Proxies may not know the command.
        let hello: HashMap<String, Value> =
            cmd("HELLO").query_async(&mut connection).await.unwrap_or_default();
        let actual =
            hello.get("mode").and_then(|it| ::redis::from_redis_value_ref::<String>(it).ok());
        match actual.as_deref().filter(|&actual| actual != mode) {
            None => Ok(connection),
            Some("cluster") => Err(Failure::mistake(
                "Redis URL",
                "given to `Connector::cluster`, as it is a cluster's node",
            )),
            Some("sentinel") => Err(Failure::mistake(
                "Redis URL",
                "given to `Connector::sentinel`, as it is a Sentinel",
            )),
            Some(_) => Err(Failure::mistake(
                "Redis URL",
                "given to `Connector::server`, as it is a single server",
            )),
        }
    }

    /// Whether the Sentinels now name another master. The old one can take writes for seconds yet.
    pub(super) async fn has_replaced(&self, master: &Address) -> bool {
        let Topology::Sentinel(name, _) = &self.topology else { return false };
        self.ask_sentinels(name).await.is_ok_and(|named| named != *master)
    }

    async fn ask_sentinels(&self, name: &str) -> Result<Address, Failure> {
        let mut failure = Failure::silence();
        for sentinel in &self.seeds {
            let ask = async {
                let mut connection = self.open(sentinel.clone(), "sentinel").await?;
                let mut query = cmd("SENTINEL");
                let master: Option<Address> = query
                    .arg("get-master-addr-by-name")
                    .arg(name)
                    .query_async(&mut connection)
                    .await?;
                master
                    .ok_or_else(|| Failure::mistake("master name", "one that the Sentinels watch"))
            };
            match timeout(SENTINEL_WITHIN, ask).await {
                Ok(Ok(master)) => return Ok(master),
                Ok(Err(this)) if matches!(failure, Failure::Outage(_)) => failure = this,
                _ => {}
            }
        }
        Err(failure)
    }
}

fn parse(url: &str, certificates: &Certificates) -> Result<ConnectionInfo, ConfigError> {
    let allowed = "like redis://[[user]:password@]host[:port][/database]; rediss:// needs the feature `redis-tls`";
    let info = url
        .trim()
        .into_connection_info()
        .map_err(|_| ConfigError::new("Redis URL", "(not shown)", allowed))?;
    with_tls(info.set_tcp_settings(TcpSettings::default().set_nodelay(true)), certificates)
}

#[cfg(not(feature = "redis-tls"))]
fn with_tls(info: ConnectionInfo, _: &Certificates) -> Result<ConnectionInfo, ConfigError> {
    Ok(info)
}

#[cfg(feature = "redis-tls")]
fn with_tls(
    info: ConnectionInfo,
    certificates: &Certificates,
) -> Result<ConnectionInfo, ConfigError> {
    let Certificates { authority: root_cert, client } = certificates.clone();
    if matches!(info.addr(), ConnectionAddr::TcpTls { .. }) {
        // It fails if the program has chosen a provider of its own, which then stands.
        #[allow(deprecated, reason = "the other provider needs a far larger C build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
    }
    if root_cert.is_none() && client.is_none() {
        return Ok(info);
    }
    let client_tls = client
        .map(|(client_cert, client_key)| ::redis::ClientTlsConfig { client_cert, client_key });
    let client = Client::build_with_tls(info, ::redis::TlsCertificates { client_tls, root_cert });
    let error =
        |_| ConfigError::new("TLS certificates", "(not shown)", "in PEM, and for a rediss:// URL");
    Ok(client.map_err(error)?.get_connection_info().clone())
}
