//! Where a state lives. That is all that it takes to be an [`Account`](crate::account::Account).

use std::sync::Arc;

use super::flavor::Flavor;
use super::ledger::Ledger;
use super::sliding::{Sliding, UnlessSealed, WithRules};
use crate::account::{AccountId, Command};
use crate::packed::{Attempt, Params, Rules, State};
use crate::policy::Algorithm;
use crate::queue::Queue;
use crate::time::{SharedReading, Stopwatch};

/// What a call is going to do to a state.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// Takes permits that are at hand, which needs no notes. It moves a key to the call's policy,
    /// even if it is refused.
    Try,
    /// The same, for permits that may be due later.
    Book,
    /// Answers as if a key had moved, and changes nothing.
    Query,
    /// Gives permits back to a key under whatever policy it has.
    Forgive,
    /// Charges a key under whatever policy it has.
    Lower,
}

/// A pure function that changes a ledger and gives an answer. It runs again after each lost race.
pub(crate) trait Decide<T>: Fn(&Rules<'_>, &mut Ledger) -> T + Copy {}

impl<T, F: Fn(&Rules<'_>, &mut Ledger) -> T + Copy> Decide<T> for F {}

/// `decide` on a bare word. It has no answer if it has to write a note, which takes a lock.
#[inline(always)]
pub(crate) fn without_notes<T>(
    decide: impl Decide<T>,
    rules: &Rules<'_>,
    state: State,
) -> (State, Option<T>) {
    let mut ledger = Ledger::new(state);
    let answer = decide(rules, &mut ledger);
    if ledger.has_notes() { (state, None) } else { (ledger.state, Some(answer)) }
}

pub(crate) trait Holder: Sync {
    /// Where a sliding window's log gets its settings.
    type Source<'a>: WithRules;

    fn algorithm(&self) -> Algorithm;

    /// That of the state which a call with `access` finds. `None` if there is none to forgive.
    #[inline(always)]
    fn algorithm_for(&self, _access: Access) -> Option<Algorithm> {
        Some(self.algorithm())
    }

    fn stopwatch(&self) -> &Stopwatch;

    fn identity(&self) -> AccountId;

    /// The settings that a charge would be under.
    fn params(&self) -> Params;

    /// The hot path of a try, or without `TAKE` of a check.
    fn try_quickly<const TAKE: bool>(&self, permits: u64, shared: &mut SharedReading) -> Attempt;

    /// Applies `decide` to a ticket as one atomic step. `None` if there is none of that flavor
    /// to forgive or lower.
    fn update<T>(
        &self,
        flavor: &(impl Flavor + ?Sized),
        access: Access,
        decide: impl Decide<T>,
    ) -> Option<T>;

    /// Runs `verb` on a sliding window's log. `None` as for [`update`](Self::update).
    fn on_log<T>(
        &self,
        access: Access,
        verb: impl Fn(Sliding<'_, Self::Source<'_>>) -> UnlessSealed<T>,
    ) -> Option<T>;

    fn obey(&self, command: Command);

    /// See [`Account::look_at_queue`](crate::account::Account::look_at_queue).
    fn with_queue(&self, look: &mut dyn FnMut(&Queue));

    /// The same for all of its queues, if it has one for each policy.
    fn with_each_queue(&self, look: &mut dyn FnMut(&Queue)) {
        self.with_queue(look);
    }

    /// See [`Account::join_queue`](crate::account::Account::join_queue).
    fn shared_queue(&self) -> Arc<Queue>;

    /// See [`Account::left_queue`](crate::account::Account::left_queue).
    fn release_queue(&self) {}

    /// See [`Account::tally`](crate::account::Account::tally).
    fn add_to_tally(&self, _permits: u64) -> u64 {
        0
    }
}
