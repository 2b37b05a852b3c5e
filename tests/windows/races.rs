//! A call on a sliding window that is interrupted by others, at each of its clock readings.

use std::sync::Arc;

use nextfree::{Limiter, Rate, Window};
use nextfree_support::interrupted::Interrupted;
use nextfree_support::*;

fn sliding(limit: u64) -> Window {
    Window::sliding(Rate::per_minute(limit))
}

fn limiter(limit: u64, taken: u64) -> (Arc<Limiter>, Arc<Interrupted>) {
    let (control, clock) = Interrupted::new();
    let limiter = Limiter::with_clock(sliding(limit), clock).unwrap();
    limiter.try_acquire(taken).unwrap();
    (Arc::new(limiter), control)
}

#[test]
fn a_refusal_under_a_lower_limit_does_not_outlast_it() {
    for nth in 1..6 {
        let (limiter, clock) = limiter(100, 10);
        clock.set(secs(5));
        let other = limiter.clone();
        let lower = move || other.set_rate(Rate::per_minute(5)).unwrap();
        let _ = clock.race(nth, lower, || limiter.try_acquire(1));
        limiter.set_rate(Rate::per_minute(100)).unwrap();
        assert_eq!(limiter.try_acquire(1), Ok(()), "{nth}");
    }
}

#[test]
fn a_later_caller_does_not_get_an_earlier_one_refused() {
    for nth in 1..6 {
        let (limiter, clock) = limiter(100, 1);
        clock.set(millis(59_999));
        let (other, other_clock) = (limiter.clone(), clock.clone());
        let later = move || {
            other_clock.set(millis(60_001));
            other.try_acquire(1).unwrap();
        };
        assert_eq!(clock.race(nth, later, || limiter.try_acquire(1)), Ok(()), "{nth}");
    }
}

#[test]
fn a_thousand_bookings_do_not_bring_back_the_room_of_the_first() {
    for (bookings, nth) in (1_022..1_026).flat_map(|it| [(it, 1), (it, 2)]) {
        let (limiter, clock) = limiter(10, 0);
        clock.set(millis(10));
        limiter.try_acquire(10).unwrap();
        (0..bookings).for_each(|_| _ = limiter.reserve(10));
        let other = limiter.clone();
        let _ = clock.race(
            nth,
            move || assert!(other.try_acquire(10).is_err()),
            || limiter.reserve(10),
        );
    }
}

#[test]
fn a_full_window_stays_full_while_it_is_restored() {
    for nth in 1..90 {
        let (limiter, clock) = limiter(10, 10);
        let (snapshot, other) = (limiter.snapshot(), limiter.clone());
        let refused = move || assert!(other.try_acquire(1).is_err(), "{nth}");
        clock.race(nth, refused, || limiter.restore(&snapshot)).unwrap();
        assert_eq!((limiter.available(), limiter.wait_time(10)), (0, secs(60)));
    }
}

#[cfg(feature = "keyed")]
mod keys {
    use nextfree::Keyed;

    use super::*;

    fn table(limit: u64, taken: u64) -> (Arc<Keyed<u8>>, Arc<Interrupted>) {
        let (control, clock) = Interrupted::new();
        let keyed = Keyed::with_clock(sliding(limit), clock).unwrap();
        keyed.key(&1).try_acquire(taken).unwrap();
        control.set(secs(5));
        (Arc::new(keyed), control)
    }

    #[test]
    fn a_refusal_during_a_pause_does_not_outlast_it() {
        for nth in 1..6 {
            let (keyed, clock) = table(100, 1);
            let other = keyed.owned_key(&1);
            let pause = move || other.pause_for(secs(3_600));
            let _ = clock.race(nth, pause, || keyed.key(&1).try_acquire(1));
            keyed.key(&1).resume();
            assert_eq!(keyed.key(&1).try_acquire(1), Ok(()), "{nth}");
        }
    }

    #[test]
    fn a_refund_counts_once_while_the_log_is_enlarged() {
        for nth in 1..6 {
            let (keyed, clock) = table(10, 8);
            keyed.key(&1).try_acquire(2).unwrap();
            let larger = keyed.owned_key(&1).with_policy(sliding(20)).unwrap();
            clock.race(nth, move || larger.cap_available(99), || keyed.key(&1).refund(4));
            assert_eq!(keyed.key(&1).available(), 4, "{nth}");
        }
    }
}

#[test]
fn a_clock_reading_that_is_just_behind_another_threads_refuses_nobody_at_a_step() {
    use nextfree::{Bucket, Clock, Limiter, Policy, Rate, Window};

    let rate = Rate::per_second(1_000);
    for policy in [Policy::from(Window::fixed(rate)), Bucket::new(rate, 1_000).stepped().into()] {
        // The last is read first, and the first stays.
        let readings = std::sync::Arc::new(std::sync::Mutex::new(vec![secs(0)]));
        let shared = readings.clone();
        let now = move || match &mut *shared.lock().unwrap() {
            only if only.len() == 1 => only[0],
            more => more.pop().unwrap(),
        };
        let limiter = Limiter::with_clock(policy, Clock::custom(now, drop)).unwrap();
        *readings.lock().unwrap() = vec![secs(5)];
        limiter.try_acquire(1).unwrap();
        let behind = secs(5) - nanos(500);
        readings.lock().unwrap().extend([behind, behind]);
        assert_eq!(limiter.try_acquire(1), Ok(()), "{policy:?}");
    }
}
