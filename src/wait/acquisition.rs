//! The state machine of one waiter.
//!
//! Each [`step`](Acquisition::step) locks the queues of all its limits, and goes through the same questions:
//!
//! 1. Is it first everywhere, with the permits there? Then take them, all or none.
//! 2. Has it been overtaken? Then book them, as `claim` explains.
//! 3. Otherwise sleep in the line of the limit that holds it up longest. Others may pass on the rest.
//! 4. Either way, tell each line when its first sleeper is due.

use std::cmp::Reverse;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::claim::Claim;
use super::timing::time_lines;
use super::want::{Keep, Outcome, Want, take_all};
use crate::account::{Order, Part};
use crate::error::Denied;
use crate::queue::{Desk, Desks, Need, Rank, TIMER_SLACK, Waiter, next_arrival};
use crate::sync::Ordering::Relaxed;
use crate::time::{FOREVER, Stopwatch};

/// A waiter. It borrows no limit, so that a stream can hold it beside the limit that it owns. Every
/// method must be given the same `parts`, and [`leave`](Self::leave) must be the last.
pub(super) struct Acquisition {
    pub(super) want: Want,
    pub(super) waiter: Arc<Waiter>,
    /// One for each part. There is at least one.
    pub(super) claims: Vec<Claim>,
    /// By the first limit's stopwatch.
    pub(super) arrived: Duration,
    /// The claim in whose line it sleeps.
    pub(super) line: Option<usize>,
    pub(super) moves: u32,
    /// When it has to run, apart from its calls and its deadline.
    pub(super) own_nap: Option<Nap>,
    pub(super) is_new: bool,
    pub(super) is_tardy: bool,
}

pub(super) enum Step {
    Done(Outcome),
    /// Until it is woken, or until the nap is over.
    Sleep(Option<Nap>),
}

/// A sleep on the clock of one of the limits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Nap {
    pub(super) claim: usize,
    /// That limit's age at the end.
    pub(super) until: Duration,
    pub(super) kind: NapKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum NapKind {
    /// Nobody is ahead of it, so it may move a simulated clock.
    First,
    /// Until its deadline, behind others.
    Behind,
    /// The wait has saturated. The clock can't reach its end, so 36 years count as that.
    Forever,
    /// The same, until somebody resumes the limit.
    Stop,
}

impl Acquisition {
    pub(super) fn new(parts: &[Part<'_>], want: Want, is_thread: bool) -> Self {
        let need = |part: &Part<'_>| {
            let queue = part.join_queue();
            queue.waiting.fetch_add(1, Relaxed);
            Need { queue, cost: part.cost(want.permits), leaving: part.cost(want.leaving) }
        };
        let needs = Vec::from_iter(parts.iter().map(need));
        let arrival = want.arrival.unwrap_or_else(next_arrival);
        let rank = Rank { priority: Reverse(want.priority), leaving: want.leaving, arrival };
        Self {
            want: Want { arrival: Some(arrival), ..want },
            claims: needs.iter().map(|need| Claim::new(need.cost, need.leaving)).collect(),
            arrived: needs[0].queue.stopwatch.age(),
            waiter: Arc::new(Waiter { rank, is_thread, needs }),
            line: None,
            moves: 0,
            own_nap: None,
            is_new: true,
            is_tardy: false,
        }
    }

    /// The stopwatch that `nap` is measured on.
    pub(super) fn stopwatch(&self, nap: Nap) -> &Stopwatch {
        &self.waiter.needs[nap.claim].queue.stopwatch
    }

    pub(super) fn waited(&self) -> Duration {
        self.waiter.needs[0].queue.stopwatch.age().saturating_sub(self.arrived)
    }

