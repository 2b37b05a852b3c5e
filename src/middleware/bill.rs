//! What one request is charged under all the rules that apply to it.
//!
//! Limits in a database are asked first, and then the local ones are charged in one step. The rules
//! that are enforced are charged all or none.

use std::sync::Arc;
use std::time::Duration;

use http::{request, response};
use smallvec::SmallVec;

use super::async_limit::{Chore, Lack};
use super::client::ClientKey;
use super::config::LayerConfig;
use super::control::Control;
use super::decision::Outcome;
use super::grpc;
use super::headers::{Fields, Quota, Quotas};
use super::item::{Cause, Item, State};
use crate::account::Status;
use crate::error::Denied;
use crate::time::SharedReading;

pub(super) struct Bill {
    /// Those of the rules that are enforced, and then the shadows.
    items: SmallVec<[Item; 6]>,
    enforced: usize,
    pub(super) has_shared: bool,
    chores: Vec<Chore>,
    pub(super) lack: Option<Box<Lack>>,
    /// By item, for the limits in a database.
    statuses: Vec<Option<Status>>,
}

/// A bill that is given back unless it is taken out, so that a dropped request leaves no half charge.
struct Unfinished<'a>(Bill, &'a LayerConfig);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        self.0.give_back(self.1);
    }
}

impl Bill {
    pub(super) const EMPTY: Self = Self {
        items: SmallVec::new_const(),
        enforced: 0,
        has_shared: false,
        chores: Vec::new(),
        lack: None,
        statuses: Vec::new(),
    };

    /// Finds the rules that apply. Charges nothing yet.
    #[inline(always)]
    pub(super) fn fill(
        &mut self,
        config: &LayerConfig,
        request: &request::Parts,
    ) -> Result<(), Cause> {
        for (index, rule) in config.rules.iter().enumerate() {
            if rule.when.as_ref().is_some_and(|when| !when(request)) {
                continue;
            }
            self.items.push(Item::BLANK);
            let [earlier @ .., item] = &mut self.items[..] else { unreachable!() };
            item.rule = index;
            if let Err(cause) = item.fill(config, rule, request) {
                self.items.pop();
                config.report(rule, ClientKey::ANONYMOUS, Outcome::Failed(&cause), request);
                if rule.is_shadow { continue } else { return Err(cause) }
            }
            self.has_shared |= item.shared(rule).is_some();
            self.enforced += usize::from(!rule.is_shadow);
            // A limit that two rules name is charged once, at the larger cost.
            for other in
                earlier.iter_mut().filter(|it| config.rules[it.rule].is_shadow == rule.is_shadow)
            {
                let (theirs, own) = (other.source(&config.rules[other.rule]), item.source(rule));
                if theirs.id == own.id && other.key == item.key {
                    let is_larger = other.cost.saturating_mul(theirs.times)
                        < item.cost.saturating_mul(own.times);
                    *if is_larger { &mut other.cost } else { &mut item.cost } = 0;
                }
            }
        }
        Ok(())
    }

    /// Charges the local limits, and says whether the request passes.
    #[inline(always)]
    pub(super) fn charge(&mut self, config: &LayerConfig) -> bool {
        let (clock, rules) = (&mut SharedReading::default(), &config.rules[..]);
        let (enforced, shadows) = self.items.split_at_mut(self.enforced);
        // The first needs no check, as nothing has been charged when it refuses.
        let mut passes = true;
        for item in enforced.iter_mut().skip(1) {
            passes = passes && item.check(&rules[item.rule], clock);
        }
        for item in enforced {
            passes = passes && item.take(&rules[item.rule], clock);
        }
        if !passes || !shadows.is_empty() {
            self.conclude(config, passes);
        }
        passes
    }

