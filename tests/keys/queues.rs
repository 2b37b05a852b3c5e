//! The queues of keys whose waiters have left.

use futures::FutureExt;
use nextfree::{Key, Keyed, ManualClock, Policy};
use nextfree_support::*;

fn table() -> Keyed<u64> {
    Keyed::with_clock(bucket(1, 1), ManualClock::still()).unwrap()
}

fn wait_and_give_up(key: Key<'_, u64>) {
    let closed = key.with_policy(Policy::CLOSED).unwrap();
    assert!(closed.acquire_async(1).now_or_never().is_none());
}

fn come_and_go(keyed: &Keyed<u64>, keys: std::ops::Range<u64>) {
    keys.for_each(|key| wait_and_give_up(keyed.key(&key)));
}

#[test]
fn waiters_that_have_left_take_no_more_memory_as_they_add_up() {
    let keyed = table();
    let [first, second] = [0..500, 500..1_000]
        .map(|keys| allocation_counter::measure(|| come_and_go(&keyed, keys)).bytes_current);
    assert!(second < first / 2, "{first} bytes, and then {second}");
}

#[test]
fn a_waiter_keeps_its_place_when_those_on_another_policy_are_long_gone() {
    let keyed = table();
    let key = keyed.key(&0);
    key.try_acquire(1).unwrap();
    let mut waiter = Box::pin(key.acquire_async(1));
    assert!((&mut waiter).now_or_never().is_none());
    come_and_go(&keyed, 0..300);
    assert_eq!(key.waiting(), 1);
}
