//! `Sharded`. It may refuse while permits rest in a shard, so the claims are about totals.
//!
//! Each call names the thread that makes it, as the library sees that. So a shard can be filled before
//! the race, and its owner can call again or exit after it.

use std::any::Any;
use std::cell::OnceCell;
use std::sync::{Arc, Mutex};

use loom::sync::atomic::{Ordering, fence};
use nextfree_loom::{All, Bucket, Limiter, ManualClock, Rate, Sharded, Snapshot};

use crate::harness::{Answer, Op, Outcome, Scenario, report};
use crate::limiter::{done, estimate, firm, secs};

/// The smallest that is shared out: two leases, for batches of 8.
pub const CAPACITY: u64 = 512;

const OWNER: usize = 0;
const OTHER: usize = 1;
/// Makes no call until the race is over.
const LATECOMER: usize = 2;

type Locals = [OnceCell<(usize, Box<dyn Any + Send>)>; 4];
type Call = Op<Subject>;

/// Runs `call` as the thread that has these `locals`.
pub fn as_thread<T>(locals: &mut Locals, call: impl FnOnce() -> T) -> T {
    Sharded::swap_thread_locals(locals);
    let answer = call();
    Sharded::swap_thread_locals(locals);
    answer
}

struct Subject {
    limit: Sharded,
    /// For an `All`. It has one permit.
    partner: Limiter,
    clock: ManualClock,
    /// The locks are invisible to loom, and never contended.
    threads: [Mutex<Locals>; 3],
}

impl Subject {
    fn on<T>(&self, thread: usize, call: impl FnOnce(&Sharded) -> T) -> T {
        as_thread(&mut self.threads[thread].try_lock().unwrap(), || call(&self.limit))
    }

    /// Its next call is that of a new thread.
    fn exit(&self, thread: usize) {
        *self.threads[thread].try_lock().unwrap() = Locals::default();
    }

    /// The permits that a try has got.
    fn take(&self, thread: usize, permits: u64) -> u64 {
        self.on(thread, |limit| limit.try_acquire(permits).map_or(0, |()| permits))
    }

    fn drain(&self, thread: usize) -> u64 {
        self.on(thread, |limit| limit.try_acquire_up_to(u64::MAX))
    }

    /// Ends any pause, and returns the permits that were granted in spite of it.
    fn resume(&self) -> u64 {
        if self.on(LATECOMER, Sharded::status).paused_for().is_none() {
            return 0;
        }
        let leaked = self.take(OWNER, 1) + self.take(OTHER, 1);
        self.on(LATECOMER, Sharded::resume);
        leaked
    }
}

// A call answers with what it has taken off the balance.
fn take<const THREAD: usize, const PERMITS: u64>(it: &Subject) -> Answer {
    firm(it.take(THREAD, PERMITS))
}

const SPEND: Call = Op("owner tries 1", take::<OWNER, 1>);
const SPEND_TEN: Call = Op("owner tries 10", take::<OWNER, 10>);
const SETTLE: Call = Op("owner looks", |it| done(|| _ = it.on(OWNER, Sharded::available)));
const EXIT: Call = Op("owner exits", |it| done(|| it.exit(OWNER)));

const TRY: Call = Op("try 1", take::<OTHER, 1>);
const TRY_MOST: Call = Op("try 500", take::<OTHER, 500>);
const DRAIN: Call = Op("drain", |it| firm(it.drain(OTHER)));
const REFUND: Call = Op("refund", |it| (it.on(OTHER, |limit| limit.refund(1)), firm(-1)).1);
const PAUSE: Call = Op("pause", |it| done(|| it.on(OTHER, |limit| limit.pause_for(secs(9)))));
const SET_RATE: Call =
    Op("set rate", |it| done(|| it.on(OTHER, |it| it.set_rate(Rate::per_second(2)).unwrap())));
const RAISE: Call = Op("raise", |it| {
    it.on(OTHER, |limit| limit.reconfigure(Bucket::new(limit.rate(), 2 * CAPACITY)).unwrap());
    firm(-i128::from(CAPACITY))
});
/// A `ManualClock` orders nothing. The fence says what real time does: hours later, no store is unseen.
const IDLE: Call = Op("idle", |it| {
    it.clock.advance(secs(10_000));
    done(|| fence(Ordering::SeqCst))
});

#[derive(Clone, Copy, Debug)]
struct Start {
    permits: u64,
    /// The tries that `OWNER` and `OTHER` have made. A thread's first gets it a number and a batch.
    tries: [u64; 2],
}

