//! Caps that aren't a `Limiter`.

use std::sync::{Arc, Mutex};

use nextfree::middleware::{GlobalCap, RateLimitLayer, Rule};
use nextfree::{All, Denied, Limit, ManualClock, Sharded, Status};
use nextfree_support::*;

use crate::calls::*;
use crate::middleware::table;

/// Ten permits, which never come back by themselves.
struct Stock(Mutex<u64>);

impl Limit for Stock {
    fn try_acquire(&self, permits: u64) -> Result<(), Denied> {
        let mut left = self.0.lock().unwrap();
        *left = left.checked_sub(permits).ok_or(Denied::after(secs(7)))?;
        Ok(())
    }

    fn refund(&self, permits: u64) {
        *self.0.lock().unwrap() += permits;
    }

    fn status(&self) -> Status {
        Status::new(10, *self.0.lock().unwrap() as i64, secs(7))
    }
}

fn caps_of_ten() -> [GlobalCap; 2] {
    [
        Sharded::with_clock(bucket(1, 10), ManualClock::new()).unwrap().into(),
        Stock(10.into()).into(),
    ]
}

#[test]
fn a_cap_is_charged_with_the_client_or_not_at_all_in_either_order() {
    for (cap, is_first) in
        [true, false].into_iter().flat_map(|it| caps_of_ten().map(|cap| (cap, it)))
    {
        let mut rules =
            [Rule::new("client", table(bucket(1, 4)).0, by_account()), Rule::global("cap", cap)];
        rules.rotate_left(is_first.into());
        let layer = RateLimitLayer::with_rules(rules).with_headers();
        assert_eq!(["a", "b", "c"].map(|it| passes(&layer, &[("account", it)])), [4, 4, 2]);
        assert_eq!(header(&call(&layer, "/", GOOD), "x-ratelimit-limit"), "10");
    }
}

#[test]
fn a_cap_is_corrected_by_the_response() {
    for cap in caps_of_ten() {
        let layer = only(Rule::global("cap", cap).cost(|_| 2).count_if(failed).settle(used));
        assert_eq!(passes(&layer, GOOD), 50);
        ask(&layer, &[("status", "401"), ("used", "5")]);
        ask(&layer, &[("status", "401"), ("used", "1")]);
        assert_eq!(passes(&layer, BAD), 2);
    }
}

#[test]
fn a_limit_that_two_rules_name_is_charged_once() {
    let cap = Arc::new(on_manual_clock(bucket(1, 10)).0);
    let rules = [1, 2].map(|cost| Rule::global("cap", cap.clone()).cost(move |_| cost));
    assert_eq!(passes(&RateLimitLayer::with_rules(rules), GOOD), 5);
}

#[test]
fn only_a_cap_of_a_known_type_can_be_reconfigured() {
    let [sharded, own] = caps_of_ten();
    sharded.reconfigure(bucket(1, 3)).unwrap();
    assert_eq!(sharded.policy(), bucket(1, 3).into());
    assert!(own.reconfigure(bucket(1, 3)).is_err());
}

#[test]
fn a_control_reaches_every_member_that_has_it() {
    let limiter = Arc::new(on_manual_clock(bucket(1, 10)).0);
    let rule = Rule::global("cap", All::new((Stock(10.into()), limiter.clone())));
    futures::executor::block_on(rule.client("").pause_for(secs(9))).unwrap_err();
    assert_eq!(limiter.status().paused_for(), Some(secs(9)));
}

#[test]
fn a_lock_out_that_a_cap_lacks_is_reported_and_not_promised() {
    let (layer, log) = logging(only(Rule::global("cap", Stock(0.into())).lock_out(secs(600))));
    let response = call(&layer, "/", GOOD);
    assert_eq!(summary(&response), "429 in 7");
    assert!(header(&response, "x-ratelimit-error").contains("pause_for"));
    assert_eq!(*log.lock().unwrap(), ["cap anonymous refused", "cap anonymous failed"]);
}

#[test]
fn a_success_clears_any_cap() {
    for cap in caps_of_ten() {
        let layer = only(Rule::global("cap", cap).reset_if(succeeded));
        assert_eq!([BAD, BAD, GOOD].map(|it| ask(&layer, it)), ["401", "401", "200"]);
        assert_eq!(passes(&layer, BAD), 10);
    }
}

#[tokio::test]
async fn a_limit_that_two_rules_name_pays_the_larger_cost_in_either_order() {
    use tower::{Layer, ServiceExt};

    for costs in [[1, 3], [3, 1]] {
        let limiter = Arc::new(on_manual_clock(bucket(1, 10)).0);
        let rule = |cost| Rule::global("cap", nextfree::Times::new(Arc::clone(&limiter), cost));
        let app = RateLimitLayer::with_rules(costs.map(rule)).layer(axum::Router::new());
        app.oneshot(http::Request::new(String::new())).await.unwrap();
        assert_eq!(limiter.available(), 7);
    }
}
