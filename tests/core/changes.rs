//! A bucket keeps what it has used when its settings change.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nextfree::{Bucket, Bursty, Limiter, ManualClock, Rate, Sharded};
use nextfree_support::threads::race;
use nextfree_support::*;

#[test]
fn a_new_rate_leaves_the_balance_alone() {
    for (rate, balance) in [1, 100].into_iter().flat_map(|it| [(it, 100), (it, 50), (it, -50)]) {
        let (limiter, _) = on_manual_clock(bucket(10, 100));
        let _ = limiter.reserve((100 - balance) as u64);
        limiter.set_rate(Rate::per_second(rate)).unwrap();
        assert_eq!(limiter.available(), balance);
    }
}

#[test]
fn a_new_capacity_keeps_the_use_and_makes_no_debt() {
    for (used, capacity, balance) in
        [(10, 20, 10), (0, 20, 20), (0, 4, 4), (3, 4, 1), (9, 4, 0), (15, 4, -5), (15, 12, -3)]
    {
        for stepped in [|it: Bucket| it, Bucket::stepped] {
            let (limiter, _) = on_manual_clock(stepped(Bucket::new(Rate::per_hour(10), 10)));
            let _ = limiter.reserve(used);
            limiter.reconfigure(stepped(Bucket::new(Rate::per_hour(capacity), capacity))).unwrap();
            assert_eq!(limiter.available(), balance, "{used} used of {capacity}");
        }
    }
}

#[test]
fn alternating_rates_grant_what_they_earn() {
    let (limiter, clock) = on_manual_clock(bucket(1, 1_000));
    let mut granted = drain(&limiter);
    for (rate, time) in [(1, 990), (1_000, 10)].repeat(100) {
        limiter.set_rate(Rate::per_second(rate)).unwrap();
        clock.advance(millis(time));
        granted += drain(&limiter);
    }
    assert_eq!(granted, 1_000 + 1_099);
}

#[test]
fn a_mistyped_rate_costs_the_permits_and_not_the_hours() {
    let (limiter, _) = on_manual_clock(bucket(10, 10));
    limiter.set_rate(Rate::per_hour(1)).unwrap();
    let _ = limiter.reserve(5);
    limiter.set_rate(Rate::per_second(10)).unwrap();
    assert_eq!(limiter.available(), 5);
}

#[test]
fn a_stepped_quota_that_is_cut_below_its_use_is_spent() {
    let daily = |permits| Bucket::new(Rate::per_day(permits), permits).stepped();
    let (limiter, _) = on_manual_clock(daily(1_000));
    limiter.try_acquire(900).unwrap();
    limiter.reconfigure(daily(500)).unwrap();
    assert_eq!((limiter.available(), limiter.wait_time(500)), (0, secs(86_400)));
}

#[test]
fn a_changed_limiter_is_as_exact_as_a_new_one() {
    let (limiter, clock) = on_manual_clock(bucket(3, 3).stepped());
    limiter.reconfigure(bucket(150_000, 150_000).stepped()).unwrap();
    for _ in 0..3 {
        assert_eq!(drain(&limiter), 150_000);
        clock.advance(secs(1));
    }
    let rate = Rate::per_second(900_000_007);
    let changes = [
        (on_manual_clock(bucket(3, 1_000_000).starting_with(0)), 900_000),
        (on_manual_clock(Bursty::new(Rate::per_second(3))), 900_001),
    ];
    for ((limiter, clock), permits) in changes {
        limiter.set_rate(rate).unwrap();
        clock.advance(millis(1));
        assert_eq!(drain(&limiter), permits);
    }
}

#[test]
fn no_limit_forgives_all_use_and_debt() {
    let (limiter, _) = on_manual_clock(bucket(1, 10));
    let _ = limiter.reserve(1_000);
    limiter.set_rate(Rate::UNLIMITED).unwrap();
    assert_eq!(limiter.try_acquire(u64::MAX), Ok(()));
    limiter.set_rate(Rate::per_second(1)).unwrap();
    assert_eq!(limiter.available(), 10);
}

#[test]
fn bursty_keeps_its_saved_time_as_guava_does() {
    let (limiter, clock) = on_manual_clock(Bursty::new(Rate::per_second(10)));
    clock.advance(millis(500));
    limiter.set_rate(Rate::per_second(100)).unwrap();
    assert_eq!(limiter.available(), 50 + 1);
}

/// Counts the grants of racing takers while `change` is called over and over.
fn granted_beside(change: impl Fn(u64) + Sync, take: impl Fn() -> bool + Sync) -> usize {
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| (0..).take_while(|_| !done.load(Relaxed)).for_each(&change));
        let granted = race(|| (0..20_000).filter(|_| take()).count());
        done.store(true, Relaxed);
        granted.iter().sum()
    })
}

#[test]
fn takers_that_race_with_changes_gain_and_lose_nothing() {
    const CAPACITY: u64 = 1_000_000;
    let settings = |round: u64| {
        bucket([7, 999_999_937, 13, 1_000][round as usize % 4], CAPACITY + round % 3 * 100_000)
    };

    let limiter = Limiter::with_clock(settings(0), ManualClock::new()).unwrap();
    let change = |round| limiter.reconfigure(settings(round)).unwrap();
    let granted = granted_beside(change, || limiter.try_acquire(1).is_ok());
    change(0);
    assert_eq!(granted as i64 + limiter.available(), CAPACITY as i64);

    let sharded = Sharded::with_clock(settings(0), ManualClock::new()).unwrap();
    let change = |round| sharded.reconfigure(settings(round)).unwrap();
    let granted = granted_beside(change, || sharded.try_acquire(1).is_ok());
    change(0);
    assert_eq!(granted as i64 + sharded.available(), CAPACITY as i64);
}

#[test]
fn settling_after_a_change_gives_back_what_was_charged_and_no_more() {
    let (limiter, _) = on_manual_clock(Bucket::new(Rate::UNLIMITED, 10));
    let free = limiter.request(5).wait().unwrap();
    limiter.set_rate(Rate::per_second(1)).unwrap();
    limiter.try_acquire(10).unwrap();
    free.settle(&limiter, 0);
    assert_eq!(limiter.available(), 0);

    // Five seconds come back, whatever they are worth by then.
    for (rate, available) in [(5, 26), (20, 101)] {
        let policy =
            nextfree::Bursty::new(Rate::per_second(10)).max_burst(secs(10)).starting_full();
        let (limiter, _) = on_manual_clock(policy);
        limiter.try_acquire(50).unwrap();
        let grant = limiter.request(50).wait().unwrap();
        limiter.set_rate(Rate::per_second(rate)).unwrap();
        grant.settle(&limiter, 0);
        assert_eq!(limiter.available(), available);
    }
}

#[test]
fn a_grant_keeps_its_age_however_it_is_settled() {
    let (limiter, clock) = on_manual_clock(bucket(1, 10));
    let grant = limiter.request(5).wait().unwrap();
    grant.settle(&limiter, 0);
    clock.advance(secs(10));
    grant.settle(&limiter, 3);
    assert_eq!((grant.age(&limiter), limiter.available()), (Some(secs(10)), 7));
}