impl Start {
    fn balance(self) -> i128 {
        (self.permits - self.tries[OWNER] - self.tries[OTHER]).into()
    }
}

const ABOUT_TO_DRAW: Start = Start { permits: CAPACITY, tries: [0, 0] };
const HOLDING: Start = Start { permits: CAPACITY, tries: [1, 0] };

/// What is granted in a pause, and what is left if the owners go on trying.
fn owners_call_again(it: &Subject) -> Vec<i128> {
    let leaked = it.resume();
    let spend = |thread| (0..).take_while(|_| it.take(thread, 1) == 1).count() as u64;
    let left = it.drain(LATECOMER) + spend(OWNER) + spend(OTHER) + it.drain(LATECOMER);
    vec![leaked.into(), left.into()]
}

/// The same, if they exit.
fn owners_exit(it: &Subject) -> Vec<i128> {
    let leaked = it.resume();
    [OWNER, OTHER].into_iter().for_each(|thread| it.exit(thread));
    vec![leaked.into(), it.drain(LATECOMER).into()]
}

/// Asserts `claim` of every outcome, however the owners go on, and returns the executions.
fn check(
    start: Start,
    bound: usize,
    threads: [&[Call]; 2],
    claim: impl Fn(&Outcome) -> bool,
) -> usize {
    let build = move || {
        let clock = ManualClock::new();
        let bucket = Bucket::new(Rate::per_second(1), CAPACITY).starting_with(start.permits);
        let it = Subject {
            limit: Sharded::with_clock(bucket, &clock).unwrap(),
            partner: Limiter::with_clock(Bucket::new(Rate::per_day(1), 1), &clock).unwrap(),
            clock,
            threads: Default::default(),
        };
        for thread in [OWNER, OTHER] {
            (0..start.tries[thread]).for_each(|_| assert_eq!(it.take(thread, 1), 1));
        }
        it
    };
    let run = |probe| {
        let scenario = Scenario {
            name: format!("{start:?}"),
            build: Arc::new(build),
            threads: threads.map(<[_]>::to_vec).into(),
            probe,
            bound: Some(bound),
        };
        let (seen, executions) = scenario.raced();
        seen.iter().for_each(|outcome| assert!(claim(outcome), "{scenario}: {outcome:?}"));
        executions
    };
    run(owners_call_again) + run(owners_exit)
}

/// On a frozen clock no permit is made or lost, and none is granted in a pause.
fn conserves(start: Start, bound: usize, threads: [&[Call]; 2]) -> usize {
    check(start, bound, threads, |it| it.state == [0, start.balance() - it.granted()])
}

/// The owner draws a batch, spends from it, finds it too small, or settles it.
const OWNERS_CALLS: [(Start, Call); 4] =
    [(ABOUT_TO_DRAW, SPEND), (HOLDING, SPEND), (HOLDING, SPEND_TEN), (HOLDING, SETTLE)];

fn against_the_owner(bound: usize, other: &[Call]) -> [usize; 4] {
    OWNERS_CALLS.map(|(start, owner)| conserves(start, bound, [&[owner], other]))
}

#[test]
fn a_batch_is_out_of_other_threads_reach() {
    let claim = |it: &Outcome| it.answers[1][0].firm == HOLDING.balance() - 8;
    report("sharded, a batch", [check(HOLDING, 2, [&[SPEND], &[DRAIN]], claim)]);
}

#[test]
fn the_owner_against_a_change() {
    let checks = [SET_RATE, RAISE].map(|change| against_the_owner(1, &[change]));
    report("sharded, a change", checks.concat());
}

#[test]
fn the_owner_against_a_pause() {
    report("sharded, a pause", against_the_owner(1, &[PAUSE]));
}

/// What the shard has left is forfeit, or it would come on top of what the cap allows.
#[test]
fn the_owner_against_a_cap() {
    const CAP: Call = Op("cap", |it| done(|| it.on(OTHER, |limit| limit.cap_available(2))));
    let check = |(start, owner)| check(start, 1, [&[owner], &[CAP]], |it| it.state[1] <= 2);
    // The shard has all that is left, so the cap has nothing to take from the central bucket.
    let drained = Start { permits: 9, ..HOLDING };
    let cases = [(ABOUT_TO_DRAW, SPEND), (HOLDING, SPEND), (drained, SETTLE)];
    report("sharded, a cap", cases.map(check));
}

