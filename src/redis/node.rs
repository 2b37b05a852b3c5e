//! One server: its connection, its health and its recovery.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use ::redis::aio::MultiplexedConnection;
use ::redis::{Cmd, InfoDict, Pipeline, RedisResult, Value, cmd};
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, sleep, timeout_at};

use super::dial::{CONNECT_WITHIN, Dialed, Dialer, Mode, in_time};
use super::endpoint::Address;
use super::failure::Failure;
use crate::sync::{Mutex, lock};

/// The wait before connecting again doubles from the first to the second.
const RECONNECT_AFTER: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(1)];
/// Keeps an idle connection from being closed, and finds a silent server or a new master.
const CHECK_EVERY: Duration = Duration::from_secs(1);
/// How long after the last eviction the server still counts as evicting.
const EVICTING_FOR: Duration = Duration::from_secs(60);
/// How long after a call has gone to the fallback the store still says so.
const TROUBLE_SHOWN_FOR: Duration = Duration::from_secs(2);
/// So many keep a distant server busy. More would only queue there, where they can't be called off.
const MOST_IN_FLIGHT: usize = 8_192;

/// From 0 to 1.
pub(super) fn random() -> f64 {
    getrandom::u64().expect("the system gives random bytes") as f64 / 2f64.powi(64)
}

pub(super) struct Node {
    pub(super) address: Option<Address>,
    state: Mutex<State>,
    /// Its link has been given up, or has been made.
    has_changed: Notify,
}

#[derive(Default)]
struct State {
    /// `None` until the first attempt has ended.
    link: Option<Result<Arc<Link>, Failure>>,
    /// Why a call lately went to the fallback although the link stands, and when.
    trouble: Option<(Failure, Instant)>,
    is_retired: bool,
    refuses_info: bool,
    evicted_keys: Option<u64>,
    evicted_at: Option<Instant>,
}

/// One connection, on which calls are pipelined.
pub(super) struct Link {
    commands: MultiplexedConnection,
    pub(super) mode: Mode,
    in_flight: Semaphore,
    /// The last answer, or else the call that ended its idleness.
    heard_at: Mutex<Instant>,
}

impl Link {
    /// `None` if it was still waiting for its turn `by` then, so that it wasn't sent.
    pub(super) async fn call(
        &self,
        command: &Cmd,
        is_asking: bool,
        by: Instant,
    ) -> Option<RedisResult<Value>> {
        if self.in_flight.available_permits() == MOST_IN_FLIGHT {
            *lock(&self.heard_at) = Instant::now();
        }
        let _turn = match self.in_flight.try_acquire() {
            Ok(turn) => turn,
            Err(_) => timeout_at(by, self.in_flight.acquire()).await.ok()?.ok()?,
        };
        let mut commands = self.commands.clone();
        let reply = if is_asking {
            let mut both = Pipeline::new();
            both.cmd("ASKING").add_command(command.clone());
            commands.send_packed_commands(&both, 0, 2).await.map(|mut it| it.remove(1))
        } else {
            commands.send_packed_command(command).await
        };
        *lock(&self.heard_at) = Instant::now();
        Some(reply.and_then(Value::extract_error))
    }

    fn is_silent_for(&self, span: Duration) -> bool {
        self.in_flight.available_permits() < MOST_IN_FLIGHT
            && lock(&self.heard_at).elapsed() >= span
    }
}

impl Node {
    /// It has to be called on the store's runtime.
    pub(super) fn start(
        dialer: &Arc<Dialer>,
        address: Option<Address>,
        deadline: Duration,
    ) -> Arc<Self> {
        let node = Arc::new(Self { address, state: Mutex::default(), has_changed: Notify::new() });
        tokio::spawn(
            Arc::clone(&node).stay_connected(Arc::clone(dialer), deadline.max(CONNECT_WITHIN)),
        );
        node
    }

    /// Why calls go straight to the fallback, if they do.
    pub(super) fn failure(&self) -> Option<Failure> {
        lock(&self.state).link.as_ref()?.as_ref().err().cloned()
    }

    /// The same, or why some have just gone there.
    pub(super) fn trouble(&self) -> Option<Failure> {
        let recent =
            lock(&self.state).trouble.clone().filter(|it| it.1.elapsed() < TROUBLE_SHOWN_FOR);
        self.failure().or(recent.map(|it| it.0))
    }

    /// Whether calls have just gone to the fallback for want of an answer.
    pub(super) fn is_slow(&self) -> bool {
        self.trouble().is_some_and(|it| !it.is_mistake())
    }

    pub(super) fn note_trouble(&self, failure: Failure) {
        lock(&self.state).trouble = Some((failure, Instant::now()));
    }

    /// A call has missed the `deadline`. That ends the link only if no other is being answered either.
    pub(super) fn note_late(&self, deadline: Duration) {
        let link = lock(&self.state).link.clone();
        match link {
            Some(Ok(link)) if link.is_silent_for(deadline / 2) => {
                self.fail(Some(&link), Failure::silence())
            }
            _ => self.note_trouble(Failure::Outage("answers come after the deadline".into())),
        }
    }

    pub(super) fn mode(&self) -> Option<Mode> {
        Some(lock(&self.state).link.as_ref()?.as_ref().ok()?.mode)
    }

    pub(super) fn is_evicting(&self) -> bool {
        lock(&self.state).evicted_at.is_some_and(|at| at.elapsed() < EVICTING_FOR)
    }

