//! One caller's request on its way to the server: for one key, or for several, all or none.
//!
//! It runs on the store's thread, and is answered within the deadline. A take that may have run is
//! not sent again.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout, timeout_at};

use super::failure::Failure;
use super::fallback::TRY_AGAIN;
use super::lease::Sent;
use super::limit::RemoteKey;
use super::node::Node;
use super::router::Unanswered;
use super::script::{Receipt, Reply, Request, Take, Terms};
use crate::account::Command;
use crate::sync::Ordering::Relaxed;

type Few<T> = SmallVec<[T; 1]>;

/// Calls on keys that one script can have.
pub(super) type Calls = Few<(RemoteKey, Request)>;

/// What the calls took is given back if this is dropped before it is read.
pub(super) struct Answer {
    /// One for each call, or none if they have to be made apart.
    replies: Few<(RemoteKey, Reply)>,
    /// Why the fallback gave them, if it did.
    failure: Option<Failure>,
}

impl Answer {
    fn new(calls: &Calls, replies: Few<Reply>, failure: Option<Failure>) -> Self {
        Self { replies: calls.iter().map(|it| it.0.clone()).zip(replies).collect(), failure }
    }

    pub(super) fn read(mut self) -> (Few<Reply>, Option<Failure>) {
        (self.replies.drain(..).map(|(_, reply)| reply).collect(), self.failure.take())
    }

    /// The fallback's. Takes are granted all or none.
    fn alone(calls: &Calls, failure: Failure) -> Self {
        let answer = |(key, request): &(RemoteKey, Request)| {
            forget_what_is_outdated(key, *request);
            let leased = match request {
                Request::Take(it) if it.leaving == 0 => key.spend(it.least, it.most),
                _ => None,
            };
            leased.map_or_else(
                || key.answer_alone(*request),
                |taken| Reply { taken, ..Reply::default() },
            )
        };
        let mut replies = Few::from_iter(calls.iter().map(answer));
        if replies.iter().any(|reply| reply.taken.permits == 0) {
            for ((key, _), reply) in
                calls.iter().zip(&mut replies).filter(|it| it.1.taken.permits > 0)
            {
                *reply = match key.unspend(reply.taken) {
                    true => Reply::default(),
                    false => key.answer_alone(RemoteKey::undoing(reply.taken)),
                };
            }
        }
        Self::new(calls, replies, Some(failure))
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        self.replies.iter().for_each(|(key, reply)| key.give_back(reply.taken));
    }
}

/// Starts `calls` at once, in the order of this function's calls.
pub(super) fn start(calls: Calls) -> impl Future<Output = Answer> + use<> {
    let (sender, receiver) = oneshot::channel();
    let (router, keys) =
        (&calls[0].0.limit.router, Few::from_iter(calls.iter().map(|it| it.0.redis_key())));
    calls.iter().for_each(|it| it.0.limit.replicas.note_use());
    if let (key, Request::Command(command @ (Command::Resume | Command::Reset))) = &calls[0] {
        let mut known = key.lease.knowledge();
        known.pause_ended_at = Some(Instant::now());
        if *command == Command::Reset {
            known.back_off_ended_at = known.pause_ended_at;
        }
    }
    match router.node_of(&keys[0]) {
        Ok(_) if calls.iter().any(|it| it.0.is_foreign()) => {
            _ = sender.send(Answer::alone(&calls, foreign()))
        }
        Ok(node) => {
            let trip = Trip { asked_at: Instant::now(), node, calls };
            trip.calls[0].0.limit.router.runtime.clone().spawn(trip.run(keys, sender));
        }
        Err(failure) => _ = sender.send(Answer::alone(&calls, failure)),
    }
    async { receiver.await.expect("the store's thread runs while a key is there") }
}

struct Trip {
    calls: Calls,
    node: Arc<Node>,
    asked_at: Instant,
}

