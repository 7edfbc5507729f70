//! `ovn-netpol matrix`

use std::io::{self, Write};

use analysis::connections::{self, Listing, Party, PartyKind};
use clap::{Args, ValueEnum};
use model::fields::parse_selector;
use model::objects::Selector;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::connection_line::{ConnectionLine, Streamed};
use super::options::{NamespaceFilter, StagedOption};
use super::output::{MAX_COLUMN, bold, gaps, json, plain, print, remarks, warn};
use super::progress::Progress;
use super::source::SourceOptions;

#[derive(Args)]
#[command(after_help = "Examples:
  ovn-netpol matrix -n shop
  ovn-netpol matrix -f manifests/ -l app=db -o json
  ovn-netpol matrix -n shop -o dot | dot -Tsvg > shop.svg")]
pub struct MatrixCommand {
    #[command(flatten)]
    namespaces: NamespaceFilter,
    /// Only connections with an end that has these labels, as in app=db,tier!=test
    #[arg(short = 'l', long, value_parser = parse_selector)]
    selector: Option<Selector>,
    /// The form of the answer
    #[arg(short, long, value_enum, default_value = "table")]
    output: MatrixFormat,
    #[command(flatten)]
    staged: StagedOption,
    #[command(flatten)]
    pub source: SourceOptions,
}

#[derive(Clone, Copy, ValueEnum)]
enum MatrixFormat {
    #[value(alias = "text")]
    Table,
    Json,
    /// Graphviz
    #[value(alias = "graphviz")]
    Dot,
    Mermaid,
}

struct MatrixReport<'a> {
    listing: Listing<'a>,
    incomplete: Vec<String>,
    /// The indexes of the parties to list.
    listed: Vec<usize>,
}

impl MatrixCommand {
    pub async fn execute(self) -> anyhow::Result<()> {
        let (mut snapshot, selector) =
            (self.source.snapshot(&self.namespaces).await?, self.selector.unwrap_or_default());
        self.source.live.add_acl_tables(&mut snapshot).await?;
        let answer = Progress::during("Compiling the policies", || {
            connections::Matrix::of(&snapshot, self.namespaces.listed(), &selector, self.staged.staged)
        })?;
        warn(remarks(&answer));
        let listing = answer.result.listing();
        let report = MatrixReport { listed: listing.listed_parties(), listing, incomplete: gaps(&answer) };
        print(|out| match self.output {
            MatrixFormat::Table => report.table(out),
            MatrixFormat::Json => report.json(out),
            MatrixFormat::Dot => report.dot(out),
            MatrixFormat::Mermaid => report.mermaid(out),
        })
    }
}

impl MatrixReport<'_> {
    fn listed(&self) -> impl Iterator<Item = (usize, &Party)> {
        self.listed.iter().map(|index| (*index, &self.listing.parties.list[*index]))
    }

    /// Writes each connection, given its ends and its ports in words.
    fn for_each_connection(&self, mut write: impl FnMut(usize, usize, &str) -> io::Result<()>) -> io::Result<()> {
        let (parties, mut labels) = (self.listing.parties, FxHashMap::default());
        self.listing.connections().try_for_each(|connection| {
            let names = parties.port_names(parties.list[connection.to].kind);
            let key = (connection.family, connection.ports.clone(), names.is_empty());
            write(connection.from, connection.to, labels.entry(key).or_insert_with(|| connection.label(names)))
        })
    }

    fn table(&self, out: &mut dyn Write) -> io::Result<()> {
        let width = self.listed().map(|(_, party)| party.name.len()).fold("FROM".len(), usize::max).min(MAX_COLUMN);
        let names: Vec<_> =
            self.listing.parties.list.iter().map(|party| format!("{:width$}  ", plain(&party.name))).collect();
        writeln!(out, "{}", bold(format!("{:width$}  {:width$}  PORTS", "FROM", "TO")))?;
        self.for_each_connection(|from, to, ports| writeln!(out, "{}{}{ports}", names[from], names[to]))
    }

    fn json(&self, out: &mut dyn Write) -> io::Result<()> {
        #[derive(Serialize)]
        struct MatrixJson<'a, P, C> {
            parties: P,
            connections: C,
            incomplete: &'a [String],
        }
        let parties = Streamed(|| self.listed().map(|(_, party)| party));
        let connections = Streamed(|| {
            self.listing.connections().map(|connection| ConnectionLine::new(&connection, self.listing.parties))
        });
        json(out, &MatrixJson { parties, connections, incomplete: &self.incomplete })
    }

    fn dot(&self, out: &mut dyn Write) -> io::Result<()> {
        let quoted = |text: &str| plain(text).replace('\\', r"\\").replace('"', "\\\"").replace('&', "&amp;");
        writeln!(out, "digraph connections {{\n  rankdir=LR;\n  node [shape=box];")?;
        for (index, party) in self.listed() {
            let style = if party.kind == PartyKind::Pods { "" } else { ", style=dashed" };
            writeln!(out, "  n{index} [label=\"{}\"{style}];", quoted(&party.name))?;
        }
        self.for_each_connection(|from, to, ports| writeln!(out, "  n{from} -> n{to} [label=\"{ports}\"];"))?;
        writeln!(out, "}}")
    }

    fn mermaid(&self, out: &mut dyn Write) -> io::Result<()> {
        let entity = |c: char| {
            if c.is_ascii_alphanumeric() || " /.,:-+()".contains(c) {
                c.to_string()
            } else {
                format!("#{};", u32::from(c))
            }
        };
        writeln!(out, "flowchart LR")?;
        for (index, party) in self.listed() {
            writeln!(out, "  n{index}[\"{}\"]", party.name.chars().map(entity).collect::<String>())?;
        }
        self.for_each_connection(|from, to, ports| writeln!(out, "  n{from} -->|\"{ports}\"| n{to}"))
    }
}
