//! `Keyed`: a key is charged while a newcomer forgets it. The map is the real one, which loom runs
//! but doesn't look into; the states and the newcomers' lock are loom's.

use std::sync::Arc;

use nextfree_loom::{Keyed, ManualClock};

use crate::harness::{Op, Scenario, report};
use crate::limiter::{Kind, booked, firm, secs, tried};

type Table = Keyed<u8>;

const TRY: Op<Table> = Op("try", |it| tried(it.key(&0).try_acquire(1)));
const UP_TO: Op<Table> = Op("up to", |it| firm(it.key(&0).try_acquire_up_to(9)));
const RESERVE: Op<Table> = Op("reserve", |it| booked(Ok(it.key(&0).reserve(5))));
const NEWCOMER: Op<Table> = Op("newcomer", |it| tried(it.key(&1).try_acquire(1)));

fn scenario(kind: Kind, max_keys: usize, threads: &[&[Op<Table>]]) -> Scenario<Table> {
    let build = move || {
        let clock = ManualClock::new();
        let keyed = Keyed::with_clock(kind.policy(2, 3), &clock).unwrap().max_keys(max_keys);
        keyed.key(&0).try_acquire(1).unwrap();
        clock.advance(secs(60));
        keyed
    };
    Scenario {
        name: format!("Keyed {kind:?}, {max_keys} keys"),
        build: Arc::new(build),
        threads: threads.iter().map(|ops| ops.to_vec()).collect(),
        probe: |it| vec![it.key(&0).wait_time(3).as_nanos() as i128, it.key(&1).available().into()],
        bound: None,
    }
}

#[test]
fn eviction_never_loses_a_charge() {
    let check =
        |kind| [TRY, UP_TO, RESERVE].map(|op| scenario(kind, 9, &[&[op, op], &[NEWCOMER]]).check());
    report("keyed, eviction", Kind::ALL.into_iter().flat_map(check));
}

/// One of the two keys ends up on the overflow limit.
#[test]
fn eviction_from_a_full_table_never_loses_a_charge() {
    let check = |kind| [TRY, RESERVE].map(|op| scenario(kind, 1, &[&[op], &[NEWCOMER]]).check());
    report("keyed, full table", Kind::ALL.into_iter().flat_map(check));
}
