//! Which node has a key, and the thread on which all of a store's work runs.
//!
//! With a thread of its own, the store never takes a caller's blocked runtime for the server's
//! silence, and goes on when a caller's future or runtime is gone.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use ::redis::Value;
use arc_swap::ArcSwap;
use tokio::runtime::{Builder, Handle};
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::dial::{CONNECT_WITHIN, Dialer, Mode, in_time, wrong_connector};
use super::endpoint::Address;
use super::failure::Failure;
use super::node::{Node, random};
use super::script::{self, Packed};
use crate::error::ConfigError;
use crate::sync::{AtomicU64, Mutex, Ordering::Relaxed, lock};
use crate::time::{Clock, Stopwatch};

const SLOTS: usize = 16_384;
/// While a node is down, to find the replica that takes over.
const REFRESH_EVERY: Duration = Duration::from_millis(250);
/// How long `connect` waits for a cluster's slower nodes, once it knows them.
const NODES_WITHIN: Duration = Duration::from_secs(1);
/// While a slot is being moved.
const RESEND_AFTER: Duration = Duration::from_millis(5);
/// After so many attempts, a call on several keys is made for each apart.
const ATTEMPTS_TOGETHER: u32 = 3;

/// Relaxed throughout: each word stands alone.
pub(super) struct Router {
    pub(super) dialer: Arc<Dialer>,
    pub(super) deadline: Duration,
    /// Tells this replica from the others. It is above zero, and fits the script's numbers.
    pub(super) id: i64,
    pub(super) runtime: Handle,
    pub(super) stopwatch: Stopwatch,
    pub(super) round_trips: AtomicU64,
    /// How many limits use it.
    pub(super) limits: AtomicU64,
    /// Not zero once a server that looks like a single one has refused keys of different slots.
    enforces_slots: AtomicU64,
    /// The first slot of each range, and its node. Empty while a cluster has never answered.
    ranges: ArcSwap<Vec<(usize, Arc<Node>)>>,
    nodes: Mutex<HashMap<Option<Address>, Arc<Node>>>,
    /// Why a cluster's slots aren't known.
    unknown: Mutex<Option<Failure>>,
    stale: Arc<Notify>,
    _stop_thread: oneshot::Sender<()>,
}

/// Why a script has no replies.
pub(super) enum Unanswered {
    /// It didn't run, and won't with these keys together.
    Apart,
    /// The user may not use one of its keys.
    Forbidden,
    Failed(Failure),
}

pub(super) fn slot_of(key: &str) -> usize {
    let tag = key
        .split_once('{')
        .and_then(|(_, rest)| rest.split_once('}'))
        .filter(|it| !it.0.is_empty());
    usize::from(crc16::State::<crc16::XMODEM>::calculate(tag.map_or(key, |it| it.0).as_bytes()))
        % SLOTS
}

