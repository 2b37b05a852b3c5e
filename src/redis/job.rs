//! One caller's request on its way to the server: for one key, or for several, all or none.

use std::sync::Arc;
use std::time::Duration;

use ::redis::Cmd;
use tokio::sync::oneshot;

use super::fallback::TRY_AGAIN;
use super::limit::RemoteKey;
use super::node::Node;
use super::wire::{Reply, Request, Terms};

/// A job that has been queued for this many deadlines is refused: the store is overloaded.
const DEADLINES_IN_QUEUE: u32 = 10;
const MOST_REDIRECTS: u8 = 5;

pub(super) struct Job {
    calls: Vec<Call>,
    answer: oneshot::Sender<Answer>,
    queued_at: Duration,
    redirects: u8,
    /// It waits for another job only once, or a burst would be served one lease at a time.
    was_deferred: bool,
    pub(super) is_asking: bool,
    /// The serial number of a pause, a resume, a reset or a cap.
    control: Option<u64>,
}

struct Call {
    key: RemoteKey,
    redis_key: String,
    request: Request,
    /// Set while it is on its way.
    sent: Option<Sent>,
}

impl Call {
    /// A booking needs the server whatever the answer to another call is.
    fn may_be_answered_by_another(&self) -> bool {
        matches!(self.request, Request::Take { patience: Duration::ZERO, .. })
            && self.key.lease.is_worth_awaiting()
    }
}

/// How a call was made.
pub(super) struct Sent {
    pub(super) terms: Terms,
    pub(super) tag: u16,
    pub(super) at: Duration,
    /// The size of the batch that it draws, and how many of those are for the lease.
    pub(super) batch: u64,
    pub(super) extra: u64,
    /// What the replica had granted alone.
    pub(super) owed: u64,
}

/// One reply for each call. What they took is given back if this is dropped before it is read.
pub(super) struct Answer(Vec<(RemoteKey, Reply)>);

impl Answer {
    pub(super) fn read(mut self) -> Vec<Reply> {
        self.0.drain(..).map(|(_, reply)| reply).collect()
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        self.0.iter().for_each(|(key, reply)| key.give_back(reply.taken, reply.due));
    }
}

pub(super) enum Prepared {
    Answered,
    /// Another job's answer on its key may make the trip needless.
    Deferred(Job),
    Ready(Job),
}

impl Job {
    /// Starts `calls`, which are for one store and slot. Returns where the answer will arrive.
    pub(super) fn submit(
        calls: impl IntoIterator<Item = (RemoteKey, Request)>,
    ) -> oneshot::Receiver<Answer> {
        Self::queue(calls.into_iter().inspect(|(key, _)| key.resend_controls()), None)
    }

    pub(super) fn submit_control(
        key: RemoteKey,
        request: Request,
        serial: u64,
    ) -> oneshot::Receiver<Answer> {
        Self::queue([(key, request)], Some(serial))
    }

    fn queue(
        calls: impl IntoIterator<Item = (RemoteKey, Request)>,
        control: Option<u64>,
    ) -> oneshot::Receiver<Answer> {
        let call = |(key, request): (RemoteKey, _)| Call {
            redis_key: key.redis_key(request),
            key,
            request,
            sent: None,
        };
        let (calls, (answer, receiver)) =
            (Vec::from_iter(calls.into_iter().map(call)), oneshot::channel());
        let router = &calls[0].key.limit.store.router;
        let (node, queued_at) =
            (router.node_of(router.slot_of(&calls[0].redis_key)), router.stopwatch.age());
        let job = Self {
            calls,
            answer,
            queued_at,
            redirects: 0,
            was_deferred: false,
            is_asking: false,
            control,
        };
        match node.filter(|_| !job.calls.iter().any(|call| call.key.is_foreign())) {
            Some(node) => node.submit(job),
            None => job.fall_back(),
        }
        receiver
    }

    pub(super) fn key_count(&self) -> usize {
        self.calls.len()
    }

    pub(super) fn is_a_callers(&self) -> bool {
        !matches!(self.calls[0].request, Request::Attend { .. })
    }

    pub(super) fn has_same_limits(&self, other: &Self) -> bool {
        let limit = |call: &Call| Arc::as_ptr(&call.key.limit);
        self.calls.iter().map(limit).eq(other.calls.iter().map(limit))
    }

