//! `Limiter` under real threads.

use std::cell::Cell;
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use nextfree::{Bucket, Bursty, Clock, Limiter, Policy, Rate, WarmingUp};
use nextfree_support::threads::{THREADS, race};
use nextfree_support::*;

const CALLS: usize = 20_000;

#[test]
fn a_frozen_clock_yields_exactly_the_capacity() {
    let rate = Rate::per_second(100_000);
    let policies: [(Policy, u64); 4] = [
        (Bursty::new(rate).starting_full().into(), 100_001),
        (WarmingUp::new(rate, secs(1)).into(), 1),
        (Bucket::new(rate, 100_000).into(), 100_000),
        (Bucket::new(rate, 100_000).stepped().into(), 100_000),
    ];
    for (policy, capacity) in policies {
        let (limiter, _) = on_manual_clock(policy);
        assert_eq!(race(|| drain(&limiter)).iter().sum::<u64>(), capacity, "{policy:?}");
    }
}

#[test]
fn racing_reservations_get_exactly_the_sequential_slots() {
    for policy in every_policy() {
        let ((raced, _), (alone, _)) = (on_manual_clock(policy), on_manual_clock(policy));
        let reserve = |limiter: &Limiter, calls| -> Vec<Duration> {
            (0..calls).map(|_| limiter.reserve(1)).collect()
        };
        let mut slots = race(|| reserve(&raced, CALLS)).concat();
        slots.sort();
        assert!(slots == reserve(&alone, CALLS * THREADS), "{policy:?}");
    }
}

#[test]
fn contention_refuses_nobody_while_permits_are_plenty() {
    let rate = Rate::per_second(1_000_000);
    let plenty: [Policy; 3] = [
        Bursty::new(rate).starting_full().into(),
        Bucket::new(rate, 1_000_000).into(),
        Bucket::new(rate, 1_000_000).stepped().into(),
    ];
    for (policy, clock) in
        plenty.into_iter().flat_map(|it| [(it, Clock::system()), (it, ticking())])
    {
        let limiter = Limiter::with_clock(policy, clock).unwrap();
        let refused = race(|| (0..CALLS).filter(|_| limiter.try_acquire(1).is_err()).count());
        assert_eq!(refused, [0; THREADS], "{policy:?}");
    }
}

/// With no burst to fall back on, any refusal here would come from an out-of-date reading.
#[test]
fn contention_refuses_nobody_while_time_outruns_the_demand() {
    let rate = Rate::new(1, nanos(100));
    let policies: [Policy; 4] = [
        Bursty::new(rate).max_burst(Duration::ZERO).into(),
        WarmingUp::new(rate, secs(1)).into(),
        Bucket::new(rate, 1).into(),
        Bucket::new(rate, 1).stepped().into(),
    ];
    for policy in policies {
        let limiter = Limiter::with_clock(policy, ticking()).unwrap();
        let refused = race(|| (0..CALLS).filter(|_| limiter.try_acquire(1).is_err()).count());
        assert_eq!(refused, [0; THREADS], "{policy:?}");
    }
}

/// A clock that is a microsecond later at every reading.
fn ticking() -> Clock {
    let readings = portable_atomic::AtomicU64::new(0);
    Clock::custom(
        move || nanos(readings.fetch_add(1_000, std::sync::atomic::Ordering::Relaxed)),
        drop,
    )
}

thread_local! {
    static PARKS_AT_NEXT_READING: Cell<bool> = const { Cell::new(false) };
}

#[test]
fn a_thread_parked_in_the_middle_of_a_call_holds_up_nobody() {
    let calls: [fn(&Limiter); 5] = [
        |limiter| _ = limiter.try_acquire(1),
        |limiter| limiter.refund(1),
        |limiter| limiter.set_rate(Rate::per_second(11)).unwrap(),
        |limiter| limiter.pause_for(secs(1)),
        |limiter| limiter.reset(),
    ];
    for (policy, call) in every_policy().into_iter().flat_map(|it| calls.map(|call| (it, call))) {
        let meeting = Arc::new(Barrier::new(2));
        let parked = Arc::clone(&meeting);
        let now = move || {
            if PARKS_AT_NEXT_READING.take() {
                parked.wait();
                parked.wait();
            }
            Duration::ZERO
        };
        let limiter = Limiter::with_clock(policy, Clock::custom(now, drop)).unwrap();
        let granted: u64 = thread::scope(|scope| {
            scope.spawn(|| {
                PARKS_AT_NEXT_READING.set(true);
                call(&limiter);
            });
            meeting.wait();
            let granted = race(|| drain(&limiter)).iter().sum();
            meeting.wait();
            granted
        });
        assert_eq!(granted, drain(&on_manual_clock(policy).0), "{policy:?}");
    }
}
