//! Which node has a key, and the thread on which all of a store's work runs.
//!
//! With a thread of its own, the store never takes a caller's blocked runtime for the server's
//! silence, and goes on when a caller's future or runtime is gone.

use std::collections::HashMap;
use std::sync::{Arc, RwLock, Weak};
use std::time::Duration;

use ::redis::{ConnectionAddr, ConnectionInfo, Value, cmd, from_redis_value};
use tokio::runtime::{Builder, Handle};
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::dial::{Address, CONNECT_WITHIN, Dialer, Failure};
use super::node::Node;
use crate::error::ConfigError;
use crate::sync::{AtomicU64, Mutex, lock};
use crate::time::{Clock, Stopwatch};

const SLOTS: usize = 16_384;
/// While a node is down, to find the replica that takes over.
const REFRESH_EVERY: Duration = Duration::from_millis(250);
/// How long `connect` waits for a cluster's slower nodes, once it knows them.
const NODES_WITHIN: Duration = Duration::from_secs(1);

pub(super) struct Router {
    pub(super) dialer: Dialer,
    pub(super) deadline: Duration,
    pub(super) runtime: Handle,
    pub(super) stopwatch: Stopwatch,
    /// Relaxed: it is only a count.
    pub(super) round_trips: AtomicU64,
    /// The node of each slot, or the only node. Empty while a cluster has never answered.
    slots: RwLock<Vec<Arc<Node>>>,
    nodes: Mutex<HashMap<Option<Address>, Arc<Node>>>,
    /// Why a cluster's slots aren't known.
    unknown: Mutex<Option<Failure>>,
    stale: Arc<Notify>,
    _stop_thread: oneshot::Sender<()>,
}

