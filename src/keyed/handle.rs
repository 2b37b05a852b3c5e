//! One key of a table, as an account.

use std::cell::Cell;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use super::common::{Common, Moment};
use super::open_key::OpenKey;
use super::page::{Slot, tag};
use super::record::{Call, KeyRules, KeyWord, Record, Terms};
use super::table::Table;
use crate::account::{AccountId, Command};
use crate::error::ConfigError;
use crate::flavors::{
    Access, Content, Decide, Flavor, Holder, Settings, Sliding, Snapshot, UnlessSealed, try_words,
    without_notes,
};
use crate::packed::{Attempt, Params, Rules, Sealed, State};
use crate::policy::{Algorithm, Bucket, Policy, Rate, check};
use crate::queue::Queue;
use crate::time::{SharedReading, Stopwatch, nanos};

/// `T` borrows the table, or keeps it alive.
#[derive(Clone, Copy)]
pub(super) struct Handle<T> {
    pub(super) table: T,
    /// The key's hash.
    pub(super) key: u64,
    pub(super) own: Own,
}

/// The policy that a handle's calls bring.
#[derive(Clone, Copy)]
pub(super) enum Own {
    /// That of the plan with this number, or the table's for 0.
    Numbered(usize),
    Other(Policy),
}

impl Own {
    pub(super) const NONE: Self = Self::Numbered(0);

    fn new(common: &Common, policy: Policy) -> Result<Self, ConfigError> {
        let policy = own_policy(policy)?;
        let number = common.plans.give_number(policy, || common.own_params(policy));
        Ok(number.map_or(Self::Other(policy), Self::Numbered))
    }
}

/// `policy` if a key can have it. No kind of policy matters without a limit.
pub(crate) fn own_policy(policy: Policy) -> Result<Policy, ConfigError> {
    match check(policy) {
        Ok(()) => Ok(policy),
        Err(_) if policy == Policy::CLOSED => Ok(policy),
        Err(_) if policy.rate() == Rate::UNLIMITED => {
            Ok(Bucket::new(Rate::UNLIMITED, u64::MAX).into())
        }
        Err(error) => Err(error),
    }
}

impl<T: Deref<Target = Table>> Handle<T> {
    #[inline(always)]
    pub(super) fn set_policy(&mut self, policy: Policy) -> Result<(), ConfigError> {
        // One that has a plan has been checked.
        match self.table.common.plans.number_of(&policy) {
            Some(number) => self.own = Own::Numbered(number),
            None => self.own = Own::new(&self.table.common, policy)?,
        }
        Ok(())
    }

    #[inline(always)]
    fn own(&self) -> Option<&Policy> {
        match &self.own {
            Own::Numbered(number) => {
                self.table.common.plans.with_number(*number).map(|it| &it.policy)
            }
            Own::Other(policy) => Some(policy),
        }
    }

