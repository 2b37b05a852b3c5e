//! Taking, querying and refunding permits.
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
//!
//! A fixed window is a stepped bucket that holds one step, and never splits a request between two.

use std::time::Duration;

use super::params::Params;
use super::warmup::Coolness;
use crate::error::Denied;
use crate::policy::Algorithm::{self, Bucket, Bursty, FixedWindow, WarmingUp};
use crate::time::{NEVER, Reading, Ticks};

/// Everything that taking permits changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct State {
    pub(crate) ticket: Ticks,
    /// Zero for all policies but `WarmingUp`, so that they fit in 64 bits.
    pub(crate) coolness: Coolness,
}

impl State {
    #[inline(always)]
    pub(crate) const fn at(ticket: Ticks) -> Self {
        Self { ticket, coolness: 0 }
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
    pub(crate) algorithm: Algorithm,
    pub(crate) params: &'a Params,
    pub(crate) now: Ticks,
}

impl<'a> Rules<'a> {
    #[inline]
    pub(crate) fn at_reading(algorithm: Algorithm, params: &'a Params, reading: Reading) -> Self {
        Self { algorithm, params, now: params.instant(reading) }
    }

    /// How old the limiter is.
    pub(crate) fn age(&self) -> Duration {
        self.params.scale.age(self.now)
    }

    /// The same settings when the limiter is `age` old.
    pub(crate) fn at_age(&self, age: Duration) -> Self {
        Self { now: self.params.scale.instant(age).min(NEVER - 1), ..*self }
    }

    /// The settings as of `age`, if one is given. A window's bound is strict, so it can't go back.
    pub(crate) fn as_of(&self, age: Option<Duration>) -> Self {
        let then = age.map(|age| self.at_age(age));
        then.filter(|then| then.now > self.now || !self.algorithm.is_window()).unwrap_or(*self)
    }

    pub(crate) fn pause_left(&self) -> Duration {
        self.wait_until(self.params.resume)
    }

    /// How long from now until `instant`.
    pub(crate) fn wait_until(&self, instant: Ticks) -> Duration {
        self.params.scale.wait(self.now, instant)
    }

    /// The instant up to which permits have been earned.
    #[inline(always)]
    pub(super) fn refilled(&self) -> Ticks {
        if self.algorithm.has_steps() { self.params.step_at_or_before(self.now) } else { self.now }
    }

    /// Whether a clock reading that is a microsecond old could refuse a caller who has plenty: the
    /// whole burst is that short, or another thread may have seen the next step already.
    #[inline(always)]
    pub(crate) fn needs_ordered_clock(&self) -> bool {
        /// From one microsecond to two.
        const STALEST_READING: Ticks = 1 << 13;
        match self.algorithm.has_steps() {
            true => self.params.step - (self.now - self.refilled()) < STALEST_READING,
            false => self.params.window.max(self.params.cost(1)) < STALEST_READING,
        }
    }

    /// Where the next booking begins. The clock comes in last, as it is the slowest to arrive.
    #[inline(always)]
    pub(super) fn start(&self, ticket: Ticks, refilled: Ticks) -> Ticks {
        let (held, fullest) = (ticket.max(self.params.earliest), refilled - self.params.window);
        if !self.algorithm.has_steps() {
            return held.max(fullest);
        } else if held < fullest {
            // Once a step at most, so the swap needn't wait for the rounding of the time.
            rarely();
            return fullest;
        }
        held
    }

    #[inline(always)]
    pub(crate) fn book(&self, state: State, permits: u64) -> Booking {
        let refilled = self.refilled();
        let start = self.start(state.ticket, refilled);
        if self.params.is_unlimited() {
            rarely();
            return Booking { state, due: start };
        }
        let start = match self.algorithm {
            FixedWindow if permits > 1 => self.start_in_one_window(start, permits, refilled),
            _ => start,
        };
        let end = saturating_end(start, self.params.cost(permits));
        let state = match self.algorithm {
            WarmingUp => {
                let (curve, cooled) = (&self.params.curve, self.cooled(state));
                let (coolness, surcharge) = curve.take(cooled, permits, self.params);
                State { ticket: saturating_end(end, surcharge.min(NEVER)), coolness }
            }
            _ => State::at(end),
        };
        Booking { state, due: self.due(start, end, refilled) }
    }

