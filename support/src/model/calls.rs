//! Calls and answers as data, and a real limiter to put them to.

use std::time::Duration;

use nextfree::{Denied, Limiter, ManualClock, Policy, Rate};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    Try(u64),
    UpTo(u64),
    Reserve(u64),
    ReserveWithin(u64, Duration),
    Acquire(u64),
    AcquireWithin(u64, Duration),
    Available,
    WaitTime(u64),
    Refund(u64),
    Pause(Duration),
    Reset,
    SetRate(Rate),
    Reconfigure(Policy),
    /// Not the limiter's: moves the clock.
    Advance(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    Wait(Duration),
    /// With the time to retry after.
    Denied(Option<Duration>),
    Count(i128),
    Done,
    Invalid,
}

impl Call {
    /// The permits that it asks for all at once, and how long it would wait for them.
    pub fn request(self) -> Option<(u64, Duration)> {
        match self {
            Self::Try(permits) => Some((permits, Duration::ZERO)),
            Self::Reserve(permits) | Self::Acquire(permits) => Some((permits, Duration::MAX)),
            Self::ReserveWithin(permits, max_wait) | Self::AcquireWithin(permits, max_wait) => {
                Some((permits, max_wait))
            }
            _ => None,
        }
    }

    /// The permits that `answer` says it took, if any, and their wait.
    pub fn grant(self, answer: Answer) -> Option<(u64, Duration)> {
        let grant = match (self, answer) {
            (Self::UpTo(_), Answer::Count(taken)) => (taken.try_into().unwrap(), Duration::ZERO),
            (_, Answer::Wait(wait)) => (self.request()?.0, wait),
            _ => return None,
        };
        (grant.0 > 0).then_some(grant)
    }

    pub fn put_to(self, limiter: &Limiter, clock: &ManualClock) -> Answer {
        let booked = |result: Result<Duration, Denied>| {
            result.map_or_else(|denied| Answer::Denied(denied.retry_after()), Answer::Wait)
        };
        let changed = |valid| if valid { Answer::Done } else { Answer::Invalid };
        match self {
            Self::Try(n) => return booked(limiter.try_acquire(n).map(|()| Duration::ZERO)),
            Self::UpTo(n) => return Answer::Count(limiter.try_acquire_up_to(n).into()),
            Self::Reserve(n) => return Answer::Wait(limiter.reserve(n)),
            Self::ReserveWithin(n, max_wait) => return booked(limiter.reserve_within(n, max_wait)),
            Self::Acquire(n) => return Answer::Wait(limiter.acquire(n)),
            Self::AcquireWithin(n, max_wait) => return booked(limiter.acquire_within(n, max_wait)),
            Self::Available => return Answer::Count(limiter.available().into()),
            Self::WaitTime(n) => return Answer::Wait(limiter.wait_time(n)),
            Self::SetRate(rate) => return changed(limiter.set_rate(rate).is_ok()),
            Self::Reconfigure(policy) => return changed(limiter.reconfigure(policy).is_ok()),
            Self::Refund(n) => limiter.refund(n),
            Self::Pause(duration) => limiter.pause_for(duration),
            Self::Reset => limiter.reset(),
            Self::Advance(by) => clock.advance(by),
        }
        Answer::Done
    }
}

/// A limiter on a manual clock. It prints its history if a test fails.
#[derive(Debug)]
pub struct Subject {
    pub limiter: Limiter,
    pub clock: ManualClock,
    pub built_with: Policy,
    history: Vec<(Call, Answer)>,
}

impl Subject {
    pub fn new(policy: Policy) -> Self {
        let clock = ManualClock::new();
        let limiter = Limiter::with_clock(policy, &clock).unwrap();
        Self { limiter, clock, built_with: policy, history: Vec::new() }
    }

    pub fn play(&mut self, call: Call) -> Answer {
        let answer = call.put_to(&self.limiter, &self.clock);
        self.history.push((call, answer));
        answer
    }

    /// Another limiter that has been played the same calls.
    pub fn twin(&self) -> Self {
        let mut twin = Self::new(self.built_with);
        self.history.iter().for_each(|&(call, _)| _ = twin.play(call));
        twin
    }
}

impl Drop for Subject {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("built with {:?}", self.built_with);
            self.history.iter().for_each(|(call, answer)| eprintln!("  {call:?} = {answer:?}"));
        }
    }
}
