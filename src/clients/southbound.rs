//! Reads the southbound database, which tells what each node has installed. Nothing is ever written there.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use engine::ovsdb::{Datum, outcome};
use model::objects::Name;
use serde::Deserialize;
use serde_json::json;

use super::ovsdb::{Remote, Remotes, RpcConnection, ServerProgress, ServerState, TlsFiles};

pub const DATABASE: &str = "OVN_Southbound";
const DIAL_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Southbound {
    pub remotes: Remotes,
    pub tls: Option<TlsFiles>,
    pub probe_after: Duration,
}

/// One `ovn-controller`.
pub struct Chassis {
    pub hostname: Name,
    /// The last `nb_cfg` whose flows it has installed.
    pub installed: i64,
}

#[derive(Deserialize)]
struct Selected {
    rows: Vec<BTreeMap<Name, Datum>>,
}

impl Southbound {
    /// To the first server that is in touch with its cluster.
    pub async fn connect(&self) -> anyhow::Result<RpcConnection> {
        let mut errors = Vec::new();
        for remote in self.remotes.iter() {
            match tokio::time::timeout(DIAL_TIMEOUT, self.greet(remote)).await {
                Ok(Ok(connection)) => return Ok(connection),
                Ok(Err(error)) => errors.push(format!("{remote}: {error:#}")),
                Err(_) => errors.push(format!("{remote}: no answer within {DIAL_TIMEOUT:?}")),
            }
        }
        bail!("cannot use the southbound database (is --sb-db right?): {}", errors.join("; "))
    }

    async fn greet(&self, remote: &Remote) -> anyhow::Result<RpcConnection> {
        let mut connection = RpcConnection::new(remote.dial(self.tls.as_ref()).await?, self.probe_after);
        let names: Vec<String> = serde_json::from_slice(&connection.call("list_dbs", [(); 0]).await?)?;
        names.iter().find(|name| *name == DATABASE).context("this server has another database")?;
        ServerState::monitor(&mut connection, DATABASE).await?.check(&mut ServerProgress::default(), false)?;
        Ok(connection)
    }

    /// Those that get their flows from this database. A chassis of another zone has no private row.
    pub async fn chassis(&self) -> anyhow::Result<Vec<Chassis>> {
        let select = |table, column| json!({"op": "select", "table": table, "where": [], "columns": ["name", column]});
        let params = (DATABASE, select("Chassis", "hostname"), select("Chassis_Private", "nb_cfg"));
        let results = self.connect().await?.call("transact", params).await?;
        outcome(Ok(&results))?.map_err(|failure| anyhow!("cannot read the chassis: {}", failure.reason))?;
        let [hostnames, mut installed] = serde_json::from_slice::<[Selected; 2]>(&results)?.map(|selected| {
            let by_name = |mut row: BTreeMap<Name, Datum>| Some((row.remove("name")?.text(), row.pop_first()?.1));
            selected.rows.into_iter().filter_map(by_name).collect::<BTreeMap<_, _>>()
        });
        let chassis = |(name, hostname): (Name, Datum)| {
            Some(Chassis { hostname: hostname.text(), installed: installed.remove(&name)?.integer() })
        };
        Ok(hostnames.into_iter().filter_map(chassis).collect())
    }
}
