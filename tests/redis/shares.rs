//! Replicas keep one limit between them while the server is away.

use std::time::{Duration, Instant, UNIX_EPOCH};

use futures::future::{join, join_all};
use nextfree::redis::{Connector, Limiter};
use nextfree::{Bucket, Policy, Rate, Window};
use nextfree_support::server::Server;
use nextfree_support::*;
use tokio::time::sleep;

use crate::{connect, daily, granted, patient, recovery, replicas, until, until_available};

/// For shares to be handed over.
const SETTLING: Duration = secs(2);

async fn granted_by_all(replicas: &[Limiter], tries: u64) -> u64 {
    join_all(replicas.iter().map(|it| granted(it, tries))).await.iter().sum()
}

/// What overloaded replicas pass in `span`, and how long that really took, in seconds.
async fn overload(replicas: &[Limiter], span: Duration) -> (f64, f64) {
    let start = Instant::now();
    let hammer = async |replica: &Limiter| {
        let mut passed = 0;
        while start.elapsed() < span {
            while replica.try_acquire(1).await.is_ok() {
                passed += 1;
            }
            sleep(millis(5)).await;
        }
        f64::from(passed)
    };
    (join_all(replicas.iter().map(hammer)).await.iter().sum(), start.elapsed().as_secs_f64())
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn an_outage_keeps_the_limit_with_any_number_of_replicas() {
    let outage = async |count| {
        let mut server = Server::start();
        let replicas = replicas(&patient(&server), count, bucket(100, 100)).await;
        sleep(SETTLING).await;
        server.kill();
        let (passed, seconds) = overload(&replicas, secs(3)).await;
        println!("{count} replicas passed {passed} in {seconds:.2} s");
        assert!((300.0..=100.0 + 100.0 * seconds).contains(&passed), "{count}: {passed}");
    };
    join_all([1, 2, 20].map(outage)).await;
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_server_that_comes_and_goes_earns_nothing() {
    let server = Server::start();
    let replicas = replicas(&Connector::server(server.url()), 10, bucket(100, 100)).await;
    sleep(SETTLING).await;
    let stalls = async {
        for _ in 0..4 {
            sleep(millis(1_000)).await;
            server.signal("STOP");
            sleep(millis(600)).await;
            server.signal("CONT");
            sleep(millis(400)).await;
        }
    };
    let ((passed, seconds), ()) = join(overload(&replicas, secs(8)), stalls).await;
    println!("{passed} passed in {seconds:.2} s");
    assert!((600.0..=200.0 + 100.0 * seconds).contains(&passed), "{passed}");
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn replicas_that_have_just_joined_add_nothing() {
    let mut server = Server::start();
    let mut all = replicas(&patient(&server), 2, daily(120)).await;
    sleep(SETTLING).await;
    for _ in 0..4 {
        all.push(connect(&server).await.limiter("api", daily(120)).unwrap());
    }
    join_all(all.iter().map(|it| it.available())).await;
    server.kill();
    let passed = granted_by_all(&all, 200).await;
    assert!((40..=120 + 4).contains(&passed), "{passed}");
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn the_shares_of_replicas_that_have_left_go_to_the_rest() {
    let mut server = Server::start();
    let mut all = replicas(&patient(&server), 6, daily(120)).await;
    all.truncate(3);
    until(|| all.iter().all(|it| it.replicas() == 3)).await;
    sleep(SETTLING).await;
    server.kill();
    assert_eq!(join_all(all.iter().map(|it| granted(it, 200))).await, [40; 3]);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_replica_starts_from_what_it_last_knew() {
    let mut server = Server::start();
    let store = connect(&server).await;
    let rate = Rate::per_hour(10);
    let policies: [Policy; 4] = [
        Bucket::new(rate, 10).into(),
        Window::sliding(rate).into(),
        Window::fixed(Rate::new(10, YEAR)).into(),
        Bucket::new(Rate::new(10, YEAR), 10).stepped().into(),
    ];
    let limits =
        [0, 1, 2, 3].map(|index| store.limiter(&index.to_string(), policies[index]).unwrap());
    assert_eq!(granted_by_all(&limits, 9).await, 36);
    server.kill();
    assert_eq!(join_all(limits.iter().map(|it| granted(it, 9))).await, [1; 4]);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn what_was_granted_alone_is_charged_even_if_no_caller_returns() {
    let mut server = Server::start();
    let store = connect(&server).await;
    let keyed = store.keyed("api", daily(10)).unwrap();
    keyed.key("other").available().await;
    server.kill();
    assert_eq!(granted(&keyed.key("ada"), 7).await, 7);
    server.restart();
    recovery(&store).await;
    until_available(&connect(&server).await.keyed("api", daily(10)).unwrap().key("ada"), 3).await;
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn steps_and_windows_stay_aligned() {
    let mut server = Server::start();
    server.kill();
    let (store, rate) = (connect(&server).await, Rate::per_day(10));
    for (policy, offset) in [
        (Policy::from(Bucket::new(rate, 10).stepped()), 0),
        (Window::fixed(rate).offset(secs(3_600)).into(), 3_600),
    ] {
        let limiter = store.limiter("api", policy).unwrap();
        assert_eq!(granted(&limiter, 9).await, 5);
        let due = limiter.wait_time(1).await + UNIX_EPOCH.elapsed().unwrap();
        assert!((due.as_secs() + 30 - offset) % 86_400 < 60, "{policy:?}: {due:?}");
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_replica_that_has_just_restarted_serves_its_users_in_an_outage() {
    let mut server = Server::start();
    let before = replicas(&patient(&server), 1, daily(100)).await;
    before[0].available().await;
    drop(before);
    let restarted = connect(&server).await.limiter("api", daily(100)).unwrap();
    restarted.available().await;
    server.kill();
    // The share is still the old replica's, so this has to wait until it stops expecting one.
    tokio::time::timeout(secs(20), restarted.acquire(1)).await.unwrap();
    assert!((24..100).contains(&granted(&restarted, 200).await));
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn users_who_stay_on_one_replica_keep_their_limits() {
    let (mut server, mut tables) = (Server::start(), Vec::new());
    for _ in 0..12 {
        tables.push(connect(&server).await.keyed("api", daily(24)).unwrap());
    }
    until(|| tables.iter().all(|it| it.replicas() == 12)).await;
    let users = Vec::from_iter((0..120).map(|user: u8| tables[usize::from(user) % 12].key([user])));
    assert_eq!(join_all(users[..60].iter().map(|it| granted(it, 4))).await, [4; 60]);
    server.kill();
    assert_eq!(join_all(users.iter().map(|it| granted(it, 20))).await, [20; 120]);
    assert_eq!([granted(&users[0], 9).await, granted(&users[60], 9).await], [0, 4]);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn keys_beyond_max_keys_get_the_share_and_the_others_are_charged_afterwards() {
    let mut server = Server::start();
    server.kill();
    let store = patient(&server).max_keys(20).connect().await.unwrap();
    let keyed = store.keyed("api", daily(10)).unwrap();
    for key in 0..20_u8 {
        assert_eq!(granted(&keyed.key([key]), 8).await, 8);
    }
    for key in 20..30_u8 {
        assert!(granted(&keyed.key([key]), 8).await <= 5, "{key}");
    }
    for key in 0..20_u8 {
        assert!(
            granted(&keyed.key([key]), 1).await == 1 && keyed.key([key]).available().await == 1,
            "{key}"
        );
    }
    server.restart();
    let other = connect(&server).await.keyed("api", daily(10)).unwrap();
    for key in 0..20_u8 {
        until_available(&other.key([key]), 1).await;
    }
    assert_eq!(server.states().len(), 20);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_key_that_was_refused_is_held_to_the_share() {
    let mut server = Server::start();
    server.kill();
    // A replica that has never reached the server has a share of a half.
    let keyed = connect(&server).await.keyed("api", bucket(100, 100)).unwrap();
    let (key, start) = (keyed.key("ada"), Instant::now());
    key.try_acquire(100).await.unwrap();
    while key.try_acquire(1).await.is_ok() {}
    let mut passed = 0;
    while start.elapsed() < secs(1) {
        passed += granted(&key, 5).await;
        sleep(millis(5)).await;
    }
    assert!(passed as f64 <= 10.0 + 50.0 * start.elapsed().as_secs_f64(), "{passed}");
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_flood_stays_at_the_share_from_one_window_to_the_next() {
    let mut server = Server::start();
    server.kill();
    let policy = nextfree::Window::fixed(nextfree::Rate::new(20, millis(100)));
    let keyed = connect(&server).await.keyed("api", policy).unwrap();
    let (key, start, mut passed) = (keyed.key("ada"), Instant::now(), 0);
    while start.elapsed() < secs(1) {
        passed += granted(&key, 25).await;
        sleep(millis(5)).await;
    }
    assert!(passed as f64 <= 40.0 + 100.0 * start.elapsed().as_secs_f64(), "{passed}");
}
