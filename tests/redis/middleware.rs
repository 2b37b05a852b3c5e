//! The middleware and the gateway on shared limits.

use std::convert::Infallible;

use http::{Request, Response};
use nextfree::middleware::{ClientKey, GlobalCap, KeyBy, RateLimitLayer, Rule, Tier};
use nextfree::redis::{Connector, Fallback};
use nextfree::{Keyed, Limiter, Rate, Window};
use nextfree_support::link::{Fault, Link};
use nextfree_support::server::Server;
use nextfree_support::tasks::poll_once;
use nextfree_support::web::{Gateway, get, passed};
use nextfree_support::{millis, secs};
use tower::{Layer, ServiceExt};

use crate::{PATIENT, connect, daily, recovery, until, until_available};

async fn accept(_: Request<()>) -> Result<Response<()>, Infallible> {
    Ok(Response::new(()))
}

async fn statuses(layer: &RateLimitLayer, key: &str, count: usize) -> Vec<u16> {
    let service = layer.layer(tower::service_fn(accept));
    let mut statuses = Vec::new();
    for _ in 0..count {
        let request = Request::builder().header("x-key", key).body(()).unwrap();
        statuses.push(service.clone().oneshot(request).await.unwrap().status().as_u16());
    }
    statuses
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_key_and_a_cap_are_charged_together_wherever_each_is_kept() {
    for (shared_tier, shared_cap) in [(true, true), (true, false), (false, true)] {
        let server = Server::start();
        let store = connect(&server).await;
        let (local, shared) = (
            std::sync::Arc::new(Keyed::new(daily(3)).unwrap()),
            store.keyed("tier", daily(3)).unwrap(),
        );
        let tier: Tier = if shared_tier { shared.clone().into() } else { local.clone().into() };
        let cap: GlobalCap = if shared_cap {
            store.limiter("cap", daily(5)).unwrap().into()
        } else {
            Limiter::new(daily(5)).unwrap().into()
        };
        let layer = RateLimitLayer::new(tier, KeyBy::header("x-key").unwrap()).global(cap);

        assert_eq!(statuses(&layer.clone().weight(|_| 4), "heavy", 1).await, [429]);
        assert_eq!(statuses(&layer, "noisy", 500).await.iter().filter(|&&it| it == 200).count(), 3);
        assert_eq!(statuses(&layer.clone().weight(|_| 3), "quiet", 1).await, [429]);
        assert_eq!(statuses(&layer, "quiet", 500).await[..3], [200, 200, 429]);
        let quiet = ClientKey::named("quiet");
        assert_eq!(shared.key(quiet).available().await.min(local.key(&quiet).available()), 1);
        assert!(store.round_trips() < 20, "{}", store.round_trips());
    }
}

#[test]
#[ignore = "starts a redis-server"]
fn gateways_share_their_limits_and_outlive_the_server() {
    let mut server = Server::start();
    let file = tempfile::NamedTempFile::new().unwrap();
    let limit = r#"{ kind = "bucket", rate = "1/day", capacity = 6 }"#;
    let tier = format!(r#"{{ keys = ["during", "after"], limit = {limit} }}"#);
    std::fs::write(&file, format!("default = {limit}\ntiers.known = {tier}")).unwrap();
    let options = ["--config", file.path().to_str().unwrap(), "--redis", &server.url()];
    let [a, b] = [(); 2].map(|()| Gateway::start(&options));
    let first = get(a.address, "/", &[("x-api-key", "k")]);
    let told = ["limit", "remaining", "reset"]
        .map(|it| first.header(&format!("x-ratelimit-{it}")).unwrap());
    assert_eq!(told, ["6", "5", "86400"]);
    assert_eq!([b.address, a.address].map(|it| passed(it, 9, &[("x-api-key", "k")])), [5, 0]);

    server.kill();
    assert_eq!(passed(a.address, 9, &[]), 0);
    a.wait_for_metric("gateway_redis_degraded 1");
    // Until it is refused, a key has its whole limit on each replica.
    let during = [a.address, b.address].map(|it| passed(it, 9, &[("x-api-key", "during")]));
    assert_eq!(during, [6, 6]);
    server.restart();
    a.wait_for_metric("gateway_redis_degraded 0");
    assert_eq!(passed(a.address, 9, &[("x-api-key", "after")]), 6);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_client_is_told_of_the_shared_limit_that_is_tightest() {
    let server = Server::start();
    let store = connect(&server).await;
    let tier = store.keyed("tier", daily(5)).unwrap();
    let layer = RateLimitLayer::new(tier, KeyBy::header("x-key").unwrap()).with_headers();
    let remaining = async |cap: GlobalCap, key| {
        let service = tower::service_fn(accept);
        let request = Request::builder().header("x-key", key).body(()).unwrap();
        let response = layer.clone().global(cap).layer(service).oneshot(request).await.unwrap();
        Some(response.headers().get("x-ratelimit-remaining")?.to_str().unwrap().to_owned())
    };
    let cap = || GlobalCap::from(store.limiter("cap", daily(1)).unwrap());
    let knows_it_is_spent = cap();
    assert_eq!(remaining(knows_it_is_spent.clone(), "granted").await.unwrap(), "0");
    assert_eq!(remaining(knows_it_is_spent, "never asked").await.unwrap(), "0");
    let roomy = GlobalCap::from(store.limiter("roomy", daily(100)).unwrap());
    assert_eq!(remaining(roomy, "never asked").await.unwrap(), "4");
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_dropped_request_leaves_no_half_charge() {
    let server = Server::start();
    let cap = connect(&server).await.limiter("cap", daily(5)).unwrap();
    let tier = std::sync::Arc::new(Keyed::new(daily(3)).unwrap());
    let layer =
        RateLimitLayer::new(tier.clone(), KeyBy::header("x-key").unwrap()).global(cap.clone());
    let available = || tier.key(&ClientKey::named("hasty")).available();
    server.signal("STOP");
    let mut request = Box::pin(statuses(&layer, "hasty", 1));
    assert_eq!((poll_once(request.as_mut()), available()), (false, 3));
    drop(request);
    server.signal("CONT");
    assert_eq!(available(), 3);
    until_available(&cap, 5).await;
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn rules_on_the_server_have_policies_refunds_and_shadows() {
    let server = Server::start();
    let store = connect(&server).await;
    let [plan, failures, shadow] = [("plan", 1), ("failures", 2), ("shadow", 1)]
        .map(|(name, capacity)| store.keyed(name, daily(capacity)).unwrap());
    let shadow = Rule::new("shadow", shadow, KeyBy::nothing()).shadow();
    let layer = RateLimitLayer::with_rules([
        Rule::new("plan", plan, KeyBy::nothing()).policy(|_| Some(daily(4).into())),
        Rule::new("failures", failures.clone(), KeyBy::nothing()).count_if(|it| it.status != 200),
        shadow.clone(),
    ]);
    assert_eq!(statuses(&layer, "", 6).await, [200, 200, 200, 200, 429, 429]);
    until_available(&failures.key(ClientKey::ANONYMOUS), 2).await;
    assert_eq!(shadow.client("").status().await.available(), 0);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn two_rules_on_one_shared_key_are_refunded_only_what_they_were_charged() {
    let server = Server::start();
    let table = connect(&server).await.keyed("api", daily(9)).unwrap();
    let key = table.key(ClientKey::ANONYMOUS);
    key.try_acquire(4).await.unwrap();
    let rule = |name| Rule::new(name, table.clone(), KeyBy::nothing()).count_if(|_| false);
    assert_eq!(
        statuses(&RateLimitLayer::with_rules([rule("a"), rule("b")]), "", 3).await,
        [200; 3]
    );
    // Refunds are queued before this, so it sees them all.
    assert_eq!(key.available().await, 5);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn headers_leave_out_a_request_that_was_refunded() {
    let server = Server::start();
    let failures = connect(&server).await.keyed("failures", daily(5)).unwrap();
    let rule = Rule::new("failures", failures, KeyBy::nothing()).count_if(|it| it.status != 200);
    let service =
        RateLimitLayer::with_rules([rule]).with_headers().layer(tower::service_fn(accept));
    let response = service.oneshot(Request::new(())).await.unwrap();
    assert_eq!(response.headers()["x-ratelimit-remaining"], "5");
    assert_eq!(response.headers()["x-ratelimit-reset"], "0");
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn requests_that_do_not_count_pass_one_after_another_on_the_last_permit() {
    let server = Server::start();
    let five_an_hour = Window::sliding(Rate::per_hour(5));
    let failures = connect(&server).await.keyed("failures", five_an_hour).unwrap();
    failures.key(ClientKey::ANONYMOUS).try_acquire(4).await.unwrap();
    let rule = Rule::new("failures", failures, KeyBy::nothing()).count_if(|it| it.status != 200);
    assert_eq!(statuses(&RateLimitLayer::with_rules([rule]), "", 500).await, [200; 500]);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn an_admin_reaches_a_client_by_its_plain_name_from_any_replica() {
    let server = Server::start();
    let table = connect(&server).await.keyed("api", daily(2)).unwrap();
    let layer = RateLimitLayer::new(table.clone(), KeyBy::header("x-key").unwrap());
    assert_eq!(statuses(&layer, "t6", 3).await, [200, 200, 429]);
    table.key("t6").reset().await.unwrap();
    assert_eq!(statuses(&layer, "t6", 3).await, [200, 200, 429]);

    let elsewhere = connect(&server).await.keyed("api", daily(2)).unwrap();
    elsewhere.key("t6").reset().await.unwrap();
    assert_eq!(table.key(ClientKey::named("t6")).available().await, 2);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_lock_out_outlasts_the_outage_that_it_began_in_and_an_outage_starts_none() {
    for (fallback, during, is_locked_out) in [
        (Fallback::default(), [200, 429], true),
        (Fallback::Refuse, [429, 429], false),
        (Fallback::Local(1.0), [200, 429], true),
        // Over a share, a client may still be inside its limit.
        (Fallback::Local(0.5), [200, 429], false),
    ] {
        let server = Server::start();
        let link = Link::to(&server);
        let connector = Connector::server(&link.url).deadline(PATIENT).fallback(fallback);
        let store = connector.connect().await.unwrap();
        let table = store.keyed("api", Window::sliding(Rate::per_second(1))).unwrap();
        let rule = Rule::new("a", table, KeyBy::header("x-key").unwrap()).lock_out(secs(600));
        let (ada, layer) = (rule.client("ada"), RateLimitLayer::with_rules([rule]));
        link.set(Fault::Down);
        until(|| store.is_degraded()).await;
        assert_eq!(statuses(&layer, "ada", 2).await, during);
        tokio::time::sleep(millis(1_200)).await;
        link.set(Fault::None);
        recovery(&store).await;
        let pause = ada.status().await.paused_for();
        assert_eq!(pause > Some(secs(500)), is_locked_out, "{fallback:?}");
        // What was earned back during the lock-out isn't charged.
        ada.resume().await.unwrap();
        assert_eq!(statuses(&layer, "ada", 1).await, [200], "{fallback:?}");
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_success_clears_the_count_in_one_trip_and_lifts_no_ban() {
    let server = Server::start();
    let store = connect(&server).await;
    for (at, policy) in crate::policies(5).into_iter().enumerate() {
        let table = store.keyed(&at.to_string(), policy).unwrap();
        let rule = Rule::new("a", table.clone(), KeyBy::nothing()).reset_if(|_| true);
        let key = table.key(ClientKey::ANONYMOUS);
        key.try_acquire(3).await.unwrap();
        let banning = tower::service_fn(async |request| {
            key.pause_for(secs(600)).await.unwrap();
            accept(request).await
        });
        let before = store.round_trips();
        RateLimitLayer::with_rules([rule]).layer(banning).oneshot(Request::new(())).await.unwrap();
        assert_eq!(store.round_trips() - before, 3);
        assert!(key.status().await.paused_for().is_some());
        key.resume().await.unwrap();
        assert_eq!(crate::granted(&key, 9).await, 5, "{policy:?}");
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_ban_reaches_a_client_of_an_unlimited_plan() {
    let server = Server::start();
    let stores = [connect(&server).await, connect(&server).await];
    for name in ["tier", "policy"] {
        let rules = stores.each_ref().map(|store| {
            let table = store.keyed(name, daily(1)).unwrap();
            let rule = Rule::new("api", table, KeyBy::header("x-key").unwrap());
            match name {
                "tier" => rule.tier(store.keyed("unlimited", Rate::UNLIMITED).unwrap(), |_| true),
                _ => rule.policy(|_| Some(Rate::UNLIMITED.into())),
            }
        });
        let [here, there] = rules.clone().map(|it| RateLimitLayer::with_rules([it]));
        assert_eq!([statuses(&here, "u", 2).await, statuses(&there, "u", 2).await], [[200; 2]; 2]);
        rules[0].client("u").pause_for(secs(600)).await.unwrap();
        assert_eq!(
            [statuses(&here, "u", 2).await, statuses(&here, "v", 2).await],
            [[429; 2], [200; 2]]
        );
        tokio::time::sleep(millis(1_050)).await;
        assert_eq!(statuses(&there, "u", 2).await, [429; 2]);
        assert!(rules[1].client("u").status().await.paused_for() > Some(secs(500)));
        rules[1].client("u").resume().await.unwrap();
        assert_eq!(statuses(&there, "u", 2).await, [200; 2]);
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn an_admin_sees_a_client_under_its_plan() {
    let server = Server::start();
    let store = connect(&server).await;
    let plans = crate::policies(100).into_iter().chain([Rate::per_day(100).into()]);
    for (index, plan) in plans.enumerate() {
        for (own, burst) in
            [(nextfree::Policy::from(daily(10)), 10), (Rate::UNLIMITED.into(), u64::MAX)]
        {
            let table = store.keyed(&format!("{index}-{burst}"), own).unwrap();
            let rule = Rule::new("api", table, KeyBy::header("x-key").unwrap())
                .policy(move |_| Some(plan));
            statuses(&RateLimitLayer::with_rules([rule.clone()]), "ada", 30).await;
            let status = rule.client("ada").status().await;
            assert_eq!((status.capacity(), status.available()), (100, 70), "{plan:?}");
            rule.client("bob").pause_for(secs(600)).await.unwrap();
            assert_eq!(rule.client("bob").status().await.capacity(), burst);
        }
    }
}
