//! A server that is far away.

use std::time::{Duration, Instant};

use nextfree::redis::{Connector, Fallback};
use nextfree_support::link::Link;
use nextfree_support::server::Server;
use nextfree_support::*;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::{PATIENT, connect, daily, recovery, until_available};

/// How late a busy machine may be.
const LATENESS: Duration = secs(1);

fn link_of(server: &Server, round_trip: Duration) -> Link {
    let link = Link::to(server);
    link.set_round_trip(round_trip);
    link
}

/// How many of `callers` in `acquire(1)` on 1,000/s are served each second, after the burst.
async fn waiters_rate(link: &Link, name: &str, burst: u64, callers: u64) -> f64 {
    let store = Connector::server(&link.url).deadline(PATIENT).connect().await.unwrap();
    let (limit, start) = (store.limiter(name, bucket(1_000, burst)).unwrap(), Instant::now());
    let caller = |_| {
        let limit = limit.clone();
        async move {
            let mut served = Vec::new();
            while start.elapsed() < secs(2) {
                limit.acquire(1).await;
                served.push(start.elapsed());
            }
            served
        }
    };
    let served = JoinSet::from_iter((0..callers).map(caller)).join_all().await.concat();
    assert!(served.len() as f64 <= burst as f64 + 1_000.0 * start.elapsed().as_secs_f64());
    served.iter().filter(|it| (millis(500)..secs(2)).contains(*it)).count() as f64 / 1.5
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn waiters_get_nine_tenths_of_the_rate() {
    let server = Server::start();
    let link = link_of(&server, millis(30));
    'bursts: for burst in [1, 100] {
        // A busy machine only ever lowers it.
        for attempt in 0..15 {
            let rate = waiters_rate(&link, &format!("{burst}-{attempt}"), burst, 200).await;
            println!("{rate:.0} a second with a burst of {burst}");
            if rate >= 900.0 {
                continue 'bursts;
            }
        }
        panic!("too few with a burst of {burst}");
    }
}

/// The longest that any of 5,000 users takes to be let in, if they all come within a second.
async fn slowest_call(link: &Link, name: &str) -> Duration {
    let store = Connector::server(&link.url).connect().await.unwrap();
    let (users, mut calls) = (store.keyed(name, daily(10)).unwrap(), JoinSet::new());
    for user in 0..5_000_u32 {
        let key = users.key(user.to_le_bytes());
        calls.spawn(async move {
            let start = Instant::now();
            key.try_acquire(1).await.unwrap();
            start.elapsed()
        });
        if user % 50 == 0 {
            sleep(millis(10)).await;
        }
    }
    calls.join_all().await.into_iter().max().unwrap()
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn under_load_a_slow_link_refuses_nobody_and_keeps_the_deadline() {
    let server = Server::start();
    let link = link_of(&server, millis(100));
    // A busy machine only ever raises it.
    for attempt in 0..10 {
        let slowest = slowest_call(&link, &attempt.to_string()).await;
        println!("the slowest took {slowest:?}");
        if slowest < millis(500) + LATENESS / 2 {
            return;
        }
    }
    panic!("the deadline was never kept");
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn an_answer_that_would_be_late_comes_from_the_fallback_and_the_store_says_so() {
    let server = Server::start();
    let link = Link::to(&server);
    let connector = Connector::server(&link.url).fallback(Fallback::Local(1.0));
    let store = connector.connect().await.unwrap();
    let limit = store.limiter("api", daily(10)).unwrap();
    limit.available().await;
    link.set_round_trip(secs(4));
    let start = Instant::now();
    limit.try_acquire(3).await.unwrap();
    assert!(start.elapsed() < millis(500) + LATENESS, "{:?}", start.elapsed());
    assert!(store.is_degraded() && limit.is_degraded());
    link.set_round_trip(Duration::ZERO);
    recovery(&store).await;
    // The call itself arrives too, after its connection was given up.
    until_available(&connect(&server).await.limiter("api", daily(10)).unwrap(), 4).await;
}
