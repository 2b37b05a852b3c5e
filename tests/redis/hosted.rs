//! Servers as they are hosted: behind proxies, with slots, tokens and tunnels.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use nextfree::redis::{All, Connector, Fallback, Store};
use nextfree_support::proxy::{Twemproxy, refusing_scripts};
use nextfree_support::server::Server;
use nextfree_support::*;
use tokio::net::TcpStream;

use crate::setup::assert_mistake;
use crate::{PATIENT, connect, daily, granted, grants, patient, recovery, until, until_available};

async fn through(url: &str) -> Store {
    let connector = Connector::server(url).deadline(PATIENT).fallback(Fallback::Local(0.5));
    connector.connect().await.unwrap()
}

/// Keys and an `All` of many, without a hash tag, are shared by two replicas. It leaves 39 states.
async fn assert_works(url: &str) {
    let stores = [through(url).await, through(url).await];
    let [a, b] = stores.each_ref().map(|it| it.keyed("api", daily(4)).unwrap());
    assert_eq!([grants(&a, "one").await, grants(&b, "one").await], [[4; 30], [0; 30]]);
    let members = (0..8).map(|key: u8| a.key([key]).times(1));
    let all = All::new(members.chain([a.key("dear").times(3)]));
    all.try_acquire(1).await.unwrap();
    assert_eq!(all.try_acquire(1).await.unwrap_err().member(), Some(8));
    for key in 0..8_u8 {
        until_available(&b.key([key]), 3).await;
    }
    assert_eq!(b.key("dear").available().await, 1);
    until(|| a.replicas() == 2 && b.replicas() == 2).await;
    assert_eq!(stores.map(|it| it.outage()), [None, None]);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn twemproxy_spreads_the_keys_over_two_servers() {
    let servers = [Server::start(), Server::start()];
    assert_works(&Twemproxy::to(&servers).url).await;
    let [first, second] = servers.each_ref().map(|it| it.states().len());
    assert!(first > 5 && second > 5 && first + second == 39, "{first} and {second}");
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_dead_server_behind_twemproxy_degrades_only_its_own_keys() {
    let mut servers = [Server::start(), Server::start()];
    let proxy = Twemproxy::to(&servers);
    let store = through(&proxy.url).await;
    let keyed = store.keyed("api", daily(4)).unwrap();
    for (dead, server) in servers.iter_mut().enumerate() {
        server.kill();
        // One replica was there before, and one starts during the outage.
        let late = through(&proxy.url).await.keyed("api", daily(4)).unwrap();
        for (table, round) in [(&keyed, format!("early {dead}")), (&late, format!("late {dead}"))] {
            let grants = grants(table, &round).await;
            let [shared, alone] =
                [4, 2].map(|count| grants.iter().filter(|&&it| it == count).count());
            assert!(shared > 0 && alone > 0 && shared + alone == 30, "{round}: {grants:?}");
        }
        server.restart();
        recovery(&store).await;
        assert_eq!(grants(&keyed, &format!("after {dead}")).await, [4; 30]);
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn one_endpoint_that_has_all_slots_needs_no_cluster_client() {
    let node = Server::cluster_of_one();
    assert_works(&node.url()).await;
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn an_endpoint_that_enforces_slots_without_saying_so_works() {
    let server = Server::start();
    let refusal =
        |keys: &[_]| (keys.len() > 1).then_some("CROSSSLOT Keys don't hash to the same slot");
    assert_works(&refusing_scripts(&server, refusal)).await;
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_proxy_that_refuses_scripts_without_keys_works_also_for_a_user_with_few_keys() {
    let server = Server::start();
    let url =
        refusing_scripts(&server, |keys| keys.is_empty().then_some("ERR a script needs a key"));
    assert_works(&url).await;
    server.run::<()>("FLUSHALL");
    server.run::<()>(
        "ACL SETUSER app on >hunter2 ~nextfree:few* +ping +eval +evalsha +time +get +set",
    );
    let store = through(&url.replace("://", "://app:hunter2@")).await;
    let limit = store.limiter("few", daily(4)).unwrap();
    assert_eq!((granted(&limit, 9).await, store.outage()), (4, None));
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_call_that_is_told_to_try_again_is_sent_again() {
    let (server, refused) = (Server::start(), AtomicU64::new(0));
    let url = refusing_scripts(&server, move |keys| {
        (keys.len() > 1 && refused.fetch_add(1, Relaxed) < 2).then_some("TRYAGAIN later")
    });
    let store = through(&url).await;
    let [a, b] = ["a", "b"].map(|name| store.limiter(name, daily(10)).unwrap());
    All::new([a.times(1), b.times(2)]).try_acquire(1).await.unwrap();
    assert_eq!((a.available().await, b.available().await, store.outage()), (9, 8, None));
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn credentials_rotate_on_an_open_connection_and_for_a_new_one() {
    let server = Server::start();
    server.run::<()>("ACL SETUSER first on >hunter1 ~* +@all");
    server.run::<()>("ACL SETUSER second on >hunter2 ~* +@all");
    let token = Arc::new(Mutex::new(Some(("first", "hunter1"))));
    let (issue, issued) = (|it| *token.lock().unwrap() = it, Arc::clone(&token));
    let connector = patient(&server).credentials(millis(100), move || {
        let token = issued.lock().unwrap().map(|(user, password)| (user.into(), password.into()));
        async { token.ok_or_else(|| io::Error::other("hunter0")) }
    });
    let store = connector.clone().connect().await.unwrap();
    let limit = store.limiter("api", daily(10)).unwrap();
    assert_eq!(granted(&limit, 2).await, 2);
    issue(Some(("second", "hunter2")));
    server.wait_for("CLIENT LIST", "user=second");
    // This closes the connections that it still has.
    server.run::<()>("ACL DELUSER first");
    assert_eq!((granted(&limit, 2).await, store.outage()), (2, None));

    issue(None);
    server.run::<()>("ACL SETUSER second resetpass >hunter3");
    server.run::<()>("CLIENT KILL USER second");
    until(|| store.outage().is_some_and(|it| it == "the credentials couldn't be fetched")).await;
    issue(Some(("second", "hunter2")));
    assert_mistake(connector, "Redis credentials").await;
    issue(Some(("second", "hunter3")));
    recovery(&store).await;
    assert_eq!(granted(&limit, 99).await, 6);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn the_user_may_supply_each_connection() {
    let mut server = Server::start();
    let port = server.port;
    let connector = Connector::server("redis://tunnel.invalid:7").deadline(PATIENT).stream(
        move |host, asked| {
            assert_eq!((&*host, asked), ("tunnel.invalid", 7));
            TcpStream::connect(("127.0.0.1", port))
        },
    );
    let store = connector.connect().await.unwrap();
    let limit = store.limiter("api", daily(10)).unwrap();
    assert_eq!(granted(&limit, 7).await, 7);
    assert_eq!(connect(&server).await.limiter("api", daily(10)).unwrap().available().await, 3);
    server.kill();
    until(|| store.is_degraded()).await;
    server.restart();
    recovery(&store).await;
}
