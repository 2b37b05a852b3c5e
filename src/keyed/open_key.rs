//! A key as plain data, for all that one CAS can't do to it.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use super::common::{Moment, params_for};
use super::plan::Plan;
use super::record::{Record, Special, Terms};
use crate::account::Command;
use crate::flavors::{self, Content, Decide, Ledger, Log, Need, Snapshot, Use, unknown_ticket};
use crate::packed::{Gate, Masked, OwnedWord, Params, State, State64, State128, Word};
use crate::policy::{Policy, Rate, check_change};
use crate::sync::AtomicU64;

/// Ranks a paused key after any debt.
const PAUSED: f32 = 1e20;

/// What a slot holds.
pub(super) enum Occupant {
    /// With the number of its plan.
    Word(usize, Masked),
    Record(Arc<Record>),
}

impl Occupant {
    #[inline]
    pub(super) fn number(&self) -> usize {
        if let Self::Word(number, _) = self { *number } else { 0 }
    }
}

/// A key's state, read before the clock that it is judged by.
pub(super) enum Copied {
    Word(Terms, Masked),
    Log(Terms, Log),
}

impl Copied {
    /// With `seals`, no taker can change the original afterwards.
    pub(super) fn of(record: &Record, seals: bool) -> Self {
        match record {
            Record::Narrow(terms, word) => Self::Word(terms.clone(), Self::read(word, seals)),
            Record::Wide(terms, word) => Self::Word(terms.clone(), Self::read(word, seals)),
            Record::Log(terms, log) => Self::Log(terms.clone(), log.copy(seals)),
        }
    }

    pub(super) fn read(word: &impl Word, seals: bool) -> Masked {
        if seals { word.seal() } else { word.load() }
    }
}

pub(super) struct OpenKey {
    /// `None` for the table's policy.
    pub(super) plan: Option<Arc<Plan>>,
    pub(super) gate: Option<Gate>,
    pub(super) uncounted: Option<Use>,
    pub(super) content: Content,
}

impl OpenKey {
    /// A key that isn't in the table. It is full, unless the table has backed off or the clock is
    /// before `refilled_by`.
    #[inline(always)]
    pub(super) fn unknown(
        plan: Option<Arc<Plan>>,
        refilled_by: Duration,
        now: &Moment<'_>,
    ) -> Self {
        let algorithm =
            plan.as_ref().map_or(now.common.settings.algorithm, |it| it.policy.algorithm());
        let content = flavors::flavor(algorithm).map_or_else(
            || Content::Log(Log::new()),
            |flavor| {
                let state = match &plan {
                    Some(plan) => {
                        State::at(unknown_ticket(flavor, &now.rules(&plan.params), refilled_by))
                    }
                    None => now.unknown(flavor, refilled_by),
                };
                Content::Ticket(flavor, Ledger::new(state))
            },
        );
        let mut key = Self { plan, gate: None, uncounted: None, content };
        if now.table.back_off_end > 0 && key.plan.is_some() {
            key.back_off(now);
        }
        key
    }

    /// A key from the table, brought up to date.
    pub(super) fn open(copied: Copied, now: &Moment<'_>) -> Self {
        let (Copied::Word(terms, _) | Copied::Log(terms, _)) = &copied;
        let (plan, special) = (terms.plan().cloned(), terms.special());
        let (gate, uncounted) = special.map_or((None, None), |it| (it.gate, it.uncounted));
        let content = match copied {
            Copied::Log(_, log) => Content::Log(log),
            Copied::Word(terms, word) => {
                let flavor = flavors::flavor(terms.algorithm(now.common)).expect("it has a ticket");
                let ledger = match terms.special() {
                    None if plan.is_none() => now.ledger_in(flavor, word),
                    special => {
                        let params = |table| params_for(table, plan.as_deref(), gate.as_ref());
                        let notes = special.and_then(|it| Some((it, it.ledger.clone()?)));
                        // Otherwise a change of the table has passed it by, as it had no need to follow.
                        let is_followed = plan.is_none() || notes.is_some();
                        let table = match special.filter(|_| is_followed) {
                            Some(special) => &now.table_with(special.table_mask),
                            None => &now.table,
                        };
                        let old = &params(table);
                        let mut ledger =
                            Ledger::new(word.under(old.mask).expect("it has that mask"));
                        if let Some((special, mut noted)) = notes {
                            noted.set_idle_left(&special.idle_left, old.mask);
                            noted.state = ledger.state;
                            ledger = noted;
                        }
                        if table.mask != now.table.mask {
                            now.follow(flavor, old, &params(&now.table), &mut ledger);
                        }
                        ledger
                    }
                };
                Content::Ticket(flavor, ledger)
            }
        };
        let mut key = Self { plan, gate, uncounted, content };
        if !key.is_plain() {
            // Not at the very end, as a waiter who wakes then is booked as of a nanosecond earlier.
            key.gate.take_if(|gate| gate.end < Some(now.age()));
            key.uncounted = key.uncounted.and_then(|it| it.left_at(now.age()));
            key.decide(now, |_: &_, _: &mut _| ());
        }
        key
    }