impl Router {
    /// Starts out degraded if no server can be reached.
    pub(super) async fn start(
        dialer: Dialer,
        deadline: Duration,
    ) -> Result<Arc<Self>, ConfigError> {
        let no_thread =
            |error| ConfigError::new("Redis store", format!("({error})"), "able to start a thread");
        let ((_stop_thread, stopped), (send_runtime, runtime)) =
            (oneshot::channel(), oneshot::channel());
        let run = move || match Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                let _ = send_runtime.send(Ok(runtime.handle().clone()));
                let _ = runtime.block_on(stopped);
            }
            Err(error) => _ = send_runtime.send(Err(error)),
        };
        std::thread::Builder::new().name("nextfree-redis".into()).spawn(run).map_err(no_thread)?;
        let runtime = runtime.await.expect("the thread always answers").map_err(no_thread)?;
        let router = Arc::new(Self {
            dialer: Arc::new(dialer),
            deadline,
            id: (random() * 2f64.powi(52)) as i64 + 1,
            runtime,
            stopwatch: Stopwatch::start(Clock::system()),
            round_trips: AtomicU64::new(0),
            limits: AtomicU64::new(0),
            enforces_slots: AtomicU64::new(0),
            ranges: ArcSwap::default(),
            nodes: Mutex::default(),
            unknown: Mutex::new(None),
            stale: Arc::default(),
            _stop_thread,
        });
        match router.runtime.spawn(Arc::clone(&router).open()).await {
            Ok(Some(Failure::Mistake(error))) => Err(error),
            _ => Ok(router),
        }
    }

    /// Returns a mistake that any node has shown.
    async fn open(self: Arc<Self>) -> Option<Failure> {
        if self.dialer.is_cluster() {
            self.refresh().await;
            tokio::spawn(Self::keep_fresh(Arc::downgrade(&self), Arc::clone(&self.stale)));
        } else {
            self.ranges.store(Arc::new(vec![(0, self.node(None))]));
        }
        let by = Instant::now()
            + if self.dialer.is_cluster() { NODES_WITHIN } else { CONNECT_WITHIN + NODES_WITHIN };
        for node in self.all_nodes() {
            if timeout_at(by, node.link()).await.is_err() {
                node.fail(None, Failure::silence());
            }
        }
        match self.troubles().into_iter().find(Failure::is_mistake) {
            None if self.all_nodes().iter().all(|it| it.failure().is_some()) => {
                self.dialer.wrong_scheme().await
            }
            mistake => mistake,
        }
    }

    pub(super) fn all_nodes(&self) -> Vec<Arc<Node>> {
        lock(&self.nodes).values().cloned().collect()
    }

    pub(super) fn troubles(&self) -> Vec<Failure> {
        let of_nodes = self.all_nodes().into_iter().filter_map(|node| node.trouble());
        of_nodes.chain(lock(&self.unknown).clone()).collect()
    }

    /// The node at `address`, which is started if it is new.
    fn node(&self, address: Option<Address>) -> Arc<Node> {
        let start = || Node::start(&self.dialer, address.clone(), self.deadline);
        Arc::clone(lock(&self.nodes).entry(address.clone()).or_insert_with(start))
    }

    /// The node of `key`, unless that is known to be down.
    pub(super) fn node_of(&self, key: &str) -> Result<Arc<Node>, Failure> {
        let ranges = self.ranges.load();
        let slot = if ranges.len() > 1 { slot_of(key) } else { 0 };
        // A slot that nobody has goes to a neighbour, which will say so.
        let range = ranges.get(ranges.partition_point(|it| it.0 <= slot).saturating_sub(1));
        let (_, node) =
            range.ok_or_else(|| lock(&self.unknown).clone().unwrap_or_else(Failure::silence))?;
        node.failure().map_or_else(|| Ok(Arc::clone(node)), Err)
    }

    /// Whether one script can have both keys.
    pub(super) fn are_together(&self, one: &str, other: &str) -> bool {
        match self.node_of(one).ok().and_then(|node| node.mode()) {
            Some(Mode::Proxy) => false,
            Some(Mode::Standalone) if self.enforces_slots.load(Relaxed) == 0 => true,
            _ => slot_of(one) == slot_of(other),
        }
    }

    /// Runs the script, starting at `node`. It is sent again only if it is known not to have run, and
    /// not after `by`.
    pub(super) async fn run(
        &self,
        mut node: Arc<Node>,
        keys: &[String],
        calls: &[Packed],
        by: Instant,
    ) -> Result<Vec<u8>, Unanswered> {
        let (mut is_loaded, mut is_asking, mut attempts) = (true, false, 0);
        let late = |node: &Node| {
            node.note_late(self.deadline);
            Unanswered::Failed(Failure::silence())
        };
        while Instant::now() < by {
            let link = timeout_at(by, node.link()).await.map_err(|_| late(&node))?;
            let link = link.map_err(Unanswered::Failed)?;
            let error = match link
                .call(&script::command(keys, calls, is_loaded), is_asking, by)
                .await
                .ok_or_else(|| late(&node))?
            {
                Ok(Value::BulkString(replies)) => return Ok(replies),
                Ok(_) => {
                    (::redis::ErrorKind::UnexpectedReturnType, "not the script's reply").into()
                }
                Err(error) => error,
            };
            attempts += 1;
            match (error.code(), error.redirect_node()) {
                (Some("NOSCRIPT"), _) => is_loaded = false,
                (code, Some((address, _))) if self.dialer.is_cluster() => {
                    (node, is_asking) =
                        (self.node(redirected(&node, address)), code == Some("ASK"));
                    (!is_asking).then(|| self.stale.notify_one());
                }
                (Some("TRYAGAIN"), _) if keys.len() > 1 && attempts >= ATTEMPTS_TOGETHER => {
                    return Err(Unanswered::Apart);
                }
                (Some("TRYAGAIN"), _) => sleep(RESEND_AFTER).await,
                (Some("CROSSSLOT"), _) if keys.len() > 1 => {
                    self.enforces_slots.store(1, Relaxed);
                    return Err(Unanswered::Apart);
                }
                (Some("NOPERM"), _) => {
                    node.note_trouble(Failure::mistake(
                        "Redis permissions",
                        "enough to use a limit's keys",
                    ));
                    return Err(Unanswered::Forbidden);
                }
                // It may be for just one slot, or behind a proxy for just one of the servers.
                (Some("ERR" | "CLUSTERDOWN"), _) => {
                    node.note_trouble(error.clone().into());
                    return Err(Unanswered::Failed(error.into()));
                }
                (code, _) => {
                    let failure = if code == Some("MOVED") {
                        wrong_connector(Mode::Cluster)
                    } else {
                        error.into()
                    };
                    node.fail(Some(&link), failure.clone());
                    return Err(Unanswered::Failed(failure));
                }
            }
            if attempts > ATTEMPTS_TOGETHER {
                sleep(RESEND_AFTER).await;
            }
        }
        Err(late(&node))
    }

    async fn keep_fresh(router: Weak<Self>, stale: Arc<Notify>) {
        loop {
            let was_told = timeout(REFRESH_EVERY, stale.notified()).await.is_ok();
            let Some(router) = router.upgrade() else { return };
            let is_down = router.all_nodes().iter().any(|node| node.failure().is_some());
            if was_told || is_down || router.ranges.load().is_empty() {
                router.refresh().await;
                drop(router);
                sleep(REFRESH_EVERY).await;
            }
        }
    }

    /// Asks every known node for the cluster's slots, and goes by the first answer.
    async fn refresh(&self) {
        let known = self.all_nodes().into_iter().filter_map(|node| node.address.clone());
        let known =
            known.map(|it| self.dialer.template.at(it)).chain(self.dialer.seeds.iter().cloned());
        let ask = |endpoint| {
            let dialer = Arc::clone(&self.dialer);
            async move { in_time(CONNECT_WITHIN, dialer.slots(&endpoint)).await }
        };
        let (mut answers, mut failure) = (JoinSet::from_iter(known.map(ask)), Failure::silence());
        while let Some(answer) = answers.join_next().await {
            match answer {
                Ok(Ok(ranges)) if !ranges.is_empty() => return self.assign(ranges),
                Ok(Err(this)) => failure = failure.or_worse(this),
                _ => {}
            }
        }
        if self.ranges.load().is_empty() {
            *lock(&self.unknown) = Some(failure);
        }
    }

    fn assign(&self, mut ranges: Vec<(usize, Address)>) {
        ranges.sort();
        let nodes =
            ranges.iter().map(|(first, address)| (*first, self.node(Some(address.clone()))));
        self.ranges.store(Arc::new(nodes.collect()));
        *lock(&self.unknown) = None;
        let has_no_slots =
            |address: &Option<Address>| ranges.iter().all(|it| Some(&it.1) != address.as_ref());
        lock(&self.nodes)
            .extract_if(|address, _| has_no_slots(address))
            .for_each(|it| it.1.retire());
    }
}

/// An empty host is that of the node which has named it.
fn redirected(from: &Node, address: &str) -> Option<Address> {
    let ((host, port), own) = (address.rsplit_once(':')?, from.address.as_ref()?);
    Some((if host.is_empty() { own.0.clone() } else { host.to_owned() }, port.parse().ok()?))
}
