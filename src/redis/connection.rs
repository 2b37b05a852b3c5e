//! The connection: a deadline on every call, nothing ever sent twice, and recovery in the background.

use std::sync::{Arc, Weak};
use std::time::Duration;

use ::redis::aio::MultiplexedConnection;
use ::redis::cluster::ClusterClient;
use ::redis::cluster_async::ClusterConnection;
use ::redis::{
    AsyncConnectionConfig, Client, Cmd, ErrorKind, FromRedisValue, RedisError, RedisResult, Script,
};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::wire::{Arguments, Reply, Request, SCRIPT};
use crate::error::ConfigError;
use crate::policy::{Bucket, Rate};
use crate::sync::{AtomicU64, Mutex, Ordering::Relaxed, lock};

const RECONNECT_EVERY: Duration = Duration::from_millis(250);
/// Keeps an idle connection from being closed, and finds a lost one before a caller does.
const PING_EVERY: Duration = Duration::from_millis(500);
/// For connecting and one call, however short the deadline of a decision is.
const RECONNECT_WITHIN: Duration = Duration::from_secs(2);

pub(super) enum Target {
    Server(Client),
    Cluster(Box<ClusterClient>),
}

impl Target {
    /// Errors don't repeat the URL, which may hold a password.
    pub(super) fn new(urls: &[String], cluster: bool) -> Result<Self, ConfigError> {
        let urls = urls.iter().map(|url| url.trim());
        let target = match urls.clone().next() {
            Some(url) if !cluster => Client::open(url).map(Self::Server),
            // A retry could charge twice.
            _ => ClusterClient::builder(urls)
                .retries(0)
                .build()
                .map(|client| Self::Cluster(client.into())),
        };
        let allowed = "like redis://[[user]:password@]host[:port][/database], and for a cluster, one or more \
            with the same password; rediss:// needs one of the redis crate's TLS features";
        target.map_err(|_| ConfigError::new("Redis URL", "(not shown)", allowed))
    }

    async fn connect(&self) -> RedisResult<Socket> {
        match self {
            Self::Server(client) => {
                let config = AsyncConnectionConfig::new()
                    .set_response_timeout(None)
                    .set_connection_timeout(None);
                let connection = client.get_multiplexed_async_connection_with_config(&config);
                let connection = Socket::Server(connection.await?);
                // Without a password, a long command is only told that it is too long.
                connection.ping().await.map(|()| connection)
            }
            Self::Cluster(client) => client.get_async_connection().await.map(Socket::Cluster),
        }
    }
}

#[derive(Clone)]
enum Socket {
    Server(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Socket {
    async fn query<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        match self.clone() {
            Self::Server(mut connection) => command.query_async(&mut connection).await,
            Self::Cluster(mut connection) => command.query_async(&mut connection).await,
        }
    }

    async fn ping(&self) -> RedisResult<()> {
        self.query(&::redis::cmd("PING")).await
    }
}

/// Why a call got no answer.
#[derive(Clone, Debug)]
pub(super) enum Failure {
    /// The key holds something else. Other keys are fine.
    ForeignValue,
    Credentials,
    Unreachable(String),
}

impl From<RedisError> for Failure {
    /// Keeps none of the server's own words, which can quote a command and so a password.
    fn from(error: RedisError) -> Self {
        match (error.kind(), error.code()) {
            (_, Some("WRONGTYPE" | "WRONGFORMAT")) => Self::ForeignValue,
            (ErrorKind::AuthenticationFailed, _) | (_, Some("NOAUTH" | "WRONGPASS")) => {
                Self::Credentials
            }
            (_, Some(code)) => Self::Unreachable(format!("the server answered {code}")),
            _ if error.is_connection_refusal() => {
                Self::Unreachable("the connection was refused".into())
            }
            _ => Self::Unreachable(format!("the connection failed: {}", error.category())),
        }
    }
}

impl Failure {
    pub(super) fn timed_out() -> Self {
        Self::Unreachable("no answer came before the deadline".into())
    }

