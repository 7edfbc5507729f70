//! `ovn-netpol matrix`

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use clap::{Args, ValueEnum};
use serde::Serialize;

use super::connection_line::ConnectionLine;
use super::output::{bold, json, plain, print, warn};
use super::source::{Snapshot, SourceOptions};
use crate::analysis::{self, Party, PartyKind, World};
use crate::compile::Form;
use crate::index::Settings;
use crate::kubernetes::fields::parse_selector;
use crate::objects::Selector;

#[derive(Args)]
#[command(after_help = "Examples:
  ovn-netpol matrix -n shop
  ovn-netpol matrix -f manifests/ -l app=db -o json
  ovn-netpol matrix -n shop -o dot | dot -Tsvg > shop.svg")]
pub struct Matrix {
    /// Only connections with an end in this namespace; may be repeated
    #[arg(short, long, value_name = "NAME", value_delimiter = ',')]
    namespace: Vec<String>,
    /// Only connections with an end that has these labels, as in app=db,tier!=test
    #[arg(short = 'l', long, value_parser = parse_selector)]
    selector: Option<Selector>,
    /// The form of the answer
    #[arg(short, long, value_enum, default_value = "table")]
    output: Format,
    #[command(flatten)]
    source: SourceOptions,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    #[value(alias = "text")]
    Table,
    Json,
    /// Graphviz
    #[value(alias = "graphviz")]
    Dot,
    Mermaid,
}

#[derive(Serialize)]
struct Answer<'a> {
    #[serde(serialize_with = "values")]
    parties: BTreeMap<usize, &'a Party>,
    connections: Vec<ConnectionLine<'a>>,
}

fn values<S: serde::Serializer>(parties: &BTreeMap<usize, &Party>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(parties.values())
}

impl Matrix {
    pub async fn execute(self) -> anyhow::Result<()> {
        let Snapshot { cluster, settings, facts, notes, .. } = self.source.snapshot().await?;
        let world = World::new(cluster, Settings { form: Form::Plain, ..settings }, facts, &[]);
        let caveats = analysis::caveats(&world, |_| true);
        warn(&[notes, caveats, analysis::summarise(world.index.shortfalls())].concat());
        let matrix = analysis::Matrix::new(&[&world]);
        let selector = self.selector.unwrap_or_default();
        let shown: Vec<_> =
            matrix.parties.iter().map(|party| party.is_in(&world, &self.namespace, &selector)).collect();
        if !shown.contains(&true) {
            warn(&["there is no pod or workload to show".to_owned()]);
        }
        let connections = matrix.allowed(&shown);
        let used: BTreeSet<_> = connections.iter().flat_map(|connection| [connection.from, connection.to]).collect();
        // A node or host that nobody reaches is listed too, or it would seem part of the network around it.
        let is_listed = |(index, party): &(usize, &Party)| {
            shown[*index] || used.contains(index) || matches!(party.kind, PartyKind::Nodes | PartyKind::Hosts)
        };
        let parties = matrix.parties.iter().enumerate().filter(is_listed).collect();
        let answer = Answer { parties, connections: ConnectionLine::list(&connections, &matrix.parties) };
        print(|out| match self.output {
            Format::Table => answer.table(out),
            Format::Json => json(out, &answer),
            Format::Dot => answer.dot(out),
            Format::Mermaid => answer.mermaid(out),
        })
    }
}

impl Answer<'_> {
    fn table(&self, out: &mut dyn Write) -> io::Result<()> {
        let (from, to) = ConnectionLine::widths(self.connections.iter());
        writeln!(out, "{}", bold(format!("{:from$}  {:to$}  PORTS", "FROM", "TO")))?;
        self.connections
            .iter()
            .try_for_each(|line| writeln!(out, "{:from$}  {:to$}  {}", plain(line.from), plain(line.to), line.label()))
    }

    fn dot(&self, out: &mut dyn Write) -> io::Result<()> {
        let quoted = |text: &str| plain(text).replace('\\', r"\\").replace('"', "\\\"").replace('&', "&amp;");
        writeln!(out, "digraph connections {{\n  rankdir=LR;\n  node [shape=box];")?;
        for (index, party) in &self.parties {
            let style = if party.kind == PartyKind::Pods { "" } else { ", style=dashed" };
            writeln!(out, "  n{index} [label=\"{}\"{style}];", quoted(&party.name))?;
        }
        for line in &self.connections {
            writeln!(out, "  n{} -> n{} [label=\"{}\"];", line.connection.from, line.connection.to, line.label())?;
        }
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
        for (index, party) in &self.parties {
            writeln!(out, "  n{index}[\"{}\"]", party.name.chars().map(entity).collect::<String>())?;
        }
        self.connections.iter().try_for_each(|line| {
            writeln!(out, "  n{} -->|\"{}\"| n{}", line.connection.from, line.label(), line.connection.to)
        })
    }
}
