//! Waiters whose limits overlap, and futures that are polled late.

use std::sync::Arc;
use std::time::Duration;

use nextfree::{All, Limiter, Rate, Times, Window, io::Writer};
use nextfree_support::tasks::*;
use nextfree_support::*;
use tokio::time::{Instant, sleep, timeout};

/// When it arrives, in milliseconds, and its cost on each limit.
type Call = (u64, [u64; 4]);

/// The largest burst that any of four `Bucket(10/s, 10)` saw, at the times when the calls went.
async fn largest_burst(calls: &[Call]) -> u128 {
    let (limiters, start) = ([(); 4].map(|()| on_tokio_clock(bucket(10, 10))), Instant::now());
    let tasks = calls.iter().map(|&(at, costs)| {
        let members = limiters.iter().zip(costs).map(|(it, cost)| Times::new(Arc::clone(it), cost));
        let all = All::new(Vec::from_iter(members));
        tokio::spawn(async move {
            sleep(millis(at)).await;
            all.acquire_async(1).await;
            (start.elapsed().as_millis(), costs)
        })
    });
    let mut went = futures::future::try_join_all(tasks).await.unwrap();
    went.sort_unstable();
    // In hundredths of a permit, of which each millisecond earns one.
    let (mut used, mut last, mut largest) = ([0u128; 4], 0, 0);
    for (at, costs) in went {
        for (used, cost) in used.iter_mut().zip(costs) {
            *used = used.saturating_sub(at - last) + u128::from(cost) * 100;
            largest = largest.max(*used);
        }
        last = at;
    }
    largest / 100
}

