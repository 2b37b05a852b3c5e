//! The limits that the suite runs on.

use std::sync::Arc;
use std::time::Duration;

use nextfree::{
    All, Bucket, Bursty, Grant, Limit, Limiter, ManualClock, Policy, Rate, Request, Sharded,
};

use super::calls::{Answer, Call, Verb};
use crate::model::{Kind, Scope};

/// Puts a call to a limit.
pub type Player = Box<dyn FnMut(Call) -> Answer>;

/// A way to hold a policy.
#[derive(Debug)]
pub struct Holder {
    pub name: &'static str,
    pub build: fn(Policy, ManualClock) -> Player,
    pub kinds: &'static [Kind],
    /// The verbs of every limit that it lacks.
    pub lacks: &'static [Verb],
    /// Those of [`Verb::SPECIAL`] that it has.
    pub adds: &'static [Verb],
    /// It starts as if it had been idle for ever.
    pub is_key: bool,
    /// It may keep 1/16 of a large bucket out of reach.
    pub is_sharded: bool,
    /// Otherwise `reserve_within` takes only what needs no wait.
    pub books: bool,
    /// What its clock moves by, and its waits are rounded up to.
    pub tick: Duration,
    /// It computes in `f64`, so its rounding grows with the burst and the debt.
    pub has_doubles: bool,
    /// The nearest policy that it can have, if it can't have all of its kinds.
    pub narrow: Option<fn(Policy) -> Policy>,
}

impl Verb {
    /// The verbs that most holders lack.
    pub const SPECIAL: [Self; 8] = [
        Self::TryInVain,
        Self::PauseTable,
        Self::StopTable,
        Self::BackOffTable,
        Self::ResumeTable,
        Self::Switch,
        Self::Peek,
        Self::Restart,
    ];
}

impl Holder {
    pub fn has(&self, verb: Verb, kind: Kind) -> bool {
        let fits_kind = verb != Verb::Unlimit || kind == Kind::Bucket;
        let is_common = !Verb::SPECIAL.contains(&verb) && !self.lacks.contains(&verb);
        fits_kind && (is_common || self.adds.contains(&verb))
    }

    /// Rounds up to whole ticks.
    pub fn on_tick(&self, span: Duration) -> Duration {
        let nanos = span.as_nanos();
        let rest = nanos.next_multiple_of(self.tick.as_nanos()) - nanos;
        span.saturating_add(Duration::from_nanos(rest as u64))
    }

    /// False if the steps or windows of `policy` would begin between ticks.
    pub fn can_time(&self, policy: Policy) -> bool {
        let offset = if let Policy::Window(it) = policy { it.get_offset() } else { Duration::ZERO };
        Kind::of(policy).is_continuous()
            || [policy.rate().period(), offset].into_iter().all(|it| self.on_tick(it) == it)
    }
}

pub const LIMITER: Holder = Holder {
    name: "Limiter",
    build: limiter,
    kinds: &Kind::ALL,
    lacks: &[],
    adds: &[Verb::Restart],
    is_key: false,
    is_sharded: false,
    books: true,
    tick: Duration::from_nanos(1),
    has_doubles: false,
    narrow: None,
};

pub const HOLDERS: &[Holder] = &[
    LIMITER,
    Holder { name: "dyn Limit", build: erased, lacks: &[Verb::Reserve], adds: &[], ..LIMITER },
    Holder {
        name: "All",
        build: all,
        lacks: &[Verb::Reserve],
        adds: &[Verb::TryInVain],
        books: false,
        ..LIMITER
    },
    Holder {
        name: "Sharded",
        build: sharded,
        kinds: &[Kind::Bucket, Kind::Stepped],
        is_sharded: true,
        ..LIMITER
    },
    #[cfg(feature = "keyed")]
    keys::KEY,
    #[cfg(feature = "keyed")]
    keys::OWN_POLICY,
    #[cfg(feature = "keyed")]
    keys::RECORD,
    Holder {
        name: "Adaptive",
        build: adaptive,
        kinds: &[Kind::Bursty],
        lacks: &[Verb::Reserve, Verb::SetRate, Verb::Reconfigure],
        adds: &[],
        narrow: Some(|it| Bursty::new(it.rate()).max_burst(Duration::from_millis(2)).into()),
        ..LIMITER
    },
    Holder {
        name: "Class",
        build: class,
        kinds: &[Kind::Bucket],
        lacks: {
            use Verb::*;
            &[
                Reserve,
                Acquire,
                AcquireWithin,
                Request,
                Settle,
                Cap,
                Pause,
                Stop,
                BackOff,
                Resume,
                Reset,
            ]
        },
        adds: &[],
        books: false,
        ..LIMITER
    },
];

