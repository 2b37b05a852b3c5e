//! The limiter's verbs on top of the two original algorithms.
//!
//! Rates are finite, the clock only goes forward, and nothing saturates. Queries take a `lag`:
//! time owed on top of the true debt, or with a minus sign forgiven, which bounds a rounded answer.

use std::time::Duration;

use nextfree::{Bucket, Bursty, Policy, Rate, WarmingUp};

use super::exact::{Exact, YEAR, interval, span, whole};
use super::guava::Smooth;
use super::juju::Tokens;

#[derive(Clone, Debug)]
pub struct Model {
    policy: Policy,
    now: Exact,
    /// As of the last write, so that idle time is still there for a larger burst to claim.
    state: State,
    /// When the last pause ends.
    pause_end: Option<Exact>,
}

#[derive(Clone, Debug)]
enum State {
    Guava(Smooth),
    Juju(Tokens),
}

/// The model at one instant, with idle time credited and pauses applied.
#[derive(Debug)]
pub struct View {
    now: Exact,
    /// A stepped bucket keeps its balance through a pause, and grants nothing before this.
    closed_until: Exact,
    state: State,
}

impl Model {
    pub fn new(policy: Policy) -> Self {
        Self { policy, now: whole(0), state: State::new(policy, &whole(0)), pause_end: None }
    }

    pub fn policy(&self) -> Policy {
        self.policy
    }

    pub fn now(&self) -> &Exact {
        &self.now
    }

    pub fn advance(&mut self, by: Duration) {
        self.now += span(by);
    }

    pub fn view(&self) -> View {
        self.view_of(self.state.clone())
    }

    /// Books `permits`, however long their wait.
    pub fn take(&mut self, permits: u64) {
        if permits > 0 {
            self.state = self.view().state;
            match &mut self.state {
                State::Guava(smooth) => smooth.take(&whole(permits)),
                State::Juju(tokens) => tokens.take(&whole(permits)),
            }
        }
    }

    /// A refund that finds no room changes nothing.
    pub fn refund(&mut self, permits: u64) {
        match (self.policy, &mut self.state) {
            (Policy::Bucket(it), _) if !it.is_stepped() && self.pause_end.is_some() => {
                self.count_past_pause_as_used();
            }
            (Policy::Bursty(_), State::Guava(smooth)) => {
                if let Some(end) = self.pause_end.take_if(|end| *end <= self.now) {
                    smooth.hold_until(&end);
                }
            }
            _ => {}
        }
        let before = self.view();
        let mut state = before.state.clone();
        match (&mut state, &mut self.state) {
            (State::Guava(smooth), _) => smooth.refund(&whole(permits), &self.now),
            (_, State::Juju(tokens)) => return tokens.refund(&whole(permits)),
            _ => unreachable!(),
        }
        let after = self.view_of(state);
        if after.balance(&whole(0)) > before.balance(&whole(0)) {
            self.state = after.state;
        }
    }

    pub fn pause_for(&mut self, duration: Duration) {
        self.count_past_pause_as_used();
        self.pause_end = self.pause_end.take().max(Some(&self.now + span(duration)));
        if let Policy::WarmingUp(_) = self.policy {
            // Written at once, so that the pause doesn't count as idle time.
            self.state = self.view().state;
        }
    }

    fn count_past_pause_as_used(&mut self) {
        if matches!(self.policy, Policy::Bucket(_)) && self.pause_end.as_ref() <= Some(&self.now) {
            (self.state, self.pause_end) = (self.view().state, None);
        }
    }

    pub fn reset(&mut self) {
        (self.state, self.pause_end) = (State::new(self.policy, &self.now), None);
    }

    pub fn set_rate(&mut self, rate: Rate) -> bool {
        self.reconfigure(with_rate(self.policy, rate))
    }

