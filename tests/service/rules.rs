//! Several rules in one layer, what clients are told, and what operators see.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use http::{Response, StatusCode};
use nextfree::middleware::{ClientKey, KeyBy, RateLimitLayer, Rule};
use nextfree::{Bucket, Policy, Rate, Window};
use nextfree_support::web::{get, passed};
use nextfree_support::*;
use tower::{Layer, Service, ServiceExt};

use crate::calls::{by_account, call, echo, header, logging, request};
use crate::middleware::{peer, serve, table};

#[test]
fn made_up_keys_share_their_address_and_leave_the_cap_to_customers() {
    let key = KeyBy::known_header("x-key", |key| key == "real").unwrap().or(KeyBy::address(peer()));
    let layer =
        RateLimitLayer::new(table(bucket(1, 3)).0, key).global(on_manual_clock(bucket(1, 6)).0);
    let (server, _runtime) = serve(layer);
    let made_up = (0..50).map(|it| passed(server, 1, &[("x-key", &format!("key-{it}"))]));
    assert_eq!((made_up.sum::<usize>(), passed(server, 9, &[("x-key", "real")])), (3, 3));
}

#[test]
fn a_missing_peer_address_is_a_500_that_names_the_cause() {
    let (keyed, _) = table(bucket(1, 9));
    for key in [by_account().or(KeyBy::address(peer())), KeyBy::address(peer()).or(by_account())] {
        let (layer, log) = logging(RateLimitLayer::new(keyed.clone(), key));
        let response = call(&layer, "/", &[]);
        assert_eq!(response.status(), 500);
        assert!(header(&response, "x-ratelimit-error").contains("no peer address"));
        assert_eq!(*log.lock().unwrap(), ["client anonymous failed"]);
        assert_eq!(call(&layer, "/", &[("account", "a")]).status(), 200);
        let grpc = [("content-type", "application/grpc")];
        assert_eq!(call(&layer, "/", &grpc).status(), 500);
        assert_eq!(header(&call(&layer.grpc(), "/", &grpc), "grpc-status"), "13");
    }
    assert_eq!(keyed.key(&ClientKey::ANONYMOUS).available(), 9);
}

#[test]
fn a_request_is_charged_to_all_the_rules_that_apply_or_to_none() {
    let ((accounts, _), (everyone, _)) = (table(bucket(1, 4)), table(bucket(1, 10)));
    let cap = Arc::new(on_manual_clock(bucket(1, 5)).0);
    let layer = RateLimitLayer::with_rules([
        Rule::new("everyone", everyone.clone(), KeyBy::nothing()),
        Rule::new("login", accounts.clone(), by_account())
            .when(|it| it.uri == "/login")
            .cost(|_| 2),
        Rule::global("cap", cap.clone()),
    ]);
    let calls = [
        ("/login", "a"),
        ("/login", "a"),
        ("/login", "a"),
        ("/", "a"),
        ("/", "a"),
        ("/login", "b"),
        ("/login", "b"),
    ];
    let statuses =
        calls.map(|(path, who)| call(&layer, path, &[("account", who)]).status().as_u16());
    assert_eq!(statuses, [200, 200, 429, 200, 200, 200, 429]);
    let left = [everyone.key(&ClientKey::ANONYMOUS), accounts.key(&ClientKey::named("b"))];
    assert_eq!((left.map(|it| it.available()), cap.available()), ([5, 2], 0));
}

#[test]
fn a_client_that_changes_plans_keeps_what_it_has_used() {
    let plan = |request: &http::request::Parts| match request.headers.get("plan")?.as_bytes() {
        b"pro" => Some(bucket(1, 10).into()),
        _ => Some(bucket(1, 0).into()),
    };
    let rule = Rule::new("plan", table(bucket(1, 4)).0, KeyBy::nothing()).policy(plan);
    let (server, _runtime) = serve(RateLimitLayer::with_rules([rule]));
    assert_eq!(
        [passed(server, 20, &[]), passed(server, 20, &[("plan", "pro")]), passed(server, 20, &[])],
        [4, 6, 0]
    );
    let reply = get(server, "/", &[("plan", "out of range")]);
    assert!(
        reply.status == 500 && reply.header("x-ratelimit-error").unwrap().contains("capacity"),
        "{reply:?}"
    );
}

