//! Finds an upstream's rate from which calls it accepts. Times are in seconds, and rates in permits a second.
//!
//! The rate doubles until the first refusal. After a refusal it starts a little under what the upstream
//! has been accepting, climbs to that, stays near it for a while, and then rises ever faster. That is the
//! curve of TCP's CUBIC, but nearly the same at every scale. The constants come from the simulation in
//! `benches/adaptive.rs`.
//!
//! Not every refusal tells of the limit. Those of a limit come close together, and come back when the
//! rate does. So a few that are scattered are let pass, and so is one long run after a steady rate.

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
/// So many refusals are let pass while the rate first doubles, and at most so many later.
const FIRST_TOLERANCE: f64 = 20.0;
const MOST_TOLERANCE: f64 = 5.0;
/// Each accepted call makes up for this part of a refused one.
const FORGIVEN: f64 = 0.02;
/// No longer gap is let pass, and a longer one may be an outage.
const SHORT_GAP: f64 = 1.0;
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
    /// The refused calls since the last cut, less those that are forgiven. Above `tolerance` they cut.
    doubt: f64,
    tolerance: f64,
    /// When the last long gap ended.
    reopened_at: f64,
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
    /// The longest time for which every call was refused, and when that began.
    gap: f64,
    gap_start: f64,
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
            doubt: 0.0,
            tolerance: FIRST_TOLERANCE,
            reopened_at: f64::MIN,
            accepted: 0.0,
            history: VecDeque::new(),
        }
    }

    /// A refusal that `is_sure` to be the limit's is never let pass.
    pub(super) fn note_refused(&mut self, permits: f64, sent: f64, now: f64, is_sure: bool) {
        self.current.refused += permits;
        let since = *self.refused_since.get_or_insert(sent);
        let gap = sent - since + permits / self.rate;
        if gap > self.current.gap {
            (self.current.gap, self.current.gap_start) = (gap, since);
        }
        if sent < self.cut_at {
            return;
        }
        self.doubt += 1.0;
        if self.doubt <= self.tolerance && gap <= SHORT_GAP && !is_sure && !self.is_refusing {
            self.rate = self.within_bounds(self.rate - permits.min(CUT * self.rate));
        } else {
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
            self.doubt = (self.doubt - FORGIVEN).max(0.0);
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
        let Climb { time, accepted, refused, gap, gap_start } = std::mem::take(&mut self.current);
        let is_run = std::mem::take(&mut self.doubt) > 1.5 && gap > 1.5 * SHORT_GAP;
        if is_run && let Some(rate) = self.rate_before_outage(gap_start, sent) {
            self.estimate = self.estimate.and(Some(rate));
            return rate * (1.0 - CUT);
        }
        // Few refusals, at a rate under the estimate, are not the limit's.
        self.tolerance = match self.estimate {
            None => 0.0,
            _ if time < 0.6 * self.climb && refused < MOST_REFUSED * accepted => {
                MOST_TOLERANCE.min(self.tolerance + 2.0)
            }
            _ => 0.8 * self.tolerance,
        };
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

    /// `None` if the gap looks like a window's: it isn't the first, or a burst came before it.
    fn rate_before_outage(&mut self, start: f64, end: f64) -> Option<f64> {
        // Windows leave short gaps now and then, and to take an outage for one of those costs little.
        let memory = if end - start < 10.0 { 600.0 } else { LONGEST_CLIMB };
        let is_first = start - std::mem::replace(&mut self.reopened_at, end) > memory;
        let last = self.note_before(start);
        let [held, latest] = [(end - start).clamp(SHORTEST_CLIMB, 60.0), 2.0].map(|span| {
            let first = self.note_before(last.0 - span);
            (last.1 - first.1) / (last.0 - first.0).max(span)
        });
        (is_first && held >= 0.6 * latest).then(|| self.within_bounds(held))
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
        let (at, accepted) = self.note_before(sent - span);
        (self.accepted - accepted) / (sent - at).max(span)
    }

    /// The last at or before `time`, or else the oldest.
    fn note_before(&self, time: f64) -> (f64, f64) {
        self.history[self.history.partition_point(|it| it.0 <= time).saturating_sub(1)]
    }

    pub(super) fn within_bounds(&self, rate: f64) -> f64 {
        rate.clamp(self.lowest, self.highest)
    }
}