    /// Charges the shadows of a request that `passes`, and otherwise finds all that refuse it.
    #[inline(never)]
    fn conclude(&mut self, config: &LayerConfig, passes: bool) {
        if !passes {
            self.give_back(config);
        }
        for at in (if passes { self.enforced } else { 0 })..self.items.len() {
            let item = &mut self.items[at];
            let (rule, clock) = (&config.rules[item.rule], &mut SharedReading::default());
            if !(if passes { item.take(rule, clock) } else { item.check(rule, clock) })
                && let Some(lock_out) = item.answer_refusal(rule)
            {
                self.control(config, at, Control::Pause(lock_out));
            }
        }
    }

    /// Has the limit of the item `at` that place obey.
    fn control(&mut self, config: &LayerConfig, at: usize, control: Control) {
        let item = &mut self.items[at];
        let refusal = item.refusal();
        if let Control::Pause(wait) = control {
            item.refuse(Denied::paused(wait));
        }
        match item.source(&config.rules[item.rule]).obey(item.caller(), control) {
            Ok(None) => {}
            // Any other error is a database's, whose words are not for clients.
            Ok(Some(work)) => self.chores.push(Chore(Some(Box::pin(async move {
                Some(Lack { cause: *work.await.err()?.downcast().ok()?, at, refusal })
            })))),
            Err(cause) => self.note_lack(Lack { cause, at, refusal }),
        }
    }

    fn note_lack(&mut self, lack: Lack) {
        lack.refusal.into_iter().for_each(|it| self.items[lack.at].refuse(it));
        self.lack = Some(Box::new(lack));
    }

    fn give_back(&mut self, config: &LayerConfig) {
        self.chores
            .extend(self.items.iter_mut().filter_map(|it| it.settle(&config.rules[it.rule], 0)));
    }

    /// [`charge`](Self::charge), for a bill that has limits in a database.
    pub(super) async fn charge_with_trips(self, config: Arc<LayerConfig>) -> (Self, bool) {
        let mut unfinished = Unfinished(self, &config);
        let (bill, rules) = (&mut unfinished.0, &config.rules);
        let mut passes = true;
        for item in &mut bill.items[..bill.enforced] {
            let rule = &rules[item.rule];
            passes &= match item
                .shared(rule)
                .and_then(|it| it.foresee(item.caller(), item.deposit(rule)))
            {
                Some(denied) => item.note(Err(denied)),
                None => item.check(rule, &mut SharedReading::default()),
            };
        }
        // Caps after clients, so that a flood from one client never touches them.
        let mut order = Vec::from_iter(0..bill.items.len());
        order.sort_by_key(|&at| (at >= bill.enforced, rules[bill.items[at].rule].key.is_none()));
        for at in order {
            let (item, rule) = (&bill.items[at], &rules[bill.items[at].rule]);
            if let Some(limit) = item.shared(rule).filter(|_| passes || rule.is_shadow) {
                let cost = item.deposit(rule);
                let taken = Arc::clone(limit).take(item.caller(), cost, Some(Duration::ZERO));
                bill.items[at].take_off(rule);
                let taken = taken.await.map(State::Held);
                passes &= bill.items[at].note(taken) || rule.is_shadow;
            }
        }
        if passes {
            passes = bill.charge(&config);
        } else {
            // A local limit may have refilled since it refused, but the databases weren't asked.
            bill.conclude(&config, false);
        }
        if !passes || !bill.chores.is_empty() {
            bill.catch_up(&config, !passes).await;
        }
        (std::mem::replace(bill, Self::EMPTY), passes)
    }

    /// Waits for what it has left to limits in a database. Then it may ask how they stand.
    pub(super) async fn catch_up(&mut self, config: &LayerConfig, is_answering: bool) {
        while let Some(chore) = self.chores.pop() {
            chore.finish().await.into_iter().for_each(|it| self.note_lack(it));
        }
        for at in (0..self.enforced).filter(|_| is_answering && config.styles.any()) {
            let item = &self.items[at];
            let look = item
                .shared(&config.rules[item.rule])
                .map(|it| Arc::clone(it).look(item.caller(), false));
            let status = if let Some(look) = look { look.await } else { None };
            self.statuses.push(status);
        }
    }

