//! Reads a live cluster: the API server, and perhaps the database.

use std::collections::BTreeSet;

use analysis::connections::{add_backends, add_stored_answers};
use analysis::files::Reading;
use analysis::{Diagnostic, Extent, Snapshot, Unread};
use anyhow::Context;
use clap::Args;
use engine::index::Settings;
use model::kinds::{self, Descriptor, NAMESPACE, NETWORK_POLICY, POD, POLICIES};
use model::objects::{Cluster, Id, Kind, Labels, Name, Object, ServiceName};
use serde_json::Value;

use super::names::read_name_facts;
use super::options::{ClusterOptions, DatabaseOptions};
use super::progress::Progress;
use super::row_options::{RowOptions, is_enforced, kinds_to_read};
use crate::clients::kubernetes::{
    Scope, Source, is_forbidden, list_details, list_finished_pods, list_idle_workloads, list_services,
    list_services_with_slices, retry_while_busy,
};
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

    /// The whole cluster, and the database too if one is given.
    pub async fn snapshot(&self) -> anyhow::Result<Snapshot> {
        self.read(&[]).await
    }

    /// The same or, for a tenant who may not read that, the namespaces that `theirs` gives.
    pub async fn snapshot_or(
        &self,
        theirs: impl AsyncFnOnce() -> anyhow::Result<Vec<Name>>,
    ) -> anyhow::Result<Snapshot> {
        match self.snapshot().await {
            Err(error) if is_forbidden(&error) => match &theirs().await?[..] {
                [] => Err(error.context("you may not read every namespace, so name yours with -n")),
                namespaces => self.read(namespaces).await,
            },
            outcome => outcome,
        }
    }

    /// The whole cluster if the user may read it, and otherwise the scope's namespaces.
    pub async fn snapshot_for(&self, scope: &Scope) -> anyhow::Result<Snapshot> {
        self.snapshot_or(async || Ok(if *scope == Scope::Cluster { Vec::new() } else { scope.namespaces() })).await
    }

    /// For a command on the ACL log, which has the lines of the policies that are left to the CNI too.
    pub fn read_every_kind(&mut self) {
        (self.rows.enforce, self.controller_enforces) = (None, None);
    }

    /// Adds the Services of these namespaces or, given none, of all that the snapshot has.
    pub async fn add_services(&self, snapshot: &mut Snapshot, namespaces: &[Name]) -> anyhow::Result<()> {
        let namespaces = match (&snapshot.extent, namespaces) {
            (Extent::Files, _) => return Ok(()),
            (Extent::Namespaces(all), []) => all,
            (_, []) => &[Name::default()][..],
            (_, some) => some,
        };
        for namespace in namespaces {
            match list_services(&self.client().await?, namespace).await {
                Ok(services) => snapshot.services.extend(services),
                Err(error) => snapshot.services_error = Some(format!("{error:#}")),
            }
        }
        Ok(())
    }

    /// Adds the workloads that have no pod now. The snapshot's documents become theirs and the `others`.
    pub async fn add_idle_workloads(&self, snapshot: &mut Snapshot, others: Vec<Value>) -> anyhow::Result<()> {
        let (idle, forbidden) = list_idle_workloads(&self.client().await?, &scopes(snapshot)).await?;
        if !forbidden.is_empty() {
            snapshot.diagnostics.push(Diagnostic::IdleWorkloadsUnread { plural: forbidden.join(", ") });
        }
        let (kinds, cni) = (&kinds_to_read(&snapshot.settings), &*snapshot.settings.cni);
        let reading = Reading { kinds, cni, namespace: "default", keeps_details: false };
        snapshot.documents = reading.live_objects(&[idle, others].concat())?;
        snapshot.documents.add_idle_workloads(&mut snapshot.cluster);
        Ok(())
    }

    pub async fn add_finished_pods(&self, snapshot: &mut Snapshot) -> anyhow::Result<()> {
        if snapshot.extent != Extent::Files {
            let pods = list_finished_pods(&self.client().await?, &scopes(snapshot)).await?;
            let reading = Reading {
                kinds: &[Kind::Pod],
                cni: &*snapshot.settings.cni,
                namespace: "default",
                keeps_details: false,
            };
            snapshot.documents.finished_pods = reading.live_objects(&pods)?.finished_pods;
        }
        Ok(())
    }

    /// Adds what the records leave out of the namespaces, the workloads and the policies.
    pub async fn add_details(&self, snapshot: &mut Snapshot) -> anyhow::Result<()> {
        let is_in_use = |it: &&Descriptor| snapshot.cluster.of_kind(it.kind).next().is_some();
        let descriptors: Vec<_> =
            [&NAMESPACE, &POD].into_iter().chain(POLICIES.iter().copied()).filter(is_in_use).collect();
        let (client, scopes) = (self.client().await?, scopes(snapshot));
        snapshot.documents.details = list_details(&client, &descriptors, &scopes).await?;
        Ok(())
    }

    /// Adds every owner's ACLs, if the snapshot has a database.
    pub async fn add_acl_tables(&self, snapshot: &mut Snapshot) -> anyhow::Result<()> {
        if snapshot.replica.is_some() {
            let database = self.database.database(snapshot.settings.cni.clone())?;
            snapshot.acl_tables = Some(Progress::start().wait_for(DATABASE, database.acl_tables()).await?);
        }
        Ok(())
    }

    /// No namespace means all.
    async fn read(&self, namespaces: &[Name]) -> anyhow::Result<Snapshot> {
        let (settings, progress, is_whole) = (self.rows.settings(), Progress::start(), namespaces.is_empty());
        // The policies that are left to the CNI are listed too, in order to say so.
        let is_listed = |kind: &Kind| match kind {
            // A cluster has the definitions that the CNI makes of these.
            Kind::UserDefinedNetwork | Kind::ClusterUserDefinedNetwork => false,
            _ => kind.is_policy() || kinds_to_read(&settings).contains(kind),
        };
        let kinds: Vec<_> = kinds::all().map(|descriptor| descriptor.kind).filter(is_listed).collect();
        let sources = Source::each(&self.client().await?, &kinds, &settings.cni);
        let replica = async {
            if !self.database.is_given() || !is_whole {
                return Ok(None);
            }
            let database = self.database.database(settings.cni.clone())?;
            anyhow::Ok(Some(progress.wait_for(DATABASE, database.open(&mut History::default())).await?.1))
        };
        let lists = sources
            .iter()
            .map(|it| progress.wait_for(it.descriptor.plural, list(it, namespaces, &settings, &progress)));
        let (lists, replica) = futures::try_join!(futures::future::try_join_all(lists), replica)?;

        let extent = if is_whole { Extent::Cluster } else { Extent::Namespaces(namespaces.to_vec()) };
        let mut snapshot = Snapshot { replica, ..Snapshot::new(Cluster::default(), settings, extent) };
        let Snapshot { cluster, replica, unread, names, kinds_of_cni, .. } = &mut snapshot;
        for (kind, list) in kinds.into_iter().zip(lists) {
            match list {
                Ok(objects) => cluster.extend(objects),
                Err(why) => unread.push((kind, why)),
            }
        }
        namespaces.iter().for_each(|namespace| cluster.assume_namespace(namespace, &Labels::default()));
        cluster.extend(replica.iter().flat_map(|replica| replica.topology.objects()));
        if !cluster.domain_names().is_empty() {
            *names = read_name_facts(&self.client().await?, &self.rows, cluster).await?;
            add_stored_answers(cluster, replica.as_ref(), names.wildcards);
        }
        let in_use: BTreeSet<_> = cluster.policies().filter(|(_, it)| !it.is_staged()).map(|(id, _)| id.kind).collect();
        let is_left =
            |kind: &Kind| self.controller_enforces.as_ref().is_some_and(|enforced| !is_enforced(*kind, enforced));
        kinds_of_cni.extend(in_use.into_iter().filter(is_left));
        snapshot.has_all_named_services = true;
        let named = snapshot.cluster.named_services();
        self.add_named_services(&mut snapshot, &named).await?;
        Ok(snapshot)
    }

    /// Reads these Services and their slices, as far as the user may.
    pub async fn add_named_services(
        &self,
        snapshot: &mut Snapshot,
        names: &BTreeSet<ServiceName>,
    ) -> anyhow::Result<()> {
        let namespaces: BTreeSet<_> = names.iter().map(ServiceName::namespace).collect();
        let is_whole = snapshot.extent == Extent::Cluster && namespaces.len() > 1;
        for namespace in if is_whole { [""].into() } else { namespaces } {
            match list_services_with_slices(&self.client().await?, namespace).await {
                Err(error) if is_forbidden(&error) => snapshot.has_all_named_services = false,
                services => snapshot.named_services.replace_with(services?),
            }
        }
        add_backends(&mut snapshot.cluster, &snapshot.named_services);
        Ok(())
    }
}

