//! Charging a request when one of its limits is on a server.

use super::ClientKey;
use super::limits::{Bill, Cap, Table};
use super::response::{Quota, Verdict};
use crate::account::Account;
use crate::engine::Engine;
use crate::member::Ledger;
use crate::{Denied, Key, redis};

enum Limit<'a> {
    Local(&'a dyn Ledger),
    Shared(&'a redis::Key),
}

impl Limit<'_> {
    fn engine(&self) -> &Engine {
        match self {
            Self::Local(ledger) => ledger.engine(),
            Self::Shared(limiter) => limiter.engine(),
        }
    }

    fn known_refusal(&self, permits: u64) -> Option<Denied> {
        match self {
            Self::Local(ledger) => ledger.refusal(permits),
            Self::Shared(limiter) => limiter.known_refusal(permits),
        }
    }

    async fn try_acquire(&self, permits: u64) -> Result<(), Denied> {
        match self {
            Self::Local(ledger) => ledger.try_acquire(permits),
            Self::Shared(limiter) => limiter.try_acquire(permits).await,
        }
    }

    async fn refund(&self, permits: u64) {
        match self {
            Self::Local(ledger) => {
                ledger.refund(permits);
                ledger.wake();
            }
            Self::Shared(limiter) => limiter.refund(permits).await,
        }
    }

    fn quota(&self) -> Option<Quota> {
        match self {
            Self::Local(ledger) => Quota::of(*ledger),
            Self::Shared(limiter) => {
                let ((available, full_at), engine) = (limiter.standing()?, limiter.engine());
                Quota::new(&engine.rules(), engine.timeline.scale, available.into(), full_at)
            }
        }
    }
}

impl Bill {
    pub(super) async fn charge_in_turn(self, table: Table, cap: Option<Cap>) -> Verdict {
        let (local, shared): (Key<'_, ClientKey>, redis::Key);
        let own = match &table {
            Table::Local(keyed) => {
                local = keyed.key(&self.client);
                Limit::Local(&local)
            }
            Table::Shared(keyed) => {
                shared = keyed.key(self.client);
                Limit::Shared(&shared)
            }
        };
        let cap = cap.as_ref().map(|cap| match cap {
            Cap::Local(limiter) => Limit::Local(&**limiter),
            Cap::Shared(limiter) => Limit::Shared(limiter),
        });
        let outcome = self.charge_both(&own, cap.as_ref()).await;
        Verdict { outcome, quota: self.with_quota.then(|| own.quota()).flatten() }
    }

    /// The client's own limit goes first, so that a flood from it never touches the cap.
    async fn charge_both(self, own: &Limit<'_>, cap: Option<&Limit<'_>>) -> Result<(), Denied> {
        let limits = || [own].into_iter().chain(cap);
        if limits().any(|limit| self.exceeds_burst(limit.engine())) {
            return Err(Denied::NEVER);
        }
        if let Some(denied) =
            Denied::longest(limits().filter_map(|limit| limit.known_refusal(self.weight)))
        {
            return Err(denied);
        }
        own.try_acquire(self.weight).await?;
        let Some(cap) = cap else { return Ok(()) };
        let outcome = cap.try_acquire(self.weight).await;
        if outcome.is_err() {
            own.refund(self.weight).await;
        }
        outcome
    }
}
