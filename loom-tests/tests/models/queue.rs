//! The queue loses no wake-up. No timer ever fires here, so a lost one is a deadlock, which loom reports.

use std::future::{IntoFuture, pending};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use loom::future::block_on;
use nextfree_loom::{All, Bucket, Clock, Limiter, Rate};

use crate::harness::{explore, report};

type Role = fn(&[Limiter; 2]);

/// Runs the roles on two buckets that are empty, and returns what is left in them each time.
fn race(roles: &'static [Role], bound: usize, left: [i64; 2]) -> usize {
    let run = move |first: usize| {
        // Stands still, and a thread that sleeps on it just looks again.
        let clock = Clock::custom(|| Duration::ZERO, |_| loom::thread::yield_now());
        let clock = clock.with_async_sleep(|_| pending::<()>());
        let empty = Bucket::new(Rate::per_second(1), 5).starting_with(0);
        let limits = Arc::new([(); 2].map(|()| Limiter::with_clock(empty, clock.clone()).unwrap()));
        let spawn = |role: Role| {
            let limits = Arc::clone(&limits);
            loom::thread::Builder::new().stack_size(1 << 15).spawn(move || role(&limits)).unwrap()
        };
        let roles = roles.iter().cycle().skip(first).take(roles.len());
        Vec::from_iter(roles.map(|&role| spawn(role)))
            .into_iter()
            .for_each(|it| it.join().unwrap());
        assert_eq!(
            limits.each_ref().map(|it| (it.available(), it.waiting())),
            left.map(|it| (it, 0))
        );
    };
    (0..roles.len()).map(|first| explore(Some(bound), move || run(first)).1).sum()
}

const TASK: Role = |[a, _]| _ = block_on(a.acquire_async(1));
const THREAD: Role = |[a, _]| _ = a.request(1).wait().unwrap();
const URGENT: Role = |[a, _]| _ = block_on(a.request(1).priority(1).into_future()).unwrap();
const BOTH: Role = |[a, b]| _ = block_on(All::new((a, b)).acquire_async(1));
const GIVES_UP: Role = |[a, _]| {
    let waiter = pin!(a.acquire_async(5));
    assert!(waiter.poll(&mut Context::from_waker(Waker::noop())).is_pending());
};

#[test]
fn a_refund_or_a_change_reaches_a_waiter_that_is_just_arriving() {
    let lift: &[Role] =
        &[TASK, |[a, _]| a.reconfigure(Bucket::new(Rate::per_second(1), 6)).unwrap()];
    report(
        "queue, arriving",
        [race(&[TASK, |[a, _]| a.refund(1)], 3, [0, 0]), race(lift, 1, [0, 0])],
    );
}

#[test]
fn each_waiter_hands_on_to_the_next() {
    let checks = [
        race(&[TASK, TASK, |[a, _]| a.refund(2)], 1, [0, 0]),
        race(&[TASK, URGENT, |[a, _]| a.refund(2)], 1, [0, 0]),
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
        race(&[BOTH, |[a, b]| (a.refund(1), b.refund(1)).1], 2, [0, 0]),
        race(&[BOTH, |[a, b]| (b.refund(1), a.refund(1)).1], 2, [0, 0]),
        race(&[BOTH, |it| (it[0].refund(2), TASK(it), it[1].refund(1)).2], 2, [0, 0]),
    ];
    report("queue, two limits", checks);
}
