//! A real limit on a manual clock, and what it has been asked.

use std::cell::RefCell;
use std::time::Duration;

use nextfree::{ManualClock, Policy, Rate};

use super::calls::{Answer, Call};
use super::holders::{Holder, LIMITER, Player};
use crate::model::exact::YEAR;
use crate::model::{Kind, with_rate};

/// The clock stays within what the contract promises.
const LIFETIME: Duration = Duration::from_secs(30 * YEAR.as_secs());

/// It prints its history if a test fails.
pub struct Subject {
    pub holder: &'static Holder,
    pub clock: ManualClock,
    pub built_with: Policy,
    player: RefCell<Player>,
    /// Of the limit, or of a key's table.
    configured: Policy,
    own_policy: Option<Policy>,
    /// What each grant is charged for, while it can be settled.
    grants: Vec<Option<u64>>,
    history: Vec<(Call, Answer)>,
}

impl Subject {
    pub fn new(policy: Policy) -> Self {
        Self::held_by(&LIMITER, policy)
    }

    pub fn held_by(holder: &'static Holder, policy: Policy) -> Self {
        let clock = ManualClock::new();
        Self {
            holder,
            player: RefCell::new((holder.build)(policy, clock.clone())),
            clock,
            built_with: policy,
            configured: policy,
            own_policy: None,
            grants: Vec::new(),
            history: Vec::new(),
        }
    }

    /// False for a call that would outlast the limit, or settle a grant that can't be.
    pub fn can_play(&self, call: Call) -> bool {
        match (call, call.request()) {
            (Call::Settle(grant, _), _) => self.grants.get(grant).is_some_and(Option::is_some),
            (_, Some((permits, max_wait))) if call.blocks() => {
                self.wait_time(permits).min(max_wait) <= self.time_left()
            }
            _ => true,
        }
    }

    /// How long one call may take. Longer ones would use up the lifetime in the first few.
    pub fn time_left(&self) -> Duration {
        LIFETIME.saturating_sub(self.clock.now()) / 2
    }

    pub fn play(&mut self, call: Call) -> Answer {
        self.history.push((call, Answer::Invalid));
        let answer = match call {
            Call::Advance(by) => Answer::of(|| self.clock.advance(by)),
            Call::Unlimit => {
                assert_eq!(self.ask(Call::SetRate(Rate::UNLIMITED)), Answer::Done);
                self.ask(Call::SetRate(self.configured.rate()))
            }
            _ => self.ask(call),
        };
        self.history.last_mut().unwrap().1 = answer;
        match (call, answer) {
            (Call::SetRate(it), Answer::Done) => self.configured = with_rate(self.configured, it),
            (Call::Reconfigure(policy), Answer::Done) => self.configured = policy,
            (Call::Switch(policy, _), _) => self.own_policy = policy,
            (Call::Reset, _) => self.own_policy = None,
            (Call::Request(permits, _), Answer::Wait(_)) => self.grants.push(Some(permits)),
            (Call::Settle(grant, used), _) => self.grants[grant] = Some(used),
            (Call::Restart(_, policy), _) => self.configured = policy,
            _ => {}
        }
        // A window's refund may have been of a grant's permits, which settling would return twice.
        let is_doubtful = matches!(call, Call::Refund(1..)) && self.kind().is_window();
        if is_doubtful || matches!(call, Call::Reset | Call::Restart(..) | Call::Unlimit) {
            self.grants.fill(None);
        }
        answer
    }

    /// Leaves `call` out of the history, so it should be a query.
    pub fn ask(&self, call: Call) -> Answer {
        self.player.borrow_mut()(call)
    }

    /// The one in force, which for a key may be its own.
    pub fn policy(&self) -> Policy {
        self.own_policy.unwrap_or(self.configured)
    }

    pub fn configured(&self) -> Policy {
        self.configured
    }

    pub fn kind(&self) -> Kind {
        Kind::of(self.built_with)
    }

    pub fn rate(&self) -> Rate {
        self.policy().rate()
    }

    pub fn available(&self) -> i64 {
        let Answer::Count(count) = self.ask(Call::Available) else { unreachable!() };
        count as i64
    }

    pub fn wait_time(&self, permits: u64) -> Duration {
        let Answer::Wait(wait) = self.ask(Call::WaitTime(permits)) else { unreachable!() };
        wait
    }

    pub fn paused_for(&self) -> Option<Duration> {
        let Answer::Status { paused_for, .. } = self.ask(Call::Status) else { unreachable!() };
        paused_for
    }

    /// The number and the charge of each grant that can be settled.
    pub fn grants(&self) -> Vec<(usize, u64)> {
        self.grants.iter().enumerate().filter_map(|(at, it)| Some((at, (*it)?))).collect()
    }

    pub fn history(&self) -> &[(Call, Answer)] {
        &self.history
    }

    /// Another limit that has been played the same calls.
    pub fn twin(&self) -> Self {
        let mut twin = Self::held_by(self.holder, self.built_with);
        self.history.iter().for_each(|&(call, _)| _ = twin.play(call));
        twin
    }
}

impl Drop for Subject {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{} built with {:?}", self.holder.name, self.built_with);
            self.history.iter().for_each(|(call, answer)| eprintln!("  {call:?} = {answer:?}"));
        }
    }
}
