//! Reads a live cluster: the API server, and perhaps the database.

use std::collections::BTreeSet;

use clap::Args;
use engine::index::Settings;
use engine::northbound::Replica;
use model::kinds::{self, STAGED_NETWORK_POLICY};
use model::objects::{Cluster, Id, Kind, Object};

use super::names::NameFacts;
use super::options::{ClusterOptions, DatabaseOptions};
use super::progress::Progress;
use super::row_options::RowOptions;
use super::source::{Snapshot, Visibility, kinds_to_read, left_to_cni};
use crate::clients::kubernetes::{Source, retry_while_busy};
use crate::clients::northbound::History;

pub const DATABASE: &str = "the northbound database";

#[derive(Args)]
pub struct LiveOptions {
    #[command(flatten)]
    cluster: ClusterOptions,
    /// Do not take the flags that are not given from the running controller
    #[arg(long, help_heading = "Cluster")]
    pub no_inherit: bool,
    /// The controller's `--enforce`, for a command that does not inherit it
    #[arg(long, hide = true, value_delimiter = ',', value_parser = kinds::find_policy_kind)]
    pub controller_enforces: Option<Vec<Kind>>,
    #[command(flatten)]
    pub database: DatabaseOptions,
    #[command(flatten)]
    pub rows: RowOptions,
}

impl LiveOptions {
    pub async fn client(&self) -> anyhow::Result<kube::Client> {
        self.cluster.client().await
    }

    /// That of the kubeconfig's context.
    pub async fn default_namespace(&self) -> anyhow::Result<String> {
        Ok(self.client().await?.default_namespace().to_owned())
    }

    /// Reads the database too, if one is given.
    pub async fn snapshot(&self) -> anyhow::Result<Snapshot> {
        let settings = self.rows.settings();
        let (sources, progress) = (self.sources(&settings).await?, Progress::start());
        let replica = async {
            if !self.database.is_given() {
                return Ok(None);
            }
            let database = self.database.database(settings.cni.clone())?;
            anyhow::Ok(Some(progress.wait_for(DATABASE, database.open(&mut History::default())).await?.1))
        };
        let lists = sources
            .iter()
            .map(|source| progress.wait_for(source.descriptor.plural, list(source, &settings, &progress)));
        let (lists, replica) = futures::try_join!(futures::future::try_join_all(lists), replica)?;
        let (mut cluster, mut notes, mut staged_error) = (Cluster::default(), Vec::new(), None);
        let mut visibility = Visibility::default();
        for (kind, list) in sources.iter().map(|source| source.descriptor.kind).zip(lists) {
            match list {
                List::Read(objects) => cluster.extend(objects),
                List::LeftOut(note) | List::Forbidden(note) if kind == STAGED_NETWORK_POLICY.kind => {
                    staged_error = Some(note);
                }
                List::LeftOut(note) => notes.push(note),
                List::Forbidden(note) => {
                    notes.push(note);
                    visibility.unseen_kinds.push(kind);
                }
            }
        }
        notes.extend(self.notes_on_policies_of_cni(&cluster));
        cluster.extend(replica.iter().flat_map(|replica| replica.topology.objects()));
        let facts = replica.as_ref().map(Replica::facts).cloned().unwrap_or_default();
        let names = NameFacts::read(self, &cluster).await?;
        names.add_answers(&mut cluster, replica.as_ref());
        Ok(Snapshot { cluster, settings, facts, replica, notes, staged_error, names, visibility })
    }

    /// The kinds of policy in the cluster that the controller does not enforce.
    pub fn kinds_of_cni(&self, cluster: &Cluster) -> Vec<Kind> {
        let kinds: BTreeSet<_> = cluster.policies().filter(|(_, it)| !it.is_staged()).map(|(id, _)| id.kind).collect();
        let is_left = |kind: &Kind| self.controller_enforces.as_ref().is_some_and(|enforced| !enforced.contains(kind));
        kinds.into_iter().filter(is_left).collect()
    }

    pub fn notes_on_policies_of_cni(&self, cluster: &Cluster) -> Vec<String> {
        let note =
            |kind| format!("The controller leaves {kind} to the CNI. This answer assumes that the CNI enforces it.");
        self.kinds_of_cni(cluster).into_iter().map(note).collect()
    }

    /// The policies that are left to the CNI are listed too, in order to say so.
    async fn sources(&self, settings: &Settings) -> anyhow::Result<Vec<Source>> {
        let is_listed = |kind: &Kind| kind.is_policy() || kinds_to_read(settings).contains(kind);
        let listed: Vec<_> = kinds::all().map(|descriptor| descriptor.kind).filter(is_listed).collect();
        Ok(Source::each(&self.client().await?, &listed, &settings.cni))
    }
}

/// A kind that the answer does without comes with a note that says so.
enum List {
    Read(Vec<(Id, Object)>),
    LeftOut(String),
    Forbidden(String),
}

async fn list(source: &Source, settings: &Settings, progress: &Progress) -> anyhow::Result<List> {
    let kind = source.descriptor.kind;
    let is_left_out = kind.is_policy() && !kinds_to_read(settings).contains(&kind);
    match retry_while_busy(|| source.list_and_count(|| progress.count_object())).await {
        Ok(list) if list.objects.is_empty() || !is_left_out => Ok(List::Read(list.objects)),
        Ok(_) => Ok(List::LeftOut(left_to_cni(kind))),
        Err(_) if is_left_out => {
            Ok(List::LeftOut(format!("{kind} is left to the CNI and cannot be listed, so this answer leaves it out.")))
        }
        // The controller has kept domain names out of these ranges already, and an answer about a Service says if it lacks a Subnet.
        Err(error) if matches!(kind, Kind::ServiceCidr | Kind::Subnet) && source.missing_rights(&error).is_some() => {
            Ok(List::Read(Vec::new()))
        }
        Err(error) => match source.missing_rights(&error) {
            Some(advice) => Ok(List::Forbidden(format!("This answer leaves out {kind}: {advice}."))),
            None => Err(error),
        },
    }
}
