//! A user's limit that has only the required methods.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::{SinkExt, StreamExt, stream};
use nextfree::{All, Clock, Denied, Limit, Limiter, ManualClock, Request, Status, io::Writer};
use nextfree::{ThrottleExt, ThrottleIterExt, ThrottleSinkExt};
use nextfree_support::tasks::*;
use nextfree_support::*;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, sleep, timeout};

use crate::threads::{Release, until};

const EACH: Duration = millis(10);

/// A bucket of 100 a second. It names its clock too, so that no test waits in real time.
struct Own {
    capacity: u32,
    full_at: Mutex<Duration>,
    now: Box<dyn Fn() -> Duration + Send + Sync>,
    clock: Clock,
    /// As if another caller always came between a look and a try.
    loses_races: AtomicBool,
}

impl Own {
    fn new(
        capacity: u32,
        clock: Clock,
        now: impl Fn() -> Duration + Send + Sync + 'static,
    ) -> Self {
        Self {
            capacity,
            full_at: Mutex::default(),
            now: Box::new(now),
            clock,
            loses_races: false.into(),
        }
    }

    fn on(clock: &ManualClock, capacity: u32) -> Self {
        let clock = clock.clone();
        Self::new(capacity, (&clock).into(), move || clock.now())
    }

    fn empty_on_tokio(capacity: u32) -> Arc<Self> {
        let start = Instant::now();
        let own = Self::new(capacity, Clock::tokio(), move || start.elapsed());
        own.try_acquire(capacity.into()).unwrap();
        Arc::new(own)
    }
}

impl Limit for Own {
    fn try_acquire(&self, permits: u64) -> Result<(), Denied> {
        if permits > self.capacity.into() {
            return Err(Denied::NEVER);
        } else if self.loses_races.load(Relaxed) {
            return Err(Denied::after(EACH));
        }
        let (mut full_at, now) = (self.full_at.lock().unwrap(), (self.now)());
        let after = now.max(*full_at) + EACH * permits as u32;
        match after.saturating_sub(now + EACH * self.capacity) {
            Duration::ZERO => *full_at = after,
            wait => return Err(Denied::after(wait)),
        }
        Ok(())
    }

    fn refund(&self, permits: u64) {
        let mut full_at = self.full_at.lock().unwrap();
        *full_at = full_at.saturating_sub(EACH * permits as u32);
    }

    fn status(&self) -> Status {
        let full_in = self.full_at.lock().unwrap().saturating_sub((self.now)());
        let used = full_in.as_nanos().div_ceil(EACH.as_nanos()) as i64;
        Status::new(self.capacity.into(), i64::from(self.capacity) - used, full_in)
    }

    fn clock(&self) -> Clock {
        self.clock.clone()
    }
}

#[test]
fn in_an_all_every_member_pays_or_none_does() {
    let (limiter, clock) = on_manual_clock(bucket(1, 10));
    let (own, other) = (Own::on(&clock, 8), Own::on(&clock, 100));
    let all = All::new((own.times(2), &limiter, &other));
    let left = || [own.available(), limiter.available(), other.available()];
    all.try_acquire(3).unwrap();
    assert_eq!(left(), [2, 7, 97]);

    let denied = all.try_acquire(2).unwrap_err();
    assert_eq!((denied.member(), denied.retry_after()), (Some(0), Some(2 * EACH)));
    let denied = all.try_acquire(5).unwrap_err();
    assert_eq!((denied.member(), denied.retry_after()), (Some(0), None));
    other.loses_races.store(true, Relaxed);
    assert_eq!(all.try_acquire(1).unwrap_err().member(), Some(2));
    assert!(all.request(1).within(Duration::ZERO).wait().is_err());
    other.loses_races.store(false, Relaxed);
    limiter.pause_for(secs(1));
    assert_eq!(all.try_acquire(1).unwrap_err().member(), Some(1));
    limiter.resume();
    assert_eq!(left(), [2, 7, 97]);

    all.refund(3);
    assert_eq!(left(), [8, 10, 100]);
    All::new((&own, &own)).try_acquire(5).unwrap();
    assert_eq!(own.available(), 3, "it is one limit, however often it is named");
}