impl Trip {
    async fn run(self, mut keys: Few<String>, caller: oneshot::Sender<Answer>) {
        let Self { calls, node, asked_at } = &self;
        let (router, deadline) = (&calls[0].0.limit.router, calls[0].0.limit.router.deadline);
        if let [(key, Request::Take(take))] = &calls[..]
            && take.leaving == 0
            && take.least > 0
        {
            // Another call's answer will probably serve this one too. A booking needs the server anyway.
            if take.patience.is_zero() && key.lease.is_worth_awaiting() {
                let _ = timeout_at(*asked_at + deadline / 4, key.lease.has_answer.notified()).await;
            }
            if let Some(reply) =
                key.take_locally(*take).filter(|it| take.books_in_pause || it.taken.permits > 0)
            {
                return drop(caller.send(Answer::new(calls, [reply].into(), None)));
            }
        }
        if caller.is_closed() && matches!(calls[0].1, Request::Take(Take { least: 1.., .. })) {
            return;
        }
        let sent = Few::from_iter(calls.iter().map(|(key, request)| begin(key, *request)));
        let mut packed = Few::new();
        for ((key, request), sent) in calls.iter().zip(&sent) {
            let (request, owed) = net(key, *request, sent);
            packed.push(request.pack(&sent.terms, 0));
            let holds =
                sent.holds.left(sent.at).map(|it| Request::Command(it).pack(&sent.terms, 0));
            // What is owed ends up first, as it would come on top of a back-off.
            let debt = sent.owed.filter(|_| owed > 0);
            for earlier in
                holds.chain(debt.map(|it| Request::Look(0).pack(&Terms::new(it.1), owed)))
            {
                keys.insert(0, key.redis_key());
                packed.insert(0, earlier);
            }
        }
        router.round_trips.fetch_add(1, Relaxed);

        let by = *asked_at + deadline - deadline / 16;
        let mut outcome = pin!(router.run(Arc::clone(node), &keys, &packed, by));
        let in_time = match timeout_at(by, &mut outcome).await {
            // If it is this process that stood still, the answer is in the socket.
            Err(_) => timeout(deadline / 64, &mut outcome).await,
            in_time => in_time,
        };
        if let Ok(outcome) = in_time {
            return drop(
                caller.send(self.finish(&sent, outcome).unwrap_or_else(|it| self.unanswered(it))),
            );
        }
        node.note_late(deadline);
        calls.iter().for_each(|it| it.0.lease.stop_awaiting());
        let _ = caller.send(match calls[0].1 {
            // The server may yet get it, and it mustn't count twice.
            Request::Refund(_) | Request::GiveBack(_) => {
                Answer::new(calls, [Reply::default()].into(), Some(Failure::silence()))
            }
            _ => self.unanswered(Failure::silence()),
        });
        // The fallback's grant is charged later, so what a late answer has taken goes back.
        drop(self.finish(&sent, outcome.await));
    }

    /// The fallback's answer. It isn't told of a pause or a back-off that a later call has ended.
    fn unanswered(&self, failure: Failure) -> Answer {
        let ended_at = match &self.calls[0] {
            (key, Request::Command(Command::Pause(_))) => key.lease.knowledge().pause_ended_at,
            (key, Request::Command(Command::BackOff(_))) => key.lease.knowledge().back_off_ended_at,
            _ => None,
        };
        match ended_at > Some(self.asked_at) {
            true => Answer::new(&self.calls, [Reply::default()].into(), Some(failure)),
            false => Answer::alone(&self.calls, failure),
        }
    }

    /// Learns from the outcome, and returns the caller's part of it.
    fn finish(
        &self,
        sent: &[Sent],
        outcome: Result<Vec<u8>, Unanswered>,
    ) -> Result<Answer, Failure> {
        let all = outcome.as_deref().unwrap_or_default().chunks(Reply::BYTES);
        // Those of debts and holds come first.
        let mut bytes = all.clone().skip(all.len().saturating_sub(sent.len()));
        let is_refused_key = matches!(outcome, Ok(_) | Err(Unanswered::Forbidden));
        let learn = |((key, request), sent): (&(RemoteKey, Request), &Sent)| {
            let reply = bytes
                .next()
                .and_then(|it| Reply::unpack(it, &sent.terms))
                .map(|it| learn(key, *request, sent, it));
            if reply.is_none() {
                // What it owed may have been charged, but may not.
                sent.owed.into_iter().for_each(|(permits, policy)| key.owe(permits, policy));
                is_refused_key.then(|| key.lease.note_foreign(key.now()));
            }
            key.lease.stop_awaiting();
            reply
        };
        let replies = Few::from_iter(self.calls.iter().zip(sent).map(learn));
        match (replies.into_iter().collect(), outcome) {
            (Some(replies), _) => Ok(Answer::new(&self.calls, replies, None)),
            (_, Err(Unanswered::Apart)) => Ok(Answer::new(&self.calls, Few::new(), None)),
            (_, Err(Unanswered::Failed(failure))) => Err(failure),
            _ => Err(foreign()),
        }
    }
}

fn foreign() -> Failure {
    Failure::Outage("its key holds something else, or may not be used".into())
}

/// What is sent for `request`, and what is still owed, as permits that go back cancel that first.
fn net(key: &RemoteKey, request: Request, sent: &Sent) -> (Request, u64) {
    let owed = sent.owed.map_or(0, |it| it.0);
    let (permits, still_counting) = match request {
        Request::Take(take) => {
            return (Request::Take(Take { most: take.most + sent.extra, ..take }), owed);
        }
        Request::Refund(permits) => (permits, permits),
        // The server was charged only what hadn't been earned back.
        Request::GiveBack(receipt) if receipt.booked_at.is_zero() => {
            let earned = sent.terms.earned_in(key.now().saturating_sub(receipt.due));
            (receipt.permits, receipt.permits.saturating_sub(earned))
        }
        other => return (other, owed),
    };
    (Request::Refund(still_counting.saturating_sub(owed)), owed.saturating_sub(permits))
}

