//! Each verb on a window.

use std::io::Write;
use std::time::{Duration, SystemTime};

use nextfree::{Clock, Limiter, ManualClock, Policy, Rate, Window, io::Writer};
use nextfree_support::threads::race;
use nextfree_support::*;

use crate::{both, fullest_span};

fn started_at(window: Window, start: Duration) -> (Limiter, ManualClock) {
    let clock = ManualClock::new();
    clock.set(start);
    (Limiter::with_clock(window, &clock).unwrap(), clock)
}

#[test]
fn two_in_any_ten_seconds() {
    let (limiter, _) = on_manual_clock(Window::sliding(Rate::new(2, secs(10))));
    assert_eq!([(); 5].map(|()| limiter.reserve(1)), [0, 0, 10, 10, 20].map(secs));
}

#[test]
fn a_fixed_window_follows_the_clock_and_not_the_start_of_the_process() {
    for (offset, left) in [(0, 40), (25, 5), (3_615, 55)] {
        let (limiter, clock) = started_at(both(1_200)[1].offset(secs(offset)), secs(20));
        assert_eq!((drain(&limiter), limiter.wait_time(1)), (1_200, secs(left)));
        assert_eq!((limiter.acquire(1_200), clock.now()), (secs(left), secs(20 + left)));
    }
}

#[test]
fn a_fixed_window_on_the_real_clock_ends_at_midnight_utc() {
    for clock in [Clock::system(), Clock::monotonic()] {
        let since_epoch = || SystemTime::UNIX_EPOCH.elapsed().unwrap();
        let limiter = Limiter::with_clock(Window::fixed(Rate::per_day(1)), clock).unwrap();
        let (before, _, wait) = (since_epoch(), limiter.reserve(1), limiter.wait_time(1));
        let midnight = secs((since_epoch() + wait + millis(1)).as_secs() / 86_400 * 86_400);
        assert!(before + wait <= midnight + millis(1) && midnight > before, "{before:?}, {wait:?}");
    }
}

#[test]
fn no_window_opens_twice_when_the_clock_is_set_back() {
    for window in both(10) {
        let (limiter, clock) = started_at(window, secs(600));
        let visit = |at| (clock.set(secs(at)), drain(&limiter)).1;
        assert_eq!([600, 720, 610, 0, 730, 780].map(visit), [10, 10, 0, 0, 0, 10]);
    }
}

#[test]
fn a_request_is_not_split_between_two_windows() {
    for window in both(1_200) {
        let (limiter, clock) = on_manual_clock(window);
        let uses = Vec::from_iter((0..20).map(|_| (limiter.acquire(500), (clock.now(), 500)).1));
        assert_eq!((fullest_span(&uses, secs(60)), clock.now()), (1_000, secs(540)));
    }
}

#[test]
fn a_request_above_the_limit_is_refused_or_spread_over_whole_windows() {
    for window in both(10) {
        let (limiter, _) = on_manual_clock(window);
        let refusals = [
            limiter.try_acquire(11).unwrap_err(),
            limiter.reserve_within(11, Duration::MAX).unwrap_err(),
            limiter.acquire_within(11, YEAR).unwrap_err(),
            limiter.request(11).wait().unwrap_err(),
        ];
        assert!(refusals.iter().all(|denied| denied.retry_after().is_none()));
        limiter.try_acquire(1).unwrap();
        assert_eq!([25, 5, 1].map(|permits| limiter.reserve(permits)), [180, 180, 240].map(secs));
        assert!(limiter.reserve(u64::MAX) > 30 * YEAR && limiter.try_acquire(1).is_err());
    }
}

#[test]
fn a_refund_gives_back_the_newest_permits() {
    let (limiter, clock) = on_manual_clock(both(10)[0]);
    for (at, permits) in [(0, 4), (20, 3), (40, 3)] {
        clock.set(secs(at));
        limiter.try_acquire(permits).unwrap();
    }
    limiter.refund(5);
    assert_eq!([5, 9, 10].map(|permits| limiter.wait_time(permits)), [0, 20, 40].map(secs));
    limiter.refund(u64::MAX);
    assert_eq!(drain(&limiter), 10);
}

#[test]
fn a_booking_that_is_refunded_leaves_the_window_open() {
    for window in both(10) {
        let (limiter, _) = on_manual_clock(window);
        limiter.try_acquire(10).unwrap();
        assert_eq!((limiter.reserve(4), limiter.available()), (secs(60), -4));
        limiter.refund(7);
        assert_eq!(drain(&limiter), 3);
    }
}

#[test]
fn settling_gives_back_only_what_still_counts() {
    for window in both(10) {
        let (limiter, clock) = on_manual_clock(window);
        let [old, recent] =
            [0, 70].map(|at| (clock.set(secs(at)), limiter.request(8).wait().unwrap()).1);
        old.settle(&limiter, 0);
        assert_eq!(limiter.available(), 2);
        clock.advance(secs(20));
        recent.settle(&limiter, 5);
        assert_eq!(limiter.available(), 5);
    }
}

