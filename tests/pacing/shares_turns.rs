//! Just what is kept for whom, while the classes of a `Shares` take turns.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use nextfree::{All, Bucket, Class, Clock, Limiter, ManualClock, Rate, Shares};
use nextfree_support::tasks::poll_once;
use nextfree_support::*;

fn emptied(bucket: Bucket, weights: [u32; 2]) -> (Shares, [Class; 2], ManualClock) {
    let clock = ManualClock::still();
    let shares = Shares::with_clock(bucket, weights, &clock).unwrap();
    let classes = [0, 1].map(|it| shares.class(it).clone());
    classes[0].try_acquire(classes[0].status().capacity()).unwrap();
    (shares, classes, clock)
}

/// A permit a millisecond and weights of 3 and 1, so half of the capacity is 30 and 10 permits.
/// The light class has been refused `permits`, `ago` milliseconds ago, when the bucket was empty.
fn refused(permits: u64, ago: u64) -> (Shares, [Class; 2], ManualClock) {
    let (shares, classes, clock) = emptied(bucket(1_000, 80), [3, 1]);
    assert_eq!(classes[1].try_acquire(permits).unwrap_err().retry_after(), Some(millis(permits)));
    clock.advance(millis(ago));
    (shares, classes, clock)
}

fn take_all(class: &Class) -> u64 {
    (0..10_000).take_while(|_| class.try_acquire(1).is_ok()).count() as u64
}

#[test]
fn a_class_leaves_what_the_other_needs_to_catch_up_within_half_of_the_capacity() {
    for (class, taken, kept) in [(0, 12, 4), (0, 36, 10), (1, 4, 12), (1, 12, 30)] {
        let (_, classes, _) = refused(1, 50);
        let (ahead, behind, left) = (&classes[class], &classes[1 - class], 50 - taken);
        ahead.try_acquire(taken).unwrap();
        assert_eq!(
            [ahead.available(), behind.available()],
            [left - kept, left].map(|it| it as i64)
        );
        assert!(ahead.try_acquire(left - kept + 1).is_err());
        ahead.try_acquire(left - kept).unwrap();
    }
}

#[test]
fn a_lead_stays_the_same_in_permits_under_a_new_weight() {
    let (shares, [heavy, _], _) = refused(1, 50);
    heavy.try_acquire(12).unwrap();
    shares.set_weight(0, 6).unwrap();
    assert_eq!(heavy.available(), 38 - 12 / 6);
}

#[test]
fn what_is_refunded_has_not_been_had() {
    let (_, [heavy, _], _) = refused(1, 50);
    heavy.try_acquire(24).unwrap();
    heavy.refund(12);
    assert_eq!(heavy.available(), 38 - 12 / 3);
}

#[test]
fn an_idle_class_falls_no_further_behind_than_its_part_of_half_the_capacity() {
    let (_, [heavy, light], clock) = refused(1, 50);
    for _ in 0..10 {
        heavy.try_acquire(30).unwrap();
        clock.advance(millis(30));
    }
    // That is 10 permits, and 10 more for the other's last call. Then it is 5 ahead.
    light.try_acquire(25).unwrap();
    assert_eq!(light.available(), 25 - 3 * 5);

    // Nor does more show once the other has given back its lead.
    let (_, [heavy, _], clock) = refused(1, 30);
    for _ in 0..30 {
        heavy.try_acquire(3).unwrap();
        clock.advance(millis(3));
    }
    heavy.refund(30);
    assert_eq!(heavy.available(), 60 - (10 + 1 - 30 / 3));
}

#[test]
fn a_class_with_a_waiter_keeps_all_that_it_falls_behind_by() {
    let (_, [light, heavy], clock) = emptied(bucket(10_000, 120), [1, 2]);
    let mut waiter = pin!(heavy.acquire_async(2));
    assert!(!poll_once(waiter.as_mut()));
    clock.advance(millis(11));
    light.try_acquire(25).unwrap();
    assert_eq!(light.available(), 110 - 25 - 2 * 25 - 2);
    light.try_acquire(5).unwrap();
    assert_eq!(light.available(), 110 - 30 - 2 * 30 - 2);
}

#[test]
fn a_waiter_that_is_20_ms_late_counts_as_idle() {
    let (_, [light, heavy], clock) = emptied(bucket(1_000, 32), [1, 7]);
    let mut waiter = pin!(heavy.acquire_async(2));
    assert!(!poll_once(waiter.as_mut()));
    clock.advance(millis(21));
    light.try_acquire(3).unwrap();
    assert_eq!(light.available(), 0);
    clock.advance(millis(1));
    assert_eq!(light.available(), 22 - 3 - 16 * 7 / 8);
}

#[test]
fn refused_permits_are_kept_until_20_ms_after_the_retry_time_or_until_the_class_is_served() {
    let (_, [heavy, _], clock) = refused(10, 29);
    heavy.try_acquire(3).unwrap();
    assert_eq!(heavy.available(), 29 - 3 - 1 - 10);
    clock.advance(millis(1));
    assert_eq!(heavy.available(), 30 - 3 - 1);

    let (_, [heavy, light], _) = refused(10, 20);
    heavy.try_acquire(9).unwrap();
    light.try_acquire(1).unwrap();
    assert_eq!(heavy.available(), 20 - 10 - (9 / 3 - 1));
}

