//! A stepped bucket is exact to the nanosecond and to the permit.

use nextfree::{Bucket, Limiter, Rate};
use nextfree_support::*;

#[test]
fn one_permit_more_than_a_step_brings_waits_for_the_next() {
    for rate in [7, 8_000_000_000] {
        let (limiter, _) = on_manual_clock(bucket(rate, 2 * rate).stepped().starting_with(0));
        assert_eq!([rate, rate + 1].map(|it| limiter.wait_time(it)), [secs(1), secs(2)]);
    }
}

#[test]
fn restored_steps_fall_on_the_same_nanosecond_however_long_it_was_down() {
    let downtimes = [secs(0), nanos(1), millis(333), nanos(987_654_321), 5 * YEAR + millis(250)];
    for (rate, downtime) in [3, 7, 1_000].into_iter().flat_map(|it| downtimes.map(|d| (it, d))) {
        let policy = Bucket::new(Rate::per_second(rate), rate).stepped();
        let (old, clock) = on_manual_clock(policy);
        let snapshot = old.snapshot();
        clock.advance(downtime);
        let new = Limiter::with_clock(policy, &clock).unwrap();
        new.restore(&snapshot).unwrap();
        new.try_acquire(rate).unwrap();
        let wait = secs(1) - nanos(downtime.subsec_nanos().into());
        assert_eq!(new.wait_time(1), wait, "{rate}, {downtime:?}");
        clock.advance(wait - nanos(1));
        assert_eq!(new.available(), 0, "{rate}, {downtime:?}");
        clock.advance(nanos(1));
        assert_eq!(new.try_acquire(rate), Ok(()), "{rate}, {downtime:?}");
    }
}