    /// The place of the enforced item with the longest refusal, and that.
    fn refusal(&self) -> Option<(usize, Denied)> {
        let refusals = self.items[..self.enforced].iter().enumerate();
        let longest = refusals
            .filter_map(|(at, it)| Some(it.refusal()?.by(Some(at))))
            .reduce(Denied::longer)?;
        Some((longest.member()?, longest.by(None)))
    }

    /// Tells the hook how it was charged, and returns the refusal, if any.
    pub(super) fn report(&self, config: &LayerConfig, request: &request::Parts) -> Option<Denied> {
        let refusal = self.refusal();
        for (at, item) in self.items.iter().enumerate().filter(|_| config.hook.is_some()) {
            let outcome = match (item.refusal(), refusal) {
                (Some(denied), _) if at >= self.enforced => Outcome::WouldRefuse(denied),
                (_, Some((by, denied))) if by == at => Outcome::Refused(denied),
                (_, Some(_)) => continue,
                (_, None) => Outcome::Granted,
            };
            config.report(&config.rules[item.rule], item.key, outcome, request);
        }
        if let Some(lack) = &self.lack {
            let (item, cause) = (&self.items[lack.at], lack.cause.to_string());
            config.report(&config.rules[item.rule], item.key, Outcome::Failed(&cause), request);
        }
        refusal.map(|it| it.1)
    }

    /// Whether it has to go along with the request, for [`close`](Self::close).
    #[inline(always)]
    pub(super) fn needs_response(&self, config: &LayerConfig) -> bool {
        config.has_late_rules || config.styles.ietf || self.has_shared && config.styles.any()
    }

    /// Corrects the charges by the `response`.
    pub(super) fn close(&mut self, config: &LayerConfig, response: &response::Parts) {
        let disguised = grpc::as_http(response);
        let response = disguised.as_ref().unwrap_or(response);
        for at in 0..self.items.len() {
            let item = &mut self.items[at];
            let rule = &config.rules[item.rule];
            if item.refusal().is_some() {
                // A shadow that would have refused would never have seen the response.
            } else if rule.reset_if.as_ref().is_some_and(|clears| clears(response)) {
                rule.in_flight.note_reset(item.key);
                self.control(config, at, Control::RefundAll);
            } else {
                self.chores.extend(item.close(rule, response));
            }
        }
    }

    #[inline(always)]
    fn quota(&self, config: &LayerConfig, at: usize) -> Option<Quota> {
        let item = &self.items[at];
        item.quota(&config.rules[item.rule], self.statuses.get(at).copied().flatten())
    }

    /// That of the limit with least left.
    #[inline(always)]
    pub(super) fn tightest(&self, config: &LayerConfig) -> Option<Quota> {
        let mut tightest = None;
        for at in 0..self.enforced {
            tightest = Quota::tighter(tightest, self.quota(config, at));
        }
        tightest
    }

    pub(super) fn quotas(&self, config: &LayerConfig) -> Quotas {
        let mut fields = Fields::default();
        for at in (0..self.enforced).filter(|_| config.styles.ietf) {
            let (item, rule) = (&self.items[at], &config.rules[self.items[at].rule]);
            if let Some(quota) = self.quota(config, at) {
                let policy = item.caller().policy.or_else(|| item.source(rule).policy());
                fields.push(&rule.field_name, quota, policy, item.more_in(rule, quota));
            }
        }
        let refusal = self.refusal();
        let x_ratelimit = config.styles.x_ratelimit.then(|| match refusal {
            Some((at, _)) => self.quota(config, at),
            None => self.tightest(config),
        });
        Quotas {
            x_ratelimit: x_ratelimit.flatten(),
            fields,
            is_own_refusal: refusal.is_some(),
            lack: self.lack.as_ref().map(|it| it.cause),
        }
    }
}
