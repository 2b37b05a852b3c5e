//! Deciding allocates nothing.

use std::hint::black_box;

use nextfree::{Clock, Limiter, ManualClock, Rate};
use nextfree_support::*;

#[test]
fn the_counter_counts() {
    let counted = allocation_counter::measure(|| drop(black_box(Box::new(1))));
    assert_eq!(counted.count_total, 1);
}

#[test]
fn no_verb_allocates() {
    for clock in [Clock::system(), Clock::monotonic(), ManualClock::new().into()] {
        for policy in every_policy() {
            let limiter = Limiter::with_clock(policy, clock.clone()).unwrap();
            limiter.set_rate(Rate::per_second(7)).unwrap();
            let counted = allocation_counter::measure(|| {
                black_box(limiter.acquire(1));
                for permits in 0..30 {
                    let _ = black_box(limiter.try_acquire(permits).map_err(|it| it.retry_after()));
                    let _ = black_box(limiter.reserve_within(permits, secs(1)));
                    black_box((limiter.try_acquire_up_to(permits), limiter.reserve(permits)));
                    black_box((limiter.available(), limiter.wait_time(permits)));
                    limiter.refund(permits / 2);
                }
            });
            assert_eq!(counted.count_total, 0, "{policy:?}");
        }
    }
}
