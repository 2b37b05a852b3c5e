//! The responses to requests that don't pass.

use http::header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER};
use http::request::Parts;
use http::{HeaderValue, Response, StatusCode};

use super::headers::{QuotaHeaders, seconds, text_value};
use crate::error::Denied;

/// gRPC's status codes.
const RESOURCE_EXHAUSTED: u16 = 8;
const INTERNAL: u16 = 13;

/// What makes the response to a refused request: [`EmptyBody`], or the closure that was given to
/// [`on_refusal`](super::RateLimitLayer::on_refusal). It is here to be named in bounds.
///
/// Needs the feature `tower`.
pub trait Respond<B>: Clone {
    /// The response to `request`.
    fn respond(&self, request: &Parts, denied: Denied) -> Response<B>;
}

/// The default response: 429 with an empty body, or `RESOURCE_EXHAUSTED` for a gRPC call.
///
/// Needs the feature `tower`.
#[derive(Clone, Copy, Debug)]
pub struct EmptyBody;

impl<B: Default> Respond<B> for EmptyBody {
    fn respond(&self, request: &Parts, denied: Denied) -> Response<B> {
        let mut response = Response::default();
        match grpc_content_type(request) {
            Some(it) => set_grpc_status(&mut response, it, RESOURCE_EXHAUSTED, &denied.to_string()),
            None => *response.status_mut() = StatusCode::TOO_MANY_REQUESTS,
        }
        response
    }
}

impl<B, F: Fn(&Parts, Denied) -> Response<B> + Clone> Respond<B> for F {
    fn respond(&self, request: &Parts, denied: Denied) -> Response<B> {
        self(request, denied)
    }
}

fn grpc_content_type(request: &Parts) -> Option<&HeaderValue> {
    const GRPC: &[u8] = b"application/grpc";
    let is_grpc = |start: &[u8]| start.eq_ignore_ascii_case(GRPC);
    request
        .headers
        .get(CONTENT_TYPE)
        .filter(|it| it.as_bytes().get(..GRPC.len()).is_some_and(is_grpc))
}

/// gRPC answers with a 200, and has its own status in headers.
fn set_grpc_status<B>(
    response: &mut Response<B>,
    content_type: &HeaderValue,
    code: u16,
    message: &str,
) {
    *response.status_mut() = StatusCode::OK;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, content_type.clone());
    headers.insert("grpc-status", code.into());
    headers.insert("grpc-message", text_value(message));
}

#[cold]
pub(super) fn refusal<B>(
    respond: &impl Respond<B>,
    request: &Parts,
    (denied, headers): (Denied, QuotaHeaders),
) -> Response<B> {
    let (mut head, body) = respond.respond(request, denied).into_parts();
    if let Some(wait) = denied.retry_after() {
        head.headers.entry(RETRY_AFTER).or_insert(seconds(wait).max(1).into());
    }
    headers.write(&mut head);
    Response::from_parts(head, body)
}

/// A 500. The `cause` goes in a header, as the layer can't make a body of an unknown type.
#[cold]
pub(super) fn failure<B>(respond: &impl Respond<B>, request: &Parts, cause: &str) -> Response<B> {
    let (head, body) = respond.respond(request, Denied::NEVER).into_parts();
    let mut response = Response::new(body);
    *response.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
    for name in [CONTENT_TYPE, CONTENT_LENGTH] {
        response.headers_mut().extend(head.headers.get(&name).map(|value| (name, value.clone())));
    }
    response.headers_mut().insert("x-ratelimit-error", text_value(cause));
    if let Some(content_type) = grpc_content_type(request) {
        set_grpc_status(&mut response, content_type, INTERNAL, cause);
    }
    response
}
