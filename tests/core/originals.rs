//! The same answers as Guava, juju/ratelimit and x/time/rate.

use nextfree::{Bucket, Bursty, Rate, WarmingUp};
use nextfree_support::trace::{self, Answer, Call};
use nextfree_support::*;

/// Returns the number of calls replayed.
fn replay(trace: &str) -> usize {
    let cases = trace::parse(trace);
    for case in &cases {
        let (limiter, clock) = on_manual_clock(case.policy);
        for line in &case.lines {
            clock.set(line.time);
            let answer = match line.call {
                Call::Reserve(n) => Answer::Wait(limiter.reserve(n)),
                Call::Within(n, max_wait) => {
                    (limiter.reserve_within(n, max_wait)).map_or(Answer::Denied, Answer::Wait)
                }
                Call::UpTo(n) => Answer::Count(limiter.try_acquire_up_to(n) as i64),
                Call::Available => Answer::Count(limiter.available()),
                Call::SetRate(rate) => limiter.set_rate(rate).map(|()| Answer::Done).unwrap(),
            };
            line.expect(answer, case.tolerance);
        }
    }
    cases.iter().map(|case| case.lines.len()).sum()
}

#[test]
fn guava_trace() {
    assert_eq!(replay(trace::GUAVA), 3_199);
}

#[test]
fn juju_trace() {
    assert_eq!(replay(trace::JUJU), 3_200);
}

#[test]
fn xtime_trace() {
    assert_eq!(replay(trace::XTIME), 1_563);
    assert_eq!(replay(trace::XTIME_SET_LIMIT), 1196);
}

#[test]
fn guava_warm_up() {
    let (limiter, _) = on_manual_clock(WarmingUp::new(Rate::per_second(2), secs(4)));
    let waits = [(); 7].map(|()| limiter.acquire(1));
    assert_eq!(waits, [0, 1_375, 1_125, 875, 625, 500, 500].map(millis));
}

#[test]
fn sparse_tries_never_warm_up() {
    let (limiter, clock) = on_manual_clock(WarmingUp::new(Rate::per_second(10), millis(500)));
    for poll in 0..300 {
        assert_eq!(limiter.try_acquire(1).is_ok(), poll % 3 == 0, "poll {poll}");
        clock.advance(millis(120));
    }
}

#[test]
fn a_step_larger_than_the_capacity_is_cut_off() {
    let (limiter, clock) = on_manual_clock(Bucket::new(Rate::new(3, millis(10)), 1).stepped());
    assert_eq!(limiter.rate().as_per_second(), 300.0);
    let poll = |index: u64| {
        clock.set(millis(5 * index));
        drain(&limiter)
    };
    assert_eq!((0..=600).map(poll).sum::<u64>(), 301);
}

#[test]
fn lifting_the_limit_keeps_booked_waits() {
    let (limiter, _) = on_manual_clock(Bursty::new(Rate::per_second(2)));
    limiter.acquire(1);
    limiter.set_rate(Rate::UNLIMITED).unwrap();
    assert_eq!(limiter.available(), 0);
    let waits = [(); 3].map(|()| limiter.acquire(u64::MAX));
    assert_eq!(waits, [500, 0, 0].map(millis));
}
