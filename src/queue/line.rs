//! Who is waiting for one limit, and when each is called. Plain data, with no lock or clock.
//!
//! A waiter that runs says when the first *sleeper* is due. From there the line goes on by itself,
//! and calls each further one when the limit has had time to earn its permits.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::catch_up::Lateness;
use crate::sync::{Ordering::Relaxed, StaticU64};

/// The permits of a task that was called are left alone for this long, and the next waiter is called
/// no later. A future can be alive and never polled again, and nobody may depend on it.
pub(super) const GRACE: Duration = Duration::from_millis(20);
/// While nobody answers, the calls come ever faster, down to this.
const SHORTEST_GRACE: Duration = Duration::from_micros(50);

/// The next place in the order of arrival, which is the same in all queues.
pub(crate) fn next_arrival() -> u64 {
    static ARRIVALS: StaticU64 = StaticU64::new(0);
    ARRIVALS.fetch_add(1, Relaxed)
}

/// The lowest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    pub(crate) priority: Reverse<i8>,
    /// One who keeps room for others lets them pass.
    pub(crate) leaving: u64,
    pub(crate) arrival: u64,
}

/// What a waiter wants of the limit that has `queue`.
pub(crate) struct Need<Q> {
    pub(crate) queue: Arc<Q>,
    pub(crate) cost: u64,
    pub(crate) leaving: u64,
}

impl<Q> Need<Q> {
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.queue).addr()
    }
}

/// What the queues know of a waiter.
pub(crate) struct Waiter<Q> {
    pub(crate) rank: Rank,
    /// A thread always answers, and times its own sleep.
    pub(crate) is_thread: bool,
    pub(crate) needs: Vec<Need<Q>>,
}

/// A sleeper that keeps its place here while it waits in another line.
#[derive(Clone, Copy)]
pub(crate) enum Parked {
    Until(Duration),
    /// For as long as all here need the queue with this id too, so that it holds up nobody.
    WhileAllNeed(usize),
}

pub(crate) struct Sleeper<Q> {
    pub(crate) waiter: Arc<Waiter<Q>>,
    pub(crate) waker: Waker,
    pub(crate) cost: u64,
    pub(crate) parked: Option<Parked>,
    /// The id of a queue that will hold it up much longer, so that it delays nobody on the others.
    pub(crate) held_by: Option<usize>,
    /// It has let a call go by before, so the next in line is called along with it.
    pub(crate) is_tardy: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Call {
    /// The age from which its permits have been there.
    pub(crate) due: Duration,
    /// When they were going to be there, if that was worked out for this very waiter.
    pub(crate) promised: Option<Duration>,
    /// Zero once its grace is over.
    cost: u64,
    served_before: u64,
}

/// Wakers, which run an executor's code when they are woken or dropped, so never under the lock.
pub(super) struct Outbox<Q> {
    pub(super) to_wake: Vec<Waker>,
    pub(super) to_drop: Vec<Waker>,
    /// Those who have let their grace go by, and may be parked elsewhere.
    pub(super) silent: Vec<Arc<Waiter<Q>>>,
    /// The waiter that holds the lock needs no waking.
    pub(super) running: Option<Rank>,
}

pub(crate) struct Line<Q> {
    sleepers: BTreeMap<Rank, Sleeper<Q>>,
    /// For each queue that the sleepers need, and each priority: how many do, and their cost there.
    demand: BTreeMap<(usize, Reverse<i8>), (usize, u128)>,
    /// When the first sleeper is due, unless that is never.
    due: Option<Duration>,
    /// The sleeper for whom `due` was worked out. For any other it is an estimate.
    due_for: Option<Rank>,
    timed_at: Duration,
    /// What the limit takes to earn a permit.
    pub(crate) nanos_per_permit: f64,
    calls: BTreeMap<Rank, Call>,
    called_cost: u128,
    /// When the graces of the calls to tasks end.
    graces: VecDeque<(Duration, Arc<Waiter<Q>>)>,
    /// When the last of those ends whose task may be parked in another line.
    last_shared_grace: Duration,
    /// How many have ended since anybody answered.
    silences: u32,
    lateness: Lateness,
    /// Those who hold up nobody here but must hear of changes: they have booked, or can't be served.
    listeners: BTreeMap<Rank, Waker>,
    /// The worst rank that has been served while calls were out.
    pub(crate) passed_by: Option<Rank>,
    served: u64,
    /// Others had booked behind the last booking, and would overtake the next waiter too.
    pub(crate) is_contested: bool,
    pub(super) outbox: Outbox<Q>,
}

impl<Q> Default for Outbox<Q> {
    fn default() -> Self {
        Self { to_wake: Vec::new(), to_drop: Vec::new(), silent: Vec::new(), running: None }
    }
}

impl<Q> Line<Q> {
    pub(super) fn new() -> Self {
        Self {
            sleepers: BTreeMap::new(),
            demand: BTreeMap::new(),
            due: None,
            due_for: None,
            timed_at: Duration::ZERO,
            nanos_per_permit: 0.0,
            calls: BTreeMap::new(),
            called_cost: 0,
            graces: VecDeque::new(),
            last_shared_grace: Duration::ZERO,
            silences: 0,
            lateness: Lateness::default(),
            listeners: BTreeMap::new(),
            passed_by: None,
            served: 0,
            is_contested: false,
            outbox: Outbox::default(),
        }
    }

