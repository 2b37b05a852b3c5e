//! Keeping out a client that has exceeded its limit.

use std::time::Duration;

use nextfree::middleware::{ClientKey, KeyBy, Rule, Tier};
use nextfree::{Bucket, Policy, Rate, Window};
use nextfree_support::*;

use crate::calls::*;
use crate::middleware::table;

const RATE: Rate = Rate::new(3, secs(15));

#[test]
fn retries_do_not_lengthen_a_lock_out() {
    let policies: [Policy; 3] =
        [Window::sliding(RATE).into(), Window::fixed(RATE).into(), Bucket::new(RATE, 3).into()];
    for policy in policies {
        let (keyed, clock) = table(policy);
        let layer = only(Rule::new("a", keyed, by_account()).lock_out(secs(20)));
        assert_eq!([GOOD; 3].map(|it| ask(&layer, it)), ["200"; 3]);
        for left in (2..=20).rev().step_by(2) {
            assert_eq!(ask(&layer, GOOD), format!("429 in {left}"), "{policy:?}");
            clock.advance(secs(2));
        }
        assert_eq!(ask(&layer, GOOD), "200", "{policy:?}");
    }
}

#[test]
fn a_client_that_waits_as_it_is_told_gets_in_under_every_policy() {
    let slow = [Window::sliding(RATE).into(), Bucket::new(RATE, 1).into()];
    for policy in every_policy().into_iter().chain(slow) {
        let (keyed, clock) = table(policy);
        let layer = only(Rule::new("a", keyed, by_account()).lock_out(secs(2)));
        for _ in 0..3 {
            assert!(passes(&layer, GOOD) > 0, "{policy:?}");
            clock.advance(secs(header(&call(&layer, "/", GOOD), "retry-after").parse().unwrap()));
        }
    }
}

#[test]
fn a_lock_out_without_an_end_names_no_time() {
    let rule = Rule::new("a", table(bucket(1, 1)).0, by_account()).lock_out(Duration::MAX);
    let layer = only(rule);
    assert_eq!([GOOD; 3].map(|it| ask(&layer, it)), ["200", "429", "429"]);
}

#[test]
fn a_refusal_by_the_cap_locks_nobody_out_and_a_lock_out_spares_the_cap() {
    let (cap, clock) = on_manual_clock(bucket(1, 2));
    let layer =
        only(Rule::new("a", table(bucket(1, 2)).0, by_account()).lock_out(secs(20))).global(cap);
    let [ada, bob]: [Headers; 2] = [&[("account", "ada")], &[("account", "bob")]];
    assert_eq!(
        [ada, ada, bob, ada].map(|it| ask(&layer, it)),
        ["200", "200", "429 in 1", "429 in 20"]
    );
    clock.advance(secs(2));
    assert_eq!([ada, bob].map(|it| passes(&layer, it)), [0, 2]);
}

#[test]
fn a_lock_out_stays_in_its_tier_but_follows_a_client_to_another_plan() {
    let pro: Headers = &[("pro", "1")];
    let rule = || Rule::new("a", table(bucket(1, 1)).0, KeyBy::nothing()).lock_out(secs(20));
    let tier = Tier::from(table(bucket(1, 4)).0);
    let tiers = only(rule()).tier(move |it| it.headers.contains_key("pro").then(|| tier.clone()));
    assert_eq!(passes(&tiers, pro), 4);
    assert_eq!([pro, GOOD].map(|it| ask(&tiers, it)), ["429 in 20", "200"]);

    let plans = only(
        rule().policy(|it| it.headers.contains_key("pro").then(|| Window::sliding(RATE).into())),
    );
    assert_eq!(passes(&plans, GOOD), 1);
    assert_eq!(ask(&plans, pro), "429 in 20");
}

#[test]
fn a_login_counts_failures_is_cleared_by_success_and_then_locks_out() {
    let (keyed, clock) = table(Window::sliding(RATE));
    let rule = Rule::new("login", keyed, by_account());
    let layer = only(rule.count_if(failed).reset_if(succeeded).lock_out(secs(60)));
    assert_eq!(
        [BAD, BAD, GOOD, BAD, BAD].map(|it| ask(&layer, it)),
        ["401", "401", "200", "401", "401"]
    );
    assert_eq!(passes(&layer, &[("status", "500")]), 50);
    assert_eq!([BAD, GOOD].map(|it| ask(&layer, it)), ["401", "429 in 60"]);
    clock.advance(secs(60));
    assert_eq!(passes(&layer, BAD), 3);
}

