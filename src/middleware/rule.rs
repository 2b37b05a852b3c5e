//! One named limit of a layer, and the requests that it applies to.

use std::fmt;
use std::sync::Arc;

use http::request::Parts;

use super::client::KeyBy;
use super::from_request::FromRequest;
use super::limits::{GlobalCap, Tier};
use crate::policy::Policy;

/// One of the limits of a [`RateLimitLayer`](super::RateLimitLayer).
///
/// Needs the feature `tower`.
///
/// ```
/// use nextfree::middleware::{KeyBy, RateLimitLayer, Rule};
/// use nextfree::{Keyed, Rate, Window};
///
/// let attempts = Keyed::new(Window::sliding(Rate::per_hour(5)))?;
/// let failed_logins = Rule::new("login", attempts, KeyBy::header("x-account")?)
///     .when(|request| request.uri.path() == "/login")
///     .count_if(|response| !response.status.is_success());
/// let layer = RateLimitLayer::with_rules([failed_logins]);
/// # Ok::<(), nextfree::ConfigError>(())
/// ```
#[derive(Clone)]
pub struct Rule {
    pub(super) name: Arc<str>,
    pub(super) scope: Scope,
    pub(super) when: Option<FromRequest<bool>>,
    pub(super) cost: Option<FromRequest<u64>>,
    pub(super) tier: Option<FromRequest<Option<Tier>>>,
    pub(super) policy: Option<FromRequest<Option<Policy>>>,
    pub(super) count_if: Option<Arc<CountIf>>,
    pub(super) is_shadow: bool,
}

type CountIf = dyn Fn(&http::response::Parts) -> bool + Send + Sync;

#[derive(Clone, Debug)]
pub(super) enum Scope {
    EachClient(Tier, KeyBy),
    Everyone(GlobalCap),
}

impl Rule {
    /// A limit for each client. `name` is what the hook and the IETF headers call it.
    pub fn new(name: &str, table: impl Into<Tier>, key: KeyBy) -> Self {
        Self::of(name, Scope::EachClient(table.into(), key))
    }

    /// A limit on all clients together.
    pub fn global(name: &str, cap: impl Into<GlobalCap>) -> Self {
        Self::of(name, Scope::Everyone(cap.into()))
    }

    fn of(name: &str, scope: Scope) -> Self {
        let (when, cost, tier, policy, count_if) = Default::default();
        Self { name: name.into(), scope, when, cost, tier, policy, count_if, is_shadow: false }
    }

    /// Applies it only to the requests for which `applies` is true.
    #[must_use]
    pub fn when(self, applies: impl Fn(&Parts) -> bool + Send + Sync + 'static) -> Self {
        Self { when: Some(Arc::new(applies)), ..self }
    }

    /// Sets what each request costs here, in place of the layer's
    /// [`weight`](super::RateLimitLayer::weight).
    #[must_use]
    pub fn cost(self, cost: impl Fn(&Parts) -> u64 + Send + Sync + 'static) -> Self {
        Self { cost: Some(Arc::new(cost)), ..self }
    }

    /// Picks each request's policy, as [`Key::with_policy`](crate::Key::with_policy) does, so a
    /// client that changes plans keeps what it has used. `None` is the table's own.
    ///
    /// A policy that the table can't use, or any policy for a global rule, is answered with a 500
    /// that names the cause.
    #[must_use]
    pub fn policy(self, policy: impl Fn(&Parts) -> Option<Policy> + Send + Sync + 'static) -> Self {
        Self { policy: Some(Arc::new(policy)), ..self }
    }

    /// Counts a request only if `counts` is true of its response.
    ///
    /// It is charged first and refunded afterwards, so parallel attempts can't slip through. One
    /// that is dropped or fails before it has a response stays charged.
    #[must_use]
    pub fn count_if(
        self,
        counts: impl Fn(&http::response::Parts) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { count_if: Some(Arc::new(counts)), ..self }
    }

    /// Has it count the requests that pass and report to the
    /// [hook](super::RateLimitLayer::on_decision), but refuse nobody and show in no header.
    #[must_use]
    pub fn shadow(self) -> Self {
        Self { is_shadow: true, ..self }
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rule")
            .field("name", &self.name)
            .field("scope", &self.scope)
            .field("is_shadow", &self.is_shadow)
            .finish_non_exhaustive()
    }
}
