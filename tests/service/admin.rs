//! Looking up and controlling one client of a rule.

use futures::executor::block_on;
use nextfree::middleware::{ClientAddress, ClientKey, KeyBy, Rule, Tier};
use nextfree_support::*;

use crate::calls::*;
use crate::middleware::table;

#[test]
fn a_name_finds_the_key_that_the_layer_counts() {
    let key = by_account().or(KeyBy::address(ClientAddress::behind_unix_socket()));
    let rule = Rule::new("a", table(bucket(1, 5)).0, key);
    let layer = only(rule.clone());
    for (header, name) in [
        (("account", "ada"), "ada"),
        (("x-forwarded-for", "192.0.2.1"), "::ffff:192.0.2.1"),
        (("x-forwarded-for", "2001:db8::1"), "2001:db8::2"),
    ] {
        let client = rule.client(name);
        ask(&layer, &[header]);
        assert_eq!(block_on(client.status()).available(), 4, "{name}");
        block_on(client.pause_for(secs(600))).unwrap();
        assert_eq!(ask(&layer, &[header]), "429 in 600");
        block_on(client.reset()).unwrap();
        assert_eq!(passes(&layer, &[header]), 5);
    }
}

#[test]
fn resume_ends_a_lock_out_and_keeps_the_count_under_the_clients_own_plan() {
    let (keyed, clock) = table(bucket(1, 2));
    let rule = Rule::new("a", keyed, by_account())
        .policy(|_| Some(bucket(1, 10).into()))
        .lock_out(secs(600));
    let (layer, ada, client) = (only(rule.clone()), &[("account", "ada")], rule.client("ada"));
    assert_eq!(passes(&layer, ada), 10);
    let status = block_on(client.status());
    assert_eq!((status.capacity(), status.paused_for()), (10, Some(secs(600))));
    block_on(client.resume()).unwrap();
    assert_eq!(block_on(client.status()).capacity(), 10);
    clock.advance(secs(3));
    assert_eq!(passes(&layer, ada), 3);
}

#[test]
fn a_cap_is_one_client_by_any_name() {
    let rule = Rule::global("cap", on_manual_clock(bucket(1, 5)).0);
    block_on(rule.client("anyone").pause_for(secs(9))).unwrap();
    assert_eq!(ask(&only(rule), GOOD), "429 in 9");
}

#[test]
fn a_client_is_found_by_what_the_hook_printed() {
    let address = [192, 0, 2, 1].into();
    let by_custom =
        KeyBy::custom(move |it| it.headers.get("ip").map(|_| ClientKey::address(address)));
    let like_a_digest = "0123456789abcdef0123456789abcdef";
    for headers in [&[("account", "ada")], &[("account", like_a_digest)], &[("ip", "1")], GOOD] {
        let rule = Rule::new("a", table(bucket(1, 5)).0, by_account().or(by_custom.clone()));
        let (layer, log) = logging(only(rule.clone()));
        ask(&layer, headers);
        let printed = log.lock().unwrap()[0].split(' ').nth(1).unwrap().to_owned();
        let name = headers.iter().filter(|it| it.0 == "account").map(|it| it.1);
        for client in name.chain([&*printed]).map(|it| rule.client(it)) {
            assert_eq!(block_on(client.status()).available(), 4, "{printed}");
            block_on(client.pause_for(secs(600))).unwrap();
            assert_eq!(ask(&layer, headers), "429 in 600");
            block_on(client.resume()).unwrap();
        }
    }
}

#[test]
fn an_admin_is_told_of_tiers_that_only_the_layer_knows() {
    let rule = Rule::new("a", table(bucket(1, 5)).0, by_account());
    let (client, pro) = (rule.client("ada"), Tier::from(table(bucket(1, 9)).0));
    let _layer = only(rule).tier(move |_| Some(pro.clone()));
    let error = block_on(client.pause_for(secs(600))).unwrap_err();
    assert!(error.to_string().contains("Rule::tier"), "{error}");
}

#[test]
fn a_client_is_the_same_in_every_tier() {
    let rule = Rule::new("a", table(bucket(1, 5)).0, by_account())
        .tier(table(bucket(1, 9)).0, |it| it.headers.contains_key("pro"))
        .tier(table(bucket(1, 7)).0, |it| it.headers.len() > 1);
    let (client, layer, ada) = (rule.client("ada"), only(rule), ("account", "ada"));
    let tiers: [Headers; 3] = [&[ada], &[ada, ("pro", "1")], &[ada, ("other", "1")]];
    block_on(client.pause_for(secs(600))).unwrap();
    assert_eq!(tiers.map(|it| ask(&layer, it)), ["429 in 600"; 3]);
    block_on(client.resume()).unwrap();
    ask(&layer, tiers[1]);
    assert_eq!(block_on(client.status()).available(), 8);
    block_on(client.reset()).unwrap();
    assert_eq!(tiers.map(|it| passes(&layer, it)), [5, 9, 7]);
}
