//! Users' limits and lists, `All`, `times` and the provided methods of `Limit`.

use std::io::Write;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Duration;

use nextfree::{All, Bucket, Clock, Denied, Limit, Limiter, ManualClock, Members, Rate, Status};
use nextfree_support::*;

/// A bucket of 100 that earns a permit each millisecond.
struct Own {
    full_at: Mutex<Duration>,
    clock: ManualClock,
    /// It grants any number while it isn't in debt.
    gives_credit: bool,
}

impl Own {
    fn with(permits: u64, clock: &ManualClock) -> Self {
        let full_at = Mutex::new(clock.now() + millis(100 - permits));
        Self { full_at, clock: clock.clone(), gives_credit: false }
    }
}

impl Limit for Own {
    fn try_acquire(&self, permits: u64) -> Result<(), Denied> {
        let (mut full_at, now) = (self.full_at.lock().unwrap(), self.clock.now());
        let (start, needed) = (now.max(*full_at), if self.gives_credit { 0 } else { permits });
        match (start + millis(needed)).saturating_sub(now + millis(100)) {
            _ if needed > 100 => return Err(Denied::NEVER),
            Duration::ZERO => *full_at = start + millis(permits),
            wait => return Err(Denied::after(wait)),
        }
        Ok(())
    }

    fn refund(&self, permits: u64) {
        let mut full_at = self.full_at.lock().unwrap();
        *full_at = full_at.saturating_sub(millis(permits));
    }

    fn status(&self) -> Status {
        let full_in = self.full_at.lock().unwrap().saturating_sub(self.clock.now());
        Status::new(100, 100 - full_in.as_millis() as i64, full_in)
    }

    fn clock(&self) -> Clock {
        (&self.clock).into()
    }
}

/// Five permits, which only a refund brings back. It takes up one byte.
struct Stock(AtomicU8);

impl Stock {
    fn full() -> Self {
        Self(5.into())
    }
}

impl Limit for Stock {
    fn try_acquire(&self, permits: u64) -> Result<(), Denied> {
        let take = |left: u8| left.checked_sub(permits.try_into().ok()?);
        self.0.fetch_update(Relaxed, Relaxed, take).map(drop).map_err(|_| Denied::NEVER)
    }

    fn refund(&self, permits: u64) {
        self.0.fetch_add(permits as u8, Relaxed);
    }

    fn status(&self) -> Status {
        Status::new(5, self.0.load(Relaxed).into(), Duration::ZERO)
    }
}

/// It shows so many permits, refuses every try, and serves every request whose turn it is.
struct Kept(i64);

impl Limit for Kept {
    fn try_acquire(&self, _: u64) -> Result<(), Denied> {
        Err(Denied::after(secs(1)))
    }

    fn try_acquire_in_turn(&self, permits: u64) -> Result<(), Denied> {
        assert!(permits > 0, "nobody asks for nothing");
        Ok(())
    }

    fn refund(&self, _: u64) {}

    fn status(&self) -> Status {
        Status::new(10, self.0, Duration::ZERO)
    }
}

struct Wrapper<'a>(&'a Limiter);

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

fn limiter(bucket: Bucket) -> Limiter {
    on_manual_clock(bucket).0
}

#[test]
fn a_limit_that_is_named_twice_in_any_way_is_charged_and_counted_once() {
    let [shared, other] = [(); 2].map(|()| limiter(bucket(1, 10)));
    let aliases: [&dyn Limit; 3] = [&shared, &Wrapper(&shared), &All::new((&other, &shared))];
    for (alias, left) in aliases.into_iter().zip([8, 6, 4]) {
        let both = All::new((alias, &shared));
        both.try_acquire(2).unwrap();
        assert_eq!((shared.available(), both.available()), (left, left));
    }
}

#[test]
fn neighbours_in_memory_are_different_limits() {
    let all = All::new([(); 4].map(|()| Stock::full()));
    all.try_acquire(2).unwrap();
    assert_eq!(all.members().each_ref().map(Limit::available), [3; 4]);
}

