//! What the random tests and the fuzzers have found, cut down.

use nextfree::{Bucket, Bursty, Rate};
use nextfree_support::model::{Call, Referee, Subject};
use nextfree_support::{nanos, on_manual_clock, secs};

/// A burst cut to whole ticks made each ticket late, and waits are rounded up on top of that.
#[test]
fn a_burst_that_is_no_whole_number_of_ticks_is_still_within_a_nanosecond() {
    for burst in (1..=20).map(nanos) {
        let policy = Bursty::new(Rate::per_second(9_000_011)).max_burst(burst).starting_full();
        let (mut subject, mut referee) = (Subject::new(policy.into()), Referee::new(policy.into()));
        for _ in 0..20 {
            referee.judge(Call::Reserve(1), subject.play(Call::Reserve(1)));
        }
    }
}

/// The clock gains a tick over the years, which put the end of the pause just after the step.
#[test]
fn a_pause_that_ends_on_a_step_resumes_there_however_old_the_bucket() {
    let step = secs(2_922 * 3_600);
    for age in 0..90 {
        let (limiter, clock) = on_manual_clock(Bucket::new(Rate::new(9_558, step), 1).stepped());
        clock.set(age * step);
        limiter.pause_for(step);
        assert_eq!(limiter.wait_time(1), step, "after {age} steps");
    }
}

/// The interval was cut at its last bit, which 2^63 permits at a time turned into a gain.
#[test]
fn enormous_requests_at_an_enormous_rate_err_on_the_slow_side() {
    let (permits, period) = (7_623_280_619_239, 18_356_232);
    let (limiter, _) = on_manual_clock(Bursty::new(Rate::new(permits, nanos(period))));
    for booked in 0..200u128 {
        let exact = (booked << 63) * u128::from(period) / u128::from(permits);
        assert!(limiter.reserve(1 << 63).as_nanos() >= exact, "after {booked} requests");
    }
}

/// Rounded up, a burst of exactly 4 years reached back to before the start of time.
#[test]
fn the_longest_burst_fits_at_a_rate_that_is_rounded() {
    let capacity = 1 << 63;
    let policy = Bucket::new(Rate::new(capacity, secs(1_461 * 86_400)), capacity);
    assert_eq!(on_manual_clock(policy).0.try_acquire_up_to(u64::MAX), capacity);
}