/// A snapshot counts a batch in another thread's shard as used, and nothing else.
#[test]
fn the_owner_against_a_snapshot() {
    const SNAPSHOT: Call = Op("snapshot", |it| {
        let copy = Limiter::with_clock(it.limit.policy(), &it.clock).unwrap();
        copy.restore(&it.on(OTHER, Sharded::snapshot)).unwrap();
        estimate(copy.available())
    });
    let check = |(start, owner): (Start, Call)| {
        check(start, 1, [&[owner], &[SNAPSHOT]], |it| {
            let (left, saved) = (start.balance() - it.granted(), it.answers[1][0].estimate);
            it.state == [0, left] && (left - 8..=start.balance()).contains(&saved)
        })
    };
    report("sharded, a snapshot", OWNERS_CALLS.map(check));
}

/// It ends with what was restored, less the owner's permits if they were granted after that.
#[test]
fn the_owner_against_a_restore() {
    fn saved(it: &Subject) -> Snapshot {
        let bucket = Bucket::new(Rate::per_second(1), CAPACITY).starting_with(100);
        Limiter::with_clock(bucket, &it.clock).unwrap().snapshot()
    }
    const RESTORE: Call =
        Op("restore", |it| done(|| it.on(OTHER, |limit| limit.restore(&saved(it)).unwrap())));
    let claim = |it: &Outcome| [100, 100 - it.granted()].contains(&it.state[1]);
    report("sharded, a restore", [check(ABOUT_TO_DRAW, 1, [&[SPEND], &[RESTORE]], claim)]);
}

#[test]
fn the_owner_against_a_refund_from_another_thread() {
    let check =
        |(start, owner)| conserves(Start { permits: 400, ..start }, 2, [&[owner], &[REFUND]]);
    report("sharded, a refund", OWNERS_CALLS.map(check));
}

/// A known shortfall: the central bucket forgets what a refund puts into the room that is set aside
/// for a lease, even if the shard has spent that much.
#[test]
fn a_refund_to_a_nearly_full_bucket_makes_no_permit_and_loses_at_most_itself() {
    let claim = |it: &Outcome| (0..=1).contains(&(HOLDING.balance() - it.granted() - it.state[1]));
    let check = |owner| check(HOLDING, 2, [&[owner], &[REFUND]], claim);
    report("sharded, a refund when nearly full", [SPEND, SPEND_TEN, SETTLE].map(check));
}

#[test]
fn the_owner_against_a_request_that_revokes_its_lease() {
    report("sharded, a revocation", against_the_owner(2, &[TRY_MOST]));
}

#[test]
fn two_owners_draw_at_once() {
    // There is enough for both batches, or for one.
    let check = |permits| conserves(Start { permits, tries: [0, 0] }, 2, [&[SPEND], &[TRY]]);
    report("sharded, two owners", [CAPACITY, 14].map(check));
}

/// The other thread takes over the owner's number and its shard, or settles that for it.
#[test]
fn a_number_is_reused_after_its_thread_exits() {
    let others: [&[_]; 3] = [&[TRY, TRY], &[DRAIN], &[TRY, DRAIN]];
    report("sharded, an exit", others.map(|other| conserves(HOLDING, 1, [&[SPEND, EXIT], other])));
}

/// The partner's only permit goes to another caller, so the owner's charge may be rolled back.
#[test]
fn in_an_all_it_is_charged_only_for_what_is_granted() {
    fn both<const THREAD: usize>(it: &Subject) -> Answer {
        firm(it.on(THREAD, |limit| All::new((limit, &it.partner)).try_acquire(1).is_ok()))
    }
    const BOTH: Call = Op("owner tries both", both::<OWNER>);
    const OTHER_BOTH: Call = Op("try both", both::<OTHER>);
    const PARTNER: Call = Op("try the partner", |it| done(|| _ = it.partner.try_acquire(1)));
    let check = |start| [PARTNER, OTHER_BOTH].map(|other| conserves(start, 2, [&[BOTH], &[other]]));
    report("sharded, in an All", [ABOUT_TO_DRAW, HOLDING].map(check).concat());
}

/// The owner stalls with permits in flight while the bucket refills. They mustn't come on top.
#[test]
fn the_envelope_holds_while_a_thread_stalls() {
    let burst = |it: &Outcome| it.answers[1].iter().map(|it| it.firm).sum::<i128>() + it.state[1];
    let others: [&[_]; 3] = [&[IDLE], &[IDLE, DRAIN], &[IDLE, TRY_MOST]];
    let owners = [(ABOUT_TO_DRAW, SPEND), (HOLDING, SPEND), (HOLDING, SETTLE), (HOLDING, EXIT)];
    let check = |(start, owner)| {
        others.map(|other| check(start, 2, [&[owner], other], |it| burst(it) <= CAPACITY.into()))
    };
    report("sharded, stalls", owners.map(check).concat());
}
