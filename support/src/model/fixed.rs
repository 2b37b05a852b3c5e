//! A fixed window: the count of the current window and of each one that has bookings.

use std::collections::BTreeMap;

use nextfree::Window;

use super::exact::{Exact, whole};

#[derive(Clone, Debug)]
pub struct Counts {
    limit: u64,
    period: i128,
    offset: i128,
    /// By the time at which the window starts. None is zero.
    counts: BTreeMap<i128, u64>,
}

impl Counts {
    pub fn new(policy: Window) -> Self {
        Self {
            limit: policy.rate().permits().unwrap(),
            period: policy.rate().period().as_nanos() as i128,
            offset: policy.get_offset().as_nanos() as i128,
            counts: BTreeMap::new(),
        }
    }

    pub fn inherit(&mut self, old: &Self) {
        self.counts = old.counts.clone();
    }

    pub fn forget_ended(&mut self, now: &Exact) {
        self.counts = self.counts.split_off(&self.window_at(now));
    }

    fn window_at(&self, time: &Exact) -> i128 {
        let time: i128 = time.floor().to_integer().try_into().unwrap();
        time - (time - self.offset).rem_euclid(self.period)
    }

    /// No call goes before an existing booking.
    fn first_open(&self, from: &Exact) -> i128 {
        self.counts.keys().copied().fold(self.window_at(from), i128::max)
    }

    fn room(&self, window: i128) -> u64 {
        self.limit.saturating_sub(self.counts.get(&window).copied().unwrap_or(0))
    }

    /// Where `permits` begin: in one window, or if they are above the limit, in an empty one.
    fn first_window(&self, permits: u64, from: &Exact) -> i128 {
        let open = self.first_open(from);
        if permits.min(self.limit) <= self.room(open) { open } else { open + self.period }
    }

    pub fn due(&self, permits: u64, from: &Exact) -> Exact {
        let more_windows = i128::from((permits - 1) / self.limit);
        whole(self.first_window(permits, from) + more_windows * self.period)
    }

    pub fn full_at(&self, from: &Exact) -> Exact {
        self.due(self.limit, from)
    }

    /// What is left. While later windows have bookings, it owes all that is in use or closed in those.
    pub fn balance(&self, at: &Exact) -> i128 {
        let (open, limit) = (self.first_open(at), i128::from(self.limit));
        i128::from(self.room(open)) - (open - self.window_at(at)) / self.period * limit
    }

    /// Returns each window that it charged, and how much.
    pub fn take(&mut self, permits: u64, from: &Exact) -> Vec<(i128, u64)> {
        self.fill(self.first_window(permits, from), permits)
    }

    /// Like `take`, but the permits may be split.
    pub fn charge(&mut self, permits: u64, now: &Exact) -> Vec<(i128, u64)> {
        self.fill(self.first_open(now), permits)
    }

    fn fill(&mut self, mut window: i128, mut permits: u64) -> Vec<(i128, u64)> {
        let mut parts = Vec::new();
        while permits > 0 {
            let part = permits.min(self.room(window));
            if part > 0 {
                *self.counts.entry(window).or_default() += part;
                parts.push((window, part));
            }
            (window, permits) = (window + self.period, permits - part);
        }
        parts
    }

    /// Takes the newest permits off.
    pub fn refund(&mut self, mut permits: u64) {
        while let Some((&window, &count)) = self.counts.last_key_value().filter(|_| permits > 0) {
            self.refund_from(window, permits);
            permits = permits.saturating_sub(count);
        }
    }

    pub fn refund_from(&mut self, window: i128, permits: u64) {
        self.counts.entry(window).and_modify(|count| *count = count.saturating_sub(permits));
        self.counts.retain(|_, count| *count > 0);
    }

    pub fn cap(&mut self, permits: u64, now: &Exact) {
        self.charge((self.balance(now) - i128::from(permits)).max(0) as u64, now);
    }
}
