//! juju's algorithm: a balance and the time of its last refill. The caller pays.

use nextfree::Bucket;
use num_traits::Signed;

use super::exact::{Exact, interval, shorten, span, whole};

#[derive(Clone, Debug)]
pub struct Tokens {
    balance: Exact,
    /// In the future after a booking during a pause.
    refilled_at: Exact,
    interval: Exact,
    capacity: Exact,
    /// The time between refills, unless they are continuous.
    step: Option<Exact>,
    excess: Option<Excess>,
}

/// Use that a smaller capacity hides, and the interval of the slowest rate that it comes from.
#[derive(Clone, Debug)]
struct Excess {
    permits: Exact,
    interval: Exact,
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
            excess: None,
        }
    }

    /// Adds the refills up to `now`.
    pub fn catch_up(&mut self, now: &Exact) {
        let refill = last_refill(self.step.as_ref(), now).max(self.refilled_at.clone());
        let passed = &refill - &self.refilled_at;
        let earned = &passed / &self.interval;
        if let Some(excess) = &mut self.excess {
            excess.permits -= (passed / &excess.interval - &earned).max(whole(0));
        }
        self.refilled_at = refill;
        self.add(&earned, now);
    }

    /// What finds the bucket full goes to the excess, as the idle time that it stands for.
    pub fn add(&mut self, permits: &Exact, now: &Exact) {
        let spilled = (self.balance(now, &whole(0)) + permits - &self.capacity).max(whole(0));
        self.balance += permits - &spilled;
        if let Some(excess) = &mut self.excess {
            excess.permits -= spilled * &self.interval / (&excess.interval).max(&self.interval);
        }
        self.excess.take_if(|excess| !excess.permits.is_positive());
    }

    /// Leaves no more than `permits` at the time `at`.
    pub fn cap(&mut self, permits: &Exact, at: &Exact) {
        self.balance -= (self.balance(at, &whole(0)) - permits).max(whole(0));
    }

    /// The balance at the time `at` if it had no capacity, given `lag` more of debt.
    pub fn balance(&self, at: &Exact, lag: &Exact) -> Exact {
        let passed = last_refill(self.step.as_ref(), at) - &self.refilled_at;
        &self.balance + (passed - lag) / &self.interval
    }

    /// When the balance covers `permits`, given `lag` more of debt. It may be in the past.
    pub fn due(&self, permits: &Exact, lag: &Exact) -> Exact {
        self.next_refill(&(&self.refilled_at + (permits - &self.balance) * &self.interval + lag))
    }

    pub fn full_at(&self, lag: &Exact) -> Exact {
        self.due(&self.capacity, lag)
    }

    /// The shortest wait for `permits` at any time: when full, and just before a step.
    pub fn best_wait(&self, permits: &Exact, lag: &Exact) -> Exact {
        let wait = self.next_refill(&((permits - &self.capacity) * &self.interval + lag));
        self.step.as_ref().map_or(wait.clone(), |step| wait - step + whole(1))
    }

    pub fn take(&mut self, permits: &Exact) {
        self.balance -= permits;
    }

    /// The permits that it is short of being full.
    pub fn used(&self, now: &Exact) -> Exact {
        &self.capacity - self.balance(now, &whole(0))
    }

    pub fn earned(&self, from: &Exact, to: &Exact) -> Exact {
        let [from, to] = [from, to].map(|it| last_refill(self.step.as_ref(), it));
        (to - from) / &self.interval
    }

    pub fn excess(&self) -> Exact {
        self.excess.as_ref().map_or(whole(0), |it| it.permits.clone())
    }

    /// Takes over what `old` has used, as of its last refill.
    pub fn inherit(&mut self, old: &Self, keeps_balance: bool) {
        let hidden = old.excess();
        let used = &old.capacity - &old.balance + &hidden;
        let (in_sight, added) = (&old.capacity - &old.balance, &self.capacity - &old.capacity);
        // The excess counts only against capacity that is added, so a raise never lowers the balance.
        let counted = in_sight + hidden.clone().min(added.clone().max(whole(0)));
        self.balance = match keeps_balance {
            true => old.balance.clone(),
            false => (&self.capacity - counted).max(old.balance.clone().min(whole(0))),
        };
        self.refilled_at = old.refilled_at.clone();
        let mut permits = used - (&self.capacity - &self.balance);
        let earlier = old.excess.as_ref().map(|it| it.interval.clone());
        let slowest = earlier.max((permits > hidden).then(|| old.interval.clone()));
        shorten(&mut permits);
        shorten(&mut self.balance);
        self.excess = permits.is_positive().then(|| Excess { permits, interval: slowest.unwrap() });
    }

    fn next_refill(&self, from: &Exact) -> Exact {
        self.step.as_ref().map_or(from.clone(), |step| (from / step).ceil() * step)
    }
}

fn last_refill(step: Option<&Exact>, now: &Exact) -> Exact {
    step.map_or(now.clone(), |step| (now / step).floor() * step)
}
