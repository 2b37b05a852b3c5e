//! One server: its queue of jobs, its connection, and its recovery.
//!
//! Jobs that are waiting go out together in a *round*. The deadline is for the round's answer, so
//! time in the queue is never taken for the server's silence. A take that may have run is not sent again.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use ::redis::aio::{ConnectionLike, MultiplexedConnection};
use ::redis::{InfoDict, Pipeline, RedisError, Script, Value, cmd};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::dial::{Address, CONNECT_WITHIN, Failure};
use super::job::{Job, Prepared};
use super::router::Router;
use super::wire::{Reply, SCRIPT};
use crate::sync::{Mutex, Ordering::Relaxed, lock};

const RECONNECT_EVERY: Duration = Duration::from_millis(250);
/// Keeps an idle connection from being closed, and finds a lost one before a caller does.
const PING_EVERY: Duration = Duration::from_millis(500);
const ASK_SENTINELS_EVERY: Duration = Duration::from_secs(1);
/// How long after the last eviction the server still counts as evicting.
const EVICTING_FOR: Duration = Duration::from_secs(60);
/// A limit whose keys are forbidden finds that out again well within this.
const FORBIDDING_FOR: Duration = Duration::from_secs(3);
/// A script holds up the server's other clients, for under a millisecond with this many calls.
const JOBS_PER_SCRIPT: usize = 64;
const JOBS_PER_ROUND: usize = 256;
/// So that the server works on one round while this thread works on the other.
const ROUNDS_IN_FLIGHT: usize = 2;
const MOST_QUEUED: usize = 200_000;

static SCRIPT_HASH: LazyLock<String> = LazyLock::new(|| Script::new(SCRIPT).get_hash().to_owned());

pub(super) struct Node {
    pub(super) address: Option<Address>,
    state: Mutex<NodeState>,
    has_jobs: Notify,
    has_failed: Notify,
}

#[derive(Default)]
struct NodeState {
    queue: VecDeque<Job>,
    /// Those that wait for another job's answer on the same key.
    deferred: Vec<Job>,
    /// `None` until the first attempt has ended.
    connection: Option<Result<Arc<MultiplexedConnection>, Failure>>,
    is_retired: bool,
    evicted_keys: Option<u64>,
    evicted_at: Option<Instant>,
    forbidden_at: Option<Instant>,
}

impl Node {
    pub(super) fn start(router: &Arc<Router>, address: Option<Address>) -> Arc<Self> {
        let node = Arc::new(Self {
            address,
            state: Mutex::default(),
            has_jobs: Notify::new(),
            has_failed: Notify::new(),
        });
        router.runtime.spawn(Arc::clone(&node).stay_connected(Arc::downgrade(router)));
        for _ in 0..ROUNDS_IN_FLIGHT {
            router.runtime.spawn(Arc::clone(&node).send_rounds(Arc::downgrade(router)));
        }
        node
    }

    pub(super) fn is_connecting(&self) -> bool {
        lock(&self.state).connection.is_none()
    }

    pub(super) fn failure(&self) -> Option<Failure> {
        lock(&self.state).connection.as_ref()?.as_ref().err().cloned()
    }

    pub(super) fn is_evicting(&self) -> bool {
        lock(&self.state).evicted_at.is_some_and(|at| at.elapsed() < EVICTING_FOR)
    }

    pub(super) fn forbids_keys(&self) -> bool {
        lock(&self.state).forbidden_at.is_some_and(|at| at.elapsed() < FORBIDDING_FOR)
    }

    /// Stops a node that has no slots, unless it has work. Returns whether it did.
    pub(super) fn retire(&self) -> bool {
        let mut state = lock(&self.state);
        state.is_retired =
            state.queue.is_empty() && state.deferred.is_empty() && state.connection.is_some();
        self.has_jobs.notify_waiters();
        state.is_retired
    }

    /// Queues `job`. During an outage, the fallback answers it at once.
    pub(super) fn submit(&self, job: Job) {
        // Refunds and pauses still get in when takes are turned away.
        let room = if job.takes() { MOST_QUEUED } else { 2 * MOST_QUEUED };
        let mut state = lock(&self.state);
        if state.is_retired || matches!(state.connection, Some(Err(_))) {
            drop(state);
            job.fall_back();
        } else if state.queue.len() + state.deferred.len() >= room {
            drop(state);
            job.shed();
        } else {
            state.queue.push_back(job);
            drop(state);
            self.has_jobs.notify_one();
        }
    }

