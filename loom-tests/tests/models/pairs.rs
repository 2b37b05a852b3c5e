//! Every pair of calls, for every policy and starting state, with no preemption bound unless
//! one of them publishes settings. Every word of those can be read old or new, which multiplies the runs.

use crate::harness::{Op, Scenario, pairs, report};
use crate::limiter::*;

const OPS: [Op<Subject>; 17] = [
    TRY,
    TRY_TWO,
    UP_TO,
    RESERVE,
    WITHIN,
    AVAILABLE,
    WAIT_TIME,
    REFUND,
    CAP,
    PAUSE,
    BACK_OFF,
    RESUME,
    RESET,
    SET_RATE,
    RECONFIGURE,
    ADVANCE,
    STEP_BACK,
];

fn every_pair(kind: Kind) {
    let check = move |start, [a, b]: [Op<Subject>; 2]| {
        let publishes = [PAUSE, BACK_OFF, RESUME, RESET, SET_RATE, RECONFIGURE].map(|op| op.0);
        let bound = (publishes.contains(&a.0) || publishes.contains(&b.0)).then_some(1);
        let raced = Scenario { bound, ..scenario(kind, start, &[&[a], &[b]]) };
        if [a.0, b.0] != [BACK_OFF.0, ADVANCE.0] {
            return raced.check();
        }
        // Its end is fixed when it is called, and it can take effect once the clock has moved.
        let rest =
            Op("back off for the rest", |it: &Subject| done(|| it.limiter.back_off(secs(2))));
        let late = scenario(kind, start, &[&[ADVANCE, rest]]).sequential().pop_first().unwrap();
        raced.check_allowing([late].into())
    };
    let check = |start| pairs(&OPS).map(move |pair| check(start, pair));
    let checks = Start::ALL.map(check);
    report(&format!("pairs, {kind:?}"), checks.into_iter().flatten());
}

#[test]
fn bursty() {
    every_pair(Kind::Bursty);
}

#[test]
fn warming_up() {
    every_pair(Kind::WarmingUp);
}

#[test]
fn bucket() {
    every_pair(Kind::Bucket);
}

#[test]
fn stepped_bucket() {
    every_pair(Kind::Stepped);
}
