//! What one request is charged under each rule that applies to it.

use std::borrow::Cow;
use std::time::Duration;

use http::Response;
use http::request::Parts;
use smallvec::SmallVec;

use super::client::ClientKey;
use super::config::LayerConfig;
use super::decision::Outcome;
use super::headers::{Quota, QuotaHeaders};
use super::limits::Tier;
use super::rule::{Rule, Scope};
use super::target::Target;
use crate::account::{AnyLimit, Order, Visitor, with_parts};
use crate::error::Denied;
use crate::policy::Policy;

/// Lists with an item for each rule allocate only if they are longer than this.
pub(super) type PerRule<T> = SmallVec<[T; 3]>;

/// Why a rule can't be applied to a request.
pub(super) type Cause = Cow<'static, str>;

/// It borrows nothing, so that it can go along with the response's future.
#[derive(Default)]
pub(super) struct Bill {
    pub(super) items: PerRule<Item>,
}

/// One rule's part of a [`Bill`].
pub(super) struct Item {
    /// Its index in the layer.
    pub(super) rule: usize,
    client: ClientKey,
    pub(super) cost: u64,
    tier: Option<Tier>,
    policy: Option<Policy>,
    pub(super) state: ItemState,
}

#[derive(Clone, Copy)]
pub(super) enum ItemState {
    Uncharged,
    /// At this time on its limit's clock.
    Charged(Duration),
    #[cfg(feature = "redis")]
    ChargedOnServer(crate::redis::Receipt),
    Refused(Denied),
}

/// The targets of some items, with their costs.
struct Targets<'a>(PerRule<(Target<'a>, u64)>);

impl AnyLimit for Targets<'_> {
    fn mention<'a>(&'a self, mut visitor: Visitor<'_, 'a>) {
        for (index, (target, cost)) in self.0.iter().enumerate().filter(|(_, it)| it.1 > 0) {
            target.mention(visitor.at(index).times(*cost));
        }
    }
}

impl Item {
    fn new(
        config: &LayerConfig,
        index: usize,
        request: &Parts,
        client: Option<ClientKey>,
    ) -> Result<Self, Cause> {
        let rule = &config.rules[index];
        let item = Self {
            rule: index,
            client: match &rule.scope {
                Scope::EachClient(_, key) => client.map_or_else(|| key.of(request), Ok)?,
                Scope::Everyone(_) => ClientKey::ANONYMOUS,
            },
            cost: rule.cost.as_ref().or(config.weight.as_ref()).map_or(1, |cost| cost(request)),
            tier: rule.tier.as_ref().and_then(|tier| tier(request)),
            policy: rule.policy.as_ref().and_then(|policy| policy(request)),
            state: ItemState::Uncharged,
        };
        if item.policy.is_some() {
            let target = Target::new(&rule.scope, &item.client, item.tier.as_ref(), item.policy);
            target.map_err(|error| error.to_string())?;
        }
        Ok(item)
    }

    pub(super) fn target<'a>(&'a self, rules: &'a [Rule]) -> Target<'a> {
        Target::new(&rules[self.rule].scope, &self.client, self.tier.as_ref(), self.policy)
            .expect("the policy was checked, and a table's kind never changes")
    }

    pub(super) fn refund(&mut self, rules: &[Rule]) {
        match (self.state, self.target(rules)) {
            (ItemState::Charged(taken_at), target) => target.refund(self.cost, taken_at),
            #[cfg(feature = "redis")]
            (ItemState::ChargedOnServer(receipt), Target::Shared(key)) => key.give_back(receipt),
            _ => return,
        }
        self.state = ItemState::Uncharged;
    }

    fn quota(&self, config: &LayerConfig) -> Option<Quota> {
        let (rule, target) = (&config.rules[self.rule], self.target(&config.rules));
        let mut quota = Quota::new(&rule.name, target.status()?)?;
        if config.styles.ietf {
            let table_policy = || match &rule.scope {
                Scope::EachClient(own, _) => self.tier.as_ref().unwrap_or(own).policy(),
                Scope::Everyone(cap) => cap.policy(),
            };
            quota.rate = Some(self.policy.unwrap_or_else(table_policy).rate());
        }
        quota.more_in = match self.state {
            ItemState::Refused(denied) => denied.retry_after(),
            _ if config.styles.ietf && quota.remaining < quota.burst => {
                target.wait_time(quota.remaining + 1)
            }
            _ => None,
        };
        Some(quota)
    }
}

impl Bill {
    /// Charges nothing yet. `client` is the key of a layer's only rule, if that is known already.
    pub(super) fn new(
        config: &LayerConfig,
        request: &Parts,
        client: Option<ClientKey>,
    ) -> Result<Self, Cause> {
        let mut bill = Self::default();
        let applies = |rule: &Rule| rule.when.as_ref().is_none_or(|when| when(request));
        for (index, rule) in config.rules.iter().enumerate().filter(|(_, rule)| applies(rule)) {
            match Item::new(config, index, request, client) {
                Ok(item) => bill.items.push(item),
                Err(cause) => {
                    config.report(rule, ClientKey::ANONYMOUS, Outcome::Failed(&cause), request);
                    if !rule.is_shadow {
                        return Err(cause);
                    }
                }
            }
        }
        Ok(bill)
    }

