//! `Keyed`. Under loom a page has four slots and the seed is fixed, so three keys crowd it.

use std::sync::Arc;

use nextfree_loom::{Bucket, Keyed, ManualClock, Rate};

use crate::harness::{Op, Scenario, explore, report, spawn};
use crate::limiter::{Kind, booked, done, firm, secs, tried};

type Table = Keyed<u8>;

const TRY: Op<Table> = Op("try", |it| tried(it.key(&0).try_acquire(1)));
const UP_TO: Op<Table> = Op("up to", |it| firm(it.key(&0).try_acquire_up_to(9)));
const RESERVE: Op<Table> = Op("reserve", |it| booked(Ok(it.key(&0).reserve(5))));
const REFUND: Op<Table> = Op("refund", |it| done(|| it.key(&0).refund(1)));
const PAUSE: Op<Table> = Op("pause", |it| done(|| it.key(&0).pause_for(secs(3))));
const OWN_POLICY: Op<Table> = Op("own policy", |it| {
    tried(it.key(&0).with_policy(Bucket::new(Rate::per_second(1), 7)).unwrap().try_acquire(2))
});
const SET_RATE: Op<Table> = Op("set rate", |it| done(|| it.set_rate(Rate::per_second(2)).unwrap()));
const PAUSE_TABLE: Op<Table> = Op("pause the table", |it| done(|| it.pause_for(secs(5))));
const BACK_OFF_TABLE: Op<Table> = Op("back the table off", |it| done(|| it.back_off(secs(5))));
const NEWCOMER: Op<Table> = Op("newcomer", |it| booked(Ok(it.key(&NEW).reserve(1))));

const NEW: u8 = 200;

/// A table in which `keys` have each taken a permit, `idle` seconds ago.
#[derive(Clone, Copy, Debug)]
struct Start {
    max_keys: usize,
    keys: [u8; 3],
    idle: u64,
}

/// Other keys for the key 0 to share its page with, so that it is moved in some and stays in others.
fn starts(max_keys: usize, idle: u64) -> impl Iterator<Item = Start> {
    (1..=4).map(move |other| Start { max_keys, keys: [other, 10 * other, 0], idle })
}

fn check(kind: Kind, start: Start, bound: usize, threads: &[&[Op<Table>]]) -> usize {
    let build = move || {
        let clock = ManualClock::new();
        let keyed = Keyed::with_clock(kind.policy(2, 3), &clock).unwrap().max_keys(start.max_keys);
        start.keys.iter().for_each(|key| _ = keyed.key(key).try_acquire(1));
        clock.advance(secs(start.idle));
        keyed
    };
    let scenario = Scenario {
        name: format!("Keyed {kind:?}, {start:?}"),
        build: Arc::new(build),
        threads: threads.iter().map(|ops| ops.to_vec()).collect(),
        probe: |it| Vec::from([0, NEW].map(|key| it.key(&key).wait_time(9).as_nanos() as i128)),
        bound: Some(bound),
    };
    scenario.check()
}

#[test]
fn two_newcomers_for_one_key_share_one_slot() {
    let start = Start { max_keys: 8, keys: [1; 3], idle: 0 };
    let check = |kind| [TRY, UP_TO, RESERVE].map(|op| check(kind, start, 2, &[&[op], &[RESERVE]]));
    report("keyed, newcomers", Kind::ALL.into_iter().flat_map(check));
}

/// The newcomer forgets the key 0, and may take its slot.
#[test]
fn a_slot_that_is_reused_under_a_taker_gets_none_of_its_charge() {
    let cases = starts(2, 60).flat_map(|start| [TRY, RESERVE].map(|op| (start, op)));
    let check = |(start, op)| Kind::ALL.map(|kind| check(kind, start, 2, &[&[op], &[NEWCOMER]]));
    report("keyed, reuse", cases.flat_map(check));
}

/// The key 0 is refunded and forgotten, and its slot's next key has just the state that a stalled taker has loaded.
#[test]
fn a_slot_whose_next_key_has_the_same_state_gets_none_of_the_charge() {
    report(
        "keyed, same state",
        starts(2, 0).map(|start| explore(Some(2), move || same_state(start)).1),
    );
}

fn same_state(start: Start) {
    let keyed: Table = Keyed::with_clock(Kind::Bucket.policy(2, 3), ManualClock::new()).unwrap();
    let keyed = Arc::new(keyed.max_keys(start.max_keys));
    start.keys.iter().for_each(|key| keyed.key(key).try_acquire(1).unwrap());
    let other = Arc::clone(&keyed);
    let newcomer = spawn(move || {
        other.key(&0).refund(1);
        other.key(&NEW).try_acquire(1).unwrap();
    });
    let _ = keyed.key(&0).reserve(5);
    newcomer.join().unwrap();
    assert!(keyed.key(&0).available() <= -2 && keyed.key(&NEW).available() >= 2);
}

#[test]
fn a_key_that_moves_as_the_table_grows_keeps_every_charge() {
    let cases = starts(8, 0).flat_map(|start| [TRY, UP_TO, REFUND].map(|op| (start, op)));
    let check = |(start, op)| check(Kind::Bucket, start, 1, &[&[op], &[NEWCOMER]]);
    report("keyed, growth", cases.map(check));
}

#[test]
fn a_change_of_settings_keeps_every_charge() {
    let start = Start { max_keys: 8, keys: [1, 10, 0], idle: 0 };
    let check = |op| check(Kind::Bucket, start, 1, &[&[op], &[SET_RATE]]);
    report("keyed, settings", [UP_TO, REFUND, NEWCOMER, PAUSE].map(check));
}

#[test]
fn a_keys_own_policy_and_pause_keep_every_charge() {
    let start = Start { max_keys: 8, keys: [1, 10, 0], idle: 0 };
    let pairs =
        [TRY, RESERVE, OWN_POLICY].into_iter().flat_map(|op| [(op, OWN_POLICY), (op, PAUSE)]);
    report("keyed, control", pairs.map(|(a, b)| check(Kind::Bucket, start, 2, &[&[a], &[b]])));
}

#[test]
fn a_tables_pause_or_back_off_reaches_a_key_that_is_in_a_call() {
    let start = Start { max_keys: 8, keys: [1, 10, 0], idle: 0 };
    let pairs = [TRY, RESERVE, REFUND, PAUSE, OWN_POLICY, NEWCOMER]
        .into_iter()
        .flat_map(|op| [(op, PAUSE_TABLE), (op, BACK_OFF_TABLE)]);
    report("keyed, table's gate", pairs.map(|(a, b)| check(Kind::Bucket, start, 1, &[&[a], &[b]])));
}
