//! The counts of fixed windows that bookings have left partly unused.

use nextfree::{Limiter, ManualClock, Rate, Window};
use nextfree_support::*;

fn ten_a_minute() -> Window {
    Window::fixed(Rate::per_minute(10))
}

/// No two of these fit in one window, and neighbours differ.
fn size(window: u64) -> u64 {
    7 - window % 2
}

fn booked_for(windows: u64) -> (Limiter, ManualClock) {
    let (limiter, clock) = on_manual_clock(ten_a_minute());
    (0..windows).for_each(|it| assert_eq!(limiter.reserve(size(it)), secs(60 * it)));
    (limiter, clock)
}

#[test]
fn refunds_reopen_the_newest_windows_one_by_one() {
    // Beyond 64, the oldest are counted as fuller than they are.
    for (windows, exact_from) in [(64, 1), (80, 20)] {
        let (limiter, _) = booked_for(windows);
        limiter.restore(&limiter.snapshot()).unwrap();
        for last in (exact_from..windows).rev() {
            limiter.refund(size(last));
            let room = 10 - size(last - 1);
            let waits = [room, room + 1].map(|it| limiter.wait_time(it));
            assert_eq!(waits, [secs(60 * (last - 1)), secs(60 * last)], "{windows}");
        }
    }
}

#[test]
fn a_snapshot_from_the_future_keeps_its_bookings_in_their_windows() {
    let (old, clock) = on_manual_clock(ten_a_minute());
    clock.set(secs(600));
    assert_eq!([7, 6].map(|it| old.reserve(it)), [secs(0), secs(60)]);
    let snapshot = old.snapshot();
    clock.set(secs(470));
    let new = Limiter::with_clock(ten_a_minute(), &clock).unwrap();
    new.restore(&snapshot).unwrap();
    assert_eq!([4, 5].map(|it| new.wait_time(it)), [secs(190), secs(250)]);
    new.refund(6);
    assert_eq!([3, 4].map(|it| new.wait_time(it)), [secs(130), secs(190)]);
}

#[test]
fn windows_that_are_over_leave_nothing_in_a_snapshot() {
    let [used, unused] = [3, 0].map(|windows| {
        let (limiter, clock) = booked_for(windows);
        clock.set(secs(150));
        limiter.cap_available(2);
        limiter.snapshot()
    });
    assert_eq!(used, unused);
}
