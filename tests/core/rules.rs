//! A pause is a gate, no change earns anything, and giving back undoes.

use std::time::Duration;

use nextfree::{All, Bucket, Limit, Limiter, Policy, Rate, Sharded, Window};
use nextfree_support::*;

fn daily(permits: u64) -> Bucket {
    Bucket::new(Rate::per_day(permits), permits)
}

fn windows(permits: u64) -> [Window; 2] {
    [Window::sliding, Window::fixed].map(|kind| kind(Rate::per_minute(permits)))
}

#[test]
fn a_pause_of_zero_takes_nothing() {
    let (limiter, clock) = on_manual_clock(daily(10_000));
    let sharded = Sharded::with_clock(daily(10_000), &clock).unwrap();
    for limit in [&limiter as &dyn Limit, &sharded] {
        limit.pause_for(Duration::ZERO).unwrap();
        assert_eq!(limit.available(), 10_000);
    }
}

#[test]
fn a_paused_limit_goes_on_as_if_nobody_had_called() {
    for policy in every_policy().into_iter().chain(windows(10).map(Policy::from)) {
        let (paused, clock) = on_manual_clock(policy);
        let untouched = Limiter::with_clock(policy, &clock).unwrap();
        assert_eq!(paused.reserve(9), untouched.reserve(9));
        paused.pause_for(millis(1_250));
        assert_eq!(paused.status().paused_for(), Some(millis(1_250)));
        assert!(paused.try_acquire(1).unwrap_err().is_paused());
        clock.advance(millis(1_250));
        assert_eq!(paused.status(), untouched.status(), "{policy:?}");
        assert!((0..30).all(|_| paused.reserve(1) == untouched.reserve(1)), "{policy:?}");
    }
}

#[test]
fn a_stop_says_so_has_no_retry_time_and_books_nothing() {
    for policy in every_policy().into_iter().chain(windows(10).map(Policy::from)) {
        let (limiter, _) = on_manual_clock(policy);
        let before = limiter.status();
        limiter.pause_for(Duration::MAX);
        let refusals = [
            limiter.try_acquire(1).unwrap_err(),
            limiter.reserve_within(1, Duration::MAX).unwrap_err(),
            limiter.acquire_within(1, secs(1)).unwrap_err(),
            limiter.request(1).within(secs(1)).wait().unwrap_err(),
            All::new([&limiter]).try_acquire(1).unwrap_err(),
        ];
        for denied in refusals {
            assert_eq!((denied.is_paused(), denied.retry_after()), (true, None), "{policy:?}");
            assert_eq!(denied.to_string(), "the limit is stopped");
        }
        assert_eq!(limiter.status().paused_for(), Some(Duration::MAX));
        assert_eq!(limiter.reserve(5), Duration::MAX);
        limiter.resume();
        assert_eq!(limiter.status(), before);
    }
}

#[test]
fn a_back_off_outlasts_resume_and_refunds_but_not_reset() {
    let (limiter, clock) = on_manual_clock(bucket(10, 10));
    limiter.back_off(secs(5));
    limiter.resume();
    limiter.refund(99);
    limiter.reconfigure(bucket(20, 50)).unwrap();
    assert_eq!([1, 2].map(|permits| limiter.wait_time(permits)), [5_000, 5_050].map(millis));
    clock.advance(secs(1));
    limiter.reset();
    assert_eq!(limiter.available(), 50);
}

#[test]
fn resizing_back_and_forth_earns_nothing() {
    let kinds: [fn(u64) -> Policy; 4] = [
        |it| daily(it).into(),
        |it| daily(it).stepped().into(),
        |it| windows(it)[0].into(),
        |it| windows(it)[1].into(),
    ];
    for kind in kinds {
        let (limiter, _) = on_manual_clock(kind(100));
        let take_all = |capacity| (limiter.reconfigure(kind(capacity)), drain(&limiter)).1;
        assert_eq!([100, 50].repeat(10).into_iter().map(take_all).sum::<u64>(), 100);
    }
}

#[test]
fn use_above_a_smaller_capacity_is_earned_back_only_by_a_rate_that_is_not_in_use() {
    for (is_busy, after_the_raise) in [(true, 0), (false, 100)] {
        let (limiter, clock) = on_manual_clock(bucket(1, 100));
        drain(&limiter);
        limiter.reconfigure(bucket(1, 50)).unwrap();
        for _ in 0..100 {
            clock.advance(secs(1));
            let _ = limiter.try_acquire(is_busy.into());
        }
        limiter.reconfigure(bucket(1, 100)).unwrap();
        assert_eq!(limiter.available(), after_the_raise);
    }
}

