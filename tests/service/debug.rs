//! `Debug` output names its type, and shows no keys.

use std::convert::Infallible;
use std::sync::Arc;

use http::{Request, Response};
use nextfree::Keyed;
use nextfree::middleware::{ClientAddress, ClientKey, KeyBy, PaceLayer, RateLimitLayer, Rule};
use nextfree_support::*;
use tower::{Layer, Service};

#[test]
fn every_type_is_named_and_no_key_is_shown() {
    let keyed = Keyed::<String>::new(bucket(1, 5)).unwrap();
    let key = keyed.key("secret");
    key.try_acquire(1).unwrap();
    let layer = RateLimitLayer::new(Keyed::new(bucket(1, 5)).unwrap(), KeyBy::nothing());
    let inner = tower::service_fn(async |_: Request<()>| Ok::<_, Infallible>(Response::new(())));
    let mut service = layer.layer(inner);
    let (limiter, _) = on_manual_clock(bucket(1, 5));
    let pace = PaceLayer::new(on_manual_clock(bucket(1, 5)).0);
    let table = || Keyed::new(bucket(1, 5)).unwrap();
    let shown = [
        ("OwnedKey {", format!("{:?}", Arc::new(table()).owned_key(&ClientKey::named("secret")))),
        ("Request {", format!("{:?}", limiter.request(1))),
        ("RequestFuture {", format!("{:?}", limiter.request(1).into_future())),
        ("Grant {", format!("{:?}", limiter.request(1).wait().unwrap())),
        ("Rule {", format!("{:?}", Rule::new("plan", table(), KeyBy::nothing()))),
        ("PaceLayer {", format!("{pace:?}")),
        ("Pace {", format!("{:?}", pace.layer(inner))),
        ("Keyed {", format!("{keyed:?}")),
        ("Key {", format!("{key:?}")),
        ("ClientKey(", format!("{:?}", ClientKey::named("secret"))),
        ("ClientAddress {", format!("{:?}", ClientAddress::new(|_| None))),
        ("KeyBy {", format!("{:?}", KeyBy::nothing())),
        ("RateLimitLayer {", format!("{layer:?}")),
        ("RateLimit {", format!("{service:?}")),
        ("ResponseFuture {", format!("{:?}", service.call(Request::new(())))),
    ];
    for (start, text) in shown {
        assert!(text.starts_with(start) && !text.contains("secret"), "{text}");
    }
}
