//! What a replica does without the server.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use super::holds::Holds;
use super::lease::{HELD_FOR, Lease};
use super::script::{Receipt, Reply, Request, Take, Terms};
use crate::account::{Command, Status};
use crate::digest::Digest;
use crate::error::ConfigError;
use crate::keyed::{Key, Keyed};
use crate::policy::{Bucket, Policy, Rate};
use crate::sync::{AtomicU64, Mutex, Ordering::Relaxed, lock};
use crate::time::nanos;

/// The wait that a replica names when it can't grant a request at all by itself.
pub(super) const TRY_AGAIN: Duration = Duration::from_secs(1);
/// One a year, so that even a tiny share is a valid rate.
const SLOWEST_PER_SECOND: f64 = 3.2e-8;
/// Beyond `max_keys`. More push out each other, as in any full table.
const MOST_FURTHER_KEYS: usize = 100_000;

/// What a replica does while it can't reach the server.
///
/// Needs the feature `redis`.
///
/// After a lost connection, an error from the server, or silence, calls go straight to the fallback while
/// the store reconnects. In a cluster that is only for that node's keys, as long as the others serve theirs.
///
/// - A replica starts from what it last knew of a key, and still spends what it has leased. What it grants
///   alone is charged to the server afterwards, so a server that comes and goes earns nothing. One that
///   restarts without its data has every key full again.
/// - A take or a refund that may have run is not sent again. So a call whose connection broke can be
///   charged twice, and a refund of what the server granted counts only on this replica.
/// - Controls return [`Unconfirmed`](super::Unconfirmed). A pause lasts its time all the same.
/// - A take under an unlimited policy is granted, unless the replica knows of a pause.
///
/// # Shares
///
/// - A limit that is in use reports to the server twice a second. All idle limits of a store together
///   report about once a second.
/// - The shares never add up to more than 1. A new replica has its share within a second or two, or as soon
///   as the others report. One that has left is forgotten after 5 s, or after three of its idle waits.
/// - A window or a stepped bucket gives each replica at least one permit a period. A request too large for
///   the share is granted when the share is full, and later ones pay for it.
/// - A replica that has no share yet refuses until it is 5 s old, and then uses half of an equal share. One
///   that has never reached the server uses half of the limit. Both are on top of the bounds below, and so
///   is the share of a replica that is cut off alone.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Fallback {
    /// The default. A key of a table may use its whole limit, as most users stay on one replica. Once it is
    /// refused, there or by the server, it is held to the [`Share`](Self::Share) until 2 s after it has
    /// refilled. A single limit always is. So a key passes at most its limit on each replica that it reaches
    /// without a refusal, and the rate once all have refused it. A refusal names the wait under the share.
    #[default]
    ShareOnceRefused,
    /// Limits by itself, at the share that the server gave it. Together the replicas pass at most the rate
    /// plus one burst, or plus one permit each if that is more.
    Share,
    /// Limits by itself, at this share of the rate and the burst: above 0, and at most 1. It is rounded up to
    /// whole permits. Together the replicas pass at most the sum of their shares.
    Local(f64),
    /// Refuses every try, as a pause does. Calls that can't be refused wait until the server is back.
    Refuse,
    /// Grants everything, even during a pause.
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
    const WHOLE: Self = Self { share: 1.0, rounds_up: false };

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

/// One limit's local stand-in.
pub(super) struct StandIn {
    fallback: Fallback,
    keys: Keyed<Option<Digest>>,
    /// The keys beyond `max_keys`, which would push others out of `keys`.
    further_keys: Keyed<Option<Digest>>,
    /// Held throughout a call, as that takes several steps on `keys`.
    alone: Mutex<HashMap<Option<Digest>, Alone>>,
    /// The keys of `alone`, in the order in which they are looked at, and some that have left it.
    rota: Mutex<VecDeque<Option<Digest>>>,
    /// The length of `alone`. Relaxed: what a call misses goes with a later one.
    alone_count: AtomicU64,
    max_keys: usize,
}

/// A key that the server has yet to hear of.
#[derive(Clone, Copy)]
struct Alone {
    /// What was granted, and under which policy.
    owed: u64,
    policy: Policy,
    /// Until when it is held to the share, after a refusal.
    refused_until: Duration,
    /// From then on, nothing is owed.
    earned_by: Duration,
    holds: Holds,
}

