//! The policies, as pure functions of a state and an instant.
//!
//! Guava keeps a next free ticket and stored permits; juju keeps a balance and the time of the
//! last refill. Either pair is one instant, the *ticket*: the time by which everything granted so
//! far has been earned. A ticket in the past is a balance, and one in the future is a debt.
//!
//! ```text
//! start = max(ticket, now - window)    idle time beyond the burst is forgotten
//! end   = start + permits * interval   the new ticket
//! due   = start                        Bursty, WarmingUp: the next caller pays
//!         end                          Bucket: the caller pays
//!         end, rounded up to a step    stepped Bucket, where `now` is rounded down
//! ```

use crate::terms::Terms;
use crate::unit::{BIRTH, Ticks, Unit};
use crate::warmup::{COLD, Coolness, Curve};
use crate::{Policy, Rate};

/// Everything that taking permits changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct State {
    pub(crate) ticket: Ticks,
    /// Zero for all policies but `WarmingUp`, so that they fit in 64 bits.
    pub(crate) coolness: Coolness,
}

impl State {
    #[inline(always)]
    pub(crate) fn at(ticket: Ticks) -> Self {
        Self { ticket, coolness: 0 }
    }
}

/// The settings that can't change live.
#[derive(Clone, Debug)]
pub(crate) enum Shape {
    Bursty,
    Bucket,
    Stepped(Step),
    WarmingUp(Box<Curve>),
}

impl Shape {
    pub(crate) fn new(policy: Policy, unit: Unit) -> Self {
        match policy {
            Policy::Bursty(_) => Self::Bursty,
            Policy::WarmingUp(warming) => Self::WarmingUp(Box::new(Curve::new(warming, unit))),
            Policy::Bucket(bucket) if bucket.is_stepped() => {
                Self::Stepped(Step(unit.span(bucket.rate().period()).whole()))
            }
            Policy::Bucket(_) => Self::Bucket,
        }
    }

    /// The earliest ticket from which no permit falls due before `resume`.
    pub(crate) fn earliest_ticket(&self, resume: Ticks, terms: &Terms) -> Ticks {
        match self {
            Self::Bursty | Self::WarmingUp(_) => resume,
            Self::Bucket => resume.saturating_sub(terms.cost(1)),
            // The last step before `resume`, which as a clock reading may be two ticks ahead.
            Self::Stepped(step) if resume > BIRTH => step.at_or_before(resume - 3),
            Self::Stepped(step) => resume.saturating_sub(step.0),
        }
    }
}

/// The time between a stepped bucket's refills, which count from its birth.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Step(Ticks);

impl Step {
    #[inline]
    fn at_or_before(self, instant: Ticks) -> Ticks {
        instant - (instant - BIRTH).checked_rem(self.0).unwrap_or(0)
    }

    #[cfg(feature = "redis")]
    pub(crate) fn round_down(self, span: Ticks) -> Ticks {
        span - span.checked_rem(self.0).unwrap_or(0)
    }

    #[inline]
    fn round_up(self, span: Ticks) -> Ticks {
        span.checked_next_multiple_of(self.0).unwrap_or(Ticks::MAX)
    }
}

/// What a request would do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Booking {
    pub(crate) state: State,
    /// When the caller may go ahead.
    pub(crate) due: Ticks,
}

/// A limiter's settings at one instant.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rules<'a> {
    pub(crate) shape: &'a Shape,
    pub(crate) terms: Terms,
    pub(crate) now: Ticks,
}

