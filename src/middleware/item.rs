//! What one request is charged under one rule.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use http::{request, response};

use super::async_limit::{AnyAsyncLimit, Caller, Chore, Held};
use super::client::ClientKey;
use super::config::LayerConfig;
use super::headers::Quota;
use super::in_flight::InFlight;
use super::limits::{Kind, Source, Tier};
use super::rule::Rule;
use crate::account::{Status, with_parts};
use crate::error::{ConfigError, Denied};
use crate::keyed::own_policy;
use crate::limit::Limit;
use crate::policy::Policy;
use crate::time::SharedReading;
use crate::wait::Grant;

/// What a client is told whose permits are held by requests that may yet turn out not to count.
const SOON: Duration = Duration::from_secs(1);

/// Why a rule can't be applied to a request.
pub(super) type Cause = Cow<'static, str>;

/// It borrows nothing, so that it can go along with the response's future.
pub(super) struct Item {
    /// Its index in the layer.
    pub(super) rule: usize,
    pub(super) key: ClientKey,
    pub(super) cost: u64,
    /// Boxed, as are the other parts that most requests lack.
    choice: Option<Box<Choice>>,
    pub(super) state: State,
    in_flight: Option<Box<InFlight>>,
}

/// What a rule has picked for one request, in place of its own.
struct Choice {
    policy: Option<Policy>,
    tier: Option<Tier>,
}

pub(super) enum State {
    Uncharged,
    /// With what it takes to undo the try.
    Tried(u64),
    Granted(Box<Grant>),
    Held(Held),
    Refused(Box<Denied>),
}

/// Runs `$work` on an item's local limit, with its type known, or `$shared` on one in a database.
macro_rules! on_limit {
    ($item:expr, $rule:expr, $limit:ident => $work:expr, $other:pat => $shared:expr) => {
        match &$item.source($rule).kind {
            Kind::Table(table) => {
                let key = table.key(&$item.key);
                let $limit = &match $item.choice.as_ref().and_then(|it| it.policy.as_ref()) {
                    Some(&policy) => key.with_policy(policy).expect("it was checked"),
                    None => key,
                };
                $work
            }
            Kind::Cap($limit, _) => $work,
            Kind::Shared($other) => $shared,
        }
    };
}

/// Refuses a cost above the burst under every policy, so that no request closes a limit for years.
#[inline(always)]
fn check_size(limit: &impl Limit, cost: u64) -> Result<(), Denied> {
    if cost > 1 && cost > limit.status().capacity() { Err(Denied::NEVER) } else { Ok(()) }
}

impl Item {
    /// It is filled in place, as a copy would have to wait for the stores before it.
    pub(super) const BLANK: Self = Self {
        rule: 0,
        key: ClientKey::ANONYMOUS,
        cost: 1,
        choice: None,
        state: State::Uncharged,
        in_flight: None,
    };

