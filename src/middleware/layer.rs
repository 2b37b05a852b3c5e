//! The tower layer, and its builder.

use std::fmt;
use std::sync::Arc;

use http::request::Parts;

use super::client::KeyBy;
use super::config::LayerConfig;
use super::decision::Decision;
use super::limits::{GlobalCap, Tier};
use super::response::EmptyBody;
use super::rule::Rule;
use super::service::RateLimit;
use crate::error::Denied;

/// Limits each client's requests, and answers the excess with 429 and `Retry-After`.
///
/// Needs the feature `tower`.
///
/// A request is charged to all the [`Rule`]s that apply to it, or to none. Each limit in a database is
/// one trip, clients before caps, and what was taken goes back if a later rule refuses or the request
/// is dropped midway. All clones of the layer, and all services made from it, share one state.
///
/// `Retry-After` is in whole seconds, rounded up and never 0. It is left out if no wait would help.
///
/// A rule fails if it has no peer address, or is given a policy that its table can't use. The response
/// is then a 500, or `INTERNAL` under [`grpc`](Self::grpc), with the cause in `X-RateLimit-Error`.
#[derive(Clone)]
pub struct RateLimitLayer<R = EmptyBody> {
    config: LayerConfig,
    respond: R,
}

impl RateLimitLayer {
    /// Charges each request one permit, under the `key` that it has in `tier`.
    ///
    /// That is a rule named `client`.
    pub fn new(tier: impl Into<Tier>, key: KeyBy) -> Self {
        Self::with_rules([Rule::new("client", tier, key)])
    }

    /// Charges each request to those of `rules` that apply to it.
    pub fn with_rules(rules: impl IntoIterator<Item = Rule>) -> Self {
        let config = LayerConfig { rules: rules.into_iter().collect(), ..LayerConfig::default() };
        Self { config, respond: EmptyBody }
    }
}

impl<R> RateLimitLayer<R> {
    /// Adds `rule`.
    #[must_use]
    pub fn rule(mut self, rule: Rule) -> Self {
        self.config.rules.push(rule);
        self
    }

    /// Puts a cap on all clients together, as the rule named `global`, in place of any earlier one.
    #[must_use]
    pub fn global(mut self, cap: impl Into<GlobalCap>) -> Self {
        self.config.rules.retain(|rule| &*rule.name != "global");
        self.rule(Rule::global("global", cap))
    }

    /// Picks each request's table for the first rule that has one. `None` is the rule's own.
    ///
    /// It replaces that rule's [`Rule::tier`]s, which are better where the tables are known: an admin's
    /// [`Client`](super::Client) can't reach those that a closure picks.
    #[must_use]
    pub fn tier(mut self, tier: impl Fn(&Parts) -> Option<Tier> + Send + Sync + 'static) -> Self {
        let mut rules = self.config.rules.iter_mut();
        if let Some(rule) = rules.find(|rule| rule.key.is_some()) {
            rule.tier = Some(Arc::new(tier));
            rule.has_unknown_tiers.get_or_init(|| ());
        }
        self
    }

    /// Sets how many permits each request costs, under rules without their own cost. Zero is free.
    ///
    /// A weight above a limit's burst is refused under every policy, without `Retry-After`, so that
    /// one request can't close the limit for years. The burst is a bucket's capacity, a window's limit,
    /// `max_burst` of the rate for `Bursty`, and one for `WarmingUp`.
    #[must_use]
    pub fn weight(mut self, weight: impl Fn(&Parts) -> u64 + Send + Sync + 'static) -> Self {
        self.config.weight = Some(Arc::new(weight));
        self
    }

    /// Lets the requests for which `exempt` is true pass, charged to no limit.
    #[must_use]
    pub fn exempt(mut self, exempt: impl Fn(&Parts) -> bool + Send + Sync + 'static) -> Self {
        self.config.exempt = Some(Arc::new(exempt));
        self
    }

