//! What the layers need of a limit, whatever kind it is.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use crate::Denied;
use crate::account::{Account, booking};
use crate::engine::{Decide, Engine};
use crate::lateness::Lateness;
#[cfg(feature = "tokio")]
use crate::queue::Queue;
use crate::rules::{Rules, State};

/// A limit that [`All`](crate::All) and the [`io`](crate::io) wrappers can charge.
///
/// That is a [`Limiter`](crate::Limiter) or one key of a table, owned, borrowed or in an `Arc` or
/// `Box`. Use `&dyn Member` for a list of mixed kinds. It can't be implemented outside this crate.
pub trait Member: Sync {
    #[doc(hidden)]
    fn handle(&self) -> Handle<'_>;
}

impl<M: Member + ?Sized> Member for &M {
    fn handle(&self) -> Handle<'_> {
        M::handle(self)
    }
}

impl<M: Member + Send + ?Sized> Member for Arc<M> {
    fn handle(&self) -> Handle<'_> {
        M::handle(self)
    }
}

impl<M: Member + ?Sized> Member for Box<M> {
    fn handle(&self) -> Handle<'_> {
        M::handle(self)
    }
}

/// Carries a private trait through a public one. Nothing outside can name it.
#[allow(missing_debug_implementations, unreachable_pub)]
pub struct Handle<'a>(pub(crate) &'a dyn Ledger);

pub(crate) type Change<'a> = &'a dyn Fn(&Rules<'_>, State) -> State;

/// An [`Account`] that can stand behind `dyn`, and the async callers that wait on it.
pub(crate) trait Ledger: Sync {
    fn shared_engine(&self) -> &Engine;

    /// Tells apart the states that share an engine.
    fn tag(&self) -> u64 {
        0
    }

    /// Applies `change` to the state as one atomic step.
    fn apply(&self, change: Change<'_>);

    /// How late its waiters' timers were, if it remembers that from one call to the next.
    fn lateness(&self) -> Option<&Lateness> {
        None
    }

    /// Has the first waiter look again, after anything that may have moved its turn.
    fn wake(&self);

    #[cfg(feature = "tokio")]
    fn has_waiters(&self) -> bool;

    /// Whoever holds it counts as a waiter.
    #[cfg(feature = "tokio")]
    fn queue(&self) -> Arc<Queue>;
}

impl dyn Ledger + '_ {
    /// How a try for `permits` would be refused, if it would be.
    pub(crate) fn refusal(&self, permits: u64) -> Option<Denied> {
        let book = booking(self.engine(), permits, Duration::ZERO);
        (permits > 0).then(|| self.read(|rules, state| book(rules, state).1.err()))?
    }

    pub(crate) fn is(&self, other: &dyn Ledger) -> bool {
        std::ptr::eq(self.shared_engine(), other.shared_engine()) && self.tag() == other.tag()
    }
}

impl Account for dyn Ledger + '_ {
    fn engine(&self) -> &Engine {
        self.shared_engine()
    }

    fn update<T>(&self, decide: impl Decide<T>) -> T {
        // Each attempt overwrites the answer, so the one left is from the attempt that counted.
        let answer = Cell::new(None);
        self.apply(&|rules, state| {
            let (state, this_answer) = decide(rules, state);
            answer.set(Some(this_answer));
            state
        });
        answer.into_inner().expect("`apply` calls its change at least once")
    }
}
