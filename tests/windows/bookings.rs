//! Bookings for later windows, through refunds and pauses.

use nextfree::{Rate, Window};
use nextfree_support::*;

use crate::both;

#[test]
fn a_refund_leaves_a_spread_booking_as_if_it_had_been_smaller() {
    let [sliding, _] = both(10);
    for (taken, refund) in [0, 4].into_iter().flat_map(|it| (0..=101).map(move |n| (it, n))) {
        let [refunded, smaller] = [101, 101 - refund].map(|permits| {
            let (limiter, clock) = on_manual_clock(sliding);
            limiter.try_acquire(taken).unwrap();
            clock.advance(secs(7));
            let _ = limiter.reserve(permits);
            limiter
        });
        refunded.refund(refund / 2);
        refunded.refund(refund - refund / 2);
        // What is left of it keeps its time, where a small one could have come sooner.
        if taken == 0 || refund <= 91 || refund == 101 {
            let waits = [1, 5, 10].map(|it| (refunded.wait_time(it), smaller.wait_time(it)));
            assert!(waits.iter().all(|(one, other)| one == other), "{taken}, {refund}: {waits:?}");
        }
    }
}

#[test]
fn a_refund_of_any_size_takes_no_time() {
    let (limiter, _) = on_manual_clock(Window::sliding(Rate::new(1, millis(1))));
    let _ = limiter.reserve(u64::MAX);
    limiter.refund(u64::MAX);
    assert_eq!(limiter.available(), 1);
}

#[test]
fn what_was_booked_during_a_pause_counts_in_its_own_window_after_resume() {
    for window in both(100) {
        let (limiter, clock) = on_manual_clock(window);
        limiter.pause_for(secs(600));
        assert_eq!(limiter.reserve(100), secs(600));
        limiter.resume();
        clock.set(secs(600));
        assert_eq!(drain(&limiter), 0, "{window:?}");
        clock.set(secs(660));
        assert_eq!(drain(&limiter), 100);
    }
}

#[cfg(feature = "keyed")]
#[test]
fn the_same_holds_for_the_pause_of_a_key_or_a_table() {
    for window in both(100) {
        let clock = nextfree::ManualClock::new();
        let [own, all] =
            [(); 2].map(|()| nextfree::Keyed::<u8>::with_clock(window, &clock).unwrap());
        let keys = [own.key(&1), all.key(&1)];
        keys[0].pause_for(secs(600));
        all.pause_for(secs(600));
        assert_eq!(keys.map(|key| key.reserve(100)), [secs(600); 2]);
        keys[0].resume();
        all.resume();
        clock.set(secs(600));
        assert_eq!(keys.map(|key| key.try_acquire_up_to(100)), [0; 2], "{window:?}");
    }
}

#[cfg(feature = "serde")]
#[test]
fn a_log_that_no_limiter_could_have_written_is_refused() {
    let (limiter, _) = on_manual_clock(Window::sliding(Rate::per_hour(10)));
    let mut saved = serde_json::to_value(limiter.snapshot()).unwrap();
    for entry in [[1, 1 << 47], [1, 0], [(1_u64 << 60) - 1, 1]] {
        saved["returns"] = serde_json::json!([entry]);
        assert!(limiter.restore(&serde_json::from_value(saved.clone()).unwrap()).is_err());
    }
    // The furthest that one can write.
    let _ = limiter.reserve(u64::MAX);
    assert_eq!(limiter.restore(&limiter.snapshot()), Ok(()));
}
