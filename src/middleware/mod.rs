//! HTTP rate limiting for axum, hyper, tonic and anything else built on tower.
//!
//! ```
//! use axum::{Router, extract::ConnectInfo, routing::get};
//! use nextfree::middleware::{ClientAddress, KeyBy, RateLimitLayer};
//! use nextfree::{Bucket, Keyed, Rate};
//! use std::net::SocketAddr;
//!
//! let clients = Keyed::new(Bucket::new(Rate::per_second(10), 20))?;
//! let address = ClientAddress::from_extension::<ConnectInfo<SocketAddr>>();
//! let layer = RateLimitLayer::new(clients, KeyBy::address(address));
//!
//! let app = Router::new().route("/", get(async || "hello")).layer(layer);
//! let service = app.into_make_service_with_connect_info::<SocketAddr>();
//! # Ok::<(), nextfree::ConfigError>(())
//! ```

mod address;
mod client;
mod limits;
mod response;
mod service;
#[cfg(feature = "redis")]
mod shared;

use std::fmt;
use std::sync::Arc;

use http::request::Parts;

pub use self::address::ClientAddress;
pub use self::client::{ClientKey, KeyBy};
pub use self::limits::{GlobalCap, Tier};
pub use self::response::{EmptyBody, Respond};
pub use self::service::{RateLimit, ResponseFuture};

/// Something worked out from the head of each request.
type FromRequest<T> = Arc<dyn Fn(&Parts) -> T + Send + Sync>;

/// Limits each client's requests, and answers the excess with 429 and `Retry-After`.
///
/// All clones of the layer, and all services made from it, share one state.
#[derive(Clone)]
pub struct RateLimitLayer<R = EmptyBody> {
    config: LayerConfig,
    respond: R,
}

#[derive(Clone)]
struct LayerConfig {
    default_tier: Tier,
    key: KeyBy,
    global: Option<GlobalCap>,
    tier: Option<FromRequest<Option<Tier>>>,
    weight: Option<FromRequest<u64>>,
    exempt: Option<FromRequest<bool>>,
    headers: bool,
}

impl RateLimitLayer {
    /// Charges each request one permit, under the `key` that it has in `tier`.
    pub fn new(tier: impl Into<Tier>, key: KeyBy) -> Self {
        let config = LayerConfig {
            default_tier: tier.into(),
            key,
            global: None,
            tier: None,
            weight: None,
            exempt: None,
            headers: false,
        };
        Self { config, respond: EmptyBody }
    }
}

impl<R> RateLimitLayer<R> {
    /// Puts a cap on all clients together. A request is charged to both limits or to neither.
    #[must_use]
    pub fn global(mut self, cap: impl Into<GlobalCap>) -> Self {
        self.config.global = Some(cap.into());
        self
    }

    /// Picks each request's tier. `None` is the one that the layer was made with.
    #[must_use]
    pub fn tier(mut self, tier: impl Fn(&Parts) -> Option<Tier> + Send + Sync + 'static) -> Self {
        self.config.tier = Some(Arc::new(tier));
        self
    }

    /// Sets how many permits each request costs. Zero is free.
    ///
    /// A weight above a limit's burst is refused under every policy, without `Retry-After`, so that
    /// one request can't close the limit for years. The burst of `WarmingUp` is one.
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

    /// Tells clients about their own limit, in `X-RateLimit-Limit` (the burst), `-Remaining`, and
    /// `-Reset` (the seconds until it is full).
    #[must_use]
    pub fn with_headers(mut self) -> Self {
        self.config.headers = true;
        self
    }

    /// Replaces the empty 429. `Retry-After` is added unless the response has one.
    ///
    /// ```
    /// # use nextfree::middleware::{KeyBy, RateLimitLayer};
    /// # use nextfree::{Bucket, Denied, Keyed, Rate};
    /// # let layer = RateLimitLayer::new(Keyed::new(Bucket::new(Rate::per_second(1), 1))?, KeyBy::nothing());
    /// let for_grpc = layer.on_refusal(|_: &http::request::Parts, denied: Denied| {
    ///     tonic::Status::resource_exhausted(denied.to_string()).into_http::<tonic::body::Body>()
    /// });
    /// # Ok::<(), nextfree::ConfigError>(())
    /// ```
    pub fn on_refusal<F, B>(self, respond: F) -> RateLimitLayer<F>
    where
        F: Fn(&Parts, crate::error::Denied) -> http::Response<B> + Clone,
    {
        RateLimitLayer { config: self.config, respond }
    }
}

impl<S, R: Clone> tower_layer::Layer<S> for RateLimitLayer<R> {
    type Service = RateLimit<S, R>;

    fn layer(&self, inner: S) -> Self::Service {
        RateLimit { inner, config: Arc::new(self.config.clone()), respond: self.respond.clone() }
    }
}

impl<R> fmt::Debug for RateLimitLayer<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitLayer")
            .field("tier", &self.config.default_tier)
            .field("global", &self.config.global)
            .finish_non_exhaustive()
    }
}
