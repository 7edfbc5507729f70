//! Where a question's cluster comes from: files, or the API server and perhaps the database.

use std::path::PathBuf;

use analysis::files::{Manifests, Reading};
use clap::Args;
use engine::index::Settings;
use engine::northbound::{DatabaseFacts, Replica};
use model::kinds::STAGED_NETWORK_POLICY;
use model::objects::{Cluster, Kind, Name};

use super::inputs::read_files;
use super::live::LiveOptions;
use super::names::NameFacts;
use super::output::warn;
use super::progress::Progress;
use super::row_options::RowOptions;
use super::staged::{StagedOption, StagedPolicies};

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
    pub visibility: Visibility,
}

/// How much of the cluster the user may read. The default is all of it.
#[derive(Default)]
pub struct Visibility {
    /// Those that were read, or none for all.
    pub namespaces: Vec<Name>,
    pub unseen_kinds: Vec<Kind>,
}

impl Visibility {
    pub fn has_all_namespaces(&self) -> bool {
        self.namespaces.is_empty()
    }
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
            visibility: Visibility::default(),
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
    /// The namespace of objects in files that name none [default: default; explain, plan and diff go by -n, and a live plan by the kubeconfig]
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

    pub fn snapshot(
        &self,
        paths: &[PathBuf],
        given_by_flag: &[String],
        rows: &RowOptions,
    ) -> anyhow::Result<(Snapshot, Manifests)> {
        let (settings, namespace) = (rows.settings(), self.namespace(given_by_flag).unwrap_or("default"));
        let reading = Reading { kinds: &kinds_to_read(&settings), cni: &*settings.cni, namespace };
        let manifests = Progress::during("Reading the files", || read_files(reading, paths, false))?;
        warn(&manifests.warnings);
        Ok((Snapshot::of(&manifests, settings), manifests))
    }
}

/// Those that the controller watches, the staged policies, and the CNI's own policies.
pub fn kinds_to_read(settings: &Settings) -> Vec<Kind> {
    [&settings.kinds, settings.cni.profile().own_policy_kinds, &[STAGED_NETWORK_POLICY.kind]].concat()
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
    pub reading: FileOptions,
    #[command(flatten)]
    pub live: LiveOptions,
}

impl SourceOptions {
    /// Files give their Services and workloads too. Those of a live cluster are read only when they are needed.
    pub async fn snapshot(&self) -> anyhow::Result<(Snapshot, Option<Manifests>)> {
        if self.files.is_empty() {
            return Ok((self.live.snapshot().await?, None));
        }
        let (snapshot, manifests) = self.reading.snapshot(&self.files, &[], &self.live.rows)?;
        Ok((snapshot, Some(manifests)))
    }
}
