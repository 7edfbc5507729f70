//! `ovn-netpol diff`

use std::path::PathBuf;

use analysis::Snapshot;
use analysis::connections::Proposal;
use analysis::files::Reading;
use anyhow::ensure;
use clap::Args;

use super::inputs::read_files;
use super::report::ReportOptions;
use super::row_options::{RowOptions, kinds_to_read};
use super::source::FileOptions;

#[derive(Args)]
#[command(after_help = "Exit status: 0 no change, 1 changes (see --fail-on) or an incomplete answer, 2 error.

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
        let (settings, namespaces) = (self.rows.settings(), self.report.namespaces.listed());
        let (kinds, namespace) = (&kinds_to_read(&settings), self.reading.namespace(namespaces).unwrap_or("default"));
        let wants_reasons = self.report.wants_reasons();
        let reading = Reading { kinds, cni: &*settings.cni, namespace, keeps_details: wants_reasons };
        let (base, head) = (read_files(reading, &[self.base], true)?, read_files(reading, &[self.head], true)?);
        ensure!(
            base.empty_inputs.is_empty() || head.empty_inputs.is_empty(),
            "neither side holds a Kubernetes object, as when both renders have failed"
        );

        let snapshot = Snapshot::of_files(base, settings);
        let proposal =
            Proposal { files: &head, replaces: true, prunes: false, enforces_staged: false, namespaces, wants_reasons };
        self.report.compare_and_report(snapshot, &proposal)
    }
}
