//! Carrying use over to a policy of another kind or period.
//!
//! The state is turned into a list of permits with their times. The new policy counts the newest,
//! as far as it has room, and all bookings. The rest is no debt, but the caller keeps it for the next
//! move, until the policy that granted it would have earned it back.

use std::cmp::Reverse;
use std::time::Duration;

use super::content::Content;
use super::counts::Counts;
use super::fixed::FixedFlavor;
use super::flavor::Flavor;
use super::ledger::Ledger;
use super::select;
use super::sliding::{Entry, Log, LogView, Sliding};
use super::warm::WARMTH_PER_TICK;
use crate::packed::{Rules, State};
use crate::policy::{Algorithm, MOST_IN_WINDOW};
use crate::time::{Fixed, NEVER, Scale, Ticks, saturate, saturating_end};

/// Permits that were granted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Use {
    pub(crate) permits: u64,
    /// When the last of them fell due, or will, in nanoseconds. It is negative before a restart.
    pub(crate) due: i128,
    /// When the policy that granted them has them all back.
    pub(crate) back_at: Duration,
    /// The time between their returns, or zero if they come back at once.
    pub(crate) interval: Duration,
}

impl Use {
    /// What isn't back by `age`.
    pub(crate) fn left_at(self, age: Duration) -> Option<Self> {
        let to_go = self.back_at.saturating_sub(age).as_nanos();
        let permits = match self.interval.as_nanos() {
            0 if to_go > 0 => self.permits,
            interval => self.permits.min(saturate(to_go.div_ceil(interval.max(1)))),
        };
        (permits > 0).then_some(Self { permits, ..self })
    }

    /// None of the sum comes back sooner than it would have.
    fn plus(self, other: Self) -> Self {
        let (one, another) = (self.interval.as_nanos(), other.interval.as_nanos());
        Self {
            permits: self.permits.saturating_add(other.permits),
            due: self.due.max(other.due),
            back_at: self.back_at.max(other.back_at),
            // Both go on coming back, side by side.
            interval: Duration::from_nanos(saturate(
                one.saturating_mul(another).checked_div(one + another).unwrap_or(0),
            )),
        }
    }
}

fn signed_age(scale: Scale, instant: Ticks) -> i128 {
    let before_birth = scale.instant(Duration::ZERO).saturating_sub(instant);
    scale.age(instant).as_nanos() as i128 - scale.span_rounded_down(before_birth).as_nanos() as i128
}

fn instant_at(scale: Scale, signed_age: i128) -> Ticks {
    let birth = scale.instant(Duration::ZERO);
    let after = scale.instant(Duration::from_nanos(saturate(signed_age.unsigned_abs())));
    if signed_age < 0 { birth.saturating_sub(after - birth) } else { after }
}