#[test]
fn it_has_every_verb_through_dyn() {
    let clock = ManualClock::new();
    let limits: [Box<dyn Limit + Send>; 3] = [
        Box::new(Limiter::with_clock(bucket(100, 5), &clock).unwrap()),
        Box::new(Own::on(&clock, 5)),
        Box::new(All::new((Own::on(&clock, 9), Arc::new(Own::on(&clock, 5))))),
    ];
    for limit in &limits {
        assert_eq!((limit.try_acquire_up_to(2), limit.try_acquire_up_to(9)), (2, 3));
        assert_eq!((limit.wait_time(0), limit.wait_time(2)), (Duration::ZERO, 2 * EACH));
        assert_eq!(limit.acquire(2), 2 * EACH);
        assert!(limit.acquire_within(3, 2 * EACH).is_err());
        assert_eq!(limit.acquire_within(3, 3 * EACH), Ok(3 * EACH));
        let grant = Request::new(&**limit, 5).wait().unwrap();
        assert!(grant.settle(limit, 1));
        assert_eq!((grant.waited(), limit.available(), limit.waiting()), (5 * EACH, 4, 0));
    }
    for limit in &limits[..2] {
        clock.advance(secs(1));
        assert_eq!(limit.acquire(25), 20 * EACH, "more than the capacity");
    }
}

#[test]
fn its_controls_say_that_they_are_missing() {
    let (limiter, clock) = on_manual_clock(bucket(1, 10));
    let own = Own::on(&clock, 5);
    for limit in [&own as &dyn Limit, &own.times(1), &All::new((&limiter, &own))] {
        let answers = [
            ("cap_available", limit.cap_available(0)),
            ("pause_for", limit.pause_for(secs(1))),
            ("back_off", limit.back_off(secs(1))),
            ("resume", limit.resume()),
            ("reset", limit.reset()),
        ];
        for (verb, answer) in answers {
            assert!(answer.unwrap_err().to_string().contains(verb));
        }
        assert_eq!(own.available(), 5);
    }
}

#[test]
fn a_control_that_it_lacks_still_reaches_the_other_members() {
    let (limiter, clock) = on_manual_clock(bucket(1, 10));
    let all = All::new((Own::on(&clock, 5), &limiter));
    assert!(all.pause_for(secs(30)).is_err());
    assert!(all.try_acquire(1).unwrap_err().is_paused());
    assert!(all.resume().is_err());
    assert!(all.try_acquire(1).is_ok());
}

#[test]
fn threads_are_served_by_priority_or_give_up() {
    let clock = ManualClock::still();
    let own = &Own::on(&clock, 1);
    own.try_acquire(1).unwrap();
    std::thread::scope(|scope| {
        let _release = Release(&clock);
        let join = |priority, within| {
            let before = own.waiting();
            let thread =
                scope.spawn(move || own.request(1).priority(priority).within(within).wait());
            until(|| own.waiting() > before);
            thread
        };
        let [hasty, low, high] = [join(0, EACH * 3 / 2), join(0, YEAR), join(1, YEAR)];
        clock.advance(EACH);
        assert_eq!(high.join().unwrap().unwrap().waited(), EACH);
        clock.advance(EACH / 2);
        assert!(hasty.join().unwrap().is_err());
        clock.advance(EACH / 2);
        assert_eq!(low.join().unwrap().unwrap().waited(), 2 * EACH);
    });
    assert_eq!(own.waiting(), 0);
}

#[tokio::test(start_paused = true)]
async fn tasks_are_served_by_priority_and_hopeless_ones_are_refused_at_once() {
    let (own, mut crowd, start) = (Own::empty_on_tokio(5), Crowd::new(), Instant::now());
    for (permits, priority) in [(5, 0), (1, 0), (2, 1), (3, 0), (1, -1)] {
        let request = Request::new(Arc::clone(&own), permits).priority(priority);
        crowd.join(async move { request.await.unwrap() }).await;
    }
    assert!(own.request(1).within(millis(110)).await.is_err());
    assert_eq!(own.request(6).await.unwrap_err().retry_after(), None);
    assert_eq!((start.elapsed(), own.waiting()), (Duration::ZERO, 5));
    crowd.tasks[3].abort();
    let served = Vec::from_iter(crowd.served().await.iter().map(|it| (it.id, it.at.as_millis())));
    assert_eq!(served, [(2, 20), (0, 70), (1, 80), (4, 90)]);
}