#[test]
fn a_list_of_ones_own_is_charged_all_or_none() {
    struct Quotas {
        daily: Limiter,
        stock: Stock,
    }
    impl Members for Quotas {
        fn member(&self, index: usize) -> Option<&dyn Limit> {
            [&self.daily as &dyn Limit, &self.stock].get(index).copied()
        }
    }
    let all = All::new(Quotas { daily: limiter(bucket(1, 10)), stock: Stock::full() });
    assert_eq!(
        [3, 3].map(|it| all.try_acquire(it).map_err(|it| it.member())),
        [Ok(()), Err(Some(1))]
    );
    assert_eq!((all.members().daily.available(), all.members().stock.available()), (7, 2));
}

#[test]
fn nested_members_get_their_cost_back_when_a_later_one_refuses_after_all() {
    let (built_in, own) = (limiter(bucket(1, 10)), Stock::full());
    let all = All::new((All::new((built_in.times(3), &own)), Kept(10)));
    assert_eq!(all.try_acquire(2).unwrap_err().member(), Some(1));
    assert_eq!((built_in.available(), own.available()), (10, 5));
}

#[test]
fn a_refusal_names_the_first_of_the_members_with_the_longest_wait() {
    for (starts, member) in [([0, 0, 0], 0), ([1, 0, 0], 1), ([5, 0, 0], 1), ([1, 1, 0], 2)] {
        let all = All::new(starts.map(|it| limiter(bucket(1, 5).starting_with(it))));
        let denied = all.try_acquire(2).unwrap_err();
        assert_eq!((denied.member(), denied.retry_after()), (Some(member), Some(secs(2))));
    }
}

#[test]
fn a_granted_try_asks_the_first_member_only_once() {
    let (control, clock) = interrupted::Interrupted::new();
    let all = All::new((Limiter::with_clock(bucket(1, 10), clock).unwrap(), Stock::full()));
    let before = control.readings();
    assert_eq!((all.try_acquire(1), control.readings() - before), (Ok(()), 1));
}

#[test]
fn a_status_is_counted_in_the_cost_unless_there_is_no_limit() {
    let limited = limiter(bucket(1, 10).starting_with(7));
    assert_eq!(Limit::status(&limited.times(3)), Status::new(3, 2, secs(3)));
    let unlimited = limiter(Bucket::new(Rate::UNLIMITED, 1));
    assert_eq!(Limit::status(&unlimited.times(3)), Status::new(u64::MAX, i64::MAX, secs(0)));
}

#[test]
fn a_cost_of_one_never_overflows() {
    let unlimited = limiter(Bucket::new(Rate::UNLIMITED, 1));
    let tried = [1, 2].map(|cost| Limit::try_acquire(&unlimited.times(cost), u64::MAX));
    assert_eq!(tried, [Ok(()), Err(Denied::NEVER)]);
}

#[test]
fn a_limit_that_is_made_of_one_other_has_its_clock_and_can_book() {
    let (inner, clock) = on_manual_clock(bucket(1, 10));
    clock.advance(secs(7));
    inner.try_acquire(10).unwrap();
    let outers: [&dyn Limit; 3] = [&Wrapper(&inner), &All::new([&inner]), &inner.times(2)];
    assert_eq!(outers.map(|it| it.clock().now()), [secs(7); 3]);
    assert_eq!(outers.map(|it| it.reserve_within(1, secs(9))), [1, 2, 4].map(|it| Ok(secs(it))));
}

#[test]
fn booking_nothing_asks_no_member() {
    assert_eq!(Limit::reserve_within(&All::new([Kept(0)]), 0, secs(1)), Ok(Duration::ZERO));
}

#[test]
fn a_request_gets_what_a_limit_keeps_from_tries() {
    assert!(Kept(0).request(1).within(Duration::ZERO).wait().is_ok());
}