    /// The key that `saved` describes at the wall time `wall`, on `plan`, which has its policy.
    pub(super) fn restored(
        saved: &Snapshot,
        plan: Option<Arc<Plan>>,
        wall: u64,
        now: &Moment<'_>,
    ) -> Self {
        let gate = (saved.pause_nanos > 0).then(|| saved.gate(now.age(), wall));
        let gate = gate.filter(|it| it.end.is_some());
        let params = &params_for(&now.table, plan.as_deref(), gate.as_ref());
        let content = saved.content(&now.rules(params), wall);
        let mut key = Self { plan, gate, uncounted: None, content };
        if !key.is_plain() {
            key.decide(now, |_: &_, _: &mut _| ());
        }
        key
    }

    /// `table` is the table's policy. The caller sets the wall time.
    pub(super) fn into_snapshot(self, table: Policy, now: &Moment<'_>) -> Snapshot {
        let (params, policy) =
            (&self.params(now), self.plan.as_ref().map_or(table, |it| it.policy));
        let own_gate = &params.with_gate(self.gate.unwrap_or_default());
        Snapshot::of(policy, self.content, &now.rules(params), own_gate)
    }

    #[inline(always)]
    pub(super) fn params<'a>(&self, now: &'a Moment<'_>) -> Cow<'a, Params> {
        match (self.plan.as_deref(), self.gate.as_ref()) {
            (None, None) => Cow::Borrowed(&now.table),
            (plan, gate) => Cow::Owned(params_for(&now.table, plan, gate)),
        }
    }

    /// `None` if it has a log.
    #[inline]
    pub(super) fn decide<T>(&mut self, now: &Moment<'_>, decide: impl Decide<T>) -> Option<T> {
        let (params, mut answer) = (&self.params(now), None);
        if let Content::Ticket(flavor, ledger) = &mut self.content {
            let rules = &now.rules(params);
            flavor.apply(rules, ledger, &mut |ledger| answer = Some(decide(rules, ledger)));
        }
        answer
    }

    /// Leaves it one permit at the end of the last back-off.
    pub(super) fn back_off(&mut self, now: &Moment<'_>) {
        if let Content::Ticket(flavor, _) = self.content {
            self.decide(now, |rules: &_, ledger: &mut _| flavor.back_off(rules, ledger));
        }
    }

    /// Converts it from the settings `old`, whose policy could change to its own on a limiter.
    fn follow(&mut self, old: &Params, now: &Moment<'_>) {
        let new = &self.params(now);
        if let Content::Ticket(flavor, ledger) = &mut self.content {
            now.follow(*flavor, old, new, ledger);
        }
    }

    /// Moves it to the policy `to`, or to the table's, keeping what it has used.
    #[inline]
    pub(super) fn switch(&mut self, to: Option<&Policy>, now: &Moment<'_>) {
        if to != self.plan.as_ref().map(|it| &it.policy) {
            self.convert(to.map(|&policy| now.common.plan(policy)), now);
        }
    }

