//! Looking up and controlling one client of a rule.

use futures::executor::block_on;
use nextfree::middleware::{ClientAddress, KeyBy, Rule};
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
