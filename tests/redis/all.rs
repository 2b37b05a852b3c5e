//! Several shared limits, charged all or none.

use nextfree::redis::All;
use nextfree::{Rate, Window};
use nextfree_support::server::Server;
use nextfree_support::tasks::poll_once;

use crate::{connect, daily, until, until_available};

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn each_member_pays_its_own_cost_or_none_does_with_or_without_the_server() {
    for has_server in [true, false] {
        let mut server = Server::start();
        let store = connect(&server).await;
        let requests = store.limiter("requests", daily(10)).unwrap();
        let tokens =
            store.keyed("tokens", Window::sliding(Rate::per_day(4_000))).unwrap().key("ada");
        let left = async || (requests.available().await, tokens.available().await);
        assert_eq!(left().await, (10, 4_000));
        if !has_server {
            server.kill();
            until(|| store.is_degraded()).await;
        }
        let (all, trips) = (
            All::new([requests.times(1), tokens.times(1_500), tokens.times(9)]),
            store.round_trips(),
        );
        assert_eq!(
            (all.try_acquire(2).await, store.round_trips() - trips),
            (Ok(()), has_server.into())
        );
        assert_eq!(all.try_acquire(1).await.unwrap_err().member(), Some(1));
        assert_eq!(all.try_acquire(u64::MAX).await.unwrap_err().retry_after(), None);
        assert_eq!(left().await, (8, 1_000));
        all.refund(1).await;
        assert_eq!(left().await, (9, 2_500));
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_call_that_is_dropped_between_two_servers_leaves_no_half_charge() {
    let servers = [Server::start(), Server::start()];
    let [first, second] = [connect(&servers[0]).await, connect(&servers[1]).await]
        .map(|it| it.limiter("api", daily(10)).unwrap());
    let all = All::new([first.times(2), second.times(3)]);
    servers[1].signal("STOP");
    let mut call = Box::pin(all.try_acquire(1));
    poll_once(call.as_mut());
    until_available(&first, 8).await;
    assert!(!poll_once(call.as_mut()));
    drop(call);
    servers[1].signal("CONT");
    until_available(&first, 10).await;
    until_available(&second, 10).await;
}