#[test]
fn a_request_leaves_as_many_permits_as_it_says() {
    let own = Own::with(10, &ManualClock::new());
    let waited = [(); 3].map(|()| own.request(2).leaving(7).wait().unwrap().waited());
    assert_eq!((waited, own.available()), ([0, 1, 2].map(millis), 7));
}

#[test]
fn a_request_above_the_capacity_is_refused_unless_the_limit_gives_credit() {
    let clock = ManualClock::new();
    assert_eq!(Own::with(0, &clock).request(101).wait().unwrap_err(), Denied::NEVER);
    let own = Own { gives_credit: true, ..Own::with(0, &clock) };
    let waited = [(); 2].map(|()| own.request(150).wait().unwrap().waited());
    assert_eq!((waited, own.available()), ([0, 150].map(millis), -150));
}

#[test]
fn a_stream_moves_what_a_busy_limit_earns_in_ten_milliseconds_at_once() {
    let clock = ManualClock::new();
    let mut writer = nextfree::io::Writer::new(Vec::new(), Own::with(0, &clock));
    assert_eq!([(); 3].map(|()| writer.write(&[0; 50]).unwrap()), [10; 3]);
    assert_eq!(clock.now(), millis(30));
}

#[cfg(feature = "tokio")]
#[test]
fn a_later_waiter_does_not_take_what_the_first_is_waiting_for() {
    let clock = ManualClock::still();
    let own = Own::with(3, &clock);
    let mut waiters = [5, 1].map(|permits| Box::pin(own.acquire_async(permits)));
    assert_eq!(waiters.each_mut().map(|it| tasks::poll_once(it.as_mut())), [false; 2]);
    clock.advance(millis(2));
    assert_eq!(waiters.each_mut().map(|it| tasks::poll_once(it.as_mut())), [true, false]);
}

#[cfg(feature = "tokio")]
#[test]
fn a_request_for_the_whole_capacity_waits_for_a_refund_that_has_no_time() {
    let stock = Stock::full();
    stock.try_acquire(1).unwrap();
    let mut request = Box::pin(stock.request(5).into_future());
    assert!(!tasks::poll_once(request.as_mut()));
    All::new([&stock]).refund(1);
    assert_eq!((tasks::poll_once(request.as_mut()), stock.available()), (true, 0));
}

#[cfg(feature = "async")]
#[test]
fn a_polled_limit_shows_whether_it_is_waiting() {
    let own = Own::with(0, &ManualClock::still());
    let mut polled = nextfree::PollLimit::new(&own);
    assert_eq!(format!("{polled:?}"), "PollLimit { is_waiting: false }");
    let mut cx = std::task::Context::from_waker(std::task::Waker::noop());
    assert!(polled.poll_acquire(&mut cx, 1).is_pending());
    assert_eq!(format!("{polled:?}"), "PollLimit { is_waiting: true }");
}

#[cfg(feature = "tower")]
mod layers {
    use std::convert::Infallible;
    use std::sync::Arc;

    use futures::executor::block_on;
    use nextfree::Times;
    use nextfree::middleware::{GlobalCap, RateLimitLayer, Rule};
    use tower::{Layer, ServiceExt, service_fn};

    use super::*;

    fn call_through(caps: [GlobalCap; 2]) {
        let rules = ["first", "second"].into_iter().zip(caps).map(|it| Rule::global(it.0, it.1));
        let answer = async |_: http::Request<()>| Ok::<_, Infallible>(http::Response::new(()));
        let service = RateLimitLayer::with_rules(rules).layer(service_fn(answer));
        assert_eq!(block_on(service.oneshot(http::Request::new(()))).unwrap().status(), 200);
    }

    #[test]
    fn a_limit_that_two_rules_name_is_charged_once() {
        let stock = Arc::new(Stock::full());
        call_through([Arc::clone(&stock).into(), Arc::clone(&stock).into()]);
        assert_eq!(stock.available(), 4);
        call_through([Times::new(Arc::clone(&stock), 3).into(), Arc::clone(&stock).into()]);
        assert_eq!(stock.available(), 1);
    }
}
