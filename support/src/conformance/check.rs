//! One script on one limit.

use std::time::Duration;

use nextfree::Policy;

use super::calls::{Answer, Call};
use super::tally::Tally;
use super::{Dice, Holder, Log, Referee, Subject};
use crate::model::exact::span;

const AWAY: Duration = Duration::from_micros(10);

pub struct Check {
    subject: Subject,
    referee: Referee,
    log: Log,
    pub tally: Tally,
}

impl Check {
    pub fn new(holder: &'static Holder, policy: Policy) -> Self {
        let (subject, referee) = (Subject::held_by(holder, policy), Referee::of(holder, policy));
        Self { subject, referee, log: Log::default(), tally: Tally::default() }
    }

    pub fn roll(&mut self, dice: &mut Dice) {
        self.offer(dice.call(&self.subject));
    }

    /// Plays `call`, unless it makes no sense now or the contract leaves its effect open.
    pub fn offer(&mut self, call: Call) {
        match self.subject.can_play(call) && self.referee.can_follow(call) {
            true => _ = self.play(call),
            false => self.tally.count("left out"),
        }
    }

    pub fn history(&self) -> &[(Call, Answer)] {
        self.subject.history()
    }

    /// Panics if the answer is wrong, or the status afterwards.
    pub fn play(&mut self, call: Call) -> Answer {
        let now = self.subject.clock.now();
        let foretold = call.request().filter(|_| !matches!(call, Call::Switch(..)));
        let foretold = foretold.map(|(permits, _)| self.subject.wait_time(permits));
        let answer = self.subject.play(call);
        self.tally.note(&self.subject, &self.referee, call, answer);
        self.referee.judge(call, answer);
        if self.subject.holder.has_doubles {
            self.log.tolerance = span(self.subject.holder.tick) + self.referee.allowance();
        }
        self.log.note(self.subject.policy(), now, call, answer);

        // Where the model allows a range, the limit still has to agree with itself.
        let Holder { tick, has_doubles, .. } = *self.subject.holder;
        match (call, answer) {
            // It may book at the end of a pause, where doubles round in another way.
            (_, Answer::Wait(wait)) if has_doubles && call.blocks() => {
                assert!(
                    wait.abs_diff(foretold.unwrap()) <= tick,
                    "{call:?} differs from wait_time"
                );
            }
            (_, Answer::Wait(wait)) if call.request().is_some() && foretold.is_some() => {
                assert_eq!(Some(wait), foretold, "{call:?} differs from wait_time");
            }
            // In overload, a thread that `Sharded` has refused stays away for so long.
            _ if self.subject.holder.is_sharded && answer.retry_after() <= Some(AWAY) => {}
            (Call::Try(_), _) if answer.retry_after().is_some() => {
                assert_eq!(answer.retry_after(), foretold, "{call:?} differs from wait_time");
            }
            _ => {}
        }
        if let (true, Answer::Wait(wait)) = (call.blocks(), answer) {
            assert_eq!(self.subject.clock.now() - now, wait, "{call:?} slept another time");
        }
        self.referee.judge(Call::Status, self.subject.ask(Call::Status));
        answer
    }
}
