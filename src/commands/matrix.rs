//! `ovn-netpol matrix`

use std::io::{self, Write};

use analysis::connections::{self, Parties, Party, PartyKind, World};
use clap::{Args, ValueEnum};
use engine::compile::Form;
use engine::index::Settings;
use model::fields::parse_selector;
use model::objects::Selector;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::connection_line::{ConnectionLine, Streamed};
use super::options::NamespaceFilter;
use super::output::{MAX_COLUMN, bold, json, plain, print, warn};
use super::progress::Progress;
use super::source::{Snapshot, SourceOptions};
use super::staged::StagedOption;

#[derive(Args)]
#[command(after_help = "Examples:
  ovn-netpol matrix -n shop
  ovn-netpol matrix -f manifests/ -l app=db -o json
  ovn-netpol matrix -n shop -o dot | dot -Tsvg > shop.svg")]
pub struct Matrix {
    #[command(flatten)]
    namespaces: NamespaceFilter,
    /// Only connections with an end that has these labels, as in app=db,tier!=test
    #[arg(short = 'l', long, value_parser = parse_selector)]
    selector: Option<Selector>,
    /// The form of the answer
    #[arg(short, long, value_enum, default_value = "table")]
    output: Format,
    #[command(flatten)]
    staged: StagedOption,
    #[command(flatten)]
    pub source: SourceOptions,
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

struct Answer<'a> {
    matrix: connections::Matrix<'a>,
    parties: &'a Parties,
    /// The indexes of the parties to list.
    listed: Vec<usize>,
}

impl Matrix {
    pub async fn execute(self) -> anyhow::Result<()> {
        let (snapshot, _) = self.source.snapshot().await?;
        snapshot.check_staged(&self.staged)?;
        let Snapshot { mut cluster, settings, facts, mut notes, names, .. } = snapshot;
        self.namespaces.warn_of_unknown(&cluster);
        let staged = self.staged.apply(&mut cluster);
        notes.extend(self.staged.note(&staged, |id| self.namespaces.includes(&id.namespace)));
        notes.extend(connections::names::stand_in_for_answers(std::slice::from_mut(&mut cluster), names.wildcards));
        let world = Progress::during("Compiling the policies", || {
            World::new(&cluster, Settings { form: Form::Plain, ..settings }, facts, &[])
        });
        let caveats = connections::caveats(&world, |_| true);
        warn(&[notes, caveats, connections::summarise(world.index.shortfalls())].concat());
        let parties = &Parties::new(&[&world], &Default::default());
        let selector = self.selector.unwrap_or_default();
        let shown: Vec<_> =
            parties.list.iter().map(|party| party.is_in(&world, self.namespaces.listed(), &selector)).collect();
        if !shown.contains(&true) {
            warn(&["there is no pod or workload to show".to_owned()]);
        }
        let matrix = connections::Matrix::new(&world, parties, shown);
        let answer = Answer { listed: matrix.listed_parties(), matrix, parties };
        print(|out| match self.output {
            Format::Table => answer.table(out),
            Format::Json => answer.json(out),
            Format::Dot => answer.dot(out),
            Format::Mermaid => answer.mermaid(out),
        })
    }
}

impl Answer<'_> {
    fn listed(&self) -> impl Iterator<Item = (usize, &Party)> {
        self.listed.iter().map(|index| (*index, &self.parties.list[*index]))
    }

    /// Writes each connection, given its ends and its ports in words.
    fn for_each_connection(&self, mut write: impl FnMut(usize, usize, &str) -> io::Result<()>) -> io::Result<()> {
        let mut labels = FxHashMap::default();
        self.matrix.connections().try_for_each(|connection| {
            let key = (connection.family, connection.ports.clone());
            write(connection.from, connection.to, labels.entry(key).or_insert_with(|| connection.label(&[])))
        })
    }

    fn table(&self, out: &mut dyn Write) -> io::Result<()> {
        let width = self.listed().map(|(_, party)| party.name.len()).fold("FROM".len(), usize::max).min(MAX_COLUMN);
        let names: Vec<_> = self.parties.list.iter().map(|party| format!("{:width$}  ", plain(&party.name))).collect();
        writeln!(out, "{}", bold(format!("{:width$}  {:width$}  PORTS", "FROM", "TO")))?;
        self.for_each_connection(|from, to, ports| writeln!(out, "{}{}{ports}", names[from], names[to]))
    }

    fn json(&self, out: &mut dyn Write) -> io::Result<()> {
        #[derive(Serialize)]
        struct Json<P, C> {
            parties: P,
            connections: C,
        }
        let parties = Streamed(|| self.listed().map(|(_, party)| party));
        let connections =
            Streamed(|| self.matrix.connections().map(|connection| ConnectionLine::new(&connection, self.parties)));
        json(out, &Json { parties, connections })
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
