//! `Keyed`. Under loom a page has four slots and the seed is fixed, so three keys crowd it.

use std::sync::Arc;

use nextfree_loom::{Bucket, Key, Keyed, ManualClock, Policy, Rate, Window};

use crate::harness::{Op, Scenario, explore, pairs, report, spawn};
use crate::limiter::{Kind, booked, done, estimate, firm, secs, tried};

type Table = Keyed<u8>;

const TRY: Op<Table> = Op("try", |it| tried(it.key(&0).try_acquire(1)));
const UP_TO: Op<Table> = Op("up to", |it| firm(it.key(&0).try_acquire_up_to(9)));
const RESERVE: Op<Table> = Op("reserve", |it| booked(Ok(it.key(&0).reserve(5))));
const REFUND: Op<Table> = Op("refund", |it| done(|| it.key(&0).refund(1)));
const PAUSE: Op<Table> = Op("pause", |it| done(|| it.key(&0).pause_for(secs(3))));
const OWN_POLICY: Op<Table> = Op("own policy", |it| {
    tried(it.key(&0).with_policy(Bucket::new(Rate::per_second(1), 7)).unwrap().try_acquire(2))
});
/// Only one plan has a number, so the key gets a record if another has taken that.
const OTHER_POLICY: Op<Table> = Op("other policy", |it| {
    tried(it.key(&0).with_policy(Bucket::new(Rate::per_second(2), 5)).unwrap().try_acquire(1))
});
const OWN_WINDOW: Op<Table> =
    Op("own window", |it| tried(it.key(&0).with_policy(sliding(6)).unwrap().try_acquire(1)));
const AVAILABLE: Op<Table> = Op("available", |it| estimate(it.key(&0).available()));
const RESUME: Op<Table> = Op("resume", |it| done(|| it.key(&0).resume()));
const RESUME_TABLE: Op<Table> = Op("resume the table", |it| done(|| it.resume()));
const SET_RATE: Op<Table> = Op("set rate", |it| done(|| it.set_rate(Rate::per_second(2)).unwrap()));
const PAUSE_TABLE: Op<Table> = Op("pause the table", |it| done(|| it.pause_for(secs(5))));
const BACK_OFF_TABLE: Op<Table> = Op("back the table off", |it| done(|| it.back_off(secs(5))));
const NEWCOMER: Op<Table> = Op("newcomer", |it| booked(Ok(it.key(&NEW).reserve(1))));

const NEW: u8 = 200;

/// A table in which `keys` have each taken a permit, `idle` seconds ago.
#[derive(Clone, Copy, Debug)]
struct Start {
    max_keys: usize,
    keys: &'static [u8],
    idle: u64,
}

/// Other keys for the key 0 to share its page with, so that it is moved in some and stays in others.
fn starts(max_keys: usize, idle: u64) -> impl Iterator<Item = Start> {
    [&[1, 10, 0], &[2, 20, 0], &[3, 30, 0], &[4, 40, 0]].into_iter().map(move |keys| Start {
        max_keys,
        keys,
        idle,
    })
}

fn sliding(limit: u64) -> Policy {
    Window::sliding(Rate::new(limit, secs(64))).into()
}

fn check(kind: Kind, start: Start, bound: usize, threads: &[&[Op<Table>]]) -> usize {
    check_after(kind.policy(2, 3), start, &[], bound, threads)
}

/// The calls `before` are made when the keys have been idle, and ahead of the race.
fn check_after(
    policy: Policy,
    start: Start,
    before: &'static [Op<Table>],
    bound: usize,
    threads: &[&[Op<Table>]],
) -> usize {
    let build = move || {
        let clock = ManualClock::new();
        let keyed = Keyed::with_clock(policy, &clock).unwrap().max_keys(start.max_keys);
        start.keys.iter().for_each(|key| _ = keyed.key(key).try_acquire(1));
        clock.advance(secs(start.idle));
        before.iter().for_each(|Op(_, call)| _ = call(&keyed));
        keyed
    };
    let names = Vec::from_iter(before.iter().map(|op| op.0));
    let scenario = Scenario {
        name: format!("Keyed {policy:?}, {start:?}, after {names:?}"),
        build: Arc::new(build),
        threads: threads.iter().map(|ops| ops.to_vec()).collect(),
        probe: |it| {
            let keys = [0, NEW].map(|key| it.key(&key));
            let of =
                |key: Key<'_, u8>| [key.wait_time(9).as_nanos() as i128, key.available().into()];
            keys.into_iter().flat_map(of).collect()
        },
        bound: Some(bound),
    };
    scenario.check()
}

#[test]
fn two_newcomers_for_one_key_share_one_slot() {
    let start = Start { max_keys: 8, keys: &[1; 3], idle: 0 };
    let check = |kind| [TRY, UP_TO, RESERVE].map(|op| check(kind, start, 2, &[&[op], &[RESERVE]]));
    report("keyed, newcomers", Kind::ALL.into_iter().flat_map(check));
}

/// The newcomer forgets the key 0, and may take its slot.
#[test]
fn a_slot_that_is_reused_under_a_taker_gets_none_of_its_charge() {
    let cases = starts(2, 60).flat_map(|start| [TRY, RESERVE].map(|op| (start, op)));
    let check = |(start, op)| Kind::ALL.map(|kind| check(kind, start, 1, &[&[op], &[NEWCOMER]]));
    let alone = Start { max_keys: 1, idle: 60, ..ALONE };
    let deeper = [Kind::Bucket, Kind::WarmingUp]
        .map(|kind| check_after(kind.policy(2, 3), alone, &[], 2, &[&[TRY], &[NEWCOMER]]));
    report("keyed, reuse", cases.flat_map(check).chain(deeper));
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
    let start = Start { max_keys: 8, keys: &[1, 10, 0], idle: 0 };
    let check = |op| check(Kind::Bucket, start, 1, &[&[op], &[SET_RATE]]);
    report("keyed, settings", [UP_TO, REFUND, NEWCOMER, PAUSE].map(check));
}

