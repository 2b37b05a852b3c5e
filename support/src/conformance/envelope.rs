//! Checks the envelope over every run of grants, whatever the clock does. It needs no model.

use std::time::Duration;

use nextfree::{Policy, Rate};

use super::calls::{Answer, Call};
use super::referee::{HORIZON, is_forever};
use crate::model::exact::{Exact, eighths, interval, span, whole};

/// Permits are counted as the time that they take to earn.
#[derive(Debug, Default)]
pub struct Envelope {
    /// How much more than a nanosecond the next grant may be early.
    pub(super) tolerance: Exact,
    /// All that was granted, less refunds and the allowance for rounding.
    spent: Exact,
    /// The least that `spent` was ahead of the clock at any grant: the worst start for a span.
    least_lead: Option<Exact>,
    latest_due: Exact,
    has_booked: bool,
    has_refunded: bool,
    may_have_saturated: bool,
}

impl Envelope {
    /// Notes a call that began at the age `now`, and panics if it broke the envelope of `policy`.
    pub fn note(&mut self, policy: Policy, now: Duration, call: Call, answer: Answer) {
        if policy.rate() == Rate::UNLIMITED || matches!(policy, Policy::Window(_)) {
            return *self = Self::default();
        }
        match (call, call.grant(answer)) {
            // A debt needn't be kept in full past the horizon.
            (_, Some((_, wait)))
                if self.may_have_saturated && now.saturating_add(wait) > HORIZON => {}
            (_, Some((permits, wait))) if !is_forever(wait) => {
                self.has_booked |= !wait.is_zero() && !call.blocks();
                self.grant(policy, permits, span(now) + span(wait));
            }
            (Call::Refund(permits), _) if !self.may_have_saturated => {
                self.spent -= whole(permits) * interval(policy.rate()) + eighths(2);
                // A warm-up may also get back a surcharge that was paid before these settings.
                if let (Policy::WarmingUp(it), false) = (policy, self.has_refunded) {
                    self.spent -= span(it.period());
                }
                self.has_refunded = true;
            }
            (Call::Refund(_) | Call::Reset | Call::SetRate(_) | Call::Reconfigure(_), _)
                if answer == Answer::Done =>
            {
                *self = Self::default();
            }
            // What was booked in the pause keeps its time, where it can come on top of a burst.
            (Call::Resume(_), _) if self.has_booked => *self = Self::default(),
            (Call::Unlimit, _) => *self = Self::default(),
            (Call::Restart(..), _) if self.may_have_saturated => *self = Self::default(),
            // A snapshot is in whole nanoseconds.
            (Call::Restart(..), _) => self.spent -= whole(1),
            _ => {}
        }
    }

    fn grant(&mut self, policy: Policy, permits: u64, due: Exact) {
        let interval = interval(policy.rate());
        let cost = whole(permits) * &interval;
        // What may be spent at once, and the part of this request that was earned while it waited.
        let (burst, spread) = match policy {
            Policy::Bursty(it) => (span(it.get_max_burst()) + &cost, whole(0)),
            Policy::Bucket(it) => {
                let step = if it.is_stepped() { it.rate().period() } else { Duration::ZERO };
                let beyond_capacity = whole(permits.saturating_sub(it.capacity())) * &interval;
                (whole(it.capacity()) * &interval + span(step), beyond_capacity)
            }
            _ => (cost.clone(), whole(0)),
        };
        let lead = &self.spent + spread - &due;
        let least_lead = self.least_lead.take().unwrap_or(lead.clone()).min(lead);
        self.may_have_saturated |= &due + &cost > span(HORIZON);
        self.latest_due = due.max(self.latest_due.clone());
        // Above 100,000/s, rounding errs on the slow side.
        self.spent += cost - eighths(2 * u32::from(policy.rate().as_per_second() <= 1e5));
        let excess = &self.spent - &self.latest_due - &least_lead - burst;
        assert!(
            excess <= whole(1) + &self.tolerance,
            "{policy:?} is {} ns over its envelope",
            excess.ceil()
        );
        self.least_lead = Some(least_lead);
    }
}