    #[inline(always)]
    pub(super) fn fill(
        &mut self,
        config: &LayerConfig,
        rule: &Rule,
        request: &request::Parts,
    ) -> Result<(), Cause> {
        if let Some(key) = &rule.key {
            key.find(request, &mut self.key)?;
        }
        if rule.policy.is_some() || rule.tier.is_some() {
            self.choice = rule.choose(request)?;
        }
        if let Some(cost) = rule.cost.as_ref().or(config.weight.as_ref()) {
            self.cost = cost(request);
        }
        if rule.is_shadow {
            self.key = self.key.in_shadow(true);
            if rule.is_on_enforced_cap {
                return Err("a shadow rule needs a cap that no enforced rule charges".into());
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn caller(&self) -> Caller {
        Caller { key: self.key, policy: self.choice.as_ref().and_then(|it| it.policy) }
    }

    #[inline(always)]
    pub(super) fn source<'a>(&'a self, rule: &'a Rule) -> &'a Source {
        self.choice.as_ref().and_then(|it| it.tier.as_ref()).map_or(&rule.source, |tier| &tier.0)
    }

    #[inline(always)]
    pub(super) fn shared<'a>(&'a self, rule: &'a Rule) -> Option<&'a Arc<dyn AnyAsyncLimit>> {
        if let Kind::Shared(limit) = &self.source(rule).kind { Some(limit) } else { None }
    }

    #[inline(always)]
    pub(super) fn refusal(&self) -> Option<Denied> {
        if let State::Refused(denied) = &self.state { Some(**denied) } else { None }
    }

    #[inline(never)]
    pub(super) fn refuse(&mut self, denied: Denied) {
        self.state = State::Refused(Box::new(denied));
    }

    /// Whether it passes, as far as is known without a trip. Charges nothing.
    #[inline(always)]
    pub(super) fn check(&mut self, rule: &Rule, clock: &mut SharedReading) -> bool {
        let cost = self.cost;
        let checked = match self.state {
            State::Refused(_) => return false,
            _ if cost == 0 => Ok(()),
            _ => {
                on_limit!(self, rule, it => check_size(it, cost).and_then(|()| it.check_with(cost, clock)), _ => Ok(()))
            }
        };
        checked.map_err(|denied| self.refuse(denied)).is_ok()
    }

    /// Charges a local limit, and says whether it passes. One in a database has been asked already.
    #[inline(always)]
    pub(super) fn take(&mut self, rule: &Rule, clock: &mut SharedReading) -> bool {
        let cost = self.cost;
        if rule.needs_response() && self.shared(rule).is_none() {
            self.take_off(rule);
        }
        let taken = on_limit!(self, rule, it => match check_size(it, cost) {
            Err(denied) => return self.note(Err(denied)),
            Ok(()) if rule.needs_response() => return self.note(grant(it, self.deposit(rule))),
            Ok(()) if cost == 0 => return true,
            Ok(()) => it.take_with(cost, clock),
        }, _ => return self.refusal().is_none());
        match taken {
            Ok(token) => self.state = State::Tried(token),
            Err(denied) => self.refuse(denied),
        }
        matches!(self.state, State::Tried(_))
    }

    /// What is charged first. One permit at least if the response names the cost, so that a debt refuses.
    pub(super) fn deposit(&self, rule: &Rule) -> u64 {
        self.cost.max(rule.settle.is_some().into())
    }

    /// Before it is charged, so that a request which that charge refuses can't miss it.
    pub(super) fn take_off(&mut self, rule: &Rule) {
        self.in_flight = rule.needs_response().then(|| Box::new(rule.in_flight.start(self.key)));
    }

    pub(super) fn note(&mut self, outcome: Result<State, Denied>) -> bool {
        let passes = outcome.is_ok();
        self.in_flight.take_if(|_| !passes);
        self.state = outcome.unwrap_or_else(|it| State::Refused(Box::new(it)));
        passes
    }

    /// Leaves just `used` permits charged.
    pub(super) fn settle(&mut self, rule: &Rule, used: u64) -> Option<Chore> {
        // A shared limit's is dropped with the item, after its chore.
        let _in_flight = self.in_flight.take_if(|_| !matches!(self.state, State::Held(_)));
        match std::mem::replace(&mut self.state, State::Uncharged) {
            State::Tried(token) => on_limit!(self, rule, it => undo(it, self.cost, token), _ => ()),
            State::Granted(grant) => {
                on_limit!(self, rule, it => _ = grant.settle(it, used), _ => ())
            }
            State::Held(held) => return Some(held.settle(used)),
            unchanged => self.state = unchanged,
        }
        None
    }

    /// Tells a client to retry soon if that may help, or else returns the lock-out that it has earned.
    pub(super) fn answer_refusal(&mut self, rule: &Rule) -> Option<Duration> {
        let wait = self.refusal().filter(|it| !it.is_paused())?.retry_after()?;
        if rule.needs_response() && rule.in_flight.has(self.key) {
            self.refuse(Denied::after(wait.min(SOON)));
            return None;
        }
        // Until it could pass anyway, or a retry before then would start another.
        Some(rule.lock_out?.max(wait))
    }

    /// Corrects the charge by the `response`.
    pub(super) fn close(&mut self, rule: &Rule, response: &response::Parts) -> Option<Chore> {
        let used = match &rule.count_if {
            Some(counts) if !counts(response) => 0,
            _ => rule.settle.as_ref()?(response).or((self.cost == 0).then_some(0))?,
        };
        let was_reset = self.in_flight.as_deref().is_some_and(InFlight::was_reset);
        self.settle(rule, if was_reset { used.max(self.deposit(rule)) } else { used })
    }

    /// `shared` is the status of a limit in a database.
    #[inline(always)]
    pub(super) fn quota(&self, rule: &Rule, shared: Option<Status>) -> Option<Quota> {
        Quota::new(on_limit!(self, rule, it => it.status(), _ => shared?))
    }

    /// The time until more than `quota` has can be had, or a refused request would pass.
    pub(super) fn more_in(&self, rule: &Rule, quota: Quota) -> Option<Duration> {
        match self.refusal() {
            Some(denied) => denied.retry_after(),
            None if quota.remaining == quota.burst => None,
            None => on_limit!(self, rule, it => Some(it.wait_time(quota.remaining + 1)), _ => None),
        }
        .filter(|&wait| wait < Duration::MAX)
    }
}

#[inline(never)]
fn grant(limit: &impl Limit, cost: u64) -> Result<State, Denied> {
    Grant::at_once(limit, cost).map(|grant| State::Granted(Box::new(grant)))
}

fn undo(limit: &impl Limit, cost: u64, token: u64) {
    match limit.sole_account() {
        Some(_) => {
            with_parts(limit, |parts| parts.iter().for_each(|it| it.undo(it.cost(cost), token)))
        }
        None => limit.refund(cost),
    }
}

impl Rule {
    #[inline(never)]
    fn choose(&self, request: &request::Parts) -> Result<Option<Box<Choice>>, Cause> {
        let policy = self.policy.as_ref().and_then(|policy| policy(request));
        let policy =
            policy.map(|it| self.check(it)).transpose().map_err(|error| error.to_string())?;
        let tier = self.tier.as_ref().and_then(|tier| tier(request));
        Ok((policy.is_some() || tier.is_some()).then(|| Box::new(Choice { policy, tier })))
    }

    fn check(&self, policy: Policy) -> Result<Policy, ConfigError> {
        match self.key {
            Some(_) => own_policy(policy),
            None => Err(ConfigError::new("policy", "of a global rule", "set by `reconfigure`")),
        }
    }
}