    fn describe(&self) -> String {
        match self {
            Self::ForeignValue => "a key holds something that isn't a limiter's state".into(),
            Self::Credentials => "the server refused the credentials".into(),
            Self::Unreachable(cause) => cause.clone(),
        }
    }
}

/// A call that writes and changes nothing, so that it fails wherever a real one would.
pub(super) struct Probe {
    pub(super) key: String,
    pub(super) arguments: Arguments,
}

impl Probe {
    /// For a failure that no key is to blame for. No limit has its key, whose name would be empty.
    fn general() -> Self {
        let policy = Bucket::new(Rate::per_second(1), 1).into();
        Self { key: "nextfree:".into(), arguments: Request::Look(1).arguments(policy) }
    }
}

pub(super) struct Connection {
    target: Target,
    hash: String,
    /// How long a ping may take.
    patience: Duration,
    /// Shared with the calls that use it, so that a late failure can't end its successor.
    state: Mutex<Result<Arc<Socket>, Failure>>,
    pub(super) round_trips: AtomicU64,
}

impl Connection {
    /// Starts out degraded if the server can't be reached.
    pub(super) async fn open(target: Target, deadline: Duration) -> Result<Arc<Self>, ConfigError> {
        let hash = Script::new(SCRIPT).get_hash().to_owned();
        let (state, round_trips) = (Mutex::new(Err(Failure::timed_out())), AtomicU64::new(0));
        let patience = deadline.max(RECONNECT_WITHIN);
        let link = Arc::new(Self { target, hash, patience, state, round_trips });
        match link.reconnect(&Probe::general()).await {
            Ok(()) => {}
            Err(Failure::Credentials) => {
                return Err(ConfigError::new(
                    "Redis credentials",
                    "(not shown)",
                    "ones that the server accepts",
                ));
            }
            Err(_) => drop(tokio::spawn(recover(Arc::downgrade(&link), Probe::general()))),
        }
        Ok(link)
    }

    pub(super) fn is_up(&self) -> bool {
        lock(&self.state).is_ok()
    }

    pub(super) fn outage(&self) -> Option<String> {
        lock(&self.state).as_ref().err().map(Failure::describe)
    }

    /// Runs the script on `key`. During an outage it fails at once.
    pub(super) async fn call(
        self: &Arc<Self>,
        key: &str,
        arguments: Arguments,
        deadline: Instant,
        probe: impl FnOnce() -> Probe,
    ) -> Result<Reply, Failure> {
        let connection = lock(&self.state).clone()?;
        let result = timeout_at(deadline, self.run(&connection, key, arguments)).await;
        let result = result.unwrap_or_else(|_| Err(Failure::timed_out()));
        if let Err(failure @ (Failure::Credentials | Failure::Unreachable(_))) = &result {
            self.give_up(&connection, failure.clone(), probe);
        }
        result
    }

    fn give_up(
        self: &Arc<Self>,
        connection: &Arc<Socket>,
        failure: Failure,
        probe: impl FnOnce() -> Probe,
    ) {
        let mut state = lock(&self.state);
        if state.as_ref().is_ok_and(|current| Arc::ptr_eq(current, connection)) {
            *state = Err(failure);
            tokio::spawn(recover(Arc::downgrade(self), probe()));
        }
    }

    async fn run(
        &self,
        connection: &Socket,
        key: &str,
        arguments: Arguments,
    ) -> Result<Reply, Failure> {
        let (verb, kind, numbers) = arguments;
        let command = |name, script| {
            self.round_trips.fetch_add(1, Relaxed);
            let mut command = ::redis::cmd(name);
            command.arg(script).arg(1).arg(key).arg(verb).arg(kind).arg(&numbers);
            command
        };
        let reply = match connection.query::<[f64; 5]>(&command("EVALSHA", &*self.hash)).await {
            // It didn't run. `EVAL` loads it on this node alone, while others may be down.
            Err(error) if error.code() == Some("NOSCRIPT") => {
                connection.query(&command("EVAL", SCRIPT)).await
            }
            reply => reply,
        };
        Ok(reply?.into())
    }

    async fn reconnect(self: &Arc<Self>, probe: &Probe) -> Result<(), Failure> {
        let attempt = async {
            let connection = self.target.connect().await?;
            match self.run(&connection, &probe.key, probe.arguments).await {
                Ok(_) | Err(Failure::ForeignValue) => Ok(Arc::new(connection)),
                Err(failure) => Err(failure),
            }
        };
        let state =
            timeout(RECONNECT_WITHIN, attempt).await.unwrap_or_else(|_| Err(Failure::timed_out()));
        *lock(&self.state) = state.clone();
        let connection = Arc::downgrade(&state?);
        tokio::spawn(keep_alive(Arc::downgrade(self), connection));
        Ok(())
    }
}

/// Ends when the link is up again, or is dropped.
async fn recover(link: Weak<Connection>, probe: Probe) {
    while let Some(link) = link.upgrade() {
        if link.reconnect(&probe).await.is_ok() {
            return;
        }
        drop(link);
        sleep(RECONNECT_EVERY).await;
    }
}

/// Ends when the connection is given up, or the link is dropped.
async fn keep_alive(link: Weak<Connection>, connection: Weak<Socket>) {
    loop {
        sleep(PING_EVERY).await;
        let Some((link, connection)) = link.upgrade().zip(connection.upgrade()) else { return };
        let failure = match timeout(link.patience, connection.ping()).await {
            Ok(Ok(())) => continue,
            Ok(Err(error)) => error.into(),
            Err(_) => Failure::timed_out(),
        };
        // A cluster mends its own connections, and a node that no call needs is no outage.
        if let Socket::Server(_) = *connection {
            return link.give_up(&connection, failure, Probe::general);
        }
    }
}
