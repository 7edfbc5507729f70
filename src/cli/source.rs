//! Where a question's cluster comes from: files, or the API server and perhaps the database.

use std::path::PathBuf;

use clap::Args;

use super::names::NameFacts;
use super::options::{ClusterOptions, DatabaseOptions, RowOptions};
use super::output::warn;
use super::staged::{StagedOption, StagedPolicies};
use crate::files::{Manifests, Reading};
use crate::index::Settings;
use crate::kubernetes::kinds::STAGED_NETWORK_POLICY;
use crate::kubernetes::{self, Source, kinds};
use crate::nb_client::History;
use crate::northbound::{DatabaseFacts, Replica};
use crate::objects::{Cluster, Id, Kind, Object};

pub struct Snapshot {
    pub cluster: Cluster,
    pub settings: Settings,
    pub facts: DatabaseFacts,
    pub replica: Option<Replica>,
    /// What the cluster has and the snapshot lacks, in words.
    pub notes: Vec<String>,
    /// Why the staged policies could not be read. Most answers do not depend on them.
    pub staged_error: Option<String>,
    pub names: NameFacts,
}

impl Snapshot {
    pub fn of(manifests: &Manifests, settings: Settings) -> Self {
        let (cluster, mut notes) = manifests.to_cluster();
        notes.extend(manifests.left_out.iter().copied().map(left_to_cni));
        Self {
            cluster,
            settings,
            facts: DatabaseFacts::default(),
            replica: None,
            notes,
            staged_error: None,
            names: NameFacts::default(),
        }
    }

    /// The objects that the controller makes its rows from.
    pub fn for_rows(mut self) -> Self {
        if self.settings.kinds.contains(&STAGED_NETWORK_POLICY.kind) {
            self.notes.extend(self.staged_error.take());
        } else {
            StagedPolicies::take_from(&mut self.cluster);
        }
        self
    }

    /// Fails if the answer is about staged policies and they could not be read.
    pub fn check_staged(&self, option: &StagedOption) -> anyhow::Result<()> {
        match &self.staged_error {
            Some(error) if option.staged => anyhow::bail!("--staged needs the staged policies. {error}"),
            _ => Ok(()),
        }
    }
}

#[derive(Args)]
pub struct FileOptions {
    /// The namespace of objects in files that name none [default: default; plan and diff go by -n, and a live plan by the kubeconfig]
    #[arg(long, value_name = "NAME")]
    default_namespace: Option<String>,
}

impl FileOptions {
    /// For the objects that name none. As with kubectl, a single `-n` gives it too.
    pub fn namespace<'a>(&'a self, given_by_flag: &'a [String]) -> Option<&'a str> {
        self.default_namespace
            .as_ref()
            .or(given_by_flag.first().filter(|_| given_by_flag.len() == 1))
            .map(String::as_str)
    }

    pub fn snapshot(&self, paths: &[PathBuf], rows: &RowOptions) -> anyhow::Result<(Snapshot, Manifests)> {
        let (settings, namespace) = (rows.settings(), self.namespace(&[]).unwrap_or("default"));
        let reading =
            Reading { kinds: &kinds_to_read(&settings), cni: &*settings.cni, namespace, allows_empty_folder: false };
        let manifests = reading.files(paths)?;
        warn(&manifests.warnings);
        Ok((Snapshot::of(&manifests, settings), manifests))
    }
}

#[derive(Args)]
pub struct LiveOptions {
    #[command(flatten)]
    cluster: ClusterOptions,
    #[command(flatten)]
    pub database: DatabaseOptions,
    #[command(flatten)]
    pub rows: RowOptions,
}

impl LiveOptions {
    pub async fn client(&self) -> anyhow::Result<kube::Client> {
        Ok(kubernetes::config(self.cluster.kubeconfig.as_deref()).await?.try_into()?)
    }

    /// That of the kubeconfig's context.
    pub async fn default_namespace(&self) -> anyhow::Result<String> {
        Ok(kubernetes::config(self.cluster.kubeconfig.as_deref()).await?.default_namespace)
    }

