//! Several shared limits as one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::key::Key;
use super::limit::RemoteKey;
use super::script::{Receipt, Request, Take};
use super::trip;
use crate::error::Denied;

/// A script holds up the server's other clients, for a millisecond or two with this many keys.
const MOST_TOGETHER: usize = 64;

/// A shared limit with its cost for each permit. [`Key::times`] makes one, and a key converts.
///
/// Needs the feature `redis`.
#[derive(Clone, Debug)]
pub struct Member(Key, u64);

impl Key {
    /// This limit as a member of an [`All`] that is charged `cost` for each permit.
    pub fn times(&self, cost: u64) -> Member {
        Member(self.clone(), cost)
    }
}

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
/// That takes one round trip on a single server, and where slots matter if the store's prefix has a hash
/// tag. Otherwise they are charged in turn, and given back if one refuses or the call is dropped. An
/// unlimited member takes a trip of its own about once a second, to hear of pauses.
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

/// Permits that go back unless they are kept.
#[derive(Default)]
struct Taken<'a>(Vec<(&'a RemoteKey, Receipt)>);

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        for &(key, receipt) in &self.0 {
            if !key.unspend(receipt) {
                key.give_back(receipt);
            }
        }
    }
}

impl All {
    /// Joins `members`. A limit that is named twice is charged once, at the larger cost.
    pub fn new(members: impl IntoIterator<Item: Into<Member>>) -> Self {
        let (mut distinct, mut places) = (Vec::<(usize, Member)>::new(), HashMap::new());
        for (index, member) in
            members.into_iter().map(Into::into).enumerate().filter(|(_, it)| it.1 > 0)
        {
            let RemoteKey { limit, key, .. } = &member.0.remote;
            let place = *places.entry((Arc::as_ptr(limit).addr(), *key)).or_insert(distinct.len());
            match distinct.get_mut(place) {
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
        let (mut taken, mut to_ask, mut refusals) = (Taken::default(), Vec::new(), Vec::new());
        for (index, Member(Key { remote: key, .. }, times)) in &self.members {
            let cost = times.checked_mul(permits);
            match (cost, cost.and_then(|cost| key.spend(cost, cost))) {
                (None, _) => refusals.push(Denied::NEVER.by(Some(*index))),
                (_, Some(receipt)) => taken.0.push((key, receipt)),
                (Some(cost), None) if key.is_unlimited() => {
                    let (reply, _) = key.send(Request::Take(Take::now(cost))).await;
                    let denied = reply.denied(Duration::ZERO).by(Some(*index));
                    refusals.extend((reply.taken.permits == 0).then_some(denied));
                }
                (Some(cost), None) => {
                    refusals.extend(
                        key.known_refusal(cost, Duration::ZERO).map(|it| it.by(Some(*index))),
                    );
                    to_ask.push((*index, key, cost, key.redis_key()));
                }
            }
        }
        let mut most_together = MOST_TOGETHER;
        while refusals.is_empty() && !to_ask.is_empty() {
            let mut together = vec![to_ask.remove(0)];
            let (first, first_key) = (&together[0].1.limit.router, together[0].3.clone());
            let joins = |it: &mut (_, &RemoteKey, _, String)| {
                Arc::ptr_eq(&it.1.limit.router, first) && first.are_together(&first_key, &it.3)
            };
            together.extend(to_ask.extract_if(.., joins).take(most_together - 1));
            let calls = together
                .iter()
                .map(|&(_, key, cost, _)| (key.clone(), Request::Take(Take::now(cost))));
            let (replies, _) = trip::start(calls.collect()).await.read();
            let members = together.iter().zip(&replies);
            if replies.is_empty() {
                most_together = 1;
                to_ask.splice(..0, together);
            } else if replies[0].taken.permits > 0 {
                taken.0.extend(members.map(|(it, reply)| (it.1, reply.taken)));
            } else {
                refusals
                    .extend(members.map(|(it, reply)| reply.denied(Duration::ZERO).by(Some(it.0))));
            }
        }
        refusals.into_iter().reduce(Denied::longer).map_or(Ok(()), Err)?;
        taken.0.clear();
        Ok(())
    }

    /// Gives back to each member what `permits` cost it, never beyond full.
    pub async fn refund(&self, permits: u64) {
        for (_, Member(key, times)) in &self.members {
            key.refund(times.saturating_mul(permits)).await;
        }
    }
}
