//! What a limiter keeps beside its word, under a lock, against the calls that take no lock.

use std::sync::Arc;

use nextfree_loom::{Bucket, Keyed, Limit, Limiter, ManualClock, Rate, Window};

use crate::harness::{Op, Outcome, Scenario, report};
use crate::limiter::*;

type Call = Op<Subject>;

/// A booking in a pause notes the state without the pause, which only `resume` brings to light.
#[test]
fn a_booking_in_a_pause_keeps_a_racing_refund_through_resume() {
    let cases: [(u64, [&[Call]; 2]); 7] = [
        (0, [&[RESERVE], &[REFUND]]),
        (0, [&[RESERVE, RESERVE], &[REFUND]]),
        (0, [&[RESERVE, RESUME], &[REFUND]]),
        (0, [&[RESERVE], &[RESUME, REFUND]]),
        (3, [&[REFUND], &[REFUND]]),
        (3, [&[REFUND], &[RESUME]]),
        (3, [&[RESERVE], &[RESUME]]),
    ];
    let check = |kind, (booked, threads): (u64, [&[Call]; 2])| {
        let build = move || {
            let it = build(kind, Start::NearlyEmpty);
            it.limiter.pause_for(secs(20));
            let _ = it.limiter.reserve(booked);
            it
        };
        let probe = |it: &Subject| {
            it.limiter.resume();
            describe(&it.limiter, &it.clock)
        };
        let plain = scenario(kind, Start::Paused, &threads);
        Scenario { build: Arc::new(build), probe, bound: Some(1), ..plain }.check()
    };
    let checks = cases.into_iter().flat_map(|case| Kind::ALL.map(|kind| check(kind, case)));
    report("notes, bookings in a pause", checks);
}

/// Two of four are used, so a booking of three skips the rest of the window, and notes its count.
#[test]
fn a_fixed_windows_skip_keeps_a_racing_refund_or_change() {
    type Call = Op<(Limiter, ManualClock)>;
    const SKIP: Call = Op("skip", |it| booked(Ok(it.0.reserve(3))));
    const TRY: Call = Op("try", |it| tried(it.0.try_acquire(1)));
    const REFUND: Call = Op("refund", |it| done(|| it.0.refund(1)));
    const REFUND_ALL: Call = Op("refund 4", |it| done(|| it.0.refund(4)));
    const RAISE: Call = Op("raise", |it| done(|| it.0.set_rate(Rate::new(6, secs(64))).unwrap()));
    const CUT: Call = Op("cut", |it| done(|| it.0.set_rate(Rate::new(1, secs(64))).unwrap()));

    let check = |(bound, threads): (usize, [&[Call]; 2])| {
        let build = || {
            let (window, clock) = (Window::fixed(Rate::new(4, secs(64))), ManualClock::new());
            let limiter = Limiter::with_clock(window, &clock).unwrap();
            limiter.try_acquire(2).unwrap();
            (limiter, clock)
        };
        let scenario = Scenario {
            name: "a fixed window".to_owned(),
            build: Arc::new(build),
            threads: threads.map(<[_]>::to_vec).into(),
            // The newest go back first, so this uncovers the count of each window in turn.
            probe: |it| Vec::from([(); 8].map(|()| (it.0.refund(1), it.0.available().into()).1)),
            bound: Some(bound),
        };
        scenario.check()
    };
    let cases: [(_, [&[_]; 2]); 7] = [
        (3, [&[SKIP], &[REFUND]]),
        (3, [&[SKIP], &[REFUND_ALL]]),
        (2, [&[SKIP, REFUND_ALL], &[TRY]]),
        (2, [&[SKIP, REFUND], &[REFUND_ALL]]),
        (1, [&[SKIP], &[RAISE]]),
        (1, [&[SKIP], &[CUT]]),
        (1, [&[REFUND], &[CUT]]),
    ];
    report("notes, a fixed window's skip", cases.map(check));
}

/// A bucket of 1/s whose capacity can be changed.
trait Resizable: Send + Sync + 'static {
    fn new(bucket: Bucket, clock: &ManualClock) -> Self;
    fn reconfigure(&self, bucket: Bucket);
    fn limit(&self) -> impl Limit;

    fn resize(&self, capacity: u64) {
        self.reconfigure(Bucket::new(Rate::per_second(1), capacity));
    }
}

impl Resizable for Limiter {
    fn new(bucket: Bucket, clock: &ManualClock) -> Self {
        Self::with_clock(bucket, clock).unwrap()
    }

    fn reconfigure(&self, bucket: Bucket) {
        self.reconfigure(bucket).unwrap();
    }

    fn limit(&self) -> impl Limit {
        self
    }
}

impl Resizable for Keyed<u8> {
    fn new(bucket: Bucket, clock: &ManualClock) -> Self {
        Self::with_clock(bucket, clock).unwrap()
    }

    fn reconfigure(&self, bucket: Bucket) {
        self.reconfigure(bucket).unwrap();
    }

    fn limit(&self) -> impl Limit {
        self.key(&0)
    }
}

/// Takers count idle time off what a cut has hidden. A count may be lost, but none may be made up.
fn cuts_and_raises<R: Resizable>(name: &str) {
    let take: Op<R> = Op("take", |it| firm(it.limit().try_acquire_up_to(8)));
    let try_one: Op<R> = Op("try", |it| firm(it.limit().try_acquire(1).is_ok()));
    let cut: Op<R> = Op("cut", |it| done(|| it.resize(2)));
    let raise: Op<R> = Op("raise", |it| done(|| it.resize(8)));

    // It was emptied, left with `capacity`, and then idle.
    let check = |(capacity, idle, threads): (u64, u64, [&[Op<R>]; 2])| {
        let build = move || {
            let clock = ManualClock::new();
            let it = R::new(Bucket::new(Rate::per_second(1), 8), &clock);
            it.limit().try_acquire(8).unwrap();
            it.resize(capacity);
            clock.advance(secs(idle));
            it
        };
        let scenario = Scenario {
            name: format!("capacity {capacity}, idle for {idle} s"),
            build: Arc::new(build),
            threads: threads.map(<[_]>::to_vec).into(),
            probe: |it| vec![(it.resize(8), it.limit().available().into()).1],
            bound: Some(1),
        };
        let (seen, executions) = scenario.raced();
        let total = |it: &Outcome| it.granted() + it.state[0];
        assert_eq!(seen.iter().map(total).max(), Some(idle.min(8).into()), "{scenario}: {seen:?}");
        assert!(seen.is_superset(&scenario.sequential()), "{scenario}: an order was missed");
        executions
    };
    let cases: [(_, _, [&[_]; 2]); 6] = [
        (8, 60, [&[take], &[cut]]),
        (8, 60, [&[take], &[cut, raise]]),
        (2, 4, [&[take], &[raise]]),
        (2, 4, [&[try_one], &[raise, cut]]),
        (2, 4, [&[try_one], &[try_one]]),
        (2, 60, [&[try_one], &[raise, take, cut]]),
    ];
    report(name, cases.map(check));
}

#[test]
fn a_taker_that_races_a_cut_and_a_raise_mints_nothing() {
    cuts_and_raises::<Limiter>("notes, a cut and a raise");
}

#[test]
fn a_key_that_races_a_cut_and_a_raise_mints_nothing() {
    cuts_and_raises::<Keyed<u8>>("notes, a key's cut and raise");
}
