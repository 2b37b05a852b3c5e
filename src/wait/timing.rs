//! Works out when the sleepers of a waiter's lines are due.

use std::time::Duration;

use crate::account::{Order, Part};
use crate::queue::{Desk, TIMER_SLACK, Waiter};

/// Tells each line when its first sleeper is due, and calls those whose permits are there.
///
/// Only a waiter can, as it has the limits at hand. A time that was worked out before stands, unless
/// this one `has_taken` permits, so that a sleeper notices when it has been overtaken.
pub(super) fn time_lines(
    parts: &[Part<'_>],
    desks: &mut [Desk<'_>],
    waiter: &Waiter,
    has_taken: bool,
) {
    let as_of = |desk: &Desk<'_>| desk.queue.catch_up.as_of(&desk.queue.stopwatch);
    for index in 0..desks.len() {
        if !desks[index].needs_timing(has_taken, desks[index].now) {
            continue;
        }
        // Another limit may set the pace here only if that holds up nobody who doesn't need it.
        let is_shared =
            |&other: &usize| other == index || desks[index].all_need(waiter.needs[other].id());
        let mut shared =
            Vec::from_iter((0..desks.len()).filter(is_shared).map(|other| (other, 0_u64)));
        let now = desks[index].now;
        while let Some(first) = desks[index].first().filter(|first| first.parked.is_none()) {
            let (mut due, rank) = (Some(Duration::ZERO), first.waiter.rank);
            parts[index].note_first(first.cost);
            for (other, called_here) in &mut shared {
                let (id, desk) = (waiter.needs[*other].id(), &desks[*other]);
                let Some(need) = first.waiter.needs.iter().find(|need| need.id() == id) else {
                    continue;
                };
                let cost = if *other == index { first.cost } else { need.cost };
                let order = Order { as_of: as_of(desk), leaving: need.leaving, ..Order::now(cost) };
                let outlook = parts[*other]
                    .outlook(order, desk.called_before(rank).saturating_add(*called_here));
                due = match outlook {
                    _ if *other == index => {
                        due.filter(|_| !outlook.is_stopped).map(|it| it.max(outlook.due))
                    }
                    // One that is paused may resume without telling this line.
                    _ if outlook.is_paused || outlook.wait.is_zero() => due,
                    _ => due.map(|it| it.max(now + outlook.wait.min(TIMER_SLACK))),
                };
                *called_here = called_here.saturating_add(if *other == index { 0 } else { cost });
            }
            // One that is asleep here has just found that it can't go, so it isn't called back at once.
            // A user's limits may each say yes and refuse together, which mustn't make it spin.
            let is_exact = parts.len() == 1 || parts.iter().all(Part::is_built_in);
            let pause = if is_exact { Duration::from_nanos(1) } else { Duration::from_millis(1) };
            let earliest = if rank == waiter.rank { now + pause } else { Duration::ZERO };
            let due = due.map(|due| due.max(earliest));
            desks[index].set_due(due, now);
            if due.is_none_or(|due| due > now) {
                break;
            }
            // Not as of `due`, or what is being made up for would count as lateness again.
            desks[index].call_first_now();
        }
    }
}
