//! Where a question's cluster comes from: files, or the API server and perhaps the database.

use std::path::PathBuf;

use analysis::Snapshot;
use analysis::files::Reading;
use clap::Args;

use super::inputs::read_files;
use super::live::LiveOptions;
use super::options::{NamespaceFilter, StagedOption};
use super::output::warn;
use super::progress::Progress;
use super::row_options::{RowOptions, kinds_to_read};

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

    pub fn snapshot(&self, paths: &[PathBuf], given_by_flag: &[String], rows: &RowOptions) -> anyhow::Result<Snapshot> {
        self.read(paths, given_by_flag, rows, false)
    }

    pub fn read(
        &self,
        paths: &[PathBuf],
        given_by_flag: &[String],
        rows: &RowOptions,
        keeps_details: bool,
    ) -> anyhow::Result<Snapshot> {
        let (settings, namespace) = (rows.settings(), self.namespace(given_by_flag).unwrap_or("default"));
        let reading = Reading { kinds: &kinds_to_read(&settings), cni: &*settings.cni, namespace, keeps_details };
        let manifests = Progress::during("Reading the files", || read_files(reading, paths, false))?;
        warn(manifests.warnings.iter().map(|warning| &warning.diagnostic));
        Ok(Snapshot::of_files(manifests, settings))
    }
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
    /// Of a live cluster it lacks the Services, which few questions need.
    pub async fn snapshot(&self, namespaces: &NamespaceFilter) -> anyhow::Result<Snapshot> {
        if self.files.is_empty() {
            return self.live.snapshot_or(async || Ok(namespaces.or_own(&self.live.default_namespace().await?))).await;
        }
        self.reading.snapshot(&self.files, &[], &self.live.rows)
    }

    /// The same, and of files it tells where each object is written.
    pub async fn detailed_snapshot(
        &self,
        namespaces: &NamespaceFilter,
        staged: &StagedOption,
    ) -> anyhow::Result<Snapshot> {
        if self.files.is_empty() {
            return self.snapshot(namespaces).await;
        }
        let mut snapshot = self.reading.read(&self.files, &[], &self.live.rows, true)?;
        if staged.staged {
            snapshot.documents.details.enforce_staged();
        }
        Ok(snapshot)
    }
}