impl Alone {
    fn new(policy: Policy) -> Self {
        let (owed, refused_until, earned_by, holds) = Default::default();
        Self { owed, policy, refused_until, earned_by, holds }
    }
}

/// One call on one key.
#[derive(Clone, Copy)]
pub(super) struct LocalCall<'a> {
    pub(super) key: Option<Digest>,
    pub(super) lease: &'a Lease,
    pub(super) policy: Policy,
    /// This replica's, if it has one yet.
    pub(super) share: Option<f64>,
    pub(super) now: Duration,
}

impl StandIn {
    pub(super) fn new(
        fallback: Fallback,
        policy: Policy,
        max_keys: usize,
    ) -> Result<Self, ConfigError> {
        let table = |most| Keyed::new(policy).map(|it| it.with_steps_on_wall().max_keys(most));
        Ok(Self {
            fallback,
            keys: table(max_keys)?,
            further_keys: table(max_keys.min(MOST_FURTHER_KEYS))?,
            alone: Mutex::default(),
            rota: Mutex::default(),
            alone_count: AtomicU64::new(0),
            max_keys,
        })
    }

    /// Answers as the script would.
    pub(super) fn answer(&self, call: LocalCall<'_>, request: Request) -> Reply {
        let LocalCall { key, lease, policy, now, .. } = call;
        if request == Request::Peek {
            return Reply { pause_left: self.pause_left(call), ..Reply::default() };
        } else if matches!(request, Request::Command(Command::Resume | Command::Reset)) {
            lease.forget_pause();
        }
        let mut all = lock(&self.alone);
        // A key whose debt can't be noted has no claim to more than the share.
        let has_room = all.len() < self.max_keys || all.contains_key(&key);
        let mut alone = all.get(&key).copied().unwrap_or(Alone::new(policy));
        if has_room && matches!(request, Request::Command(_)) {
            // Now, as a pause hides the balance.
            alone.owed = self.not_earned_back(key, alone.owed);
            alone.holds = alone.holds.after(request, now);
            self.note(&mut all, key, alone);
        }
        let is_held = now < alone.refused_until.max(lease.knowledge().refused_until);
        let part = match self.fallback {
            Fallback::Allow => return Reply::unlimited(request),
            Fallback::ShareOnceRefused if key.is_some() && has_room && !is_held => {
                Some(Part::WHOLE)
            }
            Fallback::ShareOnceRefused | Fallback::Share => {
                call.share.map(|share| Part { share, rounds_up: false })
            }
            Fallback::Local(share) => Some(Part { share, rounds_up: true }),
            Fallback::Refuse => None,
        };
        let keys = if has_room { &self.keys } else { &self.further_keys };
        let local = part.and_then(|part| keys.key(&key).with_policy(part.policy(policy)).ok());
        let (Some(part), Some(local)) = (part, local) else {
            // As a pause, since the caller has exceeded nothing, and mustn't be locked out for it.
            return Reply { pause_left: TRY_AGAIN, ..Reply::refusal(TRY_AGAIN) };
        };
        start_from_last_reply(local, part, call);
        for hold in alone.holds.left(now) {
            apply(local, part, 0, Request::Command(hold));
        }
        let mut reply = apply(local, part, Terms::new(policy).capacity, request);
        alone.owed = match request {
            Request::Command(Command::Reset) => 0,
            Request::Refund(permits) | Request::GiveBack(Receipt { permits, .. }) => {
                alone.owed.saturating_sub(permits)
            }
            _ => alone.owed.saturating_add(reply.taken.permits),
        };
        let full_at = now.saturating_add(reply.until_full);
        if request == Request::Command(Command::Reset) {
            (alone.refused_until, lease.knowledge().refused_until) =
                (Duration::ZERO, Duration::ZERO);
        } else if let Request::Take(take @ Take { least: 1.., .. }) = request
            && reply.taken.permits == 0
        {
            alone.refused_until = full_at.saturating_add(HELD_FOR);
            let next_part = match (self.fallback, call.share) {
                (Fallback::ShareOnceRefused, Some(share)) => Part { share, rounds_up: false },
                _ => part,
            };
            reply.wait = retry_wait(keys.key(&key), next_part, policy, take).unwrap_or(reply.wait);
        } else if is_held {
            alone.refused_until = alone.refused_until.max(full_at);
        }
        if reply.pause_left.is_zero() || reply.taken.permits > 0 {
            alone.earned_by = full_at;
        }
        if reply.taken.permits > 0 {
            alone.policy = policy;
        }
        if has_room {
            self.note(&mut all, key, alone);
            reply.taken = Receipt::owed(reply.taken.permits, now);
        }
        lease.knowledge().shown = Some((now, reply));
        reply
    }

