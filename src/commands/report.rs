//! The answer of `plan` and `diff`, and their exit status.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::mem::ManuallyDrop;

use analysis::Snapshot;
use analysis::connections::{
    ChangeKind, Comparison, ConnectionSet, Party, PolicyChange, Proposal, SummaryLine, compare,
};
use analysis::files::Details;
use clap::{Args, ValueEnum};
use serde::Serialize;

use super::connection_line::{ConnectionLine, Streamed};
use super::options::NamespaceFilter;
use super::output::{MAX_COLUMN, code, fitted, gaps, green, json, markdown_row, plain, print, red, warn};
use super::page::{Layer, Page};
use super::progress::Progress;

/// In each list of a Markdown answer, unless all pairs are asked for. A comment on a pull request has a size limit.
const MAX_ROWS: usize = 100;

#[derive(Args)]
pub struct ReportOptions {
    #[command(flatten)]
    pub namespaces: NamespaceFilter,
    /// What makes the exit status 1
    #[arg(long, value_name = "WHAT", value_delimiter = ',', default_value = "opened,closed")]
    fail_on: Vec<FailOn>,
    /// Let an answer pass though something that bears on it was not judged
    #[arg(long)]
    accept_incomplete: bool,
    /// List every pair of workloads, and not whole namespaces
    #[arg(long)]
    all_pairs: bool,
    /// The form of the answer
    #[arg(short, long, value_enum, default_value = "text")]
    output: ReportFormat,
}

#[derive(Clone, Copy, ValueEnum)]
enum FailOn {
    Opened,
    Closed,
    Warning,
}

#[derive(Clone, Copy, ValueEnum)]
enum ReportFormat {
    Text,
    Json,
    Markdown,
    /// One page that needs no network
    Html,
}

impl ReportOptions {
    pub fn wants_reasons(&self) -> bool {
        matches!(self.output, ReportFormat::Html)
    }

    /// Returns whether the answer passes: nothing that `--fail-on` lists was found, and nothing was left unjudged.
    pub fn compare_and_report(&self, snapshot: Snapshot, proposal: &Proposal) -> anyhow::Result<bool> {
        // The process ends next, which frees a large cluster much faster than dropping it does.
        let snapshot = ManuallyDrop::new(snapshot);
        let answer =
            &ManuallyDrop::new(Progress::during("Comparing the connections", || compare(&snapshot, proposal))?);
        let comparison = &answer.result;
        let [opened, closed] = [&comparison.opened, &comparison.closed].map(|set| set.count(&comparison.parties));
        let warnings = answer.diagnostics.iter().map(ToString::to_string).collect();
        let report = ComparisonReport {
            comparison,
            opened,
            closed,
            warnings,
            incomplete: gaps(answer),
            all_pairs: self.all_pairs,
        };
        warn(&report.warnings);
        print(|out| match self.output {
            ReportFormat::Text => report.text(out),
            ReportFormat::Json => report.json(out),
            ReportFormat::Markdown => report.markdown(out),
            ReportFormat::Html => report.html(out, [&proposal.files.details, &snapshot.documents.details]),
        })?;
        let is_found = |finding: &FailOn| match finding {
            FailOn::Opened => opened > 0 || report.has_escapes(),
            FailOn::Closed => closed > 0,
            FailOn::Warning => !report.warnings.is_empty(),
        };
        Ok(!self.fail_on.iter().any(is_found) && (self.accept_incomplete || report.incomplete.is_empty()))
    }
}

struct ComparisonReport<'a> {
    comparison: &'a Comparison,
    opened: usize,
    closed: usize,
    warnings: Vec<String>,
    incomplete: Vec<String>,
    all_pairs: bool,
}

/// From, to, and the ports.
type ReportLine = [String; 3];

