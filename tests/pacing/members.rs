//! Members with their own costs, and the verbs that all kinds of limit share.

use std::io::Write;
use std::time::Duration;

use nextfree::{All, Limit, Limiter, ManualClock, Sharded, io::Writer};
use nextfree_support::*;

fn limiters<const N: usize>(buckets: [(u64, u64); N]) -> ([Limiter; N], ManualClock) {
    let clock = ManualClock::new();
    (buckets.map(|(rate, most)| Limiter::with_clock(bucket(rate, most), &clock).unwrap()), clock)
}

#[test]
fn each_member_pays_its_own_cost_or_none_does() {
    let ([requests, tokens], _) = limiters([(1, 10), (100, 4_000)]);
    let call = All::new((&requests, tokens.times(1_500)));
    assert_eq!((call.available(), call.try_acquire(2)), (2, Ok(())));
    let denied = call.try_acquire(1).unwrap_err();
    assert_eq!((denied.member(), denied.retry_after()), (Some(1), Some(secs(5))));
    assert_eq!((requests.available(), tokens.available(), call.wait_time(1)), (8, 1_000, secs(5)));
    call.refund(1);
    assert_eq!((requests.available(), tokens.available()), (9, 2_500));
    assert_eq!(call.acquire(2), secs(5));
}

#[test]
fn the_member_with_the_longest_wait_is_named() {
    let ([a, b, c], _) = limiters([(4, 4), (1, 4), (2, 4)]);
    let inner = All::new((&c, &b));
    All::new((&a, &inner)).try_acquire(4).unwrap();
    assert_eq!(All::new([&a, &c, &b, &a]).try_acquire(1).unwrap_err().member(), Some(2));
    assert_eq!(All::new((&inner, &a)).try_acquire(1).unwrap_err().member(), Some(0));
    assert_eq!(All::new((&b, a.times(5))).try_acquire(1).unwrap_err().member(), Some(1));
    assert_eq!(a.try_acquire(1).unwrap_err().member(), None);
}

#[test]
fn a_limit_that_is_named_twice_pays_its_larger_cost_once() {
    let ([a, b], _) = limiters([(1, 100), (1, 100)]);
    let inner = All::new((a.times(2), &b));
    let call = All::new((a.times(5), inner.times(3), a.times(6), b.times(0)));
    call.try_acquire(2).unwrap();
    assert_eq!((a.available(), b.available()), (88, 94));
    call.refund(1);
    assert_eq!((a.available(), b.available()), (94, 97));
}

#[test]
fn a_member_that_costs_nothing_is_left_out() {
    let ([paused], _) = limiters([(1, 1)]);
    paused.pause_for(Duration::MAX);
    let call = All::new([paused.times(0)]);
    assert_eq!((call.try_acquire(9), call.acquire(9)), (Ok(()), Duration::ZERO));
}

#[test]
fn a_cost_that_overflows_is_refused_under_every_policy() {
    for policy in every_policy() {
        let (limiter, _) = on_manual_clock(policy);
        let (before, inner) = (limiter.status(), All::new([limiter.times(1 << 40)]));
        let refusals = [
            inner.try_acquire(1 << 24).unwrap_err(),
            All::new([inner.times(1 << 40)]).try_acquire(1).unwrap_err(),
            inner.request(u64::MAX).wait().unwrap_err(),
        ];
        assert!(refusals.iter().all(|it| (it.retry_after(), it.member()) == (None, Some(0))));
        assert_eq!(limiter.status(), before);
    }
}

#[test]
fn trying_many_members_allocates_nothing() {
    let (limiters, _) = limiters([(1, 50); 40]);
    let call = All::new(Vec::from_iter(limiters.iter().map(|it| it.times(2))));
    let take = || assert_eq!((0..30).filter(|_| call.try_acquire(1).is_ok()).count(), 25);
    assert_eq!(allocation_counter::measure(take).count_total, 0);
}

#[test]
fn a_status_is_the_capacity_the_balance_and_the_time_until_full() {
    let expected = [(10, -2, 1_300), (1, -7, 720), (10, 7, 300), (10, 7, 1_000)];
    for (policy, expected) in every_policy().into_iter().zip(expected) {
        let (limiter, _) = on_manual_clock(policy);
        limiter.try_acquire(3).unwrap();
        let status = limiter.status();
        let full_in = (status.full_in() + nanos(10)).as_millis();
        assert_eq!((status.capacity(), status.available(), full_in), expected, "{policy:?}");
    }
}

#[test]
fn sharded_is_a_member_with_the_same_verbs() {
    let ([small], clock) = limiters([(1, 3)]);
    let sharded = Sharded::with_clock(bucket(1_000, 64_000), &clock).unwrap();
    let call = All::new([&small as &dyn Limit, &sharded].map(|it| nextfree::Times::new(it, 1)));
    assert_eq!((0..9).filter(|_| call.try_acquire(1).is_ok()).count(), 3);
    assert_eq!((sharded.status().capacity(), sharded.available()), (64_000, 63_997));
    All::new([sharded.times(1_000)]).try_acquire(60).unwrap();
    assert_eq!((sharded.wait_time(4_997), sharded.reserve(4_997)), (secs(1), secs(1)));
    assert!(sharded.reserve_within(1, secs(1)).is_err());
    assert_eq!(sharded.acquire(1_000), secs(2));
    assert_eq!(sharded.request(500).wait().unwrap().waited(), millis(500));
}

#[test]
fn a_stream_runs_under_its_own_limit_and_a_shared_one() {
    for (own_rate, seconds) in [(1_000, 8), (1_000_000, 2)] {
        let ([own], clock) = limiters([(own_rate, own_rate / 100)]);
        let shared = Sharded::with_clock(bucket(4_000, 4_000).starting_with(0), &clock).unwrap();
        Writer::new(Vec::new(), All::new((own, &shared))).write_all(&[0; 8_000]).unwrap();
        assert!(clock.now().abs_diff(secs(seconds)) <= millis(20), "{clock:?}");
    }
}

#[test]
fn a_grant_is_settled_up_or_down_on_one_member() {
    let ([requests, tokens, other], _) = limiters([(1, 10), (100, 4_000), (1, 1)]);
    let grant = All::new((&requests, tokens.times(1_500))).request(2).wait().unwrap();
    for (used, available) in [(1_320, 2_680), (1_320, 2_680), (4_500, -500), (0, 4_000)] {
        assert!(grant.settle(&tokens, used));
        assert_eq!((requests.available(), tokens.available()), (8, available));
    }
    assert!(!grant.settle(&other, 1) && other.available() == 1);
}

#[test]
fn a_grant_for_many_limits_remembers_them_all() {
    let (limiters, _) = limiters([(1, 10); 12]);
    let grant = All::new(&limiters).request(4).wait().unwrap();
    assert!(limiters.iter().all(|it| grant.settle(it, 1) && it.available() == 9));
}
