//! What the layers ask of their limits, and what they say in unusual states.

use std::convert::Infallible;
use std::future::{Ready, poll_fn};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use http::Response;
use nextfree::middleware::{
    AsyncLimit, Caller, GlobalCap, KeyBy, PaceLayer, RateLimitLayer, Rule, Tier,
};
use nextfree::{
    Bucket, Bursty, Denied, Feedback, Limit, Limiter, ManualClock, Policy, Rate, Shares, Status,
};
use nextfree_support::*;
use tower::limit::ConcurrencyLimit;
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};

use crate::calls::*;
use crate::middleware::table;

/// A limit, local or in a database, that always seems to have permits and notes what it is asked.
#[derive(Clone, Default)]
struct Witness {
    asked: Arc<Mutex<Vec<String>>>,
    refuses: bool,
}

impl Witness {
    fn refusing() -> Self {
        Self { refuses: true, ..Self::default() }
    }

    fn answer(&self, question: String) -> Result<(), Denied> {
        self.asked.lock().unwrap().push(question);
        if self.refuses { Err(Denied::after(secs(30))) } else { Ok(()) }
    }

    fn asked(&self) -> Vec<String> {
        std::mem::take(&mut self.asked.lock().unwrap())
    }

    fn in_database(&self) -> Rule {
        Rule::new("database", Tier::shared(self.clone()), KeyBy::nothing())
    }
}

impl Limit for Witness {
    fn try_acquire(&self, permits: u64) -> Result<(), Denied> {
        self.answer(format!("try {permits}"))
    }

    fn refund(&self, permits: u64) {
        _ = self.answer(format!("refund {permits}"));
    }

    fn status(&self) -> Status {
        Status::new(5, 5, Duration::ZERO)
    }
}

impl AsyncLimit for Witness {
    type Receipt = ();

    async fn try_acquire(&self, caller: Caller, _: u64) -> Result<(), Denied> {
        self.answer(format!("try {}", caller.key))
    }

    async fn acquire(&self, _: Caller, _: u64, _: Option<Duration>) -> Result<(), Denied> {
        self.answer("wait".into())
    }

    async fn settle(&self, _: Caller, (): (), _: u64) {}

    async fn status(&self, _: Caller) -> Status {
        _ = self.answer("status".into());
        Status::new(5, 0, secs(30))
    }