impl Router {
    /// Starts out degraded if no server can be reached.
    pub(super) async fn start(
        dialer: Dialer,
        deadline: Duration,
    ) -> Result<Arc<Self>, ConfigError> {
        let no_thread =
            |error| ConfigError::new("Redis store", format!("({error})"), "able to start a thread");
        let runtime = Builder::new_current_thread().enable_all().build().map_err(no_thread)?;
        let (_stop_thread, stopped) = oneshot::channel();
        let router = Arc::new(Self {
            dialer,
            deadline,
            runtime: runtime.handle().clone(),
            stopwatch: Stopwatch::start(Clock::system()),
            round_trips: AtomicU64::new(0),
            slots: RwLock::default(),
            nodes: Mutex::default(),
            unknown: Mutex::new(None),
            stale: Arc::default(),
            _stop_thread,
        });
        let thread = std::thread::Builder::new().name("nextfree-redis".into());
        thread.spawn(move || runtime.block_on(stopped)).map_err(no_thread)?;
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
            *self.slots.write().ok()? = vec![self.node(None)];
        }
        let patience = if self.dialer.is_cluster() { NODES_WITHIN } else { 2 * CONNECT_WITHIN };
        let all_have_tried = async {
            while self.all_nodes().iter().any(|node| node.is_connecting()) {
                sleep(Duration::from_millis(1)).await;
            }
        };
        let _ = timeout(patience, all_have_tried).await;
        self.failures().into_iter().find(|failure| matches!(failure, Failure::Mistake(_)))
    }

    pub(super) fn all_nodes(&self) -> Vec<Arc<Node>> {
        lock(&self.nodes).values().cloned().collect()
    }

    pub(super) fn failures(&self) -> Vec<Failure> {
        let of_nodes = self.all_nodes().into_iter().filter_map(|node| node.failure());
        of_nodes.chain(lock(&self.unknown).clone()).collect()
    }

    /// The node at `address`, which is started if it is new.
    pub(super) fn node(self: &Arc<Self>, address: Option<Address>) -> Arc<Node> {
        Arc::clone(
            lock(&self.nodes).entry(address.clone()).or_insert_with(|| Node::start(self, address)),
        )
    }

    pub(super) fn slot_of(&self, key: &str) -> usize {
        if !self.dialer.is_cluster() {
            return 0;
        }
        let tag = key
            .split_once('{')
            .and_then(|(_, rest)| rest.split_once('}'))
            .filter(|it| !it.0.is_empty());
        usize::from(crc16::State::<crc16::XMODEM>::calculate(tag.map_or(key, |it| it.0).as_bytes()))
            % SLOTS
    }

    pub(super) fn node_of(&self, slot: usize) -> Option<Arc<Node>> {
        self.slots.read().ok()?.get(slot).cloned()
    }

    /// Follows a `MOVED`.
    pub(super) fn moved(&self, slot: usize, node: &Arc<Node>) {
        if let Ok(mut slots) = self.slots.write()
            && let Some(owner) = slots.get_mut(slot)
        {
            *owner = Arc::clone(node);
        }
        self.stale.notify_one();
    }

    async fn keep_fresh(router: Weak<Self>, stale: Arc<Notify>) {
        loop {
            let was_told = timeout(REFRESH_EVERY, stale.notified()).await.is_ok();
            let Some(router) = router.upgrade() else { return };
            if was_told || !router.failures().is_empty() {
                router.refresh().await;
                drop(router);
                sleep(REFRESH_EVERY).await;
            }
        }
    }

    /// Asks every known node for the cluster's slots, and goes by the first answer.
    async fn refresh(self: &Arc<Self>) {
        let known = self.all_nodes().into_iter().filter_map(|node| node.address.clone());
        let known =
            known.map(|address| self.dialer.at(address)).chain(self.dialer.seeds.iter().cloned());
        let ask = |info| timeout(CONNECT_WITHIN, Arc::clone(self).slots_by(info));
        let (mut answers, mut failure) = (JoinSet::from_iter(known.map(ask)), Failure::silence());
        while let Some(answer) = answers.join_next().await {
            match answer {
                Ok(Ok(Ok(ranges))) if !ranges.is_empty() => return self.assign(ranges),
                Ok(Ok(Err(this))) if matches!(failure, Failure::Outage(_)) => failure = this,
                _ => {}
            }
        }
        if self.node_of(0).is_none() {
            *lock(&self.unknown) = Some(failure);
        }
    }

    /// The first slot of each range, and its master.
    async fn slots_by(
        self: Arc<Self>,
        info: ConnectionInfo,
    ) -> Result<Vec<(usize, Address)>, Failure> {
        let own_host = match info.addr() {
            ConnectionAddr::Tcp(host, _) | ConnectionAddr::TcpTls { host, .. } => host.clone(),
            _ => String::new(),
        };
        let mut connection = self.dialer.open(info, "cluster").await?;
        let ranges: Vec<Vec<Value>> =
            cmd("CLUSTER").arg("SLOTS").query_async(&mut connection).await?;
        let parse = |range: Vec<Value>| {
            let master: Vec<Value> = from_redis_value(range.get(2)?.clone()).ok()?;
            // A node that doesn't know its own name leaves it out.
            let host =
                from_redis_value(master.first()?.clone()).ok().filter(|it: &String| !it.is_empty());
            let port = from_redis_value(master.get(1)?.clone()).ok()?;
            Some((
                from_redis_value(range[0].clone()).ok()?,
                (host.unwrap_or(own_host.clone()), port),
            ))
        };
        Ok(ranges.into_iter().filter_map(parse).collect())
    }

    /// A slot that nobody has goes to a neighbour, which will say so.
    fn assign(self: &Arc<Self>, mut ranges: Vec<(usize, Address)>) {
        ranges.sort();
        let mut slots = Vec::with_capacity(SLOTS);
        for (index, (_, address)) in ranges.iter().enumerate() {
            let end = ranges.get(index + 1).map_or(SLOTS, |next| next.0);
            slots.resize(end.min(SLOTS), self.node(Some(address.clone())));
        }
        if let Ok(mut current) = self.slots.write() {
            *current = slots;
        }
        *lock(&self.unknown) = None;
        lock(&self.nodes).retain(|address, node| {
            ranges.iter().any(|range| Some(&range.1) == address.as_ref()) || !node.retire()
        });
    }
}
