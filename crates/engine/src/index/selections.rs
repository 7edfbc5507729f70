//! Finds the selections that could match an endpoint, at a cost that follows the size of the answer.

use model::objects::{Labels, Selection};

use super::label_index::{ANY, LabelHash, LabelIndex, MAX_COUNTED, distinct, label_hashes, rarest_requirement};

/// Where a selection is filed, which it needs to know in order to leave.
pub struct Placement(Box<[(LabelHash, LabelHash)]>);

/// The slots of selections, by a label of the namespace and one of the endpoint.
#[derive(Default)]
pub struct Selections(LabelIndex);

impl Selections {
    pub fn insert(&mut self, selection: &Selection, slot: usize) -> Placement {
        let namespaces =
            rarest_requirement(&selection.namespaces, |label_hash| self.0.under(label_hash).take(MAX_COUNTED).count());
        let count = |label| {
            namespaces.iter().flat_map(|namespace| self.0.under_both(*namespace, label)).take(MAX_COUNTED).count()
        };
        let mut labels = rarest_requirement(&selection.labels, count);
        // Two long lists of values must not multiply.
        if namespaces.len() > 1 && namespaces.len() * labels.len() > MAX_COUNTED {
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
        let used = label_hashes(namespace).filter(|label_hash| self.0.under(*label_hash).next().is_some());
        distinct(
            used.flat_map(|namespace| label_hashes(labels).flat_map(move |label| self.0.under_both(namespace, label))),
        )
    }

    /// Every selection that could take a namespace with any of these labels.
    pub fn for_namespace<'a>(&self, versions: impl Iterator<Item = &'a Labels>) -> Vec<usize> {
        distinct(versions.flat_map(label_hashes).flat_map(|label_hash| self.0.under(label_hash)))
    }

    #[cfg(test)]
    pub fn footprint(&self) -> usize {
        self.0.len()
    }
}
