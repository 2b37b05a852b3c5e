//! Calls and answers as data.

use std::time::Duration;

use nextfree::{ConfigError, Denied, Policy, Rate, Status, Unsupported};

use crate::model::Scope;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    Try(u64),
    /// A try that another member of an `All` refuses.
    TryInVain(u64),
    UpTo(u64),
    Reserve(u64),
    ReserveWithin(u64, Duration),
    Acquire(u64),
    AcquireWithin(u64, Duration),
    /// With `within`, unless that is `Duration::MAX`. The holder keeps the grant.
    Request(u64, Duration),
    Available,
    WaitTime(u64),
    Status,
    Refund(u64),
    /// The number of the grant, and what it used.
    Settle(usize, u64),
    Cap(u64),
    Pause(Scope, Duration),
    BackOff(Scope, Duration),
    Resume(Scope),
    Reset,
    SetRate(Rate),
    Reconfigure(Policy),
    /// Sets the rate to `UNLIMITED` and back.
    Unlimit,
    /// A try under a key's own policy, or under the table's. Later calls keep to that, up to a reset.
    Switch(Option<Policy>, u64),
    /// `available` under another policy, which doesn't move the key to it.
    Peek(Policy),
    /// Takes a snapshot, lets the time pass, and restores it into a new limit with the policy.
    Restart(Duration, Policy),
    /// Not the limit's: moves the clock.
    Advance(Duration),
}

/// A [`Call`] without its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verb {
    Try,
    TryInVain,
    UpTo,
    Reserve,
    ReserveWithin,
    Acquire,
    AcquireWithin,
    Request,
    Available,
    WaitTime,
    Status,
    Refund,
    Settle,
    Cap,
    Pause,
    Stop,
    BackOff,
    Resume,
    PauseTable,
    StopTable,
    BackOffTable,
    ResumeTable,
    Reset,
    SetRate,
    Reconfigure,
    Unlimit,
    Switch,
    Peek,
    Restart,
    Advance,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    Wait(Duration),
    /// With the time to retry after.
    Denied(Option<Duration>),
    /// The same, with `is_paused`.
    Paused(Option<Duration>),
    Count(i128),
    Status {
        capacity: u64,
        available: i64,
        full_in: Duration,
        paused_for: Option<Duration>,
    },
    Done,
    Invalid,
}

impl Verb {
    pub const ALL: [Self; 30] = {
        use Verb::*;
        [
            Try,
            TryInVain,
            UpTo,
            Reserve,
            ReserveWithin,
            Acquire,
            AcquireWithin,
            Request,
            Available,
            WaitTime,
            Status,
            Refund,
            Settle,
            Cap,
            Pause,
            Stop,
            BackOff,
            Resume,
            PauseTable,
            StopTable,
            BackOffTable,
            ResumeTable,
            Reset,
            SetRate,
            Reconfigure,
            Unlimit,
            Switch,
            Peek,
            Restart,
            Advance,
        ]
    };
}

impl Call {
    pub fn verb(self) -> Verb {
        match self {
            Self::Try(_) => Verb::Try,
            Self::TryInVain(_) => Verb::TryInVain,
            Self::UpTo(_) => Verb::UpTo,
            Self::Reserve(_) => Verb::Reserve,
            Self::ReserveWithin(..) => Verb::ReserveWithin,
            Self::Acquire(_) => Verb::Acquire,
            Self::AcquireWithin(..) => Verb::AcquireWithin,
            Self::Request(..) => Verb::Request,
            Self::Available => Verb::Available,
            Self::WaitTime(_) => Verb::WaitTime,
            Self::Status => Verb::Status,
            Self::Refund(_) => Verb::Refund,
            Self::Settle(..) => Verb::Settle,
            Self::Cap(_) => Verb::Cap,
            Self::Pause(Scope::Own, Duration::MAX) => Verb::Stop,
            Self::Pause(Scope::Own, _) => Verb::Pause,
            Self::BackOff(Scope::Own, _) => Verb::BackOff,
            Self::Resume(Scope::Own) => Verb::Resume,
            Self::Pause(Scope::Table, Duration::MAX) => Verb::StopTable,
            Self::Pause(Scope::Table, _) => Verb::PauseTable,
            Self::BackOff(Scope::Table, _) => Verb::BackOffTable,
            Self::Resume(Scope::Table) => Verb::ResumeTable,
            Self::Reset => Verb::Reset,
            Self::SetRate(_) => Verb::SetRate,
            Self::Reconfigure(_) => Verb::Reconfigure,
            Self::Unlimit => Verb::Unlimit,
            Self::Switch(..) => Verb::Switch,
            Self::Peek(_) => Verb::Peek,
            Self::Restart(..) => Verb::Restart,
            Self::Advance(_) => Verb::Advance,
        }
    }

