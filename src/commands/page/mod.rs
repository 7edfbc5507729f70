//! An answer as one HTML page. The data goes into it as JSON, and its script draws the rest.

use std::collections::BTreeSet;
use std::io::{self, Write};

use analysis::connections::{EndShape, IsolatedDirections, LineEnd, Parties, PartyKind, RuleUses, SummaryLine};
use analysis::files::Details;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::located::LocatedCause;

pub struct Page<'a> {
    pub title: &'a str,
    pub parties: &'a Parties,
    /// For each class.
    pub isolation: &'a [Option<IsolatedDirections>],
    /// The indexes of the parties that the question is about.
    pub listed: BTreeSet<usize>,
    pub layers: Vec<Layer<'a>>,
    /// Sentences for the top of the page.
    pub summary: Vec<String>,
    pub warnings: &'a [String],
    pub incomplete: &'a [String],
}

/// Connections that are drawn alike.
pub struct Layer<'a> {
    /// `allowed`, `opened` or `closed`.
    pub name: &'a str,
    pub lines: Vec<SummaryLine>,
    pub rules: &'a RuleUses,
    /// Where to look for the rules.
    pub files: &'a [&'a Details],
}

/// Sets of parties, each stored once. A set is a list of runs, each as its first index and the one after its last.
#[derive(Default)]
struct PartySets {
    numbers: FxHashMap<Vec<usize>, usize>,
    runs: Vec<Vec<usize>>,
}

impl PartySets {
    fn number(&mut self, mut parties: Vec<usize>) -> usize {
        parties.sort_unstable();
        let runs = parties.chunk_by(|a, b| a + 1 == *b).flat_map(|run| [run[0], run[0] + run.len()]).collect();
        *self.numbers.entry(runs).or_insert_with_key(|runs| {
            self.runs.push(runs.clone());
            self.runs.len() - 1
        })
    }
}

impl Page<'_> {
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut sets = PartySets::default();
        let layers: Vec<_> = self.layers.iter().map(|layer| self.layer(layer, &mut sets)).collect();
        let parties = self.parties.list.iter().enumerate().map(|(index, party)| {
            json!({
                "name": party.name,
                "namespace": party.namespace,
                "isWorkload": party.kind == PartyKind::Pods,
                "class": party.class,
                "isListed": self.listed.contains(&index),
                "isolation": self.isolation[party.class],
            })
        });
        let data = json!({
            "title": self.title,
            "summary": self.summary,
            "warnings": self.warnings,
            "incomplete": self.incomplete,
            "parties": parties.collect::<Value>(),
            "sets": sets.runs,
            "layers": layers,
        });
        // Only a `<` can end a script's text, and in JSON that occurs only within strings.
        let data = data.to_string().replace('<', "\\u003c");
        let (style, body) = (include_str!("page.css"), include_str!("page.html"));
        let script = [include_str!("data.js"), include_str!("map.js"), include_str!("view.js")].concat();
        write!(out, "{body}<style>\n{style}</style>\n<script type=\"application/json\" id=\"data\">{data}</script>\n")?;
        writeln!(out, "<script>\n{script}</script>")
    }

    fn layer(&self, Layer { name, lines, rules, files }: &Layer, sets: &mut PartySets) -> Value {
        let mut end = |end: &LineEnd| json!({"name": end.name, "isAll": end.shape == EndShape::All, "set": sets.number(self.parties.behind(end))});
        let lines: Value =
            lines.iter().map(|it| json!({"from": end(&it.from), "to": end(&it.to), "ports": it.ports})).collect();
        // For each class, its rules with the set of the parties that each allows.
        let uses = rules.by_class.iter().map(|uses| {
            let uses = uses.iter().map(|(rule, peers)| [*rule, sets.number(self.parties.in_classes(peers.ones()))]);
            uses.collect::<Vec<_>>()
        });
        let uses: Vec<_> = uses.collect();
        let rules: Vec<_> = rules.causes.iter().map(|cause| LocatedCause::new(cause, files)).collect();
        json!({"name": name, "lines": lines, "rules": rules, "uses": uses})
    }
}
