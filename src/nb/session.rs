//! One connection to the northbound database, from dialling to its first error.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use serde::ser::{Serialize, SerializeSeq, Serializer};

use super::schema::Supported;
use super::{DATABASE, Monitor, Replica};
use crate::cni::Cni;
use crate::ovsdb::{
    Connection, Failure, Message, Operation, Progress, Remote, Remotes, SERVER_MONITOR, ServerState, TlsFiles, outcome,
};

const DIAL_TIMEOUT: Duration = Duration::from_secs(3);

/// How to reach the database, and what to ask of it.
#[derive(Clone, Debug)]
pub struct Database {
    pub remotes: Remotes,
    pub tls: Option<TlsFiles>,
    pub probe_after: Duration,
    pub cni: Cni,
    pub switches: bool,
    /// A writer follows the Raft leader, which has applied a commit by the time it replies.
    pub leader_only: bool,
}

pub enum Event {
    Update(Monitor, Bytes),
    Reply(u64, Result<(), Failure>),
}

pub struct Session {
    pub remote: Remote,
    pub progress: Progress,
    connection: Connection,
    server: ServerState,
    leader_only: bool,
}

impl Database {
    /// Loads a replica from the first remote that will serve. The error tells of each.
    pub async fn open(&self, seen: Progress) -> anyhow::Result<(Session, Replica)> {
        let mut errors = Vec::new();
        for remote in self.remotes.iter() {
            match self.open_one(remote, seen).await {
                Ok(opened) => return Ok(opened),
                Err(error) => errors.push(format!("{remote}: {error:#}")),
            }
        }
        bail!("cannot use the northbound database: {}", errors.join("; "))
    }

    async fn open_one(&self, remote: &Remote, mut progress: Progress) -> anyhow::Result<(Session, Replica)> {
        let greet = async {
            let stream = remote
                .dial(self.tls.as_ref())
                .await
                .context("cannot connect (is the server up, and is --nb-db right?)")?;
            let mut connection = Connection::new(stream, self.probe_after);
            let names = connection.call("list_dbs", [(); 0]).await?;
            anyhow::Ok((connection, serde_json::from_slice::<Vec<String>>(&names)?))
        };
        let timeout = DIAL_TIMEOUT.max(self.probe_after);
        let (mut connection, names) =
            tokio::time::timeout(timeout, greet).await.with_context(|| format!("no answer within {timeout:?}"))??;
        ensure!(
            names.iter().any(|name| name == DATABASE),
            "this server has {}, not {DATABASE}; point --nb-db at the northbound database",
            names.iter().filter(|name| *name != "_Server").cloned().collect::<Vec<_>>().join(" and ")
        );
        let server = ServerState::monitor(&mut connection, DATABASE).await?;
        server.check(&mut progress, self.leader_only)?;

        let supported = Supported::check(&connection.call("get_schema", [DATABASE]).await?)?;
        let mut replica = Replica::new(self.cni, supported.tiers);
        for (monitor, request) in
            [(Monitor::Foreign, Supported::foreign_request()), (Monitor::Main, supported.main_request(self.switches))]
        {
            replica.load(monitor, &connection.call("monitor_cond", (DATABASE, monitor.name(), request)).await?)?;
        }
        Ok((Session { remote: remote.clone(), progress, connection, server, leader_only: self.leader_only }, replica))
    }
}

impl Session {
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
                    self.server.check(&mut self.progress, self.leader_only)?;
                }
                Message::Update { monitor, tables } => {
                    let monitor = if monitor == Monitor::Foreign.name() { Monitor::Foreign } else { Monitor::Main };
                    return Ok(Event::Update(monitor, tables));
                }
                Message::Reply { id, result } => {
                    let outcome = outcome(result.as_deref())?;
                    // A Raft leader that steps down cannot say whether its last entries will commit.
                    if let Err(failure) = &outcome
                        && failure.reason.contains("cluster error")
                    {
                        bail!("the outcome of a transaction is unknown: {}", failure.reason);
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