    pub(crate) fn first(&self) -> Option<&Sleeper<Q>> {
        self.sleepers.values().next()
    }

    /// Whether a newcomer has to mind anybody.
    pub(super) fn is_busy(&self) -> bool {
        !self.sleepers.is_empty() || self.called_cost > 0
    }

    pub(crate) fn has_listeners(&self) -> bool {
        !self.listeners.is_empty()
    }

    /// Whether to work out the first sleeper's time, after a waiter that may have taken permits.
    ///
    /// While calls are out, the estimate will do for a while, and the last to answer does it for all.
    pub(crate) fn needs_timing(&self, has_taken: bool, now: Duration) -> bool {
        self.first().is_some_and(|first| {
            let is_estimate = has_taken || self.due_for != Some(first.waiter.rank);
            let is_running = self.outbox.running == Some(first.waiter.rank);
            is_running || is_estimate && (self.called_cost == 0 || now >= self.timed_at + GRACE)
        })
    }

    pub(crate) fn note_served(&mut self, rank: Rank) {
        self.passed_by = self.passed_by.max(Some(rank)).filter(|_| !self.calls.is_empty());
        self.served += 1;
    }

    /// After one who was called has left without its permits.
    pub(crate) fn forget_due(&mut self) {
        self.due_for = None;
    }

    /// The permits that are kept for those who were called before `rank`.
    pub(crate) fn called_before(&self, rank: Rank) -> u64 {
        let is_behind = self.calls.keys().next().is_some_and(|&first| first < rank);
        if is_behind { self.called_cost.try_into().unwrap_or(u64::MAX) } else { 0 }
    }

    /// How many sleepers of `priority` or higher need the queue `id`, and their cost there.
    pub(crate) fn demand(&self, id: usize, priority: Reverse<i8>) -> (usize, u128) {
        let sums = self.demand.range((id, Reverse(i8::MAX))..=(id, priority));
        sums.fold((0, 0), |sum, (_, &(count, cost))| (sum.0 + count, sum.1 + cost))
    }

    pub(crate) fn all_need(&self, id: usize) -> bool {
        self.demand(id, Reverse(i8::MIN)).0 == self.sleepers.len()
    }

    /// Gives a sleeper a new waker. False if there is none at `rank`.
    pub(crate) fn renew(&mut self, rank: Rank, waker: &Waker) -> bool {
        let Some(sleeper) = self.sleepers.get_mut(&rank) else { return false };
        if !sleeper.waker.will_wake(waker) {
            self.outbox.to_drop.push(std::mem::replace(&mut sleeper.waker, waker.clone()));
        }
        true
    }

    pub(crate) fn has_called(&self, rank: Rank) -> bool {
        self.calls.contains_key(&rank)
    }

    /// When the permits of a sleeper are going to be there, if that was worked out for this very one.
    pub(crate) fn promised(&self, rank: Rank) -> Option<Duration> {
        self.due.filter(|_| self.due_for == Some(rank))
    }

    pub(crate) fn add_sleeper(&mut self, sleeper: Sleeper<Q>) {
        let rank = sleeper.waiter.rank;
        self.count(&sleeper, true);
        // They may hand their bookings back, to let a higher priority go first.
        let lower = self.listeners.iter().rev().take_while(|it| it.0.priority > rank.priority);
        self.outbox.to_wake.extend(lower.map(|(_, waker)| waker.clone()));
        self.sleepers.insert(rank, sleeper);
    }

    pub(crate) fn add_listener(&mut self, rank: Rank, waker: &Waker) {
        self.listeners.insert(rank, waker.clone());
    }

    /// Takes a waiter out, wherever it is, and returns its call if it had one.
    pub(crate) fn remove(&mut self, rank: Rank) -> Option<Call> {
        let sleeper = self.sleepers.remove(&rank).inspect(|it| self.count(it, false));
        self.outbox.to_drop.extend(sleeper.map(|it| it.waker).or(self.listeners.remove(&rank)));
        self.due_for.take_if(|it| *it == rank);
        let call = self.calls.remove(&rank)?;
        (self.called_cost, self.silences) = (self.called_cost - u128::from(call.cost), 0);
        if self.calls.is_empty() {
            self.graces.clear();
        }
        // Permits that a better rank took weren't promised to this one after all.
        let stands = call.served_before == self.served || self.passed_by > Some(rank);
        self.passed_by.take_if(|_| self.calls.is_empty());
        Some(Call { promised: call.promised.filter(|_| stands), ..call })
    }

