//! A limiter whose rate follows the feedback.

use std::fmt;
use std::time::Duration;

use super::feedback::Feedback;
use super::search::Search;
use crate::account::Status;
use crate::error::{ConfigError, Denied};
use crate::limit::{Limit, verbs};
use crate::limiter::Limiter;
use crate::policy::{Bursty, Rate};
use crate::sync::{Mutex, lock};
use crate::time::Clock;
use crate::wait::Grant;

/// Enough for tries that come a timer's tick apart, and too little for an upstream to notice.
const BURST: Duration = Duration::from_millis(2);
/// Smaller changes of the rate aren't worth waking the waiters for.
const LEAST_CHANGE: f64 = 0.002;

/// A limit that finds an upstream's rate, between a lowest and a highest, from what callers [report](Self::report).
///
/// It starts at the lowest, and rises only while at least half of its rate is used. Calls are evenly
/// spaced, and one of any size is granted on credit, as under [`Bursty`]. With the feature `tower`,
/// `PaceLayer::adaptive` does the reporting, and passes a refusal on for the caller to retry.
///
/// The rates are in permits, so where calls have costs, the lowest has to suit those. It is a [`Limit`],
/// so it works in an [`All`](crate::All), and its controls are that trait's.
///
/// ```
/// use nextfree::{Adaptive, Bucket, Feedback, Limiter, ManualClock, Rate};
///
/// let clock = ManualClock::new();
/// let upstream = Limiter::with_clock(Bucket::new(Rate::per_second(80), 10), &clock)?;
/// let api = Adaptive::with_clock(Rate::per_second(1), Rate::per_second(5_000), &clock)?;
/// for _ in 0..5_000 {
///     let grant = api.request(1).wait()?;
///     let answer = upstream.try_acquire(1);
///     api.report(&grant, if answer.is_ok() { Feedback::accepted() } else { Feedback::throttled() });
/// }
/// assert!((65.0..100.0).contains(&api.rate().as_per_second()));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # What to expect
///
/// It usually has 90% of the limit, with under 3% of its calls refused, within a minute of the start or
/// of a tenfold change. Against a window, allow ten periods if that is longer. That holds with one
/// unrelated refusal in 200 calls too, and after an outage it goes back to the rate that it had.
/// It falls short in these cases:
///
/// - An upstream that allows no burst refuses calls that the network has bunched up, which costs a
///   tenth or more of its limit.
/// - Against a window, it can fall a few points short, most often with round trips of a second.
/// - Some outages look like a long window, and take about five times their length to recover from: one
///   just after a steep rise, and one within two minutes of another, or ten if it lasts under 10 s.
/// - Two clients even out slowly. After a minute one can still have under a third, and one that started
///   late often has.
///
/// # A limit that you know
///
/// Use a [`Window`](crate::Window) of that size, with [`Limiter::back_off`] for a `Retry-After`. If other
/// programs draw on it too, pass on what each response says is left with [`Limiter::follow_remaining`].
/// That can't foresee their calls on a sliding window, where an `Adaptive` does better.
pub struct Adaptive {
    limiter: Limiter,
    clock: Clock,
    /// Held while the limiter's rate is set, so that the last report's rate stands.
    state: Mutex<State>,
}

struct State {
    search: Search,
    quota: Quota,
    /// The limiter's rate.
    applied: f64,
}

/// What the upstream has said is left.
#[derive(Default)]
struct Quota {
    /// When the call was sent that the latest word came with.
    sent: Duration,
    most_left: u64,
    longest_reset: Duration,
    /// The highest rate that can't overrun it, and until when that holds.
    ceiling: f64,
    until: Duration,
}

impl Adaptive {
    /// One on [`Clock::system`].
    ///
    /// # Errors
    /// If a rate is out of range or unlimited, or `lowest` is above `highest`.
    pub fn new(lowest: Rate, highest: Rate) -> Result<Self, ConfigError> {
        Self::with_clock(lowest, highest, Clock::system())
    }