#[test]
fn a_fixed_window_that_is_raised_keeps_its_bookings_in_their_window() {
    let (limiter, clock) = on_manual_clock(windows(10)[1]);
    assert_eq!([(); 2].map(|()| limiter.reserve(10)), [0, 60].map(secs));
    limiter.reconfigure(windows(20)[1]).unwrap();
    clock.advance(secs(60));
    assert_eq!(drain(&limiter), 10);
}

#[test]
fn a_refund_undoes_a_booking_that_skipped_the_rest_of_a_window() {
    for (window, bookings) in windows(100).into_iter().flat_map(|it| [(it, 1), (it, 5)]) {
        let (limiter, _) = on_manual_clock(window);
        limiter.try_acquire(1).unwrap();
        let sizes = &[100, 60, 70, 60, 100][..bookings];
        sizes.iter().for_each(|&permits| assert!(limiter.reserve(permits) >= secs(60)));
        sizes.iter().rev().for_each(|&permits| limiter.refund(permits));
        assert_eq!(limiter.available(), 99, "{window:?}, {bookings}");
    }
}

#[test]
fn what_a_settle_cannot_fit_in_a_window_counts_against_the_next() {
    for window in windows(1_000) {
        let (limiter, clock) = on_manual_clock(window);
        let grant = limiter.request(500).wait().unwrap();
        for used in [1_200, 300, 2_500, 1_200] {
            assert!(grant.settle(&limiter, used));
        }
        assert!(limiter.available() <= 0);
        clock.advance(secs(60));
        assert_eq!(limiter.available(), 800, "{window:?}");
    }
}

#[test]
fn a_settle_frees_nothing_that_another_caller_took_after_the_refill() {
    for (later, freed) in [(0, 5), (300, 2), (1_000, 0)] {
        let (limiter, clock) = on_manual_clock(bucket(10, 10));
        let grant = limiter.request(5).wait().unwrap();
        clock.advance(millis(later));
        drain(&limiter);
        grant.settle(&limiter, 0);
        assert_eq!(limiter.available(), freed);
    }
}

#[test]
fn a_snapshot_keeps_what_a_window_booked_in_a_pause() {
    for window in windows(100) {
        let (old, clock) = on_manual_clock(window);
        old.pause_for(secs(600));
        assert_eq!([(); 2].map(|()| old.reserve(70)), [600, 660].map(secs));
        let new = Limiter::with_clock(window, &clock).unwrap();
        new.restore(&old.snapshot()).unwrap();
        assert_eq!(new.status(), old.status());
        clock.set(secs(660));
        assert_eq!(drain(&new), 30, "{window:?}");
    }
}

#[test]
fn a_limiter_is_small_and_is_built_without_allocating() {
    assert!(size_of::<Limiter>() < 400, "{}", size_of::<Limiter>());
    let build = || drop(Limiter::new(bucket(10, 10)).unwrap());
    build();
    assert_eq!(allocation_counter::measure(build).count_total, 0);
}

#[cfg(feature = "keyed")]
mod keys {
    use nextfree::{Keyed, ManualClock, WarmingUp};

    use super::*;

    fn table(policy: impl Into<Policy>) -> (Keyed<u32>, ManualClock) {
        let clock = ManualClock::new();
        (Keyed::with_clock(policy, &clock).unwrap(), clock)
    }

    #[test]
    fn a_refund_counts_in_full_after_the_pause_of_a_key_or_its_table() {
        let pauses: [fn(&Keyed<u32>); 2] =
            [|it| it.key(&1).pause_for(secs(1)), |it| it.pause_for(secs(1))];
        for pause in pauses {
            let (users, clock) = table(daily(100));
            users.key(&1).try_acquire(50).unwrap();
            pause(&users);
            clock.advance(secs(1));
            users.key(&1).refund(50);
            assert_eq!(users.key(&1).available(), 100);
        }
    }

