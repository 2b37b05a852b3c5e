//! One key of a table, as a limit.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use super::own_policy::OwnPolicy;
use super::record::{Moment, OpenKey};
use super::table::Call;
use super::windows::{KeyLog, KeyRules};
use super::{Shared, Tables, on_table};
use crate::algorithm::{Params, Rules, State};
use crate::error::{ConfigError, Denied};
use crate::limit::{Limit, LimitId, Member, Visitor};
use crate::policy::{Policy, check_change};
use crate::queue::Queue;
use crate::state::{Access, Decide, Engine, Sliding, Stored, UnlessSealed};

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
                Some(slot) => engine.try_acquire(&slot, &slot, permits, || self.try_again(permits)),
                None => self.try_as_newcomer(permits),
            },
            _ if permits == 0 => Ok(()),
            _ => self.try_again(permits),
        }
    }

    #[inline(never)]
    fn try_as_newcomer(&self, permits: u64) -> Result<(), Denied> {
        let (call, decide) = (self.call(Access::Charge), crate::state::trying(permits));
        let answer = (permits > 0)
            .then(|| on_table!(self.keyed, it => it.update_locked(call, decide), _ => None));
        answer.flatten().unwrap_or(Ok(()))
    }

    pub(super) fn pause_for(&self, duration: Duration) {
        let end = || self.keyed.engine.stopwatch.elapsed().saturating_add(duration);
        self.work_on(
            Access::Pause,
            |key, now| key.pause_for(duration, now),
            |key, _| key.set_pause_end(|old| old.max(end())),
        );
    }

    pub(super) fn resume(&self) {
        self.work_on(Access::Forgive, OpenKey::resume, |key, _| {
            key.set_pause_end(|_| Duration::ZERO)
        });
    }

    pub(super) fn reset(&self) {
        let forget =
            |key: &mut OpenKey, now: Moment<'_>| *key = OpenKey::unknown(None, Duration::ZERO, now);
        self.work_on(Access::Forgive, forget, |key, window| {
            window.log.clear(window.source);
            key.set_pause_end(|_| Duration::ZERO);
        });
    }

    fn work_on(
        &self,
        kind: Access,
        mut work: impl FnMut(&mut OpenKey, Moment<'_>),
        for_window: impl Fn(&KeyLog, Sliding<'_, KeyRules<'_>>),
    ) {
        on_table!(self.keyed, table => table.work_on(self.call(kind), &mut work), windows => {
         let call = self.call(kind);
         windows.update_locked(call, self.params().capacity, |key, log| { for_window(key, log); Some(()) });
        });
        self.wake();
    }

    #[inline(always)]
    fn call(&self, kind: Access) -> Call<'_> {
        // A call that names a policy moves the key to it.
        let kind = if kind == Access::Lower && self.own.is_some() { Access::Charge } else { kind };
        Call { engine: &self.keyed.engine, key: self.key, own: self.own.as_ref(), kind }
    }

    #[inline]
    fn decide<A>(&self, kind: Access, decide: impl Decide<A>) -> Option<A> {
        on_table!(self.keyed, table => table.update(self.call(kind), decide), _ => None)
    }
}

const ANSWERED: &str = "only a call that forgives can find no state";

impl<T: Deref<Target = Shared>> Stored for Handle<T> {
    type Source<'a> = KeyRules<'a>;

    fn on_log<A>(
        &self,
        access: Access,
        verb: impl Fn(Sliding<'_, KeyRules<'_>>) -> UnlessSealed<A>,
    ) -> Option<A> {
        let Tables::Sliding(windows) = &self.keyed.tables else { return None };
        windows.update(self.call(access), self.params().capacity, verb)
    }

    #[inline(always)]
    fn engine(&self) -> &Engine {
        &self.keyed.engine
    }

    fn identity(&self) -> LimitId {
        LimitId { owner: self.keyed.engine.address(), key: self.key }
    }

    #[inline]
    fn update<A>(&self, decide: impl Decide<A>) -> A {
        self.decide(Access::Charge, decide).expect(ANSWERED)
    }

    fn read<A>(&self, look: impl Fn(&Rules<'_>, State) -> A + Copy) -> A {
        let decide = move |rules: &Rules<'_>, state| (state, look(rules, state));
        self.decide(Access::Query, decide).expect(ANSWERED)
    }

    fn credit(&self, change: impl Fn(&Rules<'_>, State) -> State + Copy) {
        self.decide(Access::Forgive, move |rules, it| (change(rules, it), ()));
    }

    fn lower(&self, change: impl Fn(&Rules<'_>, State) -> State + Copy) {
        self.decide(Access::Lower, move |rules, it| (change(rules, it), ()));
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
