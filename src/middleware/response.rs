//! The responses to requests that don't pass.

use http::header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER};
use http::request::Parts;
use http::{Response, StatusCode};

use super::bill::Bill;
use super::config::LayerConfig;
use super::grpc;
use super::headers::{ERROR, number, seconds, text_value};
use crate::error::Denied;

/// What makes the response to a refused request: [`EmptyBody`], or the closure that was given to
/// [`on_refusal`](super::RateLimitLayer::on_refusal). It is here to be named in bounds.
///
/// Needs the feature `tower`.
pub trait Respond<B>: Clone {
    /// Whether the layer may make a gRPC answer of it.
    #[doc(hidden)]
    const IS_EMPTY: bool = false;

    /// The response to `request`.
    fn respond(&self, request: &Parts, denied: Denied) -> Response<B>;
}

/// The default response: 429 with an empty body.
///
/// Needs the feature `tower`.
#[derive(Clone, Copy, Debug)]
pub struct EmptyBody;

impl<B: Default> Respond<B> for EmptyBody {
    const IS_EMPTY: bool = true;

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

#[inline(never)]
pub(super) fn refusal<B, R: Respond<B>>(
    config: &LayerConfig,
    respond: &R,
    request: &Parts,
    denied: Denied,
    bill: &Bill,
) -> Response<B> {
    let ((mut head, body), wait) =
        (respond.respond(request, denied).into_parts(), denied.retry_after());
    if let Some(wait) = wait {
        head.headers.entry(RETRY_AFTER).or_insert(number(seconds(wait).max(1)));
    }
    if let Some(content_type) =
        (config.is_grpc && R::IS_EMPTY).then(|| grpc::content_type(request)).flatten()
    {
        grpc::set_status(&mut head, content_type, grpc::RESOURCE_EXHAUSTED, &denied.to_string());
        grpc::set_retry(&mut head, wait, &denied.to_string());
    }
    if config.styles.any() || bill.lack.is_some() {
        bill.quotas(config).write(&mut head);
    }
    Response::from_parts(head, body)
}

/// A 500. The `cause` goes in a header, as the layer can't make a body of an unknown type.
#[cold]
pub(super) fn failure<B>(
    config: &LayerConfig,
    respond: &impl Respond<B>,
    request: &Parts,
    cause: &str,
) -> Response<B> {
    let (of_body, body) = respond.respond(request, Denied::NEVER).into_parts();
    let (mut head, body) = Response::new(body).into_parts();
    head.status = StatusCode::INTERNAL_SERVER_ERROR;
    for name in [CONTENT_TYPE, CONTENT_LENGTH] {
        head.headers.extend(of_body.headers.get(&name).map(|value| (name, value.clone())));
    }
    head.headers.insert(ERROR, text_value(cause));
    if let Some(content_type) = grpc::content_type(request).filter(|_| config.is_grpc) {
        grpc::set_status(&mut head, content_type, grpc::INTERNAL, cause);
    }
    Response::from_parts(head, body)
}
