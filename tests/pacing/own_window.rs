//! A user's limit that is a window, with a lock of its own.

use std::sync::Mutex;
use std::time::Duration;

use nextfree::{Clock, Denied, Limit, ManualClock, Status};
use nextfree_support::*;

/// Ten in each second, which is empty at first. It panics when it gets to the second `fails_in`.
struct TenASecond {
    time: ManualClock,
    clock: Clock,
    second_and_used: Mutex<(u64, u64)>,
    fails_in: u64,
}

impl TenASecond {
    fn new(clock: impl FnOnce(ManualClock) -> Clock, fails_in: u64) -> Self {
        let time = ManualClock::new();
        Self { clock: clock(time.clone()), time, second_and_used: Mutex::new((0, 10)), fails_in }
    }

    fn with_used<T>(&self, work: impl FnOnce(&mut u64, Duration) -> T) -> T {
        let (mut state, now) = (self.second_and_used.lock().unwrap(), self.time.now());
        assert_ne!(now.as_secs(), self.fails_in);
        if state.0 != now.as_secs() {
            *state = (now.as_secs(), 0);
        }
        work(&mut state.1, secs(now.as_secs() + 1) - now)
    }
}

impl Limit for TenASecond {
    fn try_acquire(&self, permits: u64) -> Result<(), Denied> {
        self.with_used(|used, left| {
            let fits = *used + permits <= 10;
            *used += if fits { permits } else { 0 };
            fits.then_some(()).ok_or(Denied::after(left))
        })
    }

    fn refund(&self, permits: u64) {
        self.with_used(|used, _| *used = used.saturating_sub(permits));
    }

    fn status(&self) -> Status {
        self.with_used(|used, left| Status::new(10, 10 - *used as i64, left))
    }

    fn clock(&self) -> Clock {
        self.clock.clone()
    }
}

#[test]
fn a_lone_waiter_takes_all_its_permits_from_one_window() {
    let window = TenASecond::new(Clock::from, u64::MAX);
    window.refund(4);
    assert_eq!((window.acquire(8), window.available()), (secs(1), 2));
}

#[test]
fn a_waiter_on_a_coarse_clock_is_charged() {
    let coarse = |time: ManualClock| {
        let sleeper = time.clone();
        Clock::custom(move || secs(time.now().as_secs()), move |wait| sleeper.advance(wait))
    };
    let window = TenASecond::new(coarse, u64::MAX);
    window.acquire(10);
    assert_eq!((window.time.now(), window.available()), (secs(1), 0));
}

#[test]
fn a_panic_in_it_ends_only_its_callers() {
    let window = TenASecond::new(Clock::from, 1);
    std::thread::scope(|scope| {
        let waiters = [(); 3].map(|()| scope.spawn(|| window.acquire(1)));
        assert_eq!(waiters.map(|it| it.join().is_err()), [true; 3]);
    });
    assert_eq!(window.waiting(), 0);
}
