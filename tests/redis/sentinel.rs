//! A master that Sentinels name.

use nextfree::redis::{Connector, Limiter};
use nextfree_support::server::Server;

use crate::setup::url_of;
use crate::{PATIENT, connect, daily, granted, until, until_available};

/// A master, its replica and their Sentinel, and a limit of ten of which both have seen four used.
async fn start() -> ([Server; 3], Limiter) {
    let master = Server::with_options("--repl-diskless-sync-delay 0");
    let replica = Server::with_options(&format!("--replicaof 127.0.0.1 {}", master.port));
    replica.wait_for("INFO replication", "master_link_status:up");
    let (sentinel, mut dead) = (Server::with_options("--sentinel"), Server::start());
    sentinel.run::<()>(&format!("SENTINEL MONITOR main 127.0.0.1 {} 1", master.port));
    sentinel.wait_for("SENTINEL REPLICAS main", r#""ok""#);
    for server in [&master, &replica] {
        server.run::<()>("ACL SETUSER app on >hunter2 ~* +@all");
    }
    dead.kill();
    let connector = Connector::sentinel([dead.url(), sentinel.url()], "main")
        .master_url(url_of("app", "hunter2", &dead));
    let limiter =
        connector.deadline(PATIENT).connect().await.unwrap().limiter("api", daily(10)).unwrap();
    assert_eq!((granted(&limiter, 4).await, limiter.is_degraded()), (4, false));
    master.wait_for("CLIENT LIST", "user=app");
    until_available(&connect(&master).await.limiter("api", daily(10)).unwrap(), 6).await;
    let state = |server: &Server| server.run::<Vec<u8>>("GET nextfree:api");
    until(|| state(&replica) == state(&master)).await;
    ([master, replica, sentinel], limiter)
}

async fn assert_goes_on_at(new_master: &Server, limiter: &Limiter) {
    new_master.wait_for("CLIENT LIST", "user=app");
    until(|| !limiter.is_degraded()).await;
    assert_eq!(granted(limiter, 2).await, 2);
    until_available(&connect(new_master).await.limiter("api", daily(10)).unwrap(), 4).await;
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_dead_masters_replica_takes_over_with_the_balance() {
    let ([mut master, replica, sentinel], limiter) = start().await;
    master.kill();
    sentinel.run::<()>("SENTINEL SET main down-after-milliseconds 1000");
    assert_goes_on_at(&replica, &limiter).await;
}

/// The old master takes writes for a while yet, so only the Sentinels can tell.
#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_planned_failover_is_followed_before_the_old_master_steps_down() {
    let ([master, replica, sentinel], limiter) = start().await;
    sentinel.run::<()>("SENTINEL FAILOVER main");
    // The store connects to the new master, to check it, before its calls go there.
    until(|| !master.run::<String>("CLIENT LIST").contains("user=app")).await;
    assert_goes_on_at(&replica, &limiter).await;
    assert!(master.run::<String>("INFO replication").contains("role:master"));
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_stale_first_sentinel_is_passed_over() {
    let (master, mut dead) = (Server::start(), Server::start());
    let demoted = Server::with_options(&format!("--replicaof 127.0.0.1 {}", master.port));
    let watching = |name: &str, server: &Server| {
        let sentinel = Server::with_options("--sentinel");
        sentinel.run::<()>(&format!("SENTINEL MONITOR {name} 127.0.0.1 {} 9", server.port));
        sentinel
    };
    let current = watching("main", &master);
    let stale = [watching("main", &demoted), watching("main", &dead), watching("other", &master)];
    dead.kill();
    for (index, stale) in stale.iter().enumerate() {
        let connector = Connector::sentinel([stale.url(), current.url()], "main");
        let store = connector.deadline(PATIENT).connect().await.unwrap();
        let limiter = store.limiter("api", daily(10)).unwrap();
        assert_eq!((granted(&limiter, 2).await, store.outage()), (2, None), "{index}");
    }
    assert_eq!(connect(&master).await.limiter("api", daily(10)).unwrap().available().await, 4);
}
