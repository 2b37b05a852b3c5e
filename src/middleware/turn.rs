//! Waiting for permits and for a service together, while holding neither.
//!
//! A request that held the service while it waited for permits would block the service's other users.
//! One that held permits while it waited for the service would go in a burst with the others when
//! that woke. So whichever it gets first goes back, unless the other is there too.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tower_service::Service;

use super::async_limit::{BoxError, BoxFuture, Caller, Held};
use super::limits::Kind;
use crate::error::Denied;
use crate::limit::Limit;
use crate::time::{Clock, Stopwatch, Timer};
use crate::wait::{Grant, Request};

/// Permits that go back unless they are [used](Self::used).
pub(super) struct Permits(Option<Charge>);

enum Charge {
    Local(Box<Grant>, Arc<dyn Limit + Send>),
    Shared(Held),
}

impl Permits {
    /// Their grant, if the limit is local.
    pub(super) fn used(mut self) -> Option<Box<Grant>> {
        if let Some(Charge::Local(grant, _)) = self.0.take() { Some(grant) } else { None }
    }
}

impl Drop for Permits {
    fn drop(&mut self) {
        match self.0.take() {
            Some(Charge::Local(grant, limit)) => _ = grant.settle(&limit, 0),
            Some(Charge::Shared(held)) => drop(held.settle(0)),
            None => {}
        }
    }
}

fn ask(
    limit: &Kind,
    permits: u64,
    max_wait: Option<Duration>,
    priority: i8,
) -> BoxFuture<Result<Permits, Denied>> {
    match limit.clone() {
        Kind::Cap(limit, _) => Box::pin(async move {
            let request = Request::new(Arc::clone(&limit), permits).priority(priority);
            let grant = if let Some(it) = max_wait { request.within(it) } else { request }.await?;
            Ok(Permits(Some(Charge::Local(Box::new(grant), limit))))
        }),
        Kind::Shared(limit) => {
            let held = limit.take(Caller::EVERYONE, permits, max_wait);
            Box::pin(async { Ok(Permits(Some(Charge::Shared(held.await?)))) })
        }
        Kind::Table(_) => unreachable!("a cap is never a table"),
    }
}

/// One request's wait.
pub(super) struct Turn<S> {
    limit: Kind,
    permits: u64,
    /// With the time since the first poll.
    max_wait: Option<(Duration, Option<Stopwatch>)>,
    /// It is never asked whether it is ready, so that it holds nothing. Its clones are.
    idle: S,
    stage: Stage<S>,
    /// It has been first once, so it goes before those who came later.
    has_had_permits: bool,
}

enum Stage<S> {
    New,
    Permits(BoxFuture<Result<Permits, Denied>>),
    /// With the end of the time that it may wait.
    Service(Option<S>, Option<Timer>),
    /// The service is ready, and the permits are being tried for, or else waited for.
    Ready {
        service: Option<S>,
        permits: BoxFuture<Result<Permits, Denied>>,
        is_try: bool,
    },
}

impl<S: Clone> Turn<S> {
    pub(super) fn new(limit: &Kind, permits: u64, max_wait: Option<Duration>, idle: S) -> Self {
        Self {
            limit: limit.clone(),
            permits,
            max_wait: max_wait.map(|it| (it, None)),
            idle,
            stage: Stage::New,
            has_had_permits: false,
        }
    }

    /// The same wait, with a `service` that has promised to be ready.
    pub(super) fn holding(mut self, service: Option<S>) -> Self {
        self.stage = Stage::Ready { service, permits: self.ask(), is_try: false };
        self
    }

    fn ask(&mut self) -> BoxFuture<Result<Permits, Denied>> {
        let left = self.time_left();
        ask(&self.limit, self.permits, left, self.has_had_permits.into())
    }

    fn clock(limit: &Kind) -> Clock {
        if let Kind::Cap(limit, _) = limit { limit.clock() } else { Clock::system() }
    }

    fn time_left(&mut self) -> Option<Duration> {
        let (max_wait, stopwatch) = self.max_wait.as_mut()?;
        Some(max_wait.saturating_sub(
            stopwatch.get_or_insert_with(|| Stopwatch::start(Self::clock(&self.limit))).age(),
        ))
    }

    /// The permits, and a service that is ready.
    pub(super) fn poll<R>(&mut self, cx: &mut Context<'_>) -> Poll<Result<(Permits, S), BoxError>>
    where
        S: Service<R, Error: Into<BoxError>>,
    {
        loop {
            self.stage = match &mut self.stage {
                Stage::New => Stage::Permits(self.ask()),
                Stage::Permits(permits) => {
                    let (permits, mut service) =
                        (ready!(permits.as_mut().poll(cx))?, self.idle.clone());
                    if service.poll_ready(cx).map_err(Into::into)?.is_ready() {
                        return Poll::Ready(Ok((permits, service)));
                    }
                    self.has_had_permits = true;
                    Stage::Service(
                        Some(service),
                        self.time_left().map(|left| Self::clock(&self.limit).timer(left)),
                    )
                }
                Stage::Service(service, deadline) => {
                    let readiness = service.as_mut().map_or(Poll::Pending, |it| it.poll_ready(cx));
                    if readiness.map_err(Into::into)?.is_pending() {
                        ready!(deadline.as_mut().map_or(Poll::Pending, |it| Pin::new(it).poll(cx)));
                        let max_wait = self.max_wait.as_ref().map_or(Duration::ZERO, |it| it.0);
                        return Poll::Ready(Err(Denied::after(max_wait).into()));
                    }
                    let permits = ask(&self.limit, self.permits, Some(Duration::ZERO), 1);
                    Stage::Ready { service: service.take(), permits, is_try: true }
                }
                Stage::Ready { service, permits, is_try } => {
                    match (ready!(permits.as_mut().poll(cx)), service.take(), *is_try) {
                        (Ok(permits), Some(service), _) => {
                            return Poll::Ready(Ok((permits, service)));
                        }
                        (Err(denied), _, false) => return Poll::Ready(Err(denied.into())),
                        // No try gets more than a bucket's capacity.
                        (Err(denied), service, _)
                            if denied.retry_after().is_none() && !denied.is_paused() =>
                        {
                            Stage::Ready { service, permits: self.ask(), is_try: false }
                        }
                        _ => Stage::New,
                    }
                }
            };
        }
    }
}