/// Answers the verbs of `Limit`. As a macro, it reaches the inherent methods of a type that has them.
macro_rules! answer {
    ($limit:expr, $call:expr, $grants:expr) => {{
        let limit = $limit;
        match $call {
            Call::Try(n) => limit.try_acquire(n).into(),
            Call::UpTo(n) => Answer::Count(limit.try_acquire_up_to(n).into()),
            Call::ReserveWithin(n, max_wait) => limit.reserve_within(n, max_wait).into(),
            Call::Acquire(n) => Answer::Wait(limit.acquire(n)),
            Call::AcquireWithin(n, max_wait) => limit.acquire_within(n, max_wait).into(),
            Call::Request(n, max_wait) => request(limit, n, max_wait, $grants),
            Call::Available => Answer::Count(limit.available().into()),
            Call::WaitTime(n) => Answer::Wait(limit.wait_time(n)),
            Call::Status => limit.status().into(),
            Call::Refund(n) => Answer::of(|| limit.refund(n)),
            Call::Settle(grant, used) => settle(limit, grant, used, $grants),
            Call::Cap(n) => Answer::of(|| limit.cap_available(n)),
            Call::Pause(Scope::Own, duration) => Answer::of(|| limit.pause_for(duration)),
            Call::BackOff(Scope::Own, duration) => Answer::of(|| limit.back_off(duration)),
            Call::Resume(Scope::Own) => Answer::of(|| limit.resume()),
            Call::Reset => Answer::of(|| limit.reset()),
            other => panic!("this holder can't answer {other:?}"),
        }
    }};
}

fn request(limit: impl Limit, permits: u64, max_wait: Duration, grants: &mut Vec<Grant>) -> Answer {
    let request = Request::new(limit, permits);
    let request = if max_wait < Duration::MAX { request.within(max_wait) } else { request };
    let keep = |grant: Grant| (grant.waited(), grants.push(grant)).0;
    request.wait().map(keep).into()
}

fn settle(limit: impl Limit, grant: usize, used: u64, grants: &[Grant]) -> Answer {
    if grants[grant].settle(&limit, used) { Answer::Done } else { Answer::Invalid }
}

/// Answers every verb that one `Limiter` has.
pub fn put_to_limiter(call: Call, limiter: &Limiter, grants: &mut Vec<Grant>) -> Answer {
    match call {
        Call::Reserve(n) => Answer::Wait(limiter.reserve(n)),
        Call::SetRate(rate) => limiter.set_rate(rate).into(),
        Call::Reconfigure(policy) => limiter.reconfigure(policy).into(),
        _ => answer!(limiter, call, grants),
    }
}

fn limiter(policy: Policy, clock: ManualClock) -> Player {
    let (mut limiter, mut grants) = (Limiter::with_clock(policy, &clock).unwrap(), Vec::new());
    Box::new(move |call| match call {
        Call::Restart(gap, policy) => {
            let snapshot = limiter.snapshot();
            clock.advance(gap);
            limiter = Limiter::with_clock(policy, &clock).unwrap();
            limiter.restore(&snapshot).into()
        }
        _ => put_to_limiter(call, &limiter, &mut grants),
    })
}

fn erased(policy: Policy, clock: ManualClock) -> Player {
    let limiter = Arc::new(Limiter::with_clock(policy, &clock).unwrap());
    let (erased, mut grants): (Box<dyn Limit>, _) = (Box::new(Arc::clone(&limiter)), Vec::new());
    Box::new(move |call| match call {
        Call::SetRate(_) | Call::Reconfigure(_) => put_to_limiter(call, &limiter, &mut grants),
        _ => answer!(&*erased, call, &mut grants),
    })
}

/// The second member has no limit, except that it is empty for a try in vain.
fn all(policy: Policy, clock: ManualClock) -> Player {
    let unlimited = Bursty::new(Rate::UNLIMITED).into();
    let empty = Bucket::new(Rate::per_day(1), 1).starting_with(0).into();
    let [first, second, empty] =
        [policy, unlimited, empty].map(|it| Limiter::with_clock(it, &clock).unwrap());
    let mut grants = Vec::new();
    Box::new(move |call| match call {
        Call::SetRate(_) | Call::Reconfigure(_) => put_to_limiter(call, &first, &mut grants),
        Call::TryInVain(n) => {
            empty.reset();
            All::new((&first, &empty)).try_acquire(n).into()
        }
        _ => answer!(&All::new((&first, &second)), call, &mut grants),
    })
}

fn bucket(policy: Policy) -> Bucket {
    if let Policy::Bucket(it) = policy { it } else { unreachable!() }
}