/// The namespaces to list something in. The empty name is all.
fn scopes(snapshot: &Snapshot) -> Vec<Name> {
    if let Extent::Namespaces(some) = &snapshot.extent { some.clone() } else { vec![Name::default()] }
}

/// The objects of a kind, or why an answer must do without them.
async fn list(
    source: &Source,
    namespaces: &[Name],
    settings: &Settings,
    progress: &Progress,
) -> anyhow::Result<Result<Vec<(Id, Object)>, Unread>> {
    let (kind, is_whole) = (source.descriptor.kind, namespaces.is_empty());
    let is_left_out = !kinds_to_read(settings).contains(&kind);
    let error = match list_within(source, namespaces, progress).await {
        Ok(objects) if objects.is_empty() || !is_left_out => return Ok(Ok(objects)),
        Ok(_) => return Ok(Err(Unread::LeftToCni)),
        Err(_) if is_left_out => return Ok(Err(Unread::LeftToCniAndForbidden)),
        Err(error) => error,
    };
    let advice = source.missing_rights(&error).filter(|_| is_whole);
    match kind {
        _ if !is_forbidden(&error) || (is_whole && advice.is_none()) => Err(error),
        _ if kind == Kind::Pod || kind == NETWORK_POLICY.kind => Err(error)
            .context(format!("this answer needs the pods and NetworkPolicies of {}", namespaces.join(" and "))),
        // The controller has kept domain names out of these ranges already.
        Kind::ServiceCidr => Ok(Ok(Vec::new())),
        _ => Ok(Err(Unread::Forbidden(advice))),
    }
}

/// The objects that are in these namespaces or have none, or those of the namespaces themselves that the user may get.
async fn list_within(source: &Source, namespaces: &[Name], progress: &Progress) -> anyhow::Result<Vec<(Id, Object)>> {
    let (kind, mut objects) = (source.descriptor.kind, Vec::new());
    let list = async |source: &Source| {
        anyhow::Ok(retry_while_busy(|| source.list_and_count(|| progress.count_object())).await?.objects)
    };
    if namespaces.is_empty() || (kind != Kind::Namespace && !kind.is_namespaced()) {
        return list(source).await;
    }
    for namespace in namespaces {
        if kind != Kind::Namespace {
            objects.extend(list(&Source { namespace: namespace.clone(), ..source.clone() }).await?);
            continue;
        }
        match source.get_object(namespace).await {
            Err(error) if is_forbidden(&error) => {}
            object => objects.extend(object?),
        }
    }
    Ok(objects)
}