    /// Moves to a policy of the same kind, unless its capacity takes over 4 years to earn.
    pub fn reconfigure(&mut self, policy: Policy) -> bool {
        let interval = interval(policy.rate());
        if matches!(policy, Policy::Bucket(it) if whole(it.capacity()) * &interval > span(4 * YEAR))
        {
            return false;
        }
        if policy == self.policy {
            return true;
        }
        self.count_past_pause_as_used();
        let mut state = State::new(policy, &self.now);
        match (&mut state, &self.state) {
            (State::Guava(new), State::Guava(old)) => new.inherit(old),
            (State::Juju(new), State::Juju(old)) => {
                new.inherit(old.clone(), &self.now, self.pause_end.as_ref())
            }
            _ => panic!("{:?} can't become {policy:?}", self.policy),
        }
        (self.policy, self.state) = (policy, state);
        true
    }

    fn view_of(&self, mut state: State) -> View {
        match &mut state {
            State::Guava(smooth) => {
                smooth.catch_up(&self.now);
                self.pause_end.iter().for_each(|end| smooth.hold_until(end));
            }
            State::Juju(tokens) => {
                tokens.catch_up(&self.now);
                self.pause_end.iter().for_each(|end| tokens.hold_until(end));
            }
        }
        let is_stepped = matches!(&state, State::Juju(tokens) if tokens.is_stepped());
        let closed_until = self.pause_end.clone().filter(|_| is_stepped).unwrap_or_default();
        View { now: self.now.clone(), closed_until, state }
    }

    /// How long Guava's ticket has been in the past; below zero in debt.
    pub fn idle_time(&self) -> Option<Exact> {
        let State::Guava(smooth) = &self.state else { return None };
        Some(&self.now - smooth.due(&whole(0)))
    }
}

impl View {
    pub fn wait(&self, permits: u64, lag: &Exact) -> Exact {
        let due = match &self.state {
            _ if permits == 0 => return whole(0),
            State::Guava(smooth) => smooth.due(lag),
            State::Juju(tokens) => tokens.due(&whole(permits), lag),
        };
        (due.max(self.closed_until.clone()) - &self.now).max(whole(0))
    }

    /// The least patience with which a full limiter would ever grant `permits`.
    pub fn best_wait(&self, permits: u64, lag: &Exact) -> Exact {
        match &self.state {
            State::Guava(_) => whole(0),
            State::Juju(tokens) => tokens.best_wait(&whole(permits), lag),
        }
    }

    pub fn available(&self, lag: &Exact) -> i128 {
        let count = self.balance(lag).floor().to_integer();
        let most = if self.now < self.closed_until { 0 } else { i128::MAX };
        count.clamp(i128::MIN.into(), most.into()).try_into().unwrap()
    }

    fn balance(&self, lag: &Exact) -> Exact {
        match &self.state {
            State::Guava(smooth) => smooth.balance(&self.now, lag),
            State::Juju(tokens) => tokens.balance(lag),
        }
    }
}

impl State {
    fn new(policy: Policy, now: &Exact) -> Self {
        match policy {
            Policy::Bursty(policy) => Self::Guava(Smooth::bursty(policy, now)),
            Policy::WarmingUp(policy) => Self::Guava(Smooth::warming_up(policy, now)),
            Policy::Bucket(policy) => Self::Juju(Tokens::new(policy, now)),
            _ => panic!("no model of {policy:?}"),
        }
    }
}

fn with_rate(policy: Policy, rate: Rate) -> Policy {
    match policy {
        Policy::Bursty(old) => {
            let new = Bursty::new(rate).max_burst(old.get_max_burst());
            if old.starts_full() { new.starting_full() } else { new }.into()
        }
        Policy::WarmingUp(old) => {
            WarmingUp::new(rate, old.period()).cold_factor(old.get_cold_factor()).into()
        }
        Policy::Bucket(old) => {
            let new = Bucket::new(rate, old.capacity()).starting_with(old.starting_permits());
            if old.is_stepped() { new.stepped() } else { new }.into()
        }
        _ => panic!("no model of {policy:?}"),
    }
}
