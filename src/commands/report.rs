//! The answer of `plan` and `diff`, and their exit status.

use std::collections::BTreeSet;
use std::io::{self, Write};

use analysis::connections::{Comparison, ConnectionSet, Party, PolicyChange, SummaryLine, Verb, summarise_connections};
use analysis::files::Warning;
use clap::{Args, ValueEnum};
use serde::Serialize;

use super::connection_line::{ConnectionLine, Streamed};
use super::options::NamespaceFilter;
use super::output::{MAX_COLUMN, green, json, plain, print, red, warn};

/// In each list of a Markdown answer, unless all pairs are asked for. A comment on a pull request has a size limit.
const MAX_ROWS: usize = 100;
const NO_CHANGES: &str = "No connection changes.";

#[derive(Args)]
pub struct ReportOptions {
    #[command(flatten)]
    pub namespaces: NamespaceFilter,
    /// What makes the exit status 1
    #[arg(long, value_name = "WHAT", value_delimiter = ',', default_value = "opened,closed")]
    fail_on: Vec<Finding>,
    /// List every pair of workloads, and not whole namespaces
    #[arg(long)]
    all_pairs: bool,
    /// The form of the answer
    #[arg(short, long, value_enum, default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Finding {
    Opened,
    Closed,
    Warning,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Markdown,
}

impl ReportOptions {
    /// Returns whether nothing that `--fail-on` lists was found.
    pub fn report(
        &self,
        mut comparison: Comparison,
        of_files: &[&Warning],
        notes: Vec<String>,
    ) -> anyhow::Result<bool> {
        let about_changes =
            of_files.iter().filter(|it| it.object.as_ref().is_none_or(|id| comparison.changes.contains(id)));
        let earlier: Vec<_> = about_changes.map(ToString::to_string).chain(notes).collect();
        comparison.warnings.splice(..0, earlier);
        let [opened, closed] = [&comparison.opened, &comparison.closed].map(|set| set.count(&comparison.parties));
        let report = Report { comparison: &comparison, opened, closed, all_pairs: self.all_pairs };
        warn(&comparison.warnings);
        print(|out| match self.output {
            Format::Text => report.text(out),
            Format::Json => report.json(out),
            Format::Markdown => report.markdown(out),
        })?;
        Ok(!self.fail_on.iter().any(|finding| match finding {
            Finding::Opened => opened > 0 || !comparison.ungoverned.is_empty(),
            Finding::Closed => closed > 0,
            Finding::Warning => !comparison.warnings.is_empty(),
        }))
    }
}

struct Report<'a> {
    comparison: &'a Comparison,
    opened: usize,
    closed: usize,
    all_pairs: bool,
}

/// From, to, and the ports.
type Line = [String; 3];

