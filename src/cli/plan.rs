//! `ovn-netpol plan`

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::ensure;
use clap::Args;
use serde::Serialize;

use super::connection_line::ConnectionLine;
use super::output::{Output, green, plain, red, warn};
use super::source::{FileOptions, LiveOptions, Snapshot, left_to_cni};
use crate::analysis::{Matrix, Party, PartyKind, World, caveats, lint, summarise};
use crate::compile::Form;
use crate::index::Settings;

#[derive(Args)]
#[command(after_help = "Exit status: 0 no change, 1 changes, 2 error.

Examples:
  ovn-netpol plan -f new-policy.yaml
  helm template shop ./chart | ovn-netpol plan -f - --default-namespace shop
  ovn-netpol plan --base main/manifests/ -f branch/manifests/ --prune")]
pub struct Plan {
    /// The files or folders to apply, or - for standard input
    #[arg(short, long = "filename", value_name = "FILES", num_args = 1.., required = true)]
    files: Vec<PathBuf>,
    /// Apply them to these files, and not to the live cluster
    #[arg(long, value_name = "FILES", num_args = 1..)]
    base: Vec<PathBuf>,
    /// Also delete every policy that the files do not hold
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    reading: FileOptions,
    #[command(flatten)]
    live: LiveOptions,
}

#[derive(Serialize)]
struct Answer<'a> {
    opened: Vec<ConnectionLine<'a>>,
    closed: Vec<ConnectionLine<'a>>,
    parties: Vec<&'a Party>,
    warnings: Vec<String>,
}

impl Plan {
    /// Returns whether nothing would change.
    pub async fn execute(self) -> anyhow::Result<bool> {
        ensure!(
            self.files.iter().chain(&self.base).filter(|path| *path == "-").count() < 2,
            "standard input can be read only once"
        );
        let manifests = self.reading.read(&self.files, &self.live.rows)?;
        let base = if self.base.is_empty() {
            self.live.snapshot().await
        } else {
            self.reading.snapshot(&self.base, &self.live.rows)
        };
        let Snapshot { cluster: mut old, settings, facts, notes: mut warnings, .. } = base?;
        if self.base.is_empty() {
            manifests.assume_idle_jobs(&mut old);
        }
        let mut new = old.clone();
        let policies = old.policies();
        for (id, _) in policies.filter(|(id, _)| self.prune && !manifests.defines(id)) {
            new.set(id.clone(), None);
        }
        manifests.apply_to(&mut new);
        warnings.extend(manifests.left_out.iter().copied().map(left_to_cni));
        warnings.sort();
        warnings.dedup();

        let families = [World::families(&old), World::families(&new)].concat();
        let settings = Settings { form: Form::Plain, ..settings };
        let [before, after] = [old, new].map(|cluster| World::new(cluster, settings.clone(), facts.clone(), &families));
        let matrix = Matrix::new(&[&before, &after]);
        let pods: Vec<_> = matrix.parties.iter().map(|party| party.kind == PartyKind::Pods).collect();
        let (opened, closed) = (matrix.opened(&pods), matrix.closed(&pods));
        let used: BTreeSet<_> =
            opened.iter().chain(&closed).flat_map(|connection| [connection.from, connection.to]).collect();
        // The objects in the files come first, so that the summary never leaves them out for others.
        let (ours, others): (Vec<_>, Vec<_>) = after.index.shortfalls().partition(|(id, _)| manifests.defines(id));
        warnings.extend(summarise(ours.into_iter().chain(others)));
        warnings.extend(caveats(&after, |_| true));
        warnings.extend(lint(&before, &after, |id| manifests.defines(id)));
        warn(&warnings);
        let answer = Answer {
            opened: ConnectionLine::list(&opened, &matrix.parties),
            closed: ConnectionLine::list(&closed, &matrix.parties),
            parties: used.into_iter().map(|index| &matrix.parties[index]).collect(),
            warnings: [manifests.warnings, warnings].concat(),
        };
        self.output.show(&answer, |out| answer.write(out))?;
        Ok(opened.is_empty() && closed.is_empty())
    }
}

impl Answer<'_> {
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.opened.is_empty() && self.closed.is_empty() {
            return writeln!(out, "No connection changes.");
        }
        let (from, to) = ConnectionLine::widths(self.opened.iter().chain(&self.closed));
        for (sign, lines) in [(green("+"), &self.opened), (red("-"), &self.closed)] {
            for line in lines {
                writeln!(out, "{sign} {:from$} -> {:to$}  {}", plain(line.from), plain(line.to), line.label())?;
            }
        }
        writeln!(out, "\n{} opened, {} closed.", self.opened.len(), self.closed.len())
    }
}
