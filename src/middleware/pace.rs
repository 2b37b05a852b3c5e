//! A layer that waits for permits, for clients and for any type of request.

use std::error::Error;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;
use tower_service::Service;

use crate::limit::Limit;
use crate::wait::{Request, RequestFuture};

type BoxError = Box<dyn Error + Send + Sync>;
type SharedLimit = Arc<dyn Limit + Send>;

/// Holds each request back until its permits are there.
///
/// Needs the feature `tower`.
///
/// All clones of the layer and of its services share one limit, and wait in the order of arrival.
/// A request waits in its own future, so a clone that is idle takes nothing and holds up nobody.
///
/// ```
/// use nextfree::middleware::PaceLayer;
/// use nextfree::{Limiter, Rate, Window};
/// use std::time::Duration;
///
/// let bytes = Limiter::new(Window::sliding(Rate::per_minute(200_000)))?;
/// let layer = PaceLayer::new(bytes)
///     .cost(|message: &String| message.len() as u64)
///     .max_wait(Duration::from_secs(10));
/// # Ok::<(), nextfree::ConfigError>(())
/// ```
#[derive(Clone)]
pub struct PaceLayer<C = OnePermit> {
    limit: SharedLimit,
    cost: C,
    max_wait: Option<Duration>,
}

/// What says how many permits a request costs: [`OnePermit`], or the closure that was given to
/// [`PaceLayer::cost`]. It is here to be named in bounds.
///
/// Needs the feature `tower`.
pub trait Cost<R> {
    /// The cost of `request`.
    fn of(&self, request: &R) -> u64;
}

/// The default cost.
///
/// Needs the feature `tower`.
#[derive(Clone, Copy, Debug)]
pub struct OnePermit;

impl<R> Cost<R> for OnePermit {
    fn of(&self, _: &R) -> u64 {
        1
    }
}

impl<R, F: Fn(&R) -> u64> Cost<R> for F {
    fn of(&self, request: &R) -> u64 {
        self(request)
    }
}

impl PaceLayer {
    /// Charges each request one permit of `limit`: a limiter, an owned key or an
    /// [`All`](crate::All), or an `Arc` of one.
    pub fn new(limit: impl Limit + Send + 'static) -> Self {
        Self { limit: Arc::new(limit), cost: OnePermit, max_wait: None }
    }
}

impl<C> PaceLayer<C> {
    /// Sets how many permits each request costs. Zero is free.
    pub fn cost<R, F: Fn(&R) -> u64 + Clone>(self, cost: F) -> PaceLayer<F> {
        PaceLayer { limit: self.limit, cost, max_wait: self.max_wait }
    }

    /// Fails a request with a boxed [`Denied`](crate::Denied) if its permits would take longer, as
    /// [`Request::within`] does.
    #[must_use]
    pub fn max_wait(self, max_wait: Duration) -> Self {
        Self { max_wait: Some(max_wait), ..self }
    }
}

impl<S, C: Clone> tower_layer::Layer<S> for PaceLayer<C> {
    type Service = Pace<S, C>;

    fn layer(&self, inner: S) -> Pace<S, C> {
        Pace { inner, layer: self.clone() }
    }
}

/// A service behind a [`PaceLayer`].
///
/// Needs the feature `tower`.
#[derive(Clone)]
pub struct Pace<S, C = OnePermit> {
    inner: S,
    layer: PaceLayer<C>,
}

impl<S: Service<R, Error: Into<BoxError>> + Clone, C: Cost<R>, R> Service<R> for Pace<S, C> {
    type Response = S::Response;
    type Error = BoxError;
    type Future = PaceFuture<S, R>;

    /// Always ready: asking the inner service could reserve a place in it for an idle clone.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: R) -> Self::Future {
        let PaceLayer { limit, cost, max_wait } = &self.layer;
        let permits = Request::new(Arc::clone(limit), cost.of(&request));
        let permits = if let Some(it) = max_wait { permits.within(*it) } else { permits };
        let waiting = HeldCall {
            inner: self.inner.clone(),
            is_ready: false,
            permits: permits.into_future(),
            request,
        };
        PaceFuture { waiting: Some(Box::new(waiting)), response: None }
    }
}

struct HeldCall<S, R> {
    inner: S,
    is_ready: bool,
    permits: RequestFuture<SharedLimit>,
    request: R,
}

pin_project! {
    /// The response of a [`Pace`] service.
    ///
    /// Needs the feature `tower`.
    pub struct PaceFuture<S: Service<R>, R> {
        waiting: Option<Box<HeldCall<S, R>>>,
        #[pin]
        response: Option<S::Future>,
    }
}

impl<S: Service<R, Error: Into<BoxError>>, R> Future for PaceFuture<S, R> {
    type Output = Result<S::Response, BoxError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some(waiting) = this.waiting {
            // The service first. Requests that had their permits would go in a burst when it woke.
            if !waiting.is_ready {
                ready!(waiting.inner.poll_ready(cx)).map_err(Into::into)?;
                waiting.is_ready = true;
            }
            ready!(Pin::new(&mut waiting.permits).poll(cx))?;
        }
        if let Some(HeldCall { mut inner, request, .. }) = this.waiting.take().map(|it| *it) {
            this.response.set(Some(inner.call(request)));
        }
        this.response.as_pin_mut().expect("it has been called").poll(cx).map_err(Into::into)
    }
}

impl<C> fmt::Debug for PaceLayer<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PaceLayer").field("max_wait", &self.max_wait).finish_non_exhaustive()
    }
}

impl<S: fmt::Debug, C> fmt::Debug for Pace<S, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pace").field("inner", &self.inner).finish_non_exhaustive()
    }
}

impl<S: Service<R>, R> fmt::Debug for PaceFuture<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PaceFuture").finish_non_exhaustive()
    }
}