    pub(super) fn can_book(&self, parts: &[Part<'_>]) -> bool {
        parts.iter().all(Part::is_built_in) && !self.claims.iter().any(|it| it.outlook.is_paused)
    }

    /// Moves a manual clock to the end of `nap`. False if the clock can't get there.
    pub(super) fn jump(&self, nap: Nap) -> bool {
        let (stopwatch, now) = (self.stopwatch(nap), self.stopwatch(nap).age());
        stopwatch.sleep(now, nap.until.saturating_sub(now));
        nap.kind == NapKind::First && stopwatch.age() >= nap.until
    }

    /// Ends a wait on a clock that goes no further: books what is missing, and returns its wait.
    pub(super) fn outlast(&mut self, parts: &[Part<'_>]) -> Outcome {
        let wait = self.claims.iter().map(|it| it.outlook.total_wait).max().unwrap_or_default();
        if self.want.within.is_some_and(|within| wait > within) {
            return Err(Denied::after(wait));
        }
        let unbooked = parts.iter().zip(&self.claims).filter(|(_, claim)| !claim.is_booked());
        unbooked.for_each(|(part, claim)| _ = part.book(claim.cost));
        self.claims.fill_with(Claim::default);
        Ok(self.waited().max(wait.min(FOREVER)))
    }

    /// Goes as far as it can without sleeping. `waker` is woken when it has to run again.
    pub(super) fn step(&mut self, parts: &[Part<'_>], waker: &Waker, keep: Keep<'_>) -> Step {
        let fewer = self.want.shrink_to.map(|most| most(parts));
        if let Some(permits) = fewer.filter(|&it| it < self.want.permits / 2) {
            let smaller = Self::new(parts, Want { permits, ..self.want }, self.waiter.is_thread);
            std::mem::replace(self, Self { arrived: self.arrived, ..smaller }).leave(parts);
        }
        let waiter = Arc::clone(&self.waiter);
        let mut desks = Desks::open(&waiter, !waiter.is_thread);
        desks.advance(true);
        let outcome = match self.sleeps_on(&mut desks.0, waker) {
            true => None,
            false => {
                let outcome = self.decide(parts, &mut desks.0, waker, keep);
                time_lines(parts, &mut desks.0, &waiter, matches!(outcome, Some(Ok(_))));
                outcome
            }
        };
        // Its own nap depends on who is first once all that are due have been called.
        desks.advance(false);
        let step = outcome.map_or_else(|| Step::Sleep(self.nap(&desks.0)), Step::Done);
        desks.close();
        step
    }

    pub(super) fn time_left(&self, desks: &[Desk<'_>]) -> Duration {
        let waited = desks[0].now.saturating_sub(self.arrived);
        self.want.within.map_or(Duration::MAX, |within| within.saturating_sub(waited))
    }

    /// Whether it is still asleep in its line, with nothing new to look at.
    fn sleeps_on(&self, desks: &mut [Desk<'_>], waker: &Waker) -> bool {
        let rank = self.waiter.rank;
        let has_news = self.claims.iter().any(Claim::is_booked)
            || self.own_nap.is_some_and(|nap| nap.until <= desks[nap.claim].now)
            || self.time_left(desks).is_zero()
            || desks.iter().any(|desk| desk.has_called(rank));
        !has_news && desks.iter_mut().fold(false, |any, desk| desk.renew(rank, waker) | any)
    }

    /// Takes it out of every line, and has the limits make up for its lateness. Says which had called.
    fn answer(&mut self, parts: &[Part<'_>], desks: &mut [Desk<'_>]) -> Vec<bool> {
        let (rank, mut late) = (self.waiter.rank, Duration::ZERO);
        let booked_for = |index, claim: &Claim, now| {
            let nap = self.own_nap.filter(|nap| nap.claim == index && claim.is_booked());
            nap.map(|nap| nap.until).filter(|&until| until <= now)
        };
        let mut called = Vec::with_capacity(desks.len());
        for (index, (claim, desk)) in self.claims.iter_mut().zip(&mut *desks).enumerate() {
            let (promised, passed_by, call) =
                (desk.promised(rank), desk.passed_by, desk.remove(rank));
            if parts[index].is_built_in() {
                claim.note_turn(call, promised);
            }
            self.is_tardy |= call.is_some() && passed_by > Some(rank);
            if let Some(due) = call.map(|call| call.due).or(booked_for(index, claim, desk.now)) {
                desk.queue.catch_up.note(due, desk.now);
                late = late.max(desk.now.saturating_sub(due));
            }
            called.push(call.is_some());
        }
        // So do its other limits, but only those that were busy too. One that was full has lost nothing.
        for (part, desk) in parts.iter().zip(&*desks).filter(|_| parts.len() > 1 && !late.is_zero())
        {
            let (due, capacity) = (desk.now.saturating_sub(late), part.largest_try());
            let then = due.saturating_sub(TIMER_SLACK);
            if part.outlook(Order { as_of: Some(then), ..Order::now(capacity) }, 0).due > then {
                desk.queue.catch_up.note(due, desk.now);
            }
        }
        called
    }

    /// `None` if it has gone to sleep.
    fn decide(
        &mut self,
        parts: &[Part<'_>],
        desks: &mut [Desk<'_>],
        waker: &Waker,
        keep: Keep<'_>,
    ) -> Option<Outcome> {
        let (rank, called, time_left) =
            (self.waiter.rank, self.answer(parts, desks), self.time_left(desks));
        let mut has_lost_a_race = false;
        loop {
            for (index, claim) in self.claims.iter_mut().enumerate() {
                claim.look(&parts[index], &mut desks[index], rank, called[index]);
            }
            if self.claims.iter().all(Claim::is_ready) && !has_lost_a_race {
                has_lost_a_race = !self.take(parts, desks, keep);
                if !has_lost_a_race {
                    return Some(Ok(desks[0].now.saturating_sub(self.arrived)));
                }
            } else if !self.is_within_reach(parts, time_left) || !self.book(parts, desks, time_left)
            {
                break;
            } else {
                has_lost_a_race = false;
            }
        }
        let waits = self.expected_waits(parts, desks);
        let slowest = (0..waits.len()).min_by_key(|&index| Reverse(waits[index])).unwrap_or(0);
        let is_hopeless = self.is_new && waits[slowest] > time_left;
        if is_hopeless || time_left.is_zero() {
            let beyond = waits[slowest].saturating_sub(self.want.within.unwrap_or_default());
            let denied = match self.claims[slowest].outlook.is_stopped {
                true => Denied::NEVER,
                false => Denied::after(beyond.max(Duration::from_nanos(1))),
            };
            let is_paused = self.claims[slowest].outlook.is_paused;
            return Some(Err(denied.during_pause(is_paused).by(parts[slowest].index)));
        }
        self.is_new = false;
        self.go_to_sleep(parts, desks, &waits, waker);
        None
    }

    /// Whether it could be served by its deadline, or ever, if nobody else were waiting.
    pub(super) fn is_within_reach(&self, parts: &[Part<'_>], time_left: Duration) -> bool {
        parts.iter().zip(&self.claims).all(|(part, claim)| {
            let wait = claim.outlook.total_wait;
            part.checked_cost(self.want.permits).is_ok()
                && wait <= time_left
                && (wait < FOREVER || claim.outlook.is_stopped)
        })
    }

    fn take(&mut self, parts: &[Part<'_>], desks: &mut [Desk<'_>], keep: Keep<'_>) -> bool {
        let orders = (0..parts.len()).filter(|&index| !self.claims[index].is_booked());
        let orders =
            orders.map(|index| (&parts[index], Ok(self.claims[index].order(&desks[index]))));
        let mut receipts = Vec::new();
        if let Err((refuser, _)) = take_all(orders, &mut |_, receipt| receipts.push(receipt)) {
            for (part, claim) in parts.iter().zip(&mut self.claims) {
                // Limits of a user's may draw on one balance, so its own take may have come first.
                let may_share = !part.is_built_in() && !refuser.is_built_in();
                claim.is_overtaken |= std::ptr::eq(part, refuser) || may_share;
            }
            return false;
        }
        let mut receipts = receipts.into_iter();
        for ((part, claim), desk) in parts.iter().zip(&mut self.claims).zip(desks) {
            let receipt = claim.use_booking(part, desk).or_else(|| receipts.next());
            receipt.into_iter().for_each(|receipt| keep(part, claim.with_collected(receipt)));
            desk.note_served(self.waiter.rank);
        }
        true
    }

    /// Books what has to be booked now, and returns whether it did.
    ///
    /// That is only the slowest limit. Permits that were booked on another would be used late.
    fn book(&mut self, parts: &[Part<'_>], desks: &[Desk<'_>], time_left: Duration) -> bool {
        let longest = self.claims.iter().map(|claim| claim.outlook.wait).max().unwrap_or_default();
        let all_are_there = self.claims.iter().all(Claim::is_there);
        let is_first = self.claims.iter().all(|claim| !claim.is_behind && !claim.outlook.is_paused);
        let mut has_booked = false;
        for ((part, claim), desk) in parts.iter().zip(&mut self.claims).zip(desks) {
            let is_contested = parts.len() == 1 && desk.is_contested && !desk.has_listeners();
            let has_to = match claim.outlook.exceeds_capacity && all_are_there {
                true => true,
                false => (claim.is_overtaken || is_contested) && claim.outlook.wait == longest,
            };
            has_booked |=
                has_to && is_first && claim.may_book() && claim.book(part, desk, time_left);
        }
        has_booked
    }

    /// Gives back what it holds, and lets the next waiters go on.
    pub(super) fn leave(mut self, parts: &[Part<'_>]) {
        let mut desks = Desks::open(&self.waiter, false);
        // A user's limit may be what panicked, and a second panic would abort the process.
        let may_ask = !std::thread::panicking() || parts.iter().all(Part::is_built_in);
        for ((part, claim), desk) in parts.iter().zip(&mut self.claims).zip(&mut desks.0) {
            if may_ask || part.is_built_in() {
                claim.release(part);
            }
            if desk.remove(self.waiter.rank).is_some() {
                desk.forget_due();
            }
        }
        match may_ask {
            true => time_lines(parts, &mut desks.0, &self.waiter, false),
            false => desks.0.iter_mut().for_each(Desk::call_first_now),
        }
        desks.close();
        self.finish(parts);
    }

    /// [`leave`](Self::leave), for one that has been granted and so is in no line.
    pub(super) fn finish(self, parts: &[Part<'_>]) {
        for (part, need) in parts.iter().zip(&self.waiter.needs) {
            need.queue.waiting.fetch_sub(1, Relaxed);
            part.left_queue(&need.queue);
        }
    }
}