#[tokio::test(start_paused = true)]
async fn a_crowd_gets_the_rate_of_the_slower_member_of_an_all() {
    for (rate, each) in [(1_000, 10), (50, 20)] {
        let limiter = on_tokio_clock(bucket(rate, 1).starting_with(0));
        let (all, mut crowd) =
            (Arc::new(All::new((Own::empty_on_tokio(1), limiter))), Crowd::new());
        for _ in 0..50 {
            crowd.join(Request::new(Arc::clone(&all), 1).into_future()).await;
        }
        assert_eq!(crowd.millis().await, Vec::from_iter((1..=50).map(|turn| turn * each)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_heavy_waiter_is_served_beside_tries() {
    let own = Own::empty_on_tokio(10);
    let other = Arc::clone(&own);
    tokio::spawn(async move {
        loop {
            sleep(millis(25)).await;
            _ = other.try_acquire(1);
            _ = other.try_acquire(1);
        }
    });
    timeout(secs(2), own.acquire_async(10)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_waiter_notices_a_refund_and_one_that_is_dropped_keeps_nothing() {
    let (own, mut crowd) = (Own::empty_on_tokio(1_000), Crowd::new());
    crowd.join(Request::new(Arc::clone(&own), 1_000).into_future()).await;
    own.refund(1_000);
    assert!(crowd.millis().await[0] <= 100);

    let own = Own::empty_on_tokio(10);
    assert!(timeout(millis(105), own.acquire_async(50)).await.is_err());
    assert_eq!((own.available(), own.waiting()), (10, 0));
}

#[tokio::test(start_paused = true)]
async fn a_future_that_owns_it_may_be_moved_while_it_waits() {
    let own = Arc::into_inner(Own::empty_on_tokio(1)).unwrap();
    let mut future = Request::new(own, 1).into_future();
    assert!(!poll_once(std::pin::Pin::new(&mut future)));
    assert_eq!(tokio::spawn(future).await.unwrap().unwrap().waited(), EACH);
}

#[test]
fn it_paces_a_writer_and_an_iterator() {
    for capacity in [1, 7, 100] {
        let clock = ManualClock::new();
        let own = Own::on(&clock, capacity);
        let mut writer = Writer::new(Vec::new(), &own);
        Write::write_all(&mut writer, &[1; 500]).unwrap();
        assert_eq!(writer.into_inner(), [1; 500]);
        assert_eq!((0..100).throttle(&own).count(), 100);
        assert_eq!(clock.now(), EACH * (600 - capacity));
    }
}

#[tokio::test(start_paused = true)]
async fn it_paces_an_async_writer_a_stream_and_a_sink_together() {
    let (own, start) = (Own::empty_on_tokio(10), Instant::now());
    let (mut writer, mut sink) = (Writer::new(Vec::new(), &own), Vec::new().throttle_sink(&own));
    let mut items = stream::iter(0..100).map(Ok);
    let (written, sent, count) = tokio::join!(
        AsyncWriteExt::write_all(&mut writer, &[1; 300]),
        sink.send_all(&mut items),
        stream::iter(0..100).throttle(&own).count(),
    );
    assert!(written.is_ok() && sent.is_ok());
    assert_eq!((writer.get_ref().len(), sink.get_ref().len(), count), (300, 100, 100));
    assert!((millis(4_900)..=millis(5_100)).contains(&start.elapsed()), "{:?}", start.elapsed());
}

/// Two slots, which only a refund frees.
struct Slots(Mutex<u64>);

impl Limit for Slots {
    fn try_acquire(&self, permits: u64) -> Result<(), Denied> {
        let mut free = self.0.lock().unwrap();
        free.checked_sub(permits).map(|left| *free = left).ok_or(Denied::after(EACH))
    }

    fn refund(&self, permits: u64) {
        *self.0.lock().unwrap() += permits;
    }

    fn status(&self) -> Status {
        Status::new(2, *self.0.lock().unwrap() as i64, EACH)
    }

    fn clock(&self) -> Clock {
        Clock::tokio()
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_hands_what_it_has_collected_to_a_higher_priority() {
    let slots = Arc::new(Slots(Mutex::new(0)));
    let mut waiters = Vec::new();
    for priority in [0, 1] {
        waiters.push(tokio::spawn(
            Request::new(Arc::clone(&slots), 2).priority(priority).into_future(),
        ));
        sleep(millis(27)).await;
        slots.refund(1);
        sleep(millis(27)).await;
    }
    for waiter in waiters.into_iter().rev() {
        timeout(secs(1), waiter).await.unwrap().unwrap().unwrap();
        assert_eq!(slots.available(), 0);
        slots.refund(2);
    }
}