#[test]
fn a_plan_can_have_another_period_or_no_limit_or_allow_nothing() {
    let hourly = Window::sliding(Rate::per_hour(20)).into();
    let unlimited = Window::sliding(Rate::UNLIMITED).into();
    for (plan, passes) in
        [(None, 5), (Some(hourly), 20), (Some(unlimited), 25), (Some(Policy::CLOSED), 0)]
    {
        let (users, _) = table(Window::sliding(Rate::per_minute(5)));
        let rule = Rule::new("plan", users, KeyBy::nothing()).policy(move |_| plan);
        let layer = RateLimitLayer::with_rules([rule]);
        let statuses = Vec::from_iter((0..25).map(|_| call(&layer, "/", &[]).status().as_u16()));
        assert_eq!(statuses, [vec![200; passes], vec![429; 25 - passes]].concat(), "{plan:?}");
    }
}

#[test]
fn only_failed_logins_count_and_parallel_ones_do_not_slip_through() {
    let (attempts, clock) = table(Window::fixed(Rate::per_minute(3)));
    let rule = Rule::new("login", attempts, KeyBy::nothing()).count_if(|it| it.status == 401);
    let layer = RateLimitLayer::with_rules([rule]).with_headers();
    assert!((0..20).all(|_| header(&call(&layer, "/", &[]), "x-ratelimit-remaining") == "3"));

    let mut service = layer.layer(tower::service_fn(echo));
    let mut start = |status| service.call(request("/", &[("status", status)]));
    let finish = |future| {
        futures::executor::block_on::<nextfree::middleware::ResponseFuture<_, _, ()>>(future)
    };
    let in_flight = ["200", "401", "401", "401"].map(&mut start);
    let [slow, dropped, failed, late] = in_flight;
    drop(dropped);
    let statuses: [StatusCode; 2] = [failed, late].map(|it| {
        let it: Result<Response<()>, Infallible> = finish(it);
        it.unwrap().status()
    });
    assert_eq!(statuses, [401, 429]);

    // A success that ends in the next window frees nothing in that.
    clock.advance(secs(60));
    assert!((0..3).all(|_| call(&layer, "/", &[("status", "401")]).status() == 401));
    assert_eq!(finish(slow).unwrap().status(), 200);
    assert_eq!(call(&layer, "/", &[]).status(), 429);
}

#[test]
fn a_shadow_rule_is_counted_and_reported_and_refuses_nobody() {
    let (layer, log) = logging(
        RateLimitLayer::with_rules([
            Rule::new("new", table(bucket(1, 1)).0, KeyBy::nothing()).shadow(),
            Rule::global("old", on_manual_clock(bucket(1, 2)).0),
        ])
        .with_headers(),
    );
    let responses = [(); 3].map(|()| call(&layer, "/", &[]));
    let seen =
        responses.each_ref().map(|it| (it.status().as_u16(), header(it, "x-ratelimit-limit")));
    assert_eq!(seen, [(200, "2"), (200, "2"), (429, "2")]);
    let lines = log.lock().unwrap().join(", ").replace(" anonymous", "");
    assert_eq!(
        lines,
        "old granted, new granted, old granted, new would_refuse, old refused, new would_refuse"
    );

    let broken = Rule::new("new", table(bucket(1, 1)).0, KeyBy::address(peer())).shadow();
    assert_eq!(call(&RateLimitLayer::with_rules([broken]), "/", &[]).status(), 200);
}

