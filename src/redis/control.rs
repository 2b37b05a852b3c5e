//! Pauses, resumes, resets and caps that were made during an outage, for when the server is back.

use std::time::Duration;

use super::job::Job;
use super::limit::RemoteKey;
use super::wire::Request;
use crate::sync::lock;

/// What any number of them come to. Times are the store's age.
#[derive(Default, PartialEq)]
pub(super) struct Unsent {
    reset: bool,
    resume: bool,
    /// When it was made, and the most permits that it left.
    cap: Option<(Duration, u64)>,
    pause_end: Option<Duration>,
}

impl Unsent {
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl RemoteKey {
    /// Keeps `request` for the server, if it is one of these.
    pub(super) fn keep_unsent(&self, request: Request) {
        let (now, mut known) = (self.now(), self.lease.knowledge());
        let unsent = &mut known.unsent;
        match request {
            Request::Reset => *unsent = Unsent { reset: true, ..Unsent::default() },
            Request::Resume => (unsent.resume, unsent.pause_end) = (true, None),
            Request::Cap(permits) => {
                let earlier = unsent.cap.map_or(u64::MAX, |cap| self.raised_since(cap));
                unsent.cap = Some((now, permits.min(earlier)));
            }
            Request::Pause(duration) => {
                unsent.pause_end = unsent.pause_end.max(Some(now.saturating_add(duration)));
            }
            _ => return,
        }
        self.lease.forget_permits_and_refusal();
        if self.is_foreign() {
            // The server will never take them.
            *unsent = Unsent::default();
        }
        drop(known);
        self.note_owing();
    }

    /// Queues them if the server is back. That must come before any other call on this key.
    pub(super) fn send_unsent(&self) {
        // Or another thread's `resume` could get in before the pause that this one has taken out.
        let _in_order = lock(&self.lease.sending_unsent);
        if self.lease.knowledge().unsent.is_empty() || self.is_degraded() {
            return;
        }
        let Unsent { reset, resume, cap, pause_end } =
            std::mem::take(&mut self.lease.knowledge().unsent);
        let requests = [
            reset.then_some(Request::Reset),
            resume.then_some(Request::Resume),
            cap.map(|cap| Request::Cap(self.raised_since(cap))),
            pause_end.and_then(|end| end.checked_sub(self.now())).map(Request::Pause),
        ];
        for request in requests.into_iter().flatten() {
            drop(Job::queue([(self.clone(), request)]));
        }
    }

    fn raised_since(&self, (at, permits): (Duration, u64)) -> u64 {
        permits.saturating_add(self.terms().surely_earned_in(self.now().saturating_sub(at)))
    }
}
