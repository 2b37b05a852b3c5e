//! A table answers as a plain map of limiters does.

use std::time::Duration;

use nextfree::{Bucket, Bursty, Keyed, Limiter, ManualClock, Policy, Rate, WarmingUp};
use nextfree_support::*;

const KEYS: u64 = 24;

/// One of the kind of `policy`. The rates divide a second, so that no answer hangs on rounding.
fn another(policy: Policy, random: &mut Random) -> Policy {
    let (rate, capacity) = (Rate::per_second(random.pick(&[2, 5, 10, 20])), 1 + random.below(30));
    match policy {
        Policy::Bucket(it) if it.is_stepped() => Bucket::new(rate, capacity).stepped().into(),
        Policy::Bucket(_) => Bucket::new(rate, capacity).into(),
        Policy::Bursty(_) => Bursty::new(rate).starting_full().into(),
        _ => WarmingUp::new(rate, secs(1)).into(),
    }
}

fn about_equal(one: Duration, other: Duration) -> bool {
    one.abs_diff(other) < nanos(100)
}

#[test]
fn every_answer_agrees_with_a_map_of_limiters() {
    for (seed, kind) in (0..200).zip(every_policy().into_iter().cycle()) {
        let (mut random, clock) = (Random(seed), ManualClock::new());
        let policy = another(kind, &mut random);
        // Just enough room, so that keys are forgotten and their slots used again all the time.
        let keyed = Keyed::<u64>::with_clock(policy, &clock).unwrap().max_keys(KEYS as usize);
        let map = Vec::from_iter((0..KEYS).map(|_| Limiter::with_clock(policy, &clock).unwrap()));
        clock.advance(secs(10));
        for step in 0..1_500 {
            let (name, permits) = (random.below(KEYS), random.pick(&[1, 1, 2, 7, 40]));
            let (key, limiter) = (keyed.key(&name), &map[name as usize]);
            // A limiter's warm-up takes no refund from before a pause, and a key forgets past pauses.
            let is_pausable = name % 2 == 0;
            let is_refundable = !is_pausable || !matches!(kind, Policy::WarmingUp(_));
            match random.below(60) {
                0..12 => assert_eq!(
                    key.try_acquire(permits).is_ok(),
                    limiter.try_acquire(permits).is_ok()
                ),
                12..16 => {
                    assert_eq!(key.try_acquire_up_to(permits), limiter.try_acquire_up_to(permits))
                }
                16..20 => assert!(about_equal(key.reserve(permits), limiter.reserve(permits))),
                20..23 if is_refundable => {
                    _ = (key.resume(), limiter.resume());
                    _ = (key.refund(permits), limiter.refund(permits));
                }
                24..26 => _ = (key.cap_available(permits - 1), limiter.cap_available(permits - 1)),
                23 => _ = (key.resume(), limiter.resume()),
                26..28 if is_pausable => {
                    _ = (
                        key.pause_for(millis(permits * 90)),
                        limiter.pause_for(millis(permits * 90)),
                    )
                }
                28 => _ = (key.reset(), limiter.reset()),
                29 => {
                    let policy = another(kind, &mut random);
                    keyed.reconfigure(policy).unwrap();
                    map.iter().for_each(|limiter| limiter.reconfigure(policy).unwrap());
                }
                // A stranger who leaves a key that has refilled.
                30..50 => {
                    let stranger = keyed.key(&(KEYS + step));
                    stranger.try_acquire(1).unwrap();
                    stranger.reset();
                }
                _ => clock.advance(millis(random.pick(&[1, 13, 103, 1_009]))),
            }
            let waits = (key.wait_time(3), limiter.wait_time(3));
            assert!(about_equal(waits.0, waits.1), "{seed}, step {step}: {waits:?}, {limiter:?}");
        }
        assert!(keyed.len() < 2 * KEYS as usize && keyed.evicted() + keyed.overflowed() == 0);
    }
}
