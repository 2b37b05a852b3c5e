//! When a thread draws a batch, keeps it and gives it back.

use std::fmt::Debug;
use std::sync::mpsc;
use std::time::Duration;

use nextfree::{Limit, Limiter, Status};

use super::*;

/// A bucket of this capacity has two leases on any machine, for 15 permits each.
const SMALL: u64 = 1_000;
const BATCH: u64 = 15;

/// A `Sharded` on a manual clock that counts its readings.
struct Watched {
    limit: Sharded,
    clock: ManualClock,
    readings: Arc<AtomicU64>,
}

impl Watched {
    fn new(policy: Bucket) -> Arc<Self> {
        let (clock, readings) = (ManualClock::new(), Arc::new(AtomicU64::new(0)));
        let shared = (clock.clone(), Arc::clone(&readings));
        let now = move || (shared.1.fetch_add(1, Relaxed), shared.0.now()).1;
        let limit = Sharded::with_clock(policy, Clock::custom(now, drop)).unwrap();
        Arc::new(Self { limit, clock, readings })
    }

    /// It earns a permit each millisecond.
    fn small() -> Arc<Self> {
        Self::new(bucket(1_000, SMALL))
    }

    fn readings_in(&self, work: impl FnOnce()) -> u64 {
        let before = self.readings.load(Relaxed);
        work();
        self.readings.load(Relaxed) - before
    }

    /// Takes single permits, and returns how often that read the clock.
    fn take(&self, tries: u64) -> u64 {
        self.readings_in(|| (0..tries).for_each(|_| self.limit.try_acquire(1).unwrap()))
    }

    fn end_leases(&self) {
        self.limit.set_rate(self.limit.rate()).unwrap();
    }

    /// A booking on a full bucket ends the leases, and writes off what their shards hold.
    fn fill_and_book(&self) {
        self.clock.advance(secs(1));
        assert_eq!(self.limit.reserve(1), Duration::ZERO);
    }
}

type Job = Box<dyn FnOnce(&Watched) + Send>;

/// Another thread, which is idle between calls.
struct Other(Option<(mpsc::Sender<Job>, thread::JoinHandle<()>)>);

impl Other {
    /// One that has made `tries`. The first draws a batch, if there is a lease for it.
    fn after(tries: u64, watched: &Arc<Watched>) -> Self {
        let (watched, (jobs, inbox)) = (Arc::clone(watched), mpsc::channel::<Job>());
        let thread = thread::spawn(move || inbox.into_iter().for_each(|job| job(&watched)));
        let other = Self(Some((jobs, thread)));
        other.call(move |it| it.take(tries));
        other
    }

    fn call<T: Send + 'static>(&self, call: impl FnOnce(&Watched) -> T + Send + 'static) -> T {
        let ((answer, inbox), (jobs, _)) = (mpsc::channel(), self.0.as_ref().unwrap());
        jobs.send(Box::new(move |it| _ = answer.send(call(it)))).unwrap();
        inbox.recv().unwrap()
    }
}

impl Drop for Other {
    fn drop(&mut self) {
        let (jobs, thread) = self.0.take().unwrap();
        drop(jobs);
        // A panic there has failed its call already.
        let _ = thread.join();
    }
}

#[test]
fn a_batch_costs_two_readings_and_a_scarce_permit_about_one() {
    let _alone = alone();
    let watched = Watched::small();
    watched.take(1 + BATCH);
    assert!(watched.take(10 * (1 + BATCH)) <= 20);
    assert!(Watched::new(bucket(1_000, SMALL).starting_with(BATCH)).take(BATCH) <= BATCH + 1);
}

#[test]
fn a_wait_that_the_shard_covers_reads_no_clock() {
    struct Wrapper<'a>(&'a Sharded);
    impl Limit for Wrapper<'_> {
        fn try_acquire(&self, permits: u64) -> Result<(), Denied> {
            self.0.try_acquire(permits)
        }
        fn refund(&self, permits: u64) {
            self.0.refund(permits);
        }
        fn status(&self) -> Status {
            self.0.status()
        }
        fn stands_for(&self) -> Option<&dyn Limit> {
            Some(self.0)
        }
    }

    let _alone = alone();
    let watched = Watched::small();
    let limit = &watched.limit;
    watched.take(1);
    let ways: [&dyn Limit; 4] = [limit, &limit.times(2), &All::new([limit]), &Wrapper(limit)];
    assert_eq!(ways.map(|it| watched.readings_in(|| _ = it.acquire(1))), [0; 4]);
    assert_eq!(empty(limit), SMALL - 6);
}

