//! Races that take more than two calls.

use crate::harness::{Op, Scenario, report};
use crate::limiter::*;

/// The most preemptions in one execution.
const BOUND: usize = 2;

fn for_every_policy(name: &str, bound: Option<usize>, cases: &[(Start, &[&[Op<Subject>]])]) {
    let check =
        |kind, &(start, threads)| Scenario { bound, ..scenario(kind, start, threads) }.check();
    report(name, cases.iter().flat_map(|case| Kind::ALL.map(|kind| check(kind, case))));
}

#[test]
fn a_refusal_never_rests_on_a_stale_clock_reading() {
    let cases: [(Start, &[&[_]]); 2] = [
        (Start::Full, &[&[TRY], &[IDLE, TRY, IDLE]]),
        (Start::Full, &[&[UP_TO], &[IDLE, TRY, IDLE]]),
    ];
    for_every_policy("stale readings", None, &cases);
}

#[test]
fn a_take_that_is_undone_goes_unnoticed() {
    let cases: [(Start, &[&[_]]); 2] = [
        (Start::NearlyEmpty, &[&[TRY], &[RESERVE, REFUND]]),
        (Start::InDebt, &[&[RESERVE], &[RESERVE, REFUND]]),
    ];
    for_every_policy("take and refund", None, &cases);
}

#[test]
fn settings_are_seen_whole_and_in_order() {
    let cases: [(Start, &[&[_]]); 3] = [
        (Start::NearlyEmpty, &[&[TRY_TWO], &[RECONFIGURE, REFUND]]),
        (Start::NearlyEmpty, &[&[TRY], &[SET_RATE, RESERVE]]),
        (Start::InDebt, &[&[REFUND], &[PAUSE, RESERVE]]),
    ];
    for_every_policy("settings in a row", Some(1), &cases);
}

/// The second change overwrites the copy of the settings that the reader began with.
#[test]
fn a_reader_that_stalls_through_two_changes_mixes_no_versions() {
    let check = |reader| {
        let threads: &[&[_]] = &[&[reader], &[SET_RATE, SLOW_DOWN]];
        Scenario { bound: Some(1), ..scenario(Kind::Bucket, Start::NearlyEmpty, threads) }.check()
    };
    report("two changes in a row", [TRY, TRY_TWO, RESERVE, WAIT_TIME, AVAILABLE].map(check));
}

#[test]
fn three_threads() {
    let cases: [(Start, &[&[_]]); 5] = [
        (Start::NearlyEmpty, &[&[TRY], &[TRY], &[TRY]]),
        (Start::Full, &[&[RESERVE], &[UP_TO], &[WITHIN]]),
        (Start::NearlyEmpty, &[&[TRY], &[TRY], &[ADVANCE]]),
        (Start::NearlyEmpty, &[&[TRY], &[RESERVE], &[STEP_BACK]]),
        (Start::InDebt, &[&[TRY], &[RESERVE], &[REFUND]]),
    ];
    for_every_policy("three threads", Some(BOUND), &cases);
}

#[test]
fn two_takers_race_to_convert_the_state() {
    let threads: &[&[_]] = &[&[TRY], &[TRY], &[RECONFIGURE]];
    let scenario = Scenario { bound: Some(1), ..scenario(Kind::Bucket, Start::Full, threads) };
    report("converting", [scenario.check()]);
}
