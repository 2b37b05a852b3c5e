//! The four algorithms behind one set of verbs. None of them knows of pauses.

use nextfree::{Bucket, Bursty, Policy, Rate, WarmingUp, Window};

use super::exact::{Exact, whole};
use super::fixed::Counts;
use super::guava::Smooth;
use super::juju::Tokens;
use super::sliding::Returns;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Bursty,
    WarmingUp,
    Bucket,
    Stepped,
    Fixed,
    Sliding,
}

impl Kind {
    pub const ALL: [Self; 6] =
        [Self::Bursty, Self::WarmingUp, Self::Bucket, Self::Stepped, Self::Fixed, Self::Sliding];

    pub fn of(policy: Policy) -> Self {
        match policy {
            Policy::Bursty(_) => Self::Bursty,
            Policy::WarmingUp(_) => Self::WarmingUp,
            Policy::Bucket(it) if it.is_stepped() => Self::Stepped,
            Policy::Bucket(_) => Self::Bucket,
            Policy::Window(it) if it.is_sliding() => Self::Sliding,
            Policy::Window(_) => Self::Fixed,
            _ => panic!("no model of {policy:?}"),
        }
    }

    pub fn is_window(self) -> bool {
        matches!(self, Self::Fixed | Self::Sliding)
    }

    /// Whether it earns all the time, so that a back-off is more than a pause.
    pub fn is_continuous(self) -> bool {
        matches!(self, Self::Bursty | Self::WarmingUp | Self::Bucket)
    }
}

/// What `set_rate` makes of `policy`.
pub fn with_rate(policy: Policy, rate: Rate) -> Policy {
    match policy {
        Policy::Bursty(old) => {
            let new = Bursty::new(rate).max_burst(old.get_max_burst());
            if old.starts_full() { new.starting_full() } else { new }.into()
        }
        Policy::WarmingUp(old) => {
            WarmingUp::new(rate, old.period()).cold_factor(old.get_cold_factor()).into()
        }
        Policy::Bucket(old) => {
            let new = Bucket::new(rate, old.capacity()).starting_with(old.starting_permits());
            if old.is_stepped() { new.stepped() } else { new }.into()
        }
        Policy::Window(old) if old.is_sliding() => Window::sliding(rate).into(),
        Policy::Window(old) => Window::fixed(rate).offset(old.get_offset()).into(),
        _ => panic!("no model of {policy:?}"),
    }
}

#[derive(Clone, Debug)]
pub enum State {
    Guava(Smooth),
    Juju(Tokens),
    Fixed(Counts),
    Sliding(Returns),
}

/// The permits of one charge, by where a window counts them. Other policies have no places.
pub type Places = Vec<(i128, u64)>;

impl State {
    pub fn new(policy: Policy, now: &Exact) -> Self {
        match policy {
            Policy::Bursty(policy) => Self::Guava(Smooth::bursty(policy, now)),
            Policy::WarmingUp(policy) => Self::Guava(Smooth::warming_up(policy, now)),
            Policy::Bucket(policy) => Self::Juju(Tokens::new(policy, now)),
            Policy::Window(policy) if policy.is_sliding() => Self::Sliding(Returns::new(policy)),
            Policy::Window(policy) => Self::Fixed(Counts::new(policy)),
            _ => panic!("no model of {policy:?}"),
        }
    }

    /// Credits the idle time up to `time`. A window needs no such thing.
    pub fn catch_up(&mut self, time: &Exact) {
        match self {
            Self::Guava(smooth) => smooth.catch_up(time),
            Self::Juju(tokens) => tokens.catch_up(time),
            Self::Fixed(_) | Self::Sliding(_) => {}
        }
    }

    /// When `permits` are due, once it has caught up to `from`. That may be before `from`.
    pub fn due(&self, permits: u64, from: &Exact, lag: &Exact) -> Exact {
        match self {
            Self::Guava(smooth) => smooth.due(lag),
            Self::Juju(tokens) => tokens.due(&whole(permits), lag),
            Self::Fixed(counts) => counts.due(permits, from),
            Self::Sliding(returns) => returns.due(permits, from, lag),
        }
    }

    pub fn full_at(&self, from: &Exact, lag: &Exact) -> Exact {
        match self {
            Self::Guava(smooth) => smooth.full_at(lag),
            Self::Juju(tokens) => tokens.full_at(lag),
            Self::Fixed(counts) => counts.full_at(from),
            Self::Sliding(returns) => returns.full_at(from, lag),
        }
    }