#[test]
fn ordinary_calls_leave_other_threads_their_batches() {
    let _alone = alone();
    let calls: [fn(&Sharded); 4] = [
        |it| it.try_acquire(1).unwrap(),
        |it| it.try_acquire(SMALL - SMALL / 16).unwrap(),
        |it| it.refund(1),
        |it| _ = it.status(),
    ];
    for (index, call) in calls.into_iter().enumerate() {
        let watched = Watched::small();
        let others = [(); 2].map(|()| Other::after(1, &watched));
        watched.clock.advance(secs(1));
        call(&watched.limit);
        assert_eq!(others.map(|other| other.call(|it| it.take(BATCH))), [0; 2], "call {index}");
    }
}

#[test]
fn a_thread_goes_back_to_batches_however_often_its_lease_ends() {
    let _alone = alone();
    let watched = Watched::small();
    let other = Other::after(1, &watched);
    // Its lease ends with permits in the shard, or with none.
    for spent in [1, BATCH] {
        for ends in [Watched::end_leases, Watched::fill_and_book, Watched::end_leases] {
            for _ in 0..3 {
                ends(&watched);
                assert_eq!(other.call(move |it| (it.take(1), it.take(spent)).1), 0);
            }
        }
    }
}

#[test]
fn a_try_for_much_of_a_batch_draws_none() {
    let _alone = alone();
    let watched = Watched::small();
    let other = Other::after(0, &watched);
    other.call(|it| it.limit.try_acquire(BATCH)).unwrap();
    assert_eq!(empty(&watched.limit), SMALL - BATCH);
}

#[test]
fn the_status_counts_what_other_threads_hold() {
    let _alone = alone();
    let watched = Watched::small();
    let _others = [3, 4].map(|tries| Other::after(tries, &watched));
    assert_eq!(watched.limit.status(), Status::new(SMALL, 993, millis(7)));
    assert_eq!(watched.limit.wait_time(SMALL), millis(7));
}

#[test]
fn an_idle_threads_lease_keeps_nobody_from_the_whole_capacity() {
    let _alone = alone();
    let watched = Watched::new(bucket(1_000, 1_024));
    let _idle = Other::after(1, &watched);
    watched.clock.advance(secs(2));
    if let Err(denied) = watched.limit.try_acquire(1_024) {
        watched.clock.advance(denied.retry_after().unwrap());
        assert_eq!(watched.limit.try_acquire(1_024), Ok(()));
    }

    let watched = Watched::small();
    let _idle = Other::after(1, &watched);
    watched.fill_and_book();
    watched.clock.advance(secs(1));
    assert_eq!(empty(&watched.limit), SMALL);
}

#[test]
fn threads_that_wake_after_a_long_rest_keep_a_sixteenth_at_most() {
    let _alone = alone();
    let watched = Watched::small();
    let others = [(); 8].map(|()| (Other::after(1, &watched), watched.fill_and_book()).0);
    watched.clock.advance(secs(1));
    for other in &others {
        other.call(|it| it.take(1));
        watched.end_leases();
    }
    let taken = 8 + empty(&watched.limit);
    assert!((SMALL - SMALL / 16..=SMALL).contains(&taken), "{taken}");
}

#[test]
fn an_old_batch_does_not_come_on_top_of_a_burst() {
    let _alone = alone();
    for rate in [Rate::per_second(1_000), Rate::UNLIMITED] {
        let watched = Watched::new(Bucket::new(rate, SMALL));
        let other = Other::after(1, &watched);
        watched.limit.set_rate(Rate::per_second(1_000)).unwrap();
        watched.clock.advance(secs(1));
        assert_eq!((empty(&watched.limit), other.call(|it| empty(&it.limit))), (SMALL, 0));
    }
}

#[test]
fn an_old_batch_comes_back_whole_until_the_bucket_has_earned_it() {
    let _alone = alone();
    // Drawn from a bucket that was nearly empty, and given back while another lease lasts.
    let watched = Watched::new(bucket(1_000, SMALL).starting_with(1 + BATCH));
    let other = Other::after(1, &watched);
    watched.end_leases();
    watched.clock.advance(millis(975));
    watched.take(1);
    assert_eq!(other.call(|it| it.limit.available()), (BATCH + 975 - 1) as i64);

    // Drawn from one that was nearly full, while another lease lasted.
    let watched = Watched::small();
    let [_first, second] = [1 + BATCH, 1].map(|tries| Other::after(tries, &watched));
    watched.end_leases();
    watched.limit.try_acquire(500).unwrap();
    watched.clock.advance(millis(10));
    assert_eq!(second.call(|it| empty(&it.limit)), SMALL - (2 + BATCH) - 500 + 10);
}

