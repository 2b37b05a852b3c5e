//! Finds an upstream's rate from which calls it accepts. Times are in seconds, and rates in permits a second.
//!
//! The rate doubles until the first refusal. After a refusal it starts a little under what the upstream
//! has been accepting, climbs to that, stays near it for a while, and then rises ever faster. That is the
//! curve of TCP's CUBIC, but nearly the same at every scale. The constants come from the simulation in
//! `benches/adaptive.rs`.

use std::collections::VecDeque;

/// By how much a refusal lowers the rate, and by how much each further one in a row does.
const CUT: f64 = 0.12;
const FURTHER_CUT: f64 = 0.4;
/// The time that it takes to win back a cut. It grows for an upstream with long windows.
const SHORTEST_CLIMB: f64 = 6.5;
const LONGEST_CLIMB: f64 = 120.0;
/// After so many climbs' time without a refusal, the limit has moved, and the rate doubles again.
const CLIMBS_TO_DOUBLING: f64 = 2.8;
/// Climbs get longer while more than this is refused.
const MOST_REFUSED: f64 = 0.016;
/// How often the count of accepted permits is noted.
const NOTE_EVERY: f64 = 0.1;

pub(super) struct Search {
    lowest: f64,
    highest: f64,
    pub(super) rate: f64,
    /// The upstream's rate. `None` until it has refused.
    estimate: Option<f64>,
    climb: f64,
    current: Climb,
    /// What was sent before this says nothing of the present rate.
    cut_at: f64,
    /// No call that was sent since then has been accepted.
    is_refusing: bool,
    /// When the first call was sent of those that have been refused in a row.
    refused_since: Option<f64>,
    accepted: f64,
    /// Earlier values of `accepted`, each with when the next call was sent. The oldest is first.
    history: VecDeque<(f64, f64)>,
}

/// What has happened since the estimate was made.
#[derive(Default)]
struct Climb {
    /// Spent sending at the rate.
    time: f64,
    accepted: f64,
    refused: f64,
    /// The longest time for which every call was refused.
    gap: f64,
}

impl Search {
    pub(super) fn new(lowest: f64, highest: f64) -> Self {
        Self {
            lowest,
            highest,
            rate: lowest,
            estimate: None,
            climb: SHORTEST_CLIMB,
            current: Climb::default(),
            cut_at: f64::MIN,
            is_refusing: false,
            refused_since: None,
            accepted: 0.0,
            history: VecDeque::new(),
        }
    }

    pub(super) fn note_refused(&mut self, permits: f64, sent: f64, now: f64) {
        self.current.refused += permits;
        let gap = sent - *self.refused_since.get_or_insert(sent) + permits / self.rate;
        self.current.gap = self.current.gap.max(gap);
        if sent >= self.cut_at {
            let cut = if self.is_refusing { FURTHER_CUT } else { CUT };
            (self.cut_at, self.is_refusing) = (now, true);
            self.rate = self.within_bounds(self.rate * (1.0 - cut));
        }
    }

    pub(super) fn note_accepted(&mut self, permits: f64, sent: f64) {
        if self.history.back().is_none_or(|last| sent >= last.0 + NOTE_EVERY) {
            if self.history.len() as f64 > LONGEST_CLIMB / NOTE_EVERY {
                self.history.pop_front();
            }
            self.history.push_back((sent, self.accepted));
        }
        self.refused_since.take_if(|since| sent >= *since);
        if sent >= self.cut_at {
            let rate = match std::mem::take(&mut self.is_refusing) {
                true => self.start_climb(sent),
                false => self.rise(permits, sent),
            };
            self.rate = self.within_bounds(rate);
        }
        self.accepted += permits;
        self.current.accepted += permits;
    }

    /// Returns the first rate after a refusal.
    fn start_climb(&mut self, sent: f64) -> f64 {
        let Climb { accepted, refused, gap, .. } = std::mem::take(&mut self.current);
        // A gap is a part of a window's period, and a climb should span that period.
        let climb = self.climb * if refused > MOST_REFUSED * accepted { 1.16 } else { 0.97 };
        let longest = self.climb.max(15.0 * gap).min(LONGEST_CLIMB);
        self.climb = climb.max(2.0 * gap).clamp(SHORTEST_CLIMB, longest);
        // The long span suits a window, the short one a rate that was rising, and the rate itself a
        // refusal that another client has caused.
        let [long, short] = [1.0, 0.375].map(|part| self.accepted_rate(sent, part * self.climb));
        let estimate = self.within_bounds(long.max(short).max(0.9 * self.rate));
        self.estimate = Some(estimate);
        estimate * (1.0 - CUT)
    }

    /// Returns the next rate.
    fn rise(&mut self, permits: f64, sent: f64) -> f64 {
        // A rate that isn't used hasn't been tested.
        if 2.0 * self.accepted_rate(sent, 0.5) < self.rate {
            return self.rate;
        }
        self.current.time += permits / self.rate;
        match self.estimate.map(|it| (it, self.current.time / self.climb_to(it))) {
            Some((estimate, climbs @ ..CLIMBS_TO_DOUBLING)) => {
                estimate * (1.0 + CUT * (climbs - 1.0).powi(3))
            }
            _ => self.rate + self.rate.min(0.75 * permits),
        }
    }

    fn climb_to(&self, estimate: f64) -> f64 {
        // The slower of two clients climbs a little sooner, which evens them out.
        let climb = self.climb * (estimate / 50.0).powf(0.12);
        // At a few calls a second, the one refusal that ends a climb would be too large a part.
        climb.clamp((36.0 / estimate).min(11.0), LONGEST_CLIMB)
    }

    /// Over at least `span` before `sent`.
    fn accepted_rate(&self, sent: f64, span: f64) -> f64 {
        let older = self.history.partition_point(|it| it.0 <= sent - span);
        let (at, accepted) = self.history[older.saturating_sub(1)];
        (self.accepted - accepted) / (sent - at).max(span)
    }

    pub(super) fn within_bounds(&self, rate: f64) -> f64 {
        rate.clamp(self.lowest, self.highest)
    }
}
