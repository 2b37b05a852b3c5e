//! Charging a request when one of its limits is on a server.

use super::ClientKey;
use super::limits::{Cap, RequestCost, Table};
use super::response::{Quota, Verdict};
use crate::error::Denied;
use crate::keyed::Key;
use crate::limit::{Action, Member, Status, check_all, for_each_part, take_all};
use crate::redis;

enum Limit<'a> {
    Local(&'a dyn Member),
    Shared(&'a redis::Key),
}

impl Limit<'_> {
    fn status(&self) -> Option<Status> {
        let mut status = None;
        match self {
            Self::Local(member) => for_each_part(member, |part| status = Some(part.limit.status())),
            Self::Shared(key) => status = key.known_status(),
        }
        status
    }

    fn burst(&self) -> u64 {
        match self {
            Self::Local(_) => self.status().map_or(u64::MAX, |status| status.capacity()),
            Self::Shared(key) => key.burst(),
        }
    }

    fn known_refusal(&self, permits: u64) -> Option<Denied> {
        match self {
            Self::Local(member) => check_all(member, permits).err(),
            Self::Shared(key) => key.known_refusal(permits),
        }
    }

    async fn try_acquire(&self, permits: u64) -> Result<(), Denied> {
        match self {
            Self::Local(member) => {
                take_all(member, permits, &|_| Action::Take { as_of: None }, &mut |_, _| {})
            }
            Self::Shared(key) => key.try_acquire(permits).await,
        }
    }
}

/// A charge that is undone unless it is kept, so that a dropped request leaves no half of one.
struct HalfCharge<'a>(&'a Limit<'a>, u64);

impl Drop for HalfCharge<'_> {
    fn drop(&mut self) {
        match *self {
            Self(_, 0) => {}
            Self(Limit::Local(member), permits) => {
                for_each_part(member, |part| part.limit.refund(permits))
            }
            Self(Limit::Shared(key), permits) => key.give_back(permits),
        }
    }
}

impl RequestCost {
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
        Verdict { outcome, quota: self.with_quota.then(|| Quota::of(own.status()?)).flatten() }
    }

    /// The client's own limit goes first, so that a flood from it never touches the cap.
    async fn charge_both(self, own: &Limit<'_>, cap: Option<&Limit<'_>>) -> Result<(), Denied> {
        let limits = || [own].into_iter().chain(cap);
        if limits().any(|limit| self.exceeds_burst(|| limit.burst())) {
            return Err(Denied::NEVER);
        }
        if let Some(denied) =
            limits().filter_map(|limit| limit.known_refusal(self.weight)).reduce(Denied::longer)
        {
            return Err(denied);
        }
        let Some(cap) = cap else { return own.try_acquire(self.weight).await };
        if let (Limit::Shared(own), Limit::Shared(cap)) = (own, cap) {
            return redis::All::new([*own, *cap]).try_acquire(self.weight).await;
        }
        own.try_acquire(self.weight).await?;
        let mut half = HalfCharge(own, self.weight);
        cap.try_acquire(self.weight).await?;
        half.1 = 0;
        Ok(())
    }
}
