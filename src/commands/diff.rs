//! `ovn-netpol diff`

use std::path::PathBuf;

use analysis::connections::{Question, compare};
use analysis::files::Reading;
use anyhow::ensure;
use clap::Args;
use engine::northbound::DatabaseFacts;
use model::objects::Wildcards;

use super::inputs::read_files;
use super::progress::Progress;
use super::report::ReportOptions;
use super::row_options::RowOptions;
use super::source::{FileOptions, kinds_to_read, left_to_cni};
use super::staged::StagedPolicies;

#[derive(Args)]
#[command(after_help = "Exit status: 0 no change, 1 changes (see --fail-on), 2 error.

Examples:
  ovn-netpol diff main/manifests branch/manifests
  ovn-netpol diff old.yaml new.yaml -n shop --fail-on opened -o markdown")]
pub struct Diff {
    /// The file or folder before the change, or - for standard input
    base: PathBuf,
    /// The same after the change
    head: PathBuf,
    #[command(flatten)]
    report: ReportOptions,
    #[command(flatten)]
    reading: FileOptions,
    #[command(flatten)]
    rows: RowOptions,
}

impl Diff {
    /// Returns whether nothing that `--fail-on` lists was found.
    pub fn execute(self) -> anyhow::Result<bool> {
        ensure!(self.base != *"-" || self.head != *"-", "standard input can be read only once");
        let (settings, namespaces) = (self.rows.settings(), self.report.namespaces.listed().to_vec());
        let (kinds, namespace) = (&kinds_to_read(&settings), self.reading.namespace(&namespaces).unwrap_or("default"));
        let reading = Reading { kinds, cni: &*settings.cni, namespace };
        let (base, mut head) = (read_files(reading, &[self.base], true)?, read_files(reading, &[self.head], true)?);
        ensure!(
            base.empty_inputs.is_empty() || head.empty_inputs.is_empty(),
            "neither side holds a Kubernetes object, as when both renders have failed"
        );

        let (mut old, _) = base.to_cluster();
        let (mut new, mut notes) = head.to_cluster_after(&base, &old);
        notes.extend(StagedPolicies::take_from(&mut old).note_on_changes(&StagedPolicies::take_from(&mut new)));
        let empty = base.empty_inputs.iter().chain(&head.empty_inputs);
        notes.extend(empty.map(|name| format!("{name} holds no Kubernetes object.")));
        notes.extend(base.left_out.union(&head.left_out).copied().map(left_to_cni));
        let (facts, services) = (DatabaseFacts::default(), std::mem::take(&mut head.services));
        let question = Question {
            clusters: [old, new],
            settings,
            facts,
            services,
            wildcards: Wildcards::default(),
            namespaces,
            is_partial: true,
        };
        let comparison = Progress::during("Comparing the connections", || compare(question));
        self.report.report(comparison, &[head.warnings_beyond(&base), base.warnings_beyond(&head)].concat(), notes)
    }
}
