//! Guava's algorithm: a next free ticket and stored permits. The next caller pays.

use nextfree::{Bursty, WarmingUp};
use num_traits::Zero;

use super::exact::{Exact, interval, shorten, span, whole};

#[derive(Clone, Debug)]
pub struct Smooth {
    next_free: Exact,
    /// Below zero for a warm-up that has been used past fully warm, which a refund can undo.
    stored: Exact,
    interval: Exact,
    max_stored: Exact,
    ramp: Option<Ramp>,
}

/// While warming up, each stored permit above `threshold` costs `slope` more than the one below.
#[derive(Clone, Debug)]
struct Ramp {
    threshold: Exact,
    slope: Exact,
    idle_per_permit: Exact,
}

impl Smooth {
    pub fn bursty(policy: Bursty, now: &Exact) -> Self {
        let interval = interval(policy.rate());
        let max_stored = span(policy.get_max_burst()) / &interval;
        let stored = if policy.starts_full() { max_stored.clone() } else { whole(0) };
        Self { next_free: now.clone(), stored, interval, max_stored, ramp: None }
    }

    pub fn warming_up(policy: WarmingUp, now: &Exact) -> Self {
        let (period, interval) = (span(policy.period()), interval(policy.rate()));
        let cold = &interval * Exact::from_float(policy.get_cold_factor()).unwrap();
        let threshold = &period / &interval / whole(2);
        let sloped = &period * whole(2) / (&interval + &cold);
        let max_stored = &threshold + &sloped;
        let ramp = (!period.is_zero()).then(|| Ramp {
            threshold,
            slope: (cold - &interval) / sloped,
            idle_per_permit: period / &max_stored,
        });
        Self { next_free: now.clone(), stored: max_stored.clone(), interval, max_stored, ramp }
    }

    /// Turns idle time into stored permits, and forgets those beyond the burst.
    pub fn catch_up(&mut self, now: &Exact) {
        if *now > self.next_free {
            let per_permit = self.ramp.as_ref().map_or(&self.interval, |it| &it.idle_per_permit);
            self.stored = self.stored.clone().max(whole(0)) + (now - &self.next_free) / per_permit;
            self.next_free = now.clone();
        }
        self.stored = (&self.stored).min(&self.max_stored).clone();
    }

    /// Leaves nothing saved at `end`. A warm-up doesn't cool until then.
    pub fn hold_until(&mut self, end: &Exact) {
        self.next_free += (end - self.due(&whole(0))).max(whole(0));
    }

    /// When the next request is granted, given `lag` more of debt. It may be in the past.
    pub fn due(&self, lag: &Exact) -> Exact {
        match self.ramp {
            None => &self.next_free - &self.stored * &self.interval + lag,
            Some(_) => &self.next_free + lag,
        }
    }

    /// The permits that are free to take, plus the one that is granted on credit.
    pub fn balance(&self, now: &Exact, lag: &Exact) -> Exact {
        (now - self.due(lag)) / &self.interval + whole(1)
    }

    pub fn full_at(&self, lag: &Exact) -> Exact {
        self.due(lag) + self.burst()
    }

    /// The permits that it is short of being full.
    pub fn used(&self, now: &Exact) -> Exact {
        (self.full_at(&whole(0)) - now) / &self.interval
    }

    pub fn earned(&self, from: &Exact, to: &Exact) -> Exact {
        (to - from) / &self.interval
    }

    fn burst(&self) -> Exact {
        if self.ramp.is_some() { whole(0) } else { &self.max_stored * &self.interval }
    }

    pub fn past_warm(&self) -> Exact {
        (-&self.stored * &self.interval).max(whole(0))
    }

    pub fn take(&mut self, permits: &Exact) {
        if self.ramp.is_some() {
            return self.move_along_ramp(permits);
        }
        let from_store = permits.min(&self.stored).clone();
        self.next_free += (permits - &from_store) * &self.interval;
        self.stored -= from_store;
    }

    /// Takes `permits`, or with a minus sign puts them back.
    fn move_along_ramp(&mut self, permits: &Exact) {
        let ramp = self.ramp.as_ref().unwrap();
        let left = (&self.stored - permits).min(self.max_stored.clone());
        self.next_free +=
            permits * &self.interval + ramp.surcharge(&self.stored) - ramp.surcharge(&left);
        self.stored = left;
        // The triangle squares a denominator each time round, which would soon fill memory.
        shorten(&mut self.next_free);
        shorten(&mut self.stored);
    }

    /// A bursty limiter gets nothing beyond full.
    pub fn refund(&mut self, permits: &Exact, now: &Exact) {
        let full_at = self.full_at(&whole(0));
        if self.ramp.is_some() {
            self.move_along_ramp(&-permits);
        } else if full_at > *now {
            self.next_free = (full_at - permits * &self.interval).max(now.clone());
            self.stored = self.max_stored.clone();
        }
    }

    /// Leaves no more than `permits` available, with the one on credit.
    pub fn cap(&mut self, permits: &Exact, now: &Exact) {
        let mut capped = self.clone();
        capped.catch_up(now);
        if capped.balance(now, &whole(0)).floor() > *permits {
            capped.next_free += (capped.balance(now, &whole(0)) - permits) * &self.interval;
            *self = capped;
        }
    }

    /// Takes over the time that `old` has saved or owes.
    pub fn inherit(&mut self, old: &Self) {
        self.next_free = old.next_free.clone();
        self.stored = &old.stored * &old.interval / &self.interval;
        if self.ramp.is_none() {
            (self.next_free, self.stored) = (old.due(&whole(0)), whole(0));
        }
    }
}

impl Ramp {
    /// What using up all of `stored` costs on top of the stable interval: a triangle's area.
    fn surcharge(&self, stored: &Exact) -> Exact {
        let width = (stored - &self.threshold).max(whole(0));
        &width * &width * &self.slope / whole(2)
    }
}
