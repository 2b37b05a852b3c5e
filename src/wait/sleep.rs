//! Where a waiter that can't go ahead sleeps, and until when.

use std::cmp::Reverse;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::acquisition::{Acquisition, Nap, NapKind};
use super::claim::Claim;
use crate::account::{LOOK_EVERY, Part};
use crate::queue::{Desk, Parked, Sleeper, TIMER_SLACK};
use crate::time::FOREVER;

/// A waiter joins those who are ahead of it, unless another limit holds it up this many times as long.
/// A crowd that was spread over two lines could only go one by one.
const MUCH_LONGER: u32 = 4;
/// After going from one line to another this often, a waiter keeps its places, or it might never be
/// first in all at once.
const MOST_MOVES: u32 = 2;

impl Acquisition {
    /// How long each limit holds it up, with those who are ahead in any of its lines.
    pub(super) fn expected_waits(&self, parts: &[Part<'_>], desks: &[Desk<'_>]) -> Vec<Duration> {
        let rank = self.waiter.rank;
        let lines =
            Vec::from_iter(self.claims.iter().zip(desks).filter(|(claim, _)| claim.is_behind));
        let wait = |index: usize| {
            let (claim, id) = (&self.claims[index], self.waiter.needs[index].id());
            let ahead: u128 = match self.is_new || self.time_left(desks).is_zero() {
                true => lines.iter().map(|(_, desk)| desk.demand(id, rank.priority).1).sum(),
                // The sums don't say which of the sleepers came after it.
                false => {
                    desks[index].first().filter(|_| claim.is_behind).map_or(0, |it| it.cost.into())
                }
            };
            let ahead = u64::try_from(ahead).unwrap_or(u64::MAX);
            match ahead {
                _ if claim.outlook.is_stopped => Duration::MAX,
                1.. if !claim.is_booked() => {
                    let ahead = ahead.saturating_add(desks[index].called_before(rank));
                    parts[index].wait_behind(ahead, claim.cost).max(claim.outlook.total_wait)
                }
                _ => claim.outlook.total_wait,
            }
        };
        (0..parts.len()).map(wait).collect()
    }

