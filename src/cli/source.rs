//! Where a question's cluster comes from: files, or the API server and perhaps the database.

use std::path::PathBuf;

use clap::Args;

use super::options::{ClusterOptions, DatabaseOptions, RowOptions};
use super::output::warn;
use crate::files::{self, Manifests};
use crate::index::Settings;
use crate::kubernetes;
use crate::nb_client::History;
use crate::northbound::{DatabaseFacts, Replica};
use crate::objects::Cluster;

pub struct Snapshot {
    pub cluster: Cluster,
    pub settings: Settings,
    pub facts: DatabaseFacts,
    pub replica: Option<Replica>,
}

#[derive(Args)]
pub struct FileOptions {
    /// The namespace of objects in files that name none
    #[arg(long, value_name = "NAME", default_value = "default")]
    default_namespace: String,
}

impl FileOptions {
    pub fn read(&self, paths: &[PathBuf], rows: &RowOptions) -> anyhow::Result<Manifests> {
        let manifests = files::read(paths, &*rows.settings().cni, &self.default_namespace)?;
        warn(&manifests.warnings);
        Ok(manifests)
    }

    pub fn snapshot(&self, paths: &[PathBuf], rows: &RowOptions) -> anyhow::Result<Snapshot> {
        let mut cluster = Cluster::default();
        self.read(paths, rows)?.apply_to(&mut cluster);
        Ok(Snapshot { cluster, settings: rows.settings(), facts: DatabaseFacts::default(), replica: None })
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
    /// Reads the database too, if one is given.
    pub async fn snapshot(&self) -> anyhow::Result<Snapshot> {
        let settings = self.rows.settings();
        let client = kube::Client::try_from(kubernetes::config(self.cluster.kubeconfig.as_deref()).await?)?;
        let sources = kubernetes::Source::each(&client, &settings.kinds, &settings.cni);
        let replica = async {
            if !self.database.is_given() {
                return Ok(None);
            }
            anyhow::Ok(Some(self.database.database(settings.cni.clone())?.open(&mut History::default()).await?.1))
        };
        let (lists, replica) =
            futures::try_join!(futures::future::try_join_all(sources.iter().map(kubernetes::Source::list)), replica)?;
        let mut cluster = Cluster::default();
        cluster.extend(lists.into_iter().flat_map(|list| list.objects));
        if let Some(replica) = &replica {
            cluster.extend(replica.topology.objects());
        }
        Ok(Snapshot {
            cluster,
            settings,
            facts: replica.as_ref().map(Replica::facts).cloned().unwrap_or_default(),
            replica,
        })
    }
}

#[derive(Args)]
pub struct SourceOptions {
    /// Read these files or folders, or - for standard input, and no server
    #[arg(short, long = "filename", value_name = "FILES", num_args = 1..)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    reading: FileOptions,
    #[command(flatten)]
    live: LiveOptions,
}

impl SourceOptions {
    pub async fn snapshot(&self) -> anyhow::Result<Snapshot> {
        if self.files.is_empty() {
            self.live.snapshot().await
        } else {
            self.reading.snapshot(&self.files, &self.live.rows)
        }
    }
}
