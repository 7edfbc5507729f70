//! `ovn-netpol plan`

use std::collections::BTreeSet;
use std::path::PathBuf;

use analysis::connections::{DNS_NAMESPACES, Proposal};
use analysis::files::{Manifests, Reading};
use analysis::{Diagnostic, Snapshot};
use anyhow::{bail, ensure};
use clap::Args;
use model::objects::Name;

use super::inputs::read_files;
use super::live::LiveOptions;
use super::names::read_name_facts;
use super::options::StagedOption;
use super::progress::Progress;
use super::report::ReportOptions;
use super::row_options::kinds_to_read;
use super::source::FileOptions;
use crate::clients::kubernetes::look_up;

#[derive(Args)]
#[command(after_help = "Exit status: 0 no change, 1 changes (see --fail-on) or an incomplete answer, 2 error.

Examples:
  ovn-netpol plan -f new-policy.yaml
  helm template shop ./chart | ovn-netpol plan -f - -n shop --prune
  ovn-netpol plan --staged -n shop
  ovn-netpol plan --base export.yaml -f manifests/ --fail-on opened -o markdown")]
pub struct Plan {
    /// The files or folders to apply, or - for standard input
    #[arg(short, long = "filename", value_name = "FILES", num_args = 1.., required_unless_present = "staged")]
    files: Vec<PathBuf>,
    /// Apply them to these files, and not to the live cluster
    #[arg(long, value_name = "FILES", num_args = 1..)]
    pub base: Vec<PathBuf>,
    /// Also delete every policy that the files do not hold; with -n, only in those namespaces
    #[arg(long, requires = "files")]
    prune: bool,
    #[command(flatten)]
    staged: StagedOption,
    #[command(flatten)]
    report: ReportOptions,
    #[command(flatten)]
    reading: FileOptions,
    #[command(flatten)]
    pub live: LiveOptions,
}

impl Plan {
    /// Returns whether nothing that `--fail-on` lists was found.
    pub async fn execute(self) -> anyhow::Result<bool> {
        ensure!(
            self.files.iter().chain(&self.base).filter(|path| *path == "-").count() < 2,
            "standard input can be read only once"
        );
        let (is_live, namespaces) = (self.base.is_empty(), self.report.namespaces.listed());
        let namespace = match self.reading.namespace(namespaces) {
            Some(namespace) => namespace.to_owned(),
            None if is_live => self.live.default_namespace().await?,
            None => "default".to_owned(),
        };
        let settings = self.live.rows.settings();
        let kinds = &kinds_to_read(&settings);
        let reading =
            Reading { kinds, cni: &*settings.cni, namespace: &namespace, keeps_details: self.report.wants_reasons() };
        let files = &self.read(reading, &self.files)?;
        let snapshot = match &self.base[..] {
            [] => self.read_live(reading, files).await?,
            base => Snapshot::of_files(self.read(reading, base)?, settings.clone()),
        };
        let (enforces_staged, wants_reasons) = (self.staged.staged, reading.keeps_details);
        let proposal =
            Proposal { files, replaces: false, prunes: self.prune, enforces_staged, namespaces, wants_reasons };
        self.report.compare_and_report(snapshot, &proposal)
    }

    fn read(&self, reading: Reading, paths: &[PathBuf]) -> anyhow::Result<Manifests> {
        let manifests = Progress::during("Reading the files", || read_files(reading, paths, self.prune))?;
        if let Some(name) = manifests.empty_inputs.first().filter(|_| !self.prune) {
            bail!(
                "{name} holds no Kubernetes object, as when a render has failed; to remove every policy, give --prune"
            );
        }
        Ok(manifests)
    }

    /// The cluster, with its idle workloads and its versions of the objects in the files.
    async fn read_live(&self, reading: Reading<'_>, files: &Manifests) -> anyhow::Result<Snapshot> {
        let (live, client) = (&self.live, self.live.client().await?);
        let of_tenant = async || {
            let named = files.namespaces().into_iter().chain(self.report.namespaces.or_own(reading.namespace));
            Ok(Vec::from_iter(named.collect::<BTreeSet<_>>()))
        };
        let mut snapshot = live.snapshot_or(of_tenant).await?;
        let (current, forbidden) = look_up(&client, &files.references).await?;
        snapshot.diagnostics.extend(forbidden.into_iter().map(|plural| Diagnostic::CurrentVersionsUnread { plural }));
        live.add_idle_workloads(&mut snapshot, current).await?;
        // Without these, DNS is still found by its pods.
        live.add_services(&mut snapshot, &DNS_NAMESPACES.map(Name::from)).await?;
        live.add_named_services(&mut snapshot, &files.policies().flat_map(|it| it.services()).cloned().collect())
            .await?;
        if files.has_domain_names() && snapshot.cluster.domain_names().is_empty() {
            snapshot.names = read_name_facts(&client, &live.rows, &snapshot.cluster).await?;
        }
        Ok(snapshot)
    }
}
