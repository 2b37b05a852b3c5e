//! A user's own `AsyncLimit`.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use futures::FutureExt;
use futures::executor::block_on;
use nextfree::middleware::{AsyncLimit, Caller, ClientKey, GlobalCap, RateLimitLayer, Rule, Tier};
use nextfree::{Denied, Status};
use nextfree_support::*;
use tower::{Layer, ServiceExt, service_fn};

use crate::calls::*;
use crate::middleware::table;

/// Five permits for each client.
#[derive(Clone, Default)]
struct Database {
    used: Arc<Mutex<HashMap<ClientKey, u64>>>,
    /// While it is locked, no charge is answered.
    gate: Arc<futures::lock::Mutex<()>>,
}

impl Database {
    fn total(&self) -> u64 {
        self.used.lock().unwrap().values().sum()
    }

    fn clients(&self) -> Rule {
        Rule::new("clients", Tier::shared(self.clone()), by_account())
    }

    fn cap(&self) -> Rule {
        Rule::global("cap", GlobalCap::shared(self.clone()))
    }
}

impl AsyncLimit for Database {
    type Receipt = u64;

    async fn try_acquire(&self, caller: Caller, permits: u64) -> Result<u64, Denied> {
        drop(self.gate.lock().await);
        let mut used = self.used.lock().unwrap();
        let used = used.entry(caller.key).or_default();
        *used = Some(*used + permits).filter(|&it| it <= 5).ok_or(Denied::after(secs(30)))?;
        Ok(permits)
    }

    async fn settle(&self, caller: Caller, charged: u64, used: u64) {
        self.used.lock().unwrap().entry(caller.key).and_modify(|it| *it = *it + used - charged);
    }

    async fn status(&self, caller: Caller) -> Status {
        let used = self.used.lock().unwrap().get(&caller.key).copied().unwrap_or(0);
        Status::new(5, 5 - used as i64, secs(30))
    }
}

#[test]
fn it_is_charged_with_local_rules_or_not_at_all() {
    let (cap, (keyed, _)) = (Database::default(), table(bucket(1, 3)));
    let layer = only(cap.cap()).rule(Rule::new("local", keyed.clone(), by_account()));
    assert_eq!(["a", "b"].map(|it| passes(&layer, &[("account", it)])), [3, 2]);
    assert_eq!(keyed.key(&ClientKey::named("b")).available(), 1);
    assert_eq!(ask(&layer, GOOD), "429 in 30");
}

#[test]
fn a_spent_client_never_reaches_the_cap_and_a_spent_cap_costs_no_client() {
    let [clients, cap] = [(); 2].map(|()| Database::default());
    let layer = RateLimitLayer::with_rules([cap.cap(), clients.clients()]);
    assert_eq!(["a", "b"].map(|it| passes(&layer, &[("account", it)])), [5, 0]);
    assert_eq!([clients.total(), cap.total()], [5, 5]);
    let _closed = cap.gate.try_lock().unwrap();
    let spent = layer.layer(service_fn(echo)).oneshot(request("/", &[("account", "a")]));
    assert_eq!(spent.now_or_never().unwrap().unwrap().status(), 429);
}

#[test]
fn it_is_settled_before_the_headers_are_written() {
    let layer = only(Database::default().clients().count_if(failed).settle(used)).with_headers();
    let calls: [Headers; 4] = [GOOD, BAD, &[("status", "401"), ("used", "4")], GOOD];
    let responses = calls.map(|it| call(&layer, "/", it));
    assert_eq!(
        responses.each_ref().map(|it| header(it, "x-ratelimit-remaining")),
        ["5", "4", "0", "0"]
    );
    assert_eq!(summary(&responses[3]), "429 in 30");
}

#[test]
fn a_request_that_is_dropped_midway_leaves_no_charge() {
    let ([clients, cap], (keyed, _)) = ([(); 2].map(|()| Database::default()), table(bucket(1, 3)));
    let layer = RateLimitLayer::with_rules([
        Rule::new("local", keyed.clone(), by_account()),
        clients.clients(),
        cap.cap(),
    ]);
    let _closed = cap.gate.try_lock().unwrap();
    let mut pending = Box::pin(layer.layer(service_fn(echo)).oneshot(request("/", GOOD)));
    assert!(pending.as_mut().now_or_never().is_none());
    assert_eq!(clients.total(), 1);
    drop(pending);
    assert_eq!((clients.total(), keyed.key(&ClientKey::ANONYMOUS).available()), (0, 3));
}

#[test]
fn a_local_limit_that_refills_during_a_trip_lets_nothing_past_the_database() {
    let ([cap, shadow], (keyed, clock)) =
        ([(); 2].map(|()| Database::default()), table(bucket(1, 1)));
    let layer = RateLimitLayer::with_rules([
        Rule::new("local", keyed, by_account()),
        cap.cap(),
        shadow.clients().shadow(),
    ]);
    assert_eq!(ask(&layer, GOOD), "200");
    let closed = shadow.gate.try_lock().unwrap();
    let mut pending = Box::pin(layer.layer(service_fn(echo)).oneshot(request("/", GOOD)));
    assert!(pending.as_mut().now_or_never().is_none());
    clock.advance(secs(1));
    drop(closed);
    assert_eq!(block_on(pending).unwrap().status(), 429);
    assert_eq!([cap.total(), shadow.total()], [1, 1]);
}

#[test]
fn as_a_shadow_it_refuses_nobody() {
    let (layer, log) = logging(only(Database::default().clients().shadow()));
    assert_eq!(passes(&layer, GOOD), 50);
    assert_eq!(log.lock().unwrap().iter().filter(|it| it.ends_with("would_refuse")).count(), 45);
}

#[test]
fn an_admin_is_told_of_a_control_that_it_lacks() {
    let client = Database::default().clients().client("ada");
    assert_eq!(block_on(client.status()).available(), 5);
    assert!(block_on(client.reset()).unwrap_err().to_string().contains("reset"));
}

#[test]
fn it_can_pace_a_client() {
    let database = Database::default();
    let layer =
        nextfree::middleware::PaceLayer::new(GlobalCap::shared(database.clone())).max_wait(secs(1));
    let went =
        [(); 7].map(|()| block_on(layer.layer(service_fn(echo)).oneshot(request("/", GOOD))));
    assert_eq!((went.iter().flatten().count(), database.total()), (5, 5));
}

#[test]
fn a_control_that_a_rule_needs_and_it_lacks_is_named_in_the_response() {
    let rule = Database::default().clients().reset_if(succeeded).lock_out(secs(600));
    let (layer, log) = logging(only(rule));
    assert!(header(&call(&layer, "/", GOOD), "x-ratelimit-error").contains("doesn't implement"));
    passes(&layer, BAD);
    let refusal = call(&layer, "/", BAD);
    assert_eq!(summary(&refusal), "429 in 30");
    assert!(header(&refusal, "x-ratelimit-error").contains("pause_for"));
    assert_eq!(log.lock().unwrap().last().unwrap(), "clients anonymous failed");
}
