//! The verbs, written once for every policy and every place that a state can live.

use std::sync::Arc;
use std::time::Duration;

use super::cas::Start;
use super::engine::{Decide, Engine};
use crate::algorithm::{Booking, Params, Receipt, Rules, State};
use crate::error::Denied;
use crate::limit::{Limit, LimitId, Order, Outlook, Progress, Status};
use crate::queue::Queue;
use crate::time::Stopwatch;

/// A place that holds one state. That is all that it takes to be a [`Limit`].
pub(crate) trait Stored {
    fn engine(&self) -> &Engine;

    fn identity(&self) -> LimitId;

    /// Applies `decide` to the state as one atomic step.
    fn update_from<T>(&self, start: Start, decide: impl Decide<T>) -> T;

    /// Applies a `change` that gives permits back, unless they could go to somebody else.
    fn credit(&self, change: impl Fn(&Rules<'_>, State) -> State + Copy) {
        self.write(change);
    }

    /// The settings that a charge would be under.
    fn params(&self) -> Params {
        self.engine().params()
    }

    /// See [`Limit::look_at_queue`].
    fn with_queue(&self, look: &mut dyn FnMut(&Queue));

    /// See [`Limit::join_queue`].
    fn shared_queue(&self) -> Arc<Queue>;

    /// See [`Limit::left_queue`].
    fn release_queue(&self) {}

    #[inline(always)]
    fn update<T>(&self, decide: impl Decide<T>) -> T {
        self.update_from(Start::Fresh, decide)
    }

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
    #[cold]
    #[inline(never)]
    fn try_again(&self, start: Start, permits: u64) -> Result<(), Denied> {
        self.update_from(start, trying(permits))
    }

    fn take_up_to(&self, permits: u64) -> u64 {
        self.update(move |rules, state| {
            match rules.available(state).clamp(0, permits.into()) as u64 {
                0 => (state, 0),
                taken => (rules.book(state, taken).state, taken),
            }
        })
    }

    fn cap(&self, permits: u64) {
        self.write(move |rules, state| rules.cap_available(state, permits));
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
        match permits {
            0 => Ok(()),
            // Not `read`: a key moves to the caller's policy, so that the refusal's wait is true.
            _ => self.update(move |rules, state| (state, trying(permits)(rules, state).1)),
        }
    }

    #[inline]
    fn take(&self, order: Order) -> Result<Receipt, Denied> {
        let Order { permits, max_wait, as_of, during_pause } = order;
        if permits == 0 {
            return Ok(Receipt::at_hand(0));
        }
        self.update(move |rules, old| {
            let then = as_of.map_or(*rules, |age| rules.at_age(age));
            let receipt = Receipt::new(&then, old, permits, rules.now);
            let Booking { state, due } = receipt.booking();
            let may_wait = !max_wait.is_zero() && (during_pause || !rules.is_paused());
            match due <= rules.now || may_wait && receipt.wait() <= max_wait {
                true => (state, Ok(receipt)),
                false => (old, Err(rules.refusal(permits, due, max_wait))),
            }
        })
    }

    fn give_back(&self, receipt: Receipt, unused: u64) {
        if unused > 0 {
            self.credit(move |rules, state| receipt.given_back(rules, state, unused));
            self.wake();
        }
    }

    fn refund(&self, permits: u64) {
        self.credit(move |rules, state| rules.refund(state, permits));
        self.wake();
    }

    fn status(&self) -> Status {
        self.read(|rules, state| {
            let available = rules.available(state).clamp(i64::MIN.into(), i64::MAX.into());
            let full_in = rules.wait_until(rules.full_at(state));
            Status::new(rules.params.burst(), available as i64, full_in)
        })
    }

    fn wait_behind(&self, ahead: u64, permits: u64) -> Duration {
        self.read(move |rules, state| match (ahead, permits) {
            (_, 0) => Duration::ZERO,
            (0, _) => rules.wait_until(rules.book(state, permits).due),
            _ => rules.wait_until(rules.book(rules.book(state, ahead).state, permits).due),
        })
    }

    fn outlook(&self, permits: u64, as_of: Option<Duration>) -> Outlook {
        self.update(move |rules, state| {
            let (params, scale) = (rules.params, rules.params.scale);
            let then = as_of.map_or(*rules, |age| rules.at_age(age));
            let ready = then.book(state, permits.min(params.capacity)).due;
            let outlook = Outlook {
                progress: progress(rules, ready),
                exceeds_capacity: permits > params.capacity,
                total_wait: rules.wait_until(then.book(state, permits).due),
                time_to_earn: scale.span(params.cost(permits)),
                settings: params.mask,
            };
            (state, outlook)
        })
    }

    fn follow(&self, receipt: &mut Receipt) -> (Progress, bool) {
        let booked = *receipt;
        let answer;
        (*receipt, answer) = self.update(move |rules, state| {
            let receipt = booked.updated(rules, state);
            let due = receipt.due(rules);
            let answer = (progress(rules, due), receipt.is_last(rules, state));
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

fn progress(rules: &Rules<'_>, due: u64) -> Progress {
    Progress {
        wait: rules.wait_until(due),
        due: rules.params.scale.age(due.max(rules.now)),
        paused: rules.is_paused(),
        stopped: rules.is_stopped(),
    }
}
