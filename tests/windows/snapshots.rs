//! A limiter's state across a restart.

use std::time::Duration;

use nextfree::{Bucket, Limiter, ManualClock, Policy, Rate};
use nextfree_support::*;

use crate::both;

fn all_policies() -> impl Iterator<Item = Policy> {
    every_policy().into_iter().chain(both(30).map(Policy::from))
}

/// A new limiter on `clock` that has taken over from `old`, after `downtime`.
fn restart(
    old: &Limiter,
    policy: impl Into<Policy>,
    clock: &ManualClock,
    downtime: Duration,
) -> Limiter {
    let snapshot = old.snapshot();
    clock.advance(downtime);
    let new = Limiter::with_clock(policy, clock).unwrap();
    new.restore(&snapshot).unwrap();
    new
}

#[test]
fn a_restored_limiter_answers_like_one_that_kept_running() {
    for (seed, policy) in (0..600).zip(all_policies().collect::<Vec<_>>().into_iter().cycle()) {
        let (mut random, (running, clock)) = (Random(seed), on_manual_clock(policy));
        let mut restarted = Limiter::with_clock(policy, &clock).unwrap();
        for step in 0..30 {
            let (permits, time) =
                (random.pick(&[1, 2, 7, 25]), millis(random.pick(&[0, 13, 370, 2_900, 41_000])));
            match random.below(8) {
                0..3 => _ = [&running, &restarted].map(|it| it.try_acquire(permits)),
                3 => _ = [&running, &restarted].map(|it| it.reserve(permits)),
                4 => _ = [&running, &restarted].map(|it| it.pause_for(time / 9)),
                5 => clock.advance(time),
                _ => restarted = restart(&restarted, policy, &clock, time),
            }
            // A new process cuts a sliding window into cells at other places.
            let tolerance = if policy == both(30)[0].into() { secs(1) } else { nanos(1_000) };
            let waits = [&running, &restarted].map(|it| it.wait_time(9));
            assert!(
                waits[0].abs_diff(waits[1]) < tolerance,
                "{policy:?}, {seed}, {step}: {waits:?}"
            );
        }
    }
}

#[test]
fn a_daily_quota_that_is_deployed_every_hour_still_refills_once_a_day() {
    let daily = Bucket::new(Rate::per_day(100), 100).stepped();
    let ((mut limiter, clock), mut granted) = (on_manual_clock(daily), 0);
    for _ in 0..24 * 5 {
        granted += drain(&limiter);
        limiter = restart(&limiter, daily, &clock, secs(3_600));
    }
    assert_eq!((granted, limiter.available()), (500, 100));
}

#[test]
fn other_settings_are_a_live_change_and_another_kind_is_an_error() {
    let (old, clock) = on_manual_clock(bucket(1, 100));
    old.try_acquire(80).unwrap();
    assert_eq!(restart(&old, bucket(50, 200), &clock, secs(10)).available(), 130);
    for (small, large) in both(10).into_iter().zip(both(50)) {
        let (window, clock) = on_manual_clock(small);
        window.try_acquire(8).unwrap();
        assert_eq!(restart(&window, large, &clock, secs(10)).available(), 42);
        assert_eq!(window.restore(&old.snapshot()).unwrap_err().setting(), "policy");
        assert_eq!(window.available(), 2);
    }
}

#[test]
fn a_clock_that_went_back_earns_nothing() {
    for policy in all_policies() {
        let (old, clock) = on_manual_clock(policy);
        clock.set(secs(1_000));
        let (_, wait, snapshot) = (drain(&old), old.wait_time(1), old.snapshot());
        clock.set(secs(890));
        let new = Limiter::with_clock(policy, &clock).unwrap();
        new.restore(&snapshot).unwrap();
        let is_fixed = policy == both(30)[1].into();
        assert!(
            new.wait_time(1).abs_diff(wait + secs(110) * is_fixed.into()) < nanos(9),
            "{new:?}"
        );
    }
}

