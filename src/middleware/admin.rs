//! One client of a rule, for an admin.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::async_limit::{BoxError, Caller};
use super::client::ClientKey;
use super::in_flight::Flights;
use super::limits::{Kind, Source};
use super::rule::Rule;
use crate::account::{AnyLimit, Command, Status, with_parts};

/// The very limit that a [`Rule`] counts a client under. [`Rule::client`] makes one.
///
/// Needs the feature `tower`.
///
/// Its calls are async, as the limit may be in a database. The controls fail if that can't be
/// reached, or is a limit of your own that lacks them.
#[derive(Clone)]
pub struct Client {
    source: Source,
    caller: Caller,
    in_flight: Flights,
}

impl Rule {
    /// The client that goes by `name`: an address if the rule tells clients by theirs, which stands
    /// for its whole IPv6 prefix, and otherwise a header's value or the name of a `ClientKey`.
    /// It is in the rule's own table, not in one that a layer's [`tier`](super::RateLimitLayer::tier) picks.
    ///
    /// ```
    /// use nextfree::middleware::{KeyBy, Rule};
    /// use nextfree::{Keyed, Rate};
    /// use std::time::Duration;
    ///
    /// # futures::executor::block_on(async {
    /// let rule = Rule::new("api", Keyed::new(Rate::per_minute(60))?, KeyBy::header("x-user")?);
    /// rule.client("ada").pause_for(Duration::from_secs(600)).await?;
    /// assert!(rule.client("ada").status().await.paused_for().is_some());
    /// # Ok::<(), Box<dyn std::error::Error + Send + Sync>>(())
    /// # }).unwrap();
    /// ```
    pub fn client(&self, name: &str) -> Client {
        self.client_with_key(
            self.key.as_ref().map_or(ClientKey::ANONYMOUS, |key| key.of_name(name)),
        )
    }

    /// The client with the `key` that the [hook](super::Decision) was given.
    pub fn client_with_key(&self, key: ClientKey) -> Client {
        Client {
            source: self.source.clone(),
            caller: Caller { key, policy: None },
            in_flight: self.in_flight.clone(),
        }
    }
}

impl Client {
    /// What the layer calls it.
    pub fn key(&self) -> ClientKey {
        self.caller.key
    }

    /// How it stands. In a local table that is under the policy of its last request.
    pub async fn status(&self) -> Status {
        match &self.source.kind {
            Kind::Table(table) => {
                let key = table.key(&self.caller.key);
                key.with_policy(key.policy()).unwrap_or(key).status()
            }
            Kind::Cap(limit, _) => limit.status(),
            Kind::Shared(limit) => {
                Arc::clone(limit).look(self.caller, true).await.expect("a fresh look has one")
            }
        }
    }

    /// Refuses it for `duration`. `Duration::MAX` lasts until [`resume`](Self::resume).
    pub async fn pause_for(&self, duration: Duration) -> Result<(), BoxError> {
        self.obey(Command::Pause(duration)).await
    }

    /// Ends its pause or its lock-out. If it is still over the limit, its next request starts another.
    pub async fn resume(&self) -> Result<(), BoxError> {
        self.obey(Command::Resume).await
    }

    /// Forgets its use, and ends its pause or its lock-out.
    pub async fn reset(&self) -> Result<(), BoxError> {
        self.in_flight.note_reset(self.caller.key);
        self.obey(Command::Reset).await
    }

    async fn obey(&self, command: Command) -> Result<(), BoxError> {
        fn locally(limit: &impl AnyLimit, command: Command) -> Result<(), BoxError> {
            Ok(with_parts(limit, |parts| parts.iter().try_for_each(|part| part.command(command)))?)
        }
        match &self.source.kind {
            Kind::Table(table) => locally(&table.key(&self.caller.key), command),
            Kind::Cap(limit, _) => locally(limit, command),
            Kind::Shared(limit) => Arc::clone(limit).obey(self.caller, command).await,
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("key", &self.caller.key).finish_non_exhaustive()
    }
}
