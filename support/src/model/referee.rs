//! Judges a limiter's answers by the model, allowing only the rounding that the contract does.
//!
//! The model is asked twice, once with the allowance forgiven and once with it owed, and an answer
//! must lie between. Where those two disagree on a grant, the model follows the limiter.

use std::time::Duration;

use nextfree::Policy;

use super::calls::{Answer, Call};
use super::exact::{Exact, YEAR, eighths, interval, span, whole};
use super::reference::{Model, View};

/// The age up to which a debt must be kept in full.
pub const HORIZON: Duration = Duration::from_secs(32 * YEAR.as_secs());

/// Whether it is the wait that stands for a saturated debt.
pub fn is_forever(wait: Duration) -> bool {
    (36 * YEAR..37 * YEAR).contains(&wait)
}

#[derive(Debug)]
pub struct Referee {
    model: Model,
    /// How far rounded charges may have moved the debt.
    drift: Exact,
    /// How far they may have moved `WarmingUp`'s stored permits, as idle time.
    warmth_drift: Exact,
    /// A debt that may have saturated was refunded, so nothing is known until a reset.
    lost: bool,
}

impl Referee {
    pub fn new(policy: Policy) -> Self {
        Self { model: Model::new(policy), drift: whole(0), warmth_drift: whole(0), lost: false }
    }

    /// How far the next answer may be from the exact one; `None` if anything goes.
    pub fn allowance(&self) -> Option<Exact> {
        let stepped = matches!(self.model.policy(), Policy::Bucket(it) if it.is_stepped());
        (!self.lost).then(|| whole(u8::from(!stepped)) + &self.drift + self.rounding())
    }

    /// Panics unless `answer` is right, and then makes the same call on the model.
    pub fn judge(&mut self, call: Call, answer: Answer) {
        if let Some(allowance) = self.allowance() {
            let bounds = Bounds {
                view: self.model.view(),
                early: -&allowance,
                late: allowance,
                to_horizon: span(HORIZON) - self.model.now(),
            };
            assert!(bounds.admit(call, answer), "{call:?} = {answer:?}, {}", bounds.show(call));
            let needs_whole_debt =
                matches!(call, Call::Refund(1..) | Call::SetRate(_) | Call::Reconfigure(_));
            self.lost = needs_whole_debt && bounds.may_saturate(1);
        }
        self.follow(call, answer);
    }

    fn follow(&mut self, call: Call, answer: Answer) {
        if let Some((permits, wait)) = call.grant(answer) {
            self.allow_for_idling();
            self.drift += self.rounding();
            self.model.take(permits);
            if let Call::Acquire(_) | Call::AcquireWithin(..) = call {
                self.model.advance(wait);
            }
        }
        let old_interval = interval(self.model.policy().rate());
        let valid = match call {
            Call::SetRate(rate) => self.model.set_rate(rate),
            Call::Reconfigure(policy) => self.model.reconfigure(policy),
            _ => true,
        };
        assert_eq!(valid, answer != Answer::Invalid, "{call:?} = {answer:?}");
        match call {
            Call::Advance(by) => self.model.advance(by),
            Call::Refund(permits) => {
                self.drift += self.rounding();
                self.model.refund(permits);
            }
            Call::Pause(duration) => {
                self.allow_for_idling();
                self.model.pause_for(duration);
            }
            Call::Reset => {
                (self.drift, self.warmth_drift, self.lost) = (self.rounding(), whole(0), false);
                self.model.reset();
            }
            // The state moves to a new size of tick. A bucket keeps the error in permits.
            Call::SetRate(_) | Call::Reconfigure(_) => match self.model.policy() {
                Policy::Bucket(it) if it.is_stepped() => {}
                Policy::Bucket(it) => {
                    let ratio = interval(it.rate()) / old_interval;
                    self.drift = (&self.drift + eighths(6)) * ratio + eighths(2);
                }
                _ => self.drift += eighths(6),
            },
            _ => {}
        }
    }

    /// How far one charge may be off.
    fn rounding(&self) -> Exact {
        eighths(2 * u32::from(matches!(self.model.policy(), Policy::WarmingUp(_))))
    }

    /// In a warm-up an error feeds back: a ticket that is off makes the idle time off, which makes
    /// the stored permits off, which makes the next charges off by up to `gain` times as much.
    fn allow_for_idling(&mut self) {
        let Policy::WarmingUp(policy) = self.model.policy() else { return };
        let (idle, error) = (self.model.idle_time().unwrap(), &self.drift + eighths(2));
        if idle >= span(policy.period()) + &error {
            (self.drift, self.warmth_drift) = (whole(0), whole(0));
        } else if idle > -&error {
            let factor = policy.get_cold_factor();
            let gain = (factor - 1.0) * (0.5 + 2.0 / (factor + 1.0));
            if idle >= error {
                self.drift = whole(0);
            }
            self.warmth_drift += error;
            self.drift += eighths((8.0 * gain).ceil() as u32) * &self.warmth_drift;
        }
    }
}

struct Bounds {
    view: View,
    early: Exact,
    late: Exact,
    to_horizon: Exact,
}

impl Bounds {
    fn admit(&self, call: Call, answer: Answer) -> bool {
        match (call, call.request(), answer) {
            (_, Some((permits, max_wait)), Answer::Wait(wait)) => {
                wait <= max_wait && self.admit_wait(permits, wait)
            }
            (_, Some((permits, max_wait)), Answer::Denied(Some(retry_after))) => {
                let best_wait = self.view.best_wait(permits, &self.early).min(span(30 * YEAR));
                best_wait <= span(max_wait)
                    && !retry_after.is_zero()
                    && self.admit_wait(permits, max_wait + retry_after)
            }
            (_, Some((permits, max_wait)), Answer::Denied(None)) => {
                self.view.best_wait(permits, &self.late) > span(max_wait)
            }
            (Call::WaitTime(permits), _, Answer::Wait(wait)) => self.admit_wait(permits, wait),
            (Call::UpTo(most), _, Answer::Count(taken)) => self.admit_count(taken, 0, most.into()),
            (Call::Available, _, Answer::Count(count)) => {
                self.admit_count(count, i64::MIN.into(), i64::MAX.into())
                    || self.may_saturate(1)
                        && (self.view.available(&self.late)..=0).contains(&count)
            }
            (Call::UpTo(_) | Call::Available | Call::WaitTime(_), ..) => false,
            (_, request, answer) => {
                request.is_none() && matches!(answer, Answer::Done | Answer::Invalid)
            }
        }
    }

    fn admit_wait(&self, permits: u64, wait: Duration) -> bool {
        let [least, most] = [&self.early, &self.late].map(|lag| self.view.wait(permits, lag));
        (least..=most).contains(&span(wait)) || is_forever(wait) && self.may_saturate(permits)
    }

    fn admit_count(&self, count: i128, min: i128, max: i128) -> bool {
        let available = |lag| self.view.available(lag).clamp(min, max);
        (available(&self.late)..=available(&self.early)).contains(&count)
    }

    fn may_saturate(&self, permits: u64) -> bool {
        self.view.wait(permits, &self.late) > self.to_horizon
    }

    fn show(&self, call: Call) -> String {
        let permits = match call {
            Call::WaitTime(permits) => permits,
            _ => call.request().map_or(1, |(permits, _)| permits),
        };
        let (wait, count) = (self.view.wait(permits, &whole(0)), self.view.available(&whole(0)));
        let wait = format!("{} + {} ns", wait.trunc(), wait.fract());
        format!("but the model has {count} available and a wait of {wait}, within {} ns", self.late)
    }
}
