//! The verbs of a limit on top of its algorithm: gates, bookings in a pause, grants and changes.
//!
//! Rates are finite, the clock only goes forward, and nothing saturates. Queries take a `lag`:
//! time owed on top of the true debt, or with a minus sign forgiven, which bounds a rounded answer.

use std::time::Duration;

use nextfree::{Policy, Rate};

use super::exact::{Exact, YEAR, duration, hair, interval, span, whole};
use super::state::{Kind, Places, State, with_rate};

/// Whose gate it is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    Own,
    Table,
}

#[derive(Clone, Debug)]
pub struct Model {
    policy: Policy,
    /// For a key, one that its table has never seen, which is what `reset` makes of it.
    stranger: Option<Box<Self>>,
    now: Exact,
    /// As of the last write, so that idle time is still there for a larger burst to claim.
    state: State,
    /// When they end, by [`Scope`].
    pauses: [Exact; 2],
    back_offs: [Exact; 2],
    shadow: Option<Shadow>,
    /// The charges of each, the newest last.
    grants: Vec<Vec<Charge>>,
    /// How many times the policy has changed.
    changes: u64,
    /// How many times a gate has been set, or a key has been given a policy.
    commands: u64,
}

/// The state as it would be without the pause, once something has been booked in that.
#[derive(Clone, Debug)]
struct Shadow {
    state: State,
    booked: u64,
}

/// A part of what a grant is charged for.
#[derive(Clone, Debug)]
struct Charge {
    permits: u64,
    /// Where a window counts it.
    place: i128,
    /// When it was made, and the permits in use just after.
    at: Exact,
    used: Exact,
    /// The model's, at that time.
    policy: Policy,
    changes: u64,
    commands: u64,
}

/// The model at one instant.
#[derive(Debug)]
pub struct View {
    now: Exact,
    /// The end of the gate if that is closed, but for a stop. The state has caught up to it.
    from: Exact,
    is_stopped: bool,
    policy: Policy,
    state: State,
}

