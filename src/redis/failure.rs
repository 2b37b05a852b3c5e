//! Why a server can't be used.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

use ::redis::RedisError;

use crate::error::ConfigError;

/// It has none of the server's own words, which can quote a password.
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

    pub(super) fn mistake(setting: &'static str, allowed: &str) -> Self {
        Self::Mistake(ConfigError::new(setting, "(not shown)", allowed))
    }

    pub(super) fn credentials() -> Self {
        Self::mistake("Redis credentials", "ones that the server accepts")
    }

    pub(super) fn is_mistake(&self) -> bool {
        matches!(self, Self::Mistake(_))
    }

    /// The one that says more about the settings.
    pub(super) fn or_worse(self, other: Self) -> Self {
        if self.is_mistake() { self } else { other }
    }

    pub(super) fn of_io(error: &std::io::Error) -> Self {
        #[cfg(feature = "redis-tls-no-provider")]
        if let Some(error) = error.get_ref().and_then(|it| it.downcast_ref::<rustls::Error>()) {
            let allowed = match error {
                rustls::Error::InvalidCertificate(_) => "trusted, and that of the server is not",
                rustls::Error::AlertReceived(_) => "trusted, and ours is missing or is not",
                _ => "used by the server too, or else the URL must have redis://",
            };
            return Self::mistake("TLS certificates", allowed);
        }
        Self::Outage(match error.kind() {
            std::io::ErrorKind::ConnectionRefused => "the connection was refused".into(),
            kind => format!("the connection failed: {kind}"),
        })
    }
}

impl From<RedisError> for Failure {
    fn from(error: RedisError) -> Self {
        let source =
            error.source().and_then(|it| it.downcast_ref::<Arc<dyn Error + Send + Sync>>());
        match (error.code(), source.and_then(|it| it.downcast_ref())) {
            (Some("NOAUTH" | "WRONGPASS"), _) => Self::credentials(),
            (Some("NOPERM"), _) => Self::mistake(
                "Redis permissions",
                "enough to run PING, EVAL, EVALSHA, TIME, GET and SET, and CLUSTER SLOTS in a cluster",
            ),
            (Some("DENIED"), _) => Self::mistake("Redis server", "out of protected mode"),
            (Some(code), _) => Self::Outage(format!("the server answered {code}")),
            (None, Some(error)) => Self::of_io(error),
            (None, None) => Self::Outage(format!("the connection failed: {}", error.category())),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mistake(error) => error.fmt(f),
            Self::Outage(cause) => f.write_str(cause),
        }
    }
}

/// A control that the server didn't confirm, so that for now it acts on this replica alone.
///
/// Needs the feature `redis`.
///
/// A pause or a back-off lasts its time: what is left of it is sent when the server is back, unless this
/// replica has ended it by then. A resume, a reset or a cap holds only while the fallback answers, as
/// sent late it would undo what others have done since. Call it again.
#[derive(Clone, Debug)]
pub struct Unconfirmed(pub(super) Failure);

impl fmt::Display for Unconfirmed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "it acts on this replica alone, as the server didn't confirm it: {}", self.0)
    }
}

impl Error for Unconfirmed {}
