//! The tower service and its future.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::request::Parts;
use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::limits::Bill;
use super::response::{Quota, Respond, Verdict, refusal};
use super::{EmptyBody, Guard};

/// A service behind a [`RateLimitLayer`](super::RateLimitLayer).
#[derive(Clone)]
pub struct RateLimit<S, R = EmptyBody> {
    pub(super) inner: S,
    pub(super) guard: Arc<Guard>,
    pub(super) respond: R,
}

impl Guard {
    fn judge(&self, request: &Parts) -> Verdict {
        if self.exempt.as_ref().is_some_and(|exempt| exempt(request)) {
            return Verdict { outcome: Ok(()), quota: None };
        }
        let tier = self.tier.as_ref().and_then(|tier| tier(request));
        let bill = Bill {
            tier: tier.as_ref().unwrap_or(&self.default_tier),
            global: self.global.as_ref(),
            client: self.key.of(request),
            weight: self.weight.as_ref().map_or(1, |weight| weight(request)),
            with_quota: self.headers,
        };
        bill.charge()
    }
}

impl<S, R, In, Out> Service<Request<In>> for RateLimit<S, R>
where
    S: Service<Request<In>, Response = Response<Out>>,
    R: Respond<Out>,
{
    type Response = Response<Out>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future, Out>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (head, body) = request.into_parts();
        let Verdict { outcome, quota } = self.guard.judge(&head);
        let stage = match outcome {
            Ok(()) => Stage::Passed { future: self.inner.call(Request::from_parts(head, body)) },
            Err(denied) => Stage::Refused { response: Some(refusal(&self.respond, &head, denied)) },
        };
        ResponseFuture { stage, quota }
    }
}

impl<S: fmt::Debug, R> fmt::Debug for RateLimit<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimit").field("inner", &self.inner).finish_non_exhaustive()
    }
}

pin_project! {
    /// The response of a [`RateLimit`] service.
    pub struct ResponseFuture<F, Out> {
        #[pin]
        stage: Stage<F, Out>,
        quota: Option<Quota>,
    }
}

pin_project! {
    #[project = Projected]
    enum Stage<F, Out> {
        Passed { #[pin] future: F },
        Refused { response: Option<Response<Out>> },
    }
}

impl<F: Future<Output = Result<Response<Out>, E>>, Out, E> Future for ResponseFuture<F, Out> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let mut response = match this.stage.project() {
            Projected::Passed { future } => ready!(future.poll(cx))?,
            Projected::Refused { response } => response.take().expect("polled after it was ready"),
        };
        if let Some(quota) = this.quota {
            quota.write(response.headers_mut());
        }
        Poll::Ready(Ok(response))
    }
}

impl<F, Out> fmt::Debug for ResponseFuture<F, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
