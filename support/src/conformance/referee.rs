//! Judges a limit's answers by the model, allowing only the rounding that the contract does.
//!
//! The model is asked twice, once with the allowance forgiven and once with it owed, and an answer
//! must lie between. Where those two disagree on a grant, the model follows the limit.

use std::time::Duration;

use nextfree::Policy;
use num_traits::{ToPrimitive, Zero};

use super::calls::{Answer, Call};
use super::holders::{Holder, LIMITER};
use crate::model::exact::{Exact, YEAR, eighths, interval, span, whole};
use crate::model::{Kind, Model, View, burst, with_rate};

/// The age up to which a debt must be kept in full.
pub const HORIZON: Duration = Duration::from_secs(32 * YEAR.as_secs());

/// Whether it is the wait that stands for a saturated debt.
pub fn is_forever(wait: Duration) -> bool {
    (36 * YEAR..37 * YEAR).contains(&wait)
}

#[derive(Clone, Debug)]
pub struct Referee {
    holder: &'static Holder,
    model: Model,
    /// Of the limit, or of a key's table.
    configured: Policy,
    has_own_policy: bool,
    /// How far rounded charges may have moved the debt.
    drift: Exact,
    /// How far they may have moved `WarmingUp`'s stored permits, as idle time.
    warmth_drift: Exact,
    /// A warm-up may have forgotten its use past fully warm, by rounding, in a snapshot, or as
    /// that was years' worth.
    may_have_forgotten: bool,
    has_restarted: bool,
    /// Since the last reset.
    has_taken: bool,
    /// Since the gate was last open.
    has_booked_in_gate: bool,
    /// A sliding window is closed for bookings that it has no entries for: one that is spread from
    /// the end of a pause, or more than a key has room for.
    has_gaps_in_log: bool,
    /// When a blocking call last woke up.
    woke_at: Option<Exact>,
    /// The permits that shards may keep out of reach.
    set_aside: u64,
}

impl Referee {
    pub fn new(policy: Policy) -> Self {
        Self::of(&LIMITER, policy)
    }

    pub fn of(holder: &'static Holder, policy: Policy) -> Self {
        Self {
            holder,
            model: if holder.is_key { Model::of_key(policy) } else { Model::new(policy) },
            configured: policy,
            has_own_policy: false,
            drift: whole(0),
            warmth_drift: whole(0),
            may_have_forgotten: false,
            has_restarted: false,
            has_taken: false,
            has_booked_in_gate: false,
            has_gaps_in_log: false,
            woke_at: None,
            set_aside: set_aside(holder, policy),
        }
    }

    pub fn model(&self) -> &Model {
        &self.model
    }

    /// How far rounding may take the next answer from the exact one.
    pub fn allowance(&self) -> Exact {
        whole(u8::from(self.model.kind().is_continuous())) + &self.drift + self.rounding()
    }

    /// How much later than that it may be by design.
    fn lateness(&self) -> Exact {
        let rate = self.model.policy().rate();
        match self.model.kind() {
            Kind::Sliding => span(rate.period() / 64),
            _ if self.set_aside == 0 => whole(0),
            _ => {
                let stays_away = if rate.as_per_second() >= 3.2e6 { 10_000 } else { 0 };
                whole(self.set_aside) * interval(rate) + whole(stays_away)
            }
        }
    }

    fn bounds(&self) -> Bounds {
        let allowance = self.allowance();
        Bounds {
            view: self.model.view(),
            policy: self.model.policy(),
            early: -&allowance,
            late: &allowance + self.lateness(),
            to_horizon: span(HORIZON) - self.model.now(),
            holder: self.holder,
        }
    }

