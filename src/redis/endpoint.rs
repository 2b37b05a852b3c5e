//! From a URL to a connection that is logged in.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use ::redis::aio::MultiplexedConnection;
use ::redis::{
    AsyncConnectionConfig, ConnectionAddr, ErrorKind, IntoConnectionInfo, RedisConnectionInfo,
    RedisError, cmd,
};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;

use super::failure::Failure;
#[cfg(feature = "redis-tls-no-provider")]
use super::tls::Tls;
use crate::error::ConfigError;

/// A host and a port.
pub(super) type Address = (String, u16);

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

type Attempt<T> = Pin<Box<dyn Future<Output = io::Result<T>> + Send>>;
pub(super) type OpenStream = Arc<dyn Fn(Address) -> Attempt<Box<dyn Stream>> + Send + Sync>;
/// Gives a user's name and password.
pub(super) type FetchCredentials = Arc<dyn Fn() -> Attempt<(String, String)> + Send + Sync>;

/// What a URL says.
#[derive(Clone)]
#[cfg_attr(not(feature = "redis-tls-no-provider"), expect(dead_code, reason = "TLS reads a field"))]
pub(super) struct Endpoint {
    pub(super) address: ConnectionAddr,
    pub(super) has_tls: bool,
    /// The URL's own host, which a certificate may name in place of an address that was announced.
    named_host: String,
    login: RedisConnectionInfo,
}

impl Endpoint {
    /// Errors don't repeat the URL, which may hold a password.
    pub(super) fn parse(url: &str) -> Result<Self, ConfigError> {
        let allowed = "like redis://[[user]:password@]host[:port][/database]; rediss:// needs the feature `redis-tls`";
        let error = || ConfigError::new("Redis URL", "(not shown)", allowed);
        let (scheme, rest) = url.trim().split_once(':').ok_or_else(error)?;
        let has_tls = ["rediss", "valkeys"].iter().any(|it| scheme.eq_ignore_ascii_case(it));
        let plain = format!("{}:{rest}", if has_tls { "redis" } else { scheme });
        let info = plain
            .into_connection_info()
            .ok()
            .filter(|_| cfg!(feature = "redis-tls-no-provider") || !has_tls);
        let info = info.ok_or_else(error)?;
        let endpoint = Self {
            address: info.addr().clone(),
            has_tls,
            named_host: String::new(),
            login: info.redis_settings().clone(),
        };
        Ok(Self { named_host: endpoint.host().to_owned(), ..endpoint })
    }

    pub(super) fn host(&self) -> &str {
        if let ConnectionAddr::Tcp(host, _) = &self.address { host } else { "" }
    }

    /// The same for another server.
    pub(super) fn at(&self, (host, port): Address) -> Self {
        Self { address: ConnectionAddr::Tcp(host, port), ..self.clone() }
    }
}

/// It is closed when this is dropped, and the calls that are on their way fail.
pub(super) struct Connection {
    pub(super) commands: MultiplexedConnection,
    /// Ends when the connection does.
    pub(super) driver: JoinHandle<()>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

/// How to reach any server of a store.
#[derive(Default)]
pub(super) struct Transport {
    pub(super) open_stream: Option<OpenStream>,
    /// With how often to log in again.
    pub(super) credentials: Option<(FetchCredentials, Duration)>,
    #[cfg(feature = "redis-tls-no-provider")]
    pub(super) tls: Option<Tls>,
}

/// `mistake` if the server has refused a command, and otherwise what went wrong.
fn refusal(mistake: Failure) -> impl FnOnce(RedisError) -> Failure {
    |error| {
        if matches!(error.code(), Some("ERR" | "NOPERM")) {
            mistake
        } else {
            failed_greeting(error)
        }
    }
}

fn failed_greeting(error: RedisError) -> Failure {
    match error.kind() {
        ErrorKind::Parse => Failure::mistake(
            "Redis URL",
            "that of a server that speaks the Redis protocol, with rediss:// if it uses TLS",
        ),
        _ => error.into(),
    }
}

impl Transport {
    /// It sends no command that a proxy might not know. A Sentinel has credentials of its own.
    pub(super) async fn open(
        &self,
        endpoint: &Endpoint,
        is_sentinel: bool,
    ) -> Result<Connection, Failure> {
        let stream = self.stream(endpoint).await.map_err(|error| Failure::of_io(&error))?;
        let config =
            AsyncConnectionConfig::new().set_response_timeout(None).set_pipeline_buffer_size(1_024);
        let silent = RedisConnectionInfo::default().set_skip_set_lib_name();
        let (commands, driver) =
            MultiplexedConnection::new_with_config(&silent, stream, config).await?;
        let mut connection = Connection { commands, driver: tokio::spawn(driver) };
        self.log_in(&mut connection.commands, endpoint, is_sentinel).await?;
        if endpoint.login.db() != 0 && !is_sentinel {
            let mistake = Failure::mistake(
                "Redis database",
                "one that the server has, and the user may SELECT",
            );
            cmd("SELECT")
                .arg(endpoint.login.db())
                .exec_async(&mut connection.commands)
                .await
                .map_err(refusal(mistake))?;
        }
        cmd("PING").exec_async(&mut connection.commands).await.map_err(failed_greeting)?;
        Ok(connection)
    }

