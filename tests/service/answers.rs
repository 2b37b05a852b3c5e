//! What a refused client is told, over HTTP and gRPC.

use std::time::Duration;

use futures::executor::block_on;
use nextfree::middleware::{KeyBy, RateLimitLayer, Rule};
use nextfree::{Bucket, Rate};
use nextfree_support::*;

use crate::calls::*;
use crate::middleware::table;

const GRPC: Headers = &[("content-type", "application/grpc")];

fn spent() -> RateLimitLayer {
    let (keyed, _) = table(Bucket::new(Rate::new(1, millis(2_500)), 1));
    let layer = RateLimitLayer::new(keyed, KeyBy::nothing());
    assert_eq!(passes(&layer, GOOD), 1);
    layer
}

#[test]
fn a_refusal_is_a_200_only_for_a_grpc_call_to_a_grpc_layer() {
    assert_eq!(ask(&spent(), GRPC), "429 in 3");
    assert_eq!(ask(&spent().grpc(), GOOD), "429 in 3");
    assert_eq!(ask(&spent().grpc(), GRPC), "200 in 3");
}

#[test]
fn a_refused_grpc_call_is_told_when_to_retry() {
    let response = call(&spent().grpc(), "/", GRPC);
    assert_eq!(header(&response, "grpc-retry-pushback-ms"), "2500");
    let status = tonic::Status::from_header_map(response.headers()).unwrap();
    assert_eq!(status.code(), tonic::Code::ResourceExhausted);

    // A `google.rpc.Status` of code 8, whose one detail is a delay of 2 s and 500,000,000 ns.
    let message = status.message().as_bytes();
    let expected = [
        &[0x08, 8, 0x12, message.len() as u8][..],
        message,
        b"\x1a\x36\x0a\x28type.googleapis.com/google.rpc.RetryInfo",
        b"\x12\x0a\x0a\x08\x08\x02\x10\x80\xca\xb5\xee\x01",
    ];
    assert_eq!(status.details(), expected.concat());
}

#[test]
fn a_stopped_limit_names_no_time() {
    let rule = Rule::new("api", table(bucket(1, 5)).0, KeyBy::nothing());
    block_on(rule.client("").pause_for(Duration::MAX)).unwrap();
    let layer = only(rule).with_headers().with_ietf_headers().grpc();
    let response = call(&layer, "/", GOOD);
    assert_eq!(summary(&response), "429");
    assert_eq!(
        ["x-ratelimit-reset", "ratelimit"].map(|it| header(&response, it)),
        ["", r#""api";r=0"#]
    );
    assert_eq!(header(&call(&layer, "/", GRPC), "grpc-retry-pushback-ms"), "-1");
}
