//! One connection to the northbound database, from dialling to its first error.

use std::sync::Arc;
use std::time::Duration;

use analysis::connections::AclTables;
use anyhow::{Context, anyhow, bail, ensure};
use bytes::Bytes;
use engine::northbound::{DATABASE, Monitor, Replica, Supported};
use engine::ovsdb::{Failure, Operation, outcome};
use futures::stream::{FuturesUnordered, StreamExt};
use model::cni::{Answers, Cni, RowQuery, SAMPLED_ACLS};
use serde::ser::{Serialize, SerializeSeq, Serializer};
use serde_json::json;
use tokio::time::timeout;
use uuid::Uuid;

use super::survey;
use crate::clients::ovsdb::{
    Message, Remote, Remotes, RpcConnection, SERVER_MONITOR, ServerProgress, ServerState, TlsFiles,
};

const SCHEMA: &str = include_str!("../../../schema/northbound.ovsschema");
const DIAL_TIMEOUT: Duration = Duration::from_secs(3);
const HEAD_START: Duration = Duration::from_secs(1);
/// Each controller asks for this OVSDB lock, which the server frees when a connection ends. It guards nothing.
const PRESENCE_LOCK: &str = "ovn_netpol";
const READ_ONLY: &str = "the server refuses writes, as the backup of a pair does; list the active server in --nb-db";

/// How to reach the database, and what to ask of it.
#[derive(Clone, Debug)]
pub struct Database {
    pub remotes: Remotes,
    pub tls: Option<TlsFiles>,
    pub probe_after: Duration,
    pub cni: Arc<dyn Cni>,
    pub switches: bool,
    /// A writer needs a server that takes writes, and of a Raft cluster the leader,
    /// which has applied a commit by the time it replies.
    pub writes: bool,
}

pub enum Event {
    Update(Monitor, Bytes),
    Reply(u64, Result<(), Failure>),
}

pub struct Session {
    pub remote: Remote,
    progress: ServerProgress,
    connection: RpcConnection,
    server: ServerState,
    writes: bool,
}

/// What earlier sessions have taught.
#[derive(Default)]
pub struct History {
    progress: ServerProgress,
    /// The index of the remote to try first: the one after the last that was used.
    next_remote: usize,
}

/// A server that has answered and is fit for use.
struct Greeted {
    session: Session,
    supported: Supported,
}

impl Database {
    pub async fn open(&self, history: &mut History) -> anyhow::Result<(Session, Replica)> {
        self.with_first_server(history, async |greeted| self.load(greeted).await).await
    }

    /// A connection for a reader with monitors of its own.
    pub async fn connect(&self) -> anyhow::Result<RpcConnection> {
        self.with_first_server(&mut History::default(), async |greeted: Greeted| Ok(greeted.session.connection)).await
    }

    /// Selects other owners' rows, in a session of its own.
    pub async fn answer(&self, queries: &[RowQuery]) -> anyhow::Result<Answers> {
        let reader = Self { writes: false, ..self.clone() };
        let ask = async |Greeted { mut session, supported }| {
            let queries = queries.iter().filter(|query| supported.samples || query.name != SAMPLED_ACLS);
            survey::answer(&mut session.connection, &Vec::from_iter(queries)).await
        };
        reader.with_first_server(&mut History::default(), ask).await
    }

    /// Reads every owner's ACLs and what they name, in a session of its own.
    pub async fn acl_tables(&self) -> anyhow::Result<AclTables> {
        let read = async |mut greeted: Greeted| survey::acl_tables(&mut greeted.session.connection).await;
        self.with_first_server(&mut History::default(), read).await
    }

    /// Whether a controller has called `request_presence_lock`. A lock is one server's, so this asks the server that takes writes.
    pub async fn has_controller(&self) -> anyhow::Result<bool> {
        let writer = Self { writes: true, ..self.clone() };
        let is_held = async |mut greeted: Greeted| {
            let reply = greeted.session.connection.call("lock", [PRESENCE_LOCK]).await?;
            Ok(serde_json::from_slice::<serde_json::Value>(&reply)?["locked"] == false)
        };
        writer.with_first_server(&mut History::default(), is_held).await
    }

    /// Does a task with the first remote that will serve. The error tells of each.
    ///
    /// A server that is frozen accepts connections and then says nothing, so the
    /// next remote is tried beside any that has not answered within a second.
    async fn with_first_server<T>(
        &self,
        history: &mut History,
        task: impl AsyncFn(Greeted) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let (count, seen) = (self.remotes.iter().len(), history.progress);
        let mut untried = self.remotes.iter().enumerate().cycle().skip(history.next_remote).take(count);
        let (mut greetings, mut errors) = (FuturesUnordered::new(), Vec::new());
        while errors.len() < count {
            greetings
                .extend(untried.next().map(async |(index, remote)| (index, remote, self.greet(remote, seen).await)));
            let Ok(Some((index, remote, greeted))) = timeout(HEAD_START, greetings.next()).await else { continue };
            match async { task(greeted?).await }.await {
                Ok(done) => {
                    history.next_remote = (index + 1) % count;
                    return Ok(done);
                }
                Err(error) => errors.push((index, format!("{remote}: {error:#}"))),
            }
        }
        errors.sort();
        let errors: Vec<_> = errors.into_iter().map(|(_, error)| error).collect();
        bail!("cannot use the northbound database: {}", errors.join("; "))
    }

