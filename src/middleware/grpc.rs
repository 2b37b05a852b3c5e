//! Answers as gRPC clients read them: a 200, with a status of its own in the headers.

use std::time::Duration;

use base64::Engine;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode, request, response};

use super::headers::text_value;

pub(super) const RESOURCE_EXHAUSTED: u8 = 8;
pub(super) const INTERNAL: u8 = 13;

/// That of a gRPC call.
pub(super) fn content_type(request: &request::Parts) -> Option<&HeaderValue> {
    const GRPC: &[u8] = b"application/grpc";
    let is_grpc = |start: &[u8]| start.eq_ignore_ascii_case(GRPC);
    request
        .headers
        .get(CONTENT_TYPE)
        .filter(|it| it.as_bytes().get(..GRPC.len()).is_some_and(is_grpc))
}

/// What one of our answers would have had, had it not been for gRPC.
#[derive(Clone)]
struct HttpStatus(StatusCode);

/// An inner layer's refusal with that status, so that no rule takes it for a success.
pub(super) fn as_http(response: &response::Parts) -> Option<response::Parts> {
    let (status, mut copy) = (response.extensions.get::<HttpStatus>()?.0, response.clone());
    copy.status = status;
    Some(copy)
}

pub(super) fn set_status(
    response: &mut response::Parts,
    content_type: &HeaderValue,
    code: u8,
    message: &str,
) {
    response.extensions.insert(HttpStatus(std::mem::replace(&mut response.status, StatusCode::OK)));
    response.headers.insert(CONTENT_TYPE, content_type.clone());
    response.headers.insert("grpc-status", u16::from(code).into());
    response.headers.insert("grpc-message", text_value(message));
}

/// Says when to try again, in both ways that clients know. `None` tells them not to.
pub(super) fn set_retry(response: &mut response::Parts, wait: Option<Duration>, message: &str) {
    let millis = wait.map_or(-1, |it| it.as_nanos().div_ceil(1_000_000) as i64);
    response.headers.insert("grpc-retry-pushback-ms", millis.into());
    if let Some(wait) = wait {
        let delay = [integer(1, wait.as_secs()), integer(2, wait.subsec_nanos().into())].concat();
        let any =
            [bytes(1, b"type.googleapis.com/google.rpc.RetryInfo"), bytes(2, &bytes(1, &delay))];
        let status = [
            integer(1, RESOURCE_EXHAUSTED.into()),
            bytes(2, message.as_bytes()),
            bytes(3, &any.concat()),
        ];
        let details = base64::engine::general_purpose::STANDARD_NO_PAD.encode(status.concat());
        response.headers.insert("grpc-status-details-bin", text_value(&details));
    }
}

// The two kinds of protobuf field that `google.rpc.Status` needs. A library would bring a compiler.

fn integer(field: u8, mut value: u64) -> Vec<u8> {
    let mut encoded = vec![field << 3];
    while value >= 0x80 {
        encoded.push(value as u8 | 0x80);
        value >>= 7;
    }
    encoded.push(value as u8);
    encoded
}

fn bytes(field: u8, value: &[u8]) -> Vec<u8> {
    let mut encoded = integer(field, value.len() as u64);
    encoded[0] |= 2;
    [&encoded, value].concat()
}
