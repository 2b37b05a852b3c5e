//! One key of a table, as a limit.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use super::own_policy::OwnPolicy;
use super::record::{Moment, OpenKey};
use super::table::{Call, CallKind};
use super::{Shared, Tables, on_table};
use crate::algorithm::{Params, Rules, State};
use crate::error::{ConfigError, Denied};
use crate::limit::{Limit, LimitId, Member, Visitor};
use crate::policy::{Policy, check_change};
use crate::queue::Queue;
use crate::state::{Decide, Engine, Start, Stored};

/// `T` borrows the table, or keeps it alive.
#[derive(Clone, Copy)]
pub(super) struct Handle<T> {
    pub(super) keyed: T,
    /// The key's hash, which isn't zero.
    pub(super) key: u64,
    pub(super) own: Option<OwnPolicy>,
}

impl<T: Deref<Target = Shared>> Handle<T> {
    pub(super) fn with_policy(self, policy: Policy) -> Result<Self, ConfigError> {
        check_change(self.keyed.first_policy, policy)?;
        Ok(Self { own: Some(OwnPolicy::new(policy, &self.keyed.hasher)), ..self })
    }

    #[inline(always)]
    pub(super) fn try_acquire(&self, permits: u64) -> Result<(), Denied> {
        let Shared { engine, tables, .. } = &*self.keyed;
        match (tables, self.own.is_none()) {
            (Tables::State64(table), true) => match table.find(self.key, 0) {
                Some(slot) => {
                    engine.try_acquire(&slot, &slot, permits, |it| self.try_again(it, permits))
                }
                None => self.try_as_newcomer(permits),
            },
            _ if permits == 0 => Ok(()),
            _ => self.try_again(Start::Fresh, permits),
        }
    }

    #[inline(never)]
    fn try_as_newcomer(&self, permits: u64) -> Result<(), Denied> {
        let (call, decide) = (self.call(CallKind::Charge), crate::state::trying(permits));
        let answer =
            (permits > 0).then(|| on_table!(self.keyed, it => it.update_locked(call, decide)));
        answer.flatten().unwrap_or(Ok(()))
    }

    pub(super) fn pause_for(&self, duration: Duration) {
        self.work_on(CallKind::Pause, |key, now| key.pause_for(duration, now));
    }

    pub(super) fn resume(&self) {
        self.work_on(CallKind::Forgive, OpenKey::resume);
    }

    pub(super) fn reset(&self) {
        self.work_on(CallKind::Forgive, |key, now| {
            *key = OpenKey::unknown(None, Duration::ZERO, now)
        });
    }

    fn work_on(&self, kind: CallKind, mut work: impl FnMut(&mut OpenKey, Moment<'_>)) {
        on_table!(self.keyed, table => table.work_on(self.call(kind), &mut work));
        self.wake();
    }

    #[inline(always)]
    fn call(&self, kind: CallKind) -> Call<'_> {
        Call { engine: &self.keyed.engine, key: self.key, own: self.own.as_ref(), kind }
    }

    #[inline]
    fn decide<A>(&self, kind: CallKind, start: Start, decide: impl Decide<A>) -> Option<A> {
        on_table!(self.keyed, table => table.update(self.call(kind), start, decide))
    }
}

const ANSWERED: &str = "only a call that forgives can find no state";

impl<T: Deref<Target = Shared>> Stored for Handle<T> {
    #[inline(always)]
    fn engine(&self) -> &Engine {
        &self.keyed.engine
    }

    fn identity(&self) -> LimitId {
        LimitId { owner: self.keyed.engine.address(), key: self.key }
    }

    #[inline]
    fn update_from<A>(&self, start: Start, decide: impl Decide<A>) -> A {
        self.decide(CallKind::Charge, start, decide).expect(ANSWERED)
    }

    fn read<A>(&self, look: impl Fn(&Rules<'_>, State) -> A + Copy) -> A {
        let decide = move |rules: &Rules<'_>, state| (state, look(rules, state));
        self.decide(CallKind::Query, Start::Fresh, decide).expect(ANSWERED)
    }

    fn credit(&self, change: impl Fn(&Rules<'_>, State) -> State + Copy) {
        self.decide(CallKind::Forgive, Start::Fresh, move |rules, it| (change(rules, it), ()));
    }

    fn params(&self) -> Params {
        let engine = &self.keyed.engine;
        self.own.map_or_else(|| engine.params(), |own| own.params(&engine.stopwatch))
    }

    #[inline]
    fn with_queue(&self, look: &mut dyn FnMut(&Queue)) {
        self.keyed.queues.look_at(self.key, look);
    }

    fn shared_queue(&self) -> Arc<Queue> {
        self.keyed.queues.join(self.key, &self.keyed.engine.stopwatch)
    }

    fn release_queue(&self) {
        self.keyed.queues.leave(self.key);
    }
}

impl<T: Deref<Target = Shared> + Sync> Member for Handle<T> {
    #[inline]
    fn visit<'a>(&'a self, visitor: Visitor<'_, 'a>) {
        visitor.show(self);
    }
}