#[test]
fn requests_in_flight_lock_nobody_out_until_they_have_counted() {
    for (headers, status, then) in [(GOOD, "200", "200"), (BAD, "401", "429 in 60")] {
        let rule = Rule::new("login", table(Window::sliding(RATE)).0, by_account());
        let layer = only(rule.reset_if(succeeded).lock_out(secs(60)));
        let together = [headers; 4].map(|it| start(&layer, it));
        assert_eq!(together.map(|finish| finish()), [status, status, status, "429 in 1"]);
        assert_eq!(ask(&layer, GOOD), then);
    }
}

#[test]
fn a_short_lock_out_lasts_until_the_limit_has_room_so_that_no_retry_starts_another() {
    let (keyed, clock) = table(Bucket::new(Rate::new(1, secs(15)), 1));
    let layer = only(Rule::new("a", keyed, by_account()).lock_out(secs(4)));
    for (wait, answer) in [(0, "200"), (0, "429 in 15"), (14, "429 in 1"), (1, "200")] {
        clock.advance(secs(wait));
        assert_eq!(ask(&layer, GOOD), answer);
    }
}

#[test]
fn a_success_in_flight_lifts_no_ban() {
    let rule = Rule::new("a", table(bucket(1, 5)).0, by_account()).reset_if(succeeded);
    let (layer, ada): (_, Headers) = (only(rule.clone()), &[("account", "ada")]);
    let slow = start(&layer, ada);
    futures::executor::block_on(rule.client("ada").pause_for(secs(600))).unwrap();
    assert_eq!([slow(), ask(&layer, ada)], ["200", "429 in 600"]);
}

#[test]
fn a_refund_from_before_a_reset_frees_no_later_failure() {
    let rule = Rule::new("a", table(Window::sliding(RATE)).0, by_account());
    let layer = only(rule.count_if(failed).reset_if(succeeded));
    let slow = [(); 2].map(|()| start(&layer, &[("status", "500")]));
    assert_eq!([GOOD, BAD, BAD, BAD].map(|it| ask(&layer, it)), ["200", "401", "401", "401"]);
    assert_eq!(slow.map(|it| it()), ["500"; 2]);
    assert_eq!(ask(&layer, BAD), "429 in 15");
}

#[test]
fn estimates_in_flight_lock_nobody_out() {
    let rule = Rule::new("a", table(bucket(1, 100)).0, by_account()).cost(|_| 50);
    let layer = only(rule.settle(used).lock_out(secs(600)));
    let slow = [(); 2].map(|()| start(&layer, &[("used", "1")]));
    assert_eq!(ask(&layer, GOOD), "429 in 1");
    assert_eq!(slow.map(|it| it()), ["200"; 2]);
    assert_eq!(ask(&layer, GOOD), "200");
}

#[test]
fn an_inner_refusal_in_grpc_form_is_no_success() {
    use tower::{Layer, ServiceExt};

    let rule = Rule::new("a", table(Window::sliding(RATE)).0, by_account()).reset_if(succeeded);
    let (outer, inner) =
        (only(rule), only(Rule::new("b", table(bucket(1, 1)).0, by_account())).weight(|_| 2));
    let service = outer.layer(inner.grpc().layer(tower::service_fn(echo)));
    let grpc = || service.clone().oneshot(request("/", &[("content-type", "application/grpc")]));
    let statuses = [(); 4].map(|()| futures::executor::block_on(grpc()).unwrap().status());
    assert_eq!(statuses, [200, 200, 200, 429]);
}

#[test]
fn a_success_clears_the_count_under_every_policy_whenever_a_ban_lands() {
    for policy in every_policy() {
        let (keyed, _) = table(policy);
        let rule = Rule::new("a", keyed.clone(), KeyBy::nothing());
        let (layer, key) = (only(rule.reset_if(succeeded)), keyed.key(&ClientKey::ANONYMOUS));
        let (slow, others) = (start(&layer, GOOD), passes(&layer, BAD));
        key.pause_for(secs(600));
        assert_eq!([slow(), ask(&layer, GOOD)], ["200", "429 in 600"]);
        key.resume();
        assert_eq!(passes(&layer, BAD), (others + 1).min(50), "{policy:?}");
    }
}