    pub(super) fn takes(&self) -> bool {
        matches!(self.calls[0].request, Request::Take { .. })
    }

    /// Looks once more at whether it needs the server, now that its turn has come.
    pub(super) fn prepare(mut self) -> Prepared {
        let router = &self.calls[0].key.limit.store.router;
        let now = router.stopwatch.age();
        if self.takes() && self.redirects == 0 {
            if self.answer.is_closed() {
                return Prepared::Answered;
            } else if now.saturating_sub(self.queued_at) > DEADLINES_IN_QUEUE * router.deadline {
                self.shed();
                return Prepared::Answered;
            } else if let Some(replies) =
                RemoteKey::take_locally(self.calls.iter().map(|it| (&it.key, it.request)))
            {
                self.answer(replies);
                return Prepared::Answered;
            } else if !self.was_deferred && self.calls.iter().any(Call::may_be_answered_by_another)
            {
                self.was_deferred = true;
                return Prepared::Deferred(self);
            }
        }
        for call in &mut self.calls {
            call.sent.get_or_insert_with(|| call.key.begin(call.request, now));
        }
        Prepared::Ready(self)
    }

    pub(super) fn pack(&self, command: &mut Cmd, calls: &mut Vec<u8>) {
        for (index, Call { redis_key, request, sent, .. }) in self.calls.iter().enumerate() {
            let Some(sent) = sent else { continue };
            let request = match *request {
                Request::Take { least, most, patience, during_pause } => {
                    Request::Take { least, most: most + sent.extra, patience, during_pause }
                }
                other => other,
            };
            command.arg(redis_key);
            request.pack(&sent.terms, sent.owed, index + 1 < self.calls.len(), calls);
        }
    }

    pub(super) fn redirect(mut self, node: &Node, is_asking: bool) {
        (self.redirects, self.is_asking) = (self.redirects + 1, is_asking);
        // Others on its key may be deferred at the node that it is leaving.
        self.calls.iter().for_each(|call| call.key.lease.stop_awaiting());
        if self.redirects > MOST_REDIRECTS { self.shed() } else { node.submit(self) }
    }

    /// Takes its replies from `replies`. A missing one is for a key that the store can't use.
    pub(super) fn complete(mut self, replies: &mut dyn Iterator<Item = Option<Reply>>) {
        let finish = |call: &mut Call| {
            let (sent, reply) = (call.sent.take()?, replies.next().flatten());
            call.key.finish(call.request, &sent, reply)
        };
        let replies = Vec::from_iter(self.calls.iter_mut().map(finish));
        match replies.into_iter().collect() {
            Some(replies) => self.answer(replies),
            None => self.fall_back(),
        }
    }

    /// The server didn't answer, or can't be asked.
    pub(super) fn fall_back(mut self) {
        self.abandon();
        if let Some(serial) = self.control {
            let key = &self.calls[0].key;
            key.lease.forget_permits_and_refusal();
            key.controls_for_fallback(serial).into_iter().for_each(|it| _ = key.answer_alone(it));
            return self.answer(Vec::new());
        }
        let calls = || self.calls.iter().map(|call| (&call.key, call.request));
        let replies = self.takes().then(|| RemoteKey::take_locally(calls())).flatten();
        let replies = replies.unwrap_or_else(|| super::fallback::answer(&Vec::from_iter(calls())));
        self.answer(replies);
    }

    /// Refuses it, because the store is overloaded. That charges nothing.
    pub(super) fn shed(mut self) {
        self.abandon();
        let refusal =
            Reply { wait: TRY_AGAIN, next: TRY_AGAIN, until_full: TRY_AGAIN, ..Reply::default() };
        let replies = vec![refusal; self.calls.len()];
        self.answer(replies);
    }

    fn abandon(&mut self) {
        for call in &mut self.calls {
            if let Some(sent) = call.sent.take() {
                call.key.abandon(&sent);
            }
        }
    }

    fn answer(self, replies: Vec<Reply>) {
        if let Some(serial) = self.control {
            let is_confirmed = replies.first().is_some_and(|reply| !reply.due.is_zero());
            self.calls[0].key.note_outcome(serial, is_confirmed);
        }
        let _ = self
            .answer
            .send(Answer(self.calls.into_iter().map(|call| call.key).zip(replies).collect()));
    }
}
