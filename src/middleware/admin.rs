//! One client of a rule, for an admin.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::async_limit::{BoxError, Caller};
use super::client::ClientKey;
use super::control::Control;
use super::limits::{Kind, Source};
use super::rule::Rule;
use crate::account::Status;

/// One client of a [`Rule`], in its table and in each of its [tiers](Rule::tier). [`Rule::client`] makes one.
///
/// Needs the feature `tower`.
///
/// Its calls are async, as a limit may be in a database. A control goes to every limit that it can
/// reach. It fails if a database doesn't confirm it, if a limit of your own lacks it, or if
/// [`RateLimitLayer::tier`](super::RateLimitLayer::tier) picks tables that the rule doesn't know.
#[derive(Clone)]
pub struct Client {
    rule: Rule,
    keys: Vec<ClientKey>,
}

impl Rule {
    /// The client that goes by `name`, for an admin. Keep a clone of the rule for this.
    ///
    /// If the rule tells clients by address, an address stands for its whole IPv6 prefix. Any other text
    /// is a header's value or the name of a [`ClientKey`], and also the key that prints so in the
    /// [hook](super::Decision), if there is one. A cap is one client by any name.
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
        let keys = self.key.as_ref().map_or(vec![ClientKey::ANONYMOUS], |key| key.of_name(name));
        Client { rule: self.clone(), keys }
    }
}

impl Client {
    /// How it stands where it is furthest from full. That is under the policy of its last request, in a
    /// local table or on Redis. It is under the table's own once it has refilled on Redis, or during an outage.
    pub async fn status(&self) -> Status {
        let mut statuses = Vec::new();
        for (source, caller) in self.limits() {
            statuses.push(match &source.kind {
                Kind::Table(table) => {
                    let key = table.key(&caller.key);
                    key.with_policy(key.policy()).unwrap_or(key).status()
                }
                Kind::Cap(limit, _) => limit.status(),
                Kind::Shared(limit) => {
                    Arc::clone(limit).look(caller, true).await.expect("a fresh look has one")
                }
            });
        }
        statuses.into_iter().rev().max_by_key(Status::full_in).expect("a rule has a limit")
    }

    /// Refuses it for `duration`. `Duration::MAX` lasts until [`resume`](Self::resume).
    pub async fn pause_for(&self, duration: Duration) -> Result<(), BoxError> {
        self.obey(Control::Pause(duration)).await
    }

    /// Ends its pause or its lock-out. If it is still over the limit, its next request starts another.
    pub async fn resume(&self) -> Result<(), BoxError> {
        self.obey(Control::Resume).await
    }

    /// Forgets its use, and ends its pause or its lock-out.
    pub async fn reset(&self) -> Result<(), BoxError> {
        self.limits().iter().for_each(|(_, it)| self.rule.in_flight.note_reset(it.key));
        self.obey(Control::Reset).await
    }

    fn limits(&self) -> Vec<(&Source, Caller)> {
        let Rule { source, tiers, is_shadow, .. } = &self.rule;
        let caller = |key: &ClientKey| Caller { key: key.in_shadow(*is_shadow), policy: None };
        let sources = [source].into_iter().chain(tiers.iter().map(|it| &it.0));
        sources.flat_map(|source| self.keys.iter().map(move |it| (source, caller(it)))).collect()
    }

    async fn obey(&self, control: Control) -> Result<(), BoxError> {
        let unknown =
            "it missed the tables that the layer's `tier` picks: give them to `Rule::tier`";
        let mut outcome =
            self.rule.has_unknown_tiers.get().map_or(Ok(()), |()| Err(unknown.into()));
        for (source, caller) in self.limits() {
            outcome = outcome.and(match source.obey(caller, control) {
                Ok(Some(work)) => work.await,
                done => done.map(drop).map_err(Into::into),
            });
        }
        outcome
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("keys", &self.keys).finish_non_exhaustive()
    }
}