    #[cfg(feature = "redis")]
    pub(super) fn is_local(&self, rules: &[Rule]) -> bool {
        self.items.iter().all(|it| it.target(rules).is_local())
    }

    /// The items that are charged all or none: first those that can refuse, then each shadow alone.
    pub(super) fn groups(&self, rules: &[Rule]) -> PerRule<PerRule<usize>> {
        let (shadows, enforced): (PerRule<usize>, _) =
            (0..self.items.len()).partition(|&at| rules[self.items[at].rule].is_shadow);
        let alone = shadows.into_iter().map(|at| PerRule::from_slice(&[at]));
        [enforced].into_iter().chain(alone).collect()
    }

    /// Charges a bill whose limits are all local.
    pub(super) fn charge(&mut self, rules: &[Rule]) {
        for (index, group) in self.groups(rules).iter().enumerate() {
            if !(self.check(rules, group) && self.take_local(rules, group)) && index == 0 {
                return;
            }
        }
    }

    /// Whether nothing is known to refuse `group`. Otherwise the longest refusal is noted.
    pub(super) fn check(&mut self, rules: &[Rule], group: &[usize]) -> bool {
        let refusals = group.iter().filter_map(|&at| {
            let item = &self.items[at];
            Some(item.target(rules).check(item.cost).err()?.by(Some(at)))
        });
        let refusal = refusals.reduce(Denied::longer);
        refusal.inspect(|&denied| self.refuse(denied.member(), denied)).is_none()
    }

    /// Charges local limits all or none, and returns which of the two.
    pub(super) fn take_local(&mut self, rules: &[Rule], group: &[usize]) -> bool {
        let target = |&at: &usize| (self.items[at].target(rules), self.items[at].cost);
        let (targets, mut taken) = (Targets(group.iter().map(target).collect()), PerRule::new());
        let outcome = with_parts(&targets, |parts| {
            let mut receipts = PerRule::new();
            for part in parts {
                match part.take(Order::now(part.times)) {
                    Ok(receipt) => receipts.push(receipt),
                    Err(denied) => {
                        parts
                            .iter()
                            .zip(receipts)
                            .for_each(|(part, it)| part.give_back(it, it.permits));
                        return Err(denied.by(part.index));
                    }
                }
            }
            let charges = parts.iter().zip(receipts);
            taken.extend(charges.filter_map(|(part, it)| Some((group[part.index?], it.due_age()))));
            Ok(())
        });
        drop(targets);
        taken.into_iter().for_each(|(at, age)| self.items[at].state = ItemState::Charged(age));
        outcome.map_err(|denied| self.refuse(denied.member().map(|it| group[it]), denied)).is_ok()
    }

    pub(super) fn refuse(&mut self, at: Option<usize>, denied: Denied) {
        self.items[at.unwrap_or(0)].state = ItemState::Refused(denied.by(None));
    }

    /// The item that has refused the request, if one has.
    fn refusal(&self, rules: &[Rule]) -> Option<(&Item, Denied)> {
        self.items.iter().find_map(|item| match item.state {
            ItemState::Refused(denied) if !rules[item.rule].is_shadow => Some((item, denied)),
            _ => None,
        })
    }

    /// Tells the hook how it was charged, and returns the refusal, if any.
    pub(super) fn report(
        &self,
        config: &LayerConfig,
        request: &Parts,
    ) -> Option<(Denied, QuotaHeaders)> {
        let report = |item: &Item, outcome| {
            config.report(&config.rules[item.rule], item.client, outcome, request);
        };
        if let Some((item, denied)) = self.refusal(&config.rules) {
            report(item, Outcome::Refused(denied));
            return Some((denied, QuotaHeaders::refused(item.quota(config), config.styles)));
        }
        for item in self.items.iter().filter(|_| config.hook.is_some()) {
            match item.state {
                ItemState::Refused(denied) => report(item, Outcome::WouldRefuse(denied)),
                _ => report(item, Outcome::Granted),
            }
        }
        None
    }

    /// Whether [`close`](Self::close) has anything to do.
    pub(super) fn needs_response(&self, config: &LayerConfig) -> bool {
        config.styles.any() || self.items.iter().any(|it| config.rules[it.rule].count_if.is_some())
    }

    /// Refunds what turns out not to count, and writes the headers.
    pub(super) fn close<B>(&mut self, config: &LayerConfig, response: Response<B>) -> Response<B> {
        let (mut head, body) = response.into_parts();
        for item in &mut self.items {
            if config.rules[item.rule].count_if.as_ref().is_some_and(|counts| !counts(&head)) {
                item.refund(&config.rules);
            }
        }
        if config.styles.any() {
            let enforced = self.items.iter().filter(|item| !config.rules[item.rule].is_shadow);
            let quotas = enforced.filter_map(|item| item.quota(config));
            QuotaHeaders::granted(quotas, config.styles).write(&mut head);
        }
        Response::from_parts(head, body)
    }
}