/// It gets no reports, so it stays at its lowest rate.
fn adaptive(policy: Policy, clock: ManualClock) -> Player {
    let adaptive = nextfree::Adaptive::with_clock(policy.rate(), policy.rate(), clock).unwrap();
    let mut grants = Vec::new();
    Box::new(move |call| answer!(&adaptive, call, &mut grants))
}

/// The only class of its bucket.
fn class(policy: Policy, clock: ManualClock) -> Player {
    let shares = nextfree::Shares::with_clock(bucket(policy), [3], clock).unwrap();
    Box::new(move |call| match call {
        Call::SetRate(rate) => shares.set_rate(rate).into(),
        Call::Reconfigure(policy) => shares.reconfigure(bucket(policy)).into(),
        _ => answer!(shares.class(0), call, &mut Vec::new()),
    })
}

fn sharded(policy: Policy, clock: ManualClock) -> Player {
    let mut sharded = Sharded::with_clock(bucket(policy), &clock).unwrap();
    let mut grants = Vec::new();
    Box::new(move |call| match call {
        Call::Reserve(n) => Answer::Wait(sharded.reserve(n)),
        Call::SetRate(rate) => sharded.set_rate(rate).into(),
        Call::Reconfigure(policy) => sharded.reconfigure(bucket(policy)).into(),
        Call::Restart(gap, policy) => {
            let snapshot = sharded.snapshot();
            clock.advance(gap);
            sharded = Sharded::with_clock(bucket(policy), &clock).unwrap();
            sharded.restore(&snapshot).into()
        }
        _ => answer!(&sharded, call, &mut grants),
    })
}

#[cfg(feature = "keyed")]
mod keys {
    use nextfree::Keyed;

    use super::Verb::{BackOffTable, PauseTable, Peek, ResumeTable, StopTable, Switch};
    use super::*;

    pub const KEY: Holder = Holder {
        name: "Key",
        build: key,
        adds: &[PauseTable, StopTable, BackOffTable, ResumeTable],
        is_key: true,
        ..LIMITER
    };

    pub const OWN_POLICY: Holder = Holder {
        name: "own policy",
        build: |policy, clock| own_policy(policy, clock, 0),
        lacks: &[Verb::Unlimit],
        adds: &[PauseTable, StopTable, BackOffTable, ResumeTable, Switch, Peek],
        ..KEY
    };

    /// Other plans have all the numbers that a slot has room for. Windows that slide and warm-ups never get one.
    pub const RECORD: Holder = Holder {
        name: "own policy in a record",
        build: |policy, clock| own_policy(policy, clock, 100),
        kinds: &[Kind::Bursty, Kind::Bucket, Kind::Stepped, Kind::Fixed],
        ..OWN_POLICY
    };

    fn put_to_table(call: Call, table: &Keyed<u8>) -> Option<Answer> {
        Some(match call {
            Call::Pause(Scope::Table, duration) => Answer::of(|| table.pause_for(duration)),
            Call::BackOff(Scope::Table, duration) => Answer::of(|| table.back_off(duration)),
            Call::Resume(Scope::Table) => Answer::of(|| table.resume()),
            Call::SetRate(rate) => table.set_rate(rate).into(),
            Call::Reconfigure(policy) => table.reconfigure(policy).into(),
            _ => return None,
        })
    }

    fn key(policy: Policy, clock: ManualClock) -> Player {
        let (table, mut grants) = (Keyed::with_clock(policy, &clock).unwrap(), Vec::new());
        Box::new(move |call| {
            put_to_table(call, &table).unwrap_or_else(|| match call {
                Call::Reserve(n) => Answer::Wait(table.key(&1).reserve(n)),
                _ => answer!(table.key(&1), call, &mut grants),
            })
        })
    }

    fn own_policy(policy: Policy, clock: ManualClock, other_plans: u64) -> Player {
        let table = Arc::new(Keyed::with_clock(policy, &clock).unwrap());
        for capacity in 1..=other_plans {
            table.key(&0).with_policy(Bucket::new(Rate::per_day(7), capacity)).unwrap();
        }
        let (mut key, mut grants) = (table.owned_key(&1), Vec::new());
        Box::new(move |call| {
            let under = |policy| table.owned_key(&1).with_policy(policy).unwrap();
            put_to_table(call, &table).unwrap_or_else(|| match call {
                Call::Reserve(n) => Answer::Wait(key.reserve(n)),
                Call::Reset => {
                    Answer::of(|| std::mem::replace(&mut key, table.owned_key(&1)).reset())
                }
                Call::Peek(policy) => Answer::Count(under(policy).available().into()),
                Call::Switch(policy, n) => {
                    key = policy.map_or_else(|| table.owned_key(&1), under);
                    key.try_acquire(n).into()
                }
                _ => answer!(&key, call, &mut grants),
            })
        })
    }
}