    pub fn balance(&self, at: &Exact, lag: &Exact) -> Exact {
        match self {
            Self::Guava(smooth) => smooth.balance(at, lag),
            Self::Juju(tokens) => tokens.balance(at, lag),
            Self::Fixed(counts) => whole(counts.balance(at)),
            Self::Sliding(returns) => whole(returns.balance(at, lag)),
        }
    }

    /// Books `permits` as if the time were `from`. Only a sliding window has to be told their `due`.
    pub fn take(&mut self, permits: u64, from: &Exact, due: &Exact) -> Places {
        self.catch_up(from);
        match self {
            Self::Guava(smooth) => smooth.take(&whole(permits)),
            Self::Juju(tokens) => tokens.take(&whole(permits)),
            Self::Fixed(counts) => return counts.take(permits, from),
            Self::Sliding(returns) => return returns.take(permits, due),
        }
        vec![(0, permits)]
    }

    /// Charges for `permits` that have been used already.
    pub fn charge(&mut self, permits: u64, now: &Exact) -> Places {
        match self {
            Self::Fixed(counts) => counts.charge(permits, now),
            Self::Sliding(returns) => returns.charge(permits, now),
            _ => self.take(permits, now, now),
        }
    }

    /// Gives back to a window's `place`, or else the newest permits.
    pub fn refund(&mut self, permits: &Exact, place: Option<i128>, now: &Exact) {
        let count = || permits.to_integer().try_into().unwrap();
        match (self, place) {
            (Self::Guava(smooth), _) => smooth.refund(permits, now),
            (Self::Juju(tokens), _) => {
                tokens.catch_up(now);
                tokens.add(permits, now);
            }
            (Self::Fixed(counts), Some(window)) => counts.refund_from(window, count()),
            (Self::Fixed(counts), None) => counts.refund(count()),
            (Self::Sliding(_), Some(entry)) if whole(entry) <= *now => {}
            (Self::Sliding(returns), Some(entry)) => returns.refund_from(entry, count()),
            (Self::Sliding(returns), None) => returns.refund(count()),
        }
    }

    pub fn cap(&mut self, permits: u64, now: &Exact) {
        match self {
            Self::Guava(smooth) => smooth.cap(&whole(permits), now),
            Self::Juju(tokens) => {
                tokens.catch_up(now);
                if tokens.balance(now, &whole(0)).floor() > whole(permits) {
                    tokens.cap(&whole(permits), now);
                }
            }
            Self::Fixed(counts) => counts.cap(permits, now),
            Self::Sliding(returns) => returns.cap(permits, now),
        }
    }

    /// Leaves a continuous policy with one permit at `end`, at most.
    pub fn back_off(&mut self, now: &Exact, end: &Exact) {
        self.catch_up(now);
        match self {
            Self::Guava(smooth) => smooth.hold_until(end),
            Self::Juju(tokens) => tokens.cap(&whole(1), end),
            Self::Fixed(_) | Self::Sliding(_) => unreachable!("a window isn't continuous"),
        }
    }

    /// Moves to `policy` as of the time `at`. At the end of a back-off, a bucket `keeps_balance`.
    pub fn change(&mut self, policy: Policy, at: &Exact, keeps_balance: bool) {
        let mut changed = Self::new(policy, at);
        match (&mut changed, &mut *self) {
            (Self::Guava(new), Self::Guava(old)) => new.inherit(old),
            (Self::Juju(new), Self::Juju(old)) => {
                old.catch_up(at);
                new.inherit(old, keeps_balance);
            }
            (Self::Fixed(new), Self::Fixed(old)) => new.inherit(old),
            (Self::Sliding(new), Self::Sliding(old)) => new.inherit(old),
            _ => panic!("{self:?} can't become {policy:?}"),
        }
        *self = changed;
    }

    /// The permits that it is short of being full. A window's charges have places instead.
    pub fn used(&self, now: &Exact) -> Exact {
        match self {
            Self::Guava(smooth) => smooth.used(now),
            Self::Juju(tokens) => tokens.used(now),
            Self::Fixed(_) | Self::Sliding(_) => whole(0),
        }
    }

    pub fn earned(&self, from: &Exact, to: &Exact) -> Exact {
        match self {
            Self::Guava(smooth) => smooth.earned(from, to),
            Self::Juju(tokens) => tokens.earned(from, to),
            Self::Fixed(_) | Self::Sliding(_) => whole(0),
        }
    }
}
