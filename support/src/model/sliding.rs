//! A sliding window: a log with an entry for every charge, and no cells.
//!
//! A `lag` is how much too late permits come back.

use nextfree::Window;

use super::exact::{Exact, whole};

#[derive(Clone, Debug)]
pub struct Returns {
    limit: u64,
    period: i128,
    /// When permits come back, the soonest first. Bookings count from the moment they are made.
    entries: Vec<(i128, u64)>,
    /// When the last request above the limit falls due.
    spread_until: i128,
}

fn nanos(time: &Exact) -> i128 {
    time.floor().to_integer().try_into().unwrap()
}

impl Returns {
    pub fn new(policy: Window) -> Self {
        let (limit, period) = (policy.rate().permits().unwrap(), policy.rate().period());
        Self { limit, period: period.as_nanos() as i128, entries: Vec::new(), spread_until: 0 }
    }

    pub fn inherit(&mut self, old: &Self) {
        (self.entries, self.spread_until) = (old.entries.clone(), old.spread_until);
    }

    pub fn is_spreading(&self, now: &Exact) -> bool {
        self.spread_until > nanos(now)
    }

    /// Whether more charges are out than its limit has permits.
    pub fn is_crowded(&self, now: &Exact, lag: &Exact) -> bool {
        let is_out = |it: &&(i128, u64)| it.1 > 0 && it.0 + nanos(lag) > nanos(now);
        self.entries.iter().filter(is_out).count() as u64 > self.limit
    }

    /// The permits that haven't come back by `time`.
    fn out_at(&self, time: i128) -> i128 {
        self.entries.iter().filter(|it| it.0 > time).map(|it| i128::from(it.1)).sum()
    }

    /// The first time since `from` at which `permits`, at most the limit, fit.
    fn room_at(&self, permits: u64, from: i128, lag: i128) -> i128 {
        let returns = self.entries.iter().map(|it| it.0 + lag).filter(|&it| it > from);
        let fits = |time: &i128| self.out_at(time - lag) <= i128::from(self.limit - permits);
        [from].into_iter().chain(returns).find(fits).unwrap()
    }

    /// A request above the limit has whole periods to itself first.
    pub fn due(&self, permits: u64, from: &Exact, lag: &Exact) -> Exact {
        let start = self.room_at(permits.min(self.limit), nanos(from), nanos(lag).max(0));
        whole(start + i128::from((permits - 1) / self.limit) * self.period)
    }

    pub fn full_at(&self, from: &Exact, lag: &Exact) -> Exact {
        self.due(self.limit, from, lag)
    }

    /// Only bookings that are over a nanosecond ahead are a debt, and not a lowered limit.
    pub fn balance(&self, at: &Exact, lag: &Exact) -> i128 {
        let seen_at = nanos(at) - nanos(lag).max(0);
        (i128::from(self.limit) - self.out_at(seen_at)).max(-self.out_at(seen_at + self.period + 1))
    }

    /// Returns each entry that it added.
    pub fn take(&mut self, permits: u64, due: &Exact) -> Vec<(i128, u64)> {
        let (whole_periods, due) = ((permits - 1) / self.limit, nanos(due));
        let earlier = (0..whole_periods).rev().map(|it| due - i128::from(it) * self.period);
        let last = (due + self.period, permits - whole_periods * self.limit);
        let parts = Vec::from_iter(earlier.map(|it| (it, self.limit)).chain([last]));
        self.spread_until = self.spread_until.max(if whole_periods > 0 { due } else { 0 });
        self.entries.extend(&parts);
        self.entries.sort_by_key(|it| it.0);
        parts
    }

    /// What fits counts from now, and the rest from when there is room.
    pub fn charge(&mut self, permits: u64, now: &Exact) -> Vec<(i128, u64)> {
        let fitting = permits.min(self.balance(now, &whole(0)).max(0) as u64);
        let parts = [fitting, permits - fitting].into_iter().filter(|&it| it > 0);
        parts.flat_map(|part| self.take(part, &self.due(part, now, &whole(0)))).collect()
    }

    /// Takes the newest permits off.
    pub fn refund(&mut self, mut permits: u64) {
        for (_, count) in self.entries.iter_mut().rev() {
            (*count, permits) = (count.saturating_sub(permits), permits.saturating_sub(*count));
        }
    }

    pub fn refund_from(&mut self, returns_at: i128, mut permits: u64) {
        for (_, count) in self.entries.iter_mut().filter(|it| it.0 == returns_at) {
            (*count, permits) = (count.saturating_sub(permits), permits.saturating_sub(*count));
        }
    }

    pub fn cap(&mut self, permits: u64, now: &Exact) {
        self.charge((self.balance(now, &whole(0)) - i128::from(permits)).max(0) as u64, now);
    }
}
