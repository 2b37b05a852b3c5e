//! Threads that come and go, fall idle, race and stall.

use std::cell::RefCell;
use std::sync::atomic::AtomicBool;
use std::sync::{Barrier, mpsc};

use nextfree::Limiter;

use super::*;

type Job = Box<dyn FnOnce() + Send>;

/// A thread that is idle between calls. Dropping it waits for its thread-locals' destructors.
struct Worker(Option<(mpsc::Sender<Job>, thread::JoinHandle<()>)>);

impl Worker {
    fn new() -> Self {
        let (jobs, inbox) = mpsc::channel::<Job>();
        Self(Some((jobs, thread::spawn(move || inbox.into_iter().for_each(|job| job())))))
    }

    /// `None` if the call blocks.
    fn try_call<T: Send + 'static>(
        &self,
        limit: &Arc<Sharded>,
        call: impl FnOnce(&Sharded) -> T + Send + 'static,
    ) -> Option<T> {
        let (limit, (answer, inbox)) = (Arc::clone(limit), mpsc::channel());
        self.0.as_ref()?.0.send(Box::new(move || _ = answer.send(call(&limit)))).unwrap();
        inbox.recv_timeout(secs(15)).ok()
    }

    fn take(&self, limit: &Arc<Sharded>, tries: u64) -> u64 {
        self.try_call(limit, move |it| take(it, tries)).unwrap()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let (jobs, thread) = self.0.take().unwrap();
        drop(jobs);
        thread.join().unwrap();
    }
}

fn workers(count: usize) -> Vec<Worker> {
    (0..count).map(|_| Worker::new()).collect()
}

fn shared(bucket: Bucket) -> (Arc<Sharded>, ManualClock) {
    let (limit, clock) = sharded(bucket);
    (Arc::new(limit), clock)
}

fn take(limit: &Sharded, tries: u64) -> u64 {
    (0..tries).filter(|_| limit.try_acquire(1).is_ok()).count() as u64
}

/// Counts the grants to racing threads, one of which makes `change` a hundred times instead.
fn taken_during(limit: &Sharded, change: impl Fn(u64) + Sync) -> u64 {
    let has_changer = AtomicBool::new(false);
    let work = || match has_changer.swap(true, Relaxed) {
        true => (0..100).map(|_| (take(limit, 30), thread::yield_now()).0).sum(),
        false => (0..100).map(|round| (change(round), thread::yield_now(), 0).2).sum::<u64>(),
    };
    race(work).iter().sum()
}

#[test]
fn a_thousand_threads_that_come_and_go_lose_nothing() {
    let _alone = alone();
    let (limit, clock) = shared(bucket(RATE, CAPACITY).starting_with(20_000));
    let (mut random, mut pool, mut taken) = (Random(1), workers(12), 0);
    for _ in 0..1_000 {
        clock.advance(nanos(20_000));
        let (place, tries) = (random.below(12) as usize, random.below(40));
        pool[place] = Worker::new();
        assert_eq!(pool[place].take(&limit, tries), tries);
        taken += tries;
    }
    drop(pool);
    assert_eq!(taken + empty(&limit), 20_000 + 20_000);
}

#[test]
fn the_leases_of_threads_that_have_ended_go_to_those_that_remain() {
    let _alone = alone();
    let (control, clock) = Interrupted::new();
    // It has two leases on any machine.
    let limit = Arc::new(Sharded::with_clock(bucket(1, 1_000), clock).unwrap());
    let pool = workers(2);
    assert_eq!(pool[0].take(&limit, 1) + pool[1].take(&limit, 1) + take(&limit, 1), 3);
    drop(pool);
    let before = control.readings();
    assert_eq!(take(&limit, 800), 800);
    assert!(control.readings() - before < 400);
}