    /// Reads the database too, if one is given.
    pub async fn snapshot(&self) -> anyhow::Result<Snapshot> {
        let settings = self.rows.settings();
        let client = self.client().await?;
        // The policies that are left to the CNI are listed too, in order to say so.
        let is_listed = |kind: &Kind| kind.is_policy() || kinds_to_read(&settings).contains(kind);
        let listed: Vec<_> = kinds::all().map(|descriptor| descriptor.kind).filter(is_listed).collect();
        let sources = Source::each(&client, &listed, &settings.cni);
        let replica = async {
            if !self.database.is_given() {
                return Ok(None);
            }
            anyhow::Ok(Some(self.database.database(settings.cni.clone())?.open(&mut History::default()).await?.1))
        };
        let lists = futures::future::try_join_all(sources.iter().map(|source| list(source, &settings)));
        let (lists, replica) = futures::try_join!(lists, replica)?;
        let (mut cluster, mut notes, mut staged_error) = (Cluster::default(), Vec::new(), None);
        for (source, list) in sources.iter().zip(lists) {
            match list {
                List::Read(objects) => cluster.extend(objects),
                List::Unread(note) if source.descriptor.kind == STAGED_NETWORK_POLICY.kind => staged_error = Some(note),
                List::Unread(note) => notes.push(note),
            }
        }
        cluster.extend(replica.iter().flat_map(|replica| replica.topology.objects()));
        let facts = replica.as_ref().map(Replica::facts).cloned().unwrap_or_default();
        let names = NameFacts::read(self, &cluster).await?;
        names.add_answers(&mut cluster, replica.as_ref());
        Ok(Snapshot { cluster, settings, facts, replica, notes, staged_error, names })
    }
}

/// Those that the controller watches, the staged policies, and the CNI's own policies.
pub fn kinds_to_read(settings: &Settings) -> Vec<Kind> {
    [&settings.kinds, settings.cni.cni_only_policy_kinds(), &[STAGED_NETWORK_POLICY.kind]].concat()
}

enum List {
    Read(Vec<(Id, Object)>),
    /// With a note that says so.
    Unread(String),
}

async fn list(source: &Source, settings: &Settings) -> anyhow::Result<List> {
    let kind = source.descriptor.kind;
    let is_left_out = kind.is_policy() && !kinds_to_read(settings).contains(&kind);
    match source.list().await {
        Ok(list) if list.objects.is_empty() || !is_left_out => Ok(List::Read(list.objects)),
        Ok(_) => Ok(List::Unread(left_to_cni(kind))),
        Err(_) if is_left_out => {
            Ok(List::Unread(format!("{kind} is left to the CNI and cannot be listed, so this answer leaves it out.")))
        }
        // These only keep domain names out of the cluster, which the controller has done already.
        Err(error) if matches!(kind, Kind::ServiceCidr | Kind::Subnet) && source.missing_rights(&error).is_some() => {
            Ok(List::Read(Vec::new()))
        }
        Err(error) => match source.missing_rights(&error) {
            Some(advice) => Ok(List::Unread(format!("This answer leaves out {kind}: {advice}."))),
            None => Err(error),
        },
    }
}

/// The note for a kind that `--enforce` leaves out, and of which there are policies.
pub fn left_to_cni(kind: Kind) -> String {
    format!("{kind} is left to the CNI by --enforce, so this answer ignores the policies of that kind.")
}

#[derive(Args)]
pub struct SourceOptions {
    /// Read these files or folders, or - for standard input, and no server
    #[arg(short, long = "filename", value_name = "FILES", num_args = 1..)]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    reading: FileOptions,
    #[command(flatten)]
    pub live: LiveOptions,
}

impl SourceOptions {
    /// Files give their Services and workloads too. Those of a live cluster are read only when they are needed.
    pub async fn snapshot(&self) -> anyhow::Result<(Snapshot, Option<Manifests>)> {
        if self.files.is_empty() {
            return Ok((self.live.snapshot().await?, None));
        }
        let (snapshot, manifests) = self.reading.snapshot(&self.files, &self.live.rows)?;
        Ok((snapshot, Some(manifests)))
    }
}