#[test]
fn the_hook_is_told_each_client() {
    let (layer, log) = logging(RateLimitLayer::new(table(bucket(1, 1)).0, KeyBy::address(peer())));
    let (server, _runtime) = serve(layer);
    assert_eq!(passed(server, 2, &[]), 1);
    assert_eq!(*log.lock().unwrap(), ["client 127.0.0.1 granted", "client 127.0.0.1 refused"]);
}

#[test]
fn headers_describe_the_limit_that_refused_or_the_tightest_however_layers_are_stacked() {
    let layer = |rate, burst| {
        RateLimitLayer::new(table(Bucket::new(rate, burst)).0, KeyBy::nothing()).with_headers()
    };
    let layers = || [layer(Rate::per_minute(100), 100), layer(Rate::per_hour(2), 2)];
    let ([wide, narrow], [other_wide, other_narrow]) = (layers(), layers());
    let nothing = RateLimitLayer::with_rules([]);
    let both = layer(Rate::per_minute(100), 100)
        .global(on_manual_clock(Bucket::new(Rate::per_hour(2), 2)).0);
    for (outer, inner) in [(wide, narrow), (other_narrow, other_wide), (both, nothing)] {
        let service = outer.layer(inner.layer(tower::service_fn(echo)));
        let told = [(); 3].map(|()| {
            let response =
                futures::executor::block_on(service.clone().oneshot(request("/", &[]))).unwrap();
            let values =
                ["limit", "remaining"].map(|it| header(&response, &format!("x-ratelimit-{it}")));
            format!("{} {}", response.status().as_u16(), values.join(" "))
        });
        assert_eq!(told, ["200 2 1", "200 2 0", "429 2 0"]);
    }
}

#[test]
fn ietf_headers_give_the_policy_and_the_state_and_keep_a_name_text() {
    let name = "a\"b\\;q=1\r\nx: é%";
    let rule = Rule::new(name, table(Bucket::new(Rate::per_minute(4), 2)).0, KeyBy::nothing());
    let layer = RateLimitLayer::with_rules([rule]).with_ietf_headers();
    let quoted = r#""a\"b\\;q=1%0D%0Ax: %C3%A9%25""#;
    let responses = [(); 3].map(|()| call(&layer, "/", &[]));
    assert_eq!(header(&responses[0], "ratelimit-policy"), format!("{quoted};q=2;w=30"));
    let states = responses.each_ref().map(|it| header(it, "ratelimit").replace(quoted, ""));
    assert_eq!(states, [";r=1;t=15", ";r=0;t=15", ";r=0;t=15"]);
    assert_eq!(
        ["retry-after", "x-ratelimit-limit"].map(|it| header(&responses[2], it)),
        ["15", ""]
    );
}

#[test]
fn the_key_function_runs_once_for_each_request() {
    let calls = Arc::new(Mutex::new(0));
    let counted = Arc::clone(&calls);
    let key = KeyBy::custom(move |_| {
        *counted.lock().unwrap() += 1;
        Some(ClientKey::named("ada"))
    });
    let layer = RateLimitLayer::new(table(bucket(1, 1)).0, key);
    assert_eq!([(); 2].map(|()| call(&layer, "/", &[]).status().as_u16()), [200, 429]);
    assert_eq!(*calls.lock().unwrap(), 2);
}

#[test]
fn each_shadow_counts_what_passes_and_nothing_that_is_refused() {
    let [enforced, tight, roomy] = [2, 1, 9].map(|capacity| table(bucket(1, capacity)).0);
    let roomy = Rule::new("roomy", roomy, KeyBy::nothing()).shadow();
    let layer = RateLimitLayer::with_rules([
        Rule::new("enforced", enforced, KeyBy::nothing()),
        Rule::new("tight", tight, KeyBy::nothing()).shadow(),
        roomy.clone(),
    ]);
    let statuses = [(); 5].map(|()| call(&layer, "/", &[]).status().as_u16());
    assert_eq!(statuses, [200, 200, 429, 429, 429]);
    assert_eq!(futures::executor::block_on(roomy.client("").status()).available(), 7);
}
