//! The tower service and its future.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::request::Parts;
use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::limits::{Decision, PendingVerdict, RequestCost};
use super::response::{Quota, Respond, Verdict, refusal};
use super::{EmptyBody, LayerConfig};
use crate::error::Denied;

/// A service behind a [`RateLimitLayer`](super::RateLimitLayer).
#[derive(Clone)]
pub struct RateLimit<S, R = EmptyBody> {
    pub(super) inner: S,
    pub(super) config: Arc<LayerConfig>,
    pub(super) respond: R,
}

impl LayerConfig {
    fn judge(&self, request: &Parts) -> Decision {
        if self.exempt.as_ref().is_some_and(|exempt| exempt(request)) {
            return Decision::Made(Verdict { outcome: Ok(()), quota: None });
        }
        let tier = self.tier.as_ref().and_then(|tier| tier(request));
        let weight = self.weight.as_ref().map_or(1, |weight| weight(request));
        let cost = RequestCost { client: self.key.of(request), weight, with_quota: self.headers };
        cost.charge(tier.as_ref().unwrap_or(&self.default_tier), self.global.as_ref())
    }
}

impl<S, R, In, Out> Service<Request<In>> for RateLimit<S, R>
where
    S: Service<Request<In>, Response = Response<Out>> + Clone,
    R: Respond<Out>,
{
    type Response = Response<Out>;
    type Error = S::Error;
    type Future = ResponseFuture<S, R, In>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (head, body) = request.into_parts();
        match self.config.judge(&head) {
            Decision::Made(Verdict { outcome, quota }) => ResponseFuture {
                stage: Stage::after(outcome, &mut self.inner, &self.respond, head, body),
                quota,
            },
            Decision::Awaited(verdict) => {
                // It is the original that was polled ready, so that goes with the request.
                let clone = self.inner.clone();
                let inner = std::mem::replace(&mut self.inner, clone);
                let held = Some(Box::new((inner, self.respond.clone(), head, body)));
                ResponseFuture { stage: Stage::Deciding { verdict, held }, quota: None }
            }
        }
    }
}

impl<S: fmt::Debug, R> fmt::Debug for RateLimit<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimit").field("inner", &self.inner).finish_non_exhaustive()
    }
}

pin_project! {
    /// The response of a [`RateLimit`] service.
    pub struct ResponseFuture<S, R, In>
    where
        S: Service<Request<In>>,
    {
        #[pin]
        stage: Stage<S, R, In>,
        quota: Option<Quota>,
    }
}

pin_project! {
    #[project = Projected]
    enum Stage<S, R, In>
    where
        S: Service<Request<In>>,
    {
        Deciding { verdict: PendingVerdict, held: Option<Box<(S, R, Parts, In)>> },
        Passed { #[pin] future: S::Future },
        Refused { response: Option<S::Response> },
    }
}

impl<S: Service<Request<In>, Response = Response<Out>>, R: Respond<Out>, In, Out> Stage<S, R, In> {
    /// Inlined, or the request's head is copied on the way in and out.
    #[inline(always)]
    fn after(
        outcome: Result<(), Denied>,
        inner: &mut S,
        respond: &R,
        head: Parts,
        body: In,
    ) -> Self {
        match outcome {
            Ok(()) => Self::Passed { future: inner.call(Request::from_parts(head, body)) },
            Err(denied) => Self::Refused { response: Some(refusal(respond, &head, denied)) },
        }
    }
}

impl<S: Service<Request<In>, Response = Response<Out>>, R: Respond<Out>, In, Out> Future
    for ResponseFuture<S, R, In>
{
    type Output = Result<Response<Out>, S::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        const SPENT: &str = "polled after it was ready";
        let mut this = self.project();
        if let Projected::Deciding { verdict, held } = this.stage.as_mut().project() {
            let Verdict { outcome, quota } = ready!(verdict.as_mut().poll(cx));
            let (mut inner, respond, head, body) = *held.take().expect(SPENT);
            this.stage.set(Stage::after(outcome, &mut inner, &respond, head, body));
            *this.quota = quota;
        }
        let mut answer = match this.stage.project() {
            Projected::Passed { future } => future.poll(cx),
            Projected::Refused { response } => Poll::Ready(Ok(response.take().expect(SPENT))),
            Projected::Deciding { .. } => unreachable!("it has just been decided"),
        };
        if let (Some(quota), Poll::Ready(Ok(response))) = (this.quota, &mut answer) {
            quota.write(response.headers_mut());
        }
        answer
    }
}

impl<S: Service<Request<In>>, R, In> fmt::Debug for ResponseFuture<S, R, In> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
