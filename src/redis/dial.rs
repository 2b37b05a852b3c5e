//! Finding a server on which decisions work, and telling a mistake in the settings from an outage.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ::redis::{Value, cmd, from_redis_value, from_redis_value_ref};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::endpoint::{Address, Connection, Endpoint, Transport};
use super::failure::Failure;
use super::script::{self, Request};

/// For connecting and the first calls, however short the deadline of a decision is.
pub(super) const CONNECT_WITHIN: Duration = Duration::from_secs(2);
/// So that a silent Sentinel leaves time for the next.
const SENTINEL_WITHIN: Duration = Duration::from_millis(700);

/// What the URLs stand for.
#[derive(Clone)]
pub(super) enum Topology {
    Server,
    Cluster,
    /// With the name of the master.
    Sentinel(String),
}

/// What a server says that it is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Standalone,
    Cluster,
    Sentinel,
    /// It doesn't say. Each key may be on a server of its own.
    Proxy,
}

pub(super) struct Dialer {
    pub(super) topology: Topology,
    pub(super) seeds: Vec<Endpoint>,
    /// What the servers that the seeds name have in common.
    pub(super) template: Endpoint,
    pub(super) transport: Transport,
    pub(super) prefix: String,
}

/// A connection on which decisions work.
pub(super) struct Dialed {
    pub(super) connection: Connection,
    pub(super) endpoint: Endpoint,
    pub(super) mode: Mode,
}

pub(super) async fn in_time<T>(
    span: Duration,
    attempt: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    timeout(span, attempt).await.unwrap_or_else(|_| Err(Failure::silence()))
}

pub(super) fn wrong_connector(mode: Mode) -> Failure {
    Failure::mistake(
        "Redis URL",
        match mode {
            Mode::Cluster => "given to `Connector::cluster`, as it is a cluster's node",
            Mode::Sentinel => "given to `Connector::sentinel`, as it is a Sentinel",
            _ => "given to `Connector::server`, as it is a single server",
        },
    )
}

impl Dialer {
    pub(super) fn is_cluster(&self) -> bool {
        matches!(self.topology, Topology::Cluster)
    }

    /// To a cluster's node at `address`, or to the one master.
    pub(super) async fn dial(&self, address: Option<Address>) -> Result<Dialed, Failure> {
        match (&self.topology, address) {
            (Topology::Sentinel(_), _) => {
                self.other_master(None).await?.ok_or_else(Failure::silence)
            }
            (_, address) => {
                self.check(address.map_or_else(|| self.template.clone(), |it| self.template.at(it)))
                    .await
            }
        }
    }

    /// The first master that a Sentinel names and that confirms its role. `None` if that is the
    /// `current` one, or there are no Sentinels.
    pub(super) async fn other_master(
        &self,
        current: Option<&Endpoint>,
    ) -> Result<Option<Dialed>, Failure> {
        let Topology::Sentinel(name) = &self.topology else { return Ok(None) };
        let (mut failure, mut tried) = (Failure::silence(), Vec::new());
        for sentinel in &self.seeds {
            let attempt = match in_time(SENTINEL_WITHIN, self.ask_sentinel(sentinel, name)).await {
                Ok(master) if current.is_some_and(|it| it.address == master.address) => {
                    return Ok(None);
                }
                Ok(master) if tried.contains(&master.address) => continue,
                Ok(master) => {
                    tried.push(master.address.clone());
                    self.check(master).await
                }
                Err(this) => Err(this),
            };
            match attempt {
                Ok(dialed) => return Ok(Some(dialed)),
                Err(this) => failure = failure.or_worse(this),
            }
        }
        Err(failure)
    }

    /// The mistake, if a server that the URLs name or lead to has the other scheme.
    pub(super) async fn wrong_scheme(self: &Arc<Self>) -> Option<Failure> {
        let ask = |(seed, is_for_master): (&Endpoint, bool)| {
            let (this, seed) = (Arc::clone(self), seed.clone());
            timeout(SENTINEL_WITHIN, async move {
                let endpoint = match &this.topology {
                    _ if !is_for_master => seed,
                    Topology::Sentinel(name) => this.ask_sentinel(&seed, name).await.ok()?,
                    _ => return None,
                };
                this.transport.wrong_scheme(&endpoint).await
            })
        };
        let questions = self.seeds.iter().flat_map(|it| [(it, false), (it, true)]).map(ask);
        let mut answers = JoinSet::from_iter(questions);
        loop {
            if let Ok(Ok(Some(mistake))) = answers.join_next().await? {
                return Some(mistake);
            }
        }
    }