    #[inline(always)]
    fn call(&self, access: Access) -> Call<'_> {
        // A cap that names a policy moves the key to it.
        let access =
            if access == Access::Lower && self.own().is_some() { Access::Book } else { access };
        Call { common: &self.table.common, key: self.key, own: self.own(), access }
    }

    /// For a call that acts on the key under whichever policy it has.
    fn work_on(&self, access: Access, mut work: impl FnMut(&mut OpenKey, &Moment<'_>)) {
        let call = self.call(access);
        let own = call.own.filter(|&&it| it != Policy::CLOSED);
        self.table.work_on(Call { own, ..call }, &|_| false, &mut work);
    }

    /// Runs a verb `in_place` if it can be, and otherwise on the key's copy.
    #[inline(always)]
    fn run<A>(
        &self,
        call: Call<'_>,
        in_place: impl Fn(Slot<'_>) -> Option<A>,
        on_copy: impl Fn(&mut OpenKey, &Moment<'_>) -> Option<A>,
    ) -> Option<A> {
        if let Some(answer) = self.table.in_place(call.key, &in_place) {
            return Some(answer);
        } else if matches!(call.own, Some(Policy::Closed)) && call.brings_policy() {
            let (plan, now) = (call.common.plan(Policy::CLOSED), &call.common.moment());
            return on_copy(&mut OpenKey::unknown(Some(plan), Duration::ZERO, now), now);
        }
        let answer = Cell::new(None);
        let in_place = |slot: Slot<'_>| in_place(slot).map(|it| answer.set(Some(it))).is_some();
        self.table.work_on(call, &in_place, &mut |key, now| {
            if call.brings_policy() {
                key.switch(call.own, now);
            }
            answer.set(on_copy(key, now));
        });
        answer.into_inner()
    }

    pub(super) fn policy(&self) -> Policy {
        self.table.own_policy(self.key).flatten().unwrap_or_else(|| self.table.policy())
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        let (common, mut saved) = (&self.table.common, None);
        // Held, so that the table's policy is that of its settings.
        let writer = common.settings.writer();
        self.work_on(Access::Query, |key, now| {
            let key = std::mem::replace(key, OpenKey::unknown(None, Duration::ZERO, now));
            saved = Some(key.into_snapshot(writer.policy(), now));
        });
        // After the state, so that the time in between isn't earned twice.
        let taken_at_unix_nanos = nanos(common.stopwatch().clock.wall_time());
        Snapshot { taken_at_unix_nanos, ..saved.expect("a query always has a key") }
    }

    pub(super) fn restore(&self, saved: &Snapshot) -> Result<(), ConfigError> {
        check(saved.policy).and_then(|()| saved.check())?;
        let (common, own) =
            (&self.table.common, self.own().copied().filter(|&it| it != Policy::CLOSED));
        let (writer, wall) =
            (common.settings.writer(), nanos(common.stopwatch().clock.wall_time()));
        let plan = (saved.policy != writer.policy()).then(|| common.plan(saved.policy));
        self.work_on(Access::Book, |key, now| {
            *key = OpenKey::restored(saved, plan.clone(), wall, now);
            if own.is_some() {
                key.switch(own.as_ref(), now);
            }
            if now.rules(&now.table).is_backing_off() {
                key.back_off(now);
            }
        });
        Ok(())
    }
}

/// The hot path of a try under the plan with `number`.
#[inline(never)]
fn try_numbered<const TAKE: bool>(table: &Table, key: u64, number: usize, permits: u64) -> Attempt {
    let (engine, plan) = (&table.common.settings.engine, table.common.plans.with_number(number));
    let (Some(plan), Some(slot)) = (plan, &table.find_tag(tag(key, number))) else {
        return Attempt::Unsure;
    };
    let words = move || (KeyWord { word: slot, plan: Some(plan), special: None }, Sealed);
    try_words::<TAKE>(
        (engine, plan.policy.algorithm()),
        words,
        permits,
        &mut SharedReading::default(),
    )
}

/// The hot path of a try on a key that has a record.
#[inline(never)]
fn try_record<const TAKE: bool>(
    table: &Table,
    key: u64,
    own: Option<&Policy>,
    permits: u64,
) -> Attempt {
    let (common, shared) = (&table.common, &mut SharedReading::default());
    let Some(record) = table.find_tag(key).and_then(|slot| slot.record()) else {
        return Attempt::Unsure;
    };
    let call = Call { common, key, own, access: Access::Try };
    let Some(record) = record.as_deref().filter(|it| it.terms().allow(call)) else {
        return Attempt::Unsure;
    };
    let settings = (&common.settings.engine, record.terms().algorithm(common));
    match record {
        Record::Narrow(terms, it) => {
            try_words::<TAKE>(settings, move || (terms.on(it), Sealed), permits, shared)
        }
        Record::Wide(terms, it) => {
            try_words::<TAKE>(settings, move || (Sealed, terms.on(it)), permits, shared)
        }
        Record::Log(terms, log) => {
            Sliding { log, source: KeyRules::Shared(common, terms) }.try_quickly::<TAKE>(permits)
        }
    }
}

impl<T: Deref<Target = Table> + Sync> Holder for Handle<T> {
    type Source<'a> = KeyRules<'a>;

    #[inline(always)]
    fn algorithm(&self) -> Algorithm {
        self.own().map_or(self.table.common.settings.algorithm, |it| it.algorithm())
    }

    fn algorithm_for(&self, access: Access) -> Option<Algorithm> {
        let of_table = self.table.common.settings.algorithm;
        match self.call(access).brings_policy() {
            true => Some(self.algorithm()),
            false => match self.table.own_policy(self.key) {
                None if access == Access::Forgive => None,
                own => Some(own.flatten().map_or(of_table, Policy::algorithm)),
            },
        }
    }

    #[inline(always)]
    fn stopwatch(&self) -> &Stopwatch {
        self.table.common.stopwatch()
    }

    #[inline(always)]
    fn identity(&self) -> AccountId {
        AccountId { owner: self.table.common.settings.serial(), key: self.key }
    }

    fn params(&self) -> Params {
        let common = &self.table.common;
        self.own().map_or_else(|| common.settings.latest(), |&own| common.plan(own).params)
    }

    #[inline(always)]
    fn try_quickly<const TAKE: bool>(&self, permits: u64, shared: &mut SharedReading) -> Attempt {
        let Settings { engine, algorithm, .. } = &self.table.common.settings;
        match &self.own {
            Own::Numbered(0) if !algorithm.needs_record() => {}
            Own::Numbered(0) => return try_record::<TAKE>(&self.table, self.key, None, permits),
            Own::Numbered(it) => return try_numbered::<TAKE>(&self.table, self.key, *it, permits),
            Own::Other(it) => return try_record::<TAKE>(&self.table, self.key, Some(it), permits),
        }
        let Some(slot) = self.table.find_tag(self.key) else {
            return if TAKE { self.table.try_newcomer(self.key, permits) } else { Attempt::Unsure };
        };
        try_words::<TAKE>((engine, *algorithm), move || (slot, Sealed), permits, shared)
    }

    #[inline]
    fn update<A>(
        &self,
        flavor: &(impl Flavor + ?Sized),
        access: Access,
        decide: impl Decide<A>,
    ) -> Option<A> {
        let (call, engine) = (self.call(access), &self.table.common.settings.engine);
        let on_word = move |rules: &Rules<'_>, state: State| without_notes(decide, rules, state);
        let allow =
            |terms: &Terms| terms.allow(call) && terms.algorithm(call.common) == flavor.algorithm();
        let in_place = |slot: Slot<'_>| {
            let plan = call.common.plans.with_number(slot.number()).map(Arc::as_ref);
            let algorithm = plan.map_or(call.common.settings.algorithm, |it| it.policy.algorithm());
            let on_slot = (call.suits(plan) && algorithm == flavor.algorithm()).then(|| {
                engine.update(flavor, &KeyWord { word: &slot, plan, special: None }, on_word)
            });
            on_slot.flatten().or_else(|| {
                slot.with_record(|record| match record {
                    _ if !allow(record.terms()) => None,
                    Record::Narrow(terms, it) => engine.update(flavor, &terms.on(it), on_word),
                    Record::Wide(terms, it) => engine.update(flavor, &terms.on(it), on_word),
                    Record::Log(..) => None,
                })
            })?
        };
        self.run(call, in_place, |key, now| match key.content {
            Content::Ticket(it, _) if it.algorithm() == flavor.algorithm() => {
                key.decide(now, decide)
            }
            _ => None,
        })
    }

    #[inline]
    fn on_log<A>(
        &self,
        access: Access,
        verb: impl Fn(Sliding<'_, KeyRules<'_>>) -> UnlessSealed<A>,
    ) -> Option<A> {
        let call = self.call(access);
        let in_place = |slot: Slot<'_>| {
            slot.with_record(|record| match record {
                Record::Log(terms, log) if terms.allow(call) => {
                    verb(Sliding { log, source: KeyRules::Shared(call.common, terms) })
                }
                _ => None,
            })
        };
        self.run(call, in_place, |key, now| {
            let Content::Log(log) = &key.content else { return None };
            verb(Sliding { log, source: KeyRules::Open(&now.rules(&key.params(now))) })
        })
    }

    fn obey(&self, command: Command) {
        let closes = matches!(command, Command::Pause(_) | Command::BackOff(_));
        let access = if closes { Access::Book } else { Access::Forgive };
        self.work_on(access, |key, now| key.obey(command, now));
    }

    #[inline]
    fn with_queue(&self, look: &mut dyn FnMut(&Queue)) {
        self.table
            .queues
            .look_at(self.key, |policy, queue| _ = (policy == self.own()).then(|| look(queue)));
    }

    fn with_each_queue(&self, look: &mut dyn FnMut(&Queue)) {
        self.table.queues.look_at(self.key, |_, queue| look(queue));
    }

    fn shared_queue(&self) -> Arc<Queue> {
        self.table.queues.join(self.key, self.own(), self.stopwatch())
    }

    fn release_queue(&self) {
        self.table.queues.leave(self.key, self.own());
    }
}
