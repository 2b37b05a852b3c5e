//! `try_acquire_each`.

use nextfree::{Keyed, ManualClock};
use nextfree_support::*;

use crate::{every_kind, table};

#[test]
fn a_batch_answers_as_single_tries_do_in_order() {
    for (seed, policy) in (0..).zip(every_kind(10, secs(60))) {
        let (mut random, (batched, clock)) = (Random(seed), table(policy));
        let single = Keyed::<u64>::with_clock(policy, &clock).unwrap();
        for len in [0, 1, 31, 32, 33, 64, 65, 500] {
            for keyed in [&batched, &single] {
                keyed.key(&0).pause_for(secs(10));
                let _ = keyed.key(&1).with_policy(bucket(1, 50)).unwrap().try_acquire(4);
            }
            let pairs = Vec::from_iter(
                (0..len).map(|_| (random.below(20), random.pick(&[0, 1, 1, 3, 11]))),
            );
            let answers = batched.try_acquire_each(pairs.iter().map(|(key, it)| (key, *it)));
            let expected = pairs.iter().map(|(key, it)| single.key(key).try_acquire(*it));
            assert_eq!(Vec::from_iter(answers), Vec::from_iter(expected), "{policy:?}");
            clock.advance(secs(7));
        }
    }
}

#[test]
fn nothing_is_taken_until_its_result_is_asked_for() {
    let clock = ManualClock::new();
    let keyed = Keyed::<String>::with_clock(bucket(1, 2), &clock).unwrap();
    let mut endless = keyed.try_acquire_each(std::iter::repeat(("ada", 1)));
    assert!(keyed.is_empty());
    assert_eq!((endless.next(), keyed.key("ada").available()), (Some(Ok(())), 1));
    assert_eq!([(); 2].map(|()| endless.next().unwrap().is_ok()), [true, false]);
    clock.advance(secs(2));
    assert_eq!(endless.next(), Some(Ok(())));
    drop(endless);
    assert_eq!(keyed.key("ada").available(), 1);
}

#[test]
fn a_batch_knows_its_length_and_allocates_nothing_for_known_keys() {
    let ((keyed, _), keys) = (table(bucket(1, 2)), Vec::from_iter(0..1_000));
    let batch = || keyed.try_acquire_each(keys.iter().map(|key| (key, 1)));
    let mut first = batch();
    assert_eq!((first.next(), first.size_hint()), (Some(Ok(())), (999, Some(999))));
    assert_eq!(first.flatten().count(), 999);
    let counted = allocation_counter::measure(|| assert_eq!(batch().flatten().count(), 1_000));
    assert_eq!((counted.count_total, batch().flatten().count()), (0, 0));
}
