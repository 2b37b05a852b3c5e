//! What a limit does in the background: it reports to the server, and pays what it granted alone.

use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::limit::RemoteLimit;
use super::node::random;
use super::router::Unanswered;
use super::script::{Reply, Request};
use crate::account::Command;
use crate::sync::Ordering::Relaxed;

/// While it is in use. The server forgets a replica after 5 s.
const REPORT_EVERY: Duration = Duration::from_millis(500);
/// While shares are being handed over, or it owes anything.
const SOON: Duration = Duration::from_millis(100);
/// All idle limits of a store together report about this often.
const IDLE_EVERY: Duration = Duration::from_secs(1);
/// So that callers aren't stuck behind all of them when the server is back.
const PAID_AT_ONCE: usize = 2_000;

/// The first report is started at once, so that it is answered before the first decision is.
pub(super) fn start(limit: &Arc<RemoteLimit>) {
    limit.router.runtime.spawn(run(Arc::downgrade(limit)));
}

async fn run(weak: Weak<RemoteLimit>) {
    let mut hurries = false;
    while let Some(limit) = weak.upgrade() {
        let others = limit.router.limits.load(Relaxed).saturating_sub(1);
        // Spread, so that limits which were made together don't report together.
        let idle_wait = IDLE_EVERY + IDLE_EVERY.mul_f64(2.0 * others as f64 * random());
        let is_in_use = limit.replicas.take_use();
        let counted_clients = limit.replicas.counts_clients();
        let is_moving =
            report(&limit, if is_in_use { Duration::ZERO } else { 2 * (idle_wait - IDLE_EVERY) })
                .await;
        let _ = limit.replicas.has_reported.set(());
        pay(&limit);
        let is_owing = limit.keep_if_owing();
        let came_into_use = Arc::clone(&limit.replicas.has_come_into_use).notified_owned();
        let is_in_use = is_in_use || limit.replicas.is_in_use();
        // Until the server has heard of a layer, an admin elsewhere would reach the wrong keys.
        let has_news = counted_clients != limit.replicas.counts_clients();
        drop(limit);
        // One more report follows a handover, as what it has given up is free once the server has heard.
        let hurried = std::mem::replace(&mut hurries, is_moving == Some(true));
        match () {
            () if has_news => {}
            () if hurries || hurried || is_owing => sleep(SOON).await,
            () if is_in_use || is_moving.is_none() => sleep(REPORT_EVERY).await,
            () => _ = timeout(idle_wait, came_into_use).await,
        }
    }
}

/// Whether shares are being handed over. `None` if the server can't be reached.
async fn report(limit: &RemoteLimit, away_for: Duration) -> Option<bool> {
    let (router, key) = (&limit.router, [format!("{}:replicas", limit.redis_key)]);
    let (node, by) = (router.node_of(&key[0]).ok()?, Instant::now() + router.deadline);
    let call = [limit.replicas.report(away_for).pack(&Default::default(), 0)];
    // It outlives the timeout, so that the link sees a call that goes unanswered.
    let mut outcome = pin!(router.run(Arc::clone(&node), &key, &call, by));
    match timeout(router.deadline, &mut outcome).await {
        Ok(Ok(bytes)) => Some(limit.replicas.learn(Reply::unpack(&bytes, &Default::default())?)),
        Ok(Err(Unanswered::Forbidden)) => Some(false),
        Ok(Err(_)) => None,
        Err(_) => {
            node.note_late(router.deadline);
            None
        }
    }
}

/// Brings the server up to date with the keys whose node is back.
fn pay(limit: &Arc<RemoteLimit>) {
    let can_pay = |key| limit.router.node_of(&limit.redis_key(key)).is_ok();
    let now = limit.router.stopwatch.age();
    for (key, policy, holds) in limit.stand_in.owing(PAID_AT_ONCE, now, can_pay) {
        let key = limit.key(key).with_policy(Some(policy));
        // Neither does anything by itself, but a command reaches the server under every policy.
        let request = match holds.any(now) {
            true => Request::Command(Command::Pause(Duration::ZERO)),
            false => Request::Look(1),
        };
        match key.reply_without_server(request) {
            None if !key.is_foreign() => key.post(request),
            None => {}
            Some(_) => _ = limit.stand_in.collect_owed(key.key, &key.lease),
        }
    }
}
