//! Faults that other limiters have shipped.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use nextfree::{Bucket, Bursty, Clock, Limiter, ManualClock, Policy, Rate, WarmingUp};
use nextfree_support::*;

/// Policies that space permits evenly, with no burst to start from.
fn evenly_spaced(per_second: u64) -> [Policy; 3] {
    let rate = Rate::per_second(per_second);
    [
        Bursty::new(rate).into(),
        WarmingUp::new(rate, Duration::ZERO).into(),
        Bucket::new(rate, 1).into(),
    ]
}

#[test]
fn costs_are_not_truncated() {
    for rate in [80_000, 600_000, 3_000_000] {
        for policy in evenly_spaced(rate) {
            let (limiter, _) = on_manual_clock(policy);
            let booked = (0..2 * rate).take_while(|_| limiter.reserve(1) < secs(1));
            assert_eq!(booked.count() as u64, rate, "{policy:?}");
        }
    }
}

#[test]
fn intervals_are_not_whole_nanoseconds() {
    for rate in [300_000_000, 600_000_000, 1_250_000_000, 8_000_000_000] {
        for policy in evenly_spaced(rate) {
            let (limiter, _) = on_manual_clock(policy);
            (0..rate / 10_000).for_each(|_| _ = limiter.reserve(1));
            assert!(limiter.reserve(rate - rate / 10_000) <= secs(1));
            assert_eq!(limiter.wait_time(1), secs(1), "{policy:?}");
        }
    }
}

#[test]
fn no_extra_burst_after_idling() {
    for policy in [bucket(1, 2), bucket(1, 2).stepped()] {
        let (limiter, clock) = on_manual_clock(policy);
        assert_eq!(drain(&limiter), 2);
        clock.advance(secs(120));
        assert_eq!(drain(&limiter), 2);
    }
}

#[test]
fn no_second_burst_after_idling_while_full() {
    for policy in [bucket(20, 100), bucket(20, 100).stepped()] {
        let (limiter, clock) = on_manual_clock(policy);
        clock.advance(secs(5));
        assert_eq!(limiter.try_acquire_up_to(100), 100);
        assert_eq!(limiter.available(), 0);
    }
}

#[test]
fn waits_are_not_rounded_down() {
    let (limiter, _) = on_manual_clock(Bucket::new(Rate::new(3, secs(10)), 3).stepped());
    let booked = [(); 8].map(|()| limiter.reserve_within(1, secs(12)).is_ok());
    assert_eq!(booked, [true, true, true, true, true, true, false, false]);
}

#[test]
fn tiny_rates_do_not_overflow() {
    for rate in [5e-324, 1e-10].map(Rate::per_second_f64) {
        for policy in [Policy::from(Bursty::new(rate)), WarmingUp::new(rate, secs(1)).into()] {
            let (limiter, clock) = on_manual_clock(policy);
            assert_eq!(drain(&limiter), 1);
            clock.advance(30 * YEAR);
            assert_eq!(drain(&limiter), 0);
        }
    }
}

#[test]
fn a_huge_timeout_does_not_overflow() {
    let (limiter, _) = on_manual_clock(Bursty::new(Rate::per_second(5)));
    let waits = [(); 2].map(|()| limiter.acquire_within(1, Duration::MAX));
    assert_eq!(waits, [Ok(Duration::ZERO), Ok(millis(200))]);
}

#[test]
fn a_zero_warm_up_still_limits() {
    for period in [0, 999].map(nanos) {
        let (limiter, _) = on_manual_clock(WarmingUp::new(Rate::per_second(5), period));
        assert_eq!(limiter.acquire(5), Duration::ZERO);
        for _ in 1..10 {
            assert!((secs(1)..=secs(1) + period).contains(&limiter.acquire(5)));
        }
    }
}

#[test]
fn time_that_swings_back_is_not_earned_twice() {
    for policy in every_policy() {
        let (limiter, clock) = on_manual_clock(policy);
        let granted = (1..=1_000).filter(|attempt| {
            clock.set(secs(attempt % 2));
            limiter.try_acquire(1).is_ok()
        });
        assert!((1..=20).contains(&granted.count()), "{policy:?}");
    }
}