    async fn stay_connected(self: Arc<Self>, router: Weak<Router>) {
        while let Some(strong) = router.upgrade().filter(|_| !lock(&self.state).is_retired) {
            let patience = strong.deadline.max(CONNECT_WITHIN);
            let connection = strong.dialer.connect(self.address.clone()).await;
            drop(strong);
            match connection {
                Err(failure) => self.fail(None, failure),
                Ok((connection, named)) => {
                    let connection = Arc::new(connection);
                    if let Some(master) = named {
                        let used = Arc::downgrade(&connection);
                        tokio::spawn(Arc::clone(&self).follow_sentinels(
                            router.clone(),
                            used,
                            master,
                        ));
                    }
                    lock(&self.state).connection = Some(Ok(Arc::clone(&connection)));
                    self.has_jobs.notify_one();
                    if let Some(failure) = self.watch(&connection, patience).await {
                        self.fail(Some(&connection), failure);
                    }
                }
            }
            sleep(RECONNECT_EVERY).await;
        }
    }

    /// Gives up `connection` once the Sentinels name another master.
    async fn follow_sentinels(
        self: Arc<Self>,
        router: Weak<Router>,
        connection: Weak<MultiplexedConnection>,
        master: Address,
    ) {
        loop {
            sleep(ASK_SENTINELS_EVERY).await;
            let Some((router, connection)) = router.upgrade().zip(connection.upgrade()) else {
                return;
            };
            if router.dialer.has_replaced(&master).await {
                return self
                    .fail(Some(&connection), Failure::Outage("the master has changed".into()));
            }
        }
    }

    /// Pings until that fails, or the connection is given up.
    async fn watch(
        &self,
        connection: &MultiplexedConnection,
        patience: Duration,
    ) -> Option<Failure> {
        let mut connection = connection.clone();
        let mut pings = Pipeline::new();
        pings.cmd("PING").cmd("INFO").arg("stats");
        while self.failure().is_none() && !lock(&self.state).is_retired {
            match timeout(patience, connection.req_packed_commands(&pings, 0, 2)).await {
                Err(_) => return Some(Failure::silence()),
                Ok(Err(error)) => return Some(error.into()),
                // The user may not be allowed `INFO`.
                Ok(Ok(mut replies)) => self.note_evictions(
                    replies.pop().and_then(|it| ::redis::from_redis_value(it).ok()),
                ),
            }
            let _ = timeout(PING_EVERY, self.has_failed.notified()).await;
            // The answer that they wait for may have gone to the node that had their slot before.
            self.requeue_deferred();
            self.has_jobs.notify_one();
        }
        None
    }

    fn note_evictions(&self, info: Option<InfoDict>) {
        let (mut state, count) =
            (lock(&self.state), info.and_then(|info| info.get("evicted_keys")));
        if std::mem::replace(&mut state.evicted_keys, count)
            .is_some_and(|before| count > Some(before))
        {
            state.evicted_at = Some(Instant::now());
        }
    }

    /// Gives up `connection`, unless there is a newer one, and has the fallback answer the queue.
    fn fail(&self, connection: Option<&Arc<MultiplexedConnection>>, failure: Failure) {
        let mut state = lock(&self.state);
        let current = state.connection.as_ref().and_then(|it| it.as_ref().ok());
        if current.map(Arc::as_ptr) == connection.map(Arc::as_ptr) {
            state.connection = Some(Err(failure));
            let jobs = (std::mem::take(&mut state.deferred), std::mem::take(&mut state.queue));
            drop(state);
            self.has_failed.notify_one();
            jobs.0.into_iter().chain(jobs.1).for_each(Job::fall_back);
        }
    }

    async fn send_rounds(self: Arc<Self>, router: Weak<Router>) {
        while !lock(&self.state).is_retired {
            let Some((connection, jobs)) = self.next_round() else {
                self.has_jobs.notified().await;
                continue;
            };
            let Some(router) = router.upgrade() else { return };
            self.has_jobs.notify_one();
            self.send(&router, &connection, jobs).await;
            self.requeue_deferred();
        }
    }

    fn requeue_deferred(&self) {
        let state = &mut *lock(&self.state);
        state.deferred.drain(..).rev().for_each(|job| state.queue.push_front(job));
    }

    /// The next jobs that need the server. It answers the others on the way.
    fn next_round(&self) -> Option<(Arc<MultiplexedConnection>, Vec<Job>)> {
        let connection = lock(&self.state).connection.as_ref()?.as_ref().ok()?.clone();
        let mut round = Vec::new();
        while round.len() < JOBS_PER_ROUND {
            let Some(job) = lock(&self.state).queue.pop_front() else { break };
            match job.prepare() {
                Prepared::Answered => {}
                Prepared::Deferred(job) => lock(&self.state).deferred.push(job),
                Prepared::Ready(job) => round.push(job),
            }
        }
        (!round.is_empty()).then_some((connection, round))
    }

