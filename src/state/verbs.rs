//! The verbs, written once for every policy and every place that a state can live.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use super::engine::{Decide, Engine};
use super::log::{UnlessSealed, WithRules};
use super::sliding::Sliding;
use crate::algorithm::{Booking, LogView, Params, Receipt, Rules, State};
use crate::error::Denied;
use crate::limit::{Limit, LimitId, Order, Outlook, Progress, Status};
use crate::policy::Algorithm;
use crate::queue::Queue;
use crate::time::{Stopwatch, Ticks};

/// What a call is going to do, which matters to a table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// Moves a key to the call's policy, even if it is refused.
    Charge,
    /// Answers as if it had, and changes nothing.
    Query,
    /// Only for a key that has a place. On an overflow limit it could forgive another key's charge.
    Forgive,
    /// Charges a key under whatever policy it has.
    Lower,
    /// Never for an overflow limit, as sharing a pause would hold up others.
    Pause,
}

/// A place that holds one state. That is all that it takes to be a [`Limit`].
pub(crate) trait Stored {
    /// Where a sliding window's log gets its settings.
    type Source<'a>: WithRules;

    fn engine(&self) -> &Engine;

    fn identity(&self) -> LimitId;

    /// Applies `decide` to the state as one atomic step.
    fn update<T>(&self, decide: impl Decide<T>) -> T;

