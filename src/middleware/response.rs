//! What the client is told.

use std::time::Duration;

use http::header::RETRY_AFTER;
use http::request::Parts;
use http::{HeaderMap, HeaderName, Response, StatusCode};

use crate::Denied;
use crate::rules::{Rules, State};
use crate::unit::Scale;

/// Makes the response to a refused request. Any closure of this shape is one.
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
    pub(super) burst: u64,
    pub(super) available: i64,
    pub(super) until_full: Duration,
}

impl Quota {
    /// `None` if there is no limit to tell of.
    pub(super) fn of(rules: &Rules<'_>, state: State, scale: Scale) -> Option<Self> {
        // A bucket is full when it would grant its capacity, and the others when no time is missing.
        let full_at = match rules.terms.capacity {
            u64::MAX => state.ticket.saturating_add(rules.terms.window),
            capacity => rules.book(state, capacity).due,
        };
        (!rules.terms.is_unlimited()).then(|| Self {
            burst: rules.burst(),
            available: rules.available(state).try_into().unwrap_or(0),
            until_full: scale.wait(rules.now, full_at),
        })
    }

    pub(super) fn write(self, headers: &mut HeaderMap) {
        let remaining = self.available.try_into().unwrap_or(0).min(self.burst);
        headers.insert(const { HeaderName::from_static("x-ratelimit-limit") }, self.burst.into());
        headers
            .insert(const { HeaderName::from_static("x-ratelimit-remaining") }, remaining.into());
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