    async fn send(
        &self,
        router: &Arc<Router>,
        connection: &Arc<MultiplexedConnection>,
        jobs: Vec<Job>,
    ) {
        // In a cluster, a script's keys must share a slot. And one limit's error mustn't be another's.
        let (mut scripts, most) =
            (Vec::<Vec<Job>>::new(), if router.dialer.is_cluster() { 1 } else { JOBS_PER_SCRIPT });
        for job in jobs {
            match scripts.last_mut().filter(|it| it.len() < most && it[0].has_same_limits(&job)) {
                Some(script) => script.push(job),
                None => scripts.push(vec![job]),
            }
        }
        for loads_script in [false, true] {
            let replies = match Self::call(router, connection, &scripts, loads_script).await {
                Ok(replies) => replies,
                Err(failure) => {
                    self.fail(Some(connection), failure);
                    return scripts.into_iter().flatten().for_each(Job::fall_back);
                }
            };
            let handle = |(jobs, reply)| self.handle(router, connection, jobs, reply);
            scripts = scripts.into_iter().zip(replies).filter_map(handle).collect();
            if scripts.is_empty() {
                return;
            }
        }
        scripts.into_iter().flatten().for_each(Job::fall_back);
    }

    /// One reply for each script.
    async fn call(
        router: &Router,
        connection: &MultiplexedConnection,
        scripts: &[Vec<Job>],
        loads_script: bool,
    ) -> Result<Vec<Value>, Failure> {
        let (mut pipeline, mut is_wanted) = (Pipeline::new(), Vec::new());
        for (index, jobs) in scripts.iter().enumerate() {
            if jobs[0].is_asking {
                pipeline.cmd("ASKING");
                is_wanted.push(false);
            }
            let (name, script) = if loads_script && index == 0 {
                ("EVAL", SCRIPT)
            } else {
                ("EVALSHA", &**SCRIPT_HASH)
            };
            let (mut command, mut calls) = (cmd(name), Vec::new());
            command.arg(script).arg(jobs.iter().map(Job::key_count).sum::<usize>());
            jobs.iter().for_each(|job| job.pack(&mut command, &mut calls));
            command.arg(calls);
            pipeline.add_command(command);
            is_wanted.push(true);
            router.round_trips.fetch_add(jobs.iter().any(Job::is_a_callers).into(), Relaxed);
        }
        let mut connection = connection.clone();
        let mut answer = connection.req_packed_commands(&pipeline, 0, is_wanted.len());
        let replies = match timeout(router.deadline, &mut answer).await {
            Ok(replies) => replies?,
            // If it is this process that stood still, the answer is in the socket.
            Err(_) => {
                timeout(router.deadline / 50, answer).await.map_err(|_| Failure::silence())??
            }
        };
        Ok(replies
            .into_iter()
            .zip(is_wanted)
            .filter_map(|(reply, is_wanted)| is_wanted.then_some(reply))
            .collect())
    }

    /// Answers the jobs of one script. Returns them if the server didn't know the script.
    fn handle(
        &self,
        router: &Arc<Router>,
        connection: &Arc<MultiplexedConnection>,
        jobs: Vec<Job>,
        reply: Value,
    ) -> Option<Vec<Job>> {
        let error: RedisError = match reply {
            Value::ServerError(error) => error.into(),
            Value::BulkString(bytes) => {
                let mut replies = bytes.chunks(Reply::BYTES).map(Reply::unpack);
                jobs.into_iter().for_each(|job| job.complete(&mut replies));
                return None;
            }
            _ => (::redis::ErrorKind::UnexpectedReturnType, "not the script's reply").into(),
        };
        // These mean that it did not run.
        match (error.code(), error.redirect_node()) {
            (Some("NOSCRIPT"), _) => return Some(jobs),
            (code, Some((address, slot))) if router.dialer.is_cluster() => {
                let node = router.node(self.parse_address(address));
                if code == Some("MOVED") {
                    router.moved(slot.into(), &node);
                }
                jobs.into_iter().for_each(|job| job.redirect(&node, code == Some("ASK")));
            }
            (Some("TRYAGAIN"), _) => jobs.into_iter().for_each(Job::shed),
            (Some("NOPERM"), _) if error.to_string().contains("key") => {
                lock(&self.state).forbidden_at = Some(Instant::now());
                jobs.into_iter().for_each(|job| job.complete(&mut std::iter::repeat(None)));
            }
            _ => {
                self.fail(Some(connection), error.into());
                jobs.into_iter().for_each(Job::fall_back);
            }
        }
        None
    }

    /// An empty host is this node's own.
    fn parse_address(&self, address: &str) -> Option<Address> {
        let ((host, port), own) = (address.rsplit_once(':')?, self.address.as_ref()?);
        Some((if host.is_empty() { own.0.clone() } else { host.to_owned() }, port.parse().ok()?))
    }
}
