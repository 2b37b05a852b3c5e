//! `All`, on one thread and on many.

use std::sync::Arc;
use std::time::Duration;

use nextfree::{All, Bucket, Clock, Limit, Limiter, ManualClock, Policy, Rate};
use nextfree_support::threads::race;
use nextfree_support::*;

fn pair(a: impl Into<Policy>, b: impl Into<Policy>) -> (Limiter, Limiter, ManualClock) {
    let (a, clock) = on_manual_clock(a);
    (a, Limiter::with_clock(b, &clock).unwrap(), clock)
}

#[test]
fn a_refused_call_is_charged_to_nobody() {
    let (minute, second, clock) = pair(Bucket::new(Rate::per_minute(2), 2), bucket(1, 1));
    let all = All::new((&minute, &second));
    let passes_at = |time| {
        clock.set(secs(time));
        all.try_acquire(1).is_ok()
    };
    assert_eq!([0, 0, 1].map(passes_at), [true, false, true]);
}

#[test]
fn a_refusal_leaves_every_policy_as_it_was() {
    for policy in every_policy() {
        let (member, closed, _) = pair(policy, bucket(1, 1).starting_with(0));
        All::new([&member, &closed]).try_acquire(1).unwrap_err();
        let (fresh, _) = on_manual_clock(policy);
        assert!((0..15).all(|_| member.reserve(1) == fresh.reserve(1)), "{policy:?}");
    }
}

#[test]
fn retry_after_is_the_longest() {
    let (slow, fast, _) = pair(bucket(1, 9).starting_with(0), bucket(10, 5).starting_with(0));
    for all in [All::new([&slow, &fast]), All::new([&fast, &slow])] {
        let retry_after = |permits| all.try_acquire(permits).unwrap_err().retry_after();
        assert_eq!([2, 6].map(retry_after), [Some(secs(2)), None]);
        assert_eq!((all.try_acquire(0), all.acquire(0)), (Ok(()), Duration::ZERO));
    }
}

#[test]
fn members_come_in_any_list_and_are_charged_once_each() {
    let (a, b, _) = pair(bucket(1, 9), bucket(1, 9));
    let (a, b) = (Arc::new(a), Arc::new(b));
    let shared = vec![Arc::clone(&a), Arc::clone(&b)];
    let mixed: Vec<&dyn Limit> = vec![&*a, &b, &a];
    All::new((&*a, Arc::clone(&b), &a)).try_acquire(1).unwrap();
    All::new(&shared[..]).try_acquire(1).unwrap();
    All::new(shared).try_acquire(1).unwrap();
    All::new(mixed).acquire(1);
    assert_eq!((a.available(), b.available()), (5, 5));
    assert_eq!(All::new(Vec::<&Limiter>::new()).try_acquire(u64::MAX), Ok(()));
}

#[test]
fn trying_allocates_nothing() {
    let (a, b, _) = pair(bucket(1, 9), bucket(1, 3));
    let try_both =
        || assert_eq!((0..5).filter(|_| All::new((&a, &b)).try_acquire(1).is_ok()).count(), 3);
    assert_eq!(allocation_counter::measure(try_both).count_total, 0);
}

#[test]
fn waiting_for_one_member_does_not_bunch_calls_on_another() {
    let (spaced, stepped, clock) =
        pair(bucket(10, 1), Bucket::new(Rate::per_minute(3), 3).stepped());
    let all = All::new((&spaced, &stepped));
    let times = [(); 6].map(|()| {
        let before = clock.now();
        assert_eq!(all.acquire(1), clock.now() - before);
        clock.now()
    });
    assert_eq!(times, [0, 100, 200, 60_000, 60_100, 60_200].map(millis));
}

#[test]
fn a_request_above_one_members_capacity_is_served() {
    let (small, large, _) = pair(bucket(10, 5), bucket(1, 100));
    assert_eq!(All::new((&large, &small)).acquire(20), millis(1_500));
    assert_eq!((small.available(), large.available()), (0, 80));
}

#[test]
fn racing_callers_charge_all_or_none() {
    let (wide, narrow, _) = pair(bucket(1, 50_000), bucket(1, 20_000));
    let all = All::new((&wide, &narrow));
    let granted = race(|| (0..5_000).filter(|_| all.try_acquire(1).is_ok()).count());
    assert_eq!(
        (granted.iter().sum(), wide.available(), narrow.available()),
        (20_000usize, 30_000, 0)
    );
}

#[test]
fn the_waits_of_a_request_above_several_capacities_overlap() {
    let (a, b, _) = pair(bucket(10, 5), bucket(5, 5));
    assert_eq!(All::new((&a, &b)).acquire(20), secs(3));
}

#[test]
fn a_wait_that_saturates_ends_as_a_limiters_does() {
    for (permits, pause) in [(u64::MAX, Duration::ZERO), (1, Duration::MAX)] {
        let (a, b, clock) = pair(bucket(10, 5), bucket(5, 5));
        b.pause_for(pause);
        assert!(All::new((&a, &b)).acquire(permits) > 30 * YEAR && clock.now() > 30 * YEAR);
    }
}

#[test]
fn late_sleeps_do_not_lower_the_rate() {
    let time = ManualClock::new();
    let (reader, sleeper) = (time.clone(), time.clone());
    let late = Clock::custom(move || reader.now(), move |wait| sleeper.advance(wait + millis(1)));
    let limits =
        [30_000, 40_000].map(|it| Limiter::with_clock(bucket(it, 1), late.clone()).unwrap());
    (0..30_000).for_each(|_| _ = All::new(&limits).acquire(1));
    assert!((999..=1_001).contains(&time.now().as_millis()), "{time:?}");
}

#[test]
fn debug_output_shows_what_each_member_has() {
    let (a, b, _) = pair(bucket(1, 9), bucket(1, 3));
    assert_eq!(format!("{:?}", All::new((&a, &b))), "All { available: [9, 3] }");
    assert!(format!("{:?}", nextfree::io::Reader::new((), &a)).contains("available: 9"));
}
