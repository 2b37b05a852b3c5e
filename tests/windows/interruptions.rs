//! Calls that others come in the middle of, and how often a call reads the clock.

use std::sync::{Arc, mpsc};

use nextfree::{All, Limit, Limiter, Policy};
use nextfree_support::interrupted::Interrupted;
use nextfree_support::*;

use crate::both;

fn interruptible(policy: impl Into<Policy>) -> (Arc<Limiter>, Arc<Interrupted>) {
    let (control, clock) = Interrupted::new();
    (Arc::new(Limiter::with_clock(policy, clock).unwrap()), control)
}

#[test]
fn an_entry_that_is_closed_under_a_caller_counts_once() {
    for nth in 1..4 {
        let (limiter, clock) = interruptible(both(10)[0]);
        limiter.try_acquire(5).unwrap();
        clock.set(secs(5));
        let other = limiter.clone();
        let take_one = move || other.try_acquire(1).unwrap();
        assert_eq!(clock.race(nth, take_one, || limiter.try_acquire(4)), Ok(()), "{nth}");
    }
}

#[test]
fn two_racing_takers_count_the_idle_time_after_a_cut_once() {
    let (limiter, clock) = interruptible(bucket(1, 100));
    limiter.try_acquire(100).unwrap();
    limiter.reconfigure(bucket(1, 10)).unwrap();
    clock.set(secs(40));
    let other = limiter.clone();
    clock.race(1, move || other.try_acquire(1).unwrap(), || limiter.try_acquire(1)).unwrap();
    limiter.reconfigure(bucket(1, 100)).unwrap();
    assert_eq!(limiter.available(), 38);
}

#[test]
fn bookings_and_refunds_do_not_wait_for_a_thread_that_holds_the_settings() {
    let (limiter, clock) = interruptible(bucket(1, 10));
    let (other, (sender, receiver)) = (limiter.clone(), mpsc::channel());
    let book = move || {
        std::thread::spawn(move || sender.send((other.reserve(15), other.refund(2))));
        assert_eq!(receiver.recv_timeout(secs(10)), Ok((secs(5), ())));
    };
    let _ = clock.race(1, book, || limiter.snapshot());
    assert_eq!(limiter.available(), -3);
}

#[test]
fn a_back_off_that_is_over_before_its_caller_runs_again_still_takes_the_burst() {
    for nth in 1..4 {
        let (limiter, clock) = interruptible(bucket(1, 10));
        let later = clock.clone();
        clock.race(nth, move || later.set(secs(3)), || limiter.back_off(secs(1))).unwrap();
        assert_eq!(limiter.available(), 3, "{nth}");
    }
}

/// Tries `window` together with a bucket that another caller empties meanwhile.
fn check_lost_race(window: impl Limit, nth: u64) {
    let ((rival, clock), before) = (interruptible(bucket(1, 1)), window.status().available());
    let other = rival.clone();
    let all = All::new((&window, &rival));
    let tried = clock.race(nth, move || _ = other.try_acquire(1), || all.try_acquire(1));
    assert_eq!(window.status().available(), before - i64::from(tried.is_ok()), "{nth}");
}

#[test]
fn an_all_that_loses_a_race_refunds_the_window_that_it_charged() {
    for (window, nth) in both(10).into_iter().flat_map(|it| [(it, 1), (it, 2)]) {
        for taken in [0, 1] {
            let (limiter, clock) = on_manual_clock(window);
            #[cfg(feature = "keyed")]
            let keyed = nextfree::Keyed::<u8>::with_clock(window, &clock).unwrap();
            clock.set(secs(150));
            limiter.try_acquire(taken).unwrap();
            check_lost_race(&limiter, nth);
            #[cfg(feature = "keyed")]
            {
                keyed.key(&0).try_acquire(taken).unwrap();
                check_lost_race(keyed.key(&0), nth);
                // The try is also what moves this one back to the table's policy.
                let moved = keyed.key(&1).with_policy(bucket(1, 10)).unwrap();
                moved.try_acquire(1).unwrap();
                check_lost_race(keyed.key(&1), nth);
            }
        }
    }
}

#[test]
fn an_all_asks_a_later_window_about_its_room_and_its_pause() {
    for window in both(10) {
        let ((first, _), (second, _)) = (on_manual_clock(bucket(1, 10)), on_manual_clock(window));
        let all = All::new((&first, &second));
        assert_eq!(all.try_acquire(3), Ok(()));
        second.pause_for(secs(5));
        assert_eq!(all.try_acquire(3).unwrap_err().retry_after(), Some(secs(5)));
        second.resume();
        assert_eq!([first.available(), second.available()], [7; 2]);
    }
}

/// The clock is most of what a call costs.
#[test]
fn a_busy_window_reads_the_clock_once_for_each_grant_or_refusal() {
    for window in both(100) {
        let (limiter, clock) = interruptible(window);
        for at in [1, 3, 5] {
            clock.set(YEAR + secs(at));
            limiter.try_acquire(10).unwrap();
        }
        let before = clock.readings();
        (0..35).for_each(|_| limiter.try_acquire(1).unwrap());
        (0..35).for_each(|_| _ = limiter.request(1).wait().unwrap());
        assert_eq!(clock.readings() - before, 70, "{window:?}");

        assert!(limiter.try_acquire(1).is_err());
        let before = clock.readings();
        assert!((0..20).all(|_| limiter.try_acquire(1).is_err()));
        assert_eq!(clock.readings() - before, 20, "{window:?}");
    }
}
