//! A pause holds.

use std::time::Duration;

use nextfree::{Bucket, Bursty, Limiter, Policy, Rate, WarmingUp};
use nextfree_support::*;

#[test]
fn a_pause_survives_everything_but_reset() {
    let meddlers: [fn(&Limiter); 5] = [
        |_| {},
        |limiter| limiter.refund(u64::MAX),
        |limiter| limiter.pause_for(secs(1)),
        |limiter| limiter.set_rate(Rate::per_second(1_000)).unwrap(),
        |limiter| limiter.set_rate(Rate::per_second(1)).unwrap(),
    ];
    for (policy, meddle) in every_policy().into_iter().flat_map(|it| meddlers.map(|m| (it, m))) {
        let (limiter, clock) = on_manual_clock(policy);
        limiter.pause_for(secs(5));
        meddle(&limiter);
        assert_eq!(limiter.wait_time(1), secs(5), "{policy:?}");
        clock.set(secs(5) - nanos(1));
        assert_eq!(limiter.try_acquire_up_to(1), 0);
        clock.set(secs(5));
        assert_eq!(limiter.try_acquire(1), Ok(()));
    }
}

#[test]
fn a_pause_holds_without_a_limit() {
    let (limiter, clock) = on_manual_clock(Bucket::new(Rate::UNLIMITED, 1));
    limiter.pause_for(secs(5));
    assert_eq!((limiter.available(), limiter.reserve(1_000)), (0, secs(5)));
    clock.set(secs(5));
    assert_eq!(limiter.available(), i64::MAX);
}

#[test]
fn one_permit_is_ready_at_the_end_of_a_back_off() {
    let full = Bursty::new(Rate::per_second(10)).starting_full();
    for (limiter, _) in [on_manual_clock(full), on_manual_clock(bucket(10, 10))] {
        limiter.back_off(secs(5));
        assert_eq!([(); 3].map(|()| limiter.reserve(1)), [5_000, 5_100, 5_200].map(millis));
    }
}

#[test]
fn a_stepped_bucket_keeps_its_balance_through_a_pause() {
    let (limiter, clock) = on_manual_clock(Bucket::new(Rate::per_day(10_000), 10_000).stepped());
    limiter.try_acquire(1).unwrap();
    limiter.pause_for(secs(1));
    assert_eq!((limiter.available(), limiter.wait_time(9_999)), (0, secs(1)));
    clock.advance(secs(1));
    assert_eq!(drain(&limiter), 9_999);
}

#[test]
fn a_stepped_bucket_goes_on_refilling_during_a_pause_and_holds_one_burst_at_its_end() {
    let (limiter, _) = on_manual_clock(bucket(2, 3).stepped().starting_with(0));
    limiter.pause_for(millis(2_500));
    assert_eq!([(); 4].map(|()| limiter.reserve(1)), [2_500, 2_500, 2_500, 3_000].map(millis));
}

#[test]
fn a_back_off_is_not_idle_time_but_the_time_before_it_is() {
    for (idle, second_wait) in [(0, 500), (60, 1_375)] {
        let (limiter, clock) = on_manual_clock(WarmingUp::new(Rate::per_second(2), secs(4)));
        limiter.acquire(100);
        clock.advance(limiter.wait_time(1) + secs(idle));
        limiter.back_off(secs(60));
        assert_eq!([(); 2].map(|()| limiter.acquire(1)), [secs(60), millis(second_wait)]);
    }
}

#[test]
fn a_pause_does_not_shorten_a_debt() {
    for policy in every_policy() {
        let (limiter, _) = on_manual_clock(policy);
        let _ = limiter.reserve(100);
        let wait = limiter.wait_time(1);
        limiter.pause_for(secs(1));
        assert_eq!(limiter.wait_time(1), wait);
    }
}

#[test]
fn what_is_saved_since_a_back_off_carries_over_to_a_new_rate() {
    let (limiter, clock) = on_manual_clock(bucket(10, 10));
    limiter.back_off(secs(1));
    clock.advance(secs(1));
    limiter.set_rate(Rate::per_second(1)).unwrap();
    assert_eq!([1, 2].map(|permits| limiter.wait_time(permits)), [0, 1].map(secs));
}

#[test]
fn an_endless_pause_saturates() {
    for policy in every_policy() {
        let (limiter, clock) = on_manual_clock(policy);
        limiter.pause_for(Duration::MAX);
        clock.advance(30 * YEAR);
        assert!(limiter.wait_time(1) > 30 * YEAR);
    }
}

#[test]
fn a_second_back_off_does_not_bring_back_what_the_first_gave_up() {
    let (limiter, clock) = on_manual_clock(bucket(10, 10));
    limiter.back_off(secs(1));
    clock.advance(secs(1));
    for _ in 0..2 {
        limiter.set_rate(Rate::per_minute(1)).unwrap();
        assert_eq!(limiter.wait_time(2), secs(60));
        limiter.back_off(Duration::ZERO);
    }
}