impl Content {
    /// Everything that counts under `rules`.
    pub(crate) fn uses(&self, rules: &Rules<'_>) -> Vec<Use> {
        let params = rules.params;
        let at_once = |permits, due: Ticks, back_at: Ticks| Use {
            permits,
            due: signed_age(params.scale, due),
            back_at: params.scale.age(back_at),
            interval: Duration::ZERO,
        };
        match self {
            _ if params.is_unlimited() => Vec::new(),
            Self::Log(log) => {
                let uses = |view: &LogView<'_>| {
                    // The floor stands for full windows up to it, less what has entries in those.
                    let windows = view.floor().saturating_sub(rules.now).div_ceil(params.window);
                    let logged = view.entries().iter().filter(|it| it.returns_at <= view.floor());
                    let full = params.capacity.saturating_mul(windows);
                    let permits = logged.fold(full, |left, it| left.saturating_sub(it.permits));
                    let unlogged = Entry { returns_at: view.floor(), permits };
                    let entries = view.entries().iter().chain([&unlogged]);
                    Vec::from_iter(entries.filter(|it| it.returns_at > rules.now).map(|it| {
                        at_once(it.permits, it.returns_at - params.window, it.returns_at)
                    }))
                };
                Sliding { log, source: *rules }.read(uses).expect("a copy isn't sealed")
            }
            Self::Ticket(flavor, ledger) if flavor.is_window() => {
                let (counts, mut end) = (FixedFlavor.counts(rules, ledger), flavor.refilled(rules));
                Vec::from_iter(counts.runs().iter().map(|run| {
                    end = saturating_end(end, run.windows.saturating_mul(params.window).min(NEVER));
                    let permits = run.count.saturating_mul(run.windows);
                    at_once(permits, rules.now.max(end - params.window), end)
                }))
            }
            Self::Ticket(flavor, ledger) => refilling_uses(*flavor, rules, ledger.clone()),
        }
    }

    /// The state of `algorithm` that counts `uses`, and those for which it has no room.
    pub(crate) fn of_uses(
        algorithm: Algorithm,
        rules: &Rules<'_>,
        mut uses: Vec<Use>,
    ) -> (Self, Option<Use>) {
        let (params, age, flavor) = (rules.params, rules.age(), select::flavor(algorithm));
        let mut room = match params.capacity {
            // Guava's policies lend one more than they have saved.
            u64::MAX => params.earned_in(params.window).saturating_add(1),
            capacity => capacity,
        };
        let still_counts = |due: Ticks| match flavor {
            _ if params.is_unlimited() => false,
            Some(flavor) => !flavor.is_window() || due >= flavor.refilled(rules),
            None => due + params.window > rules.now,
        };
        uses.sort_unstable_by_key(|it| Reverse((it.due, it.back_at)));
        let (mut counted, mut rest) = (Vec::new(), None::<Use>);
        for it in uses {
            let (due, is_booked) =
                (instant_at(params.scale, it.due), it.due > age.as_nanos() as i128);
            let permits = match still_counts(due) {
                true if is_booked => it.permits,
                true => it.permits.min(room),
                false => 0,
            };
            room -= if is_booked { 0 } else { permits };
            // Ages are rounded up, which mustn't make a booking of what was granted.
            counted.insert(0, (if is_booked { due } else { due.min(rules.now) }, permits));
            if let Some(more) = (Use { permits: it.permits - permits, ..it }).left_at(age) {
                rest = Some(rest.map_or(more, |rest| rest.plus(more)));
            }
        }
        counted.retain(|&(_, permits)| permits > 0);
        (Self::counting(flavor, rules, &counted), rest)
    }

    /// The state with so many permits due at each instant, the earliest first.
    fn counting(
        flavor: Option<&'static dyn Flavor>,
        rules: &Rules<'_>,
        counted: &[(Ticks, u64)],
    ) -> Self {
        let params = rules.params;
        let Some(flavor) = flavor else {
            let entry = |&(due, permits): &(Ticks, u64)| Entry {
                returns_at: saturating_end(due, params.window),
                permits: permits.min(MOST_IN_WINDOW),
            };
            let log = Log::new();
            log.extend(*rules, &Vec::from_iter(counted.iter().map(entry)), 0);
            return Self::Log(log);
        };
        let sum = |it: &[(Ticks, u64)]| it.iter().fold(0u64, |sum, it| sum.saturating_add(it.1));
        let ledger = if counted.is_empty() {
            Ledger::new(State::at(0))
        } else if flavor.is_window() {
            let (first, mut counts) = (FixedFlavor::number(rules), Counts::default());
            let index = |due: Ticks| FixedFlavor::number(&rules.no_sooner_than(due)) - first;
            for window in counted.chunk_by(|one, other| index(one.0) == index(other.0)) {
                counts.push(index(window[0].0).saturating_sub(counts.windows()), 0);
                counts.push(1, sum(window).min(MOST_IN_WINDOW));
            }
            FixedFlavor::ledger_of(params, first, counts)
        } else {
            Ledger::new(State::at(saturating_end(flavor.fullest(rules), params.cost(sum(counted)))))
        };
        Self::Ticket(flavor, ledger)
    }
}

/// What a policy that refills at a rate has used of its burst, owes, and has as an excess.
fn refilling_uses(flavor: &dyn Flavor, rules: &Rules<'_>, mut ledger: Ledger) -> Vec<Use> {
    flavor.prune(rules, &mut ledger);
    ledger.drop_pause();
    let (params, state, age) = (rules.params, ledger.state, rules.age());
    // A back-off moves the ticket as a debt would, but it is none.
    let then = &rules.no_sooner_than(flavor.restart(params));
    let permits_since = |instant: Ticks| {
        let span = state.ticket.saturating_sub(instant);
        // A warm-up's surcharge is no permit.
        let span = if state.warmth > 0 { span.min(state.warmth / WARMTH_PER_TICK) } else { span };
        Fixed::new(span, 0).over(params.interval).ceil()
    };
    let span = |ticks: Fixed| params.scale.span_rounded_down(ticks.whole());
    let (all, owed) = (permits_since(flavor.fullest(then)), permits_since(flavor.refilled(then)));
    let used = Use {
        permits: all - owed,
        due: age.as_nanos() as i128,
        back_at: params.scale.age(flavor.full_at(rules, state)),
        interval: if flavor.algorithm().has_steps() {
            Duration::ZERO
        } else {
            span(params.interval)
        },
    };
    // What Guava's policies have lent counts as booked. Otherwise a move and back would lend it again.
    let due = signed_age(params.scale, flavor.due_between(rules, state.ticket, state.ticket));
    let full_for = flavor.fullest(rules).saturating_sub(state.ticket);
    let excess = ledger.excess().map(|excess| {
        let left = excess.left(flavor.refilled(rules), full_for, params.interval);
        let back_at = age + span(left.times(excess.interval));
        Use { permits: left.ceil(), back_at, interval: span(excess.interval), ..used }
    });
    Vec::from_iter([used, Use { permits: owed, due, ..used }].into_iter().chain(excess))
}