    /// It takes a second poll, as a trip would.
    async fn pause_for(&self, _: Caller, _: Duration) -> Result<(), BoxError> {
        let mut is_back = false;
        poll_fn(|cx| {
            cx.waker().wake_by_ref();
            if std::mem::replace(&mut is_back, true) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        _ = self.answer("pause".into());
        Ok(())
    }

    fn policy(&self) -> Option<Policy> {
        Some(Bucket::new(Rate::per_minute(5), 5).into())
    }
}

fn rule(name: &str, policy: impl Into<Policy>) -> Rule {
    Rule::new(name, table(policy).0, KeyBy::nothing())
}

fn limiter(policy: impl Into<Policy>) -> Arc<Limiter> {
    Arc::new(on_manual_clock(policy).0)
}

#[test]
fn a_database_is_only_tried_and_its_shadows_come_last_under_keys_of_their_own() {
    let database = Witness::default();
    let cap = Rule::global("cap", GlobalCap::shared(database.clone()));
    assert_eq!(ask(&only(database.in_database().shadow()).rule(cap), GOOD), "200");
    assert_eq!(database.asked(), ["try anonymous", "try shadow:anonymous"]);
}

#[test]
fn a_database_is_asked_how_it_stands_only_for_headers() {
    let database = Witness::refusing();
    let layer = only(database.in_database());
    assert_eq!(ask(&layer, GOOD), "429 in 30");
    assert_eq!(database.asked(), ["try anonymous"]);
    let response = call(&layer.with_ietf_headers(), "/", GOOD);
    assert_eq!(database.asked(), ["try anonymous", "status"]);
    assert_eq!(header(&response, "ratelimit-policy"), r#""database";q=5;w=60"#);
}

#[test]
fn a_shadows_lock_out_reaches_its_database_though_the_request_passes() {
    let database = Witness::refusing();
    assert_eq!(ask(&only(database.in_database().lock_out(secs(60)).shadow()), GOOD), "200");
    assert_eq!(database.asked(), ["try shadow:anonymous", "pause"]);
}

#[test]
fn no_limit_is_charged_for_a_request_that_a_later_one_is_known_to_refuse() {
    let (first, spent) = (Witness::default(), limiter(bucket(1, 1)));
    spent.try_acquire(1).unwrap();
    let layer = only(Rule::global("first", first.clone())).rule(Rule::global("spent", spent));
    assert_eq!(ask(&layer, GOOD), "429 in 1");
    assert_eq!(first.asked(), [""; 0]);
}

#[test]
fn a_charge_is_undone_if_a_later_limit_refuses_after_all() {
    let first = limiter(bucket(1, 5));
    let layer = only(Rule::global("first", Arc::clone(&first)).cost(|_| 2))
        .rule(Rule::global("second", Witness::refusing()));
    assert_eq!(ask(&layer, GOOD), "429 in 30");
    assert_eq!(first.available(), 5);
}

#[test]
fn a_shadow_cap_on_a_limit_of_its_own_is_charged() {
    let shadow = limiter(bucket(1, 5));
    let layer = only(Rule::global("enforced", limiter(bucket(1, 5))))
        .rule(Rule::global("shadow", Arc::clone(&shadow)).shadow());
    assert_eq!(ask(&layer, GOOD), "200");
    assert_eq!(shadow.available(), 4);
}

#[test]
fn of_two_rules_that_tie_the_first_speaks() {
    let shared = limiter(bucket(1, 1));
    let rules = ["first", "second"].map(|name| Rule::global(name, Arc::clone(&shared)));
    let (layer, log) = logging(RateLimitLayer::with_rules(rules));
    shared.try_acquire(1).unwrap();
    assert_eq!(ask(&layer, GOOD), "429 in 1");
    assert_eq!(*log.lock().unwrap(), ["first anonymous refused"]);

    // Each has 4 left, and is full in a second.
    let layer = only(rule("first", bucket(1, 5))).rule(rule("second", bucket(2, 6)).cost(|_| 2));
    assert_eq!(header(&call(&layer.with_headers(), "/", GOOD), "x-ratelimit-limit"), "5");
}

#[test]
fn one_permit_is_never_too_large() {
    let unbursty = Bursty::new(Rate::per_second(1)).max_burst(Duration::ZERO);
    assert_eq!(passes(&only(rule("even", unbursty)), GOOD), 1);
}

#[test]
fn a_request_in_flight_does_not_shorten_the_wait_under_a_plain_rule() {
    let layer = only(rule("plain", Bucket::new(Rate::per_minute(1), 1)))
        .rule(rule("late", bucket(1, 5)).count_if(failed));
    let first = start(&layer, GOOD);
    assert_eq!(ask(&layer, GOOD), "429 in 60");
    assert_eq!(first(), "200");
}

#[test]
fn a_response_gets_no_headers_unasked() {
    assert!(call(&only(rule("a", bucket(1, 5))), "/", GOOD).headers().is_empty());
}

#[test]
fn only_a_503_with_a_retry_time_says_that_nothing_is_left() {
    let (unavailable, retry) = (("status", "503"), ("retry-after", "9"));
    for (headers, left) in
        [(&[unavailable, retry][..], "0"), (&[unavailable], "4"), (&[retry], "4")]
    {
        let response = call(&only(rule("a", bucket(1, 5))).with_headers(), "/", headers);
        assert_eq!(header(&response, "x-ratelimit-remaining"), left, "{headers:?}");
    }
}

#[test]
fn the_ietf_policy_is_in_whole_steps_if_stepped_and_has_no_window_if_closed() {
    let stepped = |capacity| Bucket::new(Rate::new(10, secs(2)), capacity).stepped().into();
    for (policy, expected) in
        [(stepped(4), "q=4;w=2"), (stepped(15), "q=20;w=4"), (Policy::Closed, "q=0")]
    {
        let picked = rule("a", bucket(1, 5)).policy(move |_| Some(policy));
        let response = call(&only(picked).with_ietf_headers(), "/", GOOD);
        assert_eq!(header(&response, "ratelimit-policy"), format!(r#""a";{expected}"#));
    }
}

#[test]
fn a_free_request_during_a_stop_is_told_no_time() {
    let stopped = limiter(bucket(1, 5));
    Limiter::pause_for(&stopped, Duration::MAX);
    let layer = only(Rule::global("a", stopped).cost(|_| 0)).with_ietf_headers();
    assert_eq!(header(&call(&layer, "/", GOOD), "ratelimit"), r#""a";r=0"#);
}

#[test]
fn retry_after_counts_on_any_error_and_on_a_grpc_refusal() {
    let read = |status: u16, grpc_status, retry_after| {
        let response = Response::builder().status(status).header("grpc-status", grpc_status);
        Feedback::from_response(&response.header("retry-after", retry_after).body(()).unwrap())
    };
    assert_eq!(read(200, "0", "7"), Feedback::accepted());
    assert_eq!(read(200, "8", "7"), Feedback::throttled().retry_after(secs(7)));
    assert_eq!(read(403, "0", "7"), Feedback::accepted().retry_after(secs(7)));
}

#[test]
fn a_paced_request_lets_the_service_go_if_its_permits_have_gone_meanwhile() {
    let clock = ManualClock::still();
    let limiter = Arc::new(Limiter::with_clock(bucket(1, 1), &clock).unwrap());
    let inner = ConcurrencyLimit::new(service_fn(async |()| Ok::<_, Infallible>(())), 1);
    let busy = inner.clone().ready_oneshot().now_or_never().unwrap();
    let mut request = pin!(PaceLayer::new(Arc::clone(&limiter)).layer(inner.clone()).oneshot(()));
    assert!(request.as_mut().now_or_never().is_none());
    limiter.try_acquire(1).unwrap();
    drop(busy);
    assert!(request.as_mut().now_or_never().is_none());
    assert!(inner.ready_oneshot().now_or_never().is_some());
    clock.advance(secs(1));
    request.now_or_never().unwrap().unwrap();
}

#[test]
fn a_paced_request_above_the_capacity_keeps_the_service_that_it_has_waited_for() {
    let clock = ManualClock::still();
    let limiter = Arc::new(Limiter::with_clock(bucket(1, 1), &clock).unwrap());
    let inner = ConcurrencyLimit::new(service_fn(async |()| Ok::<_, Infallible>(())), 1);
    let busy = inner.clone().ready_oneshot().now_or_never().unwrap();
    let layer = PaceLayer::new(Arc::clone(&limiter)).cost(|(): &()| 2);
    let mut request = pin!(layer.layer(inner.clone()).oneshot(()));
    assert!(request.as_mut().now_or_never().is_none());
    clock.advance(secs(1));
    assert!(request.as_mut().now_or_never().is_none());
    drop(busy);
    assert!(request.as_mut().now_or_never().is_none());
    assert!(inner.ready_oneshot().now_or_never().is_none());
    clock.advance(secs(2));
    request.now_or_never().unwrap().unwrap();
}

#[test]
fn back_pressure_passes_on_the_failure_of_the_service_inside() {
    #[derive(Clone)]
    struct Broken;

    impl Service<()> for Broken {
        type Response = ();
        type Error = &'static str;
        type Future = Ready<Result<(), &'static str>>;

        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), &'static str>> {
            Poll::Ready(Err("broken"))
        }

        fn call(&mut self, (): ()) -> Self::Future {
            unreachable!("it is never ready")
        }
    }

    let service = PaceLayer::new(limiter(bucket(1, 5))).back_pressure().layer(Broken);
    let error = service.ready_oneshot().now_or_never().unwrap().err().unwrap();
    assert_eq!(error.to_string(), "broken");
}

#[test]
fn under_back_pressure_a_cost_that_can_never_be_had_fails() {
    let shares = Shares::with_clock(bucket(1, 5), [1], ManualClock::still()).unwrap();
    let layer = PaceLayer::new(shares.class(0).clone()).cost(|(): &()| 6).back_pressure();
    let service = layer.layer(service_fn(async |()| Ok::<_, Infallible>(())));
    let error = service.oneshot(()).now_or_never().unwrap().unwrap_err();
    assert_eq!(error.downcast::<Denied>().unwrap().retry_after(), None);
}

#[test]
fn debug_output_names_the_type_and_shows_no_key() {
    let pace = PaceLayer::new(limiter(bucket(1, 5)));
    for (part, text) in [
        ("Client {", format!("{:?}", rule("a", bucket(1, 5)).client("secret"))),
        ("Keyed {", format!("{:?}", Tier::from(table(bucket(1, 5)).0))),
        ("Limit { policy: Some(", format!("{:?}", GlobalCap::shared(Witness::default()))),
        ("PaceFuture {", format!("{:?}", pace.layer(service_fn(echo)).call(request("/", GOOD)))),
    ] {
        assert!(text.contains(part) && !text.contains("secret"), "{text}");
    }
}

#[cfg(feature = "redis")]
#[test]
fn a_borrowed_client_key_has_the_same_name_in_redis() {
    use nextfree::middleware::ClientKey;
    use nextfree::redis::KeyName;
    let key = ClientKey::named("a");
    assert_eq!(<&ClientKey as KeyName>::bytes(&&key), <ClientKey as KeyName>::bytes(&key));
}