impl Model {
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            stranger: None,
            now: whole(0),
            state: State::new(policy, &whole(0)),
            pauses: Default::default(),
            back_offs: Default::default(),
            shadow: None,
            grants: Vec::new(),
            changes: 0,
            commands: 0,
        }
    }

    /// A key starts as if it had been idle for ever, whatever its policy says.
    pub fn of_key(policy: Policy) -> Self {
        let mut stranger = Self::new(policy);
        stranger.forgive_all();
        Self { stranger: Some(Box::new(stranger.clone())), ..stranger }
    }

    pub fn policy(&self) -> Policy {
        self.policy
    }

    pub fn kind(&self) -> Kind {
        Kind::of(self.policy)
    }

    pub fn now(&self) -> &Exact {
        &self.now
    }

    pub fn advance(&mut self, by: Duration) {
        self.now += span(by);
        self.stranger.iter_mut().for_each(|it| it.advance(by));
        if *self.opens_at() == self.now {
            self.shadow = None;
        }
        if let State::Fixed(counts) = &mut self.state {
            counts.forget_ended(&self.now);
        }
    }

    /// That includes a back-off, where that is only a gate.
    pub fn is_paused(&self) -> bool {
        let back_offs = self.back_offs.iter().filter(|_| !self.kind().is_continuous());
        self.pauses.iter().chain(back_offs).any(|end| *end > self.now)
    }

    /// The time until the last back-off ends; below zero once it has.
    pub fn back_off_left(&self) -> Exact {
        self.back_offs.iter().max().unwrap() - &self.now
    }

    /// The end of a back-off that is running, if the policy makes more of it than a gate.
    fn back_off_end(&self) -> Option<Exact> {
        let end = self.back_offs.iter().max().cloned();
        end.filter(|end| *end > self.now && self.kind().is_continuous())
    }

    /// When the last gate opens, or now.
    fn opens_at(&self) -> &Exact {
        self.pauses.iter().chain(&self.back_offs).fold(&self.now, Ord::max)
    }

    /// The state that says what has really been used by now.
    fn present(&self) -> &State {
        self.shadow.as_ref().map_or(&self.state, |shadow| &shadow.state)
    }

    pub fn view(&self) -> View {
        let is_stopped = *self.opens_at() >= span(Duration::MAX);
        let from = if is_stopped { &self.now } else { self.opens_at() }.clone();
        let mut state = if is_stopped { self.present() } else { &self.state }.clone();
        state.catch_up(&from);
        View { now: self.now.clone(), from, is_stopped, policy: self.policy, state }
    }

    /// The whole permits that the state and its shadow have now, whatever the gate.
    pub fn balances(&self, lag: &Exact) -> [Exact; 2] {
        [&self.state, self.present()].map(|state| {
            let mut state = state.clone();
            state.catch_up(&self.now);
            state.balance(&self.now, lag).floor()
        })
    }

    /// Does `change` to the state and to its shadow.
    fn on_both(&mut self, change: impl Fn(&mut State, &Exact)) {
        change(&mut self.state, &self.now);
        self.shadow.iter_mut().for_each(|shadow| change(&mut shadow.state, &self.now));
    }

    /// Books `permits`, which the limit said are due after `wait`.
    pub fn take(&mut self, permits: u64, wait: Duration) {
        if permits > 0 {
            self.book(permits, wait);
        }
    }

    fn book(&mut self, permits: u64, wait: Duration) -> Places {
        let (from, due) = (self.opens_at().clone(), &self.now + span(wait));
        if self.has_shadow() || self.is_paused() && !self.kind().is_window() {
            let unpaused = &self.back_off_end().unwrap_or(self.now.clone());
            let shadow =
                self.shadow.get_or_insert_with(|| Shadow { state: self.state.clone(), booked: 0 });
            shadow.state.take(permits, unpaused, &due);
            shadow.booked = shadow.booked.saturating_add(permits);
        }
        self.state.take(permits, &from, &due)
    }

    /// Takes `permits` for a caller who waited `wait`, and can [`settle`](Self::settle) them.
    pub fn grant(&mut self, permits: u64, wait: Duration) {
        let places = self.book(permits, wait);
        self.grants.push(self.charges(places));
        self.advance(wait);
    }

    fn charges(&self, places: Places) -> Vec<Charge> {
        let charge = |(place, permits)| Charge {
            permits,
            place,
            at: self.now.clone(),
            used: self.present().used(&self.now),
            policy: self.policy,
            changes: self.changes,
            commands: self.commands,
        };
        places.into_iter().map(charge).collect()
    }

    pub fn refund(&mut self, permits: u64) {
        self.give_back(&whole(permits), None);
        if let Some(shadow) = &mut self.shadow {
            shadow.booked = shadow.booked.saturating_sub(permits);
        }
        if let Some(shadow) = self.shadow.take_if(|shadow| shadow.booked == 0) {
            self.state = shadow.state;
        }
    }

    fn give_back(&mut self, permits: &Exact, place: Option<i128>) {
        if *permits <= whole(0) {
            return;
        }
        let back_off_end = self.back_off_end().filter(|_| self.kind() == Kind::Bucket);
        self.on_both(|state, now| {
            // What a back-off turns away never finds the bucket full.
            let room = back_off_end.as_ref().map(|end| whole(1) - state.balance(end, &whole(0)));
            state.refund(room.as_ref().map_or(permits, |room| room.min(permits)), place, now);
        });
        self.keep_backing_off();
    }

    pub fn charged(&self, grant: usize) -> u64 {
        self.grants[grant].iter().map(|it| it.permits).sum()
    }

    /// Corrects the charge of the grant with this `index` to `used`.
    pub fn settle(&mut self, index: usize, used: u64) {
        let (mut charges, charged) = (self.grants[index].clone(), self.charged(index));
        if let Some(missing @ 1..) = used.checked_sub(charged) {
            let places = self.state.charge(missing, &self.now);
            self.shadow.iter_mut().for_each(|it| _ = it.state.charge(missing, &self.now));
            charges.extend(self.charges(places));
        }
        let mut unused = charged.saturating_sub(used);
        for charge in charges.iter_mut().rev() {
            let part = unused.min(charge.permits);
            let given = self.still_counting(charge).min(whole(part)) * self.worth_now(charge);
            self.give_back(&given, Some(charge.place));
            (unused, charge.permits) = (unused - part, charge.permits - part);
            charge.used -= whole(part);
        }
        self.grants[index] = charges;
    }

    /// What a permit of `charge` is in today's permits. Guava's policies keep it as time.
    fn worth_now(&self, charge: &Charge) -> Exact {
        match self.kind() {
            Kind::Bursty | Kind::WarmingUp => {
                interval(charge.policy.rate()) / interval(self.policy.rate())
            }
            _ => whole(1),
        }
    }

    /// The most that can be given back of `charge` without freeing what others have taken since.
    fn still_counting(&self, charge: &Charge) -> Exact {
        let unearned = &charge.used - self.present().earned(&charge.at, &self.now);
        let floor = if self.kind() == Kind::WarmingUp { &unearned } else { &whole(0) };
        let is_last = self.present().used(&self.now) <= (&unearned).max(floor) + hair();
        let has_changed = charge.changes != self.changes;
        if self.kind().is_window() || is_last || has_changed {
            whole(charge.permits)
        } else {
            unearned
        }
    }

    /// Whether [`settle`](Self::settle) knows the outcome.
    ///
    /// A limit keeps no history of its settings. So after a change it gives back what counts under both
    /// the old and the new, and the model follows only if that is all.
    pub fn can_settle(&self, grant: usize, used: u64) -> bool {
        let is_certain = |charge: &Charge| {
            let slowdown = interval(self.policy.rate()) / interval(charge.policy.rate());
            let earned = self.present().earned(&charge.at, &self.now);
            let [old_burst, new_burst] = [charge.policy, self.policy].map(burst);
            let (used, old_burst, earned) = match self.present() {
                State::Juju(_) => (charge.used.clone(), old_burst, earned * slowdown.max(whole(1))),
                _ => (&charge.used / &slowdown, old_burst / slowdown, earned),
            };
            let used = (new_burst + (&used - old_burst).max(whole(0))).min(used);
            self.changes <= charge.changes + 1
                && used - earned >= whole(charge.permits) * self.worth_now(charge)
        };
        // After a pause it also assumes that others have taken, which shows only beyond full.
        let shows_beyond_full =
            self.kind() == Kind::WarmingUp || self.has_excess() || self.has_shadow();
        let is_plain = |it: &Charge| {
            it.changes == self.changes && (it.commands == self.commands || !shows_beyond_full)
        };
        let mut charges = self.grants[grant].iter().filter(|it| it.permits > 0);
        self.kind().is_window()
            || used >= self.charged(grant)
            || charges.all(|it| is_plain(it) || is_certain(it))
    }

    pub fn cap_available(&mut self, permits: u64) {
        self.on_both(|state, now| state.cap(permits, now));
    }

    pub fn note_command(&mut self) {
        self.commands += 1;
    }

    pub fn pause_for(&mut self, scope: Scope, duration: Duration) {
        self.note_command();
        let end = &mut self.pauses[scope as usize];
        *end = (&self.now + span(duration)).max(end.clone());
    }

    pub fn resume(&mut self, scope: Scope) {
        self.note_command();
        self.pauses[scope as usize] = whole(0);
        if !self.is_paused()
            && let Some(shadow) = self.shadow.take()
        {
            self.state = shadow.state;
        }
    }

    pub fn back_off(&mut self, scope: Scope, duration: Duration) {
        let end = (&self.now + span(duration)).max(self.back_offs[scope as usize].clone());
        if self.kind().is_continuous() {
            self.on_both(|state, now| state.back_off(now, &end));
        }
        self.note_command();
        self.back_offs[scope as usize] = end;
        if let (Scope::Table, Some(stranger)) = (scope, &mut self.stranger) {
            stranger.back_off(scope, duration);
        }
    }

    fn keep_backing_off(&mut self) {
        if let Some(end) = self.back_off_end() {
            self.on_both(|state, now| state.back_off(now, &end));
        }
    }

    /// Starts over. The gates of a key's table stay.
    pub fn reset(&mut self) {
        let stranger = self.stranger.as_ref().map(|it| (it.state.clone(), it.policy));
        (self.state, self.policy) =
            stranger.unwrap_or((State::new(self.policy, &self.now), self.policy));
        self.shadow = None;
        self.pauses[Scope::Own as usize] = whole(0);
        self.back_offs[Scope::Own as usize] = whole(0);
        self.keep_backing_off();
    }

    /// What a change to no limit and back does.
    pub fn forgive_all(&mut self) {
        let full = State::new(self.policy, &(&self.now - span(5 * YEAR)));
        self.on_both(|state, _| *state = full.clone());
        self.stranger.iter_mut().for_each(|it| it.forgive_all());
        self.keep_backing_off();
    }

    /// Changes the policy of a key's table, and not that of the key.
    pub fn reconfigure_table(&mut self, policy: Policy) {
        self.stranger.iter_mut().for_each(|it| _ = it.reconfigure(policy));
    }

    /// Whether the keys that the table has never seen have yet to refill after its back-off.
    pub fn are_strangers_short(&self) -> bool {
        self.stranger.as_ref().is_some_and(|it| it.view().full_at(&whole(1)) > &self.now + whole(1))
    }

    /// A snapshot has no room for idle time beyond the burst.
    pub fn forget_idle_time(&mut self) {
        self.on_both(|state, now| state.catch_up(now));
    }

    pub fn set_rate(&mut self, rate: Rate) -> bool {
        self.reconfigure(with_rate(self.policy, rate))
    }

    /// False if a bucket's capacity takes over 4 years to earn.
    pub fn is_valid(policy: Policy) -> bool {
        let Policy::Bucket(bucket) = policy else { return true };
        whole(bucket.capacity()) * interval(bucket.rate()) <= span(4 * YEAR)
    }

    /// Moves to a policy of the same kind, if it is valid.
    pub fn reconfigure(&mut self, policy: Policy) -> bool {
        if Self::is_valid(policy) && policy != self.policy {
            let back_off_end = self.back_off_end();
            let changed_at = back_off_end.as_ref().unwrap_or(&self.now);
            // What is booked in a pause counts from its end.
            let from = self.shadow.as_ref().map_or(changed_at.clone(), |_| self.view().from);
            let keeps_balance = back_off_end.as_ref() == Some(&from);
            self.state.change(policy, &from, keeps_balance);
            if let Some(shadow) = &mut self.shadow {
                shadow.state.change(policy, changed_at, back_off_end.is_some());
            }
            (self.policy, self.changes) = (policy, self.changes + 1);
            self.keep_backing_off();
        }
        Self::is_valid(policy)
    }

    /// How long Guava's ticket will have been in the past when the gate opens; below zero in debt.
    pub fn idle_time(&self) -> Option<Exact> {
        let State::Guava(smooth) = &self.state else { return None };
        Some(self.view().from - smooth.due(&whole(0)))
    }

    /// The stable cost of what a warm-up has granted past fully warm since it last idled.
    pub fn past_warm(&self) -> Exact {
        let past =
            |state: &State| if let State::Guava(it) = state { it.past_warm() } else { whole(0) };
        past(&self.state).max(past(self.present()))
    }

    pub fn has_excess(&self) -> bool {
        self.excess() > whole(0)
    }

    /// What a bucket has used above its capacity, with the pause or without.
    pub fn excess(&self) -> Exact {
        let excess = |state: &State| {
            let State::Juju(mut tokens) = state.clone() else { return whole(0) };
            tokens.catch_up(&self.now);
            tokens.excess()
        };
        excess(&self.state).max(excess(self.present()))
    }

    pub fn has_whole_balance(&self) -> bool {
        self.state.balance(&self.now, &whole(0)).is_integer()
    }

    pub fn have_strangers_excess(&self) -> bool {
        self.stranger.as_ref().is_some_and(|it| it.has_excess())
    }

    /// Whether `resume` would replace the state.
    pub fn has_shadow(&self) -> bool {
        self.shadow.is_some()
    }
}