    /// What is left of the pauses that the server has told of, and of those that it has yet to hear of.
    fn pause_left(&self, LocalCall { key, lease, now, .. }: LocalCall<'_>) -> Duration {
        let own = self.holds(key, Request::Peek, now).longest(now);
        let left = own.max(lease.pause_left(|| nanos(now)));
        if self.fallback == Fallback::Allow { Duration::ZERO } else { left }
    }

    fn note(&self, all: &mut HashMap<Option<Digest>, Alone>, key: Option<Digest>, alone: Alone) {
        if all.insert(key, alone).is_none() {
            lock(&self.rota).push_back(key);
        }
        self.alone_count.store(all.len() as u64, Relaxed);
    }

    /// Has `key` start over, after the server has done so.
    pub(super) fn reset(&self, key: Option<Digest>) {
        self.keys.key(&key).reset();
        self.further_keys.key(&key).reset();
    }

    /// Ends a pause that outlasts the server's. If that has yet to hear of it, its hold brings it back.
    pub(super) fn end_pause_beyond(&self, key: Option<Digest>, pause_left: Duration) {
        for local in [&self.keys, &self.further_keys].map(|it| it.key(&key)) {
            if own_status(local).and_then(|it| it.paused_for()) > Some(pause_left) {
                local.resume();
            }
        }
    }

    pub(super) fn is_owing(&self) -> bool {
        self.alone_count.load(Relaxed) > 0
    }

    /// What has to go before `request`.
    pub(super) fn holds(&self, key: Option<Digest>, request: Request, now: Duration) -> Holds {
        let mut all = self.is_owing().then(|| lock(&self.alone));
        all.as_mut().and_then(|all| all.get_mut(&key)).map_or_else(Holds::default, |it| {
            it.holds = it.holds.after(request, now);
            it.holds
        })
    }

    /// Forgets `holds`, which the server now has, unless they have changed meanwhile.
    pub(super) fn confirm(&self, key: Option<Digest>, holds: Holds) {
        if holds != Holds::default()
            && let Some(alone) = lock(&self.alone).get_mut(&key).filter(|it| it.holds == holds)
        {
            alone.holds = Holds::default();
        }
    }

    /// What to charge the server: that part of what was granted alone which isn't earned back yet.
    pub(super) fn collect_owed(&self, key: Option<Digest>, lease: &Lease) -> Option<(u64, Policy)> {
        let mut all = self.is_owing().then(|| lock(&self.alone))?;
        let alone = all.remove(&key)?;
        if alone.holds != Holds::default() {
            all.insert(key, Alone { owed: 0, ..alone });
        }
        self.alone_count.store(all.len() as u64, Relaxed);
        let room = 4 * all.len();
        all.shrink_to(room);
        let mut known = lease.knowledge();
        known.refused_until = known.refused_until.max(alone.refused_until);
        Some((self.not_earned_back(key, alone.owed), alone.policy)).filter(|it| it.0 > 0)
    }

    /// That part of `owed` which the local balance still lacks, or all of it while a pause hides that.
    fn not_earned_back(&self, key: Option<Digest>, owed: u64) -> u64 {
        let local = self.keys.key(&key);
        own_status(local).filter(|it| it.paused_for().is_none()).map_or(owed, |it| {
            owed.min(
                it.capacity()
                    .saturating_add(Terms::new(local.policy()).on_credit())
                    .saturating_add_signed(it.available().saturating_neg()),
            )
        })
    }

    pub(super) fn owe(
        &self,
        key: Option<Digest>,
        policy: Policy,
        permits: u64,
        earned_by: Duration,
    ) {
        let mut all = lock(&self.alone);
        let alone = all.get(&key).copied().unwrap_or(Alone::new(policy));
        let (owed, earned_by) =
            (alone.owed.saturating_add(permits), alone.earned_by.max(earned_by));
        self.note(&mut all, key, Alone { owed, policy, earned_by, ..alone });
    }

