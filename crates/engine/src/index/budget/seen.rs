//! Remembers a namespace's selections, to tell how much the next one adds.

use model::objects::{Name, Operator, Selection};
use rustc_hash::FxHashSet;

/// Whether it is on the namespace or the pod, its key, and its value unless any will do.
type Label<'a> = (usize, &'a Name, Option<&'a Name>);

#[derive(Clone, Copy, PartialEq)]
pub enum Novelty {
    Repeated,
    /// It requires a label that no earlier one does. A pod is in no more of these than it has labels, times two.
    FirstForItsLabel,
    Other,
}

#[derive(Default)]
pub struct Seen<'a> {
    selections: FxHashSet<&'a Selection>,
    labels: FxHashSet<Label<'a>>,
}

impl<'a> Seen<'a> {
    /// Notes a selection in `pending`, and compares it with those here and there.
    pub fn note(&self, selection: &'a Selection, pending: &mut Self) -> Novelty {
        if self.selections.contains(selection) || !pending.selections.insert(selection) {
            return Novelty::Repeated;
        }
        let mut novelty = Novelty::Other;
        for (side, selector) in [&selection.namespaces, &selection.labels].into_iter().enumerate() {
            for requirement in selector.requirements() {
                let labels: Vec<_> = match &requirement.operator {
                    Operator::In(values) => values.iter().map(|value| (side, &requirement.key, Some(value))).collect(),
                    Operator::Exists => vec![(side, &requirement.key, None)],
                    Operator::NotIn(_) | Operator::Absent => continue,
                };
                if labels.iter().all(|label| !self.labels.contains(label) && !pending.labels.contains(label)) {
                    novelty = Novelty::FirstForItsLabel;
                }
                pending.labels.extend(labels);
            }
        }
        novelty
    }

    pub fn commit(&mut self, pending: Self) {
        self.selections.extend(pending.selections);
        self.labels.extend(pending.labels);
    }
}