impl Report<'_> {
    fn lines<'a>(&'a self, set: &'a ConnectionSet) -> Box<dyn Iterator<Item = Line> + 'a> {
        let parties = &self.comparison.parties;
        if !self.all_pairs {
            return Box::new(
                summarise_connections(set, parties)
                    .into_iter()
                    .map(|SummaryLine { from, to, ports, .. }| [from, to, ports]),
            );
        }
        Box::new(set.each_pair(parties).map(|connection| {
            let (from, to) = (&parties.list[connection.from], &parties.list[connection.to]);
            [from.name.clone(), to.name.clone(), connection.label(parties.port_names(to.kind))]
        }))
    }

    fn totals(&self) -> String {
        if self.opened + self.closed + self.comparison.ungoverned.len() == 0 {
            return NO_CHANGES.to_owned();
        }
        format!("{} opened, {} closed.", self.opened, self.closed)
    }

    /// One sentence for each policy that changes and each workload that escapes. `quote` marks a name.
    fn events(&self, quote: impl Fn(&str) -> String) -> Vec<String> {
        let Comparison { policies, ungoverned, .. } = self.comparison;
        let moves = ungoverned
            .iter()
            .map(|name| format!("{} moves to the host network, which no policy governs.", quote(name)));
        let policies = policies.iter().map(|PolicyChange { policy, change, selects_no_known_workload }| {
            let verb = match change {
                Verb::Added => "added",
                Verb::Changed => "changed",
                Verb::Removed => "removed",
            };
            let remark = if *selects_no_known_workload { " It selects no workload that we know." } else { "" };
            format!("{} is {verb}.{remark}", quote(&policy.to_string()))
        });
        moves.chain(policies).collect()
    }

    fn text(&self, out: &mut dyn Write) -> io::Result<()> {
        let Comparison { opened, closed, .. } = self.comparison;
        let events = self.events(plain);
        events.iter().try_for_each(|event| writeln!(out, "{event}"))?;
        if !events.is_empty() {
            writeln!(out)?;
        }
        let signed = [(green("+"), opened), (red("-"), closed)];
        let mut lines = signed.iter().flat_map(|(sign, set)| self.lines(set).map(move |line| (sign, line)));
        // The first lines set the widths, so that a long answer need not be held.
        let first: Vec<_> = lines.by_ref().take(10_000).collect();
        let width = |column: usize| {
            first.iter().map(|(_, line)| line[column].len()).filter(|it| *it <= MAX_COLUMN).max().unwrap_or(0)
        };
        let (from_width, to_width, gap) = (width(0), width(1), if first.is_empty() { "" } else { "\n" });
        for (sign, [from, to, ports]) in first.into_iter().chain(lines) {
            writeln!(out, "{sign} {:from_width$} -> {:to_width$}  {ports}", plain(&from), plain(&to))?;
        }
        writeln!(out, "{gap}{}", self.totals())
    }

    fn markdown(&self, out: &mut dyn Write) -> io::Result<()> {
        let Comparison { opened, closed, warnings, .. } = self.comparison;
        let limit = if self.all_pairs { usize::MAX } else { MAX_ROWS };
        writeln!(out, "### Network policy\n\n{}", self.totals())?;
        let mut section = |title: &str, head: &str, rows: &mut dyn Iterator<Item = String>| {
            for (index, row) in rows.take(limit).enumerate() {
                if index == 0 {
                    write!(out, "\n**{title}**\n\n{head}")?;
                }
                writeln!(out, "{row}")?;
            }
            match rows.count() {
                0 => Ok(()),
                more => writeln!(out, "\nThere are {more} more, which the text form lists."),
            }
        };
        section("Changes", "", &mut self.events(code).into_iter().map(|event| format!("- {event}")))?;
        for (title, set) in [("Opened", opened), ("Closed", closed)] {
            let mut rows = self.lines(set).map(|line| format!("| {} |", line.map(|cell| code(&cell)).join(" | ")));
            section(title, "| From | To | Ports |\n| --- | --- | --- |\n", &mut rows)?;
        }
        section("Warnings", "", &mut warnings.iter().map(|warning| format!("- {}", code(warning))))
    }

    fn json(&self, out: &mut dyn Write) -> io::Result<()> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Json<'a, C> {
            policies: &'a [PolicyChange],
            opened: C,
            closed: C,
            moved_to_host_network: &'a [String],
            parties: Vec<&'a Party>,
            warnings: &'a [String],
        }
        let Comparison { policies, parties, opened, closed, ungoverned, warnings, .. } = self.comparison;
        let used: BTreeSet<_> = opened.ends(parties).chain(closed.ends(parties)).collect();
        let [opened, closed] = [opened, closed]
            .map(|set| Streamed(move || set.each_pair(parties).map(|it| ConnectionLine::new(&it, parties))));
        let parties = used.into_iter().map(|index| &parties.list[index]).collect();
        json(out, &Json { policies, opened, closed, moved_to_host_network: ungoverned, parties, warnings })
    }
}

/// Text from outside as a Markdown code span, in which it can be no link, image or mention.
fn code(text: &str) -> String {
    format!("`{}`", plain(text).replace('`', "'").replace('|', "¦"))
}
