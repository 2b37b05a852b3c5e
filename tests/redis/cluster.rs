//! A cluster whose nodes die, freeze, hand over slots and fail over.

use nextfree::redis::{All, Connector, Fallback, Keyed, Store};
use nextfree_support::server::Server;
use nextfree_support::*;

use crate::setup::{assert_mistake, url_of};
use crate::{PATIENT, daily, granted, grants, recovery, until, until_available};

/// A key of `daily(4)` grants four tries on its node, and two without it.
async fn connect(nodes: &[Server]) -> (Store, Keyed) {
    let connector =
        Connector::cluster(nodes.iter().map(Server::url)).fallback(Fallback::Local(0.5));
    let store = connector.deadline(secs(2)).connect().await.unwrap();
    let keyed = store.keyed("{same}", daily(4)).unwrap();
    (store, keyed)
}

/// The healthy `nodes` hold exactly the keys that granted four, and the rest granted two.
async fn assert_only_others_fall_back(nodes: &[Server], keyed: &Keyed, round: &str) {
    let stored = || nodes.iter().flat_map(Server::states).count();
    let (before, grants) = (stored(), grants(keyed, round).await);
    let [shared, alone] = [4, 2].map(|count| grants.iter().filter(|&&it| it == count).count());
    assert_eq!((shared, shared + alone), (stored() - before, 30), "{grants:?}");
    assert!(shared > 10 && alone > 0, "{grants:?}");
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_node_that_is_dead_or_frozen_degrades_only_its_own_keys() {
    let mut nodes = Server::cluster();
    let (store, keyed) = connect(&nodes).await;
    assert_eq!(grants(&keyed, "healthy").await, [4; 30]);
    assert!(nodes.iter().all(|node| !node.states().is_empty()));
    nodes[1].run::<()>("SCRIPT FLUSH");
    assert_eq!((grants(&keyed, "flushed").await, store.is_degraded()), (vec![4; 30], false));

    for (round, stop, resume) in [
        ("dead", Server::kill as fn(&mut _), Server::restart as fn(&mut _)),
        ("frozen", |it: &mut Server| it.signal("STOP"), |it: &mut Server| it.signal("CONT")),
    ] {
        stop(&mut nodes[2]);
        assert_only_others_fall_back(&nodes[..2], &keyed, round).await;
        assert!(store.is_degraded());
        resume(&mut nodes[2]);
        recovery(&store).await;
        assert_eq!(grants(&keyed, &format!("after {round}")).await, [4; 30]);
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_node_that_is_frozen_from_the_start_degrades_only_its_own_keys() {
    let nodes = Server::cluster();
    nodes[0].signal("STOP");
    assert_only_others_fall_back(&nodes[1..], &connect(&nodes).await.1, "frozen").await;
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn slots_that_move_keep_their_balances() {
    let nodes = Server::cluster();
    let ((store, keyed), [from, to, _]) = (connect(&nodes).await, &nodes);
    let take_one_each = async |left| {
        for key in (0..100).map(|key: u8| keyed.key([key])) {
            assert_eq!(
                (granted(&key, 1).await, key.available().await, store.outage()),
                (1, left, None)
            );
        }
    };
    let [from_id, to_id] = [from, to].map(|node| node.run::<String>("CLUSTER MYID"));
    let set_slots = |node: &Server, state: &str, id: &str| {
        let mut commands = redis::pipe();
        (0..2_000).for_each(|slot| {
            _ = commands.cmd("CLUSTER").arg("SETSLOT").arg(slot).arg(state).arg(id)
        });
        commands.exec(&mut node.connection()).unwrap();
    };
    take_one_each(3).await;
    set_slots(to, "IMPORTING", &from_id);
    set_slots(from, "MIGRATING", &to_id);
    let mut moving = from.run::<Vec<String>>("KEYS *");
    moving.retain(|key| from.run::<u16>(&format!("CLUSTER KEYSLOT {key}")) < 2_000);
    assert!(moving.len() > 5);
    moving.iter().for_each(|key| from.run(&format!("MIGRATE 127.0.0.1 {} {key} 0 9000", to.port)));
    take_one_each(2).await;
    [to, from].iter().for_each(|node| set_slots(node, "NODE", &to_id));
    take_one_each(1).await;
    let trips = store.round_trips();
    take_one_each(0).await;
    assert_eq!(store.round_trips() - trips, 200);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_dead_masters_replica_takes_over_with_the_balances() {
    let (mut nodes, replica) = (Server::cluster(), Server::cluster_node());
    nodes.iter().for_each(|node| replica.meet(node));
    let id = nodes[0].run::<String>("CLUSTER MYID");
    replica.wait_for("CLUSTER NODES", &id);
    replica.run::<()>(&format!("CLUSTER REPLICATE {id}"));
    replica.wait_for("INFO replication", "master_link_status:up");
    nodes.iter().for_each(|node| node.wait_for("CLUSTER NODES", "slave"));
    let (store, keyed) = connect(&nodes[..1]).await;
    for key in 0..30 {
        keyed.key(format!("{{used}}{key}")).try_acquire(1).await.unwrap();
    }
    until(|| replica.states().len() == nodes[0].states().len()).await;

    nodes[0].kill();
    until(|| store.is_degraded()).await;
    replica.run::<()>("CLUSTER FAILOVER TAKEOVER");
    recovery(&store).await;
    assert_eq!((grants(&keyed, "used").await, store.outage()), (vec![3; 30], None));
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn credentials_are_checked_and_the_listed_permissions_are_enough() {
    let nodes = Server::cluster();
    let with = |password| {
        Connector::cluster(nodes.iter().map(|node| url_of("app", password, node))).deadline(PATIENT)
    };
    let allow = |rules| nodes.iter().for_each(|node| node.run(&format!("ACL SETUSER app {rules}")));
    allow("on >hunter2 ~nextfree:api* +ping +eval +evalsha +time +get +set");
    assert_mistake(with("hunter3"), "Redis credentials").await;
    assert_mistake(with("hunter2"), "Redis permissions").await;
    allow("+cluster|slots +asking");
    let keyed = with("hunter2").connect().await.unwrap().keyed("api", daily(4)).unwrap();
    assert_eq!(grants(&keyed, "allowed").await, [4; 30]);
    assert_eq!(nodes.iter().flat_map(Server::states).count(), 30);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn several_limits_are_all_or_none_and_one_trip_under_a_hash_tag() {
    let nodes = Server::cluster();
    for (prefix, trips) in [("{api}:", 1), ("spread:", 3)] {
        let store = Connector::cluster([nodes[0].url()])
            .prefix(prefix)
            .deadline(PATIENT)
            .connect()
            .await
            .unwrap();
        let [a, b, c] = ["a", "b", "c"].map(|name| store.limiter(name, daily(10)).unwrap());
        let all = All::new([a.times(1), b.times(2), c.times(6)]);
        assert_eq!([a.available().await, b.available().await, c.available().await], [10; 3]);
        let before = store.round_trips();
        assert_eq!((all.try_acquire(1).await, store.round_trips() - before), (Ok(()), trips));
        assert_eq!(all.try_acquire(1).await.unwrap_err().member(), Some(2));
        for (limiter, left) in [(a, 9), (b, 8), (c, 4)] {
            until_available(&limiter, left).await;
        }
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn several_limits_are_charged_while_their_slot_is_half_moved() {
    let nodes = Server::cluster();
    let connector = Connector::cluster([nodes[0].url()]).prefix("{api}:").deadline(PATIENT);
    let store = connector.connect().await.unwrap();
    let [a, b] = ["a", "b"].map(|name| store.limiter(name, daily(10)).unwrap());
    let all = All::new([a.times(1), b.times(2)]);
    all.try_acquire(1).await.unwrap();
    let at = nodes.iter().position(|node| !node.states().is_empty()).unwrap();
    let (from, to) = (&nodes[at], &nodes[(at + 1) % 3]);
    let [from_id, to_id] = [from, to].map(|node| node.run::<String>("CLUSTER MYID"));
    let slot = from.run::<u16>("CLUSTER KEYSLOT {api}");
    to.run::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {from_id}"));
    from.run::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {to_id}"));
    from.run::<()>(&format!("MIGRATE 127.0.0.1 {} {{api}}:a 0 9000", to.port));
    all.try_acquire(1).await.unwrap();
    assert_eq!((a.available().await, b.available().await, store.outage()), (8, 6, None));
    assert!([from, to].iter().any(|it| it.run::<String>("INFO errorstats").contains("TRYAGAIN")));
}
