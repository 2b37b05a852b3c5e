//! Rules that correct a charge by the response.

use nextfree::middleware::{ClientKey, KeyBy, Rule, Tier};
use nextfree::{Bucket, Policy, Rate, Window};
use nextfree_support::*;

use crate::calls::*;
use crate::middleware::table;

#[test]
fn good_requests_that_arrive_together_are_not_sent_away_for_an_hour() {
    let (keyed, _) = table(Window::sliding(Rate::per_hour(5)));
    let layer = only(Rule::new("login", keyed, by_account()).count_if(failed));
    let answers = [GOOD; 20].map(|it| start(&layer, it)).map(|finish| finish());
    assert_eq!(answers[..], [&["200"; 5][..], &["429 in 1"; 15]].concat());

    // Those that are dropped stay charged, and are no longer in flight.
    drop([GOOD; 5].map(|it| start(&layer, it)));
    let wait: u64 = header(&call(&layer, "/", GOOD), "retry-after").parse().unwrap();
    assert!(wait >= 3_600, "{wait}");
}

#[test]
fn a_response_that_cost_more_than_the_limit_closes_it_for_a_period_at_most() {
    let rate = Rate::per_minute(1_000);
    let policies: [Policy; 3] =
        [Bucket::new(rate, 1_000).into(), Window::fixed(rate).into(), Window::sliding(rate).into()];
    for policy in policies {
        let (keyed, clock) = table(policy);
        let layer = only(Rule::new("tokens", keyed, by_account()).settle(used));
        assert_eq!(ask(&layer, &[("used", "1200")]), "200");
        let wait = header(&call(&layer, "/", GOOD), "retry-after").parse().unwrap();
        assert!((1..=60).contains(&wait), "{wait} {policy:?}");
        clock.advance(secs(wait));
        assert_eq!(ask(&layer, GOOD), "200", "{policy:?}");
    }
}

#[test]
fn a_reset_comes_before_count_if_and_that_before_settle() {
    let cases: [(Headers, _); 5] = [
        (&[("status", "401"), ("used", "7")], 11),
        (&[("status", "401"), ("used", "1")], 17),
        (&[("status", "401")], 16),
        (&[("status", "500"), ("used", "7")], 18),
        (&[("status", "200"), ("used", "7")], 20),
    ];
    for (headers, left) in cases {
        let (keyed, _) = table(bucket(1, 20));
        let rule = Rule::new("a", keyed.clone(), KeyBy::nothing()).cost(|_| 2);
        let key = ClientKey::ANONYMOUS;
        let layer = only(rule.settle(used).count_if(failed).reset_if(succeeded));
        ask(&layer, BAD);
        ask(&layer, headers);
        assert_eq!(keyed.key(&key).available(), left, "{headers:?}");
    }
}

#[test]
fn a_correction_goes_to_the_tier_that_was_charged_and_to_no_other_rule() {
    let ((free, _), (pro, _)) = (table(bucket(1, 9)), table(bucket(1, 9)));
    let (tier, cap) =
        (Tier::from(pro.clone()), std::sync::Arc::new(on_manual_clock(bucket(1, 9)).0));
    let rule = Rule::new("a", free.clone(), KeyBy::nothing()).settle(used).reset_if(succeeded);
    let key = ClientKey::ANONYMOUS;
    let layer = only(rule)
        .global(cap.clone())
        .tier(move |it| it.headers.contains_key("pro").then(|| tier.clone()));
    let left = || [free.key(&key).available(), pro.key(&key).available(), cap.available()];
    ask(&layer, BAD);
    ask(&layer, &[("pro", "1"), ("status", "401"), ("used", "5")]);
    assert_eq!(left(), [8, 4, 7]);
    ask(&layer, &[("pro", "1")]);
    assert_eq!(left(), [8, 9, 6]);
}

#[test]
fn a_debt_from_a_response_starts_a_lock_out_at_the_next_request() {
    let rule = Rule::new("a", table(bucket(1, 5)).0, by_account()).settle(used).lock_out(secs(20));
    let layer = only(rule);
    assert_eq!([&[("used", "8")], GOOD].map(|it| ask(&layer, it)), ["200", "429 in 20"]);
}

#[test]
fn a_request_that_is_priced_only_by_its_response_is_still_limited() {
    let rule = Rule::new("a", table(bucket(1, 10)).0, by_account()).cost(|_| 0).settle(used);
    assert_eq!([GOOD, &[("used", "4")]].map(|it| passes(&only(rule.clone()), it)), [50, 3]);
}