#[test]
fn a_class_that_is_held_back_looks_again_after_an_eighth_of_the_capacity() {
    let (_, [heavy, _], clock) = refused(80, 10);
    heavy.try_acquire(3).unwrap();
    assert_eq!([0, 1].map(|it| heavy.wait_time(it)), [Duration::ZERO, millis(80 / 8 + 1)]);
    // A full bucket is anyone's, but only once nobody behind is expected back.
    clock.set(millis(99));
    assert_eq!(heavy.available(), 0);
    clock.set(millis(100));
    assert_eq!(heavy.available(), 80);
}

#[test]
fn turns_end_once_the_bucket_is_three_quarters_full_and_nobody_is_expected_back() {
    for (wanted, ago, kept) in [(1, 59, 4), (1, 60, 0), (40, 60, 0), (41, 60, 4 + 41)] {
        let (_, [heavy, _], _) = refused(wanted, ago);
        heavy.try_acquire(12).unwrap();
        assert_eq!(heavy.available(), ago as i64 - 12 - kept, "{wanted} {ago}");
    }
}

#[test]
fn leads_are_forgotten_when_turns_end() {
    let (_, [heavy, _], clock) = refused(1, 50);
    heavy.try_acquire(30).unwrap();
    clock.advance(millis(40));
    assert_eq!(take_all(&heavy), 60);
    clock.advance(millis(30));
    assert_eq!(heavy.available(), 30);
}

#[test]
fn the_rate_and_the_capacity_change_for_every_class() {
    let (shares, classes, _) = emptied(bucket(1_000, 80), [3, 1]);
    shares.set_rate(Rate::per_second(10)).unwrap();
    assert_eq!(classes.each_ref().map(|it| it.wait_time(1)), [millis(100); 2]);
    shares.reconfigure(bucket(10, 7)).unwrap();
    assert_eq!(classes.each_ref().map(|it| it.status().capacity()), [7; 2]);
}

#[test]
fn more_than_3_ms_is_made_up_for_only_after_another_such_delay_and_never_more_than_250() {
    for (delays, made_up) in [
        ([2, 10], [2, 3]),
        ([3, 10], [3, 3]),
        ([4, 10], [3, 10]),
        ([4, 250], [3, 250]),
        ([4, 251], [3, 0]),
    ] {
        let (clock, late) = (ManualClock::new(), Arc::new(AtomicU64::new(0)));
        let (reader, by) = (clock.clone(), Arc::clone(&late));
        let sleep = move |wait| clock.advance(wait + millis(by.load(Relaxed)));
        let clock = Clock::custom(move || reader.now(), sleep);
        let shares = Shares::with_clock(bucket(4_000, 1), [1], clock).unwrap();
        let class = shares.class(0);
        class.try_acquire(1).unwrap();
        let got = delays.map(|delay| {
            late.store(delay, Relaxed);
            class.acquire(1);
            (take_all(class) + 1) / 4
        });
        assert_eq!(got, made_up, "{delays:?}");
    }
}

#[test]
fn what_a_late_waiter_has_left_lasts_as_long_again_as_it_was_late() {
    // When the bucket is seen full, and when permits are taken, in ms since the waiter was due. It
    // runs at the last look. Of a delay 3 ms count, and as much again that earlier looks have kept.
    for (looks, taken_at, made_up) in [
        (&[2][..], 3, 3),
        (&[2], 4, 0),
        (&[8], 8, 3),
        (&[2, 5], 5, 5),
        (&[2, 5, 8], 8, 6),
        (&[2, 7], 7, 6),
        (&[2, 8], 8, 3),
    ] {
        let (_, [class, other], clock) = emptied(bucket(10_000, 1), [1, 1]);
        let (mut waiter, due) = (pin!(class.acquire_async(1)), Duration::from_micros(100));
        assert!(!poll_once(waiter.as_mut()));
        for &at in looks {
            clock.set(due + millis(at));
            _ = other.status();
        }
        assert!(poll_once(waiter.as_mut()));
        clock.set(due + millis(taken_at));
        assert_eq!((take_all(&class) + 5) / 10, made_up, "{looks:?} {taken_at}");
    }
}

#[test]
fn a_waiter_that_woke_in_time_and_is_held_up_by_another_limit_is_not_late() {
    let (_, [class, other], clock) = emptied(bucket(1_000, 1), [1, 1]);
    let second = Limiter::with_clock(bucket(1, 1), &clock).unwrap();
    let both = All::new((&class, &second));
    let mut waiter = pin!(both.acquire_async(1));
    assert!(!poll_once(waiter.as_mut()));
    second.pause_for(secs(1));
    clock.advance(millis(1));
    assert!(!poll_once(waiter.as_mut()));
    clock.advance(millis(50));
    assert_eq!(take_all(&other), 1);
}

#[test]
fn debug_output_counts_the_classes_and_names_each() {
    let (shares, [_, second], _) = emptied(bucket(1, 1), [3, 1]);
    let text = format!("{shares:?}");
    assert!(text.starts_with("Shares {") && text.contains("classes: 2"), "{text}");
    assert_eq!(format!("{second:?}"), "Class { index: 1, .. }");
}