#[test]
fn a_shard_whose_heir_never_calls_is_an_idle_threads_until_that_ends() {
    let _alone = alone();
    let [limit, other] = [(); 2].map(|()| shared(bucket(RATE, CAPACITY)).0);
    let taken = take(&limit, 1) + workers(20).iter().map(|it| it.take(&limit, 1)).sum::<u64>();
    let heirs = workers(20);
    heirs.iter().for_each(|it| assert_eq!(it.take(&other, 1), 1));
    let taken = taken + empty(&limit);
    assert!(taken >= RELIABLE);
    drop(heirs);
    assert_eq!(taken + empty(&limit), CAPACITY);
}

#[test]
fn a_destructor_of_a_thread_local_can_take_before_or_after_the_shard_is_freed() {
    struct TakesAtExit(Arc<Sharded>);
    impl Drop for TakesAtExit {
        fn drop(&mut self) {
            take(&self.0, 10);
        }
    }
    thread_local!(static AT_EXIT: RefCell<Option<TakesAtExit>> = const { RefCell::new(None) });

    let _alone = alone();
    for (before, after) in [(0, 0), (1, 0), (0, 1)] {
        let (limit, _) = shared(bucket(RATE, CAPACITY));
        let own = Arc::clone(&limit);
        let work = move || {
            take(&own, before);
            AT_EXIT.set(Some(TakesAtExit(Arc::clone(&own))));
            take(&own, after);
        };
        thread::spawn(work).join().unwrap();
        assert_eq!(empty(&limit), CAPACITY - 10 - before - after);
    }
}

#[test]
fn idle_threads_keep_a_sixteenth_at_most_however_often_their_leases_are_ended() {
    let _alone = alone();
    let ends: [fn(&Sharded); 3] = [
        |it| it.set_rate(it.rate()).unwrap(),
        |it| (it.pause_for(secs(1)), it.resume()).1,
        |it| _ = it.try_acquire(CAPACITY).unwrap_err(),
    ];
    for end in ends {
        let (limit, pool) = (shared(bucket(RATE, CAPACITY)).0, workers(48));
        for group in pool.chunks(8) {
            group.iter().for_each(|it| assert_eq!(it.take(&limit, 1), 1));
            end(&limit);
        }
        let taken = 48 + empty(&limit);
        assert!(taken >= RELIABLE, "{taken}");
        let rest: u64 = pool.iter().map(|it| it.try_call(&limit, empty).unwrap()).sum();
        assert_eq!(taken + rest, CAPACITY);
    }
}

#[test]
fn a_busy_thread_gets_a_lease_from_idle_ones_only_when_that_loses_nothing() {
    let _alone = alone();
    let (control, clock) = Interrupted::new();
    let limit = Arc::new(Sharded::with_clock(bucket(RATE, 1_000), clock).unwrap());
    let pool = workers(2);
    pool.iter().for_each(|it| assert_eq!(it.take(&limit, 1), 1));
    let mut now = nanos(0);
    let mut readings_in = |tries: u64, step| {
        let before = control.readings();
        for _ in 0..tries {
            now += nanos(step);
            control.set(now);
            limit.try_acquire(1).unwrap();
        }
        control.readings() - before
    };
    readings_in(100, 0);
    readings_in(17_000, 1_000);
    assert!(readings_in(1_000, 1_000) >= 1_000);
    readings_in(1_000, 2_000);
    assert!(readings_in(1_000, 2_000) < 500);
}

#[test]
fn a_burst_gets_fifteen_sixteenths_whatever_idle_threads_hold() {
    let _alone = alone();
    let (limit, clock) = shared(bucket(RATE, CAPACITY));
    let (mut random, pool) = (Random(2), workers(24));
    for _ in 0..8 {
        pool.iter().for_each(|it| _ = it.take(&limit, random.below(300)));
        clock.advance(secs(1));
        let some = pool.iter().filter(|_| random.below(2) == 0);
        let burst = some.map(|it| it.take(&limit, 3)).sum::<u64>() + empty(&limit);
        assert!((RELIABLE..=CAPACITY).contains(&burst), "{burst}");
        clock.advance(secs(1));
    }
}