#[test]
fn a_keys_own_policy_and_pause_keep_every_charge() {
    let start = Start { max_keys: 8, keys: &[1, 10, 0], idle: 0 };
    let cases =
        [TRY, RESERVE, OWN_POLICY].into_iter().flat_map(|op| [(op, OWN_POLICY), (op, PAUSE)]);
    report("keyed, control", cases.map(|(a, b)| check(Kind::Bucket, start, 2, &[&[a], &[b]])));
}

#[test]
fn a_tables_pause_or_back_off_reaches_a_key_that_is_in_a_call() {
    let start = Start { max_keys: 8, keys: &[1, 10, 0], idle: 0 };
    let cases = [TRY, RESERVE, REFUND, PAUSE, OWN_POLICY, NEWCOMER]
        .into_iter()
        .flat_map(|op| [(op, PAUSE_TABLE), (op, BACK_OFF_TABLE)]);
    report("keyed, table's gate", cases.map(|(a, b)| check(Kind::Bucket, start, 1, &[&[a], &[b]])));
}

const ALONE: Start = Start { max_keys: 8, keys: &[0], idle: 0 };

/// The table has one place. Of the two visitors, one has the home line of the key 0.
#[test]
fn a_slot_that_goes_to_another_key_and_comes_back_is_never_misread() {
    const VISITORS: [Op<Table>; 2] = [
        Op("visitor", |it| tried(it.key(&NEW).try_acquire(1))),
        Op("another visitor", |it| tried(it.key(&(NEW + 1)).try_acquire(1))),
    ];
    let start = Start { max_keys: 1, ..ALONE };
    let check = |away| check(Kind::Bucket, start, 3, &[&[AVAILABLE], &[away, TRY]]);
    report("keyed, a slot comes back", VISITORS.map(check));
}

/// A second take allocates the rest of the log, in the first one's cell or in a later one.
#[test]
fn a_windows_second_take_is_counted_once() {
    let check = |idle| {
        pairs(&[TRY, UP_TO, REFUND]).map(move |[a, b]| {
            check_after(sliding(3), Start { idle, ..ALONE }, &[], 1, &[&[a], &[b]])
        })
    };
    report("keyed, a window's second take", [0, 5].into_iter().flat_map(check));
}

#[test]
fn a_window_that_is_sealed_by_a_pause_or_a_move_keeps_every_charge() {
    let start = Start { idle: 5, ..ALONE };
    let cases =
        [TRY, REFUND].into_iter().flat_map(|op| [PAUSE, OWN_WINDOW, OWN_POLICY].map(|it| (op, it)));
    let check = |(a, b)| {
        [&[][..], &[TRY]].map(|before| check_after(sliding(3), start, before, 1, &[&[a], &[b]]))
    };
    report("keyed, a window is sealed", cases.flat_map(check));
}

/// The newcomer forgets windows that are empty again, or pushes one out.
#[test]
fn a_window_is_evicted_only_for_what_it_has_used_by_then() {
    let cases = [5, 70].into_iter().flat_map(|idle| [(idle, TRY), (idle, RESERVE)]);
    let check = |(idle, op)| {
        let start = Start { max_keys: 2, keys: &[1, 0], idle };
        check_after(sliding(3), start, &[], 1, &[&[op], &[NEWCOMER]])
    };
    report("keyed, a window is evicted", cases.map(check));
}

/// From the table's plan and from the numbered one, to each other, to a record and to a log.
#[test]
fn a_move_between_plans_keeps_every_charge() {
    let check = |before| {
        pairs(&[TRY, OWN_POLICY, OTHER_POLICY, OWN_WINDOW]).map(move |[a, b]| {
            check_after(Kind::Bucket.policy(2, 3), ALONE, before, 1, &[&[a], &[b]])
        })
    };
    report("keyed, moves", [&[][..], &[OWN_POLICY]].into_iter().flat_map(check));
}

#[test]
fn the_gates_of_a_key_and_its_table_each_keep_their_own_end() {
    let check = |before, table: &[Op<Table>]| {
        [&[REFUND][..], &[RESERVE], &[RESUME, TRY]]
            .map(|ops| check_after(Kind::Bucket.policy(2, 3), ALONE, before, 1, &[ops, table]))
    };
    let checks = [
        check(&[PAUSE], &[PAUSE_TABLE]),
        check(&[PAUSE, PAUSE_TABLE], &[RESUME_TABLE, PAUSE_TABLE]),
    ];
    report("keyed, two gates", checks.into_iter().flatten());
}

/// A key that is in it twice is an error to restore, and one that is missing is full.
#[test]
fn a_snapshot_has_each_key_once_while_they_are_charged_and_moved() {
    const SNAPSHOT: Op<Table> = Op("snapshot", |it| {
        let restored = Table::with_clock(it.policy(), ManualClock::new()).unwrap();
        let restored = restored.restoring(&it.snapshot()).unwrap();
        let left = |key| restored.key(&key).available();
        firm([0, 1, 10, 2, 20].into_iter().fold(0, |all, key| 10 * all + left(key) as u64))
    });
    let cases = starts(8, 0).take(2).flat_map(|start| [(start, TRY), (start, NEWCOMER)]);
    let check = |(start, op)| {
        [Kind::Bucket.policy(2, 3), sliding(3)]
            .map(|it| check_after(it, start, &[], 1, &[&[op], &[SNAPSHOT]]))
    };
    report("keyed, snapshots", cases.flat_map(check));
}