#[test]
fn a_batch_that_goes_back_during_a_pause_with_bookings_is_there_after_it() {
    let _alone = alone();
    let watched = Watched::small();
    let other = Other::after(1, &watched);
    watched.limit.pause_for(secs(1));
    assert_eq!((watched.limit.reserve(1), other.call(|it| it.limit.available())), (secs(1), 0));
    watched.limit.resume();
    assert_eq!(empty(&watched.limit), SMALL - 2);
}

#[test]
fn in_an_all_a_batch_that_is_too_small_or_paused_hides_no_wait() {
    let _alone = alone();
    let refusal = |watched: &Watched, permits| {
        let quicker = Limiter::with_clock(bucket(RATE, SMALL).starting_with(0), &watched.clock);
        let denied = All::new((quicker.unwrap(), &watched.limit)).try_acquire(permits).unwrap_err();
        (denied.member(), denied.retry_after())
    };
    let watched = Watched::new(bucket(1_000, SMALL).starting_with(1 + BATCH));
    watched.take(1);
    assert_eq!(refusal(&watched, BATCH + 5), (Some(1), Some(millis(5))));

    let watched = Watched::small();
    let other = Other::after(1, &watched);
    watched.limit.pause_for(secs(1));
    assert_eq!(other.call(move |it| refusal(it, 1)), (Some(1), Some(secs(1))));
}

/// A thread that ends cuts one stay short, and that of an earlier test may still be ending.
fn assert_undisturbed<T: PartialEq + Debug>(scenario: impl Fn() -> T, expected: T) {
    let outcomes = [(); 5].map(|()| scenario());
    assert!(outcomes.contains(&expected), "{outcomes:?}, not {expected:?}");
}

#[test]
fn a_refused_thread_stays_away_only_from_a_fast_bucket_with_room_for_what_it_earns_meanwhile() {
    let _alone = alone();
    for (rate, capacity, wait) in [
        (2_000_000, 1_000_000, 500),
        (3_200_000, 1_000_000, 10_000),
        (25_000_000_000, 1_000_000, 10_000),
        (100_000_000_000, 1_000_000, 1),
        (4_000_000, 511, 250),
        (4_000_000, SMALL, 250),
    ] {
        let refusal = || sharded(bucket(rate, capacity).starting_with(0)).0.try_acquire(1);
        assert_undisturbed(refusal, Err(Denied::after(nanos(wait))));
    }
}

#[test]
fn in_overload_a_thread_draws_once_in_ten_microseconds() {
    let _alone = alone();
    let rounds = || {
        let (limit, clock) = sharded(bucket(20_000_000, 4_000_000).starting_with(0));
        limit.try_acquire(1).unwrap_err();
        [(); 3].map(|()| {
            clock.advance(nanos(6_000));
            let early = limit.try_acquire(1);
            clock.advance(nanos(4_000));
            (early, (0..200).all(|_| limit.try_acquire(1).is_ok()))
        })
    };
    assert_undisturbed(rounds, [(Err(Denied::after(nanos(4_000))), true); 3]);
}

#[test]
fn a_restore_replaces_the_balance_and_every_batch() {
    let _alone = alone();
    let watched = Watched::small();
    let other = Other::after(1, &watched);
    let saved = Limiter::with_clock(bucket(1_000, SMALL), &watched.clock).unwrap();
    saved.try_acquire(SMALL - 7).unwrap();
    watched.limit.restore(&saved.snapshot()).unwrap();
    assert_eq!(other.call(|it| empty(&it.limit)), 7);
}

#[test]
fn a_try_of_any_size_passes_when_it_is_told_though_idle_threads_hold_every_lease() {
    let _alone = alone();
    for permits in 965..=SMALL - 2 {
        let watched = Watched::small();
        let _idle = [(); 2].map(|()| Other::after(1, &watched));
        watched.clock.advance(secs(100));
        if let Err(denied) = watched.limit.try_acquire(permits) {
            watched.clock.advance(denied.retry_after().unwrap());
            assert_eq!(watched.limit.try_acquire(permits), Ok(()), "{permits}");
        }
    }
}
