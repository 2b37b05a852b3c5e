//! The tower service and its future.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::request::Parts;
use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::async_limit::BoxFuture;
use super::bill::Bill;
use super::config::LayerConfig;
use super::headers::{Quota, Quotas};
use super::response::{EmptyBody, Respond, failure, refusal};

/// A service behind a [`RateLimitLayer`](super::RateLimitLayer).
///
/// Needs the feature `tower`.
#[derive(Clone)]
pub struct RateLimit<S, R = EmptyBody> {
    pub(super) inner: S,
    pub(super) config: Arc<LayerConfig>,
    pub(super) respond: R,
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
        let config = &*self.config;
        let mut bill = Bill::EMPTY;
        if config.exempt.as_ref().is_none_or(|exempt| !exempt(&head))
            && let Err(cause) = bill.fill(config, &head)
        {
            let response = Some(Box::new(failure(config, &self.respond, &head, &cause)));
            return ResponseFuture { stage: Stage::Answered { response } };
        } else if bill.has_shared {
            return ResponseFuture { stage: self.ask_database(&mut bill, head, body) };
        }
        let passes = bill.charge(config);
        match self.verdict(&mut bill, passes, &head) {
            Ok(then) => ResponseFuture {
                stage: Stage::Passed {
                    future: self.inner.call(Request::from_parts(head, body)),
                    then,
                },
            },
            Err(response) => ResponseFuture { stage: Stage::Answered { response: Some(response) } },
        }
    }
}

impl<S: Clone, R> RateLimit<S, R> {
    #[inline(never)]
    fn ask_database<In, Out>(&mut self, bill: &mut Bill, head: Parts, body: In) -> Stage<S, R, In>
    where
        S: Service<Request<In>, Response = Response<Out>>,
        R: Respond<Out>,
    {
        let bill = Box::pin(
            std::mem::replace(bill, Bill::EMPTY).charge_with_trips(Arc::clone(&self.config)),
        );
        // It is the original that was polled ready, so that goes with the request.
        let clone = self.clone();
        Stage::Charging { bill, held: Some(Box::new((std::mem::replace(self, clone), head, body))) }
    }

    /// For a request whose `bill` has been charged: what to do with its response, or its refusal.
    #[inline(always)]
    fn verdict<Out>(
        &self,
        bill: &mut Bill,
        passes: bool,
        head: &Parts,
    ) -> Result<Then, Box<Response<Out>>>
    where
        R: Respond<Out>,
    {
        let config = &self.config;
        if (!passes || config.hook.is_some())
            && let Some(denied) = bill.report(config, head)
        {
            return Err(Box::new(refusal(config, &self.respond, head, denied, bill)));
        }
        Ok(match () {
            () if bill.needs_response(config) => Then::close(bill, config),
            () if config.styles.x_ratelimit => {
                bill.tightest(config).map_or(Then::Nothing, Then::Write)
            }
            () => Then::Nothing,
        })
    }
}

/// What is done with the response of a request that has passed.
enum Then {
    Nothing,
    Write(Quota),
    Close(Box<(Bill, Arc<LayerConfig>)>),
}

impl Then {
    #[inline(never)]
    fn close(bill: &mut Bill, config: &Arc<LayerConfig>) -> Self {
        Self::Close(Box::new((std::mem::replace(bill, Bill::EMPTY), Arc::clone(config))))
    }
}

impl<S: fmt::Debug, R> fmt::Debug for RateLimit<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimit").field("inner", &self.inner).finish_non_exhaustive()
    }
}

pin_project! {
    /// The response of a [`RateLimit`] service.
    ///
    /// Needs the feature `tower`.
    pub struct ResponseFuture<S, R, In>
    where
        S: Service<Request<In>>,
    {
        #[pin]
        stage: Stage<S, R, In>,
    }
}

pin_project! {
    #[project = Projected]
    enum Stage<S, R, In>
    where
        S: Service<Request<In>>,
    {
        Charging {
            bill: BoxFuture<(Bill, bool)>,
            held: Option<Box<(RateLimit<S, R>, Parts, In)>>,
        },
        Passed { #[pin] future: S::Future, then: Then },
        Closing { quotas: BoxFuture<Quotas>, response: Option<Box<S::Response>> },
        // Boxed, so that the future of a request that passes is small.
        Answered { response: Option<Box<S::Response>> },
    }
}

impl<S, R, In, Out> Future for ResponseFuture<S, R, In>
where
    S: Service<Request<In>, Response = Response<Out>> + Clone,
    R: Respond<Out>,
{
    type Output = Result<Response<Out>, S::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        const SPENT: &str = "polled after it was ready";
        let mut stage = self.project().stage;
        loop {
            match stage.as_mut().project() {
                Projected::Passed { future, then: Then::Nothing } => return future.poll(cx),
                Projected::Passed { future, then } => {
                    let (mut head, body) = ready!(future.poll(cx))?.into_parts();
                    match std::mem::replace(then, Then::Nothing) {
                        Then::Close(boxed) => {
                            if let Some(quotas) = close(boxed, &mut head) {
                                let response = Some(Box::new(Response::from_parts(head, body)));
                                stage.set(Stage::Closing { quotas, response });
                                continue;
                            }
                        }
                        Then::Write(quota) => quota.write(&mut head),
                        Then::Nothing => {}
                    }
                    return Poll::Ready(Ok(Response::from_parts(head, body)));
                }
                Projected::Closing { quotas, response } => {
                    let quotas = ready!(quotas.as_mut().poll(cx));
                    let (mut head, body) = response.take().expect(SPENT).into_parts();
                    quotas.write(&mut head);
                    return Poll::Ready(Ok(Response::from_parts(head, body)));
                }
                Projected::Answered { response } => {
                    return Poll::Ready(Ok(*response.take().expect(SPENT)));
                }
                Projected::Charging { bill, held } => {
                    let (mut bill, passes) = ready!(bill.as_mut().poll(cx));
                    let (mut service, head, body) = *held.take().expect(SPENT);
                    stage.set(match service.verdict(&mut bill, passes, &head) {
                        Ok(then) => Stage::Passed {
                            future: service.inner.call(Request::from_parts(head, body)),
                            then,
                        },
                        Err(response) => Stage::Answered { response: Some(response) },
                    });
                }
            }
        }
    }
}

/// Corrects the charges and writes the headers, or returns the wait for a database before that.
fn close(
    mut boxed: Box<(Bill, Arc<LayerConfig>)>,
    response: &mut http::response::Parts,
) -> Option<BoxFuture<Quotas>> {
    let (bill, config) = &mut *boxed;
    bill.close(config, response);
    if !bill.has_shared {
        bill.quotas(config).write(response);
        return None;
    }
    // The client's next request may go to another replica, which has to find the charge corrected.
    Some(Box::pin(async move {
        let (bill, config) = &mut *boxed;
        bill.catch_up(config, true).await;
        bill.quotas(config)
    }))
}

impl<S: Service<Request<In>>, R, In> fmt::Debug for ResponseFuture<S, R, In> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
