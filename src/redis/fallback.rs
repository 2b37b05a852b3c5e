//! What a replica does without the server.

use std::sync::Arc;
use std::time::Duration;

use super::job::Job;
use super::lease::Knowledge;
use super::limit::{RemoteKey, RemoteLimit};
use super::wire::{Reply, Request, Terms};
use crate::digest::Digest;
use crate::error::ConfigError;
use crate::keyed::Key;
use crate::policy::{Algorithm, Bucket, Policy, Rate};
use crate::sync::lock;

/// The wait that a replica names when it can't grant a request at all by itself.
pub(super) const TRY_AGAIN: Duration = Duration::from_secs(1);
/// Beyond this, what more keys grant alone is never charged to the server.
const MOST_OWING_KEYS: usize = 100_000;
/// So that callers aren't stuck behind all of them when the server is back.
const PAID_AT_ONCE: usize = 10_000;
/// One a year, so that even a tiny share is a valid rate.
const SLOWEST_PER_SECOND: f64 = 3.2e-8;

/// What a replica does while it can't reach the server.
///
/// Needs the feature `redis`.
///
/// It still spends the permits that it has leased.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Fallback {
    /// Limits by itself, at the share that the server gave it as one of the limit's replicas.
    /// Together they keep the limit. This is the default.
    #[default]
    Share,
    /// Limits by itself, at this share of the rate and the burst: above 0, and at most 1.
    Local(f64),
    /// Refuses every try. Calls that can't be refused wait until the server is back.
    Refuse,
    /// Grants everything.
    Allow,
}

impl Fallback {
    pub(super) fn check(self) -> Result<(), ConfigError> {
        match self {
            Self::Local(share) if !(share > 0.0 && share <= 1.0) => Err(ConfigError::new(
                "fallback share",
                format!("{share:?}"),
                "above 0 and at most 1",
            )),
            _ => Ok(()),
        }
    }
}

/// A replica's part of a limit.
#[derive(Clone, Copy)]
struct Part {
    share: f64,
    /// A share that the user chose is rounded up. Learned ones must not add up to more than 1.
    rounds_up: bool,
}

impl Part {
    fn of(self, permits: u64) -> u64 {
        let exact = permits as f64 * self.share;
        // The share itself was rounded down to nine digits.
        (if self.rounds_up { exact.ceil() } else { exact * (1.0 + 1e-6) } as u64).min(permits)
    }

    fn policy(self, policy: Policy) -> Policy {
        let rate = policy.rate();
        let whole = || Rate::new(self.of(rate.permits().unwrap_or(1)).max(1), rate.period());
        let slower =
            Rate::per_second_f64((rate.as_per_second() * self.share).max(SLOWEST_PER_SECOND));
        match policy {
            _ if self.share == 1.0 => policy,
            Policy::Bucket(it) if it.is_stepped() => {
                Bucket::new(whole(), self.of(it.capacity()).max(1)).stepped().into()
            }
            Policy::Bucket(it) => Bucket::new(slower, self.of(it.capacity()).max(1)).into(),
            Policy::Window(_) => policy.with_rate(whole()),
            _ => policy.with_rate(slower),
        }
    }
}

/// Answers as the script would. Takes are granted all or none.
pub(super) fn answer(calls: &[(&RemoteKey, Request)]) -> Vec<Reply> {
    let mut replies = Vec::from_iter(calls.iter().map(|&(key, request)| key.answer_alone(request)));
    if replies.iter().any(|reply| reply.taken == 0) {
        for (&(key, _), reply) in
            calls.iter().zip(&mut replies).filter(|(_, reply)| reply.taken > 0)
        {
            *reply = key.answer_alone(Request::Refund(reply.taken, Duration::ZERO));
        }
    } else {
        calls.iter().zip(&replies).for_each(|((key, _), it)| key.lower_unconfirmed_cap(it.taken));
    }
    replies
}

impl RemoteKey {
    /// The local stand-in, and this replica's part. `None` unless it has one to limit alone by.
    fn local(&self) -> Option<(Key<'_, Option<Digest>>, Part)> {
        let part = match self.limit.store.fallback {
            Fallback::Share => Part { share: self.limit.replicas.share()?, rounds_up: false },
            Fallback::Local(share) => Part { share, rounds_up: true },
            Fallback::Refuse | Fallback::Allow => return None,
        };
        Some((
            self.limit.fallback.key(&self.key).with_policy(part.policy(self.policy())).ok()?,
            part,
        ))
    }

    pub(super) fn answer_alone(&self, request: Request) -> Reply {
        let Some((local, part)) =
            self.local().filter(|_| !matches!(request, Request::Attend { .. }))
        else {
            return match self.limit.store.fallback {
                Fallback::Allow => Reply::unlimited(request),
                _ => Reply {
                    wait: TRY_AGAIN,
                    next: TRY_AGAIN,
                    until_full: TRY_AGAIN,
                    ..Reply::default()
                },
            };
        };
        self.start_from_last_reply(local, part);
        // What is too large for the share alone goes once that is full, and leaves a debt.
        let (whole, share) = (self.terms().capacity, local.status().capacity());
        let needed = |permits: u64| if permits > whole { permits } else { permits.min(share) };
        let (mut taken, mut wait) = (0, Duration::ZERO);
        match request {
            Request::Take { least, most, .. } if most > least => {
                taken = local.try_acquire_up_to(most)
            }
            Request::Take { least, patience, .. } => {
                match local.reserve_within(needed(least), patience) {
                    Ok(booked) => {
                        (taken, wait, _) = (least, booked, local.reserve(least - needed(least)))
                    }
                    Err(_) => wait = local.wait_time(needed(least)),
                }
            }
            Request::Look(permits) => wait = local.wait_time(needed(permits)),
            Request::Refund(permits, _) => {
                local.refund(permits);
                let mut known = self.lease.knowledge();
                known.owed = known.owed.saturating_sub(permits);
            }
            Request::Cap(permits) => local.cap_available(part.of(permits)),
            Request::Pause(duration, _) => {
                self.pause_alone(local, &mut self.lease.knowledge(), duration)
            }
            Request::Resume(_) => self.resume_alone(local, part, &self.lease.knowledge()),
            Request::Reset(_) | Request::Attend { .. } => local.reset(),
        }
        self.owe(taken);
        let (status, next) = (local.status(), local.wait_time(1));
        let reply = Reply {
            taken,
            wait,
            available: status.available(),
            next,
            until_full: status.full_in(),
            pause_left: status.paused_for().unwrap_or_default(),
            ..Reply::default()
        };
        self.lease.knowledge().shown = Some((self.now(), reply));
        reply
    }

