//! `ovn-netpol plan`

use std::path::PathBuf;

use analysis::connections::{DNS_NAMESPACES, Question, compare, is_listed};
use analysis::files::{Manifests, Reading};
use anyhow::{bail, ensure};
use clap::Args;
use model::objects::Wildcards;

use super::inputs::read_files;
use super::live::LiveOptions;
use super::names::NameFacts;
use super::progress::Progress;
use super::report::ReportOptions;
use super::source::{FileOptions, Snapshot, kinds_to_read, left_to_cni};
use super::staged::{StagedOption, StagedPolicies};
use crate::clients::kubernetes::{list_services, look_up};

#[derive(Args)]
#[command(after_help = "Exit status: 0 no change, 1 changes (see --fail-on), 2 error.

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
        let reading = Reading { kinds, cni: &*settings.cni, namespace: &namespace };
        let mut manifests = self.read(reading, &self.files)?;
        let (snapshot, mut current) = if is_live {
            self.read_live(reading, &manifests).await?
        } else {
            let base = self.read(reading, &self.base)?;
            // The warnings of the base are not about the change.
            (Snapshot { notes: Vec::new(), ..Snapshot::of(&base, settings.clone()) }, base)
        };
        snapshot.check_staged(&self.staged)?;
        let Snapshot { cluster: mut old, settings, facts, mut notes, .. } = snapshot;

        let mut new = old.clone();
        let is_meant = |namespace: &str| is_listed(namespaces, namespace);
        for (id, _) in old.policies().filter(|(id, _)| self.prune && is_meant(&id.namespace) && !manifests.defines(id))
        {
            new.set(id.clone(), None);
        }
        notes.extend(manifests.apply_to(&mut new, &current));
        notes.extend(manifests.left_out.union(&current.left_out).copied().map(left_to_cni));
        let (old_staged, new_staged) = (StagedPolicies::take_from(&mut old), self.staged.apply(&mut new));
        if !self.staged.staged {
            notes.extend(old_staged.note_on_changes(&new_staged));
        }
        notes.sort();
        notes.dedup();

        if is_live {
            self.report.namespaces.warn_of_unknown(&new);
        }
        let mut services = std::mem::take(&mut current.services);
        services.extend(std::mem::take(&mut manifests.services));
        let wildcards = if is_live { NameFacts::read(&self.live, &new).await?.wildcards } else { Wildcards::default() };
        let (clusters, namespaces) = ([old, new], namespaces.to_vec());
        let question = Question { clusters, settings, facts, services, wildcards, namespaces, is_partial: !is_live };
        let comparison = Progress::during("Comparing the connections", || compare(question));
        let mut warnings = manifests.warnings_beyond(&current);
        if self.prune && !is_live {
            warnings.extend(current.warnings_beyond(&manifests));
        }
        self.report.report(comparison, &warnings, notes)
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

    /// The cluster, and its versions of the objects in the files.
    async fn read_live(&self, reading: Reading<'_>, manifests: &Manifests) -> anyhow::Result<(Snapshot, Manifests)> {
        let (mut snapshot, client) = (self.live.snapshot().await?, self.live.client().await?);
        let (objects, forbidden) = look_up(&client, &manifests.references).await?;
        let note =
            |plural| format!("You may not get {plural}, so a label that the files remove from one is taken to stay.");
        snapshot.notes.extend(forbidden.into_iter().map(note));
        let mut current = reading.live_objects(&objects)?;
        current.add_idle_workloads(&mut snapshot.cluster);
        // Without these, DNS is still found by its pods.
        current.services = list_services(&client, &DNS_NAMESPACES).await.unwrap_or_default();
        Ok((snapshot, current))
    }
}