#[test]
fn steady_demand_gets_the_whole_rate_from_threads_that_take_turns() {
    let _alone = alone();
    for rate in [RATE, 20 * RATE] {
        let (limit, clock) = shared(bucket(rate, 16_000).starting_with(0));
        let (mut random, pool, mut taken) = (Random(rate), workers(20), 0);
        for round in 1..=300 {
            clock.advance(nanos(1_000_000_000_000 / rate));
            taken += pool[random.below(20) as usize].take(&limit, 1_100);
            assert!((1_000 * round - 1_000..=1_000 * round).contains(&taken), "{round}: {taken}");
        }
    }
}

#[test]
fn more_threads_than_shards_share_exactly_the_capacity() {
    const MANY: u64 = 600;
    let _alone = alone();
    let (limit, _) = sharded(bucket(RATE, CAPACITY));
    let all_alive = Barrier::new(MANY as usize);
    let work = || take(&limit, 1) + (all_alive.wait(), take(&limit, 49)).1;
    let taken: u64 = thread::scope(|scope| {
        let small = || thread::Builder::new().stack_size(256 << 10);
        let threads: Vec<_> = (0..MANY).map(|_| small().spawn_scoped(scope, work)).collect();
        threads.into_iter().map(|it| it.unwrap().join().unwrap()).sum()
    });
    assert_eq!((taken, empty(&limit)), (50 * MANY, CAPACITY - 50 * MANY));
}

#[test]
fn refunds_to_a_nearly_full_bucket_keep_the_envelope_and_a_burst() {
    let _alone = alone();
    let (limit, _) = shared(bucket(RATE, CAPACITY));
    let (mut random, pool) = (Random(3), workers(12));
    for _ in 0..500 {
        limit.refund(pool[random.below(12) as usize].take(&limit, random.below(300)));
    }
    let taken = empty(&limit);
    assert!(taken >= RELIABLE, "{taken}");
    drop(pool);
    assert!(taken + empty(&limit) <= CAPACITY);
}

#[test]
fn inside_an_all_it_is_charged_for_just_what_is_granted() {
    let _alone = alone();
    for partners in [5_000, 2 * CAPACITY] {
        let (limit, clock) = sharded(bucket(RATE, CAPACITY).starting_with(30_000));
        let partner = Limiter::with_clock(bucket(RATE, partners), &clock).unwrap();
        let all = All::new((&limit, &partner));
        let work = || (0..5_000).filter(|_| all.try_acquire(1).is_ok()).count() as u64;
        let granted: u64 = race(work).iter().sum();
        assert!(granted >= partners.min(30_000 - CAPACITY / 16));
        assert_eq!((empty(&limit), drain(&partner)), (30_000 - granted, partners - granted));
    }
}

#[test]
fn an_all_that_stalls_and_rolls_back_keeps_the_envelope() {
    let _alone = alone();
    for (nth, held) in (1..8).flat_map(|nth| [(nth, 0), (nth, 1)]) {
        let (control, clock) = Interrupted::new();
        let limit = Arc::new(Sharded::with_clock(bucket(RATE, CAPACITY), clock.clone()).unwrap());
        let partner = Bucket::new(Rate::per_day(1), 100);
        let partner = Arc::new(Limiter::with_clock(partner, clock).unwrap());
        take(&limit, held);
        let shared = (control.clone(), partner.clone());
        let other = move || (shared.0.set(secs(1)), _ = shared.1.try_acquire(100)).0;
        let _ = control.race(nth, other, || All::new((&*limit, &*partner)).try_acquire(100));
        assert!((RELIABLE..=CAPACITY).contains(&empty(&limit)), "reading {nth}");
    }
}

#[test]
fn changes_and_pauses_that_race_takers_make_and_lose_nothing() {
    let _alone = alone();
    let changes: [fn(&Sharded, u64); 3] = [
        |it, round| it.set_rate(Rate::per_second(RATE << (round % 2))).unwrap(),
        |it, round| it.reconfigure(bucket(RATE, CAPACITY << (1 - round % 2))).unwrap(),
        |it, _| {
            it.pause_for(secs(1));
            assert!(it.try_acquire(1).unwrap_err().is_paused());
            it.resume();
        },
    ];
    for change in changes {
        let (limit, _) = sharded(bucket(RATE, CAPACITY).starting_with(50_000));
        let taken = taken_during(&limit, |round| change(&limit, round));
        assert_eq!(taken + empty(&limit), 50_000);
    }
}