    /// False if the contract leaves open what `call` would do, so that the model couldn't follow.
    pub fn can_follow(&self, call: Call) -> bool {
        let (model, kind) = (&self.model, self.model.kind());
        let Bounds { view, early, late, .. } = self.bounds();
        let is_open = match call {
            // To make up for its timer, a queue books the next waiters as of just before the wake-up.
            _ if call.blocks() => {
                self.woke_at.as_ref().is_some_and(|it| model.now() - it <= whole(1))
            }
            // What fits depends on whether the last permits are late.
            Call::Cap(_) | Call::Settle(..) if kind == Kind::Sliding => {
                view.is_spreading()
                    || self.has_gaps_in_log
                    || model.balances(&early) != model.balances(&late)
            }
            // Rounding decides whether it has more, and if so it loses its fraction too.
            Call::Cap(most) => {
                let has_more = |lag| model.balances(lag).map(|it| it > whole(most));
                has_more(&early) != has_more(&late)
            }
            Call::Settle(grant, used) => self.may_have_forgotten || !model.can_settle(grant, used),
            // Idle time, which is what an excess gets of a refund, saturates at 4 years.
            Call::Refund(permits)
                if model.has_excess()
                    && outlasts_burst_limit(
                        model.policy(),
                        whole(permits) * interval(model.policy().rate()),
                    ) =>
            {
                true
            }
            // A table makes no place for a refund.
            Call::Refund(_) => {
                self.may_have_forgotten || !self.has_taken && model.are_strangers_short()
            }
            // The rounding of the table's changes isn't tracked meanwhile.
            Call::Reset => self.has_own_policy && model.are_strangers_short(),
            // A snapshot has a fixed window's count as whole nanoseconds.
            Call::Restart(..) if kind == Kind::Fixed => is_fast(model.policy()),
            // Restored steps keep their place only if the burst leaves room for one more.
            _ => {
                let is_cramped = |it: Policy| outlasts_burst_limit(it, span(it.rate().period()));
                kind == Kind::Stepped
                    && (self.has_restarted || matches!(call, Call::Restart(..)))
                    && self
                        .target(call)
                        .is_some_and(|it| is_cramped(it) || is_cramped(model.policy()))
            }
        };
        // How far a debt is past the end of time isn't remembered.
        let needs_whole_debt =
            matches!(call, Call::Refund(_) | Call::Settle(..)) || self.target(call).is_some();
        let may_saturate = needs_whole_debt && view.full_at(&late) >= span(HORIZON);
        !(is_open || may_saturate || self.meets_known_fault(call, &view))
    }

    /// Where the library is known to miss the rules. Each arm should go when its fault does.
    fn meets_known_fault(&self, call: Call, view: &View) -> bool {
        let (model, kind) = (&self.model, self.model.kind());
        match call {
            // The shadow takes over only if the gate gets shorter, and then even if a pause is left,
            // when that ends before the one that the bookings were made in.
            Call::Resume(scope) if model.has_shadow() => {
                let mut resumed = model.clone();
                resumed.resume(scope);
                resumed.has_shadow() == (resumed.view().paused_for() != view.paused_for())
            }
            // It does nothing unless it moves the end.
            Call::BackOff(_, Duration::ZERO) => model.back_off_left().is_zero(),
            // A restored excess is earned back from now, and not from the end of the back-off.
            Call::Restart(..) if model.has_excess() && model.back_off_left() > whole(0) => true,
            // A sliding window can't give back or recount what it hasn't logged.
            Call::Refund(_) | Call::Settle(..) => self.has_gaps_in_log,
            // A booking in a pause and its shadow share one excess, and unknown keys have none.
            Call::Reserve(_) | Call::ReserveWithin(..) => model.is_paused() && model.has_excess(),
            _ if self.target(call).is_some() => {
                let policy = self.target(call).unwrap();
                let mut changed = self.clone();
                changed.configure(policy);
                changed.model.reconfigure(policy);
                let (changed, has_shadow) = (changed.model, model.has_shadow());
                self.has_gaps_in_log
                    || view.is_spreading()
                    || changed.have_strangers_excess()
                    || has_shadow && changed.has_excess()
            }
            // The step that a waiter is booked ahead of also counts as idle time.
            _ => call.blocks() && kind == Kind::Stepped && model.has_excess(),
        }
    }

    /// Panics unless `answer` is right, and then makes the same call on the model.
    pub fn judge(&mut self, call: Call, answer: Answer) {
        match call {
            Call::Peek(policy) => {
                let mut moved = self.clone();
                moved.change(policy);
                return moved.judge(Call::Available, answer);
            }
            Call::Switch(policy, _) => {
                self.has_own_policy = policy.is_some();
                self.model.note_command();
                self.change(policy.unwrap_or(self.configured));
            }
            _ => {}
        }
        if let Call::SetRate(_) | Call::Reconfigure(_) = call {
            let expected = if self.configure(self.target(call).unwrap()) {
                Answer::Done
            } else {
                Answer::Invalid
            };
            return assert_eq!(answer, expected, "{call:?}");
        }
        self.allow_for_doubles(call);
        let bounds = self.bounds();
        assert!(bounds.admit(call, answer), "{call:?} = {answer:?}, {}", bounds.show(call));
        match call.grant(answer) {
            Some((permits, wait)) => self.take(call, permits, wait),
            None => self.follow(call),
        }
        if call == Call::Status {
            self.take_stock(&bounds);
        }
    }

