//! What a store makes of a server's errors, and of the ways to reach one.

use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use futures::future::select;
use nextfree::redis::{All, Connector, Fallback};
use nextfree_support::proxy::refusing_scripts;
use nextfree_support::secs;
use nextfree_support::server::Server;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::setup::assert_mistake;
use crate::{PATIENT, connect, daily, granted, patient, until};

fn is_decision(keys: &[Vec<u8>]) -> bool {
    !keys[0].ends_with(b":replicas") && !keys[0].ends_with(b":probe")
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn keys_that_are_refused_together_are_charged_apart() {
    let server = Server::start();
    // The error, the fewest keys that get it and how often, and the trips of the first and second call.
    for (error, fewest, times, trips) in [
        ("CROSSSLOT no", 2, u64::MAX, [3, 2]),
        ("TRYAGAIN later", 2, u64::MAX, [3, 3]),
        ("TRYAGAIN later", 2, 2, [1, 1]),
        ("TRYAGAIN later", 1, 8, [3, 1]),
    ] {
        server.run::<()>("FLUSHALL");
        let refused = AtomicU64::new(0);
        let url = refusing_scripts(&server, move |keys| {
            (is_decision(keys) && keys.len() >= fewest && refused.fetch_add(1, Relaxed) < times)
                .then_some(error)
        });
        let connector = Connector::server(url).deadline(PATIENT).fallback(Fallback::Refuse);
        let store = connector.connect().await.unwrap();
        let [a, b] = ["a", "b"].map(|name| store.limiter(name, daily(10)).unwrap());
        let both = All::new([a.times(1), b.times(2)]);
        for expected in trips {
            let before = store.round_trips();
            timeout(secs(5), both.try_acquire(1)).await.unwrap().unwrap();
            assert_eq!(store.round_trips() - before, expected, "{error}, {times} times");
        }
        assert_eq!((a.available().await, b.available().await, store.outage()), (8, 6, None));
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn an_error_is_named_at_connect_and_at_a_call() {
    let server = Server::start();
    let moved: &str = format!("MOVED 1 127.0.0.1:{}", server.port).leak();
    for (error, words) in [(moved, "Connector::cluster"), ("READONLY no", "read-only replica")] {
        let url = refusing_scripts(&server, move |_| Some(error));
        assert_mistake(Connector::server(url), words).await;
    }
    for (error, words) in [
        (moved, "Connector::cluster"),
        ("LOADING wait", "answered LOADING"),
        ("CROSSSLOT no", "answered CROSSSLOT"),
    ] {
        let url = refusing_scripts(&server, move |keys| is_decision(keys).then_some(error));
        let store = Connector::server(url).deadline(PATIENT).connect().await.unwrap();
        let limiter = store.limiter("api", daily(10)).unwrap();
        let shown = timeout(secs(5), limiter.reset()).await.unwrap().unwrap_err().to_string();
        assert!(shown.contains(words), "{shown}");
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_trip_has_up_to_64_keys_but_one_if_the_server_may_be_a_proxy() {
    let (server, proxy) = (Server::start(), Server::with_options("--rename-command HELLO hidden"));
    for (connector, members, trips) in [
        (patient(&server), 64, 1),
        (patient(&server), 65, 2),
        (patient(&proxy).prefix("{tag}"), 3, 3),
    ] {
        let store = connector.connect().await.unwrap();
        let keyed = store.keyed("api", daily(10)).unwrap();
        All::new((0..members).map(|it: u8| keyed.key([it]))).try_acquire(1).await.unwrap();
        assert_eq!(store.round_trips(), trips, "{members}");
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_node_without_a_name_is_reached_at_the_urls_host() {
    let node = Server::cluster_node();
    node.run::<()>("CONFIG SET cluster-preferred-endpoint-type unknown-endpoint");
    node.run::<()>("CLUSTER ADDSLOTSRANGE 0 16383");
    for (announced, expected) in [(None, "seed.invalid"), (Some("node.invalid"), "node.invalid")] {
        if let Some(name) = announced {
            node.run::<()>(&format!("CONFIG SET cluster-announce-hostname {name}"));
            node.run::<()>("CONFIG SET cluster-preferred-endpoint-type hostname");
        }
        let (asked, port) = (Arc::new(Mutex::new(Vec::new())), node.port);
        let noted = Arc::clone(&asked);
        let connector = Connector::cluster(["redis://seed.invalid:7"]).stream(move |host, at| {
            noted.lock().unwrap().push((host, at));
            TcpStream::connect(("127.0.0.1", port))
        });
        // A new cluster serves nothing for two seconds, so this doesn't wait for the store.
        let is_dialed = until(|| asked.lock().unwrap().iter().any(|it| it.1 == port));
        select(pin!(connector.connect()), pin!(is_dialed)).await;
        let asked = asked.lock().unwrap();
        assert_eq!(asked.iter().find(|it| it.1 == port).unwrap().0, expected);
    }
}

#[cfg(unix)]
#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_unix_socket_and_the_longest_prefix_work() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("socket").display().to_string();
    let server = Server::start_with(|| vec!["--unixsocket".into(), path.clone()]);
    let connector = Connector::server(format!("unix://{path}")).prefix("p".repeat(128));
    let store = connector.deadline(PATIENT).connect().await.unwrap();
    assert_eq!(granted(&store.limiter("api", daily(3)).unwrap(), 4).await, 3);
    assert_eq!(server.states(), ["p".repeat(128) + "api"]);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_masters_url_is_checked_and_names_stay_taken_among_many() {
    let server = Server::start();
    let connector = Connector::sentinel([server.url()], "main").master_url("hunter2");
    assert_mistake(connector, "like redis://").await;

    let store = connect(&server).await;
    let open = |name: u8, capacity| store.limiter(&name.to_string(), daily(capacity));
    let _in_use = Vec::from_iter((0..9).map(|name| open(name, 1).unwrap()));
    assert!((0..9).all(|name| open(name, 2).is_err()));
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_replica_is_not_used_even_if_it_takes_writes() {
    let master = Server::start();
    let options = format!("--replicaof 127.0.0.1 {} --replica-read-only no", master.port);
    let replica = Server::with_options(&options);
    assert_mistake(Connector::server(replica.url()), "that of a master").await;
    let sentinels = [&replica, &master].map(|server| {
        let sentinel = Server::with_options("--sentinel");
        sentinel.run::<()>(&format!("SENTINEL MONITOR main 127.0.0.1 {} 9", server.port));
        sentinel
    });
    let connector = Connector::sentinel(sentinels.iter().map(Server::url), "main");
    let store = connector.deadline(PATIENT).connect().await.unwrap();
    store.limiter("api", daily(10)).unwrap().try_acquire(1).await.unwrap();
    assert_eq!(master.states(), ["nextfree:api"]);
}