/// Runs `call`, and runs `interloper` just after its first clock read, as if it were preempted.
fn preempted<T>(
    policy: impl Into<Policy>,
    interloper: fn(&Limiter, &ManualClock),
    call: impl FnOnce(&Limiter) -> T,
) -> T {
    let (manual, pending) = (ManualClock::new(), Arc::new(Mutex::new(None)));
    let slot = Arc::new(OnceLock::<Limiter>::new());
    let (limiter, armed) = (Arc::downgrade(&slot), Arc::clone(&pending));
    let now = move || {
        let reading = manual.now();
        let interloper: Option<fn(&Limiter, &ManualClock)> = armed.lock().unwrap().take();
        if let Some(interloper) = interloper {
            interloper(limiter.upgrade().unwrap().get().unwrap(), &manual);
        }
        reading
    };
    let clock = Clock::custom(now, |_| unreachable!("tries don't sleep"));
    let limiter = slot.get_or_init(|| Limiter::with_clock(policy, clock).unwrap());
    *pending.lock().unwrap() = Some(interloper);
    call(limiter)
}

#[test]
fn a_preempted_thread_is_not_refused_on_its_stale_reading() {
    for policy in every_policy() {
        let take_later = |limiter: &Limiter, clock: &ManualClock| {
            clock.advance(secs(60));
            limiter.try_acquire(1).unwrap();
            clock.advance(secs(60));
        };
        let granted = preempted(policy, take_later, |limiter| limiter.try_acquire(1));
        assert_eq!(granted, Ok(()), "{policy:?}");
    }
}

#[test]
fn refilling_and_taking_are_one_step() {
    let refill_and_drain = |limiter: &Limiter, clock: &ManualClock| {
        clock.advance(secs(1));
        assert_eq!(drain(limiter), 10);
    };
    let take = |limiter: &Limiter| (limiter.try_acquire_up_to(10), limiter.available());
    assert_eq!(preempted(bucket(10, 10), refill_and_drain, take), (0, 0));
}

#[test]
fn refill_goes_on_after_the_capacity_is_lowered_below_the_balance() {
    let (limiter, clock) = on_manual_clock(bucket(1, 5));
    limiter.reconfigure(bucket(1, 2)).unwrap();
    assert_eq!(drain(&limiter), 2);
    clock.advance(secs(1));
    assert_eq!(drain(&limiter), 1);
}

/// The CPU's counter can be read while the word is still being loaded.
#[test]
fn only_a_fleeting_burst_reads_the_clock_again_and_only_before_it_refuses() {
    for (per_second, granted, readings) in [(10_000_000, true, 3), (500_000, false, 1)] {
        let script = Arc::new(Mutex::new(vec![0]));
        let shared = Arc::clone(&script);
        let clock = Clock::custom(move || nanos(shared.lock().unwrap().pop().unwrap()), drop);
        let limiter = Limiter::with_clock(bucket(per_second, 1), clock).unwrap();
        *script.lock().unwrap() = vec![9_000];
        assert_eq!(limiter.reserve(1), Duration::ZERO);
        *script.lock().unwrap() = vec![9_200, 8_900, 8_900];
        assert_eq!(limiter.try_acquire(1).is_ok(), granted);
        assert_eq!(3 - script.lock().unwrap().len(), readings);
    }
}

#[test]
fn a_try_reads_the_clock_once() {
    for policy in every_policy() {
        let readings = Arc::new(Mutex::new(0));
        let counted = Arc::clone(&readings);
        let read = move || {
            *counted.lock().unwrap() += 1;
            Duration::ZERO
        };
        let limiter = Limiter::with_clock(policy, Clock::custom(read, drop)).unwrap();
        for rate in [10, 20] {
            limiter.set_rate(Rate::per_second(rate)).unwrap();
            *readings.lock().unwrap() = 0;
            [1, 2, 9, 9, 1].into_iter().for_each(|permits| _ = limiter.try_acquire(permits));
            assert_eq!(*readings.lock().unwrap(), 5, "{policy:?}");
        }
    }
}