    /// Up to `most` of the keys that the server has yet to hear of and that `can_pay`, with their
    /// policies and holds. It goes on from where it last stopped, and forgets the keys that have refilled.
    pub(super) fn owing(
        &self,
        most: usize,
        now: Duration,
        can_pay: impl Fn(Option<Digest>) -> bool,
    ) -> Vec<(Option<Digest>, Policy, Holds)> {
        let mut payers = Vec::new();
        let turns = lock(&self.rota).len().min(5 * most);
        for _ in 0..turns {
            let mut all = lock(&self.alone);
            let Some(key) = lock(&self.rota).pop_front() else { break };
            let kept = all
                .remove(&key)
                .map(|it| Alone { owed: if now < it.earned_by { it.owed } else { 0 }, ..it })
                .filter(|it| now < it.refused_until || it.owed > 0 || it.holds.any(now));
            match kept {
                Some(alone) => self.note(&mut all, key, alone),
                None => self.alone_count.store(all.len() as u64, Relaxed),
            }
            drop(all);
            payers.extend(kept.filter(|_| can_pay(key)).map(|it| (key, it.policy, it.holds)));
            if payers.len() == most {
                break;
            }
        }
        let mut rota = lock(&self.rota);
        let room = 4 * rota.len();
        rota.shrink_to(room);
        payers
    }
}

/// Under the whole limit, a booking in the next window would count all of this one as used.
fn own_status(local: Key<'_, Option<Digest>>) -> Option<Status> {
    local.with_policy(local.policy()).map(Key::status).ok()
}

/// `whole` is the capacity of the limit that `local` has `part` of.
fn apply(local: Key<'_, Option<Digest>>, part: Part, whole: u64, request: Request) -> Reply {
    // What is too large for the share alone goes once that is full, and leaves a debt.
    let needed = |permits: u64| {
        if permits > whole { permits } else { permits.min(local.status().capacity()) }
    };
    let (mut taken, mut wait) = (0, Duration::ZERO);
    match request {
        Request::Take(Take { least, most, .. }) if most > least => {
            taken = local.try_acquire_up_to(most)
        }
        Request::Take(Take { least, patience, books_in_pause, leaving, .. }) => {
            wait = local.wait_time(needed(least.saturating_add(part.of(leaving))));
            if wait <= patience && (books_in_pause || local.status().paused_for().is_none()) {
                // A window refuses what is above its limit, unless the caller can't be refused.
                let booked = if patience == Duration::MAX {
                    Ok(local.reserve(needed(least)))
                } else {
                    local.reserve_within(needed(least), patience)
                };
                if let Some(booked) = booked.ok().filter(|&it| it < Duration::MAX) {
                    (taken, wait, _) = (least, booked, local.reserve(least - needed(least)));
                }
            }
        }
        Request::Charge(permits) => (taken, _) = (permits, local.reserve(permits)),
        Request::Look(permits) => wait = local.wait_time(needed(permits)),
        Request::Refund(permits) | Request::GiveBack(Receipt { permits, .. }) => {
            local.refund(permits)
        }
        Request::Cap(permits) => local.cap_available(part.of(permits)),
        Request::Command(Command::Pause(duration)) => local.pause_for(duration),
        Request::Command(Command::BackOff(duration)) => local.back_off(duration),
        Request::Command(Command::Resume) => local.resume(),
        Request::Command(Command::Reset) => local.reset(),
        Request::Peek | Request::Report { .. } | Request::Probe => {}
    }
    let status = local.status();
    Reply {
        taken: Receipt::free(taken),
        wait,
        available: status.available(),
        next: local.wait_time(1),
        until_full: status.full_in(),
        pause_left: status.paused_for().unwrap_or_default(),
        balance: status.available(),
        is_of_a_share: part.share < 1.0,
    }
}

