//! `Sharded`, on one thread and on many.

mod batches;
mod threads;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use nextfree::{All, Bucket, Clock, Denied, ManualClock, Rate, Sharded};
use nextfree_support::interrupted::Interrupted;
use nextfree_support::threads::{THREADS, race};
use nextfree_support::*;
use portable_atomic::AtomicU64;

const RATE: u64 = 1_000_000;
const CAPACITY: u64 = 64_000;
const RELIABLE: u64 = CAPACITY / 16 * 15;

/// Every test holds this. Threads are numbered for the whole process, so another test's could inherit
/// a shard of this one's, and keep its permits as an idle thread does.
fn alone() -> impl Sized {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn sharded(bucket: Bucket) -> (Sharded, ManualClock) {
    let clock = ManualClock::new();
    (Sharded::with_clock(bucket, &clock).unwrap(), clock)
}

fn empty(sharded: &Sharded) -> u64 {
    (0..10_000_000).take_while(|_| sharded.try_acquire(1).is_ok()).count() as u64
}

#[test]
fn it_starts_with_exactly_the_starting_permits() {
    let _alone = alone();
    for start in [0, 1, RELIABLE, CAPACITY - 300, CAPACITY] {
        let (limit, _) = sharded(bucket(RATE, CAPACITY).starting_with(start));
        assert_eq!((limit.available(), empty(&limit)), (start as i64, start));
    }
}

#[test]
fn spending_from_a_shard_reads_no_clock_and_allocates_nothing() {
    let _alone = alone();
    let readings = Arc::new(AtomicU64::new(0));
    let counter = Arc::clone(&readings);
    let clock = Clock::custom(move || nanos(counter.fetch_add(1, Relaxed)), drop);
    let limit = Sharded::with_clock(bucket(RATE, 10_000_000), clock).unwrap();
    let take = || (0..100_000).for_each(|_| limit.try_acquire(1).unwrap());
    assert_eq!(allocation_counter::measure(take).count_total, 0);
    assert!(readings.load(Relaxed) < 200, "{readings:?}");
}

#[test]
fn a_refusal_reads_the_clock_once() {
    let _alone = alone();
    let readings = Arc::new(AtomicU64::new(0));
    let counter = Arc::clone(&readings);
    let clock = Clock::custom(move || nanos(counter.fetch_add(1, Relaxed)), drop);
    let limit = Sharded::with_clock(bucket(RATE / 10, CAPACITY).starting_with(0), clock).unwrap();
    let before = readings.load(Relaxed);
    limit.try_acquire(1).unwrap_err();
    assert_eq!(readings.load(Relaxed), before + 1);
}

#[test]
fn racing_threads_get_the_capacity_and_then_a_burst_after_each_rest() {
    let _alone = alone();
    let (limit, clock) = sharded(bucket(RATE, CAPACITY));
    assert_eq!(race(|| empty(&limit)).iter().sum::<u64>(), CAPACITY);
    for in_shards in [0, 10, 1_000] {
        clock.advance(secs(1));
        race(|| (0..in_shards).for_each(|_| limit.try_acquire(1).unwrap()));
        clock.advance(secs(1));
        assert!((RELIABLE..=CAPACITY).contains(&race(|| empty(&limit)).iter().sum()));
    }
}

#[test]
fn nobody_is_refused_within_fifteen_sixteenths_of_the_capacity() {
    let _alone = alone();
    let (limit, clock) = sharded(bucket(RATE, CAPACITY).starting_with(0));
    for _ in 0..5 {
        clock.advance(secs(1));
        race(|| (0..RELIABLE / THREADS as u64).for_each(|_| limit.try_acquire(1).unwrap()));
        empty(&limit);
    }
}

#[test]
fn a_large_request_collects_the_shards_of_finished_threads() {
    let _alone = alone();
    let (limit, clock) = sharded(bucket(RATE, CAPACITY));
    race(|| (0..CAPACITY / 16 / THREADS as u64).for_each(|_| limit.try_acquire(1).unwrap()));
    let denied = limit.try_acquire(RELIABLE + 7).unwrap_err();
    assert_eq!(denied.retry_after(), Some(nanos(7_000)));
    assert_eq!((limit.try_acquire(RELIABLE), limit.available()), (Ok(()), 0));
    clock.advance(secs(1));
    assert_eq!(limit.try_acquire(CAPACITY + 1).unwrap_err().retry_after(), None);
    assert_eq!(limit.try_acquire(RELIABLE), Ok(()));
}

#[test]
fn overload_gets_exactly_the_rate() {
    let _alone = alone();
    let (limit, clock) = sharded(bucket(RATE, CAPACITY).starting_with(0));
    let calls = || {
        let granted = |_: &u32| {
            clock.advance(nanos(500));
            limit.try_acquire(1).is_ok()
        };
        (0..25_000).filter(granted).count() as u64
    };
    let granted: u64 = race(calls).iter().sum();
    assert_eq!((clock.now(), granted + empty(&limit)), (millis(100), RATE / 10));
}

#[test]
fn a_refund_undoes_a_take_and_stops_at_full() {
    let _alone = alone();
    let (limit, _) = sharded(bucket(RATE, CAPACITY));
    for permits in [0, 1, 200, 5_000] {
        limit.try_acquire(permits).unwrap();
        assert_eq!(limit.available(), (CAPACITY - permits) as i64);
        limit.refund(permits);
        assert_eq!(limit.available(), CAPACITY as i64);
    }
    limit.refund(u64::MAX);
    assert_eq!(empty(&limit), CAPACITY);
}

#[test]
fn a_new_rate_leaves_the_balance_alone() {
    let _alone = alone();
    let (limit, _) = sharded(bucket(RATE, CAPACITY).starting_with(10_001));
    limit.try_acquire(1).unwrap();
    limit.set_rate(Rate::per_second(RATE / 100)).unwrap();
    assert_eq!((limit.rate(), empty(&limit)), (Rate::per_second(RATE / 100), 10_000));
}

#[test]
fn the_same_rate_or_a_bad_one_changes_nothing() {
    let _alone = alone();
    let (limit, _) = sharded(bucket(RATE, CAPACITY));
    limit.set_rate(Rate::per_second(RATE)).unwrap();
    let error = limit.set_rate(Rate::per_day(43)).unwrap_err();
    assert!(error.to_string().starts_with("invalid capacity 64000"), "{error}");
    assert_eq!(empty(&limit), CAPACITY);
    assert_eq!(Sharded::new(bucket(0, CAPACITY)).unwrap_err().setting(), "rate");
}

#[test]
fn a_stepped_or_small_bucket_is_a_plain_limiter() {
    let _alone = alone();
    for policy in [bucket(100, 511), bucket(1_000, CAPACITY).stepped()] {
        let (limit, clock) = sharded(policy);
        let plain = nextfree::Limiter::with_clock(policy, &clock).unwrap();
        for permits in [policy.capacity(), 1, 0, policy.capacity() + 1, 70].repeat(40) {
            assert_eq!(limit.try_acquire(permits), plain.try_acquire(permits));
            assert_eq!(limit.available(), plain.available());
            clock.advance(millis(20 * permits));
        }
    }
}

#[test]
fn without_a_limit_everything_is_granted() {
    let _alone = alone();
    let (limit, _) = sharded(Bucket::new(Rate::UNLIMITED, CAPACITY));
    assert_eq!((limit.try_acquire(u64::MAX), limit.available()), (Ok(()), i64::MAX));
    limit.set_rate(Rate::per_second(RATE)).unwrap();
    assert!((RELIABLE..=CAPACITY).contains(&empty(&limit)));
}

#[test]
fn gathering_for_a_nearly_full_bucket_spills_nothing() {
    let _alone = alone();
    for taken in [300, 999] {
        let (limit, _) = sharded(bucket(RATE, CAPACITY));
        let central = CAPACITY / 32 * 31;
        assert_eq!([taken, central].map(|permits| limit.try_acquire(permits)), [Ok(()); 2]);
        assert_eq!(empty(&limit), CAPACITY - central - taken);
    }
}

#[test]
fn a_refund_that_overflows_a_shard_is_counted_once() {
    let _alone = alone();
    let (limit, _) = sharded(bucket(RATE, CAPACITY));
    assert_eq!([5_000, 10].map(|permits| limit.try_acquire(permits)), [Ok(()); 2]);
    limit.refund(1_000);
    assert_eq!(limit.available(), (CAPACITY - 4_010) as i64);
    assert_eq!(empty(&limit), CAPACITY - 4_010);
}

#[test]
fn the_smallest_bucket_that_is_split_holds_512() {
    let _alone = alone();
    let (limit, _) = sharded(bucket(100, 512));
    assert_eq!(
        format!("{limit:?}"),
        "Sharded { rate: Rate(100/s), capacity: 512, available: 512 }"
    );
    assert_eq!(limit.try_acquire(513).unwrap_err().retry_after(), None);
    assert_eq!((limit.try_acquire(512), limit.available()), (Ok(()), 0));
}

#[test]
fn a_caller_who_follows_retry_after_gets_the_whole_capacity() {
    let _alone = alone();
    type Call = fn(&Sharded) -> Result<(), Denied>;
    let calls: [Call; 3] = [
        |it| it.try_acquire(CAPACITY),
        |it| All::new([it]).try_acquire(CAPACITY),
        |it| it.reserve_within(CAPACITY, nanos(1)).map(drop),
    ];
    for (call, idle) in calls.into_iter().flat_map(|it| [0, 1, 30, 900].map(|idle| (it, idle))) {
        let (limit, clock) = sharded(bucket(RATE, CAPACITY).starting_with(0));
        clock.advance(millis(idle));
        let refusals = (0..9).map_while(|_| call(&limit).err());
        assert!(refusals.map(|it| clock.advance(it.retry_after().unwrap())).count() <= 2);
        clock.advance(nanos(1));
        assert_eq!(limit.available(), 0);
        assert!(
            clock.now() >= millis(64) && clock.now() <= millis(idle.max(64) + 2) + nanos(1),
            "{:?}",
            clock.now()
        );
    }
}

#[test]
fn threads_that_race_for_nearly_the_whole_capacity_make_and_lose_nothing() {
    let _alone = alone();
    for _ in 0..200 {
        let (limit, _) = sharded(bucket(RATE, CAPACITY));
        let take = |permits| if limit.try_acquire(permits).is_ok() { permits } else { 0 };
        let granted: u64 = race(|| take(CAPACITY - 9) + take(5)).iter().sum();
        assert_eq!(granted as i64 + limit.available(), CAPACITY as i64);
    }
}

#[test]
fn overload_at_a_high_rate_draws_in_batches_keeps_the_rate_and_names_true_waits() {
    let _alone = alone();
    let (limit, clock) = sharded(bucket(20_000_000, 40_000).starting_with(0));
    assert_eq!(limit.try_acquire(1).unwrap_err().retry_after(), Some(nanos(10_000)));
    clock.advance(nanos(9_000));
    assert_eq!(limit.try_acquire(1).unwrap_err().retry_after(), Some(nanos(1_000)));
    clock.advance(nanos(1_000));
    assert_eq!(empty(&limit), 200);

    let call = |_: &u32| (clock.advance(nanos(25)), limit.try_acquire(1).is_ok()).1;
    let granted: usize = race(|| (0..50_000).filter(call).count()).iter().sum();
    let earned = 50_000 * THREADS / 2;
    assert!(granted as i64 + limit.available() == earned as i64 && granted > earned - 2_000);
}

#[test]
fn a_refill_in_flight_does_not_survive_a_cut_in_capacity() {
    let _alone = alone();
    for nth in 1..6 {
        let (control, clock) = Interrupted::new();
        let sharded = Arc::new(Sharded::with_clock(bucket(1_000, 1_000_000), clock).unwrap());
        // Each try that the shard can't cover ends in a refill.
        sharded.try_acquire(100).unwrap();
        let other = Arc::clone(&sharded);
        let before = control.readings();
        let cut = move || other.reconfigure(bucket(1_000, 10_000)).unwrap();
        let until_a_refill = || {
            while control.readings() == before {
                let _ = sharded.try_acquire(1);
            }
        };
        control.race(nth, cut, until_a_refill);
        control.set(secs(3_600));
        let burst = (0..).take_while(|_| sharded.try_acquire(1).is_ok()).count();
        assert!(burst <= 10_000, "{nth}: {burst}");
    }
}

#[test]
fn the_time_until_it_is_full_counts_what_the_shards_have_used() {
    let _alone = alone();
    let (sharded, clock) = sharded(Bucket::new(Rate::per_day(100), 10_000));
    sharded.try_acquire(21).unwrap();
    assert_eq!(sharded.status().full_in(), secs(18_144));
    clock.advance(secs(18_144));
    assert_eq!((sharded.status().full_in(), sharded.available()), (secs(0), 10_000));
}

/// The most that others get at one instant, around a try for everything that is refused.
fn most_around_a_refusal(meanwhile: fn(&Interrupted, &Sharded)) -> u64 {
    let race = |nth| {
        let (control, clock) = Interrupted::new();
        let limit = Arc::new(Sharded::with_clock(bucket(RATE, CAPACITY), clock).unwrap());
        let got = Arc::new(AtomicU64::new(0));
        let shared = (control.clone(), limit.clone(), got.clone());
        let other = move || {
            meanwhile(&shared.0, &shared.1);
            shared.0.set(millis(3));
            shared.2.store(empty(&shared.1), Relaxed);
        };
        control.race(nth, other, || limit.try_acquire(CAPACITY)).err()?;
        Some(got.load(Relaxed) + empty(&limit))
    };
    (1..20).filter_map(race).max().unwrap()
}

#[test]
fn a_large_try_that_stalls_and_is_refused_keeps_the_envelope() {
    let _alone = alone();
    let refill_the_shards = |clock: &Interrupted, limit: &Sharded| {
        clock.set(millis(1));
        let _ = limit.status();
    };
    assert!(most_around_a_refusal(refill_the_shards) <= CAPACITY);
    assert!(most_around_a_refusal(|_, it| it.reconfigure(bucket(RATE, 1_000)).unwrap()) <= 1_000);
}

#[test]
fn a_thread_that_stalls_in_an_overload_draw_holds_up_nobody() {
    let _alone = alone();
    for nth in 1..6 {
        let (control, clock) = Interrupted::new();
        let policy = bucket(50_000_000, 1_000_000).starting_with(0);
        let limit = Arc::new(Sharded::with_clock(policy, clock).unwrap());
        limit.try_acquire(1).unwrap_err();
        control.set(nanos(20_000));
        let shared = (control.clone(), limit.clone());
        let other = move || {
            shared.0.set(secs(1));
            assert!((0..1_000).all(|_| shared.1.try_acquire(1).is_ok()), "reading {nth}");
        };
        let _ = control.race(nth, other, || limit.try_acquire(1));
    }
}

#[test]
fn a_try_that_fits_both_capacities_of_a_change_is_not_refused_for_ever() {
    let _alone = alone();
    for (from, to) in [(64_000, 63_999), (63_999, 64_000), (511, 512)] {
        for nth in 1..12 {
            let (control, clock) = Interrupted::new();
            let limit = Arc::new(Sharded::with_clock(bucket(RATE, from), clock).unwrap());
            let shared = limit.clone();
            let other = move || {
                let refusal = shared.try_acquire(from.min(to)).err();
                assert!(refusal.is_none_or(|it| it.retry_after().is_some()), "{from} to {to}");
            };
            control.race(nth, other, || limit.reconfigure(bucket(RATE, to))).unwrap();
        }
    }
}

#[test]
fn the_whole_capacity_can_be_booked_and_refunded() {
    let _alone = alone();
    let (limit, clock) = sharded(bucket(RATE, CAPACITY).starting_with(CAPACITY - 100));
    let refusal = limit.reserve_within(CAPACITY, nanos(40_000)).unwrap_err();
    assert_eq!(refusal.retry_after(), Some(nanos(60_000)));
    assert_eq!(limit.reserve_within(CAPACITY, millis(1)), Ok(nanos(100_000)));
    clock.advance(nanos(100_000));
    limit.refund(CAPACITY);
    assert_eq!(limit.available(), CAPACITY as i64);
}

#[test]
fn overload_names_no_retry_time_for_a_try_that_can_never_fit() {
    let _alone = alone();
    let (limit, _) = sharded(bucket(20_000_000, 40_000).starting_with(0));
    limit.try_acquire(1).unwrap_err();
    assert_eq!(limit.try_acquire(40_001).unwrap_err().retry_after(), None);
}

#[test]
fn a_large_refund_ends_an_overload() {
    let _alone = alone();
    let (limit, _) = sharded(bucket(20_000_000, 40_000).starting_with(0));
    limit.try_acquire(1).unwrap_err();
    limit.refund(5_000);
    assert_eq!(empty(&limit), 5_000);
}

#[test]
fn a_booking_of_the_whole_capacity_leaves_nothing_in_the_shards() {
    let _alone = alone();
    let (limit, clock) = sharded(bucket(RATE, CAPACITY).starting_with(CAPACITY - 100));
    assert_eq!([limit.wait_time(CAPACITY), limit.reserve(CAPACITY)], [nanos(100_000); 2]);
    clock.advance(nanos(100_000));
    assert_eq!(empty(&limit), 0);
}

#[test]
fn a_waiter_for_the_whole_capacity_meets_its_deadline_and_settles_exactly() {
    let _alone = alone();
    for start in [0, CAPACITY - 3_000, CAPACITY - 100, CAPACITY] {
        let (limit, clock) = sharded(bucket(RATE, CAPACITY).starting_with(start));
        let needed = nanos(1_000 * (CAPACITY - start));
        let grant = limit.request(CAPACITY).within(needed + nanos(10)).wait().unwrap();
        assert_eq!((clock.now(), limit.available()), (needed, 0));
        grant.settle(&limit, CAPACITY - 5);
        assert_eq!(limit.available(), 5);
    }
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn a_waiter_that_has_booked_the_whole_capacity_gives_it_all_back() {
    let _alone = alone();
    let policy = bucket(RATE, CAPACITY).starting_with(CAPACITY - 2_000);
    let limit = Sharded::with_clock(policy, Clock::tokio()).unwrap();
    let mut waiter = Box::pin(limit.acquire_async(CAPACITY));
    assert!(!tasks::poll_once(waiter.as_mut()));
    // Once it has been overtaken, it books.
    limit.try_acquire(10_000).unwrap();
    tokio::time::advance(millis(2)).await;
    assert!(!tasks::poll_once(waiter.as_mut()));
    assert_eq!(limit.available(), -10_000);
    drop(waiter);
    assert_eq!(limit.available(), CAPACITY as i64 - 10_000);
}