    /// Notes what [`can_follow`](Self::can_follow) has to know of the past.
    fn take_stock(&mut self, Bounds { view, late, .. }: &Bounds) {
        self.may_have_forgotten |= self.model.past_warm() > span(2 * YEAR);
        self.has_booked_in_gate &= view.paused_for().is_some();
        self.has_gaps_in_log &= !view.full_in(late).is_zero();
        self.has_gaps_in_log |= self.has_booked_in_gate && view.is_spreading()
            || self.holder.is_key && view.is_crowded(late);
    }

    fn take(&mut self, call: Call, permits: u64, mut wait: Duration) {
        self.has_taken = true;
        if call.blocks() && !wait.is_zero() {
            self.woke_at = Some(self.model.now() + span(wait));
        }
        match self.model.view().paused_for() {
            // It lines up, and books nothing until the gate opens.
            Some(pause) if call.blocks() => {
                self.model.advance(pause);
                self.has_booked_in_gate = false;
                wait = wait.saturating_sub(pause);
            }
            pause => self.has_booked_in_gate = pause.is_some(),
        }
        self.allow_for_idling(!self.has_booked_in_gate);
        self.drift += self.rounding();
        match call {
            Call::Request(..) => self.model.grant(permits, wait),
            _ if call.blocks() => {
                self.model.take(permits, wait);
                self.model.advance(wait);
            }
            _ => self.model.take(permits, wait),
        }
    }

    fn follow(&mut self, call: Call) {
        if let Call::Refund(_) | Call::Settle(..) | Call::Cap(_) | Call::BackOff(..) = call {
            self.allow_for_idling(false);
            self.drift += self.rounding();
        }
        match call {
            Call::Advance(by) => self.model.advance(by),
            Call::Refund(permits) => self.model.refund(permits),
            Call::Settle(grant, used) => {
                // What still counts may lack the nanosecond that a snapshot has rounded off.
                self.drift +=
                    whole(u8::from(self.has_restarted && self.model.kind() == Kind::Stepped));
                self.model.settle(grant, used);
            }
            Call::Cap(permits) => self.model.cap_available(permits),
            Call::Pause(scope, duration) => self.model.pause_for(scope, duration),
            Call::BackOff(scope, duration) => self.model.back_off(scope, duration),
            Call::Resume(scope) => self.model.resume(scope),
            Call::Unlimit => self.model.forgive_all(),
            Call::Reset => {
                if !self.model.are_strangers_short() {
                    (self.drift, self.warmth_drift) = (self.rounding(), whole(0));
                }
                (self.may_have_forgotten, self.has_taken) = (false, false);
                self.has_own_policy = false;
                self.model.reset();
                self.set_aside = set_aside(self.holder, self.model.policy());
            }
            Call::Restart(gap, policy) => {
                // A snapshot has whole nanoseconds, which can be worth a permit, and an `f64` for the
                // excess and the coolness.
                let (kind, interval) = (self.model.kind(), interval(self.model.policy().rate()));
                if kind.is_continuous() || kind == Kind::Stepped && is_fast(self.model.policy()) {
                    self.drift += whole(1) + self.model.excess() * interval / whole(1_u64 << 50);
                }
                self.may_have_forgotten |= self.model.past_warm() > whole(0);
                if let Policy::WarmingUp(it) = policy {
                    self.drift += span(it.period()) / whole(1_u64 << 46);
                }
                self.has_restarted = true;
                self.allow_for_idling(false);
                self.model.forget_idle_time();
                self.model.advance(gap);
                self.configure(policy);
            }
            _ => {}
        }
    }

    /// The policy that `call` moves to, if it is a change.
    fn target(&self, call: Call) -> Option<Policy> {
        match call {
            Call::SetRate(rate) => Some(with_rate(self.configured, rate)),
            Call::Reconfigure(it) | Call::Peek(it) | Call::Restart(_, it) => Some(it),
            Call::Switch(own, _) => Some(own.unwrap_or(self.configured)),
            _ => None,
        }
    }

    /// Returns whether `policy` is valid.
    fn configure(&mut self, policy: Policy) -> bool {
        if Model::is_valid(policy) {
            self.configured = policy;
            self.model.reconfigure_table(policy);
            if !self.has_own_policy {
                self.change(policy);
            }
        }
        Model::is_valid(policy)
    }