    pub(super) fn go_to_sleep(
        &mut self,
        parts: &[Part<'_>],
        desks: &mut [Desk<'_>],
        waits: &[Duration],
        waker: &Waker,
    ) {
        let (rank, count) = (self.waiter.rank, parts.len());
        let slowest = |among: &dyn Fn(&Claim) -> bool| {
            (0..count).filter(|&it| among(&self.claims[it])).min_by_key(|&it| Reverse(waits[it]))
        };
        let nap = |claim: usize, wait: Duration, kind| Nap {
            claim,
            until: desks[claim].now + wait,
            kind,
        };
        let slowest_of_all = slowest(&|_| true);
        let line = if self.is_within_reach(parts, self.time_left(desks)) {
            let booked = slowest(&|claim| claim.is_booked() && !claim.is_ready());
            self.own_nap = booked.map(|it| match self.claims[it].outlook {
                outlook if outlook.is_stopped => nap(it, FOREVER, NapKind::Stop),
                outlook => Nap { claim: it, until: outlook.due, kind: NapKind::First },
            });
            // One that holds permits has to notice a better rank, even if nobody calls it.
            let collecting = slowest(&Claim::is_collecting);
            self.own_nap =
                self.own_nap.or(collecting.map(|it| nap(it, LOOK_EVERY, NapKind::First)));
            let longest = slowest(&|claim| !claim.is_booked() && !claim.is_there());
            let crowded = slowest(&|claim| !claim.is_booked() && claim.is_behind).filter(|&it| {
                longest.is_some_and(|longest| waits[longest] / MUCH_LONGER <= waits[it])
            });
            // With no reason to wait, it has lost a race that it can't book against.
            crowded
                .or(longest)
                .or(slowest(&|claim| !claim.is_booked()).filter(|_| booked.is_none()))
        } else {
            // Nothing tells it when a user's limit changes.
            let user = (0..count)
                .find(|&it| !parts[it].is_built_in() && !self.claims[it].outlook.wait.is_zero());
            let looks_again = user.map(|it| nap(it, self.claims[it].outlook.wait, NapKind::First));
            self.own_nap = looks_again.or(Some(nap(0, FOREVER, NapKind::Forever)));
            parts.iter().zip(&mut self.claims).for_each(|(part, claim)| claim.release(part));
            None
        };
        let previous = std::mem::replace(&mut self.line, line);
        self.moves += u32::from(previous.is_some() && line.is_some() && previous != line);
        for (index, desk) in desks.iter_mut().enumerate() {
            let claim = &mut self.claims[index];
            claim.has_waited |= line == Some(index);
            claim.was_held_up |= claim.is_booked() && claim.is_ready();
            let parked = match line {
                Some(line) if line == index => None,
                Some(line) if !claim.is_booked() => {
                    let was_here = previous == Some(index);
                    let Some(parked) = self.park(index, desk, (line, waits[line]), was_here) else {
                        continue;
                    };
                    Some(parked)
                }
                // One that has booked elsewhere looks here again when that is due.
                None if !claim.is_booked()
                    && self.own_nap.is_some_and(|it| it.kind != NapKind::Forever) =>
                {
                    continue;
                }
                _ => {
                    desk.add_listener(rank, waker);
                    continue;
                }
            };
            let held_by = slowest_of_all.filter(|&it| waits[it] / MUCH_LONGER > waits[index]);
            desk.add_sleeper(Sleeper {
                waiter: Arc::clone(&self.waiter),
                waker: waker.clone(),
                cost: self.claims[index].cost,
                parked,
                held_by: held_by.map(|it| self.waiter.needs[it].id()),
                is_tardy: self.is_tardy,
            });
        }
    }

    /// Whether to keep the first place at `desk`, while it has to `wait` in another `line`.
    fn park(
        &mut self,
        index: usize,
        desk: &Desk<'_>,
        (line, wait): (usize, Duration),
        was_here: bool,
    ) -> Option<Parked> {
        let (claim, id) = (&self.claims[index], self.waiter.needs[line].id());
        if claim.is_behind || !claim.has_waited {
            return None;
        } else if was_here && desk.first().is_some() && desk.all_need(id) {
            // Otherwise they would all follow it there, one by one.
            return Some(Parked::WhileAllNeed(id));
        }
        // It holds the limit for as long as that needs to earn its request, and longer if that fails.
        let doublings = self.moves.checked_sub(MOST_MOVES)?.min(8);
        let hold =
            Duration::from_nanos((claim.cost as f64 * claim.outlook.nanos_per_permit) as u64);
        match wait.checked_sub(hold.saturating_mul(1 << doublings)).filter(|it| !it.is_zero()) {
            None => Some(Parked::Until(desk.now + wait + TIMER_SLACK)),
            Some(early) => {
                let nap = Nap {
                    claim: index,
                    until: desk.now + early.min(FOREVER),
                    kind: NapKind::First,
                };
                self.own_nap = self.own_nap.or(Some(nap));
                None
            }
        }
    }

    /// The sleep that ends first, of those that it has to time itself.
    pub(super) fn nap(&self, desks: &[Desk<'_>]) -> Option<Nap> {
        let is_first =
            |desk: &Desk<'_>| desk.first().is_some_and(|it| it.waiter.rank == self.waiter.rank);
        let turns =
            desks.iter().enumerate().filter(|(_, it)| is_first(it) && it.first_keeps_time());
        let turns = turns.filter_map(|(claim, desk)| match desk.next_call() {
            Some(until) => Some(Nap { claim, until, kind: NapKind::First }),
            None => (self.line == Some(claim)).then(|| Nap {
                claim,
                until: desk.now + FOREVER,
                kind: NapKind::Stop,
            }),
        });
        let kind = if self.line.is_none_or(|line| is_first(&desks[line])) {
            NapKind::First
        } else {
            NapKind::Behind
        };
        let within = self.want.within.filter(|&within| within < FOREVER);
        let deadline = within.map(|within| Nap { claim: 0, until: self.arrived + within, kind });
        turns
            .chain(self.own_nap)
            .chain(deadline)
            .min_by_key(|nap| nap.until.saturating_sub(desks[nap.claim].now))
    }
}
