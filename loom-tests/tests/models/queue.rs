//! The queue loses no wake-up. Time moves only when a role moves it, so a lost one is a deadlock,
//! which loom reports.

use std::future::{IntoFuture, poll_fn};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use loom::future::block_on;
use loom::sync::atomic::{AtomicU64, Ordering::SeqCst};
use nextfree_loom::{All, Bucket, Clock, Keyed, Limit, Limiter, Rate};

use crate::harness::{explore, report};
use crate::own::Own;

/// A clock whose timers fire on the thread that moves it.
#[derive(Default)]
struct Time {
    seconds: AtomicU64,
    timers: Mutex<Vec<Waker>>,
    /// What a sleep counts from. loom can't switch threads between that reading and the sleep.
    last_reading: Mutex<Duration>,
}

impl Time {
    /// A write, as loom would let a load see a time that is past.
    fn now(&self) -> Duration {
        let now = Duration::from_secs(self.seconds.fetch_add(0, SeqCst));
        *self.last_reading.lock().unwrap() = now;
        now
    }

    fn advance(&self, seconds: u64) {
        self.seconds.fetch_add(seconds, SeqCst);
        let timers = std::mem::take(&mut *self.timers.lock().unwrap());
        timers.into_iter().for_each(Waker::wake);
    }

    fn clock(self: &Arc<Self>, moves: bool) -> Clock {
        let (reader, sleeper) = (Arc::clone(self), Arc::clone(self));
        let now = move || if moves { reader.now() } else { Duration::ZERO };
        // A thread that sleeps on it just looks again.
        Clock::custom(now, |_| loom::thread::yield_now()).with_async_sleep(move |wait| {
            let (time, end) = (Arc::clone(&sleeper), *sleeper.last_reading.lock().unwrap() + wait);
            poll_fn(move |cx| {
                time.timers.lock().unwrap().push(cx.waker().clone());
                if moves && time.now() >= end { Poll::Ready(()) } else { Poll::Pending }
            })
        })
    }
}

struct World<L> {
    limits: L,
    time: Arc<Time>,
}

impl<L> std::ops::Deref for World<L> {
    type Target = L;

    fn deref(&self) -> &L {
        &self.limits
    }
}

type Role<L = [Limiter; 2]> = fn(&World<L>);

/// Runs the roles on what `build` makes, and calls `check` on that each time.
fn race_over<L: Send + Sync + 'static>(
    build: fn(Clock) -> L,
    moves: bool,
    roles: &'static [Role<L>],
    bound: usize,
    check: impl Fn(&L) + Copy + Send + Sync + 'static,
) -> usize {
    let run = move |first: usize| {
        let time = Arc::new(Time::default());
        let world = Arc::new(World { limits: build(time.clock(moves)), time });
        let spawn = |role: Role<L>| {
            let world = Arc::clone(&world);
            loom::thread::Builder::new().stack_size(1 << 16).spawn(move || role(&world)).unwrap()
        };
        let roles = roles.iter().cycle().skip(first).take(roles.len());
        Vec::from_iter(roles.map(|&role| spawn(role)))
            .into_iter()
            .for_each(|it| it.join().unwrap());
        check(&world);
        // Ends the alarms that were cancelled.
        world.time.advance(0);
    };
    (0..roles.len()).map(|first| explore(Some(bound), move || run(first)).1).sum()
}

fn state(limit: &impl Limit) -> (i64, usize) {
    (limit.available(), limit.waiting())
}

/// Runs the roles on two empty buckets of 1/s, and checks what is `left` in them each time.
fn race_on(moves: bool, roles: &'static [Role], bound: usize, left: [i64; 2]) -> usize {
    let build = |clock: Clock| {
        let empty = Bucket::new(Rate::per_second(1), 5).starting_with(0);
        [(); 2].map(|()| Limiter::with_clock(empty, clock.clone()).unwrap())
    };
    race_over(build, moves, roles, bound, move |it| {
        assert_eq!(it.each_ref().map(state), left.map(|it| (it, 0)));
    })
}

fn race(roles: &'static [Role], bound: usize, left: [i64; 2]) -> usize {
    race_on(false, roles, bound, left)
}

