//! `Shares` and `Adaptive`, which keep state of their own beside a limiter.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use nextfree_loom::{Adaptive, Bucket, Feedback, ManualClock, Rate, Shares};

use crate::harness::{explore, report, spawn};

#[test]
fn classes_get_no_more_than_the_bucket_has_while_turns_begin() {
    let (outcomes, executions) = explore(None, || {
        let bucket = Bucket::new(Rate::per_second(1), 2);
        let shares = Shares::with_clock(bucket, [1, 1], ManualClock::new()).unwrap();
        let class = shares.class(1).clone();
        let other = spawn(move || class.try_acquire(2).is_ok());
        let own = [(); 2].map(|()| shares.class(0).try_acquire(1).is_ok());
        (own, other.join().unwrap())
    });
    assert_eq!(outcomes, BTreeSet::from([([false; 2], true), ([true; 2], false)]));
    report("shares, turns begin", [executions]);
}

#[test]
fn a_class_that_is_behind_is_not_overtaken() {
    let (outcomes, executions) = explore(None, || {
        let (bucket, clock) = (Bucket::new(Rate::per_second(1), 1), ManualClock::new());
        let shares = Shares::with_clock(bucket, [1, 1], &clock).unwrap();
        assert_eq!([0, 0].map(|it| shares.class(it).try_acquire(1).is_ok()), [true, false]);
        clock.advance(Duration::from_secs(1));
        assert_eq!([0, 1].map(|it| shares.class(it).try_acquire(1).is_ok()), [true, false]);
        clock.advance(Duration::from_secs(1));
        let class = shares.class(1).clone();
        let behind = spawn(move || class.try_acquire(1).is_ok());
        (shares.class(0).try_acquire(1).is_ok(), behind.join().unwrap())
    });
    assert_eq!(outcomes, BTreeSet::from([(false, true)]));
    report("shares, a class behind", [executions]);
}

#[test]
fn racing_reports_leave_a_rate_that_some_order_of_them_gives() {
    let run = |is_racing: bool| {
        let (clock, [lowest, highest]) = (ManualClock::new(), [1, 100].map(Rate::per_second));
        let api = Arc::new(Adaptive::with_clock(lowest, highest, &clock).unwrap());
        for _ in 0..4 {
            api.report(&api.request(1).wait().unwrap(), Feedback::accepted());
            clock.advance(api.wait_time(1));
        }
        let (grant, turn) =
            (Arc::new(api.request(1).wait().unwrap()), Arc::new(loom::sync::Mutex::new(())));
        clock.advance(Duration::from_millis(1));
        let report = |feedback| {
            let (api, grant, turn) = (Arc::clone(&api), Arc::clone(&grant), Arc::clone(&turn));
            spawn(move || {
                let _alone = (!is_racing).then(|| turn.lock());
                api.report(&grant, feedback);
            })
        };
        [Feedback::accepted(), Feedback::throttled()]
            .map(report)
            .into_iter()
            .for_each(|it| it.join().unwrap());
        api.rate().as_per_second().to_bits()
    };
    let (outcomes, executions) = explore(Some(3), move || run(true));
    assert_eq!(outcomes, explore(Some(3), move || run(false)).0);
    report("adaptive", [executions]);
}
