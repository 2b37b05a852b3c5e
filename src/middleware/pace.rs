//! A layer that waits for permits, for clients and for any type of request.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;
use tower_service::Service;

use super::async_limit::BoxError;
use super::limits::{GlobalCap, Kind};
use super::turn::{Permits, Turn};
use crate::adaptive::{Adaptive, Feedback};
use crate::error::Denied;
use crate::wait::Grant;

/// Holds each request back until its permits are there.
///
/// Needs the feature `tower`.
///
/// All clones of the layer and of its services share one limit, and requests go in the order in which
/// their futures are first polled. The service inside has to be `Clone`, and errors are boxed.
///
/// A request waits in its own future. It holds neither the service inside while it lacks permits, nor
/// permits while that is busy, so requests don't bunch up behind a busy service.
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
pub struct PaceLayer<C = OnePermit, O = Unobserved> {
    limit: Kind,
    cost: C,
    observer: O,
    max_wait: Option<Duration>,
    has_back_pressure: bool,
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

/// What is told of each response. It is here to be named in bounds.
///
/// Needs the feature `tower`.
pub trait Observe<Response>: Clone {
    /// `grant` is that of the request.
    fn observe(&self, grant: &Grant, response: &Response);
}

/// The default: responses are not looked at.
///
/// Needs the feature `tower`.
#[derive(Clone, Copy, Debug)]
pub struct Unobserved;

impl<Response> Observe<Response> for Unobserved {
    fn observe(&self, _: &Grant, _: &Response) {}
}

impl<B> Observe<http::Response<B>> for Arc<Adaptive> {
    fn observe(&self, grant: &Grant, response: &http::Response<B>) {
        self.report(grant, Feedback::from_response(response));
    }
}

impl PaceLayer {
    /// Paces HTTP requests by `limit`, and reports each response to it, as [`Feedback::from_response`]
    /// reads that. A refusal is passed on, and not retried.
    pub fn adaptive(limit: impl Into<Arc<Adaptive>>) -> PaceLayer<OnePermit, Arc<Adaptive>> {
        let observer = limit.into();
        let Self { limit, cost, max_wait, has_back_pressure, .. } =
            Self::new(Arc::clone(&observer));
        PaceLayer { limit, cost, observer, max_wait, has_back_pressure }
    }

    /// Charges each request one permit of `limit`: any [`Limit`](crate::Limit), one on Redis, or a
    /// [`GlobalCap`].
    pub fn new(limit: impl Into<GlobalCap>) -> Self {
        Self {
            limit: limit.into().0.kind,
            cost: OnePermit,
            observer: Unobserved,
            max_wait: None,
            has_back_pressure: false,
        }
    }
}

impl<C, O> PaceLayer<C, O> {
    /// Sets how many permits each request costs. Zero is free.
    pub fn cost<R, F: Fn(&R) -> u64 + Clone>(self, cost: F) -> PaceLayer<F, O> {
        let Self { limit, observer, max_wait, has_back_pressure, .. } = self;
        PaceLayer { limit, cost, observer, max_wait, has_back_pressure }
    }

    /// Fails a request with a boxed [`Denied`] if its permits and the service inside would take longer.
    #[must_use]
    pub fn max_wait(self, max_wait: Duration) -> Self {
        Self { max_wait: Some(max_wait), ..self }
    }

    /// Has `poll_ready` wait for a permit and for the service inside, so that `load_shed`, `call_all`
    /// and balancers see the limit. A request that costs more waits for the rest in its future.
    ///
    /// As tower has it, a service that has said it is ready then holds both until it is called or dropped.
    /// A limit in a database is ready only after a trip, so `load_shed` needs a local one.
    #[must_use]
    pub fn back_pressure(self) -> Self {
        Self { has_back_pressure: true, ..self }
    }
}

impl<S, C: Clone, O: Clone> tower_layer::Layer<S> for PaceLayer<C, O> {
    type Service = Pace<S, C, O>;

