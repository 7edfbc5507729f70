//! Finds the selections that could take an endpoint, at a cost that follows the size of the answer.

use super::postings::{ANY, Postings, SAMPLE, Term, anchor, distinct, terms};
use crate::objects::{Labels, Selection};

/// Where a selection is filed, which it needs to know in order to leave.
pub struct Placement(Box<[(Term, Term)]>);

/// The slots of selections, by a label of the namespace and one of the endpoint.
#[derive(Default)]
pub struct Selections(Postings);

impl Selections {
    pub fn insert(&mut self, selection: &Selection, slot: usize) -> Placement {
        let namespaces = anchor(&selection.namespaces, |term| self.0.under(term).take(SAMPLE).count());
        let count =
            |label| namespaces.iter().flat_map(|namespace| self.0.under_both(*namespace, label)).take(SAMPLE).count();
        let mut labels = anchor(&selection.labels, count);
        // Two long lists of values must not multiply.
        if namespaces.len() > 1 && namespaces.len() * labels.len() > SAMPLE {
            labels = [ANY].into();
        }
        let placement = Placement(namespaces.iter().flat_map(|n| labels.iter().map(|l| (*n, *l))).collect());
        self.0.insert(placement.0.iter().copied(), slot);
        placement
    }

    pub fn remove(&mut self, placement: &Placement, slot: usize) {
        self.0.remove(placement.0.iter().copied(), slot);
    }

    /// Every selection that could take an endpoint with these labels.
    pub fn for_endpoint(&self, namespace: &Labels, labels: &Labels) -> Vec<usize> {
        let used = terms(namespace).filter(|term| self.0.under(*term).next().is_some());
        distinct(used.flat_map(|namespace| terms(labels).flat_map(move |label| self.0.under_both(namespace, label))))
    }

    /// Every selection that could take a namespace with any of these labels.
    pub fn for_namespace<'a>(&self, versions: impl Iterator<Item = &'a Labels>) -> Vec<usize> {
        distinct(versions.flat_map(terms).flat_map(|term| self.0.under(term)))
    }

    #[cfg(test)]
    pub fn footprint(&self) -> usize {
        self.0.len()
    }
}
