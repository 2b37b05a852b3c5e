//! Every pair of calls on a window, within a cell and across its boundary.

use std::sync::Arc;

use nextfree_loom::{Limiter, ManualClock, Rate, Window};

use crate::harness::{Op, Scenario, pairs, report};
use crate::limiter::{booked, done, estimate, firm, secs, tried};

struct Subject(Limiter, ManualClock);

const TRY: Op<Subject> = Op("try", |it| tried(it.0.try_acquire(1)));
const TRY_TWO: Op<Subject> = Op("try two", |it| tried(it.0.try_acquire(2)));
const UP_TO: Op<Subject> = Op("up to", |it| firm(it.0.try_acquire_up_to(9)));
const RESERVE: Op<Subject> = Op("reserve", |it| booked(Ok(it.0.reserve(3))));
const AVAILABLE: Op<Subject> = Op("available", |it| estimate(it.0.available()));
const REFUND: Op<Subject> = Op("refund", |it| done(|| it.0.refund(1)));
const CAP: Op<Subject> = Op("cap", |it| done(|| it.0.cap_available(1)));
const NEXT_CELL: Op<Subject> = Op("next cell", |it| done(|| it.1.advance(secs(2))));

/// Four in 64 s, of which two were taken `ago`.
fn check(window: fn(Rate) -> Window, ago: u64, bound: usize, threads: &[&[Op<Subject>]]) -> usize {
    let build = move || {
        let clock = ManualClock::new();
        let limiter = Limiter::with_clock(window(Rate::new(4, secs(64))), &clock).unwrap();
        limiter.try_acquire(2).unwrap();
        clock.advance(secs(ago));
        Subject(limiter, clock)
    };
    let scenario = Scenario {
        name: format!("{:?}, {ago} s later", window(Rate::per_second(1))),
        build: Arc::new(build),
        threads: threads.iter().map(|ops| ops.to_vec()).collect(),
        probe: match threads.iter().flat_map(|ops| ops.iter()).any(|op| op.0 == REFUND.0) {
            // A refund gives back the newest permits that it sees, which needn't be a racing call's.
            true => |it| vec![it.0.available().into()],
            false => |it| Vec::from([1, 2, 3, 4].map(|n| it.0.wait_time(n).as_nanos() as i128)),
        },
        bound: Some(bound),
    };
    scenario.check()
}

fn every_pair(name: &str, window: fn(Rate) -> Window) {
    let ops = [TRY, TRY_TWO, UP_TO, RESERVE, AVAILABLE, REFUND, CAP, NEXT_CELL];
    // In the same cell, in a later one, and just before the first permits come back.
    let checks =
        [0, 5, 63].map(|ago| pairs(&ops).map(move |[a, b]| check(window, ago, 2, &[&[a], &[b]])));
    report(name, checks.into_iter().flatten());
}

#[test]
fn sliding() {
    every_pair("pairs, sliding window", Window::sliding);
}

#[test]
fn fixed() {
    every_pair("pairs, fixed window", Window::fixed);
}

#[test]
fn a_caller_that_stalls_while_cells_close_loses_and_doubles_nothing() {
    let later: [&[Op<Subject>]; 2] = [&[TRY, NEXT_CELL, TRY], &[TRY, REFUND, REFUND]];
    let checks =
        later.map(|later| [TRY, UP_TO].map(|op| check(Window::sliding, 5, 1, &[&[op], later])));
    report("sliding window, stalls", checks.into_iter().flatten());
}

/// A log has no word whose CAS would publish the settings, so only their sequence number does.
#[test]
fn a_reader_of_the_latest_settings_never_sees_the_ones_before_last() {
    const RAISE: Op<Subject> =
        Op("raise", |it| done(|| it.0.set_rate(Rate::new(8, secs(64))).unwrap()));
    let build = || {
        let (window, clock) = (Window::sliding(Rate::new(1, secs(64))), ManualClock::new());
        let limiter = Limiter::with_clock(window, &clock).unwrap();
        limiter.set_rate(Rate::new(4, secs(64))).unwrap();
        Subject(limiter, clock)
    };
    let check = |reader| {
        let scenario = Scenario {
            name: "a sliding window that was raised".to_owned(),
            build: Arc::new(build),
            threads: vec![vec![reader], vec![RAISE]],
            probe: |it| vec![it.0.available().into()],
            bound: Some(1),
        };
        scenario.check()
    };
    report("sliding window, a change", [AVAILABLE, TRY_TWO].map(check));
}
