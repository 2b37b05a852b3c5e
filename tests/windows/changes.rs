//! What a bucket remembers through cuts, raises, pauses and back-offs.

use nextfree::{Bucket, Limiter, ManualClock, Rate};
use nextfree_support::*;

/// Has used all of 100, and been cut to a capacity of 10.
fn cut_to_ten() -> (Limiter, ManualClock) {
    let (limiter, clock) = on_manual_clock(bucket(1, 100));
    limiter.try_acquire(100).unwrap();
    limiter.reconfigure(bucket(1, 10)).unwrap();
    (limiter, clock)
}

#[test]
fn use_above_a_cut_is_earned_back_while_the_bucket_is_full_between_takes() {
    let takes: [fn(&Limiter); 3] = [
        |it| it.try_acquire(1).unwrap(),
        |it| _ = it.reserve(1),
        |it| _ = (it.pause_for(secs(1)), it.reserve(1), it.resume()),
    ];
    for (way, take) in takes.into_iter().enumerate() {
        // Each is a new version of the settings.
        for resumes in 0..4 {
            let (limiter, clock) = cut_to_ten();
            (0..resumes).for_each(|_| limiter.resume());
            for _ in 0..3 {
                clock.advance(secs(15));
                take(&limiter);
            }
            limiter.reconfigure(bucket(1, 100)).unwrap();
            assert_eq!(limiter.available(), 45 - 3, "{way}, {resumes}");
        }
    }
}

#[test]
fn it_comes_back_at_the_rate_that_granted_it_through_further_changes() {
    let (limiter, clock) = on_manual_clock(bucket(100, 100));
    limiter.try_acquire(100).unwrap();
    limiter.reconfigure(bucket(1, 10)).unwrap();
    limiter.set_rate(Rate::per_second(2)).unwrap();
    clock.advance(millis(500));
    limiter.reconfigure(bucket(100, 100)).unwrap();
    assert!((49..=50).contains(&limiter.available()), "{limiter:?}");
}

#[test]
fn once_it_is_earned_back_it_leaves_nothing_in_a_snapshot() {
    let (limiter, clock) = cut_to_ten();
    clock.advance(secs(101));
    assert_eq!(limiter.snapshot(), Limiter::with_clock(bucket(1, 10), &clock).unwrap().snapshot());
}

#[test]
fn a_change_to_a_far_lower_rate_loses_no_part_of_a_permit() {
    for rate in [3, 7, 9] {
        let (limiter, clock) = on_manual_clock(bucket(rate, 10).starting_with(0));
        clock.advance(millis(100));
        limiter.set_rate(Rate::per_day(1)).unwrap();
        let (wait, exact) = (limiter.wait_time(1), secs(8_640 * (10 - rate)));
        assert!((exact - millis(1)..=exact + nanos(1)).contains(&wait), "{rate}: {wait:?}");
    }
}

#[test]
fn a_raise_during_a_back_off_keeps_the_debt_of_a_booking_in_a_pause() {
    let (limiter, _) = on_manual_clock(bucket(1, 10));
    limiter.pause_for(secs(5));
    assert_eq!(limiter.reserve(40), secs(35));
    limiter.back_off(secs(20));
    limiter.reconfigure(bucket(1, 100)).unwrap();
    assert_eq!(limiter.wait_time(1), secs(36));
}

#[test]
fn a_limit_that_is_set_during_a_back_off_restarts_with_one_permit() {
    let (limiter, clock) = on_manual_clock(Bucket::new(Rate::UNLIMITED, 10));
    limiter.back_off(secs(20));
    limiter.set_rate(Rate::per_second(1)).unwrap();
    clock.advance(secs(20));
    assert_eq!(drain(&limiter), 1);
}

#[cfg(feature = "keyed")]
mod keys {
    use nextfree::Keyed;

    use super::*;

    #[test]
    fn a_back_off_reaches_a_key_that_is_next_used_after_its_end() {
        let clock = ManualClock::new();
        let keyed = Keyed::<u8>::with_clock(bucket(1, 10), &clock).unwrap();
        let keys =
            [keyed.key(&0), keyed.key(&1), keyed.key(&2).with_policy(bucket(1, 20)).unwrap()];
        keys.iter().for_each(|key| key.try_acquire(1).unwrap());
        keys[1].pause_for(secs(1));
        keyed.back_off(secs(20));
        clock.advance(secs(22));
        assert_eq!(keys.map(|key| key.available()), [3; 3]);
    }

    #[test]
    fn a_key_that_resumes_during_the_tables_back_off_is_as_if_never_paused() {
        let keyed = Keyed::<u8>::with_clock(bucket(1, 10), ManualClock::new()).unwrap();
        let (paused, other) = (keyed.key(&0), keyed.key(&1));
        paused.pause_for(secs(10));
        assert_eq!([paused.reserve(40), other.reserve(40)], [secs(40), secs(30)]);
        keyed.back_off(secs(20));
        paused.pause_for(secs(100));
        paused.resume();
        assert_eq!([paused.wait_time(1), other.wait_time(1)], [secs(31); 2]);
    }
}