    fn convert(&mut self, to: Option<Arc<Plan>>, now: &Moment<'_>) {
        let policy =
            |it: &Option<Arc<Plan>>| it.as_ref().map_or(now.common.first_policy, |it| it.policy);
        let (old, old_policy, new_policy) = (&self.params(now), policy(&self.plan), policy(&to));
        // A limiter's own rule would count all use as earned back on an unlimited plan.
        let is_unlimited = to.as_ref().is_some_and(|it| it.policy.rate() == Rate::UNLIMITED);
        self.plan = to;
        if self.uncounted.is_none() && !is_unlimited && check_change(old_policy, new_policy).is_ok()
        {
            return self.follow(old, now);
        }
        let mut uses = self.content.uses(&now.rules(old));
        uses.extend(self.uncounted);
        (self.content, self.uncounted) =
            Content::of_uses(new_policy.algorithm(), &now.rules(&self.params(now)), uses);
        if now.rules(&self.params(now)).is_backing_off() {
            self.back_off(now);
        }
    }

    pub(super) fn obey(&mut self, command: Command, now: &Moment<'_>) {
        if command == Command::Reset {
            return *self = Self::unknown(None, Duration::ZERO, now);
        }
        let old = &self.params(now);
        let gate = command.applied_to(self.gate.unwrap_or_default(), now.age());
        self.gate = gate.end.is_some().then_some(gate);
        self.follow(old, now);
    }

    pub(super) fn need(&self, now: &Moment<'_>) -> Need {
        let params = &self.params(now);
        let need = self.content.need(&now.rules(params));
        if let Some(end) = self.gate.and_then(|gate| gate.end) {
            // Of those, the one whose pause ends first goes first.
            let left = end.saturating_sub(now.age()).as_secs_f32().min(1e12);
            return Need::Used(PAUSED * (1.0 + left));
        }
        // An unlimited plan mustn't make light of it.
        let share = |it: Use| it.permits as f32 / params.burst().min(now.table.burst()) as f32;
        self.uncounted.map_or(need, |it| Need::Used(need.share() + share(it)))
    }

    #[inline]
    fn is_plain(&self) -> bool {
        let has_notes = matches!(&self.content, Content::Ticket(_, ledger) if ledger.has_notes());
        self.gate.is_none() && self.uncounted.is_none() && !has_notes
    }

    /// Whether there is nothing to tell it from the [`unknown`](Self::unknown) key that had `ticket`.
    #[inline]
    pub(super) fn is_untouched(&self, ticket: Option<State>) -> bool {
        self.is_plain()
            && match &self.content {
                Content::Ticket(_, ledger) => Some(ledger.state) == ticket,
                Content::Log(log) => log.last_return() == 0,
            }
    }

    #[inline]
    pub(super) fn ticket(&self) -> Option<State> {
        if let Content::Ticket(_, ledger) = &self.content { Some(ledger.state) } else { None }
    }

    /// What to put in its slot.
    #[inline(always)]
    pub(super) fn close(self, now: &Moment<'_>) -> Occupant {
        let (is_plain, table_mask) = (self.is_plain(), now.table.mask);
        let Self { plan, gate, uncounted, content } = self;
        let mask = plan.as_ref().map_or(table_mask, |it| it.params.mask);
        let number = plan.as_ref().map_or(Some(0), |it| it.number);
        let terms = |ledger: Option<Ledger>| {
            if is_plain {
                return plan.map_or(Terms::Table, Terms::Own);
            }
            let mut ledger = ledger.filter(Ledger::has_notes);
            let idle_left = AtomicU64::new(ledger.as_mut().map_or(0, |it| it.idle_left(mask)));
            Terms::Special(Arc::new(Special {
                plan,
                gate,
                uncounted,
                ledger,
                table_mask,
                idle_left,
            }))
        };
        Occupant::Record(Arc::new(match content {
            Content::Log(log) => Record::Log(terms(None), log),
            Content::Ticket(flavor, ledger) => {
                let word = Masked::new(ledger.state, mask);
                if let Some(number) = number.filter(|_| is_plain && !flavor.is_wide()) {
                    return Occupant::Word(number, word);
                }
                match terms(Some(ledger)) {
                    terms if flavor.is_wide() => Record::Wide(terms, State128::new(word)),
                    terms => Record::Narrow(terms, State64::new(word)),
                }
            }
        }))
    }
}
