//! The tower service and its future.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::request::Parts;
use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::bill::Bill;
use super::client::ClientKey;
use super::config::LayerConfig;
use super::decision::Outcome;
use super::limits::TierTable;
use super::response::{EmptyBody, Respond, failure, refusal};
use super::rule::{Rule, Scope};

/// A service behind a [`RateLimitLayer`](super::RateLimitLayer).
///
/// Needs the feature `tower`.
#[derive(Clone)]
pub struct RateLimit<S, R = EmptyBody> {
    pub(super) inner: S,
    pub(super) config: Arc<LayerConfig>,
    pub(super) respond: R,
}

impl LayerConfig {
    /// The hot path: grants a request under one local rule whose answer needs no bill.
    ///
    /// Otherwise nothing was charged. The error has the client, if the rule has named one.
    #[inline]
    fn grant_at_once(&self, request: &Parts) -> Result<(), Option<ClientKey>> {
        let [rule] = &self.rules[..] else { return Err(None) };
        let Rule {
            scope: Scope::EachClient(tier, key),
            when: None,
            cost: None,
            tier: None,
            policy: None,
            count_if: None,
            ..
        } = rule
        else {
            return Err(None);
        };
        let (TierTable::Local(table), None, false) = (&tier.0, &self.weight, self.styles.any())
        else {
            return Err(None);
        };
        let client = key.of(request).map_err(|_| None)?;
        table.key(&client).try_acquire(1).map_err(|_| Some(client))?;
        self.report(rule, client, Outcome::Granted, request);
        Ok(())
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
        let config = &*self.config;
        if !config.exempt.as_ref().is_some_and(|exempt| exempt(&head))
            && let Err(client) = config.grant_at_once(&head)
        {
            return ResponseFuture { stage: self.charge(client, head, body) };
        }
        let future = self.inner.call(Request::from_parts(head, body));
        ResponseFuture { stage: Stage::Passed { future, bill: None } }
    }
}

impl<S: Clone, R> RateLimit<S, R> {
    #[inline(never)]
    fn charge<In, Out>(
        &mut self,
        client: Option<ClientKey>,
        head: Parts,
        body: In,
    ) -> Stage<S, R, In>
    where
        S: Service<Request<In>, Response = Response<Out>>,
        R: Respond<Out>,
    {
        let mut bill = match Bill::new(&self.config, &head, client) {
            Ok(bill) => bill,
            Err(cause) => return Stage::answered(failure(&self.respond, &head, &cause)),
        };
        #[cfg(feature = "redis")]
        if !bill.is_local(&self.config.rules) {
            let bill = Box::pin(bill.charge_with_trips(Arc::clone(&self.config)));
            // It is the original that was polled ready, so that goes with the request.
            let clone = self.clone();
            let held = Some(Box::new((std::mem::replace(self, clone), head, body)));
            return Stage::Charging { bill, held };
        }
        bill.charge(&self.config.rules);
        self.go_on(bill, head, body)
    }

    /// Passes or refuses a request whose `bill` has been charged.
    fn go_on<In, Out>(&mut self, bill: Bill, head: Parts, body: In) -> Stage<S, R, In>
    where
        S: Service<Request<In>, Response = Response<Out>>,
        R: Respond<Out>,
    {
        if let Some(refused) = bill.report(&self.config, &head) {
            return Stage::answered(refusal(&self.respond, &head, refused));
        }
        let bill =
            bill.needs_response(&self.config).then(|| Box::new((bill, Arc::clone(&self.config))));
        Stage::Passed { future: self.inner.call(Request::from_parts(head, body)), bill }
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
            bill: Pin<Box<dyn Future<Output = Bill> + Send>>,
            held: Option<Box<(RateLimit<S, R>, Parts, In)>>,
        },
        Passed { #[pin] future: S::Future, bill: Option<Box<(Bill, Arc<LayerConfig>)>> },
        // Boxed, so that the future of a request that passes is small.
        Answered { response: Option<Box<S::Response>> },
    }
}

impl<S: Service<Request<In>>, R, In> Stage<S, R, In> {
    fn answered(response: S::Response) -> Self {
        Self::Answered { response: Some(Box::new(response)) }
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
                Projected::Passed { future, bill: None } => return future.poll(cx),
                Projected::Passed { future, bill: Some(boxed) } => {
                    let (bill, config) = &mut **boxed;
                    return future.poll(cx).map_ok(|response| bill.close(config, response));
                }
                Projected::Answered { response } => {
                    return Poll::Ready(Ok(*response.take().expect(SPENT)));
                }
                Projected::Charging { bill, held } => {
                    let bill = ready!(bill.as_mut().poll(cx));
                    let (mut service, head, body) = *held.take().expect(SPENT);
                    stage.set(service.go_on(bill, head, body));
                }
            }
        }
    }
}

impl<S: Service<Request<In>>, R, In> fmt::Debug for ResponseFuture<S, R, In> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
