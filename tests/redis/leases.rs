//! Batches and remembered refusals.

use std::pin::pin;
use std::time::Instant;

use nextfree::redis::Limiter;
use nextfree::{Bucket, Rate};
use nextfree_support::server::Server;
use nextfree_support::tasks::poll_once;
use nextfree_support::*;

use crate::{connect, daily, granted, patient, replicas, until_available};

async fn three_replicas(server: &Server, policy: Bucket) -> [Limiter; 3] {
    let stores = [connect(server).await, connect(server).await, connect(server).await];
    stores.map(|store| store.limiter("shared", policy).unwrap())
}

/// 100,000/s, whose next step is years away.
fn one_big_step(capacity: u64) -> Bucket {
    Bucket::new(Rate::new(100_000 * 100 * YEAR.as_secs(), 100 * YEAR), capacity).stepped()
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_flood_does_not_reach_the_server() {
    let server = Server::start();
    let store = connect(&server).await;
    let (keyed, before) = (store.keyed("api", daily(3)).unwrap(), store.round_trips());
    let start = Instant::now();
    let flood = |permits| {
        let limiter = keyed.key("noisy");
        async move { limiter.try_acquire(permits).await.is_ok() }
    };
    assert_eq!([flood(2).await, flood(2).await], [true, false]);
    for (permits, expected) in [(2, 0), (1, 1)] {
        let answers =
            tokio::task::JoinSet::from_iter((0..5_000).map(|_| flood(permits))).join_all().await;
        assert_eq!(answers.iter().filter(|&&granted| granted).count(), expected);
    }
    // A refusal is checked again each second.
    assert!((3..=3 + start.elapsed().as_secs()).contains(&(store.round_trips() - before)));
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_high_rate_is_drawn_in_batches_and_no_permit_is_made_or_lost() {
    let server = Server::start();
    let store = connect(&server).await;
    let limiter = store.limiter("shared", one_big_step(100_000)).unwrap();
    assert_eq!((granted(&limiter, 60_000).await, limiter.available().await), (60_000, 40_000));
    assert_eq!(granted(&limiter, 60_000).await, 40_000);
    assert!(store.round_trips() < 10_000, "{}", store.round_trips());
}

/// What replicas hold when the bucket refills is the whole of the overshoot.
#[tokio::test]
#[ignore = "starts a redis-server"]
async fn the_overshoot_is_under_a_lease_for_each_replica() {
    for (capacity, lease) in [(100_000, 1_000), (1_000, 250)] {
        let server = Server::start();
        let replicas = three_replicas(&server, one_big_step(capacity)).await;
        let mut burst = 0;
        for replica in &replicas {
            for _ in 0..10 {
                granted(replica, lease / 4 * 3 + 1).await;
                server.run::<()>("FLUSHALL");
            }
        }
        for replica in &replicas {
            burst += granted(replica, capacity + lease).await;
        }
        assert!((capacity + 1..capacity + 3 * lease).contains(&burst), "{burst}");
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_low_limit_or_a_low_demand_leases_nothing() {
    let low_limit = Bucket::new(Rate::new(150 * 100 * YEAR.as_secs(), 100 * YEAR), 1_000).stepped();
    for (policy, pause) in [(low_limit, millis(0)), (one_big_step(1_000), millis(25))] {
        let server = Server::start();
        let [a, b, _] = three_replicas(&server, policy).await;
        for _ in 0..20 {
            a.try_acquire(1).await.unwrap();
            tokio::time::sleep(pause).await;
        }
        assert_eq!(b.available().await, 980);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "starts a redis-server"]
async fn replicas_in_overload_stay_within_the_envelope() {
    let (server, start) = (Server::start(), Instant::now());
    let hammer = async |limiter: Limiter| {
        let mut total = 0;
        while total < 20_000 {
            total += granted(&limiter, 100).await;
            tokio::task::yield_now().await;
        }
        total
    };
    let replicas = three_replicas(&server, bucket(100_000, 2_000)).await;
    let total: u64 =
        tokio::task::JoinSet::from_iter(replicas.map(hammer)).join_all().await.iter().sum();
    assert!(total as f64 <= 2_000.0 + 100_000.0 * start.elapsed().as_secs_f64());
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_lease_ends_with_the_settings_that_it_was_drawn_under() {
    let server = Server::start();
    let [leasing, other, _] = three_replicas(&server, one_big_step(100_000)).await;
    let leased = async || leasing.available().await - other.available().await;
    while leased().await == 0 {
        granted(&leasing, 101).await;
    }
    leasing.reconfigure(one_big_step(100_000)).unwrap();
    assert!(leased().await > 0);
    [&leasing, &other].iter().for_each(|it| it.reconfigure(one_big_step(10)).unwrap());
    assert_eq!(granted(&leasing, 2_000).await, 0);
    other.reset().await.unwrap();
    leasing.available().await;
    assert_eq!(granted(&leasing, 2_000).await, 10);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn no_permit_is_lost_when_a_caller_gives_up() {
    let server = Server::start();
    let [limiter, ..] = three_replicas(&server, one_big_step(100_000)).await;
    let mut calls = 0;
    for _ in 0..20 {
        calls += granted(&limiter, 50).await;
        while poll_once(pin!(limiter.try_acquire(1))) {
            calls += 1;
        }
    }
    until_available(&limiter, 100_000 - calls as i64).await;
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_remembered_refusal_has_the_servers_wait_for_every_weight() {
    let (server, day) = (Server::start(), 86_400);
    let stepped = Bucket::new(Rate::new(3, secs(300 * day)), 12).stepped();
    for (policy, left) in [(stepped, 0), (stepped, 2), (daily(12), 0), (daily(12), 2)] {
        server.run::<()>("FLUSHALL");
        let store = connect(&server).await;
        // Built at another rate, so that a permit is no whole number of ticks.
        let other_rate = Rate::new(31, policy.rate().period());
        let built =
            if policy.is_stepped() { Bucket::new(other_rate, 12).stepped() } else { policy };
        let limiter = store.limiter("api", built).unwrap();
        limiter.reconfigure(policy).unwrap();
        limiter.try_acquire(12 - left).await.unwrap();
        limiter.try_acquire(7).await.unwrap_err();
        for permits in left + 1..=12 {
            let trips = store.round_trips();
            let remembered = limiter.try_acquire(permits).await.unwrap_err().retry_after().unwrap();
            assert_eq!(store.round_trips(), trips);
            let real = limiter.wait_time(permits).await;
            assert!(remembered.abs_diff(real) < secs(day / 2), "{policy:?}: {permits}");
        }
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn use_that_a_smaller_policy_hides_does_not_expire_with_it() {
    let server = Server::start();
    let store = connect(&server).await;
    store.limiter("api", daily(10)).unwrap().try_acquire(9).await.unwrap();
    let _ = store.limiter("api", bucket(10, 1)).unwrap().reserve(1).await;
    assert!(server.run::<u64>("TTL nextfree:api") > 80_000);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn callers_who_give_up_draw_one_batch_between_them() {
    let server = Server::start();
    let [hasty, other, _] = three_replicas(&server, one_big_step(100_000)).await;
    server.signal("STOP");
    for _ in 0..50 {
        assert!(!poll_once(pin!(hasty.try_acquire(1))));
    }
    server.signal("CONT");
    hasty.try_acquire(1).await.unwrap();
    hasty.available().await;
    assert!(other.available().await > 99_990);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_refusal_is_checked_again_after_a_second() {
    let server = Server::start();
    let [refused, other, _] = three_replicas(&server, Bucket::new(Rate::per_hour(5), 5)).await;
    assert_eq!(granted(&refused, 9).await, 5);
    other.refund(2).await;
    tokio::time::sleep(millis(1_050)).await;
    assert_eq!(granted(&refused, 9).await, 2);
    server.run::<()>("DEL nextfree:shared");
    tokio::time::sleep(millis(1_050)).await;
    assert_eq!(granted(&refused, 9).await, 5);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn leases_hold_back_at_most_a_sixteenth_of_a_burst() {
    // The second earns nothing while the test runs, however slowly that is.
    for policy in [bucket(5_000, 1_000), one_big_step(1_000)] {
        let server = Server::start();
        let replicas = replicas(&patient(&server), 20, policy).await;
        let passed: u64 =
            futures::future::join_all(replicas.iter().map(|it| granted(it, 50))).await.iter().sum();
        println!("{} of 1,000 refused", 1_000 - passed);
        assert!(passed >= 1_000 - 1_000 / 16, "{passed}");
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn nothing_is_leased_from_a_window() {
    let server = Server::start();
    let window = nextfree::Window::sliding(Rate::per_day(1_000_000_000));
    let busy = connect(&server).await.limiter("api", window).unwrap();
    assert_eq!(granted(&busy, 200).await, 200);
    let other = connect(&server).await.limiter("api", window).unwrap();
    assert_eq!(other.available().await, 1_000_000_000 - 200);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn leased_permits_go_back_if_another_member_refuses() {
    let server = Server::start();
    let store = connect(&server).await;
    let leased = store.limiter("api", one_big_step(1_000_000)).unwrap();
    let spent = store.limiter("spent", daily(1)).unwrap();
    spent.try_acquire(1).await.unwrap();
    assert_eq!(granted(&leased, 50).await, 50);
    let both = nextfree::redis::All::new([leased.times(1), spent.times(1)]);
    both.try_acquire(1).await.unwrap_err();
    assert_eq!(leased.available().await, 1_000_000 - 50);
}