    /// One on `clock`.
    ///
    /// # Errors
    /// As [`new`](Self::new).
    pub fn with_clock(
        lowest: Rate,
        highest: Rate,
        clock: impl Into<Clock>,
    ) -> Result<Self, ConfigError> {
        let (clock, policy) = (clock.into(), |rate| Bursty::new(rate).max_burst(BURST));
        Limiter::with_clock(policy(highest), clock.clone())?;
        let limiter = Limiter::with_clock(policy(lowest), clock.clone())?;
        let (least, most) = (lowest.as_per_second(), highest.as_per_second());
        if most.is_infinite() {
            return Err(ConfigError::new("highest rate", highest, "a number"));
        } else if least > most {
            return Err(ConfigError::new(
                "lowest rate",
                lowest,
                format!("at most the highest, {highest}"),
            ));
        }
        let state =
            State { search: Search::new(least, most), quota: Quota::default(), applied: least };
        Ok(Self { limiter, clock, state: Mutex::new(state) })
    }

    verbs!(&);

    /// The current rate.
    pub fn rate(&self) -> Rate {
        self.limiter.rate()
    }

    /// Learns from what the upstream has answered to the call that `grant` was for. Report each call
    /// once, unless it got no answer.
    ///
    /// A grant that wasn't charged to this limit is ignored.
    pub fn report(&self, grant: &Grant, feedback: Feedback) {
        let mut state = lock(&self.state);
        // In this order, a stall between the two makes the call seem older, which does no harm.
        let (now, Some(age)) = (self.clock.now(), grant.age(self)) else { return };
        let (sent, permits) = (now.saturating_sub(age), grant.permits(self).max(1));
        match feedback.is_accepted {
            Some(true) => state.search.note_accepted(permits as f64, sent.as_secs_f64()),
            Some(false) => {
                let [sent, now] = [sent, now].map(|it| it.as_secs_f64());
                state.search.note_refused(
                    permits as f64,
                    sent,
                    now,
                    feedback.retry_after.is_some(),
                );
            }
            None => {}
        }
        let taken = self.limiter.granted_since(grant);
        let hold =
            feedback.remaining.and_then(|it| state.quota.note(it, taken, permits, sent, now));
        let ceiling = if now < state.quota.until { state.quota.ceiling } else { f64::MAX };
        let rate = state.search.within_bounds(state.search.rate.min(ceiling));
        if (rate / state.applied - 1.0).abs() > LEAST_CHANGE
            && self.limiter.set_rate(Rate::per_second_f64(rate)).is_ok()
        {
            state.applied = rate;
        }
        drop(state);
        // The upstream's own word on when to retry goes before an estimate.
        feedback.retry_after.or(hold).into_iter().for_each(|wait| self.limiter.back_off(wait));
    }
}

impl Quota {
    /// Returns how long to hold callers, if another call for `permits` may be one too many.
    fn note(
        &mut self,
        (left, resets_in): (u64, Duration),
        taken_since: u64,
        permits: u64,
        sent: Duration,
        now: Duration,
    ) -> Option<Duration> {
        self.longest_reset = self.longest_reset.max(resets_in);
        if sent < self.sent || self.longest_reset <= Duration::from_secs(1) {
            return None;
        }
        (self.sent, self.most_left) = (sent, self.most_left.max(left));
        // A few are left for other programs, whose calls can't be foreseen.
        let spare = left.saturating_sub(taken_since.saturating_add(3.min(self.most_left / 20)));
        // A rate must not spend what is left before the answers can tell of it.
        let (blind, is_spent) = (2 * (now - sent) + Duration::from_millis(100), spare < permits);
        self.ceiling = (if is_spent { self.most_left } else { spare }) as f64 / blind.as_secs_f64();
        self.until = now.saturating_add(resets_in).saturating_add(blind);
        is_spent.then_some(resets_in)
    }
}

impl Limit for Adaptive {
    #[inline]
    fn try_acquire(&self, permits: u64) -> Result<(), Denied> {
        self.limiter.try_acquire(permits)
    }

    fn refund(&self, permits: u64) {
        self.limiter.refund(permits);
    }

    fn status(&self) -> Status {
        self.limiter.status()
    }

    #[inline]
    fn stands_for(&self) -> Option<&dyn Limit> {
        Some(&self.limiter)
    }
}

impl fmt::Debug for Adaptive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Adaptive").field("rate", &self.rate()).finish_non_exhaustive()
    }
}
