//! Calls on known keys in the middle of other calls.

use std::sync::{Arc, mpsc};

use nextfree::{Key, Keyed, Policy, Rate};
use nextfree_support::interrupted::Interrupted;
use nextfree_support::*;

use crate::{HOUR, every_kind, quotas};

fn table(policy: impl Into<Policy>) -> (Arc<Keyed<u64>>, Arc<Interrupted>) {
    let (control, clock) = Interrupted::new();
    (Arc::new(Keyed::with_clock(policy, clock).unwrap()), control)
}

/// Key 0 under the table's policy, and `count` more with one each of their own.
fn known(keyed: &Keyed<u64>, count: usize) -> Vec<Key<'_, u64>> {
    let policies = (20..).flat_map(|limit| every_kind(limit, HOUR)).take(count);
    let own = policies.zip(1..).map(|(it, key)| keyed.key(&key).with_policy(it).unwrap());
    Vec::from_iter([keyed.key(&0)].into_iter().chain(own))
}

/// Tries the known keys, and fails where that would otherwise hang.
fn tries(keyed: &Arc<Keyed<u64>>) -> impl FnOnce() + Send + use<> {
    let (keyed, (done, is_done)) = (Arc::clone(keyed), mpsc::channel());
    move || {
        std::thread::spawn(move || {
            for key in known(&keyed, 6) {
                let _ = (key.try_acquire(1), key.try_acquire_up_to(1));
            }
            done.send(())
        });
        is_done.recv_timeout(secs(60)).expect("known keys don't wait");
    }
}

#[test]
fn known_keys_wait_neither_for_a_newcomer_nor_for_a_change() {
    let calls: [fn(&Keyed<u64>); 2] = [
        |keyed| keyed.key(&100).try_acquire(1).unwrap(),
        |keyed| keyed.set_rate(Rate::per_hour(11)).unwrap(),
    ];
    for policy in every_kind(10, HOUR) {
        for (call, nth) in calls.into_iter().flat_map(|call| (1..4).map(move |nth| (call, nth))) {
            let (keyed, control) = table(policy);
            known(&keyed, 6).iter().for_each(|key| key.try_acquire(1).unwrap());
            // A page that has seen a move is no different.
            keyed.key(&99).try_acquire(1).unwrap();
            let _ = keyed.key(&99).with_policy(bucket(1, 10)).unwrap().try_acquire(1);
            control.race(nth, tries(&keyed), || call(&keyed));
        }
    }
}

#[test]
fn a_known_keys_try_reads_the_clock_once() {
    for policy in every_kind(10, HOUR) {
        let (keyed, control) = table(policy);
        for key in known(&keyed, 36) {
            key.try_acquire(1).unwrap();
            let before = control.readings();
            let _ = key.try_acquire(1);
            assert_eq!(control.readings() - before, 1, "{:?} in {policy:?}", key.policy());
        }
    }
}

/// Each table has another seed, and so stores the key's state in another way.
#[test]
fn a_try_that_is_overtaken_by_a_move_counts_with_it() {
    for limit in 20..40 {
        let (keyed, control) = table(quotas(10, HOUR)[0]);
        keyed.key(&1).try_acquire(1).unwrap();
        let moved = keyed.owned_key(&1).with_policy(quotas(limit, HOUR)[0]).unwrap();
        let other = move || moved.try_acquire(2).unwrap();
        control.race(1, other, || keyed.key(&1).try_acquire(4)).unwrap();
        assert_eq!((keyed.key(&1).available(), keyed.key(&1).policy()), (3, keyed.policy()));
    }
}

#[test]
fn a_slow_change_makes_no_debt_of_what_is_taken_meanwhile() {
    for nth in 1..5 {
        let (keyed, control) = table(bucket(10, 10));
        keyed.key(&1).try_acquire(1).unwrap();
        let (key, clock) = (keyed.owned_key(&1), Arc::clone(&control));
        let other = move || {
            clock.set(secs(60));
            key.try_acquire(10).unwrap();
        };
        control.race(nth, other, || keyed.set_rate(Rate::per_second(1))).unwrap();
        assert_eq!(keyed.key(&1).wait_time(1), secs(1), "at reading {nth}");
    }
}