    #[test]
    fn resume_moves_a_booking_only_if_it_ends_the_pause_that_placed_it() {
        for (is_placed_by_table, left) in [(true, 0), (false, 100)] {
            let (users, clock) = table(bucket(1, 100));
            let key = users.key(&1);
            users.pause_for(secs(1_000));
            key.pause_for(secs(if is_placed_by_table { 1 } else { 2_000 }));
            let _ = key.reserve(100);
            key.pause_for(secs(2_000));
            key.resume();
            clock.advance(secs(1_000));
            assert_eq!(key.available(), left);
        }
    }

    #[test]
    fn a_keys_pause_and_its_tables_are_two_gates() {
        let (users, clock) = table(WarmingUp::new(Rate::per_second(10), secs(1)));
        users.key(&1).try_acquire(1).unwrap();
        users.pause_for(Duration::MAX);
        users.key(&1).pause_for(secs(10));
        users.resume();
        assert_eq!([1, 2].map(|key| users.key(&key).wait_time(1)), [10, 0].map(secs));
        clock.advance(secs(10));
        assert_eq!(users.key(&1).try_acquire(1), Ok(()));
    }

    #[test]
    fn resizing_a_table_back_and_forth_earns_nothing() {
        let (users, _) = table(daily(100));
        let take_all = |it| (users.reconfigure(daily(it)), users.key(&1).try_acquire_up_to(999)).1;
        assert_eq!([100, 50].repeat(10).into_iter().map(take_all).sum::<u64>(), 100);
    }

    #[test]
    fn a_tables_back_off_reaches_unknown_keys_and_those_on_their_own_policy() {
        let (users, clock) = table(bucket(10, 10));
        let own = |key| users.key(&key).with_policy(bucket(10, 99)).unwrap();
        assert_eq!([users.key(&1).try_acquire(1), own(2).try_acquire(1)], [Ok(()); 2]);
        users.back_off(secs(5));
        clock.advance(secs(5));
        assert_eq!([users.key(&1), own(2), users.key(&3), own(4)].map(|it| it.available()), [1; 4]);
        clock.advance(secs(5));
        users.set_rate(Rate::per_day(10)).unwrap();
        assert_eq!(users.key(&5).available(), 10);
    }

    #[test]
    fn an_all_of_very_many_keys_needs_little_stack() {
        let (users, _) = table(daily(2));
        let work = || {
            let all = All::new(Vec::from_iter((0..100_000).map(|key| users.key(&(key / 2)))));
            assert_eq!((all.try_acquire(1), all.acquire(1)), (Ok(()), Duration::ZERO));
            assert_eq!(all.try_acquire(1).unwrap_err().member(), Some(0));
            all.refund(2);
            assert_eq!(all.available(), 2);
        };
        let thread = std::thread::Builder::new().stack_size(256 << 10);
        std::thread::scope(|scope| thread.spawn_scoped(scope, work).unwrap().join().unwrap());
    }

    #[test]
    fn tries_go_on_while_another_thread_is_stalled_in_any_call() {
        use std::sync::Arc;

        type Limits = (Keyed<u32>, Limiter, Sharded);
        let calls: [fn(&Limits); 6] = [
            |it| _ = it.0.key(&2).try_acquire(1),
            |it| it.0.key(&2).pause_for(secs(1)),
            |it| it.0.reconfigure(windows(90)[0]).unwrap(),
            |it| it.1.pause_for(Duration::ZERO),
            |it| it.2.reconfigure(bucket(1, 9_000)).unwrap(),
            |it| _ = All::new((it.0.key(&1), &it.1, &it.2)).try_acquire(1),
        ];
        for (call, nth) in calls.into_iter().flat_map(|call| (1..6).map(move |nth| (call, nth))) {
            let (control, clock) = interrupted::Interrupted::new();
            let limits = Arc::new((
                Keyed::with_clock(windows(80)[0], clock.clone()).unwrap(),
                Limiter::with_clock(bucket(1, 99), clock.clone()).unwrap(),
                Sharded::with_clock(bucket(1, 9_999), clock).unwrap(),
            ));
            limits.0.key(&1).try_acquire(1).unwrap();
            limits.0.key(&3).with_policy(windows(70)[0]).unwrap().try_acquire(1).unwrap();
            let other = Arc::clone(&limits);
            let tries = move || {
                let own = other.0.key(&3).with_policy(windows(70)[0]).unwrap();
                All::new((own, &other.1, &other.2)).try_acquire(1).unwrap();
                other.0.key(&1).try_acquire(1).unwrap();
            };
            control.race(nth, tries, || call(&limits));
        }
    }
}