    fn change(&mut self, policy: Policy) {
        let old = self.model.policy();
        let ratio = interval(policy.rate()) / interval(old.rate());
        // The state moves to a new size of tick. A bucket keeps the error in permits.
        match self.model.kind() {
            _ if policy == old => {}
            Kind::Bucket => self.drift = (&self.drift + eighths(6)) * &ratio + eighths(2),
            Kind::Stepped => {
                let may_round = self.has_restarted && is_fast(policy);
                self.drift = &self.drift * &ratio + whole(u8::from(may_round));
            }
            Kind::Bursty | Kind::WarmingUp => self.drift += eighths(6),
            Kind::Fixed | Kind::Sliding => {}
        }
        self.set_aside = self.set_aside.max(set_aside(self.holder, policy));
        self.model.reconfigure(policy);
        // Only an excess gives a stepped bucket a fraction, which is rounded.
        if self.model.kind() == Kind::Stepped && !self.model.has_whole_balance() {
            self.drift += ratio.max(whole(1));
        }
    }

    /// Each call may be off by 2^-48 of the longest span in it. That is nothing below three days.
    fn allow_for_doubles(&mut self, call: Call) {
        if !self.holder.has_doubles || self.model.kind().is_window() {
            return;
        }
        let policy = self.model.policy();
        let permits = match call {
            Call::WaitTime(permits) | Call::Settle(_, permits) => permits,
            _ => call.request().map_or(0, |(permits, _)| permits),
        };
        let warm_up = if let Policy::WarmingUp(it) = policy { it.period() } else { Duration::ZERO };
        let debt = self.model.view().full_at(&whole(0)) - self.model.now();
        let longest = (burst(policy) + whole(permits) + whole(1)) * interval(policy.rate())
            + debt.max(whole(0))
            + span(warm_up);
        self.drift += (longest.min(span(40 * YEAR)) / whole(1_u64 << 48)).floor();
    }

    /// How far one charge may be off.
    fn rounding(&self) -> Exact {
        eighths(2 * u32::from(matches!(self.model.policy(), Policy::WarmingUp(_))))
    }

    /// In a warm-up an error feeds back: a ticket that is off makes the idle time off, which makes
    /// the stored permits off, which makes the next charges off by up to `gain` times as much.
    ///
    /// Only a take at an open gate is sure to end the idle time, and with it the errors from before.
    fn allow_for_idling(&mut self, is_ended: bool) {
        let Policy::WarmingUp(policy) = self.model.policy() else { return };
        let (idle, error) = (self.model.idle_time().unwrap(), &self.drift + eighths(2));
        if is_ended && idle >= span(policy.period()) + &error {
            (self.drift, self.warmth_drift, self.may_have_forgotten) = (whole(0), whole(0), false);
        } else if idle > -&error {
            let factor = policy.get_cold_factor();
            let gain = (factor - 1.0) * (0.5 + 2.0 / (factor + 1.0));
            if is_ended && idle >= error {
                (self.drift, self.may_have_forgotten) = (whole(0), false);
            }
            self.may_have_forgotten |= idle < error && self.model.past_warm() > whole(0);
            self.warmth_drift += error;
            self.drift += eighths((8.0 * gain).ceil() as u32) * &self.warmth_drift;
        }
    }
}

/// Whether the burst and `more` time reach the 4 years that a limit can look back.
fn outlasts_burst_limit(policy: Policy, more: Exact) -> bool {
    burst(policy) * interval(policy.rate()) + more >= span(4 * YEAR)
}

/// Whether the nanoseconds that snapshots round by can add up to a permit.
fn is_fast(policy: Policy) -> bool {
    interval(policy.rate()) < whole(100)
}

fn set_aside(holder: &Holder, policy: Policy) -> u64 {
    match policy {
        Policy::Bucket(it) if holder.is_sharded && !it.is_stepped() && it.capacity() >= 512 => {
            it.capacity() / 16
        }
        _ => 0,
    }
}

struct Bounds {
    view: View,
    policy: Policy,
    early: Exact,
    late: Exact,
    to_horizon: Exact,
    holder: &'static Holder,
}

