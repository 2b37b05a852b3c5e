//! The headers that tell a client how its limits stand.

use futures::executor::block_on;
use http::Response;
use nextfree::middleware::{KeyBy, RateLimitLayer, Rule};
use nextfree::{Bucket, Policy, Rate, Window};
use nextfree_support::*;
use tower::{Layer, ServiceExt, service_fn};

use crate::calls::*;
use crate::middleware::table;

fn telling(name: &str, policy: impl Into<Policy>) -> RateLimitLayer {
    only(Rule::new(name, table(policy).0, KeyBy::nothing())).with_headers().with_ietf_headers()
}

fn per_minute(permits: u64) -> Bucket {
    Bucket::new(Rate::per_minute(permits), permits)
}

fn x_ratelimit(response: &Response<()>) -> [&str; 3] {
    ["limit", "remaining", "reset"].map(|it| header(response, &format!("x-ratelimit-{it}")))
}

#[test]
fn the_ietf_policy_is_the_real_rate() {
    let cases: [(Policy, _); 5] = [
        (bucket(100, 10).into(), "q=100;w=1"),
        (bucket(10, 50).into(), "q=50;w=5"),
        (Bucket::new(Rate::new(3, millis(400)), 1).into(), "q=15;w=2"),
        (Window::fixed(Rate::per_minute(120)).into(), "q=120;w=60"),
        (Window::sliding(Rate::per_hour(5)).into(), "q=5;w=3600"),
    ];
    for (policy, expected) in cases {
        let response = call(&telling("a", policy), "/", GOOD);
        assert_eq!(header(&response, "ratelimit-policy"), format!(r#""a";{expected}"#));
    }
}

#[test]
fn the_ietf_fields_list_every_rule_that_applies_and_no_shadow() {
    let rule = |name| Rule::global(name, on_manual_clock(per_minute(1)).0);
    let layer = telling("a", per_minute(6))
        .rule(rule("shadow").shadow())
        .rule(rule("elsewhere").when(|_| false))
        .rule(rule("b"));
    for expected in ["200", "429 in 60"] {
        let response = call(&layer, "/", GOOD);
        assert_eq!(summary(&response), expected);
        assert_eq!(header(&response, "ratelimit-policy"), r#""a";q=6;w=60, "b";q=1;w=60"#);
        assert_eq!(header(&response, "ratelimit"), r#""a";r=5;t=10, "b";r=0;t=60"#);
    }
}

#[test]
fn stacked_layers_share_one_line_of_each_field() {
    let inner = telling("inner", per_minute(1)).layer(service_fn(echo));
    let service = telling("outer", per_minute(6)).layer(inner);
    for outer in ["r=5;t=10", "r=4;t=10"] {
        let response = block_on(service.clone().oneshot(request("/", GOOD))).unwrap();
        assert_eq!(header(&response, "ratelimit"), format!(r#""outer";{outer}, "inner";r=0;t=60"#));
        assert_eq!(x_ratelimit(&response), ["1", "0", "60"]);
    }
}

#[test]
fn nothing_is_promised_beyond_what_the_upstream_has_said() {
    let left = |it| {
        [("x-ratelimit-limit", "99"), ("x-ratelimit-remaining", it), ("x-ratelimit-reset", "7")]
    };
    let cases: [(Headers, _, _); 6] = [
        (&left("2"), ["99", "2", "7"], r#""a";r=2"#),
        (&left("50"), ["6", "5", "10"], r#""a";r=5;t=10"#),
        (&[("ratelimit", r#""up";r=1;t=9"#)], ["6", "1", ""], r#""a";r=5;t=10, "up";r=1;t=9"#),
        (&[("status", "429")], ["6", "0", ""], r#""a";r=0"#),
        (&[("status", "503"), ("retry-after", "9")], ["6", "0", ""], r#""a";r=0"#),
        (&[("grpc-status", "8")], ["6", "0", ""], r#""a";r=0"#),
    ];
    for (upstream, old_style, ietf) in cases {
        let response = call(&telling("a", per_minute(6)), "/", upstream);
        assert_eq!((x_ratelimit(&response), header(&response, "ratelimit")), (old_style, ietf));
    }
}

#[test]
fn headers_tell_of_the_charge_as_it_was_settled() {
    let rule = Rule::new("a", table(per_minute(60)).0, KeyBy::nothing()).settle(used);
    let response = call(&only(rule).with_headers(), "/", &[("used", "20")]);
    assert_eq!(x_ratelimit(&response), ["60", "40", "20"]);
}
