//! What the `_Server` database says of the server's place in a Raft cluster.

use anyhow::{bail, ensure};
use engine::ovsdb::{Columns, for_each_row};
use serde_json::json;
use uuid::Uuid;

use super::RpcConnection;

pub const SERVER_MONITOR: &str = "server";

/// The newest log index seen, and of which cluster.
#[derive(Clone, Copy, Debug, Default)]
pub struct ServerProgress {
    cluster: Option<Uuid>,
    index: u64,
}

#[derive(Debug, Default)]
pub struct ServerState {
    clustered: bool,
    connected: bool,
    leader: bool,
    progress: ServerProgress,
}

impl ServerState {
    pub async fn monitor(connection: &mut RpcConnection, database: &str) -> anyhow::Result<Self> {
        let request = json!({"Database": [{
            "columns": ["model", "connected", "leader", "cid", "index"],
            "where": [["name", "==", database]],
        }]});
        let mut state = Self::default();
        state.update(&connection.call("monitor_cond", ("_Server", SERVER_MONITOR, request)).await?)?;
        Ok(state)
    }

    pub fn update(&mut self, tables: &[u8]) -> serde_json::Result<()> {
        for_each_row(tables, |_, _, update| {
            let Some(Columns(columns)) = update.columns() else {
                return self.connected = false;
            };
            for (column, datum) in columns {
                match column.as_str() {
                    "model" => self.clustered = datum.text() == "clustered",
                    "connected" => self.connected = datum.boolean(),
                    "leader" => self.leader = datum.boolean(),
                    "cid" => self.progress.cluster = datum.uuids().next(),
                    "index" => self.progress.index = datum.integer(),
                    _ => {}
                }
            }
        })
    }

    /// Refuses a member of another Raft cluster than the one that the remotes name.
    pub fn check_cluster(&self, wanted: Option<Uuid>) -> anyhow::Result<()> {
        match (wanted, self.progress.cluster) {
            (Some(wanted), Some(found)) if wanted != found => {
                bail!("the server is in cluster {found}, not cid:{wanted}")
            }
            _ => Ok(()),
        }
    }

    /// Refuses a server whose data may be old, and advances `seen` otherwise.
    pub fn check(&self, seen: &mut ServerProgress, leader_only: bool) -> anyhow::Result<()> {
        ensure!(self.connected, "the server is cut off from its cluster");
        if !self.clustered {
            return Ok(());
        }
        ensure!(self.leader || !leader_only, "the server is not its cluster's leader; list every member's address");
        if self.progress.cluster == seen.cluster && self.progress.index < seen.index {
            bail!(
                "the server is at log index {}, behind the {} already seen; \
                 if the database was restored from a backup, restart ovn-netpol to accept it",
                self.progress.index,
                seen.index
            );
        }
        *seen = self.progress;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn leader(cluster: u128, index: u64) -> ServerState {
        ServerState {
            clustered: true,
            connected: true,
            leader: true,
            progress: ServerProgress { cluster: Some(Uuid::from_u128(cluster)), index },
        }
    }

    #[test]
    fn a_server_behind_what_was_seen_is_refused_unless_its_cluster_is_new() {
        let mut seen = ServerProgress::default();
        leader(1, 9).check(&mut seen, true).unwrap();
        let refusal = leader(1, 8).check(&mut seen, true).unwrap_err().to_string();
        assert!(refusal.ends_with("restored from a backup, restart ovn-netpol to accept it"), "{refusal}");
        leader(2, 1).check(&mut seen, true).unwrap();
    }
}
