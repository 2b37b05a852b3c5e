//! A window for each key.

use nextfree::{Keyed, Limiter, ManualClock, Window};
use nextfree_support::threads::race;
use nextfree_support::*;

use crate::both;

fn table(window: Window, max_keys: usize) -> (Keyed<u64>, ManualClock) {
    let clock = ManualClock::new();
    (Keyed::with_clock(window, &clock).unwrap().max_keys(max_keys), clock)
}

#[test]
fn a_key_answers_like_a_limiter() {
    for (seed, window) in (0..60).zip([both(1), both(5), both(300)].concat().into_iter().cycle()) {
        let ((keyed, clock), mut random) = (table(window, 4), Random(seed));
        let limiter = Limiter::with_clock(window, &clock).unwrap();
        for step in 0..400 {
            let (key, permits) = (keyed.key(&0), random.pick(&[1, 1, 2, 40]));
            match random.below(20) {
                0..8 => assert_eq!(key.try_acquire(permits), limiter.try_acquire(permits)),
                8 => _ = (key.refund(permits), limiter.refund(permits)),
                9 => _ = (key.pause_for(secs(permits)), limiter.pause_for(secs(permits))),
                10 => _ = (key.resume(), limiter.resume()),
                11 => _ = (key.cap_available(permits), limiter.cap_available(permits)),
                12 => _ = (keyed.key(&(1 + step)).try_acquire(1), keyed.key(&(1 + step)).reset()),
                _ => clock.advance(millis(random.pick(&[300, 1_100, 9_000]))),
            }
            assert_eq!(key.status(), limiter.status(), "{window:?}, seed {seed}, step {step}");
        }
    }
}

#[test]
fn a_key_keeps_its_use_under_a_larger_limit_and_gets_it_back_on_time() {
    for (small, large) in both(2).into_iter().zip(both(40)) {
        let (keyed, clock) = table(small, 9);
        keyed.key(&0).try_acquire(2).unwrap();
        let key = keyed.key(&0).with_policy(large).unwrap();
        let take = |_: &u32| (clock.advance(secs(1)), key.try_acquire(1).is_ok()).1;
        assert_eq!((0..50).filter(take).count(), 38);
        assert!(keyed.key(&0).try_acquire(1).is_err());
        assert_eq!((key.available(), key.wait_time(2)), (0, secs(10)));
        assert_eq!(key.wait_time(5), secs(if large.is_sliding() { 13 } else { 10 }));
    }
}

#[test]
fn a_flood_pushes_out_light_keys_only() {
    for window in both(5) {
        let (keyed, clock) = table(window, 500);
        keyed.key(&0).try_acquire(3).unwrap();
        keyed.key(&1).pause_for(secs(30));
        (2..20_000).for_each(|key| keyed.key(&key).try_acquire(1).unwrap());
        assert_eq!((keyed.key(&0).available(), keyed.key(&1).wait_time(1)), (2, secs(30)));
        assert!(keyed.len() < 1_000 && keyed.evicted() > 19_000 && keyed.overflowed() == 0);

        let granted: u64 = (20_000..40_000).map(|key| keyed.key(&key).try_acquire_up_to(5)).sum();
        assert!(granted == 100_000 && keyed.overflowed() > 19_000);
        clock.advance(secs(60));
        assert!((50_000..50_500).all(|key| keyed.key(&key).try_acquire(5).is_ok()));
    }
}

#[test]
fn racing_threads_share_each_keys_window() {
    let (keyed, clock) = table(both(3)[0], 300);
    for round in 0..10 {
        let keys = || (200 * round..).take(300);
        let granted = race(|| keys().filter(|key| keyed.key(key).try_acquire(1).is_ok()).count());
        assert_eq!(granted.iter().sum::<usize>(), 900);
        clock.advance(secs(90));
    }
}
