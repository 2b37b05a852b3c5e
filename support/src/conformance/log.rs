//! The promises that need no model, checked on an exact log of what was granted.
//!
//! Nothing falls due in a pause, grants keep to the envelope, no window holds more than its limit,
//! and a caller who comes back when it was told to is served.

use std::time::Duration;

use nextfree::{Policy, Window};

use super::calls::{Answer, Call};
use super::envelope::Envelope;
use super::referee::HORIZON;
use crate::model::Scope;
use crate::model::exact::{Exact, duration};

#[derive(Debug, Default)]
pub struct Log {
    /// For the envelope, and for a time to retry after that is days away.
    pub(super) tolerance: Exact,
    /// The policy that the envelope is for.
    policy: Option<Policy>,
    envelope: Envelope,
    /// When they end, by [`Scope`].
    pauses: [Duration; 2],
    back_offs: [Duration; 2],
    /// A window's permits, the earliest first.
    uses: Vec<Use>,
    /// What each grant is charged for.
    grants: Vec<u64>,
    /// The last call but for the clock's, if it was a try that was told when to come back.
    promise: Option<(Call, Duration)>,
}

#[derive(Debug)]
struct Use {
    due: Duration,
    permits: u64,
    grant: Option<usize>,
}

impl Log {
    /// Notes a call that began at `now` and left `policy` in force. Panics if it broke a promise.
    pub fn note(&mut self, policy: Policy, now: Duration, call: Call, answer: Answer) {
        if self.policy.replace(policy) != Some(policy) {
            self.envelope = Envelope::default();
        }
        self.envelope.tolerance = self.tolerance.clone();
        self.envelope.note(policy, now, call, answer);
        self.check_promise(now, call, answer);
        if let Some((permits, wait)) = call.grant(answer) {
            let opens = self.pauses.into_iter().chain(self.back_offs).max().unwrap();
            assert!(now + wait >= opens.min(HORIZON), "{call:?} is due in a pause until {opens:?}");
            let grant = matches!(call, Call::Request(..)).then_some(self.grants.len());
            self.grants.extend(grant.map(|_| permits));
            if let Policy::Window(window) = policy {
                self.add(window, Use { due: now + wait, permits, grant });
            }
        }
        let lengthen = |end: &mut Duration, by| *end = now.saturating_add(by).max(*end);
        match call {
            Call::Pause(scope, by) => lengthen(&mut self.pauses[scope as usize], by),
            Call::BackOff(scope, by) => lengthen(&mut self.back_offs[scope as usize], by),
            Call::Resume(scope) => self.pauses[scope as usize] = Duration::ZERO,
            Call::Reset => {
                self.pauses[Scope::Own as usize] = Duration::ZERO;
                self.back_offs[Scope::Own as usize] = Duration::ZERO;
                self.uses.clear();
            }
            Call::Refund(permits) => self.remove(permits, None),
            Call::Settle(grant, used) => {
                // What is settled up has been used already, so it doesn't fall due.
                let unused = std::mem::replace(&mut self.grants[grant], used).saturating_sub(used);
                self.envelope.note(policy, now, Call::Refund(unused), answer);
                let logged = self.uses.iter().filter(|it| it.grant == Some(grant));
                self.remove(
                    logged.map(|it| it.permits).sum::<u64>().saturating_sub(used),
                    Some(grant),
                );
            }
            _ => {}
        }
    }

    fn check_promise(&mut self, now: Duration, call: Call, answer: Answer) {
        if let Call::Advance(_) = call {
            return;
        }
        let is_promised = self.promise.is_some_and(|(refused, at)| refused == call && now >= at);
        assert!(
            !(is_promised && answer.is_refusal()),
            "{call:?} was refused after its retry_after"
        );
        let retry_after = answer.retry_after().filter(|_| matches!(call, Call::Try(_)));
        let rounding =
            |wait| duration(&self.tolerance) * u32::from(wait > Duration::from_secs(86_400));
        self.promise = retry_after.map(|wait| (call, now + wait + rounding(wait)));
    }

    /// A request above the limit is spread over the periods before it falls due.
    fn add(&mut self, window: Window, new: Use) {
        let (limit, period) = (window.rate().permits().unwrap(), window.rate().period());
        let whole_periods = ((new.permits - 1) / limit) as u32;
        for before in (0..=whole_periods).rev() {
            let permits = if before == 0 { (new.permits - 1) % limit + 1 } else { limit };
            let due = new.due.saturating_sub(before * period);
            self.uses.push(Use { due, permits, ..new });
            self.uses.sort_by_key(|it| it.due);
            // The count only rises when something falls due.
            let instants = self.uses.iter().map(|it| it.due);
            for instant in instants.filter(|it| (due..counts_until(window, due)).contains(it)) {
                let counts = |it: &&Use| (it.due..counts_until(window, it.due)).contains(&instant);
                let count: u64 = self.uses.iter().filter(counts).map(|it| it.permits).sum();
                assert!(count <= limit, "{count} permits count at {instant:?}: {:?}", self.uses);
            }
        }
    }

    /// Takes off the newest permits, of one grant or of any.
    fn remove(&mut self, mut permits: u64, grant: Option<usize>) {
        for entry in self.uses.iter_mut().rev().filter(|it| grant.is_none() || it.grant == grant) {
            let part = permits.min(entry.permits);
            (permits, entry.permits) = (permits - part, entry.permits - part);
        }
    }
}

/// When the permits that fall due at `due` stop counting.
fn counts_until(window: Window, due: Duration) -> Duration {
    if window.is_sliding() {
        return due + window.rate().period();
    }
    let (period, offset) = (window.rate().period().as_nanos(), window.get_offset().as_nanos());
    let into = (due.as_nanos() + period - offset % period) % period;
    due + Duration::from_nanos((period - into) as u64)
}