/// When a refused `take` passes, if `part` of `policy` judges it. `None` if it is above the whole capacity.
fn retry_wait(
    local: Key<'_, Option<Digest>>,
    part: Part,
    policy: Policy,
    take: Take,
) -> Option<Duration> {
    let judge = local.with_policy(part.policy(policy)).ok()?;
    let (permits, room) =
        (take.least.saturating_add(part.of(take.leaving)), judge.status().capacity());
    match (Terms::new(policy).capacity, policy, local.policy()) {
        (0, ..) => Some(judge.wait_time(permits)),
        (whole, ..) if permits > whole => None,
        // Until its next grant it refills as the larger bucket, and what it lacks there must fit in this one.
        (_, Policy::Bucket(_), Policy::Bucket(last)) if last.capacity() > room => Some(
            local.with_policy(last).ok()?.wait_time(last.capacity() - room.saturating_sub(permits)),
        ),
        _ => Some(judge.wait_time(permits.min(room))),
    }
}

/// Lowers the local balance to this replica's part of what the server last said, plus what has been
/// earned since. It never raises it, so an outage that comes and goes earns nothing.
fn start_from_last_reply(local: Key<'_, Option<Digest>>, part: Part, call: LocalCall<'_>) {
    let mut known = call.lease.knowledge();
    let Some((at, reply)) = known.last.filter(|_| std::mem::take(&mut known.is_news)) else {
        return;
    };
    let since = call.now.saturating_sub(at);
    local.resume();
    if since < reply.until_full {
        let balance =
            reply.balance.saturating_add_unsigned(Terms::new(call.policy).surely_earned_in(since));
        local.cap_available(part.of(balance.max(0).unsigned_abs()));
        let owed_already = local.available().min(0).unsigned_abs();
        let _debt =
            local.reserve(part.of(balance.min(0).unsigned_abs()).saturating_sub(owed_already));
    }
    if since < reply.pause_left {
        local.pause_for(if reply.pause_left == Duration::MAX {
            Duration::MAX
        } else {
            reply.pause_left - since
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ManualClock;

    #[test]
    fn a_paused_key_owes_only_what_it_had_not_earned_back() {
        let (clock, lease) = (ManualClock::new(), Lease::default());
        let policy = Bucket::new(Rate::per_second(1), 60).into();
        let stand_in = StandIn {
            keys: Keyed::with_clock(policy, &clock).unwrap(),
            ..StandIn::new(Fallback::Local(1.0), policy, 10).unwrap()
        };
        let answer = |second, request| {
            let now = Duration::from_secs(second);
            stand_in
                .answer(LocalCall { key: None, lease: &lease, policy, share: None, now }, request)
        };
        answer(0, Request::Take(Take::now(50)));
        for second in 1..=1_800 {
            clock.advance(Duration::from_secs(1));
            assert_eq!(answer(second, Request::Take(Take::now(1))).taken.permits, 1);
        }
        answer(1_800, Request::Command(Command::Pause(Duration::from_secs(10))));
        assert_eq!(stand_in.collect_owed(None, &lease), Some((50, policy)));
    }

    #[test]
    fn a_retry_passes_after_the_wait_that_its_refusal_named() {
        let (fast, slow) = (Rate::per_second(10), Rate::per_hour(3));
        let policies: [Policy; 6] = [
            Bucket::new(fast, 20).into(),
            Bucket::new(slow, 3).into(),
            Bucket::new(fast, 20).stepped().into(),
            crate::Bursty::new(fast).into(),
            crate::Window::fixed(fast).into(),
            crate::Window::sliding(fast).into(),
        ];
        let mut early = Vec::new();
        for (policy, refusals) in policies.into_iter().flat_map(|it| [(it, 1), (it, 2)]) {
            let (clock, lease) = (ManualClock::new(), Lease::default());
            let stand_in = StandIn {
                keys: Keyed::with_clock(policy, &clock).unwrap(),
                ..StandIn::new(Fallback::default(), policy, 10).unwrap()
            };
            let (key, share) = (Some(Digest::default()), Some(0.5));
            let take = |now| {
                let call = LocalCall { key, lease: &lease, policy, share, now };
                stand_in.answer(call, Request::Take(Take::now(1)))
            };
            let replies = std::iter::repeat_with(|| take(Duration::ZERO));
            let wait = replies.filter(|it| it.taken.permits == 0).nth(refusals - 1).unwrap().wait;
            clock.advance(wait);
            let retry = take(wait);
            early
                .extend((retry.taken.permits == 0).then_some((policy, refusals, wait, retry.wait)));
        }
        assert_eq!(early, []);
    }
}