#[tokio::test(start_paused = true)]
async fn waiters_on_overlapping_limits_stay_within_each_capacity() {
    let found = [
        (1_200, [0, 0, 10, 0]),
        (1_500, [0, 0, 10, 0]),
        (1_800, [0, 0, 7, 0]),
        (2_800, [10, 0, 10, 0]),
        (3_200, [7, 0, 4, 0]),
        (3_300, [6, 9, 5, 0]),
        (4_000, [0, 0, 1, 0]),
        (4_400, [0, 1, 9, 0]),
    ];
    assert_eq!(largest_burst(&found).await, 10);
    for seed in 1..=1_000 {
        let mut random = Random(seed);
        let calls = Vec::from_iter((0..30).map(|index| {
            let at = index * 300 + random.below(3) * 100;
            (at, [(); 4].map(|()| random.below(2) * (1 + random.below(10))))
        }));
        let largest = largest_burst(&calls).await;
        assert!(largest <= 10, "seed {seed}: {largest}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_above_the_capacity_that_waits_elsewhere_lets_a_higher_priority_pass() {
    let (a, b) = (on_tokio_clock(bucket(10, 5)), on_tokio_clock(bucket(1, 1).starting_with(0)));
    let both = All::new((a.times(25), &b));
    let mut waiter = Box::pin(both.acquire_async(1));
    assert!(!poll_once(waiter.as_mut()));
    let _ = b.reserve(1);
    assert!(!poll_once(waiter.as_mut()));
    let mut urgent = Box::pin(a.request(1).priority(1).into_future());
    assert!(poll_once(urgent.as_mut()));
    assert_eq!(waiter.await, secs(4));
}

#[tokio::test(start_paused = true)]
async fn a_future_that_is_polled_slowly_is_served_beside_a_busy_waiter() {
    let limiter = on_tokio_clock(bucket(100, 10).starting_with(0));
    let mut slow = Box::pin(limiter.acquire_async(5));
    assert!(!poll_once(slow.as_mut()));
    let busy = Arc::clone(&limiter);
    tokio::spawn(async move {
        loop {
            busy.acquire_async(1).await;
        }
    });
    for _ in 0..6 {
        sleep(millis(100)).await;
        if poll_once(slow.as_mut()) {
            return;
        }
    }
    panic!("it starved");
}

#[tokio::test(start_paused = true)]
async fn a_request_that_its_tenant_cannot_book_holds_up_no_shared_cap() {
    let (cap, tenant) = (on_tokio_clock(bucket(1_000, 1_000)), on_tokio_clock(bucket(10, 1)));
    let (mut crowd, shared) = (Crowd::new(), Arc::clone(&cap));
    let both = All::new((shared, Times::new(tenant, 1 << 40)));
    crowd.join(async move { both.acquire_async(1).await }).await;
    assert_eq!(timeout(secs(1), cap.acquire_async(1)).await, Ok(Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn a_deadline_counts_other_waiters_only_on_the_limit_that_holds_them_up() {
    for (tenant, is_served) in [(bucket(1, 1), true), (bucket(1_000, 1_000), false)] {
        let (cap, tenant) =
            (on_tokio_clock(bucket(20, 1).starting_with(0)), on_tokio_clock(tenant));
        let mut crowd = Crowd::new();
        for _ in 0..100 {
            let both = All::new((Arc::clone(&tenant), Arc::clone(&cap)));
            crowd.join(async move { both.acquire_async(1).await }).await;
        }
        let start = Instant::now();
        assert_eq!(cap.request(1).within(secs(1)).await.is_ok(), is_served);
        assert_eq!(start.elapsed(), if is_served { millis(100) } else { Duration::ZERO });
    }
}

#[tokio::test(start_paused = true)]
async fn an_unpolled_future_is_passed_over_at_its_deadline() {
    let limiter = on_tokio_clock(bucket(100, 100).starting_with(0));
    let mut forgotten = Box::pin(limiter.request(20).within(millis(300)).into_future());
    assert!(!poll_once(forgotten.as_mut()));
    limiter.set_rate(Rate::per_second(10)).unwrap();
    assert!(!poll_once(forgotten.as_mut()));
    assert!(limiter.acquire_async(1).await <= millis(325));
}

#[tokio::test]
async fn a_future_dropped_while_it_yields_holds_nothing() {
    let rate = Rate::per_second(10_000);
    for window in [Window::sliding(rate), Window::fixed(rate)] {
        let (limiter, clock) = on_manual_clock(window);
        clock.advance(secs(5));
        let mut futures = std::iter::repeat_with(|| Box::pin(limiter.acquire_async(1)));
        let mut yielding =
            || futures.by_ref().find_map(|mut it| (!poll_once(it.as_mut())).then_some(it));
        let (early, late) = (yielding(), yielding());
        let available = limiter.available();
        drop(early);
        assert_eq!(limiter.available(), available);

        clock.advance(secs(2));
        assert_eq!(drain(&limiter), 10_000);
        drop(late);
        assert_eq!(limiter.available(), 0);
        tokio::task::yield_now().await;
    }
}

#[test]
fn settling_an_all_charges_each_member_its_cost() {
    let [(requests, _), (tokens, _)] = [100, 1_000].map(|it| on_manual_clock(bucket(1, it)));
    let call = All::new((&requests, tokens.times(10)));
    let grant = call.request(2).wait().unwrap();
    grant.settle(call, 5);
    assert_eq!((requests.available(), tokens.available()), (95, 950));
    grant.settle(tokens.times(10), 7);
    assert_eq!((requests.available(), tokens.available()), (95, 993));
}

#[test]
fn a_stream_goes_on_while_its_rate_falls() {
    let limiter = Limiter::new(bucket(1_000_000_000, 1_000_000_000)).unwrap();
    std::thread::scope(|scope| {
        let writing = scope.spawn(|| {
            let mut writer = Writer::new(std::io::sink(), &limiter);
            (0..50_000).map(|_| std::io::Write::write(&mut writer, &[0]).unwrap()).sum::<usize>()
        });
        for rate in
            [10_000_000, 1_000_000_000].iter().cycle().take_while(|_| !writing.is_finished())
        {
            limiter.set_rate(Rate::per_second(*rate)).unwrap();
        }
        assert_eq!(writing.join().unwrap(), 50_000);
    });
}