    /// Applies a `change` that gives permits back, unless they could go to somebody else.
    fn credit(&self, change: impl Fn(&Rules<'_>, State) -> State + Copy) {
        if self.engine().is_held_by_past_pause() {
            self.engine().settings().drop_past_pause(|| self.visit_state());
        }
        self.write(change);
    }

    /// Applies a `change` that takes permits away, and isn't a use of them.
    fn lower(&self, change: impl Fn(&Rules<'_>, State) -> State + Copy) {
        self.write(change);
    }

    /// The settings that a charge would be under.
    fn params(&self) -> Params {
        self.engine().params()
    }

    /// Runs `verb` on a sliding window's log. `None` if there is none to give permits back to.
    fn on_log<T>(
        &self,
        access: Access,
        verb: impl Fn(Sliding<'_, Self::Source<'_>>) -> UnlessSealed<T>,
    ) -> Option<T>;

    /// The answer of `verb`, if this is a sliding window.
    #[inline(always)]
    fn if_sliding<T>(
        &self,
        access: Access,
        verb: impl Fn(Sliding<'_, Self::Source<'_>>) -> UnlessSealed<T>,
    ) -> Option<T> {
        (self.engine().algorithm == Algorithm::SlidingWindow).then(|| self.on_log(access, verb))?
    }

    /// See [`Limit::look_at_queue`].
    fn with_queue(&self, look: &mut dyn FnMut(&Queue));

    /// See [`Limit::join_queue`].
    fn shared_queue(&self) -> Arc<Queue>;

    /// See [`Limit::left_queue`].
    fn release_queue(&self) {}

    fn read<T>(&self, look: impl Fn(&Rules<'_>, State) -> T + Copy) -> T {
        self.update(move |rules, state| (state, look(rules, state)))
    }

    fn write(&self, change: impl Fn(&Rules<'_>, State) -> State + Copy) {
        self.update(move |rules, state| (change(rules, state), ()));
    }

    /// Converts the state, if it is still counted in the settings before the last change.
    fn visit_state(&self) {
        self.read(|_, _| ());
    }

    /// A try that [`Engine::try_acquire`] couldn't finish.
    #[inline(never)]
    fn try_again(&self, permits: u64) -> Result<(), Denied> {
        self.if_sliding(Access::Charge, |it| it.try_acquire(permits))
            .unwrap_or_else(|| self.update(trying(permits)))
    }

    fn take_up_to(&self, permits: u64) -> u64 {
        let count = move |view: &LogView<'_>| permits.min(view.available().max(0).unsigned_abs());
        if let Some(taken) = self.if_sliding(Access::Charge, |it| it.take_some(count)) {
            return taken;
        }
        self.update(move |rules, state| {
            match rules.available(state).clamp(0, permits.into()) as u64 {
                0 => (state, 0),
                taken => (rules.book(state, taken).state, taken),
            }
        })
    }

    fn cap(&self, permits: u64) {
        let excess = move |view: &LogView<'_>| view.excess_over(permits);
        if self.if_sliding(Access::Lower, |it| it.take_some(excess)).is_none() {
            self.lower(move |rules, state| rules.cap_available(state, permits));
        }
    }
}

/// A try for `permits`, at least one.
#[inline(always)]
pub(crate) fn trying(permits: u64) -> impl Decide<Result<(), Denied>> {
    #[inline(always)]
    move |rules: &Rules<'_>, old: State| match rules.book(old, permits) {
        Booking { state, due } if due <= rules.now => (state, Ok(())),
        Booking { due, .. } => (old, Err(rules.refusal(permits, due, Duration::ZERO))),
    }
}

impl<S: Stored> Limit for S {
    fn id(&self) -> LimitId {
        self.identity()
    }

    fn check(&self, permits: u64) -> Result<(), Denied> {
        if permits == 0 {
            return Ok(());
        }
        // Not a query: a key moves to the caller's policy, so that the refusal's wait is true.
        self.if_sliding(Access::Charge, |it| it.check(permits)).unwrap_or_else(|| {
            self.update(move |rules, state| (state, trying(permits)(rules, state).1))
        })
    }

    #[inline]
    fn take(&self, order: Order) -> Result<Receipt, Denied> {
        if order.permits == 0 {
            return Ok(Receipt::at_hand(0));
        }
        if let Some(answer) = self.if_sliding(Access::Charge, |it| it.take(order)) {
            return answer;
        }
        self.update(move |rules, old| {
            let receipt = Receipt::new(&rules.as_of(order.as_of), old, order.permits, rules.now);
            match receipt.booking() {
                Booking { state, due } if order.accepts(rules, due) => (state, Ok(receipt)),
                Booking { due, .. } => {
                    (old, Err(rules.refusal(order.permits, due, order.max_wait)))
                }
            }
        })
    }

    fn give_back(&self, receipt: Receipt, unused: u64) {
        match self.engine().algorithm {
            _ if unused == 0 => return,
            Algorithm::SlidingWindow => return self.refund_from(unused, receipt.due_age()),
            _ => self.credit(move |rules, state| receipt.given_back(rules, state, unused)),
        }
        self.wake();
    }

    fn refund(&self, permits: u64) {
        match self.engine().algorithm {
            Algorithm::SlidingWindow => {
                let left = Cell::new(permits);
                self.on_log(Access::Forgive, |it| it.refund(&left));
            }
            _ => self.credit(move |rules, state| rules.refund(state, permits)),
        }
        self.wake();
    }

    fn refund_from(&self, permits: u64, due: Duration) {
        match self.engine().algorithm {
            Algorithm::SlidingWindow => {
                _ = self.on_log(Access::Forgive, |it| it.refund_from(permits, due))
            }
            _ => self.credit(move |rules, state| rules.refund_from(state, permits, due)),
        }
        self.wake();
    }

    #[inline]
    fn is_too_large(&self, permits: u64) -> bool {
        self.engine().algorithm.is_window() && permits > self.largest_try()
    }

    fn status(&self) -> Status {
        if let Some(status) = self.if_sliding(Access::Query, |it| it.status()) {
            return status;
        }
        self.read(|rules, state| {
            let available = rules.available(state).clamp(i64::MIN.into(), i64::MAX.into());
            let full_in = rules.wait_until(rules.full_at(state));
            Status::new(rules.params.burst(), available as i64, full_in)
        })
    }

    fn wait_behind(&self, ahead: u64, permits: u64) -> Duration {
        if permits == 0 {
            return Duration::ZERO;
        }
        self.if_sliding(Access::Query, |it| it.wait_behind(ahead, permits)).unwrap_or_else(|| {
            self.read(move |rules, state| rules.wait_until(rules.due_behind(state, ahead, permits)))
        })
    }

    fn outlook(&self, permits: u64, as_of: Option<Duration>) -> Outlook {
        self.if_sliding(Access::Charge, |it| it.outlook(permits)).unwrap_or_else(|| {
            self.update(move |rules, state| {
                (state, Outlook::new(rules, permits, |it| rules.as_of(as_of).book(state, it).due))
            })
        })
    }

    fn follow(&self, receipt: &mut Receipt) -> (Progress, bool) {
        let booked = *receipt;
        if let Some(answer) = self.if_sliding(Access::Query, |it| Some(it.follow(booked))) {
            return answer;
        }
        let answer;
        (*receipt, answer) = self.update(move |rules, state| {
            let receipt = booked.updated(rules, state);
            let (due, lapsed) = (receipt.due(rules), receipt.has_lapsed(rules));
            let answer =
                (Progress { lapsed, ..progress(rules, due) }, receipt.is_last(rules, state));
            (if due <= rules.now { receipt.used(rules, state) } else { state }, (receipt, answer))
        });
        answer
    }

    fn earned_in(&self, span: Duration) -> u64 {
        let params = self.params();
        params.earned_in(params.scale.ticks(span))
    }

    fn largest_try(&self) -> u64 {
        self.params().capacity
    }

    fn stopwatch(&self) -> &Stopwatch {
        &self.engine().stopwatch
    }

    #[inline]
    fn look_at_queue(&self, look: &mut dyn FnMut(&Queue)) {
        self.with_queue(look);
    }

    fn join_queue(&self) -> Arc<Queue> {
        self.shared_queue()
    }

    fn left_queue(&self) {
        self.release_queue();
    }
}

impl Order {
    /// Whether permits that are `due` then are good enough.
    #[inline]
    pub(super) fn accepts(&self, rules: &Rules<'_>, due: Ticks) -> bool {
        let may_wait = !self.max_wait.is_zero() && (self.during_pause || !rules.is_paused());
        due <= rules.now || may_wait && rules.wait_until(due) <= self.max_wait
    }
}

impl Outlook {
    /// `due` says when so many permits would be.
    pub(super) fn new(rules: &Rules<'_>, permits: u64, due: impl Fn(u64) -> Ticks) -> Self {
        let params = rules.params;
        Self {
            progress: progress(rules, due(permits.min(params.capacity))),
            exceeds_capacity: permits > params.capacity,
            total_wait: rules.wait_until(due(permits)),
            time_to_earn: params.scale.span(params.cost(permits)),
            settings: params.mask,
        }
    }
}

pub(super) fn progress(rules: &Rules<'_>, due: Ticks) -> Progress {
    Progress {
        wait: rules.wait_until(due),
        due: rules.params.scale.age(due.max(rules.now)),
        paused: rules.is_paused(),
        stopped: rules.is_stopped(),
        lapsed: false,
    }
}