    fn layer(&self, inner: S) -> Pace<S, C, O> {
        Pace { inner, layer: self.clone(), readiness: Mutex::new(None) }
    }
}

/// A service behind a [`PaceLayer`].
///
/// Needs the feature `tower`.
pub struct Pace<S, C = OnePermit, O = Unobserved> {
    inner: S,
    layer: PaceLayer<C, O>,
    /// What `poll_ready` has got to. The mutex only makes it `Sync`.
    readiness: Mutex<Option<Box<Progress<S>>>>,
}

enum Progress<S> {
    Waiting(Turn<S>),
    /// An error is that of `max_wait`, which is the next request's and doesn't end the service.
    Done(Result<(Permits, S), BoxError>),
}

/// The copy isn't ready.
impl<S: Clone, C: Clone, O: Clone> Clone for Pace<S, C, O> {
    fn clone(&self) -> Self {
        tower_layer::Layer::layer(&self.layer, self.inner.clone())
    }
}

impl<S, C, O, R> Service<R> for Pace<S, C, O>
where
    S: Service<R, Error: Into<BoxError>> + Clone,
    C: Cost<R>,
    O: Observe<S::Response>,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = PaceFuture<S, R, O>;

    /// Without back pressure it is always ready, so that an idle clone holds nothing.
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        let PaceLayer { limit, max_wait, has_back_pressure: true, .. } = &self.layer else {
            return Poll::Ready(Ok(()));
        };
        let readiness = self.readiness.get_mut().unwrap_or_else(PoisonError::into_inner);
        let new =
            || Box::new(Progress::Waiting(Turn::new(limit, 1, *max_wait, self.inner.clone())));
        if let Progress::Waiting(turn) = &mut **readiness.get_or_insert_with(new) {
            let outcome = ready!(turn.poll(cx));
            *readiness = None;
            match outcome {
                Err(error) if !error.is::<Denied>() => return Poll::Ready(Err(error)),
                outcome => *readiness = Some(Box::new(Progress::Done(outcome))),
            }
        }
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: R) -> Self::Future {
        let PaceLayer { limit, cost, max_wait, observer, .. } = &self.layer;
        let (cost, readiness) =
            (cost.of(&request), self.readiness.get_mut().unwrap_or_else(PoisonError::into_inner));
        let turn = |max_wait| Turn::new(limit, cost, max_wait, self.inner.clone());
        let progress = match readiness.take().map(|it| *it) {
            Some(Progress::Done(Ok(both))) if cost == 1 => Progress::Done(Ok(both)),
            // For another cost the one permit goes back.
            Some(Progress::Done(Ok((_, service)))) => {
                Progress::Waiting(turn(*max_wait).holding(Some(service)))
            }
            // Its time is up, but that may have been long ago.
            Some(Progress::Done(Err(_))) => Progress::Waiting(turn(Some(Duration::ZERO))),
            _ => Progress::Waiting(turn(*max_wait)),
        };
        PaceFuture {
            waiting: Some(Box::new((progress, request))),
            response: None,
            grant: None,
            observer: observer.clone(),
        }
    }
}

pin_project! {
    /// The response of a [`Pace`] service.
    ///
    /// Needs the feature `tower`.
    pub struct PaceFuture<S: Service<R>, R, O = Unobserved> {
        waiting: Option<Box<(Progress<S>, R)>>,
        #[pin]
        response: Option<S::Future>,
        grant: Option<Box<Grant>>,
        observer: O,
    }
}

impl<S, R, O> Future for PaceFuture<S, R, O>
where
    S: Service<R, Error: Into<BoxError>> + Clone,
    O: Observe<S::Response>,
{
    type Output = Result<S::Response, BoxError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some((progress, _)) = this.waiting.as_deref_mut()
            && let Progress::Waiting(turn) = progress
        {
            *progress = Progress::Done(ready!(turn.poll(cx)));
        }
        if let Some((Progress::Done(outcome), request)) = this.waiting.take().map(|it| *it) {
            let (permits, mut service) = outcome?;
            *this.grant = permits.used();
            this.response.set(Some(service.call(request)));
        }
        let response = ready!(this.response.as_pin_mut().expect("it has been called").poll(cx));
        if let (Some(grant), Ok(response)) = (this.grant.take(), &response) {
            this.observer.observe(&grant, response);
        }
        Poll::Ready(response.map_err(Into::into))
    }
}

impl<C, O> fmt::Debug for PaceLayer<C, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PaceLayer").field("max_wait", &self.max_wait).finish_non_exhaustive()
    }
}

impl<S: fmt::Debug, C, O> fmt::Debug for Pace<S, C, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pace").field("inner", &self.inner).finish_non_exhaustive()
    }
}

impl<S: Service<R>, R, O> fmt::Debug for PaceFuture<S, R, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PaceFuture").finish_non_exhaustive()
    }
}
