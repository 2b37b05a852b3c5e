//! One named limit of a layer, and the requests that it applies to.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::request::Parts;
use http::response;

use super::address::FromRequest;
use super::client::KeyBy;
use super::headers::field_name;
use super::in_flight::Flights;
use super::limits::{GlobalCap, Source, Tier};
use crate::policy::Policy;

/// One of the limits of a [`RateLimitLayer`](super::RateLimitLayer).
///
/// Needs the feature `tower`.
///
/// Of a response, [`reset_if`](Self::reset_if) is asked first, then [`count_if`](Self::count_if), and then
/// [`settle`](Self::settle). While a client has requests in flight whose responses may lower their charges,
/// a refusal tells it to retry within a second, and locks nobody out. Each replica knows only its own.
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
    pub(super) field_name: Arc<str>,
    pub(super) source: Source,
    /// `None` for a cap.
    pub(super) key: Option<KeyBy>,
    pub(super) when: Option<FromRequest<bool>>,
    pub(super) cost: Option<FromRequest<u64>>,
    pub(super) tier: Option<FromRequest<Option<Tier>>>,
    /// What `tier` can pick, unless a layer has put a closure of its own there.
    pub(super) tiers: Vec<Tier>,
    pub(super) has_unknown_tiers: Arc<OnceLock<()>>,
    pub(super) policy: Option<FromRequest<Option<Policy>>>,
    pub(super) count_if: Option<FromResponse<bool>>,
    pub(super) reset_if: Option<FromResponse<bool>>,
    pub(super) settle: Option<FromResponse<Option<u64>>>,
    pub(super) lock_out: Option<Duration>,
    pub(super) in_flight: Flights,
    pub(super) is_shadow: bool,
    /// For a shadow: a cap has no keys by which to count it apart.
    pub(super) is_on_enforced_cap: bool,
}

type FromResponse<T> = Arc<dyn Fn(&response::Parts) -> T + Send + Sync>;

impl Rule {
    /// A limit for each client. `name` is what the hook and the IETF headers call it.
    pub fn new(name: &str, table: impl Into<Tier>, key: KeyBy) -> Self {
        Self::of(name, table.into().0, Some(key))
    }

    /// A limit on all clients together.
    pub fn global(name: &str, cap: impl Into<GlobalCap>) -> Self {
        Self::of(name, cap.into().0, None)
    }

    fn of(name: &str, source: Source, key: Option<KeyBy>) -> Self {
        Self {
            name: name.into(),
            field_name: field_name(name).into(),
            source,
            key,
            when: None,
            cost: None,
            tier: None,
            tiers: Vec::new(),
            has_unknown_tiers: Arc::default(),
            policy: None,
            count_if: None,
            reset_if: None,
            settle: None,
            lock_out: None,
            in_flight: Flights::default(),
            is_shadow: false,
            is_on_enforced_cap: false,
        }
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

    /// Counts the requests for which `applies` is true in `table`, unless an earlier tier has them.
    ///
    /// Each table has its own count of a client, and its own lock-outs. To have those follow a client
    /// from one plan to another, use [`policy`](Self::policy).
    #[must_use]
    pub fn tier(
        mut self,
        table: impl Into<Tier>,
        applies: impl Fn(&Parts) -> bool + Send + Sync + 'static,
    ) -> Self {
        let (earlier, tier) = (self.tier.take(), table.into());
        self.tiers.push(tier.clone());
        let pick = move |request: &Parts| {
            let picked = earlier.as_ref().and_then(|earlier| earlier(request));
            picked.or_else(|| applies(request).then(|| tier.clone()))
        };
        Self { tier: Some(Arc::new(pick)), ..self }
    }

    /// Picks each request's policy, as [`Key::with_policy`](crate::Key::with_policy) does, so a
    /// client that changes plans keeps what it has used. `None` is the table's own.
    ///
    /// A policy that is out of range, or any policy for a global rule, is answered with a 500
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

    /// Forgets all of a client's use if `clears` is true of a response, as for a login that succeeds.
    /// It never ends a pause or a lock-out.
    ///
    /// If an [`AsyncLimit`](super::AsyncLimit) lacks `refund_all`, the response says so in `X-RateLimit-Error`.
    #[must_use]
    pub fn reset_if(
        self,
        clears: impl Fn(&response::Parts) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { reset_if: Some(Arc::new(clears)), ..self }
    }

    /// Corrects a request's charge to what `cost` says of its response, as [`Grant::settle`](crate::Grant::settle)
    /// does. `None` leaves it. A request of no cost holds one permit until then.
    #[must_use]
    pub fn settle<T: Into<Option<u64>>>(
        self,
        cost: impl Fn(&response::Parts) -> T + Send + Sync + 'static,
    ) -> Self {
        Self { settle: Some(Arc::new(move |response| cost(response).into())), ..self }
    }

    /// Keeps a client that exceeds the limit out for `duration`, or until it is within the limit again
    /// if that is later. Its retries meanwhile don't lengthen that. On a global rule, that goes for everyone.
    ///
    /// One that starts during an outage of Redis lasts its time too. A replica that then limits by a share
    /// starts none, as the client may be inside its limit: it refuses as a pause does.
    ///
    /// If a limit of your own lacks `pause_for`, the refusal says so in `X-RateLimit-Error`, and the hook
    /// gets [`Failed`](super::Outcome::Failed).
    #[must_use]
    pub fn lock_out(self, duration: Duration) -> Self {
        Self { lock_out: Some(duration), ..self }
    }

    /// Has it tell the [hook](super::RateLimitLayer::on_decision) of each request that it would
    /// refuse, but refuse nobody and show in no header.
    ///
    /// It counts clients apart from enforced rules, so it can share their table, and [`client`](Self::client)
    /// finds its counts. A cap has only one count: on one that an enforced rule of the layer has, it charges
    /// nothing and reports [`Failed`](super::Outcome::Failed). Give it a cap that nothing else uses.
    #[must_use]
    pub fn shadow(self) -> Self {
        Self { is_shadow: true, ..self }
    }

    #[inline(always)]
    pub(super) fn needs_response(&self) -> bool {
        self.count_if.is_some() || self.reset_if.is_some() || self.settle.is_some()
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rule")
            .field("name", &self.name)
            .field("limit", &self.source)
            .field("is_shadow", &self.is_shadow)
            .finish_non_exhaustive()
    }
}
