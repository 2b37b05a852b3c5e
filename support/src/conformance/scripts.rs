//! Seeded scripts. One that fails is cut down to the calls that matter.

use std::panic::{AssertUnwindSafe, catch_unwind};

use nextfree::Policy;

use super::{Answer, Call, Check, Dice, Holder, Tally};
use crate::Random;
use crate::model::Kind;

const CALLS: usize = 60;

/// The error says what went wrong, and lists the calls that lead to it.
pub fn run_script(holder: &'static Holder, kind: Kind, seed: u64) -> Result<Tally, String> {
    let mut random = Random(seed);
    let bytes = Vec::from_iter((0..64 * CALLS).map(|_| random.below(256) as u8));
    let mut dice = Dice(&bytes);
    let mut policies = std::iter::repeat_with(|| dice.policy_of(kind));
    let policy = policies.find(|&it| holder.can_time(it)).expect("they never end");
    let policy = holder.narrow.map_or(policy, |narrow| narrow(policy));
    let mut check = Check::new(holder, policy);
    let Some(mut failure) = attempt(&mut check, |it| (0..CALLS).for_each(|_| it.roll(&mut dice)))
    else {
        return Ok(check.tally);
    };
    let shrinks = std::env::var_os("NO_SHRINKING").is_none();
    while shrinks && let Some(shorter) = failure.shortened(holder, policy) {
        failure = shorter;
    }
    let lines = failure.history.iter().map(|(call, answer)| format!("\n  {call:?} = {answer:?}"));
    let (name, message, lines) = (holder.name, &failure.message, String::from_iter(lines));
    Err(format!("{name}, seed {seed}: {message}\n  built with {policy:?}{lines}"))
}

struct Failure {
    message: String,
    history: Vec<(Call, Answer)>,
}

fn attempt(check: &mut Check, play: impl FnOnce(&mut Check)) -> Option<Failure> {
    let panic = catch_unwind(AssertUnwindSafe(|| play(check))).err()?;
    let text = panic.downcast_ref::<&str>().map(|it| it.to_string());
    let message = text.or(panic.downcast_ref().cloned()).unwrap_or_default();
    Some(Failure { message, history: check.history().to_vec() })
}

impl Failure {
    /// A failure of the same script without some of its calls.
    fn shortened(&self, holder: &'static Holder, policy: Policy) -> Option<Self> {
        let count = self.history.len();
        let cuts = [16_usize, 4, 2, 1].into_iter().flat_map(|size| {
            (0..count).step_by(size.div_ceil(2)).map(move |from| from..count.min(from + size))
        });
        cuts.into_iter().find_map(|cut| {
            let mut calls = Vec::from_iter(self.history.iter().map(|it| it.0));
            let is_grant = |it: &&_| matches!(it, (Call::Request(..), Answer::Wait(_)));
            let [before, within] = [0..cut.start, cut.clone()]
                .map(|it| self.history[it].iter().filter(is_grant).count());
            calls.drain(cut);
            for call in &mut calls {
                if let Call::Settle(grant, _) = call
                    && *grant >= before + within
                {
                    *grant -= within;
                }
            }
            attempt(&mut Check::new(holder, policy), |it| {
                calls.iter().for_each(|&call| it.offer(call))
            })
        })
    }
}