    fn count(&mut self, Sleeper { waiter, held_by, .. }: &Sleeper<Q>, adds: bool) {
        for need in &waiter.needs {
            let cost = if held_by.is_none_or(|id| id == need.id()) { need.cost.into() } else { 0 };
            let key = (need.id(), waiter.rank.priority);
            let sum = self.demand.entry(key).or_default();
            *sum = if adds { (sum.0 + 1, sum.1 + cost) } else { (sum.0 - 1, sum.1 - cost) };
            if sum.0 == 0 {
                self.demand.remove(&key);
            }
        }
    }

    /// Says when the first sleeper is due. Permits that are kept for a task are free after its grace.
    pub(crate) fn set_due(&mut self, due: Option<Duration>, now: Duration) {
        self.timed_at = now;
        let grace_end = self.graces.front().map(|it| it.0).filter(|_| self.called_cost > 0);
        let sooner = grace_end.filter(|&end| due.is_some_and(|due| end < due));
        self.due_for = self.first().map(|it| it.waiter.rank).filter(|_| sooner.is_none());
        self.due = sooner.or(due);
    }

    /// When the first sleeper is to be called.
    pub(crate) fn next_call(&self) -> Option<Duration> {
        match self.first()?.parked {
            None => self.due,
            Some(Parked::Until(age)) => Some(age),
            Some(Parked::WhileAllNeed(id)) => (!self.all_need(id)).then_some(Duration::ZERO),
        }
    }

    /// Calls the first sleeper, whose permits have been there since `due`, and estimates the next one's.
    pub(crate) fn call_first(&mut self, due: Duration, now: Duration) {
        let Some((rank, sleeper)) = self.sleepers.pop_first() else { return };
        self.count(&sleeper, false);
        let Sleeper { waiter, waker, cost, is_tardy, .. } = sleeper;
        // Nothing is kept for one that has let a call go by, as newcomers would wait for it again.
        let cost = if is_tardy && !waiter.is_thread { 0 } else { cost };
        let promised = self.due.filter(|_| self.due_for.take() == Some(rank));
        self.calls.insert(rank, Call { due, promised, cost, served_before: self.served });
        self.called_cost += u128::from(cost);
        let is_running = self.outbox.running == Some(rank);
        (if is_running { &mut self.outbox.to_drop } else { &mut self.outbox.to_wake }).push(waker);

        let next_cost = self.first().map_or(0, |next| next.cost);
        let share = Duration::from_nanos((next_cost as f64 * self.nanos_per_permit).ceil() as u64);
        let gap = match () {
            () if waiter.is_thread => share,
            () if is_tardy => Duration::ZERO,
            () => share.min((GRACE / (1 << self.silences.min(16))).max(SHORTEST_GRACE)),
        };
        self.due = due.checked_add(gap);
        if !waiter.is_thread {
            if waiter.needs.len() > 1 {
                self.last_shared_grace = now + GRACE;
            }
            self.graces.push_back((now + GRACE, waiter));
        }
    }

    /// When to look whether a task that was called is silent, for the sake of its other lines.
    #[cfg(feature = "async")]
    pub(super) fn next_silence(&self, now: Duration) -> Option<Duration> {
        Some(self.last_shared_grace).filter(|&end| end > now && !self.calls.is_empty())
    }

    /// Makes the calls that are due by `now`.
    pub(crate) fn advance(&mut self, now: Duration) {
        while let Some((_, waiter)) = self.graces.front().filter(|it| it.0 <= now).cloned() {
            self.graces.pop_front();
            if let Some(call) = self.calls.get_mut(&waiter.rank) {
                self.called_cost -= u128::from(std::mem::take(&mut call.cost));
                self.silences = self.silences.saturating_add(1);
                self.outbox.silent.extend(Some(waiter).filter(|it| it.needs.len() > 1));
            }
        }
        let mut earliest = None;
        while let Some(due) = self.next_call().filter(|&due| due <= now) {
            let due = if self.first().is_some_and(|it| it.parked.is_some()) { now } else { due };
            let earliest = *earliest.get_or_insert_with(|| now - self.lateness.allow(now - due));
            self.call_first(due.max(earliest), now);
        }
    }

    /// Has the first sleeper and the listeners look at the limit again.
    pub(super) fn wake(&mut self, now: Duration) {
        self.advance(now);
        // A thread that was called will look, and the next in line could take its permits.
        let only_threads_are_called = self.called_cost > 0 && self.graces.is_empty();
        if only_threads_are_called {
            self.forget_due()
        } else {
            self.call_first(now, now)
        }
        self.outbox.to_wake.extend(self.listeners.values().cloned());
    }

    /// For one that is silent in another line.
    pub(super) fn unpark(&mut self, rank: Rank) {
        if let Some(Sleeper { parked: Some(parked), .. }) = self.sleepers.get_mut(&rank) {
            *parked = Parked::Until(Duration::ZERO);
        }
    }

    pub(super) fn check_invariants(&self) {
        debug_assert_eq!(self.sleepers.is_empty(), self.demand.is_empty());
        debug_assert!(self.called_cost == 0 || !self.calls.is_empty());
        if let Some(rank) = self.first().map(|first| first.waiter.rank) {
            debug_assert!(!self.calls.contains_key(&rank) && !self.listeners.contains_key(&rank));
        }
    }
}
