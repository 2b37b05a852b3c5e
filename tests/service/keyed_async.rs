//! Async waiters on keys.

use std::sync::Arc;

use nextfree::{All, Clock, Keyed, Rate};
use nextfree_support::tasks::*;
use nextfree_support::*;
use tokio::time::sleep;

async fn crowd_for(keyed: &Arc<Keyed<String>>, requests: &[(&'static str, u64)]) -> Crowd {
    let mut crowd = Crowd::new();
    for &(key, permits) in requests {
        let keyed = Arc::clone(keyed);
        crowd.join(async move { keyed.key(key).acquire_async(permits).await }).await;
    }
    crowd
}

fn table() -> Arc<Keyed<String>> {
    Arc::new(Keyed::with_clock(bucket(1, 5), Clock::tokio()).unwrap())
}

#[tokio::test(start_paused = true)]
async fn each_key_has_its_own_queue() {
    let crowd = crowd_for(&table(), &[("a", 4), ("a", 5), ("a", 1), ("b", 7), ("a", 0)]).await;
    let served = Vec::from_iter(crowd.served().await.iter().map(|it| (it.id, it.at.as_secs())));
    assert_eq!(served, [(0, 0), (4, 0), (3, 2), (1, 4), (2, 5)]);
}

#[tokio::test(start_paused = true)]
async fn changes_and_refunds_reach_a_keys_waiters() {
    let keyed = table();
    let crowd = crowd_for(&keyed, &[("a", 5), ("b", 5), ("a", 4), ("b", 4)]).await;
    sleep(secs(1)).await;
    keyed.key("a").refund(3);
    sleep(secs(1)).await;
    keyed.set_rate(Rate::per_second(2)).unwrap();
    assert_eq!(crowd.millis().await, [0, 0, 1_000, 3_000]);
}

#[tokio::test(start_paused = true)]
async fn a_key_with_many_waiters_does_not_hold_up_the_global_cap() {
    let (keyed, cap, mut crowd) = (table(), on_tokio_clock(bucket(1, 100)), Crowd::new());
    for key in ["noisy"; 8].into_iter().chain(["quiet"]) {
        let (keyed, cap) = (Arc::clone(&keyed), Arc::clone(&cap));
        crowd.join(async move { All::new((cap, keyed.key(key))).acquire_async(1).await }).await;
    }
    assert_eq!(crowd.millis().await, [0, 0, 0, 0, 0, 0, 1_000, 2_000, 3_000]);
}

#[tokio::test(start_paused = true)]
async fn two_keys_that_push_each_other_out_are_served_at_once() {
    let policy = nextfree::Bucket::new(Rate::per_hour(1), 1);
    let keyed = Keyed::<u8>::with_clock(policy, Clock::tokio()).unwrap().max_keys(0);
    let both = All::new((keyed.key(&3), keyed.key(&4)));
    assert_eq!((both.acquire_async(1).await, keyed.evicted()), (secs(0), 1));
}

#[tokio::test(start_paused = true)]
async fn a_known_key_with_permits_at_hand_allocates_nothing() {
    let keyed = Keyed::<u8>::with_clock(bucket(1, 5), Clock::tokio()).unwrap();
    let take = || assert!(poll_once(std::pin::pin!(keyed.key(&0).acquire_async(1))));
    take();
    assert_eq!(allocation_counter::measure(take).count_total, 0);
}

#[tokio::test(start_paused = true)]
async fn permits_that_a_stream_gives_back_reach_a_keys_waiters() {
    let keyed = Arc::new(Keyed::<String>::with_clock(bucket(1, 1), Clock::tokio()).unwrap());
    keyed.key("a").try_acquire(1).unwrap();
    let mut reader = nextfree::io::Reader::new(tokio::io::repeat(0), keyed.key("a"));
    assert!(!poll_once(std::pin::pin!(tokio::io::AsyncReadExt::read_u8(&mut reader))));
    let crowd = crowd_for(&keyed, &[("a", 1)]).await;
    drop(reader);
    assert_eq!(crowd.millis().await, [1_000]);
}