/// The permits that a policy can save.
pub fn burst(policy: Policy) -> Exact {
    match policy {
        Policy::Bucket(it) => whole(it.capacity()),
        Policy::Bursty(it) => span(it.get_max_burst()) / interval(it.rate()),
        _ => whole(0),
    }
}

impl View {
    /// What is left of the gate, and `Duration::MAX` for a stop.
    pub fn paused_for(&self) -> Option<Duration> {
        match self.is_stopped {
            true => Some(Duration::MAX),
            false => (self.from > self.now).then(|| duration(&self.until(whole(0)))),
        }
    }

    fn until(&self, due: Exact) -> Exact {
        if self.is_stopped { span(Duration::MAX) } else { (&due).max(&self.from) - &self.now }
    }

    pub fn wait(&self, permits: u64, lag: &Exact) -> Exact {
        if permits == 0 { whole(0) } else { self.until(self.state.due(permits, &self.from, lag)) }
    }

    /// When it is full, whatever the gate.
    pub fn full_at(&self, lag: &Exact) -> Exact {
        self.state.full_at(&self.from, lag)
    }

    /// Whether a sliding window is closed for a request above its limit.
    pub fn is_spreading(&self) -> bool {
        matches!(&self.state, State::Sliding(returns) if returns.is_spreading(&self.now))
    }

    /// Whether a sliding window has more charges out than its limit has permits.
    pub fn is_crowded(&self, lag: &Exact) -> bool {
        matches!(&self.state, State::Sliding(returns) if returns.is_crowded(&self.now, lag))
    }

    pub fn full_in(&self, lag: &Exact) -> Exact {
        self.until(self.full_at(lag))
    }

    /// The least patience with which a full limiter would ever grant `permits`.
    pub fn best_wait(&self, permits: u64, lag: &Exact) -> Exact {
        match (&self.state, self.policy) {
            (State::Juju(tokens), _) => tokens.best_wait(&whole(permits), lag),
            (_, Policy::Window(it)) if Some(permits) > it.rate().permits() => span(Duration::MAX),
            _ => whole(0),
        }
    }

    pub fn available(&self, lag: &Exact) -> i128 {
        let count = self.state.balance(&self.from, lag).floor().to_integer();
        let most = if self.paused_for().is_some() { 0 } else { i128::MAX };
        count.clamp(i128::MIN.into(), most.into()).try_into().unwrap()
    }
}