    /// Waits for the first attempt to connect.
    pub(super) async fn link(&self) -> Result<Arc<Link>, Failure> {
        loop {
            let changed = self.has_changed.notified();
            if let Some(link) = lock(&self.state).link.clone() {
                return link;
            }
            changed.await;
        }
    }

    /// Stops a node that has no slots, once its calls have had their time.
    pub(super) fn retire(&self) {
        lock(&self.state).is_retired = true;
    }

    /// Gives up `link`, unless there is a newer one.
    pub(super) fn fail(&self, link: Option<&Arc<Link>>, failure: Failure) {
        let mut state = lock(&self.state);
        let current = state.link.as_ref().and_then(|it| it.as_ref().ok());
        if link.is_none() || current.map(Arc::as_ptr) == link.map(Arc::as_ptr) {
            state.link = Some(Err(failure));
            self.has_changed.notify_waiters();
        }
    }

    async fn stay_connected(self: Arc<Self>, dialer: Arc<Dialer>, patience: Duration) {
        let ([mut wait, longest], mut next) = (RECONNECT_AFTER, None);
        while !lock(&self.state).is_retired {
            let dialed = match next.take() {
                Some(dialed) => Ok(dialed),
                None => {
                    // A task of its own, as it calls the user's code.
                    let (dialer, address) = (Arc::clone(&dialer), self.address.clone());
                    let dialed = tokio::spawn(async move { dialer.dial(address).await }).await;
                    dialed
                        .unwrap_or_else(|_| Err(Failure::Outage("a callback has panicked".into())))
                }
            };
            let since = Instant::now();
            match dialed {
                Ok(dialed) => next = self.serve(&dialer, dialed, patience).await,
                Err(failure) => self.fail(None, failure),
            }
            if next.is_none() {
                wait = if since.elapsed() > longest { RECONNECT_AFTER[0] } else { wait };
                // Spread, so that replicas don't all come back at once.
                sleep(wait.mul_f64(0.5 + random() / 2.0)).await;
                wait = longest.min(2 * wait);
            }
        }
        self.fail(None, Failure::Outage("its node has no slots".into()));
    }

    /// Has calls use `dialed` until it fails, or the Sentinels name the master that it returns.
    async fn serve(
        &self,
        dialer: &Dialer,
        mut dialed: Dialed,
        patience: Duration,
    ) -> Option<Dialed> {
        let link = Arc::new(Link {
            commands: dialed.connection.commands.clone(),
            mode: dialed.mode,
            in_flight: Semaphore::new(MOST_IN_FLIGHT),
            heard_at: Mutex::new(Instant::now()),
        });
        {
            let mut state = lock(&self.state);
            (state.link, state.trouble) = (Some(Ok(Arc::clone(&link))), None);
        }
        self.has_changed.notify_waiters();
        let mut given_up = pin!(self.has_changed.notified());
        let mut checks = pin!(async {
            let (mut commands, mut logged_in_at) = (link.commands.clone(), Instant::now());
            loop {
                in_time(patience, self.check(&mut commands, link.mode)).await?;
                sleep(CHECK_EVERY).await;
                if lock(&self.state).is_retired {
                    sleep(patience).await;
                    return Err(Failure::Outage("the node has left the cluster".into()));
                }
                // If that fails, the last login holds until the server ends it.
                if dialer
                    .transport
                    .credentials
                    .as_ref()
                    .is_some_and(|it| logged_in_at.elapsed() >= it.1)
                    && in_time(
                        patience,
                        dialer.transport.log_in(&mut commands, &dialed.endpoint, false),
                    )
                    .await
                    .is_ok()
                {
                    logged_in_at = Instant::now();
                }
                // The old master can take writes for seconds yet.
                if let Ok(Some(master)) = dialer.other_master(Some(&dialed.endpoint)).await {
                    return Ok(master);
                }
            }
        });
        let driver = &mut dialed.connection.driver;
        let outcome = poll_fn(|cx| match checks.as_mut().poll(cx) {
            Poll::Pending
                if given_up.as_mut().poll(cx).is_ready()
                    || Pin::new(&mut *driver).poll(cx).is_ready() =>
            {
                Poll::Ready(Err(Failure::Outage("the connection was lost".into())))
            }
            outcome => outcome,
        });
        outcome.await.map_err(|failure| self.fail(Some(&link), failure)).ok()
    }

    /// Asks for the count of evictions, or only for a sign of life if that isn't to be had.
    async fn check(&self, commands: &mut MultiplexedConnection, mode: Mode) -> Result<(), Failure> {
        if mode == Mode::Proxy || lock(&self.state).refuses_info {
            return Ok(cmd("PING").exec_async(commands).await?);
        }
        let info = cmd("INFO").arg("stats").query_async::<InfoDict>(commands).await;
        let mut state = lock(&self.state);
        match info.map(|it| it.get("evicted_keys")) {
            // Each refusal would be another entry in the server's ACL log.
            Err(error) if matches!(error.code(), Some("NOPERM" | "ERR")) => {
                state.refuses_info = true
            }
            Err(error) => return Err(error.into()),
            Ok(count) => {
                if std::mem::replace(&mut state.evicted_keys, count)
                    .is_some_and(|before| count > Some(before))
                {
                    state.evicted_at = Some(Instant::now());
                }
            }
        }
        Ok(())
    }
}
