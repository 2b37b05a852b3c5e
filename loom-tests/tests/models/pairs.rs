//! Every pair of calls, for every policy and starting state, with no preemption bound.

use crate::harness::{Op, pairs, report};
use crate::limiter::*;

const OPS: [Op<Subject>; 14] = [
    TRY,
    TRY_TWO,
    UP_TO,
    RESERVE,
    WITHIN,
    AVAILABLE,
    WAIT_TIME,
    REFUND,
    PAUSE,
    RESET,
    SET_RATE,
    RECONFIGURE,
    ADVANCE,
    STEP_BACK,
];

fn every_pair(kind: Kind) {
    let check = |start| pairs(&OPS).map(move |[a, b]| scenario(kind, start, &[&[a], &[b]]).check());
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
