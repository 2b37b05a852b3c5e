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

    /// Leaves no more than one `interval` saved at `end`, or one step at the first step from then.
    pub fn hold_until(&mut self, end: &Exact, interval: &Exact) {
        let empty_at = self.next_refill(end) - self.step.as_ref().unwrap_or(interval);
        let earned_since = (&self.refilled_at - empty_at) / &self.interval;
        self.balance = earned_since.min(self.balance.clone());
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

    /// Takes over the time that `old` has saved or owes.
    pub fn inherit(&mut self, old: &Self) {
        self.refilled_at = old.refilled_at.clone();
        self.balance = &old.balance * &old.interval / &self.interval;
    }

    fn next_refill(&self, from: &Exact) -> Exact {
        self.step.as_ref().map_or(from.clone(), |step| (from / step).ceil() * step)
    }
}

fn last_refill(step: Option<&Exact>, now: &Exact) -> Exact {
    step.map_or(now.clone(), |step| (now / step).floor() * step)
}