#[test]
fn resuming_is_the_same_as_a_shorter_pause() {
    for (policy, debt, pause) in cases([0, 3, 25, 400], [secs(5), secs(600), Duration::MAX]) {
        let [(resumed, clock), (short, short_clock)] = [policy; 2].map(on_manual_clock);
        assert_eq!(resumed.reserve(debt), short.reserve(debt));
        resumed.pause_for(pause);
        short.pause_for(millis(1_500));
        [clock, short_clock].iter().for_each(|clock| clock.advance(millis(1_500)));
        resumed.resume();
        let waits = |limiter: &Limiter| [1, 1, 12].map(|permits| limiter.reserve(permits));
        assert_eq!(waits(&resumed), waits(&short), "{policy:?}, {debt}, {pause:?}");
    }
}

#[test]
fn what_was_booked_during_a_pause_is_owed_from_the_resume_and_not_from_the_old_end() {
    for (policy, extension, pause) in cases([0, 7_200, u64::MAX], [secs(3_600)]) {
        let (limiter, clock) = on_manual_clock(policy);
        limiter.pause_for(pause);
        assert!(limiter.reserve(40) >= secs(3_600));
        limiter.pause_for(secs(extension));
        clock.advance(millis(1));
        limiter.resume();
        assert!((secs(3)..=secs(5)).contains(&limiter.wait_time(1)), "{limiter:?}, {pause:?}");
    }
}

#[test]
fn a_change_during_a_back_off_keeps_what_was_booked_in_it() {
    let (limiter, _) = on_manual_clock(bucket(10, 10));
    limiter.back_off(secs(600));
    assert_eq!(limiter.reserve(4), millis(600_300));
    limiter.set_rate(Rate::per_second(1)).unwrap();
    assert_eq!(limiter.wait_time(1), secs(604));
    limiter.resume();
    assert_eq!(limiter.wait_time(1), secs(604));
}

#[test]
fn resuming_without_a_pause_changes_nothing() {
    for policy in every_policy() {
        let (limiter, clock) = on_manual_clock(policy);
        clock.advance(secs(5));
        let before = limiter.status();
        limiter.resume();
        assert_eq!(limiter.status(), before);
    }
}

#[test]
fn a_thread_that_is_blocked_by_a_stop_goes_on_after_resume() {
    let limiter = Limiter::new(bucket(1_000, 10)).unwrap();
    limiter.pause_for(Duration::MAX);
    std::thread::scope(|scope| {
        scope.spawn(|| limiter.acquire(1));
        scope.spawn(|| limiter.request(1).wait().unwrap());
        while limiter.waiting() < 2 {
            std::thread::yield_now();
        }
        limiter.resume();
    });
    assert_eq!(limiter.waiting(), 0);
}

#[test]
fn capping_lowers_the_balance_and_never_raises_it() {
    for (policy, most, _) in cases([0, 1, 4, 500], [()]) {
        let (limiter, clock) = on_manual_clock(policy);
        clock.advance(secs(5));
        let before = limiter.available();
        limiter.cap_available(most);
        limiter.cap_available(most + 3);
        assert_eq!(drain(&limiter), most.min(before as u64), "{policy:?}");
        let (_, wait) = (limiter.reserve(30), limiter.wait_time(1));
        limiter.cap_available(most);
        assert_eq!(limiter.wait_time(1), wait);
    }
}

#[test]
fn a_refund_counts_after_a_back_off() {
    let bursty = Bursty::new(Rate::per_second(1)).max_burst(secs(100)).starting_full();
    for policy in [Policy::from(bucket(1, 100)), bursty.into()] {
        let (limiter, clock) = on_manual_clock(policy);
        limiter.try_acquire(50).unwrap();
        limiter.back_off(secs(1));
        clock.advance(secs(11));
        limiter.refund(50);
        assert_eq!(limiter.available(), 61, "{policy:?}");
    }
}

#[cfg(feature = "keyed")]
#[test]
fn a_change_makes_no_debt_of_what_a_key_booked_during_a_pause() {
    let (limiter, clock) = on_manual_clock(bucket(100, 100).stepped());
    let keyed = nextfree::Keyed::<u8>::with_clock(limiter.policy(), &clock).unwrap();
    let key = keyed.key(&1);
    limiter.pause_for(secs(1));
    key.pause_for(secs(1));
    assert_eq!([limiter.reserve(74), key.reserve(74)], [secs(1); 2]);
    limiter.reconfigure(bucket(27, 27).stepped()).unwrap();
    keyed.reconfigure(limiter.policy()).unwrap();
    limiter.resume();
    key.resume();
    assert_eq!([limiter.available(), key.available()], [0; 2]);
}

fn cases<T: Copy, const N: usize, const M: usize>(
    counts: [u64; N],
    others: [T; M],
) -> impl Iterator<Item = (Policy, u64, T)> {
    let pairs = move |policy| counts.map(|count| others.map(|other| (policy, count, other)));
    every_policy().into_iter().flat_map(pairs).flatten()
}

#[test]
fn a_booking_that_was_refunded_in_a_pause_does_not_outlast_resume() {
    for policy in every_policy() {
        let (limiter, clock) = on_manual_clock(policy);
        limiter.pause_for(secs(3_600));
        let _ = limiter.reserve(3);
        limiter.refund(3);
        limiter.resume();
        clock.advance(secs(2));
        assert_eq!(limiter.try_acquire(1), Ok(()), "{policy:?}");
    }
}