impl Rules<'_> {
    /// The instant up to which permits have been earned.
    #[inline(always)]
    pub(crate) fn refilled(&self) -> Ticks {
        match self.shape {
            Shape::Stepped(step) => step.at_or_before(self.now),
            _ => self.now,
        }
    }

    /// Where the next booking begins. The clock comes in last, as it is the slowest to arrive.
    #[inline(always)]
    fn start(&self, ticket: Ticks, refilled: Ticks) -> Ticks {
        ticket.max(self.terms.earliest).max(refilled - self.terms.window)
    }

    /// The ticket of a limiter that is as full as it may be.
    fn fullest(&self, refilled: Ticks) -> Ticks {
        self.start(0, refilled)
    }

    #[inline(always)]
    pub(crate) fn book(&self, state: State, permits: u64) -> Booking {
        let refilled = self.refilled();
        let start = self.start(state.ticket, refilled);
        if self.terms.is_unlimited() {
            rarely();
            return Booking { state, due: start };
        }
        let end = start.saturating_add(self.terms.cost(permits));
        let (state, due) = match self.shape {
            Shape::Bursty => (State::at(end), start),
            Shape::Bucket => (State::at(end), end),
            Shape::Stepped(step) => {
                let steps = step.round_up(end.saturating_sub(refilled));
                (State::at(end), refilled.saturating_add(steps))
            }
            Shape::WarmingUp(curve) => {
                let cooled = self.cooled(curve, state);
                let (coolness, surcharge) = curve.take(cooled, permits, &self.terms);
                let ticket = end.saturating_add(surcharge);
                (State { ticket, coolness }, start)
            }
        };
        Booking { state, due }
    }

    #[inline]
    fn cooled(&self, curve: &Curve, state: State) -> Coolness {
        curve.after_idling(state.coolness, self.now.saturating_sub(state.ticket))
    }

    /// Whether a full limiter would ever grant `permits` to a caller who waits at most `patience`.
    #[inline(always)]
    pub(crate) fn could_grant(&self, permits: u64, patience: Ticks) -> bool {
        let shortfall = self.terms.cost(permits).saturating_sub(self.terms.window);
        match self.shape {
            Shape::Bursty | Shape::WarmingUp(_) => true,
            Shape::Bucket => shortfall <= patience,
            Shape::Stepped(step) => shortfall <= step.round_up(patience),
        }
    }

    /// How many single permits can be had now; below zero in debt.
    pub(crate) fn available(&self, state: State) -> i128 {
        let refilled = self.refilled();
        let start = self.start(state.ticket, refilled);
        if self.terms.is_unlimited() {
            return if start <= refilled { i128::MAX } else { 0 };
        }
        let balance = match refilled.checked_sub(start) {
            Some(saved) => self.terms.earned_in(saved).min(self.terms.capacity).into(),
            None => -1 - i128::from(self.terms.earned_in(start - refilled - 1)),
        };
        match self.shape {
            Shape::Bucket | Shape::Stepped(_) => balance,
            // One more is granted on credit.
            Shape::Bursty | Shape::WarmingUp(_) => balance + 1,
        }
    }

    pub(crate) fn refund(&self, state: State, permits: u64) -> State {
        let refunded = state.ticket.saturating_sub(self.terms.worth(permits));
        let ticket = refunded.max(self.fullest(self.refilled()).min(state.ticket));
        State { ticket, ..state }
    }

    /// The most permits that are ever at hand without going into debt, and at least one.
    #[cfg(any(feature = "tower", feature = "redis"))]
    pub(crate) fn burst(&self) -> u64 {
        self.terms.earned_in(self.terms.window).clamp(1, self.terms.capacity)
    }

    /// When the whole burst is there again.
    #[cfg(any(feature = "tower", feature = "redis"))]
    pub(crate) fn full_at(&self, state: State) -> Ticks {
        match self.shape {
            Shape::Bucket | Shape::Stepped(_) => self.book(state, self.terms.capacity).due,
            Shape::Bursty | Shape::WarmingUp(_) => state.ticket.saturating_add(self.terms.window),
        }
    }

    /// Whether `state` can't be told from one that has been idle for ever.
    #[cfg(feature = "keyed")]
    pub(crate) fn is_at_rest(&self, state: State) -> bool {
        state.ticket <= self.fullest(self.refilled())
            && match self.shape {
                Shape::WarmingUp(curve) => self.cooled(curve, state) == COLD,
                _ => true,
            }
    }

    /// The state in which `policy` starts, now.
    pub(crate) fn starting_state(&self, policy: Policy) -> State {
        let saved = match policy {
            // Idle for as long as any burst can be, so it is full at whatever rate comes.
            _ if policy.rate() == Rate::UNLIMITED => return State::at(0),
            Policy::Bursty(bursty) if bursty.starts_full() => self.terms.window,
            Policy::Bursty(_) => 0,
            Policy::Bucket(bucket) => self.terms.cost(bucket.starting_permits()),
            Policy::WarmingUp(_) => {
                let (ticket, coolness) = (self.now, COLD);
                return State { ticket, coolness };
            }
        };
        State::at(self.refilled() - saved)
    }

    /// The state once a pause has begun. `WarmingUp` skips it, so that it doesn't count as idling.
    pub(crate) fn paused(&self, state: State) -> State {
        match self.shape {
            Shape::WarmingUp(curve) => State {
                ticket: self.start(state.ticket, self.now),
                coolness: self.cooled(curve, state),
            },
            _ => state,
        }
    }

    /// The state in which to change settings. `WarmingUp` is warm after having had no limit.
    pub(crate) fn before_change(&self, state: State) -> State {
        match self.shape {
            Shape::WarmingUp(_) if self.terms.is_unlimited() => {
                State::at(state.ticket.max(self.now))
            }
            _ => state,
        }
    }
}

/// Has the compiler branch around the caller's block, rather than blend it into the hot path.
#[cold]
#[inline]
fn rarely() {}