impl Bounds {
    fn admit(&self, call: Call, answer: Answer) -> bool {
        match (call, call.request(), answer) {
            (Call::ReserveWithin(permits, _), ..) if !self.holder.books => {
                self.admit_request(permits, Duration::ZERO, answer)
            }
            // It can refuse however patient it is, so no window has to spread it.
            (Call::Request(permits, _), ..)
                if self.view.best_wait(permits, &self.early) == span(Duration::MAX) =>
            {
                answer.is_refusal() && answer.retry_after().is_none()
            }
            (_, Some((permits, max_wait)), _) => self.admit_request(permits, max_wait, answer),
            (Call::TryInVain(_), ..) => answer.is_refusal(),
            (Call::WaitTime(permits), _, Answer::Wait(wait)) => self.admit_wait(permits, wait),
            (Call::UpTo(most), _, Answer::Count(taken)) => self.admit_count(taken, 0, most.into()),
            (Call::Available, _, Answer::Count(count)) => self.admit_available(count),
            (Call::Status, _, Answer::Status { capacity, available, full_in, paused_for }) => {
                // The burst is rounded up to a tick.
                let is_bursty = matches!(self.policy, Policy::Bursty(_));
                let burst_rounding =
                    |lag: &Exact| eighths(2 * u32::from(is_bursty && *lag > whole(0)));
                self.admit_capacity(capacity)
                    && self.admit_available(available.into())
                    && self
                        .admit_time(full_in, |lag| self.view.full_in(&(lag + burst_rounding(lag))))
                    && paused_for == self.view.paused_for()
            }
            (Call::UpTo(_) | Call::Available | Call::WaitTime(_) | Call::Status, ..) => false,
            _ => answer == Answer::Done,
        }
    }

    fn admit_request(&self, permits: u64, max_wait: Duration, answer: Answer) -> bool {
        let paused_for = self.view.paused_for();
        let shows_pause = matches!(answer, Answer::Paused(_)) == paused_for.is_some();
        match (answer, answer.retry_after()) {
            (Answer::Wait(wait), _) => wait <= max_wait && self.admit_wait(permits, wait),
            _ if !answer.is_refusal() || permits == 0 => false,
            (_, Some(retry_after)) => {
                let best_wait = self.view.best_wait(permits, &self.early).min(span(30 * YEAR));
                shows_pause
                    && best_wait <= span(max_wait)
                    && !retry_after.is_zero()
                    && self.admit_wait(permits, max_wait + retry_after)
            }
            // A request that could never be granted may say so in a pause too.
            _ if self.view.best_wait(permits, &-&self.early) > span(max_wait) => {
                shows_pause || answer == Answer::Denied(None)
            }
            _ => shows_pause && paused_for == Some(Duration::MAX),
        }
    }

    fn admit_wait(&self, permits: u64, wait: Duration) -> bool {
        self.admit_time(wait, |lag| self.view.wait(permits, lag))
    }

    fn admit_time(&self, time: Duration, exact: impl Fn(&Exact) -> Exact) -> bool {
        let (least, most) = (exact(&self.early), exact(&self.late));
        let may_saturate = most > self.to_horizon && self.view.paused_for() != Some(Duration::MAX);
        // In doubles, a debt saturates at a distance from now, and then runs down like any other.
        let is_saturated =
            is_forever(time) || self.holder.has_doubles && span(time) > self.to_horizon;
        // The time of a step is rounded too, which no lag of the debt shows.
        let rounding = whole(u128::from(self.holder.has_doubles) * (time.as_nanos() >> 50));
        let (least, most) =
            (least - &rounding, most + rounding + span(self.holder.tick) - whole(1));
        (least..=most).contains(&span(time)) || is_saturated && may_saturate
    }

    /// The whole debt needn't show if it has saturated, or a sliding window had no room to log it.
    fn admit_available(&self, count: i128) -> bool {
        self.admit_count(count, i64::MIN.into(), i64::MAX.into())
            || (Kind::of(self.policy) == Kind::Sliding && self.view.available(&self.early) < 0
                || self.view.full_at(&self.late) > span(HORIZON))
                && (self.view.available(&self.late)..=0).contains(&count)
    }

    fn admit_count(&self, count: i128, min: i128, max: i128) -> bool {
        let available = |lag| self.view.available(lag).clamp(min, max);
        (available(&self.late)..=available(&self.early)).contains(&count)
    }

    fn admit_capacity(&self, capacity: u64) -> bool {
        match self.policy {
            Policy::Bucket(it) => capacity == it.capacity(),
            Policy::Window(it) => Some(capacity) == it.rate().permits(),
            _ => capacity >= 1,
        }
    }

    fn show(&self, call: Call) -> String {
        let permits = match call {
            Call::WaitTime(permits) => permits,
            _ => call.request().map_or(1, |(permits, _)| permits),
        };
        let (view, exact) = (&self.view, &whole(0));
        let nanos = |time: Exact| {
            format!("{}{} ns", time.trunc(), &format!("{:.2}", time.fract().to_f64().unwrap())[1..])
        };
        format!(
            "but the model has {} available, a wait of {}, is full in {} and paused for {:?}, \
             give {} or take {}",
            view.available(exact),
            nanos(view.wait(permits, exact)),
            nanos(view.full_in(exact)),
            view.paused_for(),
            nanos(self.late.clone()),
            nanos(-&self.early),
        )
    }
}