/// Notes that `request` is going out, and adds a batch, what is owed, and unconfirmed pauses.
fn begin(key: &RemoteKey, request: Request) -> Sent {
    let (terms, at) = (key.terms(), key.now());
    let (batch, extra) = match request {
        // If another call is on its way, that one draws the batch.
        Request::Take(Take { least: 1.., most, leaving: 0, .. })
            if !key.lease.is_worth_awaiting() =>
        {
            let batch = key.lease.next_batch(&terms, key.limit.replicas.count(), at);
            (batch, batch.saturating_sub(most.saturating_add(key.leased())))
        }
        _ => (1, 0),
    };
    let owed = key.limit.stand_in.collect_owed(key.key, &key.lease);
    let owed = owed.filter(|_| request != Request::Command(Command::Reset));
    let holds = key.limit.stand_in.holds(key.key, request, at);
    Sent { terms, tag: key.tag(), at, batch, extra, owed, holds }
}

fn forget_what_is_outdated(key: &RemoteKey, request: Request) {
    if let Request::Command(_) = request {
        key.lease.stop_believing();
    }
    match request {
        Request::Take(_) | Request::Look(_) | Request::Peek | Request::Charge(_) => return,
        Request::Cap(_) | Request::Command(Command::Reset) => {
            key.lease.forget_permits_and_refusal()
        }
        // A pause changes no balance, so the lease goes back.
        Request::Command(Command::Pause(_) | Command::BackOff(_)) => {
            key.spend(1, u64::MAX)
                .filter(|it| it.permits < u64::MAX)
                .into_iter()
                .for_each(|it| key.give_back(it));
        }
        _ => {}
    }
    key.lease.forget_refusal();
    key.lease.line.look_again();
}

/// Returns the caller's part of `reply`.
fn learn(key: &RemoteKey, request: Request, sent: &Sent, mut reply: Reply) -> Reply {
    forget_what_is_outdated(key, request);
    key.limit.stand_in.confirm(key.key, sent.holds);
    key.limit.stand_in.end_pause_beyond(key.key, reply.pause_left);
    if request == Request::Command(Command::Reset) {
        key.limit.stand_in.reset(key.key);
        key.lease.knowledge().refused_until = Duration::ZERO;
    }
    let Request::Take(take @ Take { least: 1.., leaving: 0, .. }) = request else {
        match request {
            Request::Peek => key.lease.learn_pause(sent, reply),
            _ => key.lease.learn(sent, None, reply),
        }
        return reply;
    };
    key.lease.learn(sent, Some(take.least), reply);
    // The script's numbers are rounded above 2^53.
    let extra = reply.taken.split(reply.taken.permits.saturating_sub(take.most));
    reply.taken.permits =
        if reply.taken.permits > 0 { reply.taken.permits.max(take.least) } else { 0 };
    if extra.permits.min(sent.extra) > 0 {
        key.lease.add(sent.tag, extra.permits.min(sent.extra));
    }
    reply
}

impl RemoteKey {
    /// Sends `request` to the server, or to the fallback during an outage, and then says why.
    pub(super) async fn send(&self, request: Request) -> (Reply, Option<Failure>) {
        let known_pause = match request {
            Request::Take(Take { least: 1.., .. }) if self.is_unlimited() => self.known_pause(),
            Request::Look(_) if self.is_unlimited() => None,
            _ => match self.reply_without_server(request) {
                Some(reply) => return (reply, None),
                None => return self.ask(request).await,
            },
        };
        // Only a pause can hold up a key that has no limit.
        let (pause_left, failure) = match known_pause {
            Some(left) => (left, None),
            None => {
                let (reply, failure) = self.ask(Request::Peek).await;
                (reply.pause_left, failure)
            }
        };
        (Reply::unlimited_after(pause_left, request), failure)
    }

    async fn ask(&self, request: Request) -> (Reply, Option<Failure>) {
        let (mut replies, failure) = start([(self.clone(), request)].into()).await.read();
        (replies.pop().unwrap_or(Reply::refusal(TRY_AGAIN)), failure)
    }

    /// Starts `request`, and doesn't wait for its answer.
    pub(super) fn post(&self, request: Request) {
        if self.reply_without_server(request).is_none() {
            drop(start([(self.clone(), request)].into()));
        }
    }

    /// The request that takes back what `receipt` has charged, wherever that was.
    pub(super) fn undoing(receipt: Receipt) -> Request {
        match receipt.booked_at {
            _ if receipt == Receipt::free(receipt.permits) => Request::Refund(0),
            Duration::MAX => Request::Refund(receipt.permits),
            _ => Request::GiveBack(receipt),
        }
    }

    /// Gives back in the background. The next take is behind it, so it isn't refused for want of these.
    pub(super) fn give_back(&self, receipt: Receipt) {
        if receipt.permits > 0 {
            self.post(Self::undoing(receipt));
            self.lease.forget_refusal();
        }
    }
}
