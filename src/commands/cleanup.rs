//! `ovn-netpol cleanup`

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{anyhow, bail};
use clap::{Args, ValueEnum};
use engine::northbound::{Owner, Transaction};
use model::cni::CniName;
use model::kinds;
use model::objects::{Id, Name};
use serde::Serialize;
use tokio::time::timeout;

use super::live::DATABASE;
use super::options::{ClusterOptions, DatabaseOptions, object_name, one_of};
use super::output::{Output, plain, warn};
use super::progress::Progress;
use crate::clients::kubernetes::uninstall::{describe_opening, namespaces_with_extended_policies};
use crate::clients::kubernetes::{Source, delete_lease, withdraw_statuses};
use crate::clients::northbound::{Database, Event, History};

const API_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Args)]
#[command(after_help = "Stop the controller first, or it will put the rows back. Afterwards no policy is enforced.

Examples:
  ovn-netpol cleanup --dry-run
  ovn-netpol cleanup --nb-db tcp:10.0.0.1:6641 --remove rows,statuses,lease")]
pub struct Cleanup {
    /// What to remove
    #[arg(long, value_enum, value_name = "PARTS", value_delimiter = ',', default_value = "rows")]
    remove: Vec<Removable>,
    /// List what would be removed, and leave it
    #[arg(long)]
    dry_run: bool,
    /// Remove the rows although that leaves namespaces with ExtendedNetworkPolicies open
    #[arg(long)]
    force: bool,
    /// Has no effect, since the rows of either profile are removed; accepted so that you can pass the flags of `run`
    #[arg(long, value_parser = one_of::<CniName>(), default_value_t)]
    cni: CniName,
    /// The Lease's name
    #[arg(long, value_name = "NAME", default_value = "ovn-netpol", value_parser = object_name)]
    lease_name: String,
    /// The Lease's namespace [default: the pod's, or the kubeconfig context's]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    lease_namespace: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    cluster: ClusterOptions,
    #[command(flatten)]
    database: DatabaseOptions,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Removable {
    /// Our rows in the northbound database
    Rows,
    /// Our conditions in the status of policies
    Statuses,
    /// The Lease of the leader election
    Lease,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct CleanupReport {
    dry_run: bool,
    rows: Vec<RemovedRow>,
    /// The policies that had conditions of ours.
    statuses: Vec<Id>,
    lease: Option<String>,
}

#[derive(Serialize)]
struct RemovedRow {
    table: &'static str,
    name: Name,
}

impl Cleanup {
    pub async fn execute(self) -> anyhow::Result<()> {
        let mut answer = CleanupReport { dry_run: self.dry_run, ..CleanupReport::default() };
        if self.remove.contains(&Removable::Rows) && !self.force {
            self.refuse_to_open(self.namespaces_of_api_server().await)?;
        }
        // The statuses go first, so that a failure cannot leave a policy that has no rows and says `Enforced`.
        if self.remove.contains(&Removable::Statuses) {
            let kinds: Vec<_> = kinds::all().filter(|it| it.has_status()).map(|it| it.kind).collect();
            for source in Source::each(&self.cluster.client().await?, &kinds, &self.cni.bare()) {
                answer.statuses.extend(withdraw_statuses(&source, |_| true, self.dry_run).await?);
            }
        }
        if self.remove.contains(&Removable::Lease) {
            let (client, namespace) = (self.cluster.client().await?, self.lease_namespace.as_deref());
            answer.lease = delete_lease(client, namespace, &self.lease_name, self.dry_run).await?;
        }
        if self.remove.contains(&Removable::Rows) {
            answer.rows = self.remove_rows().await?;
        }
        self.output.show(&answer, |out| answer.write(&self.remove, out))
    }

    /// The rows can be removed without an API server. They then tell of each such policy that has a rule.
    async fn namespaces_of_api_server(&self) -> BTreeSet<Name> {
        let Ok(client) = self.cluster.client().await else { return BTreeSet::new() };
        let listed = timeout(API_PATIENCE, namespaces_with_extended_policies(&client)).await;
        listed.map_err(anyhow::Error::new).flatten().unwrap_or_else(|error| {
            warn([format!("Only the rows can tell whether there are ExtendedNetworkPolicies: {error:#}")]);
            BTreeSet::new()
        })
    }

    fn refuse_to_open(&self, namespaces: BTreeSet<Name>) -> anyhow::Result<()> {
        match describe_opening(&namespaces, "add --force").filter(|_| !self.force) {
            Some(refusal) if !self.dry_run => bail!("no row was removed: {refusal}"),
            refusal => warn(refusal),
        }
        Ok(())
    }

    /// One transaction, so that no pod is ever left with a deny and without its allows.
    async fn remove_rows(&self) -> anyhow::Result<Vec<RemovedRow>> {
        let database = Database { switches: false, writes: !self.dry_run, ..self.database.database(self.cni.bare())? };
        let (mut session, replica) =
            Progress::start().wait_for(DATABASE, database.open(&mut History::default())).await?;
        let kinds = [kinds::known::EXTENDED_NETWORK_POLICY];
        let owners = replica.rows().filter_map(|(_, row)| Owner::of(&row.external_ids)?.id(&kinds));
        self.refuse_to_open(owners.map(|owner| owner.namespace).collect())?;
        let Transaction { operations, rows } = Transaction::cleanup(&replica);
        if !self.dry_run && !rows.is_empty() {
            session.transact(1, &operations)?;
            loop {
                if let Event::Reply(_, outcome) = session.recv().await? {
                    break outcome.map_err(|failure| anyhow!("no row was removed: {}", failure.reason))?;
                }
            }
        }
        let kept = replica.rows().count() - rows.len();
        warn(Vec::from_iter((kept > 0).then(|| {
            format!("{kept} of our rows stay, since ACLs on another owner's port group or switch name them")
        })));
        Ok(rows.into_iter().map(|id| RemovedRow { table: id.table.as_str(), name: id.name }).collect())
    }
}

impl CleanupReport {
    fn write(&self, parts: &[Removable], out: &mut dyn Write) -> io::Result<()> {
        let removed = if self.dry_run { "Would remove" } else { "Removed" };
        self.rows.iter().try_for_each(|RemovedRow { table, name }| writeln!(out, "{table} {}", plain(name)))?;
        parts.iter().try_for_each(|part| match (part, &self.lease) {
            (Removable::Rows, _) => writeln!(out, "{removed} {} rows, with their ACLs.", self.rows.len()),
            (Removable::Statuses, _) => {
                writeln!(out, "{removed} our conditions from {} policies.", self.statuses.len())
            }
            (Removable::Lease, Some(lease)) => writeln!(out, "{removed} the Lease {lease}."),
            (Removable::Lease, None) => {
                writeln!(out, "There is no such Lease. If it is elsewhere, give --lease-namespace or --lease-name.")
            }
        })
    }
}