    pub(super) async fn log_in(
        &self,
        commands: &mut MultiplexedConnection,
        endpoint: &Endpoint,
        is_sentinel: bool,
    ) -> Result<(), Failure> {
        let (user, password) =
            match (self.credentials.as_ref().filter(|_| !is_sentinel), endpoint.login.password()) {
                (Some((fetch, _)), _) => fetch()
                    .await
                    .map_err(|_| Failure::Outage("the credentials couldn't be fetched".into()))?,
                (None, Some(password)) => {
                    (endpoint.login.username().unwrap_or_default().to_owned(), password.to_owned())
                }
                (None, None) => return Ok(()),
            };
        let user = Some(user).filter(|it| !it.is_empty());
        cmd("AUTH")
            .arg(user)
            .arg(password)
            .exec_async(commands)
            .await
            .map_err(refusal(Failure::credentials()))
    }

    /// The mistake, if the server answers under the scheme that the URL doesn't have. Under the wrong
    /// one it is silent or hangs up, just as in an outage. No credentials are sent.
    pub(super) async fn wrong_scheme(&self, endpoint: &Endpoint) -> Option<Failure> {
        // The least TLS hello, which gets a handshake or an alert. So this needs no TLS in the build.
        let hello =
            [&b"\x16\x03\x01\0\x2d\x01\0\0\x29\x03\x03"[..], &[0; 33], b"\0\x02\0\x2f\x01\0"];
        let (greeting, answers, allowed) = match endpoint.has_tls {
            true => {
                (cmd("PING").get_packed_command(), *b"+-", "redis://, as the server has no TLS")
            }
            false => (hello.concat(), [0x15, 0x16], "rediss://, as the server uses TLS"),
        };
        let mut stream = self.plain_stream(endpoint).await.ok()?;
        stream.write_all(&greeting).await.and(stream.flush().await).ok()?;
        let answer = stream.read_u8().await.ok()?;
        answers.contains(&answer).then(|| Failure::mistake("Redis URL's scheme", allowed))
    }

    async fn stream(&self, endpoint: &Endpoint) -> io::Result<Box<dyn Stream>> {
        let plain = self.plain_stream(endpoint).await?;
        #[cfg(feature = "redis-tls-no-provider")]
        if let Some(tls) = self.tls.as_ref().filter(|_| endpoint.has_tls) {
            return Ok(Box::new(match tls.start(endpoint.host(), plain).await {
                Err(error)
                    if endpoint.named_host != endpoint.host()
                        && Failure::of_io(&error).is_mistake() =>
                {
                    tls.start(&endpoint.named_host, self.plain_stream(endpoint).await?).await?
                }
                stream => stream?,
            }));
        }
        Ok(plain)
    }

    async fn plain_stream(&self, endpoint: &Endpoint) -> io::Result<Box<dyn Stream>> {
        match (&endpoint.address, &self.open_stream) {
            (ConnectionAddr::Tcp(host, port), Some(open)) => open((host.clone(), *port)).await,
            (ConnectionAddr::Tcp(host, port), None) => {
                let stream = TcpStream::connect((&**host, *port)).await?;
                stream.set_nodelay(true).map(|()| Box::new(stream) as _)
            }
            #[cfg(unix)]
            (ConnectionAddr::Unix(path), _) => {
                Ok(Box::new(tokio::net::UnixStream::connect(path).await?))
            }
            _ => Err(io::ErrorKind::Unsupported.into()),
        }
    }
}