impl ComparisonReport<'_> {
    fn lines<'a>(&'a self, set: &'a ConnectionSet) -> Box<dyn Iterator<Item = ReportLine> + 'a> {
        let parties = &self.comparison.parties;
        if !self.all_pairs {
            let line = |SummaryLine { from, to, ports, .. }| [from.name.clone(), to.name.clone(), ports];
            return Box::new(set.summary(parties).into_iter().map(line));
        }
        Box::new(set.each_pair(parties).map(|connection| {
            let (from, to) = (&parties.list[connection.from], &parties.list[connection.to]);
            [from.name.clone(), to.name.clone(), connection.label(parties.port_names(to.kind))]
        }))
    }

    /// Whether a workload comes to the host network.
    fn has_escapes(&self) -> bool {
        !self.comparison.moved_to_host_network.is_empty() || !self.comparison.new_on_host_network.is_empty()
    }

    fn totals(&self) -> String {
        let escapes = if self.has_escapes() { ", and all is open for what comes to the host network" } else { "" };
        let counts = format!("{} opened, {} closed{escapes}", self.opened, self.closed);
        match (self.opened + self.closed > 0 || self.has_escapes(), self.incomplete.is_empty()) {
            (false, true) => "No connection changes.".to_owned(),
            (true, true) => format!("{counts}."),
            (_, false) => format!("{counts}, in what could be judged. The answer is incomplete."),
        }
    }

    /// One sentence for each policy that changes and each workload that escapes. `quote` marks a name.
    fn events(&self, quote: impl Fn(&str) -> String) -> Vec<String> {
        let Comparison { policies, moved_to_host_network, new_on_host_network, .. } = self.comparison;
        let moves = [(moved_to_host_network, "moves to"), (new_on_host_network, "is new on")]
            .into_iter()
            .flat_map(|(names, verb)| names.iter().map(move |name| (name, verb)));
        let moves =
            moves.map(|(name, verb)| format!("{} {verb} the host network, which no policy governs.", quote(name)));
        let policies = policies.iter().map(|PolicyChange { policy, change, selects_no_known_workload }| {
            let verb = match change {
                ChangeKind::Added => "added",
                ChangeKind::Changed => "changed",
                ChangeKind::Removed => "removed",
            };
            let remark = if *selects_no_known_workload { " It selects no workload that we know." } else { "" };
            format!("{} is {verb}.{remark}", quote(&policy.to_string()))
        });
        moves.chain(policies).collect()
    }

    fn text(&self, out: &mut dyn Write) -> io::Result<()> {
        let Comparison { opened, closed, .. } = self.comparison;
        let events = self.events(plain);
        events.iter().try_for_each(|event| writeln!(out, "{}", fitted(event)))?;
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
            let line = format!("{sign} {:from_width$} -> {:to_width$}  {ports}", plain(&from), plain(&to));
            writeln!(out, "{}", fitted(&line))?;
        }
        write!(out, "{gap}")?;
        self.incomplete
            .iter()
            .try_for_each(|gap| writeln!(out, "{}\n", fitted(&format!("Not judged: {}", plain(gap)))))?;
        writeln!(out, "{}", self.totals())
    }

    fn markdown(&self, out: &mut dyn Write) -> io::Result<()> {
        let Comparison { opened, closed, .. } = self.comparison;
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
        section("Not judged", "", &mut self.incomplete.iter().map(|gap| format!("- {}", code(gap))))?;
        section("Changes", "", &mut self.events(code).into_iter().map(|event| format!("- {event}")))?;
        for (title, set) in [("Opened", opened), ("Closed", closed)] {
            let mut rows = self.lines(set).map(markdown_row);
            section(title, "| From | To | Ports |\n| --- | --- | --- |\n", &mut rows)?;
        }
        section("Warnings", "", &mut self.warnings.iter().map(|warning| format!("- {}", code(warning))))
    }

    /// `files` are those after the change, and those before.
    fn html(&self, out: &mut dyn Write, files: [&Details; 2]) -> io::Result<()> {
        let Comparison { parties, opened, closed, reasons: Some(reasons), .. } = self.comparison else {
            return Err(io::Error::other("the comparison lacks its reasons"));
        };
        let [allowing, once_allowing] = &reasons.rules;
        Page {
            title: "Changes to connections",
            parties,
            isolation: &reasons.isolation,
            listed: opened.ends(parties).chain(closed.ends(parties)).collect(),
            layers: vec![
                Layer { name: "opened", lines: opened.summary(parties), rules: allowing, files: &files },
                Layer { name: "closed", lines: closed.summary(parties), rules: once_allowing, files: &files[1..] },
            ],
            summary: [self.totals()].into_iter().chain(self.events(str::to_owned)).collect(),
            warnings: &self.warnings,
            incomplete: &self.incomplete,
        }
        .write(out)
    }

    fn json(&self, out: &mut dyn Write) -> io::Result<()> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Json<'a, C> {
            policies: &'a [PolicyChange],
            opened: C,
            closed: C,
            moved_to_host_network: &'a [String],
            new_on_host_network: &'a [String],
            parties: Vec<&'a Party>,
            warnings: &'a [String],
            incomplete: &'a [String],
        }
        let Comparison { policies, parties, opened, closed, moved_to_host_network, new_on_host_network, .. } =
            self.comparison;
        let Self { warnings, incomplete, .. } = self;
        let used: BTreeSet<_> = opened.ends(parties).chain(closed.ends(parties)).collect();
        let [opened, closed] = [opened, closed]
            .map(|set| Streamed(move || set.each_pair(parties).map(|it| ConnectionLine::new(&it, parties))));
        let parties = used.into_iter().map(|index| &parties.list[index]).collect();
        json(
            out,
            &Json {
                policies,
                opened,
                closed,
                moved_to_host_network,
                new_on_host_network,
                parties,
                warnings,
                incomplete,
            },
        )
    }
}