#[test]
fn a_window_keeps_its_use_through_a_change_and_its_balance_through_a_pause() {
    for window in both(1_000) {
        let (limiter, clock) = on_manual_clock(window);
        limiter.try_acquire(900).unwrap();
        limiter.set_rate(Rate::per_minute(1_500)).unwrap();
        limiter.pause_for(secs(1));
        limiter.cap_available(550);
        assert_eq!((limiter.available(), limiter.wait_time(550)), (0, secs(1)));
        clock.advance(secs(1));
        let status = limiter.status();
        assert_eq!(
            (status.capacity(), status.available(), status.full_in()),
            (1_500, 550, secs(59))
        );
        limiter.set_rate(Rate::per_minute(500)).unwrap();
        assert_eq!((limiter.available(), limiter.wait_time(500)), (0, secs(59)));
        limiter.pause_for(Duration::MAX);
        limiter.reset();
        assert_eq!(drain(&limiter), 500);
    }
}

#[test]
fn bad_settings_are_errors() {
    let setting = |window: Window| Limiter::new(window).unwrap_err().setting();
    let rates = [
        Rate::UNLIMITED,
        Rate::per_second_f64(0.5),
        Rate::per_second(0),
        Rate::per_second(u64::MAX),
    ];
    assert!(
        rates
            .iter()
            .all(|&it| [Window::sliding(it), Window::fixed(it)].map(setting) == ["rate"; 2])
    );
    let periods = [nanos(999_999), 5 * YEAR].map(|period| Window::sliding(Rate::new(1, period)));
    assert_eq!(
        (periods.map(setting), setting(both(1)[0].offset(secs(1)))),
        (["rate period"; 2], "offset")
    );

    let (limiter, _) = on_manual_clock(both(1)[1]);
    let changes = [both(1)[0], Window::fixed(Rate::per_hour(1)), both(1)[1].offset(secs(1))];
    assert_eq!(
        changes.map(|it| limiter.reconfigure(it).unwrap_err().setting()),
        ["policy", "rate period", "offset"]
    );
    assert_eq!(limiter.policy(), Policy::Window(both(1)[1]));
}

#[test]
fn a_stream_keeps_to_a_window() {
    for window in both(60_000) {
        let (limiter, clock) = on_manual_clock(window);
        Writer::new(std::io::sink(), &limiter).write_all(&[0; 180_001]).unwrap();
        assert_eq!(clock.now(), secs(180));
    }
}

#[test]
fn no_verb_allocates() {
    for window in both(50) {
        let (limiter, clock) = on_manual_clock(window);
        let counted = allocation_counter::measure(|| {
            for permits in (0..9).cycle().take(500) {
                let _ = (limiter.try_acquire(permits), limiter.reserve(1), limiter.status());
                limiter.refund(permits / 2);
                clock.advance(millis(700));
            }
        });
        assert_eq!(counted.count_total, 0);
    }
}

#[test]
fn racing_threads_get_all_of_each_window_and_no_more() {
    for window in both(4_000) {
        let (limiter, clock) = on_manual_clock(window);
        for minute in 0..12 {
            clock.set(secs(120 * minute));
            // They cross from cell to cell as they go, and stay within the period.
            let take = |call: u64| {
                clock.advance(millis(4));
                let permits = 1 + call % 3;
                let taken = limiter.try_acquire(permits).map_or(0, |()| permits);
                if taken == 3 {
                    limiter.refund(1);
                }
                taken.min(2)
            };
            let granted: u64 = race(|| (0..1_500).map(take).sum::<u64>()).iter().sum();
            assert_eq!(granted + drain(&limiter), 4_000, "{window:?}");
        }
    }
}

#[cfg(feature = "serde")]
#[test]
fn windows_are_read_from_files_and_written_back() {
    let read = |text: &str| toml::from_str::<Window>(text).map_err(|error| error.to_string());
    let daily = Window::fixed(Rate::per_day(10_000)).offset(secs(8 * 3_600));
    assert_eq!(read("kind = 'Fixed Window'\nrate = '10000/day'\noffset = '8h'"), Ok(daily));
    for window in [daily, both(5)[0], both(5)[1]] {
        assert_eq!(read(&toml::to_string(&window).unwrap()), Ok(window));
    }
    assert!(read("rate = '5/min'").unwrap_err().contains("kind"));
    assert!(
        read("kind = 'sliding'\nrate = '5/min'\ncapacity = 5").unwrap_err().contains("capacity")
    );
}

#[test]
fn a_limit_may_be_up_to_two_to_the_48_and_eight_a_nanosecond() {
    for (most, period) in [(1 << 48, secs(86_400)), (8_000_000, millis(1))] {
        let is_valid = |limit| Limiter::new(Window::sliding(Rate::new(limit, period))).is_ok();
        assert_eq!([most, most + 1].map(is_valid), [true, false]);
    }
}