    /// The permits that it asks for all at once, and how long it would wait for them.
    pub fn request(self) -> Option<(u64, Duration)> {
        match self {
            Self::Try(permits) | Self::Switch(_, permits) => Some((permits, Duration::ZERO)),
            Self::Reserve(permits) | Self::Acquire(permits) => Some((permits, Duration::MAX)),
            Self::ReserveWithin(permits, max_wait)
            | Self::AcquireWithin(permits, max_wait)
            | Self::Request(permits, max_wait) => Some((permits, max_wait)),
            _ => None,
        }
    }

    /// Whether it returns only when its permits are due.
    pub fn blocks(self) -> bool {
        matches!(self, Self::Acquire(_) | Self::AcquireWithin(..) | Self::Request(..))
    }

    /// The permits that `answer` says it took, if any, and their wait.
    pub fn grant(self, answer: Answer) -> Option<(u64, Duration)> {
        let grant = match (self, answer) {
            (Self::UpTo(_), Answer::Count(taken)) => (taken.try_into().unwrap(), Duration::ZERO),
            (_, Answer::Wait(wait)) if wait < Duration::MAX => (self.request()?.0, wait),
            _ => return None,
        };
        (grant.0 > 0).then_some(grant)
    }
}

impl Answer {
    /// For a call that returns nothing on some limits, and a `Result` on others.
    pub fn of<T: Into<Self>>(call: impl FnOnce() -> T) -> Self {
        call().into()
    }

    pub fn retry_after(self) -> Option<Duration> {
        match self {
            Self::Denied(retry_after) | Self::Paused(retry_after) => retry_after,
            _ => None,
        }
    }

    pub fn is_refusal(self) -> bool {
        matches!(self, Self::Denied(_) | Self::Paused(_))
    }
}

impl From<Result<Duration, Denied>> for Answer {
    fn from(result: Result<Duration, Denied>) -> Self {
        match result {
            Ok(wait) => Self::Wait(wait),
            Err(denied) if denied.is_paused() => Self::Paused(denied.retry_after()),
            Err(denied) => Self::Denied(denied.retry_after()),
        }
    }
}

impl From<Result<(), Denied>> for Answer {
    fn from(result: Result<(), Denied>) -> Self {
        result.map(|()| Duration::ZERO).into()
    }
}

impl From<Status> for Answer {
    fn from(it: Status) -> Self {
        let (capacity, available) = (it.capacity(), it.available());
        Self::Status { capacity, available, full_in: it.full_in(), paused_for: it.paused_for() }
    }
}

impl From<()> for Answer {
    fn from((): ()) -> Self {
        Self::Done
    }
}

impl From<Result<(), Unsupported>> for Answer {
    fn from(result: Result<(), Unsupported>) -> Self {
        result.map_or(Self::Invalid, Self::from)
    }
}

impl From<Result<(), ConfigError>> for Answer {
    fn from(result: Result<(), ConfigError>) -> Self {
        result.map_or(Self::Invalid, Self::from)
    }
}
