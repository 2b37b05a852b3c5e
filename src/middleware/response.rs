//! What the client is told.

use std::time::Duration;

use http::header::RETRY_AFTER;
use http::request::Parts;
use http::{HeaderMap, HeaderName, Response, StatusCode};

use crate::error::Denied;
use crate::limit::Status;

/// What makes the response to a refused request: [`EmptyBody`], or the closure that was given to
/// [`on_refusal`](super::RateLimitLayer::on_refusal). It is here to be named in bounds.
pub trait Respond<B>: Clone {
    /// The response to `request`.
    fn respond(&self, request: &Parts, denied: Denied) -> Response<B>;
}

/// The default response: 429, with an empty body.
#[derive(Clone, Copy, Debug)]
pub struct EmptyBody;

impl<B: Default> Respond<B> for EmptyBody {
    fn respond(&self, _: &Parts, _: Denied) -> Response<B> {
        let mut response = Response::default();
        *response.status_mut() = StatusCode::TOO_MANY_REQUESTS;
        response
    }
}

impl<B, F: Fn(&Parts, Denied) -> Response<B> + Clone> Respond<B> for F {
    fn respond(&self, request: &Parts, denied: Denied) -> Response<B> {
        self(request, denied)
    }
}

pub(super) struct Verdict {
    pub(super) outcome: Result<(), Denied>,
    pub(super) quota: Option<Quota>,
}

/// A client's standing after its request.
#[derive(Clone, Copy)]
pub(super) struct Quota {
    burst: u64,
    remaining: u64,
    until_full: Duration,
}

impl Quota {
    /// `None` if there is no limit to tell of.
    pub(super) fn of(status: Status) -> Option<Self> {
        let (burst, until_full) = (status.capacity(), status.full_in());
        let remaining = burst.min(status.available().max(0).unsigned_abs());
        (burst < u64::MAX).then_some(Self { burst, remaining, until_full })
    }

    pub(super) fn write(self, headers: &mut HeaderMap) {
        headers.insert(const { HeaderName::from_static("x-ratelimit-limit") }, self.burst.into());
        headers.insert(
            const { HeaderName::from_static("x-ratelimit-remaining") },
            self.remaining.into(),
        );
        headers.insert(
            const { HeaderName::from_static("x-ratelimit-reset") },
            seconds(self.until_full).into(),
        );
    }
}

pub(super) fn refusal<B>(
    respond: &impl Respond<B>,
    request: &Parts,
    denied: Denied,
) -> Response<B> {
    let mut response = respond.respond(request, denied);
    if let Some(wait) = denied.retry_after() {
        response.headers_mut().entry(RETRY_AFTER).or_insert(seconds(wait).max(1).into());
    }
    response
}

/// Rounded up, so that a client that waits this long isn't early.
fn seconds(wait: Duration) -> u64 {
    wait.as_secs() + u64::from(wait.subsec_nanos() > 0)
}
