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
    pauses: Vec<Pause>,
}

#[derive(Clone, Debug)]
enum State {
    Guava(Smooth),
    Juju(Tokens),
}

#[derive(Clone, Debug)]
struct Pause {
    end: Exact,
    /// The time per permit when it ends.
    interval: Exact,
}

/// The model at one instant, with idle time credited and pauses applied.
#[derive(Debug)]
pub struct View {
    now: Exact,
    state: State,
}

impl Model {
    pub fn new(policy: Policy) -> Self {
        Self { policy, now: whole(0), state: State::new(policy, &whole(0)), pauses: Vec::new() }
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
        let before = self.view();
        let mut state = before.state.clone();
        match &mut state {
            State::Guava(smooth) => smooth.refund(&whole(permits), &self.now),
            State::Juju(tokens) => tokens.refund(&whole(permits)),
        }
        let after = self.view_of(state);
        if after.balance(&whole(0)) > before.balance(&whole(0)) {
            self.state = after.state;
        }
    }

    pub fn pause_for(&mut self, duration: Duration) {
        let mut end = &self.now + span(duration);
        if let Some(running) = self.pauses.pop_if(|pause| pause.end > self.now) {
            end = end.max(running.end);
        }
        self.pauses.push(Pause { end, interval: interval(self.policy.rate()) });
        if let Policy::WarmingUp(_) = self.policy {
            // Written at once, so that the pause doesn't count as idle time.
            self.state = self.view().state;
        }
    }

    pub fn reset(&mut self) {
        self.state = State::new(self.policy, &self.now);
        self.pauses.clear();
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
        let mut state = State::new(policy, &self.now);
        match (&mut state, &self.state) {
            (State::Guava(new), State::Guava(old)) => new.inherit(old),
            (State::Juju(new), State::Juju(old)) => new.inherit(old),
            _ => panic!("{:?} can't become {policy:?}", self.policy),
        }
        if let Some(running) = self.pauses.last_mut().filter(|pause| pause.end > self.now) {
            running.interval = interval;
        }
        (self.policy, self.state) = (policy, state);
        true
    }

    fn view_of(&self, mut state: State) -> View {
        match &mut state {
            State::Guava(smooth) => {
                smooth.catch_up(&self.now);
                self.pauses.iter().for_each(|pause| smooth.hold_until(&pause.end));
            }
            State::Juju(tokens) => {
                tokens.catch_up(&self.now);
                self.pauses.iter().for_each(|pause| tokens.hold_until(&pause.end, &pause.interval));
            }
        }
        View { now: self.now.clone(), state }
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
        (due - &self.now).max(whole(0))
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
        count.clamp(i128::MIN.into(), i128::MAX.into()).try_into().unwrap()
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
