//! Calls on a window: within a cell, across its boundary, and against changes and pauses.

use std::sync::Arc;

use nextfree_loom::{Limiter, ManualClock, Rate, Window};

use crate::harness::{Op, Scenario, pairs, report};
use crate::limiter::{booked, done, estimate, firm, secs, tried};

struct Subject(Limiter, ManualClock);

const TRY: Op<Subject> = Op("try", |it| tried(it.0.try_acquire(1)));
const TRY_TWO: Op<Subject> = Op("try two", |it| tried(it.0.try_acquire(2)));
const UP_TO: Op<Subject> = Op("up to", |it| firm(it.0.try_acquire_up_to(9)));
const RESERVE: Op<Subject> = Op("reserve", |it| booked(Ok(it.0.reserve(3))));
const BOOK: Op<Subject> = Op("reserve one", |it| booked(Ok(it.0.reserve(1))));
const AVAILABLE: Op<Subject> = Op("available", |it| estimate(it.0.available()));
const REFUND: Op<Subject> = Op("refund", |it| done(|| it.0.refund(1)));
const CAP: Op<Subject> = Op("cap", |it| done(|| it.0.cap_available(1)));
const NEXT_CELL: Op<Subject> = Op("next cell", |it| done(|| it.1.advance(secs(2))));
const NEXT_PERIOD: Op<Subject> = Op("next period", |it| done(|| it.1.advance(secs(64))));
const RAISE: Op<Subject> =
    Op("raise", |it| done(|| it.0.set_rate(Rate::new(8, secs(64))).unwrap()));
const PAUSE: Op<Subject> = Op("pause", |it| done(|| it.0.pause_for(secs(70))));

/// Four in 64 s, of which two were taken `ago`. The calls `before` are made ahead of the race.
fn scenario(
    window: fn(Rate) -> Window,
    ago: u64,
    before: &'static [Op<Subject>],
    threads: &[&[Op<Subject>]],
) -> Scenario<Subject> {
    let build = move || {
        let clock = ManualClock::new();
        let limiter = Limiter::with_clock(window(Rate::new(4, secs(64))), &clock).unwrap();
        limiter.try_acquire(2).unwrap();
        clock.advance(secs(ago));
        let subject = Subject(limiter, clock);
        before.iter().for_each(|Op(_, call)| _ = call(&subject));
        subject
    };
    Scenario {
        name: format!("{:?}, {ago} s later", window(Rate::per_second(1))),
        build: Arc::new(build),
        threads: threads.iter().map(|ops| ops.to_vec()).collect(),
        // A pause hides the count, and `resume` the pause.
        probe: |Subject(it, _)| {
            let in_pause = it.wait_time(1).as_nanos() as i128;
            it.resume();
            vec![in_pause, it.available().into(), it.wait_time(4).as_nanos() as i128]
        },
        bound: Some(1),
    }
}

fn check(window: fn(Rate) -> Window, ago: u64, bound: usize, threads: &[&[Op<Subject>]]) -> usize {
    let probe = match threads.iter().flat_map(|ops| ops.iter()).any(|op| op.0 == REFUND.0) {
        // A refund gives back the newest permits that it sees, which needn't be a racing call's.
        true => |it: &Subject| vec![it.0.available().into()],
        false => {
            |it: &Subject| Vec::from([1, 2, 3, 4].map(|n| it.0.wait_time(n).as_nanos() as i128))
        }
    };
    Scenario { probe, bound: Some(bound), ..scenario(window, ago, &[], threads) }.check()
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

/// Each taker against each control, in a later cell, so that a sliding window closes an entry.
fn against_controls(name: &str, window: fn(Rate) -> Window) {
    const CUT: Op<Subject> =
        Op("cut", |it| done(|| it.0.set_rate(Rate::new(3, secs(64))).unwrap()));
    const BACK_OFF: Op<Subject> = Op("back off", |it| done(|| it.0.back_off(secs(70))));
    const RESUME: Op<Subject> = Op("resume", |it| done(|| it.0.resume()));
    let controls: [(&[_], _); 5] =
        [(&[], RAISE), (&[], CUT), (&[], PAUSE), (&[], BACK_OFF), (&[PAUSE], RESUME)];
    let check = |(before, control)| {
        [TRY_TWO, UP_TO, RESERVE, REFUND]
            .map(|op| scenario(window, 5, before, &[&[op], &[control]]).stalling_anywhere().check())
    };
    // In the open entry's cell, a try takes the short way.
    let quick = [CUT, PAUSE]
        .map(|it| scenario(window, 0, &[], &[&[TRY], &[it, TRY]]).stalling_anywhere().check());
    report(name, controls.into_iter().flat_map(check).chain(quick));
}

#[test]
fn changes_and_pauses_of_a_sliding_window() {
    against_controls("sliding window, controls", Window::sliding);
}

#[test]
fn changes_and_pauses_of_a_fixed_window() {
    against_controls("fixed window, controls", Window::fixed);
}

/// The first booking stalls before it notes its hint. By then the other has frozen the entry, or
/// emptied the word, and so the try that follows has a hint for an entry that is no longer open.
#[test]
fn a_late_hint_lets_no_try_into_a_closed_entry() {
    let check = |late| {
        let threads: &[&[_]] = &[&[BOOK, late], &[RESERVE]];
        Scenario { bound: Some(2), ..scenario(Window::sliding, 0, &[], threads) }.check()
    };
    report("sliding window, a late hint", [TRY, TRY_TWO].map(check));
}

/// A booking stalls as it closes an entry. The other thread finishes that, and reuses the slot.
#[test]
fn a_late_helper_overwrites_no_newer_entry() {
    const BOOK_ALL: Op<Subject> = Op("reserve four", |it| booked(Ok(it.0.reserve(4))));
    let threads: &[&[_]] = &[&[BOOK], &[NEXT_PERIOD, BOOK, BOOK_ALL]];
    report(
        "sliding window, a late helper",
        [scenario(Window::sliding, 5, &[], threads).stalling_anywhere().check()],
    );
}

/// The try has read the clock when the other thread drops an entry, and so raises the floor.
#[test]
fn a_floor_from_a_later_reading_refuses_nobody() {
    let threads: &[&[_]] = &[&[TRY], &[NEXT_PERIOD, TRY]];
    report("sliding window, the floor", [scenario(Window::sliding, 5, &[], threads).check()]);
}

/// The window is full and its open entry empty, so the refund changes nothing but the ring.
#[test]
fn a_remembered_refusal_does_not_outlast_a_refund() {
    let before = &[TRY_TWO, NEXT_CELL, RESERVE, REFUND, REFUND, REFUND];
    let raced = scenario(Window::sliding, 0, before, &[&[TRY], &[REFUND]]);
    let probe = |it: &Subject| vec![TRY.1(it).firm];
    report("sliding window, a refusal", [Scenario { probe, ..raced }.stalling_anywhere().check()]);
}