#[test]
fn what_another_thread_holds_does_not_outlive_a_back_off_a_reset_or_a_cap() {
    let _alone = alone();
    type Call = fn(&Sharded);
    let calls: [(Call, u64); 3] = [
        (|it| it.back_off(millis(1)), 1),
        (|it| it.reset(), 30_000 + 1_000),
        (|it| it.cap_available(7), 7 + 1_000),
    ];
    for (call, left) in calls {
        let ((limit, clock), worker) =
            (shared(bucket(RATE, CAPACITY).starting_with(30_000)), Worker::new());
        worker.take(&limit, 1);
        call(&limit);
        clock.advance(millis(1));
        assert_eq!(worker.try_call(&limit, empty), Some(left));
    }
}

#[test]
fn a_try_waits_for_no_thread_that_has_stalled() {
    let _alone = alone();
    let calls: [fn(&Sharded); 6] = [
        |it| _ = it.reserve(1),
        |it| _ = it.try_acquire(CAPACITY),
        |it| it.refund(1),
        |it| it.reconfigure(bucket(RATE, 2 * CAPACITY)).unwrap(),
        |it| it.cap_available(10),
        |it| it.reset(),
    ];
    let worker = Arc::new(Worker::new());
    for (call, nth) in calls.into_iter().flat_map(|call| (1..8).map(move |nth| (call, nth))) {
        for is_paused in [false, true] {
            let (control, clock) = Interrupted::new();
            let limit = Arc::new(Sharded::with_clock(bucket(RATE, CAPACITY), clock).unwrap());
            worker.take(&limit, 1);
            if is_paused {
                // From here on, a booking or a refund takes a lock.
                limit.pause_for(secs(1));
                let _ = limit.reserve(1);
            }
            let shared = (worker.clone(), limit.clone());
            let other = move || assert!(shared.0.try_call(&shared.1, |it| take(it, 300)).is_some());
            control.race(nth, other, || call(&limit));
        }
    }
}

#[test]
fn a_batch_is_not_lost_to_a_try_during_a_pause_with_bookings() {
    let _alone = alone();
    let ((limit, _), worker) = (shared(bucket(RATE, CAPACITY)), Worker::new());
    worker.take(&limit, 1);
    limit.pause_for(secs(1));
    assert_eq!((limit.reserve(1), worker.take(&limit, 1)), (secs(1), 0));
    limit.resume();
    assert_eq!(worker.try_call(&limit, empty), Some(CAPACITY - 2));
}

#[test]
fn nothing_leaks_when_a_limit_or_a_thread_ends() {
    let _alone = alone();
    let use_one = || {
        let (limit, _) = sharded(bucket(RATE, CAPACITY));
        take(&limit, 1_000);
        limit.set_rate(Rate::per_second(RATE / 2)).unwrap();
        take(&limit, 1_000);
    };
    // The first makes the process's table of numbers.
    use_one();
    assert_eq!(allocation_counter::measure(|| (0..20).for_each(|_| use_one())).bytes_current, 0);

    // Each reads the clock for a batch only, so it had a shard: numbers don't run out.
    let (control, clock) = Interrupted::new();
    let limit = Arc::new(Sharded::with_clock(bucket(RATE, 100_000_000), clock).unwrap());
    for _ in 0..600 {
        let before = control.readings();
        let measured = |it: &Sharded| allocation_counter::measure(|| _ = take(it, 100));
        // Some platforms allocate a list of the thread's destructors.
        assert!(Worker::new().try_call(&limit, measured).unwrap().count_total <= 1);
        assert!(control.readings() - before < 50);
    }
}
