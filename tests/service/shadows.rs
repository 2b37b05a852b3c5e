//! A rule in shadow mode predicts what enforcing it does.

use nextfree::middleware::{KeyBy, Rule};
use nextfree::{Rate, Window};
use nextfree_support::*;

use crate::calls::*;
use crate::middleware::table;

/// For each request of one fixed stream, whether it is or would be refused.
fn refusals(build: fn(Rule) -> Rule, is_shadow: bool) -> Vec<bool> {
    let (keyed, clock) = table(Window::sliding(Rate::new(3, secs(15))));
    let rule = build(Rule::new("new", keyed, KeyBy::nothing()));
    let (layer, log) = logging(only(if is_shadow { rule.shadow() } else { rule }));
    for at in 0..300 {
        clock.advance(millis(at * 7 % 5 * 600));
        let status = ["401", "401", "500", "401", "401", "401", "200"][at as usize % 7];
        ask(&layer, &[("status", status), ("used", &(at % 3).to_string())]);
    }
    log.lock().unwrap().iter().map(|line| line.contains("refuse")).collect()
}

#[test]
fn it_reports_the_very_requests_that_enforcing_refuses() {
    let rules: [fn(Rule) -> Rule; 6] = [
        |it| it,
        |it| it.lock_out(secs(20)),
        |it| it.count_if(failed),
        |it| it.reset_if(succeeded),
        |it| it.settle(used),
        |it| it.lock_out(secs(20)).count_if(failed).reset_if(succeeded).settle(used),
    ];
    for (at, build) in rules.into_iter().enumerate() {
        let enforced = refusals(build, false);
        assert!(enforced.contains(&true) && enforced.contains(&false));
        assert_eq!(refusals(build, true), enforced, "rule {at}");
    }
}

#[test]
fn its_lock_out_is_reported_and_keeps_nobody_out() {
    let (keyed, clock) = table(bucket(1, 1));
    let (layer, log) =
        logging(only(Rule::new("new", keyed, by_account()).lock_out(secs(20)).shadow()));
    for wait in [0, 0, 19, 1] {
        clock.advance(secs(wait));
        assert_eq!(ask(&layer, GOOD), "200");
    }
    let lines = log.lock().unwrap().join(" ").replace("new anonymous ", "");
    assert_eq!(lines, "granted would_refuse would_refuse granted");
}

#[test]
fn on_the_table_of_an_enforced_rule_it_keeps_a_count_of_its_own() {
    for is_apart in [false, true] {
        let rule = Rule::new("old", table(bucket(1, 5)).0, by_account());
        let shadow = rule.clone().policy(|_| Some(bucket(1, 2).into())).lock_out(secs(20)).shadow();
        let (layer, log) = logging(only(shadow));
        if is_apart {
            assert_eq!([passes(&layer, GOOD), passes(&only(rule), GOOD)], [50, 5]);
        } else {
            assert_eq!(passes(&layer.rule(rule), GOOD), 5);
        }
        let log = log.lock().unwrap();
        assert_eq!(log.iter().filter(|it| *it == "old anonymous would_refuse").count(), 48);
    }
}

#[test]
fn on_an_enforced_cap_it_fails_and_charges_nothing() {
    let cap = std::sync::Arc::new(on_manual_clock(bucket(1, 6)).0);
    let shadow = Rule::global("new", nextfree::All::new([cap.clone()])).shadow();
    let (layer, log) = logging(only(shadow).global(cap));
    assert_eq!(passes(&layer, GOOD), 6);
    assert_eq!(log.lock().unwrap()[0], "new anonymous failed");
}

#[test]
fn two_on_one_table_count_a_request_once() {
    let keyed = table(bucket(1, 6)).0;
    let shadow = |name| Rule::new(name, keyed.clone(), KeyBy::nothing()).shadow();
    let (layer, log) = logging(only(shadow("a")).rule(shadow("b")));
    for _ in 0..6 {
        ask(&layer, GOOD);
    }
    assert!(log.lock().unwrap().iter().all(|it| it.ends_with("granted")), "{log:?}");
    ask(&layer, GOOD);
    assert_eq!(log.lock().unwrap()[12], "a anonymous would_refuse");
}