const TASK: Role = |it| _ = block_on(it[0].acquire_async(1));
const THREAD: Role = |it| _ = it[0].request(1).wait().unwrap();
const URGENT: Role = |it| _ = block_on(it[0].request(1).priority(1).into_future()).unwrap();
const BOTH: Role = |it| _ = block_on(All::new((&it[0], &it[1])).acquire_async(1));
const GIVES_UP: Role = |it| {
    let waiter = pin!(it[0].acquire_async(5));
    assert!(waiter.poll(&mut Context::from_waker(Waker::noop())).is_pending());
};

#[test]
fn a_refund_or_a_change_reaches_a_waiter_that_is_just_arriving() {
    let lift: &[Role] =
        &[TASK, |it| it[0].reconfigure(Bucket::new(Rate::per_second(1), 6)).unwrap()];
    report(
        "queue, arriving",
        [race(&[TASK, |it| it[0].refund(1)], 3, [0, 0]), race(lift, 1, [0, 0])],
    );
}

#[test]
fn each_waiter_hands_on_to_the_next() {
    let checks = [
        race(&[TASK, TASK, |it| it[0].refund(2)], 1, [0, 0]),
        race(&[TASK, |it| (it[0].refund(2), URGENT(it)).1], 2, [0, 0]),
        race(&[|it| (it[0].refund(2), THREAD(it)).1, TASK], 2, [0, 0]),
    ];
    report("queue, handing on", checks);
}

#[test]
fn a_waiter_that_gives_up_hands_on_too() {
    report("queue, giving up", [race(&[|it| (it[0].refund(1), TASK(it)).1, GIVES_UP], 2, [0, 0])]);
}

#[test]
fn a_waiter_that_moves_between_two_queues_hears_from_both() {
    let checks = [
        race(&[BOTH, |it| (it[0].refund(1), it[1].refund(1)).1], 2, [0, 0]),
        race(&[BOTH, |it| (it[1].refund(1), it[0].refund(1)).1], 2, [0, 0]),
        race(&[BOTH, |it| (it[0].refund(2), TASK(it), it[1].refund(1)).2], 2, [0, 0]),
    ];
    report("queue, two limits", checks);
}

#[test]
fn the_clock_calls_each_waiter() {
    let checks = [
        race_on(true, &[TASK, |it| it.time.advance(1)], 3, [0, 1]),
        race_on(true, &[TASK, TASK, |it| it.time.advance(2)], 1, [0, 2]),
        race_on(true, &[BOTH, TASK, |it| it.time.advance(2)], 1, [0, 1]),
        race_on(true, &[TASK, GIVES_UP, |it| it.time.advance(1)], 1, [0, 1]),
        race_on(true, &[TASK, |it| (it.time.advance(1), it[0].refund(1), TASK(it)).2], 2, [0, 1]),
    ];
    report("queue, a moving clock", checks);
}

/// A key's queue is made for its first waiter, and the refund or the change has to find it.
#[test]
fn a_key_or_its_table_reaches_a_waiter_that_is_just_arriving() {
    type Table = Keyed<u8>;
    const TASK: Role<Table> = |it| _ = block_on(it.key(&0).acquire_async(1));
    let build = |clock| {
        let table = Table::with_clock(Bucket::new(Rate::per_second(1), 1), clock).unwrap();
        table.key(&0).try_acquire(1).unwrap();
        table
    };
    let others: [&[Role<Table>]; 2] = [
        &[TASK, |it| it.key(&0).refund(1)],
        &[TASK, |it| it.reconfigure(Bucket::new(Rate::per_second(1), 2)).unwrap()],
    ];
    let check = |it: &Table| assert_eq!(state(&it.key(&0)), (0, 0));
    report("queue, a key", others.map(|roles| race_over(build, false, roles, 1, check)));
}

/// Its queue is in a table of the process. Only a refund that goes through the library wakes that.
#[test]
fn a_refund_reaches_a_waiter_for_a_users_own_limit() {
    let build = |clock| {
        let own = Own::new(0, clock);
        // Makes that table's count, or loom would take that for a release.
        assert_eq!(own.waiting(), 0);
        own
    };
    let roles: &[Role<Own>] =
        &[|it| _ = block_on(it.acquire_async(1)), |it| All::new([&it.limits]).refund(1)];
    let check = |it: &Own| assert_eq!(state(it), (0, 0));
    report("queue, a user's limit", [race_over(build, false, roles, 2, check)]);
}