    async fn ask_sentinel(&self, sentinel: &Endpoint, name: &str) -> Result<Endpoint, Failure> {
        let mut connection = self.transport.open(sentinel, true).await?;
        let mut query = cmd("SENTINEL");
        match query
            .arg("get-master-addr-by-name")
            .arg(name)
            .query_async(&mut connection.commands)
            .await
        {
            Ok(Some(master)) => Ok(self.template.at(master)),
            Ok(None) => Err(Failure::mistake("master name", "one that the Sentinels watch")),
            Err(error) if error.code() == Some("ERR") => {
                Err(wrong_connector(hello(&mut connection).await.0))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// The first slot of each range of a cluster, and its master.
    pub(super) async fn slots(
        &self,
        endpoint: &Endpoint,
    ) -> Result<Vec<(usize, Address)>, Failure> {
        let mut connection = self.transport.open(endpoint, false).await?;
        let ranges: Vec<Vec<Value>> =
            match cmd("CLUSTER").arg("SLOTS").query_async(&mut connection.commands).await {
                Err(error) if error.code() == Some("ERR") => {
                    return Err(wrong_connector(hello(&mut connection).await.0));
                }
                ranges => ranges?,
            };
        let parse = |range: Vec<Value>| {
            let master: Vec<Value> = from_redis_value(range.get(2)?.clone()).ok()?;
            // A node that doesn't know its own name leaves it out.
            let host =
                from_redis_value_ref(master.first()?).ok().filter(|it: &String| !it.is_empty());
            let address = (
                host.unwrap_or(endpoint.host().into()),
                from_redis_value_ref(master.get(1)?).ok()?,
            );
            Some((from_redis_value_ref(&range[0]).ok()?, address))
        };
        Ok(ranges.into_iter().filter_map(parse).collect())
    }

    async fn check(&self, endpoint: Endpoint) -> Result<Dialed, Failure> {
        // On a connection of its own, as a proxy may close one on a command that it doesn't know.
        let greet = async { Ok(hello(&mut self.transport.open(&endpoint, false).await?).await) };
        let (mode, is_replica) = in_time(CONNECT_WITHIN, greet).await?;
        let attempt = async {
            match (&self.topology, mode) {
                (Topology::Server, _) if is_replica => return Err(read_only()),
                // Under Sentinel or in a cluster, it is a failover that will pass.
                _ if is_replica => {
                    return Err(Failure::Outage("the server is not a master".into()));
                }
                (_, Mode::Sentinel) => return Err(wrong_connector(mode)),
                (Topology::Server, Mode::Cluster) => {
                    // One endpoint that has all slots needs no routing.
                    let ranges = self.slots(&endpoint).await;
                    if ranges.as_ref().is_ok_and(Vec::is_empty) {
                        return Err(wrong_connector(mode));
                    }
                    let ranges = ranges.unwrap_or_default();
                    if ranges.iter().any(|it| it.1 != ranges[0].1) {
                        return Err(wrong_connector(mode));
                    }
                }
                _ => {}
            }
            let mut connection = self.transport.open(&endpoint, false).await?;
            self.probe(&mut connection, mode).await.map(|()| connection)
        };
        Ok(Dialed { connection: in_time(CONNECT_WITHIN, attempt).await?, endpoint, mode })
    }

    /// Runs the script's commands on the key of no limit, which also loads it.
    async fn probe(&self, connection: &mut Connection, mode: Mode) -> Result<(), Failure> {
        let mut keys = vec![format!("{}:probe", self.prefix)];
        let mut is_loaded = false;
        loop {
            let command =
                script::command(&keys, &[Request::Probe.pack(&Default::default(), 0)], is_loaded);
            let Err(error) = command.exec_async(&mut connection.commands).await else {
                if std::mem::replace(&mut is_loaded, true) {
                    return Ok(());
                }
                continue;
            };
            match (error.code(), &self.topology) {
                // The user may have only its limits' keys, and in a cluster this one may be elsewhere.
                // The script's own refusals have the name of a command.
                (Some("NOPERM"), _) if matches!(error.detail(), Some("TIME" | "GET" | "SET")) => {
                    return Err(error.into());
                }
                (Some("NOPERM"), _) | (Some("MOVED" | "ASK"), Topology::Cluster)
                    if keys.pop().is_some() => {}
                (Some("MOVED"), _) => return Err(wrong_connector(Mode::Cluster)),
                (Some("READONLY"), Topology::Server) => return Err(read_only()),
                // It knows scripts, as it has objected to the key, but runs none without one.
                (Some("ERR"), _) if keys.is_empty() => return Ok(()),
                (Some("ERR"), _) if self.answers_get(connection, &keys).await => {
                    return Err(Failure::mistake(
                        "Redis server",
                        "one that runs scripts, with EVAL and EVALSHA",
                    ));
                }
                // The servers of other keys may be up.
                (Some("ERR"), _) if mode == Mode::Proxy => return Ok(()),
                _ => return Err(error.into()),
            }
        }
    }

    /// A proxy answers `ERR` to everything while the server behind it is down.
    async fn answers_get(&self, connection: &mut Connection, keys: &[String]) -> bool {
        cmd("GET").arg(keys).exec_async(&mut connection.commands).await.is_ok()
    }
}

fn read_only() -> Failure {
    Failure::mistake("Redis URL", "that of a master, and not of a read-only replica")
}

/// Its mode, and whether it is a replica.
async fn hello(connection: &mut Connection) -> (Mode, bool) {
    let fields: HashMap<String, Value> =
        cmd("HELLO").query_async(&mut connection.commands).await.unwrap_or_default();
    let field = |name| fields.get(name).and_then(|it| from_redis_value_ref::<String>(it).ok());
    let mode = match field("mode").as_deref() {
        Some("standalone") => Mode::Standalone,
        Some("cluster") => Mode::Cluster,
        Some("sentinel") => Mode::Sentinel,
        _ => Mode::Proxy,
    };
    (mode, field("role").is_some_and(|role| role != "master" && role != "primary"))
}