    /// Whether [`due_at`](Self::due_at) is now, which for steps is quicker to tell than when it is.
    #[inline(always)]
    pub(crate) fn is_due(&self, state: State, permits: u64) -> bool {
        if self.algorithm.has_steps() && permits == 1 {
            let end = state.ticket.max(self.params.earliest) + self.params.cost(1);
            return end <= self.refilled() && !self.is_paused();
        }
        self.due_at(state, permits) <= self.now
    }

    /// The `due` of [`book`](Self::book), which a warm-up's curve has no part in.
    #[inline(always)]
    pub(crate) fn due_at(&self, state: State, permits: u64) -> Ticks {
        match self.algorithm {
            WarmingUp => self.start(state.ticket, self.now),
            _ => self.book(state, permits).due,
        }
    }

    /// The soonest that `permits` can fall due after others have taken `ahead`, in any pieces.
    pub(crate) fn due_behind(&self, state: State, ahead: u64, permits: u64) -> Ticks {
        let behind = match (ahead, self.algorithm) {
            (0, _) => state,
            (_, FixedWindow) => State::at(saturating_end(
                self.start(state.ticket, self.refilled()),
                self.params.cost(ahead),
            )),
            _ => self.book(state, ahead).state,
        };
        self.book(behind, permits).due
    }

    /// `start`, or the next window's if `permits` don't fit in what is left of this one.
    fn start_in_one_window(&self, start: Ticks, permits: u64, refilled: Ticks) -> Ticks {
        let current = refilled - self.params.window;
        let next = current.saturating_add(self.params.whole_steps(start - current)).min(NEVER);
        if self.params.cost(permits) > next - start { next } else { start }
    }

    /// When the permits that are earned from `start` to `end` may be used.
    #[inline(always)]
    pub(super) fn due(&self, start: Ticks, end: Ticks, refilled: Ticks) -> Ticks {
        match self.algorithm {
            Bursty | WarmingUp => start,
            Bucket => end,
            _ if end <= refilled => refilled.max(self.params.resume),
            _ => {
                let step = refilled.saturating_add(self.params.whole_steps(end - refilled));
                step.max(self.params.resume).min(NEVER)
            }
        }
    }

    #[inline]
    pub(super) fn cooled(&self, state: State) -> Coolness {
        self.params.curve.after_idling(state.coolness, self.now.saturating_sub(state.ticket))
    }

    /// The refusal of `permits` that are `due` later than a caller's `max_wait` allows.
    #[inline(always)]
    pub(crate) fn refusal(&self, permits: u64, due: Ticks, max_wait: Duration) -> Denied {
        if !self.could_grant(permits, max_wait) {
            Denied::NEVER
        } else if max_wait.is_zero() {
            Denied::until(self.now, due, self.params.scale)
        } else {
            Denied::after(self.wait_until(due).saturating_sub(max_wait))
        }
    }

    /// Whether a full limiter would ever grant `permits` to a caller who waits at most `max_wait`.
    #[inline(always)]
    pub(crate) fn could_grant(&self, permits: u64, max_wait: Duration) -> bool {
        let patience = if max_wait.is_zero() { 0 } else { self.params.scale.ticks(max_wait) };
        let shortfall = self.params.cost(permits).saturating_sub(self.params.window);
        match self.algorithm {
            Bursty | WarmingUp => true,
            Bucket => shortfall <= patience,
            _ if self.algorithm.is_window() => {
                permits == 1 || permits <= self.params.capacity || max_wait == Duration::MAX
            }
            _ => shortfall == 0 || shortfall <= self.params.whole_steps(patience),
        }
    }