    /// Describes the limit that refused, or else the one with least left.
    ///
    /// | Header | Holds |
    /// |---|---|
    /// | `X-RateLimit-Limit` | the burst |
    /// | `X-RateLimit-Remaining` | what is left of it |
    /// | `X-RateLimit-Reset` | the seconds until it is full |
    ///
    /// They promise no more than an inner layer or the upstream has said. For a limit on Redis they are as
    /// of the client's last round trip.
    #[must_use]
    pub fn with_headers(mut self) -> Self {
        self.config.styles.x_ratelimit = true;
        self
    }

    /// Lists every rule that applies in the fields of the IETF's draft 10.
    ///
    /// | Header | Holds |
    /// |---|---|
    /// | `RateLimit-Policy: "name";q=100;w=60` | the rate, as the fewest whole seconds that earn the burst |
    /// | `RateLimit: "name";r=50;t=30` | what is left, and the seconds until there is more |
    ///
    /// In a name, `%` and whatever isn't printable ASCII are percent-encoded. The figures are as careful
    /// and as recent as those of [`with_headers`](Self::with_headers).
    #[must_use]
    pub fn with_ietf_headers(mut self) -> Self {
        self.config.styles.ietf = true;
        self
    }

    /// Answers a gRPC call that is refused with `RESOURCE_EXHAUSTED`, `grpc-retry-pushback-ms` and `RetryInfo`.
    ///
    /// That is an HTTP 200, which any client can ask for by its content type. So don't call this
    /// where a 200 means a pass, as in a proxy's auth check.
    #[must_use]
    pub fn grpc(mut self) -> Self {
        self.config.is_grpc = true;
        self
    }

    /// Calls `hook` for each rule that a request passes, or else for the one that stops it and
    /// for each shadow that would.
    ///
    /// It runs on the request's task, before the service inside.
    #[must_use]
    pub fn on_decision(mut self, hook: impl Fn(&Decision<'_>) + Send + Sync + 'static) -> Self {
        self.config.hook = Some(Arc::new(hook));
        self
    }

    /// Replaces the response to a refused request. `Retry-After` is added unless the response has one.
    ///
    /// ```
    /// # use nextfree::middleware::{KeyBy, RateLimitLayer};
    /// # use nextfree::{Bucket, Denied, Keyed, Rate};
    /// # let layer = RateLimitLayer::new(Keyed::new(Bucket::new(Rate::per_second(1), 1))?, KeyBy::nothing());
    /// let explaining = layer.on_refusal(|_: &http::request::Parts, denied: Denied| {
    ///     http::Response::builder().status(429).body(denied.to_string()).unwrap()
    /// });
    /// # Ok::<(), nextfree::ConfigError>(())
    /// ```
    pub fn on_refusal<F, B>(self, respond: F) -> RateLimitLayer<F>
    where
        F: Fn(&Parts, Denied) -> http::Response<B> + Clone,
    {
        RateLimitLayer { config: self.config, respond }
    }
}

impl<S, R: Clone> tower_layer::Layer<S> for RateLimitLayer<R> {
    type Service = RateLimit<S, R>;

    fn layer(&self, inner: S) -> Self::Service {
        let mut config = self.config.clone();
        config.rules.sort_by_key(|rule| rule.is_shadow);
        let enforced = config.rules.partition_point(|rule| !rule.is_shadow);
        let (enforced, shadows) = config.rules.split_at_mut(enforced);
        for shadow in shadows.iter_mut().filter(|it| it.key.is_none()) {
            let own = shadow.source.ids();
            shadow.is_on_enforced_cap =
                enforced.iter().flat_map(|it| it.source.ids()).any(|it| own.contains(&it));
        }
        config.has_late_rules = config.rules.iter().any(Rule::needs_response);
        RateLimit { inner, config: Arc::new(config), respond: self.respond.clone() }
    }
}

impl<R> fmt::Debug for RateLimitLayer<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitLayer").field("rules", &self.config.rules).finish_non_exhaustive()
    }
}
