//! `ovn-netpol matrix`

mod graph;
mod tables;

use std::io::{self, Write};
use std::rc::Rc;

use analysis::connections::{Connection, LineEnd, Matrix, MatrixQuestion, PartyPattern, RuleUses, SummaryLine};
use analysis::files::Details;
use clap::{Args, ValueEnum};
use model::fields::parse_selector;
use model::objects::Selector;
use rustc_hash::FxHashMap;
use serde::Serialize;

use self::graph::Graph;
use super::connection_line::{ConnectionLine, Streamed};
use super::located::LocatedCause;
use super::options::{NamespaceFilter, StagedOption};
use super::output::{gaps, json, print, remarks, warn};
use super::page::{Layer, Page};
use super::progress::Progress;
use super::source::SourceOptions;

#[derive(Args)]
#[command(after_help = "Examples:
  ovn-netpol matrix -n shop
  ovn-netpol matrix -f manifests/ --to shop/db --rules
  ovn-netpol matrix -o html > connections.html
  ovn-netpol matrix -n shop -o dot | dot -Tsvg > shop.svg")]
pub struct MatrixCommand {
    #[command(flatten)]
    namespaces: NamespaceFilter,
    /// Only connections with an end that has these labels, as in app=db,tier!=test
    #[arg(short = 'l', long, value_parser = parse_selector)]
    selector: Option<Selector>,
    /// Only connections from this namespace, workload (shop/web), pods (shop/{app=web}), address or CIDR; may be repeated
    #[arg(long, value_name = "WHAT")]
    from: Vec<PartyPattern>,
    /// Only connections to one of those, or to a domain name; may be repeated
    #[arg(long, value_name = "WHAT")]
    to: Vec<PartyPattern>,
    /// Name the rules that allow each connection
    #[arg(long)]
    rules: bool,
    /// List every pair of workloads, and not whole namespaces, as JSON and CSV always do
    #[arg(long)]
    all_pairs: bool,
    /// The form of the answer
    #[arg(short, long, value_enum, default_value = "table")]
    output: MatrixFormat,
    #[command(flatten)]
    staged: StagedOption,
    #[command(flatten)]
    pub source: SourceOptions,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum MatrixFormat {
    #[value(alias = "text")]
    Table,
    Json,
    Csv,
    Markdown,
    /// One page that needs no network
    Html,
    /// Graphviz
    #[value(alias = "graphviz")]
    Dot,
    Mermaid,
}

struct MatrixReport<'a> {
    matrix: &'a Matrix,
    /// `None` if every pair gets a line.
    summary: Option<Vec<SummaryLine>>,
    /// `None` unless they are asked for.
    rules: Option<RuleUses>,
    details: &'a Details,
}

impl MatrixCommand {
    pub async fn execute(self) -> anyhow::Result<()> {
        let is_page = self.output == MatrixFormat::Html;
        let is_summarised =
            is_page || !(self.all_pairs || matches!(self.output, MatrixFormat::Json | MatrixFormat::Csv));
        let mut snapshot = match self.rules || is_page {
            true => self.source.detailed_snapshot(&self.namespaces, &self.staged).await?,
            false => self.source.snapshot(&self.namespaces).await?,
        };
        self.source.live.add_acl_tables(&mut snapshot).await?;
        let question = MatrixQuestion {
            namespaces: self.namespaces.listed(),
            selector: self.selector.unwrap_or_default(),
            patterns: [&self.from, &self.to],
            enforces_staged: self.staged.staged,
            is_summarised,
        };
        let answer = Progress::during("Compiling the policies", || question.answer(&snapshot))?;
        warn(remarks(&answer));
        let (matrix, details) = (&answer.result, &snapshot.documents.details);
        let summary = is_summarised.then(|| matrix.summary());
        let report = MatrixReport { matrix, summary, rules: self.rules.then(|| matrix.rule_uses()), details };
        print(|out| match self.output {
            MatrixFormat::Table => report.table(out),
            MatrixFormat::Json => report.json(out, &gaps(&answer)),
            MatrixFormat::Csv => report.csv(out),
            MatrixFormat::Markdown => report.markdown(out, &gaps(&answer)),
            MatrixFormat::Dot => Graph::of(&report)?.dot(out),
            MatrixFormat::Mermaid => Graph::of(&report)?.mermaid(out),
            MatrixFormat::Html => {
                let warnings: Vec<_> = answer.diagnostics.iter().map(ToString::to_string).collect();
                report.html(out, &warnings, &gaps(&answer))
            }
        })
    }
}

impl MatrixReport<'_> {
    /// Writes each line, given its ends and its ports in words.
    fn for_each_line(
        &self,
        mut write: impl FnMut(&Rc<LineEnd>, &Rc<LineEnd>, &str) -> io::Result<()>,
    ) -> io::Result<()> {
        if let Some(lines) = &self.summary {
            return lines.iter().try_for_each(|line| write(&line.from, &line.to, &line.ports));
        }
        let (parties, mut labels) = (&self.matrix.parties, FxHashMap::default());
        let ends: Vec<_> = (0..parties.list.len()).map(|party| parties.end(party)).collect();
        self.matrix.listing().connections().try_for_each(|connection| {
            let names = parties.port_names(parties.list[connection.to].kind);
            let key = (connection.family, connection.ports.clone(), names.is_empty());
            write(
                &ends[connection.from],
                &ends[connection.to],
                labels.entry(key).or_insert_with(|| connection.label(names)),
            )
        })
    }

    /// For the connections from some classes to others. `None` unless the rules are asked for.
    fn rules_behind(&self, from: &[usize], to: &[usize]) -> Option<Vec<LocatedCause<'_>>> {
        let causes = self.rules.as_ref()?.behind(from, to);
        Some(causes.into_iter().map(|cause| LocatedCause::new(cause, &[self.details])).collect())
    }

    fn json(&self, out: &mut dyn Write, incomplete: &[String]) -> io::Result<()> {
        #[derive(Serialize)]
        struct MatrixJson<'a, P, C> {
            parties: P,
            connections: C,
            incomplete: &'a [String],
        }
        let (listing, all) = (self.matrix.listing(), &self.matrix.parties);
        let line = |connection: Connection| {
            let mut line = ConnectionLine::new(&connection, all);
            line.rules = self.rules_behind(&[all.list[connection.from].class], &[all.list[connection.to].class]);
            line
        };
        let parties: Vec<_> = listing.listed_parties().into_iter().map(|index| &all.list[index]).collect();
        json(out, &MatrixJson { parties, connections: Streamed(|| listing.connections().map(line)), incomplete })
    }

    fn html(self, out: &mut dyn Write, warnings: &[String], incomplete: &[String]) -> io::Result<()> {
        let Self { matrix, summary, rules, details } = self;
        let (lines, rules) = (summary.unwrap_or_default(), rules.unwrap_or_else(|| matrix.rule_uses()));
        Page {
            title: "Who reaches whom",
            parties: &matrix.parties,
            isolation: &matrix.isolation(),
            listed: (0..matrix.parties.list.len()).filter(|party| matrix.asks_for(*party)).collect(),
            layers: vec![Layer { name: "allowed", lines, rules: &rules, files: &[details] }],
            summary: Vec::new(),
            warnings,
            incomplete,
        }
        .write(out)
    }
}