    /// How many single permits can be had now; below zero in debt.
    pub(crate) fn available(&self, state: State) -> i128 {
        let refilled = self.refilled();
        let start = self.start(state.ticket, refilled);
        if self.params.is_unlimited() {
            return if start <= refilled { i128::MAX } else { 0 };
        }
        let balance = match refilled.checked_sub(start) {
            Some(saved) => self.params.earned_in(saved).min(self.params.capacity).into(),
            None => -1 - i128::from(self.params.earned_in(start - refilled - 1)),
        };
        match self.algorithm {
            // One more is granted on credit.
            Bursty | WarmingUp => balance + 1,
            Bucket => balance,
            _ if self.is_stopped() => 0,
            _ if self.is_paused() => balance.min(0),
            _ => balance,
        }
    }

    /// When the whole burst is there again.
    pub(crate) fn full_at(&self, state: State) -> Ticks {
        match self.algorithm {
            _ if !self.algorithm.grants_on_credit() => self.book(state, self.params.capacity).due,
            _ if self.params.is_unlimited() => self.start(state.ticket, self.now),
            _ => self.start(state.ticket, self.now) + self.params.window,
        }
    }

    pub(crate) fn refund(&self, state: State, permits: u64) -> State {
        // A pause bounds every booking anyway. But a warm-up would count it as idle time.
        let pause = if self.algorithm == WarmingUp { self.params.earliest } else { 0 };
        let fullest = (self.refilled() - self.params.window).max(pause);
        let refunded = state.ticket.saturating_sub(self.params.worth(permits));
        State { ticket: refunded.max(fullest.min(state.ticket)), ..state }
    }

    /// [`refund`](Self::refund), for permits that fell due at the age `due`.
    ///
    /// A fixed window takes them back only while its newest permits are in the same window.
    pub(crate) fn refund_from(&self, state: State, permits: u64, due: Duration) -> State {
        if self.algorithm != FixedWindow {
            return self.refund(state, permits);
        }
        let window_end = self.at_age(due).refilled();
        match window_end >= self.refilled() && state.ticket <= window_end {
            true => State::at(
                self.refund(state, permits)
                    .ticket
                    .max(state.ticket.min(window_end - self.params.window)),
            ),
            false => state,
        }
    }

    /// The state with at most `permits` available, once any pause is over.
    pub(crate) fn cap_available(&self, state: State, permits: u64) -> State {
        let unpaused = Rules { params: &self.params.unpaused(), ..*self };
        let rules = if self.is_paused() { unpaused } else { *self };
        if self.params.is_unlimited() || rules.available(state) <= permits.into() {
            return state;
        }
        let on_credit = self.algorithm.grants_on_credit();
        let ticket = match permits.checked_sub(on_credit.into()) {
            Some(saved) => self.refilled().saturating_sub(self.params.cost(saved)),
            None => saturating_end(self.now, self.params.cost(1)),
        };
        let coolness = if self.algorithm == WarmingUp { self.cooled(state) } else { 0 };
        State { ticket: ticket.max(state.ticket), coolness }
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.now < self.params.resume
    }

    /// Whether it is paused with no end.
    pub(crate) fn is_stopped(&self) -> bool {
        self.params.resume == NEVER
    }

    #[inline]
    pub(crate) fn is_full(&self, state: State) -> bool {
        state.ticket <= self.start(0, self.refilled())
    }

    /// The state of a new limiter that starts with `saved` idle time.
    pub(crate) fn starting_state(&self, saved: Ticks) -> State {
        match self.params.is_unlimited() {
            // Idle for as long as any burst can be, so it is full at whatever rate comes.
            true => State::at(0),
            false => self.made_cold(State::at(self.refilled().saturating_sub(saved))),
        }
    }
}

/// The sum of two values of at most [`NEVER`], which can't overflow, saturated there.
#[inline(always)]
pub(super) fn saturating_end(start: Ticks, cost: Ticks) -> Ticks {
    let end = start + cost;
    if end > NEVER {
        rarely();
        return NEVER;
    }
    end
}

/// Has the compiler branch around the caller's block, rather than blend it into the hot path.
#[cold]
#[inline]
fn rarely() {}