    async fn greet(&self, remote: &Remote, mut progress: ServerProgress) -> anyhow::Result<Greeted> {
        let dial = async {
            let stream = remote
                .dial(self.tls.as_ref())
                .await
                .context("cannot connect (is the server up, and is --nb-db right?)")?;
            let mut connection = RpcConnection::new(stream, self.probe_after);
            let names = connection.call("list_dbs", [(); 0]).await?;
            anyhow::Ok((connection, serde_json::from_slice::<Vec<String>>(&names)?))
        };
        let patience = DIAL_TIMEOUT.max(self.probe_after);
        let (mut connection, names) =
            timeout(patience, dial).await.with_context(|| format!("no answer within {patience:?}"))??;
        ensure!(
            names.iter().any(|name| name == DATABASE),
            "this server has {}, not {DATABASE}; point --nb-db at the northbound database",
            names.iter().filter(|name| *name != "_Server").cloned().collect::<Vec<_>>().join(" and ")
        );
        let server = ServerState::monitor(&mut connection, DATABASE).await?;
        server.check_cluster(self.remotes.cluster)?;
        server.check(&mut progress, self.writes)?;
        let supported = Supported::check(SCHEMA, &connection.call("get_schema", [DATABASE]).await?)?;
        if self.writes {
            try_writing(&mut connection).await?;
        }
        let session = Session { remote: remote.clone(), progress, connection, server, writes: self.writes };
        Ok(Greeted { session, supported })
    }

    async fn load(&self, Greeted { mut session, supported }: Greeted) -> anyhow::Result<(Session, Replica)> {
        let mut replica = Replica::new(self.cni.clone(), supported.tiers);
        let (connection, main) = (&mut session.connection, Monitor::Main.name());
        let (groups, rest) = supported.main_request_in_steps(self.switches, self.cni.profile().has_vpcs);
        let markers = Supported::markers_request(self.cni.profile().markers);
        let requests =
            [(Monitor::Foreign, Supported::foreign_request()), (Monitor::Markers, markers), (Monitor::Main, groups)];
        for (monitor, request) in requests {
            let rows = connection.call("monitor_cond", (DATABASE, monitor.name(), request)).await?;
            replica.load(monitor, &rows)?;
        }
        // The rows that a change of conditions adds come as an update, before its reply.
        connection.call("monitor_cond_change", (main, main, rest)).await?;
        for rows in connection.take_updates(main) {
            replica.load(Monitor::Main, &rows)?;
        }
        Ok((session, replica))
    }
}

/// Deletes a row that cannot exist, which a read-only server refuses all the same.
async fn try_writing(connection: &mut RpcConnection) -> anyhow::Result<()> {
    let delete = json!({"op": "delete", "table": "Address_Set", "where": [["_uuid", "==", ["uuid", Uuid::nil()]]]});
    let results = connection.call("transact", (DATABASE, delete)).await?;
    outcome(Ok(&results))?.map_err(|failure| anyhow!("{READ_ONLY}: {}", failure.reason))
}

impl Session {
    pub fn close(self, history: &mut History) {
        history.progress = self.progress;
    }

    /// Lets the commands see that a controller is connected, for as long as this session lasts.
    pub async fn request_presence_lock(&mut self) -> anyhow::Result<()> {
        self.connection.call("lock", [PRESENCE_LOCK]).await.map(drop)
    }

    /// Its reply comes after the updates that show its effect.
    pub fn transact(&mut self, id: u64, operations: &[Operation]) -> anyhow::Result<()> {
        self.connection.send(id, "transact", Params(operations))
    }

    /// Loses nothing if it is cancelled.
    pub async fn recv(&mut self) -> anyhow::Result<Event> {
        loop {
            match self.connection.recv().await? {
                Message::Update { monitor, tables } if monitor == SERVER_MONITOR => {
                    self.server.update(&tables)?;
                    self.server.check(&mut self.progress, self.writes)?;
                }
                Message::Update { monitor, tables } => return Ok(Event::Update(Monitor::named(&monitor), tables)),
                Message::Reply { id, result } => {
                    let outcome = outcome(result.as_deref())?;
                    if let Err(Failure { reason, .. }) = &outcome {
                        // A Raft leader that steps down cannot say whether its last entries will commit.
                        ensure!(!reason.contains("cluster error"), "the outcome of a transaction is unknown: {reason}");
                        ensure!(!reason.starts_with("not allowed"), "{READ_ONLY}: {reason}");
                    }
                    return Ok(Event::Reply(id, outcome));
                }
            }
        }
    }
}

struct Params<'a>(&'a [Operation]);

impl Serialize for Params<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut seq = serializer.serialize_seq(None)?;
        seq.serialize_element(DATABASE)?;
        self.0.iter().try_for_each(|operation| seq.serialize_element(operation))?;
        seq.end()
    }
}
