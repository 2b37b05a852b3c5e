//! What an upstream's response says of its limit.

use std::convert::Infallible;
use std::sync::Arc;

use http::{Request, Response};
use nextfree::middleware::{KeyBy, PaceLayer, RateLimitLayer};
use nextfree::{Adaptive, Clock, Feedback, Keyed, Policy, Rate, Window};
use nextfree_support::*;
use tower::{Layer, ServiceExt};

/// Its date is the Unix time 1,800,000,000.
fn read(status: u16, headers: &[(&str, &str)]) -> Feedback {
    let response =
        Response::builder().status(status).header("date", "Fri, 15 Jan 2027 08:00:00 GMT");
    Feedback::from_response(
        &headers.iter().fold(response, |all, it| all.header(it.0, it.1)).body(()).unwrap(),
    )
}

#[test]
fn retry_after_is_read_in_both_forms_and_holds_for_an_hour_at_most() {
    for (text, wait) in [
        ("120", Some(120)),
        (" 7 ", Some(7)),
        ("Fri, 15 Jan 2027 08:01:30 GMT", Some(90)),
        ("Thu, 14 Jan 2027 08:00:00 GMT", Some(0)),
        ("999999999", Some(3_600)),
        ("1e300", Some(3_600)),
        ("-5", None),
        ("NaN", None),
        ("soon", None),
    ] {
        let expected =
            wait.map_or(Feedback::throttled(), |it| Feedback::throttled().retry_after(secs(it)));
        assert_eq!(
            [429, 503].map(|it| read(it, &[("retry-after", text)])),
            [expected; 2],
            "{text}"
        );
    }
    assert_eq!(read(302, &[("retry-after", "5")]), Feedback::accepted());
    assert_eq!(read(200, &[("grpc-status", "8")]), Feedback::throttled());
    assert!(![Feedback::accepted(), Feedback::throttled()].contains(&read(500, &[])));
}

#[test]
fn what_is_left_is_read_in_each_spelling() {
    let spellings: [&[(&str, &str)]; 9] = [
        &[("X-RateLimit-Remaining", "5"), ("X-RateLimit-Reset", "90")],
        &[("x-ratelimit-remaining", "5.0"), ("x-ratelimit-reset", "1800000090")],
        &[("x-rate-limit-remaining", "5"), ("x-rate-limit-reset", "1800000090000")],
        &[
            ("x-ratelimit-remaining", "5"),
            ("x-ratelimit-reset", "1"),
            ("x-ratelimit-reset-after", "90"),
        ],
        &[("x-ratelimit-remaining-requests", "5"), ("x-ratelimit-reset-requests", "1m30s")],
        &[("ratelimit-remaining", "5"), ("ratelimit-reset", "90")],
        &[("ratelimit", "limit=10, remaining=5, reset=90")],
        &[("ratelimit", r#""day";r=900;t=4000, "a;r=0;t=1, b";r=5;t=90"#)],
        &[("ratelimit", "???"), ("ratelimit", r#""a";r=5;t=9"#), ("ratelimit", r#""b";r=5;t=90"#)],
    ];
    for headers in spellings {
        assert_eq!(read(200, headers), Feedback::accepted().remaining(5, secs(90)), "{headers:?}");
    }
    assert_eq!(read(200, &[("x-ratelimit-remaining", "0")]), Feedback::accepted());
    assert_eq!(
        read(200, &[("ratelimit", "a;r=0;t=99999999")]),
        Feedback::accepted().remaining(0, secs(3_600))
    );
}

#[tokio::test(start_paused = true)]
async fn a_paced_client_learns_from_our_own_layer_with_and_without_its_headers() {
    let window = Window::fixed(Rate::new(500, secs(10)));
    let policies: [Policy; 3] = [bucket(50, 50).into(), bucket(50, 500).into(), window.into()];
    for (policy, has_headers) in policies.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let limit = RateLimitLayer::new(
            Keyed::with_clock(policy, Clock::tokio()).unwrap(),
            KeyBy::nothing(),
        );
        let limit = if has_headers { limit.with_headers().with_ietf_headers() } else { limit };
        let server = limit.layer(tower::service_fn(async |_: Request<()>| {
            Ok::<_, Infallible>(Response::new(()))
        }));
        let api =
            Adaptive::with_clock(Rate::per_second(1), Rate::per_second(5_000), Clock::tokio());
        let client = PaceLayer::adaptive(Arc::new(api.unwrap())).layer(server);
        let (start, mut counts) = (tokio::time::Instant::now(), [0, 0]);
        while start.elapsed() < secs(200) {
            let status = client.clone().oneshot(Request::new(())).await.unwrap().status();
            counts[usize::from(status == 200)] += u32::from(start.elapsed() > secs(100));
        }
        assert!(counts[0] < 150 && counts[1] >= 4_500, "{policy:?} {has_headers} {counts:?}");
    }
}
