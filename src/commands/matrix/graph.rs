//! The matrix as a picture, for Graphviz or Mermaid. Each namespace is a box.

use std::collections::BTreeMap;
use std::io::{self, Write};

use analysis::connections::{EndShape, LineEnd, PartyKind};
use model::objects::{Name, first_few};

use super::MatrixReport;
use crate::commands::output::{plain, warn};

/// Mermaid draws no more, unless it is configured to.
const MERMAID_EDGES: usize = 500;

#[derive(Default)]
pub struct Graph {
    /// By namespace, with the empty name for what is in none. Then by label.
    boxes: BTreeMap<Name, BTreeMap<String, Node>>,
    node_count: usize,
    /// The numbers of the two nodes, and the label.
    edges: Vec<(usize, usize, String)>,
}

struct Node {
    number: usize,
    /// Whether it is known workloads.
    is_solid: bool,
}

impl Graph {
    pub(super) fn of(report: &MatrixReport) -> io::Result<Self> {
        let (mut graph, parties) = (Self::default(), &report.matrix.parties);
        let mut node_of = |end: &LineEnd| match &end.shape {
            EndShape::Party(index) => {
                let party = &parties.list[*index];
                let label = party.name.strip_prefix(&format!("{}/", party.namespace)).unwrap_or(&party.name);
                graph.node(&party.namespace, label, party.kind == PartyKind::Pods)
            }
            EndShape::Namespace(name) => graph.node(name, "every workload", false),
            EndShape::Several | EndShape::All => graph.node(&Name::default(), &end.name, false),
        };
        let asked_for = (0..parties.list.len()).filter(|it| report.matrix.asks_for(*it));
        asked_for.filter(|it| parties.list[*it].kind == PartyKind::Pods).for_each(|it| _ = node_of(&parties.end(it)));
        let mut edges = Vec::new();
        report.for_each_line(|from, to, ports| {
            let rules = report.rule_names(from, to).map(|names| format!(": {}", first_few(&names)));
            edges.push((node_of(from), node_of(to), format!("{ports}{}", rules.unwrap_or_default())));
            Ok(())
        })?;
        Ok(Self { edges, ..graph })
    }

    fn node(&mut self, namespace: &Name, label: &str, is_solid: bool) -> usize {
        let node = self.boxes.entry(namespace.clone()).or_default().entry(label.to_owned()).or_insert_with(|| {
            self.node_count += 1;
            Node { number: self.node_count - 1, is_solid }
        });
        node.number
    }

    pub fn dot(&self, out: &mut dyn Write) -> io::Result<()> {
        let quoted = |text: &str| plain(text).replace('\\', r"\\").replace('"', "\\\"").replace('&', "&amp;");
        writeln!(out, "digraph connections {{\n  rankdir=LR;\n  node [shape=box];")?;
        for (index, (namespace, nodes)) in self.boxes.iter().enumerate() {
            let indent = if namespace.is_empty() { "  " } else { "    " };
            if !namespace.is_empty() {
                writeln!(out, "  subgraph cluster_{index} {{\n    label=\"{}\";", quoted(namespace))?;
            }
            for (label, Node { number, is_solid }) in nodes {
                let style = if *is_solid { "" } else { ", style=dashed" };
                writeln!(out, "{indent}n{number} [label=\"{}\"{style}];", quoted(label))?;
            }
            if !namespace.is_empty() {
                writeln!(out, "  }}")?;
            }
        }
        for (from, to, label) in &self.edges {
            writeln!(out, "  n{from} -> n{to} [label=\"{}\"];", quoted(label))?;
        }
        writeln!(out, "}}")
    }

    pub fn mermaid(&self, out: &mut dyn Write) -> io::Result<()> {
        let entity = |c: char| match c.is_ascii_alphanumeric() || " /.,:-+()".contains(c) {
            true => c.to_string(),
            false => format!("#{};", u32::from(c)),
        };
        let quoted = |text: &str| text.chars().map(entity).collect::<String>();
        if self.edges.len() > MERMAID_EDGES {
            let count = self.edges.len();
            warn([format!("Mermaid draws at most {MERMAID_EDGES} edges, and there are {count}; give -n, or -o html")]);
        }
        writeln!(out, "flowchart LR")?;
        for (index, (namespace, nodes)) in self.boxes.iter().enumerate() {
            let indent = if namespace.is_empty() { "  " } else { "    " };
            if !namespace.is_empty() {
                writeln!(out, "  subgraph s{index}[\"{}\"]", quoted(namespace))?;
            }
            for (label, Node { number, is_solid }) in nodes {
                let (open, close) = if *is_solid { ("[", "]") } else { ("([", "])") };
                writeln!(out, "{indent}n{number}{open}\"{}\"{close}", quoted(label))?;
            }
            if !namespace.is_empty() {
                writeln!(out, "  end")?;
            }
        }
        self.edges.iter().try_for_each(|(from, to, label)| writeln!(out, "  n{from} -->|\"{}\"| n{to}", quoted(label)))
    }
}
