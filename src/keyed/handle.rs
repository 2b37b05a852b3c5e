//! One key of a table, as an account.

use std::ops::Deref;
use std::sync::Arc;

use super::call::Call;
use super::own_policy::OwnPolicy;
use super::shared::{Shared, Tables, on_table};
use super::windows::KeyRules;
use crate::account::{AccountId, Command};
use crate::error::ConfigError;
use crate::flavors::{Access, Decide, Flavor, Holder, Sliding, UnlessSealed};
use crate::packed::{Attempt, Params};
use crate::policy::{Algorithm, Policy, check_change};
use crate::queue::Queue;
use crate::time::{SharedReading, Stopwatch};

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
    fn call(&self, access: Access) -> Call<'_> {
        // A call that names a policy moves the key to it.
        let access =
            if access == Access::Lower && self.own.is_some() { Access::Book } else { access };
        Call { common: &self.keyed.common, key: self.key, own: self.own.as_ref(), access }
    }
}

impl<T: Deref<Target = Shared> + Sync> Holder for Handle<T> {
    type Source<'a> = KeyRules<'a>;

    #[inline(always)]
    fn algorithm(&self) -> Algorithm {
        self.keyed.common.settings.algorithm
    }

    #[inline(always)]
    fn stopwatch(&self) -> &Stopwatch {
        &self.keyed.common.settings.engine.stopwatch
    }

    #[inline(always)]
    fn identity(&self) -> AccountId {
        AccountId { owner: self.keyed.common.settings.serial, key: self.key }
    }

    fn params(&self) -> Params {
        let settings = &self.keyed.common.settings;
        self.own.map_or_else(|| settings.latest(), |own| own.params(settings))
    }

    #[inline(always)]
    fn try_quickly<const TAKE: bool>(&self, permits: u64, shared: &mut SharedReading) -> Attempt {
        if let (Tables::State64(table), None) = (&self.keyed.tables, &self.own)
            && let Some(slot) = table.find(self.key, 0)
        {
            return self.keyed.common.settings.try_words::<TAKE>(
                move || (slot, slot),
                permits,
                shared,
            );
        }
        Attempt::Unsure
    }

    #[inline]
    fn update<A>(
        &self,
        flavor: &(impl Flavor + ?Sized),
        access: Access,
        decide: impl Decide<A>,
    ) -> Option<A> {
        match &self.keyed.tables {
            Tables::State128(it) if flavor.is_wide() => {
                it.update(flavor, self.call(access), decide)
            }
            Tables::State64(it) if !flavor.is_wide() => {
                it.update(flavor, self.call(access), decide)
            }
            _ => None,
        }
    }

    fn on_log<A>(
        &self,
        access: Access,
        verb: impl Fn(Sliding<'_, KeyRules<'_>>) -> UnlessSealed<A>,
    ) -> Option<A> {
        let Tables::Sliding(windows) = &self.keyed.tables else { return None };
        windows.update(self.call(access), self.params().capacity, verb)
    }

    fn obey(&self, command: Command) {
        let closes = matches!(command, Command::Pause(_) | Command::BackOff(_));
        let call = self.call(if closes { Access::Pause } else { Access::Forgive });
        on_table!(
            self.keyed,
            table => table.work_on(call, &mut |key, now| key.obey(command, now)),
            windows => windows.obey(call, self.params().capacity, command)
        );
    }

    #[inline]
    fn with_queue(&self, look: &mut dyn FnMut(&Queue)) {
        self.keyed.queues.look_at(self.key, look);
    }

    fn shared_queue(&self) -> Arc<Queue> {
        self.keyed.queues.join(self.key, self.stopwatch())
    }

    fn release_queue(&self) {
        self.keyed.queues.leave(self.key);
    }
}
