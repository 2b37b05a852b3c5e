//! juju's algorithm: a balance and the time of its last refill. The caller pays.

use nextfree::Bucket;

use super::exact::{Exact, interval, span, whole};

#[derive(Clone, Debug)]
pub struct Tokens {
    balance: Exact,
    refilled_at: Exact,
    interval: Exact,
    capacity: Exact,
    /// The time between refills, unless they are continuous.
    step: Option<Exact>,
}

impl Tokens {
    pub fn new(policy: Bucket, now: &Exact) -> Self {
        let step = policy.is_stepped().then(|| span(policy.rate().period()));
        Self {
            balance: whole(policy.starting_permits()),
            refilled_at: last_refill(step.as_ref(), now),
            interval: interval(policy.rate()),
            capacity: whole(policy.capacity()),
            step,
        }
    }

    /// Adds the refills up to `now`, and forgets what is beyond the capacity.
    pub fn catch_up(&mut self, now: &Exact) {
        let refill = last_refill(self.step.as_ref(), now);
        let earned = (&refill - &self.refilled_at) / &self.interval;
        self.balance = (&self.balance + earned).min(self.capacity.clone());
        self.refilled_at = refill;
    }

    /// Leaves no more than one permit saved at `end`, or a full bucket if it is stepped.
    pub fn hold_until(&mut self, end: &Exact) {
        self.balance = self.balance.clone().min(self.most_before(end));
    }

    fn most_before(&self, end: &Exact) -> Exact {
        let at_end = if self.step.is_some() { self.capacity.clone() } else { whole(1) };
        at_end - (last_refill(self.step.as_ref(), end) - &self.refilled_at) / &self.interval
    }

    pub fn is_stepped(&self) -> bool {
        self.step.is_some()
    }

    /// The balance, given `lag` more of debt.
    pub fn balance(&self, lag: &Exact) -> Exact {
        &self.balance - lag / &self.interval
    }

    /// When the balance covers `permits`, given `lag` more of debt. It may be in the past.
    pub fn due(&self, permits: &Exact, lag: &Exact) -> Exact {
        self.next_refill(&(&self.refilled_at + (permits - &self.balance) * &self.interval + lag))
    }

    /// The shortest wait for `permits` at any time: when full, and just before a step.
    pub fn best_wait(&self, permits: &Exact, lag: &Exact) -> Exact {
        let wait = self.next_refill(&((permits - &self.capacity) * &self.interval + lag));
        self.step.as_ref().map_or(wait.clone(), |step| wait - step + whole(1))
    }

    pub fn take(&mut self, permits: &Exact) {
        self.balance -= permits;
    }

    pub fn refund(&mut self, permits: &Exact) {
        self.balance += permits;
    }

    /// Takes over what `old` has used. If that reaches past the end of a pause, it counts from there.
    pub fn inherit(&mut self, mut old: Self, now: &Exact, pause_end: Option<&Exact>) {
        old.catch_up(now);
        if let Some(end) = pause_end.filter(|end| old.balance < old.most_before(end)) {
            old.catch_up(end);
        }
        let used = &old.capacity - &old.balance;
        self.balance = (&self.capacity - used).max(old.balance.min(whole(0)));
        self.refilled_at = old.refilled_at;
    }

    fn next_refill(&self, from: &Exact) -> Exact {
        self.step.as_ref().map_or(from.clone(), |step| (from / step).ceil() * step)
    }
}

fn last_refill(step: Option<&Exact>, now: &Exact) -> Exact {
    step.map_or(now.clone(), |step| (now / step).floor() * step)
}