#[test]
fn a_stop_outlasts_a_restart() {
    for policy in all_policies() {
        let (old, clock) = on_manual_clock(policy);
        old.pause_for(Duration::MAX);
        let new = restart(&old, policy, &clock, YEAR);
        assert!(new.wait_time(1) > 30 * YEAR);
        new.resume();
        assert_eq!(new.try_acquire(1), Ok(()), "{policy:?}");
    }
}

#[cfg(feature = "serde")]
mod stored {
    use nextfree::Snapshot;

    use super::*;

    /// Version 1, which every later release must read.
    const SAMPLES: &str = include_str!("../data/snapshots-v1.jsonl");

    #[test]
    fn stored_samples_are_written_the_same_and_read_whole() {
        let mut samples = SAMPLES.lines();
        for policy in all_policies() {
            let clock = ManualClock::new();
            clock.set(secs(1_800_000_020));
            let old = Limiter::with_clock(policy, &clock).unwrap();
            for permits in [4, 28] {
                clock.advance(millis(1_250));
                let _ = old.reserve(permits);
            }
            old.pause_for(millis(500));
            let sample = samples.next().unwrap_or_default();
            // Only the fixed window has a note: that the booking skipped the rest of one.
            let mut written = serde_json::to_value(old.snapshot()).unwrap();
            let notes = written.as_object_mut().unwrap().remove("notes");
            assert_eq!(notes.is_some(), sample.contains("fixed_window"));
            assert_eq!(written, serde_json::from_str::<serde_json::Value>(sample).unwrap());
            assert_eq!(
                toml::from_str(&toml::to_string(&old.snapshot()).unwrap()),
                Ok(old.snapshot())
            );

            clock.advance(millis(100));
            let new = Limiter::with_clock(policy, &clock).unwrap();
            new.restore(&serde_json::from_str(sample).unwrap()).unwrap();
            assert!(new.wait_time(3).abs_diff(old.wait_time(3)) < nanos(9), "{policy:?}");
        }
    }

    #[test]
    fn a_damaged_or_unknown_snapshot_is_an_error_that_changes_nothing() {
        let (sample, (limiter, _)) =
            (SAMPLES.lines().nth(4).unwrap(), on_manual_clock(both(30)[0]));
        limiter.try_acquire(3).unwrap();
        let damage = [
            (r#""version":1"#, r#""version":2,"more":0"#, "snapshot version 2"),
            (r#""coolness":0.0"#, r#""coolness":7.0"#, "coolness"),
            (r#""coolness":0.0,"#, "", "missing field"),
            (",4]", ",18446744073709551615]", "returns"),
            (r#""refill_nanos":0"#, r#""refill_nanos":18446744073709551615"#, "refill_nanos"),
            ("30/min", "0/min", "rate"),
            ("}}", "", "EOF"),
        ];
        for (whole, damaged, cause) in damage {
            let read = serde_json::from_str::<Snapshot>(&sample.replace(whole, damaged));
            let error = read.map_or_else(
                |it| it.to_string(),
                |it| limiter.restore(&it).unwrap_err().to_string(),
            );
            assert!(error.contains(cause) && limiter.available() == 27, "{error}");
        }
    }
}

#[test]
fn a_limiter_that_is_already_running_takes_over_the_steps_and_a_stop() {
    let minutely = Bucket::new(Rate::per_minute(10), 10).stepped();
    let (old, clock) = on_manual_clock(minutely);
    clock.advance(secs(20));
    let new = Limiter::with_clock(minutely, &clock).unwrap();
    clock.advance(secs(145));
    old.try_acquire(10).unwrap();
    new.restore(&old.snapshot()).unwrap();
    assert_eq!(new.wait_time(1), secs(15));
    old.pause_for(Duration::MAX);
    assert_eq!(restart(&old, minutely, &clock, 20 * YEAR).wait_time(1), old.wait_time(1));
}
