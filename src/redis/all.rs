//! Several shared limits as one.

use std::sync::Arc;
use std::time::Duration;

use super::Key;
use super::job::{Answer, Job};
use super::limit::{RemoteKey, refusal};
use super::wire::Request;
use crate::error::Denied;

/// A shared limit with its cost for each permit. [`Key::times`] makes one, and a key converts.
///
/// Needs the feature `redis`.
#[derive(Clone, Debug)]
pub struct Member(pub(super) Key, pub(super) u64);

impl From<&Key> for Member {
    fn from(key: &Key) -> Self {
        key.times(1)
    }
}

impl From<Key> for Member {
    fn from(key: Key) -> Self {
        Self(key, 1)
    }
}

/// Several shared limits that a call must pass together: it is charged to all of them or to none.
///
/// Needs the feature `redis`.
///
/// That takes one round trip on a single server, and in a cluster if the store's prefix has a hash
/// tag. Otherwise they are charged in turn, and given back if one refuses or the call is dropped.
///
/// ```no_run
/// use nextfree::redis::{All, Store};
/// use nextfree::{Rate, Window};
///
/// # async fn example(store: Store) -> Result<(), Box<dyn std::error::Error>> {
/// let requests = store.limiter("requests", Window::sliding(Rate::per_minute(500)))?;
/// let tokens = store.limiter("tokens", Window::sliding(Rate::per_minute(200_000)))?;
/// All::new([requests.times(1), tokens.times(1_500)]).try_acquire(1).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct All {
    /// The distinct ones that cost anything, with their places as given.
    members: Vec<(usize, Member)>,
}

/// What one member was charged.
struct Charge<'a> {
    index: usize,
    key: &'a RemoteKey,
    cost: u64,
    /// `None` if it came from the lease.
    due: Option<Duration>,
}

/// Permits that go back unless they are kept: those from the lease to that, and others to the server.
#[derive(Default)]
struct Taken<'a>(Vec<Charge<'a>>);

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        for &Charge { key, cost, due, .. } in &self.0 {
            match due {
                Some(due) => key.give_back(cost, due),
                None => key.unspend(cost),
            }
        }
    }
}

impl All {
    /// Joins `members`. A limit that is named twice is charged once, at the larger cost.
    pub fn new(members: impl IntoIterator<Item: Into<Member>>) -> Self {
        let mut distinct: Vec<(usize, Member)> = Vec::new();
        for (index, member) in
            members.into_iter().map(Into::into).enumerate().filter(|(_, it)| it.1 > 0)
        {
            match distinct.iter_mut().find(|(_, other)| other.0.0.is_same(&member.0.0)) {
                Some(other) if other.1.1 < member.1 => *other = (index, member),
                Some(_) => {}
                None => distinct.push((index, member)),
            }
        }
        Self { members: distinct }
    }

    /// Takes `permits` from every member if that needs no wait.
    ///
    /// # Errors
    /// [`Denied`], from the [`member`](Denied::member) with the longest wait of those that were asked.
    pub async fn try_acquire(&self, permits: u64) -> Result<(), Denied> {
        self.take(permits).await.map(drop)
    }

    /// Returns the index of each member that it charged, and what a refund to it has to name.
    pub(crate) async fn take(&self, permits: u64) -> Result<Vec<(usize, Duration)>, Denied> {
        let (mut taken, mut to_ask, mut refusals) = (Taken::default(), Vec::new(), Vec::new());
        for (index, Member(Key(key), times)) in &self.members {
            match times.checked_mul(permits) {
                None => refusals.push(Denied::NEVER.by(Some(*index))),
                Some(cost) if key.spend(cost, cost).is_some() => {
                    taken.0.push(Charge { index: *index, key, cost, due: None })
                }
                Some(cost) => {
                    refusals.extend(
                        key.known_refusal(cost, Duration::ZERO).map(|it| it.by(Some(*index))),
                    );
                    to_ask.push((*index, key, cost));
                }
            }
        }
        while refusals.is_empty() && !to_ask.is_empty() {
            let place = |key: &RemoteKey| (Arc::as_ptr(&key.limit.store.router).addr(), key.slot());
            let first = place(to_ask[0].1);
            let together = Vec::from_iter(to_ask.extract_if(.., |(_, key, _)| place(key) == first));
            let calls =
                together.iter().map(|&(_, key, cost)| (key.clone(), Request::try_for(cost)));
            let replies = Job::submit(calls).await.map(Answer::read).unwrap_or_default();
            if replies.first().is_some_and(|reply| reply.taken > 0) {
                for (&(index, key, cost), reply) in together.iter().zip(replies) {
                    taken.0.push(Charge { index, key, cost, due: Some(reply.due) });
                }
                continue;
            }
            let longest =
                together.iter().zip(replies).min_by_key(|(_, reply)| std::cmp::Reverse(reply.wait));
            let (index, reply) =
                longest.map(|(member, reply)| (Some(member.0), reply)).unwrap_or_default();
            refusals.push(refusal(&reply, Duration::ZERO).by(index));
        }
        refusals.into_iter().reduce(Denied::longer).map_or(Ok(()), Err)?;
        Ok(taken.0.drain(..).map(|it| (it.index, it.due.unwrap_or_default())).collect())
    }

    /// Gives back to each member what `permits` cost it, never beyond full.
    pub async fn refund(&self, permits: u64) {
        for (_, Member(key, times)) in &self.members {
            key.refund(times.saturating_mul(permits)).await;
        }
    }
}
