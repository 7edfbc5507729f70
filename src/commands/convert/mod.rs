//! `ovn-netpol convert`

mod files;
mod live;

use std::path::PathBuf;

use analysis::Snapshot;
use analysis::connections::{Proposal, SummaryLine, compare};
use analysis::conversion::{Conversion, as_ovn_kubernetes_reads, extended_peers};
use analysis::files::Reading;
use clap::Args;
use model::cni::CniName;
use serde_json::Value;

use super::asking::AddressOption;
use super::live::LiveOptions;
use super::options::NamespaceFilter;
use super::output::{Output, gaps, warn};
use super::progress::Progress;
use super::wait::Patience;

#[derive(Args)]
#[command(after_help = "Exit status: 0 converted, 1 refused or, for files, some connection changes, 2 error.

Examples:
  ovn-netpol convert -f policies/ --in-place
  ovn-netpol convert -n shop --dry-run
  ovn-netpol convert -n shop --back")]
pub struct Convert {
    /// Convert these files or folders, or - for standard input, and print them
    #[arg(short, long = "filename", value_name = "FILES", num_args = 1.., conflicts_with_all = ["dry_run", "output"])]
    pub files: Vec<PathBuf>,
    /// Write each file back, and do not print it
    #[arg(long, requires = "files")]
    in_place: bool,
    /// Turn ExtendedNetworkPolicies into NetworkPolicies
    #[arg(long)]
    back: bool,
    /// Show what would be converted, and have the API server check it, without changing anything
    #[arg(long)]
    dry_run: bool,
    /// Leave the policies that cannot be converted as they are, and convert the others
    #[arg(long, conflicts_with = "files")]
    skip_refused: bool,
    #[command(flatten)]
    namespaces: NamespaceFilter,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    address: AddressOption,
    #[command(flatten)]
    pub live: LiveOptions,
}

impl Convert {
    pub async fn execute(self) -> anyhow::Result<bool> {
        if self.files.is_empty() { self.convert_cluster().await } else { self.convert_files() }
    }

    fn conversion(&self) -> Conversion {
        if self.back { Conversion::BACK } else { Conversion::FORWARD }
    }

    /// Those of the policies that the CNI reads in another way than we do.
    fn read_differently<'a>(&self, policies: impl Iterator<Item = &'a Value>) -> Vec<Value> {
        let is_read_by_cni = self.live.rows.settings().cni.profile().name == CniName::OvnKubernetes;
        let differing =
            policies.filter(|policy| is_read_by_cni && as_ovn_kubernetes_reads((*policy).clone()) != **policy);
        differing.cloned().collect()
    }

    /// The connections that differ between the CNI's reading of these policies and ours, each as a line.
    fn changed_connections(
        &self,
        mut snapshot: Snapshot,
        policies: &[Value],
        namespace: &str,
    ) -> anyhow::Result<Vec<String>> {
        let settings = snapshot.settings.clone();
        let reading = Reading { kinds: &settings.kinds, cni: &*settings.cni, namespace, keeps_details: false };
        let of_cni: Vec<_> = policies.iter().cloned().map(as_ovn_kubernetes_reads).collect();
        let [mut before, mut after] = [reading.live_objects(&of_cni)?, reading.live_objects(policies)?];
        if self.back {
            std::mem::swap(&mut before, &mut after);
        }
        before.apply_to(&mut snapshot.cluster, &snapshot.documents);
        let proposal = Proposal {
            files: &after,
            replaces: false,
            prunes: false,
            enforces_staged: false,
            namespaces: &[],
            wants_reasons: false,
        };
        let answer = Progress::during("Comparing the connections", || compare(&snapshot, &proposal))?;
        warn(gaps(&answer));
        let sets = [("+", &answer.result.opened), ("-", &answer.result.closed)].into_iter();
        let lines = sets.flat_map(|(sign, set)| {
            let line =
                move |SummaryLine { from, to, ports, .. }| format!("{sign} {} -> {}  {ports}", from.name, to.name);
            set.summary(&answer.result.parties).into_iter().map(line)
        });
        Ok(lines.collect())
    }
}

/// Why a policy cannot go back.
fn inexpressible(policy: &Value) -> Option<String> {
    let peers = extended_peers(policy);
    (!peers.is_empty()).then(|| format!("a NetworkPolicy cannot express {}", peers.join(", ")))
}