    /// Lowers the local balance to this replica's part of what the server last said, plus what has
    /// been earned since. It never raises it, so an outage that comes and goes earns nothing.
    fn start_from_last_reply(&self, local: Key<'_, Option<Digest>>, part: Part) {
        // Held throughout, so that no other call gets at the local balance first.
        let mut known = self.lease.knowledge();
        let Some((at, reply)) = known.last.filter(|_| std::mem::take(&mut known.is_news)) else {
            return;
        };
        let since = self.now().saturating_sub(at);
        self.resume_alone(local, part, &known);
        if since < reply.until_full {
            let available = match reply.pause_left.is_zero() {
                true => reply.available,
                // A pause shows as a debt, which `resume` would not end.
                false => reply.kept_through_pause,
            };
            let balance = available.saturating_add_unsigned(self.terms().surely_earned_in(since));
            local.cap_available(part.of(balance.max(0).unsigned_abs()));
            let owed_already = local.available().min(0).unsigned_abs();
            let _debt =
                local.reserve(part.of(balance.min(0).unsigned_abs()).saturating_sub(owed_already));
        }
        if since < reply.pause_left {
            self.pause_alone(local, &mut known, reply.pause_left - since);
        }
    }

    /// Whether the script leaves at most one permit at the end of a pause, as a local back-off does.
    fn restarts_after_pause(&self) -> bool {
        let algorithm = self.policy().algorithm();
        matches!(algorithm, Algorithm::Bursty | Algorithm::WarmingUp | Algorithm::Bucket)
    }

    fn pause_alone(&self, local: Key<'_, Option<Digest>>, known: &mut Knowledge, span: Duration) {
        if !self.restarts_after_pause() {
            return local.pause_for(span);
        }
        if local.status().paused_for().is_none() {
            known.due_without_pause = self.now().saturating_add(local.wait_time(1));
        }
        local.back_off(span);
    }

    /// Only a reset ends a back-off, so what was owed is charged again, rounded up to a permit.
    fn resume_alone(&self, local: Key<'_, Option<Digest>>, part: Part, known: &Knowledge) {
        let Some(left) = local.status().paused_for().filter(|_| self.restarts_after_pause()) else {
            return local.resume();
        };
        let earlier = known.due_without_pause.saturating_sub(self.now());
        let booked_in_pause = local.wait_time(1).saturating_sub(left.max(earlier));
        let debt = earlier.saturating_add(booked_in_pause);
        local.reset();
        local.cap_available(1);
        if !debt.is_zero() {
            let whole_permits = Terms::new(part.policy(self.policy())).earned_in(debt);
            let _debt = local.reserve(whole_permits.saturating_add(1));
        }
    }

    /// Notes `permits` that the server has yet to be charged for.
    pub(super) fn owe(&self, permits: u64) {
        if permits > 0 {
            let mut known = self.lease.knowledge();
            known.owed = known.owed.saturating_add(permits);
            drop(known);
            let mut owing = lock(&self.limit.owing);
            if owing.len() < MOST_OWING_KEYS {
                owing.insert(self.key, (Arc::clone(&self.lease), self.own));
            }
        }
    }

    /// What to charge the server: that part of what was granted alone which isn't earned back yet.
    pub(super) fn collect_owed(&self) -> u64 {
        let owed = std::mem::take(&mut self.lease.knowledge().owed);
        let status = (owed > 0).then(|| self.local()).flatten().map(|(local, _)| local.status());
        status.map_or(0, |it| {
            owed.min(it.capacity().saturating_add_signed(it.available().saturating_neg()))
        })
    }
}

impl RemoteLimit {
    /// Brings the server up to date with the keys whose node is back.
    pub(super) fn pay_what_is_owed(self: &Arc<Self>) {
        let router = &self.store.router;
        if router.all_nodes().iter().all(|node| node.failure().is_some()) {
            return;
        }
        self.resend_controls(PAID_AT_ONCE);
        let mut payable = Vec::new();
        lock(&self.owing).retain(|&key, (lease, own)| {
            let key = (payable.len() < PAID_AT_ONCE)
                .then(|| RemoteKey {
                    limit: Arc::clone(self),
                    key,
                    lease: Arc::clone(lease),
                    own: *own,
                })
                .filter(|it| !it.is_degraded());
            key.map(|key| payable.push(key)).is_none()
        });
        for key in
            payable.into_iter().filter(|key| key.lease.knowledge().owed > 0 && !key.is_unlimited())
        {
            drop(Job::submit([(key, Request::Look(1))]));
        }
    }
}
