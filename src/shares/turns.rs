//! Whose turn it is, while the classes want more than the bucket earns.
//!
//! Each class has a *lead*: the permits that it has had, divided by its weight. A class must leave
//! in the bucket what those behind it would need to catch up. So the one furthest behind is served
//! first, and once the bucket is full anyone is.

use std::time::Duration;

/// How long after the time that it was told a refused class still has permits kept for it.
const KEPT_FOR: Duration = Duration::from_millis(20);
/// A waiter that is still there has been noted again by then.
pub(super) const ASKS_WITHIN: Duration = Duration::from_millis(100);

pub(super) struct Turns(Vec<Turn>);

#[derive(Clone, Copy)]
struct Turn {
    weight: f64,
    /// Counted from where the class that was last served then stood.
    lead: f64,
    /// The permits that it was refused, and until when it is expected back for them.
    wanted: u64,
    wanted_until: Duration,
    /// It is a waiter that wants them, so the class's own tries must leave them too.
    is_waiting: bool,
}

impl Turn {
    fn has_waiter(&self, now: Duration) -> bool {
        self.is_waiting && now < self.wanted_until
    }
}

impl Turns {
    pub(super) fn new(weights: &[u32]) -> Self {
        let turn = |&weight: &u32| Turn {
            weight: weight.into(),
            lead: 0.0,
            wanted: 0,
            wanted_until: Duration::ZERO,
            is_waiting: false,
        };
        Self(weights.iter().map(turn).collect())
    }

    pub(super) fn set_weight(&mut self, class: usize, weight: u32) {
        // What it is ahead or behind by stays the same in permits.
        self.0[class].lead *= self.0[class].weight / f64::from(weight);
        self.0[class].weight = weight.into();
    }

    /// How far a class without a waiter can fall behind. All together can then claim half of the `capacity`.
    fn most_lag(&self, capacity: u64) -> f64 {
        capacity as f64 / 2.0 / self.0.iter().map(|it| it.weight).sum::<f64>()
    }

    /// What `class` must leave for those behind it: what they could catch up by, which yields to a
    /// full bucket, and what they are waiting for, which doesn't.
    pub(super) fn kept_from(&self, class: usize, capacity: u64, now: Duration) -> (u64, u64) {
        let (lead, most_lag) = (self.0[class].lead, self.most_lag(capacity));
        let (mut lag, mut wanted) = (0.0, 0_u64);
        for other in self.0.iter().filter(|it| it.lead < lead) {
            lag += other.weight * most_lag.min(lead - other.lead);
            wanted = wanted.saturating_add(if now < other.wanted_until { other.wanted } else { 0 });
            if other.has_waiter(now) {
                let beyond = other.weight * (lead - other.lead - most_lag);
                wanted = wanted.saturating_add(beyond as u64);
            }
        }
        (lag as u64, wanted)
    }

    /// What the tries of `class` must leave for its own waiter.
    pub(super) fn kept_for_waiter(&self, class: usize, now: Duration) -> u64 {
        let turn = &self.0[class];
        if turn.has_waiter(now) { turn.wanted } else { 0 }
    }

    pub(super) fn note_served(
        &mut self,
        class: usize,
        permits: u64,
        capacity: u64,
        is_in_turn: bool,
        now: Duration,
    ) {
        let (start, most_lag) = (self.0[class].lead.max(0.0), self.most_lag(capacity));
        for (index, it) in self.0.iter_mut().enumerate() {
            // Those who let it pass further than that were idle, which earns nothing, or asleep.
            let is_idle = index != class && !it.has_waiter(now);
            it.lead = (it.lead - start).max(if is_idle { -most_lag } else { f64::MIN });
        }
        let turn = &mut self.0[class];
        turn.lead += permits as f64 / turn.weight;
        if !turn.is_waiting || is_in_turn {
            turn.wanted_until = Duration::ZERO;
        }
    }

    pub(super) fn note_refund(&mut self, class: usize, permits: u64, capacity: u64) {
        let (most_lag, turn) = (self.most_lag(capacity), &mut self.0[class]);
        turn.lead = (turn.lead - permits as f64 / turn.weight).max(-most_lag);
    }

    pub(super) fn note_refused(
        &mut self,
        class: usize,
        permits: u64,
        now: Duration,
        wait: Duration,
    ) {
        let turn = &mut self.0[class];
        if !turn.has_waiter(now) {
            (turn.wanted, turn.is_waiting) = (permits, false);
            turn.wanted_until = now.saturating_add(wait).saturating_add(KEPT_FOR);
        }
    }

    pub(super) fn note_waiter(
        &mut self,
        class: usize,
        permits: u64,
        now: Duration,
        wait: Duration,
    ) {
        let turn = &mut self.0[class];
        (turn.wanted, turn.is_waiting) = (permits, true);
        turn.wanted_until = now + wait + KEPT_FOR;
    }

    pub(super) fn is_any_wanted(&self, now: Duration) -> bool {
        self.0.iter().any(|it| now < it.wanted_until)
    }

    pub(super) fn start_over(&mut self) {
        self.0.iter_mut().for_each(|it| it.lead = 0.0);
    }
}
